/*
 * cut.c
 *	  One moment of the publisher's history, as both servers saw it.
 *
 * Under writes, two snapshots taken at will never show the same transactions.
 * Comparing again only the rows that differed is no answer: a missing row that
 * changes its key, or any missing row of a keyless table, can move into the
 * part that has already passed (slices.c copes with that, at a price).  So we
 * compare at one snapshot of the publisher's, and work out what the subscriber
 * held at that point of the stream.  Nothing is made to wait for us.
 *
 * 1. Take a local snapshot, so that no row removed from now on is vacuumed.
 * 2. Read the publisher's insert position, A.
 * 3. A commit is in the WAL, and can even be applied here, before it becomes
 *    visible.  List the transactions that have a write lock on the tables, and
 *    see each one finish, or idle, or wait for a lock.  In the last two cases
 *    it had not written its commit by A.  Nor had one that still has its lock a
 *    second after A was flushed, unless a synchronous standby holds it up.
 * 4. Take the publisher's snapshot, then read the insert position again, B.
 * 5. Wait until the apply worker has passed B.  Take another local snapshot.
 * 6. Read the local commit records since step 1.  Each of the apply worker's
 *    has the position of the publisher's commit.
 *
 * The publisher's snapshot sees every commit up to A and none past B.  For those
 * between, the apply worker has noted the publisher's xid (src/apply/notes.c),
 * which the snapshot sees or not.  So a local transaction is "before the cut" or
 * "after the cut", and the xmin and xmax of each row version then say whether it
 * was there at the cut.  One between A and B that has no note is "doubtful", and
 * so is the table of a writer that step 3 could not rule out.
 *
 * On a standby a commit is visible before it can be sent, so step 3 is void,
 * and the replay position stands in for the insert position.  Its snapshots do
 * not list the running xids, so there we try for A = B, which leaves no doubt.
 *
 * Where the doubts do not go away, a temporary replication slot replaces steps
 * 2 to 4.  Its snapshot sees exactly the commits before a known position, but
 * it has to wait for the transactions that are open.
 */
#include "postgres.h"

#include "access/xlog.h"
#include "storage/lwlock.h"
#include "utils/builtins.h"
#include "utils/snapmgr.h"
#include "utils/timestamp.h"

#include "apply/notes.h"
#include "base/stop_point.h"
#include "base/xact.h"
#include "compat.h"
#include "publisher/db.h"
#include "publisher/slot.h"
#include "verify/cut.h"

#define SNAPSHOT_ATTEMPTS 12
#define WRITER_PATIENCE_MS 25
#define LONGEST_COMMIT_MS 1000
#define STANDBY_WAIT_POLLS 4

/* Longer than the default pause before an apply worker is started again. */
#define STALL_PATIENCE_MS 8000
#define LAG_PATIENCE_MS (300 * 1000)
#define NUDGE_AFTER_MS 20

/* A copy of the apply worker's entry in shared memory. */
typedef struct ApplyProgress
{
	int pid; /* 0 if it is not running */
	XLogRecPtr received;
	XLogRecPtr finished;
	TimestampTz heard_at;
} ApplyProgress;

typedef struct SlotRequest
{
	const SyncpoolAddress *address;
	char *name;
	long patience_ms;
	SyncpoolConn *conn;
	PGresult *created;
} SlotRequest;

static const char *
position_query(const SyncpoolVerifier *verifier)
{
	return verifier->on_standby ? "SELECT pg_last_wal_replay_lsn(), pg_last_wal_receive_lsn()" :
								  "SELECT pg_current_wal_insert_lsn()";
}

static const char *
position_shape(const SyncpoolVerifier *verifier)
{
	return verifier->on_standby ? "1 LL" : "1 l";
}

static XLogRecPtr
read_position(SyncpoolVerifier *verifier)
{
	return syncpool_result_lsn(syncpool_conn_query(verifier->conn, position_query(verifier),
												   position_shape(verifier)),
							   0, 0);
}

