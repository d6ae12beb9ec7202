/*
 * switchover.c
 *	  The commands "switchover" and "rollback", which differ only in direction.
 *
 * Of the two servers, the one with the higher turn takes the writes, and the
 * other is fenced.  To move the application from one to the other:
 *
 * 1. Prove both equal, and prepare all that can be done while it runs (prepare.c).
 * 2. Fence "from", and end its sessions.  Now both are fenced.
 * 3. Wait until "to" has applied the last write, and copy what is not streamed.
 * 4. Confirm that nothing else has changed on either since the proof.
 * 5. In one transaction on "to": disable its subscription, lift its fence and
 *	  give it the higher turn.  This is the commit point.
 * 6. Drop the slot that is no longer needed, report what a superuser has written
 *	  to "from" in spite of the fence, and start the way back.
 *
 * A fence is lifted only on the server that has the higher turn, by a command
 * that holds the lock on both and so knows both turns.  Hence the two are never
 * open together.  If the answer to the COMMIT in step 5 is lost we ask again, and
 * failing that leave "from" fenced for the next run to decide.  That run starts
 * over if step 5 has not committed, and does step 6 if it has.
 *
 * Several databases take each step together.  After the first commit point the
 * only way is forward, so the others then stay fenced until they have moved too.
 */
#include "postgres_fe.h"

#include "follow.h"
#include "migrate.h"
#include "move.h"
#include "replication.h"

/* For each step of giving up, or of going on after the first commit point. */
#define RECOVERY_MS 10000

/* What the functions that run on a failure need to know. */
static struct
{
	Migration *migrations;
	Move *moves;
	int count;
	bool stop_begun;  /* the hooks are due */
	Move *committing; /* its COMMIT may have been sent */
	bool committed;	  /* some database has moved, and so must all */
} run_state;

/* These declare "move". */
#define foreach_move() \
	for (Move *move = run_state.moves; move < run_state.moves + run_state.count; move++)
#define foreach_pending() \
	foreach_move() \
		if (!move->done)

static bool
hook(const char *option, const char *command)
{
	return run_hook(option, command, run_state.migrations, run_state.count);
}

static void
report_stuck(void)
{
	pg_log_warning("writes may still be stopped on the %s", run_state.moves->pair.from->db.label);
	pg_log_warning_hint("Run the same command again as soon as both servers are up.");
	forbid_refusal();
}

/*
 * Ends our former backend from another connection, and reads the state there.
 * True if that backend is gone, and the lock is ours again.
 *
 * A backend that is stuck keeps the lock, and then nobody else can have had it.
 */
static bool
take_over(Server *server, int former_pid)
{
	double until = now() + 1;
	bool locked;

	run(server,
		"SET synchronous_commit = local; SELECT pg_terminate_backend(pid)"
		" FROM pg_stat_activity WHERE pid = %d AND usename = session_user",
		former_pid);
	while (!(locked = state_try_lock(server)) && now() < until)
		pause_ms(1);
	state_load(server);
	return locked;
}

/* Our connection may be the one that has failed or gone silent, so this uses another. */
static void
reopen(Move *move)
{
	Server *from = move->pair.from;
	const char *ours = from->state.stopped_by;
	Server *spare = move->spare;

	if (!spare || PQconsumeInput(spare->conn) == 0 || PQconsumeInput(spare->conn) == 0)
		spare = server_connect_again(from);
	move->pair.from = spare;
	(void) take_over(spare, from->pid);

	/* Any other command that had got further would have fenced it anew. */
	if (spare->state.phase != PHASE_STOPPED)
		return;
	if (!ours || !spare->state.stopped_by || strcmp(spare->state.stopped_by, ours) != 0)
		fail("another command has taken over database \"%s\"", from->dbname);
	phase_enter(spare, PHASE_SERVING);
	pg_log_info("the %s takes writes again, as before", from->db.label);
}

/* Runs on any failure before step 6. */
static void
undo(void)
{
	on_failure(report_stuck);
	set_deadline(RECOVERY_MS, "giving up");
	if (run_state.committing && !run_state.committed)
	{
		Server *to = run_state.committing->pair.to;
		Server *again = server_connect_again(to);

		run_state.committed = !take_over(again, to->pid) ||
							  has_the_turn(again, run_state.committing->pair.from);
	}
	if (run_state.committed)
		give_up(EXIT_FAILURE);

	/* Until something was prepared, there is only our own session to end. */
	foreach_pending()
	{
		if (move->compared)
			reopen(move);
	}
	on_failure(NULL);
	set_deadline(0, NULL);
	if (run_state.stop_begun)
		(void) hook("--after-abort", options.after_abort);

	set_deadline(options.timeout_ms + RECOVERY_MS, "cleaning up");
	foreach_pending()
	{
		if (!move->compared)
			continue;
		subscription_discard(move->pair.from);
		guard_remove(move->pair.from, false);
	}
}

