/*
 * finish.c
 *	  The command "finish", which removes the migration at whatever stage it is.
 *
 * A server's state goes last, with its publication, so that a second run finds
 * whatever the first has left.
 */
#include "postgres_fe.h"

#include <math.h>

#include "fence.h"
#include "follow.h"
#include "proof.h"
#include "replication.h"

/*
 * Without the other server's state, we cannot rule out that it is merely the
 * wrong database, and that the right one takes the writes or still replicates.
 */
static void
check_counterpart(Server *server, const Server *other)
{
	if (!has_state(server) || has_state(other) || phase_is_finishing(server))
		return;
	if (subscription_enabled(server) ||
		holds(server, "SELECT active FROM pg_replication_slots WHERE slot_name = %s",
			  literal(server->publication)))
		refuse(psprintf("Check --%s.  If the other database is gone for good, disable the "
						"subscription first.",
						other->db.label),
			   "the %s is replicating with another %s than this one", server->db.label,
			   other->db.label);
	if (server->state.fenced && fence_stands(server) && !options.lift_fence)
		refuse(psprintf("Check --%s.  If that database is gone for good, --lift-fence opens the "
						"%s with the data that it has.",
						other->db.label, server->db.label),
			   "the %s is closed, and this %s is not the other half of migration \"%s\"",
			   server->db.label, other->db.label, server->publication);
}

/* A table without a guard has been created by hand.  history_check() names one that has
 * rows. */
static void
check_new_tables(const Pair *pair, const SyncpoolResult *written, SyncpoolFindings *findings)
{
	SyncpoolResult *tables = guard_list_missing(pair->to);

	for (int row = 0; tables && row < tables->count; row++)
	{
		const char *name = syncpool_get(tables, row, "name");
		const char *label = syncpool_get(tables, row, "label");

		if (syncpool_find_row(written, "name", name) < 0 &&
			!is_accepted(pair->target, "written", label) &&
			!holds(pair->from, "SELECT to_regclass(%s) IS NOT NULL", literal(name)))
			add_finding(findings, true,
						psprintf("Create it on the %s, or do without by %s.", pair->from->db.label,
								 accept_option("written", label)),
						"table \"%s\" has been created on the %s, which is closed", label,
						pair->to->db.label);
	}
}

static void
check_stray_writes(const Pair *pair)
{
	SyncpoolFindings findings = {0};

	accept_remember(pair->target);
	check_new_tables(pair, audit(pair, NULL, NULL, &findings), &findings);
	if (subscription_exists(pair->to) && history_has_forked(pair))
		add_finding(&findings, false, "Keep it until you know that you need none of them.",
					"a server has failed over or been restored, so the %s may have rows that the "
					"%s has lost",
					pair->to->db.label, pair->from->db.label);
	print_findings(&findings);
	if (findings.errors > 0)
		refuse("Nothing was changed.", "the %s has writes that the %s lacks", pair->to->db.label,
			   pair->from->db.label);
}

static void
drop_extension(Server *server)
{
	if (!server->state.own_extension)
		return;
	if (holds(server, "SELECT true FROM pg_subscription WHERE subdbid = " THIS_DATABASE))
		pg_log_info("extension pg_syncpool stays, since the target has other subscriptions");
	else
		run(server, "DROP EXTENSION IF EXISTS pg_syncpool");
}

/* Leaves those that are still busy at the time "until", and with "keep_some" as many as fit. */
static void
shrink_publication(Server *server, bool keep_some, double until)
{
	SyncpoolResult *surplus = fetch(server, "program/surplus_tables", "keep_some",
									keep_some ? "true" : "false");
	TableChange *changes = pg_malloc(surplus->count * sizeof(TableChange));

	for (int row = 0; row < surplus->count; row++)
		changes[row] = (TableChange){syncpool_get(surplus, row, "name"),
									 syncpool_get(surplus, row, "statement"), true};
	change_tables(server, changes, surplus->count, "SHARE UPDATE EXCLUSIVE", until);
}

static void
clean_up(Server *server)
{
	if (!has_state(server))
		return;

	/* From here on no update needs a replica identity for our sake. */
	run(server, "ALTER PUBLICATION %s SET (publish = '')", identifier(server->publication));
	follow_stop(server);

	/*
	 * DROP PUBLICATION takes a lock for each table, which must not fill the lock table.  And an
	 * UPDATE that has just found its table in the publication would fail to look that up.
	 */
	shrink_publication(server, false, 0);
	shrink_publication(server, true, INFINITY);
	publish_restore_identities(server);
	guard_remove(server, true);
	run(server, "%s DROP SCHEMA IF EXISTS " OWN_SCHEMA " CASCADE", unpark_checks_sql(server, NULL));
	drop_extension(server);
	stop_point("identities-restored");

	phase_enter(server, PHASE_NONE);
	stop_point("server-cleaned");
}

