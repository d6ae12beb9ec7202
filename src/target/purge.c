/*
 * purge.c
 *	  Removing rows from local tables, without firing triggers.
 */
#include "postgres.h"

#include "access/heapam.h"
#include "access/tableam.h"
#include "access/xact.h"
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

typedef struct XidSet
{
	TransactionId *xids; /* sorted */
	int count;
} XidSet;

/* Freezing leaves the raw xmin in place. */
static bool
inserted_by(HeapTuple tuple, const XidSet *set)
{
	TransactionId xmin = HeapTupleHeaderGetRawXmin(tuple->t_data);

	return set->count > 0 &&
		   bsearch(&xmin, set->xids, set->count, sizeof(xmin), xidComparator) != NULL;
}

/* Stops, with false, as soon as anybody wants the table. */
static bool
holds_nothing_else(Relation rel, const XidSet *set)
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
		nothing = inserted_by(tuple, set) ||
				  HeapTupleSatisfiesVacuum(tuple, horizon, buffer) == HEAPTUPLE_DEAD;
		LockBuffer(buffer, BUFFER_LOCK_UNLOCK);

		if (n % TUPLES_BETWEEN_CHECKS == 0 &&
			syncpool_lock_is_wanted(RelationGetRelid(rel), AccessExclusiveLock))
			nothing = false;
	}
	table_endscan(scan);
	return nothing;
}

/*
 * Gives the table new, empty storage if it holds nothing but dead rows and
 * those of the set, and if nobody is kept waiting while we find that out.
 */
static bool
try_discard_storage(Oid relid, const XidSet *set)
{
	ReindexParams params = {0};
	Relation rel;
	bool discard;

	if (!ConditionalLockRelationOid(relid, AccessExclusiveLock))
		return false;

	rel = table_open(relid, NoLock);
	discard = rel->rd_tableam == GetHeapamTableAmRoutine() && holds_nothing_else(rel, set);
	if (discard)
	{
		CheckTableNotInUse(rel, "TRUNCATE");
		CheckTableForSerializableConflictIn(rel);
		RelationSetNewRelfilenumber(rel, rel->rd_rel->relpersistence);
		if (OidIsValid(rel->rd_rel->reltoastrelid))
		{
			Relation toast = table_open(rel->rd_rel->reltoastrelid, AccessExclusiveLock);

			RelationSetNewRelfilenumber(toast, toast->rd_rel->relpersistence);
			table_close(toast, NoLock);
		}
		(void) reindex_relation(NULL, relid, REINDEX_REL_PROCESS_TOAST, &params);
	}
	table_close(rel, discard ? NoLock : AccessExclusiveLock);
	return discard;
}

/* Without a set, deletes every row. */
static int64
delete_rows(Oid relid, const XidSet *set)
{
	Relation rel = table_open(relid, NoLock);
	Snapshot snapshot = RegisterSnapshot(GetLatestSnapshot());
	TupleTableSlot *slot = table_slot_create(rel, NULL);
	TableScanDesc scan = table_beginscan(rel, snapshot, 0, NULL);
	MemoryContext context = AllocSetContextCreate(CurrentMemoryContext, "syncpool delete",
												  ALLOCSET_DEFAULT_SIZES);
	int64 count = 0;

	while (table_scan_getnextslot(scan, ForwardScanDirection, slot))
	{
		MemoryContext caller = MemoryContextSwitchTo(context);

		CHECK_FOR_INTERRUPTS();
		if (set == NULL || inserted_by(ExecFetchSlotHeapTuple(slot, false, NULL), set))
		{
			simple_table_tuple_delete(rel, &slot->tts_tid, snapshot);
			count++;
		}
		MemoryContextSwitchTo(caller);
		MemoryContextReset(context);
	}

	MemoryContextDelete(context);
	table_endscan(scan);
	ExecDropSingleTupleTableSlot(slot);
	UnregisterSnapshot(snapshot);
	table_close(rel, NoLock);
	CommandCounterIncrement();
	return count;
}

void
syncpool_rows_remove(List *tree, List *xids)
{
	XidSet set = {palloc(list_length(xids) * sizeof(TransactionId)), 0};
	ListCell *cell;

	foreach(cell, xids)
		set.xids[set.count++] = lfirst_oid(cell);
	qsort(set.xids, set.count, sizeof(TransactionId), xidComparator);

	foreach(cell, syncpool_table_leaves(tree))
	{
		if (!try_discard_storage(lfirst_oid(cell), &set))
			(void) delete_rows(lfirst_oid(cell), &set);
	}
}

int64
syncpool_rows_remove_all(List *tree)
{
	int64 count = 0;
	ListCell *cell;

	foreach(cell, syncpool_table_leaves(tree))
		count += delete_rows(lfirst_oid(cell), NULL);
	return count;
}

bool
syncpool_dead_rows_discard(Oid relid)
{
	const XidSet none = {NULL, 0};

	return try_discard_storage(relid, &none);
}
