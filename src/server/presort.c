/*
 * presort.c
 *	  Feeding a B-tree build its entries in order.
 *
 * The server's sort compares each pair of neighbors and is done if it finds them
 * in order.  So we put ourselves between the heap scan and the build, collect as
 * many entries as fit in memory, sort them by radix and pass them on.  The build
 * still sorts, merges, checks uniqueness and writes the pages: an order that we
 * get wrong costs time, and nothing else.
 *
 * The build sorts in runs too, and a run that has the end of one of our rounds
 * and the start of the next is out of order.  So we have somewhat more room than
 * it has, and when we see it write out a run, we keep what is left for our next
 * round unless that would fill another.
 */
#include "postgres.h"

#include "access/heapam.h"
#include "access/nbtree.h"
#include "access/tableam.h"
#include "access/visibilitymap.h"
#include "catalog/pg_am.h"
#include "catalog/pg_enum.h"
#include "executor/instrument.h"
#include "port/pg_bitutils.h"
#include "port/pg_bswap.h"
#include "storage/bufmgr.h"
#include "utils/datum.h"
#include "utils/fmgroids.h"
#include "utils/pg_locale.h"
#include "utils/syscache.h"
#include "utils/uuid.h"

#include "compat.h"
#include "server/presort.h"
#include "server/wal_writer.h"

#define OUR_SHARE 0.55 /* of maintenance_work_mem */
#define LEAST_SORT_KB 1024
#define MOST_BYTES (INT64CONST(16) * 1024 * 1024 * 1024) /* within reach of Entry.place */

#define MAX_COLUMNS 15
#define LONGEST_VALUE 512
#define FEW_ENTRIES 24
#define PREFETCH_DISTANCE 12
#define RANKS_REMEMBERED 64

/* A string is sorted by so many bytes at a time, followed by a byte for its length. */
#define DIGIT_BYTES 7

typedef enum Order
{
	ORDER_UNKNOWN,
	ORDER_BOOL,
	ORDER_INT16,
	ORDER_INT32,
	ORDER_INT64,
	ORDER_ENUM,
	ORDER_UUID,
	ORDER_BYTES
} Order;

typedef struct Column
{
	int16 length;
	bool by_value;
	Order order; /* for a key column */
	bool descending;
	bool nulls_first;
} Column;

/* Each value that is not null follows, in a whole number of 8-byte words. */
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

typedef struct Presort
{
	Relation index;
	int ncolumns;
	int nkeys;
	Column columns[MAX_COLUMNS];
	struct
	{
		Oid value;
		uint64 rank;
	} ranks[RANKS_REMEMBERED];

	/* The records, with room after them for two arrays of entries. */
	char *memory;
	Size size;
	Size used;
	Size count;
	uint16 any_nulls;

	/* The row that our own scan has reached. */
	Datum values[MAX_COLUMNS];
	bool nulls[MAX_COLUMNS];

	IndexBuildCallback callback;
	void *callback_state;
	Size run_length; /* entries fed since the build last wrote a run */
} Presort;

/* The table access method's callback takes no argument of ours. */
static Presort *current;

static Order
order_of(Relation index, int column)
{
	switch (index_getprocid(index, (AttrNumber) (column + 1), BTORDER_PROC))
	{
		case F_BTBOOLCMP:
			return ORDER_BOOL;
		case F_BTINT2CMP:
			return ORDER_INT16;
		case F_BTINT4CMP:
		case F_DATE_CMP:
			return ORDER_INT32;
		case F_BTINT8CMP:
		case F_TIMESTAMP_CMP:
		case F_TIMESTAMPTZ_CMP:
			return ORDER_INT64;
		case F_ENUM_CMP:
			return ORDER_ENUM;
		case F_UUID_CMP:
			return ORDER_UUID;
		case F_BTTEXTCMP:
			return OidIsValid(index->rd_indcollation[column]) &&
						   syncpool_collation_is_c(index->rd_indcollation[column]) ?
					   ORDER_BYTES :
					   ORDER_UNKNOWN;
		case F_BTTEXT_PATTERN_CMP:
		case F_BYTEACMP:
			return ORDER_BYTES;
		default:
			return ORDER_UNKNOWN;
	}
}

