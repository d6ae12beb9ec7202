/*
 * main.c
 *	  A pool worker's process.  It serves one subscription, as its owner.
 */
#include "postgres.h"

#include "pgstat.h"
#include "postmaster/bgworker.h"
#include "postmaster/interrupt.h"
#include "storage/ipc.h"
#include "storage/lmgr.h"
#include "tcop/tcopprot.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"

#include "base/stop_point.h"
#include "base/xact.h"
#include "load/job.h"
#include "load/parts.h"
#include "sync/batch.h"
#include "worker/worker.h"
#include "target/maintenance.h"

/* An idle worker still moves its slot on. */
#define IDLE_TICK_MS 1000

/* The server never shrinks its caches, here or in our backend on the publisher. */
#define CACHE_LIMIT ((Size) 64 * 1024 * 1024)

static void
worker_start(Datum arg)
{
	pqsignal(SIGHUP, SignalHandlerForConfigReload);
	pqsignal(SIGTERM, die);
	BackgroundWorkerUnblockSignals();

	SYNCPOOL_STOP_POINT("before-attach", NULL);
	if (!syncpool_member_attach(arg))
		proc_exit(0);
	syncpool_session_start();

	syncpool_connect_as_worker(syncpool_me->sub->dbid, syncpool_me->userid);
	syncpool_slot_name(syncpool_session.subid, syncpool_me->key, &syncpool_session.slot_name);
	syncpool_subscription_load();
}

/* Says whether the table still wants statistics, and that it no longer does. */
static bool
needs_analyze(Oid relid, bool done)
{
	SyncpoolRecord record;
	bool needed;

	/* The table's lock keeps DROP TABLE from the record. */
	syncpool_xact_begin();
	syncpool_subscription_lock();
	syncpool_subscription_check();
	needed = ConditionalLockRelationOid(relid, AccessShareLock) &&
			 syncpool_record_get(syncpool_session.subid, relid, &record) && record.needs_analyze;
	if (needed && done)
	{
		record.needs_analyze = false;
		syncpool_record_put(&record);
	}
	else if (needed)
		syncpool_session_report(SYNCPOOL_PHASE_ANALYZING, relid,
								psprintf("analyzing %s", get_rel_name(relid)));
	syncpool_xact_commit();
	return needed;
}

static void
analyze_table(void *relid)
{
	syncpool_table_analyze(*(Oid *) relid);
}

/* Stops early, and leaves the rest queued, if the worker is wanted elsewhere. */
static void
analyze_tables(void *arg)
{
	for (int i = 0;
		 i < syncpool_me->ntables && !syncpool_me->dismissed && syncpool_me->yield_by == 0; i++)
	{
		SyncpoolItem *item = &syncpool_me->tables[i].item;
		ErrorData *error = NULL;

		item->need = SYNCPOOL_NEED_NOTHING;
		if (syncpool_auto_analyze && needs_analyze(item->relid, false))
			error = syncpool_attempt(analyze_table, &item->relid);
		if (error)
			ereport(LOG, errmsg("could not analyze the synced table with OID %u: %s", item->relid,
								error->message));
		(void) needs_analyze(item->relid, true);
	}
}

static void
survey(void *arg)
{
	syncpool_survey_run();
}

static void
connect_ahead(void *arg)
{
	syncpool_session_connect_ahead();
}

static void
tend_slot(void *arg)
{
	if (syncpool_member_sync_is_over())
		syncpool_session_release();
	else
		syncpool_session_advance();
}

static void
release_slot(void *arg)
{
	syncpool_session_release();
}

/* Returns false if it failed. */
static bool
try_step(void (*step)(void *))
{
	ErrorData *error = syncpool_attempt(step, NULL);

	if (error)
		syncpool_task_failed(error);
	return error == NULL;
}

static void
help(void)
{
	ErrorData *error = syncpool_job_help(syncpool_range_copy, syncpool_indexes_build_one);

	if (error)
		syncpool_task_failed(error);
}

static void
run_task(SyncpoolTask task)
{
	if (task == SYNCPOOL_TASK_BATCH)
		syncpool_batch_run();
	else if (task == SYNCPOOL_TASK_PART)
		help();
	else if (task == SYNCPOOL_TASK_ANALYZE)
		(void) try_step(analyze_tables);
	else if (task == SYNCPOOL_TASK_CONNECT)
		(void) try_step(connect_ahead);
	else if (!try_step(survey))
		syncpool_member_request_survey();

	if (MemoryContextMemAllocated(CacheMemoryContext, true) > CACHE_LIMIT)
		syncpool_member_resign();
	(void) pgstat_report_stat(true);
	pgstat_report_activity(STATE_IDLE, "waiting for an assignment");
	syncpool_member_finish();
}

void
syncpool_worker_main(Datum arg)
{
	MemoryContext context = AllocSetContextCreate(TopMemoryContext, "syncpool task",
												  ALLOCSET_DEFAULT_SIZES);

	worker_start(arg);
	MemoryContextSwitchTo(context);

	while (!syncpool_member_is_dismissed())
	{
		SyncpoolTask task = syncpool_member_await(IDLE_TICK_MS);

		if (ConfigReloadPending)
		{
			ConfigReloadPending = false;
			ProcessConfigFile(PGC_SIGHUP);
		}
		if (task != SYNCPOOL_TASK_NONE)
			run_task(task);
		if (syncpool_me->has_slot && syncpool_until(syncpool_me->resting_until) == 0 &&
			!syncpool_me->dismissed)
			(void) try_step(tend_slot);
		MemoryContextReset(context);
	}

	if (!try_step(release_slot))
		syncpool_member_quit();
	syncpool_member_exit();
}
