/*
 * unported.c
 *	  What is used by the queries that are not yet files in src/common/queries.
 */
#include "postgres_fe.h"

#include "cli.h"

/* More findings of one kind than this are only counted. */
#define MAX_ALIKE 50

PGresult *
query(Server *server, const char *format, ...)
{
	va_list args;
	char *sql;

	va_start(args, format);
	if (vasprintf(&sql, format, args) < 0)
		fail("out of memory");
	va_end(args);
	return require_success(server, attempt(server, "%s", sql));
}

/* A copy of the value, or NULL. */
char *
field(const PGresult *result, int row, int column)
{
	return PQgetisnull(result, row, column) ? NULL : pg_strdup(PQgetvalue(result, row, column));
}

bool
is_true(const PGresult *result, int row, int column)
{
	return PQgetvalue(result, row, column)[0] == 't';
}

/* Searches the first column, which must be text in the order of COLLATE "C"; -1 if absent. */
int
find_row(const PGresult *sorted, const char *key)
{
	int low = 0;
	int high = PQntuples(sorted);

	while (low < high)
	{
		int middle = low + (high - low) / 2;
		int order = strcmp(PQgetvalue(sorted, middle, 0), key);

		if (order == 0)
			return middle;
		if (order < 0)
			low = middle + 1;
		else
			high = middle;
	}
	return -1;
}

/* One column as an expression of type text[], to be sent to the other server. */
char *
column_array(const PGresult *result, int column)
{
	StringInfoData array;

	initStringInfo(&array);
	appendStringInfoString(&array, "ARRAY[");
	for (int row = 0; row < PQntuples(result); row++)
		appendStringInfo(&array, "%s%s", row > 0 ? "," : "",
						 literal(PQgetvalue(result, row, column)));
	appendStringInfoString(&array, "]::text[]");
	return array.data;
}

/* Adds a finding for each row, whose first column is the problem, and frees the result. */
void
add_findings(SyncpoolFindings *findings, bool is_error, const char *hint, PGresult *problems)
{
	int count = PQntuples(problems);

	for (int row = 0; row < Min(count, MAX_ALIKE); row++)
		add_finding(findings, is_error, hint, "%s", PQgetvalue(problems, row, 0));
	if (count > MAX_ALIKE)
		add_finding(findings, is_error, hint, "and %d more like these", count - MAX_ALIKE);
	PQclear(problems);
}
