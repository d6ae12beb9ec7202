/*
 * status.c
 *	  The rows of syncpool.status.
 *
 * All publishers are connected to at once, so that one that does not answer
 * takes no time from the others.  A publisher's position is read before the
 * apply worker's: the lag is zero if the worker has all that there was then.
 */
#include "postgres.h"

#include "access/xlog.h"
#include "utils/timestamp.h"

#include "apply/missed.h"
#include "base/xact.h"
#include "catalog/records.h"
#include "common/query.h"
#include "compat.h"
#include "monitor/monitor.h"
#include "monitor/status.h"
#include "publisher/connection.h"
#include "publisher/quote.h"
#include "target/origin.h"
#include "watch/watch.h"

#define CONNECT_LIMIT_MS 1600
#define TOTAL_LIMIT_MS 1900

/* For one publisher that goes silent after it has accepted the connection. */
#define SILENCE_LIMIT_MS 1000

/* How long an apply worker that is just being launched gets to appear. */
#define LAUNCH_LIMIT_MS 500

/* And the watcher, to look at a publisher whose tables have changed. */
#define LOOK_LIMIT_MS 1500

#define POLL_MS 1

/* One subscription's row in the making. */
typedef struct Inquiry
{
	SyncpoolStatus status;
	char *sql;
	SyncpoolAddress *address;
	SyncpoolConn *conn;
	TimestampTz started_at;
	bool watched; /* it has ready tables only, and the apply worker is running */
	bool done;

	/* The publisher's answer. */
	XLogRecPtr position;
	XLogRecPtr confirmed;
	TimestampTz time;
	bool slot_is_gone;
	bool answered; /* all of the above */
	int64 digest;  /* if it is watched, and a large catalog has left time for that */
} Inquiry;

XLogRecPtr
syncpool_applied_position(Oid subid)
{
	XLogRecPtr committed = syncpool_origin_position(syncpool_apply_origin(subid));
	SyncpoolApplyState apply;

	syncpool_apply_state_read(subid, &apply);
	return Max(committed, apply.applied);
}

/* It is the same for any version, so it can be made before there is a connection. */
static char *
status_query(const Subscription *sub)
{
	List *names = NIL;

	foreach_ptr(SyncpoolSlotRecord, slot, syncpool_slot_records(sub->oid))
		names = lappend(names, makeString(NameStr(slot->slot_name)));

	return syncpool_sql(
		&(SyncpoolDb){0}, "publisher/status", "slot", sub->slotname ? sub->slotname : "",
		"pool_slots", syncpool_text_array(names), "core_slots",
		psprintf("^pg_%u_sync_[0-9]+_" UINT64_FORMAT "$", sub->oid, GetSystemIdentifier()), NULL);
}

/* Lets the next statement take no more than what is left of TOTAL_LIMIT_MS. */
static void
limit_silence(Inquiry *inquiry)
{
	long left = TOTAL_LIMIT_MS - syncpool_since(inquiry->started_at);

	inquiry->address->timeout = (int) Max(Min(left, SILENCE_LIMIT_MS), 1);
}

/* Fills in the publisher's answer, over a connection that it has just accepted. */
static void
ask(Inquiry *inquiry)
{
	SyncpoolStatus *status = &inquiry->status;
	PGresult *result;
	XLogRecPtr restart;

	limit_silence(inquiry);
	syncpool_conn_set_up(inquiry->conn);
	limit_silence(inquiry);
	result = syncpool_conn_query(inquiry->conn, inquiry->sql, "1 LiLLIb");

	inquiry->position = syncpool_result_lsn(result, 0, 0);
	inquiry->time = Max(syncpool_result_int(result, 0, 1), 0);
	inquiry->confirmed = syncpool_result_lsn(result, 0, 2);
	inquiry->slot_is_gone = syncpool_result_bool(result, 0, 5);

	restart = syncpool_result_lsn(result, 0, 3);
	status->retained_bytes = XLogRecPtrIsInvalid(restart) || restart > inquiry->position ?
								 0 :
								 (int64) (inquiry->position - restart);
	if (!PQgetisnull(result, 0, 4))
		status->safe_bytes = syncpool_result_int(result, 0, 4);

	inquiry->answered = true;
	limit_silence(inquiry);
	if (inquiry->watched)
		inquiry->digest = syncpool_watch_read_digest(inquiry->conn);
}

/* Takes the connection a step further, and asks once it is there. */
static void
advance(void *arg)
{
	Inquiry *inquiry = arg;

	if (inquiry->conn == NULL)
		inquiry->conn = syncpool_conn_start(inquiry->address, "syncpool status", false);

	if (syncpool_conn_advance(inquiry->conn, 0))
	{
		ask(inquiry);
		inquiry->done = true;
	}
	else if (syncpool_since(inquiry->started_at) >= CONNECT_LIMIT_MS)
		ereport(ERROR, errcode(ERRCODE_CONNECTION_FAILURE),
				errmsg("could not connect to the publisher: it did not answer in time"));
}

