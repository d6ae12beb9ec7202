/*
 * assign.c
 *	  What a subscription's next worker should do, and handing it over.
 *
 * Only the launcher comes here, with the pool's lock held exclusively.
 */
#include "postgres.h"

#include "utils/timestamp.h"

#include "pool/launcher.h"

#define COSTLY_BATCH_FACTOR (SYNCPOOL_MAX_BATCH / SYNCPOOL_BATCH_TABLES)
#define LAST_BATCH_BYTES (8 * 1024 * 1024)

int
syncpool_sub_worker_count(const SyncpoolSub *sub)
{
	int count = 0;

	syncpool_foreach_worker(worker)
		count += worker->sub == sub;
	return count;
}

/* Whether due or not, and whether assigned or not. */
bool
syncpool_sub_needs(const SyncpoolSub *sub, SyncpoolNeed need)
{
	const SyncpoolItem *items = syncpool_sub_items(sub);

	for (int i = sub->nitems - 1; i >= 0; i--)
	{
		if (items[i].need == need)
			return true;
	}
	return false;
}

static bool
key_is_held(const SyncpoolSub *sub, int key)
{
	syncpool_foreach_worker(worker)
	{
		if (worker->sub == sub && worker->key == key)
			return true;
	}
	return false;
}

/* A key that tables are tied to but no worker has, or SYNCPOOL_NO_KEY. */
int
syncpool_orphaned_key(const SyncpoolSub *sub, bool only_due)
{
	const SyncpoolItem *items = syncpool_sub_items(sub);
	TimestampTz now = only_due ? GetCurrentTimestamp() : DT_NOEND;

	for (int i = 0; i < sub->nitems; i++)
	{
		if (items[i].key != SYNCPOOL_NO_KEY &&
			syncpool_item_is_due(&items[i], SYNCPOOL_NEED_SYNC, now) &&
			!key_is_held(sub, items[i].key))
			return items[i].key;
	}
	return SYNCPOOL_NO_KEY;
}

/*
 * The key for a new worker.  An unused one is taken only when every key in use
 * has a worker, so there are never more keys than there may be workers.
 */
int
syncpool_free_key(const SyncpoolSub *sub)
{
	int key = syncpool_orphaned_key(sub, true);

	if (key == SYNCPOOL_NO_KEY)
		key = syncpool_orphaned_key(sub, false);
	if (key == SYNCPOOL_NO_KEY)
	{
		for (key = 0; key_is_held(sub, key);)
			key++;
	}
	return key;
}

/* Large tables leave one worker, or every other turn, to the small ones. */
static bool
small_tables_are_next(const SyncpoolSub *sub)
{
	int on_large = 0;

	if (syncpool_sub_usable_workers(sub) == 1)
		return sub->last_was_large;

	syncpool_foreach_worker(worker)
		on_large += worker->sub == sub && worker->task != SYNCPOOL_TASK_NONE &&
					worker->task_is_large;
	return on_large >= syncpool_sub_usable_workers(sub) - 1;
}

/* Is a command waiting for the tables that are half done to finish? */
static bool
is_draining(const SyncpoolSub *sub)
{
	return sub->draining_until > GetCurrentTimestamp();
}

/* The work in the tables that are yet to be handed out, as bytes to copy. */
static double
work_waiting(const SyncpoolSub *sub, SyncpoolNeed need)
{
	const SyncpoolItem *items = syncpool_sub_items(sub);
	double work = 0;

	for (int i = 0; i < sub->nitems; i++)
	{
		if (syncpool_item_is_due(&items[i], need, DT_NOEND))
			work += (double) (items[i].bytes + items[i].index_cost);
	}
	return work;
}

/*
 * Offers a batch of the tables with this need, if any are due for a worker with
 * this key.  The last batches are smaller, so that the workers end together.
 */
static bool
plan_tables(const SyncpoolSub *sub, SyncpoolNeed need, int key, SyncpoolOffer *offer)
{
	int factor = sub->costly_batches ? COSTLY_BATCH_FACTOR : 1;
	double share = Max(work_waiting(sub, need) / syncpool_sub_usable_workers(sub),
					   LAST_BATCH_BYTES);
	SyncpoolPlan plan = {
		.now = GetCurrentTimestamp(),
		.need = need,
		.key = key,
		.small_first = small_tables_are_next(sub),
		.draining = is_draining(sub),
		.max_tables = syncpool_plan_batch_length(sub->surveyed, syncpool_sub_usable_workers(sub),
												 SYNCPOOL_BATCH_TABLES * factor),
		.max_locks = sub->max_locks * factor,
		.max_bytes = (int64) Min(share, SYNCPOOL_BATCH_BYTES) * factor,
		.large_bytes = syncpool_large_bytes(),
	};

	offer->task = need == SYNCPOOL_NEED_SYNC ? SYNCPOOL_TASK_BATCH : SYNCPOOL_TASK_ANALYZE;
	offer->npicked = syncpool_plan_batch(syncpool_sub_items(sub), sub->nitems, &plan,
										 offer->picked);
	return offer->npicked > 0;
}

static bool
takes_helpers(const SyncpoolWorker *owner, const SyncpoolSub *sub)
{
	return owner->sub == sub && owner->job.open && !owner->job.declined &&
		   owner->job.failure_code == 0;
}

