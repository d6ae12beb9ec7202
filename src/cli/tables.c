/*
 * tables.c
 *	  Which tables the stream can carry.
 */
#include "postgres_fe.h"

#include "tables.h"

/* Only the target's subscriptions are pooled. */
Tables *
tables_list(Server *server)
{
	return syncpool_tables_read(&server->db, server->is_source);
}

/* Lists only the tables that have a namesake among the others. */
Tables *
tables_shared(Server *server, const Tables *others)
{
	Tables *tables = tables_list(server);
	int kept = 0;

	for (int i = 0; i < tables->count; i++)
	{
		if (tables_find(others, tables->items[i].name))
			tables->items[kept++] = tables->items[i];
	}
	tables->count = kept;
	return tables;
}

/* Whether the table's publications keep the application from deleting its rows. */
bool
table_refuses_changes(Server *server, const char *table)
{
	PGresult *result = attempt(server, "EXPLAIN DELETE FROM ONLY %s", table);
	const char *sqlstate = PQresultErrorField(result, PG_DIAG_SQLSTATE);
	bool refuses = sqlstate && (strcmp(sqlstate, "55000") == 0 || strcmp(sqlstate, "42P10") == 0);

	PQclear(result);
	return refuses;
}

static PGresult *
list_columns(Server *server)
{
	return query(server,
				 "SELECT (" RELATION_NAME ") COLLATE \"C\", " RELATION_LABEL ", relkind = 'S',"
				 " ARRAY(SELECT attname FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0"
				 "  AND NOT attisdropped AND relkind <> 'S' ORDER BY 1),"
				 " relkind <> 'p' AND (NOT " IN_EXTENSION
				 "  OR c.oid IN (SELECT unnest(extconfig) FROM pg_extension))"
				 " FROM " USER_RELATIONS " WHERE relkind IN ('r', 'p', 'S') ORDER BY 1");
}

/* Reports the tables, columns and sequences whose contents would have nowhere to go. */
void
tables_check_counterparts(Server *from, Server *to, SyncpoolFindings *findings)
{
	const char *hint = psprintf("Create it on the %s, as a superuser after SET "
								"default_transaction_read_only = off.",
								to->db.label);
	PGresult *ours = list_columns(from);
	PGresult *theirs = list_columns(to);

	for (int row = 0; row < PQntuples(ours); row++)
	{
		const char *label = PQgetvalue(ours, row, 1);
		int other = find_row(theirs, PQgetvalue(ours, row, 0));

		if (!is_true(ours, row, 4))
			continue;
		if (other < 0 || is_true(ours, row, 2) != is_true(theirs, other, 2))
			add_finding(findings, true, hint, "%s \"%s\" does not exist on the %s",
						is_true(ours, row, 2) ? "sequence" : "table", label, to->db.label);
		else if (strcmp(PQgetvalue(ours, row, 3), PQgetvalue(theirs, other, 3)) != 0)
			add_findings(findings, true, hint,
						 query(to,
							   "SELECT format('column \"%%s\" of table \"%%s\" does not exist on"
							   " the %s', name, %s) FROM unnest(%s::text[]) name"
							   " WHERE name <> ALL (%s::text[])",
							   to->db.label, literal(label), literal(PQgetvalue(ours, row, 3)),
							   literal(PQgetvalue(theirs, other, 3))));
	}
	PQclear(ours);
	PQclear(theirs);
}
