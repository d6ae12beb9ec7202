/*
 * scan.c
 *	  Reads the row versions that a local table had at a cut.
 *
 * No query is planned, and nothing is evaluated but the functions of types,
 * which only a superuser can define, and virtual generated columns, which can
 * call only built-in functions.  So no code of the table's owner runs: no
 * policy, index expression, cast or domain constraint.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/heapam.h"
#include "access/relation.h"
#include "access/table.h"
#include "access/xact.h"
#include "catalog/pg_opfamily.h"
#include "executor/executor.h"
#include "rewrite/rewriteHandler.h"
#include "storage/bufmgr.h"
#include "storage/proc.h"
#include "utils/lsyscache.h"
#include "utils/snapmgr.h"

#include "compat.h"
#include "verify/pass.h"

/* For how long a replicated TRUNCATE may have to wait for our lock. */
#define LOCK_HOLD_MS 50

/* One leaf, for as long as it is locked. */
typedef struct LeafScan
{
	SyncpoolReader *reader;
	const SyncpoolCut *cut;
	Relation rel;
	EState *estate; /* holds all of the below */
	TupleTableSlot *slot;
	AttrNumber *attnums;
	ExprState **virtuals; /* NULL for a column that is stored */
} LeafScan;

/* Opens and locks the leaf, unless it has lost the storage that it had at the cut. */
static Relation
open_leaf(const SyncpoolLeaf *leaf)
{
	Relation rel = try_table_open(leaf->relid, AccessShareLock);

	if (rel == NULL ||
		(rel->rd_rel->relkind == RELKIND_RELATION && rel->rd_rel->relfilenode == leaf->filenode))
		return rel;
	table_close(rel, AccessShareLock);
	return NULL;
}

/* Blocks that are added later hold nothing for the cut.  Invalid if the leaf was altered. */
BlockNumber
syncpool_leaf_blocks(const SyncpoolLeaf *leaf)
{
	Relation rel = open_leaf(leaf);
	BlockNumber blocks;

	if (rel == NULL)
		return InvalidBlockNumber;
	blocks = RelationGetNumberOfBlocks(rel);
	table_close(rel, AccessShareLock);
	return blocks;
}

/* Partitions can have their columns in any order.  False if one has been altered. */
static bool
begin_scan(LeafScan *scan)
{
	const SyncpoolLayout *layout = scan->reader->layout;
	TupleDesc desc = RelationGetDescr(scan->rel);
	MemoryContext caller;
	bool intact = true;

	scan->estate = CreateExecutorState();
	caller = MemoryContextSwitchTo(scan->estate->es_query_cxt);
	scan->slot = MakeSingleTupleTableSlot(desc, &TTSOpsHeapTuple);
	scan->attnums = palloc(layout->ncolumns * sizeof(AttrNumber));
	scan->virtuals = palloc0(layout->ncolumns * sizeof(ExprState *));
	GetPerTupleExprContext(scan->estate)->ecxt_scantuple = scan->slot;

	for (int i = 0; i < layout->ncolumns && intact; i++)
	{
		AttrNumber attnum = get_attnum(RelationGetRelid(scan->rel),
									   NameStr(layout->columns[i].name));
		Form_pg_attribute attribute = attnum > 0 ? TupleDescAttr(desc, attnum - 1) : NULL;

		intact = attribute && attribute->atttypid == layout->columns[i].type;
		scan->attnums[i] = attnum;
		if (intact && attribute->attgenerated &&
			attribute->attgenerated != ATTRIBUTE_GENERATED_STORED)
			scan->virtuals[i] = ExecPrepareExpr((Expr *) build_column_default(scan->rel, attnum),
												scan->estate);
	}
	MemoryContextSwitchTo(caller);
	return intact;
}

/*
 * Was this version there at the cut, or may it have been?  The buffer must be
 * locked.  A transaction that the local snapshot does not see comes out as
 * before the cut, so the versions that it wrote count as removed by then.
 */
