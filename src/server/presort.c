/*
 * presort.c
 *	  Feeding the server's sort the entries of a B-tree in order.
 *
 * The server's sort compares each pair of neighbors and is done if it finds them
 * in order.  So we put ourselves between the heap scan and the build, collect as
 * many entries as fit in memory, sort them by radix and pass them on.  The build
 * still sorts, merges, checks uniqueness and writes the pages: an order that we
 * get wrong costs time, and nothing else.
 *
 * An entry is read as a string of 64-bit digits, column after column.  For some
 * types the digits give only a rough order, and for others none.  Entries that
 * they do not tell apart are sorted with the column's own comparator.
 *
 * The build sorts in runs too, and a run that has the end of one of our rounds
 * and the start of the next is out of order.  So we have somewhat more room than
 * it has, and when we see it write out a run, we keep what is left for our next
 * round unless that would fill another.
 */
#include "postgres.h"

#ifdef __GLIBC__
#include <malloc.h>
#endif

#include "access/htup_details.h"
#include "executor/instrument.h"
#include "miscadmin.h"
#include "port/pg_bitutils.h"
#include "utils/datum.h"

#include "server/digits.h"
#include "server/presort.h"

#define OUR_SHARE 0.55 /* of maintenance_work_mem */
#define LEAST_SORT_KB 1024
#define MOST_BYTES (INT64CONST(16) * 1024 * 1024 * 1024) /* within reach of Entry.place */

#define KEPT_FREE_BYTES (32 * 1024 * 1024)

#define MAX_COLUMNS 15
#define LONGEST_VALUE 2048
#define FEW_ENTRIES 24
#define PREFETCH_DISTANCE 12

/* What the server's sort needs for an entry, beyond the size of our record. */
#define SERVER_BYTES_PER_ENTRY 56

/* A part should fit in the server's sort with room to spare.  Larger ones would only be slower. */
#define PART_SHARE 0.7
#define LARGEST_PART_BYTES (32 * 1024 * 1024)

/* A wide table, or a partial index, has parts for the sake of its scan. */
#define SCAN_COST 0.05

#define CHEAP_MERGE_PARTS 32

#define SAMPLE_ONE_BLOCK_IN 64
#define MOST_SAMPLE_BLOCKS 2048
#define SAMPLES_PER_BLOCK 4

/*
 * Each value that is not null follows, in a whole number of 8-byte words.  Those
 * include, after a text that has weights, the place in its key.
 */
typedef struct Record
{
	ItemPointerData tid;
	uint16 nulls : MAX_COLUMNS;
	uint16 fed : 1;
} Record;

typedef struct Entry
{
	uint64 digit;
	uint32 place; /* of the record, in words */
} pg_attribute_packed() Entry;

struct SyncpoolPresort
{
	const SyncpoolIndexSource *source;
	bool useful; /* if not, entries are passed on as they come */
	int ncolumns;
	int nkeys;
	SyncpoolSortColumn columns[MAX_COLUMNS];

	/* The records, with room after them for two arrays of entries. */
	char *memory;
	Size size;
	Size used;
	Size count;
	uint16 any_nulls;
	bool shuffled; /* they are not in the order of the heap */

	/* See syncpool_presort_divert(). */
	BufFile **files;
	const SyncpoolBound *bounds;
	int nbounds;
	int64 diverted;

	IndexBuildCallback callback;
	void *callback_state;
	Size run_length; /* entries fed since the build last wrote a run */
};

typedef SyncpoolPresort Presort;
typedef SyncpoolSortColumn Column;

/* A place in an entry's digits.  After the last key column comes the row's position. */
typedef struct Cursor
{
	int key;
	int depth;
} Cursor;

typedef struct Sample
{
	Presort *sort;
	int wanted; /* from the block at hand */
	double bytes;
} Sample;

/* An entry seldom takes more room than twice its row. */
static Size
our_memory(const SyncpoolIndexSource *source)
{
	return (Size) Min(Min((int64) ((double) source->memory * OUR_SHARE), MOST_BYTES),
					  ((int64) source->blocks + 8) * 2 * BLCKSZ);
}

