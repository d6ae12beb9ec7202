/*
 * store.c
 *	  Reading and writing the relations of the extension's catalog.
 *
 * Readers release their locks at once.  It is the lock on the subscription that
 * orders commands against workers, and among workers a table's rows belong to
 * the one that has been assigned the table.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/table.h"
#include "access/xact.h"
#include "access/xlog.h"
#include "catalog/indexing.h"
#include "catalog/namespace.h"
#include "commands/extension.h"
#include "miscadmin.h"
#include "storage/lmgr.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/syscache.h"

#include "catalog/store.h"

enum
{
	COLUMN_SYSTEM_ID,
	COLUMN_DBID,
	COLUMN_SUBID,
	COLUMN_RELID
};

#define MAX_COLUMNS 32

/* By name each time, since REINDEX CONCURRENTLY gives the name to a new index. */
static Oid
index_of(const SyncpoolStore *store)
{
	char name[NAMEDATALEN];

	strlcpy(name, store->name, sizeof(name));
	strlcat(name, "_index", sizeof(name));
	return get_relname_relid(name, store->namespace);
}

bool
syncpool_store_exists(SyncpoolStore *store)
{
	if (!SearchSysCacheExists1(RELOID, ObjectIdGetDatum(store->relid)))
	{
		/* Anybody can create a schema of that name while the extension is absent. */
		Oid namespace = get_namespace_oid("syncpool", true);

		if (!OidIsValid(namespace) || !OidIsValid(get_extension_oid("pg_syncpool", true)))
			return false;
		store->namespace = namespace;
		store->relid = get_relname_relid(store->name, namespace);
	}
	return OidIsValid(store->relid) && OidIsValid(index_of(store));
}

/* Opens the relation with AccessShareLock.  A later version may add columns at the end. */
static Relation
open_store(SyncpoolStore *store)
{
	Relation rel = NULL;
	int columns = COLUMN_RELID;

	for (const SyncpoolField *field = store->fields; field->kind; field++)
		columns++;

	/* An upgrade script can replace it while we wait for the lock. */
	while (rel == NULL && syncpool_store_exists(store))
		rel = try_table_open(store->relid, AccessShareLock);

	if (rel == NULL || RelationGetNumberOfAttributes(rel) < columns ||
		RelationGetNumberOfAttributes(rel) > MAX_COLUMNS)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("\"syncpool.%s\" is missing or does not match the library", store->name),
				errhint("Run ALTER EXTENSION pg_syncpool UPDATE."));
	return rel;
}

/* An invalid OID matches any.  "last" is a further key, or NULL. */
static void
begin_scan(SyncpoolScan *scan, SyncpoolStore *store, Oid subid, Oid relid, const ScanKeyData *last)
{
	ScanKeyData keys[5];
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
	if (last)
		keys[nkeys++] = *last;

	scan->context = CurrentMemoryContext;
	scan->store = store;
	scan->subid = subid;
	scan->rel = open_store(store);
	scan->scan = systable_beginscan(scan->rel, index_of(store), true, NULL, nkeys, keys);
}

void
syncpool_scan_begin(SyncpoolScan *scan, SyncpoolStore *store, Oid subid, Oid relid)
{
	begin_scan(scan, store, subid, relid, NULL);
}

void
syncpool_scan_begin_at(SyncpoolScan *scan, SyncpoolStore *store, Oid subid, Oid relid, int32 value,
					   bool only)
{
	ScanKeyData key;

	ScanKeyInit(&key, COLUMN_RELID + 2, only ? BTEqualStrategyNumber : BTGreaterEqualStrategyNumber,
				only ? F_INT4EQ : F_INT4GE, Int32GetDatum(value));
	begin_scan(scan, store, subid, relid, &key);
}

