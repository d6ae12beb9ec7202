/*
 * keyless.c
 *	  Finding a row of a table without a key, by the bytes of its published columns.
 *
 * Core scans the table for each change, and compares with the types' equality.
 * That takes '1 mon' for '30 days', fails for json, and misses any row that has a
 * value in a column of the subscriber's own.  We scan the table once, keep the
 * hash and position of each row in the row map, and add the rows that we write.
 *
 * The map is only a hint.  A row that it leads to is fetched and compared, and if
 * it leads to none, the table is scanned again.  So nothing needs to tell us of
 * local writes, rollbacks, VACUUM FULL or DDL.  That scan is left out only if the
 * last was in this transaction, and nothing but we has written in it since: a row
 * that another session has inserted meanwhile then comes after our change.
 */
#include "postgres.h"

#include "access/amapi.h"
#include "access/genam.h"
#include "access/stratnum.h"
#include "access/sysattr.h"
#include "access/tableam.h"
#include "access/xact.h"
#include "catalog/pg_am.h"
#include "catalog/pg_type.h"
#include "common/hashfn.h"
#include "storage/bufmgr.h"
#include "utils/datum.h"
#include "utils/float.h"
#include "utils/fmgrprotos.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"

#include "apply/keyless.h"
#include "apply/rowmap.h"
#include "base/stop_point.h"
#include "compat.h"

/* Work on this many rows is too little to be worth saving. */
#define FEW_ROWS 1000

/* What is kept on a table or partition. */
typedef struct Table
{
	Oid relid;
	LogicalRepRelId remoteid;
	uint32 set;		   /* in the row map; 0 if it is not there */
	int64 rows;		   /* in that set */
	int64 unsought;	   /* of those, added since the last search */
	uint64 scanned_in; /* the run of commands in which the set has all rows */
	int64 passed_over; /* rows that an index has led to in vain */
} Table;

typedef struct Column
{
	Form_pg_attribute attribute;
	FmgrInfo output; /* fn_oid is invalid if the stored bytes are compared */
} Column;

/* Among equal rows, best first.  A prepared transaction that only we can end may hold one. */
typedef enum Choice
{
	CHOICE_FREE,
	CHOICE_LOCKED,
	CHOICE_NOT_PREFERRED,
	CHOICE_NONE
} Choice;

/* The published columns of a table, and a search in it. */
typedef struct Search
{
	Relation rel;
	int ncolumns;
	Column *columns;
	TupleTableSlot *wanted;
	TupleTableSlot *stored;
	bool by_collation; /* compare text as a nondeterministic collation does */
	Choice choice;	   /* the worst that is acceptable */
	Choice fallback;   /* the best that has been passed over */
} Search;

SyncpoolKeylessHooks syncpool_keyless_hooks;

static HTAB *tables = NULL;
static List *tracked = NIL; /* the remote OIDs of those that have had a set */
static int64 rows_in_use = 0;
static uint32 last_set = 0;
static bool aborted = false;

/* A run is a series of commands in one transaction, all of which are our changes. */
static uint64 run = 1;
static CommandId last_command = InvalidCommandId;

static void
at_transaction_event(XactEvent event, void *arg)
{
	last_command = InvalidCommandId;
	aborted |= event == XACT_EVENT_ABORT;
}

static void
forget_tables(void)
{
	if (tables)
		hash_destroy(tables);
	else
		RegisterXactCallback(at_transaction_event, NULL);
	tables = hash_create("syncpool keyless tables", 16,
						 &(HASHCTL){.keysize = sizeof(Oid), .entrysize = sizeof(Table)},
						 HASH_ELEM | HASH_BLOBS);
	list_free(tracked);
	tracked = NIL;
	rows_in_use = 0;
	aborted = false;
	syncpool_rowmap_reset();
}

/* The table of the change at hand.  The result lasts until the next call. */
static Table *
begin_command(const LogicalRepRelMapEntry *leaf)
{
	CommandId command = GetCurrentCommandId(false);
	Table *table;
	bool found;

	if (last_command == InvalidCommandId || command - last_command > 1)
		run++;
	last_command = command;

	/* The entries of sets that were given up stay, until they are the majority. */
	if (tables == NULL || aborted || syncpool_rowmap_count() > 2 * rows_in_use + FEW_ROWS)
		forget_tables();

	table = hash_search(tables, &leaf->localreloid, HASH_ENTER, &found);
	if (!found)
		*table = (Table){.relid = leaf->localreloid};
	table->remoteid = leaf->remoterel.remoteid;
	return table;
}

