/*
 * repair.c
 *	  Step 3 for a table that is repaired: writes the rows that differ.
 *
 * A copy leaves the table as the publisher's is under the batch's snapshot.  So
 * does this, whatever the table held, and so all the later steps are the same.
 * It can be repeated under any later snapshot, and never needs to be undone.
 */
#include "postgres.h"

#include "access/xact.h"

#include "base/stop_point.h"
#include "base/xact.h"
#include "compat.h"
#include "load/load.h"
#include "pool/member.h"
#include "sync/repair.h"
#include "sync/state.h"
#include "target/table.h"
#include "verify/mend.h"

/* Our share of the workers that the subscription may use. */
static int
lanes_for_one_table(void)
{
	int unsynced = 0;

	foreach_ptr(SubscriptionRelState, table, GetSubscriptionRelations(syncpool_session.subid, true))
		unsynced += table->state != SUBREL_STATE_SYNCDONE;
	return Max(syncpool_usable_workers() / Max(unsynced, 1), 1);
}

void
syncpool_batch_part_with_repairs(SyncpoolBatch *batch)
{
	if (batch->kind != SYNCPOOL_SHARED_BATCH)
		return;
	foreach_ptr(SyncpoolRepairRecord, repair,
				syncpool_repair_records(syncpool_session.subid, InvalidOid))
	{
		syncpool_foreach_active(table, batch)
		{
			if (table->relid == repair->relid)
				syncpool_table_return_alone(table);
		}
	}
}

/* A survey drops the slot of a backlog, once it can see that no table needs that. */
static void
survey_after_commit(XactEvent event, void *wanted)
{
	if (*(bool *) wanted && event == XACT_EVENT_COMMIT)
		syncpool_member_request_survey();
	if (event == XACT_EVENT_COMMIT || event == XACT_EVENT_ABORT)
		*(bool *) wanted = false;
}

static void
release_backlog(Oid relid)
{
	static bool registered = false;
	static bool survey_wanted;

	syncpool_backlog_records_delete(syncpool_session.subid, relid);
	if (!registered)
		RegisterXactCallback(survey_after_commit, &survey_wanted);
	registered = survey_wanted = true;
}

/* In the transaction that is to commit the rows, with the table locked. */
static void
repair_table(SyncpoolBatch *batch, SyncpoolTable *table, SyncpoolRepairRecord *record)
{
	List *records = syncpool_backlog_records(syncpool_session.subid, table->relid);
	SyncpoolBacklog backlog = {records != NIL ? linitial(records) : NULL, batch->point.snapshot,
							   batch->point.snapshot ? batch->point.end : batch->point.position};
	SyncpoolMending *mending;
	SyncpoolWriter writer;

	syncpool_fingerprint_add_columns(table->fingerprint, table->relid, &table->source);
	syncpool_writer_enter(&writer, table->relid);
	syncpool_table_check_access(table->relid, ACL_UPDATE);
	syncpool_table_check_access(table->relid, ACL_DELETE);
	mending = syncpool_mending_find(MySubscription, syncpool_session.conn, table->relid, &backlog,
									lanes_for_one_table(), &table->record.rows_held);
	syncpool_batch_end_remote(batch);
	SYNCPOOL_STOP_POINT("before-repair-writes", NULL);
	syncpool_mending_apply(mending, record);
	syncpool_writer_leave(&writer);

	syncpool_subscription_lock();
	syncpool_repair_record_put(syncpool_session.subid, record);
	if (backlog.record)
		release_backlog(table->relid);
	table->record.started_empty = false;
	syncpool_table_advance(table, SYNCPOOL_LOADED);
}

bool
syncpool_batch_repair(SyncpoolBatch *batch)
{
	SyncpoolTable *table = batch->tables;
	List *records;

	if (batch->kind == SYNCPOOL_SHARED_BATCH)
		return false;
	syncpool_xact_begin();
	if ((records = syncpool_repair_records(syncpool_session.subid, table->relid)) == NIL)
	{
		syncpool_xact_commit();
		return false;
	}

	syncpool_batch_focus(batch, table, SYNCPOOL_PHASE_COPYING);
	if (syncpool_table_lock(batch, table) != NIL)
		repair_table(batch, table, linitial(records));
	else
		syncpool_batch_end_remote(batch);
	return true;
}
