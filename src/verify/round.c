/*
 * round.c
 *	  Compares a batch of tables at one cut.
 *
 * The publisher gets the statements for small tables all at once, and works on
 * them while we read the local ones.  Each table is compared in a
 * subtransaction, so that its trouble is no other's.
 */
#include "postgres.h"

#include "utils/memutils.h"

#include "base/xact.h"
#include "compat.h"
#include "publisher/planning.h"
#include "publisher/quote.h"
#include "verify/differences.h"

/* A large table stops at the lower number once the time is up. */
#define MIN_ROUNDS 4
#define MAX_ROUNDS 12
#define ROUNDS_PATIENCE_MS (60 * 1000)
#define ROUND_PAUSE_MS 40

/* For a temporary slot: a moment, and about as long as a wasted pass would take. */
#define MIN_SLOT_PATIENCE_MS 2000
#define MAX_SLOT_PATIENCE_MS 60000
#define BYTES_PER_MS_OF_PATIENCE (20 * 1024)

/* For small tables another ordinary cut costs less, so only these rounds ask for a slot. */
#define FIRST_SLOT_ROUND 2
#define SECOND_SLOT_ROUND 7

/* One table in a round. */
typedef struct Turn
{
	SyncpoolVerifier *verifier;
	const SyncpoolCut *cut;
	SyncpoolCompared *table;
	SyncpoolDigest *digest;
	bool sent_ahead;
	bool wants_rows;
	bool failed; /* and so has left the connection in any state */
} Turn;

/* The tables for which it is worth taking a cut. */
static List *
comparable_tables(SyncpoolVerifier *verifier, List *tables)
{
	List *kept = NIL;

	syncpool_sources_locate(verifier->conn, syncpool_sources_in(tables, SyncpoolCompared));
	foreach_ptr(SyncpoolCompared, table, tables)
	{
		if (!OidIsValid(table->source.oid))
			syncpool_compared_conclude(table, SYNCPOOL_UNDECIDED,
									   "the publisher has no such table");
		else if (syncpool_compared_inspect(table, verifier->sub->oid, true))
			kept = lappend(kept, table);
	}
	return kept;
}

/* An exact cut is worth its wait once doubts have spoilt a round, or before a long one. */
static SyncpoolCut *
take_cut(SyncpoolVerifier *verifier, List *tables, int round)
{
	List *sources = syncpool_sources_in(tables, SyncpoolCompared);
	SyncpoolCut *cut = NULL;
	bool in_doubt = false;
	int64 bytes = 0;
	long patience;
	bool large;

	foreach_ptr(SyncpoolCompared, table, tables)
	{
		bytes += table->source.bytes;
		in_doubt |= table->in_doubt;
	}
	large = bytes >= SYNCPOOL_ROUND_BYTES;
	patience = (long) Min(MIN_SLOT_PATIENCE_MS + Max(bytes, 0) / BYTES_PER_MS_OF_PATIENCE,
						  MAX_SLOT_PATIENCE_MS);

	if (in_doubt && (large || round == FIRST_SLOT_ROUND || round == SECOND_SLOT_ROUND))
		cut = syncpool_cut_take_exact(verifier, patience);
	if (cut == NULL)
		cut = syncpool_cut_take(verifier, sources);

	if (large && !verifier->slot_failed && (cut->has_doubts || cut->writers != NIL))
	{
		syncpool_cut_release(verifier, cut);
		if ((cut = syncpool_cut_take_exact(verifier, patience)) == NULL)
			cut = syncpool_cut_take(verifier, sources);
	}
	return cut;
}

