/*
 * cut.c
 *	  Comparing and repairing tables in plain SQL, while the application writes.
 *
 * A cut is a snapshot on each server under which a table must have the same rows.
 * We lock the table against writers on "from", wait until "to" has applied all
 * that has committed, take both snapshots, and let go.  If that takes more than a
 * moment we let go first, and try again with fewer tables.
 *
 * The rows are then read with a plain COPY, which runs none of their owner's code,
 * and compared by their number and the sums of two hashes of each.  rows.c reads a
 * table that has more than COPY shows: a generated column, or XML.
 */
#include "postgres_fe.h"

#include "common/hashfn.h"

#include "carry.h"
#include "fence.h"
#include "proof.h"

/* Each stays locked until its transaction ends. */
#define TABLES_PER_CUT 50

/* How long the application's writers may wait for our lock request, and then for the cut. */
#define LOCK_MS 100
#define CUT_SECONDS 0.4

typedef struct Cutter
{
	const Pair *pair;
	Server *marker; /* a second connection to "from" */
	bool repairing;
	const Patch *patch; /* for a repair, or NULL */
	uint64 seed;
} Cutter;

typedef struct Digest
{
	int64 rows;
	uint64 sums[2];
} Digest;

static char *
lock_list(Comparison **tables, int count)
{
	StringInfoData list;

	initStringInfo(&list);
	for (int i = 0; i < count; i++)
		appendStringInfo(&list, "%sONLY %s", i > 0 ? "," : "", tables[i]->table->name);
	return list.data;
}

/* False, with the reason in the first table's detail, if the statements fail. */
static bool
try_to(Server *server, Comparison *first, const char *sql)
{
	PGresult *result = attempt(server, "%s", sql);
	bool done = !failed(result);

	if (!done)
		first->detail = psprintf("on the %s: %s", server->db.label, error_text(server, result));
	if (failed_with(result, SQLSTATE_LOCK_NOT_AVAILABLE))
	{
		SyncpoolResult *blockers;

		run(server, "ROLLBACK");
		blockers = fetch(server, "program/blockers", "table", first->table->name);
		if (blockers->count > 0)
			first->detail = psprintf("on the %s, %s", server->db.label,
									 syncpool_get(blockers, 0, "blocker"));
	}
	PQclear(result);
	return done;
}

static bool
catch_up_briefly(const Cutter *cutter, Comparison *first)
{
	if (activity_catch_up_within(cutter->marker, cutter->pair->to, CUT_SECONDS))
		return true;
	first->detail = "replication does not catch up";
	return false;
}

/*
 * Leaves a transaction open on each server, at a cut if it returns true.  For a
 * repair, the one on "to" keeps the apply worker away from the table.
 *
 * The first lock holds up no query, and makes autovacuum give way.  Rolling back
 * to the savepoint releases the next two, but keeps the snapshot.
 */
static bool
take_cut(const Cutter *cutter, Comparison **tables, int count)
{
	Server *from = cutter->pair->from;
	char *list = lock_list(tables, count);

	return catch_up_briefly(cutter, tables[0]) &&
		   try_to(from, tables[0],
				  psprintf(
					  "BEGIN ISOLATION LEVEL REPEATABLE READ; SET LOCAL lock_timeout = %d;"
					  "LOCK %s IN ACCESS SHARE MODE; SAVEPOINT cut; SET LOCAL lock_timeout = '2s';"
					  "LOCK %s IN SHARE UPDATE EXCLUSIVE MODE %s; SET LOCAL lock_timeout = %d;"
					  "SET LOCAL statement_timeout = %d; LOCK %s IN SHARE MODE; SELECT",
					  LOCK_MS, list, list, count > 1 ? "NOWAIT" : "", LOCK_MS, 2 * LOCK_MS,
					  list)) &&
		   catch_up_briefly(cutter, tables[0]) &&
		   try_to(cutter->pair->to, tables[0],
				  psprintf("BEGIN ISOLATION LEVEL REPEATABLE READ; SET LOCAL lock_timeout = %d;"
						   "LOCK %s IN %s MODE; SET LOCAL lock_timeout = 0; SELECT",
						   LOCK_MS, list,
						   cutter->repairing ? "ACCESS EXCLUSIVE" : "ACCESS SHARE")) &&
		   try_to(from, tables[0], "ROLLBACK TO cut");
}

/* Reads the rows of both servers' next COPY by turns, so that both work at the same time. */
static void
compare_table(const Cutter *cutter, Comparison *table)
{
	Server *servers[] = {cutter->pair->from, cutter->pair->to};
	Digest digests[2] = {0};
	bool reading[] = {true, true};

	for (int side = 0; side < 2; side++)
		PQclear(require_success(servers[side], collect_result(servers[side])));

	for (int side = 0; reading[0] || reading[1]; side ^= 1)
	{
		char *row;
		int length = reading[side] ? receive_copy_row(servers[side], &row) : -1;

		if (length < 0)
		{
			reading[side] = false;
			continue;
		}
		digests[side].rows++;
		for (int i = 0; i < 2; i++)
			digests[side].sums[i] += hash_bytes_extended((unsigned char *) row, length,
														 cutter->seed + i);
		PQfreemem(row);
	}

	table->verdict = memcmp(&digests[0], &digests[1], sizeof(Digest)) == 0 ? VERDICT_EQUAL :
																			 VERDICT_DIFFERENT;
	table->detail =
		psprintf("it has " INT64_FORMAT " rows on the %s and " INT64_FORMAT " on the %s",
				 digests[0].rows, servers[0]->db.label, digests[1].rows, servers[1]->db.label);
}

