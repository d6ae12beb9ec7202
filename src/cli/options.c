/*
 * options.c
 *	  The command line.
 */
#include "postgres_fe.h"

#include <limits.h>

#include "fe_utils/option_utils.h"
#include "fe_utils/string_utils.h"
#include "getopt_long.h"
#include "mb/pg_wchar.h"

#include "cli.h"

#define DEFAULT_TIMEOUT_MS 30000
#define MAX_JOBS 256
#define HELP_COLUMN 32

#define TRY_HELP "Try \"pg_syncpool --help\" for more information."
#define usage_error(...) stop_with_hint(EXIT_FAILURE, TRY_HELP, __VA_ARGS__)

Options options = {.timeout_ms = DEFAULT_TIMEOUT_MS};

const char *const command_names[] = {"check",	   "migrate",  "status", "verify",
									 "switchover", "rollback", "finish", NULL};

typedef struct Option Option;
struct Option
{
	const char *name;
	char letter;
	const char *argument; /* its name in the help, or NULL for a switch */
	void (*set)(const Option *option, char *argument);
	void *value;
	int commands; /* a bit for each that accepts it */
	const char *help;
};

#define FOR(command) (1 << COMMAND_##command)
#define FOR_ALL (-1)
#define FOR_COPY (FOR(CHECK) | FOR(MIGRATE))
#define FOR_MOVE (FOR(SWITCHOVER) | FOR(ROLLBACK))

void
append_option(StringInfo conninfo, const char *keyword, const char *value)
{
	PQExpBufferData quoted;

	if (!value || !value[0])
		return;
	initPQExpBuffer(&quoted);
	appendConnStrVal(&quoted, value);
	appendStringInfo(conninfo, "%s%s=%s", conninfo->len > 0 ? " " : "", keyword, quoted.data);
	termPQExpBuffer(&quoted);
}

char *
pattern_to_regex(const char *pattern)
{
	PQExpBufferData regex;
	int dots;

	initPQExpBuffer(&regex);
	patternToSQLRegex(PG_UTF8, NULL, NULL, &regex, pattern, false, false, &dots);
	return regex.data;
}

static void
set_switch(const Option *option, char *argument)
{
	*(bool *) option->value = true;
}

static void
set_text(const Option *option, char *argument)
{
	*(char **) option->value = argument;
}

static void
add_to_list(const Option *option, char *argument)
{
	simple_string_list_append(option->value, argument);
}

/* A plain word is a database's name, as for psql.  The argument is erased from the process list. */
static void
set_conninfo(const Option *option, char *argument)
{
	char *given = pg_strdup(argument);
	PQconninfoOption *parsed = PQconninfoParse(given, NULL);
	StringInfoData conninfo;

	memset(argument, 'x', strlen(argument));

	/* libpq's message is withheld, since it quotes the string. */
	if (!parsed && (strchr(given, '=') || strstr(given, "://")))
		stop_with_hint(EXIT_FAILURE,
					   "Write it like \"host=old dbname=shop\" or \"postgresql://old/shop\".",
					   "invalid connection string for --%s", option->name);

	initStringInfo(&conninfo);
	if (!parsed)
		append_option(&conninfo, "dbname", given);
	for (PQconninfoOption *each = parsed; each && each->keyword; each++)
		append_option(&conninfo, each->keyword, each->val);
	PQconninfoFree(parsed);
	set_text(option, conninfo.data);
}

static void
set_name(const Option *option, char *name)
{
	if (!name[0] || strlen(name) > MAX_NAME_LENGTH || name[strspn(name, NAME_CHARACTERS)])
		usage_error("--name must have 1 to %d lower-case letters, digits and underscores",
					MAX_NAME_LENGTH);
	options.name = name;
}

static void
set_jobs(const Option *option, char *argument)
{
	if (!option_parse_int(argument, "--jobs", 1, MAX_JOBS, &options.jobs))
		exit(EXIT_FAILURE);
}

static void
set_timeout(const Option *option, char *text)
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
		{
			options.timeout_ms = (int) ms;
			return;
		}
	}
	usage_error("--timeout must be a positive time such as 500ms, 30s or 2min, not \"%s\"", text);
}

/* --no-verify has no argument. */
static void
set_verify(const Option *option, char *level)
{
	if (!level || pg_strcasecmp(level, "none") == 0)
		options.verify = VERIFY_NONE;
	else if (pg_strcasecmp(level, "changed") == 0)
		options.verify = VERIFY_CHANGED;
	else if (pg_strcasecmp(level, "all") == 0)
		options.verify = VERIFY_ALL;
	else
		usage_error("--verify must be all, changed or none, not \"%s\"", level);
}

