/*
 * cutover.c
 *	  Brings a batch's tables up to date, and hands them to the apply worker.
 *
 * For each change to a table that is not READY, the apply worker takes
 * RowExclusiveLock on the table and then reads its state.  It applies the change
 * only if that is SYNCDONE at a position no later than the commit.  So we take
 * ShareLock, and only then read the publisher's flush position: whatever the
 * apply worker has skipped was flushed by then.  We apply exactly the commits
 * before that position, and commit SYNCDONE at it.  The definitions that the
 * fingerprints are compared with are read after that position.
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

#include "apply/applier.h"
#include "base/stop_point.h"
#include "base/xact.h"
#include "compat.h"
#include "sync/cutover.h"
#include "sync/moved.h"
#include "sync/state.h"
#include "target/lock.h"
#include "watch/mark.h"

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

static bool
must_wait_for_applier(void)
{
	return syncpool_applier_is_outdated() && SYNCPOOL_GUARD("new-publications");
}

/* Catches up until one round is short, or rounds get no shorter. */
static void
reduce_lag(SyncpoolCutover *cutover)
{
	long shortest = LONG_MAX;

	for (int stalled = 0;;)
	{
		TimestampTz start = GetCurrentTimestamp();
		XLogRecPtr target = syncpool_wal_position(&syncpool_session.wal);
		long took;

		cutover->round_trip = syncpool_since(start);
		syncpool_catchup_run(&cutover->catchup, target);
		syncpool_subscription_check();

		took = syncpool_since(start) - cutover->round_trip;
		stalled = took < shortest ? 0 : stalled + 1;
		shortest = Min(shortest, took);
		if (took <= cutover->hold / 2 + cutover->round_trip || stalled >= ROUNDS_WITHOUT_GAIN)
			return;
	}
}

/* Stores how far a table that is about to leave has got, so that its slot can move on. */
static void
keep_position(const SyncpoolCatchup *catchup, SyncpoolTable *table)
{
	table->record.position = Max(table->record.position, catchup->position);
	syncpool_table_save(table);
}

/* Puts all tables back.  Without an obstacle, it is their local locks that they wait for. */
static void
give_up(SyncpoolCatchup *catchup, const char *obstacle)
{
	syncpool_xact_begin();
	syncpool_subscription_lock();
	syncpool_foreach_active(table, catchup->batch)
	{
		keep_position(catchup, table);
		syncpool_table_postpone(
			catchup->batch, table, obstacle ? SYNCPOOL_WAITING : SYNCPOOL_LOCKED,
			obstacle ? obstacle : syncpool_lock_obstacle(list_make1_oid(table->relid), ShareLock));
	}
	syncpool_xact_commit();
}

static bool
any_is_catching_up(const SyncpoolBatch *batch)
{
	return syncpool_batch_tables(batch, SYNCPOOL_CATCHING_UP) != NIL;
}

bool
syncpool_cutover_catch_up(SyncpoolCutover *cutover)
{
	SyncpoolCatchup *catchup = &cutover->catchup;
	SyncpoolBatch *batch = catchup->batch;

	MemoryContextReset(cutover->round);
	if (!any_is_catching_up(batch))
		return false;

	LockTimeout = syncpool_batch_lock_timeout(batch);
	syncpool_batch_focus(batch, NULL, SYNCPOOL_PHASE_CATCHING_UP);
	if (cutover->tries == TRIES_BEFORE_GIVING_UP || cutover->overruns == OVERRUNS_BEFORE_GIVING_UP)
	{
		give_up(catchup, cutover->tries == TRIES_BEFORE_GIVING_UP ?
							 NULL :
							 "catch-up to come close enough to the publisher for a cutover");
		return false;
	}

	reduce_lag(cutover);
	if (any_is_catching_up(batch) && must_wait_for_applier())
		give_up(catchup, "the apply worker to restart with the subscription's new options");
	return any_is_catching_up(batch);
}

/*
 * Locks the subscription and as many of the tables as can be had at once.  To
 * get past steady writers we may queue for one table, but only while holding no
 * other lock, so that we cannot be part of a deadlock.
 */
