/*
 * readings.c
 *	  Reading the present definitions of a batch's sources, to compare fingerprints with.
 */
#include "postgres.h"

#include "catalog/pg_class.h"

#include "compat.h"
#include "sync/batch.h"

List *
syncpool_readings_definitions(List *tables)
{
	List *definitions = NIL;

	foreach_ptr(SyncpoolTable, table, tables)
		definitions = lappend(definitions, &table->reading.source);
	return definitions;
}

char *
syncpool_readings_sql(List *tables)
{
	foreach_ptr(SyncpoolTable, table, tables)
	{
		SyncpoolDefinition *definition = &table->reading.source;

		definition->oid = table->source.oid;
		definition->nspname = table->source.nspname;
		definition->relname = table->source.relname;
		definition->is_plain = table->source.relkind == RELKIND_RELATION;
		definition->known_members = table->fingerprint ? table->fingerprint->members : NULL;
	}
	return syncpool_definitions_sql(syncpool_session.conn, syncpool_readings_definitions(tables),
									MySubscription->publications);
}

void
syncpool_readings_read(SyncpoolBatch *batch, List *tables)
{
	MemoryContext caller = MemoryContextSwitchTo(batch->context);
	const char *publisher = syncpool_fingerprint_publisher(syncpool_session.publisher_id,
														   syncpool_session.timeline);

	syncpool_definitions_read(syncpool_session.conn, syncpool_readings_definitions(tables));
	foreach_ptr(SyncpoolTable, table, tables)
	{
		table->reading.relid = table->relid;
		table->reading.publisher = publisher;
	}
	MemoryContextSwitchTo(caller);
}

/* A standby's snapshots do not list running transactions, and so prove nothing. */
void
syncpool_readings_refresh(SyncpoolBatch *batch, List *tables, const char *snapshot,
						  const SyncpoolDeadline *deadline)
{
	if (tables == NIL || (snapshot && batch->read_at && strcmp(snapshot, batch->read_at) == 0 &&
						  !syncpool_session.wal.in_recovery))
		return;

	syncpool_send_by(syncpool_session.conn, syncpool_readings_sql(tables), deadline);
	syncpool_readings_read(batch, tables);
	(void) syncpool_conn_finish(syncpool_session.conn, NULL);
}

const char *
syncpool_table_compare(SyncpoolTable *table)
{
	table->reading.by_blocks = table->state == SYNCPOOL_RESUMING ||
							   table->state == SYNCPOOL_STAGING;
	return syncpool_fingerprint_compare(table->fingerprint, &table->reading);
}
