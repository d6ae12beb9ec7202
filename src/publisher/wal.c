/*
 * wal.c
 *	  Positions in the publisher's WAL.
 */
#include "postgres.h"

#include "base/stop_point.h"
#include "publisher/wal.h"

/* Every WAL page size is a multiple of this. */
#define SMALLEST_WAL_PAGE 1024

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
#define FLUSH_SOON_SQL "ROLLBACK; SELECT txid_current()"

void
syncpool_send_by(SyncpoolConn *conn, const char *sql, const SyncpoolDeadline *deadline)
{
	syncpool_conn_send(conn, sql);
	while (deadline && PQisBusy(conn->pg))
	{
		if (!syncpool_conn_poll(conn, SYNCPOOL_WAIT_PUBLISHER, syncpool_until(deadline->at)))
		{
			deadline->late(deadline->arg);
			break;
		}
	}
}

const char *
syncpool_wal_position_sql(const SyncpoolWal *wal)
{
	return wal->in_recovery ? "SELECT pg_last_wal_replay_lsn(), pg_is_in_recovery()" :
							  "SELECT pg_current_wal_flush_lsn()";
}

XLogRecPtr
syncpool_wal_position_read(const SyncpoolWal *wal)
{
	PGresult *result = syncpool_conn_expect(wal->conn, wal->in_recovery ? "1 Lb" : "1 l");

	if (wal->in_recovery && !syncpool_result_bool(result, 0, 1))
		ereport(ERROR, errcode(ERRCODE_CONNECTION_FAILURE),
				errmsg("the publisher has been promoted"));
	return syncpool_result_lsn(result, 0, 0);
}

static XLogRecPtr
flush_position(const SyncpoolWal *wal)
{
	XLogRecPtr position;

	syncpool_conn_send(wal->conn, syncpool_wal_position_sql(wal));
	position = syncpool_wal_position_read(wal);
	(void) syncpool_conn_finish(wal->conn, NULL);
	return position;
}

/* Has the publisher flush all the WAL that it has now. */
static void
request_flush(const SyncpoolWal *wal, const SyncpoolDeadline *deadline)
{
	if (wal->in_recovery || !SYNCPOOL_GUARD("flush-request"))
		return;

	syncpool_send_by(wal->conn, FLUSH_NOW_SQL, deadline);
	if (!syncpool_result_failed(syncpool_conn_finish(wal->conn, NULL)))
		return;
	syncpool_send_by(wal->conn, FLUSH_SOON_SQL, deadline);
	(void) syncpool_conn_finish(wal->conn, NULL);
}

/* A flush of whole pages can end inside a record, and stay there. */
void
syncpool_wal_make_reachable(const SyncpoolWal *wal, XLogRecPtr position,
							const SyncpoolDeadline *deadline)
{
	if (position % SMALLEST_WAL_PAGE == 0)
		request_flush(wal, deadline);
}

XLogRecPtr
syncpool_wal_position(const SyncpoolWal *wal)
{
	XLogRecPtr position = flush_position(wal);

	syncpool_wal_make_reachable(wal, position, NULL);
	return position;
}

static XLogRecPtr
end_of_wal(const SyncpoolWal *wal)
{
	if (wal->in_recovery)
		return flush_position(wal);
	return syncpool_result_lsn(syncpool_conn_query(wal->conn, "SELECT pg_current_wal_insert_lsn()",
												   "1 l"),
							   0, 0);
}

bool
syncpool_wal_is_flushed(const SyncpoolWal *wal, XLogRecPtr position)
{
	return flush_position(wal) >= position;
}

void
syncpool_wal_flush(const SyncpoolWal *wal, XLogRecPtr position)
{
	for (int tries = 0; flush_position(wal) < position; tries++)
	{
		if (tries == 0)
			request_flush(wal, NULL);
		else if (end_of_wal(wal) < position)
			ereport(ERROR, errcode(ERRCODE_CONNECTION_FAILURE),
					errmsg("the publisher's WAL ends before %X/%X, which it has reported",
						   LSN_FORMAT_ARGS(position)));
		else
			syncpool_sleep(SYNCPOOL_WAIT_PUBLISHER, FLUSH_POLL_MS);
	}
}

void
syncpool_wal_flush_all(const SyncpoolWal *wal)
{
	if (!wal->in_recovery)
		syncpool_wal_flush(wal, end_of_wal(wal));
}
