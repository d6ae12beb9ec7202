/*
 * fence.c
 *	  Keeping the application out of a database.
 *
 * The fence is a connection limit of 0, which no setting of a session or a role
 * can override, followed by the end of the sessions that exist.  The limit does
 * not apply to superusers and background workers, so the database also becomes
 * read-only by default.  Both are in the catalog, and survive a crash.
 *
 * Nor does the limit apply to WAL senders.  That keeps replication going, and
 * lets a role that is no superuser back in, since a WAL sender accepts SQL.
 */
#include "postgres_fe.h"

#include "cli.h"

/* Sessions that could write here.  Autovacuum has no role, and WAL senders only read. */
#define OTHER_SESSIONS \
	"pg_stat_activity a JOIN pg_roles r ON r.oid = a.usesysid" \
	" AND a.datname = current_database() AND a.pid <> pg_backend_pid()" \
	" AND a.backend_type IS DISTINCT FROM 'autovacuum worker'" \
	" AND a.pid NOT IN (SELECT pid FROM pg_stat_replication)"

/* A process holds this lock from before it reads the limit until pg_stat_activity shows it. */
#define STARTING_SESSIONS \
	"pg_locks WHERE locktype = 'object' AND classid = 'pg_database'::regclass" \
	" AND objid = " THIS_DATABASE " AND mode = 'RowExclusiveLock' AND pid IS NOT NULL"

/* The minor releases of February 2025 exempted WAL senders from the limit. */
static bool
admits_wal_senders(int version)
{
	static const int first[] = {140016, 150011, 160007, 170003};
	size_t major = version / 10000 - 14;

	return major >= lengthof(first) || version >= first[major];
}

/* Reports what would keep us from fencing the database, and whom the fence would not stop. */
void
fence_check(Server *server, Findings *findings, bool is_error)
{
	const char *label = server->label;
	char *role = ask(server, "SELECT quote_ident(current_user)");
	char *owner = ask(server, "SELECT datdba::regrole FROM pg_database"
							  " WHERE datname = current_database()"
							  " AND NOT pg_has_role(datdba, 'USAGE')");
	char *superusers = ask(server,
						   "SELECT string_agg(DISTINCT r.rolname, ', ') FROM " OTHER_SESSIONS
						   " WHERE r.rolsuper AND a.application_name !~ '^(pg_)?syncpool'"
						   " AND coalesce(a.backend_type = 'client backend', true)");

	if (owner)
		add_finding(findings, is_error,
					psprintf("Run ALTER DATABASE %s OWNER TO %s there, or GRANT %s TO %s.",
							 identifier(server->dbname), role, owner, role),
					"role %s cannot stop writes on the %s, as it does not own the database", role,
					label);
	if (!server->superuser && !admits_wal_senders(server->version))
		add_finding(findings, is_error, "Install the latest minor release, or use a superuser.",
					"on this minor release, stopping writes on the %s would lock role %s out too",
					label, role);
	if (superusers && server->superuser)
		add_finding(findings, false,
					"Their sessions are ended and new ones are read-only by default, but they "
					"can override that.  An application should use an ordinary role.",
					"superusers are connected to the %s, and cannot be kept out of it: %s", label,
					superusers);
	if (server->superuser)
		return;

	add_findings(findings, is_error, "Close that session before the switchover.",
				 query(server,
					   "SELECT format('role %%s cannot end the session of superuser %%I on the %s"
					   " (process %%s)', %s, r.rolname, a.pid) FROM " OTHER_SESSIONS
					   " WHERE r.rolsuper",
					   label, literal(role)));
	add_findings(findings, is_error, psprintf("Run GRANT pg_signal_backend TO %s there.", role),
				 query(server,
					   "SELECT DISTINCT format('role %%s cannot end the sessions of role %%I on the"
					   " %s', %s, r.rolname) FROM " OTHER_SESSIONS " WHERE NOT r.rolsuper"
					   " AND NOT pg_has_role(r.oid, 'USAGE')"
					   " AND NOT pg_has_role('pg_signal_backend', 'USAGE')",
					   label, literal(role)));
}

/* Asks the catalog, not our state. */
bool
fence_stands(Server *server)
{
	return holds(server,
				 "SELECT datconnlimit = 0 FROM pg_database WHERE datname = current_database()");
}

/* Keeps new sessions out.  If the fence stands already, what is saved stays. */
void
fence_raise(Server *server)
{
	char *database = identifier(server->dbname);

	if (!server->state.open_limit)
	{
		PGresult *open = query(server,
							   "SELECT datconnlimit, (SELECT split_part(setting, '=', 2)"
							   "  FROM pg_db_role_setting, unnest(setconfig) setting"
							   "  WHERE setdatabase = d.oid AND setrole = 0"
							   "  AND starts_with(setting, 'default_transaction_read_only='))"
							   " FROM pg_database d WHERE datname = current_database()");

		server->state.open_limit = field(open, 0, 0);
		server->state.open_read_only = field(open, 0, 1);
		PQclear(open);
	}
	run(server,
		"BEGIN; ALTER DATABASE %s CONNECTION LIMIT 0;"
		"ALTER DATABASE %s SET default_transaction_read_only = on",
		database, database);
	state_save(server);
	run(server, "COMMIT");
}

/* Saves the state too.  The caller begins and commits the transaction. */
void
fence_lift(Server *server)
{
	State *state = &server->state;

	if (state->open_limit)
		run(server,
			"ALTER DATABASE %s CONNECTION LIMIT %d;"
			"ALTER DATABASE %s SET default_transaction_read_only = %s",
			identifier(server->dbname), atoi(state->open_limit), identifier(server->dbname),
			state->open_read_only ? literal(state->open_read_only) : "DEFAULT");
	state->open_limit = NULL;
	state->open_read_only = NULL;
	state_save(server);
}

/* Ends every session that began before this call, and waits until they are gone. */
void
fence_end_sessions(Server *server, bool superusers_too)
{
	char *starting = ask(server, "SELECT array_agg(virtualtransaction) FROM " STARTING_SESSIONS);
	char *ended;

	while (starting &&
		   holds(server, "SELECT true FROM " STARTING_SESSIONS " AND virtualtransaction = ANY (%s)",
				 literal(starting)))
		pause_ms(1);

	ended = ask(server,
				"WITH sessions AS MATERIALIZED (SELECT a.pid FROM " OTHER_SESSIONS
				" WHERE NOT r.rolsuper OR %s)"
				" SELECT array_agg(pid) FROM sessions WHERE pg_terminate_backend(pid) IS NOT NULL",
				superusers_too ? "true" : "false");
	while (ended &&
		   holds(server, "SELECT true FROM pg_stat_activity WHERE pid = ANY (%s)", literal(ended)))
		pause_ms(1);
}

/*
 * Opens the server whose turn it is, if a command that failed or was killed
 * before its commit point left it fenced.  Needs the lock on both servers.
 */
void
fence_recover(Server *server)
{
	if (!server->state.open_limit)
		return;
	run(server, "BEGIN");
	fence_lift(server);
	run(server, "COMMIT");
	pg_log_info("an earlier command had left writes stopped; the %s takes them again",
				server->label);
}
