/*
 * publisher.c
 *	  The findings of syncpool.check() that come from asking the publisher.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"

#include "base/system.h"
#include "check/check.h"
#include "compat.h"
#include "load/legacy.h"
#include "publisher/slot.h"

/* Tables in one query. */
#define CHUNK 500

/* Returns NULL if the table has been dropped. */
static SyncpoolCheckedTable *
add_table(SyncpoolSyncCheck *sync, Oid relid)
{
	SyncpoolCheckedTable *table = palloc0(sizeof(SyncpoolCheckedTable));

	table->relid = relid;
	table->to_copy = true;
	table->source.relname = get_rel_name(relid);
	table->source.nspname = get_namespace_name(get_rel_namespace(relid));
	if (!table->source.relname || !table->source.nspname)
		return NULL;

	sync->tables = lappend(sync->tables, table);
	return table;
}

static void
add_subscribed_tables(SyncpoolSyncCheck *sync)
{
	const SyncpoolCensus *census = syncpool_census_take(sync->check->observed);
	List *loading = syncpool_legacy_tables(sync->check->sub->oid);

	for (int i = 0; i < census->ntables; i++)
	{
		const SyncpoolTableStatus *status = &census->tables[i];
		SyncpoolCheckedTable *table = add_table(sync, status->relid);

		if (!table)
			continue;
		table->to_copy = !status->copied;
		table->in_load = list_member_oid(loading, status->relid);
	}
}

static void
connect_for_replication(void *arg)
{
	SyncpoolCheck *check = arg;

	syncpool_conn_close(syncpool_conn_open(check->conn->address, SYNCPOOL_CHECK_APPLICATION, true));
}

/*
 * Reports a slot from which the apply worker cannot stream.  Takes the row of
 * check/publisher.sql.
 */
static void
check_own_slot(SyncpoolCheck *check, const SyncpoolResult *state)
{
	const char *name = check->sub->slotname;

	if (!name)
		return;
	if (!syncpool_get_bool(state, 0, "slot_exists"))
		syncpool_check_report(check, SYNCPOOL_ERROR, "slot", InvalidOid,
							  psprintf("replication slot \"%s\" does not exist on the publisher",
									   name),
							  psprintf("Run SELECT pg_create_logical_replication_slot(%s, "
									   "'pgoutput') there.",
									   quote_literal_cstr(name)));
	else if (syncpool_get_bool(state, 0, "slot_lost"))
		syncpool_check_report(check, SYNCPOOL_ERROR, "slot", InvalidOid,
							  psprintf("replication slot \"%s\" has lost WAL that it needs", name),
							  "Raise max_slot_wal_keep_size on the publisher, and create the "
							  "subscription again.");
	else if (syncpool_get_bool(state, 0, "slot_two_phase") &&
			 check->sub->twophasestate != LOGICALREP_TWOPHASE_STATE_ENABLED)
		syncpool_check_report(check, SYNCPOOL_ERROR, "slot", InvalidOid,
							  psprintf(SYNCPOOL_TWO_PHASE_PROBLEM, name), SYNCPOOL_TWO_PHASE_HINT);
}

static void
check_publications(SyncpoolCheck *check)
{
	foreach_ptr(char, name, check->inventory->missing)
		syncpool_check_report(check, SYNCPOOL_ERROR, "publication", InvalidOid,
							  psprintf("publication \"%s\" does not exist on the publisher", name),
							  "Create it there, or run ALTER SUBSCRIPTION ... SET PUBLICATION.");
}

/* Takes in the tables that a refresh would add, as after connect = false. */
static void
check_unsubscribed_tables(SyncpoolSyncCheck *sync)
{
	SyncpoolCheck *check = sync->check;
	Oid first = InvalidOid;
	int count = 0;

	foreach_ptr(const SyncpoolRemoteTable, table, check->inventory->tables)
	{
		Oid relid;

		if (!syncpool_remote_is_listed(table))
			continue;
		relid = syncpool_remote_counterpart(table);
		if (!OidIsValid(relid))
			syncpool_check_report(check, SYNCPOOL_ERROR, "table", InvalidOid,
								  psprintf("published table \"%s.%s\" does not exist on the "
										   "subscriber",
										   table->nspname, table->relname),
								  "Create it, then run ALTER SUBSCRIPTION ... REFRESH "
								  "PUBLICATION.");
		else if (!syncpool_is_subscribed(check->sub->oid, relid) && add_table(sync, relid) &&
				 count++ == 0)
			first = relid;
	}

	if (count > 0)
		syncpool_check_report(check, SYNCPOOL_WARNING, "unsubscribed",
							  count == 1 ? first : InvalidOid,
							  count == 1 ?
								  "the table is published but not yet in the subscription" :
								  psprintf("%d published tables are not yet in the "
										   "subscription, among them \"%s\"",
										   count, syncpool_table_label(first)),
							  "Run ALTER SUBSCRIPTION ... REFRESH PUBLICATION.");
}

