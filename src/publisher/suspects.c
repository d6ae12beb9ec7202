/*
 * suspects.c
 *	  The rule that lets one replication slot serve many snapshots.
 *
 * A table is copied under an ordinary snapshot, and then gets from the stream
 * every transaction that commits from a known position on and that the snapshot
 * does not see.  That is complete unless the snapshot misses a transaction whose
 * changes to the table the stream will not bring:
 *
 * - one whose commit record lies before the position, but which still looks in
 *   progress because it is slow or waits for a synchronous standby;
 * - one that wrote to the table before the table was published as it is now.
 *
 * Such a transaction was either running when we read the position or the
 * publications, or has come by in the stream since.  We call these the suspects,
 * until some snapshot sees them.  So the position may move only over WAL that we
 * have streamed, and the running transactions are added again after each REFRESH
 * and whenever a snapshot shows that the publications have changed.
 *
 * There is no need to wait for them all, as creating a slot would.  A
 * transaction keeps its lock on a table that it wrote to until after it has
 * become visible.  So if no suspect holds a write lock on the table or one of
 * its partitions now, then whichever of them have written to it are visible to
 * any later snapshot; and those that write to it later have not committed yet,
 * and write to a published table.
 *
 * CREATE SUBSCRIPTION waits out the second kind as it creates its slot.  Just
 * after it, if the publications are FOR ALL TABLES and older than that slot, a
 * transaction that is seen not to be committing is therefore no suspect.
 *
 * A standby's snapshots do not list running transactions.  There the caller
 * takes snapshots from new slots, and nobody is a suspect.
 */
#include "postgres.h"

#include "utils/builtins.h"
#include "utils/memutils.h"

#include "base/stop_point.h"
#include "compat.h"
#include "publisher/old_minors.h"
#include "publisher/quote.h"
#include "publisher/suspects.h"

/* The suspects are pruned each time there are this many more. */
#define PRUNE_INTERVAL 65536

static bool
has_suspects(const SyncpoolWal *wal)
{
	return !wal->in_recovery && SYNCPOOL_GUARD("open-transactions");
}

/* In this order, any commit before the position is visible or a suspect. */
static char *
present_sql(const SyncpoolWal *wal)
{
	return psprintf("%s; %s", syncpool_wal_position_sql(wal), syncpool_xids_running_sql());
}

static void
read_present(SyncpoolSuspects *suspects, bool only_committing)
{
	const SyncpoolWal *wal = suspects->wal;

	suspects->position = syncpool_wal_position_read(wal);
	if (has_suspects(wal))
		syncpool_xids_read_running(&suspects->xids, wal->conn, only_committing);
	(void) syncpool_conn_finish(wal->conn, NULL);
	syncpool_wal_make_reachable(wal, suspects->position, NULL);
}

/* Every way of adding a table, or changing its filter, makes a row with a new OID. */
static char *
membership_expression(const SyncpoolConn *conn, List *publications)
{
	return psprintf(
		"(SELECT concat(string_agg(concat(' ', p.oid, ':', p.xmin,"
		" (SELECT ':' || sum(oid::int8) FROM pg_publication_rel WHERE prpubid = p.oid), %s),"
		" '' ORDER BY p.oid)) FROM pg_publication p WHERE pubname::text = ANY (%s))",
		syncpool_conn_has(conn, SYNCPOOL_ROW_FILTERS) ?
			"(SELECT ':' || sum(oid::int8) FROM pg_publication_namespace WHERE pnpubid = p.oid)" :
			"''",
		syncpool_quote_array(publications));
}

SyncpoolSuspects *
syncpool_suspects_create(SyncpoolWal *wal, List *publications, const char *new_slot)
{
	SyncpoolSuspects *suspects = palloc0(sizeof(SyncpoolSuspects));
	const char *settled_sql = "false";
	PGresult *result;
	bool settled;

	suspects->wal = wal;
	suspects->membership_sql = membership_expression(wal->conn, publications);
	syncpool_xids_init(&suspects->xids);
	syncpool_xids_init(&suspects->barrier);
	syncpool_xids_init(&suspects->passed_moves);
	syncpool_xids_init(&suspects->new_moves);
	syncpool_xids_init(&suspects->move_barrier);

	/* Only FOR ALL TABLES rules out that a table has left and joined again since. */
	if (new_slot)
		settled_sql = psprintf(
			"CASE WHEN NOT pg_is_in_recovery() THEN (SELECT bool_and(puballtables"
			" AND age(p.xmin) > age(s.catalog_xmin)) FROM pg_publication p, pg_replication_slots s"
			" WHERE slot_name = %s AND pubname::text = ANY (%s)) END",
			quote_literal_cstr(new_slot), syncpool_quote_array(publications));

	/* The publications must be read before the running transactions. */
	wal->in_recovery = wal->conn->standby;
	syncpool_conn_send(wal->conn, psprintf("SELECT %s, %s; %s", suspects->membership_sql,
										   settled_sql, present_sql(wal)));
	result = syncpool_conn_expect(wal->conn, "1 tB");
	suspects->membership = pstrdup(PQgetvalue(result, 0, 0));
	settled = syncpool_result_bool(result, 0, 1);

	read_present(suspects, settled);
	if (!settled && SYNCPOOL_GUARD("open-transactions"))
		syncpool_barrier_raise(&suspects->barrier, wal, false);
	return suspects;
}

