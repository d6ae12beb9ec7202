/*
 * admit.c
 *	  Takes the snapshot for a batch, and decides which tables it can serve.
 *
 * Tables are locked on the publisher all at once and without waiting.  Were we
 * to wait for one while holding others, the application could become the
 * victim of a deadlock.  They are locked before the snapshot where possible,
 * since a rewrite or TRUNCATE after it would make a table look empty.
 */
#include "postgres.h"

#include "utils/builtins.h"

#include "base/stop_point.h"
#include "base/xact.h"
#include "compat.h"
#include "load/reader.h"
#include "publisher/setup.h"
#include "sync/moved.h"
#include "sync/state.h"

/* A batch may turn out this much larger than was planned. */
#define OVERRUN_FACTOR 4

/* For a table that cannot be locked with NOWAIT, and is therefore alone. */
#define LOCK_TIMEOUT_MS 50

/* The state of the tables that need a snapshot.  One that has a stage is alone. */
static SyncpoolSyncState
candidate(const SyncpoolBatch *batch)
{
	return batch->tables[0].record.state == SYNCPOOL_STAGED ? SYNCPOOL_RESUMING : SYNCPOOL_CLAIMED;
}

static void
check_source(void *source)
{
	syncpool_source_check(source);
}

static void
fail_if_unfit(SyncpoolBatch *batch, SyncpoolTable *table)
{
	ErrorData *error;

	batch->current = table;
	if ((error = syncpool_attempt(check_source, &table->source)) != NULL)
		syncpool_table_fail(table, error);
	batch->current = NULL;
}

/* Finds the claimed tables' sources.  Returns the tables that nothing holds back. */
static List *
find_tables(SyncpoolBatch *batch)
{
	List *tables = syncpool_batch_tables(batch, candidate(batch));
	SyncpoolObstacle *obstacles;
	bool moved;

	syncpool_sources_locate(syncpool_session.conn, syncpool_sources_in(tables, SyncpoolTable));
	syncpool_foreach_in(table, batch, candidate(batch))
	{
		if (!OidIsValid(table->source.oid))
			fail_if_unfit(batch, table);
		else if (!table->source.lockable && batch->kind == SYNCPOOL_SHARED_BATCH)
			syncpool_table_return_alone(table);
	}
	if ((tables = syncpool_batch_tables(batch, candidate(batch))) == NIL)
		return NIL;

	obstacles = syncpool_suspects_obstacles(syncpool_session.suspects,
											syncpool_sources_in(tables, SyncpoolTable), &moved);
	if (moved)
		syncpool_session_close_stream();
	foreach_ptr(SyncpoolTable, table, tables)
	{
		const SyncpoolObstacle *obstacle = &obstacles[foreach_current_index(table)];

		if (obstacle->sentence)
			syncpool_table_postpone(batch, table,
									obstacle->is_lock ? SYNCPOOL_LOCKED : SYNCPOOL_WAITING,
									obstacle->sentence);
	}
	return syncpool_batch_tables(batch, candidate(batch));
}

/* LOCK TABLE needs more than column privileges; preparing a query, which plans nothing, does not.
 */
static void
append_locks(StringInfo sql, List *tables)
{
	const SyncpoolSource *first = &((SyncpoolTable *) linitial(tables))->source;

	if (!first->lockable)
	{
		appendStringInfo(sql,
						 "SET LOCAL lock_timeout = %d; PREPARE syncpool_lock AS SELECT FROM %s;"
						 " DEALLOCATE syncpool_lock; SET LOCAL lock_timeout = 0;",
						 LOCK_TIMEOUT_MS, syncpool_source_from(first));
		return;
	}

	foreach_ptr(SyncpoolTable, table, tables)
		appendStringInfo(sql, "%s %s", foreach_current_index(table) ? "," : "LOCK TABLE",
						 syncpool_source_from(&table->source));
	appendStringInfoString(sql, " IN ACCESS SHARE MODE NOWAIT;");
}

static void
postpone_all(SyncpoolBatch *batch, List *tables, SyncpoolExit exit, const char *obstacle)
{
	foreach_ptr(SyncpoolTable, table, tables)
		syncpool_table_postpone(batch, table, exit, obstacle);
}

/* A table was locked or dropped after we looked.  Its next attempt will say which. */
static void
give_up_snapshot(SyncpoolBatch *batch, List *tables, const PGresult *result)
{
	int code = syncpool_result_sqlstate(result);
	const SyncpoolSource *first = &((SyncpoolTable *) linitial(tables))->source;

	syncpool_conn_command(syncpool_session.conn, "ROLLBACK");
	if (code == ERRCODE_INSUFFICIENT_PRIVILEGE && list_length(tables) == 1)
	{
		batch->current = linitial(tables);
		syncpool_copy_refused(first, result);
	}
	if (code != ERRCODE_LOCK_NOT_AVAILABLE && code != ERRCODE_UNDEFINED_TABLE)
		syncpool_result_raise(result, "table copy could not start transaction on publisher");

	postpone_all(batch, tables, SYNCPOOL_LOCKED,
				 psprintf("a lock on the publisher (%s)", syncpool_result_message(result)));
}

