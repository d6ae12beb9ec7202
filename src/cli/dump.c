/*
 * dump.c
 *	  Running pg_dump and pg_restore.
 *
 * pg_restore only prints the script, and we run it, so that it commits together
 * with our state and no process of a killed command goes on writing.
 *
 * pg_dump's locks keep the definitions still while it reads them.  If the source has
 * no room for so many, proxy.c leaves them out, and we take the dump only if the
 * catalogs are the same afterwards as before.
 */
#include "postgres_fe.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/hashfn.h"

#include "dump.h"

#define MAX_FIXED_ARGUMENTS 10

/* How long pg_dump waits for a lock: at first, and at its last try. */
#define FIRST_PATIENCE_MS 100
#define LAST_PATIENCE_MS 3200

/* pg_restore --verbose puts this before each entry, with its ID. */
#define ENTRY_MARK "-- TOC entry "

/* A run of pg_dump. */
typedef struct Attempt
{
	const char *pg_dump;   /* NULL if there is none */
	SyncpoolResult *facts; /* program/dump_options.sql */
	char *version;		   /* of the catalogs, if it takes no locks */
	FILE *archive;		   /* NULL if it has not begun */
} Attempt;

/* A child process, and a pipe that it closes as it ends. */
typedef struct Child
{
	pid_t pid;
	int output;
} Child;

static Attempt current;
static Child child;
static pid_t proxy;
static pid_t command; /* the parent of these */

static void
end_children(void)
{
	if (child.pid > 0 && getpid() == command)
		kill(child.pid, SIGTERM);
	if (proxy > 0 && getpid() == command)
		kill(proxy, SIGTERM);
}

/* It has no name, so nothing is left behind however we end. */
static FILE *
anonymous_file(void)
{
	FILE *file = tmpfile();

	if (!file)
		fail("could not create a temporary file: %m");
	return file;
}

/* Starts a program with this standard input and output, if any. */
static void
start_program(const char *const *argv, FILE *input, FILE *output, bool quiet)
{
	int ends[2];

	if (command == 0)
		atexit(end_children);
	command = getpid();
	fflush(NULL);
	if (pipe(ends) < 0 || (child.pid = fork()) < 0)
		fail("could not start \"%s\": %m", argv[0]);
	if (child.pid == 0)
	{
		if (input &&
			(dup2(fileno(input), STDIN_FILENO) < 0 || lseek(STDIN_FILENO, 0, SEEK_SET) < 0))
			_exit(EXIT_FAILURE);
		if (dup2(output ? fileno(output) : ends[1], STDOUT_FILENO) < 0)
			_exit(EXIT_FAILURE);
		if (quiet && dup2(open(DEVNULL, O_WRONLY), STDERR_FILENO) < 0)
			_exit(EXIT_FAILURE);

		/* These are meant for a server, not for the proxy. */
		for (PQconninfoOption *option = PQconninfoParse("", NULL); option->keyword; option++)
		{
			if (option->envvar)
				unsetenv(option->envvar);
		}
		close(ends[0]);
		execvp(argv[0], unconstify(char **, (const char **) argv));
		_exit(EXIT_FAILURE);
	}
	close(ends[1]);
	child.output = ends[0];
}

/*
 * Waits for that program, and returns its output unless it goes to a file.  NULL if
 * it failed; it has then said why, if it exists and is not to be quiet.
 */
static char *
await_program(void)
{
	StringInfoData text;
	int status;

	initStringInfo(&text);
	for (;;)
	{
		struct pollfd pipe_end = {.fd = child.output, .events = POLLIN};
		char buffer[65536];
		ssize_t length;

		check_interrupts();
		if (poll(&pipe_end, 1, 100) <= 0)
			continue;
		if ((length = read(child.output, buffer, sizeof(buffer))) < 0)
			fail("could not read from a child process: %m");
		if (length == 0)
			break;
		appendBinaryStringInfo(&text, buffer, length);
	}
	close(child.output);
	if (waitpid(child.pid, &status, 0) < 0)
		fail("could not wait for a child process: %m");
	child.pid = 0;
	check_interrupts();
	return status == 0 ? text.data : NULL;
}

static char *
run_program(const char *const *argv, FILE *input, bool quiet)
{
	start_program(argv, input, NULL, quiet);
	return await_program();
}

/*
 * pg_dump reads no server that is newer than itself.  Before 15 it leaves out the owner
 * and the privileges that schema "public" used to begin with, and no target has.
 */
static int
oldest_pg_dump(const Server *source)
{
	return Max(source->db.version, SYNCPOOL_OLDEST_SUBSCRIBER) / 10000;
}

