/*
 * rounds.c
 *	  Copying one large table under as many snapshots as it takes.
 *
 * A row that nobody changes stays in its block.  So block ranges can be copied
 * under different snapshots, and only changed rows can then be missing, doubled
 * or stale.  The stream names their keys.  docs/design.md has the proof.
 *
 * Each round is a batch of its own, and ends after about max_snapshot_age, so a
 * round after a crash is like any other.  It first collects the keys up to the
 * present, which lets the slot move on, and then does the first of these that
 * remains to be done:
 *
 * 1. Fill ranges, under a new snapshot.
 * 2. Remove the changed rows, and build indexes.
 * 3. Under a new snapshot, collect the keys up to it, remove their rows, and
 *    fetch them.  If none is left, the stage equals the table at that snapshot.
 *
 * A table that gets through 1 and 2 in its first round has no keys to collect.
 */
#include "postgres.h"

#include "storage/lmgr.h"
#include "utils/timestamp.h"

#include "base/stop_point.h"
#include "base/xact.h"
#include "compat.h"
#include "load/parts.h"
#include "load/refetch.h"
#include "sync/rounds.h"
#include "sync/state.h"

/* An interruption costs the parts under way, and a round ends only between parts. */
#define LEAST_PARTS 64
#define SMALLEST_PART_BYTES (INT64CONST(64) * 1024)
#define LARGEST_PART_BYTES (INT64CONST(256) * 1024 * 1024)
#define PARTS_PER_ROUND 4
#define ASSUMED_BYTES_PER_SECOND (INT64CONST(8) * 1024 * 1024)

/* DDL gets in between rounds.  After this many restarts, a table's snapshot keeps it out. */
#define RESTARTS_BEFORE_HOLDING_ON 4

/* After this many, a fetch gets all the time it needs. */
#define MOST_DOUBLINGS 8

/* What a collection is to store as the table's position. */
typedef struct Progress
{
	SyncpoolTable *table;
	XLogRecPtr limit;
} Progress;

/* When the round's snapshot or index builds should end; 0 for never. */
static TimestampTz
round_deadline(const SyncpoolTable *table)
{
	if (syncpool_max_snapshot_age < 0 || table->restarts.one_snapshot ||
		table->restarts.times >= RESTARTS_BEFORE_HOLDING_ON)
		return 0;
	return syncpool_after(syncpool_max_snapshot_age);
}

int64
syncpool_rounds_part_bytes(const SyncpoolTable *table)
{
	int64 rate = ASSUMED_BYTES_PER_SECOND;
	int64 bytes = Min(table->source.bytes / LEAST_PARTS, LARGEST_PART_BYTES);

	if (syncpool_max_rate > 0)
		rate = Min(rate, syncpool_max_rate / syncpool_usable_workers());
	if (syncpool_max_snapshot_age >= 0)
		bytes = Min(bytes, rate * syncpool_max_snapshot_age / 1000 / PARTS_PER_ROUND);
	return Max(bytes, SMALLEST_PART_BYTES);
}

bool
syncpool_rounds_choose_key(SyncpoolBatch *batch, SyncpoolTable *table)
{
	MemoryContext caller = MemoryContextSwitchTo(batch->context);
	SyncpoolChanged *changed = palloc0(sizeof(SyncpoolChanged));

	if (syncpool_max_snapshot_age >= 0 && syncpool_key_choose(syncpool_session.conn, &table->source,
															  table->relid, &changed->key) == NULL)
		table->changed_keys = changed;
	MemoryContextSwitchTo(caller);
	return table->changed_keys != NULL;
}

/*
 * Any row beyond the blocks that a leaf had at the first snapshot has changed, and
 * will be fetched by its key.  Recording them as done gives the copy an end.
 */
static void
leave_out_later_blocks(SyncpoolStage *stage, List *ranges)
{
	ListCell *cell;

	foreach(cell, ranges)
	{
		const SyncpoolRange *range = lfirst(cell);
		const ListCell *next = lnext(ranges, cell);

		if (next == NULL || ((SyncpoolRange *) lfirst(next))->leaf != range->leaf)
			syncpool_stage_record(stage, (SyncpoolStageRecord){.kind = SYNCPOOL_STAGE_PART,
															   .object = range->leaf,
															   .first = range->end,
															   .end = MaxBlockNumber});
	}
}

