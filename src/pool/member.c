/*
 * member.c
 *	  The pool as a worker sees it.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "postmaster/bgworker.h"
#include "storage/ipc.h"
#include "utils/timestamp.h"

#include "base/wait.h"
#include "pool/launcher.h"
#include "pool/member.h"

#define LOG_WINDOW_MS (60 * 1000)
#define LOG_FAILURES_PER_WINDOW 30

/* Reading may run this far ahead of syncpool.max_rate after a pause. */
#define RATE_BURST_MS 100

SyncpoolWorker *syncpool_me = NULL;

static bool leaving_in_order = false;
static bool slot_kept = false;
static uint32 slot_kept_change_count;

/*
 * This runs after the server has rolled back our transaction and released our
 * locks, and before dynamic shared memory is detached.
 */
static void
member_exit(int code, Datum arg)
{
	LWLockReleaseAll();
	syncpool_state_lock(LW_EXCLUSIVE);
	if (slot_kept && slot_kept_change_count != syncpool_me->sub->change_count)
		syncpool_me->sub->needs_survey = true;
	syncpool_worker_vacate(syncpool_me, leaving_in_order);
	syncpool_state_unlock();
}

bool
syncpool_member_attach(Datum arg)
{
	SyncpoolWorker *worker = &syncpool_state->workers[DatumGetInt32(arg)];
	uint32 generation;

	memcpy(&generation, MyBgworkerEntry->bgw_extra, sizeof(generation));
	(void) syncpool_area();

	syncpool_state_lock(LW_EXCLUSIVE);
	if (worker->in_use && worker->generation == generation && !worker->terminated)
	{
		worker->pid = MyProcPid;
		worker->latch = MyLatch;
		syncpool_me = worker;
		before_shmem_exit(member_exit, 0);
	}
	syncpool_state_unlock();
	return syncpool_me != NULL;
}

/* *dismissed is set only if there is no task to finish first. */
static SyncpoolTask
current_task(bool *dismissed)
{
	SyncpoolTask task;

	syncpool_state_lock(LW_SHARED);
	task = syncpool_me->task;
	*dismissed = syncpool_me->dismissed && task == SYNCPOOL_TASK_NONE;
	syncpool_state_unlock();
	return task;
}

SyncpoolTask
syncpool_member_await(long milliseconds)
{
	bool dismissed;

	if (current_task(&dismissed) == SYNCPOOL_TASK_NONE && !dismissed)
		syncpool_sleep(SYNCPOOL_WAIT_ASSIGNMENT, milliseconds);
	return current_task(&dismissed);
}

bool
syncpool_member_is_dismissed(void)
{
	bool dismissed;

	(void) current_task(&dismissed);
	return dismissed;
}

/* Ends the task, and hands back the tables as the worker has left their items. */
void
syncpool_member_finish(void)
{
	syncpool_state_lock(LW_EXCLUSIVE);
	syncpool_worker_end_task(syncpool_me);
	syncpool_state_unlock();
}

void
syncpool_member_resign(void)
{
	syncpool_state_lock(LW_EXCLUSIVE);
	syncpool_me->dismissed = true;
	syncpool_state_unlock();
}

void
syncpool_member_keep_slot(uint32 change_count)
{
	slot_kept = true;
	slot_kept_change_count = change_count;
}

void
syncpool_member_exit(void)
{
	leaving_in_order = true;
	proc_exit(0);
}

void
syncpool_member_quit(void)
{
	syncpool_state_lock(LW_EXCLUSIVE);
	syncpool_me->dismissed = syncpool_me->terminated = true;
	syncpool_state_unlock();
	proc_exit(0);
}

void
syncpool_member_abandon(void)
{
	syncpool_state_lock(LW_EXCLUSIVE);
	syncpool_me->sub->nitems = 0;
	syncpool_me->sub->started_at = 0;
	syncpool_me->ntables = 0;
	syncpool_state_unlock();
	syncpool_member_exit();
}

void
syncpool_member_back_off(const char *why)
{
	syncpool_state_lock(LW_EXCLUSIVE);
	syncpool_sub_back_off(syncpool_me->sub, why);
	syncpool_me->resting_until = syncpool_me->sub->launch_after;
	syncpool_state_unlock();
}

void
syncpool_member_request_survey(void)
{
	syncpool_state_lock(LW_EXCLUSIVE);
	syncpool_me->sub->needs_survey = true;
	syncpool_launcher_wake();
	syncpool_state_unlock();
}

