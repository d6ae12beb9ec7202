/*
 * digest.c
 *	  The checksums of a table, on either side.
 *
 * A row's hash is the first 64 bits of the SHA-256 of its values, written as
 * SQL literals in the subscriber's encoding.  That is the same on every version
 * and platform.  Rows fall into buckets by their hash, and a bucket has a count
 * and a sum, so order does not matter and duplicates do.
 */
#include "postgres.h"

#include "mb/pg_wchar.h"
#include "utils/builtins.h"

#include "verify/table.h"

/* 16MB of them.  A round that meets more is tried again. */
#define MAX_CHANGES (1024 * 1024)

/* A function takes at most 100 arguments. */
#define COLUMNS_PER_CALL 90

static void
append_format_call(StringInfo sql, List *expressions, const char *first, const char *others)
{
	ListCell *cell;

	appendStringInfoString(sql, "format('");
	foreach(cell, expressions)
		appendStringInfoString(sql, foreach_current_index(cell) == 0 ? first : others);
	appendStringInfoChar(sql, '\'');
	foreach(cell, expressions)
		appendStringInfo(sql, ", %s", (char *) lfirst(cell));
	appendStringInfoChar(sql, ')');
}

/* A query for the hash, h, of each published row, and perhaps for its label. */
char *
syncpool_digest_rows_query(const SyncpoolCompared *table, bool with_label)
{
	List *values = NIL;
	List *label = NIL;
	StringInfoData sql;
	ListCell *cell;

	initStringInfo(&sql);
	appendStringInfoString(&sql, "SELECT ('x' || encode(substr(sha256(convert_to(");
	foreach(cell, table->columns)
	{
		SyncpoolColumn *column = lfirst(cell);

		if (list_length(values) == COLUMNS_PER_CALL)
		{
			append_format_call(&sql, values, "%L,", "%L,");
			appendStringInfoString(&sql, " || ");
			values = NIL;
		}
		values = lappend(values, column->expression);
		if (column->in_label)
			label = lappend(label, column->expression);
	}
	append_format_call(&sql, values, "%L,", "%L,");
	appendStringInfo(&sql, ", %s)), 1, 8), 'hex'))::bit(64)::int8 AS h",
					 quote_literal_cstr(GetDatabaseEncodingName()));

	if (with_label)
	{
		appendStringInfoString(&sql, ", left(");
		append_format_call(&sql, label, "%s", ", %s");
		appendStringInfo(&sql, " COLLATE \"C\", %d) AS label", SYNCPOOL_LABEL_LENGTH);
	}
	appendStringInfo(&sql, " FROM %s", syncpool_source_from(&table->source));
	if (table->source.filter)
		appendStringInfo(&sql, " WHERE %s", table->source.filter);

	/* Or the hash is computed once for each use of it. */
	appendStringInfoString(&sql, " OFFSET 0");
	return sql.data;
}

char *
syncpool_row_label(const SyncpoolCompared *table, const SyncpoolRow *row)
{
	const char *separator = "";
	StringInfoData label;
	ListCell *cell;

	initStringInfo(&label);
	foreach(cell, table->columns)
	{
		const char *value = row->values[foreach_current_index(cell)];

		if (!((SyncpoolColumn *) lfirst(cell))->in_label)
			continue;
		appendStringInfo(&label, "%s%s", separator, value ? value : "");
		separator = ", ";
	}
	return pnstrdup(label.data, pg_mbcharcliplen(label.data, label.len, SYNCPOOL_LABEL_LENGTH));
}

char *
syncpool_digest_query(const SyncpoolCompared *table)
{
	return psprintf("SELECT h & %d, count(*), sum(h) FROM (%s) r GROUP BY 1", table->nbuckets - 1,
					syncpool_digest_rows_query(table, false));
}

static SyncpoolDigest *
new_digest(const SyncpoolCompared *table)
{
	SyncpoolDigest *digest = palloc0(sizeof(SyncpoolDigest));

	digest->buckets = palloc0(table->nbuckets * sizeof(SyncpoolBucket));
	return digest;
}

/* A decimal number of any size, modulo 2^64. */
static uint64
wrapped(const char *number)
{
	bool negative = *number == '-';
	uint64 value = 0;

	for (const char *digit = number + negative; *digit; digit++)
		value = value * 10 + (uint64) (*digit - '0');
	return negative ? -value : value;
}

SyncpoolDigest *
syncpool_digest_read(const SyncpoolCompared *table, const PGresult *result)
{
	SyncpoolDigest *digest = new_digest(table);

	for (int row = 0; row < PQntuples(result); row++)
	{
		SyncpoolBucket *bucket =
			&digest->buckets[syncpool_bucket_of(table, syncpool_result_int(result, row, 0))];

		bucket->rows = syncpool_result_int(result, row, 1);
		bucket->sum = wrapped(PQgetvalue(result, row, 2));
	}
	return digest;
}

static void
add_change(SyncpoolDigest *digest, uint64 hash, int place, int sign)
{
	if (digest->nchanges == MAX_CHANGES)
	{
		digest->overflowed = true;
		return;
	}
	if (digest->nchanges == digest->capacity)
	{
		digest->capacity *= 2;
		digest->changes = repalloc(digest->changes, digest->capacity * sizeof(SyncpoolChange));
	}
	digest->changes[digest->nchanges++] = (SyncpoolChange){hash, place, sign};
}

static void
add_row(const SyncpoolCompared *table, const SyncpoolRow *row, void *arg)
{
	SyncpoolDigest *digest = arg;
	SyncpoolBucket *bucket = &digest->buckets[syncpool_bucket_of(table, row->hash)];
	int weight = syncpool_row_weight(row);

	bucket->rows += weight;
	bucket->sum += row->hash * (uint64) weight;
	if (row->born >= 0)
		add_change(digest, row->hash, row->born, 1);
	if (row->died >= 0)
		add_change(digest, row->hash, row->died, -1);
}

/* The table without the doubtful transactions, and their changes; or NULL. */
SyncpoolDigest *
syncpool_digest_local(const SyncpoolCompared *table, const SyncpoolCut *cut)
{
	SyncpoolDigest *digest = new_digest(table);

	digest->capacity = 16;
	digest->changes = palloc(digest->capacity * sizeof(SyncpoolChange));
	return syncpool_compared_scan(table, cut, add_row, digest) ? digest : NULL;
}
