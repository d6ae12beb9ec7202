/*
 * plan.h
 *	  The queue's order, and which tables make a batch.  No shared state.
 */
#ifndef SYNCPOOL_PLAN_H
#define SYNCPOOL_PLAN_H

#include "datatype/timestamp.h"

#define SYNCPOOL_MAX_BATCH 512
#define SYNCPOOL_BATCH_TABLES 256
#define SYNCPOOL_BATCH_LOCKS 1024
#define SYNCPOOL_BATCH_BYTES (INT64CONST(32) * 1024 * 1024)

#define SYNCPOOL_NO_KEY (-1)
#define SYNCPOOL_NO_WORKER (-1)

typedef enum SyncpoolNeed
{
	SYNCPOOL_NEED_SYNC,
	SYNCPOOL_NEED_ANALYZE,
	SYNCPOOL_NEED_NOTHING
} SyncpoolNeed;

/*
 * A table in a subscription's queue.  This is a hint: the worker that gets it
 * goes by the catalog, and corrects the item when it hands it back.
 */
typedef struct SyncpoolItem
{
	Oid relid;
	SyncpoolNeed need;
	int16 worker;	  /* who has it, or SYNCPOOL_NO_WORKER */
	int16 key;		  /* only the worker with this key may have it */
	bool alone;		  /* must be a batch of its own */
	bool failing;	  /* shares a batch only with other failing tables */
	bool half_done;	  /* only the pool can finish it */
	bool unseen;	  /* was with a worker when the current survey began */
	uint8 postponed;  /* how many times running */
	uint8 locked_out; /* how many of the last times for a lock */
	int32 locks;
	int64 bytes;
	int64 index_cost; /* if it is large: as so many more bytes to copy */
	int64 priority;
	TimestampTz not_before;
} SyncpoolItem;

typedef struct SyncpoolPlan
{
	TimestampTz now;
	SyncpoolNeed need;
	int key;		  /* of the worker that the batch is for */
	bool small_first; /* pass over large tables if there are small ones */
	bool draining;	  /* only tables that are half done */
	int max_tables;
	int max_locks;
	int64 max_bytes;
	int64 large_bytes; /* a table of this size goes alone */
} SyncpoolPlan;

extern void syncpool_plan_sort(SyncpoolItem *items, int nitems);

/* Can the item be handed out now, to a worker with the right key? */
extern bool syncpool_item_is_due(const SyncpoolItem *item, SyncpoolNeed need, TimestampTz now);

/* Puts the indexes of the next batch in picked[] and returns their number. */
extern int syncpool_plan_batch(const SyncpoolItem *items, int nitems, const SyncpoolPlan *plan,
							   int *picked);

/* The batch length that spreads the tables evenly over the workers. */
extern int syncpool_plan_batch_length(int tables, int workers, int max_tables);

#endif /* SYNCPOOL_PLAN_H */
