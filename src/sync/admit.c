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
#include "sync/batch.h"
#include "load/load.h"

/* A batch may turn out this much larger than was planned. */
#define OVERRUN_FACTOR 4

/* For a table that cannot be locked with NOWAIT, and is therefore alone. */
#define LOCK_TIMEOUT_MS 50

static List *
still_active(List *tables)
{
	ListCell *cell;

	foreach(cell, tables)
	{
		if (((SyncpoolTable *) lfirst(cell))->outcome != SYNCPOOL_ACTIVE)
			tables = foreach_delete_current(tables, cell);
	}
	return tables;
}

static void
check_source(void *source)
{
	syncpool_source_check(source);
}

static void
fail_if_unfit(SyncpoolBatch *batch, SyncpoolTable *table)
{
	if (OidIsValid(table->source.oid) && !table->source.columns_conflict)
		return;
	batch->current = table;
	table->error = syncpool_attempt(check_source, &table->source);
	table->outcome = SYNCPOOL_FAILED;
	batch->current = NULL;
}

static List *
find_tables(SyncpoolBatch *batch, List *tables)
{
	SyncpoolObstacle *obstacles;
	ListCell *cell;
	bool moved;

	syncpool_sources_locate(syncpool_session.conn, syncpool_sources_in(tables, SyncpoolTable));
	foreach(cell, tables)
	{
		SyncpoolTable *table = lfirst(cell);

		fail_if_unfit(batch, table);
		if (table->outcome == SYNCPOOL_ACTIVE && !table->source.lockable && batch->ntables > 1)
			syncpool_table_send_back_alone(table);
	}
	if ((tables = still_active(tables)) == NIL)
		return NIL;

	obstacles = syncpool_horizon_obstacles(syncpool_session.horizon,
										   syncpool_sources_in(tables, SyncpoolTable), &moved);
	if (moved)
		syncpool_session_close_stream();
	foreach(cell, tables)
	{
		const SyncpoolObstacle *obstacle = &obstacles[foreach_current_index(cell)];

		if (obstacle->sentence)
			syncpool_table_postpone(batch, lfirst(cell),
									obstacle->is_lock ? SYNCPOOL_LOCKED : SYNCPOOL_WAITING,
									obstacle->sentence);
	}
	return still_active(tables);
}

/* LOCK TABLE needs more than column privileges; a query that reads no row does not. */
static void
append_locks(StringInfo sql, List *tables)
{
	const SyncpoolSource *first = &((SyncpoolTable *) linitial(tables))->source;
	ListCell *cell;

	if (!first->lockable)
	{
		appendStringInfo(sql,
						 "SET LOCAL lock_timeout = %d; SELECT FROM %s LIMIT 0;"
						 " SET LOCAL lock_timeout = 0;",
						 LOCK_TIMEOUT_MS, syncpool_source_from(first));
		return;
	}

	foreach(cell, tables)
		appendStringInfo(sql, "%s %s", foreach_current_index(cell) ? "," : "LOCK TABLE",
						 syncpool_source_from(&((SyncpoolTable *) lfirst(cell))->source));
	appendStringInfoString(sql, " IN ACCESS SHARE MODE NOWAIT;");
}

static void
postpone_all(SyncpoolBatch *batch, List *tables, SyncpoolOutcome outcome, const char *obstacle)
{
	ListCell *cell;

	foreach(cell, tables)
		syncpool_table_postpone(batch, lfirst(cell), outcome, obstacle);
}

/* Something has got in since we looked.  The next look will say what. */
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

static bool
take_snapshot(SyncpoolBatch *batch, List *tables, SyncpoolCopyPoint *point)
{
	SyncpoolHorizon *horizon = syncpool_session.horizon;
	bool lock_first = SYNCPOOL_GUARD("lock-before-snapshot");
	StringInfoData sql;
	PGresult *result;

	initStringInfo(&sql);
	appendStringInfoString(&sql, "BEGIN ISOLATION LEVEL REPEATABLE READ, READ ONLY;");
	if (horizon->standby)
		appendStringInfo(&sql, "SET TRANSACTION SNAPSHOT %s;",
						 quote_literal_cstr(syncpool_session_export_snapshot()));
	if (lock_first)
		append_locks(&sql, tables);

	/* The snapshot is taken before the statement runs, so the order is right. */
	if (!horizon->standby)
		appendStringInfo(&sql, "SELECT pg_current_snapshot(), pg_current_wal_insert_lsn(), %s",
						 horizon->membership_sql);

	SYNCPOOL_STOP_POINT("before-snapshot", NULL);
	result = syncpool_conn_try(syncpool_session.conn, sql.data, horizon->standby ? NULL : "1 tlt");
	if (horizon->standby)
		syncpool_session_close_stream();
	if (syncpool_result_failed(result))
	{
		give_up_snapshot(batch, tables, result);
		return false;
	}

	/* A table may have left the publication, been written to and joined again. */
	if (!horizon->standby && strcmp(PQgetvalue(result, 0, 2), horizon->membership) != 0 &&
		SYNCPOOL_GUARD("publication-unchanged"))
	{
		syncpool_conn_command(syncpool_session.conn, "ROLLBACK");
		syncpool_horizon_widen(horizon);
		postpone_all(batch, tables, SYNCPOOL_WAITING, "the publications to stay unchanged");
		return false;
	}
	SYNCPOOL_STOP_POINT("after-snapshot", NULL);

	point->position = horizon->position;
	point->snapshot = horizon->standby ? NULL : pstrdup(PQgetvalue(result, 0, 0));
	point->end = horizon->standby ? horizon->position : syncpool_result_lsn(result, 0, 1);
	return true;
}

/* Now that sizes are exact, keeps the batch to what was planned. */
static void
check_tables(SyncpoolBatch *batch, List *tables)
{
	int64 room = SYNCPOOL_BATCH_BYTES * OVERRUN_FACTOR;
	ListCell *cell;

	foreach(cell, tables)
	{
		SyncpoolTable *table = lfirst(cell);
		const SyncpoolSource *source = &table->source;

		table->record.source_bytes = source->bytes;
		if (source->changed && SYNCPOOL_GUARD("source-unchanged"))
			syncpool_table_postpone(batch, table, SYNCPOOL_WAITING,
									psprintf("table \"%s.%s\" to stay unchanged on the publisher",
											 source->nspname, source->relname));
		else if (batch->ntables > 1 &&
				 (source->bytes >= syncpool_large_bytes() || (room -= source->bytes) < 0))
			table->outcome = SYNCPOOL_RETURNED;
		else
			fail_if_unfit(batch, table);
	}
}

List *
syncpool_batch_admit(SyncpoolBatch *batch, List *tables, SyncpoolCopyPoint *point)
{
	tables = find_tables(batch, tables);
	if (tables == NIL || !take_snapshot(batch, tables, point))
		return NIL;

	syncpool_sources_describe(syncpool_session.conn, syncpool_sources_in(tables, SyncpoolTable),
							  MySubscription->publications);
	check_tables(batch, tables);

	if ((tables = still_active(tables)) == NIL)
		syncpool_conn_command(syncpool_session.conn, "ROLLBACK");
	return tables;
}