/* Gives the table what follows from a stopped pass: slices, another round, or no verdict. */
static void
note_stop(Turn *turn, const SyncpoolPassStop *why)
{
	SyncpoolCompared *table = turn->table;

	turn->failed = true;
	if (why->too_slow > 0)
	{
		table->pace = SYNCPOOL_TOO_SLOW;
		table->row_bytes = (double) why->bytes_read /
						   (double) Max(syncpool_digest_total(turn->digest).publisher_rows, 1);
		table->rows_per_second = why->too_slow / table->row_bytes;
		return;
	}
	if (why->altered)
	{
		syncpool_compared_conclude(
			table, SYNCPOOL_PENDING,
			"the subscriber's table was truncated or altered while it was read");
		return;
	}

	/* Core's plain COPY may work where a query does not. */
	syncpool_compared_conclude(table, table->planned ? SYNCPOOL_PENDING : SYNCPOOL_UNDECIDED,
							   "could not read the publisher's table: %s", why->refusal);
	table->query_failure = MemoryContextStrdup(GetMemoryChunkContext(table), why->refusal);
}

/* The first step of a turn: sums both sides, and judges the sums. */
static void
sum_table(void *arg)
{
	Turn *turn = arg;
	SyncpoolCompared *table = turn->table;
	SyncpoolPassStop why;

	if (!syncpool_pass_sum(turn->verifier, table, turn->cut, turn->digest, turn->sent_ahead, &why))
		note_stop(turn, &why);
	else if (table->search)
		turn->wants_rows = syncpool_compared_is_clear(table, turn->cut, turn->digest);
	else
		turn->wants_rows = syncpool_compared_judge(table, turn->cut, turn->digest);
}

/* The second step, if the first wants it: finds the single rows that differ. */
static void
find_rows(void *arg)
{
	Turn *turn = arg;
	SyncpoolCompared *table = turn->table;
	SyncpoolPassStop why;

	if (table->search == NULL)
	{
		syncpool_compared_name_rows(turn->verifier, table, turn->cut, turn->digest);
		return;
	}

	table->restart(table->search->arg);
	table->behind = turn->cut->behind;
	if (!syncpool_differences_find(turn->verifier, table, turn->cut, turn->digest, table->search,
								   &why))
		note_stop(turn, &why);
	else if (syncpool_digest_total(turn->digest).balance > 0)
		table->verdict = SYNCPOOL_DIFFERENT;
	else
		table->verdict = SYNCPOOL_EQUAL;
}