static void
count_rows(Table *table, int64 added)
{
	table->rows += added;
	rows_in_use += added;
}

static void
give_up_set(Table *table)
{
	count_rows(table, -table->rows);
	table->set = 0;
	table->scanned_in = 0;
}

/*
 * Is there only one way to store what the type prints alike?  There are several for
 * NaN, and so for all that holds a float, and for a composite type that was altered.
 * A binary copy keeps those apart, and the stream does not.
 */
static bool
has_one_image(Form_pg_attribute attribute)
{
	Oid type = getBaseType(attribute->atttypid);

	if (attribute->attbyval)
		return type != FLOAT4OID && type != FLOAT8OID;
	return type == TEXTOID || type == VARCHAROID || type == BPCHAROID || type == BYTEAOID ||
		   type == UUIDOID || type == JSONOID || type == INTERVALOID;
}

/* Lists the published columns, and how each is compared.  The caller sets the slots. */
static Search
prepare_search(const LogicalRepRelMapEntry *leaf)
{
	TupleDesc desc = RelationGetDescr(leaf->localrel);
	Search search = {.rel = leaf->localrel, .columns = palloc0(desc->natts * sizeof(Column))};

	for (int i = 0; i < desc->natts; i++)
	{
		Form_pg_attribute attribute = TupleDescAttr(desc, i);
		Column *column = &search.columns[search.ncolumns];
		Oid function;
		bool is_varlena;

		if (leaf->attrmap->attnums[i] < 0 || attribute->attgenerated)
			continue;
		search.ncolumns++;
		column->attribute = attribute;
		if (has_one_image(attribute))
			continue;
		getTypeOutputInfo(attribute->atttypid, &function, &is_varlena);
		fmgr_info(function, &column->output);
	}
	return search;
}

/* With all the digits of floats, whatever the setting. */
static char *
print_value(Column *column, Datum value)
{
	int digits = extra_float_digits;
	char *text;

	extra_float_digits = 1;
	PG_TRY();
	{
		text = OutputFunctionCall(&column->output, value);
	}
	PG_FINALLY();
	{
		extra_float_digits = digits;
	}
	PG_END_TRY();
	return text;
}

static uint32
hash_row(Search *search, TupleTableSlot *row)
{
	uint32 hash = 0;

	slot_getallattrs(row);
	for (Column *column = search->columns; column < search->columns + search->ncolumns; column++)
	{
		Form_pg_attribute attribute = column->attribute;
		Datum value = row->tts_values[attribute->attnum - 1];
		uint32 part;

		if (row->tts_isnull[attribute->attnum - 1])
			part = 0;
		else if (OidIsValid(column->output.fn_oid))
			part = string_hash(print_value(column, value), PG_INT32_MAX);
		else
			part = datum_image_hash(value, attribute->attbyval, attribute->attlen);
		hash = hash_combine(hash, part);
	}
	return hash;
}

static bool
has_loose_collation(const Column *column)
{
	Oid type = getBaseType(column->attribute->atttypid);

	return (type == TEXTOID || type == VARCHAROID) &&
		   !get_collation_isdeterministic(column->attribute->attcollation);
}

/* Does search->stored have the values of search->wanted in all published columns? */
static bool
stored_is_wanted(Search *search)
{
	slot_getallattrs(search->stored);
	for (Column *column = search->columns; column < search->columns + search->ncolumns; column++)
	{
		Form_pg_attribute attribute = column->attribute;
		int i = attribute->attnum - 1;
		Datum stored = search->stored->tts_values[i];
		Datum wanted = search->wanted->tts_values[i];

		if (search->stored->tts_isnull[i] != search->wanted->tts_isnull[i])
			return false;
		if (search->stored->tts_isnull[i] ||
			(search->by_collation && has_loose_collation(column) &&
			 DatumGetBool(
				 DirectFunctionCall2Coll(texteq, attribute->attcollation, stored, wanted))))
			continue;
		if (OidIsValid(column->output.fn_oid) ?
				strcmp(print_value(column, stored), print_value(column, wanted)) != 0 :
				!datum_image_eq(stored, wanted, attribute->attbyval, attribute->attlen))
			return false;
	}
	return true;
}

