/*
 * planning.c
 *	  Whose code the publisher may run when it plans a query over a table.
 *
 * COPY of a plain table plans nothing.  Any SELECT has the planner simplify the
 * expressions and predicates of the table's indexes, its statistics expressions
 * and its partition keys, which calls their immutable functions as our role.  It
 * also loads the constraints of the domains in them, and calls functions of
 * operator classes.  queries/publisher/unsafe_to_plan.sql follows pg_depend from those
 * objects, and calls the table unsafe if that leads to a function or domain whose owner
 * cannot become our role anyway.  A domain counts by itself, as its constraints may pass
 * SQL text to a built-in function.  What a function with a quoted body uses is not
 * recorded, so one of those counts as soon as such a role owns anything in the database.
 *
 * Check constraints are not looked at: our sessions turn constraint_exclusion
 * off.  Virtual generated columns and row filters can use only built-in
 * functions and types.  Policies run in core's COPY too.
 */
#include "postgres.h"

#include "nodes/value.h"

#include "base/stop_point.h"
#include "publisher/db.h"
#include "publisher/planning.h"
#include "publisher/quote.h"

/* For how long we wait for a transaction that may be about to add an index. */
#define DDL_PATIENCE_MS 1000
#define DDL_POLL_MS 20

/* Takes a result of SYNCPOOL_PLANNING_SHAPE for so many tables. */
static void
read_reasons(const SyncpoolResult *result, const char **reasons, int count)
{
	for (int row = 0; row < result->count; row++)
		reasons[syncpool_get_place(result, row, count)] = syncpool_get(result, row, "reason");
}

/*
 * No lock that we could fairly hold keeps an index from being created.  But once
 * no such transaction is open and the catalog is clean, a whole one would have to
 * fit between this look and the caller's query.
 */
const char **
syncpool_planning_obstacles(SyncpoolConn *conn, List *oids, List *names)
{
	int count = list_length(oids);
	const char **reasons = palloc0(count * sizeof(char *));
	const char *array = syncpool_oid_array(oids);
	TimestampTz deadline = syncpool_after(DDL_PATIENCE_MS);
	SyncpoolConn *lookout;
	SyncpoolResult *result;
	const char *sql;

	if (oids == NIL)
		return reasons;

	sql = syncpool_conn_sql(conn, "publisher/lesser_owners", "oids", array, NULL);
	result = syncpool_conn_query_rows(conn, sql, SYNCPOOL_PLANNING_SHAPE);
	if (result->count == 0 || !SYNCPOOL_GUARD("planning-lookout"))
		return reasons;
	if ((lookout = syncpool_conn_lookout(conn)) == NULL)
	{
		read_reasons(result, reasons, count);
		return reasons;
	}

	sql = syncpool_conn_sql(conn, "publisher/index_builders", "oids", array, NULL);
	while ((result = syncpool_conn_query_rows(lookout, sql, SYNCPOOL_PLANNING_SHAPE))->count > 0 &&
		   syncpool_until(deadline) > 0)
		syncpool_sleep(SYNCPOOL_WAIT_PUBLISHER, DDL_POLL_MS);
	read_reasons(result, reasons, count);

	sql = psprintf("%s; %s",
				   syncpool_conn_sql(conn, "publisher/renamed", "oids", array, "names",
									 syncpool_text_array(names), NULL),
				   syncpool_conn_sql(conn, "publisher/unsafe_to_plan", "oids", array, NULL));
	syncpool_conn_send(lookout, sql);
	read_reasons(syncpool_conn_expect_rows(lookout, SYNCPOOL_PLANNING_SHAPE), reasons, count);
	read_reasons(syncpool_conn_expect_rows(lookout, SYNCPOOL_PLANNING_SHAPE), reasons, count);
	(void) syncpool_conn_finish(lookout, NULL);
	return reasons;
}

const char *
syncpool_planning_obstacle(SyncpoolConn *conn, Oid oid, const char *name)
{
	return *syncpool_planning_obstacles(conn, list_make1_oid(oid),
										list_make1(makeString(pstrdup(name))));
}

void
syncpool_planning_require_safe(SyncpoolConn *conn, Oid oid, const char *name)
{
	const char *reason = syncpool_planning_obstacle(conn, oid, name);

	if (reason)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("could not safely run a query over table %s on the publisher: %s", name,
					   reason),
				errdetail("If that lasts, the table is read by one plain COPY."));
}
