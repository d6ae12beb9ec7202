/*
 * large.c
 *	  What is done only for a large table: estimating its rows, and loading it
 *	  without its indexes.
 *
 * Here the indexes are set aside, and built again, inside the transaction that
 * loads the table.  Nobody else ever sees them unusable, and a failure leaves
 * nothing to repair.  A split copy cannot do that; see split.c.
 */
#include "postgres.h"

#include "storage/lmgr.h"
#include "utils/memutils.h"
#include "utils/timestamp.h"

#include "base/stop_point.h"
#include "compat.h"
#include "load/load.h"
#include "server/index.h"
#include "target/lock.h"
#include "target/table.h"

/* Each block is drawn by chance, so their number varies: by 2% at this size. */
#define SAMPLE_BYTES (16.0 * 1024 * 1024)
#define SMALLEST_SAMPLED_BYTES (4 * 1024 * 1024)

#define SEIZE_PAUSE_MS 200
#define WRITER_PROBES 100

/* From a sample, since statistics may be missing and know of no row filter. */
void
syncpool_rows_estimate(SyncpoolTable *table)
{
	const SyncpoolSource *source = &table->source;
	double share = Min(SAMPLE_BYTES / (double) Max(source->bytes, 1), 1);
	PGresult *result;

	if (source->bytes < SMALLEST_SAMPLED_BYTES || !source->lockable)
		return;

	result =
		syncpool_conn_query(syncpool_session.conn,
							psprintf("SELECT count(*) FROM %s TABLESAMPLE SYSTEM (%g) WHERE %s",
									 syncpool_source_from(source), share * 100,
									 source->filter ? source->filter : "true"),
							"1 i");
	pg_atomic_write_u64(&table->assigned->rows_expected,
						(uint64) ((double) syncpool_result_int(result, 0, 0) / share));
}

/*
 * A writer lets go of the indexes after each statement, and the build would
 * have to wait for its rows.  The apply worker holds its lock only for moments.
 */
static bool
has_no_open_writer(List *tree)
{
	for (int i = 0; i < WRITER_PROBES; i++)
	{
		if (syncpool_lock_all(tree, ShareLock))
		{
			syncpool_unlock_all(tree, ShareLock);
			return true;
		}
		syncpool_sleep(SYNCPOOL_WAIT_LOCK, 1);
	}
	return false;
}

/*
 * The indexes that are better built afterwards, locked against writers; NIL if
 * that is not worth it or not safe.  A trigger could read the table, and
 * another subscription would have to wait for the whole load.
 */
List *
syncpool_indexes_to_defer(const SyncpoolTable *table, List *tree)
{
	List *indexes;

	if (!syncpool_threshold_reached(syncpool_defer_indexes_threshold, table->source.bytes) ||
		!table->record.started_empty || syncpool_tree_fires_triggers(tree) ||
		OidIsValid(syncpool_tree_other_subscription(tree, syncpool_session.subid)) ||
		syncpool_indexes_deferrable(tree) == NIL ||
		!syncpool_lock_out_vacuum(syncpool_table_leaves(tree)))
		return NIL;

	/* Only now can no index come or go. */
	indexes = syncpool_indexes_deferrable(tree);
	if (!syncpool_lock_all(indexes, ShareLock))
		return NIL;
	if (has_no_open_writer(tree))
		return indexes;
	syncpool_unlock_all(indexes, ShareLock);
	return NIL;
}

void
syncpool_indexes_defer(List *indexes)
{
	ListCell *cell;

	foreach(cell, indexes)
		syncpool_index_set_usable(lfirst_oid(cell), false);
}

static bool
any_is_wanted(List *relids, LOCKMODE mode)
{
	ListCell *cell;

	foreach(cell, relids)
	{
		if (syncpool_lock_is_wanted(lfirst_oid(cell), mode))
			return true;
	}
	return false;
}

/*
 * Readers must be out of the old index files before we commit.  We wait for
 * them outside the lock manager, as a queued request would stop the apply
 * worker.  That could hide a deadlock, but only if somebody waits for us.
 */
static void
outwait_readers(const SyncpoolTable *table, List *leaves, List *indexes)
{
	TimestampTz unwanted_at = GetCurrentTimestamp();
	MemoryContext context = AllocSetContextCreate(CurrentMemoryContext, "syncpool wait",
												  ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(context);

	while (!syncpool_indexes_seize(indexes))
	{
		char *obstacle = syncpool_lock_obstacle(indexes, AccessExclusiveLock);

		if (!any_is_wanted(indexes, ShareLock) && !any_is_wanted(leaves, ShareUpdateExclusiveLock))
			unwanted_at = GetCurrentTimestamp();
		else if (syncpool_since(unwanted_at) >= SYNCPOOL_STANDOFF_MS)
			ereport(ERROR, errcode(ERRCODE_LOCK_NOT_AVAILABLE),
					errmsg("could not put the new indexes of table \"%s.%s\" in place",
						   table->source.nspname, table->source.relname),
					errdetail("The pool was waiting for %s while others were waiting for the pool.",
							  obstacle),
					errhint("Keep transactions on the table short until it is synced."));

		syncpool_member_report_wait(obstacle);
		syncpool_sleep(SYNCPOOL_WAIT_LOCK, SEIZE_PAUSE_MS);
		MemoryContextReset(context);
	}
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(context);
	syncpool_member_report_wait(NULL);
}

void
syncpool_indexes_restore(SyncpoolBatch *batch, SyncpoolTable *table, List *tree, List *indexes)
{
	ListCell *cell;

	if (indexes == NIL)
		return;

	syncpool_batch_focus(batch, table, SYNCPOOL_PHASE_INDEXING);
	foreach(cell, indexes)
	{
		SYNCPOOL_STOP_POINT("before-index-build", NULL);
		syncpool_index_rebuild(lfirst_oid(cell));
	}
	SYNCPOOL_STOP_POINT("after-index-build", NULL);

	/* Any wait for the subscription's lock must come before readers queue. */
	for (;;)
	{
		outwait_readers(table, syncpool_table_leaves(tree), indexes);
		if (syncpool_subscription_try_lock())
			break;
		syncpool_unlock_all(indexes, AccessExclusiveLock);
		syncpool_subscription_lock();
		syncpool_subscription_unlock();
	}
}
