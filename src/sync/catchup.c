/*
 * catchup.c
 *	  Applies the stream to a batch's copied tables.
 *
 * A change is applied if its table, which we know by its OID on the publisher,
 * is in the batch and does not have its
 * transaction yet, from the copy or from an earlier catch-up.  Each local
 * commit records the new position of the tables that it has changed.
 */
#include "postgres.h"

#include "access/xact.h"
#include "commands/trigger.h"
#include "libpq/pqformat.h"
#include "pgstat.h"
#include "storage/proc.h"
#include "utils/memutils.h"
#include "utils/timestamp.h"

#include "apply/change.h"
#include "apply/keyless.h"
#include "base/stop_point.h"
#include "base/xact.h"
#include "catalog/repairs.h"
#include "compat.h"
#include "sync/catchup.h"
#include "sync/state.h"
#include "target/lock.h"
#include "target/truncate.h"
#include "target/table.h"

/* Versions of a hot row cannot be pruned before their transaction commits. */
#define XACT_CHANGES 500
#define XACT_MS 100

#define SILENCE_SLICE_MS 1000
#define TRUNCATE_WAIT_MS 1000

void
syncpool_catchup_init(SyncpoolCatchup *catchup, SyncpoolBatch *batch)
{
	*catchup = (SyncpoolCatchup){
		.batch = batch,
		.position = PG_UINT64_MAX,
		.message_context = AllocSetContextCreate(batch->context, "syncpool message",
												 ALLOCSET_DEFAULT_SIZES),
	};
	syncpool_foreach_active(table, batch)
	{
		/* After renames on the publisher, two tables can have been copied from one. */
		syncpool_foreach_active(other, batch)
		{
			if (other > table && other->record.source_oid == table->record.source_oid)
				syncpool_table_return_alone(other);
		}
		catchup->position = Min(catchup->position, table->record.position);
		if (table->record.snapshot)
			table->snapshot = syncpool_snapshot_parse(table->record.snapshot);
	}
}

void
syncpool_catchup_begin(SyncpoolCatchup *catchup)
{
	MemoryContext caller = CurrentMemoryContext;

	if (catchup->in_xact)
		return;
	syncpool_xact_begin();
	MemoryContextSwitchTo(caller);
	catchup->in_xact = true;
	catchup->xact_start = GetCurrentTimestamp();
}

static void
leave_scope(SyncpoolCatchup *catchup)
{
	if (catchup->in_scope)
		syncpool_scope_leave(&catchup->scope, catchup->in_scope->fires_triggers);
	catchup->in_scope = NULL;
}

static void
enter_scope(SyncpoolCatchup *catchup, SyncpoolTable *table)
{
	catchup->batch->current = table;
	if (catchup->in_scope == table)
		return;
	leave_scope(catchup);
	syncpool_scope_enter(&catchup->scope);
	catchup->in_scope = table;
}

/*
 * rows_held follows the messages, but a DELETE may find no row.  So from the first in
 * a local transaction on, we go by what the server counts, if it does.
 */
static void
begin_recount(SyncpoolTable *table)
{
	if (table->recounting || table->fires_triggers || !pgstat_track_counts)
		return;
	table->count_base = table->record.rows_held - syncpool_tree_net_inserts(table->tree);
	table->recounting = SYNCPOOL_GUARD("recount");
}

static void
end_recount(SyncpoolTable *table)
{
	if (table->recounting && pgstat_track_counts)
		table->record.rows_held = table->count_base + syncpool_tree_net_inserts(table->tree);
	table->recounting = false;
}

/* Stores the table's new position, and that rows with this transaction's xid are ours. */
static void
record_changes(SyncpoolCatchup *catchup, SyncpoolTable *table)
{
	SyncpoolRecord *record = &table->record;

	if (SYNCPOOL_GUARD("table-position"))
		record->position = catchup->position;
	syncpool_table_save(table);
	syncpool_copy_record_add(record->subid, table->relid, GetTopTransactionId(), NULL);
	if (table->own_xids.count > 0)
		syncpool_xid_set_add(&table->own_xids, GetTopTransactionId());
	if (table->noted)
		syncpool_copy_record_set_fingerprint(record->subid, table->relid,
											 syncpool_fingerprint_out(table->fingerprint));
}

