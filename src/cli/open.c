/*
 * open.c
 *	  How each command begins: by reading the states of both servers as one migration.
 */
#include "postgres_fe.h"

#include "replication.h"

/*
 * Takes back what release 1.1 had changed for the duration of its sync, which
 * we would otherwise forget.  The next migrate parks the constraints again.
 */
static void
settle_release_1_1(Server *target)
{
	State *state = &target->state;

	if (state->old_workers)
	{
		run(target, "ALTER SYSTEM SET max_sync_workers_per_subscription = %s",
			state->old_workers[0] ? literal(state->old_workers) : "DEFAULT");
		run(target, "SELECT pg_reload_conf()");
	}
	if (state->old_workers || state->old_constraints)
		run(target, "%s; %s", state->old_constraints ? state->old_constraints : "",
			state_sql(target));
	state->old_workers = state->old_constraints = NULL;
}

/* The commit point of a switchover is on the other server, and may have been its last step. */
static void
note_lost_turn(Server *server, const Server *other)
{
	if (server->state.phase == PHASE_STOPPED && !has_the_turn(server, other))
		server->state.phase = PHASE_STANDBY;
}

/* Giving up would leave the databases on different servers.  The move may need verify or migrate.
 */
static void
require_completion(Server *server, Server *other)
{
	Command move = server->is_source ? COMMAND_SWITCHOVER : COMMAND_ROLLBACK;

	if (options.command != move && options.command != COMMAND_VERIFY &&
		options.command != COMMAND_MIGRATE && !options.lift_fence &&
		phase_must_go_on(server, other))
		refuse(psprintf("Run \"pg_syncpool %s\" again first.", command_names[move]),
			   "database \"%s\" has moved to the %s, and \"%s\" has yet to follow",
			   server->state.leader, other->db.label, server->dbname);

	/* It has yet to look for late writes, which we could undo.  finish looks by itself. */
	if (options.command != move && options.command != COMMAND_FINISH &&
		server->state.phase == PHASE_STANDBY && server->state.stopped_by)
		refuse(psprintf("Run \"pg_syncpool %s\" again first.", command_names[move]),
			   "the %s has not run to its end", command_names[move]);
}

/*
 * Reads both states, and makes sure that they belong together.  It also brings up to
 * date what an earlier release has left and, with the lock, the subscriptions' passwords.
 */
void
state_open(Server *source, Server *target, bool lock)
{
	if (!target->missing && strcmp(source->identity, target->identity) == 0)
		refuse("Check --source and --target.", "the source and the target are the same database");
	if (lock)
		state_lock(source);
	if (lock && !target->missing)
		state_lock(target);
	state_load(source);
	state_load(target);

	if (has_state(source) && has_state(target) && strcmp(source->state.id, target->state.id) != 0)
		refuse("Check --source and --target.",
			   "the source and the target belong to different migrations named \"%s\"",
			   source->publication);
	note_lost_turn(source, target);
	note_lost_turn(target, source);
	if (lock)
	{
		require_completion(source, target);
		require_completion(target, source);
	}
	source->db.scope = target->db.scope = (has_state(target) ? target : source)->state.scope;

	if (options.command == COMMAND_CHECK || !has_state(target) || !target->superuser)
		return;
	if (lock)
		settle_release_1_1(target);
	if (holds(target, "SELECT extversion <> '" SYNCPOOL_VERSION "' FROM pg_extension"
					  " WHERE extname = 'pg_syncpool'"))
		run(target, "ALTER EXTENSION pg_syncpool UPDATE");

	if (lock && has_state(source) && options.command != COMMAND_FINISH)
	{
		subscription_redirect(target, source);
		subscription_redirect(source, target);
	}
}

/* Refuses unless the migration exists on both servers, and is not being removed. */
void
state_require(const Server *source, const Server *target)
{
	if (phase_is_finishing(source) || phase_is_finishing(target))
		refuse("Run \"pg_syncpool finish\" again.", "migration \"%s\" is half removed",
			   source->publication);
	if (!has_state(source) && !has_state(target))
		refuse(
			options.all_databases ?
				"Begin with \"pg_syncpool migrate\", or leave its database out with --exclude-database." :
				"Check --source, --target and --name, or begin with \"pg_syncpool migrate\".",
			"there is no migration \"%s\"", source->publication);
	if (!has_state(source) || !has_state(target))
		refuse("Check --source and --target.  \"pg_syncpool finish\" removes the rest of it.",
			   "migration \"%s\" exists only on the %s", source->publication,
			   has_state(source) ? "source" : "target");
}
