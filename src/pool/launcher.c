/*
 * launcher.c
 *	  The one process that hands out work.
 *
 * It is connected to no database.  What it knows of tables is the queue that a
 * worker's survey posts for each subscription.  Each time it is woken it makes
 * one pass over everything, under the pool's lock, and it waits for nothing
 * but the next wake-up or the next moment at which something falls due.
 */
#include "postgres.h"

#include "access/xact.h"
#include "postmaster/bgworker.h"
#include "postmaster/interrupt.h"
#include "storage/ipc.h"
#include "tcop/tcopprot.h"
#include "utils/memutils.h"
#include "utils/timestamp.h"

#include "base/system.h"
#include "base/wait.h"
#include "compat.h"
#include "pool/pass.h"

/* A worker has left, or is leaving, so that an apply worker can start. */
static bool apply_room_made = false;

List *
syncpool_subscriptions(void)
{
	List *subscriptions = NIL;

	foreach_ptr(HeapTupleData, tuple,
				syncpool_system_rows(SubscriptionRelationId, InvalidOid, 0, 0, NULL))

	{
		Form_pg_subscription form = (Form_pg_subscription) GETSTRUCT(tuple);
		SyncpoolSubInfo *info = palloc(sizeof(SyncpoolSubInfo));

		*info = (SyncpoolSubInfo){form->oid, form->subdbid, form->subowner, form->subenabled,
								  form->subname};
		subscriptions = lappend(subscriptions, info);
	}
	return subscriptions;
}

/* Fills in the pass's input, in a transaction of its own. */
static void
read_subscriptions(SyncpoolPass *pass)
{
	MemoryContext context = CurrentMemoryContext;

	StartTransactionCommand();
	MemoryContextSwitchTo(context);
	pass->subscriptions = syncpool_subscriptions();
	pass->missing_apply = syncpool_missing_apply_workers(pass->subscriptions);

	/* Core would otherwise sit out its own retry interval. */
	if (apply_room_made && syncpool_processes_spare() > 0)
	{
		foreach_oid(subid, pass->missing_apply)
			ApplyLauncherForgetWorkerStartTime(subid);
		ApplyLauncherWakeupAtCommit();
		apply_room_made = false;
	}
	CommitTransactionCommand();
	MemoryContextSwitchTo(context);
}

static uint64
wakeups_so_far(void)
{
	uint64 wakeups;

	syncpool_state_lock(LW_SHARED);
	wakeups = syncpool_state->wakeups;
	syncpool_state_unlock();
	return wakeups;
}

static void
launcher_exit(int code, Datum arg)
{
	LWLockReleaseAll();
	syncpool_state_lock(LW_EXCLUSIVE);
	syncpool_state->launcher = NULL;
	syncpool_state_unlock();
}

/* Sets up the process and announces it in shared memory. */
static void
launcher_start(void)
{
	SyncpoolPass pass = {0};

	pqsignal(SIGHUP, SignalHandlerForConfigReload);
	pqsignal(SIGTERM, die);
	BackgroundWorkerUnblockSignals();
	BackgroundWorkerInitializeConnection(NULL, NULL, 0);
	syncpool_disable_timeouts();
	(void) syncpool_area();
	before_shmem_exit(launcher_exit, 0);

	/* A disabled subscription has no apply worker to tell us of leftovers. */
	read_subscriptions(&pass);
	syncpool_state_lock(LW_EXCLUSIVE);
	syncpool_state->launcher = MyLatch;
	foreach_ptr(SyncpoolSubInfo, info, pass.subscriptions)
	{
		if (!info->enabled && foreach_current_index(info) < syncpool_state->nsubs)
			(void) syncpool_sub_enter(info->dbid, info->subid);
	}
	syncpool_state_unlock();
}

void
syncpool_launcher_main(Datum arg)
{
	MemoryContext context = AllocSetContextCreate(TopMemoryContext, "syncpool launcher",
												  ALLOCSET_DEFAULT_SIZES);

	MemoryContextSwitchTo(context);
	launcher_start();

	for (;;)
	{
		uint64 wakeups = wakeups_so_far();
		SyncpoolPass pass = {.next = DT_NOEND};

		CHECK_FOR_INTERRUPTS();
		if (ConfigReloadPending)
		{
			ConfigReloadPending = false;
			ProcessConfigFile(PGC_SIGHUP);
		}
		pg_atomic_write_u32(&syncpool_state->max_rate, syncpool_max_rate);
		MemoryContextReset(context);
		read_subscriptions(&pass);

		syncpool_state_lock(LW_EXCLUSIVE);
		pass.now = GetCurrentTimestamp();
		syncpool_pass_run(&pass, syncpool_state->wakeups == wakeups);
		syncpool_state_unlock();

		apply_room_made |= pass.room_made;
		foreach_ptr(char, line, pass.log)
			ereport(LOG, errmsg_internal("%s", line));

		if (wakeups_so_far() == wakeups && !ConfigReloadPending)
			syncpool_sleep(SYNCPOOL_WAIT_LAUNCHER,
						   pass.next == DT_NOEND ? -1 : syncpool_until(pass.next));
	}
}

void
syncpool_launcher_register(void)
{
	BackgroundWorker bgw = syncpool_background_worker("syncpool launcher",
													  "syncpool_launcher_main");

	/* That setting turns logical replication off, and pg_upgrade wants peace. */
	if (max_logical_replication_workers == 0 || IsBinaryUpgrade)
		return;

	bgw.bgw_restart_time = 1;
	RegisterBackgroundWorker(&bgw);
}
