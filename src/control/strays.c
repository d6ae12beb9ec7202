/*
 * strays.c
 *	  Notes the tables that local sessions write to while a database is closed.
 *
 * The program closes a subscriber with a connection limit of 0, which does not
 * stop a superuser.  A table that it has found equal stays so only if nothing but
 * replication writes to it, so it has to know.
 *
 * A transaction's locks tell what it has written, by whatever command, trigger
 * or partition.  The note commits with it.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/relation.h"
#include "access/xact.h"
#include "catalog/pg_database.h"
#include "miscadmin.h"
#include "postmaster/bgworker.h"
#include "replication/logicalworker.h"
#include "storage/lock.h"
#include "utils/guc.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"
#include "utils/syscache.h"

#include "catalog/records.h"
#include "catalog/writes.h"
#include "compat.h"
#include "control/handover.h"
#include "control/hooks.h"

static bool
database_is_closed(void)
{
	HeapTuple tuple = SearchSysCache1(DATABASEOID, ObjectIdGetDatum(MyDatabaseId));
	bool closed = false;

	if (HeapTupleIsValid(tuple))
	{
		closed = ((Form_pg_database) GETSTRUCT(tuple))->datconnlimit == 0;
		ReleaseSysCache(tuple);
	}
	return closed;
}

/* Replication, maintenance, the pool, or a session of the program. */
static bool
is_expected_writer(void)
{
	const char *writer = GetConfigOption("syncpool_migration.writer", true, false);

	if (MyBackendType == B_AUTOVAC_WORKER || IsLogicalWorker())
		return true;
	if (MyBgworkerEntry && strcmp(MyBgworkerEntry->bgw_library_name, "pg_syncpool") == 0)
		return true;
	return writer && strcmp(writer, "on") == 0 && superuser_arg(GetSessionUserId());
}

/* Without the lock for writing, only a new file changes a table's rows. */
static bool
was_written(Oid relid, LOCKMASK held)
{
	Relation rel;
	bool written;

	if (relid < FirstNormalObjectId ||
		!(held & (LOCKBIT_ON(RowExclusiveLock) | LOCKBIT_ON(AccessExclusiveLock))) ||
		(rel = try_relation_open(relid, NoLock)) == NULL)
		return false;
	written = rel->rd_rel->relkind == RELKIND_RELATION &&
			  rel->rd_rel->relpersistence != RELPERSISTENCE_TEMP &&
			  ((held & LOCKBIT_ON(RowExclusiveLock)) ||
			   rel->rd_firstRelfilelocatorSubid != InvalidSubTransactionId);
	relation_close(rel, NoLock);
	return written;
}

static void
note_writes(Oid subid)
{
	const LockData *locks = GetLockStatusData();

	for (const LockInstanceData *lock = locks->locks; lock < locks->locks + locks->nelements;
		 lock++)
	{
		if (lock->pid == MyProcPid && lock->locktag.locktag_type == LOCKTAG_RELATION &&
			was_written(lock->locktag.locktag_field2, lock->holdMask))
			syncpool_write_record_add(subid, lock->locktag.locktag_field2);
	}
}

static void
before_commit(XactEvent event, void *arg)
{
	List *subscriptions;

	if ((event != XACT_EVENT_PRE_COMMIT && event != XACT_EVENT_PRE_PREPARE) ||
		!TransactionIdIsValid(GetTopTransactionIdIfAny()) || !OidIsValid(MyDatabaseId) ||
		!database_is_closed() || is_expected_writer())
		return;

	CommandCounterIncrement();
	PushActiveSnapshot(GetTransactionSnapshot());
	subscriptions = syncpool_catalog_is_current() ? syncpool_database_subscriptions() : NIL;
	if (subscriptions != NIL)
		note_writes(linitial_oid(subscriptions));
	PopActiveSnapshot();
}

void
syncpool_strays_install(void)
{
	RegisterXactCallback(before_commit, NULL);
}
