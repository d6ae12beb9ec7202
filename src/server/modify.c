/*
 * modify.c
 *	  Writing single rows as the apply worker would, but by their position.
 *
 * The apply worker finds a row by its values, which takes a scan of a table
 * without a key and fails for types without equality.  All else is the same:
 * constraints, generated columns, and the row triggers that fire on a replica.
 */
#include "postgres.h"

#include "access/table.h"
#include "access/tableam.h"
#include "access/tupconvert.h"
#include "access/xact.h"
#include "commands/trigger.h"
#include "executor/executor.h"
#include "rewrite/rewriteHandler.h"
#include "utils/datum.h"
#include "utils/snapmgr.h"

#include "compat.h"
#include "server/modify.h"
#include "server/route.h"

typedef struct Change
{
	Relation rel;
	SyncpoolRouter router;
	EPQState recheck;
	MemoryContext caller;
} Change;

static void
begin_change(Change *change, Oid relid)
{
	PushActiveSnapshot(GetTransactionSnapshot());
	change->rel = table_open(relid, NoLock);
	syncpool_router_begin(&change->router, change->rel);
	change->caller = MemoryContextSwitchTo(change->router.estate->es_query_cxt);
	if (change->router.routing == NULL)
		ExecOpenIndices(change->router.target, false);
	syncpool_recheck_init(&change->recheck, change->router.estate);
	AfterTriggerBeginQuery();
}

static void
end_change(Change *change)
{
	AfterTriggerEndQuery(change->router.estate);
	EvalPlanQualEnd(&change->recheck);
	MemoryContextSwitchTo(change->caller);
	syncpool_router_end(&change->router);
	table_close(change->rel, NoLock);
	PopActiveSnapshot();
	CommandCounterIncrement();
}

/* The place in the row of a table's column, or -1.  It is usually the column's own. */
static int
find_column(TupleTableSlot *row, Form_pg_attribute column)
{
	TupleDesc desc = row->tts_tupleDescriptor;

	for (int tried = 0; tried < desc->natts && !column->attisdropped; tried++)
	{
		int place = (column->attnum - 1 + tried) % desc->natts;

		if (strcmp(NameStr(TupleDescAttr(desc, place)->attname), NameStr(column->attname)) == 0)
			return place;
	}
	return -1;
}

void
syncpool_row_overlay(TupleTableSlot *slot, TupleTableSlot *row)
{
	TupleDesc desc = slot->tts_tupleDescriptor;

	if (TTS_EMPTY(slot))
		ExecStoreAllNullTuple(slot);
	slot_getallattrs(row);
	for (int i = 0; i < desc->natts; i++)
	{
		int place = find_column(row, TupleDescAttr(desc, i));

		if (place < 0)
			continue;
		slot->tts_values[i] = row->tts_values[place];
		slot->tts_isnull[i] = row->tts_isnull[place];
	}
}

static void
fill_defaults(Change *change, TupleTableSlot *row)
{
	EState *estate = change->router.estate;
	TupleTableSlot *slot = change->router.slot;

	for (int i = 0; i < RelationGetNumberOfAttributes(change->rel); i++)
	{
		Form_pg_attribute column = TupleDescAttr(RelationGetDescr(change->rel), i);
		Node *expression;

		if (column->attisdropped || column->attgenerated || find_column(row, column) >= 0 ||
			(expression = build_column_default(change->rel, i + 1)) == NULL)
			continue;
		slot->tts_values[i] = ExecEvalExpr(ExecPrepareExpr((Expr *) expression, estate),
										   GetPerTupleExprContext(estate), &slot->tts_isnull[i]);
	}
}

void
syncpool_row_insert(Oid relid, TupleTableSlot *row)
{
	Change change;
	SyncpoolRouter *router = &change.router;
	ResultRelInfo *info;
	TupleTableSlot *slot;

	begin_change(&change, relid);
	info = router->target;
	slot = router->slot;
	syncpool_row_overlay(slot, row);
	fill_defaults(&change, row);

	if (router->routing)
	{
		TupleConversionMap *map;

		info = ExecFindPartition(router->modify, info, router->routing, slot, router->estate);
		if ((map = ExecGetRootToChildMap(info, router->estate)) != NULL)
			slot = execute_attr_map_slot(map->attrMap, slot, info->ri_PartitionTupleSlot);
	}
	ExecSimpleRelationInsert(info, router->estate, slot);
	end_change(&change);
}

