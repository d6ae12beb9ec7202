/*
 * own_rows.c
 *	  Removing the rows that the pool has put in a table, and no others.
 *
 * A row version is ours if its xmin is one of the pool's transactions; freezing
 * and VACUUM FULL leave the raw xmin in place.  Others' rows stay.  A new copy
 * then gives the right result unless a local session has had a hand in ours:
 *
 * - It has updated one.  The new version is not ours and would be there twice.
 * - It has updated one, and catch-up has updated that again.  The new version is
 *   ours, but keeps the local values of columns that the stream did not bring.
 * - It has rewritten the table, which gives all rows its own xmin.
 */
#include "postgres.h"

#include "access/detoast.h"
#include "access/genam.h"
#include "access/heapam.h"
#include "access/tableam.h"
#include "access/transam.h"
#include "rewrite/rewriteHandler.h"
#include "utils/datum.h"
#include "utils/fmgroids.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"
#include "utils/syscache.h"

#include "base/stop_point.h"
#include "compat.h"
#include "target/own_rows.h"
#include "target/purge.h"
#include "target/table.h"

typedef struct Tally
{
	const SyncpoolOwnRows *own;
	SyncpoolXidSet writers;
	TransactionId first_writer;

	int64 ours;
	int64 others;
	bool ours_frozen;		   /* one of ours is frozen */
	bool others_updated;	   /* one of the others is the result of an UPDATE ... */
	bool others_updated_since; /* ... that may have come after the copy */
	const char *local_column;  /* in which one of ours may hold a local value */
} Tally;

/* Would a new copy give this value to a column that it does not fill?  Runs no user's code. */
static bool
is_default(Relation rel, Form_pg_attribute column, Datum value, bool isnull)
{
	Node *expression = build_column_default(rel, column->attnum);
	const Const *constant = (const Const *) expression;

	if (expression == NULL)
		return isnull;
	if (!IsA(expression, Const) || isnull != constant->constisnull)
		return false;
	return isnull || datum_image_eq(value, constant->constvalue, column->attbyval, column->attlen);
}

/* An update leaves a value out of line alone if it has not changed. */
static bool
is_toasted_by_others(const Tally *tally, Relation rel, Datum value)
{
	struct varatt_external pointer;
	Relation toast;
	ScanKeyData key;
	SysScanDesc scan;
	HeapTuple chunk;
	bool others;

	if (!VARATT_IS_EXTERNAL_ONDISK(DatumGetPointer(value)))
		return false;

	VARATT_EXTERNAL_GET_POINTER(pointer, DatumGetPointer(value));
	toast = table_open(rel->rd_rel->reltoastrelid, AccessShareLock);
	ScanKeyInit(&key, 1, BTEqualStrategyNumber, F_OIDEQ, ObjectIdGetDatum(pointer.va_valueid));
	scan = systable_beginscan(toast, linitial_oid(RelationGetIndexList(toast)), true, SnapshotAny,
							  1, &key);
	chunk = systable_getnext(scan);
	others = chunk == NULL || !syncpool_xid_set_has_inserted(&tally->writers, chunk);
	systable_endscan(scan);
	table_close(toast, AccessShareLock);
	return others;
}

/* For a row that catch-up has updated: the first column that may hold a local value. */
static const char *
local_column(const Tally *tally, Relation rel, HeapTuple tuple)
{
	TupleDesc desc = RelationGetDescr(rel);

	for (int i = 0; i < desc->natts; i++)
	{
		Form_pg_attribute column = TupleDescAttr(desc, i);
		bool isnull;
		Datum value;

		if (column->attisdropped || column->attgenerated)
			continue;
		value = heap_getattr(tuple, i + 1, desc, &isnull);
		if (syncpool_column_is_among(column, tally->own->natts, tally->own->attnames) ?
				!isnull && column->attlen == -1 && is_toasted_by_others(tally, rel, value) :
				!is_default(rel, column, value, isnull))
			return NameStr(column->attname);
	}
	return NULL;
}

/* Adds a visible row to the tally, as ours or as another's. */
static void
count_row(Tally *tally, Relation rel, HeapTuple tuple)
{
	bool updated = (tuple->t_data->t_infomask & HEAP_UPDATED) != 0;

	if (syncpool_xid_set_has_inserted(&tally->writers, tuple))
	{
		tally->ours++;
		tally->ours_frozen |= HeapTupleHeaderXminFrozen(tuple->t_data);
		if (updated && tally->local_column == NULL)
			tally->local_column = local_column(tally, rel, tuple);
		return;
	}

	tally->others++;
	tally->others_updated |= updated;
	tally->others_updated_since |= updated &&
								   !TransactionIdPrecedes(HeapTupleHeaderGetXmin(tuple->t_data),
														  tally->first_writer);
}

