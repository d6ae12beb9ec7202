/*
 * pages.c
 *	  Writing whole heap pages of frozen rows.
 *
 * Rows are formed in place on pages in private memory.  A run of full pages
 * gets adjacent blocks, and each page is then copied into a shared buffer and
 * logged with the record that COPY FREEZE would write for it.  From there on it
 * is a page like any other: checksums, the WAL-before-data rule, checkpoints and
 * wal_level = minimal are the buffer manager's business, and no reader can be
 * left with a stale copy.
 */
#include "postgres.h"

#include "access/heapam.h"
#include "access/heapam_xlog.h"
#include "access/heaptoast.h"
#include "access/visibilitymap.h"
#include "access/xact.h"
#include "access/xloginsert.h"
#include "storage/bufmgr.h"
#include "storage/lmgr.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"

#include "compat.h"
#include "server/pages.h"
#include "server/swap.h"
#include "server/wal_writer.h"

struct SyncpoolPages
{
	Relation rel;
	Oid toast_like;
	BufferAccessStrategy strategy;
	TransactionId xid;
	CommandId command;
	Size reserve; /* free space that the fillfactor asks for */
	int capacity;
	int count; /* of pages in use; only the last has room */
	PGAlignedBlock *blocks;
};

SyncpoolPages *
syncpool_pages_begin(Relation rel, Oid toast_like, int capacity, BufferAccessStrategy strategy)
{
	SyncpoolPages *pages = palloc(sizeof(SyncpoolPages));

	*pages = (SyncpoolPages){
		.rel = rel,
		.toast_like = toast_like,
		.strategy = strategy,
		.xid = GetCurrentTransactionId(),
		.command = GetCurrentCommandId(true),
		.reserve = RelationGetTargetPageFreeSpace(rel, HEAP_DEFAULT_FILLFACTOR),
		.capacity = capacity,
		.blocks = palloc(capacity * sizeof(PGAlignedBlock)),
	};
	return pages;
}

/* The buffer is locked exclusively, and its page has PD_ALL_VISIBLE. */
static void
set_map_bits(Relation rel, Buffer buffer, Buffer map)
{
	visibilitymap_set(rel, BufferGetBlockNumber(buffer), buffer, InvalidXLogRecPtr, map,
					  InvalidTransactionId, VISIBILITYMAP_ALL_VISIBLE | VISIBILITYMAP_ALL_FROZEN);
}

/*
 * Logs a new page as a multi-insert that initializes it.  That leaves out the line
 * pointers, the padding and most of each row's header, which an image would have.
 * Redo takes xmin from the record, so we must be in the transaction of the rows.
 */
static void
log_rows(Buffer buffer)
{
	Page page = BufferGetPage(buffer);
	xl_heap_multi_insert record = {.flags = XLH_INSERT_ALL_FROZEN_SET | XLH_INSERT_LAST_IN_MULTI,
								   .ntuples = PageGetMaxOffsetNumber(page)};
	PGAlignedBlock rows;
	Size used = 0;
	XLogRecPtr lsn;

	for (OffsetNumber offset = FirstOffsetNumber; offset <= record.ntuples; offset++)
	{
		ItemId item = PageGetItemId(page, offset);
		const HeapTupleHeaderData *header = (HeapTupleHeader) PageGetItem(page, item);
		xl_multi_insert_tuple *row;

		if (used % 2 != 0)
			rows.data[used++] = 0;
		row = (xl_multi_insert_tuple *) (rows.data + used);
		row->datalen = ItemIdGetLength(item) - SizeofHeapTupleHeader;
		row->t_infomask2 = header->t_infomask2;
		row->t_infomask = header->t_infomask;
		row->t_hoff = header->t_hoff;
		used += SizeOfMultiInsertTuple;
		memcpy(rows.data + used, (const char *) header + SizeofHeapTupleHeader, row->datalen);
		used += row->datalen;
	}

	XLogBeginInsert();
	XLogRegisterData((char *) &record, SizeOfHeapMultiInsert);
	XLogRegisterBuffer(0, buffer, REGBUF_STANDARD | REGBUF_WILL_INIT);
	XLogRegisterBufData(0, rows.data, used);
	lsn = XLogInsert(RM_HEAP2_ID, XLOG_HEAP2_MULTI_INSERT | XLOG_HEAP_INIT_PAGE);
	PageSetLSN(page, lsn);
}

static void
write_page(SyncpoolPages *pages, Page page, BlockNumber block, Buffer *map)
{
	OffsetNumber last = PageGetMaxOffsetNumber(page);
	Buffer buffer;

	for (OffsetNumber offset = FirstOffsetNumber; offset <= last; offset++)
		ItemPointerSet(&((HeapTupleHeader) PageGetItem(page, PageGetItemId(page, offset)))->t_ctid,
					   block, offset);
	PageSetAllVisible(page);

	visibilitymap_pin(pages->rel, block, map);
	buffer = ReadBufferExtended(pages->rel, MAIN_FORKNUM, block, RBM_ZERO_AND_LOCK,
								pages->strategy);
	START_CRIT_SECTION();
	memcpy(BufferGetPage(buffer), page, BLCKSZ);
	MarkBufferDirty(buffer);
	if (RelationNeedsWAL(pages->rel))
		log_rows(buffer);
	END_CRIT_SECTION();

	set_map_bits(pages->rel, buffer, *map);
	UnlockReleaseBuffer(buffer);
}

