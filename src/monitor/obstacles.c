/*
 * obstacles.c
 *	  Words the waiting_for columns.
 *
 * Workers and the launcher say what they know.  The rest is found out here, at
 * the time of reading: a process that is asleep in the lock manager, or is not
 * running, cannot speak for itself.
 */
#include "postgres.h"

#include "access/xlog.h"
#include "catalog/pg_class.h"
#include "storage/lmgr.h"
#include "storage/proc.h"
#include "storage/procarray.h"
#include "utils/array.h"
#include "utils/fmgrprotos.h"
#include "utils/lsyscache.h"
#include "utils/timestamp.h"

#include "catalog/records.h"
#include "catalog/workers.h"
#include "compat.h"
#include "monitor/monitor.h"

/* A sync that has made no progress for this long needs an explanation. */
#define STANDSTILL_MS 2000

#define MAX_BLOCKERS_NAMED 5

static void
append_lock_target(StringInfo text, const LOCKTAG *tag)
{
	char relkind = '\0';

	if ((tag->locktag_type == LOCKTAG_RELATION || tag->locktag_type == LOCKTAG_TUPLE) &&
		(tag->locktag_field1 == MyDatabaseId || !OidIsValid(tag->locktag_field1)))
		relkind = get_rel_relkind(tag->locktag_field2);

	if (relkind != '\0')
		appendStringInfo(text, "%s \"%s\"", relkind == RELKIND_INDEX ? "index" : "table",
						 syncpool_table_label(tag->locktag_field2));
	else if (tag->locktag_type == LOCKTAG_OBJECT && tag->locktag_field2 == SubscriptionRelationId)
		appendStringInfoString(text, "the subscription");
	else
		DescribeLockTag(text, tag);
}

static void
append_blockers(StringInfo text, pid_t pid)
{
	ArrayType *array =
		DatumGetArrayTypeP(DirectFunctionCall1(pg_blocking_pids, Int32GetDatum(pid)));
	const int32 *pids = (const int32 *) ARR_DATA_PTR(array);
	int count = ArrayGetNItems(ARR_NDIM(array), ARR_DIMS(array));

	for (int i = 0; i < Min(count, MAX_BLOCKERS_NAMED); i++)
	{
		appendStringInfoString(text, i == 0 ? ", blocked by " : ", ");
		if (pids[i] == 0)
			appendStringInfoString(text, "a prepared transaction");
		else
			appendStringInfo(text, "pid %d", pids[i]);
	}
	if (count > MAX_BLOCKERS_NAMED)
		appendStringInfo(text, " and %d more", count - MAX_BLOCKERS_NAMED);
}

/* The local lock that a process is waiting for, or NULL. */
static char *
awaited_lock(pid_t pid)
{
	const PGPROC *proc = BackendPidGetProc(pid);
	BlockedProcsData *data;

	/* An unlocked look first: the real one stops the whole lock manager. */
	if (!proc || !proc->waitLock)
		return NULL;

	data = GetBlockerStatusData(pid);
	for (int i = 0; i < data->nlocks; i++)
	{
		const LockInstanceData *lock = &data->locks[i];
		StringInfoData text;

		if (lock->pid != pid || lock->waitLockMode == NoLock)
			continue;

		initStringInfo(&text);
		appendStringInfoString(&text, "a local lock on ");
		append_lock_target(&text, &lock->locktag);
		append_blockers(&text, pid);
		return text.data;
	}
	return NULL;
}

char *
syncpool_worker_obstacle(const SyncpoolSeenWorker *worker)
{
	char *lock = awaited_lock(worker->pid);

	if (lock || worker->waiting_for[0] == '\0')
		return lock;
	return pstrdup(worker->waiting_for);
}

/* Leaves out what is empty or has been said already. */
static void
add_reason(List **reasons, const char *reason)
{
	if (reason && reason[0] != '\0')
		*reasons = list_append_unique(*reasons, makeString(pstrdup(reason)));
}

