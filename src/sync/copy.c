/*
 * copy.c
 *	  Copies a batch's tables under one snapshot, and commits them together.
 *
 * All the COPY statements go to the publisher at once.  Each table is loaded in
 * a subtransaction, so that one that fails costs the others nothing.
 */
#include "postgres.h"

#include "access/xact.h"
#include "storage/proc.h"
#include "utils/memutils.h"
#include "utils/timestamp.h"

#include "base/stop_point.h"
#include "base/xact.h"
#include "compat.h"
#include "load/load.h"
#include "load/undo.h"
#include "sync/state.h"
#include "target/scope.h"
#include "target/table.h"

/* For split.c. */
static SyncpoolBatch *copying;

void
syncpool_copy_begin_table(SyncpoolTable *table, List *tree)
{
	table->binary = syncpool_load_is_binary(table->relid, &table->source);
	syncpool_table_begin_copy(table, tree);
}

void
syncpool_copy_end_remote(const SyncpoolCopyPoint *point)
{
	syncpool_batch_end_remote(copying);
}

/* Sends the statements for the tables from this one on. */
static void
send_statements(List *tables, int first, const char *before)
{
	SyncpoolConn *conn = syncpool_session.conn;
	StringInfoData sql;
	ListCell *cell;

	initStringInfo(&sql);
	appendStringInfoString(&sql, before);
	for_each_from(cell, tables, first)
	{
		SyncpoolTable *table = lfirst(cell);

		appendStringInfo(&sql, "%s%s", sql.len > 0 ? ";\n" : "",
						 syncpool_load_statement(&table->source, table->binary, NULL, NULL));

		/* It may be that a long stretch of the table gives no rows. */
		conn->patient |= table->source.filter || table->source.row_security ||
						 table->record.failures > 0;
	}
	syncpool_conn_send(conn, sql.data);
}

static SyncpoolLoad
load_for(SyncpoolTable *table)
{
	return (SyncpoolLoad){.relid = table->relid,
						  .source = table->source,
						  .binary = table->binary,
						  .counters = table->assigned};
}

typedef struct Run
{
	SyncpoolLoad *load;
	TransactionId writer;
} Run;

static void
run_load(void *arg)
{
	Run *run = arg;

	syncpool_load_run(run->load);
	run->writer = GetCurrentTransactionIdIfAny();
}

static void
copy_several(SyncpoolBatch *batch, List *tables)
{
	SyncpoolConn *conn = syncpool_session.conn;
	MemoryContext context = AllocSetContextCreate(CurrentMemoryContext, "syncpool table",
												  ALLOCSET_DEFAULT_SIZES);
	ListCell *cell;

	send_statements(tables, 0, "SAVEPOINT locked");
	foreach(cell, tables)
	{
		SyncpoolTable *table = lfirst(cell);
		SyncpoolLoad load = load_for(table);
		Run run = {&load};
		ErrorData *error;
		MemoryContext caller;

		syncpool_batch_focus(batch, table, SYNCPOOL_PHASE_COPYING);
		caller = MemoryContextSwitchTo(context);
		error = syncpool_attempt_nested(run_load, &run);
		table->record.rows_held = load.rows;
		MemoryContextSwitchTo(caller);

		if (error == NULL)
		{
			table->writers = TransactionIdIsValid(run.writer) ? list_make1_oid(run.writer) : NIL;
			syncpool_table_advance(table, SYNCPOOL_LOADED);
			MemoryContextReset(context);
			continue;
		}

		/* The error lives on in that context. */
		MemoryContextSetParent(context, batch->context);
		context = AllocSetContextCreate(caller, "syncpool table", ALLOCSET_DEFAULT_SIZES);
		if (conn->pg == NULL || error->sqlerrcode == ERRCODE_QUERY_CANCELED)
			ReThrowError(error);

		syncpool_table_fail(table, error);
		batch->current = NULL;
		syncpool_scope_discard();
		syncpool_load_skip(&load);
		if (load.refused && lnext(tables, cell))
		{
			(void) syncpool_conn_finish(conn, NULL);
			send_statements(tables, foreach_current_index(cell) + 1, "ROLLBACK TO locked");
		}
	}
	batch->current = NULL;
	(void) syncpool_conn_finish(conn, NULL);
}

/* A table on its own may be large.  If it fails, we drop the connection. */
static void
copy_one(SyncpoolBatch *batch, SyncpoolTable *table, List *tree, const SyncpoolCopyPoint *point)
{
	SyncpoolLoad load = load_for(table);
	List *deferred;

	syncpool_load_check_access(table->relid);
	deferred = syncpool_indexes_to_defer(table, tree);

	syncpool_indexes_defer(deferred);
	send_statements(list_make1(table), 0, "");
	syncpool_load_run(&load);
	table->record.rows_held = load.rows;
	(void) syncpool_conn_finish(syncpool_session.conn, NULL);
	syncpool_copy_end_remote(point);
	syncpool_indexes_restore(batch, table, tree, deferred);
	syncpool_table_advance(table, SYNCPOOL_LOADED);
}

static void
begin_table(void *table)
{
	syncpool_copy_begin_table(table, syncpool_table_tree(((SyncpoolTable *) table)->relid, NoLock));
}

/* In the transaction that is to commit them. */
static void
copy_tables(SyncpoolBatch *batch, List *tables, const SyncpoolCopyPoint *point)
{
	List *locked = NIL;
	List *tree = NIL;
	ListCell *cell;

	foreach(cell, tables)
	{
		MemoryContext caller;
		ErrorData *error;

		if ((tree = syncpool_table_lock(batch, lfirst(cell))) == NIL)
			continue;
		caller = MemoryContextSwitchTo(batch->context);
		error = syncpool_attempt_nested(begin_table, lfirst(cell));
		MemoryContextSwitchTo(caller);
		if (error)
			syncpool_table_fail(lfirst(cell), error);
		else
			locked = lappend(locked, lfirst(cell));
	}

	/* A large table is not given up for a wait. */
	if (batch->kind == SYNCPOOL_SHARED_BATCH ||
		batch->tables[0].source.bytes < syncpool_large_bytes())
		LockTimeout = syncpool_batch_lock_timeout(batch);

	if (locked != NIL && batch->kind != SYNCPOOL_SHARED_BATCH)
	{
		copy_one(batch, linitial(locked), tree, point);
		return;
	}
	if (locked != NIL)
		copy_several(batch, locked);
	syncpool_copy_end_remote(point);
}

void
syncpool_batch_copy(SyncpoolBatch *batch)
{
	List *tables = syncpool_batch_tables(batch, SYNCPOOL_ADMITTED);
	SyncpoolTable *first = linitial(tables);
	bool split = false;
	ListCell *cell;

	copying = batch;
	if (batch->kind != SYNCPOOL_SHARED_BATCH)
	{
		syncpool_batch_focus(batch, first, SYNCPOOL_PHASE_COPYING);
		syncpool_rows_estimate(first);
		split = syncpool_split_copy(batch, first, &batch->point);
	}

	SYNCPOOL_STOP_POINT("after-split-choice", NULL);
	syncpool_xact_begin();
	if (!split)
	{
		copy_tables(batch, tables, &batch->point);
		return;
	}

	foreach(cell, syncpool_undo_records(syncpool_session.subid, first->relid))
	{
		const SyncpoolUndoRecord *undo = lfirst(cell);

		if (undo->kind == SYNCPOOL_UNDO_ROWS)
			first->writers = lappend_oid(first->writers, undo->object);
	}
	syncpool_table_advance(first, SYNCPOOL_LOADED);
}
