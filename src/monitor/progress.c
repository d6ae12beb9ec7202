/*
 * progress.c
 *	  Estimates how much of a sync is done, and how long the rest will take.
 *
 * Bytes are those that cross the network.  Before a table is copied we know
 * only its size on the publisher's disk, which headers, free space, compression
 * and row filters make a poor guide.  So that size is scaled by what this
 * subscription's other tables have shown.
 */
#include "postgres.h"

#include <math.h>

#include "monitor/monitor.h"

/* Syncing a table takes about as long as copying this many bytes. */
#define TABLE_COST_BYTES 40000.0

/* The same in seconds, for when the rate limit decides what bytes cost. */
#define TABLE_COST_SECONDS 0.002

/* Tables below this size are mostly free space, and say little about others. */
#define SMALL_TABLE_BYTES (1024 * 1024)

/* A shorter stretch gives no useful rate. */
#define MIN_WINDOW_SECONDS 0.5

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
	if (table->copied)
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

SyncpoolProgress
syncpool_progress_of(const SyncpoolWatched *sub, const SyncpoolCensus *census)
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
				progress.eta = (int64) rint(estimate_seconds(total - progress.bytes_copied,
															 census->unsynced, rate,
															 sub->seen->max_rate));
		}
	}

	if (!sub->pooled)
		progress.rows_copied = progress.bytes_copied = -1;
	return progress;
}
