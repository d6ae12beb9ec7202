/*
 * outcome.c
 *	  Writes down what has become of a batch's tables, and deals with errors.
 *
 * A worker outlives its errors.  One that is a table's fault makes that table
 * back off; any other is a setback, and makes the worker rest.
 */
#include "postgres.h"

#include "access/xact.h"
#include "access/xlog.h"
#include "pgstat.h"
#include "replication/walreceiver.h"
#include "storage/lmgr.h"
#include "storage/proc.h"
#include "utils/timestamp.h"

#include "base/xact.h"
#include "compat.h"
#include "pool/request.h"
#include "sync/batch.h"
#include "load/undo.h"
#include "target/scope.h"

/* A table that is put back comes round again after this, doubling each time. */
#define POSTPONE_MS 10
#define POSTPONE_SHORT_LIMIT_MS 100
#define POSTPONE_LONG_LIMIT_MS 1000
#define POSTPONE_SHORT_TIMES 30

/* A lock that is met this often running counts as a failure. */
#define LOCKED_TIMES 8

/* Lets the apply worker make the table ready before we take its time. */
#define ANALYZE_DELAY_MS 500

/* Sets all that the record decides about a table's place in the queue. */
void
syncpool_item_update(SyncpoolItem *item, const SyncpoolRecord *record)
{
	bool tied = record->state == SYNCPOOL_COPIED;

	item->key = (int16) (tied ? syncpool_slot_key(record->subid, NameStr(record->slot_name)) :
								SYNCPOOL_NO_KEY);
	item->alone |= tied && item->key == SYNCPOOL_NO_KEY;
	item->half_done = syncpool_record_is_copied(record);
	item->failing = record->failures > 0;
	item->priority = record->priority;
	item->bytes = Max(record->source_bytes, 0);

	/* The table, an index, a TOAST table and its index. */
	item->locks = 4 * Max(record->source_relations, 1);

	if (record->state != SYNCPOOL_SYNCED)
		item->need = SYNCPOOL_NEED_SYNC;
	else
		item->need = record->needs_analyze ? SYNCPOOL_NEED_ANALYZE : SYNCPOOL_NEED_NOTHING;
	item->not_before = record->state == SYNCPOOL_SYNCED ? syncpool_after(ANALYZE_DELAY_MS) :
														  record->next_attempt_at;
}

void
syncpool_record_fail(SyncpoolRecord *record, char *message)
{
	record->failures++;
	record->last_error = message;
	record->next_attempt_at =
		syncpool_after(syncpool_backoff(wal_retrieve_retry_interval, record->failures));
}

static char *
error_text(const ErrorData *error)
{
	const char *transaction = error->context ?
								  strstr(error->context, "applying remote transaction") :
								  NULL;
	StringInfoData text;

	initStringInfo(&text);
	appendStringInfoString(&text, error->message);
	if (error->detail)
		appendStringInfo(&text, "\nDETAIL: %s", error->detail);
	if (error->hint)
		appendStringInfo(&text, "\nHINT: %s", error->hint);
	if (transaction)
		appendStringInfo(&text, "\nCONTEXT: %.*s", (int) strcspn(transaction, "\n"), transaction);
	return text.data;
}

/* Out of slots, senders, origins, connections or lock table space. */
static bool
is_shortage(const ErrorData *error)
{
	return error->sqlerrcode == ERRCODE_CONFIGURATION_LIMIT_EXCEEDED ||
		   error->sqlerrcode == ERRCODE_TOO_MANY_CONNECTIONS ||
		   (error->sqlerrcode == ERRCODE_OUT_OF_MEMORY && error->hint &&
			strstr(error->hint, "max_locks_per_transaction"));
}

/* Puts the error in the log as if it had ended the process. */
static void
log_error(ErrorData *error)
{
	MemoryContext caller = CurrentMemoryContext;
	bool last;

	if (!syncpool_member_may_log(&last))
		return;

	PG_TRY();
	{
		ReThrowError(error);
	}
	PG_CATCH();
	{
		EmitErrorReport();
		MemoryContextSwitchTo(caller);
		FlushErrorState();
	}
	PG_END_TRY();

	if (last)
		ereport(
			LOG,
			errmsg(
				"further failures in the sync of subscription \"%s\" are not logged for up to a minute",
				MySubscription->name),
			errhint("The view syncpool.tables shows each table's last error."));
}