/*
 * Locks the tables, takes the snapshot and reads their definitions under it.  On a
 * standby the snapshot is that of a new slot.  Returns false if they must wait.
 */
static bool
take_snapshot(SyncpoolBatch *batch, List *tables)
{
	SyncpoolConn *conn = syncpool_session.conn;
	SyncpoolSuspects *suspects = syncpool_session.suspects;
	bool exported = syncpool_session.wal.in_recovery;
	StringInfoData sql;
	PGresult *result;

	initStringInfo(&sql);
	appendStringInfoString(&sql, "BEGIN ISOLATION LEVEL REPEATABLE READ, READ ONLY;");
	if (exported)
		appendStringInfo(&sql, "SET TRANSACTION SNAPSHOT %s;",
						 quote_literal_cstr(syncpool_session_export_snapshot()));
	if (SYNCPOOL_GUARD("lock-before-snapshot"))
		append_locks(&sql, tables);

	/* The snapshot is taken before the statement runs, so the order is right. */
	appendStringInfo(&sql, "SELECT txid_current_snapshot(), %s, %s; %s",
					 exported ? "NULL::pg_lsn" : "pg_current_wal_insert_lsn()",
					 suspects->membership_sql, syncpool_readings_sql(tables));
	if (batch->kind == SYNCPOOL_SHARED_BATCH)
		appendStringInfoString(&sql, "; " SYNCPOOL_SAVE_SETTINGS);

	SYNCPOOL_STOP_POINT("before-snapshot", NULL);
	syncpool_conn_send(conn, sql.data);
	result = syncpool_conn_next(conn, exported ? "1 tLt" : "1 tlt");
	if (!syncpool_result_failed(result))
		syncpool_readings_read(batch, tables);
	(void) syncpool_conn_finish(conn, NULL);
	if (exported)
		syncpool_session_close_stream();
	if (syncpool_result_failed(result))
	{
		give_up_snapshot(batch, tables, result);
		return false;
	}

	/* A table may have left the publication, been written to and joined again. */
	if (!exported && strcmp(PQgetvalue(result, 0, 2), suspects->membership) != 0 &&
		SYNCPOOL_GUARD("publication-unchanged"))
	{
		syncpool_conn_command(conn, "ROLLBACK");
		syncpool_suspects_widen(suspects);
		postpone_all(batch, tables, SYNCPOOL_WAITING, "the publications to stay unchanged");
		return false;
	}

	batch->point = (SyncpoolCopyPoint){NULL, suspects->position, suspects->position};
	if (exported)
		return true;

	batch->point.snapshot = PQgetvalue(result, 0, 0);
	batch->point.end = syncpool_result_lsn(result, 0, 1);
	syncpool_xids_prune(&suspects->xids, syncpool_snapshot_parse(batch->point.snapshot));
	if (syncpool_batch_tables(batch, SYNCPOOL_CATCHING_UP) == NIL)
		batch->read_at = batch->point.snapshot;
	return true;
}

/* Now that sizes are exact, this also keeps the batch to what was planned. */
static void
admit_tables(SyncpoolBatch *batch)
{
	int64 room = SYNCPOOL_BATCH_BYTES * OVERRUN_FACTOR;

	syncpool_foreach_in(table, batch, candidate(batch))
	{
		const SyncpoolSource *source = &table->source;

		table->record.source_bytes = source->bytes;
		if (source->changed && SYNCPOOL_GUARD("source-unchanged"))
			syncpool_table_postpone(batch, table, SYNCPOOL_WAITING,
									psprintf("table \"%s.%s\" to stay unchanged on the publisher",
											 source->nspname, source->relname));
		else if (batch->kind == SYNCPOOL_SHARED_BATCH &&
				 (source->bytes >= syncpool_large_bytes() || (room -= source->bytes) < 0))
			syncpool_table_return(table);
		else
			fail_if_unfit(batch, table);

		if (table->state == SYNCPOOL_RESUMING)
			syncpool_table_advance(table, SYNCPOOL_STAGING);
		else if (table->state == SYNCPOOL_CLAIMED)
		{
			table->fingerprint = syncpool_fingerprint_take(&table->reading);
			syncpool_table_advance(table, SYNCPOOL_ADMITTED);
		}
	}
}

bool
syncpool_batch_admit(SyncpoolBatch *batch)
{
	List *tables;
	List *sources;

	do
	{
		if ((tables = find_tables(batch)) == NIL || !take_snapshot(batch, tables))
			return false;
	} while (syncpool_moved_reject_snapshot(batch, tables));
	SYNCPOOL_STOP_POINT("after-snapshot", NULL);

	sources = syncpool_sources_in(tables, SyncpoolTable);
	if (batch->kind == SYNCPOOL_SHARED_BATCH)
		syncpool_sources_describe_small(syncpool_session.conn, sources,
										MySubscription->publications);
	else
		syncpool_sources_describe(syncpool_session.conn, sources, MySubscription->publications);
	admit_tables(batch);
	if (syncpool_batch_tables(batch, SYNCPOOL_ADMITTED) != NIL ||
		batch->tables[0].state == SYNCPOOL_STAGING)
		return true;

	syncpool_conn_command(syncpool_session.conn, "ROLLBACK");
	return false;
}
