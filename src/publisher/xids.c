/*
 * xids.c
 *	  Sets of the publisher's transactions.
 */
#include "postgres.h"

#include "publisher/xids.h"

#define INITIAL_ROOM 64

void
syncpool_xids_init(SyncpoolXids *set)
{
	*set = (SyncpoolXids){palloc(INITIAL_ROOM * sizeof(TransactionId)), 0, INITIAL_ROOM};
}

void
syncpool_xids_add(SyncpoolXids *set, TransactionId xid)
{
	if (set->count == set->room)
	{
		set->xids = repalloc(set->xids, 2 * sizeof(xid) * set->room);
		set->room *= 2;
	}
	set->xids[set->count++] = xid;
}

void
syncpool_xids_prune(SyncpoolXids *set, const SyncpoolSnapshot *snapshot)
{
	int kept = 0;

	for (int i = 0; i < set->count; i++)
	{
		if (!syncpool_snapshot_sees(snapshot, set->xids[i]))
			set->xids[kept++] = set->xids[i];
	}
	set->count = kept;
}

bool
syncpool_xids_contain(const SyncpoolXids *set, TransactionId xid)
{
	for (int i = 0; i < set->count; i++)
	{
		if (set->xids[i] == xid)
			return true;
	}
	return false;
}

/*
 * A snapshot would not do: it leaves out those newer than the last to end.  The
 * state alone does not rule out a commit: a parallel apply worker's stays idle.
 */
const char *
syncpool_xids_running_sql(void)
{
	return "SELECT transactionid, coalesce(pid IN (SELECT pid FROM pg_stat_get_activity(NULL)"
		   "  WHERE state = 'idle in transaction' AND wait_event = 'ClientRead'"
		   "  OR wait_event = 'PgSleep'), false) FROM pg_locks"
		   " WHERE locktype = 'transactionid' AND mode = 'ExclusiveLock' AND granted";
}

void
syncpool_xids_read_running(SyncpoolXids *set, SyncpoolConn *conn, bool only_committing)
{
	PGresult *result = syncpool_conn_expect(conn, "* ib");

	for (int row = 0; row < PQntuples(result); row++)
	{
		if (!(only_committing && syncpool_result_bool(result, row, 1)))
			syncpool_xids_add(set, (TransactionId) syncpool_result_int(result, row, 0));
	}
}

void
syncpool_xids_add_running(SyncpoolXids *set, SyncpoolConn *conn)
{
	syncpool_conn_send(conn, syncpool_xids_running_sql());
	syncpool_xids_read_running(set, conn, false);
	(void) syncpool_conn_finish(conn, NULL);
}

char *
syncpool_describe_transaction(const PGresult *result, int row, int column)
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
