/*
 * table.c
 *	  Locking and looking at local tables.
 *
 * The pool asks for its locks without waiting wherever it holds others.  A
 * waiter of ours could close a cycle in which the deadlock detector picks an
 * application's transaction as the victim.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/table.h"
#include "access/tableam.h"
#include "catalog/namespace.h"
#include "catalog/partition.h"
#include "catalog/pg_inherits.h"
#include "catalog/pg_publication.h"
#include "commands/prepare.h"
#include "commands/sequence.h"
#include "commands/trigger.h"
#include "storage/bufmgr.h"
#include "storage/lmgr.h"
#include "storage/proc.h"
#include "storage/procarray.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/portal.h"
#include "utils/rls.h"
#include "utils/snapmgr.h"
#include "utils/syscache.h"

#include "base/stop_point.h"
#include "base/xact.h"
#include "compat.h"
#include "target/table.h"

List *
syncpool_table_tree(Oid relid, LOCKMODE mode)
{
	if (mode != NoLock)
		LockRelationOid(relid, mode);
	if (get_rel_relkind(relid) != RELKIND_PARTITIONED_TABLE)
		return list_make1_oid(relid);
	return find_all_inheritors(relid, mode, NULL);
}

List *
syncpool_table_leaves(List *tree)
{
	List *leaves = NIL;
	ListCell *cell;

	foreach(cell, tree)
	{
		if (get_rel_relkind(lfirst_oid(cell)) == RELKIND_RELATION)
			leaves = lappend_oid(leaves, lfirst_oid(cell));
	}
	return leaves;
}

void
syncpool_unlock_all(List *relids, LOCKMODE mode)
{
	ListCell *cell;

	foreach(cell, relids)
		UnlockRelationOid(lfirst_oid(cell), mode);
}

bool
syncpool_lock_all(List *relids, LOCKMODE mode)
{
	ListCell *cell;

	foreach(cell, relids)
	{
		if (!ConditionalLockRelationOid(lfirst_oid(cell), mode))
		{
			for (int i = 0; i < foreach_current_index(cell); i++)
				UnlockRelationOid(list_nth_oid(relids, i), mode);
			return false;
		}
	}
	return true;
}

List *
syncpool_lock_tree(Oid relid, LOCKMODE mode)
{
	List *tree;

	if (!ConditionalLockRelationOid(relid, mode))
		return NIL;
	tree = syncpool_table_tree(relid, NoLock);
	if (!syncpool_lock_all(tree, mode))
		tree = NIL;
	UnlockRelationOid(relid, mode);
	return tree;
}

static bool
is_on_relation(const LockInstanceData *lock)
{
	return lock->locktag.locktag_type == LOCKTAG_RELATION &&
		   lock->locktag.locktag_field1 == MyDatabaseId;
}

typedef struct LockRequest
{
	Oid relid;
	LOCKMODE mode;
} LockRequest;

static void
take_lock(void *arg)
{
	LockRequest *request = arg;

	LockRelationOid(request->relid, request->mode);
}

bool
syncpool_lock_within(Oid relid, LOCKMODE mode, int milliseconds)
{
	LockRequest request = {relid, mode};
	int usual_timeout = LockTimeout;
	ErrorData *error;

	if (ConditionalLockRelationOid(relid, mode))
		return true;

	LockTimeout = Max(milliseconds, 1);
	error = syncpool_attempt_nested(take_lock, &request);
	LockTimeout = usual_timeout;

	if (error && error->sqlerrcode != ERRCODE_LOCK_NOT_AVAILABLE &&
		error->sqlerrcode != ERRCODE_T_R_DEADLOCK_DETECTED)
		ReThrowError(error);
	return error == NULL;
}

static bool
is_held_by_autovacuum(Oid relid)
{
	LockData *locks = GetLockStatusData();

	for (int i = 0; i < locks->nelements; i++)
	{
		const LockInstanceData *lock = &locks->locks[i];
		const PGPROC *holder;

		if (is_on_relation(lock) && lock->locktag.locktag_field2 == relid &&
			(lock->holdMask & LOCKBIT_ON(ShareUpdateExclusiveLock)) &&
			(holder = BackendPidGetProc(lock->pid)) != NULL &&
			(holder->statusFlags & PROC_IS_AUTOVACUUM))
			return true;
	}
	return false;
}

bool
syncpool_lock_out_vacuum(List *relids)
{
	ListCell *cell;

	foreach(cell, relids)
	{
		Oid relid = lfirst_oid(cell);

		if (!ConditionalLockRelationOid(relid, ShareUpdateExclusiveLock) &&
			!syncpool_lock_within(relid, ShareUpdateExclusiveLock,
								  is_held_by_autovacuum(relid) ? 2 * DeadlockTimeout : 1))
			return false;
	}
	return true;
}

bool
syncpool_lock_is_wanted(Oid relid, LOCKMODE mode)
{
	LOCKTAG tag;

	SET_LOCKTAG_RELATION(tag, MyDatabaseId, relid);
	return LockHasWaiters(&tag, mode, false);
}

char *
syncpool_lock_obstacle(List *relids, LOCKMODE mode)
{
	LockData *locks = GetLockStatusData();
	const char *name = get_rel_name(linitial_oid(relids));

	for (int i = 0; i < locks->nelements; i++)
	{
		const LockInstanceData *lock = &locks->locks[i];

		if (!is_on_relation(lock) || lock->pid == MyProcPid ||
			!list_member_oid(relids, lock->locktag.locktag_field2))
			continue;

		for (LOCKMODE held = AccessShareLock; held <= MaxLockMode; held++)
		{
			if ((lock->holdMask & LOCKBIT_ON(held)) && DoLockModesConflict(held, mode))
				return psprintf("a local lock on \"%s\" (%s, held by %s)",
								get_rel_name(lock->locktag.locktag_field2),
								GetLockmodeName(DEFAULT_LOCKMETHOD, held),
								lock->pid ? psprintf("pid %d", lock->pid) :
											"a prepared transaction");
		}
	}
	return psprintf("a local lock on \"%s\"", name ? name : "a dropped table");
}

static bool
any_in_tree(List *tree, bool (*test)(Relation))
{
	bool found = false;
	ListCell *cell;

	foreach(cell, tree)
	{
		/* A partition can have gone before we got its lock. */
		Relation rel = try_table_open(lfirst_oid(cell), AccessShareLock);

		if (rel == NULL)
			continue;
		found = test(rel);
		table_close(rel, AccessShareLock);
		if (found)
			break;
	}
	return found;
}