/* Asks for all tables in one round trip.  Gives up if a COPY fails, even after its last row. */
static void
compare_tables(const Cutter *cutter, Comparison **tables, int count)
{
	Server *servers[] = {cutter->pair->from, cutter->pair->to};

	for (int side = 0; side < 2; side++)
	{
		StringInfoData sql;

		initStringInfo(&sql);
		for (int i = 0; i < count; i++)
		{
			if (!tables[i]->by_query)
				appendStringInfo(&sql, "COPY %s %s TO STDOUT;", tables[i]->table->name,
								 tables[i]->columns[0] ? psprintf("(%s)", tables[i]->columns) : "");
		}
		appendStringInfoString(&sql, "SELECT");
		send_query(servers[side], sql.data);
		pfree(sql.data);
	}
	for (int i = 0; i < count; i++)
	{
		if (!tables[i]->by_query)
			compare_table(cutter, tables[i]);
	}
	for (int side = 0; side < 2; side++)
		PQclear(require_success(servers[side], collect_result(servers[side])));

	for (int i = 0; i < count; i++)
	{
		if (!tables[i]->by_query)
			continue;
		tables[i]->detail = NULL;
		tables[i]->verdict = carry_compare_rows(servers[FROM], servers[TO], tables[i]->table,
												tables[i]->has_xml ? READ_EXACT : READ_PRINTED) ?
								 VERDICT_EQUAL :
								 VERDICT_DIFFERENT;
	}
}

/* A single table is tried until --timeout, and then stays undecided, and false is returned. */
static bool
work_at_cut(const Cutter *cutter, Comparison **tables, int count)
{
	const Pair *pair = cutter->pair;
	double until = now() + options.timeout_ms / 1000.0;
	bool taken;

	do
	{
		double started;

		taken = take_cut(cutter, tables, count);
		started = now();
		if (taken && !cutter->repairing)
			compare_tables(cutter, tables, count);
		for (int i = 0; taken && cutter->repairing && i < count; i++)
			carry_replace_rows(pair->from, pair->to, tables[i]->table, cutter->patch);
		run(pair->from, "ROLLBACK");
		run(pair->to, "%s", taken ? "COMMIT" : "ROLLBACK");
		tables[0]->seconds += now() - started;

		/* Let the writers that we have held up pass. */
		if (!taken)
			pause_ms(count > 1 ? LOCK_MS : 5 * LOCK_MS);
	} while (!taken && count == 1 && now() < until);

	if (!taken && count > 1)
	{
		(void) work_at_cut(cutter, tables, count / 2);
		(void) work_at_cut(cutter, tables + count / 2, count - count / 2);
	}
	return taken;
}

static bool
work_in_batches(const Pair *pair, Comparison **tables, int count, bool repairing,
				const Patch *patch)
{
	Cutter cutter = {pair, server_connect_again(pair->from), repairing, patch,
					 (uint64) (now() * 1e9)};
	bool taken = false;

	for (int first = 0; first < count; first += TABLES_PER_CUT)
	{
		/* While writes are stopped there is a deadline already, and no lag. */
		if (!pair->from->state.fenced)
		{
			set_deadline(options.timeout_ms, "catching up");
			(void) activity_catch_up(cutter.marker, pair->to);
			set_deadline(0, NULL);
		}
		taken = work_at_cut(&cutter, tables + first, Min(count - first, TABLES_PER_CUT));
	}
	server_disconnect(cutter.marker);
	return taken;
}

/* Gives each table a verdict, or else a detail that says why not.  Overwrites the array. */
void
cut_compare(const Pair *pair, Comparison **tables, int count)
{
	int plain = 0;

	/* Reading a partitioned table takes a query, and planning that can run its owner's code. */
	for (int i = 0; i < count; i++)
	{
		if (tables[i]->is_plain)
			tables[plain++] = tables[i];
		else if (!tables[i]->detail)
			tables[i]->detail = psprintf("it is partitioned only on the %s", pair->to->db.label);
	}
	(void) work_in_batches(pair, tables, plain, false, NULL);
}

/* Replaces all of the table's rows on "to", or applies a patch.  False if there was no cut. */
bool
cut_repair(const Pair *pair, Comparison *table, const Patch *patch)
{
	return work_in_batches(pair, &table, 1, true, patch);
}

/* Adds the error for a table that is not known to be equal. */
void
comparison_report(const Pair *pair, const Comparison *table, SyncpoolFindings *findings)
{
	const char *label = table->table->label;
	bool differs = table->verdict == VERDICT_DIFFERENT;
	const char *remedy = differs ? "Mend it with \"pg_syncpool verify --repair\"" :
								   "Remove the cause";

	/* A repair cannot write such a column, and it may be the sender's that is out of date. */
	if (differs && table->table->generated_column)
		remedy = psprintf(
			"%s, and a generated column by updating a column that it reads on the %s (if both servers compute it alike)",
			remedy, pair->from->db.label);

	syncpool_add_finding(findings, SYNCPOOL_ERROR, "contents",
						 psprintf("table %s %s%s%s", label,
								  differs ? "differs" : "could not be compared",
								  table->detail ? ": " : "", table->detail ? table->detail : ""),
						 psprintf("%s, or let it stand with %s.", remedy,
								  accept_option("contents", label)));
}