/* Those that FOR ALL TABLES, a schema or a partitioned table seems to cover. */
static void
check_unlogged_tables(SyncpoolCheck *check)
{
	foreach_ptr(const SyncpoolRemoteTable, table, check->inventory->tables)
	{
		Oid relid;

		if (!table->unlogged || !table->in_scope || table->internal ||
			table->relkind != RELKIND_RELATION)
			continue;
		relid = syncpool_remote_counterpart(table);
		syncpool_check_report(
			check, SYNCPOOL_WARNING, "unlogged", relid,
			check->sees_unpublished || OidIsValid(relid) ?
				psprintf("table \"%s.%s\" is unlogged on the publisher, so its "
						 "rows are left behind",
						 table->nspname, table->relname) :
				"a table is unlogged on the publisher, so its rows are left behind",
			"Run ALTER TABLE ... SET LOGGED there and refresh the publication, or "
			"copy it with pg_dump at the switchover.");
	}
}

/* Is the whole database published, or a column that could refer to a large object? */
static bool
may_need_large_objects(const SyncpoolSyncCheck *sync)
{
	if (sync->check->inventory->all_tables)
		return true;
	foreach_ptr(SyncpoolCheckedTable, table, sync->tables)
	{
		const SyncpoolSource *source = &table->source;

		for (int i = 0; i < source->natts; i++)
		{
			if (syncpool_facts_base_type(sync->facts, true, source->atttypes[i], -1).type == OIDOID)
				return true;
		}
	}
	return false;
}

static void
check_large_objects(const SyncpoolSyncCheck *sync, int64 count)
{
	if (count > 0 && may_need_large_objects(sync))
		syncpool_check_report(
			sync->check, SYNCPOOL_WARNING, "large_objects", InvalidOid,
			psprintf("the publisher has %lld large %s, which replication leaves behind",
					 (long long) count, count == 1 ? "object" : "objects"),
			"Copy them with pg_dump at the switchover; \"pg_syncpool switchover\" "
			"does.");
}

/* The tables that a reader would have to wait for, and those above them. */
static List *
locked_tables(SyncpoolConn *conn)
{
	SyncpoolResult *result = syncpool_query(syncpool_publisher_db(conn), "check/locked", NULL);
	List *oids = NIL;

	for (int row = 0; row < result->count; row++)
		oids = lappend_oid(oids, (Oid) syncpool_get_int(result, row, "relation"));
	return oids;
}

/* Privileges on the published columns will do. */
static bool
may_read(SyncpoolConn *conn, const SyncpoolSource *source)
{
	List *columns = NIL;
	SyncpoolResult *result;

	if (source->lockable)
		return true;

	for (int i = 0; i < source->natts; i++)
		columns = lappend(columns, makeString(source->attnames[i]));
	result = syncpool_query(syncpool_publisher_db(conn), "check/may_read", "relid",
							psprintf("%u", source->oid), "columns", syncpool_text_array(columns),
							NULL);
	return syncpool_get_bool(result, 0, "may_read");
}

/*
 * Reports what the publisher's side has against a described table, and sets its "readable"
 * and "old_row".
 */
static void
check_source(SyncpoolCheck *check, SyncpoolCheckedTable *table)
{
	const SyncpoolSource *source = &table->source;
	const SyncpoolRemoteTable *remote = syncpool_inventory_get(check->inventory, source->oid);
	const char *role = PQuser(check->conn->pg);

	if (source->columns_conflict)
		syncpool_check_report(check, SYNCPOOL_ERROR, "publication", table->relid,
							  "the publications have different column lists for the table",
							  "Give it the same list in each, or subscribe to only one of them.");

	table->readable = table->to_copy && may_read(check->conn, source);
	if (table->to_copy && !table->readable)
		syncpool_check_report(check, SYNCPOOL_ERROR, "privilege", table->relid,
							  psprintf("role \"%s\" may not read the table on the publisher", role),
							  "Grant it SELECT on the table and USAGE on the schema.");

	if (table->to_copy && source->row_security)
		syncpool_check_report(check, syncpool_unsafe_copy_severity(), "row_security", table->relid,
							  psprintf("row-level security on the publisher may hide rows from "
									   "role \"%s\"",
									   role),
							  "Give the role BYPASSRLS. With syncpool.on_unsafe_copy = warning the "
							  "copy gets only the rows that the policies show.");

	table->old_row = syncpool_check_source_identity(check, table->relid, remote,
													check->conn->version);
}

/*
 * While none of the publications exists, the table is taken to be published whole,
 * with REPLICA IDENTITY FULL unless it has one.  "pg_syncpool check" relies on that.
 */
static void
assume_published(const SyncpoolCheck *check, SyncpoolRemoteTable *table)
{
	static SyncpoolListing whole = {"", SYNCPOOL_PUBLISHES_ALL};

	if (!check->sees_unpublished || table->relkind != RELKIND_RELATION || table->unlogged ||
		list_length(check->inventory->missing) < list_length(check->sub->publications))
		return;
	table->listings = list_make1(&whole);
	table->actions = whole.actions;
	table->leaves = list_make1(table);
	if (table->key == NIL)
		table->replident = REPLICA_IDENTITY_FULL;
}

