/*
 * gin.c
 *	  Gathering the entries of a GIN index by hash.
 *
 * The server's build sorts the keys of each row, and finds each in a tree, all with
 * the operator class's comparator.  We find a key by its bytes, sort only the
 * distinct ones, and have the server insert each with its rows as the build would.
 * That finds the key's place by itself, and merges keys that are equal although
 * their bytes differ.
 */
#include "postgres.h"

#include "access/gin_private.h"
#include "catalog/pg_type.h"
#include "common/hashfn.h"
#include "miscadmin.h"
#include "utils/datum.h"
#include "utils/memutils.h"

#include "server/gin.h"

/* The table and the lists grow by doubling, and must stay within reach of palloc(). */
#define OUR_SHARE 0.6
#define MOST_BYTES (256 * 1024 * 1024)
#define FIRST_ROWS 2

/* How gininsert.c's private GinBuildState begins. */
typedef struct ServerBuild
{
	GinState state;
	double entries;
	GinStatsData stats;
} ServerBuild;

typedef struct Key
{
	Datum value;
	uint32 size; /* of what that points to, or 0 */
	OffsetNumber column;
	GinNullCategory category;
} Key;

typedef struct Posting
{
	Key key;
	ItemPointerData *rows;
	uint32 nrows; /* there is room for the next power of two */
	uint32 hash;
	char status;
} Posting;

static inline uint32
hash_key(Key key)
{
	return key.column + (key.size > 0 ?
							 hash_bytes((uint8 *) DatumGetPointer(key.value), (int) key.size) :
							 hash_bytes((uint8 *) &key.value, sizeof(key.value)));
}

static inline bool
is_same_key(Key a, Key b)
{
	return a.column == b.column && a.category == b.category && a.size == b.size &&
		   (a.size > 0 ? memcmp(DatumGetPointer(a.value), DatumGetPointer(b.value), a.size) == 0 :
						 a.value == b.value);
}

#define SH_PREFIX postings
#define SH_ELEMENT_TYPE Posting
#define SH_KEY_TYPE Key
#define SH_KEY key
#define SH_HASH_KEY(table, key) hash_key(key)
#define SH_EQUAL(table, a, b) is_same_key(a, b)
#define SH_STORE_HASH
#define SH_GET_HASH(table, posting) ((posting)->hash)
#define SH_SCOPE static inline
#define SH_DECLARE
#define SH_DEFINE
#include "lib/simplehash.h"

typedef struct Gatherer
{
	ServerBuild *build;
	Size limit;
	MemoryContext context; /* of the table and all that it points to */
	MemoryContext row_context;
	postings_hash *table;
} Gatherer;

/* Keys are sorted only so that neighbors are inserted together, and a rough order will do. */
static int
compare_postings(const void *left, const void *right, void *arg)
{
	const Key *a = &((const Posting *) left)->key;
	const Key *b = &((const Posting *) right)->key;
	GinState *state = arg;

	CHECK_FOR_INTERRUPTS();
	if (a->column == b->column && a->size > 0 && b->size > 0 &&
		TupleDescAttr(state->origTupdesc, a->column - 1)->atttypid == TEXTOID)
	{
		Size a_size = VARSIZE_ANY_EXHDR(a->value);
		Size b_size = VARSIZE_ANY_EXHDR(b->value);
		int order = memcmp(VARDATA_ANY(a->value), VARDATA_ANY(b->value), Min(a_size, b_size));

		return order != 0 ? order : (a_size > b_size) - (a_size < b_size);
	}
	return ginCompareAttEntries(state, a->column, a->value, a->category, b->column, b->value,
								b->category);
}

/* Inserts all that has been gathered, and forgets it. */
static void
insert_postings(Gatherer *gatherer)
{
	GinState *state = &gatherer->build->state;
	Posting *postings = gatherer->table->data;
	MemoryContext caller = MemoryContextSwitchTo(gatherer->row_context);
	Size count = 0;

	for (uint64 i = 0; i < gatherer->table->size; i++)
	{
		if (postings[i].status == postings_SH_IN_USE)
			postings[count++] = postings[i];
	}
	qsort_arg(postings, count, sizeof(Posting), compare_postings, state);

	for (const Posting *posting = postings; posting < postings + count; posting++)
	{
		CHECK_FOR_INTERRUPTS();
		ginEntryInsert(state, posting->key.column, posting->key.value, posting->key.category,
					   posting->rows, posting->nrows, &gatherer->build->stats);
		MemoryContextReset(gatherer->row_context);
	}
	MemoryContextSwitchTo(caller);
	MemoryContextReset(gatherer->context);
	gatherer->table = postings_create(gatherer->context, 0, NULL);
}

