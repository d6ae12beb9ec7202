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
#include "target/scope.h"
#include "target/table.h"

/* Notes how the table starts out, and warns of what would spoil the result. */
void
syncpool_copy_begin_table(SyncpoolTable *table, List *tree)
{
	const SyncpoolSource *source = &table->source;
	bool last;

	table->binary = syncpool_load_is_binary(table->relid, source);
	table->record.started_empty = syncpool_tree_is_empty(tree);

	if (source->row_security && syncpool_member_may_log(&last))
		ereport(
			WARNING,
			errmsg(
				"row-level security on the publisher may hide rows of table \"%s.%s\" from the copy",
				source->nspname, source->relname),
			errhint(
				"Give the subscription's role on the publisher BYPASSRLS, then call syncpool.resync()."));
	if (!table->record.started_empty && !syncpool_tree_has_unique_key(tree) &&
		syncpool_member_may_log(&last))
		ereport(
			WARNING,
			errmsg("table \"%s.%s\" already holds rows and has no unique key", source->nspname,
				   source->relname),
			errdetail("The publisher's rows are added to them."),
			errhint(
				"If they are the same rows, call syncpool.resync() to start from an empty table."));
}

/*
 * An asynchronous commit is visible before it is flushed.  Our copy must not
 * outlast one that the publisher could still lose, nor be cut over before it.
 */
void
syncpool_copy_end_remote(const SyncpoolCopyPoint *point)
{
	syncpool_session.conn->patient = false;
	syncpool_conn_command(syncpool_session.conn, "ROLLBACK");
	if (SYNCPOOL_GUARD("publisher-flush"))
		syncpool_wal_flush(syncpool_session.horizon, point->end);
}

/* Sends the statements for the tables from this one on. */
static void
send_statements(List *tables, int first)
{
	SyncpoolConn *conn = syncpool_session.conn;
	StringInfoData sql;
	ListCell *cell;

	initStringInfo(&sql);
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

static void
run_load(void *load)
{
	syncpool_load_run(load);
}

static void
copy_several(SyncpoolBatch *batch, List *tables)
{
	SyncpoolConn *conn = syncpool_session.conn;
	MemoryContext context = AllocSetContextCreate(CurrentMemoryContext, "syncpool table",
												  ALLOCSET_DEFAULT_SIZES);
	ListCell *cell;

	syncpool_conn_command(conn, "SAVEPOINT locked");
	send_statements(tables, 0);
	foreach(cell, tables)
	{
		SyncpoolTable *table = lfirst(cell);
		SyncpoolLoad load = load_for(table);
		MemoryContext caller;

		syncpool_batch_focus(batch, table, SYNCPOOL_PHASE_COPYING);
		caller = MemoryContextSwitchTo(context);
		table->error = syncpool_attempt_nested(run_load, &load);
		table->record.rows_held = load.rows;
		MemoryContextSwitchTo(caller);

		if (table->error == NULL)
		{
			MemoryContextReset(context);
			continue;
		}

		/* The error lives on in that context. */
		MemoryContextSetParent(context, batch->context);
		context = AllocSetContextCreate(caller, "syncpool table", ALLOCSET_DEFAULT_SIZES);
		if (conn->pg == NULL || table->error->sqlerrcode == ERRCODE_QUERY_CANCELED)
			ReThrowError(table->error);

		table->outcome = SYNCPOOL_FAILED;
		batch->current = NULL;
		syncpool_scope_discard();
		syncpool_load_skip(&load);
		if (load.refused && lnext(tables, cell))
		{
			(void) syncpool_conn_finish(conn, NULL);
			syncpool_conn_command(conn, "ROLLBACK TO locked");
			send_statements(tables, foreach_current_index(cell) + 1);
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
	send_statements(list_make1(table), 0);
	syncpool_load_run(&load);
	table->record.rows_held = load.rows;
	(void) syncpool_conn_finish(syncpool_session.conn, NULL);
	syncpool_copy_end_remote(point);
	syncpool_indexes_restore(batch, table, tree, deferred);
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
		if ((tree = syncpool_table_lock(batch, lfirst(cell))) == NIL)
			continue;
		syncpool_copy_begin_table(lfirst(cell), tree);
		locked = lappend(locked, lfirst(cell));
	}

	/* A large table is not given up for a wait. */
	if (batch->ntables > 1 || batch->tables[0].source.bytes < syncpool_large_bytes())
		LockTimeout = syncpool_batch_lock_timeout(batch);

	if (locked != NIL && batch->ntables == 1)
	{
		copy_one(batch, linitial(locked), tree, point);
		return;
	}
	if (locked != NIL)
		copy_several(batch, locked);
	syncpool_copy_end_remote(point);
}

static void
commit_copies(SyncpoolBatch *batch, List *tables, const SyncpoolCopyPoint *point)
{
	ListCell *cell;

	syncpool_subscription_lock();
	foreach(cell, tables)
	{
		SyncpoolTable *table = lfirst(cell);
		SyncpoolRecord *record = &table->record;

		if (table->outcome != SYNCPOOL_ACTIVE)
			continue;

		record->state = SYNCPOOL_COPIED;
		record->slot_name = syncpool_session.slot_name;
		record->source_oid = table->source.oid;
		record->publisher_id = syncpool_session.publisher_id;
		record->timeline = syncpool_session.timeline;
		record->position = point->position;
		record->snapshot = point->snapshot;
		record->snapshot_lsn = point->end;
		record->rows_copied = (int64) pg_atomic_read_u64(&table->assigned->rows);
		record->bytes_copied = (int64) pg_atomic_read_u64(&table->assigned->bytes);
		syncpool_table_save(table, SUBREL_STATE_DATASYNC, SUBREL_STATE_FINISHEDCOPY,
							InvalidXLogRecPtr);
		if (batch->ntables == 1)
			syncpool_undo_records_delete(syncpool_session.subid, table->relid);
	}

	replorigin_session_origin_lsn = point->position;
	replorigin_session_origin_timestamp = GetCurrentTimestamp();
	SYNCPOOL_STOP_POINT("before-copy-commit", NULL);
	syncpool_xact_commit();

	/* A split copy holds its locks across transactions. */
	LockReleaseSession(DEFAULT_LOCKMETHOD);
	SYNCPOOL_STOP_POINT("after-copy-commit", NULL);
	syncpool_subscription_check();
}

void
syncpool_batch_copy(SyncpoolBatch *batch)
{
	List *tables = syncpool_batch_tables(batch, SYNCPOOL_QUEUED);
	SyncpoolCopyPoint point;
	bool split = false;

	if (tables == NIL || (tables = syncpool_batch_admit(batch, tables, &point)) == NIL)
		return;

	if (batch->ntables == 1)
	{
		syncpool_batch_focus(batch, linitial(tables), SYNCPOOL_PHASE_COPYING);
		syncpool_rows_estimate(linitial(tables));
		split = syncpool_split_copy(batch, linitial(tables), &point);
	}

	SYNCPOOL_STOP_POINT("after-split-choice", NULL);
	syncpool_xact_begin();
	if (!split)
		copy_tables(batch, tables, &point);
	commit_copies(batch, tables, &point);
	batch->current = NULL;
}
