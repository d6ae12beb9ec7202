/*
 * capacity.c
 *	  Is there room on both servers for the workers that a sync may use?
 *
 * A worker needs a replication slot, a WAL sender and an ordinary connection on
 * the publisher, and an origin and a background worker slot here.  What this
 * subscription's pool workers hold already counts as free, so the answer is the
 * same before and during the sync.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "postmaster/bgworker.h"
#include "storage/proc.h"
#include "utils/builtins.h"
#include "utils/snapmgr.h"

#include "base/system.h"
#include "catalog/records.h"
#include "catalog/workers.h"
#include "check/check.h"
#include "compat.h"
#include "pool/launcher.h"

/* One large table can be split among workers, so any number of tables counts. */
static bool
has_work(const SyncpoolSyncCheck *sync)
{
	foreach_ptr(SyncpoolCheckedTable, table, sync->tables)
	{
		if (table->to_copy)
			return true;
	}
	return false;
}

static int
workers_wanted(const SyncpoolSyncCheck *sync)
{
	if (!has_work(sync))
		return 0;
	if (!sync->check->observed->pooled)
		return max_sync_workers_per_subscription;
	return Min(syncpool_subscription_workers(sync->check->observed->subid), syncpool_max_workers);
}

/* Given the limit, how much of it is not to be had by the sync's workers, and what each takes. */
static void
require_room(const SyncpoolSyncCheck *sync, const char *what, const char *setting,
			 bool on_publisher, int limit, int taken, int each)
{
	const char *server = on_publisher ? "publisher" : "subscriber";
	int wanted = workers_wanted(sync);
	int room = (limit - taken) / each;

	if (room >= wanted)
		return;

	syncpool_check_report(
		sync->check, room > 0 ? SYNCPOOL_WARNING : SYNCPOOL_ERROR, "capacity", InvalidOid,
		room > 0 ? psprintf("the %s has %s for only %d of %d sync workers (%s is %d)", server, what,
							room, wanted, setting, limit) :
				   psprintf("the %s has too few %s (%s is %d)", server, what, setting, limit),
		psprintf("Raise %s on the %s to at least %d, and restart it.", setting, server,
				 taken + wanted * each));
}

char *
syncpool_check_own_names(const SyncpoolCheck *check)
{
	NameData slot;

	/* Our workers' names end in a number.  The other prefix is that of core's. */
	syncpool_slot_name(check->sub->oid, 0, &slot);
	return psprintf("^(%.*s|pg_%u_|(" SYNCPOOL_CHECK_APPLICATION
					"|syncpool keeper|syncpool lookout)$)",
					(int) strlen(NameStr(slot)) - 1, NameStr(slot), check->sub->oid);
}

static int
number_in(const SyncpoolResult *state, const char *column)
{
	int64 number = syncpool_get_int(state, 0, column);

	return (int) Min(Max(number, 0), PG_INT32_MAX / 2);
}

void
syncpool_check_publisher_capacity(const SyncpoolSyncCheck *sync, const SyncpoolResult *state)
{
	bool pooled = sync->check->observed->pooled;
	const SyncpoolConn *conn = sync->check->conn;

	/* One more keeps its slot from expiring.  Behind a pooler each takes a WAL sender. */
	int connections = 1 + conn->expires_slots;

	require_room(sync, "replication slots", "max_replication_slots", true,
				 number_in(state, "max_replication_slots"), number_in(state, "slots"), 1);
	require_room(sync, "WAL senders", "max_wal_senders", true, number_in(state, "max_wal_senders"),
				 number_in(state, "senders"), 1 + (pooled && conn->pooled ? connections : 0));
	if (pooled && !conn->pooled)
		require_room(sync, "connections", "max_connections", true,
					 number_in(state, "max_connections"), number_in(state, "connections"),
					 connections);
}

/* An origin takes up room only from its first use on. */
static bool
origin_takes_room(const SyncpoolCheck *check, RepOriginId id, const char *name)
{
	const char *of_core = psprintf("pg_%u_", check->sub->oid);

	if (syncpool_slot_key(check->sub->oid, name) >= 0 ||
		strncmp(name, of_core, strlen(of_core)) == 0)
		return false;

	if (strncmp(name, "pg_", 3) == 0)
	{
		Subscription *sub = GetSubscription(atooid(name + 3), true);

		if (sub && (sub->enabled || sub->oid == check->sub->oid))
			return true;
	}
	return strncmp(name, "syncpool_", 9) == 0 ||
		   !XLogRecPtrIsInvalid(replorigin_get_progress(id, false));
}

