/*
 * round.c
 *	  Compares a batch of tables at one cut.
 *
 * The publisher gets the queries for the whole batch at once, and works on
 * them while we read the local tables.  Each is followed by a rollback to a
 * savepoint, so that we never wait for one table's lock with another's held.
 */
#include "postgres.h"

#include "port/pg_bitutils.h"
#include "utils/memutils.h"

#include "verify/table.h"

/* Enough to keep doubtful rows apart, and a bucket's rows few. */
#define MIN_BUCKETS 256
#define MAX_BUCKETS 65536
#define BYTES_PER_BUCKET (64 * 1024)

static bool
source_unchanged(SyncpoolCompared *table)
{
	if (table->source.changed)
		syncpool_compared_conclude(
			table, SYNCPOOL_PENDING,
			"the publisher's table was truncated or altered while it was read");
	return !table->source.changed;
}

/* The tables for which it is worth taking a cut. */
static List *
comparable_tables(SyncpoolVerifier *verifier, List *tables)
{
	List *kept = NIL;
	ListCell *cell;

	syncpool_sources_locate(verifier->conn, syncpool_sources_in(tables, SyncpoolCompared));
	foreach(cell, tables)
	{
		SyncpoolCompared *table = lfirst(cell);

		if (!OidIsValid(table->source.oid))
			syncpool_compared_conclude(table, SYNCPOOL_UNDECIDED,
									   "the publisher has no such table");
		else if (syncpool_compared_inspect(table, verifier->sub->oid))
			kept = lappend(kept, table);
	}
	return kept;
}

static bool
plan_table(SyncpoolVerifier *verifier, SyncpoolCompared *table)
{
	int64 nbuckets = Max(table->source.bytes / BYTES_PER_BUCKET, MIN_BUCKETS);

	table->nbuckets = (int) pg_nextpower2_32((uint32) Min(nbuckets, MAX_BUCKETS));
	if (!source_unchanged(table))
		return false;

	if (table->source.row_security)
		syncpool_compared_conclude(
			table, SYNCPOOL_UNDECIDED,
			"row-level security may hide rows of the publisher's table from the subscription's role");
	else if (table->source.columns_conflict)
		syncpool_compared_conclude(table, SYNCPOOL_UNDECIDED,
								   "the publications have different column lists for the table");
	else
		return syncpool_compared_choose_columns(table, verifier);
	return false;
}

static void
send_queries(SyncpoolConn *conn, List *tables, int first)
{
	StringInfoData sql;
	ListCell *cell;

	initStringInfo(&sql);
	appendStringInfoString(&sql, "ROLLBACK TO unlocked;");
	for_each_from(cell, tables, first)
		appendStringInfo(&sql, "%s; ROLLBACK TO unlocked;", syncpool_digest_query(lfirst(cell)));
	syncpool_conn_send(conn, sql.data);
	pfree(sql.data);
}

/* Returns false if the publisher failed, and has skipped the other queries. */
static bool
compare_table(SyncpoolConn *conn, SyncpoolCompared *table, const SyncpoolCut *cut)
{
	SyncpoolDigest *ours = syncpool_digest_local(table, cut);
	PGresult *result;

	(void) syncpool_conn_expect(conn, NULL); /* the rollback */
	result = syncpool_conn_next(conn, "* iin");
	if (syncpool_result_failed(result))
	{
		const char *message = syncpool_result_message(result);

		(void) syncpool_conn_finish(conn, NULL);
		syncpool_compared_conclude(table, SYNCPOOL_UNDECIDED,
								   "could not read the publisher's table: %s", message);
		return false;
	}

	if (ours == NULL)
		syncpool_compared_conclude(
			table, SYNCPOOL_PENDING,
			"the subscriber's table was truncated or altered while it was read");
	else
		syncpool_compared_judge(table, cut, syncpool_digest_read(table, result), ours);
	return true;
}

static void
compare_tables(SyncpoolConn *conn, List *tables, const SyncpoolCut *cut)
{
	MemoryContext context = AllocSetContextCreate(CurrentMemoryContext, "syncpool verify table",
												  ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(context);
	bool sent = false;
	ListCell *cell;

	syncpool_conn_command(conn, "SAVEPOINT unlocked");
	foreach(cell, tables)
	{
		if (!sent)
			send_queries(conn, tables, foreach_current_index(cell));
		sent = compare_table(conn, lfirst(cell), cut);
		MemoryContextReset(context);
	}
	if (sent)
		(void) syncpool_conn_finish(conn, NULL);
	else
		syncpool_conn_command(conn, "ROLLBACK TO unlocked");

	foreach(cell, tables)
	{
		SyncpoolCompared *table = lfirst(cell);

		if (table->suspect == NULL)
			continue;
		syncpool_compared_find_keys(table, conn, cut);
		pfree(table->suspect);
		table->suspect = NULL;
		MemoryContextReset(context);
	}
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(context);
}

/*
 * Gives each table a verdict, or a reason why it is still pending.  What the
 * round puts in a table, apart from that, lasts as long as the current context.
 */
void
syncpool_verifier_compare(SyncpoolVerifier *verifier, List *tables)
{
	List *publications = verifier->sub->publications;
	SyncpoolCut *cut;
	ListCell *cell;

	tables = comparable_tables(verifier, tables);
	if (tables == NIL)
		return;

	cut = syncpool_cut_take(verifier, syncpool_sources_in(tables, SyncpoolCompared));
	syncpool_sources_describe(verifier->conn, syncpool_sources_in(tables, SyncpoolCompared),
							  publications);
	foreach(cell, tables)
	{
		if (!plan_table(verifier, lfirst(cell)))
			tables = foreach_delete_current(tables, cell);
	}

	if (tables != NIL)
	{
		compare_tables(verifier->conn, tables, cut);

		/* To an older snapshot, a table with a new file looks empty. */
		syncpool_sources_describe(verifier->conn, syncpool_sources_in(tables, SyncpoolCompared),
								  publications);
		foreach(cell, tables)
		{
			SyncpoolCompared *table = lfirst(cell);

			if (source_unchanged(table) && syncpool_compared_unchanged(table, verifier->sub->oid))
				continue;
			table->matched = false;
			table->publisher_rows = table->subscriber_rows = -1;
		}
	}
	syncpool_cut_release(verifier, cut);
}
