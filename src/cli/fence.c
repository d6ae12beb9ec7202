/*
 * fence.c
 *	  Keeping the application out of a database.
 *
 * The fence is a connection limit of 0, which no setting of a session or a role
 * can override, followed by the end of the sessions that exist.  For those that
 * the limit lets in, the database also becomes read-only by default, and the
 * triggers of guard.c are armed.  All three survive a crash.
 *
 * The limit does not apply to WAL senders.  That keeps replication going, and
 * lets a role that is no superuser back in, since a WAL sender accepts SQL.
 */
#include "postgres_fe.h"

#include "fence.h"

/* Asks the catalog, not our state. */
bool
fence_stands(Server *server)
{
	return holds(server, "SELECT datconnlimit = 0 FROM pg_database WHERE datname = %s",
				 literal(server->dbname));
}

static char *
access_sql(const Server *server, int limit, const char *read_only, const char *guards)
{
	char *database = identifier(server->dbname);

	return psprintf("ALTER DATABASE %s CONNECTION LIMIT %d;"
					"ALTER DATABASE %s SET default_transaction_read_only = %s;"
					"DO $$BEGIN IF to_regclass('" OWN_SCHEMA
					".armed') IS NOT NULL THEN %s; END IF; END$$;",
					database, limit, database, read_only ? literal(read_only) : "DEFAULT", guards);
}

/* Sets open_limit and open_read_only in a state to what this server has without its fence. */
void
fence_read_open(Server *server, State *state)
{
	SyncpoolResult *open = server->state.fenced ? NULL : fetch(server, "program/fence_state");

	state->open_limit = open ? (int) syncpool_get_int(open, 0, "connection_limit") :
							   server->state.open_limit;
	state->open_read_only = open ? syncpool_get_or_null(open, 0, "read_only") :
								   server->state.open_read_only;
}

/* Notes in the state what to go back to, unless the fence stands already. */
char *
fence_raise_sql(Server *server)
{
	fence_read_open(server, &server->state);
	server->state.fenced = true;
	return access_sql(server, 0, "on", "COMMENT ON TABLE " OWN_SCHEMA ".written IS 'armed'");
}

char *
fence_lift_sql(Server *server)
{
	State *state = &server->state;
	char *sql = state->fenced ? access_sql(server, state->open_limit, state->open_read_only,
										   "COMMENT ON TABLE " OWN_SCHEMA
										   ".written IS NULL; DELETE FROM " OWN_SCHEMA ".written") :
								"";

	state->fenced = state->guarded = false;
	state->open_limit = state->timeline = 0;
	state->open_read_only = state->stopped_by = state->verified = state->counters = NULL;
	state->objects = state->leader = state->late = NULL;
	return sql;
}

/* Ends every session that began before this call, and waits until they are gone. */
void
fence_end_sessions(Server *server, bool superusers_too)
{
	char *sql = sql_of(server, "program/sessions_to_end", "superusers_too",
					   superusers_too ? "true" : "false", "spare_pid",
					   psprintf("%d", server->spare_pid));
	SyncpoolResult *sessions = select_rows(server, "%s", sql);
	char *starting = syncpool_get_or_null(sessions, 0, "starting");
	char *pids;

	while (starting && holds(server, "SELECT starting && %s FROM (%s) s", literal(starting), sql))
		pause_ms(1);
	if (starting)
		sessions = select_rows(server, "%s", sql);
	if ((pids = syncpool_get_or_null(sessions, 0, "pids")) == NULL)
		return;

	run(server, "SELECT pg_terminate_backend(unnest(%s::int[]))", literal(pids));
	while (holds(server, "SELECT true FROM pg_stat_activity WHERE pid = ANY (%s)", literal(pids)))
		pause_ms(1);
}
