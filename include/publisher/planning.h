/*
 * planning.h
 *	  Whose code the publisher may run when it plans a query over a table.
 */
#ifndef SYNCPOOL_PLANNING_H
#define SYNCPOOL_PLANNING_H

#include "publisher/connection.h"

/* Of queries/publisher/unsafe_to_plan.sql, which has a row for each table that is not safe. */
#define SYNCPOOL_PLANNING_SHAPE "* it"

/*
 * To be called just before a query over tables that were found safe.  The planner
 * goes by the present catalog, not by the connection's snapshot, so this looks at
 * that.  Takes OIDs, of which invalid ones are passed over, and the quoted names
 * that the query has, as String nodes.  Returns a reason or NULL for each table.
 */
extern const char **syncpool_planning_obstacles(SyncpoolConn *conn, List *oids, List *names);

/* The same for one table. */
extern const char *syncpool_planning_obstacle(SyncpoolConn *conn, Oid oid, const char *name);

/* The same, but an obstacle is an error. */
extern void syncpool_planning_require_safe(SyncpoolConn *conn, Oid oid, const char *name);

#endif /* SYNCPOOL_PLANNING_H */
