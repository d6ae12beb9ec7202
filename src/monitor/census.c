/*
 * census.c
 *	  The state of each of a subscription's tables.
 *
 * Three sources are merged.  pg_subscription_rel lists the tables and says
 * which are synced; our catalog has what a worker has committed; shared memory
 * has the copies under way.  No table is opened or locked.
 */
#include "postgres.h"

#include "utils/snapmgr.h"

#include "base/error.h"
#include "catalog/records.h"
#include "compat.h"
#include "load/stage.h"
#include "monitor/monitor.h"
#include "sql/access.h"
#include "target/table.h"

static int
compare_tables(const void *a, const void *b)
{
	Oid left = ((const SyncpoolTableStatus *) a)->relid;
	Oid right = ((const SyncpoolTableStatus *) b)->relid;

	return (left > right) - (left < right);
}

static SyncpoolTableStatus *
find_table(const SyncpoolCensus *census, Oid relid)
{
	SyncpoolTableStatus key = {.relid = relid};

	return bsearch(&key, census->tables, census->ntables, sizeof(SyncpoolTableStatus),
				   compare_tables);
}

static bool
is_synced(const SyncpoolTableStatus *table)
{
	return table->state == SYNCPOOL_TABLE_SYNCED || table->state == SYNCPOOL_TABLE_READY;
}

/* The state of a table that no worker has. */
static SyncpoolTableState
resting_state(char substate)
{
	switch (substate)
	{
		case SUBREL_STATE_READY:
			return SYNCPOOL_TABLE_READY;
		case SUBREL_STATE_SYNCDONE:
			return SYNCPOOL_TABLE_SYNCED;
		case SUBREL_STATE_FINISHEDCOPY:
			return SYNCPOOL_TABLE_CATCHING_UP;
		default:
			return SYNCPOOL_TABLE_QUEUED;
	}
}

/* Gives the census its tables, as pg_subscription_rel has them under the active snapshot. */
static void
list_tables(SyncpoolCensus *census, const SyncpoolObserved *sub)
{
	List *rels = syncpool_subscription_rels(Anum_pg_subscription_rel_srsubid, sub->subid,
											GetActiveSnapshot());

	census->tables = palloc(list_length(rels) * sizeof(SyncpoolTableStatus));
	foreach_ptr(SyncpoolSubscriptionRel, rel, rels)
	{
		SyncpoolTableState state = resting_state(rel->state);
		bool copied = state != SYNCPOOL_TABLE_QUEUED;

		census->tables[census->ntables++] = (SyncpoolTableStatus){.relid = rel->relid,
																  .state = state,
																  .synced_at = rel->lsn,
																  .counted = sub->pooled && !copied,
																  .copied = copied,
																  .source_bytes = -1};
	}
	qsort(census->tables, census->ntables, sizeof(SyncpoolTableStatus), compare_tables);
}

typedef struct RecordMerge
{
	SyncpoolCensus *census;
	bool pooled;
} RecordMerge;

/* Adds what the pool's catalog has on a table, unless that is out of date. */
static void
merge_record(SyncpoolRecord *record, void *arg)
{
	const RecordMerge *merge = arg;
	SyncpoolTableStatus *table = find_table(merge->census, record->relid);

	/* A record is out of date once core has done anything with the table. */
	if (!table || is_synced(table) != (record->state == SYNCPOOL_SYNCED))
		return;
	if (!is_synced(table) && !merge->pooled)
		return;

	table->counted = true;
	table->copied = record->state != SYNCPOOL_QUEUED && record->state != SYNCPOOL_STAGED;
	table->source_bytes = record->source_bytes;
	table->attempts = record->attempts;
	if (table->copied)
	{
		table->rows = record->rows_copied;
		table->bytes = record->bytes_copied;
	}
	else if (record->state == SYNCPOOL_STAGED)
		syncpool_stage_totals(record->subid, record->relid, &table->rows, &table->bytes);
	if (NameStr(record->slot_name)[0] != '\0')
		table->slot_name = pstrdup(NameStr(record->slot_name));

	if (is_synced(table) || !record->last_error)
		return;
	table->last_error = syncpool_error_version(record->last_error,
											   syncpool_may_read(record->relid));
	table->next_attempt_at = record->next_attempt_at;
	if (table->next_attempt_at != 0)
		table->state = SYNCPOOL_TABLE_FAILING;
}

