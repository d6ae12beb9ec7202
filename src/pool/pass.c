/*
 * pass.c
 *	  Keeps each subscription's entry up to date, from its first task to its last.
 */
#include "postgres.h"

#include "utils/timestamp.h"

#include "base/wait.h"
#include "compat.h"
#include "pool/pass.h"

/* Progress is sampled, and other people's worker slots counted, this often. */
#define TICK_MS 1000

/* Tidying up after a disabled subscription is left to the next command then. */
#define MAX_DISABLED_FAILURES 10

/*
 * Says in the views why the subscription gets no more workers, and logs it once
 * if a setting is too low.
 */
static void
explain_shortage(SyncpoolPass *pass, const SyncpoolClient *client)
{
	SyncpoolSub *sub = client->sub;
	const char *want = NULL;
	const char *setting = NULL;

	if (client->hungry)
	{
		const char *resource = "background worker slot";

		setting = "max_worker_processes";
		if (pass->free <= 0 && pass->size < syncpool_max_workers)
		{
			resource = "replication origin";
			setting = SYNCPOOL_ORIGINS_SETTING;
		}
		else if (pass->free <= 0)
		{
			resource = "pool worker";
			setting = "syncpool.max_workers";
		}
		want = psprintf("a free %s (%s)", resource, setting);
	}
	syncpool_sentence_set(sub->short_of, want);

	/* A pool that is merely busy is nothing to report. */
	if (!client->hungry ||
		(pass->free <= 0 && pass->size > 0 && pass->size == syncpool_max_workers))
	{
		sub->starved_since = 0;
		return;
	}
	if (sub->starved_since == 0)
		sub->starved_since = pass->now;
	if (syncpool_since(sub->starved_since) < SYNCPOOL_MISCOUNT_MS)
		syncpool_pass_again_at(pass, syncpool_after(SYNCPOOL_MISCOUNT_MS / 10));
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
follow_progress(SyncpoolPass *pass, const SyncpoolClient *client)
{
	SyncpoolSub *sub = client->sub;
	const SyncpoolItem *items = syncpool_sub_items(sub);

	for (int i = 0; i < sub->nitems; i++)
	{
		if (items[i].need != SYNCPOOL_NEED_NOTHING)
			syncpool_pass_again_at(pass, items[i].not_before);
	}
	syncpool_pass_again_at(pass, sub->launch_after);
	syncpool_pass_again_at(pass, sub->held_until);
	syncpool_pass_again_at(pass, sub->draining_until);

	if (sub->started_at == 0)
		return;

	if (TimestampDifferenceExceeds(sub->samples[0].at, pass->now, TICK_MS))
	{
		memmove(&sub->samples[1], &sub->samples[0],
				(SYNCPOOL_SAMPLES - 1) * sizeof(SyncpoolSample));
		sub->samples[0] = (SyncpoolSample){pass->now, (int64) pg_atomic_read_u64(&sub->bytes_read),
										   sub->tables_done};
	}
	syncpool_pass_again_at(pass, TimestampTzPlusMilliseconds(sub->samples[0].at, TICK_MS));

	if (!client->info->enabled || syncpool_sub_needs(sub, SYNCPOOL_NEED_SYNC))
		return;

	pass->log = lappend(
		pass->log,
		psprintf("pool sync of subscription \"%s\" has finished: %lld tables, %lld rows, %.1f s",
				 NameStr(client->info->name), (long long) sub->tables_done,
				 (long long) sub->rows_done, (double) syncpool_since(sub->started_at) / 1000));
	sub->started_at = 0;
	sub->waiting_for[0] = sub->last_failure[0] = '\0';

	/* Those that stay for the statistics drop their replication slots now. */
	syncpool_foreach_worker(worker)
	{
		if (worker->sub == sub && worker->latch)
			SetLatch(worker->latch);
	}
}

/* May the subscription's entry be removed? */
static bool
is_finished(const SyncpoolClient *client)
{
	const SyncpoolSub *sub = client->sub;

	if (syncpool_sub_worker_count(sub) > 0)
		return false;
	if (!client->info->enabled)
		return !sub->needs_survey || sub->failures >= MAX_DISABLED_FAILURES;
	return !sub->needs_survey && !syncpool_sub_needs(sub, SYNCPOOL_NEED_SYNC) &&
		   !syncpool_sub_needs(sub, SYNCPOOL_NEED_ANALYZE);
}

/*
 * Matches the entries with pg_subscription.  The list may be older than an
 * entry unless nobody has woken us since it was read.
 */
static void
take_stock(SyncpoolPass *pass, bool list_is_current)
{
	if (syncpool_state->rescan && list_is_current)
	{
		syncpool_state->rescan = false;
		foreach_ptr(SyncpoolSubInfo, info, pass->subscriptions)
		{
			if (info->enabled)
				(void) syncpool_sub_enter(info->dbid, info->subid);
		}
	}

	syncpool_processes_reap();
	pass->clients = palloc0(syncpool_state->nsubs * sizeof(SyncpoolClient));
	syncpool_foreach_sub(sub)
	{
		SyncpoolClient client = {sub, NULL, syncpool_sub_worker_count(sub), false};

		foreach_ptr(SyncpoolSubInfo, info, pass->subscriptions)
		{
			if (info->subid == sub->subid)
				client.info = info;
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
		syncpool_pass_again_at(pass, syncpool_after(TICK_MS));
	}

	syncpool_foreach_worker(worker)
	{
		if (worker->evict_at != 0 && worker->evict_at <= pass->now)
			syncpool_worker_terminate(worker);
	}

	pass->spare = syncpool_processes_spare() - list_length(pass->missing_apply);

	/* One may run without an origin: it can survey, or say what is lacking. */
	pass->size = Min(syncpool_max_workers, Max(syncpool_state->origins, 1));
	pass->free = pass->size;
	syncpool_foreach_worker(worker)
	{
		pass->free--;
		pass->leaving += worker->dismissed;
	}
}

/*
 * Reaps dead workers, hands out work, and removes the entries that have none
 * left.  list_is_current says that nobody has woken the launcher since the
 * subscriptions were read.
 */
void
syncpool_pass_run(SyncpoolPass *pass, bool list_is_current)
{
	take_stock(pass, list_is_current);
	syncpool_pass_share(pass);

	for (int i = 0; i < pass->nclients; i++)
	{
		explain_shortage(pass, &pass->clients[i]);
		follow_progress(pass, &pass->clients[i]);
	}
	for (int i = 0; list_is_current && i < pass->nclients; i++)
	{
		if (is_finished(&pass->clients[i]))
			syncpool_sub_remove(pass->clients[i].sub);
	}
}
