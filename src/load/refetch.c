/*
 * refetch.c
 *	  Replacing the changed rows of a stage.
 *
 * All changed rows are removed before any is fetched.  The stage then holds only
 * rows that the source has under one snapshot, so its unique indexes never see a
 * row beside a stale one whose value it has taken over.
 *
 * A fetch goes through the publisher's index, which misses rows if its collation
 * has changed.  So the stream, and not the fetch, says which keys have a row.
 */
#include "postgres.h"

#include "access/heapam.h"
#include "access/stratnum.h"
#include "access/tableam.h"
#include "catalog/pg_am.h"
#include "catalog/pg_index.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"
#include "utils/timestamp.h"

#include "base/stop_point.h"
#include "base/xact.h"
#include "compat.h"
#include "load/refetch.h"
#include "publisher/planning.h"
#include "publisher/quote.h"
#include "session/session.h"

/* A scan looks a row's key up only if its bit is set.  The size is fixed, to bound memory. */
#define FILTER_BITS (1 << 25)

/* A search in an index costs about as much as scanning this many rows. */
#define ROWS_PER_SEARCH 30

/* One statement on the publisher asks for no more than this. */
#define GROUP_KEYS 10000
#define GROUP_BYTES (1024 * 1024)

/* Keys that are fetched together, and how many rows they must give. */
typedef struct KeyGroup
{
	List *keys; /* arrays of text */
	int least_rows;
	int most_rows;
} KeyGroup;

typedef struct Removal
{
	SyncpoolChanged *changed;
	MemoryContext row_context;
	int64 nkeys; /* whose rows may still be there */
	uint8 *filter;

	/* The storage at hand. */
	Relation rel;
	AttrNumber numbers[INDEX_MAX_KEYS];
	int64 removed;
} Removal;

/*
 * Calls back for each key that has not been removed yet, in a context that is then
 * reset.  Returns the number of all keys.
 */
static int64
visit_keys(Removal *removal, void (*visit)(Removal *, SyncpoolChangedKey *, void *), void *arg)
{
	SyncpoolScan scan;
	bool more = true;
	int64 count = 0;

	syncpool_changed_scan(&scan, removal->changed, PG_INT32_MIN);
	while (more)
	{
		MemoryContext caller = MemoryContextSwitchTo(removal->row_context);
		SyncpoolChangedKey key;

		CHECK_FOR_INTERRUPTS();
		if ((more = syncpool_changed_next(&scan, removal->changed, &key)) && !key.removed)
			visit(removal, &key, arg);
		count += more;
		MemoryContextSwitchTo(caller);
		MemoryContextReset(removal->row_context);
	}
	syncpool_scan_end(&scan, false);
	return count;
}

static void
add_to_filter(Removal *removal, SyncpoolChangedKey *key, void *arg)
{
	uint32 bit = (uint32) key->hash % FILTER_BITS;

	removal->filter[bit / BITS_PER_BYTE] |= 1 << (bit % BITS_PER_BYTE);
	removal->nkeys++;
}

/* False if one of them is null, as no key on the publisher is. */
static bool
key_of_row(const Removal *removal, HeapTuple tuple, Datum *values)
{
	bool isnull = false;

	for (int i = 0; i < removal->changed->key.ncolumns && !isnull; i++)
		values[i] = heap_getattr(tuple, removal->numbers[i], RelationGetDescr(removal->rel),
								 &isnull);
	return !isnull;
}

static void
remove_if_changed(Removal *removal, HeapTuple tuple)
{
	Datum values[INDEX_MAX_KEYS];
	int32 hash;
	uint32 bit;

	if (!key_of_row(removal, tuple, values))
		return;
	hash = syncpool_key_hash(&removal->changed->key, values);
	bit = (uint32) hash % FILTER_BITS;
	if ((removal->filter[bit / BITS_PER_BYTE] >> (bit % BITS_PER_BYTE) & 1) &&
		syncpool_changed_contains(removal->changed, values, hash))
	{
		simple_heap_delete(removal->rel, &tuple->t_self);
		removal->removed++;
	}
}

static void
remove_by_scan(Removal *removal)
{
	TableScanDesc scan = table_beginscan_strat(removal->rel, GetActiveSnapshot(), 0, NULL, true,
											   false);
	HeapTuple tuple;

	while ((tuple = heap_getnext(scan, ForwardScanDirection)) != NULL)
	{
		MemoryContext caller = MemoryContextSwitchTo(removal->row_context);

		remove_if_changed(removal, tuple);
		MemoryContextSwitchTo(caller);
		MemoryContextReset(removal->row_context);
	}
	table_endscan(scan);
}

