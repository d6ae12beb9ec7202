/*
 * batch.c
 *	  What the steps of a batch share.
 */
#include "postgres.h"

#include "catalog/namespace.h"
#include "storage/proc.h"
#include "utils/lsyscache.h"

#include "base/xact.h"
#include "sync/state.h"
#include "target/lock.h"
#include "target/table.h"

#define LONE_LOCK_TIMEOUT_MS 5000

typedef struct Attempt
{
	SyncpoolBatch *batch;
	SyncpoolTable *table;
	void (*function)(SyncpoolBatch *, SyncpoolTable *);
} Attempt;

List *
syncpool_batch_tables(const SyncpoolBatch *batch, SyncpoolSyncState state)
{
	List *tables = NIL;

	syncpool_foreach_in(table, batch, state)
		tables = lappend(tables, table);
	return tables;
}

void
syncpool_batch_focus(SyncpoolBatch *batch, SyncpoolTable *table, SyncpoolPhase phase)
{
	const char *verb = phase == SYNCPOOL_PHASE_COPYING	? "copying" :
					   phase == SYNCPOOL_PHASE_INDEXING ? "indexing" :
					   phase == SYNCPOOL_PHASE_STARTING ? "preparing" :
														  "catching up";
	SyncpoolTable *shown = table;
	char activity[3 * NAMEDATALEN];
	int count = 0;

	syncpool_foreach_active(other, batch)
	{
		if (count++ == 0 && shown == NULL)
			shown = other;
	}

	batch->current = table;
	if (table || count == 1)
		snprintf(activity, sizeof(activity), "%s %s.%s", verb, shown->source.nspname,
				 shown->source.relname);
	else
		snprintf(activity, sizeof(activity), "%s %d tables", verb, count);
	syncpool_session_report(phase, table || count == 1 ? shown->relid : InvalidOid, activity);
}

/*
 * With other tables in hand we give up before anybody's deadlock check, and try
 * the table on its own.  There it may wait longer before it backs off.
 */
int
syncpool_batch_lock_timeout(const SyncpoolBatch *batch)
{
	return batch->kind == SYNCPOOL_SHARED_BATCH ? Max(DeadlockTimeout / 2, 1) :
												  LONE_LOCK_TIMEOUT_MS;
}

bool
syncpool_table_keeps_name(SyncpoolTable *table)
{
	const char *relname = get_rel_name(table->relid);

	if (relname && strcmp(relname, table->source.relname) == 0 &&
		get_rel_namespace(table->relid) == get_namespace_oid(table->source.nspname, true))
		return true;
	syncpool_table_return(table);
	return false;
}

List *
syncpool_table_lock(SyncpoolBatch *batch, SyncpoolTable *table)
{
	List *tree;

	/* Rows written for it now would be committed without its state. */
	if (!syncpool_table_is_active(table))
		return NIL;

	tree = syncpool_lock_tree(table->relid, RowExclusiveLock);
	if (tree == NIL)
		syncpool_table_postpone(batch, table, SYNCPOOL_LOCKED,
								syncpool_lock_obstacle(syncpool_table_tree(table->relid, NoLock),
													   RowExclusiveLock));
	return tree != NIL && syncpool_table_keeps_name(table) ? tree : NIL;
}

SyncpoolLoad
syncpool_table_load(const SyncpoolTable *table)
{
	return (SyncpoolLoad){
		.relid = table->relid,
		.source = table->source,
		.counters = table->assigned,
		.stage = table->stage,
		.direct = syncpool_direct_load,
		.shared = syncpool_threshold_reached(syncpool_split_threshold, table->record.source_bytes),
	};
}

static void
call(void *arg)
{
	Attempt *attempt = arg;

	attempt->function(attempt->batch, attempt->table);
}

void
syncpool_table_attempt(SyncpoolBatch *batch, SyncpoolTable *table,
					   void (*function)(SyncpoolBatch *, SyncpoolTable *))
{
	Attempt attempt = {batch, table, function};
	ErrorData *error;

	syncpool_batch_focus(batch, table, SYNCPOOL_PHASE_STARTING);
	error = syncpool_attempt(call, &attempt);
	batch->current = NULL;
	if (error == NULL)
		return;

	/* The other tables cannot go on either without the connection. */
	if (syncpool_session.conn->pg == NULL ||
		PQtransactionStatus(syncpool_session.conn->pg) != PQTRANS_IDLE)
		ReThrowError(error);
	syncpool_table_fail(table, error);
}

/* A user needs the position for ALTER SUBSCRIPTION ... SKIP. */
char *
syncpool_batch_applying(const SyncpoolBatch *batch)
{
	if (batch->current == NULL || XLogRecPtrIsInvalid(batch->applying.final_lsn))
		return NULL;
	return psprintf("applying remote transaction %u, finished at %X/%X", batch->applying.xid,
					LSN_FORMAT_ARGS(batch->applying.final_lsn));
}
