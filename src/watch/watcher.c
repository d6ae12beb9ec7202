/*
 * watcher.c
 *	  A short-lived process that sees to it that ready tables do not diverge in silence.
 *
 * Some commands change what a published table holds and send nothing: a partition
 * is attached, detached or truncated, the table is rewritten or replaced, or it leaves
 * the publication for a while.  They do show in the publisher's catalog.  So each
 * table has a mark of its source (mark.c), and the watcher looks now and then whether
 * the source has changed (look.c).  The apply worker starts it, and so does a reader
 * of the subscription's health.
 *
 * A change only puts the table in doubt: the same may have been done here, or the
 * command may have left the rows alone.  The contents decide.  Missing rows are
 * inserted (fill.c).  Any other difference makes the table failing, since we cannot
 * tell a row that the publisher has lost from one that is meant to be kept here.
 */
#include "postgres.h"

#include "postmaster/bgworker.h"
#include "storage/ipc.h"
#include "storage/lmgr.h"
#include "tcop/tcopprot.h"
#include "utils/memutils.h"
#include "utils/timestamp.h"

#include "apply/applier.h"
#include "apply/watcher_launch.h"
#include "apply/state.h"
#include "base/settings.h"
#include "base/system.h"
#include "base/xact.h"
#include "catalog/records.h"
#include "compat.h"
#include "publisher/wal.h"
#include "verify/table.h"
#include "watch/mark.h"
#include "watch/watch.h"

#define POLL_MS 5

/* For the apply worker to make the same change here, which spares a doubt. */
#define HEAD_START_MS 200

/* For it to make any progress towards a comparison. */
#define STANDSTILL_MS 15000

#define TABLES_PER_COMMIT 50
#define FILL_TRIES 3
#define UNDECIDED_PAUSE_MS 60000

/* Looks, and comparisons that settle nothing, take at most one part in so many of the time. */
#define DUTY 50

PGDLLEXPORT void syncpool_watcher_main(Datum argument);

/* Exits if the subscription is no longer to be watched.  Needs a transaction. */
static void
load_subscription(Oid subid)
{
	MemoryContext caller = MemoryContextSwitchTo(TopMemoryContext);

	if (MySubscription)
		FreeSubscription(MySubscription);
	MySubscription = GetSubscription(subid, true);
	MemoryContextSwitchTo(caller);
	if (MySubscription == NULL || !MySubscription->enabled || !syncpool_is_pooled(subid) ||
		!syncpool_catalog_is_current())
		proc_exit(0);
}

/* Keeps commands out until the commit. */
static void
lock_subscription(void)
{
	LockSharedObject(SubscriptionRelationId, MySubscription->oid, 0, AccessShareLock);
	load_subscription(MySubscription->oid);
}

/*
 * Stores it, unless a command or a cutover has come in between.  The table's lock
 * keeps DROP TABLE from its rows.  Returns false if that is not to be had.
 */
static bool
store(const SyncpoolSighting *sighting)
{
	Oid subid = MySubscription->oid;
	Oid relid = sighting->standing.relid;
	bool current;

	if (!ConditionalLockRelationOid(relid, AccessShareLock))
		return false;
	current = syncpool_state_is_synced(syncpool_rel_state(subid, relid));
	foreach_ptr(SyncpoolWatchRecord, record, sighting->read)
		current = current && syncpool_watch_record_remove(subid, record);
	foreach_ptr(SyncpoolWatchRecord, record, syncpool_watch_records(subid, relid))
		current &= syncpool_watch_is_note(record);
	if (current)
		syncpool_watch_record_add(subid, &sighting->standing);
	return true;
}

/*
 * Waits until the apply worker has passed a position, on a stream that starts at or
 * after another.  Returns false if it is failing, or has not moved for this long.
 */
static bool
await_applier(XLogRecPtr position, XLogRecPtr start_behind, long patience, bool while_moving)
{
	TimestampTz deadline = syncpool_after(patience);
	XLogRecPtr last = InvalidXLogRecPtr;

	for (;;)
	{
		SyncpoolApplyState state;
		SyncpoolStreamStart start;
		bool streaming = syncpool_applier_stream_start(&start);

		syncpool_apply_state_read(MySubscription->oid, &state);
		if (streaming && start.position < start_behind)
			syncpool_applier_request_restart(start_behind);
		else if (streaming && state.applied >= position)
			return true;

		if (while_moving && state.applied > last)
			deadline = syncpool_after(patience);
		last = state.applied;
		if (state.error_at != 0 || syncpool_until(deadline) == 0)
			return false;
		syncpool_sleep(SYNCPOOL_WAIT_SYNC, POLL_MS);

		syncpool_xact_begin();
		load_subscription(MySubscription->oid);
		syncpool_xact_commit();
	}
}

