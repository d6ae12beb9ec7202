/*
 * progress.c
 *	  Estimates how much of a sync is done, and how long the rest will take.
 *
 * Bytes are those that cross the network.  Before a table is copied we know
 * only its size on the publisher's disk, which headers, free space, compression
 * and row filters make a poor guide.  So that size is scaled by what this
 * subscription's other tables have shown.
 *
 * While a large table's indexes are built, no bytes move.  That time is estimated
 * apart, from the number of index entries and what one has cost so far.
 */
#include "postgres.h"

#include <math.h>

#include "catalog/pg_index.h"
#include "utils/timestamp.h"

#include "base/system.h"
#include "monitor/monitor.h"

/* Syncing a table takes about as long as copying this many bytes. */
#define TABLE_COST_BYTES 40000.0

/* The same in seconds, for when the rate limit decides what bytes cost. */
#define TABLE_COST_SECONDS 0.002

/* Tables below this size are mostly free space, and say little about others. */
#define SMALL_TABLE_BYTES (1024 * 1024)

/* A shorter stretch gives no useful rate. */
#define MIN_WINDOW_SECONDS 0.5

/* Guesses, until this sync has shown better. */
#define GUESSED_ENTRIES 100000.0
#define GUESSED_USECS_PER_ENTRY 0.7
#define GUESSED_ROW_BYTES 150.0

/* A build that takes longer than was expected still has this share to go. */
#define OVERDUE_SHARE 0.1

/* Sums over tables of which both sizes are known. */
typedef struct Scale
{
	double sent;
	double on_disk;
} Scale;

/* Per second. */
typedef struct Rate
{
	double bytes;
	double tables;
} Rate;

/* What the whole copy sends, going by the copy itself; negative if unknown. */
static double
measured_bytes(const SyncpoolTableStatus *table)
{
	if (table->copied || table->state == SYNCPOOL_TABLE_INDEXING)
		return table->bytes;
	if (table->rows > 0 && table->rows_expected > 0)
		return (double) table->bytes / table->rows * Max(table->rows, table->rows_expected);
	return -1;
}

/* Negative while the size of no table that is left to copy is known. */
static double
estimate_total(const SyncpoolCensus *census)
{
	/* Small and large tables.  These guesses soon carry no weight. */
	Scale scales[2] = {{4096, 8192}, {200000, 250000}};
	double total = 0;
	double pending = 0;
	int npending = 0;
	int nunknown = 0;

	for (int i = 0; i < census->ntables; i++)
	{
		const SyncpoolTableStatus *table = &census->tables[i];
		Scale *scale = &scales[table->source_bytes >= SMALL_TABLE_BYTES];
		double bytes = measured_bytes(table);

		if (bytes < 0)
			continue;
		total += bytes;
		if (table->source_bytes > 0)
		{
			scale->sent += bytes;
			scale->on_disk += table->source_bytes;
		}
	}

	for (int i = 0; i < census->ntables; i++)
	{
		const SyncpoolTableStatus *table = &census->tables[i];
		const Scale *scale = &scales[table->source_bytes >= SMALL_TABLE_BYTES];

		if (measured_bytes(table) >= 0)
			continue;
		if (table->source_bytes < 0)
		{
			total += table->bytes;
			nunknown++;
			continue;
		}
		pending += Max(table->bytes, table->source_bytes * scale->sent / scale->on_disk);
		npending++;
	}

	if (npending == 0)
		return nunknown > 0 ? -1 : total;
	return total + pending + pending / npending * nunknown;
}

/* False if the sync has not been sampled for long enough. */
static bool
measure_rate(const SyncpoolSeenSub *shared, Rate *rate)
{
	const SyncpoolSample *now = &shared->samples[0];
	const SyncpoolSample *then = now;
	double seconds;

	while (then < now + SYNCPOOL_SAMPLES && then[1].at != 0)
		then++;

	/* Leave out a standstill at the start, such as the wait for a slot. */
	while (then > now + 1 && then[-1].bytes == then->bytes && then[-1].tables == then->tables &&
		   (now->bytes != then->bytes || now->tables != then->tables))
		then--;

	seconds = (double) (now->at - then->at) / USECS_PER_SEC;
	if (shared->started_at == 0 || seconds < MIN_WINDOW_SECONDS)
		return false;

	rate->bytes = Max(now->bytes - then->bytes, 0) / seconds;
	rate->tables = Max(now->tables - then->tables, 0) / seconds;
	return true;
}

/* Negative if nothing moves. */
static double
estimate_seconds(double bytes, int tables, Rate rate, uint32 max_rate)
{
	double speed = rate.bytes + rate.tables * TABLE_COST_BYTES;

	if (speed <= 0)
		return -1;
	if (max_rate > 0 && rate.bytes >= 0.5 * max_rate)
		return bytes / Min(rate.bytes, max_rate) + tables * TABLE_COST_SECONDS;
	return Max((bytes + tables * TABLE_COST_BYTES) / speed, max_rate > 0 ? bytes / max_rate : 0);
}