static bool
stored_is_preferred(Search *search)
{
	bool isnull;

	return syncpool_keyless_hooks.prefer == NULL ||
		   syncpool_keyless_hooks.prefer(
			   DatumGetTransactionId(
				   slot_getsysattr(search->stored, MinTransactionIdAttributeNumber, &isnull)),
			   syncpool_keyless_hooks.arg);
}

/* Locks the row in search->stored.  Returns TM_WouldBlock if it is passed over. */
static TM_Result
lock_stored(Search *search)
{
	ItemPointerData tid = search->stored->tts_tid;
	TM_FailureData failure;
	TM_Result result;

	if (search->choice < CHOICE_NOT_PREFERRED && !stored_is_preferred(search))
	{
		search->fallback = Min(search->fallback, CHOICE_NOT_PREFERRED);
		return TM_WouldBlock;
	}
	result = table_tuple_lock(search->rel, &tid, GetActiveSnapshot(), search->stored,
							  GetCurrentCommandId(false), LockTupleExclusive,
							  search->choice == CHOICE_FREE ? LockWaitSkip : LockWaitBlock, 0,
							  &failure);
	if (result == TM_WouldBlock)
		search->fallback = CHOICE_LOCKED;
	return result;
}

/* Gives the table a new set, with the rows that it has now. */
static void
scan_table(Table *table, Search *search)
{
	TableScanDesc scan;
	MemoryContext context = AllocSetContextCreate(CurrentMemoryContext, "syncpool row",
												  ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = CurrentMemoryContext;

	give_up_set(table);
	if (rows_in_use == 0)
		syncpool_rowmap_reset();
	table->set = ++last_set;

	PushActiveSnapshot(GetLatestSnapshot());
	scan = table_beginscan(search->rel, GetActiveSnapshot(), 0, NULL);
	while (table_scan_getnextslot(scan, ForwardScanDirection, search->stored))
	{
		MemoryContextSwitchTo(context);
		syncpool_rowmap_add(table->set, hash_row(search, search->stored), search->stored->tts_tid);
		MemoryContextSwitchTo(caller);
		MemoryContextReset(context);
		count_rows(table, 1);
		if (syncpool_keyless_hooks.heartbeat && table->rows % 64 == 0)
			syncpool_keyless_hooks.heartbeat(syncpool_keyless_hooks.arg);
	}
	table_endscan(scan);
	PopActiveSnapshot();
	MemoryContextDelete(context);
	table->scanned_in = run;

	MemoryContextSwitchTo(TopMemoryContext);
	tracked = list_append_unique_oid(tracked, table->remoteid);
	MemoryContextSwitchTo(caller);
}

/* Locks a row that the table's set leads to.  Removes its entry, and the stale ones on the way. */
static bool
search_set(Table *table, Search *search)
{
	SyncpoolRowmapSearch in_map = {.set = table->set, .hash = hash_row(search, search->wanted)};
	BlockNumber blocks = RelationGetNumberOfBlocks(search->rel);
	bool found = false;

	table->unsought = 0;
	search->fallback = CHOICE_NONE;
	PushActiveSnapshot(GetLatestSnapshot());
	while (!found && syncpool_rowmap_next(&in_map))
	{
		ItemPointer tid = &in_map.entry.tid;

		if (ItemPointerGetBlockNumber(tid) < blocks &&
			table_tuple_fetch_row_version(search->rel, tid, GetActiveSnapshot(), search->stored))
		{
			TM_Result result = stored_is_wanted(search) ? lock_stored(search) : TM_Invisible;

			if (result == TM_WouldBlock ||
				(result == TM_Invisible && hash_row(search, search->stored) == in_map.hash))
				continue;
			found = result == TM_Ok;
		}
		syncpool_rowmap_remove(&in_map);
		count_rows(table, -1);

		/* The row may live on: another session has moved it, or a trigger stops our change. */
		if (!found || search->rel->trigdesc)
			table->scanned_in = 0;
	}
	PopActiveSnapshot();
	return found;
}

/*
 * Locks a row that an index leads to by its first column.  Gives up for good once
 * the rows that it has passed over add up to a scan.
 */
static bool
search_index(Table *table, Search *search, Oid indexid)
{
	Relation index = index_open(indexid, RowExclusiveLock);
	int i = index->rd_index->indkey.values[0] - 1;
	Oid type = index->rd_opcintype[0];
	StrategyNumber equal = index->rd_rel->relam == HASH_AM_OID ? 1 : BTEqualStrategyNumber;
	bool found = false;

	if ((index->rd_rel->relam == BTREE_AM_OID || index->rd_rel->relam == HASH_AM_OID) &&
		(index->rd_indam->amsearchnulls || !search->wanted->tts_isnull[i]))
	{
		double limit = Max(search->rel->rd_rel->reltuples, FEW_ROWS);
		ScanKeyData key;
		IndexScanDesc scan;

		ScanKeyEntryInitialize(&key, search->wanted->tts_isnull[i] ? SK_ISNULL | SK_SEARCHNULL : 0,
							   1, equal, InvalidOid, index->rd_indcollation[0],
							   get_opcode(
								   get_opfamily_member(index->rd_opfamily[0], type, type, equal)),
							   search->wanted->tts_values[i]);
		PushActiveSnapshot(GetLatestSnapshot());
		scan = syncpool_index_beginscan(search->rel, index, GetActiveSnapshot(), 1);
		index_rescan(scan, &key, 1, NULL, 0);
		while (!found && (double) table->passed_over < limit &&
			   index_getnext_slot(scan, ForwardScanDirection, search->stored))
		{
			found = stored_is_wanted(search) && lock_stored(search) == TM_Ok;
			table->passed_over += !found;
		}
		index_endscan(scan);
		PopActiveSnapshot();
	}
	index_close(index, NoLock);
	return found;
}

/*
 * The last resort.  A nondeterministic collation declares that other spellings are
 * the same value, so a row that has one of those is not missing.
 */
static bool
search_by_collation(Search *search)
{
	TableScanDesc scan;
	MemoryContext context;
	bool found = false;

	for (int i = 0; i < search->ncolumns; i++)
		search->by_collation |= has_loose_collation(&search->columns[i]);
	if (!search->by_collation)
		return false;

	search->choice = CHOICE_NOT_PREFERRED;
	context = AllocSetContextCreate(CurrentMemoryContext, "syncpool row", ALLOCSET_DEFAULT_SIZES);
	PushActiveSnapshot(GetLatestSnapshot());
	scan = table_beginscan(search->rel, GetActiveSnapshot(), 0, NULL);
	while (!found && table_scan_getnextslot(scan, ForwardScanDirection, search->stored))
	{
		MemoryContext caller = MemoryContextSwitchTo(context);

		found = stored_is_wanted(search);
		MemoryContextSwitchTo(caller);
		MemoryContextReset(context);
		found = found && lock_stored(search) == TM_Ok;
	}
	table_endscan(scan);
	PopActiveSnapshot();
	MemoryContextDelete(context);
	return found;
}

bool
syncpool_keyless_lock(const LogicalRepRelMapEntry *leaf, TupleTableSlot *wanted,
					  TupleTableSlot *stored)
{
	Table *table = begin_command(leaf);
	Search search = prepare_search(leaf);

	search.wanted = wanted;
	search.stored = stored;
	slot_getallattrs(wanted);

	if (table->set == 0 && OidIsValid(syncpool_usable_index(leaf)) &&
		search_index(table, &search, syncpool_usable_index(leaf)))
		return true;

	while (table->set == 0 || !search_set(table, &search))
	{
		if (table->set == 0 || (table->scanned_in != run && SYNCPOOL_GUARD("keyless-rescan")))
		{
			scan_table(table, &search);
			search.choice = CHOICE_FREE;
		}
		else if (search.fallback != CHOICE_NONE)
			search.choice = search.fallback;
		else
			return search_by_collation(&search);
	}
	return true;
}

void
syncpool_keyless_note(const LogicalRepRelMapEntry *leaf, TupleTableSlot *row)
{
	Table *table = begin_command(leaf);
	Search search;

	/* A trigger may have kept the row out. */
	if (table->set == 0 || !ItemPointerIsValid(&row->tts_tid))
		return;

	/* If rows only ever arrive, the set is not worth its keep. */
	if (2 * table->unsought++ > table->rows + FEW_ROWS)
	{
		give_up_set(table);
		return;
	}
	search = prepare_search(leaf);
	syncpool_rowmap_add(table->set, hash_row(&search, row), row->tts_tid);
	count_rows(table, 1);
}

bool
syncpool_keyless_tracks(LogicalRepRelId remoteid)
{
	return list_member_oid(tracked, remoteid);
}
