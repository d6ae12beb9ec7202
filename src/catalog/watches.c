/*
 * watches.c
 *	  What is known of the sources of tables that the apply worker has.
 */
#include "postgres.h"

#include "catalog/store.h"
#include "catalog/watches.h"

static const SyncpoolField fields[] = {
	SYNCPOOL_FIELD(32, SyncpoolWatchRecord, relid),
	SYNCPOOL_FIELD(BYTE, SyncpoolWatchRecord, kind),
	SYNCPOOL_FIELD(64, SyncpoolWatchRecord, at),
	SYNCPOOL_FIELD(TEXT, SyncpoolWatchRecord, mark),
	SYNCPOOL_FIELD(TEXT, SyncpoolWatchRecord, cause),
	SYNCPOOL_FIELD(TEXT, SyncpoolWatchRecord, detail),
	{SYNCPOOL_FIELD_END, 0},
};

static SyncpoolStore watches = {"watch_catalog", fields, sizeof(SyncpoolWatchRecord)};

List *
syncpool_watch_records(Oid subid, Oid relid)
{
	return syncpool_store_rows(&watches, subid, relid);
}

void
syncpool_watch_records_delete(Oid subid, Oid relid)
{
	syncpool_store_delete(&watches, subid, relid);
}

void
syncpool_watch_record_add(Oid subid, const SyncpoolWatchRecord *record)
{
	if (syncpool_store_exists(&watches))
		syncpool_store_add(&watches, subid, record);
}

bool
syncpool_watch_record_remove(Oid subid, const SyncpoolWatchRecord *record)
{
	SyncpoolWatchRecord row;
	SyncpoolScan scan;
	bool found = false;

	syncpool_scan_begin(&scan, &watches, subid, record->relid);
	while (!found && syncpool_scan_next(&scan, &row))
		found = row.kind == record->kind && row.at == record->at &&
				(row.mark == NULL || strcmp(row.mark, record->mark) == 0);
	if (found)
		syncpool_scan_delete(&scan);
	syncpool_scan_end(&scan, found);
	return found;
}
