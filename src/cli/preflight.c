/*
 * preflight.c
 *	  The command "check": all that migrate refuses or warns of.
 *
 * Most of it is in the rule book.  Here are the checks that have to try
 * something.  None leaves a change on either server.
 */
#include "postgres_fe.h"

#include "common/diff.h"

#include "carry.h"
#include "follow.h"
#include "migrate.h"
#include "replication.h"

/* Each stays locked until the statement ends. */
#define TABLES_PER_STATEMENT 250

/* Opens the states for check or migrate, and chooses the scope. */
void
open_states(Server *source, Server *target, bool lock)
{
	state_open(source, target, lock);

	/* Another migrate may have created the database since we connected. */
	if (target->missing && has_state(source))
	{
		server_disconnect(target);
		server_connect(target, true);
		match_encoding(source, target);
		state_open(source, target, lock);
	}
	scope_choose(source, target);
}

static void
check_states(Server *source, Server *target)
{
	if (has_state(source) && !has_state(target) &&
		holds(source, "SELECT active FROM pg_replication_slots WHERE slot_name = %s",
			  literal(source->publication)))
		refuse("Check --target.", "the source is being migrated to another target");
	if (source->state.phase > PHASE_RECORDED || has_state(target))
		state_require(source, target);
	if (has_the_turn(target, source))
		refuse("Go on with \"pg_syncpool rollback\" or \"pg_syncpool finish\".",
			   "the application has been switched to the target already");
	if (source->state.turn > 1 && !slot_exists(source))
		refuse("Run \"pg_syncpool finish\", drop the target database, and migrate again.",
			   "the target has had no changes since the rollback");

	if (target->db.version < SYNCPOOL_OLDEST_SUBSCRIBER)
		refuse("Use PostgreSQL 15 or later.", "the target is too old");
	if (!target->superuser)
		refuse("It has to create roles, the extension and other roles' objects.",
			   "role \"%s\" is not a superuser on the target", PQuser(target->conn));
}

/* Until the target database exists we ask in another, whose encoding may lack a name's characters.
 */
static void
check_names(Server *source, Server *target)
{
	PGresult *result =
		attempt(target, "SELECT WHERE %s = ''",
				literal(syncpool_get(fetch(source, "program/odd_names"), 0, "names")));

	if (failed(result))
		refuse(
			psprintf("Run CREATE DATABASE %s TEMPLATE template0 %s there first.",
					 identifier(target->dbname),
					 syncpool_get(fetch(source, "globals/create_database"), 0, "options")),
			"the source's names cannot be checked in the encoding of database \"%s\" on the target: %s",
			PQdb(target->conn), error_text(target, result));
	PQclear(result);
}

static void
check_replication(Server *source, SyncpoolFindings *findings)
{
	char *problem = replication_problem(source);

	if (problem)
		add_finding(findings, true,
					psprintf("Run ALTER ROLE %s REPLICATION there, or grant it the role that "
							 "your provider has for this.",
							 ask(source, "SELECT quote_ident(session_user)")),
					"could not open a replication connection to the source: %s", problem);
}

/* An event trigger may forbid schema changes, ours among them. */
static void
check_event_triggers(Server *source, SyncpoolFindings *findings)
{
	char *names = ask(source,
					  "SELECT string_agg(quote_ident(evtname), ', ') FROM pg_event_trigger"
					  " WHERE evtenabled IN ('A', upper(left(current_setting("
					  "'session_replication_role'), 1))::\"char\") AND evtname !~ '^syncpool_'");
	PGresult *result;

	if (!names)
		return;
	if (failed(result = attempt(source, "BEGIN; %s", sql_of(source, "program/try_ddl"))))
		add_finding(
			findings, true,
			psprintf("Have the event trigger let our role pass, or run ALTER EVENT TRIGGER ... "
					 "DISABLE until the migration is finished.  These fire for us: %s.",
					 names),
			"the source rejects a statement that migrate needs: %s", error_text(source, result));
	PQclear(result);
	run(source, "ROLLBACK");
}

static void
check_obstacles(Server *source, const Tables *tables, SyncpoolFindings *findings)
{
	StringInfoData oids;
	SyncpoolResult *sizes;
	int row = 0;

	initStringInfo(&oids);
	for (const Table *table = tables->items; table < tables->items + tables->count; table++)
	{
		if (table->obstacle && !table->published)
			appendStringInfo(&oids, ",%u", table->oid);
	}
	if (oids.len == 0)
		return;

	sizes =
		select_rows(source,
					"SELECT concat(pg_size_pretty(pg_table_size(unnest('{%s}'::oid[])))) AS size",
					oids.data + 1);
	for (const Table *table = tables->items; table < tables->items + tables->count; table++)
	{
		if (table->obstacle && !table->published)
			add_finding(findings, false,
						"The switchover copies such a table whole, and again while writes are "
						"stopped if it has changed.",
						"table \"%s\" (%s) cannot be replicated: %s", table->label,
						syncpool_get(sizes, row++, "size"), table->obstacle);
	}
}

