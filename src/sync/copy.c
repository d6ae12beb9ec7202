/*
 * copy.c
 *	  Copies a batch's tables under one snapshot.
 *
 * All the COPY statements go to the publisher at once.  Each table is loaded in
 * a subtransaction, so that one that fails costs the others nothing.  An empty
 * table that is not small is loaded into a stage, which takes its place at the
 * very end.  A large one has a batch to itself, and a stage that other workers
 * help to fill and to index.
 */
#include "postgres.h"

#include "storage/lmgr.h"
#include "storage/proc.h"
#include "utils/memutils.h"

#include "base/stop_point.h"
#include "base/xact.h"
#include "compat.h"
#include "load/parts.h"
#include "load/reader.h"
#include "publisher/setup.h"
#include "sync/rounds.h"
#include "sync/state.h"
#include "target/scope.h"
#include "target/table.h"

/* Below this, a partition's files and indexes cost more to create than a stage saves. */
#define SMALLEST_AVERAGE_LEAF (INT64CONST(256) * 1024)

typedef struct Copy
{
	SyncpoolTable *table;
	MemoryContext context; /* the batch's */
	List *tree;
	SyncpoolLoad load;
} Copy;

static void
begin_step(void *arg)
{
	Copy *copy = arg;

	syncpool_table_begin_copy(copy->table, copy->tree);
	copy->load.binary = syncpool_load_is_binary(copy->load.relid, &copy->load.source);
}

static bool
reaches(int threshold, int64 bytes, int leaves)
{
	return syncpool_threshold_reached(threshold, bytes) &&
		   bytes / Max(leaves, 1) >= Min((int64) threshold * 1024 / 4, SMALLEST_AVERAGE_LEAF);
}

/* What a stage saves grows with the number of indexes.  The table must be locked. */
static bool
is_worth_a_stage(const Copy *copy)
{
	int64 bytes = copy->load.source.bytes;
	int threshold = syncpool_defer_indexes_threshold;
	List *leaves;
	int indexes;

	if (syncpool_split_threshold >= 0)
		threshold = Min(threshold, syncpool_split_threshold);
	if (threshold < 0 || !syncpool_threshold_reached(threshold / SYNCPOOL_COUNTED_INDEXES, bytes))
		return false;

	leaves = syncpool_table_leaves(copy->tree);
	if (reaches(threshold, bytes, list_length(leaves)))
		return true;
	indexes = list_length(leaves) == 1 ? list_length(syncpool_leaf_indexes(leaves)) : 0;
	return indexes > 1 && syncpool_threshold_reached(threshold / indexes, bytes);
}

/* The table must be locked. */
static bool
wants_stage(const Copy *copy)
{
	return is_worth_a_stage(copy) &&
		   syncpool_stage_is_possible(syncpool_session.subid, copy->tree) &&
		   !syncpool_table_has_volatile_default(copy->load.relid, copy->load.source.natts,
												copy->load.source.attnames) &&
		   syncpool_tree_is_empty(copy->tree);
}

static void
create_stage(Copy *copy, bool durable)
{
	syncpool_load_check_access(copy->load.relid);
	syncpool_stage_discard(syncpool_session.subid, copy->load.relid);
	copy->load.stage = syncpool_stage_create(syncpool_session.subid, copy->tree, durable,
											 copy->context);
}

/*
 * Creates a durable stage, if that is possible and lets other workers help or the
 * copy be resumed.  Then the table stays locked for the session.
 */
static void
create_durable_stage(SyncpoolBatch *batch, Copy *copy, List **ranges)
{
	SyncpoolTable *table = copy->table;
	bool in_rounds;

	if ((copy->tree = syncpool_table_lock(batch, table)) == NIL || !wants_stage(copy))
		return;

	in_rounds = syncpool_rounds_choose_key(batch, table);
	if (!(in_rounds || copy->load.shared) ||
		!syncpool_ranges_plan(&copy->load, in_rounds ? syncpool_rounds_part_bytes(table) : 0,
							  ranges))
		return;

	begin_step(copy);
	create_stage(copy, true);
	foreach_oid(relid, copy->tree)
		LockRelationIdForSession(&(LockRelId){relid, MyDatabaseId}, RowExclusiveLock);
	if (in_rounds)
		syncpool_rounds_begin(batch, &copy->load, *ranges);
}

