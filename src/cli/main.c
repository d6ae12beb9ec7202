/*
 * main.c
 *	  Connecting, and running a command for one database or for all.
 */
#include "postgres_fe.h"

#include "common/hashfn.h"

#include "cli.h"

static const Command commands[] = {{"check", command_check, "jCYD"},
								   {"migrate", command_migrate, "jCYD"},
								   {"status", command_status, "J"},
								   {"switchover", command_switchover, "OR"},
								   {"rollback", command_rollback, "OR"},
								   {"finish", command_finish, "K"},
								   {NULL}};

/* Slots belong to the whole server, so a name that had to be altered gets a hash. */
static char *
default_name(const char *dbname)
{
	char *name = psprintf("migrate_%s", dbname);

	if (strlen(name) <= MAX_NAME_LENGTH && !name[strspn(name, NAME_CHARACTERS)])
		return name;
	for (char *c = name; *c; c++)
	{
		*c = (char) pg_ascii_tolower((unsigned char) *c);
		if (!strchr(NAME_CHARACTERS, *c))
			*c = '_';
	}
	return psprintf("%.*s_%08x", MAX_NAME_LENGTH - 9, name,
					hash_bytes((const unsigned char *) dbname, (int) strlen(dbname)));
}

/* NULL is the database that the connection strings lead to. */
static void
run_command(void (*command)(Server *, Server *), Server *source, Server *target, const char *dbname)
{
	source->dbname = dbname;
	server_connect(source, false);
	target->dbname = dbname || !names_database(target->conninfo) ? source->dbname : NULL;
	server_connect(target, true);
	match_encoding(source, target);

	source->publication = options.name ? options.name : default_name(source->dbname);
	target->publication = psprintf("%s" BACK_SUFFIX, source->publication);
	source->subscription = target->publication;
	target->subscription = source->publication;

	command(source, target);
	fflush(stdout);
	server_disconnect(source);
	server_disconnect(target);
}

static void
run_for_all_databases(const Command *command, Server *source, Server *target)
{
	PGresult *databases;

	source->dbname = names_database(source->conninfo) || getenv("PGDATABASE") ? NULL : "postgres";
	server_connect(source, false);
	databases = query(source, "SELECT datname, has_database_privilege(oid, 'CONNECT')"
							  " FROM pg_database WHERE datallowconn AND NOT datistemplate"
							  " AND datconnlimit <> -2 ORDER BY 1");
	server_disconnect(source);

	/* migrate changes nothing unless it accepts them all. */
	for (int checking = command->run == command_migrate; checking >= 0; checking--)
	{
		for (int row = 0; row < PQntuples(databases); row++)
		{
			const char *dbname = PQgetvalue(databases, row, 0);

			if (!is_true(databases, row, 1))
			{
				pg_log_warning("leaving out database \"%s\", for lack of the CONNECT privilege",
							   dbname);
				continue;
			}
			pg_log_info("%s database \"%s\"", checking ? "checking" : "turning to", dbname);
			run_command(checking ? command_check : command->run, source, target, dbname);
		}
	}
}

int
main(int argc, char **argv)
{
	Server source = {.label = "source"};
	Server target = {.label = "target"};
	const Command *command;

	pg_logging_init(argv[0]);
	command = parse_arguments(argc, argv, commands);
	if (find_my_exec(argv[0], options.bindir) < 0)
		fail("could not find the program's own directory");
	get_parent_directory(options.bindir);
	catch_signals();

	source.conninfo = options.source;
	source.address = options.source_from_target;
	target.conninfo = options.target;
	target.address = options.target_from_source;
	if (options.all_databases)
		run_for_all_databases(command, &source, &target);
	else
		run_command(command->run, &source, &target, NULL);
	return EXIT_SUCCESS;
}