/* Advances the inquiries in turn, until each has its answer or its publisher_error. */
static void
ask_publishers(List *inquiries)
{
	for (;;)
	{
		bool all_done = true;

		foreach_ptr(Inquiry, inquiry, inquiries)
		{
			ErrorData *error = inquiry->done ? NULL : syncpool_attempt_undone(advance, inquiry);

			if (error && error->sqlerrcode == ERRCODE_QUERY_CANCELED)
				ReThrowError(error);
			if (error)
			{
				inquiry->status.publisher_error = inquiry->answered ? NULL : error->message;
				inquiry->done = true;
			}
			if (inquiry->done && inquiry->conn)
				syncpool_conn_close(inquiry->conn);
			all_done &= inquiry->done;
		}
		if (all_done)
			return;
		syncpool_sleep(SYNCPOOL_WAIT_CONNECT, POLL_MS);
	}
}

/* Sets the lag in bytes and in time, as far as they are known. */
static void
measure_lag(Inquiry *inquiry)
{
	SyncpoolStatus *status = &inquiry->status;
	XLogRecPtr applied = syncpool_applied_position(status->sub->oid);

	applied = Max(applied, inquiry->confirmed);
	if (status->publisher_error || XLogRecPtrIsInvalid(applied))
		return;

	if (applied >= inquiry->position)
		status->lag_bytes = status->lag = 0;
	else
	{
		status->lag_bytes = (int64) (inquiry->position - applied);
		if (status->apply.current_as_of > 0)
			status->lag = Max(inquiry->time - status->apply.current_as_of, 1);
	}
}

static bool
has_failing_table(const SyncpoolObserved *sub, const SyncpoolCensus *census)
{
	for (int i = 0; i < census->ntables; i++)
	{
		const SyncpoolTableStatus *table = &census->tables[i];

		/* One that is being tried again counts, or the health would flicker. */
		if (table->state < SYNCPOOL_TABLE_SYNCED &&
			(table->last_error || (!sub->pooled && table->relid == sub->apply.failed_table)))
			return true;
	}
	return false;
}

static const char *
health_of(const Inquiry *inquiry, const SyncpoolObserved *sub)
{
	const SyncpoolCensus *census;

	if (!sub->enabled)
		return "disabled";
	if (inquiry->status.publisher_error)
		return "unreachable";
	if (sub->apply.error_at != 0 || inquiry->slot_is_gone || max_logical_replication_workers == 0)
		return "failing";

	census = syncpool_census_take(sub);
	if (has_failing_table(sub, census))
		return "failing";
	if (census->in_state[SYNCPOOL_TABLE_READY] < census->ntables)
		return "syncing";

	/* On a standby the primary's apply worker does the work, and we cannot see it. */
	return sub->apply_pid != 0 || RecoveryInProgress() ? "streaming" : "failing";
}

/* Returns false if the subscription has been dropped meanwhile. */
static bool
complete(Inquiry *inquiry)
{
	SyncpoolStatus *status = &inquiry->status;

	if (inquiry->watched && !status->publisher_error)
		(void) syncpool_watch_refresh(status->sub, inquiry->digest, false,
									  LOOK_LIMIT_MS - syncpool_since(inquiry->started_at));
	for (;;)
	{
		List *subs = syncpool_observe_subscriptions(syncpool_observe_begin(), status->sub->oid);
		const SyncpoolObserved *sub = subs ? linitial(subs) : NULL;

		if (sub)
		{
			status->apply = sub->apply;
			status->apply_pid = sub->apply_pid;
			status->missed_rows = sub->pooled ? syncpool_missed_rows(sub->subid) : -1;
			status->health = health_of(inquiry, sub);
			measure_lag(inquiry);
		}
		syncpool_observe_end();

		if (!sub || sub->apply_pid != 0 || sub->apply.error_at != 0 ||
			strcmp(status->health, "failing") != 0 ||
			syncpool_since(inquiry->started_at) >= LAUNCH_LIMIT_MS)
			return sub != NULL;
		syncpool_sleep(SYNCPOOL_WAIT_SYNC, LAUNCH_LIMIT_MS / 10);
	}
}

List *
syncpool_status_collect(Oid subid)
{
	TimestampTz now = GetCurrentTimestamp();
	List *inquiries = NIL;
	List *statuses = NIL;

	foreach_ptr(const SyncpoolObserved, seen,
				syncpool_observe_subscriptions(syncpool_observe_begin(), subid))
	{
		const Subscription *sub = GetSubscription(seen->subid, true);
		Inquiry *inquiry;

		if (sub == NULL)
			continue;
		inquiry = palloc0(sizeof(Inquiry));
		inquiry->status = (SyncpoolStatus){.sub = sub,
										   .lag_bytes = -1,
										   .lag = -1,
										   .retained_bytes = -1,
										   .safe_bytes = -1};
		inquiry->sql = status_query(sub);
		inquiry->address = syncpool_address_of(sub);
		inquiry->watched = seen->pooled && seen->apply_pid != 0 &&
						   GetSubscriptionRelations(sub->oid, true) == NIL;
		inquiry->started_at = now;
		inquiries = lappend(inquiries, inquiry);
	}
	syncpool_observe_end();

	ask_publishers(inquiries);
	foreach_ptr(Inquiry, inquiry, inquiries)
	{
		if (complete(inquiry))
			statuses = lappend(statuses, &inquiry->status);
	}
	return statuses;
}