static ApplyProgress
apply_progress(Oid subid)
{
	ApplyProgress progress = {0};

	LWLockAcquire(LogicalRepWorkerLock, LW_SHARED);
	foreach_ptr(LogicalRepWorker, worker, logicalrep_workers_find(subid, true, false))
	{
		if (!syncpool_is_leader_apply_worker(worker))
			continue;
		progress.pid = worker->proc->pid;
		progress.received = worker->last_lsn;
		progress.finished = worker->reply_lsn;
		progress.heard_at = worker->last_recv_time;
	}
	LWLockRelease(LogicalRepWorkerLock);
	return progress;
}

/*
 * The worker notes a message's position before it applies the message, so only
 * a later message, or a keepalive, shows that a commit is done.  The origin's
 * progress will not do: it moves before the local commit is visible.
 */
static bool
has_passed(const ApplyProgress *progress, XLogRecPtr position)
{
	return progress->received > position || progress->finished >= position;
}

static bool
slot_has_passed(SyncpoolVerifier *verifier, XLogRecPtr position)
{
	const char *slot_name = verifier->sub->slotname;
	PGresult *result;

	if (slot_name == NULL)
		return false;
	result = syncpool_conn_query(verifier->conn,
								 psprintf("SELECT confirmed_flush_lsn FROM pg_replication_slots"
										  " WHERE slot_name = %s",
										  quote_literal_cstr(slot_name)),
								 "? L");
	return PQntuples(result) == 1 && syncpool_result_lsn(result, 0, 0) >= position;
}

/* Only flushed WAL is sent.  An empty commit has the WAL writer flush it all. */
static void
nudge(SyncpoolVerifier *verifier)
{
	if (verifier->on_standby)
		return;
	if (verifier->nudge_conn == NULL)
	{
		MemoryContext caller = MemoryContextSwitchTo(verifier->context);

		verifier->nudge_conn = syncpool_conn_open(verifier->conn->address,
												  SYNCPOOL_VERIFY_APPLICATION, false);
		MemoryContextSwitchTo(caller);
	}
	syncpool_conn_command(verifier->nudge_conn, "SELECT txid_current()");
}

/*
 * Waits until the apply worker has passed "position", for as long as it keeps
 * moving.  Meanwhile keeps *local_start, a place in the local WAL, as late as
 * it can be without passing the commit of anything beyond "certain".
 */
static bool
await_apply(SyncpoolVerifier *verifier, XLogRecPtr position, XLogRecPtr certain,
			XLogRecPtr *local_start)
{
	TimestampTz started = GetCurrentTimestamp();
	TimestampTz moved = started;
	ApplyProgress best = apply_progress(verifier->sub->oid);
	bool nudged = false;

	for (;;)
	{
		XLogRecPtr local_end = GetXLogInsertRecPtr();
		ApplyProgress now = apply_progress(verifier->sub->oid);
		long waited = syncpool_since(started);

		syncpool_notes_request();
		if (local_start && !XLogRecPtrIsInvalid(now.received) && now.received <= certain)
			*local_start = local_end;
		if (has_passed(&now, position))
			return true;

		/* One that fails and starts again hears much and gets nowhere. */
		if (now.received > best.received || (now.pid == best.pid && now.heard_at > best.heard_at))
			moved = GetCurrentTimestamp();
		best.received = Max(best.received, now.received);
		best.heard_at = now.heard_at;

		if ((now.pid == 0 && !verifier->sub->enabled) ||
			(verifier->stalled && best.received <= verifier->stalled_at))
			break;
		if (syncpool_since(moved) > STALL_PATIENCE_MS || waited > LAG_PATIENCE_MS)
		{
			verifier->stalled = true;
			verifier->stalled_at = waited > LAG_PATIENCE_MS ? PG_UINT64_MAX : best.received;
			break;
		}

		if (!nudged && waited >= NUDGE_AFTER_MS)
		{
			nudge(verifier);
			nudged = true;
		}

		/* An idle worker then asks the WAL sender for its position. */
		if (nudged)
			logicalrep_worker_wakeup(verifier->sub->oid, InvalidOid);
		syncpool_sleep(SYNCPOOL_WAIT_SYNC, Min(1 + waited / 10, 50));
	}
	return slot_has_passed(verifier, position);
}