/* Offers the costliest part that is next in any job, or else help with a sort. */
static bool
plan_part(const SyncpoolSub *sub, SyncpoolOffer *offer)
{
	int64 highest = -1;

	offer->task = SYNCPOOL_TASK_PART;
	offer->job_owner = offer->builder = NULL;
	syncpool_foreach_worker(owner)
	{
		const SyncpoolJob *job = &owner->job;
		const int64 *costs;

		if (!takes_helpers(owner, sub) || job->next_part >= job->nparts)
			continue;
		costs = dsa_get_address(syncpool_area(), job->description);
		if (costs[job->next_part] > highest)
		{
			highest = costs[job->next_part];
			offer->job_owner = owner;
		}
	}
	syncpool_foreach_worker(builder)
	{
		SyncpoolWorker *owner = builder->task == SYNCPOOL_TASK_PART ? builder->job_owner : builder;

		if (offer->job_owner == NULL && builder->sorters_wanted > 0 && takes_helpers(owner, sub))
		{
			offer->job_owner = owner;
			offer->builder = builder;
		}
	}
	return offer->job_owner != NULL;
}

/*
 * If a table's indexes are more work than all the waiting tables, they would end the sync
 * with few workers busy.  So its rows come before a large table that has been offered.
 */
static void
prefer_costliest_table(const SyncpoolSub *sub, SyncpoolOffer *offer)
{
	const SyncpoolItem *offered = &syncpool_sub_items(sub)[offer->picked[0]];
	const SyncpoolItem *begun;
	SyncpoolOffer part;

	if (offered->bytes < syncpool_large_bytes() || offered->key != SYNCPOOL_NO_KEY ||
		is_draining(sub) || !plan_part(sub, &part))
		return;
	begun = &part.job_owner->tables[0].item;
	if (part.job_owner->phase == SYNCPOOL_PHASE_COPYING && begun->priority >= offered->priority &&
		(double) begun->index_cost > work_waiting(sub, SYNCPOOL_NEED_SYNC))
	{
		part.npicked = 0;
		*offer = part;
	}
}

/* Returns false if a worker with this key would have nothing to do now. */
bool
syncpool_offer_plan(const SyncpoolSub *sub, bool enabled, int key, SyncpoolOffer *offer)
{
	offer->npicked = 0;

	/* A survey relies on nothing being handed out while it runs. */
	syncpool_foreach_worker(worker)
	{
		if (worker->sub == sub && worker->task == SYNCPOOL_TASK_SURVEY)
			return false;
	}
	if (sub->held_until > GetCurrentTimestamp())
		return false;
	if (sub->needs_survey)
	{
		offer->task = SYNCPOOL_TASK_SURVEY;
		return true;
	}

	if (!enabled || syncpool_sub_allowed_workers(sub) == 0)
		return false;
	if (plan_tables(sub, SYNCPOOL_NEED_SYNC, key, offer))
	{
		prefer_costliest_table(sub, offer);
		return true;
	}
	return (!is_draining(sub) && plan_part(sub, offer)) ||
		   plan_tables(sub, SYNCPOOL_NEED_ANALYZE, key, offer);
}

/* Uses up one of the head starts that a survey has asked for, if any is left. */
bool
syncpool_offer_head_start(const SyncpoolSub *sub, SyncpoolOffer *offer)
{
	offer->task = SYNCPOOL_TASK_CONNECT;
	offer->npicked = 0;
	syncpool_foreach_worker(worker)
	{
		if (worker->sub == sub && worker->head_starts > 0)
		{
			worker->head_starts--;
			return sub->held_until <= GetCurrentTimestamp() && !is_draining(sub);
		}
	}
	return false;
}

/*
 * Makes the offer the task of an idle worker, marks its tables as assigned, and
 * wakes it.
 */
void
syncpool_offer_give(const SyncpoolOffer *offer, SyncpoolWorker *worker)
{
	SyncpoolSub *sub = worker->sub;
	SyncpoolItem *items = syncpool_sub_items(sub);

	Assert(LWLockHeldByMeInMode(syncpool_state->lock, LW_EXCLUSIVE));
	Assert(worker->task == SYNCPOOL_TASK_NONE);

	worker->task = offer->task;
	worker->task_change_count = sub->change_count;
	worker->task_is_large = offer->task == SYNCPOOL_TASK_PART;
	worker->phase = SYNCPOOL_PHASE_STARTING;
	worker->ntables = offer->npicked;

	for (int i = 0; i < offer->npicked; i++)
	{
		SyncpoolItem *item = &items[offer->picked[i]];
		SyncpoolAssigned *table = &worker->tables[i];

		Assert(item->worker == SYNCPOOL_NO_WORKER);
		item->worker = (int16) (worker - syncpool_state->workers);
		table->item = *item;
		pg_atomic_write_u64(&table->rows, 0);
		pg_atomic_write_u64(&table->bytes, 0);
		pg_atomic_write_u64(&table->rows_expected, 0);
		table->leaves = table->builds_left = 0;
		table->building_since = 0;
		worker->task_is_large |= item->bytes >= syncpool_large_bytes();
	}
	sub->last_was_large = worker->task_is_large;

	if (offer->task == SYNCPOOL_TASK_SURVEY)
	{
		sub->needs_survey = false;
		for (int i = 0; i < sub->nitems; i++)
			items[i].unseen = items[i].worker != SYNCPOOL_NO_WORKER;
	}
	else if (offer->task == SYNCPOOL_TASK_PART)
	{
		worker->job_owner = offer->job_owner;
		worker->job_serial = offer->job_owner->job.serial;
		worker->job_sort = offer->builder ? offer->builder->sort : DSM_HANDLE_INVALID;
		if (offer->builder)
			offer->builder->sorters_wanted--;
		else
			worker->job_part = offer->job_owner->job.next_part++;
	}

	if (worker->latch)
		SetLatch(worker->latch);
}
