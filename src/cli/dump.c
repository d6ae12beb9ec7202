/*
 * dump.c
 *	  Running pg_dump and pg_restore.
 *
 * pg_restore only prints the script, and we run it, so that it commits together
 * with our state and no process of a killed command goes on writing.
 */
#include "postgres_fe.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

#include "migrate.h"

struct Dump
{
	char *pg_restore;
	FILE *archive; /* has no name, so nothing is left behind however we end */
};

static pid_t child;

static void
end_child(void)
{
	if (child > 0)
		kill(child, SIGTERM);
}

static FILE *
anonymous_file(void)
{
	FILE *file = tmpfile();

	if (!file)
		fail("could not create a temporary file: %m");
	return file;
}

/*
 * Runs a program with this standard input, if any.  Its output goes to the file,
 * or else is returned.  NULL if it failed; it has then said why, if it exists.
 */
static char *
run_program(const char *const *argv, FILE *input, FILE *output, const char *password)
{
	static bool registered = false;
	StringInfoData text;
	int ends[2];
	int status;

	if (!registered)
		atexit(end_child);
	registered = true;
	fflush(NULL);
	if (pipe(ends) < 0 || (child = fork()) < 0)
		fail("could not start \"%s\": %m", argv[0]);
	if (child == 0)
	{
		if (input &&
			(dup2(fileno(input), STDIN_FILENO) < 0 || lseek(STDIN_FILENO, 0, SEEK_SET) < 0))
			_exit(EXIT_FAILURE);
		if (dup2(output ? fileno(output) : ends[1], STDOUT_FILENO) < 0)
			_exit(EXIT_FAILURE);
		if (password && password[0])
			setenv("PGPASSWORD", password, true);
		close(ends[0]);
		execvp(argv[0], unconstify(char **, (const char **) argv));
		_exit(EXIT_FAILURE);
	}
	close(ends[1]);

	initStringInfo(&text);
	for (;;)
	{
		struct pollfd pipe_end = {.fd = ends[0], .events = POLLIN};
		char buffer[65536];
		ssize_t length;

		check_interrupts();
		if (poll(&pipe_end, 1, 100) <= 0)
			continue;
		if ((length = read(ends[0], buffer, sizeof(buffer))) < 0)
			fail("could not read from \"%s\": %m", argv[0]);
		if (length == 0)
			break;
		appendBinaryStringInfo(&text, buffer, length);
	}
	close(ends[0]);
	if (waitpid(child, &status, 0) < 0)
		fail("could not wait for \"%s\": %m", argv[0]);
	child = 0;
	check_interrupts();
	return status == 0 ? text.data : NULL;
}

/* pg_dump reads no server that is newer than itself, and writes for none that is older. */
static bool
is_suitable(const char *path, const Server *source, const Server *target)
{
	const char *argv[] = {path, "--version", NULL};
	char *output = run_program(argv, NULL, NULL, NULL);
	char *number = output ? strchr(output, ')') : NULL;
	int major = number ? atoi(number + 1) : 0;

	return major >= source->db.version / 10000 && major <= target->db.version / 10000;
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
	for (int major = target->db.version / 10000; major >= source->db.version / 10000; major--)
	{
		if (is_suitable(path = psprintf("/usr/lib/postgresql/%d/bin/pg_dump", major), source,
						target) ||
			is_suitable(path = psprintf("/usr/pgsql-%d/bin/pg_dump", major), source, target))
			return path;
	}
	return NULL;
}

/* Dumps the source's schema, or reports why it cannot and returns NULL. */
Dump *
dump_take(Server *source, Server *target, SyncpoolFindings *findings)
{
	char *pg_dump = find_pg_dump(source, target);
	const char *argv[] = {pg_dump,
						  "--schema-only",
						  "--format=custom",
						  "--no-subscriptions",
						  "--quote-all-identifiers",
						  "--no-password",
						  psprintf("--encoding=%s",
								   PQparameterStatus(source->conn, "server_encoding")),
						  psprintf("--dbname=%s", conninfo_for_program(source)),
						  NULL};
	const char *slash = pg_dump ? strrchr(pg_dump, '/') : NULL;
	Dump *dump;

	if (!pg_dump)
	{
		add_finding(findings, true, "Install one, or name it with --pg-dump.",
					"could not find a pg_dump of a version from %d to %d",
					source->db.version / 10000, target->db.version / 10000);
		return NULL;
	}

	dump = pg_malloc(sizeof(Dump));
	dump->pg_restore = psprintf("%.*spg_restore", slash ? (int) (slash + 1 - pg_dump) : 0, pg_dump);
	dump->archive = anonymous_file();
	if (run_program(argv, NULL, dump->archive, PQpass(source->conn)))
		return dump;
	add_finding(findings, true, "Its own message is above.", "\"%s\" could not dump the schema",
				pg_dump);
	return NULL;
}

static char *
run_pg_restore(const Dump *dump, const char *option, const char *other_option)
{
	const char *argv[] = {dump->pg_restore, option, other_option, NULL};
	char *output = run_program(argv, dump->archive, NULL, NULL);

	if (!output)
		fail("could not run \"%s\"", dump->pg_restore);
	return output;
}

/* The table of contents, with each entry's dependencies. */
char *
dump_list(const Dump *dump)
{
	return run_pg_restore(dump, "--list", "--verbose");
}

static void
blank_out(char *start, const char *end)
{
	memset(start, ' ', end - start);
}

/* The script begins and ends with a command for psql, each with the same random key. */
static void
remove_psql_commands(char *script)
{
	char *first = strstr(script, "\n\\restrict ");
	char *end = first ? strchr(first + 1, '\n') : NULL;
	char *last;
	char *text;

	if (!end)
		return;
	text = psprintf("\n\\un%.*s", (int) (end - first - 2), first + 2);
	last = strstr(end, text);
	if (last)
		blank_out(last + 1, last + strlen(text));
	blank_out(first + 1, end);
}

/*
 * Recent minor releases keep a version of each column among its options.  A
 * pg_dump that was released before them takes it for the user's, and writes
 * "ALTER TABLE ONLY t ALTER COLUMN c SET (pg_attver=123);", which no server accepts.
 */
static void
remove_column_versions(char *script)
{
	static const char option[] = "pg_attver=";

	for (char *found = script; (found = strstr(found, option)) != NULL; found++)
	{
		char *end = found + strlen(option);
		char *line = found;

		end += strspn(end, "0123456789");
		while (line > script && line[-1] != '\n')
			line--;
		if (strncmp(line, "ALTER TABLE ONLY ", 17) != 0 &&
			strncmp(line, "ALTER FOREIGN TABLE ", 20) != 0)
			continue;
		if (strncmp(found - 2, ", ", 2) == 0)
			blank_out(found - 2, end);
		else if (strncmp(end, ", ", 2) == 0)
			blank_out(found, end + 2);
		else if (strncmp(end, ");\n", 3) == 0)
			blank_out(line, end + 2);
	}
}

/* The SQL for the entries whose IDs are on the lines of this list, in that order. */
char *
dump_script(const Dump *dump, const char *list)
{
	FILE *file = anonymous_file();
	char *script;

	if (fputs(list, file) < 0 || fseek(file, 0, SEEK_SET) != 0)
		fail("could not write to a temporary file: %m");
	script = run_pg_restore(dump, "--file=-", psprintf("--use-list=/dev/fd/%d", fileno(file)));
	fclose(file);
	remove_psql_commands(script);
	remove_column_versions(script);
	return script;
}
