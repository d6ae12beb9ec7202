/*
 * launcher.c
 *	  The one process that hands out work and shares the pool fairly.
 *
 * It is connected to no database.  What it knows of tables is the queue that a
 * worker's survey posts for each subscription.  Each time it is woken it makes
 * one pass over everything, under the pool's lock, and it waits for nothing
 * but the next wake-up or the next moment at which something falls due.
 */
#include "postgres.h"

#include "access/heapam.h"
#include "access/tableam.h"
#include "access/xact.h"
#include "postmaster/bgworker.h"
#include "postmaster/interrupt.h"
#include "storage/ipc.h"
#include "tcop/tcopprot.h"
#include "utils/memutils.h"
#include "utils/timestamp.h"

#include "base/wait.h"
#include "compat.h"
#include "pool/launcher.h"

/* Progress is sampled, and other people's worker slots counted, this often. */
#define TICK_MS 1000

/* A subscription's only worker is not taken from it any sooner. */
#define TURN_MS 2000

/* How long a worker that must give way gets to drop its slot. */
#define EVICTION_MS 1000

/* Processes that are starting or ending can be miscounted for this long. */
#define MISCOUNT_MS 200

/* Tidying up after a disabled subscription is left to the next command then. */
#define MAX_DISABLED_SETBACKS 10

/* A subscription's entry with what this pass knows about it. */
typedef struct Client
{
	SyncpoolSub *sub;
	const SyncpoolSubInfo *info;
	int nworkers;
	bool hungry; /* has work for a new worker, for which there is no room */
} Client;

typedef struct Pass
{
	TimestampTz now;
	TimestampTz next; /* when to look again at the latest */
	List *subscriptions;
	List *missing_apply;
	Client *clients;
	int nclients;
	int spare;	 /* background worker slots that the pool may still take */
	int free;	 /* worker slots of the pool */
	int leaving; /* workers that have been dismissed */
	List *log;	 /* lines to write once the lock is released */
} Pass;

static TimestampTz apply_short_since = 0;
static bool apply_room_made = false;

static void
look_again_at(Pass *pass, TimestampTz time)
{
	if (time > pass->now)
		pass->next = Min(pass->next, time);
}

static bool
is_idle(const SyncpoolWorker *worker)
{
	return worker->task == SYNCPOOL_TASK_NONE && !worker->dismissed;
}

static void
dismiss(Pass *pass, SyncpoolWorker *worker)
{
	syncpool_worker_dismiss(worker);
	pass->leaving++;
}

static void
evict(Pass *pass, SyncpoolWorker *worker)
{
	dismiss(pass, worker);
	worker->evict_at = syncpool_after(EVICTION_MS);
}

/* One worker may always survey, so that what was left behind is dropped. */
static int
worker_limit(const Client *client)
{
	return client->info->enabled ? Max(max_sync_workers_per_subscription, 1) : 1;
}

static bool
has_room(const Pass *pass)
{
	return pass->free > 0 && pass->spare > 0;
}

/* Should a worker that is between tasks go to another subscription? */
static bool
must_give_way(const Pass *pass, const Client *client, const SyncpoolWorker *worker)
{
	for (int i = 0; pass->leaving == 0 && i < pass->nclients; i++)
	{
		const Client *other = &pass->clients[i];

		if (other != client && other->hungry &&
			(other->nworkers + 1 < client->nworkers ||
			 (other->nworkers == 0 && syncpool_since(worker->launched_at) >= TURN_MS)))
			return true;
	}
	return false;
}

