/*
 * handover.c
 *	  Moving a subscription between core's sync and the pool.
 *
 * An apply worker chooses once, at its start and under the subscription's
 * lock.  So a handover takes that lock, stops every worker of either kind, and
 * lets their successors find the new answer.
 */
#include "postgres.h"

#include "catalog/pg_extension.h"
#include "storage/lmgr.h"
#include "utils/lsyscache.h"

#include "base/stop_point.h"
#include "catalog/repairs.h"
#include "catalog/workers.h"
#include "catalog/writes.h"
#include "compat.h"
#include "pool/launcher.h"
#include "pool/request.h"
#include "pool/state.h"
#include "control/handover.h"
#include "load/legacy.h"
#include "load/stage.h"

/* How long copied tables are given to finish before a handover is refused. */
#define HANDOVER_WAIT_MS 3000

List *
syncpool_database_subscriptions(void)
{
	List *subids = NIL;

	foreach_ptr(SyncpoolSubInfo, info, syncpool_subscriptions())
	{
		if (info->dbid == MyDatabaseId)
			subids = lappend_oid(subids, info->subid);
	}
	list_sort(subids, list_oid_cmp);
	return subids;
}

static void
note_analyze(SyncpoolRecord *record, void *found)
{
	*(bool *) found |= record->needs_analyze;
}

bool
syncpool_has_work(Oid subid)
{
	bool found = false;

	foreach_ptr(SubscriptionRelState, table, GetSubscriptionRelations(subid, true))
	{
		if (table->state != SUBREL_STATE_SYNCDONE)
			return true;
	}
	syncpool_records_visit(subid, note_analyze, &found);
	return found || syncpool_slot_records(subid) != NIL;
}

void
syncpool_lock_choice(LOCKMODE mode)
{
	LockDatabaseObject(ExtensionRelationId, InvalidOid, 0, mode);
}

bool
syncpool_choose_sync(void)
{
	Oid subid = MySubscription->oid;

	syncpool_lock_choice(AccessShareLock);
	if (!syncpool_is_pooled(subid))
		return false;
	syncpool_request(subid, syncpool_has_work(subid) ? SYNCPOOL_REQUEST_WORK : 0);
	return true;
}

void
syncpool_lock_subscription(Oid subid)
{
	LockSharedObject(SubscriptionRelationId, subid, 0, AccessExclusiveLock);
}

void
syncpool_stop_core_workers(Oid subid)
{
	/* The apply worker goes first, so that it starts no more. */
	logicalrep_worker_stop(subid, InvalidOid);
	for (;;)
	{
		Oid relid = InvalidOid;

		LWLockAcquire(LogicalRepWorkerLock, LW_SHARED);
		foreach_ptr(LogicalRepWorker, worker, logicalrep_workers_find(subid, false, false))
		{
			if (OidIsValid(worker->relid))
				relid = worker->relid;
		}
		LWLockRelease(LogicalRepWorkerLock);

		if (!OidIsValid(relid))
			break;
		logicalrep_worker_stop(subid, relid);
	}

	ApplyLauncherForgetWorkerStartTime(subid);
	ApplyLauncherWakeupAtCommit();
}

void
syncpool_take_from_core(Oid subid)
{
	syncpool_stop_core_workers(subid);
	syncpool_set_pooled(subid, true);
	if (syncpool_has_work(subid))
		syncpool_request_at_commit(subid, SYNCPOOL_REQUEST_WORK | SYNCPOOL_REQUEST_CHANGED);
}

static void
note_copied(SyncpoolRecord *record, void *relid)
{
	if (syncpool_record_is_copied(record))
		*(Oid *) relid = record->relid;
}

static void
refuse_handover(Oid subid, const char *detail)
{
	ereport(
		ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
		errmsg("cannot hand subscription \"%s\" back to core's table synchronization yet",
			   get_subscription_name(subid, false)),
		errdetail_internal("%s", detail),
		errhint(
			"Try again once syncpool.tables shows it as synced, or start it over with syncpool.resync()."));
}

/* Core would copy all the rows into a table that has them already. */
static void
refuse_during_repair(Oid subid)
{
	foreach_ptr(SyncpoolRepairRecord, repair, syncpool_repair_records(subid, InvalidOid))
	{
		Oid relid = repair->relid;
		SyncpoolRecord record;

		(void) syncpool_record_get(subid, relid, &record);
		if (record.state != SYNCPOOL_SYNCED)
			refuse_handover(subid,
							psprintf("Table \"%s\" is being repaired.", get_rel_name(relid)));
	}
}

void
syncpool_await_handover(Oid subid)
{
	TimestampTz deadline = syncpool_after(HANDOVER_WAIT_MS);

	for (;;)
	{
		Oid copied = InvalidOid;

		syncpool_lock_subscription(subid);
		refuse_during_repair(subid);
		syncpool_records_visit(subid, note_copied, &copied);
		if (!OidIsValid(copied))
			return;

		if (!SYNCPOOL_GUARD("handover-limit"))
			deadline = syncpool_after(HANDOVER_WAIT_MS);
		if (syncpool_until(deadline) == 0)
			refuse_handover(
				subid,
				psprintf(
					"Table \"%s\" has been copied but has not caught up, and core cannot resume that.",
					get_rel_name(copied)));

		syncpool_request_drain(subid, syncpool_until(deadline));

		/* No worker can change a record before we let go of the lock. */
		ConditionVariablePrepareToSleep(&syncpool_state->task_ended);
		UnlockSharedObject(SubscriptionRelationId, subid, 0, AccessExclusiveLock);
		(void) ConditionVariableTimedSleep(&syncpool_state->task_ended, syncpool_until(deadline),
										   syncpool_wait_event(SYNCPOOL_WAIT_WORKERS));
		ConditionVariableCancelSleep();
	}
}

void
syncpool_hand_to_core(Oid subid)
{
	Subscription *sub;

	syncpool_await_handover(subid);
	if ((sub = GetSubscription(subid, true)) == NULL)
		return;

	syncpool_stop_core_workers(subid);
	syncpool_stop_and_discard(subid, ERROR);
	syncpool_forget_subscription(subid, syncpool_address_of(sub));
	syncpool_set_pooled(subid, false);
}

void
syncpool_stop_and_discard(Oid subid, int level)
{
	syncpool_request_stop_all(subid);
	foreach_oid(relid, syncpool_staged_tables(subid))
		syncpool_stage_discard(subid, relid);
	foreach_oid(relid, syncpool_legacy_tables(subid))
		syncpool_legacy_undo(subid, relid, level);
}

void
syncpool_forget_subscription(Oid subid, const SyncpoolAddress *address)
{
	List *slots;

	syncpool_records_delete(subid, InvalidOid);
	syncpool_stream_record_put(subid, NULL);
	syncpool_workers_record_put(subid, 0);
	syncpool_write_records_delete(subid);

	slots = syncpool_slot_records(subid);
	foreach_ptr(SyncpoolSlotRecord, slot, slots)
	{
		replorigin_drop_by_name(NameStr(slot->origin_name), true, false);
		syncpool_slot_record_delete(subid, NameStr(slot->slot_name));
	}
	if (slots != NIL)
		syncpool_drop_slots_at_commit(address, slots);
	syncpool_request_at_commit(subid, SYNCPOOL_REQUEST_CHANGED);
}

void
syncpool_forget_tables(Oid subid, List *relids)
{
	syncpool_request_recall(subid, relids);
	foreach_oid(relid, relids)
	{
		syncpool_stage_discard(subid, relid);
		syncpool_legacy_undo(subid, relid, WARNING);
		syncpool_records_delete(subid, relid);
	}
}
