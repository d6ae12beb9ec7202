/*
 * presort.h
 *	  Feeding the server's sort the entries of a B-tree in order.
 */
#ifndef SYNCPOOL_PRESORT_H
#define SYNCPOOL_PRESORT_H

#include "storage/buffile.h"

#include "server/index_scan.h"

#define SYNCPOOL_BOUND_DIGITS 16

typedef struct SyncpoolPresort SyncpoolPresort;

/* Where one range of keys ends and the next begins.  Any process can use it. */
typedef struct SyncpoolBound
{
	uint64 digits[SYNCPOOL_BOUND_DIGITS];
} SyncpoolBound;

/* How much of the build's memory is left for the server's sort. */
extern int syncpool_presort_leaves_kb(const SyncpoolIndexSource *source);

extern SyncpoolPresort *syncpool_presort_begin(const SyncpoolIndexSource *source);
extern void syncpool_presort_end(SyncpoolPresort *sort);

/*
 * Samples the heap, and returns into how many parts the entries should be cut, at
 * most "most".  If those should be ranges of keys and not of blocks, sets *by_key
 * and the bounds between them.
 */
extern int syncpool_presort_plan(SyncpoolPresort *sort, int most, SyncpoolBound *bounds,
								 bool *by_key);

/* Entries are passed to this callback from now on.  The last ones go when it is flushed. */
extern void syncpool_presort_connect(SyncpoolPresort *sort, IndexBuildCallback callback,
									 void *state);
extern void syncpool_presort_flush(SyncpoolPresort *sort);

/* Takes in the entries of these blocks, and returns the number of rows. */
extern double syncpool_presort_scan(SyncpoolPresort *sort, BlockNumber first, BlockNumber count);

/*
 * From now on, scanned entries are written to the file of their range instead, but
 * for those that we cannot sort.  NULL ends that.  Returns how many were written
 * since the last call.
 */
extern int64 syncpool_presort_divert(SyncpoolPresort *sort, BufFile **files,
									 const SyncpoolBound *bounds, int nbounds);

/* Takes in the entries of such a file, and returns their number. */
extern int64 syncpool_presort_read(SyncpoolPresort *sort, BufFile *file);

#endif /* SYNCPOOL_PRESORT_H */
