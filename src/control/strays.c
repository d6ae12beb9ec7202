/*
 * strays.c
 *	  Notes the tables that local sessions write to while a database is closed.
 *
 * The program closes a subscriber with a connection limit of 0, which does not
 * stop a superuser, and can be lifted by hand.  A table that it has found equal
 * stays so only if nothing but replication writes to it, so it has to know.
 *
 * A transaction's locks tell what it has written, by whatever command, trigger
 * or partition.  The note commits with it.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/htup_details.h"
#include "access/relation.h"
#include "access/table.h"
#include "access/xact.h"
#include "catalog/pg_publication.h"
#include "commands/comment.h"
#include "commands/trigger.h"
#include "miscadmin.h"
#include "postmaster/bgworker.h"
#include "replication/logicalworker.h"
#include "replication/worker_internal.h"
#include "storage/bufmgr.h"
#include "storage/lock.h"
#include "utils/guc.h"
#include "utils/inval.h"
#include "utils/snapmgr.h"
#include "utils/syscache.h"

#include "catalog/records.h"
#include "catalog/writes.h"
#include "compat.h"
#include "control/handover.h"
#include "control/hooks.h"

static bool closed_is_known = false;
static NameData state_publication;

/* The program updates the database's row of pg_database whenever it closes or opens it. */
static void
forget_closed(Datum arg, int cacheid, uint32 hashvalue)
{
	closed_is_known = false;
}

/* Asks the program's state, which is the comment on a publication; see cli/state.c. */
static bool
database_is_closed(void)
{
	static bool closed;
	Relation publications;
	SysScanDesc scan;
	HeapTuple tuple;

	if (closed_is_known)
		return closed;
	closed = false;
	publications = table_open(PublicationRelationId, AccessShareLock);
	scan = systable_beginscan(publications, InvalidOid, false, NULL, 0, NULL);
	closed_is_known = true;
	while (!closed && HeapTupleIsValid(tuple = systable_getnext(scan)))
	{
		Form_pg_publication publication = (Form_pg_publication) GETSTRUCT(tuple);
		const char *state = GetComment(publication->oid, PublicationRelationId, 0);

		state_publication = publication->pubname;
		closed = state && strstr(state, "pg_syncpool") && strstr(state, "\"fenced\": true");
	}
	systable_endscan(scan);
	table_close(publications, AccessShareLock);
	return closed;
}

/* The migration's subscription, maintenance, the pool, or a session of the program. */
static bool
is_expected_writer(void)
{
	const char *writer = GetConfigOption("syncpool_migration.writer", true, false);

	if (MyBackendType == B_AUTOVAC_WORKER)
		return true;
	if (IsLogicalWorker())
	{
		size_t length = MySubscription ? strlen(MySubscription->name) : 0;

		return length == 0 ||
			   (strncmp(NameStr(state_publication), MySubscription->name, length) == 0 &&
				strcmp(NameStr(state_publication) + length, "_back") == 0);
	}
	if (MyBgworkerEntry && strcmp(MyBgworkerEntry->bgw_library_name, "pg_syncpool") == 0)
		return true;
	return writer && strcmp(writer, "on") == 0 && superuser_arg(GetSessionUserId());
}

/* Whether a trigger of the application's acts on the rows that replication brings. */
static bool
has_replica_trigger(Relation rel)
{
	for (int i = 0; rel->trigdesc && i < rel->trigdesc->numtriggers; i++)
	{
		const Trigger *trigger = &rel->trigdesc->triggers[i];

		if ((trigger->tgenabled == TRIGGER_FIRES_ALWAYS ||
			 trigger->tgenabled == TRIGGER_FIRES_ON_REPLICA) &&
			strncmp(trigger->tgname, "syncpool_", strlen("syncpool_")) != 0)
			return true;
	}
	return false;
}

/*
 * Without the lock for writing, only a new file changes a table's rows, or a trigger
 * that has just been enabled, and may be gone when we next look.
 */
static bool
was_written(Oid relid, LOCKMASK held)
{
	Relation rel;
	bool written;

	if (relid < FirstNormalObjectId ||
		!(held & (LOCKBIT_ON(RowExclusiveLock) | LOCKBIT_ON(ShareRowExclusiveLock) |
				  LOCKBIT_ON(AccessExclusiveLock))) ||
		(rel = try_relation_open(relid, NoLock)) == NULL)
		return false;
	written =
		rel->rd_rel->relkind == RELKIND_RELATION &&
		rel->rd_rel->relpersistence != RELPERSISTENCE_TEMP &&
		((held & LOCKBIT_ON(RowExclusiveLock)) ||
		 rel->rd_firstRelfilelocatorSubid != InvalidSubTransactionId ||
		 (rel->rd_createSubid != InvalidSubTransactionId && RelationGetNumberOfBlocks(rel) > 0) ||
		 has_replica_trigger(rel));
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

	/* database_is_closed() may have been interrupted. */
	if (event == XACT_EVENT_ABORT)
		closed_is_known = false;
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
	CacheRegisterSyscacheCallback(DATABASEOID, forget_closed, 0);
}
