/*
 * tables.c
 *	  Which tables the stream can carry.
 */
#include "postgres_fe.h"

#include "tables.h"

/*
 * Only the target's subscriptions are pooled.  A table that the pool alone can replicate
 * is copied whole if migrate has not published it, as release 1.1 did not.
 */
Tables *
tables_list(Server *server)
{
	Tables *tables = syncpool_tables_read(&server->db, server->is_source);

	if (options.command == COMMAND_CHECK || options.command == COMMAND_MIGRATE)
		return tables;
	for (Table *table = tables->items; table < tables->items + tables->count; table++)
	{
		if (!table->published && !table->obstacle &&
			(table->incomparable_type || (table->generated_column && table->identity_now == 'f')))
			table->obstacle = "it is not published";
	}
	return tables;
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
