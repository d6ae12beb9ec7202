/*
 * pages.h
 *	  Writing whole heap pages of frozen rows.
 */
#ifndef SYNCPOOL_PAGES_H
#define SYNCPOOL_PAGES_H

#include "storage/block.h"
#include "storage/buf.h"
#include "utils/relcache.h"

typedef struct SyncpoolPages SyncpoolPages;

/*
 * Starts to append rows to a heap that has no indexes and that nobody reads,
 * collecting up to "capacity" pages in the current memory context.  Several
 * processes may do this at once, but none may insert into the heap in another
 * way, or vacuum it.  The rows are visible even if the transaction aborts.
 */
extern SyncpoolPages *syncpool_pages_begin(Relation rel, int capacity,
										   BufferAccessStrategy strategy);

/* May leak into the current memory context. */
extern void syncpool_pages_add(SyncpoolPages *pages, Datum *values, bool *nulls);

/* Writes what has been collected. */
extern void syncpool_pages_flush(SyncpoolPages *pages);

/* Marks the pages from this one on all-visible, if they hold only frozen rows. */
extern void syncpool_pages_mark_visible(Relation rel, BlockNumber first);

/*
 * Makes a heap that nobody else reads or writes look the same to every snapshot, however old:
 * freezes its live rows, and makes the others dead.  That is not undone by an abort, so all
 * its writers must have ended.  Reads only the pages that are not all-frozen.
 */
extern void syncpool_pages_settle(Relation rel);

#endif /* SYNCPOOL_PAGES_H */
