/*
 * route.c
 *	  What COPY does to a row between reading and storing it.
 *
 * This works on the real table and its partitions, so errors are the server's
 * own and name them, wherever the row is stored afterwards.  No trigger fires.
 */
#include "postgres.h"

#include "access/tupconvert.h"
#include "access/xact.h"
#include "executor/executor.h"
#include "executor/nodeModifyTable.h"
#include "parser/parse_relation.h"
#include "utils/rel.h"

#include "compat.h"
#include "server/route.h"

void
syncpool_router_begin(SyncpoolRouter *router, Relation rel)
{
	ParseState *parse = make_parsestate(NULL);
	EState *estate = CreateExecutorState();

	(void) addRangeTableEntryForRelation(parse, rel, RowExclusiveLock, NULL, false, false);
	syncpool_init_range_table(estate, parse);
	estate->es_output_cid = GetCurrentCommandId(true);

	router->estate = estate;
	router->target = makeNode(ResultRelInfo);
	ExecInitResultRelation(estate, router->target, 1);

	router->modify = makeNode(ModifyTableState);
	router->modify->ps.state = estate;
	router->modify->operation = CMD_INSERT;
	router->modify->mt_nrels = 1;
	router->modify->resultRelInfo = router->modify->rootResultRelInfo = router->target;

	router->routing = rel->rd_rel->relkind == RELKIND_PARTITIONED_TABLE ?
						  ExecSetupPartitionTupleRouting(estate, rel) :
						  NULL;
	router->slot = ExecInitExtraTupleSlot(estate, RelationGetDescr(rel), &TTSOpsVirtual);
}

TupleTableSlot *
syncpool_router_route(SyncpoolRouter *router)
{
	ResultRelInfo *info = router->target;
	TupleTableSlot *slot = router->slot;
	const TupleConstr *constraints;

	if (router->routing)
	{
		TupleConversionMap *map;

		slot->tts_tableOid = RelationGetRelid(info->ri_RelationDesc);
		info = ExecFindPartition(router->modify, info, router->routing, slot, router->estate);
		if ((map = ExecGetRootToChildMap(info, router->estate)) != NULL)
			slot = execute_attr_map_slot(map->attrMap, slot, info->ri_PartitionTupleSlot);
	}
	router->leaf = info;
	slot->tts_tableOid = RelationGetRelid(info->ri_RelationDesc);

	constraints = RelationGetDescr(info->ri_RelationDesc)->constr;
	if (constraints && constraints->has_generated_stored)
		ExecComputeStoredGenerated(info, router->estate, slot, CMD_INSERT);
	if (constraints)
		ExecConstraints(info, slot, router->estate);
	if (router->routing == NULL && info->ri_RelationDesc->rd_rel->relispartition)
		(void) ExecPartitionCheck(info, slot, router->estate, true);

	slot_getallattrs(slot);
	return slot;
}

void
syncpool_router_end(SyncpoolRouter *router)
{
	ExecResetTupleTable(router->estate->es_tupleTable, false);
	if (router->routing)
		ExecCleanupTupleRouting(router->modify, router->routing);
	ExecCloseResultRelations(router->estate);
	ExecCloseRangeTableRelations(router->estate);
	FreeExecutorState(router->estate);
}