/* An index of the storage that begins with the key's columns, in any order. */
typedef struct Search
{
	Oid index;
	int columns[INDEX_MAX_KEYS]; /* for each of those, its place in the key */
	ScanKeyData keys[INDEX_MAX_KEYS];
} Search;

static bool
prepare_search(const Removal *removal, Relation index, Search *search)
{
	int ncolumns = removal->changed->key.ncolumns;
	Bitmapset *seen = NULL;

	if (index->rd_rel->relam != BTREE_AM_OID ||
		IndexRelationGetNumberOfKeyAttributes(index) < ncolumns ||
		!heap_attisnull(index->rd_indextuple, Anum_pg_index_indpred, NULL))
		return false;

	for (int i = 0; i < ncolumns; i++)
	{
		AttrNumber number = index->rd_index->indkey.values[i];
		Oid type = index->rd_opcintype[i];
		int place = 0;

		while (place < ncolumns && removal->numbers[place] != number)
			place++;
		if (place == ncolumns || bms_is_member(place, seen))
			return false;
		seen = bms_add_member(seen, place);
		search->columns[i] = place;
		ScanKeyEntryInitialize(&search->keys[i], 0, number, BTEqualStrategyNumber, InvalidOid,
							   index->rd_indcollation[i],
							   get_opcode(get_opfamily_member(index->rd_opfamily[i], type, type,
															  BTEqualStrategyNumber)),
							   (Datum) 0);
	}
	search->index = RelationGetRelid(index);
	return true;
}

static bool
find_search(const Removal *removal, Search *search)
{
	bool found = false;

	foreach_oid(indexid, RelationGetIndexList(removal->rel))
	{
		Relation index = index_open(indexid, AccessShareLock);

		found = found || prepare_search(removal, index, search);
		index_close(index, NoLock);
	}
	return found;
}

/* The index may take other keys for equal too. */
static void
remove_by_search(Removal *removal, SyncpoolChangedKey *stored, void *arg)
{
	const Search *search = arg;
	SyncpoolKey *key = &removal->changed->key;
	ScanKeyData keys[INDEX_MAX_KEYS];
	Datum wanted[INDEX_MAX_KEYS];
	Datum found[INDEX_MAX_KEYS];
	SysScanDesc scan;
	HeapTuple tuple;

	syncpool_key_input(key, stored->texts, wanted);
	for (int i = 0; i < key->ncolumns; i++)
	{
		keys[i] = search->keys[i];
		keys[i].sk_argument = wanted[search->columns[i]];
	}

	scan = systable_beginscan(removal->rel, search->index, true, GetActiveSnapshot(), key->ncolumns,
							  keys);
	while ((tuple = systable_getnext(scan)) != NULL)
	{
		if (!key_of_row(removal, tuple, found) ||
			(!syncpool_key_equal(key, wanted, found) && SYNCPOOL_GUARD("exact-keys")))
			continue;
		simple_heap_delete(removal->rel, &tuple->t_self);
		removal->removed++;
	}
	systable_endscan(scan);
}

static void
remove_from_leaf(Removal *removal, Oid leaf)
{
	SyncpoolStage *stage = removal->changed->stage;
	const SyncpoolKey *key = &removal->changed->key;
	Search search = {0};

	removal->rel = table_open(syncpool_stage_storage(stage, leaf), RowExclusiveLock);
	removal->removed = 0;
	for (int i = 0; i < key->ncolumns; i++)
		removal->numbers[i] = get_attnum(leaf, key->columns[i].name);

	if (removal->nkeys * ROWS_PER_SEARCH < syncpool_stage_rows(stage, leaf) &&
		find_search(removal, &search))
		(void) visit_keys(removal, remove_by_search, &search);
	else
		remove_by_scan(removal);
	table_close(removal->rel, NoLock);

	if (removal->removed > 0)
		syncpool_stage_record(stage, (SyncpoolStageRecord){.kind = SYNCPOOL_STAGE_ROWS,
														   .object = leaf,
														   .rows = -removal->removed});
}

