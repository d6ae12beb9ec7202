/*
 * readiness.c
 *	  Whether the application can be moved from one server to the other now.
 *
 * The source has no extension, so the checks that both directions need are
 * plain SQL.  Towards the target, syncpool.check_switchover() adds its own.
 */
#include "postgres_fe.h"

#include "cli.h"

/* What the switchover itself sees to, or is checked here. */
#define HANDLED \
	"{lag,unlogged,large_objects,sequence,matview,read_only,way_back,unpublished,unsubscribed," \
	"not_ready,disabled}"

#define MIGRATE_AGAIN "Run \"pg_syncpool migrate\" again."

static void
check_stream(Server *from, Server *to, bool forward, Findings *findings)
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
			to->label, from->publication);
	else if (!subscription_enabled(to))
		add_finding(findings, true,
					forward ? MIGRATE_AGAIN : "Run \"pg_syncpool switchover\" again.",
					"subscription \"%s\" on the %s is not enabled", to->subscription, to->label);
}

/* On the way back, a table that is not published is copied whole instead. */
static void
check_tables(Server *to, bool forward, const Tables *tables, Findings *findings)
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
					count > 1 ? psprintf(" and %d more have", count - 1) : " has", to->label);
}

static void
ask_extension(Server *source, Server *target, Findings *findings)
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

void
readiness_check(Server *from, Server *to, bool forward, const Tables *tables, Findings *findings)
{
	if (forward && !to->state.complete)
		add_finding(findings, true, MIGRATE_AGAIN, "migrate has not run to its end");
	else
		check_stream(from, to, forward, findings);
	if (findings->errors > 0)
		return;

	if (!to->state.open_limit || !fence_stands(to))
		add_finding(findings, true,
					forward ? MIGRATE_AGAIN :
							  "If nothing has written there, set its connection limit to 0 again.",
					"the %s has been opened to the application, and may have writes of its own",
					to->label);
	check_tables(to, forward, tables, findings);
	if (!forward || findings->errors == 0)
		tables_check_counterparts(from, to, findings);
	if (forward && findings->errors == 0)
		ask_extension(from, to, findings);

	fence_check(from, findings, true);
	add_findings(findings, true, "Disable it: its apply worker cannot be kept out.",
				 query(from,
					   "SELECT format('subscription \"%%s\" writes to the %s', subname)"
					   " FROM pg_subscription WHERE subenabled AND subdbid = " THIS_DATABASE
					   " AND subname <> %s",
					   from->label, literal(from->subscription)));
}

/* What --reverse needs: "from" is going to subscribe to "to". */
void
readiness_check_way_back(Server *from, Server *to, Findings *findings)
{
	char *role = ask(from, "SELECT quote_ident(current_user)");
	int errors = findings->errors;

	if (!holds(to, "SELECT current_setting('wal_level') = 'logical'"))
		add_finding(findings, true, "Set wal_level = logical there, and restart the server.",
					"--reverse cannot work with wal_level \"%s\" on the %s",
					ask(to, "SHOW wal_level"), to->label);
	if (slots_free(to) < 2)
		add_finding(findings, true, "Raise max_replication_slots there, and restart the server.",
					"--reverse needs two free replication slots on the %s", to->label);
	if (holds(from, "SELECT current_setting('max_logical_replication_workers')::int <= count(*)"
					" FROM pg_stat_subscription WHERE pid IS NOT NULL"))
		add_finding(findings, true,
					"Raise max_logical_replication_workers there, and restart the server.",
					"--reverse needs a free apply worker on the %s", from->label);

	if (!from->superuser && from->version < 160000)
		add_finding(findings, true, "Connect as one, or do without --reverse.",
					"--reverse needs a superuser on the %s: before PostgreSQL 16 no other role "
					"can create a subscription",
					from->label);
	else if (!from->superuser)
		add_findings(findings, true, "Run that there.",
					 query(from,
						   "SELECT format('--reverse needs GRANT %%s TO %%s on the %s', what, %s)"
						   " FROM (VALUES ('pg_create_subscription',"
						   "  pg_has_role('pg_create_subscription', 'USAGE')),"
						   " ('SET ON PARAMETER session_replication_role',"
						   "  has_parameter_privilege('session_replication_role', 'SET')))"
						   " needed (what, granted) WHERE NOT granted",
						   from->label, literal(role)));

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
