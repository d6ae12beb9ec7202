/*
 * publish.c
 *	  Publishing tables, without holding up the application.
 *
 * The publication names each table, and of a partitioned one each leaf.  So a
 * table that the application creates later is not published by itself, keeps
 * accepting updates without a key, and cannot stop the apply worker.
 */
#include "postgres_fe.h"

#include <math.h>

#include "replication.h"

/* Each stays locked until its transaction ends. */
#define TABLES_PER_TRANSACTION 250

/* How long a request for a strong lock may keep the application's statements queued behind it. */
#define YIELD_AFTER_MS 100

/* The application has dropped or renamed the table, or has altered it and so had it published. */
static bool
was_overtaken(const PGresult *result)
{
	return failed_with(result, SQLSTATE_UNDEFINED_TABLE) ||
		   failed_with(result, SQLSTATE_DUPLICATE_OBJECT);
}

/*
 * Tries a batch of tables without waiting.  False if somebody has a conflicting
 * lock on one.  The time limit is for any other lock that the statements need.
 */
static bool
try_batch(Server *server, const TableChange *changes, int count, const char *mode)
{
	StringInfoData sql;
	PGresult *result;
	bool locked;

	initStringInfo(&sql);
	appendStringInfo(&sql, "SET LOCAL lock_timeout = %d; LOCK", YIELD_AFTER_MS);
	for (int i = 0; i < count; i++)
		appendStringInfo(&sql, "%s ONLY %s", i > 0 ? "," : "", changes[i].name);
	appendStringInfo(&sql, " IN %s MODE NOWAIT", mode);
	for (int i = 0; i < count; i++)
	{
		if (i > 0 && changes[i].in_list)
			appendStringInfo(&sql, ", ONLY %s", changes[i].name);
		else
			appendStringInfo(&sql, "; %s", changes[i].sql);
	}

	result = attempt(server, "%s", sql.data);
	locked = failed_with(result, SQLSTATE_LOCK_NOT_AVAILABLE) || was_overtaken(result);
	PQclear(locked ? result : require_success(server, result));
	pfree(sql.data);
	return !locked;
}

/*
 * A request for SHARE UPDATE EXCLUSIVE holds up no query, and makes autovacuum
 * give way after deadlock_timeout.  Only then do we ask for more, and briefly.
 */
static void
change_busy_table(Server *server, const TableChange *change, double until)
{
	for (int tries = 1; now() < until; tries++)
	{
		PGresult *result =
			attempt(server,
					"SELECT set_config('lock_timeout', (setting::int + 500)::text, true)"
					" FROM pg_settings WHERE name = 'deadlock_timeout';"
					"LOCK ONLY %s IN SHARE UPDATE EXCLUSIVE MODE; SET LOCAL lock_timeout = %d; %s",
					change->name, YIELD_AFTER_MS, change->sql);
		SyncpoolResult *blockers;

		/* If the application has dropped or renamed it, the next command sees to that. */
		if (!failed_with(result, SQLSTATE_LOCK_NOT_AVAILABLE))
		{
			PQclear(was_overtaken(result) ? result : require_success(server, result));
			return;
		}
		PQclear(result);
		if (tries % 30 == 3 &&
			(blockers = fetch(server, "program/blockers", "table", change->name))->count > 0)
			pg_log_info("waiting on the %s, where %s", server->db.label,
						syncpool_get(blockers, 0, "blocker"));
		pause_ms(Min(tries, 10) * YIELD_AFTER_MS);
	}
}

/*
 * Runs statements that each need a lock of this mode on a table.  We never wait
 * for one table while we hold another.  Those that are still busy at the time
 * "until", by now(), are left out.
 */
void
change_tables(Server *server, const TableChange *changes, int count, const char *mode, double until)
{
	if (count == 0 || (count <= TABLES_PER_TRANSACTION && try_batch(server, changes, count, mode)))
		return;
	if (count == 1)
		change_busy_table(server, changes, until);
	else if (count > 1)
	{
		int first = Min(count / 2, TABLES_PER_TRANSACTION);

		change_tables(server, changes, first, mode, until);
		change_tables(server, changes + first, count - first, mode, until);
	}
}

