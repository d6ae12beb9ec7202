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

#include "access/genam.h"
#include "access/htup_details.h"
#include "access/table.h"
#include "postmaster/bgworker.h"
#include "storage/proc.h"
#include "utils/builtins.h"
#include "utils/snapmgr.h"

#include "catalog/records.h"
#include "compat.h"
#include "check/check.h"

/* One large table can be split among workers, so any number of tables counts. */
static bool
has_work(const SyncpoolCheck *check)
{
	ListCell *cell;

	foreach(cell, check->tables)
	{
		if (((SyncpoolCheckedTable *) lfirst(cell))->to_copy)
			return true;
	}
	return false;
}

static int
workers_wanted(const SyncpoolCheck *check)
{
	if (!has_work(check))
		return 0;
	if (!check->watched->pooled)
		return max_sync_workers_per_subscription;
	return Min(max_sync_workers_per_subscription, syncpool_max_workers);
}

/* Given the limit, and how much of it is not to be had by the sync's workers. */
static void
require_room(SyncpoolCheck *check, const char *what, const char *setting, bool on_publisher,
			 int limit, int taken)
{
	const char *server = on_publisher ? "publisher" : "subscriber";
	int wanted = workers_wanted(check);
	int room = limit - taken;

	if (room >= wanted)
		return;

	syncpool_check_report(check, room > 0 ? SYNCPOOL_SPOILS : SYNCPOOL_STOPS, InvalidOid,
						  room > 0 ?
							  psprintf("the %s has %s for only %d of %d sync workers (%s is %d)",
									   server, what, room, wanted, setting, limit) :
							  psprintf("the %s has too few %s (%s is %d)", server, what, setting,
									   limit),
						  psprintf("Raise %s on the %s to at least %d, and restart it.", setting,
								   server, taken + wanted));
}

static bool
is_ours(const SyncpoolCheck *check, const char *name)
{
	/* The other prefix is that of core's table synchronization workers. */
	char *prefix = psprintf("pg_%u_", check->sub->oid);

	return syncpool_slot_key(check->sub->oid, name) >= 0 ||
		   strncmp(name, prefix, strlen(prefix)) == 0 ||
		   strcmp(name, SYNCPOOL_CHECK_APPLICATION) == 0;
}

/* Counts the names that a query returns, but for those of our workers. */
static int
count_others(SyncpoolCheck *check, const char *sql)
{
	PGresult *result = syncpool_conn_query(check->conn, sql, "* T");
	int count = 0;

	for (int row = 0; row < PQntuples(result); row++)
		count += !is_ours(check, PQgetvalue(result, row, 0));
	return count;
}

void
syncpool_check_publisher_capacity(SyncpoolCheck *check)
{
	char *slot = quote_literal_cstr(check->sub->slotname ? check->sub->slotname : "");
	PGresult *limits = syncpool_conn_query(
		check->conn,
		"SELECT current_setting('max_replication_slots'),"
		" current_setting('max_wal_senders'),"
		" current_setting('max_connections'),"
		" CASE WHEN current_setting('is_superuser') = 'on' THEN 0"
		"  ELSE current_setting('superuser_reserved_connections')::int END"
		" + coalesce((SELECT current_setting('reserved_connections')::int FROM pg_roles"
		"  WHERE rolname = 'pg_use_reserved_connections' AND NOT pg_has_role(oid, 'USAGE')), 0)",
		"1 iiii");

	/* The apply worker has a slot and a sender, or is going to. */
	int slots = 1 + count_others(check, psprintf("SELECT slot_name"
												 " FROM pg_replication_slots"
												 " WHERE slot_name <> %s",
												 slot));
	int senders = 1 + count_others(check, psprintf("SELECT application_name"
												   " FROM pg_stat_replication WHERE NOT EXISTS"
												   " (SELECT FROM pg_replication_slots"
												   "  WHERE slot_name = %s AND active_pid = pid)",
												   slot));

	/* backend_type would be simpler, but few roles may see it. */
	int sessions = count_others(check, "SELECT application_name FROM pg_stat_activity"
									   " WHERE datid IS NOT NULL AND usesysid IS NOT NULL"
									   " AND coalesce(backend_type = 'client backend', true)"
									   " AND pid NOT IN (SELECT pid FROM pg_stat_replication)");

	require_room(check, "replication slots", "max_replication_slots", true,
				 (int) syncpool_result_int(limits, 0, 0), slots);
	require_room(check, "WAL senders", "max_wal_senders", true,
				 (int) syncpool_result_int(limits, 0, 1), senders);
	if (check->watched->pooled)
		require_room(check, "connections", "max_connections", true,
					 (int) syncpool_result_int(limits, 0, 2),
					 sessions + (int) syncpool_result_int(limits, 0, 3));
}