/*
 * Readies the session, and lets a lagging apply worker catch up while we hold
 * no snapshot on the publisher.
 */
void
syncpool_cut_prepare(SyncpoolVerifier *verifier)
{
	syncpool_conn_command(verifier->conn,
						  psprintf("SET plan_cache_mode = force_generic_plan; %s",
								   syncpool_conn_sql(verifier->conn, "publisher/writers", NULL)));
	(void) await_apply(verifier, read_position(verifier), InvalidXLogRecPtr, NULL);
}

static List *
read_writers(const PGresult *result)
{
	List *writers = NIL;

	for (int row = 0; row < PQntuples(result); row++)
	{
		SyncpoolRemoteWriter *writer = palloc(sizeof(SyncpoolRemoteWriter));

		writer->source_oid = (Oid) syncpool_result_int(result, row, 0);
		writer->pid = (int) syncpool_result_int(result, row, 1);
		writer->vxid = PQgetvalue(result, row, 2);
		writers = lappend(writers, writer);
	}
	return writers;
}

/* Those of the writers that are in the result too. */
static List *
still_writing(List *writers, const PGresult *result)
{
	foreach_ptr(SyncpoolRemoteWriter, writer, writers)
	{
		bool found = false;

		for (int row = 0; row < PQntuples(result) && !found; row++)
			found = strcmp(writer->vxid, PQgetvalue(result, row, 2)) == 0;
		if (!found)
			writers = foreach_delete_current(writers, writer);
	}
	return writers;
}

/*
 * A standby makes a commit visible just before it moves the replay position
 * past it.  If there was a record to replay, let that one finish.
 */
static XLogRecPtr
position_after_replay(SyncpoolVerifier *verifier, const PGresult *result)
{
	XLogRecPtr replayed = syncpool_result_lsn(result, 0, 0);
	XLogRecPtr position;
	TimestampTz deadline = syncpool_after(WRITER_PATIENCE_MS * 4);

	if (syncpool_result_lsn(result, 0, 1) == replayed)
		return replayed;
	while ((position = read_position(verifier)) == replayed && syncpool_until(deadline) > 0)
		syncpool_sleep(SYNCPOOL_WAIT_PUBLISHER, 1);
	return position;
}

/*
 * Steps 2 to 4 in one message.  Unless "afresh" is set, the cut keeps its A, and
 * only loses the writers that have been seen off since.
 */
static void
take_remote_snapshot(SyncpoolVerifier *verifier, SyncpoolCut *cut, const char *writers, bool afresh)
{
	SyncpoolConn *conn = verifier->conn;
	const char *position = position_query(verifier);
	PGresult *before;
	PGresult *busy;
	PGresult *after;
	PGresult *snapshot;

	syncpool_conn_send(conn, psprintf("ROLLBACK; BEGIN; %s; %s; COMMIT;"
									  " BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; %s;"
									  " SELECT txid_current_snapshot()",
									  position, writers, position));
	before = syncpool_conn_expect(conn, position_shape(verifier));
	busy = syncpool_conn_expect(conn, "* iIt");
	after = syncpool_conn_expect(conn, position_shape(verifier));
	snapshot = syncpool_conn_expect(conn, "1 t");
	(void) syncpool_conn_finish(conn, NULL);

	if (afresh)
		cut->sees_all_to = syncpool_result_lsn(before, 0, 0);
	cut->writers = afresh ? read_writers(busy) : still_writing(cut->writers, busy);
	if (verifier->on_standby)
		cut->sees_none_past = position_after_replay(verifier, after);
	else
	{
		cut->sees_none_past = syncpool_result_lsn(after, 0, 0);
		if (SYNCPOOL_GUARD("verify-notes"))
			cut->remote = syncpool_snapshot_parse(PQgetvalue(snapshot, 0, 0));
	}
}

