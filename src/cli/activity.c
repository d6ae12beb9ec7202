/*
 * activity.c
 *	  Watching the server that the application leaves: has the other got all of
 *	  its writes, and has anything changed since?
 */
#include "postgres_fe.h"

#include "fence.h"

/* PostgreSQL 14 serves statistics that are up to half a second old. */
#define COLLECTOR_DELAY_MS 600

/*
 * Commits a mark, and returns its position.  It lies after every commit so far,
 * and flushes the asynchronous ones.  Sets *xid to the mark's transaction if all
 * earlier ones, in any database, have ended; else to NULL.
 */
static char *
write_mark(Server *server, char **xid)
{
	PGresult *result =
		query(server, "SET LOCAL synchronous_commit = local;"
					  "SELECT pg_logical_emit_message(true, 'pg_syncpool', ''),"
					  " CASE WHEN pg_snapshot_xmin(pg_current_snapshot()) = pg_current_xact_id()"
					  " THEN pg_current_xact_id() END");
	char *position = field(result, 0, 0);

	*xid = field(result, 0, 1);
	PQclear(result);
	return position;
}

/*
 * Waits until "to" has applied all that has committed on "from".  Its apply
 * worker takes one message after the other, so once it has received a position
 * past the mark, it has committed every earlier transaction.
 */
static void
wait_for_mark(Server *to, const char *position)
{
	char *sql = psprintf("SELECT bool_or(received_lsn >= '%s') FROM pg_stat_subscription w"
						 " JOIN pg_subscription s ON s.oid = subid AND relid IS NULL"
						 " WHERE s.subname = %s AND subdbid = " THIS_DATABASE,
						 position, literal(to->subscription));

	set_activity(psprintf("waiting for the %s to catch up", to->db.label));
	for (int tries = 0; !holds(to, "%s", sql); tries++)
		pause_ms(Min(1 + tries / 10, 50));
}

/* Returns the seconds that it took. */
double
activity_catch_up(Server *from, Server *to)
{
	double started = now();
	char *xid;

	wait_for_mark(to, write_mark(from, &xid));
	return now() - started;
}

/* Differs after a write to a table or a large object by a session that has since ended. */
static char *
write_counters(Server *server)
{
	if (server->db.version < 150000)
		pause_ms(COLLECTOR_DELAY_MS);
	return ask(
		server,
		"SELECT concat(sum(pg_stat_get_tuples_inserted(oid) + pg_stat_get_tuples_updated(oid)"
		"  + pg_stat_get_tuples_deleted(oid)), ' ', sum(relfilenode::bigint))"
		" FROM pg_class WHERE relkind = 'r' AND relpersistence <> 't'"
		" AND (oid >= 16384 OR relname IN ('pg_largeobject', 'pg_largeobject_metadata'))");
}

/* Waits for the last writes of a server that is fenced, and whose sessions have been ended. */
void
activity_drain(Server *from, Server *to, Quiet *quiet)
{
	quiet->counters = write_counters(from);
	wait_for_mark(to, write_mark(from, &quiet->xid));
}

/*
 * Whether a role that the fence cannot stop has written since activity_drain().
 * The WAL position cannot tell, since vacuum and other databases move it too.
 */
bool
activity_resumed(Server *server, const Quiet *quiet)
{
	/* A session reports its counters at the latest when it ends. */
	fence_end_sessions(server, true);

	/* No transaction in the whole cluster has ended since the mark's. */
	if (quiet->xid &&
		holds(server, "SELECT pg_snapshot_xmax(pg_current_snapshot())::text::numeric = %s + 1",
			  quiet->xid))
		return false;
	return !holds(server, "SELECT current_setting('track_counts')::bool") ||
		   strcmp(write_counters(server), quiet->counters) != 0;
}

/*
 * A checksum of the database's definitions, which is cheap enough to take while
 * writes are stopped.  TRUNCATE, VACUUM and temporary objects do not change it.
 */
char *
activity_schema_version(Server *server)
{
	static const struct
	{
		const char *catalog;
		const char *column;
		const char *among;
	} parts[] = {{"pg_attribute", "attrelid", "relations"},
				 {"pg_attrdef", "adrelid", "relations"},
				 {"pg_index", "indrelid", "relations"},
				 {"pg_inherits", "inhrelid", "relations"},
				 {"pg_policy", "polrelid", "relations"},
				 {"pg_rewrite", "ev_class", "relations"},
				 {"pg_sequence", "seqrelid", "relations"},
				 {"pg_trigger", "tgrelid", "relations"},
				 {"pg_publication_rel", "prrelid", "relations"},
				 {"pg_namespace", "oid", "schemas"},
				 {"pg_constraint", "connamespace", "schemas"},
				 {"pg_proc", "pronamespace", "schemas"},
				 {"pg_type", "typnamespace", "schemas"},
				 {"pg_enum", NULL, NULL},
				 {"pg_extension", NULL, NULL},
				 {"pg_default_acl", NULL, NULL},
				 {"pg_publication", NULL, NULL}};
	StringInfoData sql;

	initStringInfo(&sql);
	appendStringInfoString(
		&sql,
		"WITH schemas AS MATERIALIZED (SELECT oid FROM pg_namespace WHERE nspname !~ '^pg_'),"
		" relations AS MATERIALIZED (SELECT oid FROM pg_class"
		"  WHERE relnamespace IN (TABLE schemas))"
		" SELECT concat_ws(' ', (SELECT sum(hashtextextended((oid, relname, relnamespace,"
		"  relkind, relpersistence, relowner, relacl, relreplident, relrowsecurity,"
		"  relforcerowsecurity)::text, 0)) FROM pg_class WHERE relnamespace IN (TABLE schemas))");
	for (size_t i = 0; i < lengthof(parts); i++)
	{
		appendStringInfo(&sql, ", (SELECT count(*) || ' ' || sum(xmin::text::bigint) FROM %s",
						 parts[i].catalog);

		/* A subplan is hashed whatever the catalog's statistics say; a join may not be. */
		if (parts[i].column)
			appendStringInfo(&sql, " WHERE (%s IN (TABLE %s)) IS TRUE", parts[i].column,
							 parts[i].among);
		if (strcmp(parts[i].catalog, "pg_attribute") == 0)
			appendStringInfoString(&sql, " AND attnum > 0");
		appendStringInfoChar(&sql, ')');
	}
	return ask(server, "%s)", sql.data);
}
