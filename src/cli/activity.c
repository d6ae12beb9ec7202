/*
 * activity.c
 *	  Watching the server that the application leaves: has the other got all of
 *	  its writes, and has anything been written since?
 */
#include "postgres_fe.h"

#include "fence.h"

/* Before 15, statistics are up to half a second old. */
#define COLLECTOR_DELAY_MS 600

/* After this long without progress, we ask why. */
#define PATIENCE_SECONDS 0.5

/* An apply worker takes less than this to notice that its WAL sender has gone. */
#define SENDER_SECONDS 2

/* Commits a mark, and sets the position and the xid. */
void
activity_mark(Server *server, Quiet *quiet)
{
	SyncpoolResult *mark = fetch(server, "program/mark");

	quiet->position = syncpool_get(mark, 0, "position");
	quiet->xid = syncpool_get(mark, 0, "xid");
	quiet->is_oldest = syncpool_get_bool(mark, 0, "is_oldest");
}

/*
 * The apply worker takes one message after the other, so once it has received a
 * position past the mark, it has committed every earlier transaction.
 */
bool
activity_reached(Server *to, const char *position)
{
	return holds(to,
				 "SELECT bool_or(received_lsn >= %s) FROM pg_stat_subscription w"
				 " JOIN pg_subscription s ON s.oid = subid AND relid IS NULL"
				 " WHERE s.subname = %s AND subdbid = " THIS_DATABASE,
				 literal(position), literal(to->subscription));
}

/* Completes "timed out while ...".  Only the extension keeps an apply worker's error. */
static char *
describe_wait(Server *to)
{
	char *waiting = psprintf("waiting for the %s to catch up", to->db.label);
	char *error = NULL;

	if (holds(to, "SELECT to_regclass('syncpool.progress') IS NOT NULL"))
		error = ask(to, "SELECT last_error FROM syncpool.get_status(%s)",
					literal(to->subscription));
	if (error)
		return psprintf("%s, whose apply worker is failing: %s", waiting, error);
	if (!holds(to, "SELECT true FROM pg_stat_subscription WHERE subname = %s AND pid IS NOT NULL",
			   literal(to->subscription)))
		return psprintf(
			"%s, whose apply worker is not running; that server's log says why, and "
			"a row that is in its way can be deleted after SET session_replication_role = replica",
			waiting);
	return waiting;
}

void
activity_wait(Server *to, const char *position)
{
	double asked = now();

	set_activity(psprintf("waiting for the %s to catch up", to->db.label));
	for (int tries = 0; !activity_reached(to, position); tries++)
	{
		pause_ms(Min(1 + tries / 10, 50));
		if (now() - asked < PATIENCE_SECONDS)
			continue;
		set_activity(describe_wait(to));
		asked = now();
	}
}

/* Waits until "to" has all that has committed on "from".  Returns the seconds that it took. */
double
activity_catch_up(Server *from, Server *to)
{
	double started = now();
	Quiet mark;

	activity_mark(from, &mark);
	activity_wait(to, mark.position);
	return now() - started;
}

/* Likewise, but returns false when the time is up. */
bool
activity_catch_up_within(Server *from, Server *to, double seconds)
{
	double until = now() + seconds;
	Quiet mark;

	activity_mark(from, &mark);
	while (!activity_reached(to, mark.position))
	{
		if (now() > until)
			return false;
		pause_ms(1);
	}
	return true;
}

/* A copy of a server's files has its state and its slot, but the other still reads the original. */
void
activity_confirm_sender(Server *from, Server *to)
{
	for (double until = now() + SENDER_SECONDS;
		 !holds(from, "SELECT active FROM pg_replication_slots WHERE slot_name = %s",
				literal(from->publication)) &&
		 activity_reached(to, "0/0");
		 pause_ms(10))
	{
		if (now() > until)
			refuse(psprintf("Check --%s.", from->db.label),
				   "the %s is replicating from another server than this %s", to->db.label,
				   from->db.label);
	}
}

/*
 * After a failover or restore that has lost WAL and kept the slot, the receiver may be ahead
 * of the sender.  It then seems to have reached every mark, and gets nothing.  If so, adds
 * an error and returns false.
 */
bool
activity_check_position(Server *from, Server *to, SyncpoolFindings *findings)
{
	const char *received =
		ask(to,
			"SELECT received_lsn FROM pg_stat_subscription w JOIN pg_subscription s"
			" ON s.oid = subid AND relid IS NULL WHERE s.subname = %s AND subdbid = " THIS_DATABASE,
			literal(to->subscription));

	/* Without an active slot, it is reading another server. */
	if (!received || !holds(from,
							"SELECT pg_current_wal_insert_lsn() < %s FROM pg_replication_slots"
							" WHERE slot_name = %s AND active AND NOT pg_is_in_recovery()",
							literal(received), literal(from->publication)))
		return true;
	add_finding(
		findings, true,
		psprintf("On the %s, run DO $$BEGIN WHILE pg_current_wal_lsn() < '%s' LOOP PERFORM "
				 "pg_logical_emit_message(false, '', ''), pg_switch_wal(); END LOOP; END$$.  "
				 "Save the rows that it has lost, and run \"pg_syncpool verify --repair\".",
				 from->db.label, received),
		"the %s has lost WAL that the %s had received, so its changes are passed over",
		from->db.label, to->db.label);
	return false;
}

/* NULL if the server does not count. */
static char *
write_counters(Server *server)
{
	SyncpoolResult *result = fetch(server, "program/write_counters");

	if (!syncpool_get_bool(result, 0, "needed"))
		return "none";
	if (!syncpool_version_has(server->db.version, SYNCPOOL_SHARED_STATISTICS))
	{
		pause_ms(COLLECTOR_DELAY_MS);
		result = fetch(server, "program/write_counters");
	}
	return syncpool_get_bool(result, 0, "counting") ? syncpool_get(result, 0, "counters") : NULL;
}

/* For a server that is fenced and guarded, and whose sessions have been ended. */
void
activity_note_quiet(Server *server, Quiet *quiet)
{
	server->state.counters = guard_count_writes(server);
	quiet->counters = write_counters(server);
	activity_mark(server, quiet);
}

/*
 * What has been written to since activity_note_quiet(), in words; or NULL.  The
 * WAL position cannot tell, since vacuum and other databases move it too.
 */
const char *
activity_resumed(Server *server, const Quiet *quiet)
{
	SyncpoolResult *written;
	char *counters;

	/* A session reports its counters at the latest when it ends. */
	fence_end_sessions(server, true);

	/* No transaction in the whole cluster has begun to write since the mark's. */
	if (quiet->is_oldest &&
		holds(server, "SELECT txid_current() = %s::bigint + 1", literal(quiet->xid)))
		return NULL;

	written = guard_writes(server, server->state.counters);
	if (written->count > 0)
		return psprintf("table \"%s\"", syncpool_get(written, 0, "label"));
	counters = write_counters(server);
	return counters && quiet->counters && strcmp(counters, quiet->counters) == 0 ?
			   NULL :
			   "a large object, a materialized view or another role's table";
}
