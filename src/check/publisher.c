/*
 * publisher.c
 *	  The findings of syncpool.check() that come from asking the publisher.
 */
#include "postgres.h"

#include "catalog/namespace.h"
#include "replication/walreceiver.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"

#include "base/xact.h"
#include "compat.h"
#include "publisher/quote.h"
#include "publisher/slot.h"
#include "check/check.h"

#define SILENCE_LIMIT_MS 10000

/* Tables in one query. */
#define CHUNK 500

static void
connect_ordinary(void *arg)
{
	SyncpoolCheck *check = arg;
	SyncpoolAddress *address = syncpool_address_of(check->sub);

	if (wal_receiver_timeout == 0 || wal_receiver_timeout > SILENCE_LIMIT_MS)
		address->timeout = SILENCE_LIMIT_MS;
	check->conn = syncpool_conn_open(address, SYNCPOOL_CHECK_APPLICATION, false);
	check->conn->patient = true;

	/* For a table that gets locked after we have looked at pg_locks. */
	syncpool_conn_command(check->conn, "SET lock_timeout = '1s'");
}

static void
connect_for_replication(void *arg)
{
	SyncpoolCheck *check = arg;

	syncpool_conn_close(syncpool_conn_open(check->conn->address, SYNCPOOL_CHECK_APPLICATION, true));
}

static void
check_wal_level(SyncpoolCheck *check)
{
	const char *level = PQgetvalue(syncpool_conn_query(check->conn, "SHOW wal_level", "1 t"), 0, 0);

	if (strcmp(level, "logical") != 0)
		syncpool_check_report(check, SYNCPOOL_STOPS, InvalidOid,
							  psprintf("wal_level on the publisher is \"%s\"", level),
							  "Set it to \"logical\", and restart the publisher.");
}

static void
check_own_slot(SyncpoolCheck *check)
{
	const char *name = check->sub->slotname;
	PGresult *result;

	if (!name)
		return;

	result = syncpool_conn_query(
		check->conn,
		psprintf("SELECT wal_status = 'lost', two_phase FROM pg_replication_slots"
				 " WHERE slot_name = %s AND database = current_database()",
				 quote_literal_cstr(name)),
		"? Bb");
	if (PQntuples(result) == 0)
		syncpool_check_report(check, SYNCPOOL_STOPS, InvalidOid,
							  psprintf("replication slot \"%s\" does not exist on the publisher",
									   name),
							  psprintf("Run SELECT pg_create_logical_replication_slot(%s, "
									   "'pgoutput') there.",
									   quote_literal_cstr(name)));
	else if (syncpool_result_bool(result, 0, 0))
		syncpool_check_report(check, SYNCPOOL_STOPS, InvalidOid,
							  psprintf("replication slot \"%s\" has lost WAL that it needs", name),
							  "Raise max_slot_wal_keep_size on the publisher, and create the "
							  "subscription again.");
	else if (syncpool_result_bool(result, 0, 1) &&
			 check->sub->twophasestate != LOGICALREP_TWOPHASE_STATE_ENABLED)
		syncpool_check_report(check, SYNCPOOL_STOPS, InvalidOid,
							  psprintf(SYNCPOOL_TWO_PHASE_PROBLEM, name), SYNCPOOL_TWO_PHASE_HINT);
}

static void
check_publications(SyncpoolCheck *check)
{
	PGresult *result =
		syncpool_conn_query(check->conn,
							psprintf("SELECT name, oid IS NULL, pubupdate OR pubdelete"
									 " FROM unnest(%s) name"
									 " LEFT JOIN pg_publication ON pubname = name ORDER BY 1",
									 syncpool_quote_array(check->sub->publications)),
							"* tbB");

	for (int row = 0; row < PQntuples(result); row++)
	{
		check->publishes_updates |= syncpool_result_bool(result, row, 2);
		if (syncpool_result_bool(result, row, 1))
			syncpool_check_report(check, SYNCPOOL_STOPS, InvalidOid,
								  psprintf("publication \"%s\" does not exist on the publisher",
										   PQgetvalue(result, row, 0)),
								  "Create it there, or run ALTER SUBSCRIPTION ... SET "
								  "PUBLICATION.");
	}
}