static void
lock_tables(SyncpoolCatchup *catchup, Oid queue_for, long hold)
{
	bool queued = OidIsValid(queue_for) && syncpool_lock_within(queue_for, ShareLock, (int) hold);

	if (!queued)
		syncpool_subscription_lock();
	else if (!syncpool_subscription_try_lock())
		return;
	syncpool_subscription_check();
	if (must_wait_for_applier())
		return;

	syncpool_foreach_in(table, catchup->batch, SYNCPOOL_CATCHING_UP)
	{
		if ((queued && table->relid == queue_for) || !SYNCPOOL_GUARD("cutover-lock") ||
			ConditionalLockRelationOid(table->relid, ShareLock))
		{
			catchup->cutover_locks = lappend_oid(catchup->cutover_locks, table->relid);
			syncpool_table_advance(table, SYNCPOOL_CUTTING_OVER);
		}
	}

	/* This bounds a wait for a row, or in a trigger. */
	if (syncpool_catchup_is_cutting_over(catchup))
		LockTimeout = (int) hold;
	catchup->deadline = (SyncpoolDeadline){syncpool_after(hold), syncpool_catchup_unlock, catchup};
}

/*
 * Returns the position of the cutover, and gives the tables readings from after
 * it.  DDL that commits before that position is in the readings unless it still
 * held its locks in between; *open_ddl has, for each table, words on such DDL.
 */
static XLogRecPtr
read_publisher(SyncpoolCatchup *catchup, List *tables, char ***open_ddl)
{
	SyncpoolConn *conn = syncpool_session.conn;
	const SyncpoolWal *wal = &syncpool_session.wal;
	List *definitions = syncpool_readings_definitions(tables);
	XLogRecPtr position;
	const char *snapshot;

	syncpool_send_by(conn,
					 psprintf("%s; %s; SELECT txid_current_snapshot()",
							  syncpool_wal_position_sql(wal),
							  syncpool_definitions_open_ddl_sql(conn, definitions,
																MySubscription->publications)),
					 &catchup->deadline);
	position = syncpool_wal_position_read(wal);
	*open_ddl = syncpool_definitions_open_ddl_read(conn, definitions);
	snapshot = PQgetvalue(syncpool_conn_expect(conn, "1 t"), 0, 0);
	(void) syncpool_conn_finish(conn, NULL);

	syncpool_wal_make_reachable(wal, position, &catchup->deadline);
	if (syncpool_catchup_is_cutting_over(catchup))
		syncpool_readings_refresh(catchup->batch, tables, snapshot, &catchup->deadline);
	return position;
}

static void
report_rename(void *arg)
{
	const SyncpoolTable *table = arg;

	ereport(ERROR, errcode(ERRCODE_UNDEFINED_OBJECT),
			errmsg("table \"%s.%s\" has been renamed on the publisher", table->source.nspname,
				   table->source.relname),
			errhint("Give it the same name on both servers."));
}

/*
 * May the apply worker, which goes by names, have this table from here on?  If
 * not, the table leaves the cutover.
 */
