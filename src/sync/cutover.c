/*
 * cutover.c
 *	  Brings a batch's tables up to date, and hands them to the apply worker.
 *
 * For each change to a table that is not READY, the apply worker takes
 * RowExclusiveLock on the table and then reads its state.  It applies the change
 * only if that is SYNCDONE at a position no later than the commit.  So we take
 * ShareLock, and only then read the publisher's flush position: whatever the
 * apply worker has skipped was flushed by then.  We apply exactly the commits
 * before that position, and commit SYNCDONE at it.
 *
 * The apply worker waits for us meanwhile, and so all replication does.  If we
 * cannot finish quickly we let go, catch up, and try again.
 */
#include "postgres.h"

#include "storage/lmgr.h"
#include "storage/proc.h"
#include "storage/sinval.h"
#include "utils/memutils.h"
#include "utils/syscache.h"
#include "utils/timestamp.h"

#include "base/stop_point.h"
#include "base/xact.h"
#include "compat.h"
#include "server/applier.h"
#include "sync/catchup.h"
#include "target/lock.h"

/* The locks are held this long at first, plus a few round trips. */
#define HOLD_MS 50
#define HOLD_ROUND_TRIPS 4

/* Tries in which a table's lock is not to be had, before we queue and give up. */
#define TRIES_BEFORE_QUEUEING 2
#define TRIES_BEFORE_GIVING_UP 6

/* Likewise for tries that outlast the longest hold. */
#define OVERRUNS_BEFORE_GIVING_UP 8

/* A round that takes no less time than the last will get no closer. */
#define ROUNDS_WITHOUT_GAIN 3

static List *
active_relids(const SyncpoolBatch *batch)
{
	List *relids = NIL;

	syncpool_foreach_active(table, batch)
		relids = lappend_oid(relids, table->relid);
	return relids;
}

static bool
must_wait_for_applier(void)
{
	return syncpool_applier_is_outdated() && SYNCPOOL_GUARD("new-publications");
}

/* Catches up until one round is short.  Returns the time of a round trip. */
static long
draw_near(SyncpoolCatchup *catchup, long hold)
{
	long shortest = LONG_MAX;
	long round_trip;

	for (int stalled = 0;;)
	{
		TimestampTz start = GetCurrentTimestamp();
		XLogRecPtr target = syncpool_wal_position(syncpool_session.horizon);
		long took;

		round_trip = syncpool_since(start);
		syncpool_catchup_run(catchup, target);
		syncpool_subscription_check();

		took = syncpool_since(start) - round_trip;
		stalled = took < shortest ? 0 : stalled + 1;
		shortest = Min(shortest, took);
		if (took <= hold / 2 + round_trip || stalled >= ROUNDS_WITHOUT_GAIN)
			return round_trip;
	}
}

/*
 * Locks the subscription and as many of the tables as can be had at once.  To
 * get past steady writers we may queue for one table, but only while holding no
 * other lock, so that we cannot be part of a deadlock.
 */
static void
freeze(SyncpoolCatchup *catchup, List *relids, Oid queue_for, long hold)
{
	bool queued = OidIsValid(queue_for) && syncpool_lock_within(queue_for, ShareLock, (int) hold);
	ListCell *cell;

	if (!queued)
		syncpool_subscription_lock();
	else if (!syncpool_subscription_try_lock())
		return;
	syncpool_subscription_check();
	if (must_wait_for_applier())
		return;

	foreach(cell, relids)
	{
		Oid relid = lfirst_oid(cell);

		if ((queued && relid == queue_for) || !SYNCPOOL_GUARD("cutover-lock") ||
			ConditionalLockRelationOid(relid, ShareLock))
			catchup->frozen = lappend_oid(catchup->frozen, relid);
	}

	/* This bounds a wait for a row, or in a trigger. */
	if (catchup->frozen != NIL)
		LockTimeout = (int) hold;
	catchup->deadline = syncpool_after(hold);
}

/*
 * The apply worker finds SYNCDONE with a snapshot, and then updates the row that
 * it has cached.  Our commit is visible before it invalidates that, so we do it
 * beforehand.  The table's lock keeps the row from being cached again.
 */
static void
uncache_state(Oid relid)
{
	SharedInvalidationMessage message = {
		.cc = {.id = SUBSCRIPTIONRELMAP,
			   .dbId = MyDatabaseId,
			   .hashValue = GetSysCacheHashValue2(SUBSCRIPTIONRELMAP, ObjectIdGetDatum(relid),
												  ObjectIdGetDatum(syncpool_session.subid))}};

	if (SYNCPOOL_GUARD("uncache-state"))
		SendSharedInvalidMessages(&message, 1);
}

