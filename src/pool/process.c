/*
 * process.c
 *	  Starting worker processes, within what max_worker_processes leaves us.
 *
 * The launcher never waits for a worker to attach.  It puts the first task in
 * the worker slot and goes on; the postmaster signals it if the process ends.
 */
#include "postgres.h"

#include "postmaster/bgworker.h"
#include "storage/proc.h"
#include "utils/memutils.h"
#include "utils/timestamp.h"

#include "base/system.h"
#include "compat.h"
#include "pool/launcher.h"

/* By worker slot.  A launcher that was restarted has none for older workers. */
static BackgroundWorkerHandle *handles[SYNCPOOL_MAX_POOL_SIZE];

/* The enabled subscriptions that core would start an apply worker for. */
List *
syncpool_missing_apply_workers(List *subscriptions)
{
	List *missing = NIL;
	int room = max_logical_replication_workers;

	LWLockAcquire(LogicalRepWorkerLock, LW_SHARED);
	foreach_ptr(SyncpoolSubInfo, info, subscriptions)
	{
		if (logicalrep_worker_find(info->subid, InvalidOid, false))
			room--;
		else if (info->enabled)
			missing = lappend_oid(missing, info->subid);
	}
	LWLockRelease(LogicalRepWorkerLock);
	return list_truncate(missing, room);
}

/* Also true of a worker that has been forked and has not attached yet. */
static bool
is_pool_process(pid_t pid)
{
	syncpool_foreach_worker(worker)
	{
		BackgroundWorkerHandle *handle = handles[worker - syncpool_state->workers];
		pid_t own = worker->pid;

		if (own == 0 && handle)
			(void) GetBackgroundWorkerPid(handle, &own);
		if (own == pid)
			return true;
	}
	return false;
}

/*
 * How many background worker slots are free.  The server keeps that to itself,
 * so count the processes; the answer can be off while one starts or ends.
 */
int
syncpool_processes_spare(void)
{
	int spare = max_worker_processes;

	for (uint32 i = 0; i < ProcGlobal->allProcCount; i++)
	{
		volatile PGPROC *proc = &ProcGlobal->allProcs[i];
		pid_t pid = proc->procLatch.owner_pid; /* on 15, proc->pid outlives the process */

		if (proc->procgloballist == &ProcGlobal->bgworkerFreeProcs && pid != 0 &&
			!is_pool_process(pid))
			spare--;
	}
	syncpool_foreach_worker(worker)
		spare--;
	return spare;
}

/* The pool must have a free worker slot.  NULL if the server has none. */
SyncpoolWorker *
syncpool_process_start(SyncpoolSub *sub, Oid userid, int key)
{
	BackgroundWorker bgw = syncpool_background_worker("syncpool worker", "syncpool_worker_main");
	SyncpoolWorker *worker;
	MemoryContext caller;
	bool registered;
	int id = 0;

	while (syncpool_state->workers[id].in_use)
		id++;
	Assert(id < syncpool_max_workers);
	worker = &syncpool_state->workers[id];

	bgw.bgw_notify_pid = MyProcPid;
	bgw.bgw_main_arg = Int32GetDatum(id);
	memcpy(bgw.bgw_extra, &worker->generation, sizeof(worker->generation));
	snprintf(bgw.bgw_name, BGW_MAXLEN, "syncpool worker %d for subscription %u", id, sub->subid);

	if (handles[id])
		pfree(handles[id]);
	handles[id] = NULL;
	caller = MemoryContextSwitchTo(TopMemoryContext);
	registered = RegisterDynamicBackgroundWorker(&bgw, &handles[id]);
	MemoryContextSwitchTo(caller);
	if (!registered)
		return NULL;

	worker->in_use = true;
	worker->sub = sub;
	worker->userid = userid;
	worker->key = key;
	worker->launched_at = sub->last_launch = GetCurrentTimestamp();
	worker->resting_until = worker->evict_at = 0;
	worker->dismissed = worker->terminated = worker->has_slot = false;
	worker->tables_done = 0;
	return worker;
}

/* Frees the worker slots of processes that will never attach. */
void
syncpool_processes_reap(void)
{
	syncpool_foreach_worker(worker)
	{
		BackgroundWorkerHandle *handle = handles[worker - syncpool_state->workers];
		pid_t pid;

		if (worker->pid == 0 && (worker->terminated || handle == NULL ||
								 GetBackgroundWorkerPid(handle, &pid) == BGWH_STOPPED))
			syncpool_worker_vacate(worker, false);
	}
}
