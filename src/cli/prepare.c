/*
 * prepare.c
 *	  All that a switchover or rollback does while the application still runs.
 *
 * The heart of it is the proof:
 *
 * 1. Bring roles and settings up to date, which the stream does not carry.
 * 2. Note the version of the definitions on both servers, park what has been added
 *	  by hand and would act on the stream's rows, and compare the definitions.
 * 3. Compare the contents.
 *
 * If the version is still the same while writes are stopped, and nothing but
 * replication has written to the receiving server, then both are still equal.
 * An application may deploy while we compare, so we go round again if it has.
 */
#include "postgres_fe.h"

#include "follow.h"
#include "migrate.h"
#include "move.h"
#include "replication.h"

/* Writes are stopped once catching up takes no longer than this, or stops improving. */
#define SMALL_LAG_SECONDS 0.1

#define MAX_PROOFS 5

/* Catches up until little is left for the time when writes are stopped.  Returns how long that is.
 */
static double
reduce_lag(const Pair *pair)
{
	double previous;
	double seconds;

	set_deadline(options.timeout_ms, "catching up");
	seconds = activity_catch_up(pair->from, pair->to);
	do
	{
		previous = seconds;
		if (seconds > SMALL_LAG_SECONDS)
			seconds = activity_catch_up(pair->from, pair->to);
	} while (seconds < previous / 2);
	set_deadline(0, NULL);
	return seconds;
}

/* Commits something, and so waits until the server's synchronous standbys have all so far. */
void
confirm_synchronous_commit(Server *server)
{
	set_activity(psprintf("waiting for a commit on the %s, which may lack its synchronous standby",
						  server->db.label));
	run(server, "SELECT pg_logical_emit_message(true, 'pg_syncpool', '')");
}

static void
refuse_on_errors(const Pair *pair, const SyncpoolFindings *findings)
{
	if (findings->errors == 0)
		return;
	print_findings(findings);
	refuse(pair->from->state.fenced ?
			   "Remove the cause, and run the same command again." :
			   psprintf("The %s still takes the writes.", pair->from->db.label),
		   "the application cannot be moved to the %s, in database \"%s\"", pair->to->db.label,
		   pair->to->dbname);
}

/* What must hold before we change anything, or wait for replication. */
static void
check_readiness(Move *move)
{
	const Pair *pair = &move->pair;
	SyncpoolFindings findings = {0};

	audit_require(pair);
	if (pair->to->state.phase == PHASE_STANDBY)
	{
		/* First, since the changes that are under way may name a role that has been dropped. */
		follow_settle(pair->from, pair->to);

		/* One may be waiting for a role's new name or privileges. */
		if (pair->to->state.following && globals_copy(pair->from, pair->to))
		{
			subscription_await(pair->to);
			follow_settle(pair->from, pair->to);
		}
	}
	readiness_check(pair->from, pair->to, pair->to == pair->target, tables_list(pair->from),
					&findings);
	if (options.reverse)
		readiness_check_way_back(pair->from, pair->to, &findings);

	/*
	 * A schema change is the likeliest reason for the others, and has the better remedy.  So it
	 * is for a stream that has stopped, of which we know no more on the way back.
	 */
	if (pair->to->state.phase == PHASE_STANDBY && subscription_enabled(pair->to) &&
		(findings.errors > 0 ||
		 (!pair->to->state.following && !activity_catch_up_within(pair->from, pair->to, 1))))
		definitions_compare(&(Pair){pair->from, pair->to, pair->target, .unprepared = true},
							&findings);
	refuse_on_errors(pair, &findings);
}

/* The comparison cannot tell of a privilege that only the target's version has. */
static void
revoke_surplus(const Pair *pair)
{
	if (pair->from->db.version < 170000 && pair->to->db.version >= 170000)
		run(pair->to, "SELECT; %s",
			join_column(fetch(pair->to, "program/surplus_maintain"), "sql", ";"));
}

/*
 * Our own copying changes the receiving server's version too, if not what it
 * stands for, so then we compare what has changed.
 */
bool
is_proof_current(Move *move)
{
	Versions versions = definitions_versions(&move->pair);
	SyncpoolFindings findings = {0};

	if (strcmp(versions.from, move->versions.from) != 0 ||
		strcmp(versions.fences, move->versions.fences) != 0)
		return false;
	if (strcmp(versions.to, move->versions.to) == 0)
		return true;

	/* What the last pass has copied may have another name by now. */
	if (move->pair.from->state.fenced)
		carry_over(&move->carry);
	revoke_surplus(&move->pair);
	move->versions.to = definitions_versions(&move->pair).to;

	/* The rows that are still to come must arrive as they are sent. */
	if (!move->pair.from->state.fenced)
	{
		park(move->pair.from, move->pair.to, PARKED_FOR_STREAM);
		apply_rules(move->pair.from, move->pair.to, SYNCPOOL_AT_STREAM, &findings);
	}
	move->unpark = unpark_sql(move->pair.from, move->pair.to, PARKED_ALL, NULL);
	definitions_compare(&move->pair, &findings);
	if (findings.errors == 0)
		contents_compare(&move->pair, move->carry.tables, Max(options.verify, VERIFY_CHANGED),
						 &findings);
	if (findings.errors > 0 && move->pair.from->state.fenced)
		print_findings(&findings);
	return findings.errors == 0;
}

/* Waits for the copies that are under way.  A ready table that is failing stays so. */
static void
await_tables(Server *target)
{
	char *name = literal(target->subscription);
	double until = now() + options.timeout_ms / 1000.0;
	bool settled = false;

	while (!settled && now() < until)
		settled = holds(target,
						"SELECT syncpool.wait(%s, '100 ms') OR health = 'failing' AND NOT EXISTS"
						" (SELECT FROM pg_subscription_rel WHERE srsubstate <> 'r')"
						" FROM syncpool.get_status(%s)",
						name, name);
}

