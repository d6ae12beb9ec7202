/*
 * moved.h
 *	  Gives new streams to a table whose partition tree has been renamed or moved.
 *
 * All go by the tables' latest readings.
 */
#ifndef SYNCPOOL_MOVED_H
#define SYNCPOOL_MOVED_H

#include "sync/batch.h"

/*
 * Under a new snapshot.  If the worker's position may be too early for one of the
 * tables, this gives the snapshot up and returns true.  The position has then moved
 * on, or those tables have left the batch.
 */
extern bool syncpool_moved_reject_snapshot(SyncpoolBatch *batch, List *tables);

/* Sees to it that catch-up's stream starts no earlier than the position of such a table. */
extern void syncpool_moved_begin_catchup(SyncpoolBatch *batch);

/* Can the apply worker's stream serve the table?  If not, the worker is asked to restart. */
extern bool syncpool_moved_suits_applier(const SyncpoolTable *table);

#endif /* SYNCPOOL_MOVED_H */
