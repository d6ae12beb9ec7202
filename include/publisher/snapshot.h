/*
 * snapshot.h
 *	  Which of the publisher's transactions a snapshot of it can see.
 */
#ifndef SYNCPOOL_SNAPSHOT_H
#define SYNCPOOL_SNAPSHOT_H

typedef struct SyncpoolSnapshot
{
	TransactionId xmax;
	int nrunning;
	TransactionId running[FLEXIBLE_ARRAY_MEMBER]; /* sorted as plain numbers */
} SyncpoolSnapshot;

/* From the text of a pg_snapshot. */
extern SyncpoolSnapshot *syncpool_snapshot_parse(const char *text);

/*
 * Had this top-level transaction ended when the snapshot was taken?  The
 * stream carries no epoch, so it must be within 2^31 of the snapshot.
 */
extern bool syncpool_snapshot_sees(const SyncpoolSnapshot *snapshot, TransactionId xid);

#endif /* SYNCPOOL_SNAPSHOT_H */
