/*
 * inexact.c
 *	  The tables that can come to differ after the comparison, by replication alone.
 *
 * - XML is sent as it is printed, which drops a declaration.
 * - On the way back, PostgreSQL's own apply worker finds a row without a key by
 *	 equality.  It may take 1.00 for 1.0, or '30 days' for '1 mon'.
 * - A table that we copy whole computes its generated columns anew, maybe otherwise.
 *
 * So we note the sender's counters of writes before the comparison.  If they have
 * moved when writes are stopped, the rows that are new get their XML back, and a
 * table without a key is compared again, and copied if it differs.  The same is
 * done beside the application first, which leaves less to do and shows how long it takes.
 */
#include "postgres_fe.h"

#include "fe_utils/string_utils.h"

#include "proof.h"

struct Inexact
{
	Comparison comparison; /* has no table in the last one */
	Patch patch;		   /* has no statement if the table is to be compared */
	const char *counter;   /* from before it was last made equal */
	const char *since;	   /* tells one comparison from another */
	bool busy;
};

/* Sets pair->inexact.  Call it before the contents are compared. */
void
inexact_begin(Pair *pair, const Tables *tables, SyncpoolFindings *findings)
{
	SyncpoolResult *found = fetch(pair->from, "program/inexact", "tables", "{}");
	Inexact *next = pair->inexact = pg_malloc0((found->count + 1) * sizeof(Inexact));

	for (int row = 0; row < found->count; row++)
	{
		const Table *table = tables_find(tables, syncpool_get(found, row, "name"));
		const char *label = syncpool_get(found, row, "label");
		bool minds_xml = !is_accepted(pair->target, "xml", label);
		bool has_xml = minds_xml && syncpool_get_bool(found, row, "has_xml");
		bool has_twins = pair->to != pair->target && syncpool_get_bool(found, row, "has_twins");

		if (is_accepted(pair->target, "contents", label))
			continue;
		if (minds_xml && syncpool_get_bool(found, row, "deep_xml"))
			add_finding(findings, true,
						psprintf("If no client casts it to text, do without by %s.",
								 accept_option("xml", label)),
						"the XML within a column of \"%s\" would lose its declarations", label);
		if (!table ||
			!(table->published ? has_xml || has_twins : syncpool_get_bool(found, row, "computes")))
			continue;
		*next++ =
			(Inexact){{.table = table, .is_plain = true, .by_query = true, .has_xml = has_xml},
					  {syncpool_get(found, row, "recent"),
					   table->published ? syncpool_get_or_null(found, row, "patch") : NULL},
					  table->published ? syncpool_get_or_null(found, row, "counter") : NULL,
					  psprintf("%f", now())};
	}
}

static const Inexact *
find(const Pair *pair, const Table *table)
{
	for (const Inexact *each = pair->inexact; each && each->comparison.table; each++)
	{
		if (each->comparison.table == table)
			return each;
	}
	return NULL;
}

/* A part of the table's signature, so that no earlier comparison counts for such a table. */
const char *
inexact_signature(const Pair *pair, const Table *table)
{
	const Inexact *inexact = find(pair, table);

	return inexact ? inexact->since : "";
}

/* The statement of a patch that gives the table its XML back, or NULL. */
const char *
inexact_statement(const Pair *pair, const Table *table)
{
	const Inexact *inexact = find(pair, table);

	return inexact ? inexact->patch.statement : NULL;
}

/* False if the table is still not known to be equal. */
static bool
make_equal(const Pair *pair, Inexact *inexact)
{
	Comparison *table = &inexact->comparison;

	table->verdict = VERDICT_UNKNOWN;
	if (inexact->patch.statement)
		return cut_repair(pair, table, &inexact->patch);
	cut_compare(pair, &table, 1);
	if (table->verdict != VERDICT_DIFFERENT || !table->table->published)
		return table->verdict == VERDICT_EQUAL;
	if (!cut_repair(pair, table, NULL))
		return false;
	if (!table->table->generated_column)
		return true;
	cut_compare(pair, &table, 1);
	return table->verdict == VERDICT_EQUAL;
}

static SyncpoolResult *
read_again(const Pair *pair)
{
	PQExpBufferData names;

	initPQExpBuffer(&names);
	appendPQExpBufferChar(&names, '{');
	for (const Inexact *each = pair->inexact; each->comparison.table; each++)
		appendPGArray(&names, each->comparison.table->name);
	appendPQExpBufferChar(&names, '}');
	return fetch(pair->from, "program/inexact", "tables", names.data);
}

/*
 * One pass, after one of carry_over().  In the last, a table that cannot be made equal
 * is an error.  Returns the seconds that it has spent reading and writing rows.
 */
double
inexact_pass(const Pair *pair, bool is_last, SyncpoolFindings *findings)
{
	SyncpoolResult *found;
	double seconds = 0;

	if (!pair->inexact || !pair->inexact->comparison.table)
		return 0;
	found = read_again(pair);
	for (Inexact *each = pair->inexact; each->comparison.table; each++)
	{
		const Table *table = each->comparison.table;
		int row = syncpool_find_row(found, "name", table->name);
		const char *counter = row < 0 ? NULL : syncpool_get_or_null(found, row, "counter");
		bool is_idle = counter && each->counter && strcmp(counter, each->counter) == 0;
		bool is_busy;

		/* Without its row, its definition has changed.  A counter lags until its session ends. */
		if (row < 0 || (is_idle && (is_last || !each->busy)))
			continue;

		/* One that we copy whole has not been compared at all, which does not make it busy. */
		is_busy = table->published || each->comparison.seconds > 0 || !counter;
		if (is_busy && !each->busy && !is_last)
			pg_log_info("table \"%s\" will be read while writes are stopped, unless you pass %s",
						table->label,
						accept_option(each->comparison.has_xml ? "xml" : "contents", table->label));
		each->busy = is_busy;
		each->comparison.seconds = 0;
		if (make_equal(pair, each))
		{
			each->counter = counter;
			each->patch.condition = syncpool_get(found, row, "recent");
		}
		else if (is_last)
			comparison_report(pair, &each->comparison, findings);
		seconds += each->comparison.seconds;
	}
	return seconds;
}
