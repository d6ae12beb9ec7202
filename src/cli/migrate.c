/*
 * migrate.c
 *	  The command "migrate".
 *
 * Each step looks at what exists and adds what is missing.  So a second run
 * completes an interrupted one, and picks up tables that are new.
 */
#include "postgres_fe.h"

#include "carry.h"
#include "fence.h"
#include "follow.h"
#include "migrate.h"
#include "proof.h"
#include "replication.h"

#define DUMP_TRIES 10

#define SQLSTATE_CONFIGURATION_LIMIT_EXCEEDED "53400"

/* An advisory lock holds only in its database.  This one is on a shared catalog, and stops no
 * query. */
#define LOCK_SERVER "BEGIN; LOCK pg_shseclabel IN SHARE UPDATE EXCLUSIVE MODE"

/*
 * Roles, slots, origins and workers belong to the whole server.  So runs for different
 * databases take turns, from their checks until they have subscribed.  Returns the
 * session that holds our turn until it ends.
 */
static Server *
await_turn(const Server *target)
{
	Server beside = *target;
	Server *holder;
	PGresult *result;

	if (!target->superuser)
		return NULL;
	beside.dbname = pg_strdup(PQdb(target->conn));
	holder = server_connect_again(&beside);
	if (failed(result = attempt(holder, LOCK_SERVER " NOWAIT")))
	{
		pg_log_info("waiting until another migration to this server has begun its sync");
		run(holder, "ROLLBACK; " LOCK_SERVER);
	}
	PQclear(result);
	return holder;
}

static void
create_database(Server *source, Server *target)
{
	pg_log_info("creating database \"%s\" on the target", target->dbname);
	globals_create_database(source, target);
	stop_point("database-created");
	server_disconnect(target);
	server_connect(target, false);
	match_encoding(source, target);
	open_states(source, target, true);
	confine_functions(target);
}

/* From here until the switchover, the application cannot connect to the target. */
static void
take_over_target(Server *target)
{
	fence_end_sessions(target, false);
	stop_point("target-fenced");

	if (holds(target, "SELECT true FROM pg_extension WHERE extname = 'pg_syncpool'"))
	{
		run(target, "ALTER EXTENSION pg_syncpool UPDATE");
		return;
	}
	run(target, "BEGIN; CREATE EXTENSION pg_syncpool SCHEMA pg_catalog");
	target->state.own_extension = true;
	state_save(target);
	run(target, "COMMIT");
}

static Plan *
copy_schema(Dump *dump, Server *source, Server *target)
{
	Plan *plan = schema_plan(dump, source, target);
	SyncpoolResult *undumped = target->state.schema_copied ? NULL :
															 fetch(source, "program/undumped");

	/* The switchover names what this fails to do. */
	for (int row = 0; undumped && row < undumped->count; row++)
		PQclear(attempt(target, "%s", syncpool_get(undumped, row, "statement")));
	if (!schema_has_work(plan))
		return plan;
	pg_log_info(target->state.schema_copied ? "creating the objects that the target lacks" :
											  "copying the schema");

	/* A new partition must have its parent's constraints, and the dump omits these. */
	park(source, target, PARKED_ALL);
	schema_restore(plan, target);
	globals_give_extensions(source, target);
	return plan;
}

static void
create_slot(Server *source)
{
	pg_log_info("creating replication slot \"%s\", which waits for open transactions",
				source->publication);
	for (int tries = 0;; tries++)
	{
		PGresult *result = attempt(source,
								   "SELECT pg_create_logical_replication_slot(%s, 'pgoutput')",
								   literal(source->publication));

		/* Since our check, another database's sync may have taken the slots that were free. */
		if (!failed_with(result, SQLSTATE_CONFIGURATION_LIMIT_EXCEEDED) ||
			!holds(source, "SELECT count(*) FILTER (WHERE slot_name !~ '^syncpool_')"
						   " < current_setting('max_replication_slots')::int"
						   " FROM pg_replication_slots"))
		{
			PQclear(require_success(source, result));
			return;
		}
		PQclear(result);
		if (tries == 0)
			pg_log_info("waiting for another sync to release a replication slot");
		pause_ms(100);
	}
}

/*
 * The stream must begin with the schema that the dump has, or a change comes twice or
 * never.  A snapshot would not ensure that, as the server prints many definitions as
 * they are now.  So the catalogs must not change from the dump to the slot's creation.
 * "version" is theirs before *tables and *dump were read.
 */
static void
begin_following(Server *source, Server *target, char *version, Tables **tables, Dump **dump)
{
	bool has_slot;

	follow_prepare(source, target);
	run(source, "%s", follow_capture_sql(source));
	stop_point("following");
	if (subscription_exists(target))
		return;
	has_slot = slot_exists(source);
	if (has_slot && (target->state.schema_copied || target->state.schema_pending))
		return;
	for (int tries = 0;; tries++)
	{
		SyncpoolFindings findings = {0};

		if (has_slot || tries > 0)
			subscription_drop(target, source);
		create_slot(source);
		if (strcmp(version, catalog_version(source)) == 0)
			break;
		if (tries == DUMP_TRIES)
			stop_with_hint(EXIT_FAILURE,
						   "Run the same command again when no deployment is running.",
						   "the source's schema keeps changing while it is dumped");
		version = catalog_version(source);
		*tables = tables_list(source);
		if (*dump && (*dump = dump_take(source, target, &findings)) == NULL)
		{
			print_findings(&findings);
			give_up(EXIT_FAILURE);
		}
		schema_amend_dump(source, *dump);
	}

	/* Before the restore, during which they may be renamed. */
	publish_tables(source, *tables);
	for (int i = 0; i < (*tables)->count; i++)
		(*tables)->items[i].lacks_identity = false;
}

