/*
 * await.c
 *	  syncpool.wait().
 *
 * It polls, because core's apply worker tells nobody when a table is ready.
 * Each look has a snapshot of its own and leaves no lock behind, so the wait
 * holds up neither the sync nor ALTER SUBSCRIPTION.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/htup_details.h"
#include "access/table.h"
#include "access/xact.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/memutils.h"
#include "utils/resowner.h"
#include "utils/snapmgr.h"
#include "utils/timestamp.h"

#include "base/system.h"
#include "base/wait.h"
#include "compat.h"
#include "monitor/monitor.h"
#include "sql/access.h"

#define FIRST_REPORT_MS 1000
#define REPORT_INTERVAL_MS 3000
#define MIN_POLL_MS 5
#define MAX_POLL_MS 200
#define BAR_WIDTH 20
#define MAX_FAILING_NAMED 5

PG_FUNCTION_INFO_V1(syncpool_wait);

/* In floating point, which no interval overflows, infinite or not. */
static double
interval_milliseconds(const Interval *interval)
{
	double days = (double) interval->month * DAYS_PER_MONTH + interval->day;

	return (days * USECS_PER_DAY + interval->time) / 1000;
}

static bool
is_uncommitted(HeapTuple tuple)
{
	return TransactionIdIsCurrentTransactionId(HeapTupleHeaderGetXmin(tuple->t_data));
}

/* Sets *uncommitted if one of them was queued by our own transaction. */
static bool
has_unready_table(Relation rel, Oid subid, Snapshot snapshot, bool *uncommitted)
{
	bool may_have_written = TransactionIdIsValid(GetTopTransactionIdIfAny());
	bool found = false;
	ScanKeyData keys[2];
	SysScanDesc scan;
	HeapTuple tuple;

	ScanKeyInit(&keys[0], Anum_pg_subscription_rel_srsubid, BTEqualStrategyNumber, F_OIDEQ,
				ObjectIdGetDatum(subid));
	ScanKeyInit(&keys[1], Anum_pg_subscription_rel_srsubstate, BTEqualStrategyNumber, F_CHARNE,
				CharGetDatum(SUBREL_STATE_READY));
	scan = systable_beginscan(rel, InvalidOid, false, snapshot, 2, keys);
	while ((!found || may_have_written) && (tuple = systable_getnext(scan)) != NULL)
	{
		found = true;
		*uncommitted |= is_uncommitted(tuple);
	}
	systable_endscan(scan);
	return found;
}

/* Not from the cache, which hears of a commit only after snapshots see it. */
static bool
still_exists(Oid subid, Snapshot snapshot, bool *uncommitted)
{
	List *rows = syncpool_system_rows(SubscriptionRelationId, SubscriptionObjectIndexId,
									  Anum_pg_subscription_oid, subid, snapshot);

	*uncommitted |= rows != NIL && is_uncommitted(linitial(rows));
	return rows != NIL;
}

/* A command keeps this lock even if it has written nothing, and workers wait for it. */
static bool
is_locked_by_us(Oid subid)
{
	LOCKTAG tag;

	SET_LOCKTAG_OBJECT(tag, InvalidOid, SubscriptionRelationId, subid, 0);
	return LockHeldByMe(&tag, AccessExclusiveLock, false);
}

/* Are all tables ready, and does the apply worker keep them up to date? */
static bool
is_ready(const Subscription *sub)
{
	SyncpoolApplyState apply;

	/* Before the snapshot, since this may wait for a refresh. */
	Relation tables = table_open(SubscriptionRelRelationId, AccessShareLock);
	Snapshot snapshot = RegisterSnapshot(GetLatestSnapshot());
	bool uncommitted = is_locked_by_us(sub->oid);
	bool ready = !has_unready_table(tables, sub->oid, snapshot, &uncommitted);

	/* A subscription that was dropped has no unready table either. */
	if (!still_exists(sub->oid, snapshot, &uncommitted))
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_OBJECT),
				errmsg("subscription \"%s\" was dropped", sub->name));
	UnregisterSnapshot(snapshot);
	table_close(tables, AccessShareLock);

	syncpool_apply_state_read(sub->oid, &apply);
	ready &= apply.error_at == 0;
	foreach_ptr(SyncpoolWatchRecord, record,
				ready ? syncpool_watch_records(sub->oid, InvalidOid) : NIL)
		ready &= !syncpool_watch_is_open(record);

	if (!ready && uncommitted)
		ereport(ERROR, errcode(ERRCODE_ACTIVE_SQL_TRANSACTION),
				errmsg("cannot wait for subscription \"%s\" in the transaction "
					   "that changed it",
					   sub->name),
				errdetail("The sync cannot go on until the change commits."),
				errhint("Commit first, or send syncpool.wait() as a separate "
						"command."));
	return ready;
}

static char *
pretty_size(int64 bytes)
{
	return TextDatumGetCString(DirectFunctionCall1(pg_size_pretty, Int64GetDatum(bytes)));
}

