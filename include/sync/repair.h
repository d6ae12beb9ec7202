/*
 * repair.h
 *	  Step 3 for a table that is repaired rather than copied.
 */
#ifndef SYNCPOOL_SYNC_REPAIR_H
#define SYNCPOOL_SYNC_REPAIR_H

#include "sync/batch.h"

/* Sends such tables back for batches of their own.  In the transaction that claims them. */
extern void syncpool_batch_part_with_repairs(SyncpoolBatch *batch);

/* Does what syncpool_batch_copy() does; or nothing, and returns false, for other tables. */
extern bool syncpool_batch_repair(SyncpoolBatch *batch);

#endif /* SYNCPOOL_SYNC_REPAIR_H */
