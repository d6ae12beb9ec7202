/*
 * stop_point.c
 *	  Named places at which a test can pause or fail a process.
 *
 * A test arms a point by creating syncpool_stop/<point> in the data directory,
 * holding an action and, optionally, a table's name.  Files need no reload and
 * outlast a crash.  A second line counts how often the point has been cleared,
 * so that a waiter is released even if it never sees the file missing.
 */
#include "postgres.h"

#include "base/stop_point.h"
#include "compat.h"

#ifdef SYNCPOOL_STOP_POINTS

#include <fcntl.h>
#include <unistd.h>

#include "nodes/pg_list.h"
#include "utils/memutils.h"

#include "base/wait.h"

typedef struct Armed
{
	char path[MAXPGPATH];
	char action[2 * NAMEDATALEN];
	long cleared;
} Armed;

static List *scope = NIL;

static bool
in_scope(const char *table)
{
	foreach_ptr(char, name, scope)
	{
		if (strcmp(name, table) == 0)
			return true;
	}
	return false;
}

/* Has a test armed the point for this table or, given NULL, for one in scope?  Fills *armed. */
static bool
is_armed(const char *name, const char *table, Armed *armed)
{
	int fd;
	ssize_t length;
	char *line_end;
	char *only;

	snprintf(armed->path, sizeof(armed->path), "syncpool_stop/%s", name);
	fd = open(armed->path, O_RDONLY);
	if (fd < 0)
		return false;
	length = read(fd, armed->action, sizeof(armed->action) - 1);
	close(fd);
	armed->action[Max(length, 0)] = '\0';
	line_end = armed->action + strcspn(armed->action, "\n");
	armed->cleared = strtol(line_end, NULL, 10);
	*line_end = '\0';

	only = strchr(armed->action, ' ');
	if (only == NULL)
		return true;
	*only++ = '\0';
	return table ? strcmp(table, only) == 0 : in_scope(only);
}

void
syncpool_stop_point(const char *name, const char *table)
{
	Armed armed;
	bool once;
	long cleared;

	if (!is_armed(name, table, &armed) || strcmp(armed.action, "off") == 0)
		return;

	/* Of several processes, the one that removes the file fails. */
	once = strcmp(armed.action, "error") == 0 || strcmp(armed.action, "fatal") == 0;
	if (once && unlink(armed.path) != 0)
		return;

	elog(LOG, "syncpool stop point \"%s\" reached", name);
	if (strcmp(armed.action, "fatal") == 0)
		elog(FATAL, "terminated at stop point \"%s\"", name);
	if (strcmp(armed.action, "wait") != 0)
		elog(ERROR, "failed at stop point \"%s\"", name);

	cleared = armed.cleared;
	while (strcmp(armed.action, "wait") == 0)
	{
		syncpool_sleep(SYNCPOOL_WAIT_STOP_POINT, 5);
		if (!is_armed(name, table, &armed) || armed.cleared != cleared)
			return;
	}

	/* The test has replaced the wait with a failure. */
	syncpool_stop_point(name, table);
}

void
syncpool_stop_scope(const char *table)
{
	MemoryContext caller = MemoryContextSwitchTo(TopMemoryContext);

	if (table)
		scope = lappend(scope, pstrdup(table));
	else
	{
		list_free_deep(scope);
		scope = NIL;
	}
	MemoryContextSwitchTo(caller);
}

bool
syncpool_stop_guard(const char *name)
{
	Armed armed;

	return !is_armed(name, NULL, &armed) || strcmp(armed.action, "off") != 0;
}

#endif /* SYNCPOOL_STOP_POINTS */