void
syncpool_pages_flush(SyncpoolPages *pages)
{
	Buffer map = InvalidBuffer;
	BlockNumber first;

	if (pages->count == 0)
		return;

	Assert(pages->xid == GetCurrentTransactionIdIfAny());
	LockRelationForExtension(pages->rel, ExclusiveLock);
	first = RelationGetNumberOfBlocks(pages->rel);
	smgrzeroextend(RelationGetSmgr(pages->rel), MAIN_FORKNUM, first, pages->count, false);
	UnlockRelationForExtension(pages->rel, ExclusiveLock);

	for (int i = 0; i < pages->count; i++)
		write_page(pages, pages->blocks[i].data, first + i, &map);
	ReleaseBuffer(map);
	pages->count = 0;
	syncpool_wal_writer_prompt();
}

/* Adds a line pointer, and returns the zeroed space for its tuple. */
static HeapTupleHeader
make_room(SyncpoolPages *pages, Size length)
{
	PageHeader page = (PageHeader) pages->blocks[Max(pages->count - 1, 0)].data;

	if (pages->count == 0 || (Size) (page->pd_upper - page->pd_lower) <
								 sizeof(ItemIdData) + MAXALIGN(length) + pages->reserve)
	{
		if (pages->count == pages->capacity)
			syncpool_pages_flush(pages);
		page = (PageHeader) pages->blocks[pages->count++].data;
		PageInit((Page) page, BLCKSZ, 0);
	}

	page->pd_upper -= MAXALIGN(length);
	ItemIdSetNormal((ItemId) ((char *) page + page->pd_lower), page->pd_upper, length);
	page->pd_lower += sizeof(ItemIdData);
	return (HeapTupleHeader) ((char *) page + page->pd_upper);
}

/* As COPY FREEZE does, this keeps the real transaction ID in xmin. */
static void
stamp(const SyncpoolPages *pages, HeapTupleHeader header)
{
	header->t_infomask &= ~HEAP_XACT_MASK;
	header->t_infomask |= HEAP_XMAX_INVALID | HEAP_XMIN_FROZEN;
	HeapTupleHeaderSetXmin(header, pages->xid);
	HeapTupleHeaderSetXmax(header, InvalidTransactionId);
	HeapTupleHeaderSetCmin(header, pages->command);
}

static void
add_toasted(SyncpoolPages *pages, Datum *values, bool *nulls)
{
	HeapTuple tuple = heap_form_tuple(RelationGetDescr(pages->rel), values, nulls);
	HeapTupleHeader header;

	if (OidIsValid(pages->toast_like))
		syncpool_storage_add_toast(RelationGetRelid(pages->rel), pages->toast_like);
	pages->toast_like = InvalidOid;

	tuple = heap_toast_insert_or_update(pages->rel, tuple, NULL,
										HEAP_INSERT_FROZEN | HEAP_INSERT_SKIP_FSM |
											HEAP_INSERT_NO_LOGICAL);
	if (MAXALIGN(tuple->t_len) > MaxHeapTupleSize)
		ereport(ERROR, errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
				errmsg("row is too big: size %zu, maximum size %zu", MAXALIGN(tuple->t_len),
					   MaxHeapTupleSize));

	header = make_room(pages, tuple->t_len);
	memcpy(header, tuple->t_data, tuple->t_len);
	stamp(pages, header);
}

void
syncpool_pages_add(SyncpoolPages *pages, Datum *values, bool *nulls)
{
	TupleDesc desc = RelationGetDescr(pages->rel);
	bool has_nulls = false;
	bool has_external = false;
	HeapTupleHeader header;
	Size header_size;
	Size data_size;

	/* A default or a generated column can yield a pointer to some other table's TOAST. */
	for (int i = 0; i < desc->natts; i++)
	{
		if (nulls[i])
			has_nulls = true;
		else if (TupleDescCompactAttr(desc, i)->attlen == -1)
			has_external |= VARATT_IS_EXTERNAL(DatumGetPointer(values[i]));
	}

	header_size = MAXALIGN(SizeofHeapTupleHeader + (has_nulls ? BITMAPLEN(desc->natts) : 0));
	data_size = heap_compute_data_size(desc, values, nulls);
	if (has_external || header_size + data_size > TOAST_TUPLE_THRESHOLD)
	{
		add_toasted(pages, values, nulls);
		return;
	}

	header = make_room(pages, header_size + data_size);
	header->t_hoff = header_size;
	HeapTupleHeaderSetNatts(header, desc->natts);
	heap_fill_tuple(desc, values, nulls, (char *) header + header_size, data_size,
					&header->t_infomask, has_nulls ? header->t_bits : NULL);
	stamp(pages, header);
}

