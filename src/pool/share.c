/*
 * share.c
 *	  Which subscription gets a worker, and which worker has to go.
 *
 * Apply workers come before the pool, a subscription with fewer workers before
 * one with more, and syncing before statistics.
 */
#include "postgres.h"

#include "utils/timestamp.h"

#include "base/wait.h"
#include "pool/pass.h"

/* A subscription's only worker is not taken from it any sooner. */
#define TURN_MS 2000

/* How long a worker that must give way gets to drop its slot. */
#define EVICTION_MS 1000

static TimestampTz apply_short_since = 0;

static bool
is_idle(const SyncpoolWorker *worker)
{
	return worker->task == SYNCPOOL_TASK_NONE && !worker->dismissed;
}

/* The worker is to exit once it has finished its task. */
static void
dismiss(SyncpoolPass *pass, SyncpoolWorker *worker)
{
	syncpool_worker_dismiss(worker);
	pass->leaving++;
}

/* The worker is to exit, and is terminated if it has not done so shortly. */
static void
evict(SyncpoolPass *pass, SyncpoolWorker *worker)
{
	dismiss(pass, worker);
	worker->evict_at = syncpool_after(EVICTION_MS);
}

/* One worker may always survey, so that what was left behind is dropped. */
static int
worker_limit(const SyncpoolClient *client)
{
	return client->info->enabled ? Max(syncpool_sub_allowed_workers(client->sub), 1) : 1;
}

/* A survey needs no origin, and drops those that evicted workers have left. */
static bool
has_room_for(const SyncpoolPass *pass, SyncpoolTask task)
{
	int without_origin = task == SYNCPOOL_TASK_SURVEY ? syncpool_max_workers - pass->size : 0;

	return pass->free + without_origin > 0 && pass->spare > 0;
}

/* Should a worker that is between tasks go to another subscription? */
static bool
must_give_way(const SyncpoolPass *pass, const SyncpoolClient *client, const SyncpoolWorker *worker)
{
	for (int i = 0; pass->leaving == 0 && i < pass->nclients; i++)
	{
		const SyncpoolClient *other = &pass->clients[i];

		if (other != client && other->hungry &&
			(other->nworkers + 1 < client->nworkers ||
			 (other->nworkers == 0 && syncpool_since(worker->launched_at) >= TURN_MS)))
			return true;
	}
	return false;
}

