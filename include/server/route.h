/*
 * route.h
 *	  What COPY does to a row between reading and storing it.
 */
#ifndef SYNCPOOL_ROUTE_H
#define SYNCPOOL_ROUTE_H

#include "executor/execPartition.h"
#include "nodes/execnodes.h"

typedef struct SyncpoolRouter
{
	EState *estate;
	ResultRelInfo *target;
	ModifyTableState *modify;
	PartitionTupleRouting *routing; /* NULL unless the table is partitioned */
	TupleTableSlot *slot;			/* virtual, for a row of the table */
	ResultRelInfo *leaf;			/* of the last row that was routed */
} SyncpoolRouter;

/* The table must have RowExclusiveLock. */
extern void syncpool_router_begin(SyncpoolRouter *router, Relation rel);

/*
 * Finds the leaf for the row in router->slot, computes its generated columns
 * and checks its constraints.  Returns the row in the leaf's format.
 */
extern TupleTableSlot *syncpool_router_route(SyncpoolRouter *router);

extern void syncpool_router_end(SyncpoolRouter *router);

#endif /* SYNCPOOL_ROUTE_H */
