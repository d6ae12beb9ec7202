/*
 * planning.h
 *	  Whose code the publisher may run when it plans a query over a table.
 */
#ifndef SYNCPOOL_PLANNING_H
#define SYNCPOOL_PLANNING_H

#include "publisher/connection.h"

#define SYNCPOOL_PLANNING_SHAPE "* it"

/*
 * A query with a row for each table that is not safe to plan a query over: its
 * place in oids, which is an expression of type oid[], and the reason.
 */
extern char *syncpool_planning_query(const SyncpoolConn *conn, const char *oids);

#endif /* SYNCPOOL_PLANNING_H */
