/*
 * change15.c
 *	  Applies replicated row changes on PostgreSQL 15.
 *
 * Later versions export apply_dispatch(), which does this for us.  The errors
 * raised here are worded as core's are, so that a table fails in the same way
 * whichever worker has it.  Delete this file along with support for 15.
 */
#include "postgres.h"

#include "compat.h"

#if !SYNCPOOL_HAS_APPLY_DISPATCH

#include "access/sysattr.h"
#include "access/tableam.h"
#include "access/xact.h"
#include "commands/trigger.h"
#include "executor/execPartition.h"
#include "executor/executor.h"
#include "libpq/pqformat.h"
#include "optimizer/optimizer.h"
#include "replication/logicalrelation.h"
#include "rewrite/rewriteHandler.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"

#include "apply/change.h"
#include "target/table.h"

/* The executor's state for one message. */
typedef struct Change
{
	LogicalRepRelMapEntry *entry;
	EState *estate;
	RangeTblEntry *rte;
	ResultRelInfo *root;

	/* NULL unless the target is partitioned. */
	ModifyTableState *modify;
	PartitionTupleRouting *routing;
} Change;

/* A row laid out for the table that stores it: the target or a partition. */
typedef struct Placed
{
	ResultRelInfo *leaf;
	TupleTableSlot *row;
} Placed;

typedef struct ColumnContext
{
	const LogicalRepRelation *remote;
	int column;
} ColumnContext;

static void
change_begin(Change *change, CmdType operation, LogicalRepRelId remoteid, Oid relid)
{
	Relation rel;
	EState *estate;

	change->entry = logicalrep_rel_open(remoteid, RowExclusiveLock);
	if (change->entry->localreloid != relid)
		elog(ERROR, "remote relation %u does not map to relation %u", remoteid, relid);
	rel = change->entry->localrel;

	change->estate = estate = CreateExecutorState();
	estate->es_output_cid = GetCurrentCommandId(true);

	change->rte = makeNode(RangeTblEntry);
	change->rte->rtekind = RTE_RELATION;
	change->rte->rellockmode = RowExclusiveLock;
	change->rte->relid = relid;
	change->rte->relkind = rel->rd_rel->relkind;
	ExecInitRangeTable(estate, list_make1(change->rte));

	/* AFTER triggers look for their table in this list. */
	change->root = makeNode(ResultRelInfo);
	InitResultRelInfo(change->root, rel, 1, NULL, 0);
	estate->es_opened_result_relations = list_make1(change->root);

	if (rel->rd_rel->relkind == RELKIND_PARTITIONED_TABLE)
	{
		change->modify = makeNode(ModifyTableState);
		change->modify->operation = operation;
		change->modify->resultRelInfo = change->root;
		change->modify->ps.state = estate;
		change->routing = ExecSetupPartitionTupleRouting(estate, rel);
	}
	else
	{
		/* Routing opens the indexes of the partitions that it finds. */
		change->modify = NULL;
		change->routing = NULL;
		ExecOpenIndices(change->root, false);
	}

	AfterTriggerBeginQuery();
}

static void
change_end(Change *change)
{
	AfterTriggerEndQuery(change->estate);
	ExecResetTupleTable(change->estate->es_tupleTable, false);
	if (change->routing)
		ExecCleanupTupleRouting(change->modify, change->routing);
	ExecCloseResultRelations(change->estate);
	FreeExecutorState(change->estate);
	logicalrep_rel_close(change->entry, NoLock);
}

static void
require_identity(const LogicalRepRelMapEntry *entry)
{
	if (entry->updatable)
		return;

	if (!OidIsValid(GetRelationIdentityOrPK(entry->localrel)))
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("logical replication target relation \"%s.%s\" has "
					   "neither REPLICA IDENTITY index nor PRIMARY KEY and "
					   "published relation does not have REPLICA IDENTITY FULL",
					   entry->remoterel.nspname, entry->remoterel.relname));
	ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			errmsg("publisher did not send replica identity column expected by "
				   "the logical replication target relation \"%s.%s\"",
				   entry->remoterel.nspname, entry->remoterel.relname));
}

static void
column_context(void *arg)
{
	const ColumnContext *context = arg;

	errcontext("processing remote data for replication target relation "
			   "\"%s.%s\" column \"%s\"",
			   context->remote->nspname, context->remote->relname,
			   context->remote->attnames[context->column]);
}

static Datum
decode_value(Form_pg_attribute attribute, LogicalRepTupleData *data, int column)
{
	StringInfo value = &data->colvalues[column];
	Oid function;
	Oid ioparam;
	Datum datum;

	if (data->colstatus[column] == LOGICALREP_COLUMN_TEXT)
	{
		getTypeInputInfo(attribute->atttypid, &function, &ioparam);
		return OidInputFunctionCall(function, value->data, ioparam, attribute->atttypmod);
	}

	getTypeBinaryInputInfo(attribute->atttypid, &function, &ioparam);
	datum = OidReceiveFunctionCall(function, value, ioparam, attribute->atttypmod);
	if (value->cursor != value->len)
		ereport(ERROR, errcode(ERRCODE_INVALID_BINARY_REPRESENTATION),
				errmsg("incorrect binary data format in logical replication "
					   "column %d",
					   column + 1));
	return datum;
}