/* What keeps the apply worker from going on, or NULL. */
static char *
apply_worker_obstacle(const SyncpoolObserved *sub)
{
	char *lock;

	if (max_logical_replication_workers == 0)
		return "the apply worker, which cannot start while "
			   "max_logical_replication_workers is 0";

	lock = sub->apply_pid != 0 ? awaited_lock(sub->apply_pid) : NULL;
	if (lock)
		return psprintf("the apply worker (pid %d), which needs %s", (int) sub->apply_pid, lock);
	if (sub->apply.error_at != 0)
		return psprintf("the apply worker, which is failing: %s", sub->apply.error);
	if (sub->apply_pid == 0)
		return "the apply worker, which is not running (see the server log)";
	return NULL;
}

/* Why no worker can be had at all, or NULL. */
static char *
settings_obstacle(const SyncpoolObserved *sub)
{
	if (sub->pooled && !syncpool_catalog_is_current())
		return "ALTER EXTENSION pg_syncpool UPDATE to be run in this database";
	if (sub->pooled && syncpool_max_workers == 0)
		return "syncpool.max_workers to be raised from 0";
	if (syncpool_subscription_workers(sub->subid) == 0)
		return "max_sync_workers_per_subscription to be raised from 0";
	if (sub->pooled && !sub->seen->has_launcher)
		return "the syncpool launcher, which is not running "
			   "(it needs one of max_worker_processes)";
	return NULL;
}

static bool
has_busy_worker(const SyncpoolObserved *sub)
{
	foreach_ptr(const SyncpoolSeenWorker, worker, sub->workers)
	{
		if (worker->task == SYNCPOOL_TASK_BATCH || worker->task == SYNCPOOL_TASK_PART)
			return true;
	}
	return sub->core_pids != NIL;
}

/* Have bytes or tables been counted within the last STANDSTILL_MS? */
static bool
is_moving(const SyncpoolSeenSub *shared)
{
	const SyncpoolSample *now = &shared->samples[0];

	for (int i = 1; i <= SYNCPOOL_SAMPLES && now[i].at != 0; i++)
	{
		if (now[i].bytes != now->bytes || now[i].tables != now->tables)
			return true;
		if (TimestampDifferenceExceeds(now[i].at, now->at, STANDSTILL_MS))
			return false;
	}
	return now->bytes > 0;
}

/* For a worker that has no obstacle, and yet nothing to show. */
static char *
worker_activity(const SyncpoolSeenWorker *worker)
{
	const char *what;

	if (worker->task == SYNCPOOL_TASK_NONE || worker->pid == 0)
		return NULL;

	switch (worker->phase)
	{
		case SYNCPOOL_PHASE_COPYING:
			what = "the copy";
			break;
		case SYNCPOOL_PHASE_INDEXING:
			what = "the index build";
			break;
		case SYNCPOOL_PHASE_CATCHING_UP:
			what = "the catch-up";
			break;
		case SYNCPOOL_PHASE_ANALYZING:
			what = "the analysis";
			break;
		default:
			return psprintf("a pool worker (pid %d) to %s", (int) worker->pid,
							worker->task == SYNCPOOL_TASK_SURVEY ?
								"list the tables and their sizes" :
							worker->task == SYNCPOOL_TASK_CONNECT ? "connect" :
																	"start on its tables");
	}
	if (!OidIsValid(worker->relid))
		return psprintf("%s of a batch (pid %d)", what, (int) worker->pid);
	return psprintf("%s of table \"%s\" (pid %d)", what, syncpool_table_label(worker->relid),
					(int) worker->pid);
}

static void
add_worker_reasons(List **reasons, const SyncpoolObserved *sub)
{
	bool moving = is_moving(sub->shared);

	foreach_ptr(SyncpoolSeenWorker, worker, sub->workers)
	{
		char *reason = syncpool_worker_obstacle(worker);

		if (!reason && !moving)
			reason = worker_activity(worker);
		add_reason(reasons, reason);
	}
	foreach_int(pid, sub->core_pids)
		add_reason(reasons, awaited_lock(pid));
}

