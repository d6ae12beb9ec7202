/*
 * slices.c
 *	  Verifies a table by ranges of its key, each at a cut of its own.
 *
 * That is for a table whose one pass would keep a snapshot on the publisher for
 * longer than syncpool.max_snapshot_age.  Replication keeps a range right once it
 * is, unless a faulty row moves into it from one that we have yet to compare:
 *
 * - A row that is missing here moves unseen.  But it stays missing, so a last
 *   cut, at which the rows are only counted, finds it.
 * - A changed row gets all its values anew as it moves, but for those that are
 *   stored out of line.  The move leaves a dead version here, which we keep from
 *   being vacuumed and look for while we count.
 * - An extra row does not move.
 *
 * If either shows, the ranges prove nothing, and the table is compared whole.
 */
#include "postgres.h"

#include "utils/memutils.h"
#include "utils/snapmgr.h"

#include "base/settings.h"
#include "base/stop_point.h"
#include "publisher/planning.h"
#include "publisher/quote.h"
#include "verify/pass.h"

#define COUNT_ATTEMPTS 3
#define SLOT_PATIENCE_MS 60000

/* Cuts the keys that it is shown into ranges of so many rows. */
typedef struct Divider
{
	SyncpoolSlice *slice;
	int64 range_rows;
	int64 rows; /* in the present range */
	int64 previous;
} Divider;

static bool
divide(int64 key, void *arg)
{
	Divider *divider = arg;
	SyncpoolSlice *slice = divider->slice;

	if (divider->rows >= divider->range_rows && key != divider->previous)
	{
		slice->last[slice->nranges++] = divider->previous;
		divider->rows = 0;
	}
	divider->rows++;
	divider->previous = key;
	return slice->nranges < SYNCPOOL_SLICE_RANGES;
}

/* Sets the ranges from slice->first on, for half of the time that a snapshot may last. */
static bool
choose_ranges(const SyncpoolCompared *table, const SyncpoolLeaf *leaf, SyncpoolSlice *slice)
{
	double seconds = syncpool_max_snapshot_age / 2000.0;
	double rows = Min(table->rows_per_second * seconds / SYNCPOOL_SLICE_RANGES, 1e15);
	Divider divider = {.slice = slice, .range_rows = (int64) rows + 1};

	slice->nranges = 0;
	if (!syncpool_leaf_walk(leaf, slice, divide, &divider))
		return false;
	if (slice->nranges < SYNCPOOL_SLICE_RANGES)
		slice->last[slice->nranges++] = PG_INT64_MAX;
	slice->bytes = (int64) Min(table->row_bytes * (double) divider.range_rows * slice->nranges,
							   (double) table->source.bytes);
	return true;
}

static void
count_row(const SyncpoolRow *row, void *arg)
{
	SyncpoolBucket *total = arg;

	total->subscriber_rows++;
	total->in_doubt |= row->in_doubt;
}

/*
 * Counts both sides at the cut, and gives up the publisher's snapshot before it
 * reads ours.  Returns false if the table was altered, or a key has been changed
 * by a transaction that "since" does not see.
 */
static bool
count_at(SyncpoolVerifier *verifier, SyncpoolCompared *table, const SyncpoolLeaf *leaf,
		 const SyncpoolCut *cut, Snapshot since, SyncpoolBucket *total)
{
	const SyncpoolSource *source = &table->source;
	SyncpoolSelection all = {.count = 1, .endings = palloc0(sizeof(uint64))};
	SyncpoolReader *reader = syncpool_reader_create(palloc0(SYNCPOOL_LAYOUT_SIZE(0)), &all,
													count_row, total);
	BlockNumber blocks = syncpool_leaf_blocks(leaf);
	PGresult *result;

	if (syncpool_verifier_plan(verifier, list_make1(table)) == NIL || !table->planned ||
		syncpool_planning_obstacle(verifier->conn, source->oid,
								   syncpool_quote_qualified(source->nspname, source->relname)))
		return false;
	result = syncpool_conn_try(verifier->conn,
							   psprintf("SELECT count(*) FROM %s WHERE %s",
										syncpool_source_from(source),
										source->filter ? source->filter : "true"),
							   "1 i");
	if (syncpool_result_failed(result))
		return false;
	syncpool_sources_describe(verifier->conn, list_make1(&table->source),
							  verifier->sub->publications);
	syncpool_conn_command(verifier->conn, "ROLLBACK");

	*total = (SyncpoolBucket){.publisher_rows = syncpool_result_int(result, 0, 0),
							  .in_doubt = syncpool_cut_writer(cut, source->oid) != NULL};
	reader->watches_keys_since = since;
	return !source->changed && blocks != InvalidBlockNumber &&
		   syncpool_leaf_scan(reader, leaf, cut, 0, blocks) && !reader->saw_key_change;
}