static int
origins_taken(const SyncpoolCheck *check)
{
	int count = 0;

	foreach_ptr(HeapTupleData, tuple,
				syncpool_system_rows(ReplicationOriginRelationId, InvalidOid, 0, 0,
									 GetActiveSnapshot()))

	{
		Form_pg_replication_origin origin = (Form_pg_replication_origin) GETSTRUCT(tuple);

		count += origin_takes_room(check, origin->roident, text_to_cstring(&origin->roname));
	}
	return count;
}

/* Leaves out those that come and go: parallel queries', and any sync's. */
static int
worker_processes_taken(const SyncpoolCheck *check)
{
	const SyncpoolObserved *sub = check->observed;
	int count = (sub->apply_pid == 0) + 1; /* our launcher, whether it runs yet or not */

	for (uint32 i = 0; i < ProcGlobal->allProcCount; i++)
	{
		int pid = ProcGlobal->allProcs[i].pid;
		const char *type = pid != 0 ? GetBackgroundWorkerTypeByPid(pid) : NULL;

		count += type && strcmp(type, "parallel worker") != 0 &&
				 strcmp(type, "syncpool worker") != 0 && strcmp(type, "syncpool launcher") != 0 &&
				 !list_member_int(sub->core_pids, pid);
	}
	return count;
}

static int
apply_workers_taken(const SyncpoolCheck *check)
{
	int count = check->observed->apply_pid == 0;
	List *subscriptions = syncpool_subscriptions();

	LWLockAcquire(LogicalRepWorkerLock, LW_SHARED);
	foreach_ptr(SyncpoolSubInfo, sub, subscriptions)
		count += logicalrep_worker_find(sub->subid, InvalidOid, true) != NULL;
	LWLockRelease(LogicalRepWorkerLock);
	return count;
}

/* Reports if max_logical_replication_workers leaves no room for the subscription. */
static void
check_apply_worker_room(const SyncpoolSyncCheck *sync)
{
	SyncpoolCheck *check = sync->check;
	int taken = apply_workers_taken(check);

	/* Core's sync workers come out of this limit too; ours do not. */
	if (!check->observed->pooled)
		require_room(sync, "logical replication workers", "max_logical_replication_workers", false,
					 max_logical_replication_workers, taken, 1);
	else if (taken > max_logical_replication_workers)
		syncpool_check_report(check, SYNCPOOL_ERROR, "capacity", InvalidOid,
							  psprintf("the apply worker cannot start "
									   "(max_logical_replication_workers is %d)",
									   max_logical_replication_workers),
							  psprintf("Raise max_logical_replication_workers on the subscriber "
									   "to at least %d, and restart it.",
									   taken));
}

void
syncpool_check_local_capacity(const SyncpoolSyncCheck *sync)
{
	SyncpoolCheck *check = sync->check;

	if (has_work(sync) && check->observed->pooled && syncpool_max_workers == 0)
		syncpool_check_report(check, SYNCPOOL_ERROR, "capacity", InvalidOid,
							  "the pool has no workers (syncpool.max_workers is 0)",
							  "Raise syncpool.max_workers on the subscriber, and restart it.");
	if (has_work(sync) && syncpool_subscription_workers(check->observed->subid) == 0)
		syncpool_check_report(check, SYNCPOOL_ERROR, "capacity", InvalidOid,
							  "the subscription may use no workers "
							  "(max_sync_workers_per_subscription is 0)",
							  "Raise max_sync_workers_per_subscription on the subscriber, and "
							  "reload it.");

	check_apply_worker_room(sync);
	require_room(sync, "background worker slots", "max_worker_processes", false,
				 max_worker_processes, worker_processes_taken(check), 1);
	require_room(sync, "replication origins", SYNCPOOL_ORIGINS_SETTING, false, syncpool_max_origins,
				 origins_taken(check), 1);
}