void
syncpool_catchup_commit(SyncpoolCatchup *catchup)
{
	SyncpoolBatch *batch = catchup->batch;
	MemoryContext caller = CurrentMemoryContext;

	if (!catchup->in_xact)
		return;

	leave_scope(catchup);
	batch->current = NULL;
	syncpool_subscription_lock();
	syncpool_foreach_table(table, batch)
	{
		end_recount(table);
		if (table->changed && syncpool_record_is_copied(&table->record))
			record_changes(catchup, table);
		table->locked = table->changed = table->noted = false;
		if (SYNCPOOL_GUARD("fresh-map"))
			table->mapped = false;
	}
	if (!XLogRecPtrIsInvalid(catchup->skipped))
		syncpool_subscription_clear_skip(catchup->skipped);

	replorigin_session_origin_lsn = catchup->position;
	if (syncpool_catchup_is_cutting_over(catchup))
	{
		/* The apply worker is not to wait for a disk or a standby of ours. */
		(void) set_config_option("synchronous_commit", "off", PGC_USERSET, PGC_S_SESSION,
								 GUC_ACTION_LOCAL, true, 0, false);
	}
	else if (catchup->xact_changes > 0)
		SYNCPOOL_STOP_POINT("before-catchup-commit", NULL);
	syncpool_xact_commit();
	MemoryContextSwitchTo(caller);
	if (!syncpool_catchup_is_cutting_over(catchup) && catchup->xact_changes > 0)
		SYNCPOOL_STOP_POINT("after-catchup-commit", NULL);

	catchup->in_xact = catchup->commit_soon = false;
	catchup->xact_changes = 0;
	catchup->skipped = InvalidXLogRecPtr;
	(void) pgstat_report_stat(false);
}

void
syncpool_catchup_unlock(void *arg)
{
	SyncpoolCatchup *catchup = arg;

	if (!syncpool_catchup_is_cutting_over(catchup))
		return;
	if (SYNCPOOL_GUARD("cutover-lock"))
		syncpool_unlock_all(catchup->cutover_locks, ShareLock);
	syncpool_subscription_unlock();
	catchup->cutover_locks = NIL;
	syncpool_foreach_in(table, catchup->batch, SYNCPOOL_CUTTING_OVER)
		syncpool_table_advance(table, SYNCPOOL_CATCHING_UP);
	LockTimeout = syncpool_batch_lock_timeout(catchup->batch);
}

/*
 * Is the transaction neither in the table's copy nor applied already?  Commits after
 * snapshot_lsn can be too far from the snapshot to compare their xids with it.
 */
static bool
table_lacks(const SyncpoolTable *table, const LogicalRepBeginData *transaction)
{
	if (transaction->final_lsn < table->record.position)
		return false;
	return table->snapshot == NULL || transaction->final_lsn >= table->record.snapshot_lsn ||
		   !syncpool_snapshot_sees(table->snapshot, transaction->xid) ||
		   !SYNCPOOL_GUARD("visibility");
}

/* Takes out a table that the stream shows to be stale, in the middle of a transaction. */
static void
outdate(SyncpoolCatchup *catchup, SyncpoolTable *table, const char *reason)
{
	syncpool_catchup_begin(catchup);
	syncpool_subscription_lock();
	syncpool_table_outdate(catchup->batch, table, reason);
	catchup->commit_soon = true;
}

/*
 * Was the table's source replaced by this relation before we adopted the copy?
 * Its fingerprint, being younger, would not show that.
 */
static bool
has_replaced(const SyncpoolStreamRelation *relation, const SyncpoolTable *table)
{
	return table->adopted && relation->remoteid != table->record.source_oid &&
		   strcmp(table->source.relname, relation->relname) == 0 &&
		   strcmp(table->source.nspname, relation->nspname) == 0;
}

/* The table of the batch that was copied from this relation of the stream, or NULL. */
static SyncpoolTable *
resolve(SyncpoolCatchup *catchup, LogicalRepRelId remoteid)
{
	SyncpoolBatch *batch = catchup->batch;
	SyncpoolStreamRelation *relation = syncpool_stream_relation(catchup->stream, remoteid);

	if (relation->resolved_for == batch->serial)
		return relation->target;

	relation->target = NULL;
	relation->resolved_for = batch->serial;
	syncpool_foreach_active(table, batch)
	{
		if (table->record.source_oid == remoteid)
		{
			relation->target = table;
			table->redescribed = true;
		}
		else if (has_replaced(relation, table) &&
				 !table_lacks(table, &catchup->stream->transaction))
			relation->resolved_for = 0;
		else if (has_replaced(relation, table))
			outdate(catchup, table, "its name has passed to another table on the publisher");
	}
	return relation->target;
}

