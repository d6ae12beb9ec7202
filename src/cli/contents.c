/*
 * contents.c
 *	  The proof that the replicated tables have the same rows on both servers.
 *
 * Towards the target the extension compares them.  cut.c does on the way back,
 * and for what the extension cannot decide.
 *
 * A table that was found equal stays so as long as only replication writes to it,
 * and its signature (program/signatures.sql) changes on neither server.  The
 * receiver's state has a key of both signatures for each such table, by which
 * --verify=changed passes over it.
 */
#include "postgres_fe.h"

#include "common/hashfn.h"
#include "fe_utils/string_utils.h"

#include "fence.h"
#include "proof.h"
#include "replication.h"

#define KEY_LENGTH 16

/* A busy table can be undecided once, and equal the next time. */
#define VERIFY_TRIES 2

static int
compare_keys(const void *a, const void *b)
{
	return strncmp(a, b, KEY_LENGTH);
}

/* The elements of the first array that the second has too, with commas between them. */
static char *
shared_columns(const char *first, const char *second)
{
	char **names[2];
	int counts[2];
	StringInfoData list;

	if (!parsePGArray(first, &names[0], &counts[0]) || !parsePGArray(second, &names[1], &counts[1]))
		fail("could not understand a list of columns");
	initStringInfo(&list);
	for (int i = 0; i < counts[0]; i++)
	{
		for (int j = 0; j < counts[1]; j++)
		{
			if (strcmp(names[0][i], names[1][j]) == 0)
				appendStringInfo(&list, "%s%s", list.len > 0 ? "," : "", names[0][i]);
		}
	}
	free(names[0]);
	free(names[1]);
	return pg_realloc(list.data, list.len + 1);
}

/* Whether the first array has all elements of the second. */
static bool
includes(const char *first, const char *second)
{
	return strcmp(shared_columns(second, first), shared_columns(second, second)) == 0;
}

/* The published tables that both servers have.  Ends with one that has no table. */
static Comparison *
list_comparisons(const Pair *pair, const Tables *tables)
{
	SyncpoolResult *theirs;
	SyncpoolResult *ours;
	Comparison *all = pg_malloc0((tables->count + 1) * sizeof(Comparison));
	Comparison *next = all;

	send_query(pair->from, sql_of(pair->from, "program/signatures"));
	ours = fetch(pair->to, "program/signatures");
	theirs = collect_rows(pair->from);

	/* Once in a run, since it counts our own changes too. */
	if (!pair->to->passers)
		pair->to->passers = pair->to->is_source ?
								syncpool_get(fetch(pair->to, "program/passers"), 0, "version") :
								"";
	for (const Table *table = tables->items; table < tables->items + tables->count; table++)
	{
		int there = syncpool_find_row(theirs, "name", table->name);
		int here = syncpool_find_row(ours, "name", table->name);
		char *text;
		bool by_query;

		if (!table->published || there < 0 || here < 0)
			continue;
		text = psprintf("%s %s %s %s%s", table->name, pair->to->passers,
						syncpool_get(theirs, there, "signature"),
						syncpool_get(ours, here, "signature"), inexact_signature(pair, table));
		by_query = (syncpool_get_bool(theirs, there, "has_xml") ||
					syncpool_get_bool(theirs, there, "has_generated") ||
					syncpool_get_bool(ours, here, "has_generated")) &&
				   includes(syncpool_get(ours, here, "stored_columns"),
							syncpool_get(theirs, there, "stored_columns"));
		*next++ = (Comparison){.table = table,
							   .columns = shared_columns(syncpool_get(theirs, there, "columns"),
														 syncpool_get(ours, here, "columns")),
							   .is_plain = syncpool_get_bool(ours, here, "is_plain"),
							   .by_query = by_query,
							   .has_xml = syncpool_get_bool(theirs, there, "has_xml"),
							   .key = psprintf("%016llx",
											   (unsigned long long) hash_bytes_extended(
												   (unsigned char *) text, (int) strlen(text), 0))};
	}
	return all;
}

/* Returns how many have this verdict and are not accepted as they are, and lists them. */
static int
choose(const Pair *pair, Comparison *all, Verdict verdict, Comparison **chosen)
{
	int count = 0;

	for (Comparison *each = all; each->table; each++)
	{
		if (each->verdict == verdict && !is_accepted(pair->target, "contents", each->table->label))
			chosen[count++] = each;
	}
	return count;
}

static char *
name_array(Comparison **tables, int count)
{
	PQExpBufferData names;

	initPQExpBuffer(&names);
	appendPQExpBufferChar(&names, '{');
	for (int i = 0; i < count; i++)
		appendPGArray(&names, tables[i]->table->name);
	appendPQExpBufferChar(&names, '}');
	return names.data;
}

static void
ask_extension(Server *target, Comparison **tables, int count)
{
	SyncpoolResult *verdicts = fetch(target, "program/verify", "tables", name_array(tables, count));

	for (int i = 0; i < count; i++)
	{
		int row = syncpool_find_row(verdicts, "name", tables[i]->table->name);
		const char *result = row < 0 ? "" : syncpool_get(verdicts, row, "result");

		tables[i]->verdict = strcmp(result, "equal") == 0	  ? VERDICT_EQUAL :
							 strcmp(result, "different") == 0 ? VERDICT_DIFFERENT :
																VERDICT_UNKNOWN;
		tables[i]->detail = row < 0 ? NULL : syncpool_get_or_null(verdicts, row, "detail");
	}
}