/* Returns false unless we know the order of every key column. */
static bool
describe(Presort *sort, Relation index)
{
	*sort = (Presort){.index = index,
					  .ncolumns = IndexRelationGetNumberOfAttributes(index),
					  .nkeys = IndexRelationGetNumberOfKeyAttributes(index)};
	if (index->rd_rel->relam != BTREE_AM_OID || sort->ncolumns > MAX_COLUMNS)
		return false;

	for (int i = 0; i < sort->ncolumns; i++)
	{
		Column *column = &sort->columns[i];

		column->length = TupleDescAttr(RelationGetDescr(index), i)->attlen;
		column->by_value = TupleDescAttr(RelationGetDescr(index), i)->attbyval;
		if (i >= sort->nkeys)
			continue;
		column->descending = (index->rd_indoption[i] & INDOPTION_DESC) != 0;
		column->nulls_first = (index->rd_indoption[i] & INDOPTION_NULLS_FIRST) != 0;
		if ((column->order = order_of(index, i)) == ORDER_UNKNOWN)
			return false;
	}
	return true;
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
		nulls[i] = (record->nulls >> i) & 1;
		values[i] = (Datum) 0;
		if (nulls[i])
			continue;
		values[i] = sort->columns[i].by_value ? *(Datum *) next : PointerGetDatum(next);
		next += TYPEALIGN(8, value_size(&sort->columns[i], values[i]));
	}
	return next;
}

static inline Record *
record_at(const Presort *sort, uint32 place)
{
	return (Record *) (sort->memory + (Size) place * 8);
}

static uint64
enum_rank(Presort *sort, Oid value)
{
	int slot = (int) (value / 2 % RANKS_REMEMBERED);

	if (sort->ranks[slot].value != value)
	{
		HeapTuple tuple = SearchSysCache1(ENUMOID, ObjectIdGetDatum(value));
		uint32 bits;

		if (!HeapTupleIsValid(tuple))
			elog(ERROR, "cache lookup failed for enum value %u", value);
		memcpy(&bits, &((Form_pg_enum) GETSTRUCT(tuple))->enumsortorder, sizeof(bits));
		ReleaseSysCache(tuple);

		/* The bits of a float sort as it does, once its sign is dealt with. */
		sort->ranks[slot].value = value;
		sort->ranks[slot].rank = bits >> 31 ? ~bits : bits | (UINT64CONST(1) << 31);
	}
	return sort->ranks[slot].rank;
}

/* The last byte is the number of bytes from this digit on, up to DIGIT_BYTES + 1. */
static inline uint64
bytes_digit(const char *data, int length, int depth)
{
	int left = length - depth * DIGIT_BYTES;
	uint64 digit = 0;

	if (left > DIGIT_BYTES)
		memcpy(&digit, data + length - left, sizeof(digit));
	else if (left > 0)
		memcpy(&digit, data + length - left, left);
	return (pg_ntoh64(digit) & ~UINT64CONST(0xFF)) | (uint64) Min(Max(left, 0), DIGIT_BYTES + 1);
}

/* A column's first digit is for nulls.  Those that follow order its values. */
static inline uint64
digit_of(Presort *sort, Record *record, int key, int depth)
{
	const Column *column = &sort->columns[key];
	Datum values[MAX_COLUMNS];
	bool nulls[MAX_COLUMNS];
	uint64 digit = 0;

	(void) unpack(sort, record, key + 1, values, nulls);
	if (depth == 0)
		return nulls[key] != column->nulls_first;

	switch (nulls[key] ? ORDER_UNKNOWN : column->order)
	{
		case ORDER_BOOL:
			digit = DatumGetBool(values[key]);
			break;
		case ORDER_INT16:
			digit = (uint64) ((int64) DatumGetInt16(values[key]) - PG_INT16_MIN);
			break;
		case ORDER_INT32:
			digit = (uint64) ((int64) DatumGetInt32(values[key]) - PG_INT32_MIN);
			break;
		case ORDER_INT64:
			digit = (uint64) DatumGetInt64(values[key]) ^ (UINT64CONST(1) << 63);
			break;
		case ORDER_ENUM:
			digit = enum_rank(sort, DatumGetObjectId(values[key]));
			break;
		case ORDER_UUID:
			digit = bytes_digit(DatumGetPointer(values[key]), UUID_LEN, depth - 1);
			break;
		case ORDER_BYTES:
			digit = bytes_digit(VARDATA_ANY(DatumGetPointer(values[key])),
								VARSIZE_ANY_EXHDR(DatumGetPointer(values[key])), depth - 1);
			break;
		case ORDER_UNKNOWN:
			break;
	}
	return column->descending ? ~digit : digit;
}

