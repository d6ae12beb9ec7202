/*
 * fill.c
 *	  Inserts the rows that a ready table lacks, beside the apply worker.
 *
 * Nothing is deleted or overwritten, so no local row is at stake.  The rows are
 * found at a cut of verify's, and are committed later.  They are still the right
 * ones unless a change to one of them has been applied in between, and that change
 * has then found no row.  So we commit under a lock that keeps the apply worker out
 * of the table, and only if its count of missed rows is the same as before the cut.
 */
#include "postgres.h"

#include "utils/lsyscache.h"
#include "utils/syscache.h"

#include "apply/missed.h"
#include "base/stop_point.h"
#include "compat.h"
#include "load/load.h"
#include "target/lock.h"
#include "target/origin.h"
#include "target/table.h"
#include "verify/mend.h"
#include "watch/watch.h"

typedef struct Fill
{
	SyncpoolMending *mending;
	SyncpoolRepairRecord record;
} Fill;

static void
insert_rows(void *arg)
{
	Fill *fill = arg;
	SyncpoolWriter writer;

	syncpool_writer_enter(&writer, fill->record.relid);
	syncpool_mending_apply(fill->mending, &fill->record);
	syncpool_writer_leave(&writer);
}

/* Text that changes if the table is synced again, or truncated, or if a change finds no row. */
static char *
history_of(Oid relid)
{
	XLogRecPtr lsn;
	char state = GetSubscriptionRelState(MySubscription->oid, relid, &lsn);
	StringInfoData text;

	initStringInfo(&text);
	appendStringInfo(&text, "%d %X/%X " INT64_FORMAT, state, LSN_FORMAT_ARGS(lsn),
					 syncpool_missed_rows(MySubscription->oid));
	foreach_oid(member, syncpool_table_tree(relid, NoLock))
		appendStringInfo(&text, " %u",
						 GetSysCacheOid1(RELOID, Anum_pg_class_relfilenode,
										 ObjectIdGetDatum(member)));
	return text.data;
}

bool
syncpool_watch_fill(Oid relid)
{
	const char *history = history_of(relid);
	char *origin = psprintf("syncpool_fill_%u", MySubscription->oid);
	Fill fill = {syncpool_mending_find_missing(MySubscription, relid), {.relid = relid}};

	if (fill.mending == NULL)
		return false;
	SYNCPOOL_STOP_POINT("before-fill", NULL);

	/* Untagged, two-way replication would carry the rows back. */
	(void) syncpool_table_tree(relid, RowExclusiveLock);
	syncpool_origin_run_as(origin, insert_rows, &fill);
	replorigin_drop_by_name(origin, false, false);

	/* The apply worker may be waiting for one of our rows, and must not be the one to give way. */
	if (!syncpool_lock_within(relid, ShareLock, Max(DeadlockTimeout / 4, 1)) ||
		(strcmp(history, history_of(relid)) != 0 && SYNCPOOL_GUARD("fill-missed")))
		return false;

	ereport(LOG,
			errmsg("subscription \"%s\" inserts %lld missing rows into table \"%s\"",
				   MySubscription->name, (long long) fill.record.inserted, get_rel_name(relid)));
	return true;
}