static bool
was_there(const SyncpoolCut *cut, HeapTuple tuple, Buffer buffer, bool *in_doubt)
{
	HeapTupleHeader header = tuple->t_data;
	SyncpoolPlace born = syncpool_cut_place(cut, HeapTupleHeaderGetXmin(header));
	SyncpoolPlace died;

	if (HeapTupleSatisfiesVisibility(tuple, cut->snapshot, buffer))
		died = SYNCPOOL_AFTER_CUT;
	else if (cut->ncommits == 0 || (header->t_infomask & HEAP_XMAX_INVALID) ||
			 HEAP_XMAX_IS_LOCKED_ONLY(header->t_infomask))
		died = SYNCPOOL_BEFORE_CUT;
	else
		died = syncpool_cut_place(cut, HeapTupleHeaderGetUpdateXid(header));

	/* Of identical rows, the apply worker may have deleted one that the cut does not have yet. */
	if (born == SYNCPOOL_AFTER_CUT && died == SYNCPOOL_BEFORE_CUT)
		born = died = SYNCPOOL_IN_DOUBT;

	*in_doubt = born == SYNCPOOL_IN_DOUBT || died == SYNCPOOL_IN_DOUBT;
	return born != SYNCPOOL_AFTER_CUT && died != SYNCPOOL_BEFORE_CUT;
}

/* Did a transaction that the snapshot does not see give this version's row another key? */
static bool
key_was_changed(HeapTuple tuple, Snapshot since)
{
	HeapTupleHeader header = tuple->t_data;

	return (header->t_infomask2 & HEAP_KEYS_UPDATED) && !(header->t_infomask & HEAP_XMAX_INVALID) &&
		   !HEAP_XMAX_IS_LOCKED_ONLY(header->t_infomask) &&
		   !ItemPointerEquals(&tuple->t_self, &header->t_ctid) &&
		   XidInMVCCSnapshot(HeapTupleHeaderGetUpdateXid(header), since);
}

/* Passes a heap tuple to the reader, with the values of its virtual generated columns. */
static void
take_row(LeafScan *scan, HeapTuple tuple, bool in_doubt)
{
	SyncpoolRow *row = &scan->reader->row;
	ExprContext *context = GetPerTupleExprContext(scan->estate);

	ExecStoreHeapTuple(tuple, scan->slot, false);
	slot_getallattrs(scan->slot);
	for (int i = 0; i < scan->reader->layout->ncolumns; i++)
	{
		row->values[i] = scan->slot->tts_values[scan->attnums[i] - 1];
		row->nulls[i] = scan->slot->tts_isnull[scan->attnums[i] - 1];
		if (scan->virtuals[i])
			row->values[i] = ExecEvalExprSwitchContext(scan->virtuals[i], context, &row->nulls[i]);
	}
	row->fields = NULL;
	row->leaf = tuple->t_tableOid;
	row->tid = tuple->t_self;
	row->in_doubt = in_doubt;
	syncpool_reader_take(scan->reader);
}

