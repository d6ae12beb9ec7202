/*
 * db.h
 *	  The publisher's database and this one, for the queries of src/common.
 */
#ifndef SYNCPOOL_DB_H
#define SYNCPOOL_DB_H

#include "common/query.h"
#include "publisher/connection.h"

#define SYNCPOOL_LOCK_HINT "End the transaction that holds the lock (see pg_locks), and try again."

extern SyncpoolDb *syncpool_publisher_db(SyncpoolConn *conn);

/* parts/key.sql, for the queries that are built in C. */
#define syncpool_key_sql() syncpool_sql(&(SyncpoolDb){0}, "parts/key", NULL)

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

/* Values for variables: an oid[] from a List of OIDs, a JSON array from String nodes. */
extern char *syncpool_oid_array(List *oids);
extern char *syncpool_json_array(List *names);

#endif /* SYNCPOOL_DB_H */
