/*
 * rounds.h
 *	  Copying one large table under as many snapshots as it takes.
 */
#ifndef SYNCPOOL_ROUNDS_H
#define SYNCPOOL_ROUNDS_H

#include "load/load.h"
#include "sync/batch.h"

/*
 * If the admitted table can be copied in rounds, gives it its key and returns
 * true.  Needs a transaction, and the table locked.
 */
extern bool syncpool_rounds_choose_key(SyncpoolBatch *batch, SyncpoolTable *table);

/* The size of its parts, for syncpool_ranges_plan(). */
extern int64 syncpool_rounds_part_bytes(const SyncpoolTable *table);

/* Stores state STAGED, in the transaction that has created load->stage. */
extern void syncpool_rounds_begin(SyncpoolBatch *batch, SyncpoolLoad *load, List *ranges);

/*
 * What a round does under its snapshot: the first with the ranges that it has
 * planned, and any later one.  Both end the publisher's transaction.  The table
 * then either has a complete stage, or has left the batch.
 */
extern void syncpool_rounds_run_first(SyncpoolBatch *batch, SyncpoolLoad *load, List *ranges);
extern void syncpool_rounds_run_next(SyncpoolBatch *batch, SyncpoolLoad *load);

/* What a later round does before it takes a snapshot, if it needs one at all. */
extern void syncpool_batch_reopen_stage(SyncpoolBatch *batch);

#endif /* SYNCPOOL_ROUNDS_H */
