/*
 * xids.h
 *	  Sets of the publisher's transactions.
 */
#ifndef SYNCPOOL_XIDS_H
#define SYNCPOOL_XIDS_H

#include "publisher/connection.h"
#include "publisher/snapshot.h"

typedef struct SyncpoolXids
{
	TransactionId *xids;
	int count;
	int room;
} SyncpoolXids;

/* The set stays in the memory context that is current now. */
extern void syncpool_xids_init(SyncpoolXids *set);

extern void syncpool_xids_add(SyncpoolXids *set, TransactionId xid);
extern bool syncpool_xids_contain(const SyncpoolXids *set, TransactionId xid);

/* Removes those that the snapshot sees as ended. */
extern void syncpool_xids_prune(SyncpoolXids *set, const SyncpoolSnapshot *snapshot);

/* Adds those that are running now. */
extern void syncpool_xids_add_running(SyncpoolXids *set, SyncpoolConn *conn);

/* The same as a query and its result, from which it can take only those that may be committing. */
extern const char *syncpool_xids_running_sql(void);
extern void syncpool_xids_read_running(SyncpoolXids *set, SyncpoolConn *conn, bool only_committing);

/* Words for a transaction, from the columns xid, pid and seconds open, starting at this one. */
extern char *syncpool_describe_transaction(const PGresult *result, int row, int column);

#endif /* SYNCPOOL_XIDS_H */
