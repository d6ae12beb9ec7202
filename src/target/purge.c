/*
 * purge.c
 *	  Removing rows from local tables, without firing triggers.
 */
#include "postgres.h"

#include "access/heapam.h"
#include "access/tableam.h"
#include "access/xact.h"
#include "pgstat.h"
#include "storage/bufmgr.h"
#include "storage/lmgr.h"
#include "storage/predicate.h"
#include "storage/procarray.h"
#include "utils/builtins.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

#include "compat.h"
#include "target/lock.h"
#include "target/purge.h"
#include "target/table.h"

#define TUPLES_BETWEEN_CHECKS 1024

SyncpoolXidSet
syncpool_xid_set(List *xids)
{
	SyncpoolXidSet set = {palloc(list_length(xids) * sizeof(TransactionId)), 0};

	foreach_oid(xid, xids)
		set.xids[set.count++] = xid;
	qsort(set.xids, set.count, sizeof(TransactionId), xidComparator);
	return set;
}

/* A new xid is the greatest, unless the counter has wrapped around. */
void
syncpool_xid_set_add(SyncpoolXidSet *set, TransactionId xid)
{
	int place = set->count++;

	set->xids = repalloc(set->xids, set->count * sizeof(TransactionId));
	for (; place > 0 && set->xids[place - 1] > xid; place--)
		set->xids[place] = set->xids[place - 1];
	set->xids[place] = xid;
}

bool
syncpool_xid_set_has(const SyncpoolXidSet *set, TransactionId xid)
{
	return set->count > 0 &&
		   bsearch(&xid, set->xids, set->count, sizeof(xid), xidComparator) != NULL;
}

/* Freezing leaves the raw xmin in place. */
bool
syncpool_xid_set_has_inserted(const SyncpoolXidSet *set, HeapTuple tuple)
{
	return syncpool_xid_set_has(set, HeapTupleHeaderGetRawXmin(tuple->t_data));
}

/* Stops, with false, as soon as anybody wants the table. */
static bool
holds_nothing_else(Relation rel, const SyncpoolXidSet *set)
{
	TransactionId horizon = GetOldestNonRemovableTransactionId(rel);
	TableScanDesc scan = table_beginscan_strat(rel, SnapshotAny, 0, NULL, true, false);
	bool nothing = true;
	HeapTuple tuple;

	for (int64 n = 1; nothing && (tuple = heap_getnext(scan, ForwardScanDirection)); n++)
	{
		Buffer buffer = ((HeapScanDesc) scan)->rs_cbuf;

		CHECK_FOR_INTERRUPTS();
		LockBuffer(buffer, BUFFER_LOCK_SHARE);
		nothing = syncpool_xid_set_has_inserted(set, tuple) ||
				  HeapTupleSatisfiesVacuum(tuple, horizon, buffer) == HEAPTUPLE_DEAD;
		LockBuffer(buffer, BUFFER_LOCK_UNLOCK);

		if (n % TUPLES_BETWEEN_CHECKS == 0 &&
			syncpool_lock_is_wanted(RelationGetRelid(rel), AccessExclusiveLock))
			nothing = false;
	}
	table_endscan(scan);
	return nothing;
}

void
syncpool_storage_discard(Relation rel)
{
	ReindexParams params = {0};

	CheckTableNotInUse(rel, "TRUNCATE");
	CheckTableForSerializableConflictIn(rel);
	RelationSetNewRelfilenumber(rel, rel->rd_rel->relpersistence);
	if (OidIsValid(rel->rd_rel->reltoastrelid))
	{
		Relation toast = table_open(rel->rd_rel->reltoastrelid, AccessExclusiveLock);

		RelationSetNewRelfilenumber(toast, toast->rd_rel->relpersistence);
		table_close(toast, NoLock);
	}
	(void) reindex_relation(NULL, RelationGetRelid(rel), REINDEX_REL_PROCESS_TOAST, &params);
	pgstat_count_truncate(rel);
}

/*
 * Gives the table new, empty storage if it holds nothing but dead rows and
 * those of the set, and if nobody is kept waiting while we find that out.
 */
static bool
try_discard_storage(Oid relid, const SyncpoolXidSet *set)
{
	Relation rel;
	bool discard;

	if (!ConditionalLockRelationOid(relid, AccessExclusiveLock))
		return false;

	rel = table_open(relid, NoLock);
	discard = rel->rd_tableam == GetHeapamTableAmRoutine() && holds_nothing_else(rel, set);
	if (discard)
		syncpool_storage_discard(rel);
	table_close(rel, discard ? NoLock : AccessExclusiveLock);
	return discard;
}

int64
syncpool_rows_delete(Oid relid, const SyncpoolXidSet *set, Snapshot snapshot)
{
	Relation rel = table_open(relid, NoLock);
	Snapshot used = RegisterSnapshot(snapshot ? snapshot : GetLatestSnapshot());
	TupleTableSlot *slot = table_slot_create(rel, NULL);
	TableScanDesc scan = table_beginscan(rel, used, 0, NULL);
	MemoryContext context = AllocSetContextCreate(CurrentMemoryContext, "syncpool delete",
												  ALLOCSET_DEFAULT_SIZES);
	int64 count = 0;

	while (table_scan_getnextslot(scan, ForwardScanDirection, slot))
	{
		MemoryContext caller = MemoryContextSwitchTo(context);

		CHECK_FOR_INTERRUPTS();
		if (set == NULL ||
			syncpool_xid_set_has_inserted(set, ExecFetchSlotHeapTuple(slot, false, NULL)))
		{
			simple_table_tuple_delete(rel, &slot->tts_tid, used);
			count++;
		}
		MemoryContextSwitchTo(caller);
		MemoryContextReset(context);
	}

	MemoryContextDelete(context);
	table_endscan(scan);
	ExecDropSingleTupleTableSlot(slot);
	UnregisterSnapshot(used);
	table_close(rel, NoLock);
	CommandCounterIncrement();
	return count;
}

void
syncpool_rows_remove(List *tree, List *xids)
{
	SyncpoolXidSet set = syncpool_xid_set(xids);

	foreach_oid(leaf, syncpool_table_leaves(tree))
	{
		if (!try_discard_storage(leaf, &set))
			(void) syncpool_rows_delete(leaf, &set, NULL);
	}
}

bool
syncpool_dead_rows_discard(Oid relid)
{
	const SyncpoolXidSet none = {NULL, 0};

	return try_discard_storage(relid, &none);
}
