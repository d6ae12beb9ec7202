/*
 * records.c
 *	  What the extension's catalog holds on tables, slots and subscriptions.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/table.h"
#include "access/xlog.h"
#include "access/xloginsert.h"
#include "catalog/dependency.h"
#include "catalog/pg_class.h"
#include "catalog/pg_control.h"
#include "catalog/pg_extension.h"
#include "commands/extension.h"
#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"

#include "catalog/records.h"
#include "catalog/repairs.h"
#include "catalog/watches.h"
#include "compat.h"

/* A row of syncpool.copy_catalog. */
typedef struct CopyRow
{
	Oid relid;
	TransactionId writer;
	const char *fingerprint;
} CopyRow;

#define TABLE_FIELD(kind, member) SYNCPOOL_FIELD(kind, SyncpoolRecord, member)

static const SyncpoolField table_fields[] = {
	TABLE_FIELD(32, relid),
	TABLE_FIELD(BYTE, state),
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
	{SYNCPOOL_FIELD_END, 0},
};

static const SyncpoolField slot_fields[] = {
	SYNCPOOL_FIELD(NAME, SyncpoolSlotRecord, slot_name),
	SYNCPOOL_FIELD(NAME, SyncpoolSlotRecord, origin_name),
	{SYNCPOOL_FIELD_END, 0},
};

static const SyncpoolField copy_fields[] = {
	SYNCPOOL_FIELD(32, CopyRow, relid),
	SYNCPOOL_FIELD(32, CopyRow, writer),
	SYNCPOOL_FIELD(TEXT, CopyRow, fingerprint),
	{SYNCPOOL_FIELD_END, 0},
};

static const SyncpoolField stream_fields[] = {
	SYNCPOOL_FIELD(64, SyncpoolStreamRecord, publisher_id),
	SYNCPOOL_FIELD(32, SyncpoolStreamRecord, timeline),
	SYNCPOOL_FIELD(BYTE, SyncpoolStreamRecord, standby),
	{SYNCPOOL_FIELD_END, 0},
};

static const SyncpoolField restart_fields[] = {
	SYNCPOOL_FIELD(32, SyncpoolRestartRecord, relid),
	SYNCPOOL_FIELD(32, SyncpoolRestartRecord, times),
	SYNCPOOL_FIELD(TEXT, SyncpoolRestartRecord, reason),
	SYNCPOOL_FIELD(BYTE, SyncpoolRestartRecord, one_snapshot),
	{SYNCPOOL_FIELD_END, 0},
};

static const SyncpoolField no_fields[] = {{SYNCPOOL_FIELD_END, 0}};

static SyncpoolStore tables = {"table_catalog", table_fields, sizeof(SyncpoolRecord)};
static SyncpoolStore slots = {"slot_catalog", slot_fields, sizeof(SyncpoolSlotRecord)};
static SyncpoolStore copies = {"copy_catalog", copy_fields, sizeof(CopyRow)};
static SyncpoolStore streams = {"stream_catalog", stream_fields, sizeof(SyncpoolStreamRecord)};
static SyncpoolStore restarts = {"restart_catalog", restart_fields, sizeof(SyncpoolRestartRecord)};
static SyncpoolStore unpooled = {"unpooled_catalog", no_fields, 1};

bool
syncpool_catalog_exists(void)
{
	return syncpool_store_exists(&tables) && syncpool_store_exists(&slots) &&
		   syncpool_store_exists(&unpooled);
}

bool
syncpool_catalog_is_current(void)
{
	Relation rel = table_open(ExtensionRelationId, AccessShareLock);
	bool current = false;
	ScanKeyData key;
	SysScanDesc scan;
	HeapTuple tuple;

	ScanKeyInit(&key, Anum_pg_extension_extname, BTEqualStrategyNumber, F_NAMEEQ,
				CStringGetDatum("pg_syncpool"));
	scan = systable_beginscan(rel, ExtensionNameIndexId, true, NULL, 1, &key);
	if ((tuple = systable_getnext(scan)) != NULL)
	{
		bool isnull;
		Datum version = heap_getattr(tuple, Anum_pg_extension_extversion, RelationGetDescr(rel),
									 &isnull);

		current = strcmp(TextDatumGetCString(version), SYNCPOOL_VERSION) == 0;
	}
	systable_endscan(scan);
	table_close(rel, AccessShareLock);
	return current;
}

void
syncpool_catalog_report_outdated(int level)
{
	ereport(level, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			errmsg("extension \"pg_syncpool\" has not been updated to version %s of its library",
				   SYNCPOOL_VERSION),
			errdetail("Until then, tables that are ready replicate and the others wait."),
			errhint("Run ALTER EXTENSION pg_syncpool UPDATE."));
}

