/*
 * records.c
 *	  The extension's catalog.
 *
 * The four relations all begin with the columns system_id, dbid and subid, and
 * have one index each.  Readers release their locks at once.  It is the lock on
 * the subscription that orders commands against workers, and among workers a
 * table's rows belong to the one that has been assigned the table.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/htup_details.h"
#include "access/table.h"
#include "access/xact.h"
#include "access/xlog.h"
#include "access/xloginsert.h"
#include "catalog/indexing.h"
#include "catalog/namespace.h"
#include "catalog/pg_control.h"
#include "commands/extension.h"
#include "miscadmin.h"
#include "storage/lmgr.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/rel.h"
#include "utils/syscache.h"

#include "catalog/records.h"

typedef enum Catalog
{
	SLOTS,
	TABLES,
	UNDO,
	UNPOOLED,
	CATALOG_COUNT
} Catalog;

enum
{
	COLUMN_SYSTEM_ID,
	COLUMN_DBID,
	COLUMN_SUBID,
	COLUMN_RELID /* in TABLES and UNDO */
};

#define MAX_COLUMNS 32

/* A column that follows subid, and where it lies in the catalog's struct. */
typedef struct Field
{
	enum
	{
		FIELD_END,
		FIELD_BYTE,
		FIELD_32,
		FIELD_64,
		FIELD_64_OR_NULL, /* null when zero */
		FIELD_NAME,		  /* null when empty */
		FIELD_TEXT
	} kind;
	size_t offset;
} Field;

#define TABLE_FIELD(kind, name) \
	{ \
		FIELD_##kind, offsetof(SyncpoolRecord, name) \
	}

static const Field table_fields[] = {
	TABLE_FIELD(32, relid),
	TABLE_FIELD(BYTE, stage),
	TABLE_FIELD(NAME, slot_name),
	TABLE_FIELD(32, worker_pid),
	TABLE_FIELD(64, priority),
	TABLE_FIELD(64, source_bytes),
	TABLE_FIELD(32, source_relations),
	TABLE_FIELD(32, source_oid),
	TABLE_FIELD(64, publisher_id),
	TABLE_FIELD(32, timeline),
	TABLE_FIELD(64_OR_NULL, position),
	TABLE_FIELD(TEXT, snapshot),
	TABLE_FIELD(64_OR_NULL, snapshot_lsn),
	TABLE_FIELD(BYTE, started_empty),
	TABLE_FIELD(64, rows_held),
	TABLE_FIELD(64, rows_copied),
	TABLE_FIELD(64, bytes_copied),
	TABLE_FIELD(32, attempts),
	TABLE_FIELD(32, failures),
	TABLE_FIELD(TEXT, last_error),
	TABLE_FIELD(64_OR_NULL, next_attempt_at),
	TABLE_FIELD(BYTE, needs_analyze),
	{FIELD_END, 0},
};

static const Field slot_fields[] = {
	{FIELD_NAME, offsetof(SyncpoolSlotRecord, slot_name)},
	{FIELD_NAME, offsetof(SyncpoolSlotRecord, origin_name)},
	{FIELD_END, 0},
};

static const Field undo_fields[] = {
	{FIELD_32, offsetof(SyncpoolUndoRecord, relid)},
	{FIELD_BYTE, offsetof(SyncpoolUndoRecord, kind)},
	{FIELD_32, offsetof(SyncpoolUndoRecord, object)},
	{FIELD_END, 0},
};

static const Field no_fields[] = {{FIELD_END, 0}};

static struct
{
	const char *name;
	const char *index_name;
	const Field *fields;
	Oid namespace;
	Oid relid;
} catalogs[CATALOG_COUNT] = {
	[SLOTS] = {"slot_catalog", "slot_catalog_index", slot_fields, InvalidOid, InvalidOid},
	[TABLES] = {"table_catalog", "table_catalog_index", table_fields, InvalidOid, InvalidOid},
	[UNDO] = {"undo_catalog", "undo_catalog_index", undo_fields, InvalidOid, InvalidOid},
	[UNPOOLED] = {"unpooled_catalog", "unpooled_catalog_index", no_fields, InvalidOid, InvalidOid},
};

typedef struct CatalogScan
{
	Catalog catalog;
	Oid subid;
	Relation rel;
	SysScanDesc scan;
	HeapTuple tuple;
} CatalogScan;

/* By name each time, since REINDEX CONCURRENTLY gives the name to a new one. */
static Oid
index_of(Catalog catalog)
{
	return get_relname_relid(catalogs[catalog].index_name, catalogs[catalog].namespace);
}

