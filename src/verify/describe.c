/*
 * describe.c
 *	  Finds out from the publisher whether and how its tables can be compared.
 */
#include "postgres.h"

#include "access/relation.h"
#include "access/table.h"
#include "catalog/pg_am.h"
#include "catalog/pg_opfamily.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"

#include "base/settings.h"
#include "compat.h"
#include "pool/state.h"
#include "publisher/db.h"
#include "publisher/inventory.h"
#include "publisher/quote.h"
#include "verify/pass.h"

/* NULL if the table has just been dropped. */
SyncpoolCompared *
syncpool_compared_create(Oid relid)
{
	SyncpoolCompared *table = palloc0(sizeof(SyncpoolCompared));

	table->relid = relid;
	table->source.relname = get_rel_name(relid);
	table->source.nspname = get_namespace_name(get_rel_namespace(relid));
	table->gets_inserts = table->gets_updates = true;
	table->publisher_rows = table->subscriber_rows = -1;
	return table->source.relname && table->source.nspname ? table : NULL;
}

/* Finds the tables for which the publisher does not send every change, and which may so differ. */
static void
note_withheld(SyncpoolVerifier *verifier, List *tables, List *sources)
{
	const Subscription *sub = verifier->sub;
	char *sql = syncpool_conn_sql(verifier->conn, "publisher/withheld", "oids",
								  syncpool_sources_oids(sources), "publications",
								  syncpool_text_array(sub->publications), "origin_none",
								  strcmp(syncpool_sub_origin(sub), "any") == 0 ? "false" : "true",
								  NULL);
	SyncpoolResult *result = syncpool_conn_query_rows(verifier->conn, sql, "* iib");

	for (int row = 0; row < result->count; row++)
	{
		SyncpoolCompared *table = list_nth(tables,
										   syncpool_get_place(result, row, list_length(tables)));
		int64 actions = syncpool_get_int(result, row, "actions");

		table->withheld =
			syncpool_get_bool(result, row, "by_origin") ?
				"origin = none leaves out the changes that the publisher receives from elsewhere" :
				"the publications leave out some kinds of change";
		table->gets_inserts = (actions & SYNCPOOL_PUBLISHES_INSERT) != 0;
		table->gets_updates = (actions & SYNCPOOL_PUBLISHES_UPDATE) != 0;
	}
}

/* What needs no snapshot: the tables' sizes, and what the publications leave out. */
void
syncpool_verifier_survey(SyncpoolVerifier *verifier, List *tables)
{
	List *sources = syncpool_sources_in(tables, SyncpoolCompared);

	syncpool_sources_locate(verifier->conn, sources);
	syncpool_sources_ask_sizes(verifier->conn, sources);
	syncpool_sources_take_sizes(verifier->conn, sources);
	note_withheld(verifier, tables, sources);
}

/* Sets the "attributes" of each table. */
static void
read_attributes(SyncpoolConn *conn, List *tables, List *sources)
{
	char *sql = syncpool_conn_sql(conn, "publisher/attributes", "oids",
								  syncpool_sources_oids(sources), NULL);
	SyncpoolResult *result = syncpool_conn_query_rows(conn, sql, "* itiibT");

	foreach_ptr(SyncpoolCompared, table, tables)
		table->attributes = NIL;

	for (int row = 0; row < result->count; row++)
	{
		SyncpoolCompared *table = list_nth(tables,
										   syncpool_get_place(result, row, list_length(tables)));
		SyncpoolAttribute *attribute = table->attributes ? llast(table->attributes) : NULL;
		char *name = syncpool_get(result, row, "attname");
		char *input = syncpool_get_or_null(result, row, "input");

		if (attribute == NULL || strcmp(attribute->name, name) != 0)
		{
			attribute = palloc(sizeof(SyncpoolAttribute));
			*attribute = (SyncpoolAttribute){name, (Oid) syncpool_get_int(result, row, "base"),
											 (int32) syncpool_get_int(result, row, "typmod"),
											 syncpool_get_bool(result, row, "generated")};
			table->attributes = lappend(table->attributes, attribute);
		}
		if (input)
			attribute->inputs = lappend(attribute->inputs, input);
	}
}

/*
 * The blocks of the table's largest leaf, or 0 unless it can be read by ranges
 * of them.  The ranges cover the table whatever its real size is.
 */
static BlockNumber
count_blocks(SyncpoolConn *conn, const SyncpoolSource *source)
{
	PGresult *result;

	/* A privilege on columns does not cover ctid. */
	if (!source->lockable || !syncpool_conn_has(conn, SYNCPOOL_TID_RANGES))
		return 0;
	result = syncpool_conn_query(
		conn,
		psprintf("SELECT max(pg_relation_size(oid)) / current_setting('block_size')::int8"
				 " FROM pg_class WHERE relkind <> 'p' AND oid IN"
				 " (SELECT %u::oid UNION SELECT relid FROM pg_partition_tree(%u))"
				 " HAVING bool_and(relam = %u); ROLLBACK TO unlocked",
				 source->oid, source->oid, HEAP_TABLE_AM_OID),
		"? I");
	if (PQntuples(result) == 0)
		return 0;
	return (BlockNumber) Min(Max(syncpool_result_int(result, 0, 0), 0), MaxBlockNumber);
}

