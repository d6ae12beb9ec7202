/*
 * switchover.c
 *	  The commands "switchover" and "rollback", which differ only in direction.
 *
 * Of the two servers, the one with the higher turn takes the writes, and the
 * other is fenced.  To move the application from one to the other:
 *
 * 1. Prepare all that can be done while it runs.
 * 2. Fence "from", and end its sessions.  Now both are fenced.
 * 3. Wait until "to" has applied the last write, and copy what is not streamed.
 * 4. Confirm that "from" has not changed since.
 * 5. In one transaction on "to": disable its subscription, lift its fence and
 *	  give it the higher turn.  This is the commit point.
 * 6. Drop the slot that is no longer needed, and start the way back.
 *
 * A fence is lifted only on the server that has the higher turn, by a command
 * that holds the lock on both and so knows both turns.  Hence the two are never
 * open together.  If the answer to the COMMIT in step 5 is lost we do not know
 * the turns, and leave "from" fenced for the next run to decide.  That run
 * starts over if step 5 has not committed, and does step 6 if it has.
 */
#include "postgres_fe.h"

#include "carry.h"
#include "fence.h"
#include "migrate.h"
#include "replication.h"

/* Writes are stopped once catching up takes no longer than this, or stops improving. */
#define SMALL_LAG_SECONDS 0.1

typedef struct Move
{
	Server *from;
	Server *to;
	bool forward;
	char *schema_version;
	Carry carry;
	char *spare_slot; /* for the way back: a temporary one, as a literal */
} Move;

/* The server that the application is leaving, for the functions that run on a failure. */
static Server *leaving;

static void
report_stuck(void)
{
	pg_log_warning("writes may still be stopped on the %s", leaving->db.label);
	pg_log_warning_hint("Run the same command again as soon as both servers are up.");
	forbid_refusal();
}

/*
 * Runs on any failure before the commit point.  A new connection would not do:
 * the old one has our lock, without which another command may have gone further.
 */
static void
undo(void)
{
	Server *again;

	on_failure(report_stuck);
	again = server_connect_again(leaving);
	run(again, "SELECT pg_terminate_backend(%d)", leaving->pid);
	leaving = again;
	if (leaving->state.fenced)
	{
		phase_enter(leaving, PHASE_SERVING);
		on_failure(NULL);
		pg_log_info("the %s takes writes again, as before", leaving->db.label);
	}
	subscription_discard(leaving);
}

static void
check_readiness(Move *move)
{
	SyncpoolFindings findings = {0};

	/* Taken first, so that it shows any change that the checks may have missed. */
	move->schema_version = activity_schema_version(move->from);
	move->carry = (Carry){.from = move->from, .to = move->to, .tables = tables_list(move->from)};

	readiness_check(move->from, move->to, move->forward, move->carry.tables, &findings);
	if (options.reverse)
		readiness_check_way_back(move->from, move->to, &findings);
	print_findings(&findings);
	if (findings.errors > 0)
		refuse(psprintf("The %s still takes the writes.", move->from->db.label),
			   "the application cannot be moved to the %s", move->to->db.label);
}

/* Catches up until little is left for the time when writes are stopped. */
static void
reduce_lag(Move *move)
{
	double previous;
	double seconds;

	set_deadline(options.timeout_ms, "catching up");
	seconds = activity_catch_up(move->from, move->to);
	do
	{
		previous = seconds;
		if (seconds > SMALL_LAG_SECONDS)
			seconds = activity_catch_up(move->from, move->to);
	} while (seconds < previous / 2);
	set_deadline(0, NULL);
}

/*
 * Creating a slot waits for open transactions, so that happens now, but the slot
 * is temporary until it stands at the right position.
 */
static void
prepare_way_back(Move *move)
{
	Server *to = move->to;

	/* The subscription would refuse a table that only the publisher has. */
	Tables *tables = tables_shared(to, move->carry.tables);

	publish_tables(to, tables);
	members_record(move->from, tables, false);
	subscription_create(move->from, to, false);
	subscription_choose_role(move->from);

	move->spare_slot = literal(ask(to, "SELECT 'pg_syncpool_' || pg_backend_pid()"));
	set_deadline(options.timeout_ms,
				 psprintf("waiting for open transactions on the %s, to create a slot",
						  to->db.label));
	run(to, "SELECT pg_create_logical_replication_slot(%s, 'pgoutput', true)", move->spare_slot);
	set_deadline(0, NULL);
}

/* Passes over all that has been committed on "to", which came from "from". */
static void
advance_way_back(Move *move)
{
	set_activity("positioning the slot for the way back");
	run(move->to, "SET LOCAL synchronous_commit = local;"
				  "SELECT pg_logical_emit_message(true, 'pg_syncpool', '')");
	run(move->to, "SELECT pg_replication_slot_advance(%s, pg_current_wal_flush_lsn())",
		move->spare_slot);
}

static void
prepare(Move *move)
{
	pg_log_info("preparing the %s, while the application still runs", move->to->db.label);

	/* An earlier attempt may have left a way back, which would start too early. */
	subscription_drop(move->from, move->to);

	reduce_lag(move);
	carry_over(&move->carry);
	derived_refresh_views(move->from, move->to);
	if (move->forward)
		derived_gather_statistics(move->to);
	if (options.reverse)
		prepare_way_back(move);

	/* That may have taken long, and left the apply worker behind. */
	reduce_lag(move);
	carry_over(&move->carry);
	if (options.reverse)
		advance_way_back(move);
	reduce_lag(move);
	stop_point("prepared");
}

