/*
 * parts.c
 *	  Filling a durable stage range by range.
 *
 * The owner of the table exports its snapshot and cuts each leaf on the
 * publisher into block ranges.  Each range commits with its record.
 */
#include "postgres.h"

#include "catalog/pg_am.h"
#include "utils/builtins.h"
#include "utils/timestamp.h"

#include "base/stop_point.h"
#include "base/xact.h"
#include "compat.h"
#include "load/job.h"
#include "load/parts.h"
#include "publisher/planning.h"
#include "publisher/quote.h"
#include "session/session.h"
#include "target/table.h"

/* Each block is drawn by chance, so their number varies: by 4% at this size. */
#define SAMPLE_BYTES (4.0 * 1024 * 1024)
#define SMALLEST_SAMPLED_BYTES (4 * 1024 * 1024)
#define MANY_PARTITIONS 100
#define SMALL_PARTITION_BYTES (INT64CONST(256) * 1024)

/* More parts than workers, so that a late or slow one does not hold up the end. */
#define PARTS_PER_WORKER 8
#define LARGEST_PART_BYTES (INT64CONST(256) * 1024 * 1024)
#define MOST_PARTS 100000

/* Each of a job's parts is an OID List: place in JOB_NAMES, leaf, first block, end. */
enum
{
	JOB_SNAPSHOT = SYNCPOOL_JOB_DETAILS, /* String */
	JOB_BINARY,							 /* Boolean */
	JOB_DIRECT,							 /* Boolean */
	JOB_COLUMNS,						 /* List of String */
	JOB_FILTER,							 /* String; empty for none */
	JOB_NAMES,							 /* List of String: the leaves on the publisher */
	JOB_LEAVES							 /* List of OIDs: those here */
};

/* From a sample, since statistics may be missing and know of no row filter. */
bool
syncpool_rows_estimate(const SyncpoolLoad *load)
{
	const SyncpoolSource *source = &load->source;
	SyncpoolConn *conn = syncpool_session.conn;
	double share = Min(SAMPLE_BYTES / (double) Max(source->bytes, 1), 1);
	PGresult *result;

	if (!source->lockable || source->unsafe_to_plan || source->row_security)
		return false;

	/* A query over very many small partitions costs nearly as much as their COPY. */
	if (source->relations > MANY_PARTITIONS &&
		source->bytes / source->relations < SMALL_PARTITION_BYTES)
		return false;
	if (source->bytes < SMALLEST_SAMPLED_BYTES &&
		!syncpool_threshold_reached(syncpool_split_threshold, source->bytes))
		return true;

	if (syncpool_planning_obstacle(conn, source->oid,
								   syncpool_quote_qualified(source->nspname, source->relname)))
		return false;

	/* Planning can fail where a plain COPY works, over an index's expression for one. */
	result = syncpool_conn_try(conn,
							   psprintf("SAVEPOINT estimate;"
										" SELECT count(*) FROM %s TABLESAMPLE SYSTEM (%g) WHERE %s;"
										" RELEASE estimate",
										syncpool_source_from(source), share * 100,
										source->filter ? source->filter : "true"),
							   "1 i");
	if (syncpool_result_failed(result))
	{
		ereport(LOG,
				errmsg("table \"%s.%s\" will be read by one plain COPY", source->nspname,
					   source->relname),
				errdetail("A query on it failed on the publisher: %s",
						  syncpool_result_message(result)));
		syncpool_conn_command(conn, "ROLLBACK TO estimate; RELEASE estimate");
		return false;
	}
	pg_atomic_write_u64(&load->counters->rows_expected,
						(uint64) Min(Max((double) syncpool_result_int(result, 0, 0) / share, 0),
									 1e18));
	return true;
}

static int
compare_parts(const ListCell *a, const ListCell *b)
{
	int64 left = ((SyncpoolStageRecord *) lfirst(a))->first;
	int64 right = ((SyncpoolStageRecord *) lfirst(b))->first;

	return (left > right) - (left < right);
}

static List *
cut(List *ranges, SyncpoolRange whole, int64 step)
{
	for (int64 first = whole.first; first < whole.end; first += step)
	{
		SyncpoolRange *range = palloc(sizeof(SyncpoolRange));

		*range = (SyncpoolRange){whole.leaf, whole.name, first, Min(first + step, whole.end)};
		ranges = lappend(ranges, range);
	}
	return ranges;
}

