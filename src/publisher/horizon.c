/*
 * horizon.c
 *	  Positions in the publisher's WAL, and the rule that lets one replication
 *	  slot serve many snapshots.
 *
 * A table is copied under an ordinary snapshot, and then gets from the stream
 * every transaction that commits from the horizon's position on and that the
 * snapshot does not see.  That is complete unless the snapshot misses a
 * transaction whose changes to the table the stream will not bring:
 *
 * - one whose commit record lies before the position, but which still looks in
 *   progress because it is slow or waits for a synchronous standby;
 * - one that wrote to the table before the table joined the publication.
 *
 * Such a transaction was either running when the horizon was created or
 * widened, or has come by in the stream since.  We call these the suspects,
 * until some snapshot sees them.  CREATE SUBSCRIPTION waits out the second kind
 * as it creates its slot; with FOR ALL TABLES, a transaction that is seen not to
 * be committing is then no suspect.  The horizon is widened after each REFRESH,
 * and whenever a snapshot shows that the publications have changed.
 *
 * There is no need to wait for them all, as creating a slot would.  A
 * transaction keeps its lock on a table that it wrote to until after it has
 * become visible.  So if no suspect holds a write lock on the table or one of
 * its partitions now, then whichever of them have written to it are visible to
 * any later snapshot; and those that write to it later have not committed yet,
 * and write to a published table.
 *
 * Before the minor releases of May 2025, decoding a transaction that was open
 * across ALTER PUBLICATION could leave a walsender believing for good that the
 * table is not published.  On those publishers we wait for every open
 * transaction, and then start a new stream behind them all.
 *
 * A standby's snapshots do not list running transactions.  There the caller
 * takes snapshots from new slots, and nobody is a suspect.
 */
#include "postgres.h"

#include "access/transam.h"
#include "utils/builtins.h"
#include "utils/memutils.h"

#include "base/stop_point.h"
#include "publisher/horizon.h"
#include "publisher/quote.h"

/* Every WAL page size is a multiple of this. */
#define SMALLEST_WAL_PAGE 1024

/* The suspects are pruned each time there are this many more. */
#define PRUNE_INTERVAL 65536

#define FLUSH_POLL_MS 10

/*
 * A commit is flushed at once only if its transaction wrote something else.
 * The message is rolled back, so that no consumer of the publisher sees it.
 */
#define FLUSH_NOW_SQL \
	"BEGIN READ WRITE; SET LOCAL synchronous_commit = local; SAVEPOINT s;" \
	" SELECT pg_logical_emit_message(true, 'pg_syncpool', ''::text);" \
	" ROLLBACK TO s; COMMIT"

/* This takes until the WAL writer's next round. */
#define FLUSH_SOON_SQL "ROLLBACK; SELECT pg_current_xact_id()"

static void
xids_add(SyncpoolHorizon *horizon, SyncpoolXids *set, TransactionId xid)
{
	if (set->count == set->room)
	{
		set->room = Max(set->room * 2, 64);
		set->xids = set->xids ? repalloc(set->xids, set->room * sizeof(xid)) :
								MemoryContextAlloc(horizon->context, set->room * sizeof(xid));
	}
	set->xids[set->count++] = xid;
}

static void
xids_prune(SyncpoolXids *set, const SyncpoolSnapshot *snapshot)
{
	int kept = 0;

	for (int i = 0; i < set->count; i++)
	{
		if (!syncpool_snapshot_sees(snapshot, set->xids[i]))
			set->xids[kept++] = set->xids[i];
	}
	set->count = kept;
}

static bool
xids_contain(const SyncpoolXids *set, TransactionId xid)
{
	for (int i = 0; i < set->count; i++)
	{
		if (set->xids[i] == xid)
			return true;
	}
	return false;
}

static PGresult *
try_by(SyncpoolConn *conn, const char *sql, const char *shape, TimestampTz deadline,
	   void (*late)(void *), void *arg)
{
	syncpool_conn_send(conn, sql);
	while (late && PQisBusy(conn->pg))
	{
		if (!syncpool_conn_poll(conn, SYNCPOOL_WAIT_PUBLISHER, syncpool_until(deadline)))
		{
			late(arg);
			break;
		}
	}
	return syncpool_conn_finish(conn, shape);
}