static void
append_figures(StringInfo line, const SyncpoolCensus *census, const SyncpoolProgress *progress)
{
	appendStringInfoChar(line, '[');
	for (int i = 0; i < BAR_WIDTH; i++)
		appendStringInfoChar(line, i < progress->permille * BAR_WIDTH / 1000 ? '#' : '.');
	appendStringInfo(line, "] %d.%d%%, %d of %d tables ready", progress->permille / 10,
					 progress->permille % 10, census->in_state[SYNCPOOL_TABLE_READY],
					 census->ntables);

	if (progress->bytes_total > 0)
		appendStringInfo(line, ", %s of %s", pretty_size(progress->bytes_copied),
						 pretty_size(progress->bytes_total));
	if (progress->bytes_per_second > 0)
		appendStringInfo(line, ", %s/s", pretty_size(progress->bytes_per_second));
	if (progress->eta > 0)
		appendStringInfo(line, ", %lld:%02d:%02d left", (long long) (progress->eta / SECS_PER_HOUR),
						 (int) (progress->eta / SECS_PER_MINUTE % MINS_PER_HOUR),
						 (int) (progress->eta % SECS_PER_MINUTE));
}

/* A table that is being tried again counts, or the list would flicker. */
static void
append_failing(StringInfo line, const SyncpoolCensus *census)
{
	int count = 0;

	for (int i = 0; i < census->ntables; i++)
	{
		if (census->tables[i].last_error && ++count <= MAX_FAILING_NAMED)
			appendStringInfo(line, "%s%s", count == 1 ? "; failing: " : ", ",
							 syncpool_table_label(census->tables[i].relid));
	}
	if (count > MAX_FAILING_NAMED)
		appendStringInfo(line, " and %d more", count - MAX_FAILING_NAMED);
}

static void
report_subscription(const SyncpoolObserved *sub)
{
	const SyncpoolCensus *census = syncpool_census_take(sub);
	SyncpoolProgress progress = syncpool_progress_of(sub, census);
	const char *obstacles = syncpool_sub_obstacles(sub, census);
	StringInfoData line;

	initStringInfo(&line);
	append_figures(&line, census, &progress);
	append_failing(&line, census);
	if (obstacles)
		appendStringInfo(&line, "; waiting for %s", obstacles);

	/* A table's error can have several lines. */
	for (char *c = line.data; (c = strchr(c, '\n')) != NULL;)
		*c = ' ';
	ereport(NOTICE, errmsg_internal("%s", line.data));
}

/* A resource owner of its own lets go of the locks taken for the report. */
static void
report(Oid subid)
{
	ResourceOwner parent = CurrentResourceOwner;
	ResourceOwner owner = ResourceOwnerCreate(parent, "syncpool wait");

	CurrentResourceOwner = owner;
	foreach_ptr(SyncpoolObserved, sub,
				syncpool_observe_subscriptions(syncpool_observe_begin(), subid))
		report_subscription(sub);
	syncpool_observe_end();
	LockReleaseCurrentOwner(NULL, 0);

	CurrentResourceOwner = parent;
	ResourceOwnerDelete(owner);
}

/* A short timeout leaves no time for a report. */
static void
warn_of_apply_error(const Subscription *sub)
{
	SyncpoolApplyState apply;

	syncpool_observe_apply_worker(sub->oid, &apply);
	if (apply.error_at != 0)
		ereport(WARNING, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("the apply worker of subscription \"%s\" is failing", sub->name),
				errdetail_internal("%s", apply.error));
}

Datum
syncpool_wait(PG_FUNCTION_ARGS)
{
	const Subscription *sub = syncpool_arg_visible_subscription(fcinfo);
	bool limited = !PG_ARGISNULL(1);
	double timeout = limited ? interval_milliseconds(PG_GETARG_INTERVAL_P(1)) : 0;
	TimestampTz start = GetCurrentTimestamp();
	TimestampTz next_report = syncpool_after(FIRST_REPORT_MS);
	MemoryContext context;
	MemoryContext caller;
	bool ready;

	if (timeout < 0)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("timeout must not be negative"));

	context = AllocSetContextCreate(CurrentMemoryContext, "syncpool wait", ALLOCSET_DEFAULT_SIZES);
	caller = MemoryContextSwitchTo(context);
	while (!(ready = is_ready(sub)))
	{
		double waited = (double) (GetCurrentTimestamp() - start) / 1000;

		/* Overshoot by about a hundredth of the time waited. */
		double pause = Min(Max(waited / 100, MIN_POLL_MS), MAX_POLL_MS);

		if (limited && waited >= timeout)
			break;
		if (GetCurrentTimestamp() >= next_report)
		{
			report(sub->oid);
			next_report = syncpool_after(REPORT_INTERVAL_MS);
		}
		if (limited)
			pause = Min(pause, timeout - waited + 1);

		MemoryContextReset(context);
		syncpool_sleep(SYNCPOOL_WAIT_SYNC, (long) pause);
	}
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(context);
	if (!ready)
		warn_of_apply_error(sub);
	PG_RETURN_BOOL(ready);
}
