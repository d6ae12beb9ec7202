/*
 * rows.c
 *	  Storing the rows of a COPY in a stage.
 *
 * There are two ways, with the same result.  The ordinary one is the server's
 * own NextCopyFrom() and table_multi_insert().  The direct one decodes binary
 * rows in place and writes whole pages.  Into a stage that has its indexes, rows
 * are inserted one by one, and are not frozen.
 */
#include "postgres.h"

#include "access/heapam.h"
#include "access/xact.h"
#include "executor/executor.h"
#include "storage/bufmgr.h"
#include "utils/hsearch.h"

#include "base/system.h"
#include "load/input.h"
#include "load/rows.h"
#include "pool/member.h"
#include "server/pages.h"
#include "server/swap.h"

/* What is collected before it is written: for one leaf, and for all together. */
#define PAGES_PER_LEAF 64
#define PAGES_IN_ALL 512
#define SLOTS_IN_ALL 1000
#define SLOT_BYTES (64 * 1024)

typedef struct Sink
{
	Oid leaf; /* the hash key */
	Relation storage;
	int64 rows;
	SyncpoolPages *pages;	/* the direct way */
	TupleTableSlot **slots; /* the ordinary way; made as they are needed */
	ResultRelInfo *indexed; /* if the stage has its indexes */
} Sink;

typedef struct Sinks
{
	SyncpoolLoad *load;
	MemoryContext context;
	HTAB *by_leaf;
	Sink *current;
	BufferAccessStrategy strategy;
	EState *estate;

	/* The ordinary way collects rows for the current leaf only. */
	BulkInsertState bulk;
	int max_slots;
	int nslots;
	Size slot_bytes;
} Sinks;

/* A process remembers where it last inserted, which may lie before the stage's marks. */
static Relation
open_at_end(Oid relid)
{
	Relation rel = table_open(relid, RowExclusiveLock);

	RelationSetTargetBlock(rel, InvalidBlockNumber);
	return rel;
}

static Sink *
sink_for(Sinks *sinks, Oid leaf)
{
	const SyncpoolStage *stage = sinks->load->stage;
	bool found;
	Sink *sink = hash_search(sinks->by_leaf, &leaf, HASH_ENTER, &found);
	MemoryContext caller;

	if (found)
		return sink;

	caller = MemoryContextSwitchTo(sinks->context);
	*sink = (Sink){.leaf = leaf, .storage = open_at_end(syncpool_stage_storage(stage, leaf))};
	if (!stage->durable && !sinks->load->direct)
		syncpool_storage_add_toast(RelationGetRelid(sink->storage), leaf);
	if (OidIsValid(sink->storage->rd_rel->reltoastrelid))
		table_close(open_at_end(sink->storage->rd_rel->reltoastrelid), NoLock);

	if (sinks->load->indexed)
	{
		sink->indexed = makeNode(ResultRelInfo);
		InitResultRelInfo(sink->indexed, sink->storage, 0, NULL, 0);
		ExecOpenIndices(sink->indexed, false);
	}
	else if (sinks->load->direct)
		sink->pages =
			syncpool_pages_begin(sink->storage, stage->durable ? InvalidOid : leaf,
								 Min(PAGES_IN_ALL / list_length(stage->leaves) + 1, PAGES_PER_LEAF),
								 sinks->strategy);
	else
		sink->slots = palloc0(sinks->max_slots * sizeof(TupleTableSlot *));
	MemoryContextSwitchTo(caller);
	return sink;
}

static void
flush_slots(Sinks *sinks)
{
	if (sinks->nslots == 0)
		return;
	table_multi_insert(sinks->current->storage, sinks->current->slots, sinks->nslots,
					   GetCurrentCommandId(true), TABLE_INSERT_FROZEN | TABLE_INSERT_SKIP_FSM,
					   sinks->bulk);
	while (sinks->nslots > 0)
		ExecClearTuple(sinks->current->slots[--sinks->nslots]);
	sinks->slot_bytes = 0;
}