/* Cuts up the blocks of the leaf that no part of the stage covers. */
static List *
cut_missing(List *ranges, const SyncpoolStage *stage, SyncpoolRange leaf, int64 step)
{
	List *parts = NIL;

	foreach_ptr(SyncpoolStageRecord, record, stage ? stage->records : NIL)
	{
		if (record->kind == SYNCPOOL_STAGE_PART && record->object == leaf.leaf)
			parts = lappend(parts, record);
	}
	list_sort(parts, compare_parts);
	foreach_ptr(const SyncpoolStageRecord, part, parts)
	{
		SyncpoolRange gap = leaf;

		gap.end = Min(part->first, leaf.end);
		ranges = cut(ranges, gap, step);
		leaf.first = Max(leaf.first, part->end);
	}
	return cut(ranges, leaf, step);
}

/* Each leaf must be a heap that our role can read just as it reads the table. */
bool
syncpool_ranges_plan(const SyncpoolLoad *load, int64 part_bytes, List **ranges)
{
	const SyncpoolSource *source = &load->source;
	PGresult *leaves = syncpool_conn_query(
		syncpool_session.conn,
		psprintf("SELECT c.oid, n.nspname, c.relname,"
				 " pg_relation_size(c.oid) / current_setting('block_size')::int8,"
				 " c.relkind = 'r' AND c.relam = %u"
				 " AND has_table_privilege(c.oid, 'SELECT')"
				 " AND has_schema_privilege(n.oid, 'USAGE')"
				 " AND NOT row_security_active(c.oid)"
				 " FROM (SELECT %u::oid UNION SELECT relid FROM pg_partition_tree(%u)) t(oid)"
				 " JOIN pg_class c USING (oid) JOIN pg_namespace n ON n.oid = c.relnamespace"
				 " WHERE c.relkind <> 'p' ORDER BY 4 DESC",
				 HEAP_TABLE_AM_OID, source->oid, source->oid),
		"* ittIB");
	double all_blocks = 0;
	double share;
	int64 step;

	*ranges = NIL;
	for (int row = 0; row < PQntuples(leaves); row++)
	{
		int64 blocks = syncpool_result_int(leaves, row, 3);

		if (!syncpool_result_bool(leaves, row, 4) || PQgetisnull(leaves, row, 3) || blocks < 0 ||
			blocks > MaxBlockNumber)
			return false;
		all_blocks += (double) blocks;
	}

	/* A block stands for its share of the TOAST data too. */
	if (part_bytes == 0)
		part_bytes = Min(source->bytes / ((int64) syncpool_usable_workers() * PARTS_PER_WORKER),
						 LARGEST_PART_BYTES);
	share = (double) part_bytes / (double) Max(source->bytes, 1);
	step = (int64) (all_blocks * Min(Max(share, 1.0 / MOST_PARTS), 1)) + 1;

	/* No row that the snapshot sees can lie beyond the size read after it. */
	for (int row = 0; row < PQntuples(leaves); row++)
		*ranges = cut_missing(*ranges, load->stage,
							  (SyncpoolRange){
								  .leaf = (Oid) syncpool_result_int(leaves, row, 0),
								  .name = syncpool_quote_qualified(PQgetvalue(leaves, row, 1),
																   PQgetvalue(leaves, row, 2)),
								  .end = syncpool_result_int(leaves, row, 3),
							  },
							  step);
	return true;
}

static List *
describe_job(const SyncpoolLoad *load, List *ranges, char *snapshot)
{
	const SyncpoolSource *source = &load->source;
	List *columns = NIL;
	List *names = NIL;
	List *parts = NIL;
	List *job;

	for (int i = 0; i < source->natts; i++)
		columns = lappend(columns, makeString(source->attnames[i]));
	foreach_ptr(const SyncpoolRange, range, ranges)
	{
		if (names == NIL || strcmp(strVal(llast(names)), range->name) != 0)
			names = lappend(names, makeString(range->name));
		parts = lappend(parts, list_make4_oid(list_length(names) - 1, range->leaf,
											  (Oid) range->first, (Oid) range->end));
	}

	job = list_make4(makeBoolean(true), makeString(source->nspname), makeString(source->relname),
					 parts);
	job = list_concat(job, list_make5(makeString(snapshot), makeBoolean(load->binary),
									  makeBoolean(load->direct), columns,
									  makeString(source->filter ? source->filter : "")));
	return list_concat(job, list_make2(names, load->stage->leaves));
}