static bool
has_rows(Relation rel)
{
	TupleTableSlot *slot;
	TableScanDesc scan;
	Snapshot snapshot;
	bool found;

	if (rel->rd_rel->relkind != RELKIND_RELATION)
		return rel->rd_rel->relkind != RELKIND_PARTITIONED_TABLE;
	if (RelationGetNumberOfBlocks(rel) == 0)
		return false;

	snapshot = RegisterSnapshot(GetLatestSnapshot());
	slot = table_slot_create(rel, NULL);
	scan = table_beginscan(rel, snapshot, 0, NULL);
	found = table_scan_getnextslot(scan, ForwardScanDirection, slot);
	table_endscan(scan);
	ExecDropSingleTupleTableSlot(slot);
	UnregisterSnapshot(snapshot);
	return found;
}

bool
syncpool_tree_is_empty(List *tree)
{
	return !any_in_tree(tree, has_rows);
}

static bool
fires_triggers(Relation rel)
{
	for (int i = 0; rel->trigdesc && i < rel->trigdesc->numtriggers; i++)
	{
		char enabled = rel->trigdesc->triggers[i].tgenabled;

		if (enabled == TRIGGER_FIRES_ALWAYS || enabled == TRIGGER_FIRES_ON_REPLICA)
			return true;
	}
	return false;
}

bool
syncpool_tree_fires_triggers(List *tree)
{
	return any_in_tree(tree, fires_triggers);
}