/*
 * Logs and counts an error.  Returns true if disable_on_error applies, which it
 * does not where core would wait, where the pool makes do with less, or where
 * the pool alone may be at fault, as in a deadlock.
 */
static bool
report_error(ErrorData *error)
{
	log_error(error);
	if (error->sqlerrcode == ERRCODE_OUT_OF_MEMORY)
		syncpool_member_shrink_batches();
	if (error->sqlerrcode == ERRCODE_LOCK_NOT_AVAILABLE || !MySubscription->enabled)
		return false;

	pgstat_report_subscription_error(syncpool_session.subid, false);
	return MySubscription->disableonerr && !is_shortage(error) &&
		   error->sqlerrcode != ERRCODE_T_R_DEADLOCK_DETECTED &&
		   !(error->hint && strcmp(error->hint, SYNCPOOL_UPDATE_HINT) == 0);
}

static void
disable_subscription(void)
{
	bool was_enabled;

	/* Several workers can get here at once. */
	syncpool_xact_begin();
	LockSharedObject(SubscriptionRelationId, syncpool_session.subid, 0, AccessExclusiveLock);
	syncpool_subscription_lock();
	if ((was_enabled = MySubscription->enabled))
		DisableSubscription(syncpool_session.subid);
	syncpool_xact_commit();

	if (was_enabled)
		ereport(LOG, errmsg("subscription \"%s\" has been disabled because of an error",
							MySubscription->name));
	logicalrep_worker_wakeup(syncpool_session.subid, InvalidOid);
	syncpool_request(syncpool_session.subid, SYNCPOOL_REQUEST_STOP);
	syncpool_member_resign();
}

static void
suffer_setback(const ErrorData *error)
{
	syncpool_member_setback(psprintf("another try after this error: %s%s%s%s", error->message,
									 error->hint ? " (" : "", error->hint ? error->hint : "",
									 error->hint ? ")" : ""));
}

/* For an error outside a batch. */
void
syncpool_task_failed(ErrorData *error)
{
	syncpool_session_reset();
	suffer_setback(error);
	if (report_error(error))
		disable_subscription();
}

/*
 * Finds whose fault an error that ended the batch is.  Returns true if no
 * table's.  If it may be that of a table unknown, each is tried on its own.
 */
static bool
assign_blame(SyncpoolBatch *batch, ErrorData *error)
{
	int category = ERRCODE_TO_CATEGORY(error->sqlerrcode);
	bool general = !batch->prepared || is_shortage(error) ||
				   category == ERRCODE_CONNECTION_EXCEPTION ||
				   category == ERRCODE_OPERATOR_INTERVENTION;
	SyncpoolTable *culprit = batch->current;

	if (culprit == NULL && !general && batch->ntables == 1)
		culprit = &batch->tables[0];
	if (culprit && culprit->outcome == SYNCPOOL_ACTIVE &&
		(!is_shortage(error) || batch->ntables == 1))
	{
		culprit->outcome = SYNCPOOL_FAILED;
		culprit->error = error;
		return false;
	}

	syncpool_foreach_active(table, batch)
		table->assigned->item.alone |= !general && table->record.last_error != NULL;
	return true;
}

/* Returns how long the table should stay in the queue. */
static int
postpone(SyncpoolTable *table, SyncpoolRecord *record)
{
	SyncpoolItem *item = &table->assigned->item;
	int times = item->postponed = Min(item->postponed + 1, PG_UINT8_MAX);

	syncpool_member_report_postponed(table->obstacle);
	item->locked_out = table->outcome == SYNCPOOL_LOCKED ? Min(item->locked_out + 1, LOCKED_TIMES) :
														   0;
	if (item->locked_out == LOCKED_TIMES)
		syncpool_record_fail(record, psprintf("gave up waiting for %s", table->obstacle));
	else
		record->attempts--;
	return Min(POSTPONE_MS << Min(times, 10),
			   times < POSTPONE_SHORT_TIMES ? POSTPONE_SHORT_LIMIT_MS : POSTPONE_LONG_LIMIT_MS);
}

