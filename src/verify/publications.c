/*
 * publications.c
 *	  Finds the tables for which the publisher does not send every change.
 *
 * Such a table may differ with nothing amiss.
 */
#include "postgres.h"

#include "compat.h"
#include "publisher/quote.h"
#include "verify/table.h"

#define PUBLISHES_ALL "(pubinsert AND pubupdate AND pubdelete AND pubtruncate)"

/* Starts a query that calls the tables t, with t.i for the place in the list. */
static void
begin_query(StringInfo sql, List *tables, const char *columns)
{
	initStringInfo(sql);
	appendStringInfo(sql, "SELECT t.i, %s FROM unnest(%s) WITH ORDINALITY t(oid, i)", columns,
					 syncpool_sources_oids(syncpool_sources_in(tables, SyncpoolCompared)));
}

/* The table whose place in the list is in the first column. */
SyncpoolCompared *
syncpool_compared_of_row(List *tables, const PGresult *result, int row)
{
	int64 place = syncpool_result_int(result, row, 0);

	if (place < 1 || place > list_length(tables))
		ereport(ERROR, errcode(ERRCODE_PROTOCOL_VIOLATION),
				errmsg("the publisher described a table that was not asked for"));
	return list_nth(tables, (int) place - 1);
}

static void
read_withheld(const PGresult *result, List *tables, const char *reason)
{
	for (int row = 0; row < PQntuples(result); row++)
	{
		SyncpoolCompared *table = syncpool_compared_of_row(tables, result, row);

		table->withheld = reason;
		table->gets_inserts = syncpool_result_bool(result, row, 1);
		table->gets_updates = syncpool_result_bool(result, row, 2);
	}
}

/*
 * Row filters apply action by action.  So an action reaches all the rows that
 * we compare if a publication without a filter has it, or if all have it.
 */
static char *
covers(const char *action)
{
	return psprintf("(bool_and(%s) OR bool_or(%s AND unfiltered))", action, action);
}

static void
note_actions(SyncpoolVerifier *verifier, List *tables)
{
	char *inserts = covers("pubinsert");
	char *updates = covers("pubupdate");
	char *chosen = psprintf("pubname::text = ANY (%s)",
							syncpool_quote_array(verifier->sub->publications));
	StringInfoData sql;

	/* Usually there is no need to expand the publications. */
	if (PQntuples(syncpool_conn_query(
			verifier->conn,
			psprintf("SELECT FROM pg_publication WHERE %s AND NOT " PUBLISHES_ALL, chosen), "*")) ==
		0)
		return;

	begin_query(&sql, tables, psprintf("%s, %s", inserts, updates));
	appendStringInfo(&sql,
					 " JOIN (SELECT p.*, r.relid, %s AS unfiltered"
					 "  FROM pg_publication p, pg_get_publication_tables(pubname::text) r"
					 "  WHERE %s) p ON p.relid = t.oid"
					 " GROUP BY 1 HAVING NOT (%s AND %s AND %s AND %s)",
					 syncpool_conn_has(verifier->conn, SYNCPOOL_ROW_FILTERS) ? "r.qual IS NULL" :
																			   "true",
					 chosen, inserts, updates, covers("pubdelete"), covers("pubtruncate"));
	read_withheld(syncpool_conn_query(verifier->conn, sql.data, "* ibb"), tables,
				  "the publications leave out some kinds of change");
}

/* With origin = none, what the publisher itself subscribes to stays there. */
static void
note_origins(SyncpoolVerifier *verifier, List *tables)
{
	StringInfoData sql;

	if (strcmp(syncpool_sub_origin(verifier->sub), "any") == 0)
		return;

	begin_query(&sql, tables, "false, false");
	appendStringInfoString(&sql, " WHERE coalesce(pg_partition_root(t.oid), t.oid) IN"
								 " (SELECT coalesce(pg_partition_root(srrelid), srrelid)"
								 "  FROM pg_subscription_rel)");
	read_withheld(
		syncpool_conn_query(verifier->conn, sql.data, "* ibb"), tables,
		"origin = none leaves out the changes that the publisher receives from elsewhere");
}

/* For tables that have been located. */
void
syncpool_verifier_note_withheld(SyncpoolVerifier *verifier, List *tables)
{
	note_actions(verifier, tables);
	note_origins(verifier, tables);
}