/* Nor does it write for a server that is older than itself. */
static bool
is_suitable(const char *path, const Server *source, const Server *target)
{
	const char *argv[] = {path, "--version", NULL};
	char *output = run_program(argv, NULL, false);
	char *number = output ? strchr(output, ')') : NULL;
	int major = number ? atoi(number + 1) : 0;

	return major >= oldest_pg_dump(source) && major <= target->db.version / 10000;
}

/* Looks beside this program, on the PATH, and where Debian's and the RPM packages put it. */
static char *
find_pg_dump(const Server *source, const Server *target)
{
	char *path;

	if (options.pg_dump)
		return is_suitable(options.pg_dump, source, target) ? options.pg_dump : NULL;
	if (is_suitable(path = psprintf("%s/pg_dump", options.bindir), source, target) ||
		is_suitable(path = "pg_dump", source, target))
		return path;
	for (int major = target->db.version / 10000; major >= oldest_pg_dump(source); major--)
	{
		if (is_suitable(path = psprintf("/usr/lib/postgresql/%d/bin/pg_dump", major), source,
						target) ||
			is_suitable(path = psprintf("/usr/pgsql-%d/bin/pg_dump", major), source, target))
			return path;
	}
	return NULL;
}

/* Reads the list of pg_restore --list --verbose.  Returns the entries by ID, up to *max_id. */
static Entry **
read_contents(Dump *dump, char *list, long *max_id)
{
	static const char depends[] = ";\tdepends on:";
	size_t lines = 1;
	Entry **by_id;
	char **dependencies;
	long *ids;

	for (const char *c = list; *c; c++)
		lines += *c == '\n';
	dump->entries = pg_malloc0(lines * sizeof(Entry));
	dependencies = pg_malloc0(lines * sizeof(char *));
	ids = pg_malloc(lines * sizeof(long));

	*max_id = 0;
	for (char *line = strtok(list, "\n"); line; line = strtok(NULL, "\n"))
	{
		Entry *entry = &dump->entries[dump->count];
		char *rest;

		if (dump->count > 0 && strncmp(line, depends, strlen(depends)) == 0)
			dependencies[dump->count - 1] = line + strlen(depends);
		if (line[0] == ';')
			continue;

		/* "216; 1259 16386 TABLE public orders shop" */
		ids[dump->count] = strtol(line, &rest, 10);
		if (ids[dump->count] <= 0 || *rest++ != ';')
			fail("could not understand this line from pg_restore: %s", line);
		snprintf(entry->key, sizeof(entry->key), "%016llx",
				 (unsigned long long) hash_bytes_extended((unsigned char *) rest, strlen(rest), 0));
		entry->catalog = (Oid) strtoul(rest, &rest, 10);
		entry->oid = (Oid) strtoul(rest, &rest, 10);
		entry->description = rest + 1;
		*max_id = Max(*max_id, ids[dump->count]);
		dump->count++;
	}

	by_id = pg_malloc0((*max_id + 1) * sizeof(Entry *));
	for (int i = 0; i < dump->count; i++)
		by_id[ids[i]] = &dump->entries[i];
	for (int i = 0; i < dump->count; i++)
	{
		char *rest = dependencies[i] ? dependencies[i] : "";
		Entry **next = pg_malloc0((strlen(rest) / 2 + 1) * sizeof(Entry *));

		dump->entries[i].dependencies = next;
		while (*rest == ' ')
		{
			long id = strtol(rest + 1, &rest, 10);

			if (id > 0 && id <= *max_id && by_id[id])
				*next++ = by_id[id];
		}
	}
	return by_id;
}

bool
entry_depends_on(const Entry *entry, size_t flag)
{
	for (Entry **other = entry->dependencies; *other; other++)
	{
		if (*(const bool *) ((const char *) *other + flag))
			return true;
	}
	return false;
}

static bool
begins_with(const char *text, const char *start)
{
	return strncmp(text, start, strlen(start)) == 0;
}

/*
 * What follows the string or quoted name that begins here, or else this character.
 * pg_dump doubles a quote and never escapes it, and quotes every name that has a "$".
 */
static char *
skip_token(char *text)
{
	size_t length = 1;

	if (*text == '$')
		length += strspn(text + 1, "_Xabcdefghijklmnopqrstuvwxyz");
	if (*text == '$' && text[length] == '$')
		length++;
	else if (*text != '\'' && *text != '"')
		return text + 1;

	for (char *end = text + length; (end = strchr(end, *text)) != NULL; end++)
	{
		if (strncmp(end, text, length) == 0)
			return end + length;
	}
	fail("could not understand the script from pg_restore: a quotation has no end");
}

