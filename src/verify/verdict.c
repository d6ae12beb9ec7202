/*
 * verdict.c
 *	  What two sets of checksums, taken at one cut, say about a table.
 *
 * For a right table, the publisher's checksums are the subscriber's without
 * the doubtful transactions (see cut.c) plus the changes of some of those.
 *
 * "different" is said only of a bucket that does not match and that no
 * doubtful transaction changed.  Its rows are the same whichever of them the
 * publisher saw, so a right table cannot give one.  That needs a cut that the
 * apply worker has passed, and no writer that may have been committing.
 *
 * "equal" needs every bucket to match for one choice of transactions.  With no
 * doubt, that is proof, up to a collision of the sums.  With doubt, the choice
 * could be the wrong one and make up for the very rows that are amiss: the
 * subscriber lacks one of two identical rows, and a third arrives just after
 * the snapshot.  Such a match therefore has to be repeated at another cut.  If
 * the doubtful rows of the two cuts have none in common, no fault can have been
 * hidden by both.
 *
 * A row that flips between two values would never meet that last condition, so
 * a table with a key on both sides is spared it.  There, a change that makes up
 * for a fault also mends it, with one exception that we accept: the publisher
 * gives a missing row another key and inserts its twin under the old one, and
 * does so within the few milliseconds of doubt of both cuts.
 */
#include "postgres.h"

#include "mb/pg_wchar.h"
#include "miscadmin.h"
#include "utils/memutils.h"

#include "verify/table.h"

/* How many rows keys.c may hold, and from how many buckets it needs them. */
#define MAX_SUSPECT_ROWS 100000
#define MAX_SUSPECT_BUCKETS 16

#define TOO_BUSY "the table changes too fast for its rows to be lined up"

/* What the publisher has more than the subscriber. */
typedef struct Balance
{
	const SyncpoolCompared *table;
	SyncpoolBucket *buckets;
	int unbalanced;
	int64 rows;
} Balance;

/* The changes of one doubtful transaction. */
typedef struct Doubtful
{
	const SyncpoolChange *changes;
	int nchanges;
	bool counted;
} Doubtful;

void
syncpool_compared_conclude(SyncpoolCompared *table, SyncpoolVerdict verdict, const char *format,
						   ...)
{
	char detail[2048];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(detail, sizeof(detail), format, arguments);
	va_end(arguments);
	detail[pg_mbcliplen(detail, (int) strlen(detail),
						sizeof(detail) - 1 - MAX_MULTIBYTE_CHAR_LEN)] = '\0';

	table->verdict = verdict;
	table->detail = MemoryContextStrdup(GetMemoryChunkContext(table), detail);
}

static bool
is_zero(const SyncpoolBucket *bucket)
{
	return bucket->rows == 0 && bucket->sum == 0;
}

static int
compare_hashes(const void *a, const void *b)
{
	uint64 left = *(const uint64 *) a;
	uint64 right = *(const uint64 *) b;

	return (left > right) - (left < right);
}

static int
compare_changes(const void *a, const void *b)
{
	const SyncpoolChange *left = a;
	const SyncpoolChange *right = b;

	return left->place != right->place ? left->place - right->place :
										 compare_hashes(&left->hash, &right->hash);
}

/* Sorts by transaction, and drops the changes that leave a row as it was. */
static void
net_changes(SyncpoolDigest *digest)
{
	SyncpoolChange *changes = digest->changes;
	int kept = 0;

	qsort(changes, digest->nchanges, sizeof(SyncpoolChange), compare_changes);
	for (int i = 0; i < digest->nchanges; i++)
	{
		if (kept > 0 && compare_changes(&changes[kept - 1], &changes[i]) == 0 &&
			changes[kept - 1].sign != changes[i].sign)
			kept--;
		else
			changes[kept++] = changes[i];
	}
	digest->nchanges = kept;
}

static void
toggle(Balance *balance, Doubtful *transaction)
{
	transaction->counted = !transaction->counted;
	for (int i = 0; i < transaction->nchanges; i++)
	{
		const SyncpoolChange *change = &transaction->changes[i];
		SyncpoolBucket *bucket =
			&balance->buckets[syncpool_bucket_of(balance->table, change->hash)];
		int weight = transaction->counted ? -change->sign : change->sign;

		balance->unbalanced -= !is_zero(bucket);
		bucket->rows += weight;
		bucket->sum += change->hash * (uint64) weight;
		balance->unbalanced += !is_zero(bucket);
		balance->rows += weight;
	}
}