/* The standings of the tables that are in doubt.  *open is set if any table is not exact. */
static List *
doubts_of(Oid subid, bool *open)
{
	List *doubts = NIL;

	*open = false;
	foreach_ptr(SyncpoolWatchRecord, record, syncpool_watch_records(subid, InvalidOid))
	{
		*open |= record->kind != SYNCPOOL_WATCH_EXACT;
		if (record->kind == SYNCPOOL_WATCH_IN_DOUBT)
			doubts = lappend(doubts, record);
	}
	return doubts;
}

static void
begin_in_caller_context(void)
{
	MemoryContext caller = CurrentMemoryContext;

	syncpool_xact_begin();
	MemoryContextSwitchTo(caller);
}

/* Stores what has changed, and returns the standings of the tables that are in doubt. */
static List *
look(SyncpoolConn *conn, TimestampTz began)
{
	SyncpoolLastLook last_look = {.looked_at = began};
	TimestampTz start = GetCurrentTimestamp();
	int64 digest = syncpool_watch_read_digest(conn);
	List *sightings;
	List *doubts;
	bool complete = true;

	begin_in_caller_context();
	last_look.digest = syncpool_watch_digest(MySubscription, digest);
	sightings = syncpool_watch_look(MySubscription, conn);
	last_look.pause = DUTY * syncpool_since(start);

	foreach_ptr(SyncpoolSighting, sighting, sightings)
	{
		if (foreach_current_index(sighting) % TABLES_PER_COMMIT == 0)
		{
			syncpool_xact_commit();
			begin_in_caller_context();
			lock_subscription();
		}
		complete &= store(sighting);
	}
	doubts = doubts_of(MySubscription->oid, &last_look.open);
	if (!complete)
		last_look = (SyncpoolLastLook){.open = true, .pause = last_look.pause};
	syncpool_xact_commit();

	syncpool_apply_state_set_last_look(MySubscription->oid, &last_look);
	return doubts;
}

static void
compare(void *tables)
{
	begin_in_caller_context();
	syncpool_verifier_run(MySubscription, tables);
	syncpool_xact_commit();
}

static SyncpoolCompared *
new_table(Oid relid)
{
	SyncpoolCompared *table;

	begin_in_caller_context();
	table = syncpool_compared_create(relid);
	syncpool_xact_commit();
	return table;
}

static void
fill(void *relid)
{
	syncpool_xact_begin();
	if (syncpool_watch_fill(*(Oid *) relid))
		syncpool_xact_commit();
	else
		syncpool_xact_abort();
}

/* Returns the table's last comparison, or NULL if it has been dropped. */
static SyncpoolCompared *
mend(SyncpoolCompared *table)
{
	for (int tries = 0;
		 tries < FILL_TRIES && table && table->verdict == SYNCPOOL_DIFFERENT &&
		 table->publisher_rows > table->subscriber_rows && !table->withheld && !table->shared;
		 tries++)
	{
		ErrorData *error = syncpool_attempt(fill, &table->relid);

		if (error)
		{
			ereport(LOG, errmsg("could not insert the missing rows of table \"%s\": %s",
								table->source.relname, error->message));
			break;
		}
		if ((table = new_table(table->relid)) != NULL)
			compare(list_make1(table));
	}
	return table;
}

/* Gives a table in doubt the standing that follows from its comparison, which took so long. */
static void
conclude(SyncpoolWatchRecord *doubt, const SyncpoolCompared *table, long took)
{
	SyncpoolSighting sighting = {list_make1(doubt),
								 {doubt->relid, SYNCPOOL_WATCH_EXACT, .mark = doubt->mark}};
	SyncpoolWatchRecord *standing = &sighting.standing;
	SyncpoolMark mark = syncpool_mark_in(doubt->mark);

	/* Where not all changes are to come, or rows come from elsewhere too, there is no telling. */
	if (table->verdict == SYNCPOOL_DIFFERENT)
		standing->detail =
			table->publisher_rows < 0 ?
				"it differs from the publisher's" :
				psprintf("it differs from the publisher's (%lld rows there, %lld here)",
						 (long long) table->publisher_rows, (long long) table->subscriber_rows);
	else if (syncpool_mark_has_unlogged_partition(&mark))
		standing->detail = "changes to an unlogged partition are not sent";
	else if (table->verdict != SYNCPOOL_EQUAL && !table->withheld && !table->shared)
	{
		standing->detail = psprintf("it could not be compared (%s)", table->detail);
		standing->at = syncpool_after(Max(UNDECIDED_PAUSE_MS, DUTY * took));
	}

	if (standing->detail)
	{
		standing->kind = SYNCPOOL_WATCH_FAILING;
		standing->cause = doubt->cause;
		ereport(LOG, errmsg("table \"%s.%s\" of subscription \"%s\" is failing: %s, and %s",
							table->source.nspname, table->source.relname, MySubscription->name,
							standing->cause, standing->detail));
	}
	syncpool_xact_begin();
	lock_subscription();
	(void) store(&sighting);
	syncpool_xact_commit();
}

