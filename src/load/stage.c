/*
 * stage.c
 *	  Private storage in which an empty table is loaded and indexed.
 *
 * The relation that stands in for a leaf or an index is named after the
 * subscription and the original, so the system catalog says which exist.  An
 * index is created and built in one transaction: if it exists, it is finished.
 *
 * Rows are written frozen, so those of a part that fails or is cut off by a
 * crash stay visible.  Before parts are written, we commit where each file ends.
 * If the stage is reopened with those marks still there, the rows beyond them
 * whose xmin is no recorded part's are deleted.
 */
#include "postgres.h"

#include "access/heapam.h"
#include "access/twophase.h"
#include "access/xact.h"
#include "catalog/pg_am.h"
#include "catalog/pg_namespace.h"
#include "common/hashfn.h"
#include "replication/walsender_private.h"
#include "storage/bufmgr.h"
#include "storage/lmgr.h"
#include "storage/proc.h"
#include "storage/procarray.h"
#include "utils/fmgrprotos.h"
#include "utils/inval.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/partcache.h"
#include "utils/snapmgr.h"
#include "utils/syscache.h"
#include "utils/timestamp.h"

#include "base/stop_point.h"
#include "compat.h"
#include "load/stage.h"
#include "server/pages.h"
#include "server/swap.h"
#include "target/table.h"

#define NAME_PREFIX "pg_syncpool_stage_"

/* Rows are told apart by their 32-bit xmin. */
#define OLDEST_STAGE_XIDS INT64CONST(2000000000)

/* At the swap: the leaf and its storage, both TOAST tables and their indexes, two types. */
#define LOCKS_PER_LEAF 8
#define LOCKS_PER_INDEX 2

#define FIELD(kind, member) SYNCPOOL_FIELD(kind, SyncpoolStageRecord, member)

static const SyncpoolField fields[] = {
	FIELD(32, relid), FIELD(BYTE, kind), FIELD(32, object), FIELD(64, first),		 FIELD(64, end),
	FIELD(64, rows),  FIELD(64, bytes),	 FIELD(32, writer), {SYNCPOOL_FIELD_END, 0},
};

static SyncpoolStore store = {"stage_catalog", fields, sizeof(SyncpoolStageRecord)};

static const SyncpoolField key_fields[] = {
	SYNCPOOL_FIELD(32, SyncpoolKeyRecord, relid),
	SYNCPOOL_FIELD(32, SyncpoolKeyRecord, hash),
	SYNCPOOL_FIELD(32, SyncpoolKeyRecord, removals),
	SYNCPOOL_FIELD(TEXT, SyncpoolKeyRecord, key),
	{SYNCPOOL_FIELD_END, 0},
};

SyncpoolStore syncpool_key_store = {"key_catalog", key_fields, sizeof(SyncpoolKeyRecord)};

char *
syncpool_stage_name(Oid subid, Oid original)
{
	/* The suffix keeps one name from being the start of another. */
	return psprintf(NAME_PREFIX "%u_%u_", subid, original);
}

Oid
syncpool_stage_find(Oid subid, Oid original)
{
	return get_relname_relid(syncpool_stage_name(subid, original), PG_CATALOG_NAMESPACE);
}

Oid
syncpool_stage_storage(const SyncpoolStage *stage, Oid leaf)
{
	Oid storage = syncpool_stage_find(stage->subid, leaf);

	if (!OidIsValid(storage))
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("table \"%s\" has no stage", get_rel_name(leaf)),
				errdetail("It was attached, or its stage was dropped, during the copy."),
				errhint("The next attempt starts over."));
	return storage;
}

bool
syncpool_is_stage(Oid relid)
{
	return get_rel_namespace(relid) == PG_CATALOG_NAMESPACE &&
		   strncmp(get_rel_name(relid), NAME_PREFIX, strlen(NAME_PREFIX)) == 0;
}

void
syncpool_stage_lock_tag(LOCKTAG *tag, Oid subid, Oid relid)
{
	SET_LOCKTAG_OBJECT(*tag, MyDatabaseId, SubscriptionRelRelationId, relid, (uint16) subid);
}

List *
syncpool_leaf_indexes(List *leaves)
{
	List *indexes = NIL;

	foreach_oid(leaf, leaves)
	{
		Relation rel = table_open(leaf, NoLock);

		foreach_oid(indexid, RelationGetIndexList(rel))
		{
			HeapTuple tuple = SearchSysCacheCopy1(INDEXRELID, ObjectIdGetDatum(indexid));

			if (HeapTupleIsValid(tuple) && ((Form_pg_index) GETSTRUCT(tuple))->indisready)
				indexes = lappend_oid(indexes, indexid);
		}
		table_close(rel, NoLock);
	}
	return indexes;
}

