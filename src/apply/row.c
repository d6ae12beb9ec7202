/*
 * row.c
 *	  Applying a replicated row change with our own code.
 *
 * That is needed for tables without a key, and for all of catch-up on PostgreSQL
 * 15, which does not export apply_dispatch().  The errors raised here are worded as
 * core's are, so that a table fails in the same way whichever code has it.
 */
#include "postgres.h"

#include "access/sysattr.h"
#include "access/tableam.h"
#include "access/xact.h"
#include "commands/trigger.h"
#include "executor/execPartition.h"
#include "executor/executor.h"
#include "libpq/pqformat.h"
#include "optimizer/optimizer.h"
#include "rewrite/rewriteHandler.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"

#include "apply/keyless.h"
#include "apply/missed.h"
#include "apply/row.h"
#include "compat.h"
#include "server/route.h"
#include "target/table.h"

/* The executor's state for one message. */
typedef struct Change
{
	LogicalRepRelMapEntry *entry;
	SyncpoolRouter router;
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

bool
syncpool_row_is_keyless(const LogicalRepRelMapEntry *entry)
{
	return entry->remoterel.replident == REPLICA_IDENTITY_FULL &&
		   (!entry->updatable || !OidIsValid(GetRelationIdentityOrPK(entry->localrel)));
}

static void
require_identity(const LogicalRepRelMapEntry *entry)
{
	if (entry->updatable || syncpool_row_is_keyless(entry))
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
	TupleTableSlot *row = ExecInitExtraTupleSlot(change->router.estate, desc, &TTSOpsVirtual);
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
											  GetPerTupleExprContext(change->router.estate),
											  &row->tts_isnull[i]);
	}
}

static TupleTableSlot *
convert_row(Change *change, TupleTableSlot *row, TupleConversionMap *map)
{
	if (!map)
		return row;
	return execute_attr_map_slot(map->attrMap, row,
								 ExecInitExtraTupleSlot(change->router.estate, map->outdesc,
														&TTSOpsVirtual));
}

/* Finds where a row in the target's layout belongs. */
static Placed
place_row(Change *change, TupleTableSlot *row)
{
	Placed placed = {.leaf = change->router.target, .row = row};
	Relation partition;

	if (!change->router.routing)
		return placed;

	placed.leaf = ExecFindPartition(change->router.modify, change->router.target,
									change->router.routing, row, change->router.estate);

	/* CREATE SUBSCRIPTION looked only at the root, not for foreign tables. */
	partition = placed.leaf->ri_RelationDesc;
	if (partition->rd_rel->relkind != RELKIND_RELATION)
		CheckSubscriptionRelkind(partition->rd_rel->relkind,
								 get_namespace_name(RelationGetNamespace(partition)),
								 RelationGetRelationName(partition));

	placed.row = convert_row(change, row,
							 ExecGetRootToChildMap(placed.leaf, change->router.estate));
	return placed;
}

/* The column mapping for a leaf. */
static LogicalRepRelMapEntry *
entry_of(Change *change, ResultRelInfo *leaf)
{
	TupleConversionMap *map;

	if (!change->router.routing)
		return change->entry;
	map = ExecGetRootToChildMap(leaf, change->router.estate);
	return logicalrep_partition_open(change->entry, leaf->ri_RelationDesc,
									 map ? map->attrMap : NULL);
}

/*
 * Finds and locks the stored row that has this key.  If there is none, reports that
 * and returns NULL.  "row" is what an UPDATE has sent to replace it, or NULL.
 */
static TupleTableSlot *
lock_row(Change *change, Placed key, TupleTableSlot *row)
{
	LogicalRepRelMapEntry *entry = entry_of(change, key.leaf);
	Relation rel = key.leaf->ri_RelationDesc;
	TupleTableSlot *stored = table_slot_create(rel, &change->router.estate->es_tupleTable);

	require_identity(entry);
	syncpool_table_check_access(RelationGetRelid(rel), ACL_SELECT);
	if (syncpool_row_is_keyless(entry) ?
			syncpool_keyless_lock(entry, key.row, stored) :
			RelationFindReplTupleByIndex(rel, GetRelationIdentityOrPK(rel), LockTupleExclusive,
										 key.row, stored))
	{
		syncpool_report_other_origin(change->router.estate, key.leaf, key.row, stored, row);
		return stored;
	}
	syncpool_missed_report(change->router.estate, key.leaf, key.row, row);
	return NULL;
}