/* Names the failing table whose turn comes first. */
static char *
backoff_obstacle(const SyncpoolCensus *census)
{
	const SyncpoolTableStatus *first = NULL;
	int others = -1;
	long wait;

	for (int i = 0; i < census->ntables; i++)
	{
		const SyncpoolTableStatus *table = &census->tables[i];

		if (table->state != SYNCPOOL_TABLE_FAILING || table->doubt)
			continue;
		others++;
		if (!first || table->next_attempt_at < first->next_attempt_at)
			first = table;
	}
	if (!first)
		return NULL;

	wait = TimestampDifferenceMilliseconds(GetCurrentTimestamp(), first->next_attempt_at);
	return psprintf("the next attempt at failing table \"%s\"%s%s: %s",
					syncpool_table_label(first->relid),
					others > 0 ? psprintf(" (and %d more)", others) : "",
					wait > 0 ? psprintf(", in %ld s", (wait + 999) / 1000) : "", first->last_error);
}

/* Names the first of the apply worker's tables in this state, or returns NULL. */
static char *
doubt_obstacle(const SyncpoolCensus *census, SyncpoolTableState state)
{
	for (int i = 0; i < census->ntables; i++)
	{
		const SyncpoolTableStatus *table = &census->tables[i];

		if (table->state == state && table->doubt)
			return psprintf("%s table \"%s\", as %s",
							table->last_error ? "a remedy for failing" : "the comparison of",
							syncpool_table_label(table->relid), table->doubt);
	}
	return NULL;
}

static char *
handover_obstacle(const SyncpoolCensus *census)
{
	int count = census->in_state[SYNCPOOL_TABLE_SYNCED];
	XLogRecPtr last = InvalidXLogRecPtr;

	for (int i = 0; i < census->ntables; i++)
	{
		if (census->tables[i].state == SYNCPOOL_TABLE_SYNCED)
			last = Max(last, census->tables[i].synced_at);
	}
	return psprintf("the apply worker to reach %X/%X and take over %d synced %s",
					LSN_FORMAT_ARGS(last), count, count == 1 ? "table" : "tables");
}

/* Adds what the tables that are not synced yet are waiting for. */
static void
add_sync_reasons(List **reasons, const SyncpoolObserved *sub, const SyncpoolCensus *census)
{
	bool busy = has_busy_worker(sub);
	char *setting = busy ? NULL : settings_obstacle(sub);
	char *backoff = backoff_obstacle(census);

	add_reason(reasons, setting);
	if (!setting)
		add_worker_reasons(reasons, sub);
	if (!setting && !(busy && is_moving(sub->shared)))
	{
		/* A table that gave up waiting has the same words in its error. */
		if (!backoff || !strstr(backoff, sub->shared->waiting_for))
			add_reason(reasons, sub->shared->waiting_for);
		add_reason(reasons, sub->shared->last_failure);
		if (!busy)
			add_reason(reasons, sub->shared->short_of);
	}
	add_reason(reasons, backoff);

	if (*reasons == NIL && !busy)
		add_reason(reasons, sub->pooled ? "a pool worker to take up the queued tables" :
										  "a table synchronization worker to start "
										  "(max_logical_replication_workers; see the "
										  "server log if they fail)");
}

char *
syncpool_sub_obstacles(const SyncpoolObserved *sub, const SyncpoolCensus *census)
{
	List *reasons = NIL;
	StringInfoData text;

	if (RecoveryInProgress())
		return "this standby to be promoted";
	if (!sub->enabled && sub->apply.error_at != 0)
		return psprintf("the subscription, which is disabled, to be enabled; "
						"its apply worker failed: %s",
						sub->apply.error);
	if (!sub->enabled)
		return "the subscription, which is disabled, to be enabled";

	add_reason(&reasons, apply_worker_obstacle(sub));
	if (census->unsynced > 0)
		add_sync_reasons(&reasons, sub, census);
	else if (census->in_state[SYNCPOOL_TABLE_SYNCED] > 0)
		add_reason(&reasons, handover_obstacle(census));
	add_reason(&reasons, doubt_obstacle(census, SYNCPOOL_TABLE_VERIFYING));
	add_reason(&reasons, doubt_obstacle(census, SYNCPOOL_TABLE_FAILING));

	if (reasons == NIL)
		return NULL;

	initStringInfo(&text);
	foreach_node(String, reason, reasons)
		appendStringInfo(&text, "%s%s", text.len > 0 ? "; " : "", strVal(reason));
	return text.data;
}
