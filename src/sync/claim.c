/*
 * claim.c
 *	  Step 1: takes the assigned tables into the batch, and gets the worker a slot.
 */
#include "postgres.h"

#include "utils/lsyscache.h"

#include "base/stop_point.h"
#include "base/system.h"
#include "base/xact.h"
#include "sync/repair.h"
#include "sync/state.h"

/* Returns false, with the item corrected, if the queue was out of date. */
static bool
is_ours(const SyncpoolBatch *batch, SyncpoolTable *table, char substate)
{
	SyncpoolItem *item = &table->assigned->item;

	if (!syncpool_record_matches(&table->record, substate))
	{
		item->need = SYNCPOOL_NEED_NOTHING;
		if (substate == SUBREL_STATE_INIT || substate == SUBREL_STATE_DATASYNC)
			syncpool_member_request_survey();
		return false;
	}

	syncpool_item_update(item, &table->record);
	return (item->key == SYNCPOOL_NO_KEY || item->key == syncpool_me->key) &&
		   (!item->alone || batch->kind != SYNCPOOL_SHARED_BATCH);
}

static void
claim_table(SyncpoolBatch *batch, SyncpoolTable *table)
{
	SyncpoolRecord *record = &table->record;
	char substate = syncpool_rel_state(syncpool_session.subid, table->relid);
	MemoryContext caller = MemoryContextSwitchTo(batch->context);
	bool ours;

	(void) syncpool_record_get(syncpool_session.subid, table->relid, record);
	ours = is_ours(batch, table, substate);
	if (ours)
	{
		table->source.nspname = get_namespace_name(get_rel_namespace(table->relid));
		table->source.relname = get_rel_name(table->relid);
		table->restarts = syncpool_restart_record_get(syncpool_session.subid, table->relid);
	}
	MemoryContextSwitchTo(caller);
	if (!ours)
		return;

	if (record->state == SYNCPOOL_QUEUED)
		record->slot_name = syncpool_session.slot_name;
	else if (record->state == SYNCPOOL_COPIED && table->assigned->item.key == SYNCPOOL_NO_KEY)
	{
		batch->kind = SYNCPOOL_CORE_BATCH;
		batch->slot_name = record->slot_name;
	}
	record->worker_pid = MyProcPid;
	record->attempts++;
	record->next_attempt_at = 0;
	syncpool_table_claim(table, substate);
}

/* DATASYNC is committed with the names of the slot and origin, before those exist. */
bool
syncpool_batch_claim(SyncpoolBatch *batch)
{
	bool any = false;

	syncpool_xact_begin();
	syncpool_subscription_lock();
	syncpool_subscription_check();

	syncpool_foreach_table(table, batch)
		claim_table(batch, table);
	syncpool_batch_part_with_repairs(batch);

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
	if (!any)
		return false;

	syncpool_batch_focus(batch, NULL, SYNCPOOL_PHASE_STARTING);
	syncpool_session_open_slot();
	batch->has_slot = true;
	return true;
}
