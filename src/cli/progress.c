/*
 * progress.c
 *	  Waiting for the sync, and showing how far it is.
 */
#include "postgres_fe.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include "migrate.h"

#define BAR_WIDTH 20
#define SECONDS_BETWEEN_LINES 5

/* Errors that do not pass within this many seconds end the command, though not the sync. */
#define ERROR_PATIENCE 10

/* Like "[####....] 21.3%, 640 of 3000 tables ready, 4 MB of 20 MB, 3 MB/s, 00:00:06 left". */
char *
progress_line(Server *target, bool with_bar)
{
	return ask(
		target,
		"SELECT CASE WHEN %s THEN format('[%%s] ',"
		"  rpad(repeat('#', floor(coalesce(percent, 0) * %d / 100)::int), %d, '.')) ELSE '' END"
		" || concat_ws(', ', percent || '%%',"
		"  format('%%s of %%s tables ready', tables_ready, tables_total),"
		"  nullif(tables_failing, 0) || ' failing',"
		"  pg_size_pretty(bytes_copied) || ' of ' || pg_size_pretty(bytes_total),"
		"  pg_size_pretty(bytes_per_second) || '/s', date_trunc('second', eta) || ' left',"
		"  'waiting for ' || translate(waiting_for, E'\\n', ' '))"
		" FROM syncpool.progress WHERE subname = %s",
		with_bar ? "true" : "false", BAR_WIDTH, BAR_WIDTH, literal(target->subscription));
}

static void
show(Server *target, bool on_terminal)
{
	char *line = progress_line(target, on_terminal);
	struct winsize size;

	if (!line)
		fail("subscription \"%s\" was dropped", target->subscription);
	if (!on_terminal)
		pg_log_info("%s", line);
	else if (ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 1)
		fprintf(stderr, "\r%.*s\033[K", size.ws_col - 1, line);
	else
		fprintf(stderr, "\r%s\033[K", line);
	pfree(line);
}

static void
end_line(void)
{
	fputc('\n', stderr);
}

/* The errors that keep the sync from its end, once nothing else is left to do. */
static PGresult *
list_errors(Server *target)
{
	char *name = literal(target->subscription);

	return query(
		target,
		"SELECT format('table %%s: %%s', relid, last_error) FROM syncpool.tables"
		" WHERE subname = %s AND state = 'failing' AND (SELECT tables_ready + tables_failing"
		"  = tables_total FROM syncpool.progress WHERE subname = %s)"
		" UNION ALL SELECT coalesce('replication: ' || last_error, 'the subscription is '"
		"  || health) FROM syncpool.get_status(%s)"
		" WHERE last_error IS NOT NULL OR health IN ('disabled', 'unreachable')",
		name, name, name);
}

/* Returns when every table is ready. */
void
progress_follow(Server *source, Server *target)
{
	bool on_terminal = isatty(STDERR_FILENO);
	double shown_at = now();
	double checked_at = now();
	int bad_checks = 0;

	if (on_terminal)
		on_failure(end_line);
	while (!holds(target, "SELECT syncpool.wait(%s, '500ms')", literal(target->subscription)))
	{
		PGresult *errors;
		SyncpoolFindings findings = {0};

		/* Our lock there is gone if the connection is. */
		run(source, "SELECT");
		if (on_terminal || now() - shown_at >= SECONDS_BETWEEN_LINES)
		{
			show(target, on_terminal);
			shown_at = now();
		}
		if (now() - checked_at < 2)
			continue;

		errors = list_errors(target);
		checked_at = now();
		bad_checks = PQntuples(errors) > 0 ? bad_checks + 1 : 0;
		if (bad_checks < ERROR_PATIENCE / 2)
		{
			PQclear(errors);
			continue;
		}
		on_failure(NULL);
		if (on_terminal)
			end_line();
		add_findings(&findings, true,
					 "The target keeps trying.  Remove the cause, and run the same command again.",
					 errors);
		print_findings(&findings);
		give_up(EXIT_FAILURE);
	}
	show(target, on_terminal);
	on_failure(NULL);
	if (on_terminal)
		end_line();
}