/* Passes on all in the entry's SQL that may be a name: each word, and each quoted identifier. */
void
entry_visit_names(const Entry *entry, void (*visit)(void *, const char *), void *arg)
{
	char *next = unconstify(char *, entry->sql);
	StringInfoData name;

	/* A string constant can have names too, as one of type aclitem does. */
	initStringInfo(&name);
	for (const char *c = entry->sql; *c; c++)
	{
		if (isalnum((unsigned char) *c) || *c == '_' || IS_HIGHBIT_SET(*c))
			appendStringInfoChar(&name, *c);
		else if (name.len > 0)
		{
			visit(arg, name.data);
			resetStringInfo(&name);
		}
	}

	while (*next)
	{
		const char *start = next;

		next = skip_token(next);
		if (*start != '"')
			continue;

		/* A doubled quote stands for itself. */
		appendBinaryStringInfo(&name, start + 1, next - start - (*next == '"' ? 1 : 2));
		if (*next != '"')
		{
			visit(arg, name.data);
			resetStringInfo(&name);
		}
	}
	pfree(name.data);
}

static void
blank_out(char *start, const char *end)
{
	memset(start, ' ', end - start);
}

/*
 * Recent minor releases keep a version of each column among its options.  A
 * pg_dump that was released before them takes it for the user's, and writes
 * "ALTER TABLE ONLY t ALTER COLUMN c SET (pg_attver=123);", which no server accepts.
 */
static void
remove_column_version(char *line, char *option)
{
	char *end = option + strcspn(option, ",)");

	if (strncmp(option - 2, ", ", 2) == 0)
		blank_out(option - 2, end);
	else if (begins_with(end, ", "))
		blank_out(option, end + 2);
	else if (begins_with(end, ");\n"))
		blank_out(line, end + 2);
}

/*
 * The server prints the cast that it has added to an IN list of varchar.  Reading that, it
 * would cast each element instead.  A constraint or an index would then not match the same
 * one of a table that is attached later.  Without the cast, it adds it as before.
 */
static void
remove_list_cast(char *list)
{
	char *next = strchr(list, '[') + 1;

	for (; *next == '\''; next += strlen(", "))
	{
		while (*next == '\'')
			next = skip_token(next);
		if (!begins_with(next, "::character varying"))
			return;
		next += strlen("::character varying");
		if (begins_with(next, "])::\"text\"[])"))
			blank_out(next + strlen("])"), next + strlen("])::\"text\"[]"));
		if (!begins_with(next, ", "))
			return;
	}
}

/* The end of a line of SQL, which a quotation can continue. */
static char *
read_line(char *line)
{
	char *next = line;

	while (*next && *next != '\n')
	{
		if (*next == 'p' && begins_with(next, "pg_attver="))
			remove_column_version(line, next);
		if (*next == ':' && (begins_with(next, "::\"text\" = ANY ((ARRAY[") ||
							 begins_with(next, "::\"text\" <> ALL ((ARRAY[")))
			remove_list_cast(next);
		next = skip_token(next);
	}
	return next;
}

/* Cuts the script of pg_restore --verbose into the entries' parts. */
static void
split_script(Dump *dump, char *script, Entry **by_id, long max_id)
{
	static const char *const setters[] = {"SET default_tablespace = ",
										  "SET default_table_access_method = "};
	const char *settings[] = {"RESET default_tablespace;", "RESET default_table_access_method;"};
	char *end;

	dump->header = script;
	for (char *line = script; *line; line = end + (*end != '\0'))
	{
		/* The latter are for psql. */
		bool is_sql = !begins_with(line, "--") && *line != '\\';
		long id = begins_with(line, ENTRY_MARK) ? strtol(line + strlen(ENTRY_MARK), NULL, 10) : 0;

		end = is_sql ? read_line(line) : line + strcspn(line, "\n");
		for (size_t i = 0; i < lengthof(setters); i++)
		{
			if (!begins_with(line, setters[i]))
				continue;
			settings[i] = pnstrdup(line, end - line);
			is_sql = false;
		}
		if (!is_sql)
			blank_out(line, end);
		if (id == 0)
			continue;

		if (id < 0 || id > max_id || !by_id[id])
			fail("could not understand the script from pg_restore: entry %ld is not listed", id);
		*line = '\0';
		by_id[id]->sql = end;
		memcpy(by_id[id]->settings, settings, sizeof(settings));
	}
}

/* Runs pg_restore once for the list and once for the script, however many parts we restore. */
static Dump *
read_archive(const char *pg_dump, FILE *archive, bool no_tablespaces)
{
	const char *slash = strrchr(pg_dump, '/');
	const char *argv[] = {psprintf("%.*spg_restore", slash ? (int) (slash + 1 - pg_dump) : 0,
								   pg_dump),
						  "--verbose", "--list", no_tablespaces ? "--no-tablespaces" : NULL, NULL};
	Dump *dump = pg_malloc0(sizeof(Dump));
	char *list = run_program(argv, archive, false);
	char *script;
	Entry **by_id;
	long max_id;

	argv[2] = "--file=-";
	if (!list || (script = run_program(argv, archive, true)) == NULL)
		fail("could not run \"%s\"", argv[0]);
	by_id = read_contents(dump, list, &max_id);
	split_script(dump, script, by_id, max_id);
	return dump;
}

