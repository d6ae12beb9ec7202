/*
 * differences.c
 *	  Finds the single rows in the buckets that differ.
 *
 * Further passes at the same cut divide those buckets until little is left of
 * the table.  Then the rows of both sides go through one sort, which spills to
 * disk as it must, and equal rows cancel out.
 */
#include "postgres.h"

#include "catalog/pg_operator.h"
#include "executor/tuptable.h"
#include "miscadmin.h"
#include "port/pg_bitutils.h"
#include "utils/datum.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/tuplesort.h"

#include "verify/differences.h"

/* A bucket of about this size is not worth dividing. */
#define SMALL_BUCKET_BYTES (8 * 1024)

#define MAX_BUCKETS 65536
#define MAX_MORE_BITS 10
#define MAX_BITS 48

/* The columns of the sort.  The first three are its keys. */
enum
{
	SORT_KEY,
	SORT_HASH,
	SORT_IS_LOCAL,
	SORT_ROW,
	SORT_COLUMNS
};

/* How a packed row starts.  Then come its hashes, and its fields or its key's values. */
typedef struct Packed
{
	Oid leaf;
	ItemPointerData tid;
} Packed;

typedef struct Merge
{
	const SyncpoolSearch *search;
	const SyncpoolLayout *layout;
	SyncpoolCodec *codecs;
	Tuplesortstate *sort;
	TupleTableSlot *slot;

	/* The publisher's rows with the present hash that no local row has matched. */
	SyncpoolRow *copy;
	int64 copies;

	/* The rows with the present key that are left over, on either side. */
	List *theirs;
	List *ours;

	MemoryContext key_context;
	MemoryContext visit_context;
	bool stopped;
} Merge;

static void
pack_value(StringInfo packed, const SyncpoolColumn *column, Datum value, bool isnull)
{
	int16 length;
	bool by_value;
	char *end;

	get_typlenbyval(column->base, &length, &by_value);
	enlargeStringInfo(packed, (int) datumEstimateSpace(value, isnull, by_value, length));
	end = packed->data + packed->len;
	datumSerialize(value, isnull, by_value, length, &end);
	packed->len = (int) (end - packed->data);
}

/* Serializes a row into a bytea for the sort.  Of a local row's values it keeps only the key's. */
static Datum
pack_row(const SyncpoolLayout *layout, const SyncpoolRow *row)
{
	Packed header = {row->leaf, row->tid};
	StringInfoData packed;

	initStringInfo(&packed);
	appendStringInfoSpaces(&packed, VARHDRSZ);
	appendBinaryStringInfo(&packed, (char *) &header, sizeof(header));
	appendBinaryStringInfo(&packed, (char *) row->hashes, (int) sizeof(uint64) * layout->ncolumns);
	for (int i = 0; i < layout->ncolumns; i++)
	{
		if (row->fields)
		{
			int length = row->fields[i].data ? row->fields[i].length : -1;

			appendBinaryStringInfo(&packed, (char *) &length, sizeof(length));
			if (length > 0)
				appendBinaryStringInfo(&packed, row->fields[i].data, length);
		}
		else
			pack_value(&packed, &layout->columns[i], row->values[i],
					   row->nulls[i] || !layout->columns[i].in_key);
	}
	SET_VARSIZE(packed.data, packed.len);
	return PointerGetDatum(packed.data);
}

/* A copy of the row that the sort has returned. */
static SyncpoolRow *
unpack_row(const SyncpoolLayout *layout, const Datum *sorted)
{
	SyncpoolRow *row = palloc0(sizeof(SyncpoolRow));
	char *next = VARDATA(DatumGetByteaPCopy(sorted[SORT_ROW]));
	Packed header;

	memcpy(&header, next, sizeof(header));
	next += sizeof(header);
	row->leaf = header.leaf;
	row->tid = header.tid;
	row->hashes = palloc(layout->ncolumns * sizeof(uint64));
	memcpy(row->hashes, next, layout->ncolumns * sizeof(uint64));
	next += layout->ncolumns * sizeof(uint64);

	if (DatumGetInt32(sorted[SORT_IS_LOCAL]))
	{
		row->values = palloc(layout->ncolumns * sizeof(Datum));
		row->nulls = palloc(layout->ncolumns * sizeof(bool));
		for (int i = 0; i < layout->ncolumns; i++)
			row->values[i] = datumRestore(&next, &row->nulls[i]);
		return row;
	}

	row->fields = palloc0(layout->ncolumns * sizeof(SyncpoolSourceField));
	for (int i = 0; i < layout->ncolumns; i++)
	{
		int length;

		memcpy(&length, next, sizeof(length));
		next += sizeof(length);
		if (length >= 0)
			row->fields[i] = (SyncpoolSourceField){next, length};
		next += Max(length, 0);
	}
	return row;
}

