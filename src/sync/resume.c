/*
 * resume.c
 *	  Finds out whether the tables that an earlier attempt copied or staged can go on.
 */
#include "postgres.h"

#include "base/stop_point.h"
#include "base/xact.h"
#include "compat.h"
#include "publisher/old_minors.h"
#include "publisher/slot.h"
#include "sync/state.h"

/* Core keeps no record of which table it copied, so we go by the name. */
static void
find_source(SyncpoolBatch *batch, SyncpoolTable *table)
{
	syncpool_sources_locate(syncpool_session.conn, list_make1(&table->source));
	syncpool_source_check(&table->source);
	table->record.source_oid = table->source.oid;
}

/* Gives the tables their stored fingerprints, if they have any, and new readings. */
static void
read_definitions(SyncpoolBatch *batch, List *tables)
{
	syncpool_xact_begin();
	MemoryContextSwitchTo(batch->context);
	foreach_ptr(SyncpoolTable, table, tables)
	{
		SyncpoolCopyRecord copy = syncpool_copy_record_get(syncpool_session.subid, table->relid);

		table->source.oid = table->record.source_oid;
		table->fingerprint = copy.fingerprint ? syncpool_fingerprint_in(copy.fingerprint) : NULL;
		table->adopted = !copy.has_all_writers;
	}
	syncpool_xact_commit();
	syncpool_readings_refresh(batch, tables, NULL, NULL);
}

/*
 * A copy that was made without a fingerprint, by core or by release 1.0,
 * gets the present one, with what its record says of the publisher.
 */
static void
adopt_fingerprint(SyncpoolBatch *batch, SyncpoolTable *table)
{
	MemoryContext caller = MemoryContextSwitchTo(batch->context);
	const SyncpoolRecord *record = &table->record;

	table->fingerprint = syncpool_fingerprint_take(&table->reading);
	if (record->publisher_id != 0)
		table->fingerprint->publisher = syncpool_fingerprint_publisher(record->publisher_id,
																	   record->timeline);
	table->reading.source.gained_rows = false;
	syncpool_fingerprint_add_columns(table->fingerprint, table->relid, &table->source);
	syncpool_fingerprint_add_files(table->fingerprint, table->relid);
	MemoryContextSwitchTo(caller);
}

/* "present" is the publisher's position.  Needs the subscription's lock. */
static void
resume_table(SyncpoolBatch *batch, SyncpoolTable *table, const SyncpoolSlotState *slot,
			 XLogRecPtr present)
{
	SyncpoolRecord *record = &table->record;
	const char *reason;
	bool behind;

	if (table->fingerprint == NULL)
		adopt_fingerprint(batch, table);

	/* Core's worker confirms what it has passed over, too; its origin does not move. */
	if (batch->kind == SYNCPOOL_CORE_BATCH && slot->usable)
		record->position = Max(record->position, slot->confirmed);

	/* A publisher restored from a backup can be behind the table; a standby, for a while. */
	behind = record->position > present ||
			 (record->snapshot_lsn > present && SYNCPOOL_GUARD("publisher-flush"));

	if (behind && syncpool_session.wal.in_recovery && slot->usable &&
		strcmp(table->fingerprint->publisher, table->reading.publisher) == 0)
		syncpool_table_postpone(batch, table, SYNCPOOL_WAITING,
								"the standby to replay what it had before");
	else if ((reason = syncpool_table_compare(table)) != NULL)
		syncpool_table_outdate(batch, table, reason);
	else if (behind)
		syncpool_table_outdate(batch, table, "the publisher has lost WAL that its copy had passed");
	else if ((!slot->usable || slot->confirmed > record->position) &&
			 SYNCPOOL_GUARD("slot-position"))
		syncpool_table_outdate(batch, table,
							   "its replication slot was dropped, invalidated or advanced");
	else
	{
		syncpool_copy_record_set_fingerprint(record->subid, table->relid,
											 syncpool_fingerprint_out(table->fingerprint));
		syncpool_table_save(table);
	}
}

void
syncpool_batch_resume(SyncpoolBatch *batch)
{
	SyncpoolConn *conn = syncpool_session.conn;
	const char *slot_name = NameStr(batch->slot_name);
	SyncpoolSlotState slot;
	XLogRecPtr present;
	List *tables;

	syncpool_foreach_in(table, batch, SYNCPOOL_CATCHING_UP)
	{
		/* Its stream, from further back, could overlook a newer table of the batch. */
		if (batch->kind == SYNCPOOL_SHARED_BATCH && !syncpool_stream_meets_new_tables(conn))
			syncpool_table_return_alone(table);
		else if (!OidIsValid(table->record.source_oid))
			syncpool_table_attempt(batch, table, find_source);
	}
	tables = list_concat(syncpool_batch_tables(batch, SYNCPOOL_CATCHING_UP),
						 syncpool_batch_tables(batch, SYNCPOOL_RESUMING));
	if (tables == NIL)
		return;

	batch->has_private_stream = batch->kind == SYNCPOOL_CORE_BATCH ||
								!syncpool_stream_meets_new_tables(conn);

	/* The slot of one of core's workers may still have its walsender. */
	if (batch->kind == SYNCPOOL_CORE_BATCH)
		syncpool_slot_vacate(conn, slot_name, 0);
	slot = syncpool_slot_inspect(conn, slot_name);
	present = syncpool_wal_position(&syncpool_session.wal);
	read_definitions(batch, tables);

	syncpool_xact_begin();
	syncpool_subscription_lock();
	foreach_ptr(SyncpoolTable, table, tables)
		resume_table(batch, table, &slot, present);
	syncpool_xact_commit();
}