/* The schema and name of each published table; NULL if one is locked. */
static PGresult *
published_tables(SyncpoolCheck *check)
{
	/* Given all the names at once, 16 and later leave out covered partitions. */
	const char *listing = check->conn->version >= 160000 ?
							  "pg_get_publication_tables(VARIADIC names) t" :
							  "unnest(names) name, pg_get_publication_tables(name) t";
	PGresult *result =
		syncpool_conn_try(check->conn,
						  psprintf("SELECT DISTINCT nspname, relname FROM"
								   " (SELECT array_agg(pubname::text) FROM pg_publication"
								   "  WHERE pubname = ANY (%s) HAVING count(*) > 0) p(names), %s"
								   " JOIN pg_class c ON c.oid = t.relid"
								   " JOIN pg_namespace n ON n.oid = c.relnamespace ORDER BY 1, 2",
								   syncpool_quote_array(check->sub->publications), listing),
						  "* tt");

	if (!syncpool_result_failed(result))
		return result;
	if (syncpool_result_sqlstate(result) != ERRCODE_LOCK_NOT_AVAILABLE)
		syncpool_result_raise(result, "could not list the published tables");
	return NULL;
}

/* Takes in the tables that a refresh would add, as after connect = false. */
static void
check_unsubscribed_tables(SyncpoolCheck *check)
{
	PGresult *result = published_tables(check);
	Oid first = InvalidOid;
	int count = 0;

	for (int row = 0; result && row < PQntuples(result); row++)
	{
		const char *nspname = PQgetvalue(result, row, 0);
		const char *relname = PQgetvalue(result, row, 1);
		Oid relid = get_relname_relid(relname, get_namespace_oid(nspname, true));
		XLogRecPtr lsn;

		if (!OidIsValid(relid))
			syncpool_check_report(check, SYNCPOOL_STOPS, InvalidOid,
								  psprintf("published table \"%s.%s\" does not exist on the "
										   "subscriber",
										   nspname, relname),
								  "Create it, then run ALTER SUBSCRIPTION ... REFRESH "
								  "PUBLICATION.");
		else if (GetSubscriptionRelState(check->sub->oid, relid, &lsn) == SUBREL_STATE_UNKNOWN &&
				 syncpool_check_add_table(check, relid) && count++ == 0)
			first = relid;
	}

	if (count > 0)
		syncpool_check_report(check, SYNCPOOL_SPOILS, count == 1 ? first : InvalidOid,
							  count == 1 ?
								  "the table is published but not yet in the subscription" :
								  psprintf("%d published tables are not yet in the "
										   "subscription, among them \"%s\"",
										   count, syncpool_table_label(first)),
							  "Run ALTER SUBSCRIPTION ... REFRESH PUBLICATION.");
}

/* The tables that a reader would have to wait for, and those above them. */
static List *
locked_tables(SyncpoolConn *conn)
{
	PGresult *result =
		syncpool_conn_query(conn,
							"WITH RECURSIVE locked AS (SELECT relation FROM pg_locks"
							"  WHERE locktype = 'relation' AND mode = 'AccessExclusiveLock'"
							"  AND database = (SELECT oid FROM pg_database"
							"   WHERE datname = current_database())"
							" UNION SELECT inhparent FROM locked"
							"  JOIN pg_inherits ON inhrelid = relation"
							"  JOIN pg_class c ON c.oid = relation AND c.relispartition)"
							" SELECT relation FROM locked",
							"* i");
	List *oids = NIL;

	for (int row = 0; row < PQntuples(result); row++)
		oids = lappend_oid(oids, (Oid) syncpool_result_int(result, row, 0));
	return oids;
}

/* Privileges on the published columns will do. */
static bool
may_read(SyncpoolConn *conn, const SyncpoolSource *source)
{
	List *columns = NIL;
	PGresult *result;

	if (source->lockable)
		return true;

	for (int i = 0; i < source->natts; i++)
		columns = lappend(columns, makeString(source->attnames[i]));
	result = syncpool_conn_query(conn,
								 psprintf("SELECT has_schema_privilege(%s, 'USAGE') AND"
										  " bool_and(has_column_privilege(%u::oid, name, 'SELECT'))"
										  " FROM unnest(%s) name",
										  quote_literal_cstr(source->nspname), source->oid,
										  syncpool_quote_array(columns)),
								 "1 B");
	return syncpool_result_bool(result, 0, 0);
}

static void
check_source(SyncpoolCheck *check, const SyncpoolCheckedTable *table)
{
	const SyncpoolSource *source = &table->source;
	const char *role = PQuser(check->conn->pg);

	if (source->columns_conflict)
		syncpool_check_report(check, SYNCPOOL_STOPS, table->relid,
							  "the publications have different column lists for the table",
							  "Give it the same list in each, or subscribe to only one of them.");

	if (table->to_copy && !may_read(check->conn, source))
		syncpool_check_report(check, SYNCPOOL_STOPS, table->relid,
							  psprintf("role \"%s\" may not read the table on the publisher", role),
							  "Grant it SELECT on the table and USAGE on the schema.");

	if (table->to_copy && source->row_security)
		syncpool_check_report(check, SYNCPOOL_SPOILS, table->relid,
							  psprintf("row-level security on the publisher may hide rows from "
									   "role \"%s\"",
									   role),
							  "Give the role BYPASSRLS, or the copy gets only the rows that the "
							  "policies show.");

	if (check->publishes_updates && source->attkeys == NULL &&
		source->replident != REPLICA_IDENTITY_FULL)
		syncpool_check_report(check, SYNCPOOL_SPOILS, table->relid,
							  "the table has no replica identity on the publisher, where UPDATE "
							  "and DELETE will fail",
							  "Add a primary key there, or set REPLICA IDENTITY FULL.");
}