/* Gives one of the subscription's idle workers a task, if there is one. */
static bool
employ_idle_worker(Pass *pass, Client *client)
{
	SyncpoolOffer offer;

	syncpool_foreach_worker(worker)
	{
		bool has_offer;

		if (worker->sub != client->sub || !is_idle(worker) || worker->resting_until > pass->now)
			continue;

		has_offer = syncpool_offer_plan(client->sub, client->info->enabled, worker->key, &offer);
		if (has_offer && offer.task == SYNCPOOL_TASK_SURVEY)
			;
		else if (must_give_way(pass, client, worker))
			evict(pass, worker);
		else if (pass->leaving == 0 &&
				 (client->nworkers > worker_limit(client) ||
				  ((client->nworkers == worker_limit(client) || !has_room(pass)) &&
				   syncpool_orphaned_key(client->sub, true) != SYNCPOOL_NO_KEY &&
				   worker->launched_at < worker->idle_since - TURN_MS * 1000L)))
			dismiss(pass, worker); /* its successor takes the orphaned key */

		if (has_offer && !worker->dismissed)
		{
			syncpool_offer_give(&offer, worker);
			return true;
		}
	}
	return false;
}

static bool
start_worker(Pass *pass, Client *client)
{
	SyncpoolSub *sub = client->sub;
	SyncpoolWorker *worker = NULL;
	SyncpoolOffer offer;
	int key;

	client->hungry = false;
	if (client->nworkers >= worker_limit(client) || sub->launch_after > pass->now)
		return false;

	key = syncpool_free_key(sub);
	if (!syncpool_offer_plan(sub, client->info->enabled, key, &offer) ||
		(offer.task == SYNCPOOL_TASK_ANALYZE && client->nworkers > 0))
		return false;

	if (has_room(pass) && (worker = syncpool_process_start(sub, client->info->owner, key)) == NULL)
		pass->spare = 0;
	if (worker == NULL)
	{
		client->hungry = true;
		return false;
	}

	syncpool_offer_give(&offer, worker);
	client->nworkers++;
	pass->free--;
	pass->spare--;
	return true;
}

/* Those with the fewest workers first, then those that have waited longest. */
static int
compare_clients(const void *left, const void *right)
{
	const Client *a = left;
	const Client *b = right;

	if (a->nworkers != b->nworkers)
		return a->nworkers - b->nworkers;
	return timestamptz_cmp_internal(a->sub->last_launch, b->sub->last_launch);
}

/* Hands out tasks in rounds of one for each subscription. */
static void
hand_out_work(Pass *pass)
{
	bool progress = true;

	while (progress)
	{
		progress = false;
		qsort(pass->clients, pass->nclients, sizeof(Client), compare_clients);
		for (int i = 0; i < pass->nclients; i++)
			progress |= employ_idle_worker(pass, &pass->clients[i]) ||
						start_worker(pass, &pass->clients[i]);
	}
}

/* Sends away the workers that found nothing to do, at once or in time. */
static void
retire_idle_workers(Pass *pass, const Client *client)
{
	const SyncpoolSub *sub = client->sub;
	bool wanted_elsewhere = false;
	bool surveying = sub->needs_survey;

	for (int i = 0; i < pass->nclients; i++)
		wanted_elsewhere |= pass->clients[i].hungry && &pass->clients[i] != client;
	syncpool_foreach_worker(worker)
		surveying |= worker->sub == sub && worker->task == SYNCPOOL_TASK_SURVEY;

	syncpool_foreach_worker(worker)
	{
		TimestampTz timeout;

		if (worker->sub != sub || !is_idle(worker))
			continue;

		timeout = Max(worker->resting_until,
					  TimestampTzPlusMilliseconds(worker->idle_since, syncpool_idle_timeout));
		if (wanted_elsewhere && pass->leaving == 0)
			evict(pass, worker);
		else if (timeout <= pass->now ||
				 (!client->info->enabled && worker->resting_until > pass->now) ||
				 (pass->leaving == 0 && client->nworkers >= worker_limit(client) &&
				  worker->resting_until <= pass->now &&
				  syncpool_orphaned_key(sub, true) != SYNCPOOL_NO_KEY) ||
				 (!surveying && (!client->info->enabled || max_sync_workers_per_subscription == 0 ||
								 (!syncpool_sub_needs(sub, SYNCPOOL_NEED_SYNC) &&
								  !syncpool_sub_needs(sub, SYNCPOOL_NEED_ANALYZE)))))
			dismiss(pass, worker);

		look_again_at(pass, timeout);
		look_again_at(pass, worker->resting_until);
	}
}