/* False also for what has already gone while the extension is being dropped. */
static bool
locate(Catalog catalog)
{
	if (!SearchSysCacheExists1(RELOID, ObjectIdGetDatum(catalogs[catalog].relid)))
	{
		/* Anybody can create a schema of that name while the extension is absent. */
		Oid namespace = get_namespace_oid("syncpool", true);

		if (!OidIsValid(namespace) || !OidIsValid(get_extension_oid("pg_syncpool", true)))
			return false;
		catalogs[catalog].namespace = namespace;
		catalogs[catalog].relid = get_relname_relid(catalogs[catalog].name, namespace);
	}
	return OidIsValid(index_of(catalog));
}

bool
syncpool_catalog_exists(void)
{
	return locate(TABLES) && locate(SLOTS) && locate(UNDO) && locate(UNPOOLED);
}

bool
syncpool_catalog_owns(Oid relid)
{
	for (Catalog catalog = 0; catalog < CATALOG_COUNT; catalog++)
	{
		if (locate(catalog) && catalogs[catalog].relid == relid)
			return true;
	}
	return false;
}

/*
 * The server does not say how far asynchronous commits have got, and the
 * insert position cannot always be flushed to, so write a record to aim at.
 */
void
syncpool_catalog_flush(void)
{
	char nothing = 0;

	XLogBeginInsert();
	XLogRegisterData(&nothing, 1);
	XLogFlush(XLogInsert(RM_XLOG_ID, XLOG_NOOP));
}

static int
column_count(Catalog catalog)
{
	int count = COLUMN_RELID;

	for (const Field *field = catalogs[catalog].fields; field->kind; field++)
		count++;
	return count;
}

/* NULL unless it suits this library.  A later version may add columns at the end. */
static Relation
try_open_catalog(Catalog catalog)
{
	Relation rel = NULL;

	/* An upgrade script can replace it while we wait for the lock. */
	while (rel == NULL)
	{
		if (!locate(catalog) || !OidIsValid(catalogs[catalog].relid))
			return NULL;
		rel = try_table_open(catalogs[catalog].relid, AccessShareLock);
	}
	if (RelationGetNumberOfAttributes(rel) >= column_count(catalog) &&
		RelationGetNumberOfAttributes(rel) <= MAX_COLUMNS)
		return rel;
	table_close(rel, AccessShareLock);
	return NULL;
}

static Relation
open_catalog(Catalog catalog)
{
	Relation rel = try_open_catalog(catalog);

	if (rel == NULL)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("\"syncpool.%s\" is missing or does not match the library",
					   catalogs[catalog].name),
				errhint(SYNCPOOL_UPDATE_HINT));
	return rel;
}

bool
syncpool_catalog_is_current(void)
{
	for (Catalog catalog = 0; catalog < CATALOG_COUNT; catalog++)
	{
		Relation rel = try_open_catalog(catalog);

		if (rel == NULL)
			return false;
		table_close(rel, AccessShareLock);
	}
	return true;
}

/* An invalid OID matches any. */
static void
scan_begin(CatalogScan *scan, Catalog catalog, Oid subid, Oid relid)
{
	ScanKeyData keys[4];
	int nkeys = 0;

	ScanKeyInit(&keys[nkeys++], COLUMN_SYSTEM_ID + 1, BTEqualStrategyNumber, F_INT8EQ,
				Int64GetDatum((int64) GetSystemIdentifier()));
	ScanKeyInit(&keys[nkeys++], COLUMN_DBID + 1, BTEqualStrategyNumber, F_OIDEQ,
				ObjectIdGetDatum(MyDatabaseId));
	if (OidIsValid(relid))
		ScanKeyInit(&keys[nkeys++], COLUMN_RELID + 1, BTEqualStrategyNumber, F_OIDEQ,
					ObjectIdGetDatum(relid));
	if (OidIsValid(subid))
		ScanKeyInit(&keys[nkeys++], COLUMN_SUBID + 1, BTEqualStrategyNumber, F_OIDEQ,
					ObjectIdGetDatum(subid));

	scan->catalog = catalog;
	scan->subid = subid;
	scan->rel = open_catalog(catalog);
	scan->scan = systable_beginscan(scan->rel, index_of(catalog), true, NULL, nkeys, keys);
}