static void
sort_row(const SyncpoolRow *given, void *arg)
{
	Merge *merge = arg;
	TupleTableSlot *slot = ExecClearTuple(merge->slot);
	SyncpoolRow adjusted = *given;
	SyncpoolRow *row = &adjusted;

	if (row->fields && merge->search->adjust)
		merge->search->adjust(row, merge->codecs, merge->search->arg);
	slot->tts_values[SORT_KEY] = UInt64GetDatum(row->key);
	slot->tts_values[SORT_HASH] = UInt64GetDatum(row->hash);
	slot->tts_values[SORT_IS_LOCAL] = Int32GetDatum(row->fields == NULL);
	slot->tts_values[SORT_ROW] = pack_row(merge->layout, row);
	memset(slot->tts_isnull, false, SORT_COLUMNS);
	tuplesort_puttupleslot(merge->sort, ExecStoreVirtualTuple(slot));
}

static void
begin_sort(Merge *merge)
{
	static const Oid types[SORT_COLUMNS] = {INT8OID, INT8OID, INT4OID, BYTEAOID};
	AttrNumber keys[] = {SORT_KEY + 1, SORT_HASH + 1, SORT_IS_LOCAL + 1};
	Oid operators[] = {Int8LessOperator, Int8LessOperator, Int4LessOperator};
	Oid collations[lengthof(keys)] = {InvalidOid};
	bool nulls_first[lengthof(keys)] = {false};
	TupleDesc desc = CreateTemplateTupleDesc(SORT_COLUMNS);

	for (int i = 0; i < SORT_COLUMNS; i++)
		TupleDescInitEntry(desc, (AttrNumber) (i + 1), NULL, types[i], -1, 0);
	merge->slot = MakeSingleTupleTableSlot(desc, &TTSOpsMinimalTuple);
	merge->sort = tuplesort_begin_heap(desc, lengthof(keys), keys, operators, collations,
									   nulls_first, work_mem, NULL, TUPLESORT_NONE);
}

static void
visit(Merge *merge, const SyncpoolRow *theirs, const SyncpoolRow *ours)
{
	MemoryContext caller = MemoryContextSwitchTo(merge->visit_context);

	CHECK_FOR_INTERRUPTS();
	if (!merge->stopped)
		merge->stopped = !merge->search->visit(theirs, ours, merge->codecs, merge->search->arg);
	MemoryContextSwitchTo(caller);
	MemoryContextReset(merge->visit_context);
}

/* Without a key there is nothing to pair, and there may be any number of copies. */
static void
end_hash(Merge *merge)
{
	for (; merge->copies > 0 && !merge->stopped; merge->copies--)
	{
		if (merge->layout->keyed)
			merge->theirs = lappend(merge->theirs, merge->copy);
		else
			visit(merge, merge->copy, NULL);
	}
}

/* Visits the rows that are left over with the present key, in pairs as far as they go. */
static void
end_key(Merge *merge)
{
	int count = Max(list_length(merge->theirs), list_length(merge->ours));

	for (int i = 0; i < count; i++)
		visit(merge, i < list_length(merge->theirs) ? list_nth(merge->theirs, i) : NULL,
			  i < list_length(merge->ours) ? list_nth(merge->ours, i) : NULL);
	merge->theirs = merge->ours = NIL;
	MemoryContextReset(merge->key_context);
}

/* Among the rows with one hash, the publisher's come first. */
static void
merge_row(Merge *merge, const Datum *sorted)
{
	if (!DatumGetInt32(sorted[SORT_IS_LOCAL]))
	{
		if (merge->copies++ == 0)
			merge->copy = unpack_row(merge->layout, sorted);
	}
	else if (merge->copies > 0)
		merge->copies--;
	else if (merge->layout->keyed)
		merge->ours = lappend(merge->ours, unpack_row(merge->layout, sorted));
	else
	{
		visit(merge, NULL, unpack_row(merge->layout, sorted));
		MemoryContextReset(merge->key_context);
	}
}