void
syncpool_suspects_widen(SyncpoolSuspects *suspects)
{
	PGresult *result = syncpool_conn_query(suspects->wal->conn,
										   psprintf("SELECT %s", suspects->membership_sql), "1 t");

	pfree(suspects->membership);
	suspects->membership = MemoryContextStrdup(GetMemoryChunkContext(suspects),
											   PQgetvalue(result, 0, 0));
	if (has_suspects(suspects->wal))
		syncpool_xids_add_running(&suspects->xids, suspects->wal->conn);
	if (SYNCPOOL_GUARD("open-transactions"))
		syncpool_barrier_raise(&suspects->barrier, suspects->wal, true);
}

void
syncpool_suspects_jump(SyncpoolSuspects *suspects)
{
	syncpool_conn_send(suspects->wal->conn, present_sql(suspects->wal));
	read_present(suspects, true);
}

bool
syncpool_suspects_note(SyncpoolSuspects *suspects, TransactionId xid)
{
	if (suspects->wal->in_recovery || !SYNCPOOL_GUARD("passed-transactions"))
		return false;
	syncpool_xids_add(&suspects->xids, xid);
	return suspects->xids.count % PRUNE_INTERVAL == 0;
}

void
syncpool_suspects_prune(SyncpoolSuspects *suspects)
{
	PGresult *result;

	if (suspects->xids.count == 0)
		return;
	result = syncpool_conn_query(suspects->wal->conn, "SELECT txid_current_snapshot()", "1 t");
	syncpool_xids_prune(&suspects->xids, syncpool_snapshot_parse(PQgetvalue(result, 0, 0)));
}

/*
 * Who holds a write lock on the tables or their partitions, may be attaching a
 * partition, or holds or wants an exclusive lock.  While a transaction is being
 * prepared its locks move one by one, and the lock on its xid may no longer name
 * it; so backends' xids are read first (the first statement fixes
 * pg_stat_activity for the second).
 */
static PGresult *
read_locks(SyncpoolSuspects *suspects, List *sources)
{
	return syncpool_conn_query(
		suspects->wal->conn,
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
			psprintf("'%s'::oid[]", syncpool_sources_oids(sources))),
		"* ibIII");
}

static bool
holder_is_suspect(SyncpoolSuspects *suspects, const PGresult *locks, int row)
{
	/* A backend without an xid has written nothing. */
	if (PQgetisnull(locks, row, 2))
		return PQgetisnull(locks, row, 3) && suspects->xids.count > 0;
	return syncpool_xids_contain(&suspects->xids,
								 (TransactionId) syncpool_result_int(locks, row, 2));
}

SyncpoolObstacle *
syncpool_suspects_obstacles(SyncpoolSuspects *suspects, List *sources, bool *moved)
{
	SyncpoolObstacle *obstacles = palloc0(list_length(sources) * sizeof(SyncpoolObstacle));
	PGresult *locks;

	*moved = false;
	if (suspects->barrier.count > 0)
	{
		char *open = syncpool_barrier_pass(&suspects->barrier, suspects->wal);

		for (int i = 0; i < list_length(sources); i++)
			obstacles[i].sentence = open;
		if (open)
			return obstacles;
		syncpool_suspects_jump(suspects);
		*moved = true;
	}

	locks = read_locks(suspects, sources);
	for (int row = 0; row < PQntuples(locks); row++)
	{
		Oid relid = (Oid) syncpool_result_int(locks, row, 0);
		bool is_lock = syncpool_result_bool(locks, row, 1);

		if (!is_lock && !holder_is_suspect(suspects, locks, row))
			continue;
		foreach_ptr(SyncpoolSource, source, sources)
		{
			SyncpoolObstacle *obstacle = &obstacles[foreach_current_index(source)];

			if (source->oid != relid || obstacle->sentence)
				continue;
			obstacle->is_lock = is_lock;
			obstacle->sentence = psprintf("%s, which %s table \"%s.%s\"",
										  syncpool_describe_transaction(locks, row, 2),
										  is_lock ? "locks" : "has written to", source->nspname,
										  source->relname);
		}
	}
	return obstacles;
}