int
syncpool_presort_leaves_kb(const SyncpoolIndexSource *source)
{
	return Max((int) ((source->memory - our_memory(source)) / 1024), LEAST_SORT_KB);
}

SyncpoolPresort *
syncpool_presort_begin(const SyncpoolIndexSource *source)
{
	Presort *sort = palloc0(sizeof(Presort));
	Relation index = source->index;

#ifdef __GLIBC__
	/* Or each sort would fault in again what the one before has freed. */
	(void) mallopt(M_MMAP_THRESHOLD, KEPT_FREE_BYTES);
	(void) mallopt(M_TRIM_THRESHOLD, 2 * KEPT_FREE_BYTES);
#endif
	sort->source = source;
	sort->ncolumns = IndexRelationGetNumberOfAttributes(index);
	sort->nkeys = IndexRelationGetNumberOfKeyAttributes(index);
	sort->size = our_memory(source);
	sort->memory = MemoryContextAllocHuge(CurrentMemoryContext, sort->size);
	if (sort->ncolumns > MAX_COLUMNS)
		return sort;

	for (int i = 0; i < sort->ncolumns; i++)
		syncpool_digits_describe(&sort->columns[i], index, i);
	sort->useful = sort->columns[0].order != SYNCPOOL_ORDER_UNKNOWN;
	return sort;
}

void
syncpool_presort_end(SyncpoolPresort *sort)
{
	for (int i = 0; i < MAX_COLUMNS; i++)
	{
		if (sort->columns[i].weights)
			pfree(sort->columns[i].weights);
	}
	pfree(sort->memory);
	pfree(sort);
}

static inline Size
value_size(const Column *column, Datum value)
{
	if (column->by_value)
		return sizeof(Datum);
	if (column->length == -1)
		return VARSIZE_ANY(DatumGetPointer(value));
	return datumGetSize(value, false, column->length);
}

/* Reads the first few columns, and returns the place after them. */
static inline char *
unpack(const Presort *sort, Record *record, int ncolumns, Datum *values, bool *nulls)
{
	char *next = (char *) (record + 1);

	for (int i = 0; i < ncolumns; i++)
	{
		const Column *column = &sort->columns[i];
		Size size;

		nulls[i] = (record->nulls >> i) & 1;
		values[i] = (Datum) 0;
		if (nulls[i])
			continue;
		values[i] = column->by_value ? *(Datum *) next : PointerGetDatum(next);
		size = value_size(column, values[i]);
		next += TYPEALIGN(8, column->weights ? size + sizeof(SyncpoolKeyPlace) : size);
	}
	return next;
}

static inline Record *
record_at(const Presort *sort, uint32 place)
{
	return (Record *) (sort->memory + (Size) place * 8);
}

/* A column's first digit is for nulls.  Those that follow order its values. */
static inline uint64
digit_of(Presort *sort, Record *record, Cursor at)
{
	Column *column;
	Datum values[MAX_COLUMNS];
	bool nulls[MAX_COLUMNS];
	uint64 digit;

	if (at.key == sort->nkeys)
		return (uint64) ItemPointerGetBlockNumber(&record->tid) << 16 | record->tid.ip_posid;

	column = &sort->columns[at.key];
	(void) unpack(sort, record, at.key + 1, values, nulls);
	if (at.depth == 0)
		return nulls[at.key] != column->nulls_first;
	digit = nulls[at.key] ? 0 : syncpool_digit(column, values[at.key], at.depth - 1);
	return column->descending ? ~digit : digit;
}

/* Where the digit after this one is. */
static inline Cursor
advance(const Presort *sort, Cursor at, uint64 digit)
{
	const Column *column = &sort->columns[at.key];

	if (at.key == sort->nkeys)
		return at;
	if (at.depth == 0 ||
		((column->order == SYNCPOOL_ORDER_BYTES || column->order == SYNCPOOL_ORDER_WEIGHTS) &&
		 (uint8) (column->descending ? ~digit : digit) > SYNCPOOL_DIGIT_BYTES))
		return (Cursor){at.key, at.depth + 1};
	return (Cursor){at.key + 1, 0};
}

