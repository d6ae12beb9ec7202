/*
 * main.c
 *	  Connecting, and running a command for one database or for all.
 */
#include "postgres_fe.h"

#include "common/hashfn.h"

#include "cli.h"

/* Those that take one database after the other. */
static void (*const commands[])(Server *, Server *) = {
	[COMMAND_CHECK] = command_check,
	[COMMAND_MIGRATE] = command_migrate,
	[COMMAND_STATUS] = command_status,
	[COMMAND_VERIFY] = command_verify,
};

/* What is known of the servers before a database is chosen. */
static Migration blank = {.source.is_source = true,
						  .source.db.label = "source",
						  .target.db.label = "target"};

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

static void
set_variables(Server *server, const Server *other)
{
	const char *variables[] = {"publication",
							   server->publication,
							   "subscription",
							   other->publication,
							   "other",
							   other->db.label,
							   NULL};

	server->subscription = other->publication;
	server->db.variables = memcpy(pg_malloc(sizeof(variables)), variables, sizeof(variables));
}

/* NULL is the database that the connection strings lead to. */
static void
open_migration(Migration *migration, const char *dbname)
{
	Server *source = &migration->source;
	Server *target = &migration->target;

	*migration = blank;
	source->dbname = dbname;
	server_connect(source, false);
	target->dbname = dbname || !names_database(target->conninfo) ? source->dbname : NULL;
	server_connect(target, true);
	match_encoding(source, target);
	blank.source.password = source->password;
	blank.target.password = target->password;

	source->publication = options.name ? options.name : default_name(source->dbname);
	target->publication = psprintf("%s" BACK_SUFFIX, source->publication);
	set_variables(source, target);
	set_variables(target, source);
}

static void
run_for_each(Command command, const char **dbnames, int count)
{
	for (int i = 0; i < count; i++)
	{
		Migration migration;

		if (dbnames[i])
			pg_log_info("%s database \"%s\"", command == COMMAND_CHECK ? "checking" : "turning to",
						dbnames[i]);
		open_migration(&migration, dbnames[i]);
		commands[command](&migration.source, &migration.target);
		fflush(stdout);
		server_disconnect(&migration.source);
		server_disconnect(&migration.target);
	}
}

static void
run_for_all(Command command, const char **dbnames, int count)
{
	Migration *migrations = pg_malloc(count * sizeof(Migration));

	for (int i = 0; i < count; i++)
		open_migration(&migrations[i], dbnames[i]);
	if (command == COMMAND_SWITCHOVER)
		command_switchover(migrations, count);
	else if (command == COMMAND_ROLLBACK)
		command_rollback(migrations, count);
	else
		command_finish(migrations, count);
}

int
main(int argc, char **argv)
{
	const char **dbnames = pg_malloc0(sizeof(char *));
	int count = 0;

	pg_logging_init(argv[0]);
	parse_arguments(argc, argv);
	if (find_my_exec(argv[0], options.bindir) < 0)
		fail("could not find the program's own directory");
	get_parent_directory(options.bindir);
	catch_signals();

	blank.source.conninfo = options.source;
	blank.source.address = options.source_from_target;
	blank.target.conninfo = options.target;
	blank.target.address = options.target_from_source;
	if (options.all_databases)
		databases_list(&blank.source, &blank.target);
	else
		count = 1;
	for (SimpleStringListCell *cell = all_databases.head; cell; cell = cell->next)
	{
		dbnames = pg_realloc(dbnames, (count + 1) * sizeof(char *));
		dbnames[count++] = cell->val;
	}
	if (count == 0)
		refuse("Check --source and --exclude-database.", "there is no database to work on");

	/* migrate changes nothing unless it accepts them all. */
	if (options.command == COMMAND_MIGRATE && options.all_databases)
		run_for_each(COMMAND_CHECK, dbnames, count);
	if (options.command < lengthof(commands) && commands[options.command])
		run_for_each(options.command, dbnames, count);
	else
		run_for_all(options.command, dbnames, count);
	return exit_status;
}