/* Gives one of the subscription's idle workers a task, if there is one. */
static bool
employ_idle_worker(SyncpoolPass *pass, SyncpoolClient *client)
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
		else if (pass->free + pass->leaving < 0 && !worker->has_slot)
			dismiss(pass, worker); /* there is no origin for it */
		else if (must_give_way(pass, client, worker))
			evict(pass, worker);
		else if (pass->leaving == 0 &&
				 (client->nworkers > worker_limit(client) ||
				  ((client->nworkers == worker_limit(client) ||
					!has_room_for(pass, SYNCPOOL_TASK_BATCH)) &&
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

/*
 * Starts a worker with its first task.  Marks the client as hungry if it has
 * such a task, other than a head start, and there is no room for the worker.
 */
static bool
start_worker(SyncpoolPass *pass, SyncpoolClient *client)
{
	SyncpoolSub *sub = client->sub;
	SyncpoolWorker *worker = NULL;
	SyncpoolOffer offer;
	int key;

	client->hungry = false;
	if (client->nworkers >= worker_limit(client) || sub->launch_after > pass->now)
		return false;

	key = syncpool_free_key(sub);
	if (!(syncpool_offer_plan(sub, client->info->enabled, key, &offer) ||
		  syncpool_offer_head_start(sub, &offer)) ||
		(offer.task == SYNCPOOL_TASK_ANALYZE && client->nworkers > 0))
		return false;

	if (has_room_for(pass, offer.task) &&
		(worker = syncpool_process_start(sub, client->info->owner, key)) == NULL)
		pass->spare = 0;
	if (worker == NULL)
	{
		client->hungry = offer.task != SYNCPOOL_TASK_CONNECT;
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
	const SyncpoolClient *a = left;
	const SyncpoolClient *b = right;

	if (a->nworkers != b->nworkers)
		return a->nworkers - b->nworkers;
	return timestamptz_cmp_internal(a->sub->last_launch, b->sub->last_launch);
}

/* Hands out tasks in rounds of one for each subscription. */
static void
hand_out_work(SyncpoolPass *pass)
{
	bool progress = true;

	while (progress)
	{
		progress = false;
		qsort(pass->clients, pass->nclients, sizeof(SyncpoolClient), compare_clients);
		for (int i = 0; i < pass->nclients; i++)
			progress |= employ_idle_worker(pass, &pass->clients[i]) ||
						start_worker(pass, &pass->clients[i]);
	}
}

/* Sends away the workers that found nothing to do, at once or in time. */
static void
retire_idle_workers(SyncpoolPass *pass, const SyncpoolClient *client)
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
				 (pass->leaving == 0 &&
				  (client->nworkers >= worker_limit(client) || client->hungry) &&
				  worker->resting_until <= pass->now &&
				  syncpool_orphaned_key(sub, true) != SYNCPOOL_NO_KEY) ||
				 (!surveying && (!client->info->enabled || syncpool_sub_allowed_workers(sub) == 0 ||
								 (!syncpool_sub_needs(sub, SYNCPOOL_NEED_SYNC) &&
								  !syncpool_sub_needs(sub, SYNCPOOL_NEED_ANALYZE)))))
			dismiss(pass, worker);

		syncpool_pass_again_at(pass, timeout);
		syncpool_pass_again_at(pass, worker->resting_until);
	}
}

/*
 * Statistics can wait for a task that has no other worker to go to.  Analysis
 * stops after the table at hand; if that takes long the worker is terminated,
 * though not for a table that has been tried before and may just go back.
 */
static void
interrupt_analysis(SyncpoolPass *pass, const SyncpoolClient *client)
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
		syncpool_pass_again_at(pass, worker->yield_by);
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

/* The worker to evict, among those that are not being evicted already. */
static SyncpoolWorker *
least_at_stake(bool with_origin)
{
	SyncpoolWorker *victim = NULL;

	syncpool_foreach_worker(worker)
	{
		if (worker->evict_at == 0 && (worker->has_slot || !with_origin) &&
			(victim == NULL || work_at_stake(worker) < work_at_stake(victim)))
			victim = worker;
	}
	return victim;
}

/* Evicts the workers whose origins are wanted by apply workers. */
static void
return_origins(SyncpoolPass *pass)
{
	int excess = -Max(syncpool_state->origins, 0);

	syncpool_foreach_worker(worker)
		excess += worker->has_slot && worker->evict_at == 0;
	for (; excess > 0; excess--)
		evict(pass, least_at_stake(true));
}

/* An apply worker that has no background worker slot gets one of ours. */
static void
make_room_for_apply(SyncpoolPass *pass)
{
	SyncpoolWorker *victim;

	if (pass->spare >= 0 || pass->missing_apply == NIL)
	{
		apply_short_since = 0;
		return;
	}

	/* One that leaves before the next pass is still counted for a moment after that. */
	if (pass->leaving > 0)
		apply_short_since = syncpool_after(SYNCPOOL_MISCOUNT_MS);
	else if (apply_short_since == 0)
		apply_short_since = pass->now;
	if (syncpool_since(apply_short_since) < SYNCPOOL_MISCOUNT_MS)
	{
		syncpool_pass_again_at(pass, syncpool_after(SYNCPOOL_MISCOUNT_MS));
		return;
	}

	if ((victim = least_at_stake(false)) != NULL)
	{
		evict(pass, victim);
		pass->room_made = true;
		apply_short_since = 0;
	}
}

/* A worker may take its time to leave only while nobody needs its place. */
static void
hurry_leavers(SyncpoolPass *pass)
{
	bool needed = apply_short_since != 0;

	for (int i = 0; i < pass->nclients; i++)
		needed |= pass->clients[i].hungry;

	syncpool_foreach_worker(worker)
	{
		if (needed && worker->dismissed && worker->evict_at == 0)
			worker->evict_at = syncpool_after(EVICTION_MS);
		syncpool_pass_again_at(pass, worker->evict_at);
	}
}

/* Makes room for apply workers, gives out tasks, and sends spare workers away. */
void
syncpool_pass_share(SyncpoolPass *pass)
{
	return_origins(pass);
	make_room_for_apply(pass);
	hand_out_work(pass);
	for (int i = 0; i < pass->nclients; i++)
	{
		retire_idle_workers(pass, &pass->clients[i]);
		interrupt_analysis(pass, &pass->clients[i]);
	}
	hurry_leavers(pass);
}