/*
 * Chooses the doubtful transactions that leave the fewest buckets unbalanced.
 * Commits become visible nearly in their order, so we start from the best
 * prefix.  A choice that we miss only costs another round.
 */
static void
settle(Balance *balance, const SyncpoolDigest *ours, int ndoubtful)
{
	Doubtful *transactions = palloc0(ndoubtful * sizeof(Doubtful));
	int best = balance->unbalanced;
	int prefix = 0;
	bool improved = true;

	for (int i = 0; i < ours->nchanges; i++)
	{
		Doubtful *transaction = &transactions[ours->changes[i].place];

		if (transaction->nchanges++ == 0)
			transaction->changes = &ours->changes[i];
	}

	for (int i = 0; i < ndoubtful; i++)
	{
		toggle(balance, &transactions[i]);
		if (balance->unbalanced < best)
		{
			best = balance->unbalanced;
			prefix = i + 1;
		}
	}
	for (int i = prefix; i < ndoubtful; i++)
		toggle(balance, &transactions[i]);

	while (improved && best > 0)
	{
		CHECK_FOR_INTERRUPTS();
		improved = false;
		for (int i = 0; i < ndoubtful; i++)
		{
			toggle(balance, &transactions[i]);
			if (balance->unbalanced < best)
			{
				best = balance->unbalanced;
				improved = true;
			}
			else
				toggle(balance, &transactions[i]);
		}
	}
}

/* Does this match, with its doubts, bear out an earlier one? */
static bool
confirms_match(SyncpoolCompared *table, const SyncpoolDigest *ours)
{
	bool confirms = table->matched;

	if (table->keyed)
	{
		table->matched = true;
		return confirms;
	}

	for (int i = 0; i < ours->nchanges && confirms; i++)
		confirms = bsearch(&ours->changes[i].hash, table->doubted_rows, table->ndoubted_rows,
						   sizeof(uint64), compare_hashes) == NULL;

	if (table->doubted_rows)
		pfree(table->doubted_rows);
	table->matched = true;
	table->ndoubted_rows = ours->nchanges;
	table->doubted_rows = MemoryContextAlloc(GetMemoryChunkContext(table),
											 ours->nchanges * sizeof(uint64));
	for (int i = 0; i < ours->nchanges; i++)
		table->doubted_rows[i] = ours->changes[i].hash;
	qsort(table->doubted_rows, ours->nchanges, sizeof(uint64), compare_hashes);
	return confirms;
}

static void
judge_match(SyncpoolCompared *table, const SyncpoolCut *cut, const SyncpoolDigest *ours)
{
	bool doubts = ours->nchanges > 0 || syncpool_cut_writer(cut, table->source.oid) != NULL;

	if (table->only_sure_columns && table->unsure_column)
		syncpool_compared_conclude(
			table, SYNCPOOL_UNDECIDED,
			"the rows match but for column \"%s\", and any like it, whose values may print differently on the two servers",
			table->unsure_column);
	else if (doubts && !confirms_match(table, ours))
		syncpool_compared_conclude(table, SYNCPOOL_PENDING, TOO_BUSY);
	else
	{
		table->verdict = SYNCPOOL_EQUAL;
		table->detail = NULL;
	}
}

/*
 * Marks, for keys.c, buckets that are unbalanced beyond doubt: first those in
 * which the publisher has more rows.  Returns false if there are none at all.
 */