/* Gives the table its counts.  Returns whether they bear out that its ranges were equal. */
static bool
count_rows(SyncpoolVerifier *verifier, SyncpoolCompared *table, const SyncpoolLeaf *leaf,
		   Snapshot since)
{
	SyncpoolBucket total = {.in_doubt = true};
	bool intact = true;

	table->publisher_rows = table->subscriber_rows = -1;
	for (int attempt = 0; attempt < COUNT_ATTEMPTS && intact && total.in_doubt; attempt++)
	{
		SyncpoolCut *cut = attempt > 0 ? syncpool_cut_take_exact(verifier, SLOT_PATIENCE_MS) : NULL;

		if (cut == NULL)
			cut = syncpool_cut_take(verifier, list_make1(&table->source));
		intact = count_at(verifier, table, leaf, cut, since, &total);
		syncpool_cut_release(verifier, cut);
	}
	if (!intact || total.in_doubt)
		return false;

	table->publisher_rows = total.publisher_rows;
	table->subscriber_rows = total.subscriber_rows;
	return total.publisher_rows == total.subscriber_rows;
}

/* Leaves the table with the verdict of its first slice that is not equal, or of its last. */
static void
compare_slices(SyncpoolVerifier *verifier, SyncpoolCompared *table, const SyncpoolLeaf *leaf)
{
	SyncpoolSlice *slice = &table->slice;
	int64 bytes_done = verifier->bytes_done;

	for (slice->first = PG_INT64_MIN;; slice->first = slice->last[slice->nranges - 1] + 1)
	{
		table->verdict = SYNCPOOL_PENDING;
		if (!choose_ranges(table, leaf, slice))
			return;
		verifier->bytes_done = bytes_done;
		syncpool_verifier_decide(verifier, list_make1(table));
		bytes_done += slice->bytes;
		SYNCPOOL_STOP_POINT("verify-slice", NULL);

		if (table->verdict != SYNCPOOL_EQUAL || table->pace != SYNCPOOL_BY_SLICES ||
			slice->last[slice->nranges - 1] == PG_INT64_MAX)
			return;
	}
}

/* For a table that its first pass has found too slow. */
void
syncpool_verifier_decide_by_slices(SyncpoolVerifier *verifier, SyncpoolCompared *table)
{
	MemoryContext context = AllocSetContextCreate(CurrentMemoryContext, "syncpool verify slices",
												  ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(context);
	Snapshot since = RegisterSnapshot(GetLatestSnapshot());
	int64 bytes_done = verifier->bytes_done;

	table->pace = SYNCPOOL_BY_SLICES;
	if (syncpool_compared_inspect(table, verifier->sub->oid, true) &&
		list_length(table->leaves) == 1)
	{
		SyncpoolLeaf leaf = *(SyncpoolLeaf *) linitial(table->leaves);
		SyncpoolVerdict verdict;
		char *detail;

		compare_slices(verifier, table, &leaf);
		verdict = table->verdict;
		detail = table->detail;
		if (!count_rows(verifier, table, &leaf, since) && verdict == SYNCPOOL_EQUAL &&
			SYNCPOOL_GUARD("verify-count"))
			verdict = SYNCPOOL_PENDING;
		table->verdict = verdict;
		table->detail = detail;
	}
	UnregisterSnapshot(since);

	table->pace = SYNCPOOL_WHOLE;
	verifier->bytes_done = bytes_done;
	if (table->verdict == SYNCPOOL_PENDING)
		syncpool_verifier_decide(verifier, list_make1(table));
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(context);
}