/* After the lock table has run out: later batches may take a quarter of the locks. */
void
syncpool_member_shrink_batches(void)
{
	syncpool_state_lock(LW_EXCLUSIVE);
	syncpool_me->sub->max_locks = Max(syncpool_me->sub->max_locks / 4, 1);
	syncpool_state_unlock();
}

uint32
syncpool_member_change_count(void)
{
	uint32 change_count;

	syncpool_state_lock(LW_SHARED);
	change_count = syncpool_me->sub->change_count;
	syncpool_state_unlock();
	return change_count;
}

bool
syncpool_member_as_created(void)
{
	bool as_created;

	syncpool_state_lock(LW_SHARED);
	as_created = syncpool_me->sub->as_created;
	syncpool_state_unlock();
	return as_created;
}

/* Is no table left to sync, not even one that is failing? */
bool
syncpool_member_sync_is_over(void)
{
	bool over;

	syncpool_state_lock(LW_SHARED);
	over = !syncpool_sub_needs(syncpool_me->sub, SYNCPOOL_NEED_SYNC);
	syncpool_state_unlock();
	return over;
}

bool
syncpool_member_may_log(bool *last)
{
	SyncpoolSub *sub = syncpool_me->sub;
	int count;

	syncpool_state_lock(LW_EXCLUSIVE);
	if (sub->log_window == 0 || syncpool_since(sub->log_window) >= LOG_WINDOW_MS)
	{
		sub->log_window = GetCurrentTimestamp();
		sub->log_count = 0;
	}
	count = ++sub->log_count;
	syncpool_state_unlock();

	*last = count == LOG_FAILURES_PER_WINDOW;
	return count <= LOG_FAILURES_PER_WINDOW;
}

/* Fills in the survey's starting point, and clears the requests that it answers. */
void
syncpool_member_begin_survey(SyncpoolSurvey *survey)
{
	SyncpoolSub *sub = syncpool_me->sub;
	const SyncpoolItem *items;

	*survey = (SyncpoolSurvey){0};
	syncpool_state_lock(LW_EXCLUSIVE);
	items = syncpool_sub_items(sub);
	for (int i = 0; i < sub->nitems; i++)
	{
		if (items[i].unseen)
			survey->assigned = lappend_oid(survey->assigned, items[i].relid);
	}
	syncpool_foreach_worker(worker)
	{
		if (worker->sub == sub && (worker != syncpool_me || worker->has_slot))
			survey->keys = bms_add_member(survey->keys, worker->key);
	}
	survey->end_backoff = sub->end_backoff;
	survey->culprit = sub->culprit;
	sub->end_backoff = false;
	sub->culprit = InvalidOid;
	if (survey->end_backoff)
		sub->log_window = 0;
	syncpool_state_unlock();
}

void
syncpool_member_set_workers(int workers)
{
	syncpool_state_lock(LW_EXCLUSIVE);
	syncpool_me->sub->workers = workers;
	syncpool_state_unlock();
}

int
syncpool_usable_workers(void)
{
	int workers;

	syncpool_state_lock(LW_SHARED);
	workers = syncpool_sub_usable_workers(syncpool_me->sub);
	syncpool_state_unlock();
	return workers;
}

void
syncpool_member_expect_work(void)
{
	syncpool_state_lock(LW_EXCLUSIVE);
	syncpool_me->head_starts = syncpool_sub_usable_workers(syncpool_me->sub) - 1;
	syncpool_launcher_wake();
	syncpool_state_unlock();
}

bool
syncpool_member_post_queue(const SyncpoolItem *items, int nitems, bool costly_batches)
{
	SyncpoolSub *sub = syncpool_me->sub;
	size_t room = nitems + (size_t) syncpool_max_workers * SYNCPOOL_MAX_BATCH;
	dsa_pointer queue = dsa_allocate(syncpool_area(), room * sizeof(SyncpoolItem));
	SyncpoolItem *merged = dsa_get_address(syncpool_area(), queue);
	const SyncpoolItem *old;
	bool starts;

	if (nitems > 0)
		memcpy(merged, items, nitems * sizeof(SyncpoolItem));

	syncpool_state_lock(LW_EXCLUSIVE);
	old = syncpool_sub_items(sub);
	for (int i = 0; i < sub->nitems; i++)
	{
		if (old[i].unseen)
			merged[nitems++] = old[i];
	}
	syncpool_plan_sort(merged, nitems);
	if (DsaPointerIsValid(sub->queue))
		dsa_free(syncpool_area(), sub->queue);
	sub->queue = queue;
	sub->nitems = nitems;
	sub->costly_batches |= costly_batches;
	sub->waiting_for[0] = '\0';

	sub->surveyed = 0;
	for (int i = 0; i < nitems; i++)
		sub->surveyed += merged[i].need == SYNCPOOL_NEED_SYNC;

	starts = sub->started_at == 0 && sub->surveyed > 0;
	if (starts)
	{
		sub->started_at = GetCurrentTimestamp();
		sub->tables_done = sub->rows_done = 0;
		sub->index_entries = sub->index_usecs = 0;
		pg_atomic_write_u64(&sub->bytes_read, 0);
		memset(sub->samples, 0, sizeof(sub->samples));
	}
	syncpool_state_unlock();
	return starts;
}

