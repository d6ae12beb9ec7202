/*
 * readiness.c
 *	  Whether the application can be moved from one server to the other now.
 *
 * The source has no extension, so the checks that both directions need are
 * plain SQL.  Towards the target, syncpool.check_switchover() adds its own.
 */
#include "postgres_fe.h"

#include "fence.h"
#include "migrate.h"
#include "replication.h"

/* What the switchover itself sees to, or is checked here. */
#define HANDLED \
	"{lag,unlogged,large_objects,sequence,matview,read_only,way_back,unpublished,unsubscribed," \
	"not_ready,disabled}"

#define MIGRATE_AGAIN "Run \"pg_syncpool migrate\" again."

static void
check_stream(Server *from, Server *to, bool forward, SyncpoolFindings *findings)
{
	if (!holds(from,
			   "SELECT wal_status <> 'lost' FROM pg_replication_slots"
			   " WHERE slot_name = %s AND database = current_database()",
			   literal(from->publication)))
		add_finding(
			findings, true,
			forward ? "Run \"pg_syncpool finish\", and migrate to a new database." :
					  "Only \"switchover --reverse\" keeps a way back.",
			"the %s is not being kept up to date: replication slot \"%s\" is missing or lost",
			to->db.label, from->publication);
	else if (!subscription_enabled(to))
		add_finding(findings, true,
					forward ? MIGRATE_AGAIN : "Run \"pg_syncpool switchover\" again.",
					"subscription \"%s\" on the %s is not enabled", to->subscription, to->db.label);
}

/* On the way back, a table that is not published is copied whole instead. */
static void
check_tables(Server *to, bool forward, const Tables *tables, SyncpoolFindings *findings)
{
	PGresult *subscribed = subscription_list_tables(to);
	const char *example = NULL;
	int count = 0;

	for (const Table *table = tables->items; table < tables->items + tables->count; table++)
	{
		int row = find_row(subscribed, table->name);

		if (table->published ?
				row >= 0 && is_true(subscribed, row, 1) && members_include(to, table) :
				table->obstacle || !forward)
			continue;
		if (count++ == 0)
			example = table->label;
	}
	PQclear(subscribed);
	if (count > 0)
		add_finding(findings, true,
					forward ?
						MIGRATE_AGAIN :
						"Take it out of the publication on the target, and it is copied whole.",
					"table \"%s\"%s not been synced to the %s", example,
					count > 1 ? psprintf(" and %d more have", count - 1) : " has", to->db.label);
}

static void
ask_extension(Server *source, Server *target, SyncpoolFindings *findings)
{
	PGresult *result =
		query(target,
			  "SELECT severity = 'error', concat(relid::text || ': ', problem), hint,"
			  " code = 'unwritable' AND relid IS NOT NULL, relid,"
			  " code = 'schema' AND problem ~ ' is missing on the subscriber$'"
			  " FROM syncpool.check_switchover(%s, skip => '" HANDLED "')",
			  literal(target->subscription));

	for (int row = 0; row < PQntuples(result); row++)
	{
		bool is_error = is_true(result, row, 0);
		const char *hint = pg_strdup(PQgetvalue(result, row, 2));

		/* The move loses nothing if the table is no better off on the source. */
		if (is_true(result, row, 3) && table_refuses_changes(source, PQgetvalue(result, row, 4)))
			is_error = false;

		/* A missing trigger, index or policy is no accident only in a schema of the user's. */
		if (is_true(result, row, 5) && !target->state.own_schema)
		{
			is_error = true;
			hint = "Run \"pg_syncpool migrate\" again to create it, or with --no-schema to do "
				   "without.";
		}
		add_finding(findings, is_error, hint, "%s", PQgetvalue(result, row, 1));
	}
	PQclear(result);
}

/* Sessions that could write here.  Autovacuum has no role, and WAL senders only read. */
#define OTHER_SESSIONS \
	"pg_stat_activity a JOIN pg_roles r ON r.oid = a.usesysid" \
	" AND a.datname = current_database() AND a.pid <> pg_backend_pid()" \
	" AND a.backend_type IS DISTINCT FROM 'autovacuum worker'" \
	" AND a.pid NOT IN (SELECT pid FROM pg_stat_replication)"

