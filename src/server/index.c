/*
 * index.c
 *	  Building a table's index on other storage.
 *
 * The result must be the one that inserting the rows into the table would have
 * had in a replication worker, and so must a failure.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/table.h"
#include "access/tableam.h"
#include "access/xact.h"
#include "access/xloginsert.h"
#include "catalog/dependency.h"
#include "catalog/pg_am.h"
#include "executor/executor.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "storage/bufmgr.h"
#include "storage/lmgr.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/syscache.h"

#include "base/xact.h"
#include "compat.h"
#include "server/btree.h"
#include "server/gin.h"
#include "server/index.h"
#include "server/presort.h"
#include "server/wal_writer.h"
#include "target/scope.h"

#define LEAST_MEMORY_KB 1024

/* Beyond this, a second write of an index costs more than an fsync. */
#define MOST_UNSYNCED_HEAP_BLOCKS (8 * 1024 * 1024 / BLCKSZ)

typedef struct Build
{
	Oid original;
	Oid storage;
	const char *name;
	bool presort;
	bool row_by_row;

	Relation heap;
	IndexInfo *info;
	EState *estate;
	SyncpoolIndexSource source;
	dsm_segment *segment; /* of a sort in parts */
	bool log_later;
} Build;

/* The table access method's callback takes no argument of ours. */
static Build *current;

/* Makes the catalog entries and the empty file.  The copy backs no constraint. */
static Oid
create_copy(Relation heap, Relation original, const IndexInfo *info, const char *name)
{
	Oid indexid = RelationGetRelid(original);
	HeapTuple class = SearchSysCacheCopy1(RELOID, ObjectIdGetDatum(indexid));
	Datum *class_options = palloc(info->ii_NumIndexAttrs * sizeof(Datum));
	IndexInfo plain = *info;
	List *names = NIL;
	ObjectAddress copy;
	ObjectAddress referenced;
	oidvector *classes;
	Datum options;
	bool isnull;

	for (int i = 0; i < info->ii_NumIndexAttrs; i++)
	{
		names = lappend(names,
						pstrdup(NameStr(TupleDescAttr(RelationGetDescr(original), i)->attname)));
		class_options[i] = get_attoptions(indexid, (int16) (i + 1));
	}
	classes = (oidvector *) PG_DETOAST_DATUM_COPY(
		SysCacheGetAttr(INDEXRELID, original->rd_indextuple, Anum_pg_index_indclass, &isnull));
	options = SysCacheGetAttr(RELOID, class, Anum_pg_class_reloptions, &isnull);
	plain.ii_ExclusionOps = NULL;

	ObjectAddressSet(copy, RelationRelationId,
					 syncpool_index_create(heap, name, &plain, names, original, classes->values,
										   class_options, isnull ? (Datum) 0 : options));
	ObjectAddressSet(referenced, RelationRelationId, indexid);
	recordDependencyOn(&copy, &referenced, DEPENDENCY_AUTO);
	CommandCounterIncrement();
	return copy.objectId;
}

static void
insert_entry(Relation index, ItemPointer tid, Datum *values, bool *nulls, bool alive, void *arg)
{
	Build *build = arg;
	IndexInfo *info = build->info;

	(void) index_insert(index, values, nulls, tid, build->heap,
						alive && info->ii_Unique && !info->ii_ExclusionOps ? UNIQUE_CHECK_YES :
																			 UNIQUE_CHECK_NO,
						false, info);
	if (alive && info->ii_ExclusionOps)
		check_exclusion_constraint(build->heap, index, info, tid, values, nulls, build->estate,
								   false);
	ResetPerTupleExprContext(build->estate);
}

static void
build_row_by_row(Build *build, Relation index)
{
	IndexInfo none = *build->info;

	none.ii_Predicate = list_make1(makeBoolConst(false, false));
	index_build(build->heap, index, &none, true, false);
	build->estate = CreateExecutorState();
	(void) table_index_build_scan(build->heap, index, build->info, false, false, insert_entry,
								  build, NULL);
	FreeExecutorState(build->estate);
	index_insert_cleanup(index, build->info);
}

static SyncpoolIndexSource
source_of(const Build *build, Relation index)
{
	/* This scan passes over dead rows, which nobody has seen, and costs less. */
	build->info->ii_Concurrent = true;
	return (SyncpoolIndexSource){build->heap, index, build->info,
								 RelationGetNumberOfBlocks(build->heap),
								 (Size) Max(maintenance_work_mem, LEAST_MEMORY_KB) * 1024};
}

