/*
 * preflight.c
 *	  The command "check": all that migrate refuses or warns of.
 *
 * Nothing here leaves a change on either server.  The target may lack the extension, and
 * even the database, so this is all plain SQL.
 */
#include "postgres_fe.h"

#include "carry.h"
#include "migrate.h"
#include "replication.h"

static bool
is_first_run(const Server *target)
{
	return !has_state(target);
}

static void
check_states(Server *source, Server *target)
{
	if (source->state.phase > PHASE_RECORDED || has_state(target))
		state_require(source, target);
	if (has_the_turn(target, source))
		refuse("Go on with \"pg_syncpool rollback\" or \"pg_syncpool finish\".",
			   "the application has been switched to the target already");
	if (source->state.turn > 1 && !slot_exists(source))
		refuse("Run \"pg_syncpool finish\", drop the target database, and migrate again.",
			   "the target has had no changes since the rollback");
}

static void
check_server(Server *server, SyncpoolFindings *findings)
{
	const char *label = server->db.label;

	if (holds(server, "SELECT pg_is_in_recovery()"))
		add_finding(findings, true, "Connect to the primary.", "the %s is a standby", label);
	if (server->state.id || server->missing)
		return;
	add_findings(findings, true, "Choose another name with --name.",
				 query(server,
					   "SELECT format('the %s has a %%s named \"%%s\" already', kind, name) FROM ("
					   " SELECT 'publication', pubname FROM pg_publication WHERE pubname = %s"
					   " UNION ALL SELECT 'replication slot', slot_name FROM pg_replication_slots"
					   " WHERE slot_name = %s UNION ALL SELECT 'subscription', subname"
					   " FROM pg_subscription WHERE subname = %s AND subdbid = " THIS_DATABASE
					   ") taken (kind, name)",
					   label, literal(server->publication), literal(server->publication),
					   literal(server->subscription)));
	add_findings(
		findings, true, "Give its name with --name, or finish it first.",
		query(
			server,
			"SELECT format('the %s is part of another migration, with publication"
			" \"%%s\"', pubname) FROM pg_publication"
			" WHERE starts_with(obj_description(oid, 'pg_publication'), '{\"note\": \"Made by pg_syncpool')",
			label));
}

static void
check_source_capacity(Server *source, SyncpoolFindings *findings)
{
	char *problem;

	if (!holds(source, "SELECT current_setting('wal_level') = 'logical'"))
		add_finding(findings, true, "Set wal_level = logical there, and restart the server.",
					"wal_level on the source is \"%s\"", ask(source, "SHOW wal_level"));
	if (source->state.phase > PHASE_RECORDED && slot_exists(source))
		return;

	/* One of each for the subscription, and one for a pool worker. */
	if (slots_free(source) < 2)
		add_finding(findings, true, "Raise max_replication_slots there, and restart the server.",
					"the source has fewer than two free replication slots");
	if (holds(source, "SELECT current_setting('max_wal_senders')::int - count(*) < 2"
					  " FROM pg_stat_replication"))
		add_finding(findings, true, "Raise max_wal_senders there, and restart the server.",
					"the source has fewer than two free WAL senders");
	else if ((problem = replication_problem(source)) != NULL)
		add_finding(findings, true,
					psprintf("Run ALTER ROLE %s REPLICATION there, or grant it the role that "
							 "your provider has for this.",
							 ask(source, "SELECT quote_ident(session_user)")),
					"could not open a replication connection to the source: %s", problem);
}

