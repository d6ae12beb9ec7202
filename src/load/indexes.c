/*
 * indexes.c
 *	  Building a stage's indexes.
 */
#include "postgres.h"

#include "catalog/pg_am.h"
#include "storage/lmgr.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"

#include "base/stop_point.h"
#include "base/system.h"
#include "base/xact.h"
#include "compat.h"
#include "load/job.h"
#include "load/parts.h"
#include "server/index.h"
#include "server/swap.h"
#include "session/session.h"

enum
{
	JOB_DIRECT = SYNCPOOL_JOB_DETAILS /* Boolean */
};

typedef struct Costed
{
	Oid indexid;
	int64 cost;
} Costed;

static void
build(Oid indexid, bool direct, SyncpoolAssigned *table)
{
	SyncpoolStage stage = {.subid = syncpool_session.subid};
	TimestampTz began = syncpool_member_begin_build(table);
	Oid leaf;

	/* It may have been dropped concurrently. */
	SYNCPOOL_STOP_POINT("before-index-build", NULL);
	LockRelationOid(indexid, AccessShareLock);
	if (OidIsValid(leaf = IndexGetRelation(indexid, true)))
		syncpool_index_build(indexid, syncpool_stage_storage(&stage, leaf),
							 syncpool_stage_name(stage.subid, indexid), direct);
	syncpool_member_end_build(table, began);
}

bool
syncpool_indexes_build_one(List *job, int part, SyncpoolAssigned *table, bool helping)
{
	Oid indexid = list_nth_oid(list_nth(job, SYNCPOOL_JOB_PARTS), part);

	if (helping && !ConditionalLockRelationOid(indexid, AccessShareLock))
		return false;
	build(indexid, boolVal(list_nth(job, JOB_DIRECT)), table);
	return true;
}

/* Roughly how long the index takes to build, if copying its table takes 1. */
static double
weight_of(Oid indexid)
{
	Oid method = GetSysCacheOid1(RELOID, Anum_pg_class_relam, ObjectIdGetDatum(indexid));
	double weight = 0.2;
	Oid type;

	for (AttrNumber column = 1; OidIsValid(type = get_atttype(indexid, column)); column++)
		weight += type_is_collatable(type) ? 0.4 : get_typbyval(type) ? 0.1 : 0.2;

	/* Helpers take no share in any index but a B-tree. */
	return method == BTREE_AM_OID ? weight : method == BRIN_AM_OID ? 0.1 : 2;
}

int64
syncpool_indexes_cost(Oid relid, int64 bytes)
{
	double weight = 0;

	foreach_ptr(HeapTupleData, tuple,
				syncpool_system_rows(IndexRelationId, IndexIndrelidIndexId, Anum_pg_index_indrelid,
									 relid, NULL))

		weight += weight_of(((Form_pg_index) GETSTRUCT(tuple))->indexrelid);
	return (int64) Min(weight * (double) bytes, 1e18);
}

static int
costliest_first(const void *a, const void *b)
{
	int64 left = ((const Costed *) a)->cost;
	int64 right = ((const Costed *) b)->cost;

	return (left < right) - (left > right);
}

/* Sorts the indexes so that a job does not end with its longest build, and returns their costs. */
static int64 *
sort_by_cost(List *indexes, const SyncpoolStage *stage)
{
	int count = list_length(indexes);
	Costed *costed = palloc(count * sizeof(Costed));
	int64 *costs = palloc(count * sizeof(int64));

	for (int i = 0; i < count; i++)
	{
		Oid indexid = list_nth_oid(indexes, i);
		Oid leaf = IndexGetRelation(indexid, true);
		int64 rows = OidIsValid(leaf) ? syncpool_stage_rows(stage, leaf) : 0;

		costed[i] = (Costed){indexid, (int64) (weight_of(indexid) * (double) rows)};
	}
	qsort(costed, count, sizeof(Costed), costliest_first);
	for (int i = 0; i < count; i++)
	{
		lfirst_oid(list_nth_cell(indexes, i)) = costed[i].indexid;
		costs[i] = costed[i].cost;
	}
	return costs;
}

/* One that was built before its original was moved to another tablespace is built again. */
static List *
missing_indexes(const SyncpoolStage *stage)
{
	List *missing = NIL;

	foreach_oid(index, syncpool_leaf_indexes(stage->leaves))
	{
		Oid built = syncpool_stage_find(stage->subid, index);

		if (OidIsValid(built) && get_rel_tablespace(built) == get_rel_tablespace(index))
			continue;
		if (OidIsValid(built))
			syncpool_storage_drop(built);
		missing = lappend_oid(missing, index);
	}
	return missing;
}

static List *
indexes_to_build(const SyncpoolLoad *load)
{
	List *missing = missing_indexes(load->stage);

	syncpool_member_expect_builds(load->counters, list_length(load->stage->leaves),
								  list_length(missing));
	return missing;
}

bool
syncpool_indexes_are_built(const SyncpoolStage *stage)
{
	bool built;

	syncpool_xact_begin();
	built = missing_indexes(stage) == NIL;
	syncpool_xact_commit();
	return built;
}

void
syncpool_indexes_build(const SyncpoolLoad *load, TimestampTz deadline)
{
	MemoryContext caller = CurrentMemoryContext;
	List *missing;
	int64 *costs;

	if (load->stage->durable)
	{
		syncpool_xact_begin();
		MemoryContextSwitchTo(caller);
		missing = indexes_to_build(load);
		costs = sort_by_cost(missing, load->stage);
		syncpool_xact_commit();
		syncpool_job_run(list_make5(makeBoolean(false), makeString(load->source.nspname),
									makeString(load->source.relname), missing,
									makeBoolean(load->direct)),
						 costs, syncpool_indexes_build_one, load, deadline);
	}
	else
	{
		foreach_oid(index, indexes_to_build(load))
			build(index, load->direct, load->counters);
	}
	SYNCPOOL_STOP_POINT("after-index-build", NULL);
}
