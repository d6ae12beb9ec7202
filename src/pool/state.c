/*
 * state.c
 *	  The pool's shared memory, and the changes to it that several kinds of
 *	  process make.
 */
#include "postgres.h"

#include <signal.h>

#include "access/xlog.h"
#include "miscadmin.h"
#include "replication/logicallauncher.h"
#include "mb/pg_wchar.h"
#include "storage/ipc.h"
#include "storage/shmem.h"
#include "utils/memutils.h"
#include "utils/timestamp.h"

#include "base/wait.h"
#include "pool/state.h"

#define LOCK_NAME "pg_syncpool"

/* Entries beyond one for each apply worker, for disabled subscriptions. */
#define SPARE_SUBS 16

/* A publisher that is back should not have to wait minutes for us. */
#define MAX_BACKOFF_DOUBLINGS 2

SyncpoolState *syncpool_state = NULL;

static shmem_request_hook_type next_request_hook = NULL;
static shmem_startup_hook_type next_startup_hook = NULL;

static int
sub_count(void)
{
	return max_logical_replication_workers + SPARE_SUBS;
}

static Size
workers_offset(void)
{
	return MAXALIGN(sizeof(SyncpoolState)) + MAXALIGN(mul_size(sub_count(), sizeof(SyncpoolSub)));
}

static Size
appliers_offset(void)
{
	return add_size(workers_offset(), mul_size(syncpool_max_workers, sizeof(SyncpoolWorker)));
}

static Size
state_size(void)
{
	return add_size(appliers_offset(),
					mul_size(max_logical_replication_workers, sizeof(SyncpoolApplier)));
}

static void
request_state(void)
{
	if (next_request_hook)
		next_request_hook();
	RequestAddinShmemSpace(state_size());
	RequestNamedLWLockTranche(LOCK_NAME, 1);
}

static void
initialize_state(SyncpoolState *state)
{
	memset(state, 0, state_size());
	state->origins = syncpool_max_workers;
	state->lock = &GetNamedLWLockTranche(LOCK_NAME)->lock;
	ConditionVariableInit(&state->task_ended);
	state->area_tranche = state->lock->tranche;
	state->nsubs = sub_count();
	state->subs = (SyncpoolSub *) ((char *) state + MAXALIGN(sizeof(SyncpoolState)));
	state->workers = (SyncpoolWorker *) ((char *) state + workers_offset());
	state->appliers = (SyncpoolApplier *) ((char *) state + appliers_offset());
	pg_atomic_init_u32(&state->max_rate, syncpool_max_rate);
	pg_atomic_init_u64(&state->notes_until, 0);

	for (int w = 0; w < syncpool_max_workers; w++)
	{
		for (int t = 0; t < SYNCPOOL_MAX_BATCH; t++)
		{
			SyncpoolAssigned *table = &state->workers[w].tables[t];

			pg_atomic_init_u64(&table->rows, 0);
			pg_atomic_init_u64(&table->bytes, 0);
			pg_atomic_init_u64(&table->rows_expected, 0);
		}
	}
}

static void
attach_state(void)
{
	bool found;

	if (next_startup_hook)
		next_startup_hook();

	LWLockAcquire(AddinShmemInitLock, LW_EXCLUSIVE);
	syncpool_state = ShmemInitStruct("pg_syncpool", state_size(), &found);
	if (!found)
		initialize_state(syncpool_state);
	LWLockRelease(AddinShmemInitLock);
}

void
syncpool_state_install(void)
{
	next_request_hook = shmem_request_hook;
	shmem_request_hook = request_state;
	next_startup_hook = shmem_startup_hook;
	shmem_startup_hook = attach_state;
}

void
syncpool_state_lock(LWLockMode mode)
{
	LWLockAcquire(syncpool_state->lock, mode);
}

void
syncpool_state_unlock(void)
{
	LWLockRelease(syncpool_state->lock);
}

