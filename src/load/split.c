/*
 * split.c
 *	  Copies one large table, and builds its indexes, with several workers.
 *
 * The worker that has the table, its owner, exports its snapshot and cuts the
 * table into block ranges.  Each part commits on its own, with a record of its
 * transaction ID; indexes that are to be built afterwards are recorded in the
 * transaction that marks them invalid.  These records go only with the commit
 * of state FINISHEDCOPY, so on every other way out undo.c finds them.
 *
 * A helper never waits for a table's lock, on either server.  It could end up
 * behind DDL that waits for the owner, while the owner waits for it.
 */
#include "postgres.h"

#include "access/tableam.h"
#include "access/table.h"
#include "access/transam.h"
#include "access/xact.h"
#include "catalog/pg_am.h"
#include "nodes/makefuncs.h"
#include "storage/lmgr.h"
#include "storage/proc.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/timestamp.h"

#include "base/stop_point.h"
#include "base/xact.h"
#include "compat.h"
#include "publisher/quote.h"
#include "load/load.h"
#include "load/undo.h"
#include "server/index.h"
#include "target/lock.h"
#include "target/table.h"

/* More parts than workers, so that a late or slow one does not hold up the end. */
#define PARTS_PER_WORKER 4
#define LARGEST_PART_BYTES (INT64CONST(1024) * 1024 * 1024)

#define BUILD_LOCK_TIMEOUT_MS 20
#define BUILD_PAUSE_MS 500

/* A job's description is a List of these nodes. */
enum
{
	JOB_NSPNAME,  /* String */
	JOB_RELNAME,  /* String */
	JOB_SNAPSHOT, /* String; empty if the parts are indexes */
	JOB_BINARY,	  /* Boolean */
	JOB_COLUMNS,  /* List of String */
	JOB_PARTS	  /* List of index OIDs, or of Lists of two Strings: the
				   * statements that lock a leaf and that copy a range of it */
};

static List *
describe_job(const SyncpoolTable *table, char *snapshot, List *parts)
{
	List *columns = NIL;

	for (int i = 0; i < table->source.natts; i++)
		columns = lappend(columns, makeString(table->source.attnames[i]));
	return lappend(list_make5(makeString(table->source.nspname), makeString(table->source.relname),
							  makeString(snapshot), makeBoolean(table->binary), columns),
				   parts);
}

static bool
job_copies_rows(List *job)
{
	return strVal(list_nth(job, JOB_SNAPSHOT))[0] != '\0';
}

/* Names are locked as they stand now, which a schema's renaming can change. */
static bool
lock_leaf(const char *sql)
{
	PGresult *result = syncpool_conn_try(syncpool_session.conn, sql, "1 B");

	return !syncpool_result_failed(result) && syncpool_result_bool(result, 0, 0);
}

/* The table is locked here, and the publisher is under the job's snapshot. */
static void
copy_part(List *job, int part, SyncpoolAssigned *table)
{
	List *columns = list_nth(job, JOB_COLUMNS);
	SyncpoolLoad load = {
		.relid = table->item.relid,
		.source = {.nspname = strVal(list_nth(job, JOB_NSPNAME)),
				   .relname = strVal(list_nth(job, JOB_RELNAME)),
				   .natts = list_length(columns),
				   .attnames = palloc(list_length(columns) * sizeof(char *))},
		.binary = boolVal(list_nth(job, JOB_BINARY)),
		.counters = table,
	};

	for (int i = 0; i < list_length(columns); i++)
		load.source.attnames[i] = strVal(list_nth(columns, i));

	/* A range can be all dead rows, or all rows that the filter leaves out. */
	syncpool_session.conn->patient = true;
	syncpool_conn_send(syncpool_session.conn,
					   strVal(lsecond((List *) list_nth(list_nth(job, JOB_PARTS), part))));
	syncpool_load_run(&load);
	(void) syncpool_conn_finish(syncpool_session.conn, NULL);
	syncpool_session.conn->patient = false;

	syncpool_undo_record_add(syncpool_session.subid, load.relid, SYNCPOOL_UNDO_ROWS,
							 GetTopTransactionId());
	replorigin_session_origin_timestamp = GetCurrentTimestamp();
}

static void
rebuild(void *indexid)
{
	syncpool_index_rebuild(*(Oid *) indexid);
}

/*
 * Local writers are not kept out of a split copy, and a build would wait for
 * their rows while they wait for its index.  So it steps back instead.  A helper
 * then returns false; the owner tries again for as long as nobody waits for it.
 */