void
syncpool_rounds_begin(SyncpoolBatch *batch, SyncpoolLoad *load, List *ranges)
{
	SyncpoolTable *table = batch->tables;
	SyncpoolRecord *record = &table->record;

	table->stage = table->changed_keys->stage = load->stage;
	syncpool_stage_record(load->stage,
						  (SyncpoolStageRecord){
							  .kind = SYNCPOOL_STAGE_KEY,
							  .first = syncpool_key_signature(&table->changed_keys->key),
						  });
	leave_out_later_blocks(load->stage, ranges);

	syncpool_subscription_lock();
	record->slot_name = syncpool_session.slot_name;
	record->source_oid = table->source.oid;
	record->publisher_id = syncpool_session.publisher_id;
	record->timeline = syncpool_session.timeline;
	record->position = batch->point.position;
	record->snapshot = NULL;
	record->snapshot_lsn = InvalidXLogRecPtr;
	record->rows_held = 0;
	syncpool_copy_record_set_fingerprint(record->subid, table->relid,
										 syncpool_fingerprint_out(table->fingerprint));
	syncpool_table_advance(table, SYNCPOOL_STAGING);
}

/* Ends a round after which more is to be done. */
static void
end_round(SyncpoolTable *table)
{
	syncpool_xact_begin();
	syncpool_subscription_lock();
	table->record.failures = 0;
	syncpool_table_save(table);
	syncpool_xact_commit();
	syncpool_table_return(table);
	SYNCPOOL_STOP_POINT("after-round", NULL);
}

/* The stage cannot be made exact.  It is dropped when the batch is settled. */
static void
give_up_stage(SyncpoolBatch *batch, const char *reason)
{
	if (PQtransactionStatus(syncpool_session.conn->pg) != PQTRANS_IDLE)
		syncpool_conn_command(syncpool_session.conn, "ROLLBACK");
	syncpool_xact_begin();
	syncpool_subscription_lock();
	syncpool_table_outdate(batch, batch->tables, reason);
	syncpool_xact_commit();
}

/*
 * The snapshot can see asynchronous commits.  Were the publisher to lose one after
 * we had committed its rows, no stream would name them.  Our own connection is in
 * a read-only transaction, and cannot ask for a flush.
 */
static void
flush_snapshot(const SyncpoolBatch *batch)
{
	SyncpoolWal other = {NULL, false};

	if (!SYNCPOOL_GUARD("flush-before-parts") ||
		syncpool_wal_is_flushed(&syncpool_session.wal, batch->point.end))
		return;
	other.conn = syncpool_session_fresh_stream()->conn;
	syncpool_wal_flush(&other, batch->point.end);
	syncpool_stream_rest(syncpool_session.stream);
}

/*
 * The stream starts before the first snapshot, perhaps before a TRUNCATE, and what it
 * says of a key there need not hold.  The snapshot must have been flushed, or its xids
 * could be used again.
 */
static void
store_first_snapshot(SyncpoolBatch *batch)
{
	SyncpoolTable *table = batch->tables;

	if (batch->point.snapshot == NULL || !SYNCPOOL_GUARD("flush-before-parts"))
		return;
	syncpool_xact_begin();
	syncpool_subscription_lock();
	table->record.snapshot = batch->point.snapshot;
	table->record.snapshot_lsn = batch->point.end;
	syncpool_table_save(table);
	syncpool_xact_commit();
}

static void
store_position(XLogRecPtr position, void *arg)
{
	Progress *progress = arg;

	syncpool_subscription_lock();
	progress->table->record.position = Min(position, progress->limit);
	syncpool_table_save(progress->table);
}

static SyncpoolSight
sight_of(XLogRecPtr position, XLogRecPtr end, const char *snapshot)
{
	return (SyncpoolSight){position, end, snapshot ? syncpool_snapshot_parse(snapshot) : NULL};
}

/*
 * Collects the changed keys up to the target; under a snapshot only those that it sees,
 * and then it stores no position beyond the snapshot's.  Returns false if the table has
 * had to leave the batch.
 */
static bool
collect_keys(SyncpoolBatch *batch, XLogRecPtr target, const SyncpoolSight *sight)
{
	SyncpoolTable *table = batch->tables;
	XLogRecPtr limit = sight && SYNCPOOL_GUARD("key-position") ? sight->position : PG_UINT64_MAX;
	Progress progress = {table, limit};
	SyncpoolCollection collection = {table->changed_keys,
									 table->record.source_oid,
									 syncpool_definition_members(&table->reading.source),
									 sight_of(InvalidXLogRecPtr, table->record.snapshot_lsn,
											  table->record.snapshot),
									 sight,
									 store_position,
									 &progress};
	const char *trouble = NULL;

	/* The stream must be for the publications that were compared. */
	syncpool_subscription_check();
	if (table->record.position < target)
		trouble = syncpool_changed_collect(&collection, table->record.position, target);
	else if (table->record.position > limit)
	{
		syncpool_xact_begin();
		store_position(limit, &progress);
		syncpool_xact_commit();
	}

	if (trouble)
		give_up_stage(batch, trouble);
	return trouble == NULL;
}