/*
 * Loads and indexes a large table in a durable stage, or does a round of that.
 * Then it ends the publisher's transaction and returns true.  Outside a transaction.
 */
static bool
load_in_parts(SyncpoolBatch *batch, Copy *copy)
{
	MemoryContext caller = CurrentMemoryContext;
	SyncpoolLoad *load = &copy->load;
	int leaves = load->source.relations - 1;
	List *ranges = NIL;

	if (!syncpool_rows_estimate(load) ||
		!syncpool_conn_has(syncpool_session.conn, SYNCPOOL_TID_RANGES) ||
		!reaches((int) (syncpool_large_bytes() / 1024), load->source.bytes, leaves))
		return false;

	syncpool_xact_begin();
	MemoryContextSwitchTo(caller);
	create_durable_stage(batch, copy, &ranges);
	syncpool_xact_commit();
	if (load->stage == NULL)
		return false;

	if (copy->table->state == SYNCPOOL_STAGING)
	{
		syncpool_rounds_run_first(batch, load, ranges);
		return true;
	}
	syncpool_ranges_fill(load, ranges, 0);
	syncpool_batch_end_remote(batch);
	syncpool_batch_focus(batch, copy->table, SYNCPOOL_PHASE_INDEXING);
	syncpool_indexes_build(load, 0);
	return true;
}

/* Likewise for a later round. */
static void
go_on_in_parts(SyncpoolBatch *batch, Copy *copy)
{
	syncpool_xact_begin();
	copy->tree = syncpool_table_tree(copy->table->relid, RowExclusiveLock);
	begin_step(copy);
	syncpool_xact_commit();
	syncpool_rounds_run_next(batch, &copy->load);
}

/*
 * Runs one step for a table.  If that fails in a batch of several tables, it
 * fails this one alone and returns false.
 */