static bool
build_index(Oid relid, Oid indexid, bool helping)
{
	TimestampTz unwanted_at = GetCurrentTimestamp();

	for (;;)
	{
		ErrorData *error;

		LockTimeout = BUILD_LOCK_TIMEOUT_MS;
		error = syncpool_attempt_nested(rebuild, &indexid);
		LockTimeout = 0;
		syncpool_member_report_wait(NULL);
		if (error == NULL)
			return true;

		if (helping || !syncpool_lock_is_wanted(relid, ShareUpdateExclusiveLock))
			unwanted_at = GetCurrentTimestamp();
		if (error->sqlerrcode != ERRCODE_LOCK_NOT_AVAILABLE ||
			syncpool_since(unwanted_at) >= SYNCPOOL_STANDOFF_MS)
			ReThrowError(error);
		if (helping)
			return false;

		FreeErrorData(error);
		syncpool_member_report_wait("a local transaction that has written to the table");
		syncpool_sleep(SYNCPOOL_WAIT_LOCK, BUILD_PAUSE_MS);
	}
}

/* Returns false, having done nothing, if a helper would have to wait. */
static bool
do_part(List *job, int part, SyncpoolAssigned *table, bool helping)
{
	List *parts = list_nth(job, JOB_PARTS);
	const char *lock;

	if (!helping)
		(void) syncpool_table_tree(table->item.relid, RowExclusiveLock);
	else if (syncpool_lock_tree(table->item.relid, RowExclusiveLock) == NIL)
		return false;

	if (!job_copies_rows(job))
	{
		SYNCPOOL_STOP_POINT("before-index-build", NULL);
		return build_index(table->item.relid, list_nth_oid(parts, part), helping);
	}

	lock = strVal(linitial((List *) list_nth(parts, part)));
	if (helping)
		lock = psprintf("BEGIN ISOLATION LEVEL REPEATABLE READ, READ ONLY;"
						" SET TRANSACTION SNAPSHOT %s; %s",
						quote_literal_cstr(strVal(list_nth(job, JOB_SNAPSHOT))), lock);
	if (lock_leaf(lock))
		copy_part(job, part, table);
	else if (helping)
		return false;
	else
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("table \"%s\" was moved on the publisher during its copy",
					   strVal(list_nth(job, JOB_RELNAME))));
	return true;
}

static void
commit_part(void)
{
	SYNCPOOL_STOP_POINT("before-part-commit", NULL);
	syncpool_xact_commit();
	SYNCPOOL_STOP_POINT("after-part-commit", NULL);
}

static void
help(void *arg)
{
	SyncpoolAssigned *table = &syncpool_me->job_owner->tables[0];
	Oid relid = table->item.relid;
	bool *begun = arg;
	char *description;
	LOCKTAG parts;
	List *job;

	/* Our rows need an origin, but no slot of ours. */
	syncpool_xact_begin();
	syncpool_subscription_lock();
	syncpool_subscription_check();
	syncpool_session_record_names();
	syncpool_xact_commit();
	syncpool_session_open_origin();
	(void) syncpool_session_conn();

	/* If the job is still on once we have the lock, undoing it will wait for us. */
	syncpool_xact_begin();
	syncpool_parts_lock_tag(&parts, syncpool_session.subid, relid);
	(void) LockAcquire(&parts, ShareLock, false, false);
	if ((description = syncpool_job_description()) != NULL)
	{
		job = stringToNode(description);
		SYNCPOOL_STOP_SCOPE(strVal(list_nth(job, JOB_RELNAME)));
		SYNCPOOL_STOP_POINT("before-helper-part", NULL);
		syncpool_session_report(
			job_copies_rows(job) ? SYNCPOOL_PHASE_COPYING : SYNCPOOL_PHASE_INDEXING, relid,
			psprintf("%s a part of %s.%s", job_copies_rows(job) ? "copying" : "indexing",
					 strVal(list_nth(job, JOB_NSPNAME)), strVal(list_nth(job, JOB_RELNAME))));

		*begun = true;
		if (!do_part(job, syncpool_me->job_part, table, true))
			syncpool_job_decline();
		if (PQtransactionStatus(syncpool_session.conn->pg) != PQTRANS_IDLE)
			syncpool_conn_command(syncpool_session.conn, "ROLLBACK");
	}
	commit_part();
}