/* The row's latest version, locked; or NULL. */
static TupleTableSlot *
lock_row(Change *change, ItemPointerData tid, LockTupleMode mode)
{
	EState *estate = change->router.estate;
	TupleTableSlot *slot = table_slot_create(change->rel, &estate->es_tupleTable);
	TM_FailureData failure;
	TM_Result result = table_tuple_lock(change->rel, &tid, GetActiveSnapshot(), slot,
										estate->es_output_cid, mode, LockWaitBlock,
										TUPLE_LOCK_FLAG_FIND_LAST_VERSION, &failure);

	if (result != TM_Ok && result != TM_Deleted)
		ereport(ERROR, errcode(ERRCODE_TRIGGERED_DATA_CHANGE_VIOLATION),
				errmsg("a row of table \"%s\" was changed by a trigger before it was repaired",
					   RelationGetRelationName(change->rel)),
				errhint("Disable the trigger until the repair has finished."));
	if (result == TM_Deleted)
		return NULL;
	slot_getallattrs(slot);
	return slot;
}

/* Gives the router's slot the old values and the row's.  Returns whether any differs. */
static bool
merge_values(Change *change, TupleTableSlot *old, TupleTableSlot *row)
{
	TupleTableSlot *slot = change->router.slot;
	bool differs = false;

	syncpool_row_overlay(slot, old);
	syncpool_row_overlay(slot, row);
	for (int i = 0; i < RelationGetNumberOfAttributes(change->rel); i++)
	{
		Form_pg_attribute column = TupleDescAttr(RelationGetDescr(change->rel), i);

		if (find_column(row, column) < 0)
			continue;
		syncpool_updated_columns(change->router.estate) =
			bms_add_member(syncpool_updated_columns(change->router.estate),
						   column->attnum - FirstLowInvalidHeapAttributeNumber);

		/* The old datum of an equal value spares storing it out of line again. */
		if (slot->tts_isnull[i] == old->tts_isnull[i] &&
			(slot->tts_isnull[i] || datum_image_eq(slot->tts_values[i], old->tts_values[i],
												   column->attbyval, column->attlen)))
			slot->tts_values[i] = old->tts_values[i];
		else
			differs = true;
	}
	return differs;
}

SyncpoolUpdateResult
syncpool_row_update(Oid leaf, ItemPointerData tid, TupleTableSlot *row)
{
	SyncpoolUpdateResult result = SYNCPOOL_ROW_GONE;
	Change change;
	TupleTableSlot *old;

	begin_change(&change, leaf);
	if ((old = lock_row(&change, tid, LockTupleNoKeyExclusive)) != NULL)
		result = merge_values(&change, old, row) ? SYNCPOOL_ROW_UPDATED : SYNCPOOL_ROW_UNCHANGED;
	if (result == SYNCPOOL_ROW_UPDATED)
	{
		EvalPlanQualSetSlot(&change.recheck, change.router.slot);
		ExecSimpleRelationUpdate(change.router.target, change.router.estate, &change.recheck, old,
								 change.router.slot);
	}
	end_change(&change);
	return result;
}

bool
syncpool_row_delete(Oid leaf, ItemPointerData tid, TupleTableSlot *old)
{
	Change change;
	TupleTableSlot *found;

	begin_change(&change, leaf);
	found = lock_row(&change, tid, LockTupleExclusive);
	if (found && old)
	{
		syncpool_row_overlay(ExecClearTuple(old), found);
		ExecMaterializeSlot(old);
	}
	if (found)
	{
		EvalPlanQualSetSlot(&change.recheck, found);
		ExecSimpleRelationDelete(change.router.target, change.router.estate, &change.recheck,
								 found);
	}
	end_change(&change);
	return found != NULL;
}