/* Stable, by the highest bits in which the digits differ. */
static void
sort_by_digit(Entry *entries, Entry *spare, Size count)
{
	uint32 ends[256] = {0};
	uint64 differing = 0;
	uint32 start = 0;
	int shift;

	for (Size i = 1; i < count; i++)
		differing |= entries[i].digit ^ entries[0].digit;
	if (differing == 0)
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

/* Sorts entries that are equal before this digit.  Ties stay in the order of the heap. */
static void
sort_from(Presort *sort, Entry *entries, Entry *spare, Size count, int key, int depth)
{
	const Column *column = &sort->columns[key];

	check_stack_depth();
	CHECK_FOR_INTERRUPTS();
	if (depth == 0 && !((sort->any_nulls >> key) & 1))
		depth++;
	for (Size i = 0; i < count; i++)
	{
		if (i + PREFETCH_DISTANCE < count)
			__builtin_prefetch(record_at(sort, entries[i + PREFETCH_DISTANCE].place));
		entries[i].digit = digit_of(sort, record_at(sort, entries[i].place), key, depth);
	}
	if (count > FEW_ENTRIES)
		sort_by_digit(entries, spare, count);
	sort_by_insertion(entries, count);

	for (Size first = 0, end = 1; first < count; first = end++)
	{
		uint64 digit = entries[first].digit;

		while (end < count && entries[end].digit == digit)
			end++;
		if (end - first == 1)
			continue;
		if (depth == 0 || (column->order >= ORDER_UUID &&
						   (uint8) (column->descending ? ~digit : digit) > DIGIT_BYTES))
			sort_from(sort, entries + first, spare, end - first, key, depth + 1);
		else if (key + 1 < sort->nkeys)
			sort_from(sort, entries + first, spare, end - first, key + 1, 0);
	}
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
	Entry *entries = (Entry *) (sort->memory + sort->used);
	int64 written = pgBufferUsage.temp_blks_written;
	Size record_size = sort->used / Max(sort->count, 1);
	char *next = sort->memory;
	Datum values[MAX_COLUMNS];
	bool nulls[MAX_COLUMNS];

	for (Size i = 0; i < sort->count; i++)
	{
		entries[i].place = (uint32) ((next - sort->memory) / 8);
		next = unpack(sort, (Record *) next, sort->ncolumns, values, nulls);
	}
	sort_from(sort, entries, entries + sort->count, sort->count, 0, 0);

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
		sort->callback(sort->index, &record->tid, values, nulls, true, sort->callback_state);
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

static void
collect(Relation index, ItemPointer tid, Datum *values, bool *nulls, bool alive, void *arg)
{
	Presort *sort = arg;
	int ncolumns = sort->ncolumns;
	Size sizes[MAX_COLUMNS];
	Size size = sizeof(Record);
	Record record = {.tid = *tid};
	bool plain = alive;
	char *next;

	for (int i = 0; i < ncolumns; i++)
	{
		const Column *column = &sort->columns[i];

		record.nulls |= nulls[i] << i;
		sizes[i] = nulls[i] ? 0 : value_size(column, values[i]);
		size += TYPEALIGN(8, sizes[i]);
		plain &= sizes[i] <= LONGEST_VALUE && (nulls[i] || column->length != -1 ||
											   !(VARATT_IS_EXTERNAL(DatumGetPointer(values[i])) ||
												 VARATT_IS_COMPRESSED(DatumGetPointer(values[i]))));
	}
	if (!plain)
	{
		sort->callback(index, tid, values, nulls, alive, sort->callback_state);
		return;
	}

	while (sort->used + size + (sort->count + 1) * 2 * sizeof(Entry) > sort->size)
		feed(sort, false);

	next = sort->memory + sort->used;
	*(Record *) next = record;
	next += sizeof(Record);
	for (int i = 0; i < ncolumns; next += TYPEALIGN(8, sizes[i]), i++)
	{
		if (!nulls[i] && sort->columns[i].by_value)
			*(Datum *) next = values[i];
		else if (!nulls[i])
			memcpy(next, DatumGetPointer(values[i]), sizes[i]);
	}
	sort->any_nulls |= record.nulls;
	sort->used += size;
	sort->count++;
}

/* Does the index take plain columns of every row, and is every page all-visible? */
static bool
is_plain_scan(Relation heap, const IndexInfo *info)
{
	BlockNumber visible;

	if (info->ii_Expressions != NIL || info->ii_Predicate != NIL)
		return false;
	visibilitymap_count(heap, &visible, NULL);
	return visible == RelationGetNumberOfBlocks(heap);
}

/* Stands in for the server's scan, which would test each row and pass it through a slot. */
static double
collect_page(Presort *sort, Relation heap, Page page, BlockNumber block, const IndexInfo *info)
{
	OffsetNumber last = PageGetMaxOffsetNumber(page);
	Datum *values = sort->values;
	bool *nulls = sort->nulls;
	HeapTupleData tuple;
	double rows = 0;

	for (OffsetNumber offset = FirstOffsetNumber; offset <= last; offset++)
	{
		ItemId item = PageGetItemId(page, offset);

		if (offset + PREFETCH_DISTANCE <= last)
			__builtin_prefetch((char *) page + ItemIdGetOffset(item + PREFETCH_DISTANCE));
		if (!ItemIdIsNormal(item))
			continue;

		tuple.t_data = (HeapTupleHeader) PageGetItem(page, item);
		tuple.t_len = ItemIdGetLength(item);
		ItemPointerSet(&tuple.t_self, block, offset);
		if (HeapTupleIsHeapOnly(&tuple))
			elog(ERROR, "unexpected updated row in a stage");
		for (int i = 0; i < sort->ncolumns; i++)
			values[i] = heap_getattr(&tuple, info->ii_IndexAttrNumbers[i], RelationGetDescr(heap),
									 &nulls[i]);
		collect(sort->index, &tuple.t_self, values, nulls, true, sort);
		rows++;
	}
	return rows;
}

/* Our ShareLock keeps the pages as they are, so a pin is enough to read one. */
static double
collect_pages(Presort *sort, Relation heap, const IndexInfo *info)
{
	BufferAccessStrategy strategy = GetAccessStrategy(BAS_BULKREAD);
	BlockNumber blocks = RelationGetNumberOfBlocks(heap);
	double rows = 0;

	for (BlockNumber block = 0; block < blocks; block++)
	{
		Buffer buffer = ReadBufferExtended(heap, MAIN_FORKNUM, block, RBM_NORMAL, strategy);

		CHECK_FOR_INTERRUPTS();
		rows += collect_page(sort, heap, BufferGetPage(buffer), block, info);
		ReleaseBuffer(buffer);
	}
	FreeAccessStrategy(strategy);
	return rows;
}

static double
scan_in_order(Relation heap, Relation index, IndexInfo *info, bool allow_sync, bool any_visible,
			  bool progress, BlockNumber first, BlockNumber blocks, IndexBuildCallback callback,
			  void *callback_state, TableScanDesc scan)
{
	Presort *sort = current;
	double rows;

	/* The heap's own code knows a heap by the address of its methods. */
	heap->rd_tableam = GetHeapamTableAmRoutine();
	sort->callback = callback;
	sort->callback_state = callback_state;
	sort->memory = MemoryContextAllocHuge(CurrentMemoryContext, sort->size);
	if (is_plain_scan(heap, info))
		rows = collect_pages(sort, heap, info);
	else
		rows = heap->rd_tableam->index_build_range_scan(heap, index, info, false, any_visible,
														progress, first, blocks, collect, sort,
														scan);
	feed(sort, true);
	pfree(sort->memory);

	/* The build now writes its pages. */
	syncpool_wal_writer_keep_prompting(true);
	return rows;
}

void
syncpool_presorted_build(Relation heap, Relation index, IndexInfo *info)
{
	static TableAmRoutine lent;
	int64 memory = (int64) maintenance_work_mem * 1024;
	Presort sort;

	if (!describe(&sort, index))
	{
		index_build(heap, index, info, true, false);
		return;
	}

	/* An entry seldom takes more room than twice its row. */
	sort.size = (Size) Min(Min((int64) ((double) memory * OUR_SHARE), MOST_BYTES),
						   ((int64) RelationGetNumberOfBlocks(heap) + 1) * 2 * BLCKSZ);
	(void) set_config_option("maintenance_work_mem",
							 psprintf("%d", Max(maintenance_work_mem - (int) (sort.size / 1024),
												LEAST_SORT_KB)),
							 PGC_USERSET, PGC_S_SESSION, GUC_ACTION_SAVE, true, 0, false);

	/* If the relation's cache entry is rebuilt first, the build merely does without us. */
	lent = *GetHeapamTableAmRoutine();
	lent.index_build_range_scan = scan_in_order;
	current = &sort;
	heap->rd_tableam = &lent;
	PG_TRY();
	{
		index_build(heap, index, info, true, false);
	}
	PG_FINALLY();
	{
		heap->rd_tableam = GetHeapamTableAmRoutine();
		current = NULL;
		syncpool_wal_writer_keep_prompting(false);
	}
	PG_END_TRY();
}