/* Collects the keys up to the present, and lets the slot move on.  Returns as above. */
static bool
keep_up(SyncpoolBatch *batch)
{
	XLogRecPtr before = batch->tables[0].record.position;

	if (!collect_keys(batch, syncpool_wal_position(&syncpool_session.wal), NULL))
		return false;
	if (batch->tables[0].record.position > before)
		syncpool_session_advance_now();
	return true;
}

/* Index builds need no snapshot, so the helpers need not stop for the end of a round. */
static TimestampTz
between_builds(void *arg)
{
	SyncpoolBatch *batch = arg;

	return keep_up(batch) ? round_deadline(batch->tables) : 0;
}

/* Returns true if all the ranges are done. */
static bool
fill(SyncpoolBatch *batch, SyncpoolLoad *load, List *ranges, TimestampTz deadline, bool is_first)
{
	SyncpoolStage *stage = load->stage;
	int before = syncpool_stage_count(stage, SYNCPOOL_STAGE_PART);

	flush_snapshot(batch);
	if (is_first)
		store_first_snapshot(batch);
	syncpool_ranges_fill(load, ranges, deadline);
	if (syncpool_stage_count(stage, SYNCPOOL_STAGE_PART) - before < list_length(ranges))
		return false;

	/* Rows that are all of one snapshot can be indexed as they are. */
	syncpool_xact_begin();
	syncpool_stage_record(stage, (SyncpoolStageRecord){.kind = SYNCPOOL_STAGE_FILLED});
	if (is_first)
		syncpool_stage_record(stage, (SyncpoolStageRecord){.kind = SYNCPOOL_STAGE_REMOVAL});
	syncpool_xact_commit();
	return true;
}

/* Returns true if all the indexes are built. */
static bool
build_indexes(SyncpoolBatch *batch, const SyncpoolLoad *load)
{
	syncpool_batch_focus(batch, batch->tables, SYNCPOOL_PHASE_INDEXING);
	syncpool_indexes_build(load, round_deadline(batch->tables));
	return syncpool_indexes_are_built(load->stage);
}

void
syncpool_rounds_run_first(SyncpoolBatch *batch, SyncpoolLoad *load, List *ranges)
{
	bool filled = fill(batch, load, ranges, round_deadline(batch->tables), true);

	syncpool_batch_end_remote(batch);
	if (!filled || !build_indexes(batch, load))
		end_round(batch->tables);
}

/*
 * When a fetch of this many keys should end.  If keys change faster than rounds
 * fetch them, the copy would never finish.  So each round that has not begun with
 * the fewest keys so far doubles the time.
 */
static TimestampTz
fetch_deadline(const SyncpoolTable *table, int64 nkeys)
{
	TimestampTz deadline = round_deadline(table);
	int64 fewest = PG_INT64_MAX;
	int stalls = 0;

	foreach_ptr(const SyncpoolStageRecord, record, table->stage->records)
	{
		if (record->kind != SYNCPOOL_STAGE_BACKLOG)
			continue;
		stalls += record->first >= fewest;
		fewest = Min(fewest, record->first);
	}
	stalls += nkeys >= fewest;

	if (deadline == 0 || stalls > MOST_DOUBLINGS)
		return 0;
	if (!SYNCPOOL_GUARD("longer-rounds"))
		return deadline;
	return TimestampTzPlusMilliseconds(deadline, (int64) Max(syncpool_max_snapshot_age, 1000) *
													 ((1 << stalls) - 1));
}

/*
 * Transactions that the snapshot does not see commit from its position on, and we
 * collect past that.  So the next round, like catch-up, must read on from there.
 */
static void
fetch(SyncpoolBatch *batch, SyncpoolLoad *load)
{
	SyncpoolTable *table = batch->tables;
	SyncpoolSight sight = sight_of(batch->point.position, batch->point.end, batch->point.snapshot);
	SyncpoolFetchResult result;
	int64 nkeys;

	flush_snapshot(batch);
	if (SYNCPOOL_GUARD("last-keys") && !collect_keys(batch, batch->point.end, &sight))
		return;

	nkeys = syncpool_changed_remove(table->changed_keys);
	result = syncpool_changed_fetch(table->changed_keys, load, &sight,
									fetch_deadline(table, nkeys));
	if (result == SYNCPOOL_FETCH_MISMATCH)
	{
		table->restarts.one_snapshot = true;
		give_up_stage(
			batch,
			"the publisher does not find changed rows by their keys, so that its index may need a REINDEX");
		return;
	}
	syncpool_batch_end_remote(batch);
	if (result == SYNCPOOL_FETCH_DONE)
		return;

	syncpool_xact_begin();
	syncpool_stage_record(table->stage,
						  (SyncpoolStageRecord){.kind = SYNCPOOL_STAGE_BACKLOG, .first = nkeys});
	syncpool_xact_commit();
	end_round(table);
}