static void
check_chunk(SyncpoolCheck *check, List *tables)
{
	List *sources = NIL;
	List *readable = NIL;
	List *locked;
	ListCell *cell;

	foreach(cell, tables)
		sources = lappend(sources, &((SyncpoolCheckedTable *) lfirst(cell))->source);
	syncpool_sources_locate(check->conn, sources);
	locked = locked_tables(check->conn);

	sources = NIL;
	foreach(cell, tables)
	{
		SyncpoolCheckedTable *table = lfirst(cell);

		if (!OidIsValid(table->source.oid))
			syncpool_check_report(check, table->to_copy ? SYNCPOOL_STOPS : SYNCPOOL_SPOILS,
								  table->relid, "the table does not exist on the publisher",
								  "Run ALTER SUBSCRIPTION ... REFRESH PUBLICATION to leave it "
								  "out.");
		else if (list_member_oid(locked, table->source.oid))
			syncpool_check_report(check, SYNCPOOL_SPOILS, table->relid,
								  "the table is locked on the publisher, and was not checked there",
								  "End the transaction that holds the lock (see pg_locks), and "
								  "check again.");
		else
		{
			readable = lappend(readable, table);
			sources = lappend(sources, &table->source);
		}
	}
	if (sources == NIL)
		return;

	syncpool_sources_describe(check->conn, sources, check->sub->publications);
	foreach(cell, readable)
	{
		SyncpoolCheckedTable *table = lfirst(cell);

		table->described = true;
		check_source(check, table);
	}
}

static void
examine_publisher(void *arg)
{
	SyncpoolCheck *check = arg;
	List *chunk = NIL;
	ListCell *cell;

	check_wal_level(check);
	check_own_slot(check);
	check_publications(check);
	check_unsubscribed_tables(check);
	syncpool_check_publisher_capacity(check);

	foreach(cell, check->tables)
	{
		chunk = lappend(chunk, lfirst(cell));
		if (list_length(chunk) == CHUNK || !lnext(check->tables, cell))
		{
			check_chunk(check, chunk);
			chunk = NIL;
		}
	}
}

/* Rolling back releases the step's locks. */
static ErrorData *
attempt_step(void (*step)(void *), SyncpoolCheck *check)
{
	ErrorData *error = syncpool_attempt_undone(step, check);

	if (error && error->sqlerrcode == ERRCODE_QUERY_CANCELED)
		ReThrowError(error);
	return error;
}

static void
report_error(SyncpoolCheck *check, SyncpoolSeverity severity, const ErrorData *error,
			 const char *hint)
{
	syncpool_check_report(check, severity, InvalidOid,
						  error->detail ? psprintf("%s: %s", error->message, error->detail) :
										  error->message,
						  error->hint ? error->hint : hint);
}

void
syncpool_check_publisher(SyncpoolCheck *check)
{
	ErrorData *error;

	if (!check->sub->slotname)
		syncpool_check_report(check, SYNCPOOL_STOPS, InvalidOid,
							  "the subscription has no replication slot",
							  "Create one on the publisher, and name it with ALTER SUBSCRIPTION "
							  "... SET (slot_name).");

	error = attempt_step(connect_ordinary, check);
	if (error)
	{
		report_error(check, SYNCPOOL_STOPS, error,
					 "Check the publisher, its pg_hba.conf and the "
					 "subscription's connection string.");
		return;
	}

	error = attempt_step(examine_publisher, check);
	if (error)
		report_error(check,
					 error->sqlerrcode == ERRCODE_LOCK_NOT_AVAILABLE ? SYNCPOOL_SPOILS :
																	   SYNCPOOL_STOPS,
					 error, "Not every table was checked, so check again.");
	syncpool_conn_close(check->conn);

	/* The WAL senders have been counted; those in use may be our own. */
	error = attempt_step(connect_for_replication, check);
	if (error && error->sqlerrcode != ERRCODE_TOO_MANY_CONNECTIONS)
		report_error(check, SYNCPOOL_STOPS, error,
					 "The role needs the REPLICATION attribute on the "
					 "publisher.");
}
