/*
 * main.c
 *	  The command line of pg_syncpool.
 */
#include "postgres_fe.h"

#include <limits.h>

#include "common/hashfn.h"
#include "getopt_long.h"

#include "cli.h"

#define DEFAULT_TIMEOUT_MS 30000
#define MAX_JOBS 256

/* What a slot's name may consist of, and how long ours may be with the suffix. */
#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyz0123456789_"
#define BACK_SUFFIX "_back"
#define MAX_NAME_LENGTH (NAMEDATALEN - (int) sizeof(BACK_SUFFIX))

Options options = {.timeout_ms = DEFAULT_TIMEOUT_MS};

typedef struct Command
{
	const char *name;
	void (*run)(Server *source, Server *target);
	const char *accepts; /* option letters, besides COMMON_OPTIONS */
} Command;

/* Capitals other than V have only a long form. */
#define COMMON_OPTIONS "stnawST"

static const Command commands[] = {{"check", command_check, "jCYD"},
								   {"migrate", command_migrate, "jCYD"},
								   {"status", command_status, "J"},
								   {"switchover", command_switchover, "OR"},
								   {"rollback", command_rollback, "OR"},
								   {"finish", command_finish, "K"}};

static const struct option long_options[] = {{"source", required_argument, NULL, 's'},
											 {"target", required_argument, NULL, 't'},
											 {"name", required_argument, NULL, 'n'},
											 {"all-databases", no_argument, NULL, 'a'},
											 {"no-password", no_argument, NULL, 'w'},
											 {"source-from-target", required_argument, NULL, 'S'},
											 {"target-from-source", required_argument, NULL, 'T'},
											 {"jobs", required_argument, NULL, 'j'},
											 {"no-schema", no_argument, NULL, 'C'},
											 {"no-verify", no_argument, NULL, 'Y'},
											 {"pg-dump", required_argument, NULL, 'D'},
											 {"json", no_argument, NULL, 'J'},
											 {"timeout", required_argument, NULL, 'O'},
											 {"reverse", no_argument, NULL, 'R'},
											 {"keep-fence", no_argument, NULL, 'K'},
											 {NULL, 0, NULL, 0}};

#define TRY_HELP "Try \"pg_syncpool --help\" for more information."
#define usage_error(...) stop_with_hint(EXIT_FAILURE, TRY_HELP, __VA_ARGS__)

static void
print_help(void)
{
	fputs("pg_syncpool moves a PostgreSQL database to another server while it is in use.\n"
		  "\nUsage:\n"
		  "  pg_syncpool COMMAND --source=CONNSTR --target=CONNSTR [OPTION]...\n"
		  "\nCommands:\n"
		  "  check        report what migrate would refuse or warn of; change nothing\n"
		  "  migrate      copy roles, schema and rows, and keep the target up to date\n"
		  "  status       show progress or lag, and whether a switchover would be accepted\n"
		  "  switchover   stop writes on the source, complete the target and open it\n"
		  "  rollback     the same in the other direction, after switchover --reverse\n"
		  "  finish       remove the migration from both servers\n"
		  "\nOptions for all commands:\n"
		  "  -s, --source=CONNSTR          the database to move, as a connection string or URI\n"
		  "  -t, --target=CONNSTR          where to; by default a database of the same name\n"
		  "      --source-from-target=CONNSTR\n"
		  "                                what differs when the target connects to the source\n"
		  "      --target-from-source=CONNSTR\n"
		  "                                likewise for the way back\n"
		  "  -n, --name=NAME               of the publication, subscription and slot\n"
		  "  -a, --all-databases           each database of the source, one after the other\n"
		  "  -w, --no-password             never prompt for a password\n"
		  "  -V, --version                 output version information, then exit\n"
		  "  -?, --help                    show this help, then exit\n"
		  "\nOptions for check and migrate:\n"
		  "  -j, --jobs=NUM                use this many workers for the sync\n"
		  "      --no-schema               the target has the roles and the schema already\n"
		  "      --no-verify               do not compare the contents afterwards\n"
		  "      --pg-dump=PATH            the pg_dump to use, with pg_restore beside it\n"
		  "\nOptions for status:\n"
		  "      --json                    print one line of JSON\n"
		  "\nOptions for switchover and rollback:\n"
		  "      --reverse                 keep the server that is left up to date\n"
		  "      --timeout=TIME            stop writes for at most this long (default: 30s)\n"
		  "\nOptions for finish:\n"
		  "      --keep-fence              leave the server that is not in use closed\n"
		  "\nAfter an interruption, run the same command again.\n"
		  "Exit status: 0 done; 1 failed; 2 refused, with the source as it was.\n",
		  stdout);
}

