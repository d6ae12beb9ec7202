/*
 * plan.c
 *	  The queue's order, and which tables make a batch.  No shared state.
 */
#include "postgres.h"

#include "pool/plan.h"

/* Costliest first, so that a sync does not end with one long straggler. */
static int
compare_items(const void *left, const void *right)
{
	const SyncpoolItem *a = left;
	const SyncpoolItem *b = right;

	if (a->priority != b->priority)
		return a->priority > b->priority ? -1 : 1;
	if (a->bytes + a->index_cost != b->bytes + b->index_cost)
		return a->bytes + a->index_cost > b->bytes + b->index_cost ? -1 : 1;
	return (a->relid > b->relid) - (a->relid < b->relid);
}

void
syncpool_plan_sort(SyncpoolItem *items, int nitems)
{
	if (nitems > 1)
		qsort(items, nitems, sizeof(SyncpoolItem), compare_items);
}

bool
syncpool_item_is_due(const SyncpoolItem *item, SyncpoolNeed need, TimestampTz now)
{
	return item->need == need && item->worker == SYNCPOOL_NO_WORKER && item->not_before <= now;
}

/* While the pool is draining, only tables that are half done are handed out. */
static bool
is_available(const SyncpoolItem *item, const SyncpoolPlan *plan)
{
	return syncpool_item_is_due(item, plan->need, plan->now) &&
		   (item->half_done || !plan->draining);
}

static bool
is_large(const SyncpoolItem *item, const SyncpoolPlan *plan)
{
	return item->bytes >= plan->large_bytes;
}

/*
 * The first table of the batch, or -1.  Tables that are tied to the worker's
 * key come before all others, as nobody else can have them.
 */
static int
first_of_batch(const SyncpoolItem *items, int nitems, const SyncpoolPlan *plan)
{
	int first = -1;

	for (int i = 0; i < nitems; i++)
	{
		const SyncpoolItem *item = &items[i];

		if (!is_available(item, plan))
			continue;
		if (item->key != SYNCPOOL_NO_KEY)
		{
			if (item->key == plan->key)
				return i;
		}
		else if (first < 0 || (plan->small_first && is_large(&items[first], plan) &&
							   !is_large(item, plan) && item->priority == items[first].priority))
			first = i;
	}
	return first;
}

int
syncpool_plan_batch(const SyncpoolItem *items, int nitems, const SyncpoolPlan *plan, int *picked)
{
	int start = first_of_batch(items, nitems, plan);
	const SyncpoolItem *first;
	int count = 0;
	int64 locks;
	int64 bytes;

	if (start < 0)
		return 0;

	first = &items[start];
	picked[count++] = start;
	locks = first->locks;
	bytes = first->bytes;
	if (first->alone || is_large(first, plan))
		return count;

	for (int i = start + 1; i < nitems && count < plan->max_tables; i++)
	{
		const SyncpoolItem *item = &items[i];

		if (!is_available(item, plan) || item->alone || is_large(item, plan) ||
			item->key != first->key || item->failing != first->failing ||
			item->priority != first->priority)
			continue;

		locks += item->locks;
		bytes += item->bytes;
		if (locks > plan->max_locks || bytes > plan->max_bytes)
			break;
		picked[count++] = i;
	}
	return count;
}

int
syncpool_plan_batch_length(int tables, int workers, int max_tables)
{
	int per_worker = Max((tables + workers - 1) / workers, 1);
	int rounds = (per_worker + max_tables - 1) / max_tables;

	return (per_worker + rounds - 1) / rounds;
}