static double
scan_for_build(Relation heap, Relation index, IndexInfo *info, bool allow_sync, bool any_visible,
			   bool progress, BlockNumber first, BlockNumber blocks, IndexBuildCallback callback,
			   void *state, TableScanDesc scan)
{
	Build *build = current;
	double rows;

	/* The heap's own code knows a heap by the address of its methods. */
	heap->rd_tableam = GetHeapamTableAmRoutine();
	rows = index->rd_rel->relam == GIN_AM_OID ?
			   syncpool_gin_scan(&build->source, state) :
			   syncpool_btree_scan(&build->source, build->original, callback, state,
								   &build->segment);

	/* The build now writes its pages.  As unlogged, the index would be given an init fork. */
	if (build->log_later)
		index->rd_rel->relpersistence = '\0';
	syncpool_wal_writer_keep_prompting(true);
	return rows;
}

/* As log_newpage_range(), but all the indexes of this process share one ring of buffers. */
static void
log_pages(Relation index)
{
	static BufferAccessStrategy ring;
	BlockNumber blocks = RelationGetNumberOfBlocks(index);

	if (ring == NULL)
	{
		MemoryContext caller = MemoryContextSwitchTo(TopMemoryContext);

		ring = GetAccessStrategy(BAS_BULKWRITE);
		MemoryContextSwitchTo(caller);
	}
	for (BlockNumber block = 0; block < blocks; block++)
	{
		Buffer buffer = ReadBufferExtended(index, MAIN_FORKNUM, block, RBM_NORMAL, ring);

		LockBuffer(buffer, BUFFER_LOCK_EXCLUSIVE);
		START_CRIT_SECTION();
		MarkBufferDirty(buffer);
		(void) log_newpage_buffer(buffer, true);
		END_CRIT_SECTION();
		UnlockReleaseBuffer(buffer);
		syncpool_wal_writer_prompt();
	}
}

/*
 * Runs the server's build of a B-tree or GIN index with our scan in the place of its own.
 *
 * Before 17, a B-tree build that logs its pages also waits for an fsync, which takes longer
 * than all the rest of a small build.  So we have it write them unlogged, and then log them
 * as a GIN build does.  That leaves each in a dirty buffer: a crash after our commit replays
 * it, unless a checkpoint has written and synced it.  A crash before leaves no index.
 */
static void
build_with_our_scan(Build *build, Relation index)
{
	static TableAmRoutine lent;
	char persistence = index->rd_rel->relpersistence;

	build->log_later = PG_VERSION_NUM < 170000 && index->rd_rel->relam == BTREE_AM_OID &&
					   RelationNeedsWAL(index) && build->source.blocks <= MOST_UNSYNCED_HEAP_BLOCKS;
	if (index->rd_rel->relam == BTREE_AM_OID)
		(void) set_config_option("maintenance_work_mem",
								 psprintf("%d", syncpool_presort_leaves_kb(&build->source)),
								 PGC_USERSET, PGC_S_SESSION, GUC_ACTION_SAVE, true, 0, false);

	/* If the relation's cache entry is rebuilt first, the build merely does without us. */
	lent = *GetHeapamTableAmRoutine();
	lent.index_build_range_scan = scan_for_build;
	current = build;
	build->heap->rd_tableam = &lent;
	PG_TRY();
	{
		index_build(build->heap, index, build->info, true, false);
	}
	PG_FINALLY();
	{
		index->rd_rel->relpersistence = persistence;
		build->heap->rd_tableam = GetHeapamTableAmRoutine();
		current = NULL;
		syncpool_wal_writer_keep_prompting(false);
	}
	PG_END_TRY();
	if (build->log_later)
		log_pages(index);

	/* A small build is over before the timer has fired. */
	syncpool_wal_writer_prompt();
	if (build->segment)
		dsm_detach(build->segment);
}

/*
 * Opens the storage, and does the work as the table's owner from the start: merely
 * preparing an index's expressions can call that owner's functions.
 */
