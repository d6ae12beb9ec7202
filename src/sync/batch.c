/*
 * batch.c
 *	  One batch from start to finish, and the bookkeeping that its steps share.
 *
 * Each step works on the tables that are still active, and takes out of the
 * batch any that cannot go on.  What has become of them is written down once,
 * at the end.  docs/design.md argues why each row arrives exactly once.
 */
#include "postgres.h"

#include "catalog/namespace.h"
#include "storage/proc.h"
#include "utils/lsyscache.h"

#include "base/stop_point.h"
#include "base/xact.h"
#include "compat.h"
#include "sync/batch.h"
#include "target/lock.h"
#include "target/table.h"

#define LONE_LOCK_TIMEOUT_MS 5000

List *
syncpool_batch_tables(const SyncpoolBatch *batch, char stage)
{
	List *tables = NIL;

	syncpool_foreach_active(table, batch)
	{
		if (table->record.state == stage)
			tables = lappend(tables, table);
	}
	return tables;
}

/* Shows what we do, and blames the table, if one is given, for any error. */
void
syncpool_batch_focus(SyncpoolBatch *batch, SyncpoolTable *table, SyncpoolPhase phase)
{
	const char *verb = phase == SYNCPOOL_PHASE_COPYING	? "copying" :
					   phase == SYNCPOOL_PHASE_INDEXING ? "indexing" :
					   phase == SYNCPOOL_PHASE_STARTING ? "preparing" :
														  "catching up";
	SyncpoolTable *shown = table;
	char activity[3 * NAMEDATALEN];
	int count = 0;

	syncpool_foreach_active(other, batch)
	{
		if (count++ == 0 && shown == NULL)
			shown = other;
	}

	batch->current = table;
	if (table || count == 1)
		snprintf(activity, sizeof(activity), "%s %s.%s", verb, shown->source.nspname,
				 shown->source.relname);
	else
		snprintf(activity, sizeof(activity), "%s %d tables", verb, count);
	syncpool_session_report(phase, table || count == 1 ? shown->relid : InvalidOid, activity);
}

void
syncpool_table_postpone(SyncpoolBatch *batch, SyncpoolTable *table, SyncpoolOutcome outcome,
						const char *obstacle)
{
	table->outcome = outcome;
	table->obstacle = MemoryContextStrdup(batch->context, obstacle);
}

void
syncpool_table_send_back_alone(SyncpoolTable *table)
{
	table->assigned->item.alone = true;
	table->outcome = SYNCPOOL_RETURNED;
}

/*
 * With other tables in hand we give up before anybody's deadlock check, and try
 * the table on its own.  There it may wait longer before it backs off.
 */
int
syncpool_batch_lock_timeout(const SyncpoolBatch *batch)
{
	return batch->ntables > 1 ? Max(DeadlockTimeout / 2, 1) : LONE_LOCK_TIMEOUT_MS;
}

bool
syncpool_table_keeps_name(SyncpoolTable *table)
{
	if (get_relname_relid(table->source.relname, get_namespace_oid(table->source.nspname, true)) ==
		table->relid)
		return true;
	table->outcome = SYNCPOOL_RETURNED;
	return false;
}

List *
syncpool_table_lock(SyncpoolBatch *batch, SyncpoolTable *table)
{
	List *tree;

	/* Rows written for it now would be committed without its state. */
	if (table->outcome != SYNCPOOL_ACTIVE && SYNCPOOL_GUARD("active-only"))
		return NIL;

	tree = syncpool_lock_tree(table->relid, RowExclusiveLock);
	if (tree == NIL)
		syncpool_table_postpone(batch, table, SYNCPOOL_LOCKED,
								syncpool_lock_obstacle(syncpool_table_tree(table->relid, NoLock),
													   RowExclusiveLock));
	return tree != NIL && syncpool_table_keeps_name(table) ? tree : NIL;
}

void
syncpool_table_save(SyncpoolTable *table, char from, char to, XLogRecPtr lsn)
{
	Oid subid = syncpool_session.subid;
	int timeout = LockTimeout;
	XLogRecPtr old_lsn;

	/* Another subscription's REFRESH can have pg_subscription_rel locked. */
	LockTimeout = 0;

	/* Commands stop us before they take a table away; this is a second line. */
	if (GetSubscriptionRelState(subid, table->relid, &old_lsn) != from)
		ereport(
			ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			errmsg("the state of table \"%s.%s\" in the subscription was changed during its sync",
				   table->source.nspname, table->source.relname));
	if (to != from)
		UpdateSubscriptionRelState(subid, table->relid, to, lsn, false);
	syncpool_record_put(&table->record);
	LockTimeout = timeout;
}

