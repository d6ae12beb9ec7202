/*
 * catchup.h
 *	  Applies the stream to a batch's copied tables.
 */
#ifndef SYNCPOOL_CATCHUP_H
#define SYNCPOOL_CATCHUP_H

#include "sync/batch.h"
#include "target/scope.h"

typedef struct SyncpoolCatchup
{
	SyncpoolBatch *batch;
	SyncpoolStream *stream; /* NULL until there is something to read, or if cut */
	XLogRecPtr position;	/* every table has all commits before this */
	MemoryContext message_context;

	/* The local transaction, which takes in many of the publisher's. */
	bool in_xact;
	TimestampTz xact_start;
	int xact_changes;
	bool commit_soon;	/* at the end of the publisher's transaction */
	bool triggers_ran;	/* in the publisher's transaction */
	XLogRecPtr skipped; /* a transaction that SKIP has made us leave out */

	SyncpoolTable *in_scope; /* whose user code may have run last */
	SyncpoolScope scope;
	LogicalRepMsgType message_type;

	/* OIDs of the tables that a cutover has locked, and by when it must let go. */
	List *cutover_locks;
	SyncpoolDeadline deadline;

	int64 applied;
	int64 discarded; /* changes to our tables that their copies had */
} SyncpoolCatchup;

static inline bool
syncpool_catchup_is_cutting_over(const SyncpoolCatchup *catchup)
{
	return catchup->cutover_locks != NIL;
}

extern void syncpool_catchup_init(SyncpoolCatchup *catchup, SyncpoolBatch *batch);

/*
 * Applies every transaction that commits before target.  Commits as it goes
 * and at the end, except during a cutover, which it gives up at the deadline.
 */
extern void syncpool_catchup_run(SyncpoolCatchup *catchup, XLogRecPtr target);

/* The local transaction.  Commit only between the publisher's transactions. */
extern void syncpool_catchup_begin(SyncpoolCatchup *catchup);
extern void syncpool_catchup_commit(SyncpoolCatchup *catchup);

/* Gives up the cutover under way, if any, and its locks.  Takes a SyncpoolCatchup. */
extern void syncpool_catchup_unlock(void *arg);

#endif /* SYNCPOOL_CATCHUP_H */