static void
mark_synced(SyncpoolCatchup *catchup, XLogRecPtr position)
{
	List *synced = NIL;
	int64 rows = 0;
	ListCell *cell;

	syncpool_foreach_active(table, catchup->batch)
	{
		SyncpoolRecord *record = &table->record;

		if (!list_member_oid(catchup->frozen, table->relid) ||
			(SYNCPOOL_GUARD("renamed") && !syncpool_table_keeps_name(table)))
			continue;
		if (position < record->position ||
			(position < record->snapshot_lsn && SYNCPOOL_GUARD("publisher-flush")))
			elog(ERROR, "the publisher's WAL position has gone backwards");

		*record = (SyncpoolRecord){
			.subid = record->subid,
			.relid = record->relid,
			.state = SYNCPOOL_SYNCED,
			.source_bytes = record->source_bytes,
			.publisher_id = syncpool_session.publisher_id,
			.timeline = syncpool_session.timeline,
			.position = position,
			.rows_copied = record->rows_copied,
			.bytes_copied = record->bytes_copied,
			.attempts = record->attempts,
			.needs_analyze = syncpool_auto_analyze && record->rows_held > 0,
		};
		syncpool_table_save(table, SUBREL_STATE_FINISHEDCOPY, SUBREL_STATE_SYNCDONE, position);
		synced = lappend(synced, table);
		rows += record->rows_copied;
	}

	foreach(cell, synced)
		uncache_state(((SyncpoolTable *) lfirst(cell))->relid);
	SYNCPOOL_STOP_POINT("before-cutover-commit", NULL);
	syncpool_catchup_commit(catchup);
	catchup->frozen = NIL;

	foreach(cell, synced)
		((SyncpoolTable *) lfirst(cell))->outcome = SYNCPOOL_DONE;
	syncpool_member_report_synced(list_length(synced), rows);
	logicalrep_worker_wakeup(syncpool_session.subid, InvalidOid);
	SYNCPOOL_STOP_POINT("after-cutover-commit", NULL);
}

/* Returns false if we held locks and had to let go. */
static bool
try_cutover(SyncpoolCatchup *catchup, List *relids, Oid queue_for, long hold)
{
	XLogRecPtr position;

	SYNCPOOL_STOP_POINT("before-cutover", NULL);
	if (OidIsValid(queue_for))
	{
		syncpool_xact_begin();
		(void) syncpool_lock_out_vacuum(list_make1_oid(queue_for));
		syncpool_xact_commit();
	}

	syncpool_catchup_begin(catchup);
	freeze(catchup, relids, queue_for, hold);
	if (catchup->frozen == NIL)
	{
		/* Not catch-up's commit, which would wait for the subscription's lock. */
		syncpool_xact_commit();
		catchup->in_xact = false;
		return true;
	}

	position = syncpool_wal_position_by(syncpool_session.horizon, catchup->deadline,
										syncpool_catchup_thaw, catchup);
	syncpool_catchup_run(catchup, position);
	if (catchup->frozen == NIL)
		return false;

	mark_synced(catchup, position);
	return true;
}

/* Keeps how far the tables have got, so that their slot can move on. */
static void
give_up(SyncpoolCatchup *catchup, const char *obstacle)
{
	syncpool_xact_begin();
	syncpool_subscription_lock();
	syncpool_foreach_active(table, catchup->batch)
	{
		if (!syncpool_table_keeps_name(table))
			continue;
		table->record.position = Max(table->record.position, catchup->position);
		syncpool_table_save(table, SUBREL_STATE_FINISHEDCOPY, SUBREL_STATE_FINISHEDCOPY,
							InvalidXLogRecPtr);
		syncpool_table_postpone(
			catchup->batch, table, obstacle ? SYNCPOOL_WAITING : SYNCPOOL_LOCKED,
			obstacle ? obstacle : syncpool_lock_obstacle(list_make1_oid(table->relid), ShareLock));
	}
	syncpool_xact_commit();
}

/* Well under deadlock_timeout, and somewhat less so once we have had to wait. */
static long
longest_hold_for(const SyncpoolBatch *batch)
{
	const SyncpoolItem *item = &batch->tables[0].assigned->item;

	return Max(DeadlockTimeout / (item->postponed > item->locked_out ? 2 : 4), 1);
}

void
syncpool_batch_finish(SyncpoolBatch *batch)
{
	long longest_hold = longest_hold_for(batch);
	long hold = Min(HOLD_MS, longest_hold);
	MemoryContext round = AllocSetContextCreate(batch->context, "syncpool round",
												ALLOCSET_DEFAULT_SIZES);
	SyncpoolCatchup catchup;
	int tries = 0;
	int overruns = 0;
	List *relids;

	syncpool_catchup_init(&catchup, batch);
	MemoryContextSwitchTo(round);
	for (; active_relids(batch) != NIL; MemoryContextReset(round))
	{
		long round_trip;

		LockTimeout = syncpool_batch_lock_timeout(batch);

		syncpool_batch_focus(batch, NULL, SYNCPOOL_PHASE_CATCHING_UP);
		if (tries == TRIES_BEFORE_GIVING_UP || overruns == OVERRUNS_BEFORE_GIVING_UP)
		{
			give_up(&catchup, tries == TRIES_BEFORE_GIVING_UP ?
								  NULL :
								  "catch-up to come close enough to the publisher for a cutover");
			break;
		}

		round_trip = draw_near(&catchup, hold);
		if ((relids = active_relids(batch)) == NIL)
			break;
		if (must_wait_for_applier())
		{
			give_up(&catchup, "the apply worker to restart with the subscription's new options");
			break;
		}

		if (try_cutover(&catchup, relids,
						tries < TRIES_BEFORE_QUEUEING ?
							InvalidOid :
							list_nth_oid(relids, tries % list_length(relids)),
						hold + HOLD_ROUND_TRIPS * round_trip))
			tries++;
		else
		{
			overruns += hold == longest_hold;
			hold = Min(hold * 2, longest_hold);
		}
	}

	MemoryContextSwitchTo(batch->context);
	elog(DEBUG1, "catch-up applied %lld changes and discarded %lld that the copy had",
		 (long long) catchup.applied, (long long) catchup.discarded);
}
