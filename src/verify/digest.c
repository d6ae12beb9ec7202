/*
 * digest.c
 *	  Sums of rows' hashes, by bucket.
 *
 * Rows fall into buckets by the last bits of their key's hash, so both versions
 * of a changed row meet in one.  A bucket has a count and a sum: order does not
 * matter, duplicates do, and parts of a table can be added up separately.  The
 * buckets that differ can be divided by further bits, in another pass.
 */
#include "postgres.h"

#include "storage/bufmgr.h"
#include "utils/memutils.h"

#include "verify/pass.h"

/* The bits of a first pass.  The publisher sends a row for each bucket. */
#define SMALL_TABLE_BITS 6
#define LARGE_TABLE_BITS 10
#define FETCHED_TABLE_BITS 16

static uint64
last_bits(uint64 hash, int bits)
{
	return hash & ((UINT64CONST(1) << bits) - 1);
}

SyncpoolDigest *
syncpool_digest_within(const SyncpoolSelection *selection, int more_bits)
{
	SyncpoolDigest *digest = palloc(sizeof(SyncpoolDigest));

	digest->selection = *selection;
	digest->more_bits = more_bits;
	digest->nbuckets = selection->count << more_bits;
	digest->buckets = palloc0(digest->nbuckets * sizeof(SyncpoolBucket));
	return digest;
}

/* An empty one for all of the table. */
SyncpoolDigest *
syncpool_digest_create(const SyncpoolCompared *table)
{
	SyncpoolSelection all = {.count = 1, .endings = palloc0(sizeof(uint64))};

	if (table->source.bytes < SYNCPOOL_PIECEWISE_BYTES)
		return syncpool_digest_within(&all, SMALL_TABLE_BITS);
	return syncpool_digest_within(&all, table->fetched ? FETCHED_TABLE_BITS : LARGE_TABLE_BITS);
}

static int
compare_endings(const void *a, const void *b)
{
	uint64 left = *(const uint64 *) a;
	uint64 right = *(const uint64 *) b;

	return (left > right) - (left < right);
}

/* The place of the key's ending in the selection, or -1. */
int
syncpool_selection_find(const SyncpoolSelection *selection, uint64 key)
{
	uint64 ending = last_bits(key, selection->bits);
	uint64 *found = bsearch(&ending, selection->endings, selection->count, sizeof(uint64),
							compare_endings);

	return found ? (int) (found - selection->endings) : -1;
}

SyncpoolBucket *
syncpool_digest_bucket(const SyncpoolDigest *digest, int ending, uint64 key)
{
	return &digest->buckets[((uint64) ending << digest->more_bits) +
							last_bits(key >> digest->selection.bits, digest->more_bits)];
}

/* A visitor for a reader of the digest's selection. */
void
syncpool_digest_add_row(const SyncpoolRow *row, void *digest)
{
	SyncpoolBucket *bucket = syncpool_digest_bucket(digest, row->ending, row->key);

	if (row->fields)
	{
		bucket->publisher_rows++;
		bucket->balance += row->hash;
		return;
	}
	bucket->subscriber_rows++;
	bucket->balance -= row->hash;
	bucket->in_doubt |= row->in_doubt;
}

bool
syncpool_bucket_differs(const SyncpoolBucket *bucket)
{
	return bucket->publisher_rows != bucket->subscriber_rows || bucket->balance != 0;
}

/* The counts and doubts of all buckets.  The balance is how many differ beyond doubt. */
SyncpoolBucket
syncpool_digest_total(const SyncpoolDigest *digest)
{
	SyncpoolBucket total = {0};

	for (int i = 0; i < digest->nbuckets; i++)
	{
		const SyncpoolBucket *bucket = &digest->buckets[i];

		total.publisher_rows += bucket->publisher_rows;
		total.subscriber_rows += bucket->subscriber_rows;
		total.balance += !bucket->in_doubt && syncpool_bucket_differs(bucket);
		total.in_doubt |= bucket->in_doubt;
	}
	return total;
}

/*
 * Selects buckets that differ beyond doubt, first those in which the publisher
 * has more rows, until either limit is reached.  *rows is how many of the
 * publisher's they hold.
 */
SyncpoolSelection
syncpool_digest_select(const SyncpoolDigest *digest, int max_buckets, int64 max_rows, int64 *rows)
{
	const SyncpoolSelection *within = &digest->selection;
	SyncpoolSelection chosen = {.bits = within->bits + digest->more_bits,
								.endings = palloc(digest->nbuckets * sizeof(uint64))};

	*rows = 0;
	for (int turn = 0; turn < 2; turn++)
	{
		for (int i = 0; i < digest->nbuckets && chosen.count < max_buckets && *rows < max_rows; i++)
		{
			const SyncpoolBucket *bucket = &digest->buckets[i];

			if (bucket->in_doubt || !syncpool_bucket_differs(bucket) ||
				(bucket->publisher_rows > bucket->subscriber_rows) != (turn == 0))
				continue;
			chosen.endings[chosen.count++] = within->endings[i >> digest->more_bits] |
											 last_bits(i, digest->more_bits) << within->bits;
			*rows += bucket->publisher_rows;
		}
	}
	qsort(chosen.endings, chosen.count, sizeof(uint64), compare_endings);
	return chosen;
}

SyncpoolReader *
syncpool_reader_create(const SyncpoolLayout *layout, const SyncpoolSelection *selection,
					   void (*visit)(const SyncpoolRow *, void *), void *arg)
{
	SyncpoolReader *reader = palloc0(sizeof(SyncpoolReader));

	reader->layout = layout;
	reader->selection = selection;
	reader->codecs = syncpool_codecs_create(layout);
	reader->visit = visit;
	reader->arg = arg;
	reader->row.hashes = palloc(layout->ncolumns * sizeof(uint64));
	reader->row.values = palloc(layout->ncolumns * sizeof(Datum));
	reader->row.nulls = palloc(layout->ncolumns * sizeof(bool));
	reader->row_context = AllocSetContextCreate(CurrentMemoryContext, "syncpool verify row",
												ALLOCSET_DEFAULT_SIZES);
	reader->strategy = GetAccessStrategy(BAS_BULKREAD);
	return reader;
}

/* Hashes the columns that are in the key, or the others, and combines them. */
static uint64
hash_columns(SyncpoolReader *reader, bool in_key)
{
	SyncpoolRow *row = &reader->row;
	uint64 combined = 0;

	for (int i = 0; i < reader->layout->ncolumns; i++)
	{
		if (reader->layout->columns[i].in_key != in_key)
			continue;
		row->hashes[i] = row->fields ?
							 syncpool_hash_field(&reader->codecs[i], row->fields[i]) :
							 syncpool_hash_value(&reader->codecs[i], row->values[i], row->nulls[i]);
		combined ^= row->hashes[i];
	}
	return combined;
}

/* Hashes and visits the row whose fields or values the caller has set, if it is selected. */
void
syncpool_reader_take(SyncpoolReader *reader)
{
	MemoryContext caller = MemoryContextSwitchTo(reader->row_context);
	SyncpoolRow *row = &reader->row;
	uint64 key = hash_columns(reader, true);

	row->key = syncpool_hash_finish(key);
	row->ending = syncpool_selection_find(reader->selection, row->key);
	if (row->ending >= 0)
	{
		row->hash = syncpool_hash_finish(key ^ hash_columns(reader, false));
		reader->visit(row, reader->arg);
	}
	MemoryContextSwitchTo(caller);
	MemoryContextReset(reader->row_context);
}