static bool
is_all_frozen(Page page)
{
	OffsetNumber last = PageGetMaxOffsetNumber(page);

	for (OffsetNumber offset = FirstOffsetNumber; offset <= last; offset++)
	{
		ItemId item = PageGetItemId(page, offset);
		HeapTupleHeader header;

		if (!ItemIdIsNormal(item))
			return false;
		header = (HeapTupleHeader) PageGetItem(page, item);
		if (!HeapTupleHeaderXminFrozen(header) ||
			TransactionIdIsValid(HeapTupleHeaderGetRawXmax(header)))
			return false;
	}
	return true;
}

void
syncpool_pages_mark_visible(Oid toast, BlockNumber first)
{
	Relation rel = table_open(toast, ShareUpdateExclusiveLock);
	BufferAccessStrategy strategy = GetAccessStrategy(BAS_BULKWRITE);
	BlockNumber end = RelationGetNumberOfBlocks(rel);
	Buffer map = InvalidBuffer;

	for (BlockNumber block = first; block < end; block++)
	{
		Buffer buffer = ReadBufferExtended(rel, MAIN_FORKNUM, block, RBM_NORMAL, strategy);
		Page page = BufferGetPage(buffer);

		CHECK_FOR_INTERRUPTS();
		visibilitymap_pin(rel, block, &map);
		LockBuffer(buffer, BUFFER_LOCK_EXCLUSIVE);
		if (!PageIsNew(page) && is_all_frozen(page))
		{
			PageSetAllVisible(page);
			MarkBufferDirty(buffer);
			set_map_bits(rel, buffer, map);
		}
		UnlockReleaseBuffer(buffer);
	}
	if (BufferIsValid(map))
		ReleaseBuffer(map);
	FreeAccessStrategy(strategy);
	table_close(rel, NoLock);
}

/* Judges a row in the locked buffer.  Returns whether it has changed it in the copy of the page. */
static bool
settle_row(Relation rel, Buffer buffer, Page copy, OffsetNumber offset)
{
	ItemId item = PageGetItemId(copy, offset);
	HeapTupleData tuple = {.t_len = ItemIdGetLength(item), .t_tableOid = RelationGetRelid(rel)};
	HeapTupleHeader header;

	if (!ItemIdIsNormal(item))
		return false;
	header = (HeapTupleHeader) PageGetItem(copy, item);
	tuple.t_data = (HeapTupleHeader) PageGetItem(BufferGetPage(buffer), item);
	ItemPointerSet(&tuple.t_self, BufferGetBlockNumber(buffer), offset);

	if (HeapTupleSatisfiesVisibility(&tuple, SnapshotSelf, buffer))
	{
		header->t_infomask |= HEAP_XMIN_FROZEN;
		return !HeapTupleHeaderXminFrozen(tuple.t_data);
	}

	/* As for a speculative insertion that is taken back, an invalid xmin makes it dead to all. */
	header->t_infomask &= ~HEAP_XACT_MASK;
	header->t_infomask |= HEAP_XMIN_INVALID | HEAP_XMAX_INVALID;
	HeapTupleHeaderSetXmin(header, InvalidTransactionId);
	HeapTupleHeaderSetXmax(header, InvalidTransactionId);
	return true;
}

static void
settle_page(Relation rel, Buffer buffer)
{
	PGAlignedBlock copy;
	bool changed = false;

	memcpy(copy.data, BufferGetPage(buffer), BLCKSZ);
	for (OffsetNumber offset = PageGetMaxOffsetNumber(copy.data); offset > 0; offset--)
		changed |= settle_row(rel, buffer, copy.data, offset);
	if (!changed)
		return;

	START_CRIT_SECTION();
	memcpy(BufferGetPage(buffer), copy.data, BLCKSZ);
	MarkBufferDirty(buffer);
	if (RelationNeedsWAL(rel))
		(void) log_newpage_buffer(buffer, true);
	END_CRIT_SECTION();
}

void
syncpool_pages_settle(Relation rel)
{
	BufferAccessStrategy strategy = GetAccessStrategy(BAS_BULKWRITE);
	BlockNumber end = RelationGetNumberOfBlocks(rel);
	Buffer map = InvalidBuffer;

	for (BlockNumber block = 0; block < end; block++)
	{
		Buffer buffer;

		CHECK_FOR_INTERRUPTS();
		if (VM_ALL_FROZEN(rel, block, &map))
			continue;

		buffer = ReadBufferExtended(rel, MAIN_FORKNUM, block, RBM_NORMAL, strategy);
		LockBuffer(buffer, BUFFER_LOCK_EXCLUSIVE);
		settle_page(rel, buffer);
		UnlockReleaseBuffer(buffer);
	}
	if (BufferIsValid(map))
		ReleaseBuffer(map);
	FreeAccessStrategy(strategy);
}