/* Without writers, takes the xmin of the first row for the only one. */
static void
count_rows(Tally *tally, Relation rel, Snapshot snapshot)
{
	TableScanDesc scan = table_beginscan(rel, snapshot, 0, NULL);
	MemoryContext context = AllocSetContextCreate(CurrentMemoryContext, "syncpool row",
												  ALLOCSET_DEFAULT_SIZES);
	HeapTuple tuple;

	while ((tuple = heap_getnext(scan, ForwardScanDirection)) != NULL)
	{
		MemoryContext caller;

		CHECK_FOR_INTERRUPTS();
		if (tally->writers.count == 0)
		{
			tally->first_writer = HeapTupleHeaderGetRawXmin(tuple->t_data);
			tally->writers = syncpool_xid_set(list_make1_oid(tally->first_writer));
		}
		caller = MemoryContextSwitchTo(context);
		count_row(tally, rel, tuple);
		MemoryContextSwitchTo(caller);
		MemoryContextReset(context);
	}
	MemoryContextDelete(context);
	table_endscan(scan);
}

/*
 * Core and the pool commit a copy together with state FINISHEDCOPY.  The pool may
 * write the rows in a subtransaction, whose xid comes a little later.
 */
static bool
is_of_the_copy(const Tally *tally, Oid relid)
{
	HeapTuple tuple = SearchSysCache2(SUBSCRIPTIONRELMAP, ObjectIdGetDatum(relid),
									  ObjectIdGetDatum(tally->own->subid));
	TransactionId copy;

	if (!HeapTupleIsValid(tuple))
		return false;
	copy = HeapTupleHeaderGetRawXmin(tuple->t_data);
	ReleaseSysCache(tuple);
	return tally->first_writer == copy ||
		   (tally->own->started_empty && tally->ours == tally->own->rows_held && tally->ours > 1);
}

/* Why the rows that were counted as ours must not be removed, or NULL. */
static const char *
judge(const Tally *tally, List *tree)
{
	const SyncpoolOwnRows *own = tally->own;
	bool all_found = tally->ours == own->rows_held;

	if (own->writers == NIL && (tally->others > 0 || !is_of_the_copy(tally, linitial_oid(tree))))
		return "it has no record of which rows belong to that copy";
	if (own->writers == NIL)
		return NULL;

	if (tally->others_updated_since ||
		(tally->others_updated && (own->started_empty || !all_found)))
		return "a local session has updated rows of it";
	if (tally->local_column)
		return psprintf("its column \"%s\" may hold values that were written here",
						tally->local_column);
	if (tally->others > 0 && !all_found && !own->same_files)
		return "the table has been rewritten, so that it cannot tell its own rows";

	/* Where there is no key, catch-up can have taken a local row for one of ours that equals it. */
	if (tally->ours > own->rows_held &&
		!syncpool_tree_rejects_duplicates(tree, own->natts, own->attnames))
		return "it cannot tell its own rows from equal ones that were written here";

	/* An older row can have one of our xids from before the counter wrapped around, if frozen. */
	if (!own->started_empty && !all_found && tally->ours_frozen &&
		(tally->ours > own->rows_held ||
		 EpochFromFullTransactionId(ReadNextFullTransactionId()) > 0))
		return "it cannot tell its own rows from those that were there before";
	return NULL;
}

/* Counting and removing share a snapshot, so a row that is changed in between is an error. */
const char *
syncpool_own_rows_remove(List *tree, const SyncpoolOwnRows *own)
{
	Tally tally = {.own = own, .writers = syncpool_xid_set(own->writers)};
	Snapshot snapshot = RegisterSnapshot(GetLatestSnapshot());
	const char *why = NULL;
	ListCell *cell;

	foreach(cell, own->writers)
	{
		if (cell == list_head(own->writers) ||
			TransactionIdPrecedes(lfirst_oid(cell), tally.first_writer))
			tally.first_writer = lfirst_oid(cell);
	}

	foreach_oid(relid, tree)
	{
		Relation rel = table_open(relid, NoLock);

		if (rel->rd_tableam == GetHeapamTableAmRoutine())
			count_rows(&tally, rel, snapshot);
		else if (rel->rd_rel->relkind != RELKIND_PARTITIONED_TABLE)
			why = "it can tell its own rows only in a heap table";
		table_close(rel, NoLock);
	}
	if (why == NULL && SYNCPOOL_GUARD("own-rows"))
		why = judge(&tally, tree);

	SYNCPOOL_STOP_POINT("before-copy-removal", NULL);
	foreach_oid(leaf, why == NULL ? syncpool_table_leaves(tree) : NIL)
		(void) syncpool_rows_delete(leaf, &tally.writers, snapshot);
	UnregisterSnapshot(snapshot);
	return why;
}
