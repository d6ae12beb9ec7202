/*
 * settle.c
 *	  Writes down what has become of a batch's tables.
 *
 * An error that is a table's fault makes that table back off.  Any other makes
 * the worker back off.
 */
#include "postgres.h"

#include "storage/proc.h"

#include "base/error.h"
#include "base/xact.h"
#include "load/stage.h"
#include "sync/errors.h"
#include "sync/state.h"
#include "target/scope.h"

/* A table that is put back comes round again after this, doubling each time. */
#define POSTPONE_MS 10
#define POSTPONE_SHORT_LIMIT_MS 100
#define POSTPONE_LONG_LIMIT_MS 1000
#define POSTPONE_SHORT_TIMES 30

/* A lock that is met this often running counts as a failure. */
#define LOCKED_TIMES 8

/*
 * Finds whose fault an error that ended the batch is.  Returns true if no
 * table's.  If it may be that of a table unknown, each is tried on its own.
 */
static bool
assign_blame(SyncpoolBatch *batch, ErrorData *error)
{
	int category = ERRCODE_TO_CATEGORY(error->sqlerrcode);
	bool shared = batch->kind == SYNCPOOL_SHARED_BATCH;
	bool general = !batch->has_slot || syncpool_error_is_shortage(error) ||
				   category == ERRCODE_CONNECTION_EXCEPTION ||
				   category == ERRCODE_OPERATOR_INTERVENTION;
	SyncpoolTable *culprit = batch->current;

	if (culprit == NULL && !general && !shared)
		culprit = &batch->tables[0];
	if (culprit && syncpool_table_is_active(culprit) &&
		!(shared && syncpool_error_is_shortage(error)))
	{
		culprit->failed_while = syncpool_batch_applying(batch);
		syncpool_table_fail(culprit, error);
		return false;
	}

	syncpool_foreach_active(table, batch)
		table->assigned->item.alone |= !general && table->record.last_error != NULL;
	return true;
}

/* Notes that the table was put back.  Returns how long it should stay in the queue. */
static int
postpone(SyncpoolTable *table, SyncpoolRecord *record)
{
	SyncpoolItem *item = &table->assigned->item;
	int times = item->postponed = Min(item->postponed + 1, PG_UINT8_MAX);

	item->locked_out = table->exit == SYNCPOOL_LOCKED ? Min(item->locked_out + 1, LOCKED_TIMES) : 0;
	if (table->exit == SYNCPOOL_OUTDATED)
		record->last_error = table->obstacle;
	else
	{
		syncpool_member_report_postponed(table->obstacle);
		if (item->locked_out == LOCKED_TIMES)
			syncpool_record_fail(record, psprintf("gave up waiting for %s", table->obstacle));
		else
			record->attempts--;
	}
	return Min(POSTPONE_MS << Min(times, 10),
			   times < POSTPONE_SHORT_TIMES ? POSTPONE_SHORT_LIMIT_MS : POSTPONE_LONG_LIMIT_MS);
}

/*
 * Goes by the committed record, since ours may be of an aborted transaction.
 * general_error is the one that ended the batch, if it was no table's fault.
 */
static void
record_exit(SyncpoolTable *table, const ErrorData *general_error)
{
	SyncpoolItem *item = &table->assigned->item;
	SyncpoolRecord record;
	int delay = 0;

	if (!syncpool_record_get(syncpool_session.subid, table->relid, &record))
		return;
	if (record.worker_pid != MyProcPid)
	{
		syncpool_item_update(item, &record);
		return;
	}

	record.worker_pid = 0;
	record.source_bytes = table->record.source_bytes;
	if (record.state == SYNCPOOL_QUEUED)
	{
		pg_atomic_write_u64(&table->assigned->rows, 0);
		pg_atomic_write_u64(&table->assigned->bytes, 0);
	}

	if (table->exit == SYNCPOOL_FAILED)
		syncpool_record_fail(&record, syncpool_error_describe(table->error, table->failed_while));
	else if (table->exit == SYNCPOOL_RETURNED)
		record.attempts--;
	else if (table->exit != SYNCPOOL_NO_EXIT)
		delay = postpone(table, &record);
	else if (general_error)
		record.last_error = syncpool_error_describe(general_error, NULL);

	syncpool_record_put(&record);
	syncpool_item_update(item, &record);
	item->not_before = Max(item->not_before, syncpool_after(delay));
}

static void
discard_stage(void *table)
{
	syncpool_xact_begin();
	syncpool_stage_discard(syncpool_session.subid, ((SyncpoolTable *) table)->relid);
	syncpool_xact_commit();
}

/* Logs the tables' errors.  Returns true if the subscription is to be disabled. */
static bool
report_failures(SyncpoolBatch *batch)
{
	bool disable = false;

	syncpool_foreach_table(table, batch)
	{
		if (table->exit != SYNCPOOL_FAILED)
			continue;

		/* On its own a table may wait longer for a lock. */
		if (table->error->sqlerrcode == ERRCODE_LOCK_NOT_AVAILABLE &&
			batch->kind == SYNCPOOL_SHARED_BATCH)
			syncpool_table_return_alone(table);
		else
			disable |= syncpool_error_report(table->error);
	}
	return disable;
}

/* A batch that has gone well has nothing left to store. */
static void
record_exits(SyncpoolBatch *batch, bool after_error, const ErrorData *general_error)
{
	bool unfinished = after_error;

	syncpool_foreach_table(table, batch)
		unfinished |= table->claimed && table->state != SYNCPOOL_SYNCED;
	if (!unfinished)
	{
		syncpool_foreach_in(table, batch, SYNCPOOL_SYNCED)
			syncpool_item_update(&table->assigned->item, &table->record);
		return;
	}

	syncpool_xact_begin();
	syncpool_subscription_lock();
	syncpool_scope_discard();
	syncpool_foreach_table(table, batch)
	{
		if (table->claimed)
			record_exit(table, general_error);
	}
	syncpool_xact_commit();
}

void
syncpool_batch_settle(SyncpoolBatch *batch, ErrorData *error)
{
	ErrorData *general_error = error && assign_blame(batch, error) ? error : NULL;
	bool disable = general_error && syncpool_error_report(general_error);

	LockTimeout = 0;
	LockReleaseSession(DEFAULT_LOCKMETHOD);
	if (error)
	{
		syncpool_session_reset();
		syncpool_job_cancel();
	}
	else if (batch->has_private_stream)
		syncpool_session_close_stream();
	if (general_error)
		syncpool_worker_back_off(general_error);

	disable |= report_failures(batch);
	record_exits(batch, error != NULL, general_error);

	/* If this fails, the table's next attempt begins with it. */
	if (batch->tables[0].claimed && batch->tables[0].state == SYNCPOOL_QUEUED &&
		(error = syncpool_attempt(discard_stage, &batch->tables[0])) != NULL)
		syncpool_error_log(error);

	/* A survey drops the slot of core's worker once its only table is done with it. */
	if (batch->kind == SYNCPOOL_CORE_BATCH && batch->tables[0].record.state != SYNCPOOL_COPIED)
		syncpool_member_request_survey();
	if (disable)
		syncpool_subscription_disable();
}