/* As pg_upgrade does, this loads each library to see whether it can be loaded. */
static void
check_libraries(Server *source, Server *target, SyncpoolFindings *findings)
{
	SyncpoolResult *libraries = fetch(source, "program/libraries");

	for (int row = 0; row < libraries->count; row++)
	{
		PGresult *result = attempt(target, "LOAD %s",
								   literal(syncpool_get(libraries, row, "library")));

		if (failed(result))
			add_finding(findings, true,
						"Install the library there, or drop the functions on the source.",
						"the target cannot load the library of function %s: %s",
						syncpool_get(libraries, row, "functions"), error_text(target, result));
		PQclear(result);
	}
}

/* Rows that are there already would be doubled by the sync, or deleted by the switchover. */
static void
check_target_is_empty(Server *target, const Tables *tables, SyncpoolFindings *findings)
{
	SyncpoolResult *candidates = fetch(target, "program/maybe_filled");
	StringInfoData sql;

	initStringInfo(&sql);
	for (int first = 0; first < candidates->count; first += TABLES_PER_STATEMENT)
	{
		SyncpoolResult *filled;

		resetStringInfo(&sql);
		for (int row = first; row < Min(candidates->count, first + TABLES_PER_STATEMENT); row++)
		{
			const Table *table = tables_find(tables, syncpool_get(candidates, row, "name"));

			/* We ourselves may have filled those with an obstacle. */
			if (table && (!has_state(target) || !table->obstacle))
				appendStringInfo(&sql, "%s%s", sql.len > 0 ? " UNION ALL " : "",
								 syncpool_get(candidates, row, "query"));
		}
		if (sql.len == 0)
			continue;
		filled = select_rows(target, "%s", sql.data);
		for (int row = 0; row < filled->count; row++)
			add_finding(findings, true, "Empty it there.", "table \"%s\" has rows on the target",
						syncpool_get(filled, row, "label"));
	}
}

/* With --no-schema, the rules say which differences keep rows from arriving; this names all. */
static void
compare_definitions(Server *source, Server *target, SyncpoolFindings *findings)
{
	SyncpoolDifferences differences =
		syncpool_diff_models(syncpool_model_read(&source->db, &target->db),
							 syncpool_model_read(&target->db, &source->db));

	for (int i = 0; i < differences.count; i++)
	{
		const SyncpoolDifference *difference = &differences.items[i];

		if (!difference->is_minor && !difference->of_connected_role)
			add_finding(findings, false, "Make the two agree, unless that is meant.", "%s",
						syncpool_difference_problem(difference, "source", "target"));
	}
}

/* Prints the findings, and refuses if there is an error.  Returns the dump, unless --no-schema. */
Dump *
preflight(Server *source, Server *target, const Tables *tables)
{
	int occasions = SYNCPOOL_AT_MIGRATE | SYNCPOOL_AT_SUBSCRIBE;
	SyncpoolFindings findings = {0};
	Dump *dump = NULL;
	bool wants_dump;

	check_states(source, target);
	if (target->missing)
		check_names(source, target);
	if (!options.no_schema)
		dump_begin(source, target);
	if (!has_state(target))
		occasions |= SYNCPOOL_AT_FIRST_RUN;
	else if (subscription_exists(target))
		occasions |= SYNCPOOL_AT_LATER_RUN |
					 (subscription_is_current(target, tables) ? 0 : SYNCPOOL_AT_REFRESH);
	if (!options.no_schema)
		occasions |= SYNCPOOL_AT_SCHEMA;
	else if (!target->missing)
		occasions |= SYNCPOOL_AT_TABLES;
	apply_rules(source, target, occasions, &findings);

	if (source->state.phase <= PHASE_RECORDED && !has_error(&findings, "capacity"))
		check_replication(source, &findings);
	check_obstacles(source, tables, &findings);
	if (!options.no_follow_schema && !target->state.no_follow_schema)
		(void) follow_check(source, target, &findings);
	if (!options.no_schema)
		globals_check(source, target, &findings);
	if (!target->missing && !has_error(&findings, "pool"))
	{
		confine_functions(target);
		check_target_is_empty(target, tables, &findings);
	}

	/* migrate names them as it accepts them. */
	if (!target->missing && !has_state(target) && options.no_schema &&
		options.command == COMMAND_CHECK)
		compare_definitions(source, target, &findings);

	/* These would only repeat an earlier error in other words. */
	if (findings.errors == 0 && !has_state(source))
		check_event_triggers(source, &findings);
	if (findings.errors == 0)
		subscription_check_route(target, source, &findings);
	wants_dump = findings.errors == 0 && !options.no_schema;
	if (!options.no_schema)
		check_libraries(source, target, &findings);
	if (wants_dump)
		dump = dump_take(source, target, &findings);
	if (dump || (options.no_schema && findings.errors == 0))
		rehearse_migration(dump, source, target, tables, &findings);
	if (findings.errors == 0)
		computed_check(source, target, &findings);

	print_findings(&findings);
	if (findings.errors > 0)
		refuse("Nothing was changed.", "database \"%s\" cannot be migrated as it is",
			   source->dbname);
	return dump;
}

void
command_check(Server *source, Server *target)
{
	open_states(source, target, false);
	(void) preflight(source, target, tables_list(source));
	printf("Database \"%s\" can be migrated.\n", source->dbname);
}