/* Goes by the committed record, since ours may be of an aborted transaction. */
static void
record_outcome(SyncpoolTable *table, const ErrorData *setback)
{
	SyncpoolItem *item = &table->assigned->item;
	SyncpoolRecord record;
	int delay = 0;

	if (!syncpool_record_get(syncpool_session.subid, table->relid, &record) ||
		record.worker_pid != MyProcPid)
		return;

	record.worker_pid = 0;
	record.source_bytes = table->record.source_bytes;
	if (record.state == SYNCPOOL_QUEUED)
	{
		pg_atomic_write_u64(&table->assigned->rows, 0);
		pg_atomic_write_u64(&table->assigned->bytes, 0);
	}

	if (table->outcome == SYNCPOOL_FAILED)
		syncpool_record_fail(&record, error_text(table->error));
	else if (table->outcome == SYNCPOOL_WAITING || table->outcome == SYNCPOOL_LOCKED)
		delay = postpone(table, &record);
	else if (table->outcome == SYNCPOOL_RETURNED)
		record.attempts--;
	else if (setback)
		record.last_error = error_text(setback);

	syncpool_record_put(&record);
	syncpool_item_update(item, &record);
	item->not_before = Max(item->not_before, syncpool_after(delay));
}

static void
undo_split(void *table)
{
	syncpool_xact_begin();
	(void) syncpool_undo_table(syncpool_session.subid, ((SyncpoolTable *) table)->relid);
	syncpool_xact_commit();
}

/*
 * On its own a table may wait longer for a lock.  And its catch-up commits what
 * comes before a missing name, which the cure for that would make fail in turn.
 */
static bool
fares_better_alone(const SyncpoolBatch *batch, const SyncpoolTable *table)
{
	if (table->error->sqlerrcode == ERRCODE_LOCK_NOT_AVAILABLE)
		return batch->ntables > 1;
	return table->error->sqlerrcode == ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE && table->changed &&
		   !table->assigned->item.alone && table->record.failures == 0;
}

void
syncpool_batch_settle(SyncpoolBatch *batch, ErrorData *error)
{
	bool setback = error && assign_blame(batch, error);
	bool disable = setback && report_error(error);
	bool unfinished = false;

	LockTimeout = 0;
	if (error)
	{
		syncpool_session_reset();
		syncpool_job_cancel();
	}
	if (setback)
		suffer_setback(error);

	for (int i = 0; i < batch->ntables; i++)
	{
		SyncpoolTable *table = &batch->tables[i];

		if (table->outcome == SYNCPOOL_FAILED && fares_better_alone(batch, table))
			syncpool_table_send_back_alone(table);

		if (table->outcome == SYNCPOOL_DONE)
			syncpool_item_update(&table->assigned->item, &table->record);
		else if (table->outcome != SYNCPOOL_UNCLAIMED)
			unfinished = true;
		if (table->outcome == SYNCPOOL_FAILED)
			disable |= report_error(table->error);
	}

	if (unfinished)
	{
		syncpool_xact_begin();
		syncpool_subscription_lock();
		syncpool_scope_discard();
		for (int i = 0; i < batch->ntables; i++)
			record_outcome(&batch->tables[i], setback ? error : NULL);
		syncpool_xact_commit();
	}

	/* If this fails, the table's next attempt begins with it. */
	if (error && batch->ntables == 1 &&
		(error = syncpool_attempt(undo_split, &batch->tables[0])) != NULL)
		log_error(error);

	/* A slot that was one of core's workers' has served its only table. */
	if (batch->borrowed_slot && batch->tables[0].outcome != SYNCPOOL_LOCKED &&
		(batch->tables[0].outcome != SYNCPOOL_WAITING ||
		 batch->tables[0].record.state != SYNCPOOL_COPIED))
		syncpool_member_request_survey();
	if (disable)
		disable_subscription();
}