/* Locks a table before its first change in the local transaction, or takes it out of the batch. */
static bool
lock_for_changes(SyncpoolBatch *batch, SyncpoolTable *table)
{
	List *tree = syncpool_table_lock(batch, table);

	if (tree == NIL)
		return false;

	/* Core can miss a row if an index is swapped or dropped in the middle of a transaction. */
	if (syncpool_tree_is_being_reindexed(tree) && SYNCPOOL_GUARD("reindex"))
	{
		syncpool_table_postpone(batch, table, SYNCPOOL_LOCKED,
								psprintf("a concurrent REINDEX or DROP INDEX on table \"%s.%s\"",
										 table->source.nspname, table->source.relname));
		return false;
	}

	/* A partition that has joined may be mapped as another table's. */
	if (!equal(tree, table->tree))
	{
		MemoryContext caller = MemoryContextSwitchTo(batch->context);

		table->tree = list_copy(tree);
		table->redescribed = true;
		MemoryContextSwitchTo(caller);
	}
	table->fires_triggers = syncpool_tree_fires_triggers(tree);
	table->locked = true;
	return true;
}

/* The table that is to get this relation's change, locked; or NULL. */
static SyncpoolTable *
target_of(SyncpoolCatchup *catchup, LogicalRepRelId remoteid)
{
	const LogicalRepBeginData *transaction = &catchup->stream->transaction;
	SyncpoolTable *table = resolve(catchup, remoteid);

	if (table == NULL || !syncpool_table_is_active(table))
		return NULL;
	if (!table_lacks(table, transaction))
	{
		catchup->discarded++;
		return NULL;
	}

	syncpool_catchup_begin(catchup);
	if (!table->locked && !lock_for_changes(catchup->batch, table))
		return NULL;
	table->changed = true;

	/* SKIP is meant for a table that the transaction has made fail. */
	if (transaction->final_lsn == MySubscription->skiplsn && table->record.failures > 0)
	{
		if (catchup->skipped != transaction->final_lsn)
			ereport(LOG, errmsg("logical replication starts skipping transaction at LSN %X/%X",
								LSN_FORMAT_ARGS(transaction->final_lsn)));
		catchup->skipped = transaction->final_lsn;
		catchup->commit_soon = true;
		return NULL;
	}

	catchup->triggers_ran |= table->fires_triggers;
	catchup->xact_changes++;
	catchup->applied++;
	return table;
}

/* Returns false, having taken the table out, if the stream has other columns than its copy. */
static bool
has_same_columns(SyncpoolCatchup *catchup, SyncpoolTable *table, LogicalRepRelId remoteid)
{
	StringInfoData description = syncpool_stream_relation(catchup->stream, remoteid)->description;
	const char *reason = syncpool_fingerprint_compare_stream(table->fingerprint,
															 logicalrep_read_rel(&description));

	if (reason)
		outdate(catchup, table, reason);
	return reason == NULL;
}

static void
map_table(SyncpoolCatchup *catchup, SyncpoolTable *table, LogicalRepRelId remoteid)
{
	SyncpoolBatch *batch = catchup->batch;
	StringInfoData description = syncpool_stream_relation(catchup->stream, remoteid)->description;

	if (table->redescribed && SYNCPOOL_GUARD("fresh-map"))
	{
		syncpool_apply_forget();
		for (int i = 0; i < batch->ntables; i++)
			batch->tables[i].mapped = false;
	}

	/* Many tables' indexes would be more locks than a batch is allowed. */
	syncpool_apply_prepare(table->relid, description, batch->kind != SYNCPOOL_SHARED_BATCH);
	table->redescribed = false;
	table->mapped = true;
}

static void
apply_row_change(SyncpoolCatchup *catchup, StringInfo message, StringInfo body)
{
	LogicalRepRelId remoteid = pq_getmsgint(body, 4);
	SyncpoolTable *table = target_of(catchup, remoteid);

	if (table == NULL || (table->redescribed && !has_same_columns(catchup, table, remoteid)))
		return;

	/* An update that brings a row into a row filter comes as an insert, without unchanged TOAST
	 * values. */
	if (catchup->message_type == LOGICAL_REP_MSG_INSERT && !catchup->stream->row_is_whole &&
		SYNCPOOL_GUARD("whole-rows"))
	{
		outdate(catchup, table, "a row has entered its row filter without its large values");
		return;
	}

	enter_scope(catchup, table);
	if (!table->mapped || table->redescribed)
		map_table(catchup, table, remoteid);
	if (OidIsValid(catchup->stream->partition))
		table->noted |= syncpool_fingerprint_note_partition(table->fingerprint,
															catchup->stream->partition,
															catchup->stream->transaction.xid);
	if (catchup->message_type == LOGICAL_REP_MSG_DELETE)
		begin_recount(table);
	syncpool_apply_change(table->relid, message);
	table->record.rows_held += (catchup->message_type == LOGICAL_REP_MSG_INSERT) -
							   (catchup->message_type == LOGICAL_REP_MSG_DELETE);
	if (!table->fires_triggers)
		catchup->batch->current = NULL;
}

