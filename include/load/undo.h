/*
 * undo.h
 *	  Taking back a split copy that did not finish.
 */
#ifndef SYNCPOOL_UNDO_H
#define SYNCPOOL_UNDO_H

#include "nodes/pg_list.h"
#include "storage/lock.h"

/*
 * Each part of a split copy holds this lock, shared, in the transaction that
 * writes it.  To take it exclusively is to wait for them all.
 */
extern void syncpool_parts_lock_tag(LOCKTAG *tag, Oid subid, Oid relid);

/* Records that a split copy into this locked tree begins. */
extern void syncpool_undo_begin(Oid subid, List *tree);

/*
 * Core may look for a row in an index that a split copy has marked invalid, and
 * miss it.  So nobody else may replicate into such a table.  Of a split copy and
 * a command that adds the table to a subscription, the second sees the first if
 * they call these, and keep their transactions open.
 */
extern bool syncpool_undo_may_invalidate(Oid subid, List *tree);
extern void syncpool_undo_announce_feeders(void);

/* The subscription's SyncpoolSubscriptionRels into such tables; and an error, if there are any. */
extern List *syncpool_undo_unindexed(Oid subid);
extern void syncpool_undo_refuse(List *subscribed);

/* The tables that have something to be taken back.  Needs a transaction. */
extern List *syncpool_undo_pending(Oid subid);

/*
 * Removes our rows and rebuilds the indexes that we left invalid, if there are
 * any, in the caller's transaction.  The copy's owner must have stopped.
 * Returns false, and keeps the records, if some of our rows may be left.
 */
extern bool syncpool_undo_table(Oid subid, Oid relid);

/* Reports that case, for each of the tables. */
#define SYNCPOOL_EMPTY_IT_HINT "Empty it before it is synced again."
#define SYNCPOOL_RESYNC_HINT "Call syncpool.resync() for it, which discards all its rows."
extern void syncpool_undo_complain(int level, List *relids, const char *hint);

#endif /* SYNCPOOL_UNDO_H */