/* Compares those that have no verdict yet. */
static void
decide(const Pair *pair, Comparison *all, Comparison **chosen)
{
	int count = choose(pair, all, VERDICT_UNKNOWN, chosen);

	if (count > 0)
		pg_log_info("comparing the contents of %d table%s", count, count > 1 ? "s" : "");
	for (int tries = 0; tries < VERIFY_TRIES && count > 0 && pair->to == pair->target; tries++)
	{
		ask_extension(pair->to, chosen, count);
		count = choose(pair, all, VERDICT_UNKNOWN, chosen);
	}
	if (count > 0)
		cut_compare(pair, chosen, count);
}

/* The tables then have no verdict. */
static void
repair(const Pair *pair, Comparison **tables, int count)
{
	Server *to = pair->to;

	for (int i = 0; i < count; i++)
	{
		Patch patch = {"", inexact_statement(pair, tables[i]->table)};

		pg_log_info("repairing table \"%s\"", tables[i]->table->label);
		tables[i]->verdict = VERDICT_UNKNOWN;
		if (to != pair->target)
			(void) cut_repair(pair, tables[i], patch.statement ? &patch : NULL);
	}
	if (count == 0 || to != pair->target)
		return;
	park(pair->from, to, PARKED_ALL);
	run(to, "SELECT syncpool.repair(%s, VARIADIC %s::regclass[])", literal(to->subscription),
		literal(name_array(tables, count)));
	run(to, "SELECT syncpool.wait(%s, '1min')", literal(to->subscription));
	if (to->state.phase != PHASE_COPYING)
		unpark_after_copy(pair->from, to);
}

/* Writes are noted for partitions, so any may concern a table that is partitioned only there. */
static bool
is_written(const Comparison *table, const SyncpoolResult *written)
{
	return table->is_plain ? syncpool_find_row(written, "name", table->table->name) >= 0 :
							 written->count > 0;
}

/*
 * Replication drops XML declarations.  We put them back where no local row is at stake.
 * A busy table has lost the next by the time that we look again, so that is done
 * without them.  inexact.c sees to those.
 */
static void
restore_xml(const Pair *pair, Comparison *all, const SyncpoolResult *written, Comparison **chosen)
{
	int different = choose(pair, all, VERDICT_DIFFERENT, chosen);
	int count = 0;

	for (int i = 0; i < different; i++)
	{
		if (chosen[i]->has_xml && (options.repair || !is_written(chosen[i], written)))
			chosen[count++] = chosen[i];
	}
	if (count == 0)
		return;
	repair(pair, chosen, count);
	for (int i = 0; i < count; i++)
		chosen[i]->has_xml = false;
	cut_compare(pair, chosen, count);
}

/*
 * Compares the tables that the level asks for, reports those that are not known
 * to be equal, and saves in the state of "to" which are.
 */
void
contents_compare(const Pair *pair, const Tables *tables, VerifyLevel level,
				 SyncpoolFindings *findings)
{
	State *state = &pair->to->state;
	const char *known = state->verified ? state->verified : "";
	SyncpoolFindings history = {0};

	/* These come first, so that they show whatever happens during the comparison. */
	Json counters = guard_count_writes(pair->to);
	int timeline = timeline_of(pair);
	SyncpoolResult *written = history_check(pair, level != VERIFY_NONE,
											options.repair ? &history : findings);
	int errors = findings->errors;
	Comparison **chosen = pg_malloc(tables->count * sizeof(Comparison *));
	Comparison *all;
	StringInfoData keys;

	if (level == VERIFY_NONE)
	{
		state->timeline = state->timeline ? state->timeline : timeline;
		return;
	}

	all = list_comparisons(pair, tables);

	/* What counts as a write may be a trigger that has come and gone, and acted on any table. */
	for (Comparison *each = all; each->table && level == VERIFY_CHANGED && written->count == 0;
		 each++)
	{
		if (bsearch(each->key, known, strlen(known) / KEY_LENGTH, KEY_LENGTH, compare_keys))
			each->verdict = VERDICT_EQUAL;
	}
	decide(pair, all, chosen);
	if (options.repair || options.command != COMMAND_VERIFY)
		restore_xml(pair, all, written, chosen);
	if (options.repair)
	{
		repair(pair, chosen, choose(pair, all, VERDICT_DIFFERENT, chosen));
		decide(pair, all, chosen);
	}

	/* The extension leaves a row alone that differs only in a generated column. */
	for (Comparison *each = all; each->table && options.repair && pair->to == pair->target; each++)
	{
		if (each->verdict == VERDICT_DIFFERENT && each->table->generated_column && each->is_plain &&
			cut_repair(pair, each, NULL))
			cut_compare(pair, &each, 1);
	}

	initStringInfo(&keys);
	for (Comparison *each = all; each->table; each++)
	{
		if (each->verdict == VERDICT_EQUAL)
			appendStringInfoString(&keys, each->key);
		else if (!is_accepted(pair->target, "contents", each->table->label))
			comparison_report(pair, each, findings);
	}
	qsort(keys.data, keys.len / KEY_LENGTH, KEY_LENGTH, compare_keys);
	state->verified = keys.data;
	if (findings->errors == errors)
		state->timeline = timeline;
	if (findings->errors == errors && (state->turn == 0 || options.repair))
		state->counters = counters;
	if (!options.dry_run)
		state_save(pair->to);
}