/* With other tables in our hands, we must not queue for the lock. */
static void
lock_for_truncate(SyncpoolCatchup *catchup, SyncpoolTable *table)
{
	TimestampTz deadline = syncpool_after(Min(TRUNCATE_WAIT_MS, DeadlockTimeout / 2));

	while (catchup->batch->kind == SYNCPOOL_SHARED_BATCH &&
		   syncpool_lock_tree(table->relid, AccessExclusiveLock) == NIL)
	{
		if (syncpool_until(deadline) == 0)
		{
			ereport(ERROR, errcode(ERRCODE_LOCK_NOT_AVAILABLE),
					errmsg("could not lock table \"%s.%s\" to truncate it", table->source.nspname,
						   table->source.relname));
		}
		syncpool_sleep(SYNCPOOL_WAIT_LOCK, 5);
	}
}

/*
 * One message can name tables both inside and outside the batch.  A table whose
 * fingerprint cannot tell this from a rewrite is emptied too, and then copied again.
 */
static void
apply_truncate(SyncpoolCatchup *catchup, StringInfo body)
{
	bool cascade;
	bool restart_sequences;
	List *tables = NIL;
	List *relids = NIL;
	List *going_on = NIL;

	foreach_oid(remoteid, logicalrep_read_truncate(body, &cascade, &restart_sequences))
	{
		SyncpoolTable *table = target_of(catchup, remoteid);

		if (table == NULL)
			continue;

		syncpool_catchup_unlock(catchup);
		enter_scope(catchup, table);
		lock_for_truncate(catchup, table);
		tables = lappend(tables, table);
		relids = lappend_oid(relids, table->relid);
		if (syncpool_fingerprint_allows_truncate(table->fingerprint, table->relid))
			going_on = lappend(going_on, table);
	}
	if (relids == NIL)
		return;

	syncpool_tables_truncate(relids, restart_sequences, !syncpool_sub_run_as_owner(MySubscription));
	syncpool_scope_leave(&catchup->scope, true);
	catchup->in_scope = NULL;
	catchup->commit_soon = true;

	foreach_ptr(SyncpoolTable, table, tables)
	{
		table->recounting = false;
		table->record.rows_held = 0;
		table->record.started_empty = true;
		if (list_member_ptr(going_on, table))
		{
			syncpool_fingerprint_add_files(table->fingerprint, table->relid);
			table->noted = true;
			continue;
		}
		table->record.rows_copied = 0;
		table->assigned->item.alone = true;
		outdate(catchup, table, "it was truncated on the publisher");
	}
}

/*
 * The commit waits for any command on the subscription.  That may itself be
 * waiting to drop a slot of core's, so we must not hold on to one for long.
 */
static void
commit_while_reading(SyncpoolCatchup *catchup)
{
	bool let_go = catchup->batch->kind == SYNCPOOL_CORE_BATCH &&
				  SYNCPOOL_GUARD("borrowed-slot-rest");

	if (let_go)
		syncpool_stream_rest(catchup->stream);
	syncpool_catchup_commit(catchup);
	if (let_go && syncpool_stream_resume(catchup->stream))
		syncpool_stream_watch(catchup->stream, syncpool_session.conn);
	else if (let_go)
		catchup->stream = NULL;
}

static void
end_transaction(SyncpoolCatchup *catchup)
{
	catchup->position = Max(catchup->position, catchup->stream->position);
	if (!catchup->in_xact)
		return;

	replorigin_session_origin_timestamp = catchup->stream->transaction.committime;

	/* For triggers the transaction ends here, whenever we commit. */
	if (catchup->triggers_ran || catchup->commit_soon)
	{
		catchup->triggers_ran = false;
		if (catchup->in_scope)
			enter_scope(catchup, catchup->in_scope);
		AfterTriggerFireDeferred();
		leave_scope(catchup);
		catchup->batch->current = NULL;
	}

	if (!syncpool_catchup_is_cutting_over(catchup) &&
		(catchup->commit_soon || catchup->xact_changes >= XACT_CHANGES ||
		 syncpool_since(catchup->xact_start) >= XACT_MS))
	{
		commit_while_reading(catchup);
		syncpool_subscription_check();
	}
}

