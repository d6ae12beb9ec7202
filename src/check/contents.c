/*
 * contents.c
 *	  Has a table that replication does not carry been copied by other means?
 *
 * Both sides are read and summed as verify() does it, but with no cut, since no
 * stream connects them.  The publisher's rows come by a plain COPY, which runs
 * none of the table owner's code, and nothing of them is kept or shown.
 */
#include "postgres.h"

#include "access/table.h"
#include "catalog/pg_am.h"
#include "common/pg_prng.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"

#include "publisher/db.h"
#include "check/switchover.h"
#include "verify/pass.h"

/* Once the publisher has this many more rows than we have, counting on is not worth the time. */
#define MAX_EXCESS_ROWS 100000

typedef struct Comparison
{
	SyncpoolCheck *check;
	SyncpoolCompared table;
	SyncpoolBucket total;
	bool gave_up;
} Comparison;

/* The columns that the local table stores, to be compared by their text. */
static SyncpoolLayout *
layout_of(Relation rel)
{
	int natts = rel ? RelationGetNumberOfAttributes(rel) : 0;
	SyncpoolLayout *layout = palloc0(SYNCPOOL_LAYOUT_SIZE(natts));

	layout->as_text = true;
	for (int i = 0; i < natts; i++)
	{
		Form_pg_attribute column = TupleDescAttr(RelationGetDescr(rel), i);

		if (!column->attisdropped && !column->attgenerated)
			layout->columns[layout->ncolumns++] =
				(SyncpoolColumn){.name = column->attname,
								 .type = column->atttypid,
								 .base = getBaseType(column->atttypid),
								 .seed = pg_prng_uint64(&pg_global_prng_state),
								 .form = SYNCPOOL_FORM_PRINTED};
	}
	return layout;
}

/* Only an error can end the COPY early.  The caller of compare() drops it. */
static void
check_excess(int64 bytes, void *arg)
{
	Comparison *comparison = arg;

	comparison->gave_up = comparison->total.publisher_rows >=
						  comparison->total.subscriber_rows + MAX_EXCESS_ROWS;
	if (comparison->gave_up)
		elog(ERROR, "the publisher has many more rows");
}

/* Sums the rows of both sides into comparison->total.  Runs under syncpool_check_attempt(). */
static void
compare(void *arg)
{
	Comparison *comparison = arg;
	SyncpoolCompared *table = &comparison->table;
	SyncpoolDigest digest = {{.count = 1, .endings = palloc0(sizeof(uint64))},
							 .nbuckets = 1,
							 .buckets = &comparison->total};
	SyncpoolConn *conn = syncpool_check_conn(comparison->check);
	SyncpoolCut now = {.snapshot = GetActiveSnapshot()};
	SyncpoolReader *reader;
	PGresult *failure;
	Relation rel;

	syncpool_use_print_settings();
	rel = OidIsValid(table->relid) ? table_open(table->relid, AccessShareLock) : NULL;
	table->layout = layout_of(rel);
	reader = syncpool_reader_create(table->layout, &digest.selection, syncpool_digest_add_row,
									&digest);
	if (rel)
	{
		SyncpoolLeaf leaf = {table->relid, rel->rd_rel->relfilenode};

		if (rel->rd_rel->relam != HEAP_TABLE_AM_OID ||
			!syncpool_leaf_scan(reader, &leaf, &now, 0, syncpool_leaf_blocks(&leaf)))
			ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
					errmsg("only tables with the access method \"heap\" can be compared"));
		table_close(rel, AccessShareLock);
	}

	syncpool_conn_send(conn, syncpool_statement_for_rows(table, &digest.selection).head);
	failure = syncpool_remote_read_rows(conn, reader, check_excess, comparison);
	syncpool_conn_discard(conn);
	if (failure)
		syncpool_result_raise(failure, "query failed on the publisher");
}

ErrorData *
syncpool_contents_compare(SyncpoolCheck *check, const SyncpoolRemoteTable *remote, Oid relid,
						  SyncpoolContents *contents)
{
	Comparison comparison = {.check = check,
							 .table = {.relid = relid,
									   .source = {.nspname = remote->nspname,
												  .relname = remote->relname,
												  .relkind = RELKIND_RELATION}}};
	ErrorData *error = syncpool_check_attempt(compare, &comparison);

	*contents = (SyncpoolContents){.equal = !error && !syncpool_bucket_differs(&comparison.total),
								   .local_rows = comparison.total.subscriber_rows,
								   .remote_rows = comparison.total.publisher_rows,
								   .counted_all = !error};
	if (!comparison.gave_up)
		return error;
	syncpool_conn_close(check->conn);
	return NULL;
}