static bool
is_fit(SyncpoolCatchup *catchup, SyncpoolTable *table, const char *open_ddl)
{
	SyncpoolBatch *batch = catchup->batch;
	const char *reason;

	if (table->state != SYNCPOOL_CUTTING_OVER || !syncpool_table_keeps_name(table))
		return false;

	if ((reason = syncpool_table_compare(table)) != NULL)
		syncpool_table_outdate(batch, table, reason);
	else if (open_ddl && SYNCPOOL_GUARD("open-ddl"))
	{
		keep_position(catchup, table);
		syncpool_table_postpone(
			batch, table, SYNCPOOL_WAITING,
			psprintf("%s, which may be altering table \"%s.%s\" or its publication", open_ddl,
					 table->source.nspname, table->source.relname));
	}
	else if (!OidIsValid(table->reading.source.namesake) && SYNCPOOL_GUARD("fingerprint"))
	{
		MemoryContext caller = MemoryContextSwitchTo(batch->context);
		ErrorData *error = syncpool_attempt_nested(report_rename, table);

		MemoryContextSwitchTo(caller);
		keep_position(catchup, table);
		syncpool_table_fail(table, error);
	}
	else if (!syncpool_moved_suits_applier(table))
	{
		keep_position(catchup, table);
		syncpool_table_postpone(batch, table, SYNCPOOL_WAITING,
								"the apply worker to start a new stream");
	}
	return table->state == SYNCPOOL_CUTTING_OVER;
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
mark_synced(SyncpoolTable *table, XLogRecPtr position)
{
	SyncpoolRecord *record = &table->record;

	if (position < record->position ||
		(position < record->snapshot_lsn && SYNCPOOL_GUARD("publisher-flush")))
		elog(ERROR, "the publisher's WAL position has gone backwards");

	*record = (SyncpoolRecord){
		.subid = record->subid,
		.relid = record->relid,
		.state = record->state,
		.source_bytes = record->source_bytes,
		.source_oid = record->source_oid, /* for syncpool.check_switchover() */
		.publisher_id = syncpool_session.publisher_id,
		.timeline = syncpool_session.timeline,
		.position = position,
		.rows_copied = record->rows_copied,
		.bytes_copied = record->bytes_copied,
		.attempts = record->attempts,
		.needs_analyze = syncpool_auto_analyze && record->rows_held > 0,
	};
	syncpool_table_advance(table, SYNCPOOL_SYNCED);
	syncpool_mark_exact(record->subid, record->relid, &table->reading.source);
}

/* Commits SYNCDONE for the tables that are fit, which releases all locks. */
static void
hand_over(SyncpoolCatchup *catchup, List *tables, char **open_ddl, XLogRecPtr position)
{
	List *synced = NIL;
	int64 rows = 0;

	foreach_ptr(SyncpoolTable, table, tables)
	{
		if (!is_fit(catchup, table, open_ddl[foreach_current_index(table)]))
			continue;
		mark_synced(table, position);
		synced = lappend(synced, table);
		rows += table->record.rows_copied;
	}

	foreach_ptr(SyncpoolTable, table, synced)
		uncache_state(table->relid);
	SYNCPOOL_STOP_POINT("before-cutover-commit", NULL);
	syncpool_catchup_commit(catchup);
	catchup->cutover_locks = NIL;
	if (synced == NIL)
		return;

	syncpool_member_report_synced(list_length(synced), rows);
	logicalrep_worker_wakeup(syncpool_session.subid, InvalidOid);
	SYNCPOOL_STOP_POINT("after-cutover-commit", NULL);
}

/* After a few tries we queue for the lock of one table at a time, and cancel its autovacuum. */
static Oid
table_to_queue_for(const SyncpoolCutover *cutover)
{
	List *tables = syncpool_batch_tables(cutover->catchup.batch, SYNCPOOL_CATCHING_UP);
	Oid relid;

	if (cutover->tries < TRIES_BEFORE_QUEUEING || tables == NIL)
		return InvalidOid;

	relid = ((SyncpoolTable *) list_nth(tables, cutover->tries % list_length(tables)))->relid;
	syncpool_xact_begin();
	(void) syncpool_lock_out_vacuum(list_make1_oid(relid));
	syncpool_xact_commit();
	return relid;
}

void
syncpool_cutover_try(SyncpoolCutover *cutover)
{
	SyncpoolCatchup *catchup = &cutover->catchup;
	Oid queue_for;
	List *tables;
	char **open_ddl;
	XLogRecPtr position;

	SYNCPOOL_STOP_POINT("before-cutover", NULL);
	queue_for = table_to_queue_for(cutover);
	syncpool_catchup_begin(catchup);
	lock_tables(catchup, queue_for, cutover->hold + HOLD_ROUND_TRIPS * cutover->round_trip);
	if (!syncpool_catchup_is_cutting_over(catchup))
	{
		/* Not catch-up's commit, which would wait for the subscription's lock. */
		syncpool_xact_commit();
		catchup->in_xact = false;
		cutover->tries++;
		return;
	}

	tables = syncpool_batch_tables(catchup->batch, SYNCPOOL_CUTTING_OVER);
	position = read_publisher(catchup, tables, &open_ddl);
	syncpool_catchup_run(catchup, position);
	if (syncpool_catchup_is_cutting_over(catchup))
	{
		hand_over(catchup, tables, open_ddl, position);
		cutover->tries++;
		return;
	}

	cutover->overruns += cutover->hold == cutover->longest_hold;
	cutover->hold = Min(cutover->hold * 2, cutover->longest_hold);
}

void
syncpool_cutover_init(SyncpoolCutover *cutover, SyncpoolBatch *batch)
{
	const SyncpoolItem *item = &batch->tables[0].assigned->item;

	/* Well under deadlock_timeout, and somewhat less so once we have had to wait. */
	long longest_hold = Max(DeadlockTimeout / (item->postponed > item->locked_out ? 2 : 4), 1);

	*cutover = (SyncpoolCutover){
		.round = AllocSetContextCreate(batch->context, "syncpool round", ALLOCSET_DEFAULT_SIZES),
		.hold = Min(HOLD_MS, longest_hold),
		.longest_hold = longest_hold,
	};
	syncpool_moved_begin_catchup(batch);
	syncpool_catchup_init(&cutover->catchup, batch);
	MemoryContextSwitchTo(cutover->round);
}

void
syncpool_cutover_end(SyncpoolCutover *cutover)
{
	const SyncpoolCatchup *catchup = &cutover->catchup;

	MemoryContextSwitchTo(catchup->batch->context);
	elog(DEBUG1, "catch-up applied %lld changes and discarded %lld that the copy had",
		 (long long) catchup->applied, (long long) catchup->discarded);
}