/* Does a standby send feedback outside a slot?  That has its xmin and catalog_xmin in one. */
static bool
has_feedback_without_slot(void)
{
	for (int i = 0; i < max_wal_senders; i++)
	{
		const PGPROC *sender = BackendPidGetProc(WalSndCtl->walsnds[i].pid);

		if (sender && !OidIsValid(sender->databaseId) && TransactionIdIsValid(sender->xmin))
			return true;
	}
	return false;
}

/*
 * pgoutput sends only published tables.  Other plugins expect to see every table's rows.
 * Of a standby's slots we learn neither plugin nor database, only that its feedback has a
 * catalog_xmin.  Without feedback they are lost at the next pruning of a catalog.
 */
static bool
database_has_other_decoder(void)
{
	bool standbys_decode = PG_VERSION_NUM >= 160000 && XLogLogicalInfoActive();
	bool found = standbys_decode && has_feedback_without_slot();

	LWLockAcquire(ReplicationSlotControlLock, LW_SHARED);
	for (int i = 0; i < max_replication_slots; i++)
	{
		const ReplicationSlot *slot = &ReplicationSlotCtl->replication_slots[i];

		found |= slot->in_use && slot->data.database == MyDatabaseId &&
				 strcmp(NameStr(slot->data.plugin), "pgoutput") != 0;
		found |= slot->in_use && standbys_decode && SlotIsPhysical(slot) &&
				 TransactionIdIsValid(slot->data.catalog_xmin);
	}
	LWLockRelease(ReplicationSlotControlLock);
	return found;
}

/*
 * Triggers must see each row arrive, and so must whoever decodes this server's
 * WAL.  Another subscription would write to the table meanwhile.  The server has no unlogged
 * materialized views.  And the swap must leave half of the server's lock table to others.
 */
bool
syncpool_stage_is_possible(Oid subid, List *tree)
{
	int64 locks = 0;
	bool heaps = true;

	foreach_oid(member, tree)
	{
		Relation rel = table_open(member, NoLock);

		if (rel->rd_rel->relkind != RELKIND_PARTITIONED_TABLE)
		{
			heaps &= rel->rd_rel->relkind == RELKIND_RELATION &&
					 rel->rd_rel->relam == HEAP_TABLE_AM_OID &&
					 rel->rd_rel->relpersistence == RELPERSISTENCE_PERMANENT;
			locks += LOCKS_PER_LEAF + LOCKS_PER_INDEX * list_length(RelationGetIndexList(rel));
		}
		table_close(rel, NoLock);
	}
	return heaps && locks > 0 &&
		   locks <= (int64) max_locks_per_xact * (MaxBackends + max_prepared_xacts) / 2 &&
		   !syncpool_tree_fires_triggers(tree) && !syncpool_tree_is_published(tree) &&
		   !database_has_other_decoder() &&
		   !OidIsValid(syncpool_tree_other_subscription(tree, subid));
}

static void
describe_relation(StringInfo text, Oid relid)
{
	Relation rel = table_open(relid, AccessShareLock);
	TupleDesc desc = RelationGetDescr(rel);
	const TupleConstr *constraints = desc->constr;

	appendStringInfo(text, "%u %u %u %c %s", rel->rd_rel->relowner, rel->rd_rel->relam,
					 rel->rd_rel->reltablespace, rel->rd_rel->relpersistence,
					 nodeToString(RelationGetPartitionQual(rel)));
	for (int i = 0; i < desc->natts; i++)
	{
		Form_pg_attribute column = TupleDescAttr(desc, i);

		appendStringInfo(text, "(%s %u %d %u %d %d %d %d)", NameStr(column->attname),
						 column->atttypid, column->atttypmod, column->attcollation,
						 column->attnotnull, column->attgenerated, column->attidentity,
						 column->attstorage);
	}
	for (int i = 0; constraints && i < constraints->num_defval; i++)
		appendStringInfo(text, "%d%s", constraints->defval[i].adnum, constraints->defval[i].adbin);
	for (int i = 0; constraints && i < constraints->num_check; i++)
		appendStringInfoString(text, constraints->check[i].ccbin);
	table_close(rel, AccessShareLock);
}

/* Of all that decides which rows the leaf takes and how it stores them, and of the storage's file.
 */
