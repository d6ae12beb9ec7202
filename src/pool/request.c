/*
 * request.c
 *	  What other processes can ask of the pool.
 */
#include "postgres.h"

#include "miscadmin.h"

#include "base/wait.h"
#include "pool/request.h"
#include "pool/state.h"

/* Spares the launcher workers that could only wait for the caller's commit. */
#define STOP_HOLD_MS 1000

#define STOP_POLL_MS 2

void
syncpool_request(Oid subid, int flags)
{
	SyncpoolSub *sub;

	syncpool_state_lock(LW_EXCLUSIVE);
	sub = flags & SYNCPOOL_REQUEST_WORK ? syncpool_sub_enter(MyDatabaseId, subid) :
										  syncpool_sub_find(subid);
	if (sub &&
		(flags & (SYNCPOOL_REQUEST_CHANGED | SYNCPOOL_REQUEST_RETRY | SYNCPOOL_REQUEST_SURVEY)))
	{
		sub->needs_survey = true;
		sub->held_until = sub->draining_until = sub->launch_after = 0;
		sub->failures = 0;
		sub->change_count += (flags & SYNCPOOL_REQUEST_CHANGED) != 0;
		sub->end_backoff |= (flags & SYNCPOOL_REQUEST_RETRY) != 0;
	}
	if (sub && (flags & SYNCPOOL_REQUEST_WORKERS(0)))
		sub->workers = flags >> SYNCPOOL_REQUEST_WORKERS_SHIFT;
	if (sub && (flags & (SYNCPOOL_REQUEST_CREATED | SYNCPOOL_REQUEST_CHANGED)))
		sub->as_created = sub->change_count == 0;
	syncpool_foreach_worker(worker)
	{
		if (worker->sub != sub)
			continue;
		if (flags & SYNCPOOL_REQUEST_RETRY)
			worker->resting_until = 0;
		if ((flags & SYNCPOOL_REQUEST_STOP) && worker->task == SYNCPOOL_TASK_NONE)
			syncpool_worker_dismiss(worker);
		else if (flags & SYNCPOOL_REQUEST_STOP && worker->pid != MyProcPid)
			syncpool_worker_terminate(worker);
	}
	syncpool_launcher_wake();
	syncpool_state_unlock();
}

void
syncpool_request_drain(Oid subid, int milliseconds)
{
	SyncpoolSub *sub;

	syncpool_state_lock(LW_EXCLUSIVE);
	if ((sub = syncpool_sub_find(subid)) != NULL)
		sub->draining_until = syncpool_after(milliseconds);
	syncpool_launcher_wake();
	syncpool_state_unlock();
}

static bool
has_any_table(const SyncpoolWorker *worker, List *relids)
{
	for (int i = 0; i < worker->ntables; i++)
	{
		if (list_member_oid(relids, worker->tables[i].item.relid))
			return true;
	}
	return false;
}

/* Has a worker of the subscription been told to terminate, and not exited yet? */
static bool
any_is_terminating(Oid subid)
{
	bool found = false;

	syncpool_state_lock(LW_SHARED);
	syncpool_foreach_worker(worker)
		found |= worker->sub->subid == subid && worker->terminated && worker->pid != 0;
	syncpool_state_unlock();
	return found;
}

/* Terminates all workers, or those that have one of the tables, and waits for them. */
static void
stop_workers(Oid subid, bool all, List *relids)
{
	syncpool_state_lock(LW_EXCLUSIVE);
	syncpool_foreach_worker(worker)
	{
		if (worker->sub->subid != subid || worker->pid == MyProcPid ||
			!(all || has_any_table(worker, relids)))
			continue;
		worker->sub->held_until = syncpool_after(STOP_HOLD_MS);
		syncpool_worker_terminate(worker);
	}
	syncpool_state_unlock();

	/* This includes helpers, which an exiting owner terminates in its turn. */
	while (any_is_terminating(subid))
		syncpool_sleep(SYNCPOOL_WAIT_WORKERS, STOP_POLL_MS);
}

void
syncpool_request_stop_all(Oid subid)
{
	stop_workers(subid, true, NIL);
}

void
syncpool_request_recall(Oid subid, List *relids)
{
	stop_workers(subid, false, relids);
}