/* An origin takes up room only from its first use on. */
static bool
origin_takes_room(const SyncpoolCheck *check, RepOriginId id, const char *name)
{
	if (is_ours(check, name))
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
	Relation rel = table_open(ReplicationOriginRelationId, AccessShareLock);
	SysScanDesc scan = systable_beginscan(rel, InvalidOid, false, GetActiveSnapshot(), 0, NULL);
	int count = 0;
	HeapTuple tuple;

	while ((tuple = systable_getnext(scan)) != NULL)
	{
		Form_pg_replication_origin origin = (Form_pg_replication_origin) GETSTRUCT(tuple);

		count += origin_takes_room(check, origin->roident, text_to_cstring(&origin->roname));
	}
	systable_endscan(scan);
	table_close(rel, AccessShareLock);
	return count;
}

/* Leaves out those that come and go: parallel queries', and any sync's. */
static int
worker_processes_taken(const SyncpoolCheck *check)
{
	const SyncpoolWatched *sub = check->watched;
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
	int count = check->watched->apply_pid == 0;
	List *subids = NIL;
	Relation rel = table_open(SubscriptionRelationId, AccessShareLock);
	SysScanDesc scan = systable_beginscan(rel, InvalidOid, false, GetActiveSnapshot(), 0, NULL);
	HeapTuple tuple;
	ListCell *cell;

	while ((tuple = systable_getnext(scan)) != NULL)
		subids = lappend_oid(subids, ((Form_pg_subscription) GETSTRUCT(tuple))->oid);
	systable_endscan(scan);
	table_close(rel, AccessShareLock);

	LWLockAcquire(LogicalRepWorkerLock, LW_SHARED);
	foreach(cell, subids)
		count += logicalrep_worker_find(lfirst_oid(cell), InvalidOid, true) != NULL;
	LWLockRelease(LogicalRepWorkerLock);
	return count;
}

static void
check_apply_worker_room(SyncpoolCheck *check)
{
	int taken = apply_workers_taken(check);

	/* Core's sync workers come out of this limit too; ours do not. */
	if (!check->watched->pooled)
		require_room(check, "logical replication workers", "max_logical_replication_workers", false,
					 max_logical_replication_workers, taken);
	else if (taken > max_logical_replication_workers)
		syncpool_check_report(check, SYNCPOOL_STOPS, InvalidOid,
							  psprintf("the apply worker cannot start "
									   "(max_logical_replication_workers is %d)",
									   max_logical_replication_workers),
							  psprintf("Raise max_logical_replication_workers on the subscriber "
									   "to at least %d, and restart it.",
									   taken));
}

void
syncpool_check_local_capacity(SyncpoolCheck *check)
{
	if (has_work(check) && check->watched->pooled && syncpool_max_workers == 0)
		syncpool_check_report(check, SYNCPOOL_STOPS, InvalidOid,
							  "the pool has no workers (syncpool.max_workers is 0)",
							  "Raise syncpool.max_workers on the subscriber, and restart it.");
	if (has_work(check) && max_sync_workers_per_subscription == 0)
		syncpool_check_report(check, SYNCPOOL_STOPS, InvalidOid,
							  "the subscription may use no workers "
							  "(max_sync_workers_per_subscription is 0)",
							  "Raise max_sync_workers_per_subscription on the subscriber, and "
							  "reload it.");

	check_apply_worker_room(check);
	require_room(check, "background worker slots", "max_worker_processes", false,
				 max_worker_processes, worker_processes_taken(check));
	require_room(check, "replication origins", SYNCPOOL_ORIGINS_SETTING, false,
				 syncpool_max_origins, origins_taken(check));
}
