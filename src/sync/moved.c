/*
 * moved.c
 *	  Gives new streams to a table whose partition tree has been renamed or moved.
 *
 * A walsender remembers for each partition whether it is published, and under
 * what name.  RENAME and SET SCHEMA of a table above the partition do not make it
 * ask again.  So a stream that has passed a change from before such a command
 * drops the later ones, or sends them under the former name.
 *
 * A table's definition lists the transactions that may have run such a command,
 * and a new one starts the table over.  So they all precede the snapshot, and we
 * see to it that each stream that serves the table starts behind them.
 */
#include "postgres.h"

#include "access/transam.h"

#include "apply/applier.h"
#include "base/stop_point.h"
#include "compat.h"
#include "publisher/old_minors.h"
#include "publisher/slot.h"
#include "sync/moved.h"
#include "sync/state.h"

/* The xids, as OIDs. */
static List *
moves_of(const SyncpoolTable *table)
{
	return syncpool_definition_moves(&table->reading.source);
}

/* A slot's catalog_xmin is past a transaction once nothing that it decodes can be older. */
static bool
is_recent(TransactionId xid, TransactionId catalog_xmin)
{
	return !TransactionIdPrecedes(xid, catalog_xmin);
}

/* Returns the tables with a move that the worker's position may not be behind. */
static List *
note_moves(List *tables)
{
	SyncpoolSuspects *suspects = syncpool_session.suspects;
	SyncpoolSlotState slot = {0};
	List *early = NIL;
	bool any_new = false;

	foreach_ptr(SyncpoolTable, table, tables)
	{
		foreach_oid(xid, moves_of(table))
		{
			if (syncpool_xids_contain(&suspects->passed_moves, xid))
				continue;
			if (!slot.exists)
				slot = syncpool_slot_inspect(syncpool_session.conn,
											 NameStr(syncpool_session.slot_name));
			if (!is_recent(xid, slot.catalog_xmin))
				continue;
			early = list_append_unique_ptr(early, table);
			if (syncpool_xids_contain(&suspects->new_moves, xid))
				continue;
			syncpool_xids_add(&suspects->new_moves, xid);
			any_new = true;
		}
	}

	/* One that is running may have written to a partition while its root was away. */
	if (any_new)
		syncpool_barrier_raise_fully(&suspects->move_barrier, suspects->wal);
	return early;
}

/* On a standby, the next snapshot comes from a new slot, which does the waiting. */
bool
syncpool_moved_reject_snapshot(SyncpoolBatch *batch, List *tables)
{
	SyncpoolSuspects *suspects = syncpool_session.suspects;
	List *early = SYNCPOOL_GUARD("moved-catchup") ? note_moves(tables) : NIL;
	const char *open = NULL;

	if (early == NIL)
		return false;

	syncpool_conn_command(syncpool_session.conn, "ROLLBACK");
	if (!suspects->wal->in_recovery)
		open = syncpool_barrier_pass(&suspects->move_barrier, suspects->wal);
	if (open)
	{
		foreach_ptr(SyncpoolTable, table, early)
			syncpool_table_postpone(batch, table, SYNCPOOL_WAITING, open);
		return true;
	}

	syncpool_suspects_jump(suspects);
	syncpool_session_close_stream();
	while (suspects->new_moves.count > 0)
		syncpool_xids_add(&suspects->passed_moves,
						  suspects->new_moves.xids[--suspects->new_moves.count]);
	return true;
}

void
syncpool_moved_begin_catchup(SyncpoolBatch *batch)
{
	XLogRecPtr start = PG_UINT64_MAX;

	syncpool_foreach_active(table, batch)
		start = Min(start, table->record.position);
	syncpool_foreach_active(table, batch)
	{
		if (moves_of(table) == NIL)
			continue;
		if (table->record.position > start)
			syncpool_table_return_alone(table);
		else
			syncpool_session_close_stream();
	}
}

bool
syncpool_moved_suits_applier(const SyncpoolTable *table)
{
	List *moves = moves_of(table);
	SyncpoolStreamStart start;

	if (moves == NIL || !SYNCPOOL_GUARD("moved-apply"))
		return true;
	if (!syncpool_applier_stream_start(&start))
		return false;

	foreach_oid(xid, moves)
	{
		if (start.position < table->record.snapshot_lsn && is_recent(xid, start.catalog_xmin))
		{
			syncpool_applier_request_restart(table->record.snapshot_lsn);
			return false;
		}
	}
	return true;
}
