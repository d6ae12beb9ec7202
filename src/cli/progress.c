/*
 * progress.c
 *	  Waiting for the sync, and showing how far it is.
 */
#include "postgres_fe.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include "migrate.h"

#define SECONDS_BETWEEN_LINES 5

/* Errors that do not pass within this many seconds end the command, though not the sync. */
#define ERROR_PATIENCE 10

/* Like "[####....] 21.3%, 640 of 3000 tables ready, 4 MB of 20 MB, 3 MB/s, 00:00:06 left". */
char *
progress_line(Server *target, bool with_bar)
{
	SyncpoolResult *progress = fetch(target, "program/progress");

	if (progress->count == 0)
		return NULL;
	return psprintf("%s%s", with_bar ? syncpool_get(progress, 0, "bar") : "",
					syncpool_get(progress, 0, "line"));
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
		SyncpoolResult *errors;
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

		errors = fetch(target, "program/sync_errors");
		checked_at = now();
		bad_checks = errors->count > 0 ? bad_checks + 1 : 0;
		if (bad_checks < ERROR_PATIENCE / 2)
		{
			syncpool_result_free(errors);
			continue;
		}
		on_failure(NULL);
		if (on_terminal)
			end_line();
		for (int row = 0; row < errors->count; row++)
			add_finding(
				&findings, true,
				"The target keeps trying.  Remove the cause, and run the same command again.", "%s",
				syncpool_get(errors, row, "problem"));
		print_findings(&findings);
		give_up(EXIT_FAILURE);
	}
	show(target, on_terminal);
	on_failure(NULL);
	if (on_terminal)
		end_line();
}