/* Step 2. */
static void
stop_writes(void)
{
	const char *leader = NULL;

	foreach_pending()
	{
		Server *from = move->pair.from;

		leader = leader ? leader : from->dbname;
		from->state.stopped_by = psprintf("%d %f", from->pid, now());
		from->state.guarded = true;
		if (!run_state.committed)
			from->state.leader = run_state.count > 1 ? pg_strdup(leader) : NULL;
		phase_enter(from, PHASE_STOPPED);
	}
	stop_point("fenced");

	foreach_pending()
	{
		Server *from = move->pair.from;
		char *prepared;

		set_activity(psprintf("ending the sessions on the %s", from->db.label));
		fence_end_sessions(from, true);

		/* Their owners cannot get in to commit them, and must not do so afterwards. */
		prepared = ask(from,
					   "SELECT gid FROM pg_prepared_xacts WHERE database = current_database()");
		if (prepared)
			refuse("Commit it or roll it back, and try again.",
				   "transaction \"%s\" is prepared on the %s", prepared, from->db.label);
		guard_complete(from);
	}
	stop_point("sessions-ended");
}

/* Step 3. */
static void
drain(void)
{
	foreach_pending()
		activity_note_quiet(move->pair.from, &move->quiet);
	foreach_pending()
	{
		activity_wait(move->pair.to, move->quiet.position);

		/* A superuser's DDL may follow.  Its replay could begin a copy, and must wait. */
		if (move->pair.to->state.following)
			run(move->pair.to, "SELECT pg_advisory_lock(%d, 1)", LOCK_CLASS);
	}
	stop_point("drained");
	foreach_pending()
	{
		SyncpoolFindings findings = {0};

		carry_over(&move->carry);
		(void) inexact_pass(&move->pair, true, &findings);
		print_findings(&findings);
		if (findings.errors > 0)
			refuse("Remove the cause, and run the same command again.",
				   "not every table is known to be equal");
	}
	stop_point("carried");
}

static void
refuse_on_changes(const Server *to, const SyncpoolFindings *findings)
{
	print_findings(findings);
	if (findings->errors > 0)
		refuse("Run the same command again.", "the %s has changed since the comparison",
			   to->db.label);
}

/* Step 4. */
static void
confirm(Move *move)
{
	const Pair *pair = &move->pair;
	SyncpoolFindings findings = {0};
	const char *written;

	set_activity("confirming that nothing else has changed");
	if ((written = activity_resumed(pair->from, &move->quiet)) != NULL)
		refuse("Only a superuser or a background worker can do that.  Stop it, and try again.",
			   "something has written to the %s after writes were stopped: %s",
			   pair->from->db.label, written);
	readiness_check_tables(pair->to, pair->to == pair->target, move->carry.tables, &findings);
	refuse_on_changes(pair->to, &findings);
	if (!is_proof_current(move))
		refuse("Run the same command again.",
			   "a definition, role or setting has changed since the comparison");
	carry_sequences(&move->carry);
	advance_way_back(move);

	/* Only now, since the way back has just passed over any stray write. */
	(void) history_check(pair, false, &findings);
	refuse_on_changes(pair->to, &findings);
	confirm_synchronous_commit(pair->to);
}

/*
 * Step 5, up to the COMMIT.  That must not wait for a standby, where we could
 * neither take it back nor go on; confirm() has done so for all before it.
 */
static void
begin_commit(Move *move)
{
	Server *to = move->pair.to;
	const char *syncing;

	set_activity(psprintf("opening the %s", to->db.label));

	/*
	 * Advancing a slot is not saved before the next checkpoint, and after a crash
	 * it would send the other server's own changes back.  A copy is saved at once.
	 */
	if (move->spare_slot)
		run(to, "SELECT pg_copy_logical_replication_slot(%s, %s, false)", move->spare_slot,
			literal(to->publication));
	stop_point("way-back-positioned");

	to->state.turn = move->pair.from->state.turn + 1;
	to->state.proven = pg_strdup(move->versions.from);
	to->state.carried = carry_checksums(&move->carry);
	to->state.stop_xid = pg_strdup(move->quiet.xid);

	/* The subscription's lock keeps syncpool.resync() out from here on. */
	syncing =
		ask(to,
			"BEGIN; SET LOCAL synchronous_commit = local; ALTER SUBSCRIPTION %s DISABLE; %s; %s %s"
			"SELECT srrelid::regclass FROM pg_subscription_rel JOIN pg_subscription s"
			" ON s.oid = srsubid WHERE subname = %s AND srsubstate <> 'r'",
			identifier(to->subscription), phase_sql(to, PHASE_SERVING), move->unpark,
			move->follow_back ? follow_capture_sql(to) : "", literal(to->subscription));
	if (syncing && to == move->pair.target)
		refuse("Run the same command again.", "table \"%s\" is being copied again", syncing);
	stop_point("before-commit");
	check_interrupts();
}