static XLogRecPtr
read_position(SyncpoolHorizon *horizon, TimestampTz deadline, void (*late)(void *), void *arg)
{
	PGresult *result = try_by(horizon->conn,
							  horizon->standby ?
								  "SELECT pg_last_wal_replay_lsn(), pg_is_in_recovery()" :
								  "SELECT pg_current_wal_flush_lsn(), pg_current_snapshot()",
							  horizon->standby ? "1 Lb" : "1 lt", deadline, late, arg);

	if (syncpool_result_failed(result))
		syncpool_result_raise(result, "could not read the publisher's WAL position");

	if (!horizon->standby)
		xids_prune(&horizon->suspects, syncpool_snapshot_parse(PQgetvalue(result, 0, 1)));
	else if (!syncpool_result_bool(result, 0, 1))
		ereport(ERROR, errcode(ERRCODE_CONNECTION_FAILURE),
				errmsg("the publisher has been promoted"));
	return syncpool_result_lsn(result, 0, 0);
}

/* Has the publisher flush all the WAL that it has now. */
static void
request_flush(SyncpoolHorizon *horizon, TimestampTz deadline, void (*late)(void *), void *arg)
{
	if (syncpool_result_failed(try_by(horizon->conn, FLUSH_NOW_SQL, NULL, deadline, late, arg)))
		(void) try_by(horizon->conn, FLUSH_SOON_SQL, NULL, deadline, late, arg);
}

XLogRecPtr
syncpool_wal_position_by(SyncpoolHorizon *horizon, TimestampTz deadline, void (*late)(void *),
						 void *arg)
{
	XLogRecPtr position = read_position(horizon, deadline, late, arg);

	/* A flush of whole pages can end inside a record, and stay there. */
	if (!horizon->standby && position % SMALLEST_WAL_PAGE == 0 && SYNCPOOL_GUARD("flush-request"))
		request_flush(horizon, deadline, late, arg);
	return position;
}

XLogRecPtr
syncpool_wal_position(SyncpoolHorizon *horizon)
{
	return syncpool_wal_position_by(horizon, 0, NULL, NULL);
}

void
syncpool_wal_flush(SyncpoolHorizon *horizon, XLogRecPtr position)
{
	for (int tries = 0; read_position(horizon, 0, NULL, NULL) < position; tries++)
	{
		if (tries == 0 && SYNCPOOL_GUARD("flush-request"))
			request_flush(horizon, 0, NULL, NULL);
		else
			syncpool_sleep(SYNCPOOL_WAIT_PUBLISHER, FLUSH_POLL_MS);
	}
}

bool
syncpool_has_decoding_fixes(const SyncpoolConn *conn)
{
	static const int first_good[] = {140018, 150013, 160009, 170005};
	int version = conn->version;

	for (size_t i = 0; i < lengthof(first_good); i++)
	{
		if (version / 10000 == first_good[i] / 10000 && version < first_good[i])
			return false;
	}
	return SYNCPOOL_GUARD("recent-publisher");
}

/* The walsender of 14 never asks again whether a table that it has met is a published partition. */
bool
syncpool_stream_meets_new_tables(const SyncpoolConn *conn)
{
	return syncpool_has_decoding_fixes(conn) &&
		   (conn->version >= 150000 || !SYNCPOOL_GUARD("new-partitions"));
}

/*
 * A snapshot would not do: it leaves out those newer than the last to end.  The
 * state alone does not rule out a commit: a parallel apply worker's stays idle.
 */
static void
add_running(SyncpoolHorizon *horizon, SyncpoolXids *set, bool only_committing)
{
	PGresult *result;

	if (horizon->standby)
		return;
	result = syncpool_conn_query(
		horizon->conn,
		psprintf("SELECT transactionid FROM pg_locks l WHERE locktype = 'transactionid'"
				 " AND mode = 'ExclusiveLock' AND granted AND NOT (%s AND EXISTS"
				 "  (SELECT FROM pg_stat_activity WHERE pid = l.pid"
				 "   AND (state = 'idle in transaction' AND wait_event = 'ClientRead'"
				 "    OR wait_event = 'PgSleep')))",
				 only_committing ? "true" : "false"),
		"* i");
	for (int row = 0; row < PQntuples(result); row++)
		xids_add(horizon, set, (TransactionId) syncpool_result_int(result, row, 0));
}

/* In this order, any commit before the position is visible or a suspect. */
static void
move_to_present(SyncpoolHorizon *horizon, bool settled)
{
	horizon->position = syncpool_wal_position(horizon);
	if (SYNCPOOL_GUARD("open-transactions"))
		add_running(horizon, &horizon->suspects, settled);
}