/* Moves to the next row and, given a struct, fills it. */
static bool
scan_next(CatalogScan *scan, void *row)
{
	Datum values[MAX_COLUMNS];
	bool nulls[MAX_COLUMNS];
	int column = COLUMN_RELID;

	scan->tuple = systable_getnext(scan->scan);
	if (scan->tuple == NULL || row == NULL)
		return scan->tuple != NULL;

	heap_deform_tuple(scan->tuple, RelationGetDescr(scan->rel), values, nulls);
	for (const Field *field = catalogs[scan->catalog].fields; field->kind; field++, column++)
	{
		char *place = (char *) row + field->offset;
		Datum value = values[column];
		bool null = nulls[column];

		if (field->kind == FIELD_BYTE)
			*place = null ? '\0' : DatumGetChar(value);
		else if (field->kind == FIELD_32)
			*(uint32 *) place = null ? 0 : DatumGetUInt32(value);
		else if (field->kind == FIELD_NAME)
			namestrcpy((Name) place, null ? "" : NameStr(*DatumGetName(value)));
		else if (field->kind == FIELD_TEXT)
			*(char **) place = null ? NULL : TextDatumGetCString(value);
		else
			*(int64 *) place = null ? 0 : DatumGetInt64(value);
	}
	return true;
}

/* Replaces the row that the scan is on or, past the last, adds one. */
static void
scan_write(CatalogScan *scan, const void *row)
{
	TupleDesc desc = RelationGetDescr(scan->rel);
	Datum values[MAX_COLUMNS] = {0};
	bool nulls[MAX_COLUMNS];
	int column = COLUMN_RELID;
	HeapTuple tuple;

	for (int i = 0; i < MAX_COLUMNS; i++)
		nulls[i] = i >= COLUMN_RELID;
	values[COLUMN_SYSTEM_ID] = Int64GetDatum((int64) GetSystemIdentifier());
	values[COLUMN_DBID] = ObjectIdGetDatum(MyDatabaseId);
	values[COLUMN_SUBID] = ObjectIdGetDatum(scan->subid);

	for (const Field *field = catalogs[scan->catalog].fields; field->kind; field++, column++)
	{
		const char *place = (const char *) row + field->offset;

		if ((field->kind == FIELD_NAME && *place == '\0') ||
			(field->kind == FIELD_TEXT && *(char *const *) place == NULL) ||
			(field->kind == FIELD_64_OR_NULL && *(const int64 *) place == 0))
			continue;

		nulls[column] = false;
		if (field->kind == FIELD_BYTE)
			values[column] = CharGetDatum(*place);
		else if (field->kind == FIELD_32)
			values[column] = UInt32GetDatum(*(const uint32 *) place);
		else if (field->kind == FIELD_NAME)
			values[column] = PointerGetDatum(place);
		else if (field->kind == FIELD_TEXT)
			values[column] = CStringGetTextDatum(*(char *const *) place);
		else
			values[column] = Int64GetDatum(*(const int64 *) place);
	}

	tuple = heap_form_tuple(desc, values, nulls);
	LockRelation(scan->rel, RowExclusiveLock);
	if (scan->tuple)
		CatalogTupleUpdate(scan->rel, &scan->tuple->t_self, tuple);
	else
		CatalogTupleInsert(scan->rel, tuple);
	heap_freetuple(tuple);
}

static void
scan_delete(CatalogScan *scan)
{
	LockRelation(scan->rel, RowExclusiveLock);
	CatalogTupleDelete(scan->rel, &scan->tuple->t_self);
}

static void
scan_end(CatalogScan *scan, bool wrote)
{
	systable_endscan(scan->scan);
	table_close(scan->rel, AccessShareLock);
	if (wrote)
		CommandCounterIncrement();
}

static List *
read_rows(Catalog catalog, Oid subid, Oid relid, size_t size)
{
	List *rows = NIL;
	CatalogScan scan;

	scan_begin(&scan, catalog, subid, relid);
	for (void *row = palloc(size); scan_next(&scan, row); row = palloc(size))
		rows = lappend(rows, row);
	scan_end(&scan, false);
	return rows;
}

static void
add_row(Catalog catalog, Oid subid, const void *row)
{
	CatalogScan scan = {.catalog = catalog, .subid = subid, .rel = open_catalog(catalog)};

	scan_write(&scan, row);
	table_close(scan.rel, AccessShareLock);
	CommandCounterIncrement();
}

static void
delete_rows(Catalog catalog, Oid subid, Oid relid)
{
	CatalogScan scan;
	bool found = false;

	scan_begin(&scan, catalog, subid, relid);
	while (scan_next(&scan, NULL))
	{
		scan_delete(&scan);
		found = true;
	}
	scan_end(&scan, found);
}

bool
syncpool_record_get(Oid subid, Oid relid, SyncpoolRecord *record)
{
	CatalogScan scan;
	bool found;

	*record = (SyncpoolRecord){.subid = subid,
							   .relid = relid,
							   .stage = SYNCPOOL_STAGE_QUEUED,
							   .source_bytes = -1};
	scan_begin(&scan, TABLES, subid, relid);
	found = scan_next(&scan, record);
	scan_end(&scan, false);
	return found;
}