static int64
digest(Oid relid, Oid leaf, Oid storage)
{
	Relation rel = table_open(storage, AccessShareLock);
	StringInfoData text;

	initStringInfo(&text);
	appendStringInfo(&text, "%u %u ", storage, rel->rd_rel->relfilenode);
	table_close(rel, AccessShareLock);
	describe_relation(&text, leaf);
	if (relid != leaf)
		describe_relation(&text, relid);
	return (int64) hash_bytes_extended((unsigned char *) text.data, text.len, 0);
}

static SyncpoolStage *
allocate(Oid subid, Oid relid, bool durable, MemoryContext context)
{
	SyncpoolStage *stage = MemoryContextAlloc(context, sizeof(SyncpoolStage));

	*stage = (SyncpoolStage){.context = context,
							 .subid = subid,
							 .relid = relid,
							 .durable = durable,
							 .opened_at = GetCurrentTimestamp()};
	return stage;
}

static void
remember(SyncpoolStage *stage, const SyncpoolStageRecord *record)
{
	MemoryContext caller = MemoryContextSwitchTo(stage->context);

	stage->records = lappend(stage->records,
							 memcpy(palloc(sizeof(*record)), record, sizeof(*record)));
	if (record->kind == SYNCPOOL_STAGE_LEAF)
		stage->leaves = lappend_oid(stage->leaves, record->object);
	stage->removals += record->kind == SYNCPOOL_STAGE_REMOVAL;
	MemoryContextSwitchTo(caller);
}

void
syncpool_stage_record(SyncpoolStage *stage, SyncpoolStageRecord record)
{
	record.relid = stage->relid;
	if (stage->durable)
		syncpool_store_add(&store, stage->subid, &record);
	remember(stage, &record);
}

void
syncpool_stage_reload(SyncpoolStage *stage)
{
	list_free_deep(stage->records);
	stage->records = stage->leaves = NIL;
	stage->removals = 0;
	foreach_ptr(SyncpoolStageRecord, record,
				syncpool_store_rows(&store, stage->subid, stage->relid))
		remember(stage, record);
}

SyncpoolStage *
syncpool_stage_create(Oid subid, List *tree, bool durable, MemoryContext context)
{
	SyncpoolStage *stage = allocate(subid, linitial_oid(tree), durable, context);

	syncpool_stage_record(stage, (SyncpoolStageRecord){
									 .kind = SYNCPOOL_STAGE_BEGUN,
									 .first = (int64) U64FromFullTransactionId(
										 ReadNextFullTransactionId()),
								 });
	foreach_oid(leaf, syncpool_table_leaves(tree))
	{
		Relation rel = table_open(leaf, NoLock);
		Oid storage = syncpool_stage_find(subid, leaf);

		/* The leaf may have been a partition of another table, whose stage is of no use now. */
		if (OidIsValid(storage))
			syncpool_storage_drop(storage);
		storage = syncpool_storage_create(rel, syncpool_stage_name(subid, leaf));
		table_close(rel, NoLock);

		/* Any other stage gets it as it is filled.  Most never need what is half of their cost. */
		if (durable)
			syncpool_storage_add_toast(storage, leaf);
		syncpool_stage_record(stage, (SyncpoolStageRecord){
										 .kind = SYNCPOOL_STAGE_LEAF,
										 .object = leaf,
										 .first = durable ? digest(stage->relid, leaf, storage) : 0,
									 });
	}
	return stage;
}

void
syncpool_stage_drop(SyncpoolStage *stage)
{
	foreach_oid(leaf, stage->leaves)
	{
		Oid storage = syncpool_stage_find(stage->subid, leaf);

		if (OidIsValid(storage))
			syncpool_storage_drop(storage);
	}
	if (!stage->durable)
		return;
	syncpool_store_delete(&store, stage->subid, stage->relid);
	syncpool_store_delete(&syncpool_key_store, stage->subid, stage->relid);
}

/* NULL if there is none.  Waits for helpers of an earlier attempt, which may still commit. */
static SyncpoolStage *
open_durable(Oid subid, Oid relid, MemoryContext context)
{
	SyncpoolStage *stage;
	LOCKTAG tag;

	if (syncpool_store_rows(&store, subid, relid) == NIL)
		return NULL;

	syncpool_stage_lock_tag(&tag, subid, relid);
	(void) LockAcquire(&tag, ExclusiveLock, false, false);
	AcceptInvalidationMessages();
	stage = allocate(subid, relid, true, context);
	syncpool_stage_reload(stage);
	return stage;
}

