/*
 * index_scan.c
 *	  Reading an index's entries from a stage.
 *
 * The server's scan tests each row and passes it through a slot.  Most indexes and
 * most pages of a stage need neither.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/visibilitymap.h"
#include "miscadmin.h"
#include "storage/bufmgr.h"

#include "server/index_scan.h"

#define PREFETCH_DISTANCE 12

/* Does the index take plain columns of every row, and are these pages all-visible? */
static bool
is_plain_scan(const SyncpoolIndexSource *source, BlockNumber first, BlockNumber end)
{
	bool plain = source->info->ii_Expressions == NIL && source->info->ii_Predicate == NIL;
	Buffer map = InvalidBuffer;

	for (BlockNumber block = first; plain && block < end; block++)
		plain = VM_ALL_VISIBLE(source->heap, block, &map);
	if (BufferIsValid(map))
		ReleaseBuffer(map);
	return plain;
}

static double
scan_page(const SyncpoolIndexSource *source, Page page, BlockNumber block,
		  IndexBuildCallback callback, void *state)
{
	const IndexInfo *info = source->info;
	OffsetNumber last = PageGetMaxOffsetNumber(page);
	Datum values[INDEX_MAX_KEYS];
	bool nulls[INDEX_MAX_KEYS];
	HeapTupleData tuple;
	double rows = 0;

	for (OffsetNumber offset = FirstOffsetNumber; offset <= last; offset++)
	{
		ItemId item = PageGetItemId(page, offset);

		if (offset + PREFETCH_DISTANCE <= last)
			__builtin_prefetch((char *) page + ItemIdGetOffset(item + PREFETCH_DISTANCE));
		if (!ItemIdIsNormal(item))
			continue;

		tuple.t_data = (HeapTupleHeader) PageGetItem(page, item);
		tuple.t_len = ItemIdGetLength(item);
		ItemPointerSet(&tuple.t_self, block, offset);
		if (HeapTupleIsHeapOnly(&tuple))
			elog(ERROR, "unexpected updated row in a stage");
		for (int i = 0; i < info->ii_NumIndexAttrs; i++)
			values[i] = heap_getattr(&tuple, info->ii_IndexAttrNumbers[i],
									 RelationGetDescr(source->heap), &nulls[i]);
		callback(source->index, &tuple.t_self, values, nulls, true, state);
		rows++;
	}
	return rows;
}

double
syncpool_index_scan(const SyncpoolIndexSource *source, BlockNumber first, BlockNumber count,
					IndexBuildCallback callback, void *state)
{
	BlockNumber end = first + Min(count, source->blocks - first);
	BufferAccessStrategy strategy;
	double rows = 0;

	if (first >= source->blocks)
		return 0;
	if (!is_plain_scan(source, first, end))
		return table_index_build_range_scan(source->heap, source->index, source->info, false, false,
											false, first, end - first, callback, state, NULL);

	/* Our ShareLock keeps the pages as they are, so a pin is enough to read one. */
	strategy = GetAccessStrategy(BAS_BULKREAD);
	for (BlockNumber block = first; block < end; block++)
	{
		Buffer buffer = ReadBufferExtended(source->heap, MAIN_FORKNUM, block, RBM_NORMAL, strategy);

		CHECK_FOR_INTERRUPTS();
		rows += scan_page(source, BufferGetPage(buffer), block, callback, state);
		ReleaseBuffer(buffer);
	}
	FreeAccessStrategy(strategy);
	return rows;
}