/* Takes no lock on the table.  A partitioned one has an entry for each of its indexes too. */
static int
count_indexes(Oid relid)
{
	return list_length(syncpool_system_rows(IndexRelationId, IndexIndrelidIndexId,
											Anum_pg_index_indrelid, relid, NULL));
}

/* For a table in a worker's hands, of whose builds this many can run at once. */
static double
build_seconds(SyncpoolAssigned *table, double per_entry, int workers)
{
	double rows = (double) Max(pg_atomic_read_u64(&table->rows),
							   pg_atomic_read_u64(&table->rows_expected));
	double seconds = ceil((double) table->builds_left / workers) * rows / Max(table->leaves, 1) *
					 per_entry;

	if (table->building_since == 0)
		return seconds;
	return Max(seconds - (double) (GetCurrentTimestamp() - table->building_since) / USECS_PER_SEC,
			   seconds * OVERDUE_SHARE);
}

/*
 * The time for the index builds of the tables that workers have, and of large
 * ones that wait.  That of smaller ones is part of the rate at which they pass.
 */
static double
estimate_index_seconds(const SyncpoolObserved *sub, const SyncpoolCensus *census, bool *building)
{
	int workers;
	double per_entry = GUESSED_USECS_PER_ENTRY / USECS_PER_SEC;
	double in_hand = 0;
	double queued = 0;
	const SyncpoolSub *shared;

	*building = false;
	syncpool_state_lock(LW_SHARED);
	if ((shared = syncpool_sub_find(sub->subid)) != NULL)
		per_entry = (GUESSED_ENTRIES * GUESSED_USECS_PER_ENTRY + (double) shared->index_usecs) /
					(GUESSED_ENTRIES + (double) shared->index_entries) / USECS_PER_SEC;
	workers = syncpool_sub_usable_workers(shared);
	syncpool_foreach_worker(worker)
	{
		double seconds = 0;

		if (worker->sub != shared || worker->task != SYNCPOOL_TASK_BATCH)
			continue;
		for (int i = 0; i < worker->ntables; i++)
			seconds += build_seconds(&worker->tables[i], per_entry,
									 worker->task_is_large ? workers : 1);
		*building |= worker->phase == SYNCPOOL_PHASE_INDEXING;
		in_hand = Max(in_hand, seconds);
	}
	syncpool_state_unlock();

	for (int i = 0; i < census->ntables && syncpool_defer_indexes_threshold >= 0; i++)
	{
		const SyncpoolTableStatus *table = &census->tables[i];

		if (!table->copied && table->pid == 0 && table->source_bytes >= syncpool_large_bytes())
			queued += (double) table->source_bytes / GUESSED_ROW_BYTES *
					  count_indexes(table->relid) * per_entry / workers;
	}
	return in_hand + queued;
}

/* Negative if nothing moves. */
static int64
estimate_eta(const SyncpoolObserved *sub, const SyncpoolCensus *census, double bytes, Rate rate)
{
	const SyncpoolSample *now = &sub->shared->samples[0];
	bool building;
	double indexes = estimate_index_seconds(sub, census, &building);
	double average = (double) now->bytes * USECS_PER_SEC /
					 (double) Max(now->at - sub->shared->started_at, 1);
	double copies;

	/* The recent rate says nothing of copies to come while their workers build indexes. */
	if (building)
		rate.bytes = Max(rate.bytes, average);
	copies = estimate_seconds(bytes, census->unsynced, rate, sub->seen->max_rate);
	return copies < 0 ? -1 : Max((int64) rint(copies + indexes), building ? 1 : 0);
}

SyncpoolProgress
syncpool_progress_of(const SyncpoolObserved *sub, const SyncpoolCensus *census)
{
	SyncpoolProgress progress = {.bytes_per_second = -1, .eta = -1};
	int synced = census->ntables - census->unsynced;
	double total = sub->pooled ? estimate_total(census) : -1;
	double done;
	Rate rate;

	for (int i = 0; i < census->ntables; i++)
	{
		progress.rows_copied += census->tables[i].rows;
		progress.bytes_copied += census->tables[i].bytes;
	}
	progress.bytes_total = (int64) ceil(total);

	if (census->in_state[SYNCPOOL_TABLE_READY] == census->ntables)
	{
		progress.permille = 1000;
		progress.eta = 0;
	}
	else
	{
		if (total < 0)
			done = (double) synced / census->ntables;
		else
			done = (progress.bytes_copied + synced * TABLE_COST_BYTES) /
				   (total + census->ntables * TABLE_COST_BYTES);
		progress.permille = Min((int) (done * 1000), 999);

		if (measure_rate(sub->shared, &rate))
		{
			progress.bytes_per_second = (int64) rate.bytes;
			if (total >= 0)
				progress.eta = estimate_eta(sub, census, total - progress.bytes_copied, rate);
		}
	}

	if (!sub->pooled)
		progress.rows_copied = progress.bytes_copied = -1;
	return progress;
}