static void
note_written(Change *change, ResultRelInfo *leaf, TupleTableSlot *row)
{
	if (syncpool_keyless_tracks(change->entry->remoterel.remoteid))
		syncpool_keyless_note(entry_of(change, leaf), row);
}

static void
insert_row(Change *change, TupleTableSlot *row)
{
	Placed placed = place_row(change, row);

	syncpool_table_check_access(RelationGetRelid(placed.leaf->ri_RelationDesc), ACL_INSERT);
	InitConflictIndexes(placed.leaf);
	ExecSimpleRelationInsert(placed.leaf, change->router.estate, placed.row);
	note_written(change, placed.leaf, placed.row);
}

/* Replaces a locked row in its leaf or, given no new row, deletes it. */
static void
replace_row(Change *change, ResultRelInfo *leaf, TupleTableSlot *stored, TupleTableSlot *row)
{
	EPQState recheck;

	syncpool_table_check_access(RelationGetRelid(leaf->ri_RelationDesc),
								row ? ACL_UPDATE : ACL_DELETE);

	syncpool_recheck_init(&recheck, change->router.estate);
	EvalPlanQualSetSlot(&recheck, row ? row : stored);
	if (row)
	{
		InitConflictIndexes(leaf);
		ExecSimpleRelationUpdate(leaf, change->router.estate, &recheck, stored, row);
		note_written(change, leaf, row);
	}
	else
		ExecSimpleRelationDelete(leaf, change->router.estate, &recheck, stored);
	EvalPlanQualEnd(&recheck);
}

static void
apply_insert(Change *change, StringInfo message)
{
	LogicalRepTupleData data;
	TupleTableSlot *row;

	(void) logicalrep_read_insert(message, &data);
	row = decode_row(change, change->entry, &data);
	fill_defaults(change, row);
	insert_row(change, row);
}

static void
apply_update(Change *change, StringInfo message)
{
	LogicalRepTupleData before;
	LogicalRepTupleData after;
	bool has_before;
	LogicalRepRelMapEntry *entry;
	Placed key;
	TupleTableSlot *stored;
	TupleTableSlot *row;

	(void) logicalrep_read_update(message, &has_before, &before, &after);

	/* Column triggers and generated columns go by this set. */
	for (int i = 0; i < change->entry->attrmap->maplen; i++)
	{
		if (sent_column(change->entry, &after, i) >= 0)
			syncpool_updated_columns(change->router.estate) =
				bms_add_member(syncpool_updated_columns(change->router.estate),
							   i + 1 - FirstLowInvalidHeapAttributeNumber);
	}

	key = place_row(change, decode_row(change, change->entry, has_before ? &before : &after));
	entry = entry_of(change, key.leaf);
	row = has_before ? decode_row(change, entry, &after) : key.row;
	if ((stored = lock_row(change, key, row)) == NULL)
		return;

	fill_unchanged(entry, &after, row, stored);
	if (!change->router.routing || ExecPartitionCheck(key.leaf, row, change->router.estate, false))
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
apply_delete(Change *change, StringInfo message)
{
	LogicalRepTupleData data;
	Placed key;
	TupleTableSlot *stored;

	(void) logicalrep_read_delete(message, &data);
	key = place_row(change, decode_row(change, change->entry, &data));
	if ((stored = lock_row(change, key, NULL)) != NULL)
		replace_row(change, key.leaf, stored, NULL);
}

void
syncpool_row_apply(LogicalRepRelMapEntry *entry, StringInfo message)
{
	int type = pq_getmsgbyte(message);
	bool as_table_owner = !syncpool_sub_run_as_owner(MySubscription);
	Change change = {.entry = entry};
	UserContext user;

	SetCurrentStatementStartTimestamp();
	PushActiveSnapshot(GetTransactionSnapshot());
	if (as_table_owner)
		SwitchToUntrustedUser(entry->localrel->rd_rel->relowner, &user);

	/* Routing opens the indexes of the partitions that it finds. */
	syncpool_router_begin(&change.router, entry->localrel);
	if (change.router.routing == NULL)
		ExecOpenIndices(change.router.target, false);
	AfterTriggerBeginQuery();

	if (type == LOGICAL_REP_MSG_INSERT)
		apply_insert(&change, message);
	else if (type == LOGICAL_REP_MSG_UPDATE)
		apply_update(&change, message);
	else
		apply_delete(&change, message);

	AfterTriggerEndQuery(change.router.estate);
	syncpool_router_end(&change.router);
	if (as_table_owner)
		RestoreUserContext(&user);
	PopActiveSnapshot();
	CommandCounterIncrement();
}