static SyncpoolLoad
load_of_job(List *job, List *range, SyncpoolAssigned *table)
{
	List *columns = list_nth(job, JOB_COLUMNS);
	char *filter = strVal(list_nth(job, JOB_FILTER));
	SyncpoolLoad load = {
		.relid = table->item.relid,
		.source = {.nspname = strVal(list_nth(job, SYNCPOOL_JOB_NSPNAME)),
				   .relname = strVal(list_nth(job, SYNCPOOL_JOB_RELNAME)),
				   .natts = list_length(columns),
				   .attnames = palloc(list_length(columns) * sizeof(char *)),
				   .filter = *filter ? filter : NULL},
		.binary = boolVal(list_nth(job, JOB_BINARY)),
		.counters = table,
		.stage = palloc(sizeof(SyncpoolStage)),
		.direct = boolVal(list_nth(job, JOB_DIRECT)),
		.part = {.object = lsecond_oid(range),
				 .first = lthird_oid(range),
				 .end = lfourth_oid(range)},
	};

	for (int i = 0; i < list_length(columns); i++)
		load.source.attnames[i] = strVal(list_nth(columns, i));
	*load.stage = (SyncpoolStage){.context = CurrentMemoryContext,
								  .subid = syncpool_session.subid,
								  .relid = load.relid,
								  .durable = true,
								  .leaves = list_nth(job, JOB_LEAVES)};
	return load;
}

/* Names are locked as they stand now, which a schema's renaming can change. */
static bool
lock_leaf(const char *begin, const char *name, Oid leaf)
{
	PGresult *result =
		syncpool_conn_try(syncpool_session.conn,
						  psprintf("%sLOCK TABLE ONLY %s IN ACCESS SHARE MODE NOWAIT;"
								   " SELECT to_regclass(%s)::oid = %u",
								   begin, name, quote_literal_cstr(name), leaf),
						  "1 B");

	return !syncpool_result_failed(result) && syncpool_result_bool(result, 0, 0);
}

bool
syncpool_range_copy(List *job, int part, SyncpoolAssigned *table, bool helping)
{
	SyncpoolConn *conn = syncpool_session.conn;
	List *range = list_nth(list_nth(job, SYNCPOOL_JOB_PARTS), part);
	const char *name = strVal(list_nth(list_nth(job, JOB_NAMES), (int) linitial_oid(range)));
	SyncpoolLoad load = load_of_job(job, range, table);
	bool locked = lock_leaf(helping ?
								psprintf("BEGIN ISOLATION LEVEL REPEATABLE READ, READ ONLY;"
										 " SET TRANSACTION SNAPSHOT %s; ",
										 quote_literal_cstr(strVal(list_nth(job, JOB_SNAPSHOT)))) :
								"",
							name, load.part.object);

	if (!locked && !helping)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("table \"%s\" was moved on the publisher during its copy",
					   load.source.relname));
	if (locked)
	{
		syncpool_planning_require_safe(conn, load.part.object, name);
		syncpool_conn_send(
			conn, syncpool_load_statement(&load.source, load.binary, psprintf("ONLY %s", name),
										  psprintf("ctid >= '(%u,0)' AND ctid < '(%u,0)'",
												   lthird_oid(range), lfourth_oid(range))));
		(void) syncpool_table_tree(load.relid, RowExclusiveLock);
		syncpool_load_run(&load);
		(void) syncpool_conn_finish(conn, NULL);
		replorigin_session_origin_timestamp = GetCurrentTimestamp();
	}
	if (helping)
		syncpool_conn_command(conn, "ROLLBACK");
	return locked;
}

void
syncpool_ranges_fill(const SyncpoolLoad *load, List *ranges, TimestampTz deadline)
{
	PGresult *snapshot = syncpool_conn_query(syncpool_session.conn, "SELECT pg_export_snapshot()",
											 "1 t");

	syncpool_xact_begin();
	syncpool_stage_begin_filling(load->stage);
	syncpool_xact_commit();
	SYNCPOOL_STOP_POINT("after-split-record", NULL);

	syncpool_job_run(describe_job(load, ranges, PQgetvalue(snapshot, 0, 0)), NULL,
					 syncpool_range_copy, load, deadline);

	SYNCPOOL_STOP_POINT("after-parts", NULL);
	syncpool_xact_begin();
	syncpool_stage_end_filling(load->stage);
	syncpool_xact_commit();
}
