/*
 * databases.c
 *	  The databases of a run with --all-databases.
 */
#include "postgres_fe.h"

#include "cli.h"

static SyncpoolResult *
list_on(Server *server)
{
	StringInfoData excluded;

	initStringInfo(&excluded);
	for (SimpleStringListCell *cell = options.exclude_database.head; cell; cell = cell->next)
		appendStringInfo(&excluded, "%s%s", excluded.len > 0 ? "|" : "",
						 pattern_to_regex(cell->val));
	return fetch(server, "program/databases", "excluded", excluded.len > 0 ? excluded.data : NULL);
}

static Server *
connected(Server *server)
{
	if (server->conn)
		return server;
	server->dbname = names_database(server->conninfo) ? NULL : "postgres";
	server_connect(server, false);
	return server;
}

static bool
has_match(Server *server, const char *pattern)
{
	return holds(connected(server), "SELECT true FROM pg_database WHERE datname ~ %s",
				 literal(pattern_to_regex(pattern)));
}

/* Sets all_databases to those of the source.  Neither server is connected, before or after. */
void
databases_list(Server *source, Server *target)
{
	SyncpoolResult *databases;

	for (SimpleStringListCell *cell = options.exclude_database.head; cell; cell = cell->next)
	{
		if (!has_match(source, cell->val) &&
			!(options.command != COMMAND_CHECK && options.command != COMMAND_MIGRATE &&
			  has_match(target, cell->val)))
			refuse("Correct the pattern, or leave it out.",
				   "--exclude-database=%s matches no database", cell->val);
	}

	databases = list_on(connected(source));
	for (int row = 0; row < databases->count; row++)
	{
		const char *name = syncpool_get(databases, row, "name");

		if (syncpool_get_bool(databases, row, "may_connect"))
			simple_string_list_append(&all_databases, name);
		else
			pg_log_warning("leaving out database \"%s\", for lack of the CONNECT privilege", name);
	}
	server_disconnect(source);
	server_disconnect(target);
}

/*
 * Refuses if the server that the application leaves has a database that would stay behind.
 * The target may have had others of its own.
 */
void
databases_confirm(Server *from)
{
	SyncpoolResult *databases = options.all_databases ? list_on(from) : NULL;

	for (int row = 0; databases && row < databases->count; row++)
	{
		const char *name = syncpool_get(databases, row, "name");

		if (syncpool_get_bool(databases, row, "may_connect") &&
			!simple_string_list_member(&all_databases, name) &&
			(from->is_source || syncpool_get_bool(databases, row, "is_newer")))
			refuse(
				from->is_source ?
					"Run \"pg_syncpool migrate\" again, or leave it out with --exclude-database." :
					"Move it by itself, and leave it out with --exclude-database.",
				"database \"%s\" has been created on the %s, and would stay there", name,
				from->db.label);
	}
}
