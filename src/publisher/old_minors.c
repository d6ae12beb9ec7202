/*
 * old_minors.c
 *	  What publishers that lack later fixes to logical decoding need.
 *
 * Before the minor releases of May 2025, and on any 12 or 13:
 *
 * - Decoding a transaction that was open across ALTER PUBLICATION could leave a
 *   walsender believing for good that the table is not published.  So we wait for
 *   every open transaction, and then start a new stream behind them all.
 * - pg_replication_slot_advance() could give up catalog rows that an open
 *   transaction needs for its decoding.  So slots are not advanced.
 *
 * The walsender of any 14 never asks again whether a table that it has met is a
 * published partition.  So there too, new tables get a new stream.
 */
#include "postgres.h"

#include "access/transam.h"

#include "base/stop_point.h"
#include "publisher/old_minors.h"

/* This entry in a barrier forces a new stream even if nothing is running now. */
#define NEW_STREAM FrozenTransactionId

static bool
has_decoding_fixes(const SyncpoolConn *conn)
{
	return syncpool_conn_has(conn, SYNCPOOL_DECODING_FIXES) && SYNCPOOL_GUARD("recent-publisher");
}

bool
syncpool_may_advance_slots(const SyncpoolConn *conn)
{
	return has_decoding_fixes(conn);
}

bool
syncpool_stream_meets_new_tables(const SyncpoolConn *conn)
{
	return has_decoding_fixes(conn) && (syncpool_conn_has(conn, SYNCPOOL_STREAM_SEES_ATTACH) ||
										!SYNCPOOL_GUARD("new-partitions"));
}

void
syncpool_barrier_raise_fully(SyncpoolXids *barrier, const SyncpoolWal *wal)
{
	syncpool_xids_add(barrier, NEW_STREAM);
	if (!wal->in_recovery)
		syncpool_xids_add_running(barrier, wal->conn);
}

void
syncpool_barrier_raise(SyncpoolXids *barrier, const SyncpoolWal *wal, bool stream_is_open)
{
	if (!has_decoding_fixes(wal->conn))
		syncpool_barrier_raise_fully(barrier, wal);
	else if (stream_is_open && !syncpool_stream_meets_new_tables(wal->conn))
		syncpool_xids_add(barrier, NEW_STREAM);
}

char *
syncpool_barrier_pass(SyncpoolXids *barrier, const SyncpoolWal *wal)
{
	PGresult *result = syncpool_conn_query(
		wal->conn,
		"SELECT l.transactionid, l.pid, extract(epoch FROM now() - a.xact_start)::int8"
		" FROM pg_locks l LEFT JOIN pg_stat_activity a USING (pid)"
		" WHERE l.locktype = 'transactionid' AND l.mode = 'ExclusiveLock'",
		"* iII");

	for (int row = 0; row < PQntuples(result); row++)
	{
		if (syncpool_xids_contain(barrier, (TransactionId) syncpool_result_int(result, row, 0)))
			return syncpool_describe_transaction(result, row, 0);
	}

	/* One that committed asynchronously must be behind the new position too. */
	syncpool_wal_flush_all(wal);
	barrier->count = 0;
	return NULL;
}
