/*
 * mend.h
 *	  Making a table what the publisher's is under a snapshot, row by row.
 */
#ifndef SYNCPOOL_VERIFY_MEND_H
#define SYNCPOOL_VERIFY_MEND_H

#include "catalog/repairs.h"
#include "publisher/connection.h"

typedef struct SyncpoolMending SyncpoolMending;

/* Where the changes are that the table has not received and the snapshot sees; see moves.c. */
typedef struct SyncpoolBacklog
{
	const SyncpoolBacklogRecord *record; /* NULL if they do not matter */
	const char *snapshot;				 /* NULL if it sees all commits before "end" */
	XLogRecPtr end;						 /* it sees none from here on */
} SyncpoolBacklog;

/*
 * Raises an error, with the reason, if one of the tables cannot or must not be
 * repaired.  Returns those that have a key, and columns of their own to keep.
 */
extern List *syncpool_mending_check(Subscription *sub, List *relids);

/*
 * Finds what must be written, under the snapshot of the connection's open
 * transaction, which has the table locked.  So must ours.  Nothing else may
 * replicate into the table.  *rows is how many the table is to have.
 */
extern SyncpoolMending *syncpool_mending_find(Subscription *sub, SyncpoolConn *conn, Oid relid,
											  const SyncpoolBacklog *backlog, int max_lanes,
											  int64 *rows);

/*
 * For a table that the apply worker has: compares it as verify() does, and finds the
 * rows that it lacks.  Returns NULL if it lacks none, or differs in any other way too.
 */
extern SyncpoolMending *syncpool_mending_find_missing(Subscription *sub, Oid relid);

/* Writes it, in the same transaction, and adds to the record's counts. */
extern void syncpool_mending_apply(SyncpoolMending *mending, SyncpoolRepairRecord *record);

#endif /* SYNCPOOL_VERIFY_MEND_H */