static bool
try_step(SyncpoolBatch *batch, Copy *copy, SyncpoolPhase phase, void (*step)(void *))
{
	SyncpoolTable *table = copy->table;
	MemoryContext context = AllocSetContextCreate(batch->context, "syncpool table",
												  ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(context);
	ErrorData *error = NULL;

	syncpool_batch_focus(batch, table, phase);
	if (batch->kind == SYNCPOOL_SHARED_BATCH)
		error = syncpool_attempt_nested(step, copy);
	else
		step(copy);
	MemoryContextSwitchTo(caller);

	/* An error lives on in that context. */
	if (error == NULL)
		MemoryContextDelete(context);
	else if (syncpool_session.conn->pg == NULL || error->sqlerrcode == ERRCODE_QUERY_CANCELED)
		ReThrowError(error);
	else
	{
		syncpool_table_fail(table, error);
		syncpool_scope_discard();
	}
	if (batch->kind == SYNCPOOL_SHARED_BATCH)
		batch->current = NULL;
	return error == NULL;
}

static void
load_step(void *arg)
{
	Copy *copy = arg;

	if (wants_stage(copy))
		create_stage(copy, false);
	syncpool_load_run(&copy->load);
}

static void
index_step(void *copy)
{
	syncpool_indexes_build(&((Copy *) copy)->load, 0);
}

/* Sends the statements for the tables from this one on.  Admission has saved the settings. */
static void
send_statements(List *copies, int first)
{
	StringInfoData sql;
	ListCell *cell;

	initStringInfo(&sql);
	if (first > 0)
		appendStringInfoString(&sql, SYNCPOOL_RESTORE_SETTINGS ";\n");
	for_each_from(cell, copies, first)
	{
		const SyncpoolLoad *load = &((Copy *) lfirst(cell))->load;

		appendStringInfoString(&sql,
							   syncpool_load_statement(&load->source, load->binary, NULL, NULL));
		if (lnext(copies, cell) == NULL)
			break;
		if (!syncpool_source_is_plain(&load->source) || load->source.has_policies)
			appendStringInfoString(&sql, "; " SYNCPOOL_RESTORE_SETTINGS);
		appendStringInfoString(&sql, ";\n");
	}
	syncpool_conn_send(syncpool_session.conn, sql.data);
}

/* A table on its own may be large.  If it fails, we drop the connection. */
static void
read_copies(SyncpoolBatch *batch, List *copies)
{
	SyncpoolConn *conn = syncpool_session.conn;
	ListCell *cell;

	send_statements(copies, 0);
	foreach(cell, copies)
	{
		Copy *copy = lfirst(cell);

		if (try_step(batch, copy, SYNCPOOL_PHASE_COPYING, load_step))
			continue;

		copy->load.stage = NULL;
		syncpool_reader_skip(&copy->load);
		if (copy->load.refused && lnext(copies, cell))
		{
			(void) syncpool_conn_finish(conn, NULL);
			send_statements(copies, foreach_current_index(cell) + 1);
		}
	}
	(void) syncpool_conn_finish(conn, NULL);
}

/* Loads each table with one COPY, in the transaction that is to commit them. */
static void
load_whole(SyncpoolBatch *batch, List *copies)
{
	List *locked = NIL;

	foreach_ptr(Copy, copy, copies)
	{
		if ((copy->tree = syncpool_table_lock(batch, copy->table)) != NIL &&
			try_step(batch, copy, SYNCPOOL_PHASE_COPYING, begin_step))
			locked = lappend(locked, copy);
	}

	/* A large table is not given up for a wait. */
	if (batch->kind == SYNCPOOL_SHARED_BATCH ||
		batch->tables[0].source.bytes < syncpool_large_bytes())
		LockTimeout = syncpool_batch_lock_timeout(batch);

	if (locked != NIL)
		read_copies(batch, locked);
	syncpool_batch_end_remote(batch);

	foreach_ptr(Copy, copy, locked)
	{
		if (copy->load.stage && !try_step(batch, copy, SYNCPOOL_PHASE_INDEXING, index_step))
			syncpool_stage_drop(copy->load.stage);
	}
}

static void
note_loaded(const Copy *copy)
{
	MemoryContext caller = MemoryContextSwitchTo(copy->context);
	SyncpoolTable *table = copy->table;

	table->stage = copy->load.stage;
	table->record.rows_held = table->stage ? syncpool_stage_rows(table->stage, InvalidOid) :
											 copy->load.rows;
	if (table->stage)
		table->writers = syncpool_stage_writers(table->stage);
	else if (TransactionIdIsValid(copy->load.writer))
		table->writers = list_make1_oid(copy->load.writer);
	syncpool_table_advance(table, SYNCPOOL_LOADED);
	MemoryContextSwitchTo(caller);
}

static bool
has_snapshot(const SyncpoolTable *table)
{
	return table->state == SYNCPOOL_ADMITTED || table->state == SYNCPOOL_STAGING;
}

void
syncpool_batch_copy(SyncpoolBatch *batch)
{
	List *copies = NIL;
	bool in_parts = false;

	syncpool_foreach_table(table, batch)
	{
		Copy *copy;

		if (!has_snapshot(table))
			continue;
		copy = palloc(sizeof(Copy));
		*copy =
			(Copy){.table = table, .context = batch->context, .load = syncpool_table_load(table)};
		copies = lappend(copies, copy);
	}
	if (batch->kind != SYNCPOOL_SHARED_BATCH)
	{
		syncpool_batch_focus(batch, batch->tables, SYNCPOOL_PHASE_COPYING);
		if ((in_parts = batch->tables[0].state == SYNCPOOL_STAGING))
			go_on_in_parts(batch, linitial(copies));
		else
			in_parts = load_in_parts(batch, linitial(copies));
	}

	SYNCPOOL_STOP_POINT("after-split-choice", NULL);
	syncpool_xact_begin();
	if (!in_parts)
		load_whole(batch, copies);
	foreach_ptr(Copy, copy, copies)
	{
		if (has_snapshot(copy->table))
			note_loaded(copy);
	}
}
