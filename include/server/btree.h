/*
 * btree.h
 *	  Sorting the entries of a B-tree, with the help of idle workers if it is large.
 */
#ifndef SYNCPOOL_BTREE_H
#define SYNCPOOL_BTREE_H

#include "storage/dsm.h"

#include "server/index_scan.h"

/*
 * Stands in for the heap scan of the server's build, which has passed this callback
 * and its state.  Returns the number of rows.  If it sets *segment, that must stay
 * attached until the build has ended.  Helpers go by the original, which is a
 * committed index with the same definition.
 */
extern double syncpool_btree_scan(const SyncpoolIndexSource *source, Oid original,
								  IndexBuildCallback callback, void *state, dsm_segment **segment);

/* For a helper: attaches to a sort and says what it is for.  NULL if it has ended. */
extern dsm_segment *syncpool_btree_attach(dsm_handle handle, Oid *heap, Oid *original);

/* Does parts of that sort until none is left. */
extern void syncpool_btree_help(const SyncpoolIndexSource *source, dsm_segment *segment);

#endif /* SYNCPOOL_BTREE_H */