/* Could one of the writers be waiting for a synchronous standby? */
static bool
may_await_standby(SyncpoolVerifier *verifier, List *writers)
{
	StringInfoData sql;

	initStringInfo(&sql);
	appendStringInfoString(
		&sql, "SELECT current_setting('synchronous_standby_names') <> '' AND"
			  " (NOT pg_has_role('pg_read_all_stats', 'USAGE') OR EXISTS"
			  "  (SELECT FROM pg_stat_activity WHERE wait_event = 'SyncRep' AND (false");

	/* Any session can commit a prepared transaction. */
	foreach_ptr(SyncpoolRemoteWriter, writer, writers)
		appendStringInfo(&sql, " OR %d IN (0, pid)", writer->pid);
	appendStringInfoString(&sql, ")))");
	return syncpool_result_bool(syncpool_conn_query(verifier->conn, sql.data, "1 b"), 0, 0);
}

/*
 * Step 3 for slow writers, once A has been flushed: waits until each has ended or
 * has outlasted any commit.  Leaves in the cut those for which that cannot be told.
 */
static void
outwait_writers(SyncpoolVerifier *verifier, SyncpoolCut *cut, const char *writers)
{
	char *sql = psprintf("SELECT pg_stat_clear_snapshot(); %s", writers);
	TimestampTz deadline = syncpool_after(LONGEST_COMMIT_MS);
	int standby_waits = 0;

	while (cut->writers != NIL && standby_waits < STANDBY_WAIT_POLLS)
	{
		bool late = syncpool_until(deadline) == 0;

		cut->writers = still_writing(cut->writers,
									 syncpool_conn_query(verifier->conn, sql, "* iIt"));
		standby_waits = may_await_standby(verifier, cut->writers) ? standby_waits + 1 : 0;
		if (late && standby_waits == 0)
			cut->writers = NIL;
		syncpool_sleep(SYNCPOOL_WAIT_PUBLISHER, WRITER_PATIENCE_MS);
	}
}

/* Step 1.  The caller's own snapshot may be as old as its transaction. */
static SyncpoolCut *
begin_cut(XLogRecPtr *local_start)
{
	SyncpoolCut *cut = palloc0(sizeof(SyncpoolCut));

	syncpool_notes_request();
	*local_start = GetXLogInsertRecPtr();
	cut->horizon = RegisterSnapshot(GetLatestSnapshot());
	return cut;
}

/* Steps 5 and 6. */
static void
finish_cut(SyncpoolVerifier *verifier, SyncpoolCut *cut, XLogRecPtr local_start)
{
	SYNCPOOL_STOP_POINT("verify-snapshot", NULL);
	cut->behind = !await_apply(verifier, cut->sees_none_past, cut->sees_all_to, &local_start);
	cut->snapshot = RegisterSnapshot(GetLatestSnapshot());
	if (SYNCPOOL_GUARD("verify-rewind"))
		syncpool_cut_place_commits(cut, verifier->sub->oid, local_start);
}

