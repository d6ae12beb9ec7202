/*
 * commit.c
 *	  What must hold before a table is copied, and before its copy is committed.
 */
#include "postgres.h"

#include "access/xact.h"
#include "utils/timestamp.h"

#include "base/stop_point.h"
#include "base/xact.h"
#include "sync/state.h"
#include "target/scope.h"
#include "target/table.h"

/* The level at which to report a copy that would be wrong, or 0 for none. */
static int
unsafe_copy_level(bool may_refuse)
{
	bool last;

	if (may_refuse && syncpool_on_unsafe_copy == ERROR)
		return ERROR;
	return syncpool_member_may_log(&last) ? WARNING : 0;
}

void
syncpool_table_begin_copy(SyncpoolTable *table, List *tree)
{
	const SyncpoolSource *source = &table->source;
	int level;

	syncpool_fingerprint_add_columns(table->fingerprint, table->relid, source);
	table->record.started_empty = syncpool_tree_is_empty(tree);

	if (source->row_security && (level = unsafe_copy_level(true)) != 0)
		ereport(
			level, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			errmsg(
				"row-level security on the publisher may hide rows of table \"%s.%s\" from the copy",
				source->nspname, source->relname),
			errhint(
				"Give the subscription's role on the publisher BYPASSRLS. To copy only the rows that it sees, set \"syncpool.on_unsafe_copy\" to \"warning\"."));

	if (table->record.started_empty ||
		syncpool_tree_rejects_duplicates(tree, source->natts, source->attnames))
		return;

	/* The rows that were left when we started the table over are known to be local. */
	if (OidIsValid(table->record.source_oid) &&
		syncpool_tree_count(tree) <= table->record.rows_held)
		return;
	level = unsafe_copy_level(
		!OidIsValid(syncpool_tree_other_subscription(tree, syncpool_session.subid)));
	if (level != 0)
		ereport(
			level, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			errmsg("table \"%s.%s\" already holds rows and has no unique key", source->nspname,
				   source->relname),
			errdetail("Rows that the publisher has too would be there twice."),
			errhint(
				"Call syncpool.resync() to start from an empty table. To add the publisher's rows to them, set \"syncpool.on_unsafe_copy\" to \"warning\"."));
}

/*
 * An asynchronous commit is visible before it is flushed.  Our copy must not
 * outlast one that the publisher could still lose, nor be cut over before it.
 */
void
syncpool_batch_end_remote(SyncpoolBatch *batch)
{
	SyncpoolConn *conn = syncpool_session.conn;
	const SyncpoolWal *wal = &syncpool_session.wal;
	XLogRecPtr flushed;
	const char *snapshot;

	syncpool_conn_send(conn, psprintf("ROLLBACK; %s; SELECT txid_current_snapshot()",
									  syncpool_wal_position_sql(wal)));
	flushed = syncpool_wal_position_read(wal);
	snapshot = PQgetvalue(syncpool_conn_expect(conn, "1 t"), 0, 0);
	(void) syncpool_conn_finish(conn, NULL);

	if (flushed < batch->point.end && SYNCPOOL_GUARD("publisher-flush"))
		syncpool_wal_flush(wal, batch->point.end);
	syncpool_readings_refresh(
		batch,
		list_concat(syncpool_batch_tables(batch, SYNCPOOL_ADMITTED),
					list_concat(syncpool_batch_tables(batch, SYNCPOOL_STAGING),
								syncpool_batch_tables(batch, SYNCPOOL_LOADED))),
		snapshot, NULL);
}

/* Takes out the tables whose sources have changed during the copy.  Returns whether any has. */
static bool
any_is_outdated(SyncpoolBatch *batch)
{
	bool found = false;
	const char *reason;

	syncpool_foreach_in(table, batch, SYNCPOOL_LOADED)
	{
		if ((reason = syncpool_table_compare(table)) == NULL)
			continue;

		/* If that goes on, it is not to cost the others their copies each time. */
		table->assigned->item.alone = true;
		syncpool_table_outdate(batch, table, reason);
		found = true;
	}
	return found;
}

static void
insert_staged_rows(void *arg)
{
	SyncpoolTable *table = arg;

	syncpool_stage_insert(table->stage);
	table->writers = list_make1_oid(GetCurrentTransactionId());
}