/*
 * Compares the tables that are in doubt once the apply worker has passed the position,
 * inserts the rows that they lack, and stores their new standings.
 */
static void
settle(List *doubts, XLogRecPtr position)
{
	XLogRecPtr start_behind = InvalidXLogRecPtr;
	List *tables = NIL;
	TimestampTz start;
	long took;
	ListCell *doubt;
	ListCell *cell;

	foreach_ptr(SyncpoolWatchRecord, doubt, doubts)
		start_behind = Max(start_behind, (XLogRecPtr) doubt->at);
	if (!await_applier(position, Min(start_behind, position), STANDSTILL_MS, true))
		return;

	foreach_ptr(SyncpoolWatchRecord, doubt, doubts)
	{
		SyncpoolCompared *table = new_table(doubt->relid);

		if (table)
			tables = lappend(tables, table);
		else
			doubts = foreach_delete_current(doubts, doubt);
	}

	start = GetCurrentTimestamp();
	compare(tables);
	took = syncpool_since(start);
	forboth(doubt, doubts, cell, tables)
	{
		const SyncpoolCompared *table = mend(lfirst(cell));

		if (table)
			conclude(lfirst(doubt), table, took);
	}
}

/* The watcher's whole job: one look at the publisher, and settling the doubts that it leaves. */
static void
watch(void *subid)
{
	TimestampTz began = GetCurrentTimestamp();
	SyncpoolAddress *address;
	SyncpoolWal wal;
	List *doubts;

	begin_in_caller_context();
	load_subscription(*(Oid *) subid);
	address = syncpool_address_of(MySubscription);
	syncpool_xact_commit();

	wal.conn = syncpool_conn_open(address, "syncpool watcher", false);
	wal.in_recovery = wal.conn->standby;
	(void) await_applier(syncpool_wal_position(&wal), InvalidXLogRecPtr, HEAD_START_MS, false);
	if ((doubts = look(wal.conn, began)) != NIL)
	{
		XLogRecPtr position = syncpool_wal_position(&wal);

		syncpool_conn_close(wal.conn);
		settle(doubts, position);
	}
	syncpool_conn_close(wal.conn);
}

void
syncpool_watcher_main(Datum argument)
{
	SyncpoolWatcherArguments arguments;
	ErrorData *error;

	memcpy(&arguments, MyBgworkerEntry->bgw_extra, sizeof(arguments));
	pqsignal(SIGTERM, die);
	BackgroundWorkerUnblockSignals();

	syncpool_connect_as_worker(arguments.dbid, arguments.owner);

	if (!syncpool_apply_state_claim_watch(arguments.subid))
		return;
	MemoryContextSwitchTo(
		AllocSetContextCreate(TopMemoryContext, "syncpool watcher", ALLOCSET_DEFAULT_SIZES));
	if ((error = syncpool_attempt(watch, &arguments.subid)) != NULL)
		ereport(LOG, errmsg("could not watch the tables of the subscription with OID %u: %s",
							arguments.subid, error->message));
}

bool
syncpool_watch_refresh(const Subscription *sub, int64 publishers_digest, bool settle,
					   long milliseconds)
{
	uint64 digest = syncpool_watch_digest(sub, publishers_digest);
	TimestampTz asked_at = GetCurrentTimestamp();
	BackgroundWorkerHandle *handle = NULL;
	int launches = 0;
	bool open;

	if (!syncpool_catalog_is_current())
		return true;
	(void) doubts_of(sub->oid, &open);
	for (;;)
	{
		SyncpoolApplyState state;
		pid_t pid;
		bool running = handle && GetBackgroundWorkerPid(handle, &pid) != BGWH_STOPPED;
		bool looked;

		syncpool_apply_state_read(sub->oid, &state);
		running |= state.has_watcher;
		looked = state.last_look.looked_at >= asked_at ||
				 (state.last_look.digest == digest && !open);
		if ((looked && !(settle && running && state.last_look.open)) ||
			(!running && launches == 2) || syncpool_since(asked_at) >= milliseconds)
			return looked;

		/* Another's watcher that is comparing has left a table in doubt, which says enough. */
		if (running && handle == NULL && !settle && state.last_look.open)
			return looked;

		/* The first may have given way to one that had begun too early. */
		if (!running && (handle = syncpool_watcher_launch(sub)) == NULL)
			return false;
		launches += !running;
		syncpool_sleep(SYNCPOOL_WAIT_SYNC, POLL_MS);
	}
}