/*
 * Statistics can wait for a task that has no other worker to go to.  Analysis
 * stops after the table at hand; if that takes long the worker is terminated,
 * though not for a table that has been tried before and may just go back.
 */
static void
interrupt_analysis(Pass *pass, const Client *client)
{
	const SyncpoolItem *first;
	SyncpoolOffer offer;

	if (pass->leaving > 0 || client->sub->launch_after > pass->now ||
		!syncpool_offer_plan(client->sub, client->info->enabled, SYNCPOOL_NO_KEY, &offer) ||
		offer.task == SYNCPOOL_TASK_ANALYZE)
		return;
	first = offer.npicked > 0 ? &syncpool_sub_items(client->sub)[offer.picked[0]] : NULL;

	syncpool_foreach_worker(worker)
	{
		if (worker->task != SYNCPOOL_TASK_ANALYZE ||
			(worker->sub != client->sub && !client->hungry))
			continue;
		if (worker->yield_by == 0)
			worker->yield_by = syncpool_after(EVICTION_MS);
		else if (worker->yield_by <= pass->now &&
				 !(first && (first->failing || first->postponed > 0)))
			syncpool_worker_terminate(worker);
		look_again_at(pass, worker->yield_by);
		return;
	}
}

/* What stopping the worker would throw away. */
static uint64
work_at_stake(SyncpoolWorker *worker)
{
	if (worker->task == SYNCPOOL_TASK_PART)
		worker = worker->job_owner;
	if (worker->task == SYNCPOOL_TASK_NONE)
		return 0;
	return 1 + (worker->ntables > 0 ? pg_atomic_read_u64(&worker->tables[0].bytes) : 0);
}

/* An apply worker that has no background worker slot gets one of ours. */
static void
make_room_for_apply(Pass *pass)
{
	SyncpoolWorker *victim = NULL;

	if (pass->spare >= 0 || pass->missing_apply == NIL)
	{
		apply_short_since = 0;
		return;
	}
	if (apply_short_since == 0)
		apply_short_since = pass->now;
	if (pass->leaving > 0 || syncpool_since(apply_short_since) < MISCOUNT_MS)
	{
		look_again_at(pass, syncpool_after(MISCOUNT_MS));
		return;
	}

	syncpool_foreach_worker(worker)
	{
		if (victim == NULL || work_at_stake(worker) < work_at_stake(victim))
			victim = worker;
	}
	if (victim)
	{
		evict(pass, victim);
		apply_room_made = true;
		apply_short_since = 0;
	}
}

static void
explain_shortage(Pass *pass, const Client *client)
{
	SyncpoolSub *sub = client->sub;
	const char *want = NULL;
	const char *setting = NULL;

	if (client->hungry)
	{
		setting = pass->free == 0 ? "syncpool.max_workers" : "max_worker_processes";
		want = psprintf("a free %s (%s)",
						pass->free == 0 ? "pool worker" : "background worker slot", setting);
	}
	syncpool_sentence_set(sub->short_of, want);

	/* A pool that is merely busy is nothing to report. */
	if (!client->hungry || (pass->free == 0 && syncpool_max_workers > 0))
	{
		sub->starved_since = 0;
		return;
	}
	if (sub->starved_since == 0)
		sub->starved_since = pass->now;
	if (syncpool_since(sub->starved_since) < MISCOUNT_MS)
		look_again_at(pass, syncpool_after(MISCOUNT_MS / 10));
	else if (!sub->starvation_logged && client->info->enabled)
	{
		sub->starvation_logged = true;
		pass->log = lappend(
			pass->log,
			psprintf("could not start a pool worker for subscription \"%s\": \"%s\" is too low",
					 NameStr(client->info->name), setting));
	}
}