/* As in a heap scan, the pin keeps the tuples in place once the lock is given up. */
static void
scan_block(LeafScan *scan, BlockNumber block)
{
	Buffer buffer = ReadBufferExtended(scan->rel, MAIN_FORKNUM, block, RBM_NORMAL,
									   scan->reader->strategy);
	Page page = BufferGetPage(buffer);
	HeapTupleData tuples[MaxHeapTuplesPerPage];
	bool in_doubt[MaxHeapTuplesPerPage];
	int count = 0;

	LockBuffer(buffer, BUFFER_LOCK_SHARE);
	for (OffsetNumber offset = FirstOffsetNumber;
		 offset <= PageGetMaxOffsetNumber(page) && count < MaxHeapTuplesPerPage; offset++)
	{
		ItemId item = PageGetItemId(page, offset);
		HeapTuple tuple = &tuples[count];

		if (!ItemIdIsNormal(item))
			continue;
		tuple->t_data = (HeapTupleHeader) PageGetItem(page, item);
		tuple->t_len = ItemIdGetLength(item);
		tuple->t_tableOid = RelationGetRelid(scan->rel);
		ItemPointerSet(&tuple->t_self, block, offset);
		if (scan->reader->watches_keys_since)
			scan->reader->saw_key_change |= key_was_changed(tuple,
															scan->reader->watches_keys_since);
		count += was_there(scan->cut, tuple, buffer, &in_doubt[count]);
	}
	LockBuffer(buffer, BUFFER_LOCK_UNLOCK);

	for (int i = 0; i < count; i++)
	{
		CHECK_FOR_INTERRUPTS();
		take_row(scan, &tuples[i], in_doubt[i]);
	}
	ExecClearTuple(scan->slot);
	ResetPerTupleExprContext(scan->estate);
	ReleaseBuffer(buffer);
}

/* Does anybody seem to wait to lock the table?  LockHasWaiters() cannot take so weak a lock. */
static bool
is_wanted(Oid relid)
{
	LOCKTAG tag;

	SET_LOCKTAG_RELATION(tag, MyDatabaseId, relid);
	for (uint32 i = 0; i < ProcGlobal->allProcCount; i++)
	{
		const LOCK *lock = ((volatile PGPROC *) &ProcGlobal->allProcs[i])->waitLock;

		if (lock && memcmp(&lock->tag, &tag, sizeof(tag)) == 0 &&
			(lock->waitMask & LOCKBIT_ON(AccessExclusiveLock)))
			return true;
	}
	return false;
}

static void
close_leaf(Relation rel)
{
	/* We would pass a waiter for as long as another of our processes has the lock. */
	bool wanted = IsInParallelMode() && is_wanted(RelationGetRelid(rel));

	table_close(rel, AccessShareLock);
	if (wanted)
		syncpool_sleep(SYNCPOOL_WAIT_LOCK, 2L * LOCK_HOLD_MS);
}

static void
end_scan(LeafScan *scan)
{
	ExecDropSingleTupleTableSlot(scan->slot);
	FreeExecutorState(scan->estate);
	close_leaf(scan->rel);
}

/*
 * Passes the rows of these blocks to the reader; false if the leaf was altered.
 * Rows stay where they are between locks, unless the table gets a new file.
 */
bool
syncpool_leaf_scan(SyncpoolReader *reader, const SyncpoolLeaf *leaf, const SyncpoolCut *cut,
				   BlockNumber first, BlockNumber end)
{
	bool intact = true;

	while (intact && first < end)
	{
		LeafScan scan = {.reader = reader, .cut = cut, .rel = open_leaf(leaf)};
		TimestampTz deadline = syncpool_after(LOCK_HOLD_MS);

		if (scan.rel == NULL)
			return false;
		end = Min(end, RelationGetNumberOfBlocks(scan.rel));
		intact = begin_scan(&scan);
		while (intact && first < end)
		{
			scan_block(&scan, first++);
			if (syncpool_until(deadline) == 0)
				break;
		}
		end_scan(&scan);
	}
	return intact;
}

/* A walk along an index whose first column is an integer. */
typedef struct KeyWalk
{
	Oid index;
	Snapshot snapshot;
	int64 next;
	int64 last;
	bool done;

	/* The rows go to the scan, if there is one, or else their keys to the function. */
	LeafScan *scan;
	bool (*visit)(int64 key, void *arg); /* false to stop */
	void *arg;
} KeyWalk;

static void
init_bound(ScanKey key, Relation index, StrategyNumber strategy, int64 value)
{
	Oid comparison = get_opfamily_member(INTEGER_BTREE_FAM_OID, index->rd_opcintype[0], INT8OID,
										 (int16) strategy);

	ScanKeyEntryInitialize(key, 0, index->rd_index->indkey.values[0], strategy, INT8OID, InvalidOid,
						   get_opcode(comparison), Int64GetDatum(value));
}