/* Stable, by the highest bits in which the digits differ. */
static void
sort_by_digit(Entry *entries, Entry *spare, Size count)
{
	uint32 ends[256] = {0};
	uint64 differing = 0;
	bool in_order = true;
	uint32 start = 0;
	int shift;

	for (Size i = 1; i < count; i++)
	{
		differing |= entries[i].digit ^ entries[0].digit;
		in_order &= entries[i].digit >= entries[i - 1].digit;
	}
	if (in_order)
		return;
	shift = Max(pg_leftmost_one_pos64(differing) - 7, 0);

	for (Size i = 0; i < count; i++)
		ends[(uint8) (entries[i].digit >> shift)]++;
	for (size_t bucket = 0; bucket < lengthof(ends); bucket++)
	{
		start += ends[bucket];
		ends[bucket] = start - ends[bucket];
	}
	for (Size i = 0; i < count; i++)
		spare[ends[(uint8) (entries[i].digit >> shift)]++] = entries[i];
	memcpy(entries, spare, count * sizeof(Entry));

	start = 0;
	for (size_t bucket = 0; shift > 0 && bucket < lengthof(ends); start = ends[bucket++])
	{
		if (ends[bucket] - start > FEW_ENTRIES)
			sort_by_digit(entries + start, spare, ends[bucket] - start);
	}
}

/* Finishes what sort_by_digit() has left: no entry is far from its place. */
static void
sort_by_insertion(Entry *entries, Size count)
{
	for (Size i = 1; i < count; i++)
	{
		Entry entry = entries[i];
		Size place = i;

		for (; place > 0 && entries[place - 1].digit > entry.digit; place--)
			entries[place] = entries[place - 1];
		entries[place] = entry;
	}
}

/* Here an entry's digit holds the column's value. */
static int
compare_entries(const void *a, const void *b, void *column)
{
	int order = syncpool_digits_compare(column, ((const Entry *) a)->digit,
										((const Entry *) b)->digit);

	if (order != 0)
		return order;
	return ((const Entry *) a)->place < ((const Entry *) b)->place ? -1 : 1;
}

static void sort_from(Presort *sort, Entry *entries, Entry *spare, Size count, Cursor at);

/* The column's value, or 0 for a null. */
static inline Datum
value_of(const Presort *sort, const Entry *entry, int key)
{
	Datum values[MAX_COLUMNS];
	bool nulls[MAX_COLUMNS];

	(void) unpack(sort, record_at(sort, entry->place), key + 1, values, nulls);
	return values[key];
}

/* Have the entries all the same bytes in this column?  It must be null in all or in none. */
static bool
are_identical(const Presort *sort, const Entry *entries, Size count, int key)
{
	const Column *column = &sort->columns[key];
	Datum first = value_of(sort, entries, key);

	for (Size i = 1; i < count; i++)
	{
		Datum value = value_of(sort, entries + i, key);

		if (value != first && !datumIsEqual(first, value, column->by_value, column->length))
			return false;
	}
	return true;
}

/* Sorts entries that have the same digits up to the end of this column, and no null in it. */
static void
sort_by_comparator(Presort *sort, Entry *entries, Entry *spare, Size count, int key)
{
	Column *column = &sort->columns[key];

	for (Size i = 0; i < count; i++)
		entries[i].digit = value_of(sort, entries + i, key);
	qsort_arg(entries, count, sizeof(Entry), compare_entries, column);
	if (key + 1 == sort->nkeys && !sort->shuffled)
		return;

	for (Size first = 0, end = 1; first < count; first = end++)
	{
		while (end < count &&
			   syncpool_digits_compare(column, entries[first].digit, entries[end].digit) == 0)
			end++;
		sort_from(sort, entries + first, spare, end - first, (Cursor){key + 1, 0});
	}
}

