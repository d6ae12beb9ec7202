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
 *
 * If "toast_like" is valid, the heap is ours alone, and gets a TOAST table like
 * that table's once a row needs one.
 */
extern SyncpoolPages *syncpool_pages_begin(Relation rel, Oid toast_like, int capacity,
										   BufferAccessStrategy strategy);

/* May leak into the current memory context. */
extern void syncpool_pages_add(SyncpoolPages *pages, Datum *values, bool *nulls);

/* Writes what has been collected. */
extern void syncpool_pages_flush(SyncpoolPages *pages);

/*
 * Marks a TOAST table's pages from this one on all-visible, if they hold only frozen rows.
 * The server's toaster freezes its rows, but leaves the visibility map alone.
 */
extern void syncpool_pages_mark_visible(Oid toast, BlockNumber first);

/*
 * Makes a heap that nobody else reads or writes look the same to every snapshot, however old:
 * freezes its live rows, and makes the others dead.  That is not undone by an abort, so all
 * its writers must have ended.  Reads only the pages that are not all-frozen.
 */
extern void syncpool_pages_settle(Relation rel);

#endif /* SYNCPOOL_PAGES_H */
