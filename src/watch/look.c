/*
 * look.c
 *	  Compares the sources of a subscription's ready tables with their marks.
 */
#include "postgres.h"

#include "common/hashfn.h"
#include "utils/hsearch.h"
#include "utils/lsyscache.h"

#include "base/system.h"
#include "base/wait.h"
#include "compat.h"
#include "publisher/db.h"
#include "publisher/quote.h"
#include "publisher/wal.h"
#include "watch/mark.h"
#include "watch/watch.h"

typedef struct Table
{
	Oid relid;
	List *read;
	const SyncpoolWatchRecord *standing; /* or NULL */
	SyncpoolMark then;
	SyncpoolDefinition source;
} Table;

/* A list of Table, with all that is stored on them.  Notes must be read before the publisher. */
static List *
list_tables(Oid subid)
{
	HTAB *by_oid = syncpool_hash_table("syncpool look", sizeof(Oid), sizeof(Table));
	List *tables = NIL;

	foreach_ptr(SubscriptionRelState, state, GetSubscriptionRelations(subid, false))
	{
		Oid relid = state->relid;
		SyncpoolDefinition source = {.relname = get_rel_name(relid),
									 .nspname = get_namespace_name(get_rel_namespace(relid))};
		Table *table;

		if (!syncpool_state_is_synced(state->state) || source.relname == NULL ||
			source.nspname == NULL)
			continue;
		table = hash_search(by_oid, &relid, HASH_ENTER, NULL);
		*table = (Table){.relid = relid, .source = source};
		tables = lappend(tables, table);
	}

	foreach_ptr(SyncpoolWatchRecord, record, syncpool_watch_records(subid, InvalidOid))
	{
		Table *table = hash_search(by_oid, &record->relid, HASH_FIND, NULL);

		if (table == NULL)
			continue;
		table->read = lappend(table->read, record);
		if (syncpool_watch_is_note(record))
			continue;
		table->standing = record;
		table->then = syncpool_mark_in(record->mark);
		table->source.oid = atooid(table->then.oid);
		table->source.is_plain = table->then.identity[0] == RELKIND_RELATION;
		if (table->then.identity[0] == RELKIND_PARTITIONED_TABLE)
			table->source.known_members = table->then.members;
	}
	return tables;
}

static void
read_definitions(const Subscription *sub, SyncpoolConn *conn, List *definitions)
{
	if (definitions == NIL)
		return;
	syncpool_conn_send(conn, syncpool_definitions_sql(conn, definitions, sub->publications));
	syncpool_definitions_read(conn, definitions);
	(void) syncpool_conn_finish(conn, NULL);
}

/* The apply worker goes by names, so a table's source is whichever has its name now. */
static void
read_sources(const Subscription *sub, SyncpoolConn *conn, List *tables)
{
	List *definitions = NIL;

	foreach_ptr(Table, table, tables)
		definitions = lappend(definitions, &table->source);
	read_definitions(sub, conn, definitions);

	foreach_ptr(SyncpoolDefinition, source, definitions)
	{
		if (source->namesake == source->oid)
			definitions = foreach_delete_current(definitions, source);
		else
			*source = (SyncpoolDefinition){.oid = source->namesake,
										   .nspname = source->nspname,
										   .relname = source->relname};
	}
	read_definitions(sub, conn, definitions);
}

/* Has a column been added with a value for the rows that were there? */
static bool
has_filled_column(SyncpoolConn *conn, const Table *table, const SyncpoolMark *now)
{
	List *added = syncpool_mark_added_columns(&table->then, now);

	if (added == NIL)
		return false;
	return PQntuples(syncpool_conn_query(
			   conn,
			   psprintf("SELECT FROM pg_attribute WHERE attrelid = ANY ('%s') AND atthasmissing"
						" AND encode(namesend(attname), 'hex') = ANY (%s) LIMIT 1",
						syncpool_oid_array(syncpool_definition_members(&table->source)),
						syncpool_quote_array(added)),
			   "*")) > 0;
}