void
syncpool_record_put(const SyncpoolRecord *record)
{
	CatalogScan scan;

	scan_begin(&scan, TABLES, record->subid, record->relid);
	(void) scan_next(&scan, NULL);
	scan_write(&scan, record);
	scan_end(&scan, true);
}

void
syncpool_records_visit(Oid subid, void (*visit)(SyncpoolRecord *, void *), void *arg)
{
	SyncpoolRecord record = {.subid = subid};
	CatalogScan scan;

	scan_begin(&scan, TABLES, subid, InvalidOid);
	while (scan_next(&scan, &record))
	{
		char *texts[] = {record.snapshot, record.last_error};

		visit(&record, arg);
		for (size_t i = 0; i < lengthof(texts); i++)
		{
			if (texts[i])
				pfree(texts[i]);
		}
	}
	scan_end(&scan, false);
}

void
syncpool_records_delete(Oid subid, Oid relid)
{
	delete_rows(TABLES, subid, relid);
}

typedef struct SlotNeed
{
	const char *slot_name;
	XLogRecPtr from;
} SlotNeed;

static void
note_slot_need(SyncpoolRecord *record, void *arg)
{
	SlotNeed *need = arg;

	if (record->stage == SYNCPOOL_STAGE_COPIED &&
		strcmp(NameStr(record->slot_name), need->slot_name) == 0 &&
		(XLogRecPtrIsInvalid(need->from) || record->position < need->from))
		need->from = record->position;
}

XLogRecPtr
syncpool_slot_needed_from(Oid subid, const char *slot_name)
{
	SlotNeed need = {slot_name, InvalidXLogRecPtr};

	syncpool_records_visit(subid, note_slot_need, &need);
	return need.from;
}

List *
syncpool_slot_records(Oid subid)
{
	return read_rows(SLOTS, subid, InvalidOid, sizeof(SyncpoolSlotRecord));
}

static bool
scan_to_slot(CatalogScan *scan, Oid subid, const char *slot_name)
{
	SyncpoolSlotRecord slot;

	scan_begin(scan, SLOTS, subid, InvalidOid);
	while (scan_next(scan, &slot))
	{
		if (strcmp(NameStr(slot.slot_name), slot_name) == 0)
			return true;
	}
	return false;
}

/* Returns false if the slot was recorded already. */
bool
syncpool_slot_record_add(Oid subid, const char *slot_name, const char *origin_name)
{
	SyncpoolSlotRecord slot;
	CatalogScan scan;
	bool added = !scan_to_slot(&scan, subid, slot_name);

	namestrcpy(&slot.slot_name, slot_name);
	namestrcpy(&slot.origin_name, origin_name);
	if (added)
		scan_write(&scan, &slot);
	scan_end(&scan, added);
	return added;
}

void
syncpool_slot_record_delete(Oid subid, const char *slot_name)
{
	CatalogScan scan;
	bool found = scan_to_slot(&scan, subid, slot_name);

	if (found)
		scan_delete(&scan);
	scan_end(&scan, found);
}

List *
syncpool_undo_records(Oid subid, Oid relid)
{
	return read_rows(UNDO, subid, relid, sizeof(SyncpoolUndoRecord));
}

void
syncpool_undo_record_add(Oid subid, Oid relid, char kind, uint32 object)
{
	SyncpoolUndoRecord undo = {relid, kind, object};

	add_row(UNDO, subid, &undo);
}

void
syncpool_undo_records_delete(Oid subid, Oid relid)
{
	delete_rows(UNDO, subid, relid);
}

bool
syncpool_is_pooled(Oid subid)
{
	return syncpool_catalog_exists() && read_rows(UNPOOLED, subid, InvalidOid, 1) == NIL;
}

void
syncpool_set_pooled(Oid subid, bool pooled)
{
	delete_rows(UNPOOLED, subid, InvalidOid);
	if (!pooled)
		add_row(UNPOOLED, subid, "");
}

void
syncpool_slot_name(Oid subid, int key, NameData *name)
{
	memset(name, 0, sizeof(NameData));
	snprintf(NameStr(*name), NAMEDATALEN, "syncpool_%llx_%u_%u_%d",
			 (unsigned long long) GetSystemIdentifier(), MyDatabaseId, subid, key);
}

int
syncpool_slot_key(Oid subid, const char *name)
{
	const char *suffix = strrchr(name, '_');
	int key = suffix ? (int) strtol(suffix + 1, NULL, 10) : 0;
	NameData expected;

	syncpool_slot_name(subid, key, &expected);
	return strcmp(NameStr(expected), name) == 0 ? key : -1;
}