dsa_area *
syncpool_area(void)
{
	static dsa_area *area = NULL;
	MemoryContext caller;

	if (area != NULL)
		return area;

	Assert(!LWLockHeldByMe(syncpool_state->lock));
	caller = MemoryContextSwitchTo(TopMemoryContext);
	syncpool_state_lock(LW_EXCLUSIVE);
	if (syncpool_state->has_area)
		area = dsa_attach(syncpool_state->area);
	else
	{
		area = dsa_create(syncpool_state->area_tranche);
		dsa_pin(area);
		syncpool_state->area = dsa_get_handle(area);
		syncpool_state->has_area = true;
	}
	dsa_pin_mapping(area);
	syncpool_state_unlock();
	MemoryContextSwitchTo(caller);
	return area;
}

SyncpoolSub *
syncpool_sub_find(Oid subid)
{
	syncpool_foreach_sub(sub)
	{
		if (sub->subid == subid)
			return sub;
	}
	return NULL;
}

/* A new entry needs a survey.  NULL if there is no room for it just now. */
SyncpoolSub *
syncpool_sub_enter(Oid dbid, Oid subid)
{
	SyncpoolSub *sub = syncpool_sub_find(subid);

	for (int i = 0; sub == NULL && i < syncpool_state->nsubs; i++)
	{
		if (OidIsValid(syncpool_state->subs[i].subid))
			continue;
		sub = &syncpool_state->subs[i];
		memset(sub, 0, sizeof(SyncpoolSub));
		sub->subid = subid;
		sub->dbid = dbid;
		sub->needs_survey = true;
		sub->max_locks = SYNCPOOL_BATCH_LOCKS;
		pg_atomic_init_u64(&sub->bytes_read, 0);
		pg_atomic_init_u64(&sub->rate_clock, 0);
	}
	if (sub == NULL)
		syncpool_state->rescan = true;
	return sub;
}

/* It must have no workers. */
void
syncpool_sub_remove(SyncpoolSub *sub)
{
	if (DsaPointerIsValid(sub->queue))
		dsa_free(syncpool_area(), sub->queue);
	sub->subid = InvalidOid;
}

/* The queue, which has sub->nitems entries; NULL if it is empty. */
SyncpoolItem *
syncpool_sub_items(const SyncpoolSub *sub)
{
	return sub->nitems > 0 ? dsa_get_address(syncpool_area(), sub->queue) : NULL;
}

/* Cuts at a character boundary.  NULL empties the field. */
void
syncpool_sentence_set(char *field, const char *sentence)
{
	int length = sentence ? pg_mbcliplen(sentence, (int) strlen(sentence), SYNCPOOL_SENTENCE - 1) :
							0;

	if (length > 0)
		memcpy(field, sentence, length);
	field[length] = '\0';
}

/* Counts a failure that was no table's fault, and delays the next worker accordingly. */
void
syncpool_sub_back_off(SyncpoolSub *sub, const char *why)
{
	sub->failures++;
	sub->launch_after =
		syncpool_after(syncpool_backoff(wal_retrieve_retry_interval,
										Min(sub->failures, MAX_BACKOFF_DOUBLINGS + 1)));
	syncpool_sentence_set(sub->last_failure, why);
}

/*
 * The counter keeps the wake-up even if the launcher is in some other wait,
 * which would reset its latch.
 */
void
syncpool_launcher_wake(void)
{
	syncpool_state->wakeups++;
	if (syncpool_state->launcher)
		SetLatch(syncpool_state->launcher);
}

/* The worker is to finish its task, drop what it can and exit. */
void
syncpool_worker_dismiss(SyncpoolWorker *worker)
{
	worker->dismissed = true;
	if (worker->latch)
		SetLatch(worker->latch);
}

/* The worker is to exit now; a survey then tidies up after it. */
void
syncpool_worker_terminate(SyncpoolWorker *worker)
{
	if (worker->terminated)
		return;
	worker->dismissed = worker->terminated = true;

	/* One that has not attached never will; the launcher frees its worker slot. */
	if (worker->pid == 0)
		syncpool_launcher_wake();
	else
		kill(worker->pid, SIGTERM);
}

/* Is the helper at work on a part of the owner's current job? */
bool
syncpool_worker_helps(const SyncpoolWorker *helper, const SyncpoolWorker *owner)
{
	return helper->task == SYNCPOOL_TASK_PART && helper->job_owner == owner && owner->job.open &&
		   helper->job_serial == owner->job.serial;
}

