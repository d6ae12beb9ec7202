/*
 * keys.c
 *	  Names some of the rows in which a table differs.
 *
 * Both sides are read again at the same cut, this time for the single rows of
 * the buckets that verdict.c chose, whose number it has bounded.
 */
#include "postgres.h"

#include "utils/builtins.h"

#include "verify/table.h"

#define MAX_KEYS 5

typedef struct Tally
{
	uint64 hash;
	int64 excess; /* of the publisher */
	char *label;
} Tally;

static Tally *
tally_for(HTAB *tallies, uint64 hash)
{
	bool found;
	Tally *tally = hash_search(tallies, &hash, HASH_ENTER, &found);

	if (!found)
	{
		tally->excess = 0;
		tally->label = NULL;
	}
	return tally;
}

static void
count_local_row(const SyncpoolCompared *table, const SyncpoolRow *row, void *tallies)
{
	int weight = syncpool_row_weight(row);
	Tally *tally;

	if (weight == 0 || !table->suspect[syncpool_bucket_of(table, row->hash)])
		return;
	tally = tally_for(tallies, row->hash);
	tally->excess -= weight;
	if (tally->label == NULL)
		tally->label = syncpool_row_label(table, row);
}

static char *
suspects_query(const SyncpoolCompared *table)
{
	const char *separator = "";
	StringInfoData sql;

	initStringInfo(&sql);
	appendStringInfo(&sql, "SELECT h, label FROM (%s) r WHERE h & %d = ANY ('{",
					 syncpool_digest_rows_query(table, true), table->nbuckets - 1);
	for (int i = 0; i < table->nbuckets; i++)
	{
		if (!table->suspect[i])
			continue;
		appendStringInfo(&sql, "%s%d", separator, i);
		separator = ",";
	}
	appendStringInfoString(&sql, "}'::int8[])");
	return sql.data;
}

/* Shorter labels first, which puts numbers in their order. */
static int
compare_labels(const ListCell *a, const ListCell *b)
{
	const char *left = lfirst(a);
	const char *right = lfirst(b);
	int longer = (int) strlen(left) - (int) strlen(right);

	return longer != 0 ? longer : strcmp(left, right);
}

static char *
list_labels(const SyncpoolCompared *table, List *labels)
{
	const char *previous = NULL;
	int listed = 0;
	StringInfoData names;
	StringInfoData list;
	ListCell *cell;

	initStringInfo(&names);
	foreach(cell, table->columns)
	{
		SyncpoolColumn *column = lfirst(cell);

		if (column->in_label)
			appendStringInfo(&names, names.len > 0 ? ", %s" : "%s", quote_identifier(column->name));
	}

	initStringInfo(&list);
	list_sort(labels, compare_labels);
	foreach(cell, labels)
	{
		const char *label = lfirst(cell);

		if (previous && strcmp(label, previous) == 0)
			continue;
		if (listed++ == MAX_KEYS)
			break;
		appendStringInfo(&list, "%s(%s)=(%s)", previous ? ", " : "", names.data, label);
		previous = label;
	}
	return list.data;
}

/*
 * Improves the detail of a table that differs.  One that may rightly have rows
 * of its own becomes "different" here if it lacks one of the publisher's.
 */
void
syncpool_compared_find_keys(SyncpoolCompared *table, SyncpoolConn *conn, const SyncpoolCut *cut)
{
	HASHCTL control = {.keysize = sizeof(uint64),
					   .entrysize = sizeof(Tally),
					   .hcxt = CurrentMemoryContext};
	HTAB *tallies = hash_create("syncpool verify rows", 1024, &control,
								HASH_ELEM | HASH_BLOBS | HASH_CONTEXT);
	bool may_have_more = table->withheld || table->shared;
	List *labels = NIL;
	HASH_SEQ_STATUS position;
	PGresult *result;
	Tally *tally;
	bool intact;

	syncpool_conn_send(conn, psprintf("%s; ROLLBACK TO unlocked", suspects_query(table)));
	intact = syncpool_compared_scan(table, cut, count_local_row, tallies);
	result = syncpool_conn_finish(conn, "* iT");
	if (syncpool_result_failed(result))
	{
		syncpool_conn_command(conn, "ROLLBACK TO unlocked");
		return;
	}
	if (!intact)
		return;

	for (int row = 0; row < PQntuples(result); row++)
	{
		tally = tally_for(tallies, (uint64) syncpool_result_int(result, row, 0));
		tally->excess++;
		tally->label = PQgetvalue(result, row, 1);
	}

	hash_seq_init(&position, tallies);
	while ((tally = hash_seq_search(&position)) != NULL)
	{
		if (tally->excess > 0 || (tally->excess < 0 && !may_have_more))
			labels = lappend(labels, tally->label);
	}
	if (labels != NIL)
		syncpool_compared_conclude(table, SYNCPOOL_DIFFERENT, "rows that differ include %s",
								   list_labels(table, labels));
}