/* Samples a running sync, and reports the end of one. */
static void
follow_progress(Pass *pass, const Client *client)
{
	SyncpoolSub *sub = client->sub;
	const SyncpoolItem *items = syncpool_sub_items(sub);

	for (int i = 0; i < sub->nitems; i++)
	{
		if (items[i].need != SYNCPOOL_NEED_NOTHING)
			look_again_at(pass, items[i].not_before);
	}
	look_again_at(pass, sub->launch_after);
	look_again_at(pass, sub->held_until);

	if (sub->started_at == 0)
		return;

	if (TimestampDifferenceExceeds(sub->samples[0].at, pass->now, TICK_MS))
	{
		memmove(&sub->samples[1], &sub->samples[0],
				(SYNCPOOL_SAMPLES - 1) * sizeof(SyncpoolSample));
		sub->samples[0] = (SyncpoolSample){pass->now, (int64) pg_atomic_read_u64(&sub->bytes_read),
										   sub->tables_done};
	}
	look_again_at(pass, TimestampTzPlusMilliseconds(sub->samples[0].at, TICK_MS));

	if (!client->info->enabled || syncpool_sub_needs(sub, SYNCPOOL_NEED_SYNC))
		return;

	pass->log = lappend(
		pass->log,
		psprintf("pool sync of subscription \"%s\" has finished: %lld tables, %lld rows, %.1f s",
				 NameStr(client->info->name), (long long) sub->tables_done,
				 (long long) sub->rows_done, (double) syncpool_since(sub->started_at) / 1000));
	sub->started_at = 0;
	sub->waiting_for[0] = sub->setback[0] = '\0';

	/* Those that stay for the statistics drop their replication slots now. */
	syncpool_foreach_worker(worker)
	{
		if (worker->sub == sub && worker->latch)
			SetLatch(worker->latch);
	}
}

static bool
is_finished(const Client *client)
{
	const SyncpoolSub *sub = client->sub;

	if (syncpool_sub_worker_count(sub) > 0)
		return false;
	if (!client->info->enabled)
		return !sub->needs_survey || sub->setbacks >= MAX_DISABLED_SETBACKS;
	return !sub->needs_survey && !syncpool_sub_needs(sub, SYNCPOOL_NEED_SYNC) &&
		   !syncpool_sub_needs(sub, SYNCPOOL_NEED_ANALYZE);
}

/*
 * Matches the entries with pg_subscription.  The list may be older than an
 * entry unless nobody has woken us since it was read.
 */
static void
take_stock(Pass *pass, bool list_is_current)
{
	ListCell *cell;

	if (syncpool_state->rescan && list_is_current)
	{
		syncpool_state->rescan = false;
		foreach(cell, pass->subscriptions)
		{
			SyncpoolSubInfo *info = lfirst(cell);

			if (info->enabled)
				(void) syncpool_sub_enter(info->dbid, info->subid);
		}
	}

	syncpool_processes_reap();
	pass->clients = palloc0(syncpool_state->nsubs * sizeof(Client));
	syncpool_foreach_sub(sub)
	{
		Client client = {sub, NULL, syncpool_sub_worker_count(sub), false};

		foreach(cell, pass->subscriptions)
		{
			if (((SyncpoolSubInfo *) lfirst(cell))->subid == sub->subid)
				client.info = lfirst(cell);
		}
		if (client.info)
			pass->clients[pass->nclients++] = client;
		else if (list_is_current && client.nworkers == 0)
			syncpool_sub_remove(sub);
		else if (list_is_current)
		{
			syncpool_foreach_worker(worker)
			{
				if (worker->sub == sub)
					syncpool_worker_dismiss(worker);
			}
		}
		look_again_at(pass, syncpool_after(TICK_MS));
	}

	syncpool_foreach_worker(worker)
	{
		if (worker->evict_at != 0 && worker->evict_at <= pass->now)
			syncpool_worker_terminate(worker);
	}

	pass->spare = syncpool_processes_spare() - list_length(pass->missing_apply);
	pass->free = syncpool_max_workers;
	syncpool_foreach_worker(worker)
	{
		pass->free--;
		pass->leaving += worker->dismissed;
	}
}

/* A worker may take its time to leave only while nobody needs its place. */
static void
hurry_leavers(Pass *pass)
{
	bool needed = apply_short_since != 0;

	for (int i = 0; i < pass->nclients; i++)
		needed |= pass->clients[i].hungry;

	syncpool_foreach_worker(worker)
	{
		if (needed && worker->dismissed && worker->evict_at == 0)
			worker->evict_at = syncpool_after(EVICTION_MS);
		look_again_at(pass, worker->evict_at);
	}
}