static void
check_source_privileges(Server *source, SyncpoolFindings *findings)
{
	char *role = ask(source, "SELECT quote_ident(current_user)");

	if (source->superuser)
		return;
	if (!holds(source, "SELECT has_database_privilege(current_database(), 'CREATE')"))
		add_finding(findings, true,
					psprintf("Run GRANT CREATE ON DATABASE %s TO %s there.",
							 ask(source, "SELECT quote_ident(current_database())"), role),
					"role %s cannot create a publication on the source", role);
	add_findings(findings, true, "Run that on the source.  Only a table's owner can publish it.",
				 query(source,
					   "SELECT format('role %%I does not own %%s tables, among them \"%%s\", and"
					   " needs GRANT %%s TO %%1$I', current_user, count(*), min(" RELATION_LABEL
					   "),"
					   " relowner::regrole) FROM " USER_RELATIONS " WHERE relkind = 'r'"
					   " AND NOT pg_has_role(relowner, 'USAGE') AND NOT " IN_EXTENSION
					   " GROUP BY relowner"));
	add_findings(
		findings, true,
		psprintf("Grant it SELECT on that and USAGE on the schema, or run GRANT "
				 "pg_read_all_data TO %s.",
				 role),
		query(
			source,
			"SELECT format('role %%I cannot read \"%%s\" on the source', current_user, " RELATION_LABEL
			") FROM " USER_RELATIONS " WHERE relkind IN ('r', 'p', 'S')"
			" AND NOT (has_table_privilege(c.oid, 'SELECT')"
			"  AND has_schema_privilege(n.oid, 'USAGE')) AND (NOT " IN_EXTENSION
			"  OR c.oid IN (SELECT unnest(extconfig) FROM pg_extension)) ORDER BY 1"));
	add_findings(
		findings, true, psprintf("Run ALTER ROLE %s BYPASSRLS on the source.", role),
		query(source,
			  "SELECT format('row-level security hides rows of table \"%%s\"', " RELATION_LABEL
			  ") FROM " USER_RELATIONS
			  " WHERE relkind = 'r' AND row_security_active(c.oid) ORDER BY 1"));
	add_findings(
		findings, true, "Run that on the source, or grant SELECT on each.",
		query(source,
			  "SELECT format('role %%I cannot read %%s large objects, and needs GRANT %%s"
			  " TO %%1$I', current_user, count(*), lomowner::regrole)"
			  " FROM pg_largeobject_metadata WHERE NOT pg_has_role(lomowner, 'USAGE')"
			  " AND NOT EXISTS (SELECT FROM aclexplode(lomacl) WHERE privilege_type = 'SELECT'"
			  "  AND (grantee = 0 OR pg_has_role(grantee, 'USAGE'))) GROUP BY lomowner"));
	add_findings(findings, false, "Set them on the target with ALTER USER MAPPING.",
				 query(source,
					   "SELECT format('the options of the user mapping for %%s on server \"%%s\""
					   " cannot be read', usename, srvname) FROM pg_user_mappings"
					   " WHERE umoptions IS NULL"));
}

static void
check_source_contents(Server *source, const Tables *tables, SyncpoolFindings *findings)
{
	for (const Table *table = tables->items; table < tables->items + tables->count; table++)
	{
		if (table->obstacle && !table->published)
			add_finding(findings, false,
						"The switchover copies such a table whole, and again while writes are "
						"stopped if it has changed.",
						"table \"%s\" (%s) cannot be replicated: %s", table->label,
						ask(source, "SELECT pg_size_pretty(pg_table_size(%u))", table->oid),
						table->obstacle);
	}
	add_findings(findings, false,
				 "As after pg_dump, it gets only the rows that CREATE EXTENSION puts there.",
				 query(source,
					   "SELECT format('the rows of table \"%%s\" are not copied: it is"
					   " internal to an extension', " RELATION_LABEL ") FROM " USER_RELATIONS
					   " WHERE relkind = 'r' AND " IN_EXTENSION " AND c.oid NOT IN"
					   " (SELECT unnest(extconfig) FROM pg_extension) ORDER BY 1"));
	if (options.verify != VERIFY_NONE)
		add_findings(
			findings, false, "Only the access method \"heap\" can be verified.",
			query(source,
				  "SELECT format('table \"%%s\" is copied, but not verified', " RELATION_LABEL
				  ") FROM " USER_RELATIONS " WHERE " NOT_VERIFIABLE " ORDER BY 1"));
	add_findings(findings, false,
				 "Disable it before the switchover, and create it on the target afterwards.",
				 query(source,
					   "SELECT format('subscription \"%%s\" on the source is not copied', subname)"
					   " FROM pg_subscription WHERE subdbid = " THIS_DATABASE " AND subname <> %s",
					   literal(source->subscription)));
}

static void
check_target_extension(Server *target, SyncpoolFindings *findings)
{
	if (!holds(target, "SELECT true FROM pg_available_extensions WHERE name = 'pg_syncpool'"))
		add_finding(findings, true, "Install the package on the target's machine.",
					"extension pg_syncpool is not available on the target");
	else if (!holds(target, "SELECT true FROM pg_settings WHERE name = 'syncpool.max_workers'"))
		add_finding(findings, true,
					"Add it to shared_preload_libraries there, and restart the server.",
					"pg_syncpool is not loaded on the target");
	else if (holds(target, "SELECT current_setting('syncpool.max_workers')::int < %d",
				   options.jobs))
		add_finding(findings, false, "Raise syncpool.max_workers there, and restart the server.",
					"the target's pool has only %s workers",
					ask(target, "SHOW syncpool.max_workers"));
	if (!holds(target, "SELECT current_setting('wal_level') = 'logical'"))
		add_finding(findings, false,
					"For that, set wal_level = logical there, and restart the server.",
					"\"switchover --reverse\" will not work, as wal_level on the target is \"%s\"",
					ask(target, "SHOW wal_level"));
}

