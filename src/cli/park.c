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
 * A valid constraint can reject a row too.  A domain that is NOT NULL holds the nulls
 * that an outer join has made.  And a CHECK may depend on the time, the session, other
 * tables or a function that has been replaced.  The sender has judged the row already.
 *
 * Only what both servers have alike is parked, and it comes back as the server in use
 * has it by then.  In case that one is lost, we and the replay of schema changes
 * also note what we park.
 */
#include "postgres_fe.h"

#include "common/tokens.h"

#include "replication.h"

/*
 * What "server" has that "to" could do without.  A domain that is NOT NULL only in a
 * schema of the user's own must not become so on the source.
 */
static SyncpoolResult *
list_parkable(Server *server, const Server *to)
{
	bool not_null = to->superuser && (server == to || !server->state.own_schema);

	return fetch(server, "program/parkable", "not_null", not_null ? "true" : "false", "anchors",
				 server == to ? "true" : "false");
}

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

typedef enum Action
{
	PARK,
	PUT_BACK,
	TRY_TO_PUT_BACK /* leaves out what names a column, function or role that is missing */
} Action;

static const char *
statement(const SyncpoolResult *objects, int row, Action action)
{
	const char *sql = syncpool_get(objects, row, action == PARK ? "park" : "put_back");

	return action != TRY_TO_PUT_BACK ?
			   sql :
			   psprintf("DO %s",
						literal(psprintf("BEGIN EXECUTE %s; EXCEPTION WHEN invalid_schema_name OR"
										 " syntax_error_or_access_rule_violation OR data_exception"
										 " THEN END",
										 literal(sql))));
}

/* For the rows that are marked.  Parents are parked first, and put back last. */
static char *
statements(const SyncpoolResult *objects, const bool *marked, Action action)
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
				appendStringInfo(&level, "%s;", statement(objects, row, action));
			deeper |= own > depth;
		}
		sql = action == PARK ? psprintf("%s%s", sql, level.data) :
							   psprintf("%s%s", level.data, sql);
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

/* Creates the functions that park CHECK constraints, if need be.  It takes a superuser. */
void
park_install(Server *server)
{
	own_schema_create(server);
	if (!holds(server, "SELECT to_regclass('" OWN_SCHEMA ".checks') IS NOT NULL"))
		run(server, "%s", sql_of(server, "program/park_checks"));
}

static void
park_checks(Server *from, Server *to)
{
	SyncpoolResult *ours = fetch(to, "program/varying_checks");
	SyncpoolResult *theirs = ours->count > 0 ? fetch(from, "program/varying_checks") : NULL;
	StringInfoData oids;

	initStringInfo(&oids);
	for (int row = 0; row < ours->count; row++)
	{
		int other = find(ours, row, "key", theirs);

		if (other >= 0 && !syncpool_get_bool(ours, row, "is_parked") &&
			syncpool_deparsed_equal(syncpool_get(theirs, other, "definition"), from->db.version,
									syncpool_get(ours, row, "definition"), to->db.version))
			appendStringInfo(&oids, ",%s", syncpool_get(ours, row, "oid"));
	}
	if (oids.len == 0)
		return;
	park_install(to);
	run(to, "SELECT " OWN_SCHEMA ".park_checks('{%s}', true)", oids.data + 1);
}

/* The part of unpark_sql() that needs no other server. */
char *
unpark_checks_sql(Server *server, SimpleStringList *names)
{
	SyncpoolResult *parked = fetch(server, "program/parked_checks");

	for (int row = 0; names && row < parked->count; row++)
		simple_string_list_append(names, syncpool_get(parked, row, "name"));
	return parked->count == 0 ? "" :
								psprintf("SELECT " OWN_SCHEMA ".park_checks('{%s}', false);",
										 join_column(parked, "oid", ","));
}

/* One transaction, in which the statements come first: ours could fire what they park. */
static void
note_parked(const char *sql, const SyncpoolResult *theirs, Server *to, Parked which)
{
	run_beside_stream(to, "%s; %s; %s; SELECT " OWN_SCHEMA ".note_parked(%s, %s, false)", sql,
					  own_schema_sql(to), sql_of(to, "program/note_parked"),
					  literal(syncpool_result_json(theirs)),
					  which & PARKED_FOR_COPY ? "true" : "false");
}