/* Returns false, with the item corrected, if the queue was out of date. */
static bool
is_ours(SyncpoolBatch *batch, SyncpoolTable *table, char state)
{
	SyncpoolRecord *record = &table->record;
	SyncpoolItem *item = &table->assigned->item;

	if (state == SUBREL_STATE_FINISHEDCOPY ?
			!syncpool_record_is_copied(record) :
			state != SUBREL_STATE_INIT && state != SUBREL_STATE_DATASYNC)
	{
		item->need = SYNCPOOL_NEED_NOTHING;
		return false;
	}
	if (state != SUBREL_STATE_FINISHEDCOPY && record->state != SYNCPOOL_QUEUED)
	{
		item->need = SYNCPOOL_NEED_NOTHING;
		syncpool_member_request_survey();
		return false;
	}

	syncpool_item_update(item, record);
	return (item->key == SYNCPOOL_NO_KEY || item->key == syncpool_me->key) &&
		   (!item->alone || batch->ntables == 1);
}

static void
claim_table(SyncpoolBatch *batch, SyncpoolTable *table)
{
	SyncpoolRecord *record = &table->record;
	XLogRecPtr lsn;
	char state = GetSubscriptionRelState(syncpool_session.subid, table->relid, &lsn);
	MemoryContext caller = MemoryContextSwitchTo(batch->context);
	bool ours;

	(void) syncpool_record_get(syncpool_session.subid, table->relid, record);
	ours = is_ours(batch, table, state);
	if (ours)
	{
		table->source.nspname = get_namespace_name(get_rel_namespace(table->relid));
		table->source.relname = get_rel_name(table->relid);
	}
	MemoryContextSwitchTo(caller);
	if (!ours)
		return;

	if (record->state == SYNCPOOL_QUEUED)
		record->slot_name = syncpool_session.slot_name;
	else if (record->state == SYNCPOOL_COPIED && table->assigned->item.key == SYNCPOOL_NO_KEY)
	{
		batch->slot_name = record->slot_name;
		batch->borrowed_slot = true;
	}
	record->worker_pid = MyProcPid;
	record->attempts++;
	record->next_attempt_at = 0;
	syncpool_table_save(table, state, state == SUBREL_STATE_INIT ? SUBREL_STATE_DATASYNC : state,
						InvalidXLogRecPtr);
	table->outcome = SYNCPOOL_ACTIVE;
}

/* Commits DATASYNC with the names.  Returns false if no table is left. */
static bool
claim_tables(SyncpoolBatch *batch)
{
	bool any = false;

	syncpool_xact_begin();
	syncpool_subscription_lock();
	syncpool_subscription_check();

	for (int i = 0; i < batch->ntables; i++)
		claim_table(batch, &batch->tables[i]);

	SYNCPOOL_STOP_SCOPE(NULL);
	syncpool_foreach_active(table, batch)
	{
		SYNCPOOL_STOP_SCOPE(table->source.relname);
		any = true;
	}
	if (any)
		syncpool_session_record_names();
	SYNCPOOL_STOP_POINT("before-record", NULL);
	syncpool_xact_commit();
	return any;
}

static void
name_table(void *arg)
{
	const SyncpoolTable *table = ((SyncpoolBatch *) arg)->current;

	if (table)
		errcontext("syncing table \"%s.%s\" of subscription \"%s\"", table->source.nspname,
				   table->source.relname, MySubscription->name);
}

static void
sync_tables(void *arg)
{
	SyncpoolBatch *batch = arg;
	ErrorContextCallback context = {error_context_stack, name_table, batch};

	if (!claim_tables(batch))
		return;

	error_context_stack = &context;
	syncpool_batch_focus(batch, NULL, SYNCPOOL_PHASE_STARTING);
	syncpool_session_open_slot();
	batch->prepared = true;

	syncpool_batch_repair(batch);
	syncpool_batch_gate(batch);
	syncpool_batch_copy(batch);
	syncpool_batch_finish(batch);
	if (batch->private_stream)
		syncpool_session_close_stream();
	error_context_stack = context.previous;
}

void
syncpool_batch_run(void)
{
	static uint64 serial = 0;
	SyncpoolBatch batch = {
		.context = CurrentMemoryContext,
		.serial = ++serial,
		.ntables = syncpool_me->ntables,
		.tables = palloc0(syncpool_me->ntables * sizeof(SyncpoolTable)),
		.slot_name = syncpool_session.slot_name,
	};

	for (int i = 0; i < batch.ntables; i++)
	{
		batch.tables[i].assigned = &syncpool_me->tables[i];
		batch.tables[i].relid = syncpool_me->tables[i].item.relid;
		batch.tables[i].outcome = SYNCPOOL_UNCLAIMED;
	}

	syncpool_batch_settle(&batch, syncpool_attempt(sync_tables, &batch));
	SYNCPOOL_STOP_SCOPE(NULL);
}