/* Reports what would keep us from fencing the database, and whom the fence would not stop. */
void
readiness_check_fence(Server *server, SyncpoolFindings *findings, bool is_error)
{
	const char *label = server->db.label;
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
	if (!server->superuser &&
		!syncpool_version_has(server->db.version, SYNCPOOL_WAL_SENDERS_UNLIMITED))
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

void
readiness_check(Server *from, Server *to, bool forward, const Tables *tables,
				SyncpoolFindings *findings)
{
	if (forward && to->state.phase == PHASE_COPYING)
		add_finding(findings, true, MIGRATE_AGAIN, "migrate has not run to its end");
	else
		check_stream(from, to, forward, findings);
	if (findings->errors > 0)
		return;

	if (!to->state.fenced || !fence_stands(to))
		add_finding(findings, true,
					forward ? MIGRATE_AGAIN :
							  "If nothing has written there, set its connection limit to 0 again.",
					"the %s has been opened to the application, and may have writes of its own",
					to->db.label);
	check_tables(to, forward, tables, findings);
	if (!forward || findings->errors == 0)
		tables_check_counterparts(from, to, findings);
	if (forward && findings->errors == 0)
		ask_extension(from, to, findings);

	readiness_check_fence(from, findings, true);
	add_findings(findings, true, "Disable it: its apply worker cannot be kept out.",
				 query(from,
					   "SELECT format('subscription \"%%s\" writes to the %s', subname)"
					   " FROM pg_subscription WHERE subenabled AND subdbid = " THIS_DATABASE
					   " AND subname <> %s",
					   from->db.label, literal(from->subscription)));
}

/* What --reverse needs: "from" is going to subscribe to "to". */
void
readiness_check_way_back(Server *from, Server *to, SyncpoolFindings *findings)
{
	char *role = ask(from, "SELECT quote_ident(current_user)");
	int errors = findings->errors;

	if (!holds(to, "SELECT current_setting('wal_level') = 'logical'"))
		add_finding(findings, true, "Set wal_level = logical there, and restart the server.",
					"--reverse cannot work with wal_level \"%s\" on the %s",
					ask(to, "SHOW wal_level"), to->db.label);
	if (slots_free(to) < 2)
		add_finding(findings, true, "Raise max_replication_slots there, and restart the server.",
					"--reverse needs two free replication slots on the %s", to->db.label);
	if (holds(from, "SELECT current_setting('max_logical_replication_workers')::int <= count(*)"
					" FROM pg_stat_subscription WHERE pid IS NOT NULL"))
		add_finding(findings, true,
					"Raise max_logical_replication_workers there, and restart the server.",
					"--reverse needs a free apply worker on the %s", from->db.label);

	if (!from->superuser && from->db.version < 160000)
		add_finding(findings, true, "Connect as one, or do without --reverse.",
					"--reverse needs a superuser on the %s: before PostgreSQL 16 no other role "
					"can create a subscription",
					from->db.label);
	else if (!from->superuser)
		add_findings(findings, true, "Run that there.",
					 query(from,
						   "SELECT format('--reverse needs GRANT %%s TO %%s on the %s', what, %s)"
						   " FROM (VALUES ('pg_create_subscription',"
						   "  pg_has_role('pg_create_subscription', 'USAGE')),"
						   " ('SET ON PARAMETER session_replication_role',"
						   "  has_parameter_privilege('session_replication_role', 'SET')))"
						   " needed (what, granted) WHERE NOT granted",
						   from->db.label, literal(role)));

	if (!from->superuser)
		add_findings(findings, true, "Connect as a superuser, or do without --reverse.",
					 query(from,
						   "SELECT format('--reverse could not write to table \"%%s\", which"
						   " forces row-level security', " RELATION_LABEL ") FROM " USER_RELATIONS
						   " JOIN pg_roles r ON r.oid = relowner AND NOT rolbypassrls"
						   " WHERE relrowsecurity AND relforcerowsecurity"));

	if (findings->errors == errors)
		subscription_check_route(from, to, findings);
}
