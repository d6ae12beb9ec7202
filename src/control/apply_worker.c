/*
 * apply_worker.c
 *	  Adapts the apply worker of a pooled subscription.
 *
 * The apply worker starts synchronization workers while it has fewer than
 * max_sync_workers_per_subscription.  We set that to zero for its process
 * alone, in a way that a reload does not undo.  It still makes SYNCDONE tables
 * READY.
 */
#include "postgres.h"

#include "access/xact.h"
#include "storage/lmgr.h"
#include "utils/snapmgr.h"

#include "base/stop_point.h"
#include "compat.h"
#include "control/hooks.h"
#include "pool/member.h"
#include "pool/request.h"
#include "server/applier.h"
#include "control/handover.h"

static bool
has_synced_tables(void)
{
	ListCell *cell;

	foreach(cell, GetSubscriptionRelations(MySubscription->oid, true))
	{
		if (((SubscriptionRelState *) lfirst(cell))->state == SUBREL_STATE_SYNCDONE)
			return true;
	}
	return false;
}

/* Returns whether it may meet tables that the pool has synced, as it can after a handover too. */
static bool
start_up(void)
{
	bool pooled;

	SYNCPOOL_STOP_POINT("before-announce", NULL);

	/* Minor releases before November 2025 have not taken this themselves. */
	LockSharedObject(SubscriptionRelationId, MySubscription->oid, 0, AccessShareLock);
	syncpool_lock_choice(AccessShareLock);
	PushActiveSnapshot(GetTransactionSnapshot());
	syncpool_applier_announce();
	pooled = syncpool_is_pooled(MySubscription->oid);
	if (pooled)
	{
		bool has_work = syncpool_has_work(MySubscription->oid);

		SetConfigOption("max_sync_workers_per_subscription", "0", PGC_SIGHUP, PGC_S_OVERRIDE);
		syncpool_request(MySubscription->oid, has_work ? SYNCPOOL_REQUEST_WORK : 0);
	}
	PopActiveSnapshot();
	return pooled || has_synced_tables();
}

/* Between the publisher's transactions, the worker writes to this catalog for nothing else. */
static bool
is_making_tables_ready(void)
{
	LOCKTAG tag;

	SET_LOCKTAG_RELATION(tag, MyDatabaseId, SubscriptionRelRelationId);
	return !in_remote_transaction && LockHeldByMe(&tag, RowExclusiveLock, false);
}

/*
 * A READY table gets whatever the stream brings, so the stream must never again
 * start before the cutover.  The slot does not ensure that: it can go back when
 * the publisher restarts.  Nor does the origin, which skipped changes have not
 * moved.  So this commit moves it to where the worker has got.
 */
static void
commit_position(void)
{
	if (SYNCPOOL_GUARD("ready-position"))
		replorigin_session_origin_lsn = Max(replorigin_session_origin_lsn,
											MyLogicalRepWorker->last_lsn);
}

/*
 * The first commit with MySubscription set is that of the transaction in which
 * the worker has locked and read its subscription.
 */
static void
at_transaction_event(XactEvent event, void *arg)
{
	static bool started = false;
	static bool follows_pool = false;

	if (event != XACT_EVENT_PRE_COMMIT || MySubscription == NULL || MyLogicalRepWorker == NULL ||
		syncpool_me != NULL || !syncpool_is_leader_apply_worker(MyLogicalRepWorker))
		return;

	if (!started)
	{
		started = true;
		follows_pool = start_up();
	}
	else if (follows_pool && is_making_tables_ready())
		commit_position();
}

void
syncpool_apply_worker_install(void)
{
	RegisterXactCallback(at_transaction_event, NULL);
}