static TableChange
identity_change(const char *table, const char *identity)
{
	return (TableChange){table,
						 psprintf("ALTER TABLE ONLY %s REPLICA IDENTITY %s", table, identity)};
}

/* Adds entries, which may be NULL, to state.identities, and saves the state. */
void
publish_note_identities(Server *server, Json entries)
{
	if (!entries)
		return;
	server->state.identities = syncpool_get(fetch(server, "program/identities_noted", "identities",
												  server->state.identities, "new", entries),
											0, "identities");
	state_save(server);
}

/*
 * Gives REPLICA IDENTITY FULL to each table that can be published and has no
 * identity.  An index would be faster, but the application could drop it.
 */
void
publish_give_identities(Server *server, const Tables *tables)
{
	TableChange *changes = pg_malloc(tables->count * sizeof(TableChange));
	StringInfoData given;
	int count = 0;

	initStringInfo(&given);
	for (const Table *table = tables->items; table < tables->items + tables->count; table++)
	{
		if (!table->lacks_identity || table->obstacle)
			continue;

		/* An identity whose index was dropped acts like none. */
		appendStringInfo(&given, "%s{\"relid\": %u, \"was\": \"%c\"}", count > 0 ? "," : "",
						 table->oid, table->identity_now == 'd' ? 'd' : 'n');
		changes[count++] = identity_change(table->name, "FULL");
	}
	if (count == 0)
		return;
	publish_note_identities(server, psprintf("[%s]", given.data));
	change_tables(server, changes, count, "ACCESS EXCLUSIVE", INFINITY);
}

/* Our publication must no longer publish updates or deletes. */
void
publish_restore_identities(Server *server)
{
	SyncpoolResult *given = fetch(server, "program/identities_given", "identities",
								  server->state.identities);
	TableChange *changes = pg_malloc(given->count * sizeof(TableChange));

	for (int row = 0; row < given->count; row++)
		changes[row] = identity_change(syncpool_get(given, row, "name"),
									   syncpool_get(given, row, "identity"));
	change_tables(server, changes, given->count, "ACCESS EXCLUSIVE", INFINITY);
}

/* Adds each table that can be published, and is not yet, to our publication. */
void
publish_tables(Server *server, Tables *tables)
{
	TableChange *changes = pg_malloc(tables->count * sizeof(TableChange));
	char *publication = identifier(server->publication);
	int count = 0;

	publish_give_identities(server, tables);
	stop_point("identities-given");

	for (Table *table = tables->items; table < tables->items + tables->count; table++)
	{
		if (table->published || table->obstacle)
			continue;
		changes[count++] = (TableChange){table->name,
										 psprintf("ALTER PUBLICATION %s ADD TABLE ONLY %s",
												  publication, table->name),
										 true};
		table->published = true;
	}
	change_tables(server, changes, count, "SHARE UPDATE EXCLUSIVE", INFINITY);
}

/* What creates OWN_SCHEMA if need be.  One that a lesser role has made could hold its code. */
const char *
own_schema_sql(Server *server)
{
	if (holds(server, "SELECT NOT pg_has_role(nspowner, current_user, 'MEMBER') FROM pg_namespace"
					  " WHERE nspname = '" OWN_SCHEMA "'"))
		refuse("Drop it or rename it.", "schema \"" OWN_SCHEMA "\" on the %s is another role's",
			   server->db.label);
	return "CREATE SCHEMA IF NOT EXISTS " OWN_SCHEMA "; REVOKE CREATE ON SCHEMA " OWN_SCHEMA
		   " FROM PUBLIC; GRANT USAGE ON SCHEMA " OWN_SCHEMA " TO PUBLIC";
}

void
own_schema_create(Server *server)
{
	run(server, "%s", own_schema_sql(server));
}