/* The position in data of a local column's new value; -1 if it has none. */
static int
sent_column(const LogicalRepRelMapEntry *entry, const LogicalRepTupleData *data, int local)
{
	int column = entry->attrmap->attnums[local];

	if (column >= data->ncols)
		ereport(ERROR, errcode(ERRCODE_PROTOCOL_VIOLATION),
				errmsg_internal("logical replication row has only %d columns", data->ncols));
	if (column < 0 || data->colstatus[column] == LOGICALREP_COLUMN_UNCHANGED)
		return -1;
	return column;
}

/* Makes a row of the values sent, with nulls for the rest. */
static TupleTableSlot *
decode_row(Change *change, const LogicalRepRelMapEntry *entry, LogicalRepTupleData *data)
{
	TupleDesc desc = RelationGetDescr(entry->localrel);
	TupleTableSlot *row = ExecInitExtraTupleSlot(change->estate, desc, &TTSOpsVirtual);
	ColumnContext context = {.remote = &entry->remoterel};
	ErrorContextCallback callback = {.previous = error_context_stack,
									 .callback = column_context,
									 .arg = &context};

	for (int i = 0; i < desc->natts; i++)
	{
		context.column = sent_column(entry, data, i);
		row->tts_values[i] = (Datum) 0;
		row->tts_isnull[i] = context.column < 0 ||
							 data->colstatus[context.column] == LOGICALREP_COLUMN_NULL;
		if (row->tts_isnull[i])
			continue;

		error_context_stack = &callback;
		row->tts_values[i] = decode_value(TupleDescAttr(desc, i), data, context.column);
		error_context_stack = callback.previous;
	}
	return ExecStoreVirtualTuple(row);
}

/* Gives the columns that an UPDATE did not send the values that they had. */
static void
fill_unchanged(const LogicalRepRelMapEntry *entry, const LogicalRepTupleData *data,
			   TupleTableSlot *row, TupleTableSlot *stored)
{
	for (int i = 0; i < entry->attrmap->maplen; i++)
	{
		if (sent_column(entry, data, i) < 0)
			row->tts_values[i] = slot_getattr(stored, i + 1, &row->tts_isnull[i]);
	}
}

/* Gives the columns that only the subscriber has their defaults. */
static void
fill_defaults(Change *change, TupleTableSlot *row)
{
	Relation rel = change->entry->localrel;
	TupleDesc desc = RelationGetDescr(rel);

	for (int i = 0; i < desc->natts; i++)
	{
		Form_pg_attribute attribute = TupleDescAttr(desc, i);
		Expr *expr;

		if (change->entry->attrmap->attnums[i] >= 0 || attribute->attisdropped ||
			attribute->attgenerated)
			continue;

		expr = (Expr *) build_column_default(rel, i + 1);
		if (expr)
			row->tts_values[i] = ExecEvalExpr(ExecInitExpr(expression_planner(expr), NULL),
											  GetPerTupleExprContext(change->estate),
											  &row->tts_isnull[i]);
	}
}

static TupleTableSlot *
convert_row(Change *change, TupleTableSlot *row, TupleConversionMap *map)
{
	if (!map)
		return row;
	return execute_attr_map_slot(map->attrMap, row,
								 ExecInitExtraTupleSlot(change->estate, map->outdesc,
														&TTSOpsVirtual));
}

/* Finds where a row in the target's layout belongs. */
static Placed
place_row(Change *change, TupleTableSlot *row)
{
	Placed placed = {.leaf = change->root, .row = row};
	Relation partition;

	if (!change->routing)
		return placed;

	placed.leaf = ExecFindPartition(change->modify, change->root, change->routing, row,
									change->estate);

	/* CREATE SUBSCRIPTION looked only at the root, not for foreign tables. */
	partition = placed.leaf->ri_RelationDesc;
	if (partition->rd_rel->relkind != RELKIND_RELATION)
		CheckSubscriptionRelkind(partition->rd_rel->relkind,
								 get_namespace_name(RelationGetNamespace(partition)),
								 RelationGetRelationName(partition));

	placed.row = convert_row(change, row, placed.leaf->ri_RootToPartitionMap);
	return placed;
}

/* The column mapping for a leaf, which must be able to identify rows. */
static LogicalRepRelMapEntry *
identifiable_entry(Change *change, ResultRelInfo *leaf)
{
	LogicalRepRelMapEntry *entry = change->entry;

	if (change->routing)
	{
		TupleConversionMap *map = leaf->ri_RootToPartitionMap;

		entry = logicalrep_partition_open(entry, leaf->ri_RelationDesc, map ? map->attrMap : NULL);
	}
	require_identity(entry);
	return entry;
}