static void
name_transaction(void *batch)
{
	const char *words = syncpool_batch_applying(batch);

	if (words)
		errcontext("%s", words);
}

static void
handle_message(SyncpoolCatchup *catchup, StringInfo message)
{
	StringInfoData body = *message;

	syncpool_session_saw(message);
	catchup->message_type = pq_getmsgbyte(&body);
	if (catchup->message_type == LOGICAL_REP_MSG_BEGIN)
		catchup->batch->applying = catchup->stream->transaction;
	else if (catchup->message_type == LOGICAL_REP_MSG_COMMIT)
		end_transaction(catchup);
	else if (catchup->message_type == LOGICAL_REP_MSG_TRUNCATE)
		apply_truncate(catchup, &body);
	else
		apply_row_change(catchup, message, &body);
}

static void
read_stream(SyncpoolCatchup *catchup, XLogRecPtr target)
{
	SyncpoolStream *stream = catchup->stream;
	MemoryContext caller = CurrentMemoryContext;
	bool waiting = false;

	while (catchup->stream && !syncpool_stream_reached(stream, target))
	{
		StringInfo message;

		MemoryContextReset(catchup->message_context);
		MemoryContextSwitchTo(catchup->message_context);
		if (syncpool_catchup_is_cutting_over(catchup) && syncpool_until(catchup->deadline.at) == 0)
			syncpool_catchup_unlock(catchup);

		message = syncpool_stream_next(stream, target,
									   syncpool_catchup_is_cutting_over(catchup) ?
										   syncpool_until(catchup->deadline.at) :
										   SILENCE_SLICE_MS);
		if (message)
			handle_message(catchup, message);
		else if (!syncpool_catchup_is_cutting_over(catchup) && !stream->in_transaction &&
				 catchup->in_xact)
			commit_while_reading(catchup);

		if (waiting != (message == NULL && !syncpool_stream_reached(stream, target)))
		{
			waiting = !waiting;
			syncpool_member_report_wait(waiting ? "the publisher to decode its WAL" : NULL);
		}
	}
	MemoryContextSwitchTo(caller);
}

static void
keep_stream_alive(void *catchup)
{
	syncpool_stream_keep_alive(((SyncpoolCatchup *) catchup)->stream);
}

/*
 * Of equal rows in a table without a key, a change is to take one of the pool's and
 * leave a local session's.  After core's copy or a repair we cannot tell them apart.
 */
static bool
is_own_row(TransactionId xmin, void *catchup)
{
	SyncpoolBatch *batch = ((SyncpoolCatchup *) catchup)->batch;
	SyncpoolTable *table = batch->current;

	if (table->own_xids.xids == NULL)
	{
		SyncpoolCopyRecord copy = syncpool_copy_record_get(table->record.subid, table->relid);
		bool known = copy.has_all_writers &&
					 syncpool_repair_records(table->record.subid, table->relid) == NIL;
		MemoryContext caller = MemoryContextSwitchTo(batch->context);

		table->own_xids =
			syncpool_xid_set(known && SYNCPOOL_GUARD("prefer-own-rows") ? copy.writers : NIL);
		MemoryContextSwitchTo(caller);
	}
	return table->own_xids.count == 0 || syncpool_xid_set_has(&table->own_xids, xmin) ||
		   TransactionIdIsCurrentTransactionId(xmin);
}

void
syncpool_catchup_run(SyncpoolCatchup *catchup, XLogRecPtr target)
{
	ErrorContextCallback context = {error_context_stack, name_transaction, catchup->batch};

	while (catchup->position < target)
	{
		/* Starting a stream takes too long to do under the cutover's locks. */
		if (catchup->stream == NULL || !syncpool_stream_resume(catchup->stream))
			syncpool_catchup_unlock(catchup);
		catchup->stream = syncpool_session_stream(NameStr(catchup->batch->slot_name),
												  catchup->position);

		error_context_stack = &context;
		syncpool_stream_watch(catchup->stream, syncpool_session.conn);
		syncpool_keyless_hooks = (SyncpoolKeylessHooks){keep_stream_alive, is_own_row, catchup};
		read_stream(catchup, target);
		syncpool_keyless_hooks = (SyncpoolKeylessHooks){0};
		error_context_stack = context.previous;
		catchup->batch->applying = (LogicalRepBeginData){0};
		if (catchup->stream == NULL)
			continue;

		catchup->position = catchup->stream->position;
		syncpool_session_rest();
	}
	if (!syncpool_catchup_is_cutting_over(catchup))
		syncpool_catchup_commit(catchup);
}