/* Makes an error the table's detail, unless the whole call must end or the table has one. */
static void
attempt(void (*step)(void *), Turn *turn)
{
	MemoryContext context = AllocSetContextCreate(CurrentMemoryContext, "syncpool verify table",
												  ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(context);
	ErrorData *error = syncpool_attempt_nested(step, turn);

	if (error && (turn->verifier->conn->pg == NULL || error->sqlerrcode == ERRCODE_QUERY_CANCELED))
		ReThrowError(error);
	if (error && turn->table->verdict == SYNCPOOL_PENDING)
		syncpool_compared_conclude(turn->table, SYNCPOOL_UNDECIDED,
								   "could not compare the table: %s", error->message);
	turn->failed |= error != NULL;
	if (turn->failed)
		syncpool_remote_settle(turn->verifier->conn);

	MemoryContextSwitchTo(caller);
	MemoryContextDelete(context);
}

/* Sends the statements for as many tables as it can, and returns the place after the last. */
static int
send_ahead(SyncpoolConn *conn, Turn *turns, int first, int count)
{
	StringInfoData sql;
	List *oids = NIL;
	List *names = NIL;
	const char **unsafe;
	int next;

	for (next = first; next < count && syncpool_pass_can_be_sent_ahead(turns[next].table); next++)
	{
		const SyncpoolSource *source = &turns[next].table->source;

		oids = lappend_oid(oids, turns[next].table->planned ? source->oid : InvalidOid);
		names = lappend(names,
						makeString(syncpool_quote_qualified(source->nspname, source->relname)));
	}
	unsafe = syncpool_planning_obstacles(conn, oids, names);

	initStringInfo(&sql);
	for (next = first; next - first < list_length(oids) && unsafe[next - first] == NULL; next++)
	{
		SyncpoolStatement statement = syncpool_statement_for_sums(turns[next].table,
																  turns[next].digest);

		appendStringInfoString(&sql, syncpool_statement_text(&statement, "true"));
	}
	if (next > first)
		syncpool_conn_send(conn, sql.data);
	return next;
}

/* Compares planned tables at the cut.  All are summed before any is searched for rows. */
static void
compare_tables(SyncpoolVerifier *verifier, List *tables, const SyncpoolCut *cut)
{
	MemoryContext context = AllocSetContextCreate(CurrentMemoryContext, "syncpool verify text",
												  ALLOCSET_DEFAULT_SIZES);
	int count = list_length(tables);
	Turn *turns = palloc(count * sizeof(Turn));
	int sent = 0;

	for (int i = 0; i < count; i++)
		turns[i] = (Turn){verifier, cut, list_nth(tables, i),
						  syncpool_digest_create(list_nth(tables, i))};

	for (int i = 0; i < count; i++)
	{
		MemoryContext caller = MemoryContextSwitchTo(context);

		if (i >= sent)
			sent = send_ahead(verifier->conn, turns, i, count);
		turns[i].sent_ahead = i < sent;
		attempt(sum_table, &turns[i]);
		if (turns[i].failed)
			sent = 0;
		else if (i + 1 == sent)
			syncpool_remote_settle(verifier->conn);
		verifier->bytes_done += turns[i].table->source.bytes;
		MemoryContextSwitchTo(caller);
		MemoryContextReset(context);
	}

	for (int i = 0; i < count; i++)
	{
		if (turns[i].wants_rows)
			attempt(find_rows, &turns[i]);
	}
}

/*
 * Gives each table a verdict, or a reason why it is still pending.  What the
 * round puts in a table, apart from that, lasts as long as the current context.
 */
static void
run_round(SyncpoolVerifier *verifier, List *tables, int round)
{
	SyncpoolCut *cut;

	tables = comparable_tables(verifier, tables);
	if (tables == NIL)
		return;

	cut = take_cut(verifier, tables, round);
	tables = syncpool_verifier_plan(verifier, tables);
	if (tables != NIL)
	{
		compare_tables(verifier, tables, cut);
		syncpool_sources_describe(verifier->conn, syncpool_sources_in(tables, SyncpoolCompared),
								  verifier->sub->publications);
	}
	foreach_ptr(SyncpoolCompared, table, tables)
	{
		if (syncpool_compared_source_unchanged(table) &&
			syncpool_compared_unchanged(table, verifier->sub->oid))
			continue;
		table->query_failure = NULL;
		table->publisher_rows = table->subscriber_rows = -1;
	}
	syncpool_cut_release(verifier, cut);
}

/* Runs rounds until each table has a verdict or is too slow, or the rounds are used up. */
void
syncpool_verifier_decide(SyncpoolVerifier *verifier, List *tables)
{
	List *pending = list_copy(tables);
	MemoryContext context = AllocSetContextCreate(CurrentMemoryContext, "syncpool verify round",
												  ALLOCSET_DEFAULT_SIZES);
	TimestampTz deadline = syncpool_after(ROUNDS_PATIENCE_MS);
	int64 bytes_before = verifier->bytes_done;

	for (int round = 0; round < MAX_ROUNDS && pending != NIL; round++)
	{
		MemoryContext caller;

		if (round >= MIN_ROUNDS && syncpool_until(deadline) == 0)
			break;
		if (round > 1)
			syncpool_sleep(SYNCPOOL_WAIT_SYNC, (long) (round - 1) * ROUND_PAUSE_MS);

		caller = MemoryContextSwitchTo(context);
		verifier->bytes_done = bytes_before;
		run_round(verifier, pending, round);
		MemoryContextSwitchTo(caller);
		MemoryContextReset(context);

		foreach_ptr(SyncpoolCompared, table, pending)
		{
			if (table->verdict != SYNCPOOL_PENDING || table->pace == SYNCPOOL_TOO_SLOW)
				pending = foreach_delete_current(pending, table);
		}
	}
	MemoryContextDelete(context);
}