static void
run_pass(Pass *pass, bool list_is_current)
{
	take_stock(pass, list_is_current);
	make_room_for_apply(pass);
	hand_out_work(pass);

	for (int i = 0; i < pass->nclients; i++)
	{
		retire_idle_workers(pass, &pass->clients[i]);
		interrupt_analysis(pass, &pass->clients[i]);
		explain_shortage(pass, &pass->clients[i]);
		follow_progress(pass, &pass->clients[i]);
	}
	for (int i = 0; list_is_current && i < pass->nclients; i++)
	{
		if (is_finished(&pass->clients[i]))
			syncpool_sub_remove(pass->clients[i].sub);
	}
	hurry_leavers(pass);
}

List *
syncpool_subscriptions(void)
{
	Relation rel = table_open(SubscriptionRelationId, AccessShareLock);
	TableScanDesc scan = table_beginscan_catalog(rel, 0, NULL);
	List *subscriptions = NIL;
	HeapTuple tuple;

	while ((tuple = heap_getnext(scan, ForwardScanDirection)) != NULL)
	{
		Form_pg_subscription form = (Form_pg_subscription) GETSTRUCT(tuple);
		SyncpoolSubInfo *info = palloc(sizeof(SyncpoolSubInfo));

		*info = (SyncpoolSubInfo){form->oid, form->subdbid, form->subowner, form->subenabled,
								  form->subname};
		subscriptions = lappend(subscriptions, info);
	}
	table_endscan(scan);
	table_close(rel, AccessShareLock);
	return subscriptions;
}

static void
read_subscriptions(Pass *pass)
{
	MemoryContext context = CurrentMemoryContext;
	ListCell *cell;

	StartTransactionCommand();
	MemoryContextSwitchTo(context);
	pass->subscriptions = syncpool_subscriptions();
	pass->missing_apply = syncpool_missing_apply_workers(pass->subscriptions);

	/* Core would otherwise sit out its own retry interval. */
	if (apply_room_made && syncpool_processes_spare() > 0)
	{
		foreach(cell, pass->missing_apply)
			ApplyLauncherForgetWorkerStartTime(lfirst_oid(cell));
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

static void
launcher_start(void)
{
	Pass pass = {0};
	ListCell *cell;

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
	foreach(cell, pass.subscriptions)
	{
		SyncpoolSubInfo *info = lfirst(cell);

		if (!info->enabled && foreach_current_index(cell) < syncpool_state->nsubs)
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
		Pass pass = {.next = DT_NOEND};
		ListCell *cell;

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
		run_pass(&pass, syncpool_state->wakeups == wakeups);
		syncpool_state_unlock();

		foreach(cell, pass.log)
			ereport(LOG, errmsg_internal("%s", (char *) lfirst(cell)));

		if (wakeups_so_far() == wakeups && !ConfigReloadPending)
			syncpool_sleep(SYNCPOOL_WAIT_LAUNCHER,
						   pass.next == DT_NOEND ? -1 : syncpool_until(pass.next));
	}
}

void
syncpool_launcher_register(void)
{
	BackgroundWorker bgw = {0};

	/* That setting turns logical replication off, and pg_upgrade wants peace. */
	if (max_logical_replication_workers == 0 || IsBinaryUpgrade)
		return;

	bgw.bgw_flags = BGWORKER_SHMEM_ACCESS | BGWORKER_BACKEND_DATABASE_CONNECTION;
	bgw.bgw_start_time = BgWorkerStart_RecoveryFinished;
	bgw.bgw_restart_time = 1;
	strlcpy(bgw.bgw_library_name, "pg_syncpool", sizeof(bgw.bgw_library_name));
	strlcpy(bgw.bgw_function_name, "syncpool_launcher_main", BGW_MAXLEN);
	strlcpy(bgw.bgw_type, "syncpool launcher", BGW_MAXLEN);
	strlcpy(bgw.bgw_name, "syncpool launcher", BGW_MAXLEN);
	RegisterBackgroundWorker(&bgw);
}