static bool
is_published(Relation rel)
{
	PublicationDesc publications;

	RelationBuildPublicationDesc(rel, &publications);
	return publications.pubactions.pubinsert || publications.pubactions.pubdelete ||
		   publications.pubactions.pubtruncate;
}

bool
syncpool_tree_is_published(List *tree)
{
	return any_in_tree(tree, is_published);
}

static bool
lacks_unique_key(Relation rel)
{
	ListCell *cell;

	foreach(cell, RelationGetIndexList(rel))
	{
		HeapTuple tuple = SearchSysCache1(INDEXRELID, ObjectIdGetDatum(lfirst_oid(cell)));
		bool unique = HeapTupleIsValid(tuple) && ((Form_pg_index) GETSTRUCT(tuple))->indisunique;

		if (HeapTupleIsValid(tuple))
			ReleaseSysCache(tuple);
		if (unique)
			return false;
	}
	return rel->rd_rel->relkind == RELKIND_RELATION;
}

bool
syncpool_tree_has_unique_key(List *tree)
{
	return !any_in_tree(tree, lacks_unique_key);
}

Oid
syncpool_tree_other_feeder(List *tree, Oid subid)
{
	Oid root = linitial_oid(tree);
	Relation catalog = table_open(SubscriptionRelRelationId, AccessShareLock);
	Oid feeder = InvalidOid;
	ListCell *cell;

	if (get_rel_relispartition(root))
		tree = list_concat_copy(tree, get_partition_ancestors(root));

	foreach(cell, tree)
	{
		ScanKeyData key;
		SysScanDesc scan;
		HeapTuple tuple;

		ScanKeyInit(&key, Anum_pg_subscription_rel_srrelid, BTEqualStrategyNumber, F_OIDEQ,
					ObjectIdGetDatum(lfirst_oid(cell)));
		scan = systable_beginscan(catalog, SubscriptionRelSrrelidSrsubidIndexId, true, NULL, 1,
								  &key);
		while ((tuple = systable_getnext(scan)) != NULL)
		{
			Form_pg_subscription_rel row = (Form_pg_subscription_rel) GETSTRUCT(tuple);

			if (row->srsubid != subid || row->srrelid != root)
				feeder = row->srsubid;
		}
		systable_endscan(scan);
	}
	table_close(catalog, AccessShareLock);
	return feeder;
}

void
syncpool_table_check_access(Oid relid, int acl_mode)
{
	AclResult result = pg_class_aclcheck(relid, GetUserId(), acl_mode);

	if (result != ACLCHECK_OK)
		aclcheck_error(result, OBJECT_TABLE, get_rel_name(relid));

	/* Neither the copy nor catch-up applies policies. */
	if (check_enable_rls(relid, InvalidOid, false) == RLS_ENABLED)
		ereport(
			ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
			errmsg(
				"user \"%s\" cannot replicate into relation with row-level security enabled: \"%s\"",
				GetUserNameFromId(GetUserId(), true), get_rel_name(relid)));
}

void
syncpool_scope_enter(SyncpoolScope *scope)
{
	GetUserIdAndSecContext(&scope->userid, &scope->security_context);
	scope->guc_level = NewGUCNestLevel();
}

void
syncpool_scope_leave(const SyncpoolScope *scope, bool thoroughly)
{
	if (!SYNCPOOL_GUARD("session-reset"))
	{
		AtEOXact_GUC(true, scope->guc_level);
		return;
	}
	AtEOXact_GUC(false, scope->guc_level);
	SetUserIdAndSecContext(scope->userid, scope->security_context);
	if (thoroughly)
		syncpool_session_state_discard();
}

/* What DISCARD ALL would remove, less the settings and the cached plans. */
void
syncpool_session_state_discard(void)
{
	PortalHashTableDeleteAll();
	DropAllPreparedStatements();
	LockReleaseAll(USER_LOCKMETHOD, true);
	ResetTempTableNamespace();
	ResetSequenceCaches();
}