/* Returns a copy, and hides the original, which may hold a password, from the process list. */
static char *
take_conninfo(char *argument, const char *option)
{
	char *conninfo = pg_strdup(argument);

	memset(argument, 'x', strlen(argument));
	return normalize_conninfo(conninfo, option);
}

static int
parse_timeout(const char *text)
{
	static const struct
	{
		const char *name;
		double ms;
	} units[] = {{"", 1000}, {"ms", 1}, {"s", 1000}, {"min", 60000}, {"h", 3600000}};
	char *unit;
	double number = strtod(text, &unit);

	for (size_t i = 0; i < lengthof(units); i++)
	{
		double ms = number * units[i].ms;

		if (strcmp(unit + strspn(unit, " "), units[i].name) == 0 && ms >= 1 && ms <= INT_MAX)
			return (int) ms;
	}
	usage_error("--timeout must be a positive time such as 500ms, 30s or 2min, not \"%s\"", text);
}

static int
parse_jobs(const char *text)
{
	char *end;
	long jobs = strtol(text, &end, 10);

	if (*end || jobs < 1 || jobs > MAX_JOBS)
		usage_error("--jobs must be a number from 1 to %d, not \"%s\"", MAX_JOBS, text);
	return (int) jobs;
}

static void
set_option(int letter)
{
	switch (letter)
	{
		case 's':
			options.source = take_conninfo(optarg, "--source");
			break;
		case 't':
			options.target = take_conninfo(optarg, "--target");
			break;
		case 'S':
			options.source_from_target = take_conninfo(optarg, "--source-from-target");
			break;
		case 'T':
			options.target_from_source = take_conninfo(optarg, "--target-from-source");
			break;
		case 'n':
			if (!optarg[0] || strlen(optarg) > MAX_NAME_LENGTH ||
				optarg[strspn(optarg, NAME_CHARACTERS)])
				usage_error("--name must have 1 to %d lower-case letters, digits and underscores",
							MAX_NAME_LENGTH);
			options.name = optarg;
			break;
		case 'j':
			options.jobs = parse_jobs(optarg);
			break;
		case 'O':
			options.timeout_ms = parse_timeout(optarg);
			break;
		case 'D':
			options.pg_dump = optarg;
			break;
		case 'a':
			options.all_databases = true;
			break;
		case 'w':
			options.no_password = true;
			break;
		case 'C':
			options.no_schema = true;
			break;
		case 'Y':
			options.no_verify = true;
			break;
		case 'J':
			options.json = true;
			break;
		case 'R':
			options.reverse = true;
			break;
		case 'K':
			options.keep_fence = true;
			break;
		default:
			pg_log_error_hint(TRY_HELP);
			exit(EXIT_FAILURE);
	}
}

static const Command *
parse_arguments(int argc, char **argv)
{
	const Command *command = NULL;
	bool given[UCHAR_MAX + 1] = {false};
	int letter;

	for (int i = 1; i < argc; i++)
	{
		if (strcmp(argv[i], "--help") == 0 || strcmp(argv[i], "-?") == 0)
		{
			print_help();
			exit(EXIT_SUCCESS);
		}
		if (strcmp(argv[i], "--version") == 0 || strcmp(argv[i], "-V") == 0)
		{
			puts("pg_syncpool " SYNCPOOL_VERSION " (PostgreSQL " PG_VERSION ")");
			exit(EXIT_SUCCESS);
		}
	}

	/* Options may stand before the command and after it. */
	for (;;)
	{
		while ((letter = getopt_long(argc, argv, "+s:t:n:j:aw", long_options, NULL)) != -1)
		{
			set_option(letter);
			given[letter] = true;
		}
		if (optind == argc)
			break;

		/* It is not quoted, since it may be a stray piece of a connection string. */
		if (command)
			usage_error("too many command-line arguments (quote a connection string as a whole)");
		for (size_t i = 0; i < lengthof(commands); i++)
		{
			if (strcmp(argv[optind], commands[i].name) == 0)
				command = &commands[i];
		}
		if (!command)
			usage_error("unknown command \"%.*s\"", (int) strcspn(argv[optind], "=:"),
						argv[optind]);
		optind++;
	}

	if (!command)
		usage_error("no command specified");
	for (const struct option *option = long_options; option->name; option++)
	{
		if (given[option->val] && !strchr(COMMON_OPTIONS, option->val) &&
			!strchr(command->accepts, option->val))
			usage_error("command \"%s\" has no option --%s", command->name, option->name);
	}
	if (!options.source || !options.target)
		usage_error("both --source and --target must be given");
	if (options.all_databases && options.name)
		usage_error("options --name and --all-databases cannot be used together");
	return command;
}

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
	command = parse_arguments(argc, argv);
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