static void
publish(Server *source, Server *target, Tables *tables)
{
	/* A table that is not published now has a gap, whatever was copied of it before. */
	members_record(target, tables, true);

	/* The apply worker looks rows up by the target's identity, so that comes first. */
	publish_give_identities(target, tables_shared(target, tables));
	publish_tables(source, tables);
	stop_point("published");
}

/* Starts over with each subscribed table whose source is no longer the one that was copied. */
static void
resync_replaced_tables(Server *target, const Tables *tables)
{
	SyncpoolResult *subscribed = fetch(target, "program/subscribed");

	for (const Table *table = tables->items; table < tables->items + tables->count; table++)
	{
		if (!table->published || members_include(target, table) ||
			syncpool_find_row(subscribed, "name", table->name) < 0)
			continue;
		pg_log_info("copying table \"%s\" again, as it may have been replaced on the source",
					table->label);
		run(target, "SELECT syncpool.resync(%s, %s::regclass)", literal(target->subscription),
			literal(table->name));
	}
}

static void
subscribe(Server *source, Server *target, const Tables *tables)
{
	char *name = identifier(target->subscription);
	bool existed = subscription_exists(target);

	if (!existed)
	{
		if (!slot_exists(source))
			create_slot(source);
		stop_point("slot-created");
		members_record(target, tables, false);
		if (target->state.following)
			subscription_create_for(target, source, tables);
		else
			subscription_create(target, source, true);
		stop_point("subscribed");
	}

	if (options.jobs > 0)
		run(target, "SELECT syncpool.set_workers(%s, %d)", literal(target->subscription),
			options.jobs);
	if (!subscription_enabled(target))
		run(target, "ALTER SUBSCRIPTION %s ENABLE", name);
	if (existed)
	{
		/* A refresh locks all tables at once. */
		bool is_current = subscription_is_current(target, tables);

		resync_replaced_tables(target, tables);
		if (!is_current)
			run(target, "ALTER SUBSCRIPTION %s REFRESH PUBLICATION", name);
		members_record(target, tables, false);
		run(target, "SELECT syncpool.retry(%s)", literal(target->subscription));
	}
	stop_point("enabled");
}

static void
verify(Server *source, Server *target)
{
	SyncpoolFindings findings = {0};

	contents_compare(&(Pair){source, target, target},
					 options.verify == VERIFY_NONE ? &(Tables){0} : tables_list(source),
					 options.verify, &findings);
	print_findings(&findings);
	if (findings.errors > 0 && options.verify != VERIFY_NONE)
		stop_with_hint(EXIT_FAILURE, "Replication goes on.  Run the same command again afterwards.",
					   "not every table is known to be equal");
}

void
command_migrate(Server *source, Server *target)
{
	Tables *tables;
	Dump *dump;
	Plan *plan = NULL;
	Server *turn;
	bool following;
	bool copying;
	char *version;

	open_states(source, target, true);
	if (has_state(target))
		(void) phase_recover(source);

	if (options.skip_change && has_state(source) && has_the_turn(target, source))
	{
		follow_skip(source, options.skip_change);
		follow_catch_up(target, source);
		return;
	}
	if (has_state(target) && target->state.late)
	{
		accept_remember(target);
		audit_require(&(Pair){source, target, target});
	}
	if (options.skip_change)
		follow_skip(target, options.skip_change);

	/* A change may have been rejected for want of a role's privilege. */
	if (!options.no_schema && follow_report_rejection(target, &(SyncpoolFindings){0}))
		globals_copy(source, target);
	follow_catch_up(source, target);
	turn = await_turn(target);
	following = !options.no_follow_schema && !target->state.no_follow_schema &&
				follow_check(source, target, &(SyncpoolFindings){0});
	version = following ? catalog_version(source) : NULL;

	/* Listed before the dump is taken, so that the dump has them all. */
	tables = tables_list(source);
	dump = preflight(source, target, tables);
	schema_amend_dump(source, dump);
	stop_point("checked");

	/* Does this run copy a table, or go on with one that did? */
	copying = target->state.phase != PHASE_STANDBY;
	for (int i = 0; i < tables->count; i++)
		copying |= !tables->items[i].published && !tables->items[i].obstacle;

	if (target->missing)
		create_database(source, target);
	forbid_refusal();
	target->state.own_schema = !dump;
	target->state.no_follow_schema |= options.no_follow_schema;
	target->state.schema_copied |= !dump;
	phase_begin_migration(source, target);
	take_over_target(target);
	if (following)
		begin_following(source, target, version, &tables, &dump);
	else
		follow_decline(source, target);
	globals_copy(source, target);
	stop_point("roles-copied");
	if (dump)
		plan = copy_schema(dump, source, target);
	if (dump && following)
		follow_adopt_identities(source, target);
	park(source, target, PARKED_ALL);
	definitions_accept_first(source, target);
	accept_remember(target);
	carry_configuration(source, target, tables);
	stop_point("schema-copied");

	publish(source, target, tables);
	subscribe(source, target, tables);
	if (turn)
		server_disconnect(turn);
	(void) carry_large_objects(&(Carry){.from = source, .to = target});
	progress_follow(source, target);
	if (copying && computed_resync(source, target, tables))
		progress_follow(source, target);
	follow_catch_up(source, target);
	if (plan)
		schema_complete(plan, source, target);
	stop_point("synced");

	verify(source, target);
	stop_point("verified");

	run(target, "BEGIN");
	unpark_after_copy(source, target);
	run(target, "%s; COMMIT", phase_sql(target, PHASE_STANDBY));
	phase_enter(source, PHASE_SERVING);

	printf("Database \"%s\" is %s, and the target follows the source.\n", source->dbname,
		   (options.verify == VERIFY_NONE) ? "copied" : "copied and verified");
}