/* Takes a row version that an index has led to, if it was there at the cut. */
static void
take_version(LeafScan *scan, HeapTuple tuple, Buffer buffer)
{
	bool in_doubt;
	bool wanted;

	LockBuffer(buffer, BUFFER_LOCK_SHARE);
	wanted = was_there(scan->cut, tuple, buffer, &in_doubt);
	LockBuffer(buffer, BUFFER_LOCK_UNLOCK);
	if (wanted)
		take_row(scan, tuple, in_doubt);
	ResetPerTupleExprContext(scan->estate);
}

/* Goes on for as long as the table may stay locked.  False if the index is gone. */
static bool
walk_keys(KeyWalk *walk, Relation rel)
{
	Relation index = try_relation_open(walk->index, AccessShareLock);
	TimestampTz deadline = syncpool_after(LOCK_HOLD_MS);
	ScanKeyData keys[2];
	SysScanDesc scan;
	HeapTuple tuple;

	if (index == NULL || !index->rd_index->indisvalid)
	{
		if (index)
			relation_close(index, AccessShareLock);
		return false;
	}
	init_bound(&keys[0], index, BTGreaterEqualStrategyNumber, walk->next);
	init_bound(&keys[1], index, BTLessEqualStrategyNumber, walk->last);
	scan = systable_beginscan_ordered(rel, index, walk->snapshot, lengthof(keys), keys);

	walk->done = true;
	while ((tuple = systable_getnext_ordered(scan, ForwardScanDirection)) != NULL)
	{
		bool isnull;
		Datum value = heap_getattr(tuple, index->rd_index->indkey.values[0], RelationGetDescr(rel),
								   &isnull);
		int64 key = syncpool_integer_value(index->rd_opcintype[0], value);

		CHECK_FOR_INTERRUPTS();
		if (key != walk->next && syncpool_until(deadline) == 0)
			walk->done = false;
		walk->next = key;
		if (!walk->done || (walk->visit && !walk->visit(key, walk->arg)))
			break;
		if (walk->scan)
			take_version(walk->scan, tuple, ((BufferHeapTupleTableSlot *) scan->slot)->buffer);
	}
	systable_endscan_ordered(scan);
	relation_close(index, AccessShareLock);
	return true;
}

/* Like syncpool_leaf_scan(), for the rows whose keys in the index begin with these numbers. */
bool
syncpool_leaf_scan_keys(SyncpoolReader *reader, const SyncpoolLeaf *leaf, const SyncpoolCut *cut,
						Oid index, int64 first, int64 last)
{
	LeafScan scan = {.reader = reader, .cut = cut};
	KeyWalk walk = {index, SnapshotAny, first, last, .scan = &scan};
	bool intact = true;

	while (intact && !walk.done)
	{
		if ((scan.rel = open_leaf(leaf)) == NULL)
			return false;
		intact = begin_scan(&scan) && walk_keys(&walk, scan.rel);
		end_scan(&scan);
	}
	return intact;
}

/* Shows the present keys from the slice's first on, until told to stop.  False if altered. */
bool
syncpool_leaf_walk(const SyncpoolLeaf *leaf, const SyncpoolSlice *slice,
				   bool (*visit)(int64 key, void *arg), void *arg)
{
	KeyWalk walk = {slice->index,	RegisterSnapshot(GetLatestSnapshot()),
					slice->first,	PG_INT64_MAX,
					.visit = visit, .arg = arg};
	bool intact = true;

	while (intact && !walk.done)
	{
		Relation rel = open_leaf(leaf);

		intact = rel != NULL && walk_keys(&walk, rel);
		if (rel)
			close_leaf(rel);
	}
	UnregisterSnapshot(walk.snapshot);
	return intact;
}
