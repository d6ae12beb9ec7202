/*
 * insert.c
 *	  Inserting the rows of a COPY into the table itself.
 *
 * As CopyFrom() does, we collect rows for each leaf, and insert them together and
 * then their index entries.  But we decode binary rows in place, and do without a
 * free space map in a heap that had no pages.  That would be a file of three
 * pages, which is more than a small table has itself.
 */
#include "postgres.h"

#include "access/heapam.h"
#include "access/hio.h"
#include "commands/copyfrom_internal.h"
#include "executor/executor.h"
#include "storage/bufmgr.h"
#include "utils/hsearch.h"
#include "utils/memutils.h"

#include "base/system.h"
#include "compat.h"
#include "load/input.h"
#include "load/insert.h"
#include "target/table.h"

/* What is collected before it is inserted, for all leaves together. */
#define MOST_ROWS 1000
#define MOST_BYTES (64 * 1024)

typedef struct Leaf
{
	ResultRelInfo *info; /* the hash key */
	TupleDesc desc;		 /* a copy, whose slots need no reference count */
	int options;
	List *rows; /* of Row */
} Leaf;

typedef struct Row
{
	TupleTableSlot *slot;
	uint64 line;
} Row;

typedef struct Insertion
{
	SyncpoolInput input;
	HTAB *leaves;
	Leaf *current;

	/* It holds a page of one leaf, and extends that by more pages the more it has already. */
	BulkInsertState bulk;
	const Leaf *bulk_leaf;

	MemoryContext collected; /* holds the rows and lists of them */
	List *pending;			 /* the leaves that have rows */
	int rows;
	Size bytes;
} Insertion;

static bool
tree_suits(List *tree)
{
	return syncpool_tree_is_heap(tree) && !syncpool_tree_fires_triggers(tree);
}

bool
syncpool_insert_suits(Relation rel)
{
	return tree_suits(syncpool_table_tree(RelationGetRelid(rel), RowExclusiveLock));
}

static Leaf *
leaf_for(Insertion *insertion, ResultRelInfo *info)
{
	Relation rel = info->ri_RelationDesc;
	bool found;
	Leaf *leaf = hash_search(insertion->leaves, &info, HASH_ENTER, &found);
	MemoryContext caller;

	if (found)
		return leaf;

	/* Our lock does not keep ATTACH PARTITION out. */
	if (insertion->input.router.routing && !tree_suits(list_make1_oid(RelationGetRelid(rel))))
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("partition \"%s\" was attached during the copy",
					   RelationGetRelationName(rel)),
				errhint("The next attempt will take it into account."));

	caller = MemoryContextSwitchTo(insertion->input.context);
	*leaf = (Leaf){.info = info,
				   .desc = CreateTupleDescCopy(RelationGetDescr(rel)),
				   .options = RelationGetNumberOfBlocks(rel) == 0 ? TABLE_INSERT_SKIP_FSM : 0};
	MemoryContextSwitchTo(caller);
	return leaf;
}

static void
collect(Insertion *insertion, TupleTableSlot *slot)
{
	ResultRelInfo *info = insertion->input.router.leaf;
	MemoryContext caller = MemoryContextSwitchTo(insertion->collected);
	Row *row = palloc(sizeof(Row));
	HeapTuple tuple;
	Leaf *leaf;

	if (insertion->current == NULL || insertion->current->info != info)
		insertion->current = leaf_for(insertion, info);
	leaf = insertion->current;

	tuple = heap_form_tuple(leaf->desc, slot->tts_values, slot->tts_isnull);
	row->slot = ExecStoreHeapTuple(tuple, MakeSingleTupleTableSlot(leaf->desc, &TTSOpsHeapTuple),
								   true);
	row->line = insertion->input.copy->cur_lineno;

	if (leaf->rows == NIL)
		insertion->pending = lappend(insertion->pending, leaf);
	leaf->rows = lappend(leaf->rows, row);
	insertion->rows++;
	insertion->bytes += tuple->t_len;
	MemoryContextSwitchTo(caller);
}

static void
insert_collected(Insertion *insertion, Leaf *leaf)
{
	EState *estate = insertion->input.router.estate;
	TupleTableSlot **slots = palloc(list_length(leaf->rows) * sizeof(TupleTableSlot *));

	foreach_ptr(Row, row, leaf->rows)
		slots[foreach_current_index(row)] = row->slot;
	if (insertion->bulk_leaf != leaf)
	{
		ReleaseBulkInsertStatePin(insertion->bulk);
		syncpool_bulk_forget_growth(insertion->bulk);
	}
	insertion->bulk_leaf = leaf;
	table_multi_insert(leaf->info->ri_RelationDesc, slots, list_length(leaf->rows),
					   estate->es_output_cid, leaf->options, insertion->bulk);

	foreach_ptr(const Row, row, leaf->info->ri_NumIndices > 0 ? leaf->rows : NIL)
	{
		insertion->input.copy->cur_lineno = row->line;
		(void) syncpool_insert_index_entries(leaf->info, row->slot, estate);
		ResetPerTupleExprContext(estate);
	}
	leaf->rows = NIL;
}

static void
flush(Insertion *insertion)
{
	CopyFromState copy = insertion->input.copy;
	MemoryContext caller = MemoryContextSwitchTo(insertion->collected);
	uint64 line = copy->cur_lineno;

	/* An error here is not about the line that was read last. */
	copy->line_buf_valid = false;
	foreach_ptr(Leaf, leaf, insertion->pending)
		insert_collected(insertion, leaf);
	copy->cur_lineno = line;

	MemoryContextSwitchTo(caller);
	MemoryContextReset(insertion->collected);
	insertion->pending = NIL;
	insertion->rows = 0;
	insertion->bytes = 0;
}

int64
syncpool_rows_insert(const SyncpoolLoad *load, CopyFromState copy, Relation rel)
{
	Insertion insertion = {
		.leaves = syncpool_hash_table("syncpool leaves", sizeof(ResultRelInfo *), sizeof(Leaf)),
		.bulk = GetBulkInsertState(),
		.collected = AllocSetContextCreate(CurrentMemoryContext, "syncpool rows",
										   ALLOCSET_DEFAULT_SIZES),
	};
	TupleTableSlot *slot;

	syncpool_input_begin(&insertion.input, load, copy, rel);
	ExecOpenIndices(insertion.input.router.target, false);
	while ((slot = syncpool_input_next(&insertion.input)) != NULL)
	{
		collect(&insertion, slot);

		/* A volatile default may look at the rows that came before. */
		if (insertion.rows == MOST_ROWS || insertion.bytes >= MOST_BYTES || copy->volatile_defexprs)
			flush(&insertion);
	}
	flush(&insertion);

	FreeBulkInsertState(insertion.bulk);
	syncpool_input_end(&insertion.input);
	return insertion.input.rows;
}
