/*
 * resume.c
 *	  Makes tables that an earlier attempt has touched fit to go on.
 */
#include "postgres.h"

#include "storage/lmgr.h"

#include "base/stop_point.h"
#include "base/xact.h"
#include "compat.h"
#include "publisher/slot.h"
#include "sync/batch.h"
#include "load/load.h"
#include "load/undo.h"
#include "target/maintenance.h"
#include "target/purge.h"
#include "target/table.h"

typedef struct Repair
{
	SyncpoolBatch *batch;
	SyncpoolTable *table;
} Repair;

/* Can the stream still bring everything from the table's position on? */
static bool
can_catch_up(const SyncpoolRecord *record, const SyncpoolSlotState *slot)
{
	/* A table that core copied has no publisher on record. */
	bool same_history = record->publisher_id == 0 ||
						(record->publisher_id == syncpool_session.publisher_id &&
						 record->timeline == syncpool_session.timeline);

	return (same_history || !SYNCPOOL_GUARD("publisher-identity")) &&
		   ((slot->usable && slot->confirmed <= record->position) ||
			!SYNCPOOL_GUARD("slot-position"));
}

/* Core keeps no record of it.  Invalid if the source has lost its name already. */
static Oid
find_source(const SyncpoolSource *source)
{
	SyncpoolSource found = *source;

	syncpool_sources_locate(syncpool_session.conn, list_make1(&found));
	return found.oid;
}

static void
mark_lost_tables(SyncpoolBatch *batch)
{
	List *copied = syncpool_batch_tables(batch, SYNCPOOL_COPIED);
	const char *slot_name = NameStr(batch->slot_name);
	SyncpoolSlotState slot;
	XLogRecPtr present;
	ListCell *cell;

	if (copied == NIL)
		return;

	/* On an old publisher, a stream from further back could overlook a newer table. */
	batch->private_stream = batch->borrowed_slot ||
							!syncpool_stream_meets_new_tables(syncpool_session.conn);
	if (batch->private_stream && batch->ntables > 1)
	{
		foreach(cell, copied)
			syncpool_table_send_back_alone(lfirst(cell));
		return;
	}

	/* The slot of one of core's workers may still have its walsender. */
	if (batch->borrowed_slot)
		syncpool_slot_vacate(syncpool_session.conn, slot_name, 0);
	if (batch->borrowed_slot && !OidIsValid(batch->tables[0].record.source_oid))
		batch->tables[0].record.source_oid = find_source(&batch->tables[0].source);
	slot = syncpool_slot_inspect(syncpool_session.conn, slot_name);
	present = syncpool_wal_position(syncpool_session.horizon);

	syncpool_xact_begin();
	syncpool_subscription_lock();
	foreach(cell, copied)
	{
		SyncpoolTable *table = lfirst(cell);
		SyncpoolRecord *record = &table->record;
		bool behind;

		/* Core's worker confirms what it has passed over, too; its origin does not move. */
		if (batch->borrowed_slot && slot.usable)
			record->position = Max(record->position, slot.confirmed);

		/* A publisher restored from a backup can be behind the table; a standby, for a while. */
		behind = record->position > present ||
				 (record->snapshot_lsn > present && SYNCPOOL_GUARD("publisher-flush"));
		if (can_catch_up(record, &slot) && (!behind || syncpool_session.horizon->standby))
		{
			if (behind)
				syncpool_table_postpone(batch, table, SYNCPOOL_WAITING,
										"the standby to replay what it had before");
			continue;
		}
		record->state = SYNCPOOL_STALE;
		NameStr(record->slot_name)[0] = '\0';
		syncpool_table_save(table, SUBREL_STATE_FINISHEDCOPY, SUBREL_STATE_FINISHEDCOPY,
							InvalidXLogRecPtr);
	}
	syncpool_xact_commit();
}

static void
needs_resync(const SyncpoolTable *table, const char *why)
{
	ereport(
		ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
		errmsg(
			"table \"%s.%s\" must be copied again, as the changes since its copy are no longer available",
			table->source.nspname, table->source.relname),
		errdetail(
			"Its replication slot was dropped, invalidated or advanced, or the publisher was replaced. The pool does not empty the table itself because %s.",
			why),
		errhint(SYNCPOOL_RESYNC_HINT));
}

/* Empties a table if all its rows are ours, and makes it a new one. */
static void
start_over(SyncpoolBatch *batch, SyncpoolTable *table)
{
	SyncpoolRecord *record = &table->record;
	List *tree;

	if (!record->started_empty)
		needs_resync(table, "it may have held rows before the sync");

	syncpool_xact_begin();
	if ((tree = syncpool_table_lock(batch, table)) != NIL)
	{
		syncpool_load_check_access(table->relid);
		if (OidIsValid(syncpool_tree_other_subscription(tree, syncpool_session.subid)))
			needs_resync(table, "another subscription writes to it");
		if (syncpool_tree_is_published(tree))
			needs_resync(table, "this server publishes it");
		if (syncpool_tree_fires_triggers(tree))
			needs_resync(table, "its triggers would see each row a second time");
		if (syncpool_rows_remove_all(tree) != record->rows_held)
			needs_resync(table, "it holds other rows than the pool put there");

		syncpool_subscription_lock();
		record->state = SYNCPOOL_QUEUED;
		record->slot_name = syncpool_session.slot_name;
		record->rows_copied = record->bytes_copied = 0;
		syncpool_table_save(table, SUBREL_STATE_FINISHEDCOPY, SUBREL_STATE_DATASYNC,
							InvalidXLogRecPtr);
		ereport(
			LOG,
			errmsg(
				"table \"%s.%s\" will be copied again, as the changes since its copy are no longer available",
				table->source.nspname, table->source.relname));
	}
	syncpool_xact_commit();
}

static void
repair_table(void *arg)
{
	Repair *repair = arg;
	SyncpoolTable *table = repair->table;
	bool undone;

	if (table->record.state == SYNCPOOL_STALE)
		start_over(repair->batch, table);
	if (table->outcome != SYNCPOOL_ACTIVE)
		return;

	syncpool_xact_begin();
	undone = syncpool_table_lock(repair->batch, table) == NIL ||
			 syncpool_undo_table(syncpool_session.subid, table->relid);
	syncpool_xact_commit();
	if (table->outcome != SYNCPOOL_ACTIVE)
		return;

	syncpool_xact_begin();
	LockRelationOid(table->relid, AccessShareLock);
	if (!undone)
		syncpool_undo_complain(ERROR, list_make1_oid(table->relid), SYNCPOOL_RESYNC_HINT);
	syncpool_load_check_access(table->relid);
	syncpool_xact_commit();
	if (SYNCPOOL_GUARD("reclaim"))
		syncpool_table_reclaim(table->relid);
}

void
syncpool_batch_repair(SyncpoolBatch *batch)
{
	mark_lost_tables(batch);

	syncpool_foreach_active(table, batch)
	{
		Repair repair = {batch, table};

		if (table->record.state == SYNCPOOL_COPIED ||
			(table->record.state == SYNCPOOL_QUEUED && table->record.attempts == 1))
			continue;

		syncpool_batch_focus(batch, table, SYNCPOOL_PHASE_STARTING);
		if ((table->error = syncpool_attempt(repair_table, &repair)) != NULL)
			table->outcome = SYNCPOOL_FAILED;
		batch->slot_name = syncpool_session.slot_name;
	}
	batch->current = NULL;
}