int64
syncpool_changed_remove(SyncpoolChanged *changed)
{
	Removal removal = {.changed = changed};
	int64 count;

	syncpool_xact_begin();
	removal.filter = palloc0(FILTER_BITS / BITS_PER_BYTE);
	removal.row_context = AllocSetContextCreate(CurrentMemoryContext, "syncpool row",
												ALLOCSET_DEFAULT_SIZES);
	count = visit_keys(&removal, add_to_filter, NULL);
	foreach_oid(leaf, changed->stage->leaves)
	{
		if (removal.nkeys > 0 && SYNCPOOL_GUARD("remove-changed"))
			remove_from_leaf(&removal, leaf);
	}

	if (removal.nkeys > 0 || changed->stage->removals == 0)
		syncpool_stage_record(changed->stage,
							  (SyncpoolStageRecord){.kind = SYNCPOOL_STAGE_REMOVAL});
	SYNCPOOL_STOP_POINT("before-removal-commit", NULL);
	syncpool_xact_commit();
	return count;
}

static void
expect_row(KeyGroup *group, const SyncpoolKey *key, const SyncpoolKeyChange *change,
		   const SyncpoolSight *sight)
{
	bool has_row = syncpool_sight_has(sight, change->commit, change->xid) ? change->has_row :
																			change->had_row;

	/* If it is not known, only an index that needs no collation is believed. */
	if (XLogRecPtrIsInvalid(change->commit))
	{
		group->least_rows += syncpool_key_has_text(key);
		group->most_rows++;
		return;
	}
	group->least_rows += has_row;
	group->most_rows += has_row;
}

/* Takes the next keys, from this hash on, out of the catalog. */
static KeyGroup
take_group(const SyncpoolChanged *changed, const SyncpoolSight *sight, int32 *from)
{
	KeyGroup group = {0};
	size_t bytes = 0;
	SyncpoolChangedKey key;
	SyncpoolScan scan;

	syncpool_changed_scan(&scan, changed, *from);
	while (list_length(group.keys) < GROUP_KEYS && bytes < GROUP_BYTES &&
		   syncpool_changed_next(&scan, changed, &key))
	{
		size_t size = changed->key.ncolumns * sizeof(char *);

		Assert(key.removed);
		group.keys = lappend(group.keys, memcpy(palloc(size), key.texts, size));
		expect_row(&group, &changed->key, &key.change, sight);
		for (int i = 0; i < changed->key.ncolumns; i++)
			bytes += strlen(key.texts[i]);
		*from = key.hash;
		syncpool_scan_delete(&scan);
	}
	syncpool_scan_end(&scan, true);
	return group;
}

/*
 * Returns whether it has found the expected rows.  However large the group, a scan of
 * the whole table for each would be worse than the index.
 */
static bool
fetch_group(const SyncpoolChanged *changed, SyncpoolLoad load, const KeyGroup *group)
{
	SyncpoolConn *conn = syncpool_session.conn;

	load.direct = false;
	load.indexed = true;
	syncpool_planning_require_safe(conn, load.source.oid,
								   syncpool_quote_qualified(load.source.nspname,
															load.source.relname));
	syncpool_conn_send(conn,
					   psprintf("SET LOCAL enable_seqscan = off; %s",
								syncpool_load_statement(
									&load.source, load.binary, syncpool_source_from(&load.source),
									syncpool_key_condition(&changed->key, group->keys))));
	syncpool_load_run(&load);
	(void) syncpool_conn_finish(conn, NULL);
	replorigin_session_origin_timestamp = GetCurrentTimestamp();
	return (load.rows >= group->least_rows && load.rows <= group->most_rows) ||
		   !SYNCPOOL_GUARD("fetch-count");
}

SyncpoolFetchResult
syncpool_changed_fetch(SyncpoolChanged *changed, const SyncpoolLoad *load,
					   const SyncpoolSight *sight, TimestampTz deadline)
{
	int32 from = PG_INT32_MIN;
	SyncpoolFetchResult result;

	for (bool first = true;; first = false)
	{
		KeyGroup group;

		syncpool_xact_begin();
		group = take_group(changed, sight, &from);
		result = group.keys == NIL ? SYNCPOOL_FETCH_DONE : SYNCPOOL_FETCH_UNFINISHED;
		if (group.keys == NIL || (!first && deadline != 0 && syncpool_until(deadline) == 0))
			break;
		result = SYNCPOOL_FETCH_MISMATCH;
		if (SYNCPOOL_GUARD("fetch-changed") && !fetch_group(changed, *load, &group))
			break;
		SYNCPOOL_STOP_POINT("before-fetch-commit", NULL);
		syncpool_xact_commit();
	}
	syncpool_xact_abort();
	return result;
}
