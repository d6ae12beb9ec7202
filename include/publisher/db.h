/*
 * db.h
 *	  The publisher's database and this one, for the queries of src/common.
 */
#ifndef SYNCPOOL_DB_H
#define SYNCPOOL_DB_H

#include "common/query.h"
#include "publisher/connection.h"
#include "publisher/quote.h"

#define SYNCPOOL_LOCK_HINT "End the transaction that holds the lock (see pg_locks), and try again."

extern SyncpoolDb *syncpool_publisher_db(SyncpoolConn *conn);

/* syncpool_sql() for a publisher. */
#define syncpool_conn_sql(conn, ...) syncpool_sql(syncpool_publisher_db(conn), __VA_ARGS__)

/* syncpool_conn_expect() and syncpool_conn_query(), for reading the columns by name. */
#define syncpool_conn_expect_rows(conn, shape) \
	syncpool_result_from(syncpool_publisher_db(conn), syncpool_conn_expect(conn, shape))
#define syncpool_conn_query_rows(conn, sql, shape) \
	syncpool_result_from(syncpool_publisher_db(conn), syncpool_conn_query(conn, sql, shape))

/*
 * For a query about an array of so many tables: the place, from 0, of the one that a
 * row is about.  Raises an error if the publisher names another.
 */
extern int syncpool_get_place(const SyncpoolResult *result, int row, int count);

/*
 * Runs one SELECT at a time, under the active snapshot and the settings of
 * syncpool_use_print_settings(), in a subtransaction that releases its locks.
 */
extern SyncpoolDb *syncpool_local_db(void);

/*
 * Until the end of the subtransaction, values and definitions are printed as
 * in our sessions on the publisher, and a lock is awaited for a second at most.
 */
extern void syncpool_use_print_settings(void);

/* As SET LOCAL by a superuser. */
extern void syncpool_set_local(const char *name, const char *value);

#endif /* SYNCPOOL_DB_H */