bool
syncpool_catalog_owns(Oid relid)
{
	return get_rel_relkind(relid) == RELKIND_MATVIEW &&
		   getExtensionOfObject(RelationRelationId, relid) ==
			   get_extension_oid("pg_syncpool", false);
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

bool
syncpool_record_get(Oid subid, Oid relid, SyncpoolRecord *record)
{
	SyncpoolScan scan;
	bool found;

	*record = (SyncpoolRecord){.subid = subid,
							   .relid = relid,
							   .state = SYNCPOOL_QUEUED,
							   .source_bytes = -1};
	syncpool_scan_begin(&scan, &tables, subid, relid);
	found = syncpool_scan_next(&scan, record);
	syncpool_scan_end(&scan, false);
	return found;
}

void
syncpool_record_put(const SyncpoolRecord *record)
{
	syncpool_store_put(&tables, record->subid, record->relid, record);
}

void
syncpool_records_visit(Oid subid, void (*visit)(SyncpoolRecord *, void *), void *arg)
{
	SyncpoolRecord record = {.subid = subid};
	SyncpoolScan scan;

	syncpool_scan_begin(&scan, &tables, subid, InvalidOid);
	while (syncpool_scan_next(&scan, &record))
	{
		char *texts[] = {record.snapshot, record.last_error};

		visit(&record, arg);
		for (size_t i = 0; i < lengthof(texts); i++)
		{
			if (texts[i])
				pfree(texts[i]);
		}
	}
	syncpool_scan_end(&scan, false);
}

void
syncpool_copy_record_add(Oid subid, Oid relid, TransactionId writer, const char *fingerprint)
{
	CopyRow row = {relid, writer, fingerprint};

	syncpool_store_add(&copies, subid, &row);
}

void
syncpool_copy_record_set_fingerprint(Oid subid, Oid relid, const char *fingerprint)
{
	CopyRow row = {relid, InvalidTransactionId, NULL};
	SyncpoolScan scan;

	syncpool_scan_begin(&scan, &copies, subid, relid);
	while (row.fingerprint == NULL && syncpool_scan_next(&scan, &row))
		;
	if (row.fingerprint == NULL)
		row.writer = InvalidTransactionId;
	row.fingerprint = fingerprint;
	syncpool_scan_write(&scan, &row);
	syncpool_scan_end(&scan, true);
}

SyncpoolCopyRecord
syncpool_copy_record_get(Oid subid, Oid relid)
{
	SyncpoolCopyRecord copy = {0};

	foreach_ptr(const CopyRow, row, syncpool_store_rows(&copies, subid, relid))
	{
		if (TransactionIdIsValid(row->writer))
			copy.writers = lappend_oid(copy.writers, row->writer);
		if (row->fingerprint == NULL)
			continue;
		copy.fingerprint = row->fingerprint;
		copy.has_all_writers = TransactionIdIsValid(row->writer);
	}
	return copy;
}

void
syncpool_copy_record_delete(Oid subid, Oid relid)
{
	syncpool_store_delete(&copies, subid, relid);
}

SyncpoolRestartRecord
syncpool_restart_record_get(Oid subid, Oid relid)
{
	List *rows = syncpool_store_rows(&restarts, subid, relid);

	return rows != NIL ? *(SyncpoolRestartRecord *) linitial(rows) :
						 (SyncpoolRestartRecord){.relid = relid};
}

void
syncpool_restart_record_put(Oid subid, const SyncpoolRestartRecord *record)
{
	syncpool_store_delete(&restarts, subid, record->relid);
	if (record->times > 0)
		syncpool_store_add(&restarts, subid, record);
}

void
syncpool_records_delete(Oid subid, Oid relid)
{
	syncpool_store_delete(&restarts, subid, relid);
	syncpool_copy_record_delete(subid, relid);
	syncpool_repair_records_delete(subid, relid);
	syncpool_watch_records_delete(subid, relid);
	syncpool_store_delete(&tables, subid, relid);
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

	if (syncpool_record_has_position(record) &&
		strcmp(NameStr(record->slot_name), need->slot_name) == 0 &&
		(XLogRecPtrIsInvalid(need->from) || record->position < need->from))
		need->from = record->position;
}

XLogRecPtr
syncpool_slot_needed_from(Oid subid, const char *slot_name)
{
	SlotNeed need = {slot_name, InvalidXLogRecPtr};

	/* Such a slot serves nothing else. */
	foreach_ptr(const SyncpoolBacklogRecord, backlog, syncpool_backlog_records(subid, InvalidOid))
	{
		if (strcmp(NameStr(backlog->slot_name), slot_name) == 0)
			return backlog->position;
	}
	syncpool_records_visit(subid, note_slot_need, &need);
	return need.from;
}

List *
syncpool_slot_records(Oid subid)
{
	return syncpool_store_rows(&slots, subid, InvalidOid);
}

static bool
scan_to_slot(SyncpoolScan *scan, Oid subid, const char *slot_name)
{
	SyncpoolSlotRecord slot;

	syncpool_scan_begin(scan, &slots, subid, InvalidOid);
	while (syncpool_scan_next(scan, &slot))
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
	SyncpoolScan scan;
	bool added = !scan_to_slot(&scan, subid, slot_name);

	namestrcpy(&slot.slot_name, slot_name);
	namestrcpy(&slot.origin_name, origin_name);
	if (added)
		syncpool_scan_write(&scan, &slot);
	syncpool_scan_end(&scan, added);
	return added;
}

void
syncpool_slot_record_delete(Oid subid, const char *slot_name)
{
	SyncpoolScan scan;
	bool found = scan_to_slot(&scan, subid, slot_name);

	if (found)
		syncpool_scan_delete(&scan);
	syncpool_scan_end(&scan, found);
}

SyncpoolStreamRecord *
syncpool_stream_record_get(Oid subid)
{
	List *rows = syncpool_store_rows(&streams, subid, InvalidOid);

	return rows != NIL ? linitial(rows) : NULL;
}

void
syncpool_stream_record_put(Oid subid, const SyncpoolStreamRecord *record)
{
	syncpool_store_delete(&streams, subid, InvalidOid);

	/* The apply worker runs before the extension is updated, too. */
	if (record && syncpool_store_exists(&streams))
		syncpool_store_add(&streams, subid, record);
}

bool
syncpool_is_pooled(Oid subid)
{
	return syncpool_catalog_exists() && syncpool_store_rows(&unpooled, subid, InvalidOid) == NIL;
}

void
syncpool_set_pooled(Oid subid, bool pooled)
{
	syncpool_store_delete(&unpooled, subid, InvalidOid);
	if (!pooled)
		syncpool_store_add(&unpooled, subid, "");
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