/* False if a difference may be due to a change that was made meanwhile. */
static bool
prove(Move *move, VerifyLevel level, bool is_last_try)
{
	Pair *pair = &move->pair;
	SyncpoolFindings findings = {0};

	(void) reduce_lag(pair);
	activity_confirm_sender(pair->from, pair->to);
	globals_copy(pair->from, pair->to);
	globals_give_extensions(pair->from, pair->to);
	move->versions = definitions_versions(pair);
	park(pair->from, pair->to, PARKED_FOR_STREAM);

	/* This brings each schema change that the version covers. */
	(void) reduce_lag(pair);
	move->carry = (Carry){.from = pair->from, .to = pair->to, .tables = tables_list(pair->from)};
	if (pair->to == pair->target)
		await_tables(pair->to);
	revoke_surplus(pair);
	readiness_check(pair->from, pair->to, pair->to == pair->target, move->carry.tables, &findings);
	definitions_compare(pair, &findings);
	if (findings.errors == 0)
		guard_new_tables(pair->to);
	if (findings.errors == 0 && options.verify != VERIFY_NONE)
		inexact_begin(pair, move->carry.tables, &findings);
	if (findings.errors == 0)
		contents_compare(pair, move->carry.tables, level, &findings);
	if (findings.errors > 0 && !is_last_try &&
		strcmp(definitions_versions(pair).from, move->versions.from) != 0)
		return false;
	refuse_on_errors(pair, &findings);
	if (!move->compared)
		print_findings(&findings);
	move->unpark = unpark_sql(pair->from, pair->to, PARKED_ALL, NULL);
	return true;
}

/*
 * Creating a slot waits for open transactions, so that happens now, but the slot
 * is temporary until it stands at the right position.
 */
static void
prepare_way_back(Move *move)
{
	Server *from = move->pair.from;
	Server *to = move->pair.to;
	SyncpoolFindings findings = {0};

	/* The subscription would refuse a table that only the publisher has. */
	Tables *tables = tables_shared(to, move->carry.tables);

	publish_tables(to, tables);
	move->follow_back = to->state.following && follow_check(to, from, &findings);
	print_findings(&findings);
	if (move->follow_back)
		follow_prepare(to, from);
	members_record(from, tables, false);
	subscription_discard(from);
	subscription_create(from, to, false);
	if (move->spare_slot)
		return;

	move->spare_slot = literal(psprintf("pg_syncpool_%d", to->pid));
	set_deadline(options.timeout_ms,
				 psprintf("waiting for open transactions on the %s, to create a slot",
						  to->db.label));
	run(to, "SELECT pg_create_logical_replication_slot(%s, 'pgoutput', true)", move->spare_slot);
	set_deadline(0, NULL);
}

/* Passes over all that has been committed on "to", which came from "from". */
void
advance_way_back(Move *move)
{
	Quiet mark;

	if (!move->spare_slot)
		return;
	set_activity("positioning the slot for the way back");
	activity_mark(move->pair.to, &mark);
	run(move->pair.to, "SELECT pg_replication_slot_advance(%s, pg_current_wal_flush_lsn())",
		move->spare_slot);
}

/* The first pass of all that the stream does not bring, and the way back. */
static void
complete(Move *move)
{
	const Pair *pair = &move->pair;

	carry_over(&move->carry);
	(void) inexact_pass(pair, false, NULL);
	if (pair->to == pair->target)
		derived_gather_statistics(pair->to);
	if (options.reverse)
		prepare_way_back(move);
	if (!options.dry_run)
		guard_prepare(pair->from, !pair->target->state.no_follow_schema);
}

/* Does once more what will be done while writes are stopped, and returns how long that took. */
static double
rehearse(Move *move)
{
	double seconds;
	double started;

	(void) reduce_lag(&move->pair);
	carry_over(&move->carry);
	seconds = move->carry.seconds_expected + inexact_pass(&move->pair, false, NULL);
	advance_way_back(move);

	move->proven = is_proof_current(move);

	started = now();
	(void) definitions_versions(&move->pair);
	(void) guard_writes(move->pair.to, NULL);
	return 3 * (now() - started) + seconds + reduce_lag(&move->pair);
}

/* Prepares the moves that are not done, or refuses.  Returns how long writes are likely to stop. */
double
prepare_moves(Move *moves, int count)
{
	Move *end = moves + count;

	for (Move *move = moves; move < end; move++)
	{
		if (!move->done)
			check_readiness(move);
	}
	pg_log_info("preparing the %s, while the application still runs", moves->pair.to->db.label);

	for (int proofs = 1; proofs <= MAX_PROOFS; proofs++)
	{
		VerifyLevel again = Max(options.verify, VERIFY_CHANGED);
		bool proven = true;
		double seconds = 0;

		for (Move *move = moves; move < end; move++)
		{
			/* An earlier attempt may have left a way back, which would start too early. */
			if (!move->done && proofs == 1)
				subscription_drop(move->pair.from, move->pair.to);
			if (move->done || move->proven)
				continue;
			move->proven = prove(move, move->compared ? again : options.verify,
								 proofs == MAX_PROOFS);
			move->compared |= move->proven;
			if (move->proven)
				complete(move);
		}
		for (Move *move = moves; move < end; move++)
		{
			seconds += move->proven ? rehearse(move) : 0;
			proven &= move->done || move->proven;
		}
		if (proven)
			return seconds;
	}
	refuse("Try again when no schema, role or setting is being changed.",
		   "the definitions have changed during each of %d comparisons", MAX_PROOFS);
}