/* Finds and locks the stored row that has this key; NULL if there is none. */
static TupleTableSlot *
lock_row(Change *change, Placed key, const char *to_be)
{
	Relation rel = key.leaf->ri_RelationDesc;
	Oid index = GetRelationIdentityOrPK(rel);
	TupleTableSlot *stored = table_slot_create(rel, &change->estate->es_tupleTable);

	syncpool_table_check_access(RelationGetRelid(rel), ACL_SELECT);
	if (OidIsValid(index) ?
			RelationFindReplTupleByIndex(rel, index, LockTupleExclusive, key.row, stored) :
			RelationFindReplTupleSeq(rel, LockTupleExclusive, key.row, stored))
		return stored;

	elog(DEBUG1,
		 "logical replication did not find row to be %s in replication target "
		 "relation \"%s\"",
		 to_be, RelationGetRelationName(rel));
	return NULL;
}

static void
insert_row(Change *change, TupleTableSlot *row)
{
	Placed placed = place_row(change, row);

	syncpool_table_check_access(RelationGetRelid(placed.leaf->ri_RelationDesc), ACL_INSERT);
	ExecSimpleRelationInsert(placed.leaf, change->estate, placed.row);
}

/* Replaces a locked row in its leaf or, given no new row, deletes it. */
static void
replace_row(Change *change, ResultRelInfo *leaf, TupleTableSlot *stored, TupleTableSlot *row)
{
	EPQState recheck;

	syncpool_table_check_access(RelationGetRelid(leaf->ri_RelationDesc),
								row ? ACL_UPDATE : ACL_DELETE);

	EvalPlanQualInit(&recheck, change->estate, NULL, NIL, -1);
	EvalPlanQualSetSlot(&recheck, row ? row : stored);
	if (row)
		ExecSimpleRelationUpdate(leaf, change->estate, &recheck, stored, row);
	else
		ExecSimpleRelationDelete(leaf, change->estate, &recheck, stored);
	EvalPlanQualEnd(&recheck);
}

static void
apply_insert(Change *change, Oid relid, StringInfo message)
{
	LogicalRepTupleData data;
	TupleTableSlot *row;

	change_begin(change, CMD_INSERT, logicalrep_read_insert(message, &data), relid);
	row = decode_row(change, change->entry, &data);
	fill_defaults(change, row);
	insert_row(change, row);
}

static void
apply_update(Change *change, Oid relid, StringInfo message)
{
	LogicalRepTupleData before;
	LogicalRepTupleData after;
	bool has_before;
	LogicalRepRelMapEntry *entry;
	Placed key;
	TupleTableSlot *stored;
	TupleTableSlot *row;

	change_begin(change, CMD_UPDATE, logicalrep_read_update(message, &has_before, &before, &after),
				 relid);

	/* Column triggers and generated columns go by this set. */
	for (int i = 0; i < change->entry->attrmap->maplen; i++)
	{
		if (sent_column(change->entry, &after, i) >= 0)
			change->rte->updatedCols = bms_add_member(change->rte->updatedCols,
													  i + 1 - FirstLowInvalidHeapAttributeNumber);
	}

	key = place_row(change, decode_row(change, change->entry, has_before ? &before : &after));
	entry = identifiable_entry(change, key.leaf);
	stored = lock_row(change, key, "updated");
	if (!stored)
		return;

	row = has_before ? decode_row(change, entry, &after) : key.row;
	fill_unchanged(entry, &after, row, stored);
	if (!change->routing || ExecPartitionCheck(key.leaf, row, change->estate, false))
	{
		replace_row(change, key.leaf, stored, row);
		return;
	}

	/* The row moves, and must not point into the one that is deleted. */
	row = convert_row(change, row, ExecGetChildToRootMap(key.leaf));
	ExecMaterializeSlot(row);
	replace_row(change, key.leaf, stored, NULL);
	insert_row(change, row);
}

static void
apply_delete(Change *change, Oid relid, StringInfo message)
{
	LogicalRepTupleData data;
	Placed key;
	TupleTableSlot *stored;

	change_begin(change, CMD_DELETE, logicalrep_read_delete(message, &data), relid);
	key = place_row(change, decode_row(change, change->entry, &data));
	(void) identifiable_entry(change, key.leaf);
	stored = lock_row(change, key, "deleted");
	if (stored)
		replace_row(change, key.leaf, stored, NULL);
}

void
syncpool_apply_change(Oid relid, StringInfo message)
{
	int type = pq_getmsgbyte(message);
	Change change;

	SetCurrentStatementStartTimestamp();
	PushActiveSnapshot(GetTransactionSnapshot());

	switch (type)
	{
		case LOGICAL_REP_MSG_INSERT:
			apply_insert(&change, relid, message);
			break;
		case LOGICAL_REP_MSG_UPDATE:
			apply_update(&change, relid, message);
			break;
		case LOGICAL_REP_MSG_DELETE:
			apply_delete(&change, relid, message);
			break;
		default:
			elog(ERROR, "unexpected logical replication message type %d", type);
	}
	change_end(&change);

	PopActiveSnapshot();
	CommandCounterIncrement();
}

#endif /* !SYNCPOOL_HAS_APPLY_DISPATCH */