char *
catalog_version(Server *server)
{
	return syncpool_get(fetch(server, "catalog_version"), 0, "version");
}

static void
begin_attempt(Server *source, Server *target, int patience)
{
	SyncpoolResult *facts = fetch(source, "program/dump_options");
	const char **argv = pg_malloc0((MAX_FIXED_ARGUMENTS + facts->count) * sizeof(char *));
	bool may_lock = syncpool_get_bool(facts, 0, "may_lock");
	bool quiet = patience < LAST_PATIENCE_MS;
	const char *host;
	int count = 2;

	current.facts = facts;
	current.version = may_lock ? NULL : catalog_version(source);
	current.archive = anonymous_file();
	proxy = proxy_start(source, target,
						may_lock ? NULL : psprintf("SET lock_timeout = %d", patience), quiet,
						&host);

	argv[0] = current.pg_dump;
	argv[count++] = "--schema-only";
	argv[count++] = "--format=custom";
	argv[count++] = "--no-subscriptions";
	argv[count++] = "--quote-all-identifiers";
	argv[count++] = psprintf("--lock-wait-timeout=%d", patience);
	argv[count++] = psprintf("--dbname=host=%s user=proxy dbname=source", host);
	for (int row = 0; row < facts->count; row++)
		argv[count++] = syncpool_get_or_null(facts, row, "option");

	argv[1] = "--port=" CppAsString2(PROXY_SCOUT_PORT);
	(void) run_program(argv, NULL, true);
	argv[1] = "--port=" CppAsString2(PROXY_PORT);
	start_program(argv, NULL, current.archive, quiet);
}

/* Waits for pg_dump, and returns the dump, or NULL if it has failed or cannot be trusted. */
static Dump *
end_attempt(Server *source, bool *overtaken)
{
	bool success = await_program() != NULL;
	Dump *dump = NULL;

	kill(proxy, SIGTERM);
	waitpid(proxy, NULL, 0);
	proxy = 0;
	stop_point("dumped");
	*overtaken = current.version && strcmp(current.version, catalog_version(source)) != 0;
	if (success && !*overtaken)
		dump = read_archive(current.pg_dump, current.archive,
							syncpool_get_bool(current.facts, 0, "no_tablespaces"));
	fclose(current.archive);
	current.archive = NULL;
	return dump;
}

/* Returns whether it had to wait. */
static bool
await_unlocked(Server *source)
{
	SyncpoolResult *locked;
	int waits = 0;

	while ((locked = fetch(source, "program/locked_tables"))->count > 0)
	{
		if (waits++ % 100 == 0)
			pg_log_info("waiting to dump the schema, as %s", syncpool_get(locked, 0, "blocker"));
		syncpool_result_free(locked);
		pause_ms(100);
	}
	return waits > 0;
}

/* Starts pg_dump, so that it runs beside whatever we do until dump_take(). */
void
dump_begin(Server *source, Server *target)
{
	if ((current.pg_dump = find_pg_dump(source, target)) != NULL)
		begin_attempt(source, target, FIRST_PATIENCE_MS);
}

/*
 * Dumps the source's schema, or reports why it cannot and returns NULL.
 *
 * pg_dump keeps each table locked while it waits for the next, which would hold up the
 * application or end its deployment in a deadlock.  So it gives up early, and starts
 * again when nothing is locked.  A dropped table fails it too.
 */
Dump *
dump_take(Server *source, Server *target, SyncpoolFindings *findings)
{
	int patience = FIRST_PATIENCE_MS;
	bool overtaken;
	Dump *dump;

	if (!current.archive)
		dump_begin(source, target);
	if (!current.pg_dump)
	{
		add_finding(findings, true, "Install one, or name it with --pg-dump.",
					"could not find a pg_dump of a version from %d to %d", oldest_pg_dump(source),
					target->db.version / 10000);
		return NULL;
	}
	while ((dump = end_attempt(source, &overtaken)) == NULL &&
		   (await_unlocked(source) || (patience *= 2) <= LAST_PATIENCE_MS))
		begin_attempt(source, target, patience);

	if (!dump && overtaken)
		add_finding(findings, true, "Run the same command again when no deployment is running.",
					"the source's schema keeps changing while it is dumped");
	else if (!dump)
		add_finding(findings, true, "Its own message is above.", "\"%s\" could not dump the schema",
					current.pg_dump);
	return dump;
}