/* Returns the server that stays in use, or NULL if there is no migration; or refuses. */
static Server *
choose_kept(Server *source, Server *target)
{
	Server *kept;
	Server *retired;
	bool paired;

	state_open(source, target, true);
	if (!has_state(source) && !has_state(target))
	{
		printf("There is no migration \"%s\" on either server.\n", source->publication);
		return NULL;
	}
	check_counterpart(source, target);
	check_counterpart(target, source);
	paired = has_state(source) && has_state(target);

	/* Once one state is gone, the turns no longer tell which server is in use. */
	if (source->state.phase == PHASE_KEPT || target->state.phase == PHASE_RETIRED)
		kept = source;
	else if (target->state.phase == PHASE_KEPT || source->state.phase == PHASE_RETIRED)
		kept = target;
	else
		kept = has_the_turn(source, target) ? source : target;
	retired = kept == source ? target : source;

	if (paired && !options.lift_fence)
		phase_require_arrival(kept, retired);
	if (paired && !phase_is_finishing(retired) && history_was_in_use(retired))
		check_stray_writes(&(Pair){kept, retired, target});
	return kept;
}

/* For a server that has followed another, which is lost. */
static void
warn_of_stale_data(Server *server)
{
	SyncpoolResult *subscribed = fetch(server, "program/subscribed");
	const Tables *tables = tables_list(server);
	bool follows = subscription_exists(server);

	if (!follows)
		pg_log_warning("the %s has no subscription, so its rows may be old", server->db.label);
	for (const Table *table = tables->items; follows && table < tables->items + tables->count;
		 table++)
	{
		int row = syncpool_find_row(subscribed, "name", table->name);

		if (row < 0 || !syncpool_get_bool(subscribed, row, "ready"))
			pg_log_warning(
				"table \"%s\" has not been replicated, so its rows may be old or missing",
				table->label);
	}
	pg_log_warning(
		"the %s's roles, passwords, sequences, large objects and materialized views are as old as the "
		"last migrate, switchover or rollback",
		server->db.label);
	pg_log_warning_hint("Advance the sequences with setval() before the application writes.");
}

static void
remove_migration(Server *source, Server *target, Server *kept)
{
	Server *retired = kept == source ? target : source;
	Server *alone = has_state(kept) ? kept : retired; /* unless they are paired */
	bool paired = has_state(source) && has_state(target);
	bool is_ours = has_state(retired);

	forbid_refusal();
	if (!paired && alone->state.phase == PHASE_STANDBY)
		warn_of_stale_data(alone);
	if (has_state(kept))
		phase_enter(kept, PHASE_KEPT);
	if (has_state(retired))
		phase_enter(retired, PHASE_RETIRED);
	if (has_state(retired) && !options.lift_fence)
		fence_end_sessions(retired, false);
	stop_point("finishing");

	subscription_drop(target, source);
	subscription_drop(source, target);

	/* A source that has parked nothing must not gain what the target has got since. */
	if (!paired)
		unpark_alone(alone);
	else if (!retired->is_source || fetch(retired, "program/parked")->count > 0)
		run(retired, "%s", unpark_sql(kept, retired, PARKED_ALL, NULL));
	stop_point("unsubscribed");
	clean_up(kept);
	clean_up(retired);

	printf("Migration \"%s\" is removed.  The current data is on the %s.\n", source->publication,
		   kept->db.label);
	if (is_ours && fence_stands(retired))
		printf("The %s stays closed to the application.\n", retired->db.label);
	else if (is_ours)
		pg_log_warning("the %s accepts connections, and what is written there stays there",
					   retired->db.label);
}

void
command_finish(Migration *migrations, int count)
{
	Server **kept = pg_malloc(count * sizeof(Server *));

	for (int i = 0; i < count; i++)
		kept[i] = choose_kept(&migrations[i].source, &migrations[i].target);
	for (int i = 0; i < count; i++)
	{
		if (kept[i])
			remove_migration(&migrations[i].source, &migrations[i].target, kept[i]);
	}
}
