/*
 * definition.c
 *	  Reading all that a table's copy depends on in the publisher's catalog.
 *
 * Where a change that is made and taken back would matter, we read the xmin of
 * the catalog row and not only its contents.  The queries are definitions.sql and
 * open_ddl.sql in queries/publisher.
 */
#include "postgres.h"

#include "catalog/pg_class.h"
#include "catalog/pg_namespace.h"

#include "compat.h"
#include "publisher/db.h"
#include "publisher/definition.h"
#include "publisher/entries.h"
#include "publisher/quote.h"
#include "publisher/xids.h"

static char *
oid_array(List *definitions)
{
	List *oids = NIL;

	foreach_ptr(SyncpoolDefinition, definition, definitions)
		oids = lappend_oid(oids, definition->oid);
	return syncpool_oid_array(oids);
}

static List *
first_fields(const char *list)
{
	List *oids = NIL;

	syncpool_foreach_entry(entry, list ? list : "")
		oids = lappend_oid(oids, atooid(entry));
	return oids;
}

List *
syncpool_definition_members(const SyncpoolDefinition *definition)
{
	return first_fields(definition->members);
}

List *
syncpool_definition_moves(const SyncpoolDefinition *definition)
{
	return first_fields(definition->moves);
}

char *
syncpool_definitions_sql(SyncpoolConn *conn, List *definitions, List *publications)
{
	List *nspnames = NIL;
	List *relnames = NIL;
	List *known = NIL;
	bool any_known = false;
	bool all_plain = true;

	foreach_ptr(const SyncpoolDefinition, definition, definitions)
	{
		nspnames = lappend(nspnames, makeString(pstrdup(definition->nspname)));
		relnames = lappend(relnames, makeString(pstrdup(definition->relname)));
		known = list_concat(known, first_fields(definition->known_members));
		any_known |= definition->known_members != NULL;
		all_plain &= definition->is_plain;
	}
	return syncpool_conn_sql(conn, "publisher/definitions", "oids", oid_array(definitions),
							 "nspnames", syncpool_text_array(nspnames), "relnames",
							 syncpool_text_array(relnames), "publications",
							 syncpool_text_array(publications), "known",
							 any_known ? syncpool_oid_array(known) : NULL, "all_plain",
							 all_plain ? "true" : "false", NULL);
}

/* A null is an empty list.  Lists are stored on lines of their own, so none may have a newline. */
static const char *
read_list(const SyncpoolResult *result, int row, const char *column)
{
	const char *text = syncpool_get_or_null(result, row, column);

	if (text == NULL)
		return "";

	if (text[strspn(text, "0123456789abcdefghijklmnopqrstuvwxyz :/")] != '\0')
		ereport(ERROR, errcode(ERRCODE_PROTOCOL_VIOLATION),
				errmsg("the publisher sent an invalid description of a table"));
	return text;
}

void
syncpool_definitions_read(SyncpoolConn *conn, List *definitions)
{
	SyncpoolResult *result = syncpool_conn_expect_rows(conn, "* I TTTTBTTT");

	if (result->count != list_length(definitions))
		ereport(ERROR, errcode(ERRCODE_PROTOCOL_VIOLATION),
				errmsg("the publisher described %d tables instead of %d", result->count,
					   list_length(definitions)));

	for (int row = 0; row < result->count; row++)
	{
		SyncpoolDefinition *definition = list_nth(definitions, row);
		bool exists = syncpool_get_or_null(result, row, "identity") != NULL;

		definition->namesake = atooid(read_list(result, row, "namesake"));
		definition->identity = exists ? read_list(result, row, "identity") : NULL;
		definition->gained_rows = exists && syncpool_get_bool(result, row, "gained_rows");
		definition->publications = read_list(result, row, "publications");
		definition->columns = read_list(result, row, "columns");
		definition->members = read_list(result, row, "members");
		definition->moves = read_list(result, row, "moves");
		definition->types = read_list(result, row, "types");
		definition->named = read_list(result, row, "named");
	}
}

char *
syncpool_definitions_open_ddl_sql(SyncpoolConn *conn, List *definitions, List *publications)
{
	return syncpool_conn_sql(conn, "publisher/open_ddl", "oids", oid_array(definitions),
							 "publications", syncpool_text_array(publications), NULL);
}

char **
syncpool_definitions_open_ddl_read(SyncpoolConn *conn, List *definitions)
{
	PGresult *result = syncpool_conn_expect(conn, "* IiII");
	char **holders = palloc0(list_length(definitions) * sizeof(char *));

	for (int row = 0; row < PQntuples(result); row++)
	{
		foreach_ptr(SyncpoolDefinition, definition, definitions)
		{
			if (PQgetisnull(result, row, 0) ||
				syncpool_result_int(result, row, 0) == definition->oid)
				holders[foreach_current_index(definition)] = syncpool_describe_transaction(result,
																						   row, 1);
		}
	}
	return holders;
}