void
syncpool_rounds_run_next(SyncpoolBatch *batch, SyncpoolLoad *load)
{
	SyncpoolTable *table = batch->tables;
	TimestampTz deadline = round_deadline(table);
	bool filled = syncpool_stage_count(table->stage, SYNCPOOL_STAGE_FILLED) > 0;
	List *ranges = NIL;
	const char *reason;

	/* A partition that is new to the fingerprint must be on record before its rows are. */
	syncpool_xact_begin();
	syncpool_subscription_lock();
	MemoryContextSwitchTo(batch->context);
	if ((reason = syncpool_table_compare(table)) == NULL)
		syncpool_copy_record_set_fingerprint(table->record.subid, table->relid,
											 syncpool_fingerprint_out(table->fingerprint));
	syncpool_xact_commit();

	if (reason)
		give_up_stage(batch, reason);
	else if (!syncpool_rows_estimate(load) ||
			 (!filled && !syncpool_ranges_plan(load, syncpool_rounds_part_bytes(table), &ranges)))
		give_up_stage(batch, "it can no longer be read in parts");
	else if (filled)
		fetch(batch, load);
	else
	{
		(void) fill(batch, load, ranges, deadline, false);
		syncpool_conn_command(syncpool_session.conn, "ROLLBACK");
		end_round(table);
	}
}

/* Leaves the table locked for the session.  Returns why the stage is of no use, or NULL. */
static const char *
reopen(SyncpoolBatch *batch, SyncpoolTable *table, List *tree)
{
	SyncpoolChanged *changed = palloc0(sizeof(SyncpoolChanged));
	const char *why;

	table->stage = syncpool_stage_reopen(syncpool_session.subid, tree, batch->context, &why);
	if (table->stage == NULL)
		return why ? why : "its stage has been dropped";
	if ((why = syncpool_key_find(syncpool_session.conn, table->record.source_oid, table->relid,
								 &changed->key)) != NULL)
		return why;

	foreach_ptr(const SyncpoolStageRecord, record, table->stage->records)
	{
		if (record->kind == SYNCPOOL_STAGE_KEY &&
			record->first != syncpool_key_signature(&changed->key))
			return "its key has changed";
	}

	foreach_oid(relid, tree)
		LockRelationIdForSession(&(LockRelId){relid, MyDatabaseId}, RowExclusiveLock);
	changed->stage = table->stage;
	table->changed_keys = changed;
	pg_atomic_write_u64(&table->assigned->rows, syncpool_stage_rows(table->stage, InvalidOid));
	pg_atomic_write_u64(&table->assigned->bytes, syncpool_stage_bytes(table->stage));
	return NULL;
}

void
syncpool_batch_reopen_stage(SyncpoolBatch *batch)
{
	SyncpoolTable *table = batch->tables;
	const char *why = NULL;
	SyncpoolLoad load;
	List *tree;
	bool indexed;

	if (table->state != SYNCPOOL_RESUMING)
		return;

	syncpool_batch_focus(batch, table, SYNCPOOL_PHASE_COPYING);
	syncpool_xact_begin();
	MemoryContextSwitchTo(batch->context);
	if ((tree = syncpool_table_lock(batch, table)) != NIL)
		why = reopen(batch, table, tree);
	syncpool_xact_commit();
	if (why)
		give_up_stage(batch, why);

	if (table->state != SYNCPOOL_RESUMING || !keep_up(batch) ||
		syncpool_stage_count(table->stage, SYNCPOOL_STAGE_FILLED) == 0)
		return;

	/*
	 * Without an index a removal reads the whole stage, so it is repeated between
	 * builds only after a failure, which a change on the publisher may have cured.
	 */
	indexed = syncpool_indexes_are_built(table->stage);
	if (indexed || table->stage->removals == 0 || table->record.failures > 0)
		(void) syncpool_changed_remove(table->changed_keys);
	if (indexed)
		return;

	load = syncpool_table_load(table);
	load.at_deadline = between_builds;
	load.deadline_arg = batch;
	(void) build_indexes(batch, &load);
	if (table->state == SYNCPOOL_RESUMING)
		end_round(table);
}
