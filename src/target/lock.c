/*
 * lock.c
 *	  Locking local tables.
 *
 * The pool asks for its locks without waiting wherever it holds others.  A
 * waiter of ours could close a cycle in which the deadlock detector picks an
 * application's transaction as the victim.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "storage/lmgr.h"
#include "storage/proc.h"
#include "storage/procarray.h"
#include "utils/lsyscache.h"

#include "base/xact.h"
#include "compat.h"
#include "target/lock.h"
#include "target/table.h"

void
syncpool_unlock_all(List *relids, LOCKMODE mode)
{
	foreach_oid(relid, relids)
		UnlockRelationOid(relid, mode);
}

bool
syncpool_lock_all(List *relids, LOCKMODE mode)
{
	foreach_oid(relid, relids)
	{
		if (!ConditionalLockRelationOid(relid, mode))
		{
			for (int i = 0; i < foreach_current_index(relid); i++)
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
	foreach_oid(relid, relids)
	{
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