/* Sorts entries that are equal before this digit.  Ties end in the order of the heap. */
static void
sort_from(Presort *sort, Entry *entries, Entry *spare, Size count, Cursor at)
{
	if (count < 2 || (at.key == sort->nkeys && !sort->shuffled))
		return;
	check_stack_depth();
	CHECK_FOR_INTERRUPTS();
	if (at.depth == 0 && !((sort->any_nulls >> at.key) & 1))
		at.depth++;
	for (Size i = 0; i < count; i++)
	{
		if (i + PREFETCH_DISTANCE < count)
			__builtin_prefetch(record_at(sort, entries[i + PREFETCH_DISTANCE].place));
		entries[i].digit = digit_of(sort, record_at(sort, entries[i].place), at);
	}
	if (count > FEW_ENTRIES)
		sort_by_digit(entries, spare, count);
	sort_by_insertion(entries, count);

	for (Size first = 0, end = 1; at.key < sort->nkeys && first < count; first = end++)
	{
		bool undecided;
		Cursor next;

		while (end < count && entries[end].digit == entries[first].digit)
			end++;
		if (end - first == 1)
			continue;
		next = advance(sort, at, entries[first].digit);
		undecided = next.key == at.key || sort->columns[at.key].order >= SYNCPOOL_ORDER_WEIGHTS;
		if (undecided && are_identical(sort, entries + first, end - first, at.key))
			sort_from(sort, entries + first, spare, end - first, (Cursor){at.key + 1, 0});
		else if (undecided && next.key > at.key)
			sort_by_comparator(sort, entries + first, spare, end - first, at.key);
		else
			sort_from(sort, entries + first, spare, end - first, next);
	}
}

/* Returns an entry for each record, in order. */
static Entry *
sort_records(Presort *sort)
{
	Entry *entries = (Entry *) (sort->memory + sort->used);
	char *next = sort->memory;
	Datum values[MAX_COLUMNS];
	bool nulls[MAX_COLUMNS];

	sort->any_nulls = 0;
	for (Size i = 0; i < sort->count; i++)
	{
		entries[i].place = (uint32) ((next - sort->memory) / 8);
		sort->any_nulls |= ((Record *) next)->nulls;
		next = unpack(sort, (Record *) next, sort->ncolumns, values, nulls);
	}
	sort_from(sort, entries, entries + sort->count, sort->count, (Cursor){0, 0});
	return entries;
}

/* Moves the records that have not been fed to the front. */
static void
compact(Presort *sort)
{
	const char *end = sort->memory + sort->used;
	Datum values[MAX_COLUMNS];
	bool nulls[MAX_COLUMNS];

	sort->used = sort->count = 0;
	for (char *record = sort->memory, *next; record < end; record = next)
	{
		next = unpack(sort, (Record *) record, sort->ncolumns, values, nulls);
		if (((Record *) record)->fed)
			continue;
		memmove(sort->memory + sort->used, record, next - record);
		sort->used += next - record;
		sort->count++;
	}
}

/* Sorts the records and passes on all of them or, unless this is the last round, most. */
static void
feed(Presort *sort, bool last)
{
	const Entry *entries = sort_records(sort);
	int64 written = pgBufferUsage.temp_blks_written;
	Size record_size = sort->used / Max(sort->count, 1);
	Datum values[MAX_COLUMNS];
	bool nulls[MAX_COLUMNS];

	for (Size i = 0; i < sort->count; i++)
	{
		Record *record = record_at(sort, entries[i].place);
		Size left = sort->count - i - 1;

		CHECK_FOR_INTERRUPTS();
		if (left >= PREFETCH_DISTANCE)
		{
			const char *ahead = (char *) record_at(sort, entries[i + PREFETCH_DISTANCE].place);

			__builtin_prefetch(ahead);
			__builtin_prefetch(ahead + record_size - 1);
		}
		(void) unpack(sort, record, sort->ncolumns, values, nulls);
		sort->callback(sort->source->index, &record->tid, values, nulls, true,
					   sort->callback_state);
		record->fed = true;
		sort->run_length++;

		if (pgBufferUsage.temp_blks_written == written)
			continue;
		if (!last && left < sort->run_length && left < sort->count / 2)
		{
			sort->run_length = 0;
			compact(sort);
			return;
		}
		written = pgBufferUsage.temp_blks_written;
		sort->run_length = 0;
	}
	sort->used = sort->count = 0;
}