static void
add_accepted(const Option *option, char *argument)
{
	if (!strchr(argument, ':') && strcmp(argument, "*") != 0)
		usage_error("--accept takes KIND:OBJECT as a refusal prints it, not \"%s\"", argument);
	add_to_list(option, argument);
}

#define SWITCH(member) NULL, set_switch, &options.member
#define CONNSTR(member) "CONNSTR", set_conninfo, &options.member
#define PATTERN(member) "PATTERN", add_to_list, &options.member

/* The help lists them in this order, with a heading wherever the commands change. */
/* clang-format off */
static const Option all_options[] = {
	{"source", 's', CONNSTR(source), FOR_ALL, "the database to move, as a connection string or URI"},
	{"target", 't', CONNSTR(target), FOR_ALL, "where to; by default a database of the same name"},
	{"source-from-target", 0, CONNSTR(source_from_target), FOR_ALL, "what differs when the target connects to the source"},
	{"target-from-source", 0, CONNSTR(target_from_source), FOR_ALL, "likewise for the way back"},
	{"name", 'n', "NAME", set_name, NULL, FOR_ALL, "of the publication, subscription and slot"},
	{"all-databases", 'a', SWITCH(all_databases), FOR_ALL, "each database of the source"},
	{"exclude-database", 0, PATTERN(exclude_database), FOR_ALL, "but not these"},
	{"no-password", 'w', SWITCH(no_password), FOR_ALL, "never prompt for a password"},

	{"jobs", 'j', "NUM", set_jobs, NULL, FOR_COPY, "use this many workers for the sync"},
	{"no-schema", 0, SWITCH(no_schema), FOR_COPY, "the target has the roles and the schema already"},
	{"no-follow-schema", 0, SWITCH(no_follow_schema), FOR_COPY, "do not repeat the source's schema changes"},
	{"skip-change", 0, "ID", set_text, &options.skip_change, FOR_COPY, "pass over a schema change that was rejected"},
	{"exclude-schema", 0, PATTERN(exclude_schema), FOR_COPY, "leave out these schemas"},
	{"exclude-table", 0, PATTERN(exclude_table), FOR_COPY, "leave out these tables"},
	{"exclude-table-data", 0, PATTERN(exclude_table_data), FOR_COPY, "leave out the rows of these tables"},
	{"exclude-extension", 0, PATTERN(exclude_extension), FOR_COPY, "leave out these extensions"},
	{"exclude-role", 0, PATTERN(exclude_role), FOR_COPY, "leave out these roles"},
	{"no-tablespaces", 0, SWITCH(no_tablespaces), FOR_COPY, "put everything in the default tablespace"},
	{"pg-dump", 0, "PATH", set_text, &options.pg_dump, FOR_COPY, "the pg_dump to use, with pg_restore beside it"},

	{"no-verify", 0, NULL, set_verify, NULL, FOR_COPY | FOR_MOVE, "do not compare the contents of tables"},
	{"json", 0, SWITCH(json), FOR(STATUS), "print one line of JSON"},
	{"repair", 0, SWITCH(repair), FOR(VERIFY), "mend the rows that differ"},
	{"accept", 0, "KIND:OBJECT", add_accepted, &options.accept, FOR(MIGRATE) | FOR(VERIFY) | FOR_MOVE | FOR(FINISH), "let a difference stand; * matches anything"},

	{"reverse", 0, SWITCH(reverse), FOR_MOVE, "keep the server that is left up to date"},
	{"timeout", 0, "TIME", set_timeout, NULL, FOR_MOVE, "stop writes for at most this long (default: 30s)"},
	{"verify", 0, "all|changed|none", set_verify, NULL, FOR_MOVE, "which tables to compare first (default: all)"},
	{"dry-run", 0, SWITCH(dry_run), FOR_MOVE, "prepare, and say how long writes would stop"},
	{"before-stop", 0, "COMMAND", set_text, &options.before_stop, FOR_MOVE, "run this just before writes are stopped"},
	{"after-switch", 0, "COMMAND", set_text, &options.after_switch, FOR_MOVE, "run this as soon as the other server is open"},
	{"after-abort", 0, "COMMAND", set_text, &options.after_abort, FOR_MOVE, "run this instead if the application stays"},

	{"keep-fence", 0, SWITCH(keep_fence), FOR(FINISH), "leave the server that is not in use closed (default)"},
	{"lift-fence", 0, SWITCH(lift_fence), FOR(FINISH), "open both servers"},
};
/* clang-format on */