/*
 * The owner of a local table can give it any name, so nothing is told of a table
 * that the publications do not cover.
 */
static const SyncpoolRemoteTable *
published_source(SyncpoolCheck *check, const SyncpoolCheckedTable *table)
{
	SyncpoolRemoteTable *remote = syncpool_inventory_get(check->inventory, table->source.oid);

	if (remote)
		assume_published(check, remote);
	if (remote && remote->listings != NIL)
		return remote;

	/* A publication that is missing has been reported. */
	if (!OidIsValid(table->source.oid) || check->inventory->missing == NIL)
		syncpool_check_report(check, table->to_copy ? SYNCPOOL_ERROR : SYNCPOOL_WARNING, "table",
							  table->relid,
							  !OidIsValid(table->source.oid) && check->sees_unpublished ?
								  "the table does not exist on the publisher" :
								  "the table is in none of the subscription's publications",
							  "Run ALTER SUBSCRIPTION ... REFRESH PUBLICATION to leave it out.");
	return NULL;
}

/* Describes and checks those of the tables that are published, and not locked on the publisher. */
static void
check_chunk(SyncpoolSyncCheck *sync, List *tables)
{
	SyncpoolCheck *check = sync->check;
	List *unlocked = NIL;
	List *oids = NIL;
	List *locked;

	syncpool_sources_locate(check->conn, syncpool_sources_in(tables, SyncpoolCheckedTable));
	locked = locked_tables(check->conn);

	foreach_ptr(SyncpoolCheckedTable, table, tables)
	{
		const SyncpoolRemoteTable *remote = published_source(check, table);

		if (remote && list_member_oid(locked, remote->oid))
			syncpool_check_report(check, SYNCPOOL_WARNING, "locked", table->relid,
								  "the table is locked on the publisher, and was not checked there",
								  SYNCPOOL_LOCK_HINT);
		else if (remote)
		{
			unlocked = lappend(unlocked, table);
			oids = lappend_oid(oids, remote->oid);
			for (int i = 0; remote->relkind != RELKIND_RELATION && i < list_length(remote->leaves);
				 i++)
				oids = lappend_oid(oids,
								   ((SyncpoolRemoteTable *) list_nth(remote->leaves, i))->oid);
		}
	}
	if (unlocked == NIL)
		return;

	syncpool_sources_describe(check->conn, syncpool_sources_in(unlocked, SyncpoolCheckedTable),
							  check->sub->publications);
	syncpool_facts_fetch(sync->facts, check->conn, oids);
	foreach_ptr(SyncpoolCheckedTable, table, unlocked)
	{
		table->described = true;
		check_source(check, table);
	}
}

/* All the checks that need the inventory.  Runs under syncpool_check_attempt(). */
static void
examine_publisher(void *arg)
{
	SyncpoolSyncCheck *sync = arg;
	SyncpoolCheck *check = sync->check;
	SyncpoolResult *state = syncpool_query(syncpool_publisher_db(check->conn), "check/publisher",
										   "slot", check->sub->slotname, NULL);
	List *chunk = NIL;

	syncpool_check_rules(check, "publisher", NULL);
	check_own_slot(check, state);
	check_publications(check);
	check_unsubscribed_tables(sync);
	check_unlogged_tables(check);
	syncpool_check_capacity(sync);

	sync->facts = syncpool_facts_begin(check->conn);
	foreach_ptr(SyncpoolCheckedTable, table, sync->tables)
	{
		chunk = lappend(chunk, table);
		if (list_length(chunk) == CHUNK || table == llast(sync->tables))
		{
			check_chunk(sync, chunk);
			chunk = NIL;
		}
	}
	check_large_objects(sync, syncpool_get_int(state, 0, "large_objects"));
}

void
syncpool_check_publisher(SyncpoolSyncCheck *sync)
{
	SyncpoolCheck *check = sync->check;
	ErrorData *error;

	add_subscribed_tables(sync);
	if (!check->sub->slotname)
		syncpool_check_report(check, SYNCPOOL_ERROR, "slot", InvalidOid,
							  "the subscription has no replication slot",
							  "Create one on the publisher, and name it with ALTER SUBSCRIPTION "
							  "... SET (slot_name).");
	if (!syncpool_check_connect(check))
		return;

	error = syncpool_check_attempt(examine_publisher, sync);
	if (error)
		syncpool_check_report_error(check,
									error->sqlerrcode == ERRCODE_LOCK_NOT_AVAILABLE ?
										SYNCPOOL_WARNING :
										SYNCPOOL_ERROR,
									"publisher", InvalidOid, error,
									"Not every table was checked, so check again.");
	syncpool_conn_close(check->conn);

	/* The WAL senders have been counted; those in use may be our own. */
	error = syncpool_check_attempt(connect_for_replication, check);
	if (error && error->sqlerrcode != ERRCODE_TOO_MANY_CONNECTIONS)
		syncpool_check_report_error(check, SYNCPOOL_ERROR, "publisher", InvalidOid, error,
									"The role needs the REPLICATION attribute on the publisher.");
}
