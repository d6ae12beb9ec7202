/*
 * phase.c
 *	  The phases of the two servers, and the only code that changes one.
 *
 *	source:	RECORDED -> SUPPLYING -> SERVING -> STOPPED -> STANDBY
 *	target:				COPYING ---> STANDBY ----------->  SERVING
 *						  migrate				switchover
 *
 * A rollback is a switchover with the roles exchanged, and finish leads from
 * anywhere to KEPT or RETIRED.  A phase says whether the database is fenced, and
 * the fence changes in the same transaction.
 */
#include "postgres_fe.h"

#include "fence.h"

#define TO(phase) (1 << PHASE_##phase)
#define FINISH (TO(KEPT) | TO(RETIRED))

typedef enum Access
{
	OPEN,
	FENCED,
	AS_BEFORE
} Access;

/* Entering the same phase again is always allowed, and puts the fence right. */
static const struct
{
	Access access;
	int next;
} phases[] = {
	[PHASE_NONE] = {AS_BEFORE, TO(RECORDED) | TO(COPYING)},
	[PHASE_RECORDED] = {OPEN, TO(SUPPLYING) | FINISH},
	[PHASE_SUPPLYING] = {OPEN, TO(SERVING) | FINISH},
	[PHASE_COPYING] = {FENCED, TO(STANDBY) | FINISH},
	[PHASE_SERVING] = {OPEN, TO(SUPPLYING) | TO(STOPPED) | FINISH},
	[PHASE_STOPPED] = {FENCED, TO(SERVING) | TO(STANDBY) | FINISH},
	[PHASE_STANDBY] = {FENCED, TO(COPYING) | TO(SERVING) | FINISH},
	[PHASE_KEPT] = {OPEN, TO(NONE)},
	[PHASE_RETIRED] = {FENCED, TO(NONE)},
};

/*
 * Changes server->state, and returns the statements that make the same change
 * there.  They must run in one transaction.
 */
char *
phase_sql(Server *server, Phase phase)
{
	Phase former = server->state.phase;
	char *publication = identifier(server->publication);
	const char *fence = "";

	if (phase != former && !(phases[former].next & 1 << phase))
		fail("the %s cannot go from phase \"%s\" to \"%s\"", server->db.label, phase_name(former),
			 phase_name(phase));
	if (phases[phase].access == FENCED && !(phase == PHASE_RETIRED && options.lift_fence))
		fence = fence_raise_sql(server);
	else if (phases[phase].access == OPEN || (phase == PHASE_NONE && options.lift_fence))
		fence = fence_lift_sql(server);

	server->state.phase = phase;
	if (phase == PHASE_NONE)
		return psprintf("%s DROP PUBLICATION %s", fence, publication);
	return psprintf("%s%s %s",
					former == PHASE_NONE ? psprintf("CREATE PUBLICATION %s;", publication) : "",
					fence, state_sql(server));
}

/* Also saves any other change of server->state. */
void
phase_enter(Server *server, Phase phase)
{
	run(server, "%s", phase_sql(server, phase));
}

/* Creates the states that do not exist yet, and fences the target.  The source has the first turn.
 */
void
phase_begin_migration(Server *source, Server *target)
{
	source->state.scope = target->state.scope = unconstify(char *, source->db.scope);
	if (!has_state(source))
	{
		source->state.id = ask(target, "SELECT concat(clock_timestamp(), ' ', random())");
		source->state.turn = 1;
		phase_enter(source, PHASE_RECORDED);
	}
	stop_point("source-recorded");
	target->state.id = source->state.id;
	phase_enter(target, PHASE_COPYING);
	phase_enter(source, PHASE_SUPPLYING);
}

/*
 * Whether writes were stopped here together with those of a database that has since moved.
 * That is still fenced on this server, and its commit point has disabled its subscription.
 */
bool
phase_must_go_on(Server *server, Server *other)
{
	const char *leader = server->state.leader;

	return server->state.phase == PHASE_STOPPED && leader && strcmp(leader, server->dbname) != 0 &&
		   has_state(other) &&
		   holds(server, "SELECT datconnlimit = 0 FROM pg_database WHERE datname = %s",
				 literal(leader)) &&
		   !holds(other,
				  "SELECT true FROM pg_subscription JOIN pg_database d ON d.oid = subdbid"
				  " WHERE datname = %s AND subenabled AND subname ~ '^migrate_'",
				  literal(leader));
}

/* A server that has been left has the higher turn only if the other has lost its commit point. */
void
phase_require_arrival(const Server *server, const Server *other)
{
	if (server->state.phase == PHASE_STANDBY)
		refuse(psprintf("Check --%s.  If that database is gone for good, \"pg_syncpool finish "
						"--lift-fence\" opens both.",
						other->db.label),
			   "the application has left the %s, but has not arrived at this %s", server->db.label,
			   other->db.label);
}

/*
 * Clears up on the server whose turn it is, after a command that failed or was
 * killed before its commit point.  Needs the lock on both servers.  Returns whether
 * writes were stopped.
 */
bool
phase_recover(Server *server)
{
	bool was_stopped = server->state.phase == PHASE_STOPPED;

	if (was_stopped)
	{
		int limit = (int) syncpool_get_int(fetch(server, "program/fence_state"), 0,
										   "connection_limit");

		/* Somebody has chosen another since. */
		if (limit > 0)
			server->state.open_limit = limit;
		phase_enter(server, PHASE_SERVING);
		pg_log_info("an earlier command had left writes stopped; the %s takes them again",
					server->db.label);
	}
	if (server->state.phase == PHASE_SERVING)
		guard_remove(server, false);
	return was_stopped;
}