static void
print_heading(int commands)
{
	const char *separator = " ";

	printf("\nOptions for%s", commands == FOR_ALL ? " all commands" : "");
	for (int i = 0; command_names[i] && commands != FOR_ALL; i++)
	{
		if (commands & 1 << i)
		{
			printf("%s%s", separator, command_names[i]);
			separator = ", ";
		}
	}
	puts(":");
}

static void
print_help(void)
{
	puts("pg_syncpool moves a PostgreSQL database to another server while it is in use.\n"
		 "\nUsage:\n"
		 "  pg_syncpool COMMAND --source=CONNSTR --target=CONNSTR [OPTION]...\n"
		 "  pg_syncpool --version | --help\n"
		 "\nCommands:\n"
		 "  check        report what migrate would refuse or warn of; change nothing\n"
		 "  migrate      copy roles, schema and rows, and keep the target up to date\n"
		 "  status       show progress or lag, and whether a switchover would be accepted\n"
		 "  verify       compare definitions, roles and contents, and list what differs\n"
		 "  switchover   prove both sides equal, stop writes on the source, open the target\n"
		 "  rollback     the same in the other direction, after switchover --reverse\n"
		 "  finish       remove the migration from both servers");
	for (const Option *each = all_options; each < all_options + lengthof(all_options); each++)
	{
		int width;

		if (each == all_options || each->commands != each[-1].commands)
			print_heading(each->commands);
		width = printf("  %s --%s%s%s", each->letter ? psprintf("-%c,", each->letter) : "   ",
					   each->name, each->argument ? "=" : "", each->argument ? each->argument : "");
		if (width >= HELP_COLUMN)
			width = printf("\n") - 1;
		printf("%*s%s\n", HELP_COLUMN - width, "", each->help);
	}
	puts("\nAfter an interruption, run the same command again.\n"
		 "Exit status: 0 done; 1 failed; 2 refused, with the application where it was.");
}

/* Reads options up to the next argument that is none, and notes which were given. */
static void
read_options(int argc, char **argv, bool *given)
{
	struct option long_options[lengthof(all_options) + 1] = {0};
	int code;

	for (int i = 0; i < (int) lengthof(all_options); i++)
		long_options[i] = (struct option){all_options[i].name,
										  all_options[i].argument ? required_argument : no_argument,
										  NULL, UCHAR_MAX + i};

	while ((code = getopt_long(argc, argv, "+s:t:n:j:aw", long_options, NULL)) != -1)
	{
		size_t i = 0;

		while (i < lengthof(all_options) && code != long_options[i].val &&
			   code != all_options[i].letter)
			i++;
		if (i == lengthof(all_options))
		{
			pg_log_error_hint(TRY_HELP);
			exit(EXIT_FAILURE);
		}
		all_options[i].set(&all_options[i], all_options[i].argument ? optarg : NULL);
		given[i] = true;
	}
}

static Command
find_command(const char *word)
{
	for (int i = 0; command_names[i]; i++)
	{
		if (strcmp(word, command_names[i]) == 0)
			return i;
	}

	/* It may be a stray piece of a connection string. */
	usage_error("unknown command \"%.*s\"", (int) strcspn(word, "=:"), word);
}

void
parse_arguments(int argc, char **argv)
{
	bool given[lengthof(all_options)] = {false};

	for (int i = 1; i < argc; i++)
	{
		if (strcmp(argv[i], "--help") == 0 || strcmp(argv[i], "-?") == 0)
			print_help();
		else if (strcmp(argv[i], "--version") == 0 || strcmp(argv[i], "-V") == 0)
			puts("pg_syncpool " SYNCPOOL_VERSION " (PostgreSQL " PG_VERSION ")");
		else
			continue;
		exit(EXIT_SUCCESS);
	}

	/* Options may stand before the command and after it. */
	read_options(argc, argv, given);
	if (optind == argc)
		usage_error("no command specified");
	options.command = find_command(argv[optind++]);
	read_options(argc, argv, given);
	if (optind < argc)
		usage_error("too many command-line arguments (quote a connection string as a whole)");

	for (size_t i = 0; i < lengthof(all_options); i++)
	{
		if (given[i] && !(all_options[i].commands & 1 << options.command))
			usage_error("command \"%s\" has no option --%s", command_names[options.command],
						all_options[i].name);
	}
	if (!options.source || !options.target)
		usage_error("both --source and --target must be given");
	if (options.all_databases && options.name)
		usage_error("options --name and --all-databases cannot be used together");
	if (options.exclude_database.head && !options.all_databases)
		usage_error("option --exclude-database needs --all-databases");
	if (options.keep_fence && options.lift_fence)
		usage_error("options --keep-fence and --lift-fence cannot be used together");
}