void
syncpool_presort_connect(SyncpoolPresort *sort, IndexBuildCallback callback, void *state)
{
	sort->callback = callback;
	sort->callback_state = state;
	sort->run_length = 0;
}

void
syncpool_presort_flush(SyncpoolPresort *sort)
{
	feed(sort, true);
	sort->shuffled = false;
}

/* Would one more record fit, however large? */
static inline bool
has_room(const Presort *sort)
{
	Size largest = sizeof(Record) +
				   sort->ncolumns * TYPEALIGN(8, LONGEST_VALUE + sizeof(SyncpoolKeyPlace));

	return sort->used + largest + (sort->count + 1) * 2 * sizeof(Entry) <= sort->size;
}

/* Returns the place for another record. */
static inline Record *
make_room(Presort *sort)
{
	while (!has_room(sort))
		feed(sort, false);
	return (Record *) (sort->memory + sort->used);
}

/* Fills in a record and returns its size, or 0 if a value is too long or toasted. */
static inline uint32
pack(const Presort *sort, Record *record, ItemPointer tid, const Datum *values, const bool *nulls)
{
	char *next = (char *) (record + 1);

	*record = (Record){.tid = *tid};
	for (int i = 0; i < sort->ncolumns; i++)
	{
		const Column *column = &sort->columns[i];
		const char *data = DatumGetPointer(values[i]);
		Size size = nulls[i] ? 0 : value_size(column, values[i]);

		if (nulls[i])
			record->nulls |= 1 << i;
		else if (column->by_value)
			*(Datum *) next = values[i];
		else if (size > LONGEST_VALUE ||
				 (column->length == -1 && (VARATT_IS_EXTERNAL(data) || VARATT_IS_COMPRESSED(data))))
			return 0;
		else
			memcpy(next, data, size);

		if (column->weights && !nulls[i])
			size += sizeof(SyncpoolKeyPlace);
		next += TYPEALIGN(8, size);
	}
	return (uint32) (next - (char *) record);
}

/* The first of these bounds whose digit at this step is not below the given one. */
static inline int
search_bounds(const SyncpoolBound *bounds, int low, int high, int step, uint64 digit)
{
	for (int count = high - low; count > 0;)
	{
		bool below = bounds[low + count / 2].digits[step] < digit;

		low += below ? count / 2 + 1 : 0;
		count = (count - below) / 2;
	}
	return low;
}

/* Each digit of the record narrows the bounds that it may lie between. */
static int
range_of(Presort *sort, Record *record)
{
	const SyncpoolBound *bounds = sort->bounds;
	Cursor at = {0, 0};
	int low = 0;
	int high = sort->nbounds;

	for (int step = 0; step < SYNCPOOL_BOUND_DIGITS && low < high; step++)
	{
		uint64 digit = digit_of(sort, record, at);

		if (bounds[low].digits[step] != digit)
			low = search_bounds(bounds, low, high, step, digit);
		if (low == high || bounds[low].digits[step] != digit)
			break;
		if (bounds[high - 1].digits[step] != digit)
			high = search_bounds(bounds, low, high, step, digit + 1);
		at = advance(sort, at, digit);
	}
	return low;
}

static void
collect(Relation index, ItemPointer tid, Datum *values, bool *nulls, bool alive, void *arg)
{
	Presort *sort = arg;
	Record *record = make_room(sort);
	uint32 size = alive ? pack(sort, record, tid, values, nulls) : 0;

	if (size == 0)
		sort->callback(index, tid, values, nulls, alive, sort->callback_state);
	else if (sort->files)
	{
		BufFile *file = sort->files[range_of(sort, record)];

		BufFileWrite(file, &size, sizeof(size));
		BufFileWrite(file, record, size);
		sort->diverted++;
	}
	else
	{
		sort->used += size;
		sort->count++;
	}
}

double
syncpool_presort_scan(SyncpoolPresort *sort, BlockNumber first, BlockNumber count)
{
	if (!sort->useful)
		return syncpool_index_scan(sort->source, first, count, sort->callback,
								   sort->callback_state);
	return syncpool_index_scan(sort->source, first, count, collect, sort);
}

