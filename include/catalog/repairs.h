/*
 * repairs.h
 *	  Which tables are repaired rather than copied, and what that has written.
 *
 * A record is added in the transaction that queues its table, and stays until
 * the table is queued again or leaves the subscription.  Everything here needs a
 * transaction with an active snapshot.
 */
#ifndef SYNCPOOL_REPAIRS_H
#define SYNCPOOL_REPAIRS_H

#include "access/xlogdefs.h"
#include "nodes/pg_list.h"

/* A row of syncpool.repair_catalog. */
typedef struct SyncpoolRepairRecord
{
	Oid relid;
	int64 inserted;
	int64 updated;
	int64 deleted;
	NameData lossy_column; /* one that could not hold a value, or empty */
} SyncpoolRepairRecord;

/*
 * A row of syncpool.backlog_catalog: where the changes are that the table had not
 * received when it was queued.  It stays until the repair has written its rows.
 */
typedef struct SyncpoolBacklogRecord
{
	Oid relid;
	NameData slot_name;
	XLogRecPtr position;
} SyncpoolBacklogRecord;

/* An invalid OID matches any. */
extern List *syncpool_repair_records(Oid subid, Oid relid);
extern void syncpool_repair_records_delete(Oid subid, Oid relid);

extern void syncpool_repair_record_put(Oid subid, const SyncpoolRepairRecord *record);

/* An invalid OID matches any.  Deleting a table's repair record deletes this one too. */
extern List *syncpool_backlog_records(Oid subid, Oid relid);
extern void syncpool_backlog_records_delete(Oid subid, Oid relid);
extern void syncpool_backlog_record_add(Oid subid, const SyncpoolBacklogRecord *record);

#endif /* SYNCPOOL_REPAIRS_H */