bool
syncpool_scan_next(SyncpoolScan *scan, void *row)
{
	Datum values[MAX_COLUMNS];
	bool nulls[MAX_COLUMNS];
	int column = COLUMN_RELID;

	/* An index scan can allocate as it goes, and the caller may be in a context for one row. */
	MemoryContext caller = MemoryContextSwitchTo(scan->context);

	scan->tuple = systable_getnext(scan->scan);
	MemoryContextSwitchTo(caller);
	if (scan->tuple == NULL || row == NULL)
		return scan->tuple != NULL;

	heap_deform_tuple(scan->tuple, RelationGetDescr(scan->rel), values, nulls);
	for (const SyncpoolField *field = scan->store->fields; field->kind; field++, column++)
	{
		char *place = (char *) row + field->offset;
		Datum value = values[column];
		bool null = nulls[column];

		if (field->kind == SYNCPOOL_FIELD_BYTE)
			*place = null ? '\0' : DatumGetChar(value);
		else if (field->kind == SYNCPOOL_FIELD_32)
			*(uint32 *) place = null ? 0 : DatumGetUInt32(value);
		else if (field->kind == SYNCPOOL_FIELD_NAME)
			namestrcpy((Name) place, null ? "" : NameStr(*DatumGetName(value)));
		else if (field->kind == SYNCPOOL_FIELD_TEXT)
			*(char **) place = null ? NULL : TextDatumGetCString(value);
		else
			*(int64 *) place = null ? 0 : DatumGetInt64(value);
	}
	return true;
}

void
syncpool_scan_write(SyncpoolScan *scan, const void *row)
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

	for (const SyncpoolField *field = scan->store->fields; field->kind; field++, column++)
	{
		const char *place = (const char *) row + field->offset;

		if ((field->kind == SYNCPOOL_FIELD_NAME && *place == '\0') ||
			(field->kind == SYNCPOOL_FIELD_TEXT && *(char *const *) place == NULL) ||
			(field->kind == SYNCPOOL_FIELD_64_OR_NULL && *(const int64 *) place == 0))
			continue;

		nulls[column] = false;
		if (field->kind == SYNCPOOL_FIELD_BYTE)
			values[column] = CharGetDatum(*place);
		else if (field->kind == SYNCPOOL_FIELD_32)
			values[column] = Int32GetDatum(*(const int32 *) place);
		else if (field->kind == SYNCPOOL_FIELD_NAME)
			values[column] = PointerGetDatum(place);
		else if (field->kind == SYNCPOOL_FIELD_TEXT)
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

void
syncpool_scan_delete(SyncpoolScan *scan)
{
	LockRelation(scan->rel, RowExclusiveLock);
	CatalogTupleDelete(scan->rel, &scan->tuple->t_self);
}

void
syncpool_scan_end(SyncpoolScan *scan, bool wrote)
{
	systable_endscan(scan->scan);
	table_close(scan->rel, AccessShareLock);
	if (wrote)
		CommandCounterIncrement();
}

List *
syncpool_store_rows(SyncpoolStore *store, Oid subid, Oid relid)
{
	List *rows = NIL;
	SyncpoolScan scan;

	if (!syncpool_store_exists(store))
		return NIL;
	syncpool_scan_begin(&scan, store, subid, relid);
	for (void *row = palloc(store->row_size); syncpool_scan_next(&scan, row);
		 row = palloc(store->row_size))
		rows = lappend(rows, row);
	syncpool_scan_end(&scan, false);
	return rows;
}

void
syncpool_store_put(SyncpoolStore *store, Oid subid, Oid relid, const void *row)
{
	SyncpoolScan scan;

	syncpool_scan_begin(&scan, store, subid, relid);
	(void) syncpool_scan_next(&scan, NULL);
	syncpool_scan_write(&scan, row);
	syncpool_scan_end(&scan, true);
}

void
syncpool_store_add(SyncpoolStore *store, Oid subid, const void *row)
{
	SyncpoolScan scan = {.store = store, .subid = subid, .rel = open_store(store)};

	syncpool_scan_write(&scan, row);
	table_close(scan.rel, AccessShareLock);
	CommandCounterIncrement();
}

void
syncpool_store_delete(SyncpoolStore *store, Oid subid, Oid relid)
{
	SyncpoolScan scan;
	bool found = false;

	if (!syncpool_store_exists(store))
		return;
	syncpool_scan_begin(&scan, store, subid, relid);
	while (syncpool_scan_next(&scan, NULL))
	{
		CHECK_FOR_INTERRUPTS();
		syncpool_scan_delete(&scan);
		found = true;
	}
	syncpool_scan_end(&scan, found);
}
