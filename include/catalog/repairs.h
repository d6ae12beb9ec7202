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

/* An invalid OID matches any. */
extern List *syncpool_repair_records(Oid subid, Oid relid);
extern void syncpool_repair_records_delete(Oid subid, Oid relid);

extern void syncpool_repair_record_put(Oid subid, const SyncpoolRepairRecord *record);

#endif /* SYNCPOOL_REPAIRS_H */