/* What the replay of schema changes needs to park, and to note that.  It takes a superuser. */
char *
park_replay_sql(Server *server)
{
	return psprintf("%s; CREATE VIEW " OWN_SCHEMA ".parkable AS %s",
					sql_of(server, "program/note_parked"),
					sql_of(server, "program/parkable", "not_null", "false", "anchors", "false"));
}

static bool
marks_trigger(const SyncpoolResult *objects, const bool *marked)
{
	for (int row = 0; row < objects->count; row++)
	{
		if (marked[row] && strcmp(syncpool_get(objects, row, "kind"), "trigger") == 0)
			return true;
	}
	return false;
}

void
park(Server *from, Server *to, Parked which)
{
	SyncpoolResult *ours = list_parkable(to, to);

	if (statements(ours, mark_shared(ours, ours, which), PARK)[0])
	{
		SyncpoolResult *theirs = list_parkable(from, to);
		bool *marked = mark_shared(ours, theirs, which);
		char *sql = statements(ours, marked, PARK);

		/* Until now a trigger may have written to any table. */
		if (to->state.verified && marks_trigger(ours, marked))
		{
			to->state.verified = NULL;
			sql = psprintf("%s %s", sql, state_sql(to));
		}
		note_parked(sql, theirs, to, which);
	}
	if (to->superuser)
		park_checks(from, to);
}

/* The statements that give "to" those of "theirs" that it lacks, which are added to any names. */
static char *
put_back_sql(const SyncpoolResult *theirs, Server *to, Parked which, Action action,
			 SimpleStringList *names)
{
	SyncpoolResult *ours = NULL;
	bool *marked = pg_malloc0(theirs->count + 1);

	for (int row = 0; row < theirs->count; row++)
	{
		if (!is_chosen(theirs, row, which))
			continue;
		if (!ours)
			ours = list_parkable(to, to);
		marked[row] = find(theirs, row, "key", ours) < 0 && find(theirs, row, "anchor", ours) >= 0;
		if (marked[row] && names)
			simple_string_list_append(names, psprintf("%s:%s", syncpool_get(theirs, row, "kind"),
													  syncpool_get(theirs, row, "object")));
	}
	return statements(theirs, marked, action);
}

/*
 * The statements that give "to" what "from" has and it does without.  If names is
 * given, adds each of those objects to it as KIND:OBJECT.
 */
char *
unpark_sql(Server *from, Server *to, Parked which, SimpleStringList *names)
{
	bool for_good = which == PARKED_ALL && !names && fetch(to, "program/parked")->count > 0;

	return psprintf("%s%s%s", which & PARKED_FOR_STREAM ? unpark_checks_sql(to, names) : "",
					put_back_sql(list_parkable(from, to), to, which, TRY_TO_PUT_BACK, names),
					for_good ? "COMMENT ON SCHEMA " OWN_SCHEMA " IS NULL;" : "");
}

/* Without the other server, puts back what has been noted.  We show it, as a change may have undone
 * some. */
void
unpark_alone(Server *server)
{
	char *sql = put_back_sql(fetch(server, "program/parked"), server, PARKED_ALL, PUT_BACK, NULL);
	PGresult *result;

	if (!sql[0])
		return;
	pg_log_info("putting back what the %s has done without: %s", server->db.label, sql);
	if (failed(result = attempt(server, "%s", sql)))
	{
		pg_log_warning("could not put that back: %s", error_text(server, result));
		pg_log_warning_hint("Run those of the statements that still apply.");
	}
	PQclear(result);
}

/* Puts back what only a copy had to do without. */
void
unpark_after_copy(Server *from, Server *to)
{
	SyncpoolResult *theirs = list_parkable(from, to);
	char *sql = put_back_sql(theirs, to, PARKED_FOR_COPY, TRY_TO_PUT_BACK, NULL);

	if (!sql[0])
		return;
	note_parked(sql, theirs, to, PARKED_FOR_STREAM);
	park_checks(from, to);
}

/*
 * Parks all but CHECK constraints that are valid in the caller's transaction, and
 * returns the statements that put it back before that commits.
 */
char *
park_constraints_briefly(Server *server)
{
	SyncpoolResult *ours = list_parkable(server, server);
	bool *marked = mark_shared(ours, ours, PARKED_ALL);

	run(server, "%s", statements(ours, marked, PARK));
	return statements(ours, marked, PUT_BACK);
}