/* Steps 2 to 4. */
static void
stop_writes_and_complete(Move *move)
{
	Server *from = move->from;
	char *prepared;
	Quiet quiet;

	phase_enter(from, PHASE_STOPPED);
	stop_point("fenced");
	set_activity(psprintf("ending the sessions on the %s", from->db.label));
	fence_end_sessions(from, true);

	/* Their owners cannot get in to commit them, and must not do so afterwards. */
	prepared = ask(from, "SELECT gid FROM pg_prepared_xacts WHERE database = current_database()");
	if (prepared)
		refuse("Commit it or roll it back, and try again.",
			   "transaction \"%s\" is prepared on the %s", prepared, from->db.label);
	stop_point("sessions-ended");

	activity_drain(from, move->to, &quiet);
	stop_point("drained");
	carry_over(&move->carry);
	stop_point("carried");

	if (options.reverse)
		advance_way_back(move);

	set_activity(psprintf("confirming that the %s has not changed", from->db.label));
	if (strcmp(activity_schema_version(from), move->schema_version) != 0)
		refuse(move->forward ? "Run \"pg_syncpool migrate\" again, then the switchover." :
							   "Run the same command again.",
			   "the schema on the %s has changed during the %s", from->db.label,
			   move->forward ? "switchover" : "rollback");
	if (activity_resumed(from, &quiet))
		refuse("Only a superuser or a background worker can do that.  Stop it, and try again.",
			   "something has written to the %s after writes were stopped", from->db.label);
}

/* Step 5.  The commit also flushes whatever the apply worker and we have written before. */
static void
commit(Move *move)
{
	Server *to = move->to;

	set_activity(psprintf("opening the %s", to->db.label));

	/*
	 * Advancing a slot is not saved before the next checkpoint, and after a crash
	 * it would send the other server's own changes back.  A copy is saved at once.
	 */
	if (options.reverse)
		run(to, "SELECT pg_copy_logical_replication_slot(%s, %s, false)", move->spare_slot,
			literal(to->publication));
	stop_point("way-back-positioned");

	run(to, "BEGIN; ALTER SUBSCRIPTION %s DISABLE", identifier(to->subscription));
	to->state.turn = move->from->state.turn + 1;
	run(to, "%s", unpark_sql(move->from, to, PARKED_ALL, NULL));
	phase_enter(to, PHASE_SERVING);
	stop_point("before-commit");
	check_interrupts();

	set_deadline(0, NULL);
	forbid_refusal();
	on_failure(report_stuck);
	run(to, "COMMIT");
	on_failure(NULL);
}

/* Step 6.  Returns whether there is a way back. */
static bool
conclude(Server *from, Server *to)
{
	/* First, so that nothing that goes back can come here again. */
	subscription_retire(to, from);
	phase_enter(from, PHASE_STANDBY);
	park(to, from, PARKED_FOR_STREAM);
	stop_point("retired");
	if (!subscription_exists(from) || !slot_exists(to))
		return false;
	run(from, "ALTER SUBSCRIPTION %s ENABLE", identifier(from->subscription));
	stop_point("way-back-enabled");

	/* Exit status 0 promises that it works. */
	set_deadline(options.timeout_ms, "catching up");
	(void) activity_catch_up(to, from);
	set_deadline(0, NULL);
	return true;
}

static void
move_application(Server *from, Server *to, bool forward)
{
	Move move = {.from = from, .to = to, .forward = forward};
	double started;

	phase_recover(from);
	check_readiness(&move);
	leaving = from;
	on_failure(undo);
	prepare(&move);

	pg_log_info("stopping writes on the %s", from->db.label);
	started = now();
	set_deadline(options.timeout_ms, psprintf("fencing the %s", from->db.label));

	stop_writes_and_complete(&move);
	commit(&move);

	printf("The %s takes the writes now.  They were stopped for %.3f s.\n", to->db.label,
		   now() - started);
	fflush(stdout);
	stop_point("committed");
	if (move.spare_slot)
		run(to, "SELECT pg_drop_replication_slot(%s)", move.spare_slot);
}

static void
hand_over(Server *from, Server *to, bool forward)
{
	if (has_the_turn(from, to))
		move_application(from, to, forward);
	else
	{
		forbid_refusal();
		phase_recover(to);
		printf("The %s takes the writes already.\n", to->db.label);
	}

	if (conclude(from, to))
		printf("The %s is closed to the application, and follows the %s.\n", from->db.label,
			   to->db.label);
	else if (options.reverse)
		fail("the %s does not follow the %s, since --reverse was not given at the time",
			 from->db.label, to->db.label);
	else
		printf("The %s is closed to the application, and gets no more changes.\n", from->db.label);
}

void
command_switchover(Migration *migrations, int count)
{
	Server *source = &migrations->source;
	Server *target = &migrations->target;

	for (int i = 0; i < count; i++)
	{
		source = &migrations[i].source;
		target = &migrations[i].target;
		state_open(source, target, true);
		state_require(source, target);
		hand_over(source, target, true);
	}
}

void
command_rollback(Migration *migrations, int count)
{
	Server *source = &migrations->source;
	Server *target = &migrations->target;

	state_open(source, target, true);
	state_require(source, target);
	if (target->state.turn > 0)
	{
		hand_over(target, source, false);
		return;
	}
	if (!source->state.fenced)
		refuse("\"pg_syncpool finish\" gives the migration up.",
			   "there has been no switchover to roll back");
	phase_recover(source);
	subscription_drop(source, target);
}