/* Why the table is to be compared, or NULL. */
static const char *
find_doubt(SyncpoolConn *conn, const Table *table, const SyncpoolMark *now, const char *mark)
{
	const SyncpoolWatchRecord *standing = table->standing;
	const char *cause = standing ? syncpool_mark_doubt(table->relid, &table->then, now) : NULL;

	if (cause == NULL && standing && table->source.gained_rows)
		cause = "a partition that holds rows was attached on the publisher";
	if (cause == NULL && standing && has_filled_column(conn, table, now))
		cause = "a column was added with a default on the publisher";
	foreach_ptr(const SyncpoolWatchRecord, note, table->read)
	{
		if (cause == NULL && note->kind == SYNCPOOL_NOTE_DOUBT)
			cause = note->cause;
		if (cause == NULL && note->kind == SYNCPOOL_NOTE_PARTITION &&
			!syncpool_mark_has_member(now, (Oid) note->at) &&
			!(standing && syncpool_mark_has_member(&table->then, (Oid) note->at)))
			cause = "one of its partitions was detached or dropped on the publisher";
		if (cause == NULL && note->kind == SYNCPOOL_NOTE_PARTITION &&
			syncpool_mark_may_have_added(now, (Oid) note->at,
										 (TransactionId) ((uint64) note->at >> 32)))
			cause = "a partition was added and written to in one transaction on the publisher";
	}
	if (cause || standing == NULL || standing->kind == SYNCPOOL_WATCH_EXACT)
		return cause;

	/* Any change on either side may be the remedy. */
	if (standing->kind == SYNCPOOL_WATCH_IN_DOUBT || strcmp(standing->mark, mark) != 0 ||
		(standing->at != 0 && syncpool_until(standing->at) == 0))
		return standing->cause;
	return NULL;
}

/*
 * A walsender remembers for each partition whether it is published, and under what
 * name, and does not notice that a table above the partition is renamed or moved.
 */
static bool
needs_new_stream(const Table *table, const SyncpoolMark *now)
{
	return table->standing && (strcmp(table->then.moves, now->moves) != 0 ||
							   (table->then.identity[0] == RELKIND_PARTITIONED_TABLE &&
								strcmp(table->then.oid, now->oid) != 0));
}

List *
syncpool_watch_look(const Subscription *sub, SyncpoolConn *conn)
{
	List *tables = list_tables(sub->oid);
	List *sightings = NIL;
	XLogRecPtr position;

	read_sources(sub, conn, tables);
	position = syncpool_wal_position(&(SyncpoolWal){conn, conn->standby});

	foreach_ptr(const Table, table, tables)
	{
		SyncpoolMark now = syncpool_mark_take(table->relid, &table->source);
		const char *mark = syncpool_mark_out(now);
		const char *cause = find_doubt(conn, table, &now, mark);
		SyncpoolWatchRecord standing = {.relid = table->relid, .kind = SYNCPOOL_WATCH_EXACT};
		SyncpoolSighting *sighting;

		if (table->standing)
			standing = *table->standing;
		if (cause && standing.kind != SYNCPOOL_WATCH_IN_DOUBT)
			standing = (SyncpoolWatchRecord){table->relid, SYNCPOOL_WATCH_IN_DOUBT, .cause = cause};
		if (needs_new_stream(table, &now))
			standing.at = (int64) position;
		if (table->standing && list_length(table->read) == 1 &&
			standing.kind == table->standing->kind && strcmp(standing.mark, mark) == 0)
			continue;

		standing.mark = mark;
		sighting = palloc(sizeof(SyncpoolSighting));
		*sighting = (SyncpoolSighting){table->read, standing};
		sightings = lappend(sightings, sighting);
	}
	return sightings;
}

int64
syncpool_watch_read_digest(SyncpoolConn *conn)
{
	const char *sql = syncpool_conn_sql(conn, "publisher/catalog_digest", NULL);

	return syncpool_result_int(syncpool_conn_query(conn, sql, "1 i"), 0, 0);
}

uint64
syncpool_watch_digest(const Subscription *sub, int64 publishers)
{
	uint64 digest = (uint64) publishers;

	foreach_node(String, publication, sub->publications)
		digest += string_hash(strVal(publication), NAMEDATALEN);
	foreach_ptr(const SubscriptionRelState, state, GetSubscriptionRelations(sub->oid, false))
	{
		if (syncpool_state_is_synced(state->state))
			digest += hash_bytes_uint32_extended(state->relid, state->lsn);
	}
	return digest;
}
