/*
 * index_scan.h
 *	  Reading an index's entries from a stage.
 */
#ifndef SYNCPOOL_INDEX_SCAN_H
#define SYNCPOOL_INDEX_SCAN_H

#include "access/tableam.h"
#include "nodes/execnodes.h"

/* The heap must have ShareLock, and no updated rows. */
typedef struct SyncpoolIndexSource
{
	Relation heap;
	Relation index;
	IndexInfo *info;
	BlockNumber blocks; /* of the heap */
	Size memory;		/* all that this process may use for the build */
} SyncpoolIndexSource;

/*
 * Passes on the entries of the live rows in so many blocks, or up to the heap's
 * end.  Returns the number of those rows.
 */
extern double syncpool_index_scan(const SyncpoolIndexSource *source, BlockNumber first,
								  BlockNumber count, IndexBuildCallback callback, void *state);

#endif /* SYNCPOOL_INDEX_SCAN_H */