void
syncpool_stage_discard(Oid subid, Oid relid)
{
	SyncpoolStage *stage = open_durable(subid, relid, CurrentMemoryContext);

	if (stage)
		syncpool_stage_drop(stage);
}

List *
syncpool_staged_tables(Oid subid)
{
	List *relids = NIL;

	foreach_ptr(const SyncpoolStageRecord, record, syncpool_store_rows(&store, subid, InvalidOid))
	{
		if (record->kind == SYNCPOOL_STAGE_BEGUN)
			relids = lappend_oid(relids, record->relid);
	}
	return relids;
}

int
syncpool_stage_count(const SyncpoolStage *stage, char kind)
{
	int count = 0;

	foreach_ptr(SyncpoolStageRecord, record, stage->records)
		count += record->kind == kind;
	return count;
}

int64
syncpool_stage_disk_bytes(Oid subid, Oid relid)
{
	int64 bytes = 0;

	foreach_ptr(const SyncpoolStageRecord, record, syncpool_store_rows(&store, subid, relid))
	{
		Oid storage = record->kind == SYNCPOOL_STAGE_LEAF ?
						  syncpool_stage_find(subid, record->object) :
						  InvalidOid;

		if (!OidIsValid(storage) || !ConditionalLockRelationOid(storage, AccessShareLock))
			continue;
		if (SearchSysCacheExists1(RELOID, ObjectIdGetDatum(storage)))
			bytes += DatumGetInt64(
				DirectFunctionCall1(pg_total_relation_size, ObjectIdGetDatum(storage)));
		UnlockRelationOid(storage, AccessShareLock);
	}
	return bytes;
}

int64
syncpool_stage_rows(const SyncpoolStage *stage, Oid leaf)
{
	int64 rows = 0;

	foreach_ptr(const SyncpoolStageRecord, record, stage->records)
	{
		if (record->kind == SYNCPOOL_STAGE_ROWS && (record->object == leaf || !OidIsValid(leaf)))
			rows += record->rows;
	}
	return rows;
}

int64
syncpool_stage_bytes(const SyncpoolStage *stage)
{
	int64 bytes = 0;

	foreach_ptr(SyncpoolStageRecord, record, stage->records)
		bytes += record->bytes;
	return bytes;
}

void
syncpool_stage_totals(Oid subid, Oid relid, int64 *rows, int64 *bytes)
{
	SyncpoolStage stage = {.records = syncpool_store_rows(&store, subid, relid)};

	*rows = syncpool_stage_rows(&stage, InvalidOid);
	*bytes = syncpool_stage_bytes(&stage);
}

List *
syncpool_stage_writers(const SyncpoolStage *stage)
{
	List *xids = NIL;

	foreach_ptr(const SyncpoolStageRecord, record, stage->records)
	{
		if (record->kind == SYNCPOOL_STAGE_PART && TransactionIdIsValid(record->writer))
			xids = lappend_oid(xids, record->writer);
	}
	return xids;
}

/* Returns its TOAST table, if any. */
static Oid
mark_end(SyncpoolStage *stage, Oid relid)
{
	Relation rel = table_open(relid, ShareUpdateExclusiveLock);
	BlockNumber blocks = RelationGetNumberOfBlocks(rel);
	Oid toast = rel->rd_rel->reltoastrelid;

	/* A vacuum could truncate the file below the mark. */
	LockRelationIdForSession(&rel->rd_lockInfo.lockRelId, ShareUpdateExclusiveLock);
	table_close(rel, NoLock);

	/* An ordinary insert tries the last page first. */
	syncpool_stage_record(stage, (SyncpoolStageRecord){.kind = SYNCPOOL_STAGE_FILLING,
													   .object = relid,
													   .first = blocks > 0 ? blocks - 1 : 0,
													   .writer = GetCurrentTransactionId()});
	return toast;
}

void
syncpool_stage_begin_filling(SyncpoolStage *stage)
{
	foreach_oid(leaf, stage->leaves)
	{
		Oid toast = mark_end(stage, syncpool_stage_storage(stage, leaf));

		if (OidIsValid(toast))
			(void) mark_end(stage, toast);
	}
}

static void
forget_marks(SyncpoolStage *stage)
{
	SyncpoolStageRecord record;
	SyncpoolScan scan;

	syncpool_scan_begin(&scan, &store, stage->subid, stage->relid);
	while (syncpool_scan_next(&scan, &record))
	{
		if (record.kind == SYNCPOOL_STAGE_FILLING)
			syncpool_scan_delete(&scan);
	}
	syncpool_scan_end(&scan, true);
	syncpool_stage_reload(stage);
}