void
syncpool_split_help(void)
{
	bool begun = false;
	ErrorData *error = syncpool_attempt(help, &begun);

	SYNCPOOL_STOP_SCOPE(NULL);
	if (error == NULL)
		return;

	syncpool_session_reset();
	if (begun)
		syncpool_job_report_failure(error->sqlerrcode,
									error->detail ?
										psprintf("%s (%s)", error->message, error->detail) :
										error->message);
	else
	{
		syncpool_job_decline();
		syncpool_task_failed(error);
	}
}

/* Does the parts that no helper does, and returns when all are committed. */
static void
run_job(SyncpoolTable *table, List *job)
{
	int part = 0;

	syncpool_job_open(nodeToString(job), list_length(list_nth(job, JOB_PARTS)));
	for (; part != SYNCPOOL_JOB_DONE; part = syncpool_job_take())
	{
		LOCKTAG parts;

		syncpool_xact_begin();
		if (part != SYNCPOOL_JOB_BUSY)
		{
			(void) do_part(job, part, table->assigned, false);
			commit_part();
			continue;
		}

		/* In the lock manager, where the deadlock detector sees us. */
		syncpool_parts_lock_tag(&parts, syncpool_session.subid, table->relid);
		(void) LockAcquire(&parts, ExclusiveLock, false, false);
		syncpool_xact_commit();
		syncpool_sleep(SYNCPOOL_WAIT_WORKERS, 5);
	}
}

/* NIL unless each leaf is a heap that our role can read just as it reads the table. */
static List *
plan_parts(const SyncpoolTable *table)
{
	const SyncpoolSource *source = &table->source;
	int64 part_bytes = Min(source->bytes / ((int64) syncpool_usable_workers() * PARTS_PER_WORKER),
						   LARGEST_PART_BYTES);
	List *parts = NIL;
	PGresult *leaves = syncpool_conn_query(
		syncpool_session.conn,
		psprintf("SELECT c.oid, n.nspname, c.relname, pg_relation_size(c.oid) / b, b,"
				 " c.relkind = 'r' AND c.relam = %u"
				 " AND has_table_privilege(c.oid, 'SELECT')"
				 " AND has_schema_privilege(n.oid, 'USAGE')"
				 " AND (c.oid = %u OR NOT (%s OR row_security_active(c.oid)))"
				 " FROM (SELECT %u::oid UNION SELECT relid FROM pg_partition_tree(%u)) t(oid)"
				 " JOIN pg_class c USING (oid) JOIN pg_namespace n ON n.oid = c.relnamespace,"
				 " CAST(current_setting('block_size') AS int8) b"
				 " WHERE c.relkind <> 'p' ORDER BY 4 DESC",
				 HEAP_TABLE_AM_OID, source->oid, source->row_security ? "true" : "false",
				 source->oid, source->oid),
		"* ittIib");
	int64 all_blocks = 0;

	for (int row = 0; row < PQntuples(leaves); row++)
		all_blocks += syncpool_result_int(leaves, row, 3);

	for (int row = 0; row < PQntuples(leaves); row++)
	{
		char *name = syncpool_quote_qualified(PQgetvalue(leaves, row, 1),
											  PQgetvalue(leaves, row, 2));
		char *from = psprintf("ONLY %s", name);
		char *lock = psprintf("LOCK TABLE %s IN ACCESS SHARE MODE NOWAIT;"
							  " SELECT to_regclass(%s)::oid = %s",
							  from, quote_literal_cstr(name), PQgetvalue(leaves, row, 0));
		int64 blocks = syncpool_result_int(leaves, row, 3);

		/* A block stands for its share of the TOAST data too. */
		int64 step =
			(int64) ((double) all_blocks * (double) part_bytes / (double) Max(source->bytes, 1)) +
			1;

		if (!syncpool_result_bool(leaves, row, 5))
			return NIL;

		/* No row that the snapshot sees can lie beyond the size read after it. */
		for (int64 first = 0; first < blocks; first += step)
		{
			char *range = psprintf("ctid >= '(%lld,0)' AND ctid < '(%lld,0)'", (long long) first,
								   (long long) Min(first + step, blocks));

			parts = lappend(parts,
							list_make2(makeString(lock),
									   makeString(syncpool_load_statement(source, table->binary,
																		  from, range))));
		}
	}
	return parts;
}

static bool
is_heap(List *tree)
{
	bool heap = true;
	ListCell *cell;

	foreach(cell, tree)
	{
		Relation rel = table_open(lfirst_oid(cell), NoLock);

		heap &= rel->rd_rel->relkind == RELKIND_PARTITIONED_TABLE ||
				rel->rd_tableam == GetHeapamTableAmRoutine();
		table_close(rel, NoLock);
	}
	return heap;
}