/* A cut that waits for nobody on the publisher, and may leave doubts. */
SyncpoolCut *
syncpool_cut_take(SyncpoolVerifier *verifier, List *sources)
{
	char *writers = psprintf("EXECUTE writers('%s')", syncpool_sources_oids(sources));
	XLogRecPtr local_start;
	SyncpoolCut *cut = begin_cut(&local_start);
	TimestampTz deadline = syncpool_after(WRITER_PATIENCE_MS);
	int attempts = 0;

	syncpool_conn_command(verifier->conn, "BEGIN");
	do
		take_remote_snapshot(verifier, cut, writers, true);
	while (cut->remote == NULL && cut->sees_all_to != cut->sees_none_past &&
		   ++attempts < SNAPSHOT_ATTEMPTS);

	while (cut->writers != NIL && syncpool_until(deadline) > 0)
		take_remote_snapshot(verifier, cut, writers, false);
	if (cut->writers != NIL)
	{
		(void) await_apply(verifier, cut->sees_all_to, cut->sees_all_to, &local_start);
		outwait_writers(verifier, cut, writers);
		take_remote_snapshot(verifier, cut, writers, false);
	}

#ifdef SYNCPOOL_STOP_POINTS
	/* As if the publisher had been slow to say where its snapshot ends. */
	if (!SYNCPOOL_GUARD("verify-prompt-position"))
	{
		SYNCPOOL_STOP_POINT("verify-position", NULL);
		cut->sees_none_past = read_position(verifier);
	}
#endif

	finish_cut(verifier, cut, local_start);
	return cut;
}

/* Leaves "created" NULL if the slot does not come in time. */
static void
create_slot(void *arg)
{
	SlotRequest *request = arg;

	request->conn = syncpool_conn_open(request->address, SYNCPOOL_VERIFY_APPLICATION, true);
	syncpool_conn_send(request->conn,
					   psprintf("CREATE_REPLICATION_SLOT %s TEMPORARY LOGICAL pgoutput"
								" EXPORT_SNAPSHOT",
								request->name));
	if (syncpool_conn_poll(request->conn, SYNCPOOL_WAIT_PUBLISHER, request->patience_ms))
		request->created = syncpool_conn_expect(request->conn, "1 tltT");
}

/* A cut without doubts, or NULL if the publisher cannot make a slot in that time. */
SyncpoolCut *
syncpool_cut_take_exact(SyncpoolVerifier *verifier, long patience_ms)
{
	SlotRequest request = {.address = verifier->conn->address,
						   .name = psprintf("syncpool_verify_%u", (uint32) verifier->conn->pid),
						   .patience_ms = patience_ms};
	XLogRecPtr local_start;
	SyncpoolCut *cut = begin_cut(&local_start);
	ErrorData *error = syncpool_attempt_nested(create_slot, &request);

	if (error && error->sqlerrcode == ERRCODE_QUERY_CANCELED)
		ReThrowError(error);
	if (request.created)
		syncpool_conn_command(verifier->conn,
							  psprintf("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY;"
									   " SET TRANSACTION SNAPSHOT %s",
									   quote_literal_cstr(PQgetvalue(request.created, 0, 2))));
	if (request.conn)
		syncpool_conn_close(request.conn);

	verifier->slot_failed = request.created == NULL;
	if (verifier->slot_failed)
	{
		/* A WAL sender that waits for a transaction does not notice that we have gone. */
		syncpool_slot_vacate(verifier->conn, request.name, 0);
		UnregisterSnapshot(cut->horizon);
		return NULL;
	}

	cut->sees_all_to = cut->sees_none_past = syncpool_result_lsn(request.created, 0, 1);
	finish_cut(verifier, cut, local_start);
	return cut;
}

void
syncpool_cut_release(SyncpoolVerifier *verifier, SyncpoolCut *cut)
{
	syncpool_conn_command(verifier->conn, "ROLLBACK");
	UnregisterSnapshot(cut->snapshot);
	UnregisterSnapshot(cut->horizon);
}

/* A writer of this table that step 3 could not rule out, or NULL. */
const SyncpoolRemoteWriter *
syncpool_cut_writer(const SyncpoolCut *cut, Oid source_oid)
{
	foreach_ptr(SyncpoolRemoteWriter, writer, cut->writers)
	{
		if (writer->source_oid == source_oid)
			return writer;
	}
	return NULL;
}
