/*
 * parts.h
 *	  Filling a durable stage range by range, and building any stage's indexes.
 */
#ifndef SYNCPOOL_PARTS_H
#define SYNCPOOL_PARTS_H

#include "load/load.h"

/* Blocks of one leaf on the publisher. */
typedef struct SyncpoolRange
{
	Oid leaf;
	char *name; /* quoted and qualified */
	int64 first;
	int64 end; /* the block after the last */
} SyncpoolRange;

/*
 * parts.c.  The publisher must be in the transaction whose snapshot is to be
 * copied, with the table locked.
 */

/*
 * Counts a sample of a large table's rows, for the progress view.  Returns
 * false if the table can be read by nothing but one plain COPY.
 */
extern bool syncpool_rows_estimate(const SyncpoolLoad *load);

/*
 * Cuts the source into SyncpoolRanges of about part_bytes (0 to suit the number
 * of workers), leaving out what load->stage, if any, has already.  Returns false
 * if the source cannot be read by ranges.
 */
extern bool syncpool_ranges_plan(const SyncpoolLoad *load, int64 part_bytes, List **ranges);

/*
 * Copies ranges into load->stage, with whatever workers are free, each range in
 * a transaction of its own.  Those that have not been begun by the deadline (0
 * for none) are left out.  Call it outside a transaction, with the session
 * holding RowExclusiveLock on the tree.  The stage must have no index yet.
 */
extern void syncpool_ranges_fill(const SyncpoolLoad *load, List *ranges, TimestampTz deadline);

extern bool syncpool_range_copy(List *job, int part, SyncpoolAssigned *table, bool helping);

/*
 * indexes.c.  Builds those that load->stage lacks: for a transient stage in the
 * caller's transaction, and for a durable one as syncpool_ranges_fill() works.
 */
extern void syncpool_indexes_build(const SyncpoolLoad *load, TimestampTz deadline);

/* For a durable stage.  Outside a transaction. */
extern bool syncpool_indexes_are_built(const SyncpoolStage *stage);

/* What the indexes of a table of this size take to build, as bytes to copy.  Needs no lock. */
extern int64 syncpool_indexes_cost(Oid relid, int64 bytes);

extern bool syncpool_indexes_build_one(List *job, int part, SyncpoolAssigned *table, bool helping);

#endif /* SYNCPOOL_PARTS_H */