/* Sorts the rows of both sides, and visits those that have no equal on the other. */
static void
merge_rows(Merge *merge)
{
	MemoryContext caller = CurrentMemoryContext;
	uint64 key = 0;
	uint64 hash = 0;

	merge->key_context = AllocSetContextCreate(caller, "syncpool key", ALLOCSET_DEFAULT_SIZES);
	merge->visit_context = AllocSetContextCreate(caller, "syncpool difference",
												 ALLOCSET_DEFAULT_SIZES);
	tuplesort_performsort(merge->sort);
	MemoryContextSwitchTo(merge->key_context);
	while (!merge->stopped && tuplesort_gettupleslot(merge->sort, true, false, merge->slot, NULL))
	{
		const Datum *sorted = merge->slot->tts_values;
		bool new_key;

		CHECK_FOR_INTERRUPTS();
		slot_getallattrs(merge->slot);
		new_key = DatumGetUInt64(sorted[SORT_KEY]) != key;
		if (new_key || DatumGetUInt64(sorted[SORT_HASH]) != hash)
			end_hash(merge);
		if (new_key)
			end_key(merge);
		key = DatumGetUInt64(sorted[SORT_KEY]);
		hash = DatumGetUInt64(sorted[SORT_HASH]);
		merge_row(merge, sorted);
	}
	end_hash(merge);
	end_key(merge);
	MemoryContextSwitchTo(caller);
}

/* By how many bits to divide the selected buckets, which hold so many rows; or 0. */
static int
bits_to_add(const SyncpoolSelection *selection, int64 rows, double row_bytes, int64 spare_bytes)
{
	double bytes = (double) rows * row_bytes;
	double parts = Min((double) rows, bytes / SMALL_BUCKET_BYTES) / selection->count;
	int room = pg_leftmost_one_pos32(MAX_BUCKETS / selection->count);

	if (parts < 2 || bytes <= (double) spare_bytes)
		return 0;
	return Min(Min(pg_leftmost_one_pos64((uint64) parts) + 1, room),
			   Min(MAX_MORE_BITS, MAX_BITS - selection->bits));
}

/*
 * Visits the differences within the buckets of a first pass, but for those in
 * doubt.  Returns false if the pass was stopped, before any has been visited.
 */
bool
syncpool_differences_find(SyncpoolVerifier *verifier, const SyncpoolCompared *table,
						  const SyncpoolCut *cut, const SyncpoolDigest *digest,
						  const SyncpoolSearch *search, SyncpoolPassStop *why)
{
	double row_bytes = (double) table->source.bytes /
					   (double) Max(syncpool_digest_total(digest).publisher_rows, 1);
	Merge merge = {.search = search, .layout = table->layout};
	int64 rows_before = PG_INT64_MAX;
	SyncpoolSelection selection;
	SyncpoolReader *reader;
	bool complete;

	for (;;)
	{
		SyncpoolDigest *finer;
		int64 rows;
		int bits;

		if (search->mark)
			search->mark(digest, search->arg);
		selection = syncpool_digest_select(digest, search->max_buckets, search->max_rows, &rows);
		if (selection.count == 0)
			return true;

		/* Identical rows cannot be told apart by any number of bits. */
		bits = bits_to_add(&selection, rows, row_bytes, search->spare_bytes);
		if (bits == 0 || table->fetched || rows > rows_before / 2)
			break;
		rows_before = rows;

		finer = syncpool_digest_within(&selection, bits);
		if (!syncpool_pass_sum(verifier, table, cut, finer, false, why))
			return false;
		digest = finer;
	}

	begin_sort(&merge);
	reader = syncpool_reader_create(table->layout, &selection, sort_row, &merge);
	merge.codecs = reader->codecs;
	complete = syncpool_pass_list(verifier, table, cut, reader, why);
	if (complete)
		merge_rows(&merge);
	ExecDropSingleTupleTableSlot(merge.slot);
	tuplesort_end(merge.sort);
	return complete;
}
