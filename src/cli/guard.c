/*
 * guard.c
 *	  Stopping the writers that the fence lets in, and knowing of those that remain.
 *
 * A connection limit stops neither superusers, WAL senders nor background workers,
 * and any session can override a read-only default.  So each table of the server
 * that the application leaves gets a statement trigger, which the apply worker
 * does not fire.  The triggers do nothing until they are armed, in the fence's
 * transaction, so most can be added before writes stop and dropped after they resume.
 *
 * Where we may create them, event triggers watch for a subscription or a replica
 * trigger that somebody adds, since those write past the guards.
 *
 * The target has none before it has been in use, since a DBA may have to change
 * it by hand.  There the extension notes who writes.
 */
#include "postgres_fe.h"

#include <math.h>

#include "fence.h"
#include "replication.h"

#define REMOVAL_SECONDS 5

static void
change_guards(Server *server, const char *query, const char *mode, double until)
{
	bool noting = server->state.phase == PHASE_STANDBY;
	SyncpoolResult *tables = fetch(server, query, "noting", noting ? "true" : "false", "is_source",
								   server->is_source ? "true" : "false");
	TableChange *changes = pg_malloc(tables->count * sizeof(TableChange));

	for (int row = 0; row < tables->count; row++)
		changes[row] = (TableChange){syncpool_get(tables, row, "name"),
									 syncpool_get(tables, row, "sql")};
	change_tables(server, changes, tables->count, mode, until);
}

/* Creates what the triggers need, and adds them to the tables that nobody is writing to. */
void
guard_prepare(Server *server, bool watch_ddl)
{
	own_schema_create(server);
	run(server, "%s", sql_of(server, "program/guard_function"));
	if (watch_ddl && server->superuser)
		run(server, "%s", sql_of(server, "program/guard_ddl"));
	change_guards(server, "program/guards_missing", "SHARE ROW EXCLUSIVE", 0);
}

static bool
has_guards(Server *server)
{
	return holds(server, "SELECT to_regclass('" OWN_SCHEMA ".armed') IS NOT NULL");
}

/* Whether a closed server has had guards, and they have been dropped with our schema. */
bool
guard_is_lost(Server *server)
{
	return server->state.guarded && !server->locked_out && !has_guards(server);
}

/* Adds the rest, after guard_prepare(). */
void
guard_complete(Server *server)
{
	change_guards(server, "program/guards_missing", "SHARE ROW EXCLUSIVE", INFINITY);
}

/* Before we write to a closed server: the rows of a table without a guard count as stray ones. */
void
guard_new_tables(Server *server)
{
	if (server->state.turn > 0 && has_guards(server))
		guard_complete(server);
}

/* The tables of a closed server that have no guard, or NULL if it has never had any. */
SyncpoolResult *
guard_list_missing(Server *server)
{
	return has_guards(server) ?
			   fetch(server, "program/guards_missing", "noting", "false", "is_source", "true") :
			   NULL;
}

/* Drops the triggers, which must be disarmed.  Unless it must, those on tables that stay busy
 * are left for the next command. */
void
guard_remove(Server *server, bool must)
{
	if (!has_guards(server))
		return;
	run(server, "DROP FUNCTION IF EXISTS " OWN_SCHEMA ".guard_ddl CASCADE");
	change_guards(server, "program/guards_present", "ACCESS EXCLUSIVE",
				  must ? INFINITY : now() + REMOVAL_SECONDS);
	if (fetch(server, "program/guards_present")->count == 0)
		run(server,
			"DROP FUNCTION " OWN_SCHEMA ".guard, " OWN_SCHEMA ".note_write; DROP VIEW " OWN_SCHEMA
			".armed; DROP TABLE " OWN_SCHEMA ".written");

	/* It may hold more. */
	PQclear(attempt(server, "DROP SCHEMA " OWN_SCHEMA));
}

static SyncpoolResult *
list_writes(Server *server, Json known, bool with_open)
{
	SyncpoolResult *writers = fetch(server, "program/writers", "spare_pid",
									psprintf("%d", server->spare_pid));

	/* A transaction that commits between the two queries is seen by both. */
	return fetch(server, "program/writes", "known", known, "is_source",
				 server->is_source ? "true" : "false", "guarded",
				 syncpool_get(writers, 0, "guarded"), "extension",
				 syncpool_get(writers, 0, "extension"), "open",
				 with_open ? syncpool_get(writers, 0, "open") : NULL);
}

/* The committed writes so far, for guard_writes(). */
Json
guard_count_writes(Server *server)
{
	SyncpoolResult *writes = list_writes(server, NULL, false);

	return writes->count > 0 ? syncpool_result_json(writes) : NULL;
}

/* The tables that have had further writes: rows of "name" and "label", in order of the first. */
SyncpoolResult *
guard_writes(Server *server, Json known)
{
	return list_writes(server, known, true);
}

/* Notes a write that no guard has seen. */
void
guard_note_write(Server *server, const char *relid)
{
	run(server, "SELECT " OWN_SCHEMA ".note_write(%s)", relid);
}

/*
 * Large objects can have no trigger, so the state has a checksum of their list, and then
 * one of the row versions of their contents.  If we may not see those, the list's stand in;
 * otherwise not, since a followed REASSIGN OWNED changes them.
 */
static char *
objects_version(Server *server, bool with_contents)
{
	const char *contents = "SELECT concat(sum(hashoidextended(loid, xmin::text::bigint)), ';')"
						   " FROM pg_largeobject";

	return ask(
		server,
		"SELECT concat(sum(hashoidextended(oid, %s)), ';', (%s)) FROM pg_largeobject_metadata",
		server->superuser ? "0" : "xmin::text::bigint",
		with_contents && server->superuser ? contents : "NULL");
}

char *
guard_objects_version(Server *server)
{
	return objects_version(server, true);
}

/* status does not take the time to read their contents. */
bool
guard_objects_written(Server *server)
{
	const char *known = server->state.objects;
	const char *version;

	if (server->locked_out || !known)
		return false;
	version = objects_version(server, options.command != COMMAND_STATUS);
	return strncmp(known, version, Min(strlen(known), strlen(version))) != 0;
}
