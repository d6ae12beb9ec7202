/*
 * capacity.c
 *	  Is there room on both servers for the workers that a sync may use?
 *
 * The rule "capacity" counts.  Here is what it needs to know of the subscription.
 */
#include "postgres.h"

#include "catalog/records.h"
#include "catalog/workers.h"
#include "check/check.h"
#include "common/rules.h"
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

static char *
own_names(const SyncpoolCheck *check)
{
	NameData slot;

	/* Our workers' names end in a number.  The other prefix is that of core's. */
	syncpool_slot_name(check->sub->oid, 0, &slot);
	return psprintf("^(%.*s|pg_%u_|(" SYNCPOOL_CHECK_APPLICATION
					"|syncpool keeper|syncpool lookout)$)",
					(int) strlen(NameStr(slot)) - 1, NameStr(slot), check->sub->oid);
}

void
syncpool_check_capacity(const SyncpoolSyncCheck *sync)
{
	SyncpoolCheck *check = sync->check;
	bool pooled = check->observed->pooled;
	bool through_pooler = check->conn->pooled;

	/* One more keeps its slot from expiring.  Behind a pooler each takes a WAL sender. */
	int connections = pooled ? 1 + check->conn->expires_slots : 0;

	/* Core's sync workers count as logical replication workers; ours do not. */
	SyncpoolDemand demand = {.workers = workers_wanted(sync),
							 .senders_each = 1 + (through_pooler ? connections : 0),
							 .connections_each = through_pooler ? 0 : connections,
							 .apply_workers_each = !pooled,
							 .slot = check->sub->slotname,
							 .own_names = own_names(check)};

	syncpool_check_rules(check, "capacity", &demand);
	if (has_work(sync) && pooled && syncpool_max_workers == 0)
		syncpool_check_report(check, SYNCPOOL_ERROR, "capacity", InvalidOid,
							  "the pool has no workers (syncpool.max_workers is 0)",
							  "Raise syncpool.max_workers on the subscriber, and restart it.");
	if (has_work(sync) && syncpool_subscription_workers(check->observed->subid) == 0)
		syncpool_check_report(check, SYNCPOOL_ERROR, "capacity", InvalidOid,
							  "the subscription may use no workers "
							  "(max_sync_workers_per_subscription is 0)",
							  "Raise max_sync_workers_per_subscription on the subscriber, and "
							  "reload it.");
}