static void
move_application(void)
{
	const char *to_label = run_state.moves->pair.to->db.label;
	double expected;
	double started;

	databases_confirm(run_state.moves->pair.from);
	on_failure(undo);
	expected = prepare_moves(run_state.moves, run_state.count);
	if (expected * 1000 > options.timeout_ms)
		refuse("Raise --timeout, or have the application write less to the tables that are not "
			   "replicated.",
			   "writes would stop for about %.1f s, which is longer than --timeout", expected);
	if (options.dry_run)
	{
		printf("The %s would be accepted, and writes would stop for about %.3f s.\n",
			   command_names[options.command], expected);
		give_up(EXIT_SUCCESS);
	}
	foreach_pending()
	{
		move->spare = server_connect_again(move->pair.from);
		move->pair.from->spare_pid = move->spare->pid;
	}
	stop_point("prepared");

	run_state.stop_begun = true;
	if (!hook("--before-stop", options.before_stop))
		refuse("Remove the cause, and run the same command again.", "nothing was switched");
	pg_log_info("stopping writes on the %s", run_state.moves->pair.from->db.label);
	started = now();
	set_deadline(options.timeout_ms, "raising the fence");
	stop_writes();
	drain();
	foreach_pending()
		confirm(move);
	databases_confirm(run_state.moves->pair.from);

	foreach_pending()
	{
		begin_commit(move);
		set_deadline(RECOVERY_MS, psprintf("opening the %s", to_label));
		run_state.committing = move;
		run(move->pair.to, "COMMIT; SELECT pg_advisory_unlock(%d, 1) WHERE %s", LOCK_CLASS,
			move->pair.to->state.following ? "true" : "false");
		run_state.committed = true;
		stop_point("one-committed");
	}
	set_deadline(0, NULL);
	on_failure(NULL);
	forbid_refusal();
	foreach_pending()
		printf("The %s takes the writes now%s.  They were stopped for %.3f s.\n", to_label,
			   run_state.count > 1 ? psprintf(" in database \"%s\"", move->pair.to->dbname) : "",
			   now() - started);
	fflush(stdout);

	/* For conclude().  The hook need not wait for this, and may change roles there. */
	foreach_pending()
		definitions_ask_version(move->pair.from, true);
	stop_point("committed");
}

static void
report_late_writes(Move *move, const char *version)
{
	Server *from = move->pair.from;
	char *objects = from->state.stopped_by ? guard_objects_version(from) : NULL;
	SyncpoolFindings findings = {0};

	/* Somebody has set another limit since we last looked. */
	if (!fence_stands(from))
	{
		phase_enter(from, from->state.phase);
		fence_end_sessions(from, false);
	}
	(void) audit(&(Pair){move->pair.to, from, move->pair.target}, move->done ? NULL : &move->carry,
				 version, &findings);
	if (!from->state.objects)
		from->state.objects = objects;
	if (findings.errors == 0)
		return;
	print_findings(&findings);
	pg_log_error("the application has moved, but the %s lacks those writes",
				 move->pair.to->db.label);
	exit_status = EXIT_FAILURE;
}

