/*
 * repairs.c
 *	  Which tables are repaired rather than copied, and what that has written.
 */
#include "postgres.h"

#include "catalog/repairs.h"
#include "catalog/store.h"

static const SyncpoolField repair_fields[] = {
	SYNCPOOL_FIELD(32, SyncpoolRepairRecord, relid),
	SYNCPOOL_FIELD(64, SyncpoolRepairRecord, inserted),
	SYNCPOOL_FIELD(64, SyncpoolRepairRecord, updated),
	SYNCPOOL_FIELD(64, SyncpoolRepairRecord, deleted),
	SYNCPOOL_FIELD(NAME, SyncpoolRepairRecord, lossy_column),
	{SYNCPOOL_FIELD_END, 0},
};

static const SyncpoolField backlog_fields[] = {
	SYNCPOOL_FIELD(32, SyncpoolBacklogRecord, relid),
	SYNCPOOL_FIELD(NAME, SyncpoolBacklogRecord, slot_name),
	SYNCPOOL_FIELD(64, SyncpoolBacklogRecord, position),
	{SYNCPOOL_FIELD_END, 0},
};

static SyncpoolStore backlogs = {"backlog_catalog", backlog_fields, sizeof(SyncpoolBacklogRecord)};
static SyncpoolStore repairs = {"repair_catalog", repair_fields, sizeof(SyncpoolRepairRecord)};

List *
syncpool_repair_records(Oid subid, Oid relid)
{
	return syncpool_store_rows(&repairs, subid, relid);
}

void
syncpool_repair_records_delete(Oid subid, Oid relid)
{
	syncpool_store_delete(&repairs, subid, relid);
	syncpool_backlog_records_delete(subid, relid);
}

void
syncpool_repair_record_put(Oid subid, const SyncpoolRepairRecord *record)
{
	syncpool_store_put(&repairs, subid, record->relid, record);
}

List *
syncpool_backlog_records(Oid subid, Oid relid)
{
	return syncpool_store_rows(&backlogs, subid, relid);
}

void
syncpool_backlog_records_delete(Oid subid, Oid relid)
{
	syncpool_store_delete(&backlogs, subid, relid);
}

void
syncpool_backlog_record_add(Oid subid, const SyncpoolBacklogRecord *record)
{
	syncpool_store_add(&backlogs, subid, record);
}
