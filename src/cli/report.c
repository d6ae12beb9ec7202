/*
 * report.c
 *	  Findings, and the ways in which a command ends early: an error, a signal
 *	  or its deadline.
 */
#include "postgres_fe.h"

#include <signal.h>
#include <time.h>

#include "cli.h"

SimpleStringList all_databases;
int exit_status = EXIT_SUCCESS;

static volatile sig_atomic_t interrupted = false;
static void (*undo_hook)(void);
static bool may_refuse = true;

static double deadline; /* 0 for none */
static const char *deadline_activity;

static void
handle_signal(int signo)
{
	interrupted = true;
}

void
catch_signals(void)
{
	pqsignal(SIGINT, handle_signal);
	pqsignal(SIGTERM, handle_signal);
	pqsignal(SIGHUP, handle_signal);
	pqsignal(SIGPIPE, SIG_IGN);
}

/* Sets the function that give_up() calls first, or none.  It may itself give up. */
void
on_failure(void (*undo)(void))
{
	undo_hook = undo;
}

/* From here on the source is not as it was, so no exit status may say that it is. */
void
forbid_refusal(void)
{
	may_refuse = false;
}

void
give_up(int status)
{
	void (*undo)(void) = undo_hook;

	undo_hook = NULL;
	interrupted = false;
	deadline = 0;
	if (undo)
		undo();
	exit(may_refuse ? status : EXIT_FAILURE);
}

/* Seconds since some fixed moment. */
double
now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec + time.tv_nsec / 1e9;
}

/* Gives all waits from now on this long together; 0 removes the limit. */
void
set_deadline(int ms, const char *activity)
{
	deadline = ms > 0 ? now() + ms / 1000.0 : 0;
	deadline_activity = activity;
}

/* Completes "timed out while ...". */
void
set_activity(const char *activity)
{
	deadline_activity = activity;
}

/* Every wait calls this at least ten times a second. */
void
check_interrupts(void)
{
	if (interrupted)
		stop_with_hint(EXIT_FAILURE, "Run the same command again to go on.", "interrupted");
	if (deadline > 0 && now() > deadline)
		refuse("Remove the cause or raise --timeout, and try again.", "timed out while %s",
			   deadline_activity);
}

void
pause_ms(int ms)
{
	for (; ms > 0; ms -= 100)
	{
		pg_usleep(Min(ms, 100) * 1000L);
		check_interrupts();
	}
}

/* In a build for the tests, suspends the process if SYNCPOOL_STOP_AT names this point. */
void
stop_point(const char *name)
{
#ifdef SYNCPOOL_STOP_POINTS
	const char *wanted = getenv("SYNCPOOL_STOP_AT");

	if (wanted && strcmp(wanted, name) == 0)
	{
		unsetenv("SYNCPOOL_STOP_AT");
		pg_log_info("stop point \"%s\" reached", name);
		raise(SIGSTOP);
	}
#endif
}

void
add_finding(SyncpoolFindings *findings, bool is_error, const char *hint, const char *format, ...)
{
	StringInfoData problem;

	initStringInfo(&problem);
	for (int needed = 1; needed > 0;)
	{
		va_list args;

		enlargeStringInfo(&problem, needed);
		va_start(args, format);
		needed = appendStringInfoVA(&problem, format, args);
		va_end(args);
	}
	syncpool_add_finding(findings, is_error ? SYNCPOOL_ERROR : SYNCPOOL_WARNING, NULL, problem.data,
						 hint);
}

/* Warnings, then errors.  Neighbors that have the same hint share it. */
void
print_findings(const SyncpoolFindings *findings)
{
	for (int errors = 0; errors <= 1; errors++)
	{
		enum pg_log_level level = errors ? PG_LOG_ERROR : PG_LOG_WARNING;

		for (int i = 0; i < findings->count; i++)
		{
			const SyncpoolFinding *finding = &findings->items[i];
			const SyncpoolFinding *next = i + 1 < findings->count ? finding + 1 : NULL;

			if ((finding->severity == SYNCPOOL_ERROR) != errors)
				continue;
			pg_log_generic(level, PG_LOG_PRIMARY, "%s", finding->problem);
			if (!next || next->severity != finding->severity ||
				strcmp(next->hint, finding->hint) != 0)
				pg_log_generic(level, PG_LOG_HINT, "%s", finding->hint);
		}
	}
}
