/*
 * truncate.c
 *	  Applies a TRUNCATE that names both ready tables and tables being synced.
 *
 * Core's apply worker takes AccessExclusiveLock on each table of the message
 * before it looks at its state, and so waits for the end of any copy.  It then
 * truncates the ready tables alone, which fails for good if one of the others
 * has a foreign key to them.  So we apply such a message ourselves, in the
 * worker's transaction, and leave core one that names no table.
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/heap.h"
#include "libpq/pqformat.h"
#include "replication/logicalrelation.h"
#include "utils/snapmgr.h"

#include "apply/worker.h"
#include "base/stop_point.h"
#include "compat.h"
#include "target/truncate.h"

/*
 * The local table, if the apply worker is to apply this transaction to it.  As
 * for any other change, the lock orders us against the table's cutover.
 */
static Oid
table_to_truncate(LogicalRepRelId remoteid, XLogRecPtr commit_lsn)
{
	LogicalRepRelMapEntry *entry = logicalrep_rel_open(remoteid, RowExclusiveLock);
	bool applies = entry->state == SUBREL_STATE_READY ||
				   (entry->state == SUBREL_STATE_SYNCDONE && entry->statelsn <= commit_lsn);

	logicalrep_rel_close(entry, RowExclusiveLock);
	return applies ? entry->localreloid : InvalidOid;
}

/* The cursor is on the number of relations. */
static void
handle_truncate(StringInfo message, XLogRecPtr commit_lsn)
{
	char *count = message->data + message->cursor;
	MemoryContext caller = CurrentMemoryContext;
	bool cascade;
	bool restart_sequences;
	List *remoteids = logicalrep_read_truncate(message, &cascade, &restart_sequences);
	List *relids = NIL;
	ListCell *cell;

	SetCurrentStatementStartTimestamp();
	if (!IsTransactionState())
		StartTransactionCommand();
	MemoryContextSwitchTo(caller);
	PushActiveSnapshot(GetTransactionSnapshot());

	foreach(cell, remoteids)
	{
		Oid relid = table_to_truncate(lfirst_oid(cell), commit_lsn);

		if (OidIsValid(relid))
			relids = lappend_oid(relids, relid);
	}
	if (list_length(relids) < list_length(remoteids))
	{
		syncpool_tables_truncate(relids, restart_sequences,
								 !syncpool_sub_run_as_owner(MySubscription));
		memset(count, 0, sizeof(int32));
	}
	PopActiveSnapshot();
}

void
syncpool_apply_truncate_intercept(StringInfo message)
{
	/* Valid between BEGIN and COMMIT, and so not in a streamed or prepared transaction. */
	static XLogRecPtr commit_lsn = InvalidXLogRecPtr;
	int type = pq_getmsgbyte(message);

	if (type == LOGICAL_REP_MSG_BEGIN)
		commit_lsn = pq_getmsgint64(message);
	else if (type == LOGICAL_REP_MSG_COMMIT)
		commit_lsn = InvalidXLogRecPtr;
	else if (type == LOGICAL_REP_MSG_TRUNCATE && !XLogRecPtrIsInvalid(commit_lsn) &&
			 commit_lsn != MySubscription->skiplsn && SYNCPOOL_GUARD("partial-truncate"))
		handle_truncate(message, commit_lsn);
}

bool
syncpool_apply_truncate_is_needed(void)
{
	List *tables = GetSubscriptionRelations(MySubscription->oid, false);
	List *ready = NIL;
	ListCell *cell;

	foreach(cell, tables)
	{
		const SubscriptionRelState *table = lfirst(cell);

		if (table->state == SUBREL_STATE_READY)
			ready = lappend_oid(ready, table->relid);
	}
	return ready != NIL && list_length(ready) < list_length(tables) &&
		   heap_truncate_find_FKs(ready) != NIL;
}