/* Every way of adding a table, or changing its filter, makes a row with a new OID. */
static char *
membership_expression(const SyncpoolConn *conn, List *publications)
{
	return psprintf(
		"(SELECT concat(bool_and(puballtables), string_agg(concat(' ', p.oid, ':', p.xmin,"
		" (SELECT ':' || sum(oid::int8) FROM pg_publication_rel WHERE prpubid = p.oid), %s),"
		" '' ORDER BY p.oid)) FROM pg_publication p WHERE pubname::text = ANY (%s))",
		conn->version >= 150000 ?
			"(SELECT ':' || sum(oid::int8) FROM pg_publication_namespace WHERE pnpubid = p.oid)" :
			"''",
		syncpool_quote_array(publications));
}

/* This must come before the list of running transactions is read. */
static PGresult *
read_membership(SyncpoolHorizon *horizon)
{
	PGresult *result = syncpool_conn_query(
		horizon->conn, psprintf("SELECT %s, pg_is_in_recovery()", horizon->membership_sql), "1 tb");

	if (horizon->membership)
		pfree(horizon->membership);
	horizon->membership = MemoryContextStrdup(horizon->context, PQgetvalue(result, 0, 0));
	return result;
}

SyncpoolHorizon *
syncpool_horizon_create(SyncpoolConn *conn, List *publications, bool as_founded)
{
	SyncpoolHorizon *horizon = palloc0(sizeof(SyncpoolHorizon));
	bool settled;

	horizon->context = CurrentMemoryContext;
	horizon->conn = conn;
	horizon->membership_sql = membership_expression(conn, publications);
	horizon->standby = syncpool_result_bool(read_membership(horizon), 0, 1);

	/* Only FOR ALL TABLES rules out that a table has left and joined again since. */
	settled = as_founded && horizon->membership[0] == 't';
	move_to_present(horizon, settled);
	if (!settled && !syncpool_has_decoding_fixes(conn))
		syncpool_horizon_widen(horizon);
	return horizon;
}

void
syncpool_horizon_widen(SyncpoolHorizon *horizon)
{
	(void) read_membership(horizon);
	if (!SYNCPOOL_GUARD("open-transactions"))
		return;

	/* This entry forces a new stream even if nothing is running now. */
	if (!syncpool_stream_meets_new_tables(horizon->conn))
		xids_add(horizon, &horizon->barrier, FrozenTransactionId);
	add_running(horizon,
				syncpool_has_decoding_fixes(horizon->conn) ? &horizon->suspects : &horizon->barrier,
				false);
}

void
syncpool_horizon_jump(SyncpoolHorizon *horizon)
{
	move_to_present(horizon, true);
}

bool
syncpool_horizon_pass(SyncpoolHorizon *horizon, TransactionId xid)
{
	if (horizon->standby || !SYNCPOOL_GUARD("passed-transactions"))
		return false;
	xids_add(horizon, &horizon->suspects, xid);
	return horizon->suspects.count % PRUNE_INTERVAL == 0;
}

/* From the columns xid, pid and seconds open, starting at the given one. */
static char *
describe_transaction(const PGresult *result, int row, int column)
{
	int64 seconds = syncpool_result_int(result, row, column + 2);
	const char *xid = PQgetvalue(result, row, column);
	const char *age = "";

	if (!PQgetisnull(result, row, column + 2))
		age = seconds < 120 ? psprintf(", open for %d s", (int) seconds) :
							  psprintf(", open for %d min", (int) (seconds / 60));

	return psprintf("publisher transaction %s%s(%s%s%s)", xid, *xid ? " " : "",
					PQgetisnull(result, row, column + 1) ? "prepared" : "pid ",
					PQgetvalue(result, row, column + 1), age);
}

/* Returns a transaction of the barrier that is still open, if there is one. */
static char *
check_barrier(SyncpoolHorizon *horizon)
{
	PGresult *result = syncpool_conn_query(
		horizon->conn,
		"SELECT l.transactionid, l.pid, extract(epoch FROM now() - a.xact_start)::int8"
		" FROM pg_locks l LEFT JOIN pg_stat_activity a USING (pid)"
		" WHERE l.locktype = 'transactionid' AND l.mode = 'ExclusiveLock'",
		"* iII");

	for (int row = 0; row < PQntuples(result); row++)
	{
		if (xids_contain(&horizon->barrier, (TransactionId) syncpool_result_int(result, row, 0)))
			return describe_transaction(result, row, 0);
	}
	return NULL;
}