/* Adds the state and counts of the tables in a worker's batch. */
static void
merge_batch(SyncpoolCensus *census, const SyncpoolSeenWorker *worker)
{
	for (int i = 0; i < worker->ntables; i++)
	{
		const SyncpoolSeenTable *live = &worker->tables[i];
		SyncpoolTableStatus *table = find_table(census, live->relid);

		if (!table || is_synced(table))
			continue;

		table->pid = worker->pid;
		table->next_attempt_at = 0;

		if (worker->phase == SYNCPOOL_PHASE_INDEXING && worker->relid == table->relid)
			table->state = SYNCPOOL_TABLE_INDEXING;
		else if (table->copied)
			table->state = SYNCPOOL_TABLE_CATCHING_UP;
		else
			table->state = SYNCPOOL_TABLE_COPYING;

		if (!table->copied)
		{
			table->rows = Max(table->rows, live->rows);
			table->bytes = Max(table->bytes, live->bytes);
			table->rows_expected = live->rows_expected;
		}
	}
}

static void
merge_core_worker(SyncpoolCensus *census, Oid relid, pid_t pid)
{
	SyncpoolTableStatus *table = find_table(census, relid);

	if (!table || is_synced(table))
		return;
	table->pid = pid;
	if (!table->copied)
		table->state = SYNCPOOL_TABLE_COPYING;
}

/*
 * Makes a synced table verifying or failing, by a row of syncpool.watch_catalog.  Keeps
 * in_state up to date.
 */
static void
merge_doubt(SyncpoolCensus *census, const SyncpoolWatchRecord *record)
{
	SyncpoolTableStatus *table = find_table(census, record->relid);
	bool failing = record->kind == SYNCPOOL_WATCH_FAILING;

	/* A note on a failing table means that it is to be compared again. */
	if (!table || !syncpool_watch_is_open(record) ||
		!(is_synced(table) || (table->doubt && !failing)))
		return;

	census->in_state[table->state]--;
	table->state = failing ? SYNCPOOL_TABLE_FAILING : SYNCPOOL_TABLE_VERIFYING;
	census->in_state[table->state]++;
	table->doubt = record->cause;
	table->next_attempt_at = failing ? record->at : 0;
	table->last_error =
		failing ?
			psprintf(
				"%s, and %s\nHINT: Make the same change here and call syncpool.retry(), copy the"
				" difference with syncpool.repair(), or keep it with syncpool.accept().",
				record->cause,
				record->at == 0 || syncpool_may_read(record->relid) ? record->detail :
																	  "it could not be compared") :
			NULL;
}

SyncpoolCensus *
syncpool_census_take(const SyncpoolObserved *sub)
{
	SyncpoolCensus *census = palloc0(sizeof(SyncpoolCensus));
	RecordMerge merge = {census, sub->pooled};

	list_tables(census, sub);
	syncpool_records_visit(sub->subid, merge_record, &merge);
	foreach_ptr(SyncpoolSeenWorker, worker, sub->workers)
		merge_batch(census, worker);
	for (int i = 0; i < list_length(sub->core_pids); i++)
		merge_core_worker(census, list_nth_oid(sub->core_relids, i),
						  list_nth_int(sub->core_pids, i));

	for (int i = 0; i < census->ntables; i++)
	{
		census->in_state[census->tables[i].state]++;
		census->unsynced += !is_synced(&census->tables[i]);
	}
	foreach_ptr(SyncpoolWatchRecord, record, syncpool_watch_records(sub->subid, InvalidOid))
		merge_doubt(census, record);
	return census;
}
