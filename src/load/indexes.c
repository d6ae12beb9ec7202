/*
 * indexes.c
 *	  Building a stage's indexes.
 */
#include "postgres.h"

#include "nodes/makefuncs.h"
#include "storage/lmgr.h"
#include "utils/lsyscache.h"

#include "base/stop_point.h"
#include "base/xact.h"
#include "load/job.h"
#include "load/parts.h"
#include "server/index.h"
#include "server/swap.h"
#include "session/session.h"
#include "target/table.h"

enum
{
	JOB_DIRECT = SYNCPOOL_JOB_DETAILS /* Boolean */
};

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

/* A rough measure of what an entry costs. */
static int
weight_of(Oid indexid)
{
	int weight = 0;
	Oid type;

	for (AttrNumber column = 1; OidIsValid(type = get_atttype(indexid, column)); column++)
		weight += get_typavgwidth(type, -1);
	return weight;
}

/* So that a job does not end with one worker at its longest build. */
static int
heaviest_first(const ListCell *a, const ListCell *b)
{
	return weight_of(lfirst_oid(b)) - weight_of(lfirst_oid(a));
}

/* One that was built before its original was moved to another tablespace is built again. */
static List *
missing_indexes(const SyncpoolStage *stage)
{
	List *missing = NIL;
	ListCell *cell;

	foreach(cell, syncpool_leaf_indexes(stage->leaves))
	{
		Oid built = syncpool_stage_find(stage->subid, lfirst_oid(cell));

		if (OidIsValid(built) && get_rel_tablespace(built) == get_rel_tablespace(lfirst_oid(cell)))
			continue;
		if (OidIsValid(built))
			syncpool_storage_drop(built);
		missing = lappend_oid(missing, lfirst_oid(cell));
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
	ListCell *cell;

	if (load->stage->durable)
	{
		syncpool_xact_begin();
		MemoryContextSwitchTo(caller);
		missing = indexes_to_build(load);
		list_sort(missing, heaviest_first);
		syncpool_xact_commit();
		syncpool_job_run(list_make5(makeBoolean(false), makeString(load->source.nspname),
									makeString(load->source.relname), missing,
									makeBoolean(load->direct)),
						 syncpool_indexes_build_one, load, deadline);
	}
	else
	{
		foreach(cell, indexes_to_build(load))
			build(lfirst_oid(cell), load->direct, load->counters);
	}
	SYNCPOOL_STOP_POINT("after-index-build", NULL);
}
