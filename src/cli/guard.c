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
	SyncpoolResult *tables = fetch(server, query);
	TableChange *changes = pg_malloc(tables->count * sizeof(TableChange));

	for (int row = 0; row < tables->count; row++)
		changes[row] = (TableChange){syncpool_get(tables, row, "name"),
									 syncpool_get(tables, row, "sql")};
	change_tables(server, changes, tables->count, mode, until);
}

/* Creates what the triggers need, and adds them to the tables that nobody is writing to. */
void
guard_prepare(Server *server)
{
	own_schema_create(server);
	run(server, "%s", sql_of(server, "program/guard_function"));
	change_guards(server, "program/guards_missing", "SHARE ROW EXCLUSIVE", 0);
}

/* Adds the rest. */
void
guard_complete(Server *server)
{
	change_guards(server, "program/guards_missing", "SHARE ROW EXCLUSIVE", INFINITY);
}

/* Drops the triggers, which must be disarmed.  Unless it must, those on tables that stay busy
 * are left for the next command. */
void
guard_remove(Server *server, bool must)
{
	if (!holds(server, "SELECT to_regclass('" OWN_SCHEMA ".armed') IS NOT NULL"))
		return;
	change_guards(server, "program/guards_present", "ACCESS EXCLUSIVE",
				  must ? INFINITY : now() + REMOVAL_SECONDS);
	if (fetch(server, "program/guards_present")->count == 0)
		run(server, "DROP FUNCTION " OWN_SCHEMA ".guard; DROP TABLE " OWN_SCHEMA
					".armed, " OWN_SCHEMA ".written");

	/* It may hold more. */
	PQclear(attempt(server, "DROP SCHEMA " OWN_SCHEMA));
}

static SyncpoolResult *
list_writes(Server *server, Json known, bool with_open)
{
	SyncpoolResult *writers = fetch(server, "program/writers", "spare_pid",
									psprintf("%d", server->spare_pid));

	/* A transaction that commits between the two queries is seen by both. */
	return fetch(server, "program/writes", "known", known, "guarded",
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

/* Large objects can have no trigger, so the state has a checksum of their list. */
char *
guard_objects_version(Server *server)
{
	return ask(server, "SELECT concat(count(*), ' ', sum(oid::bigint + xmin::text::bigint))"
					   " FROM pg_largeobject_metadata");
}

bool
guard_objects_written(Server *server)
{
	return server->state.objects && !server->locked_out &&
		   strcmp(server->state.objects, guard_objects_version(server)) != 0;
}