static bool
choose_suspects(SyncpoolCompared *table, const Balance *balance, const SyncpoolDigest *theirs,
				const SyncpoolDigest *ours, int max_buckets, bool *lacks_rows)
{
	bool *doubtful = palloc0(table->nbuckets);
	int64 room = MAX_SUSPECT_ROWS;
	bool found = false;

	for (int i = 0; i < ours->nchanges; i++)
		doubtful[syncpool_bucket_of(table, ours->changes[i].hash)] = true;

	for (int pass = 0; pass < 2; pass++)
	{
		for (int i = 0; i < table->nbuckets; i++)
		{
			const SyncpoolBucket *bucket = &balance->buckets[i];
			int64 rows = theirs->buckets[i].rows + ours->buckets[i].rows;

			if (doubtful[i] || is_zero(bucket) || (bucket->rows > 0) != (pass == 0))
				continue;
			found = true;
			*lacks_rows |= bucket->rows > 0;
			if (rows > room || max_buckets == 0)
				continue;
			if (table->suspect == NULL)
				table->suspect = MemoryContextAllocZero(GetMemoryChunkContext(table),
														table->nbuckets);
			table->suspect[i] = true;
			room -= rows;
			max_buckets--;
		}
	}
	return found;
}

/*
 * With rows from elsewhere, or with deletions that are not published, a right
 * table has more than the publisher's.  It still has all of those.
 */
static void
judge_mismatch(SyncpoolCompared *table, const Balance *balance, const SyncpoolDigest *theirs,
			   const SyncpoolDigest *ours)
{
	const char *excuse = table->withheld ? table->withheld : table->shared;
	bool lacks_rows = false;

	if (!table->gets_inserts || !table->gets_updates)
	{
		/* Under a row filter, an update is what brings a row in. */
		if (table->gets_inserts && table->source.filter == NULL && ours->nchanges == 0 &&
			balance->rows > 0)
			syncpool_compared_conclude(table, SYNCPOOL_DIFFERENT, "the subscriber lacks rows");
		else
			syncpool_compared_conclude(table, SYNCPOOL_UNDECIDED, "the contents differ, but %s",
									   excuse);
	}
	else if (table->unsure_column && !table->only_sure_columns)
	{
		table->only_sure_columns = true;
		table->matched = false;
		syncpool_compared_conclude(table, SYNCPOOL_PENDING,
								   "column \"%s\" may print differently on the two servers",
								   table->unsure_column);
	}
	else if (!choose_suspects(table, balance, theirs, ours,
							  excuse ? table->nbuckets : MAX_SUSPECT_BUCKETS, &lacks_rows))
		syncpool_compared_conclude(table, SYNCPOOL_PENDING, TOO_BUSY);
	else if (excuse && !lacks_rows)
		syncpool_compared_conclude(table, SYNCPOOL_UNDECIDED,
								   "the subscriber has rows that the publisher lacks, but %s",
								   excuse);
	else
		syncpool_compared_conclude(table, SYNCPOOL_DIFFERENT, "the checksums differ");
}

void
syncpool_compared_judge(SyncpoolCompared *table, const SyncpoolCut *cut,
						const SyncpoolDigest *theirs, SyncpoolDigest *ours)
{
	const SyncpoolWriter *writer = syncpool_cut_writer(cut, table->source.oid);
	Balance balance = {table, palloc(table->nbuckets * sizeof(SyncpoolBucket))};

	table->publisher_rows = 0;
	for (int i = 0; i < table->nbuckets; i++)
	{
		balance.buckets[i].rows = theirs->buckets[i].rows - ours->buckets[i].rows;
		balance.buckets[i].sum = theirs->buckets[i].sum - ours->buckets[i].sum;
		balance.unbalanced += !is_zero(&balance.buckets[i]);
		balance.rows += balance.buckets[i].rows;
		table->publisher_rows += theirs->buckets[i].rows;
	}
	net_changes(ours);
	settle(&balance, ours, cut->ndoubtful);
	table->subscriber_rows = table->publisher_rows - balance.rows;

	if (ours->overflowed)
		syncpool_compared_conclude(table, SYNCPOOL_PENDING, TOO_BUSY);
	else if (balance.unbalanced == 0)
		judge_match(table, cut, ours);
	else if (cut->behind)
		syncpool_compared_conclude(
			table, SYNCPOOL_UNDECIDED,
			"the contents differ, but the apply worker is stopped or behind");
	else if (writer && writer->pid == 0)
		syncpool_compared_conclude(
			table, SYNCPOOL_PENDING,
			"the contents differ, but a prepared transaction on the publisher may be committing");
	else if (writer)
		syncpool_compared_conclude(
			table, SYNCPOOL_PENDING,
			"the contents differ, but publisher process %d may be committing a change to the table",
			writer->pid);
	else
		judge_mismatch(table, &balance, theirs, ours);
}