/* Helpers that are still at work are stopped. */
void
syncpool_job_close(SyncpoolWorker *owner)
{
	if (!owner->job.open)
		return;

	syncpool_foreach_worker(helper)
	{
		if (syncpool_worker_helps(helper, owner))
			syncpool_worker_terminate(helper);
	}
	owner->job.open = false;
	dsa_free(syncpool_area(), owner->job.description);
}

/* Records the first failure of a helper, for the job's owner to raise. */
void
syncpool_job_fail(SyncpoolWorker *helper, int code, const char *message)
{
	SyncpoolWorker *owner = helper->job_owner;

	if (helper->task != SYNCPOOL_TASK_PART || !syncpool_worker_helps(helper, owner) ||
		owner->job.failure_code != 0)
		return;
	owner->job.failure_code = code;
	syncpool_sentence_set(owner->job.failure, message);
}

/* Puts the worker's tables back in the queue, as it has left their items. */
static void
hand_back_tables(SyncpoolWorker *worker)
{
	SyncpoolItem *items = syncpool_sub_items(worker->sub);
	int id = (int) (worker - syncpool_state->workers);

	for (int i = 0; worker->ntables > 0 && i < worker->sub->nitems; i++)
	{
		if (items[i].worker != id)
			continue;
		for (int t = 0; t < worker->ntables; t++)
		{
			bool unseen = items[i].unseen;

			if (worker->tables[t].item.relid != items[i].relid)
				continue;
			items[i] = worker->tables[t].item;
			items[i].worker = SYNCPOOL_NO_WORKER;
			items[i].unseen = unseen;
			break;
		}
	}
	worker->ntables = 0;
}

/* Returns the tables to the queue, closes any job, and makes the worker idle. */
void
syncpool_worker_end_task(SyncpoolWorker *worker)
{
	/* A survey passes over assigned tables, and so may have missed a change. */
	if (worker->ntables > 0 && worker->task_change_count != worker->sub->change_count)
		worker->sub->needs_survey = true;

	if (worker->task == SYNCPOOL_TASK_PART && syncpool_worker_helps(worker, worker->job_owner))
		SetLatch(worker->job_owner->latch);

	syncpool_job_close(worker);
	hand_back_tables(worker);
	worker->task = SYNCPOOL_TASK_NONE;
	worker->head_starts = 0;
	worker->sorters_wanted = 0;
	worker->yield_by = 0;
	worker->phase = SYNCPOOL_PHASE_IDLE;
	worker->relid = InvalidOid;
	worker->waiting_for[0] = '\0';
	worker->idle_since = GetCurrentTimestamp();
	syncpool_launcher_wake();
	ConditionVariableBroadcast(&syncpool_state->task_ended);
}

/* Frees the worker slot.  An orderly exit is one that left nothing to tidy. */
void
syncpool_worker_vacate(SyncpoolWorker *worker, bool orderly)
{
	SyncpoolSub *sub = worker->sub;

	if (!orderly)
	{
		sub->needs_survey = true;
		syncpool_job_fail(worker, ERRCODE_ADMIN_SHUTDOWN,
						  "a pool worker that had a part of the table was terminated");
	}
	if (!orderly && !worker->terminated)
	{
		sub->culprit = worker->task == SYNCPOOL_TASK_BATCH ? worker->relid : InvalidOid;
		syncpool_sub_back_off(
			sub, "a new pool worker, as the last one was terminated (see the server log)");
	}

	syncpool_worker_end_task(worker);
	worker->in_use = false;
	worker->generation++;
	worker->pid = 0;
	worker->latch = NULL;
}

int64
syncpool_large_bytes(void)
{
	int64 bytes = SYNCPOOL_BATCH_BYTES / 2;

	if (syncpool_split_threshold >= 0)
		bytes = Min(bytes, (int64) syncpool_split_threshold * 1024);
	return bytes;
}

/* The entry may be NULL, for a subscription that has none. */
int
syncpool_sub_allowed_workers(const SyncpoolSub *sub)
{
	return sub && sub->workers > 0 ? sub->workers : max_sync_workers_per_subscription;
}

int
syncpool_sub_usable_workers(const SyncpoolSub *sub)
{
	return Max(Min(syncpool_sub_allowed_workers(sub), syncpool_max_workers), 1);
}