void
syncpool_stage_end_filling(SyncpoolStage *stage)
{
	foreach_ptr(const SyncpoolStageRecord, mark, stage->records)
	{
		if (mark->kind != SYNCPOOL_STAGE_FILLING)
			continue;
		LockRelationOid(mark->object, ShareUpdateExclusiveLock);
		if (get_rel_relkind(mark->object) == RELKIND_TOASTVALUE)
			syncpool_pages_mark_visible(mark->object, (BlockNumber) mark->first);
		UnlockRelationIdForSession(&(LockRelId){mark->object, MyDatabaseId},
								   ShareUpdateExclusiveLock);
	}
	forget_marks(stage);
}

/* Deletes the rows beyond the mark that were written after it, but by no recorded part. */
static void
wipe(const SyncpoolStageRecord *mark, List *writers)
{
	Relation rel = table_open(mark->object, RowExclusiveLock);
	Snapshot snapshot = RegisterSnapshot(GetLatestSnapshot());
	TableScanDesc scan = table_beginscan_strat(rel, snapshot, 0, NULL, true, false);
	BlockNumber blocks = ((HeapScanDesc) scan)->rs_nblocks;
	MemoryContext context = AllocSetContextCreate(CurrentMemoryContext, "syncpool wipe",
												  ALLOCSET_DEFAULT_SIZES);
	uint32 since = ReadNextTransactionId() - mark->writer;
	TransactionId judged = InvalidTransactionId;
	bool uncommitted = false;
	HeapTuple tuple;

	if (mark->first < blocks)
		heap_setscanlimits(scan, (BlockNumber) mark->first, blocks - (BlockNumber) mark->first);
	while (mark->first < blocks && (tuple = heap_getnext(scan, ForwardScanDirection)) != NULL)
	{
		TransactionId xmin = HeapTupleHeaderGetRawXmin(tuple->t_data);
		MemoryContext caller = MemoryContextSwitchTo(context);

		if (xmin != judged)
			uncommitted = xmin - mark->writer < since && !list_member_oid(writers, xmin);
		judged = xmin;
		if (uncommitted)
			simple_heap_delete(rel, &tuple->t_self);
		MemoryContextSwitchTo(caller);
		MemoryContextReset(context);
	}

	MemoryContextDelete(context);
	table_endscan(scan);
	UnregisterSnapshot(snapshot);
	table_close(rel, NoLock);
	CommandCounterIncrement();
}

/* Why the stage cannot be used for the table as it is now, or NULL. */
static const char *
misfit(const SyncpoolStage *stage, List *tree)
{
	List *leaves = syncpool_table_leaves(tree);

	if (list_length(leaves) != list_length(stage->leaves) ||
		list_difference_oid(leaves, stage->leaves) != NIL)
		return "its partitions here have changed";

	foreach_ptr(const SyncpoolStageRecord, record, stage->records)
	{
		Oid storage;

		if (record->kind == SYNCPOOL_STAGE_BEGUN &&
			(int64) U64FromFullTransactionId(ReadNextFullTransactionId()) - record->first >
				OLDEST_STAGE_XIDS)
			return "its stage is too many transactions old";
		if (record->kind != SYNCPOOL_STAGE_LEAF)
			continue;

		if (!OidIsValid(storage = syncpool_stage_find(stage->subid, record->object)))
			return "its stage has been dropped";
		LockRelationOid(storage, AccessShareLock);
		if (digest(stage->relid, record->object, storage) != record->first)
			return "it or its stage has been altered here";
	}
	return NULL;
}

SyncpoolStage *
syncpool_stage_reopen(Oid subid, List *tree, MemoryContext context, const char **why)
{
	SyncpoolStage *stage = open_durable(subid, linitial_oid(tree), context);
	List *writers;

	*why = stage ? misfit(stage, tree) : NULL;
	if (*why)
		syncpool_stage_drop(stage);
	if (stage == NULL || *why)
		return NULL;

	/* Deleting a row deletes its TOAST values, so the TOAST tables come second. */
	writers = syncpool_stage_writers(stage);
	for (int pass = 0; pass < 2 && SYNCPOOL_GUARD("stage-wipe"); pass++)
	{
		foreach_ptr(const SyncpoolStageRecord, mark, stage->records)
		{
			if (mark->kind == SYNCPOOL_STAGE_FILLING &&
				(get_rel_relkind(mark->object) == RELKIND_TOASTVALUE) == (pass == 1))
				wipe(mark, writers);
		}
	}
	forget_marks(stage);
	return stage;
}
