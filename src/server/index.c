/*
 * index.c
 *	  Building a local table's indexes after its rows are loaded.
 *
 * REINDEX and CREATE INDEX lock the table against writers.  The apply worker
 * takes a writer's lock even on a table whose changes it skips, so that would
 * stop all replication.  We lock the indexes instead: every real writer, and
 * VACUUM, opens them for writing, and the apply worker does not.
 */
#include "postgres.h"

#include "access/amapi.h"
#include "access/genam.h"
#include "access/htup_details.h"
#include "access/table.h"
#include "access/xact.h"
#include "catalog/indexing.h"
#include "storage/lmgr.h"
#include "storage/predicate.h"
#include "utils/inval.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/syscache.h"
#include "utils/timestamp.h"

#include "base/wait.h"
#include "compat.h"
#include "server/index.h"
#include "target/lock.h"
#include "target/scope.h"
#include "target/table.h"

/* How long readers, the apply worker among them, may queue behind a seizure. */
#define SEIZE_MS 50

static HeapTuple
index_row(Oid indexid)
{
	HeapTuple tuple = SearchSysCacheCopy1(INDEXRELID, ObjectIdGetDatum(indexid));

	if (!HeapTupleIsValid(tuple))
		elog(ERROR, "cache lookup failed for index %u", indexid);
	return tuple;
}

List *
syncpool_indexes_deferrable(List *tree)
{
	List *indexes = NIL;
	ListCell *leaf;
	ListCell *cell;

	foreach(leaf, syncpool_table_leaves(tree))
	{
		Relation rel = table_open(lfirst_oid(leaf), NoLock);

		foreach(cell, RelationGetIndexList(rel))
		{
			Form_pg_index index = (Form_pg_index) GETSTRUCT(index_row(lfirst_oid(cell)));

			/* A build would check a deferrable constraint; a replica does not. */
			if (index->indisvalid && index->indisready && index->indimmediate)
				indexes = lappend_oid(indexes, index->indexrelid);
		}
		table_close(rel, NoLock);
	}
	return indexes;
}

void
syncpool_index_set_usable(Oid indexid, bool usable)
{
	Relation catalog = table_open(IndexRelationId, RowExclusiveLock);
	HeapTuple tuple = index_row(indexid);
	Form_pg_index index = (Form_pg_index) GETSTRUCT(tuple);

	index->indisvalid = index->indisready = usable;
	CatalogTupleUpdate(catalog, &tuple->t_self, tuple);
	CacheInvalidateRelcacheByRelid(index->indrelid);
	table_close(catalog, RowExclusiveLock);
	CommandCounterIncrement();
}

bool
syncpool_index_needs_table_lock(Oid indexid)
{
	return ((Form_pg_index) GETSTRUCT(index_row(indexid)))->indisexclusion ||
		   get_rel_persistence(indexid) != RELPERSISTENCE_PERMANENT;
}

/*
 * As the table's owner from the start: merely preparing an index's expressions
 * can call that owner's functions.
 */
static void
build(Relation heap, Relation index)
{
	SyncpoolScope scope;
	IndexInfo *info;

	syncpool_scope_enter(&scope);
	SetUserIdAndSecContext(heap->rd_rel->relowner,
						   scope.security_context | SECURITY_RESTRICTED_OPERATION);
	RestrictSearchPath();
	info = BuildIndexInfo(index);

	/*
	 * index_build() also updates the table's statistics in place, for which it
	 * wants a lock that only one process can hold.
	 */
	if (CheckRelationLockedByMe(heap, ShareUpdateExclusiveLock, true))
		index_build(heap, index, info, true, false);
	else
		(void) index->rd_indam->ambuild(heap, index, info);
	syncpool_scope_leave(&scope, false);
}

void
syncpool_index_rebuild(Oid indexid)
{
	MemoryContext caller = CurrentMemoryContext;
	Relation heap = table_open(IndexGetRelation(indexid, false), RowExclusiveLock);
	Relation index = index_open(indexid, ShareLock);

	TransferPredicateLocksToHeapRelation(index);
	RelationSetNewRelfilenumber(index, index->rd_rel->relpersistence);

	PG_TRY();
	{
		build(heap, index);
	}
	PG_CATCH();
	{
		ErrorData *error;

		/* The user did not create an index; they broke a constraint. */
		MemoryContextSwitchTo(caller);
		error = CopyErrorData();
		FlushErrorState();
		if (error->sqlerrcode == ERRCODE_UNIQUE_VIOLATION)
			error->message = psprintf("duplicate key value violates unique constraint \"%s\"",
									  RelationGetRelationName(index));
		else if (error->sqlerrcode == ERRCODE_EXCLUSION_VIOLATION)
			error->message = psprintf("conflicting key value violates exclusion constraint \"%s\"",
									  RelationGetRelationName(index));
		ReThrowError(error);
	}
	PG_END_TRY();

	index_close(index, NoLock);
	table_close(heap, NoLock);
	syncpool_index_set_usable(indexid, true);
}

bool
syncpool_indexes_seize(List *indexes)
{
	TimestampTz deadline = syncpool_after(SEIZE_MS);
	List *seized = NIL;
	ListCell *cell;

	foreach(cell, indexes)
	{
		Oid indexid = lfirst_oid(cell);

		/*
		 * Before 17, a writer who waits for our ShareLock defeats every
		 * conditional request, and only a real one goes ahead of it.
		 */
		while (!ConditionalLockRelationOid(indexid, AccessExclusiveLock) &&
			   !(syncpool_lock_is_wanted(indexid, ShareLock) &&
				 syncpool_lock_within(indexid, AccessExclusiveLock, 1)))
		{
			if (syncpool_until(deadline) == 0)
			{
				syncpool_unlock_all(seized, AccessExclusiveLock);
				list_free(seized);
				return false;
			}
			syncpool_sleep(SYNCPOOL_WAIT_LOCK, 1);
		}
		seized = lappend_oid(seized, indexid);
	}
	list_free(seized);
	return true;
}