/*
 * Triggers would fire for each part, or could not be undone.  Subscribers of
 * ours would get rows that we may take back.  And we tell our rows by xmin, so
 * others' must not date from an earlier round of the transaction counter.
 */
static bool
can_split(List *tree)
{
	return !syncpool_tree_fires_triggers(tree) && !syncpool_tree_is_published(tree) &&
		   is_heap(tree) &&
		   (EpochFromFullTransactionId(ReadNextFullTransactionId()) == 0 ||
			syncpool_tree_is_empty(tree));
}

/* From here until state FINISHEDCOPY, no DDL or vacuum touches the table. */
static bool
lock_for_good(List *tree)
{
	ListCell *cell;

	/* Only this lock keeps a partition from being attached. */
	if (!syncpool_lock_out_vacuum(tree) ||
		!equal(tree, syncpool_table_tree(linitial_oid(tree), NoLock)))
		return false;
	foreach(cell, tree)
	{
		LockRelId id = {.relId = lfirst_oid(cell), .dbId = MyDatabaseId};

		LockRelationIdForSession(&id, ShareUpdateExclusiveLock);
		LockRelationIdForSession(&id, RowExclusiveLock);
	}
	return true;
}

/* Commits what undoing will need.  Returns the parts, or NIL for no split. */
static List *
begin_split(SyncpoolBatch *batch, SyncpoolTable *table, List **deferred)
{
	MemoryContext caller = CurrentMemoryContext;
	Oid subid = syncpool_session.subid;
	List *parts = NIL;
	List *tree;
	ListCell *cell;

	syncpool_xact_begin();
	MemoryContextSwitchTo(caller);
	tree = syncpool_lock_tree(table->relid, RowExclusiveLock);
	if (tree != NIL && can_split(tree))
	{
		syncpool_load_check_access(table->relid);
		table->binary = syncpool_load_is_binary(table->relid, &table->source);
		parts = plan_parts(table);
	}
	if (list_length(parts) < 2 || syncpool_table_lock(batch, table) == NIL || !lock_for_good(tree))
	{
		syncpool_xact_commit();
		return NIL;
	}

	syncpool_copy_begin_table(table, tree);
	syncpool_undo_begin(subid, tree);

	/* Once nobody is using them and they are invalid, nobody will. */
	*deferred = syncpool_indexes_to_defer(table, tree);
	if (!syncpool_undo_may_invalidate(subid, tree) || !syncpool_indexes_seize(*deferred))
		*deferred = NIL;
	foreach(cell, *deferred)
		syncpool_undo_record_add(subid, table->relid, SYNCPOOL_UNDO_INDEX, lfirst_oid(cell));
	syncpool_indexes_defer(*deferred);

	syncpool_xact_commit();
	SYNCPOOL_STOP_POINT("after-split-record", NULL);
	return parts;
}

static void
build_indexes(SyncpoolBatch *batch, SyncpoolTable *table, List *indexes)
{
	ListCell *cell;

	syncpool_batch_focus(batch, table, SYNCPOOL_PHASE_INDEXING);
	foreach(cell, indexes)
	{
		syncpool_xact_begin();
		if (syncpool_index_needs_table_lock(lfirst_oid(cell)))
		{
			(void) build_index(table->relid, lfirst_oid(cell), false);
			indexes = foreach_delete_current(indexes, cell);
		}
		syncpool_xact_commit();
	}
	if (indexes != NIL)
		run_job(table, describe_job(table, "", indexes));
	SYNCPOOL_STOP_POINT("after-index-build", NULL);
}

bool
syncpool_split_copy(SyncpoolBatch *batch, SyncpoolTable *table, const SyncpoolCopyPoint *point)
{
	List *deferred = NIL;
	List *parts;
	PGresult *snapshot;

	if (!syncpool_threshold_reached(syncpool_split_threshold, table->source.bytes) ||
		syncpool_usable_workers() < 2 || !table->source.lockable ||
		(parts = begin_split(batch, table, &deferred)) == NIL)
		return false;

	snapshot = syncpool_conn_query(syncpool_session.conn, "SELECT pg_export_snapshot()", "1 t");
	run_job(table, describe_job(table, PQgetvalue(snapshot, 0, 0), parts));
	syncpool_copy_end_remote(point);
	table->record.rows_held = (int64) pg_atomic_read_u64(&table->assigned->rows);

	if (deferred != NIL)
		build_indexes(batch, table, deferred);
	return true;
}