static void
store_row(Sinks *sinks, Oid leaf, TupleTableSlot *row)
{
	Sink *sink = sinks->current;
	TupleTableSlot **slot;

	if (sink == NULL || sink->leaf != leaf)
	{
		flush_slots(sinks);
		sink = sinks->current = sink_for(sinks, leaf);
	}
	sink->rows++;
	if (sink->indexed)
	{
		simple_table_tuple_insert(sink->storage, row);
		(void) syncpool_insert_index_entries(sink->indexed, row, sinks->estate);
		return;
	}
	if (sink->pages)
	{
		syncpool_pages_add(sink->pages, row->tts_values, row->tts_isnull);
		return;
	}

	slot = &sink->slots[sinks->nslots++];
	if (*slot == NULL)
	{
		MemoryContext caller = MemoryContextSwitchTo(sinks->context);

		*slot = table_slot_create(sink->storage, NULL);
		MemoryContextSwitchTo(caller);
	}
	sinks->slot_bytes += ExecFetchSlotHeapTuple(ExecCopySlot(*slot, row), false, NULL)->t_len;
	if (sinks->nslots == sinks->max_slots || sinks->slot_bytes >= SLOT_BYTES)
		flush_slots(sinks);
}

static void
open_sinks(Sinks *sinks, SyncpoolLoad *load)
{
	int nleaves = list_length(load->stage->leaves);

	*sinks = (Sinks){
		.load = load,
		.context = CurrentMemoryContext,
		.by_leaf = syncpool_hash_table("syncpool sinks", sizeof(Oid), sizeof(Sink)),
		.strategy = GetAccessStrategy(BAS_BULKWRITE),
		.bulk = nleaves == 1 && !load->direct ? GetBulkInsertState() : NULL,
		.max_slots = SLOTS_IN_ALL / nleaves + 1,
	};
}

static void
close_sinks(Sinks *sinks)
{
	HASH_SEQ_STATUS status;
	Sink *sink;

	flush_slots(sinks);
	if (sinks->bulk)
		FreeBulkInsertState(sinks->bulk);

	hash_seq_init(&status, sinks->by_leaf);
	while ((sink = hash_seq_search(&status)) != NULL)
	{
		if (sink->indexed)
			ExecCloseIndices(sink->indexed);
		if (sink->pages)
			syncpool_pages_flush(sink->pages);
		for (int i = 0; sink->slots && i < sinks->max_slots && sink->slots[i]; i++)
			ExecDropSingleTupleTableSlot(sink->slots[i]);
		if (!sinks->load->stage->durable && OidIsValid(sink->storage->rd_rel->reltoastrelid))
			syncpool_pages_mark_visible(sink->storage->rd_rel->reltoastrelid, 0);
		table_close(sink->storage, NoLock);
		syncpool_stage_record(sinks->load->stage, (SyncpoolStageRecord){.kind = SYNCPOOL_STAGE_ROWS,
																		.object = sink->leaf,
																		.rows = sink->rows});
	}
}

int64
syncpool_rows_stage(SyncpoolLoad *load, CopyFromState copy, Relation rel)
{
	SyncpoolStageRecord part = load->part;
	SyncpoolInput input;
	TupleTableSlot *slot;
	Sinks sinks;

	if (!load->indexed)
		syncpool_member_expect_builds(load->counters, list_length(load->stage->leaves),
									  list_length(syncpool_leaf_indexes(load->stage->leaves)));
	open_sinks(&sinks, load);
	syncpool_input_begin(&input, load, copy, rel);
	sinks.estate = input.router.estate;
	while ((slot = syncpool_input_next(&input)) != NULL)
		store_row(&sinks, slot->tts_tableOid, slot);
	syncpool_input_end(&input);
	close_sinks(&sinks);

	part.rows = input.rows;
	part.kind = SYNCPOOL_STAGE_PART;
	part.bytes = load->bytes;
	part.writer = GetCurrentTransactionId();
	syncpool_stage_record(load->stage, part);
	return part.rows;
}
