/*
 * install.c
 *	  Putting a finished stage in its table's place.
 *
 * Swapping the files takes AccessExclusiveLock until the commit.  A request that
 * waits for it stops all who come after, the apply worker among them, so we ask
 * for moments only.  That hides us from the deadlock detector, and a reader may
 * stay for ever.  So once we have waited for as long as the load took, we insert
 * the staged rows instead, which needs no more than the lock that core takes.
 */
#include "postgres.h"

#include "access/table.h"
#include "access/tableam.h"
#include "commands/trigger.h"
#include "executor/executor.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"
#include "utils/timestamp.h"

#include "base/stop_point.h"
#include "compat.h"
#include "load/load.h"
#include "server/pages.h"
#include "server/route.h"
#include "server/swap.h"
#include "session/session.h"
#include "target/lock.h"
#include "target/table.h"

/* How long others may queue behind one try, and how long they then have to themselves. */
#define TRY_MS 50
#define PAUSE_MS 200
#define LEAST_PATIENCE_MS 1000

/* The leaves, with their indexes and TOAST tables. */
static List *
relations_to_lock(const SyncpoolStage *stage)
{
	List *relids = list_copy(stage->leaves);

	foreach_oid(leaf, stage->leaves)
	{
		Relation rel = table_open(leaf, NoLock);

		relids = list_concat(relids, RelationGetIndexList(rel));
		if (OidIsValid(rel->rd_rel->reltoastrelid))
			relids = lappend_oid(relids, rel->rd_rel->reltoastrelid);
		table_close(rel, NoLock);
	}
	return relids;
}

/* Adds what it gets to *held.  A real request goes ahead of those who wait for us. */
static bool
try_lock(List *relids, TimestampTz deadline, List **held)
{
	foreach_oid(relid, relids)
	{
		if (!syncpool_lock_within(relid, AccessExclusiveLock, (int) syncpool_until(deadline)))
			return false;
		*held = lappend_oid(*held, relid);
	}
	return true;
}

/* RowExclusiveLock has not kept out writers, publications or concurrent index builds. */
static bool
can_swap(const SyncpoolStage *stage)
{
	List *tree = syncpool_table_tree(stage->relid, RowExclusiveLock);

	if (list_difference_oid(stage->leaves, tree) != NIL)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("a partition of table \"%s\" was detached during its copy",
					   get_rel_name(stage->relid)),
				errhint("The next attempt starts over."));
	if (!SYNCPOOL_GUARD("swap-checks"))
		return true;

	foreach_oid(index, syncpool_leaf_indexes(stage->leaves))
	{
		if (!OidIsValid(syncpool_stage_find(stage->subid, index)))
			return false;
	}
	return syncpool_tree_is_empty(stage->leaves) && syncpool_stage_is_possible(stage->subid, tree);
}

/* Returns the stage that is in the way, and an obstacle if that is a lock. */
static SyncpoolStage *
try_seize(List *stages, char **obstacle)
{
	TimestampTz deadline;
	List *held = NIL;

	*obstacle = NULL;
	foreach_ptr(SyncpoolStage, stage, stages)
	{
		if (!can_swap(stage))
			return stage;
	}

	/* Any wait for the subscription must come before readers queue behind us. */
	syncpool_subscription_lock();
	deadline = syncpool_after(TRY_MS);
	foreach_ptr(SyncpoolStage, stage, stages)
	{
		List *relids = relations_to_lock(stage);

		if (!try_lock(relids, deadline, &held))
			*obstacle = syncpool_lock_obstacle(relids, AccessExclusiveLock);
		else if (can_swap(stage))
			continue;

		syncpool_unlock_all(held, AccessExclusiveLock);
		syncpool_subscription_unlock();
		return stage;
	}
	return NULL;
}

/* A snapshot from before the copy would see its frozen rows, but not what later rounds did to them.
 */
void
syncpool_stage_settle(const SyncpoolStage *stage)
{
	foreach_oid(leaf, stage->durable && SYNCPOOL_GUARD("settle-stage") ? stage->leaves : NIL)
	{
		Relation rel = table_open(syncpool_stage_storage(stage, leaf), ShareUpdateExclusiveLock);

		syncpool_pages_settle(rel);
		table_close(rel, NoLock);
	}
}

SyncpoolStage *
syncpool_stages_seize(List *stages)
{
	MemoryContext context = AllocSetContextCreate(CurrentMemoryContext, "syncpool seize",
												  ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(context);
	TimestampTz began = GetCurrentTimestamp();
	SyncpoolStage *stage;
	char *obstacle;

	while ((stage = try_seize(stages, &obstacle)) != NULL && obstacle &&
		   (syncpool_since(began) <
				Max(TimestampDifferenceMilliseconds(stage->opened_at, began), LEAST_PATIENCE_MS) ||
			!SYNCPOOL_GUARD("swap-patience")))
	{
		syncpool_member_report_wait(obstacle);
		syncpool_sleep(SYNCPOOL_WAIT_LOCK, PAUSE_MS);
		MemoryContextReset(context);
	}
	syncpool_member_report_wait(NULL);
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(context);
	return stage;
}

void
syncpool_stage_swap(SyncpoolStage *stage)
{
	SYNCPOOL_STOP_POINT("before-swap", NULL);
	foreach_oid(leaf, stage->leaves)
	{
		List *indexes = syncpool_leaf_indexes(list_make1_oid(leaf));
		List *built = NIL;

		foreach_oid(index, indexes)
			built = lappend_oid(built, syncpool_stage_find(stage->subid, index));
		syncpool_storage_swap(leaf, syncpool_stage_storage(stage, leaf),
							  syncpool_stage_rows(stage, leaf), indexes, built);
		SYNCPOOL_STOP_POINT("during-swap", NULL);
	}
	syncpool_stage_drop(stage);
}

static void
insert_rows(Oid leaf, Oid storage)
{
	Relation from = table_open(storage, AccessShareLock);
	Relation to = table_open(leaf, NoLock);
	Snapshot snapshot = RegisterSnapshot(GetLatestSnapshot());
	TableScanDesc scan = table_beginscan_strat(from, snapshot, 0, NULL, true, false);
	TupleTableSlot *row = table_slot_create(from, NULL);
	SyncpoolRouter router;

	syncpool_router_begin(&router, to);
	ExecOpenIndices(router.target, false);
	AfterTriggerBeginQuery();
	while (table_scan_getnextslot(scan, ForwardScanDirection, row))
	{
		MemoryContext caller = MemoryContextSwitchTo(GetPerTupleMemoryContext(router.estate));

		ExecSimpleRelationInsert(router.target, router.estate, ExecCopySlot(router.slot, row));
		MemoryContextSwitchTo(caller);
		ExecClearTuple(router.slot);
		ResetPerTupleExprContext(router.estate);
	}
	AfterTriggerEndQuery(router.estate);
	syncpool_router_end(&router);

	ExecDropSingleTupleTableSlot(row);
	table_endscan(scan);
	UnregisterSnapshot(snapshot);
	table_close(to, NoLock);
	table_close(from, NoLock);
}

void
syncpool_stage_insert(SyncpoolStage *stage)
{
	SyncpoolWriter writer;

	ereport(LOG, errmsg("inserting the staged rows of table \"%s\", which is in use or has changed",
						get_rel_name(stage->relid)));
	syncpool_writer_enter(&writer, stage->relid);
	foreach_oid(leaf, stage->leaves)
		insert_rows(leaf, syncpool_stage_storage(stage, leaf));
	syncpool_writer_leave(&writer);
	syncpool_stage_drop(stage);
}