/* Step 6. */
static void
conclude(Move *move)
{
	Server *from = move->pair.from;
	Server *to = move->pair.to;
	const char *version = move->done ? NULL : definitions_collect_version(from);
	bool way_back = subscription_exists(from) && slot_exists(to);

	/* A failover must not take back the commit point once the slot is gone. */
	set_deadline(options.timeout_ms, NULL);
	confirm_synchronous_commit(to);
	set_deadline(0, NULL);
	if (move->spare_slot)
		run(to, "SELECT pg_drop_replication_slot(%s)", move->spare_slot);

	/* First, so that nothing that goes back can come here again. */
	subscription_retire(to, from);
	report_late_writes(move, version);

	/* Before any other DDL there, which could fire the application's event triggers. */
	if (way_back)
		park(to, from, PARKED_FOR_STREAM);
	if (from->state.stopped_by)
		from->state.timeline = timeline_of(&move->pair);
	if (from->state.stopped_by && way_back)
		globals_note(to, from);
	from->state.stopped_by = NULL;
	phase_enter(from, PHASE_STANDBY);

	/* It may have been opened by hand, and closed again, since an earlier run. */
	if (move->done)
		fence_end_sessions(from, false);
	follow_turn_round(from, to, way_back);
	stop_point("retired");

	if (way_back)
	{
		run(from, "ALTER SUBSCRIPTION %s ENABLE", identifier(from->subscription));
		stop_point("way-back-enabled");

		/* Exit status 0 promises that it works. */
		set_deadline(options.timeout_ms, "catching up");
		(void) activity_catch_up(to, from);
		set_deadline(0, NULL);
		printf("The %s is closed to the application, and follows the %s.\n", from->db.label,
			   to->db.label);
	}
	else if (options.reverse)
		fail(
			"the %s does not follow the %s, since --reverse was not given at the time, or the slot has been lost",
			from->db.label, to->db.label);
	else
		printf("The %s is closed to the application, and gets no more changes.\n", from->db.label);
	guard_remove(to, false);
	if (fence_stands(to))
		pg_log_warning("the %s lets no client in, as the %s had a connection limit of 0",
					   to->db.label, from->db.label);
}

/* The states must be open. */
static void
hand_over(Migration *migrations, int count, bool forward)
{
	bool pending = false;
	bool hook_due = false;
	bool reopened = false;

	run_state.migrations = migrations;
	run_state.moves = pg_malloc0(count * sizeof(Move));
	run_state.count = count;
	for (int i = 0; i < count; i++)
	{
		Server *source = &migrations[i].source;
		Server *target = &migrations[i].target;
		Move *move = &run_state.moves[i];
		Pair in_use = pair_in_use(source, target);

		move->pair = forward ? (Pair){source, target, target} : (Pair){target, source, target};
		move->done = has_the_turn(move->pair.to, move->pair.from);
		phase_require_arrival(in_use.from, in_use.to);
		pending |= !move->done;
		hook_due |= !move->done || move->pair.from->state.stopped_by;
		run_state.committed |= phase_must_go_on(move->pair.from, move->pair.to);

		/* Before our first commit there, which would wait without end. */
		set_deadline(options.timeout_ms, NULL);
		if (!move->done)
			confirm_synchronous_commit(move->pair.to);
		set_deadline(0, NULL);

		/* Before our first DDL there, which could fire the application's event triggers. */
		if (!move->done && move->pair.to->state.phase == PHASE_STANDBY)
			park(move->pair.from, move->pair.to, PARKED_FOR_STREAM);
		accept_remember(target);
	}

	foreach_move()
	{
		if (move->done)
			printf("The %s takes the writes already.\n", move->pair.to->db.label);
		if (!options.dry_run && (move->done || !run_state.committed))
			reopened |= phase_recover(move->done ? move->pair.to : move->pair.from);
	}

	/* The run that was killed may have left a pooler paused. */
	if (reopened && !hook("--after-abort", options.after_abort))
		exit_status = EXIT_FAILURE;
	if (pending)
		move_application();
	if (options.dry_run)
		return;

	forbid_refusal();
	if (hook_due && !hook("--after-switch", options.after_switch))
		exit_status = EXIT_FAILURE;
	foreach_move()
		conclude(move);
	if (pending)
		databases_confirm(run_state.moves->pair.from);
}

static void
open_all(Migration *migrations, int count)
{
	for (Migration *each = migrations; each < migrations + count; each++)
	{
		state_open(&each->source, &each->target, true);
		state_require(&each->source, &each->target);
	}
}

void
command_switchover(Migration *migrations, int count)
{
	open_all(migrations, count);
	hand_over(migrations, count, true);
}

/* Also gives up a switchover that was interrupted before its commit point. */
void
command_rollback(Migration *migrations, int count)
{
	bool interrupted = false;
	int moved = 0;

	open_all(migrations, count);
	for (Migration *each = migrations; each < migrations + count; each++)
	{
		if (each->target.state.turn > 0)
			continue;
		interrupted |= each->source.state.phase == PHASE_STOPPED;
		if (options.dry_run || each->source.state.phase != PHASE_STOPPED)
			continue;
		(void) phase_recover(&each->source);
		subscription_drop(&each->source, &each->target);
	}

	for (int i = 0; i < count; i++)
	{
		if (migrations[i].target.state.turn > 0)
			migrations[moved++] = migrations[i];
	}
	if (moved > 0)
		hand_over(migrations, moved, false);
	else if (!interrupted)
		refuse("\"pg_syncpool finish\" gives the migration up.",
			   "there has been no switchover to roll back");
	else if (!options.dry_run && !run_hook("--after-abort", options.after_abort, migrations, count))
		exit_status = EXIT_FAILURE;
}