/*
 * Who holds a write lock on the tables or their partitions, may be attaching a
 * partition, or holds or wants an exclusive lock.  While a transaction is being
 * prepared its locks move one by one, and the lock on its xid may no longer name
 * it; so backends' xids are read first (the first statement fixes
 * pg_stat_activity for the second).
 */
static PGresult *
read_locks(SyncpoolHorizon *horizon, List *sources)
{
	return syncpool_conn_query(
		horizon->conn,
		psprintf(
			"SELECT FROM pg_stat_get_activity(0);"
			"WITH locks AS MATERIALIZED (SELECT * FROM pg_locks"
			" WHERE mode <> 'AccessShareLock')"
			"SELECT r.relid, l.mode = 'AccessExclusiveLock',"
			" coalesce(a.backend_xid, x.transactionid), l.pid,"
			" extract(epoch FROM now() - a.xact_start)::int8"
			" FROM locks l LEFT JOIN pg_stat_get_activity(NULL) a ON a.pid = l.pid"
			" LEFT JOIN locks x ON l.pid IS NULL AND x.locktype = 'transactionid'"
			"  AND x.virtualtransaction = l.virtualtransaction CROSS JOIN LATERAL"
			" (SELECT l.relation UNION SELECT pg_partition_ancestors(l.relation)::oid) r(relid)"
			" WHERE l.locktype = 'relation' AND l.database ="
			"  (SELECT oid FROM pg_database WHERE datname = current_database())"
			" AND (l.mode = 'AccessExclusiveLock' OR l.granted AND (l.mode = 'RowExclusiveLock'"
			" OR l.mode = 'ShareUpdateExclusiveLock'"
			"  AND EXISTS (SELECT FROM pg_class WHERE oid = l.relation AND relkind = 'p')))"
			" AND r.relid = ANY (%s)",
			syncpool_sources_oids(sources)),
		"* ibIII");
}

static bool
holder_is_suspect(SyncpoolHorizon *horizon, const PGresult *locks, int row)
{
	/* A backend without an xid has written nothing. */
	if (PQgetisnull(locks, row, 2))
		return PQgetisnull(locks, row, 3) && horizon->suspects.count > 0;
	return xids_contain(&horizon->suspects, (TransactionId) syncpool_result_int(locks, row, 2));
}

SyncpoolObstacle *
syncpool_horizon_obstacles(SyncpoolHorizon *horizon, List *sources, bool *moved)
{
	SyncpoolObstacle *obstacles = palloc0(list_length(sources) * sizeof(SyncpoolObstacle));
	PGresult *locks;
	ListCell *cell;

	*moved = false;
	if (horizon->barrier.count > 0)
	{
		char *open = check_barrier(horizon);

		for (int i = 0; i < list_length(sources); i++)
			obstacles[i].sentence = open;
		if (open)
			return obstacles;

		/* One that committed asynchronously must be behind the new position too. */
		if (!horizon->standby)
			syncpool_wal_flush(horizon,
							   syncpool_result_lsn(
								   syncpool_conn_query(horizon->conn,
													   "SELECT pg_current_wal_insert_lsn()", "1 l"),
								   0, 0));
		horizon->barrier.count = 0;
		move_to_present(horizon, true);
		*moved = true;
	}

	locks = read_locks(horizon, sources);
	for (int row = 0; row < PQntuples(locks); row++)
	{
		Oid relid = (Oid) syncpool_result_int(locks, row, 0);
		bool is_lock = syncpool_result_bool(locks, row, 1);

		if (!is_lock && !holder_is_suspect(horizon, locks, row))
			continue;
		foreach(cell, sources)
		{
			SyncpoolSource *source = lfirst(cell);
			SyncpoolObstacle *obstacle = &obstacles[foreach_current_index(cell)];

			if (source->oid != relid || obstacle->sentence)
				continue;
			obstacle->is_lock = is_lock;
			obstacle->sentence =
				psprintf("%s, which %s table \"%s.%s\"", describe_transaction(locks, row, 2),
						 is_lock ? "locks" : "has written to", source->nspname, source->relname);
		}
	}
	return obstacles;
}