int64
syncpool_presort_divert(SyncpoolPresort *sort, BufFile **files, const SyncpoolBound *bounds,
						int nbounds)
{
	int64 diverted = sort->diverted;

	sort->files = files;
	sort->bounds = bounds;
	sort->nbounds = nbounds;
	sort->diverted = 0;
	return diverted;
}

int64
syncpool_presort_read(SyncpoolPresort *sort, BufFile *file)
{
	int64 count = 0;
	uint32 size;

	sort->shuffled = true;
	for (; BufFileRead(file, &size, sizeof(size)) == sizeof(size); count++)
	{
		Record *record = make_room(sort);

		if (size > sort->size - sort->used || BufFileRead(file, record, size) != size)
			elog(ERROR, "unexpected end of a file of index entries");
		sort->used += size;
		sort->count++;
	}
	return count;
}

/* Measures every entry, and keeps the first few of each block. */
static void
take_sample(Relation index, ItemPointer tid, Datum *values, bool *nulls, bool alive, void *arg)
{
	Sample *sample = arg;
	Presort *sort = sample->sort;
	uint32 size = 0;

	if (sort->useful)
		size = pack(sort, (Record *) (sort->memory + sort->used), tid, values, nulls);
	sample->bytes += SERVER_BYTES_PER_ENTRY +
					 (double) heap_compute_data_size(RelationGetDescr(index), values, nulls);
	if (size > 0 && sample->wanted-- > 0 && sort->used < sort->size / 8)
	{
		sort->used += size;
		sort->count++;
	}
}

static bool
has_costly_key(const Presort *sort)
{
	for (int i = 0; i < sort->nkeys; i++)
	{
		if (sort->columns[i].order >= SYNCPOOL_ORDER_WEIGHTS)
			return true;
	}
	return false;
}

/*
 * The server merges the parts, which takes fewest comparisons if they do not overlap.
 * Ranges of keys never do, but cost a pass of their own.  That does not pay for a few
 * parts of simple keys, or if neighbors in the heap are mostly neighbors in the index.
 */
int
syncpool_presort_plan(SyncpoolPresort *sort, int most, SyncpoolBound *bounds, bool *by_key)
{
	BlockNumber blocks = sort->source->blocks;
	BlockNumber step = Max(blocks / MOST_SAMPLE_BLOCKS, SAMPLE_ONE_BLOCK_IN);
	double part_bytes = Min(syncpool_presort_leaves_kb(sort->source) * 1024.0 * PART_SHARE,
							LARGEST_PART_BYTES);
	Sample sample = {.sort = sort};
	const Entry *entries;
	Size neighbors = 0;
	int nparts;

	/* No entry is much more than three times its row. */
	if ((double) blocks * BLCKSZ * 3 < part_bytes)
		return 1;

	for (uint64 block = step / 2; block < blocks; block += step)
	{
		sample.wanted = SAMPLES_PER_BLOCK;
		(void) syncpool_index_scan(sort->source, (BlockNumber) block, 1, take_sample, &sample);
	}
	sample.bytes = Max(sample.bytes * step, (double) blocks * BLCKSZ * SCAN_COST);
	nparts = (int) Min(sample.bytes / part_bytes + 1, most);

	entries = sort_records(sort);
	for (Size i = 1; i < sort->count; i++)
		neighbors += ItemPointerGetBlockNumber(&record_at(sort, entries[i - 1].place)->tid) ==
					 ItemPointerGetBlockNumber(&record_at(sort, entries[i].place)->tid);
	*by_key = neighbors < sort->count / 2 && (nparts > CHEAP_MERGE_PARTS || has_costly_key(sort));

	for (int part = 1; *by_key && part < nparts; part++)
	{
		Record *record = record_at(sort, entries[sort->count * part / nparts].place);
		uint64 *digits = bounds[part - 1].digits;
		Cursor at = {0, 0};

		for (int i = 0; i < SYNCPOOL_BOUND_DIGITS; at = advance(sort, at, digits[i++]))
			digits[i] = digit_of(sort, record, at);
	}
	sort->used = sort->count = 0;
	return nparts;
}