/* Reports the names in the source's result for which the target's query has no row. */
static void
require_names(Server *target, const char *kind, PGresult *needed, const char *present,
			  const char *hint, SyncpoolFindings *findings)
{
	add_findings(findings, true, hint,
				 query(target,
					   "SELECT format('%s \"%%s\" is not available on the target', name)"
					   " FROM unnest(%s) name WHERE name NOT IN (%s) ORDER BY 1",
					   kind, column_array(needed, 0), present));
	PQclear(needed);
}

/* As pg_upgrade does, this loads each library to see whether it can be loaded. */
static void
check_libraries(Server *source, Server *target, SyncpoolFindings *findings)
{
	PGresult *libraries =
		query(source,
			  "SELECT probin, string_agg(p.oid::regproc::text, ', ' ORDER BY p.oid)"
			  " FROM pg_proc p JOIN pg_language l ON l.oid = prolang AND lanname = 'c'"
			  " WHERE p.oid >= 16384 AND NOT EXISTS (SELECT FROM pg_depend"
			  "  WHERE classid = p.tableoid AND objid = p.oid AND deptype = 'e') GROUP BY 1");

	for (int row = 0; row < PQntuples(libraries); row++)
	{
		PGresult *result = attempt(target, "LOAD %s", literal(PQgetvalue(libraries, row, 0)));

		if (failed(result))
			add_finding(findings, true,
						"Install the library there, or drop the functions on the source.",
						"the target cannot load the library of function %s: %s",
						PQgetvalue(libraries, row, 1), error_text(target, result));
		PQclear(result);
	}
	PQclear(libraries);
}

/* What the schema refers to, and a dump does not bring along. */
static void
check_prerequisites(Server *source, Server *target, SyncpoolFindings *findings)
{
	require_names(target, "extension", query(source, "SELECT extname FROM pg_extension"),
				  "SELECT a.name FROM pg_available_extensions a",
				  "Install it on the target's machine, or drop it on the source.", findings);
	require_names(target, "tablespace",
				  query(source,
						"SELECT spcname FROM pg_tablespace WHERE oid IN (SELECT reltablespace"
						" FROM pg_class UNION SELECT dattablespace FROM pg_database"
						" WHERE datname = current_database() AND %s)",
						target->missing ? "true" : "false"),
				  "SELECT spcname FROM pg_tablespace", "Create it there.", findings);
	require_names(target, "collation",
				  query(source, "SELECT collname FROM pg_collation c WHERE collnamespace ="
								" 'pg_catalog'::regnamespace AND oid IN (SELECT refobjid"
								" FROM pg_depend WHERE refclassid = 'pg_collation'::regclass)"),
				  "SELECT collname FROM pg_collation",
				  "Install the locale there, and run pg_import_system_collations('pg_catalog') in "
				  "the target database.",
				  findings);
	check_libraries(source, target, findings);
}

/* Rows that are there already would be doubled by the sync, or deleted by the switchover. */
static void
check_target_is_empty(Server *target, const Tables *tables, SyncpoolFindings *findings)
{
	PGresult *candidates;

	if (is_first_run(target) && !options.no_schema)
		add_findings(
			findings, true,
			"Use a new database, or --no-schema if you have created the schema yourself.",
			query(
				target,
				"SELECT format('the target database is not empty: it has \"%%s\"', min(" RELATION_LABEL
				")) FROM " USER_RELATIONS " WHERE relkind NOT IN ('i', 'I') AND NOT " IN_EXTENSION
				" HAVING count(*) > 0"));
	if (is_first_run(target) && holds(target, "SELECT true FROM pg_largeobject_metadata LIMIT 1"))
		add_finding(findings, true, "Remove them, or use a new database.",
					"the target database has large objects");

	candidates =
		query(target,
			  "SELECT " RELATION_NAME ", relkind = 'r' FROM " USER_RELATIONS
			  " WHERE CASE WHEN c.oid IN (SELECT srrelid FROM %s) OR " IN_EXTENSION
			  " THEN false ELSE relkind = 'p' OR relkind = 'r' AND pg_relation_size(c.oid) > 0 END",
			  subscription_tables(target));
	for (int row = 0; row < PQntuples(candidates); row++)
	{
		const Table *table = tables_find(tables, PQgetvalue(candidates, row, 0));

		/* A switchover that did not succeed has filled those with an obstacle. */
		if (table && (is_first_run(target) || !table->obstacle) &&
			holds(target, "SELECT true FROM %s %s LIMIT 1",
				  is_true(candidates, row, 1) ? "ONLY" : "", table->name))
			add_finding(findings, true, "Empty it there.", "table \"%s\" has rows on the target",
						table->label);
	}
	PQclear(candidates);
}

