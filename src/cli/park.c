/*
 * park.c
 *	  What a server does without while it follows the other.
 *
 * A NOT VALID constraint would reject old rows: a table's in the copy, and a
 * domain's also in any later update of such a row.  A trigger that is enabled for
 * replication has had its effect on the sender, and must not have it again.
 * From 16 on, changes are applied as each table's owner, whom forced row security
 * or a privilege that it has given up would stop.
 *
 * We keep no list of these.  Only what both servers have alike is parked, and it
 * comes back as the server in use has it by then.
 */
#include "postgres_fe.h"

#include "replication.h"

static bool
is_chosen(const SyncpoolResult *objects, int row, Parked which)
{
	return syncpool_get_or_null(objects, row, "park") &&
		   (which &
			(syncpool_get_bool(objects, row, "for_copy") ? PARKED_FOR_COPY : PARKED_FOR_STREAM));
}

static int
find(const SyncpoolResult *objects, int row, const char *column, const SyncpoolResult *others)
{
	return syncpool_find_row(others, "key", syncpool_get(objects, row, column));
}

/* Joins a column of the rows that are marked, parents first or last. */
static char *
statements(const SyncpoolResult *objects, const bool *marked, const char *column,
		   bool parents_first)
{
	char *sql = "";
	bool deeper = true;

	for (int depth = 0; deeper; depth++)
	{
		StringInfoData level;

		deeper = false;
		initStringInfo(&level);
		for (int row = 0; row < objects->count; row++)
		{
			int64 own = marked[row] ? syncpool_get_int(objects, row, "depth") : -1;

			if (own == depth)
				appendStringInfo(&level, "%s;", syncpool_get(objects, row, column));
			deeper |= own > depth;
		}
		sql = parents_first ? psprintf("%s%s", sql, level.data) : psprintf("%s%s", level.data, sql);
	}
	return sql;
}

/* Marks those of "ours" that are to be parked and that "theirs" has too. */
static bool *
mark_shared(const SyncpoolResult *ours, const SyncpoolResult *theirs, Parked which)
{
	bool *marked = pg_malloc0(ours->count + 1);

	for (int row = 0; row < ours->count; row++)
	{
		int other = is_chosen(ours, row, which) ? find(ours, row, "key", theirs) : -1;

		marked[row] = other >= 0 && is_chosen(theirs, other, which);
	}
	return marked;
}

void
park(Server *from, Server *to, Parked which)
{
	SyncpoolResult *ours = fetch(to, "program/parkable");
	char *sql = statements(ours, mark_shared(ours, ours, which), "park", true);

	if (sql[0])
		run(to, "%s",
			statements(ours, mark_shared(ours, fetch(from, "program/parkable"), which), "park",
					   true));
}

/*
 * The statements that give "to" what "from" has and it does without.  If names is
 * given, adds each of those objects to it as KIND:OBJECT.
 */
char *
unpark_sql(Server *from, Server *to, Parked which, SimpleStringList *names)
{
	SyncpoolResult *theirs = fetch(from, "program/parkable");
	SyncpoolResult *ours = NULL;
	bool *marked = pg_malloc0(theirs->count + 1);

	for (int row = 0; row < theirs->count; row++)
	{
		if (!is_chosen(theirs, row, which))
			continue;
		if (!ours)
			ours = fetch(to, "program/parkable");
		marked[row] = find(theirs, row, "key", ours) < 0 && find(theirs, row, "anchor", ours) >= 0;
		if (marked[row] && names)
			simple_string_list_append(names, psprintf("%s:%s", syncpool_get(theirs, row, "kind"),
													  syncpool_get(theirs, row, "object")));
	}
	return statements(theirs, marked, "put_back", false);
}

/*
 * Drops the NOT VALID constraints of tables and domains in the caller's
 * transaction, and returns the statements that put them back before it commits.
 */
char *
park_constraints_briefly(Server *server)
{
	SyncpoolResult *ours = fetch(server, "program/parkable");
	bool *marked = mark_shared(ours, ours, PARKED_ALL);

	run(server, "%s", statements(ours, marked, "park", true));
	return statements(ours, marked, "put_back", false);
}