/* For a table whose stage cannot be swapped in. */
static void
insert_or_fail(SyncpoolBatch *batch, SyncpoolTable *table)
{
	MemoryContext caller = MemoryContextSwitchTo(batch->context);
	ErrorData *error;

	syncpool_batch_focus(batch, table, SYNCPOOL_PHASE_INDEXING);
	if ((error = syncpool_attempt_nested(insert_staged_rows, table)) != NULL)
	{
		syncpool_stage_drop(table->stage);
		syncpool_scope_discard();
		syncpool_table_fail(table, error);
	}
	table->stage = NULL;
	MemoryContextSwitchTo(caller);
}

/* Leaves the tables that were swapped, and the subscription, locked until the commit. */
static void
install_stages(SyncpoolBatch *batch)
{
	const SyncpoolStage *misfit;

	if (batch->tables[0].state == SYNCPOOL_LOADED && batch->tables[0].stage)
		syncpool_stage_settle(batch->tables[0].stage);
	do
	{
		List *stages = NIL;

		syncpool_foreach_in(table, batch, SYNCPOOL_LOADED)
		{
			if (table->stage)
				stages = lappend(stages, table->stage);
		}
		batch->current = batch->kind == SYNCPOOL_SHARED_BATCH ? NULL : batch->tables;
		misfit = stages != NIL ? syncpool_stages_seize(stages) : NULL;
		syncpool_foreach_in(table, batch, SYNCPOOL_LOADED)
		{
			if (misfit && table->stage == misfit)
				insert_or_fail(batch, table);
		}
	} while (misfit);

	syncpool_foreach_in(table, batch, SYNCPOOL_LOADED)
	{
		batch->current = table;
		if (table->stage)
			syncpool_stage_swap(table->stage);
		table->stage = NULL;
	}
	batch->current = NULL;
}

static void
record_copy(SyncpoolBatch *batch, SyncpoolTable *table)
{
	SyncpoolRecord *record = &table->record;
	ListCell *cell;

	syncpool_fingerprint_add_files(table->fingerprint, table->relid);
	if (record->state == SYNCPOOL_STAGED)
		syncpool_copy_record_delete(record->subid, table->relid);
	if (table->writers == NIL)
		table->writers = list_make1_oid(GetTopTransactionId());
	foreach(cell, table->writers)
		syncpool_copy_record_add(record->subid, table->relid, lfirst_oid(cell),
								 cell == list_head(table->writers) ?
									 syncpool_fingerprint_out(table->fingerprint) :
									 NULL);

	record->slot_name = syncpool_session.slot_name;
	record->source_oid = table->source.oid;
	record->publisher_id = syncpool_session.publisher_id;
	record->timeline = syncpool_session.timeline;
	record->position = batch->point.position;
	record->snapshot = batch->point.snapshot;
	record->snapshot_lsn = batch->point.end;
	record->rows_copied = (int64) pg_atomic_read_u64(&table->assigned->rows);
	record->bytes_copied = (int64) pg_atomic_read_u64(&table->assigned->bytes);
	syncpool_table_advance(table, SYNCPOOL_CATCHING_UP);
}

/* The tables share one transaction, so either all their copies are committed or none. */
void
syncpool_batch_commit_copies(SyncpoolBatch *batch)
{
	batch->current = NULL;
	if (batch->tables[0].state == SYNCPOOL_STAGED)
	{
		syncpool_xact_commit();
		return;
	}
	if (any_is_outdated(batch))
	{
		syncpool_xact_abort();
		syncpool_foreach_in(table, batch, SYNCPOOL_LOADED)
			syncpool_table_return(table);
		return;
	}

	install_stages(batch);
	syncpool_subscription_lock();
	syncpool_foreach_in(table, batch, SYNCPOOL_LOADED)
		record_copy(batch, table);

	replorigin_session_origin_lsn = batch->point.position;
	replorigin_session_origin_timestamp = GetCurrentTimestamp();
	SYNCPOOL_STOP_POINT("before-copy-commit", NULL);
	syncpool_xact_commit();

	/* A copy in parts holds its locks across transactions. */
	LockReleaseSession(DEFAULT_LOCKMETHOD);
	SYNCPOOL_STOP_POINT("after-copy-commit", NULL);
	syncpool_subscription_check();
}