/* Sets the slice's index and column, if the local key begins with an ascending integer. */
static bool
find_slicing_key(SyncpoolCompared *table)
{
	Relation rel = try_table_open(table->relid, AccessShareLock);
	Oid key = rel && rel->rd_rel->relkind == RELKIND_RELATION ? GetRelationIdentityOrPK(rel) :
																InvalidOid;
	Relation index = OidIsValid(key) ? try_relation_open(key, AccessShareLock) : NULL;
	bool found = false;

	if (index && index->rd_opfamily[0] == INTEGER_BTREE_FAM_OID && index->rd_indoption[0] == 0)
	{
		table->slice.index = key;
		table->slice.column =
			TupleDescAttr(RelationGetDescr(rel), index->rd_index->indkey.values[0] - 1)->attname;
		for (int i = 0; i < table->layout->ncolumns; i++)
		{
			const SyncpoolColumn *column = &table->layout->columns[i];

			found |= strcmp(NameStr(column->name), NameStr(table->slice.column)) == 0 &&
					 column->form == SYNCPOOL_FORM_INTEGER && !column->converted;
		}
	}
	if (index)
		relation_close(index, AccessShareLock);
	if (rel)
		table_close(rel, AccessShareLock);
	return found;
}

/* Could verify() compare ranges of the key, which both sides can find by an index? */
static bool
can_be_sliced(SyncpoolConn *conn, SyncpoolCompared *table)
{
	if (table->pace != SYNCPOOL_WHOLE_IF_QUICK || syncpool_max_snapshot_age < 0 ||
		table->blocks == 0 || table->search || table->only_replicated || table->withheld ||
		table->shared || !find_slicing_key(table))
		return false;
	return PQntuples(syncpool_conn_query(
			   conn,
			   psprintf("SELECT FROM pg_index JOIN pg_attribute"
						" ON attrelid = indrelid AND attnum = indkey[0] WHERE indrelid = %u"
						" AND indisunique AND indisvalid AND indpred IS NULL AND attname = %s",
						table->source.oid, quote_literal_cstr(NameStr(table->slice.column))),
			   "*")) > 0;
}

/* To an older snapshot, a table with a new file looks empty. */
bool
syncpool_compared_source_unchanged(SyncpoolCompared *table)
{
	if (table->source.changed)
		syncpool_compared_conclude(
			table, SYNCPOOL_PENDING,
			"the publisher's table was truncated or altered while it was read");
	return !table->source.changed;
}

/* Decides how a table that has been described is read, anew after a query has failed. */
bool
syncpool_compared_plan(SyncpoolVerifier *verifier, SyncpoolCompared *table)
{
	const SyncpoolSource *source = &table->source;
	bool large = source->bytes >= SYNCPOOL_PIECEWISE_BYTES;
	const char *obstacle = NULL;

	if (!syncpool_compared_source_unchanged(table))
		return false;

	if (!source->published)
		obstacle = "no publication of the subscription has the table";
	else if (source->row_security)
		obstacle =
			"row-level security may hide rows of the publisher's table from the subscription's role";
	else if (source->columns_conflict)
		obstacle = "the publications have different column lists for the table";
	if (obstacle)
	{
		syncpool_compared_conclude(table, SYNCPOOL_UNDECIDED, "%s", obstacle);
		return false;
	}

	table->planned = source->unsafe_to_plan == NULL && table->query_failure == NULL;
	table->blocks = table->planned && large ? count_blocks(verifier->conn, source) : 0;

	/* Only rows that we have to take in can slow down a single statement. */
	table->fetched = !table->planned || !verifier->same_hashes ||
					 (large && table->blocks == 0 &&
					  pg_atomic_read_u32(&syncpool_state->max_rate) > 0);
	if (!syncpool_compared_choose_columns(table, verifier))
		return false;

	/* Core's COPY takes no condition. */
	if (table->pace == SYNCPOOL_BY_SLICES && !table->planned)
		table->pace = SYNCPOOL_WHOLE;
	table->can_be_sliced = can_be_sliced(verifier->conn, table);
	return true;
}

/*
 * Readies the publisher's transaction, which has its snapshot, and the tables,
 * which have been located.  Returns those that can be compared.
 */
List *
syncpool_verifier_plan(SyncpoolVerifier *verifier, List *tables)
{
	List *sources = syncpool_sources_in(tables, SyncpoolCompared);
	SyncpoolConn *conn = verifier->conn;
	List *planned = NIL;

	/* This cannot be done after a savepoint. */
	verifier->snapshot_name = NULL;
	if (verifier->max_lanes > 1)
		verifier->snapshot_name =
			PQgetvalue(syncpool_conn_query(conn, "SELECT pg_export_snapshot()", "1 t"), 0, 0);
	syncpool_output_settings_send(conn);

	syncpool_sources_describe(conn, sources, verifier->sub->publications);
	read_attributes(conn, tables, sources);
	foreach_ptr(SyncpoolCompared, table, tables)
	{
		if (syncpool_compared_plan(verifier, table))
			planned = lappend(planned, table);
	}
	return planned;
}