static void
check_target(Server *source, Server *target, const Tables *tables, SyncpoolFindings *findings)
{
	check_target_extension(target, findings);
	if (holds(target,
			  "SELECT current_setting('max_locks_per_transaction')::int"
			  " * current_setting('max_connections')::int < %d",
			  tables->count))
		add_finding(findings, false,
					"Raise max_locks_per_transaction there, and restart the server.",
					"the target may run out of locks, as CREATE SUBSCRIPTION takes %d",
					tables->count);
	if (!options.no_schema)
		globals_check(source, target, findings);
	if (target->missing)
	{
		if (options.no_schema)
			add_finding(findings, true, "Create it with its schema, or leave out --no-schema.",
						"database \"%s\" does not exist on the target", target->dbname);
		return;
	}
	if (options.no_schema)
		tables_check_counterparts(source, target, findings);
	check_target_is_empty(target, tables, findings);
	if (is_first_run(target))
		add_findings(
			findings, false,
			"migrate ends them.  Until the switchover only superusers can connect.",
			query(target,
				  "SELECT DISTINCT format('role \"%%s\" has sessions in the target database',"
				  " rolname) FROM pg_stat_activity JOIN pg_roles r ON r.oid = usesysid"
				  " WHERE datname = current_database() AND NOT rolsuper"));
}

/*
 * Restores the schema in a transaction that is rolled back, which finds what the
 * target's version no longer accepts.  If the database does not exist yet, an
 * empty one stands in.
 */
static void
rehearse_schema(const Dump *dump, Server *source, Server *target, SyncpoolFindings *findings)
{
	Server stand_in = *target;
	Plan *plan;

	if (target->missing)
	{
		stand_in.dbname = "template1";
		if (holds(target, "SELECT true FROM " USER_RELATIONS " LIMIT 1"))
			server_connect(&stand_in, false);
		if (strcmp(ask(source, "SHOW server_encoding"), ask(&stand_in, "SHOW server_encoding")) !=
			0)
			goto done;
	}

	/* Each relation stays locked, and so does its type. */
	if (holds(target,
			  "SELECT current_setting('max_locks_per_transaction')::int"
			  " * current_setting('max_connections')::int < 2 * %s",
			  ask(source, "SELECT count(*) FROM pg_class WHERE oid >= 16384")))
	{
		pg_log_info("the schema is too large to be tried out in one transaction on the target");
		goto done;
	}

	plan = schema_plan(dump, source, &stand_in);
	run(&stand_in, "BEGIN;" STOP_LOGGING);
	globals_copy_roles(source, &stand_in);
	schema_rehearse(plan, &stand_in, findings);
	schema_roll_back(&stand_in);

done:
	if (stand_in.conn != target->conn)
		server_disconnect(&stand_in);
}

/* Prints the findings, and refuses if there is an error.  Returns the dump, unless --no-schema. */
Dump *
preflight(Server *source, Server *target, const Tables *tables, bool rehearse)
{
	SyncpoolFindings findings = {0};
	Dump *dump = NULL;

	check_states(source, target);
	check_server(source, &findings);
	check_server(target, &findings);
	check_source_capacity(source, &findings);
	check_source_privileges(source, &findings);
	check_source_contents(source, tables, &findings);
	readiness_check_fence(source, &findings, false);

	if (target->db.version < 150000)
		add_finding(&findings, true, "Use PostgreSQL 15 or later.", "the target is too old");
	else if (!target->superuser)
		add_finding(&findings, true,
					"It has to create roles, the extension and other roles' objects.",
					"role \"%s\" is not a superuser on the target", PQuser(target->conn));
	else
		check_target(source, target, tables, &findings);

	/* These would only repeat an earlier error in other words. */
	if (findings.errors == 0)
		subscription_check_route(target, source, &findings);
	if (findings.errors == 0 && !options.no_schema)
		dump = dump_take(source, target, &findings);
	if (!options.no_schema && target->superuser)
		check_prerequisites(source, target, &findings);
	if (dump && rehearse && is_first_run(target))
		rehearse_schema(dump, source, target, &findings);

	print_findings(&findings);
	if (findings.errors > 0)
		refuse("Nothing was changed.", "database \"%s\" cannot be migrated as it is",
			   source->dbname);
	return dump;
}

void
command_check(Server *source, Server *target)
{
	state_open(source, target, false);
	(void) preflight(source, target, tables_list(source), true);
	printf("Database \"%s\" can be migrated.\n", source->dbname);
}
