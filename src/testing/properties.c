/*
 * properties.c
 *	  Lets t/pool/038_properties.pl call the units that keep no state.
 *
 * The test declares these functions itself, and has the models that their
 * answers are compared with.
 */
#include "postgres.h"

#ifdef SYNCPOOL_STOP_POINTS

#include "catalog/pg_type.h"
#include "executor/executor.h"
#include "fmgr.h"
#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/xid8.h"

#include "pool/plan.h"
#include "publisher/snapshot.h"

PG_FUNCTION_INFO_V1(syncpool_test_sees);
PG_FUNCTION_INFO_V1(syncpool_test_sort);
PG_FUNCTION_INFO_V1(syncpool_test_batch);
PG_FUNCTION_INFO_V1(syncpool_test_batch_length);

/* The row types of the test have a bigint for each field that matters here. */
static int64
field(Datum row, const char *name)
{
	bool isnull;
	Datum value = GetAttributeByName(DatumGetHeapTupleHeader(row), name, &isnull);

	if (isnull)
		elog(ERROR, "field \"%s\" is null", name);
	return DatumGetInt64(value);
}

static SyncpoolItem *
read_items(ArrayType *array, int *nitems)
{
	SyncpoolItem *items;
	Datum *rows;

	deconstruct_array(array, ARR_ELEMTYPE(array), -1, false, TYPALIGN_DOUBLE, &rows, NULL, nitems);
	items = palloc(*nitems * sizeof(SyncpoolItem));
	for (int i = 0; i < *nitems; i++)
		items[i] = (SyncpoolItem){
			.relid = (Oid) field(rows[i], "relid"),
			.need = (SyncpoolNeed) field(rows[i], "need"),
			.worker = (int16) field(rows[i], "worker"),
			.key = (int16) field(rows[i], "key"),
			.alone = field(rows[i], "alone") != 0,
			.failing = field(rows[i], "failing") != 0,
			.half_done = field(rows[i], "half_done") != 0,
			.locks = (int32) field(rows[i], "locks"),
			.bytes = field(rows[i], "bytes"),
			.priority = field(rows[i], "priority"),
			.not_before = field(rows[i], "not_before"),
		};
	return items;
}

/* The OIDs of the items with these indexes, or of the first ones. */
static Datum
relids_of(const SyncpoolItem *items, const int *indexes, int count)
{
	Datum *relids = palloc(count * sizeof(Datum));

	for (int i = 0; i < count; i++)
		relids[i] = ObjectIdGetDatum(items[indexes ? indexes[i] : i].relid);
	PG_RETURN_ARRAYTYPE_P(construct_array(relids, count, OIDOID, sizeof(Oid), true, TYPALIGN_INT));
}

/* (snapshot text, xid xid8) returns boolean */
Datum
syncpool_test_sees(PG_FUNCTION_ARGS)
{
	SyncpoolSnapshot *snapshot = syncpool_snapshot_parse(text_to_cstring(PG_GETARG_TEXT_PP(0)));
	FullTransactionId xid = PG_GETARG_FULLTRANSACTIONID(1);

	PG_RETURN_BOOL(syncpool_snapshot_sees(snapshot, XidFromFullTransactionId(xid)));
}

/* (queue item[]) returns oid[] */
Datum
syncpool_test_sort(PG_FUNCTION_ARGS)
{
	int nitems;
	SyncpoolItem *items = read_items(PG_GETARG_ARRAYTYPE_P(0), &nitems);

	syncpool_plan_sort(items, nitems);
	return relids_of(items, NULL, nitems);
}

/* (queue item[], plan) returns oid[] */
Datum
syncpool_test_batch(PG_FUNCTION_ARGS)
{
	int nitems;
	SyncpoolItem *items = read_items(PG_GETARG_ARRAYTYPE_P(0), &nitems);
	int *picked = palloc(nitems * sizeof(int));
	Datum row = PG_GETARG_DATUM(1);
	SyncpoolPlan plan = {
		.now = field(row, "now"),
		.need = (SyncpoolNeed) field(row, "need"),
		.key = (int) field(row, "key"),
		.small_first = field(row, "small_first") != 0,
		.draining = field(row, "draining") != 0,
		.max_tables = (int) field(row, "max_tables"),
		.max_locks = (int) field(row, "max_locks"),
		.max_bytes = field(row, "max_bytes"),
		.large_bytes = field(row, "large_bytes"),
	};

	syncpool_plan_sort(items, nitems);
	return relids_of(items, picked, syncpool_plan_batch(items, nitems, &plan, picked));
}

/* (tables integer, workers integer, max_tables integer) returns integer */
Datum
syncpool_test_batch_length(PG_FUNCTION_ARGS)
{
	PG_RETURN_INT32(
		syncpool_plan_batch_length(PG_GETARG_INT32(0), PG_GETARG_INT32(1), PG_GETARG_INT32(2)));
}

#endif /* SYNCPOOL_STOP_POINTS */
