/*
 * presort.c
 *	  Shows t/load/130_presort.pl the order that the server's sort would otherwise mend.
 */
#include "postgres.h"

#ifdef SYNCPOOL_STOP_POINTS

#include "access/genam.h"
#include "access/table.h"
#include "catalog/index.h"
#include "catalog/pg_type.h"
#include "miscadmin.h"
#include "storage/bufmgr.h"
#include "utils/array.h"

#include "server/presort.h"

PG_FUNCTION_INFO_V1(syncpool_test_presort);

static void
add_tid(Relation index, ItemPointer tid, Datum *values, bool *nulls, bool alive, void *tids)
{
	(void) accumArrayResult(tids, PointerGetDatum(tid), false, TIDOID, CurrentMemoryContext);
}

/* (index regclass) returns tid[] */
Datum
syncpool_test_presort(PG_FUNCTION_ARGS)
{
	Relation heap = table_open(IndexGetRelation(PG_GETARG_OID(0), false), ShareLock);
	Relation index = index_open(PG_GETARG_OID(0), AccessShareLock);
	SyncpoolIndexSource source = {heap, index, BuildIndexInfo(index),
								  RelationGetNumberOfBlocks(heap),
								  (Size) maintenance_work_mem * 1024};
	ArrayBuildState *tids = initArrayResult(TIDOID, CurrentMemoryContext, true);
	SyncpoolPresort *sort = syncpool_presort_begin(&source);

	syncpool_presort_connect(sort, add_tid, tids);
	(void) syncpool_presort_scan(sort, 0, source.blocks);
	syncpool_presort_flush(sort);
	syncpool_presort_end(sort);
	index_close(index, NoLock);
	table_close(heap, NoLock);
	return makeArrayResult(tids, CurrentMemoryContext);
}

#endif /* SYNCPOOL_STOP_POINTS */
