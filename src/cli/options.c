/*
 * options.c
 *	  The command line.
 */
#include "postgres_fe.h"

#include <limits.h>

#include "getopt_long.h"

#include "cli.h"

#define DEFAULT_TIMEOUT_MS 30000
#define MAX_JOBS 256

Options options = {.timeout_ms = DEFAULT_TIMEOUT_MS};

/* A capital stands for an option that has only a long form. */
#define COMMON_OPTIONS "stnawST"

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

/* Appends to a connection string, unless the value is empty. */
void
append_option(StringInfo conninfo, const char *keyword, const char *value)
{
	if (!value || !value[0])
		return;
	appendStringInfo(conninfo, "%s%s='", conninfo->len > 0 ? " " : "", keyword);
	for (; *value; value++)
	{
		if (*value == '\'' || *value == '\\')
			appendStringInfoChar(conninfo, '\\');
		appendStringInfoChar(conninfo, *value);
	}
	appendStringInfoChar(conninfo, '\'');
}

/* Checks an option's argument.  A plain word is a database's name, as for psql. */
static char *
normalize_conninfo(const char *argument, const char *option)
{
	PQconninfoOption *parsed = PQconninfoParse(argument, NULL);
	StringInfoData conninfo;

	/* libpq's message is withheld, since it quotes the string. */
	if (!parsed && (strchr(argument, '=') || strstr(argument, "://")))
		stop_with_hint(EXIT_FAILURE,
					   "Write it like \"host=old dbname=shop\" or \"postgresql://old/shop\".",
					   "invalid connection string for %s", option);

	initStringInfo(&conninfo);
	if (!parsed)
		append_option(&conninfo, "dbname", argument);
	for (PQconninfoOption *each = parsed; each && each->keyword; each++)
		append_option(&conninfo, each->keyword, each->val);
	PQconninfoFree(parsed);
	return conninfo.data;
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

/* Sets options, and returns one of the commands, whose list ends with a null name. */
const Command *
parse_arguments(int argc, char **argv, const Command *commands)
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
		for (size_t i = 0; commands[i].name; i++)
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