void
syncpool_member_report(SyncpoolPhase phase, Oid relid)
{
	syncpool_state_lock(LW_EXCLUSIVE);
	syncpool_me->phase = phase;
	syncpool_me->relid = relid;
	syncpool_state_unlock();
}

void
syncpool_member_report_slot(bool has_slot)
{
	syncpool_state_lock(LW_EXCLUSIVE);
	syncpool_me->has_slot = has_slot;
	syncpool_state_unlock();
}

void
syncpool_member_report_wait(const char *sentence)
{
	syncpool_state_lock(LW_EXCLUSIVE);
	syncpool_sentence_set(syncpool_me->waiting_for, sentence);
	syncpool_state_unlock();
}

void
syncpool_member_report_postponed(const char *sentence)
{
	syncpool_state_lock(LW_EXCLUSIVE);
	syncpool_sentence_set(syncpool_me->sub->waiting_for, sentence);
	syncpool_state_unlock();
}

void
syncpool_member_report_synced(int tables, int64 rows)
{
	SyncpoolSub *sub = syncpool_me->sub;

	syncpool_state_lock(LW_EXCLUSIVE);
	syncpool_me->tables_done += tables;
	sub->tables_done += tables;
	sub->rows_done += rows;
	sub->failures = 0;
	sub->waiting_for[0] = '\0';
	if (sub->launch_after <= GetCurrentTimestamp())
		sub->last_failure[0] = '\0';
	syncpool_state_unlock();
}

void
syncpool_member_expect_builds(SyncpoolAssigned *table, int leaves, int builds)
{
	syncpool_state_lock(LW_EXCLUSIVE);
	table->leaves = leaves;
	table->builds_left = builds;
	syncpool_state_unlock();
}

TimestampTz
syncpool_member_begin_build(SyncpoolAssigned *table)
{
	TimestampTz now = GetCurrentTimestamp();

	syncpool_state_lock(LW_EXCLUSIVE);
	table->building_since = now;
	syncpool_state_unlock();
	return now;
}

void
syncpool_member_end_build(SyncpoolAssigned *table, TimestampTz began)
{
	TimestampTz now = GetCurrentTimestamp();

	syncpool_state_lock(LW_EXCLUSIVE);
	table->builds_left--;
	table->building_since = now;
	syncpool_me->sub->index_entries += (int64) pg_atomic_read_u64(&table->rows) /
									   Max(table->leaves, 1);
	syncpool_me->sub->index_usecs += now - began;
	syncpool_state_unlock();
}

void
syncpool_member_count(SyncpoolAssigned *table, int64 rows, int64 bytes)
{
	SyncpoolSub *sub = syncpool_me->sub;
	uint32 rate = pg_atomic_read_u32(&syncpool_state->max_rate);
	uint64 clock = pg_atomic_read_u64(&sub->rate_clock);
	TimestampTz paid_at;

	pg_atomic_fetch_add_u64(&table->rows, rows);
	pg_atomic_fetch_add_u64(&table->bytes, bytes);
	pg_atomic_fetch_add_u64(&sub->bytes_read, bytes);
	if (rate == 0)
		return;

	do
		paid_at = Max((TimestampTz) clock, syncpool_after(-RATE_BURST_MS)) +
				  bytes * USECS_PER_SEC / rate;
	while (!pg_atomic_compare_exchange_u64(&sub->rate_clock, &clock, paid_at));

	while (syncpool_until(paid_at) > 0)
	{
		syncpool_sleep(SYNCPOOL_WAIT_RATE, Min(syncpool_until(paid_at), RATE_BURST_MS));
		if (pg_atomic_read_u32(&syncpool_state->max_rate) != rate)
		{
			pg_atomic_write_u64(&sub->rate_clock, GetCurrentTimestamp());
			break;
		}
	}
}