static void
work_as_owner(Build *build, void (*work)(Build *, Relation original))
{
	Relation original = index_open(build->original, AccessShareLock);
	SyncpoolScope scope;

	build->heap = table_open(build->storage, ShareLock);
	syncpool_scope_enter(&scope);
	SetUserIdAndSecContext(build->heap->rd_rel->relowner,
						   scope.security_context | SECURITY_RESTRICTED_OPERATION);
	RestrictSearchPath();

	/* A deferrable constraint is checked by a trigger, which a replica does not fire. */
	build->info = BuildIndexInfo(original);
	if (!original->rd_index->indimmediate)
	{
		build->info->ii_Unique = false;
		build->info->ii_ExclusionOps = NULL;
	}
	work(build, original);

	syncpool_scope_leave(&scope, false);
	table_close(build->heap, NoLock);
	index_close(original, NoLock);
}

static void
create_and_build(Build *build, Relation original)
{
	Relation index = index_open(create_copy(build->heap, original, build->info, build->name),
								NoLock);

	if (build->presort && !build->row_by_row)
		build->source = source_of(build, index);

	if (build->row_by_row)
		build_row_by_row(build, index);
	else if (build->presort &&
			 (index->rd_rel->relam == BTREE_AM_OID || index->rd_rel->relam == GIN_AM_OID))
		build_with_our_scan(build, index);
	else
		index_build(build->heap, index, build->info, true, false);
	index_close(index, NoLock);
}

static void
attempt_build(void *build)
{
	work_as_owner(build, create_and_build);
}

/* The builder's index is not committed, but sorts just as the original does. */
static void
help_with_sort(Build *build, Relation original)
{
	build->source = source_of(build, original);
	syncpool_btree_help(&build->source, build->segment);
}

/* The builder holds both locks, so to wait for them could only be to wait behind its waiters. */
static void
attempt_help(void *sort)
{
	Build build = {0};

	build.segment = syncpool_btree_attach(*(dsm_handle *) sort, &build.storage, &build.original);
	if (build.segment == NULL)
		return;
	if (ConditionalLockRelationOid(build.original, AccessShareLock) &&
		ConditionalLockRelationOid(build.storage, ShareLock))
		work_as_owner(&build, help_with_sort);
	dsm_detach(build.segment);
}

void
syncpool_index_help(dsm_handle sort)
{
	ErrorData *error = syncpool_attempt_nested(attempt_help, &sort);

	if (error && error->sqlerrcode == ERRCODE_QUERY_CANCELED)
		ReThrowError(error);
	if (error)
		ereport(LOG, errmsg("could not help to sort an index: %s", error->message));
}

static char *
replace(char *text, const char *old, const char *new)
{
	const char *found = text ? strstr(text, old) : NULL;

	return found ? psprintf("%.*s%s%s", (int) (found - text), text, new, found + strlen(old)) :
				   text;
}

/* The user did not create an index, and knows nothing of the storage. */
static void
reword(ErrorData *error, const Build *build)
{
	const char *index = get_rel_name(build->original);
	const char *table = get_rel_name(IndexGetRelation(build->original, false));

	if (error->constraint_name && strcmp(error->constraint_name, build->name) == 0)
	{
		if (error->sqlerrcode == ERRCODE_UNIQUE_VIOLATION)
			error->message = psprintf("duplicate key value violates unique constraint \"%s\"",
									  index);
		else if (error->sqlerrcode == ERRCODE_EXCLUSION_VIOLATION)
			error->message = psprintf("conflicting key value violates exclusion constraint \"%s\"",
									  index);
	}
	error->message = replace(replace(error->message, build->name, index),
							 get_rel_name(build->storage), table);
	error->detail = replace(error->detail, get_rel_name(build->storage), table);
}

void
syncpool_index_build(Oid indexid, Oid storage, const char *name, bool presort)
{
	Build build = {.original = indexid, .storage = storage, .name = name, .presort = presort};
	ErrorData *error = syncpool_attempt_nested(attempt_build, &build);

	/* The sort has hit temp_file_limit.  Core's sync would have needed no sort. */
	if (error && error->sqlerrcode == ERRCODE_CONFIGURATION_LIMIT_EXCEEDED)
	{
		ereport(LOG, errmsg("building index \"%s\" row by row: %s", get_rel_name(indexid),
							error->message));
		build.row_by_row = true;
		error = syncpool_attempt_nested(attempt_build, &build);
	}
	if (error)
	{
		reword(error, &build);
		ReThrowError(error);
	}
}