static void
add_key(Gatherer *gatherer, int column, Datum value, GinNullCategory category, ItemPointer tid)
{
	Form_pg_attribute type = TupleDescAttr(gatherer->build->state.origTupdesc, column);
	Key key = {.column = (OffsetNumber) (column + 1), .category = category};
	Posting *posting;
	bool found;

	if (category == GIN_CAT_NORM_KEY)
	{
		/* A pointer to a toasted value might not outlast the row. */
		key.value = type->attlen == -1 ? PointerGetDatum(PG_DETOAST_DATUM_PACKED(value)) : value;
		key.size = type->attbyval ? 0 : (uint32) datumGetSize(key.value, false, type->attlen);
	}

	posting = postings_insert(gatherer->table, key, &found);
	if (!found)
	{
		if (key.size > 0)
			posting->key.value =
				PointerGetDatum(memcpy(MemoryContextAlloc(gatherer->context, key.size),
									   DatumGetPointer(key.value), key.size));
		posting->rows = MemoryContextAlloc(gatherer->context, FIRST_ROWS * sizeof(ItemPointerData));
		posting->nrows = 0;
	}
	else if (ginCompareItemPointers(&posting->rows[posting->nrows - 1], tid) == 0)
		return;
	else if (posting->nrows >= FIRST_ROWS && (posting->nrows & (posting->nrows - 1)) == 0)
		posting->rows = repalloc(posting->rows, sizeof(ItemPointerData) * posting->nrows * 2);
	posting->rows[posting->nrows++] = *tid;
	gatherer->build->entries++;
}

/* Rows come in the order of the heap, as a key's list must have them. */
static void
gather(Relation index, ItemPointer tid, Datum *values, bool *nulls, bool alive, void *arg)
{
	Gatherer *gatherer = arg;
	GinState *state = &gatherer->build->state;
	MemoryContext caller = MemoryContextSwitchTo(gatherer->row_context);

	for (int column = 0; column < state->origTupdesc->natts; column++)
	{
		const Datum *keys = NULL;
		bool *null_keys = NULL;
		int32 nkeys = 0;

		if (!nulls[column])
			keys = (Datum *) DatumGetPointer(
				FunctionCall3Coll(&state->extractValueFn[column], state->supportCollation[column],
								  values[column], PointerGetDatum(&nkeys),
								  PointerGetDatum(&null_keys)));
		if (keys == NULL || nkeys <= 0)
			add_key(gatherer, column, (Datum) 0,
					nulls[column] ? GIN_CAT_NULL_ITEM : GIN_CAT_EMPTY_ITEM, tid);
		for (int i = 0; keys && i < nkeys; i++)
			add_key(gatherer, column, keys[i],
					null_keys && null_keys[i] ? GIN_CAT_NULL_KEY : GIN_CAT_NORM_KEY, tid);
	}
	MemoryContextSwitchTo(caller);
	MemoryContextReset(gatherer->row_context);
	if (MemoryContextMemAllocated(gatherer->context, false) > gatherer->limit)
		insert_postings(gatherer);
}

double
syncpool_gin_scan(const SyncpoolIndexSource *source, void *state)
{
	Gatherer gatherer = {.build = state,
						 .limit = (Size) Min((double) source->memory * OUR_SHARE, MOST_BYTES)};
	double rows;

	if (gatherer.build->state.index != source->index)
		elog(ERROR, "unexpected state of a GIN build");
	gatherer.context = AllocSetContextCreate(CurrentMemoryContext, "syncpool GIN keys",
											 ALLOCSET_DEFAULT_SIZES);
	gatherer.row_context = AllocSetContextCreate(CurrentMemoryContext, "syncpool GIN row",
												 ALLOCSET_DEFAULT_SIZES);
	gatherer.table = postings_create(gatherer.context, 0, NULL);

	rows = syncpool_index_scan(source, 0, source->blocks, gather, &gatherer);
	insert_postings(&gatherer);
	MemoryContextDelete(gatherer.row_context);
	MemoryContextDelete(gatherer.context);
	return rows;
}
