/*
 * reply.c
 *	  The shape that a reply from the publisher must have, and reading it.
 */
#include "postgres.h"

#include "mb/pg_wchar.h"
#include "utils/builtins.h"
#include "utils/pg_lsn.h"

#include "publisher/reply.h"

/* Longer messages from the publisher are cut. */
#define LONGEST_MESSAGE 8192

/*
 * libpq cannot add a row to a result without columns, so such a result gets
 * this one.  No real column has an empty name.
 */
static PGresAttDesc filler_column = {.name = ""};

static int
column_count(const PGresult *result)
{
	return PQnfields(result) == 1 && *PQfname(result, 0) == '\0' ? 0 : PQnfields(result);
}

bool
syncpool_result_append(PGresult **result, const PGresult *row)
{
	int columns = PQnfields(row);
	int place = PQntuples(*result);

	if (*result == NULL)
	{
		*result = PQcopyResult(row, PG_COPYRES_ATTRS);
		if (*result == NULL || (columns == 0 && !PQsetResultAttrs(*result, 1, &filler_column)))
			return false;
	}

	if (columns == 0)
		return PQsetvalue(*result, place, 0, NULL, -1);
	for (int i = 0; i < columns; i++)
	{
		if (!PQsetvalue(*result, place, i, PQgetisnull(row, 0, i) ? NULL : PQgetvalue(row, 0, i),
						PQgetlength(row, 0, i)))
			return false;
	}
	return true;
}

static bool
is_whole_number(const char *value)
{
	value += *value == '-';
	return *value != '\0' && value[strspn(value, "0123456789")] == '\0';
}

/* kind is a lower-case letter of a shape. */
static bool
is_of_kind(const char *value, int length, char kind)
{
	bool invalid = false;

	/* This rules out zero bytes too. */
	if (!pg_verifymbstr(value, length, true))
		return false;

	switch (kind)
	{
		case 'b':
			return length == 1 && (*value == 't' || *value == 'f');
		case 'c':
			return length <= 1;
		case 'i':
			errno = 0;
			(void) strtoi64(value, NULL, 10);
			return errno == 0 && is_whole_number(value);
		case 'l':
			(void) pg_lsn_in_internal(value, &invalid);
			return !invalid;
		case 'n':
			return is_whole_number(value);
		case 't':
			return true;
		default:
			elog(ERROR, "unknown kind of column '%c'", kind);
	}
}

/* How a column departs from its letter in a shape, or NULL. */
static const char *
column_mismatch(const PGresult *result, int column, char letter)
{
	char kind = (char) pg_ascii_tolower((unsigned char) letter);

	if (PQfformat(result, column) != 0)
		return psprintf("column %d is not in text format", column + 1);

	for (int row = 0; row < PQntuples(result); row++)
	{
		if (PQgetisnull(result, row, column))
		{
			if (kind == letter)
				return psprintf("column %d is null", column + 1);
		}
		else if (!is_of_kind(PQgetvalue(result, row, column), PQgetlength(result, row, column),
							 kind))
			return psprintf("column %d has an invalid value", column + 1);
	}
	return NULL;
}

static bool
status_fits(ExecStatusType status, const char *shape)
{
	if (shape == NULL)
		return status == PGRES_COMMAND_OK || status == PGRES_TUPLES_OK;
	if (strcmp(shape, SYNCPOOL_COPY_OUT) == 0)
		return status == PGRES_COPY_OUT;
	if (strcmp(shape, SYNCPOOL_COPY_BOTH) == 0)
		return status == PGRES_COPY_BOTH;
	Assert(*shape == '1' || *shape == '?' || *shape == '*');
	return status == PGRES_TUPLES_OK;
}

const char *
syncpool_result_mismatch(const PGresult *result, const char *shape)
{
	int rows = PQntuples(result);
	int columns = 0;

	if (result == NULL)
		return "a result is missing";
	if (syncpool_result_failed(result))
		return NULL;
	if (!status_fits(PQresultStatus(result), shape))
		return psprintf("a result has status %s", PQresStatus(PQresultStatus(result)));
	if (shape == NULL || PQresultStatus(result) != PGRES_TUPLES_OK)
		return NULL;

	if (*shape != '*' && (rows > 1 || (rows == 0 && *shape == '1')))
		return psprintf("a result has %d rows instead of one", rows);

	for (const char *letter = shape + 1; *letter; letter++)
	{
		const char *mismatch;

		if (*letter == ' ')
			continue;
		if (columns < column_count(result) &&
			(mismatch = column_mismatch(result, columns, *letter)))
			return mismatch;
		columns++;
	}
	if (columns != column_count(result))
		return psprintf("a result has %d columns instead of %d", column_count(result), columns);
	return NULL;
}

bool
syncpool_result_failed(const PGresult *result)
{
	ExecStatusType status = PQresultStatus(result);

	return status == PGRES_FATAL_ERROR || status == PGRES_BAD_RESPONSE;
}

int
syncpool_result_sqlstate(const PGresult *result)
{
	const char *code = PQresultErrorField(result, PG_DIAG_SQLSTATE);

	if (code == NULL || strlen(code) != 5 || strcmp(code, "00000") == 0)
		return ERRCODE_CONNECTION_FAILURE;
	return MAKE_SQLSTATE(code[0], code[1], code[2], code[3], code[4]);
}

char *
syncpool_printable(const char *message)
{
	char *copy = pchomp(pnstrdup(message, LONGEST_MESSAGE));
	char *rest = copy;

	while (*(rest += pg_encoding_verifymbstr(GetDatabaseEncoding(), rest, (int) strlen(rest))))
		*rest = '?';
	return copy;
}

char *
syncpool_result_message(const PGresult *result)
{
	const char *message = PQresultErrorField(result, PG_DIAG_MESSAGE_PRIMARY);

	return syncpool_printable(message ? message : PQresultErrorMessage(result));
}

void
syncpool_result_raise(const PGresult *result, const char *doing)
{
	const char *detail = PQresultErrorField(result, PG_DIAG_MESSAGE_DETAIL);
	const char *hint = PQresultErrorField(result, PG_DIAG_MESSAGE_HINT);

	ereport(ERROR, errcode(syncpool_result_sqlstate(result)),
			errmsg("%s: %s", doing, syncpool_result_message(result)),
			detail ? errdetail_internal("%s", syncpool_printable(detail)) : 0,
			hint ? errhint("On the publisher: %s", syncpool_printable(hint)) : 0);
}

bool
syncpool_result_bool(const PGresult *result, int row, int column)
{
	return PQgetvalue(result, row, column)[0] == 't';
}

int64
syncpool_result_int(const PGresult *result, int row, int column)
{
	if (PQgetisnull(result, row, column))
		return 0;
	return pg_strtoint64(PQgetvalue(result, row, column));
}

XLogRecPtr
syncpool_result_lsn(const PGresult *result, int row, int column)
{
	if (PQgetisnull(result, row, column))
		return InvalidXLogRecPtr;
	return DatumGetLSN(
		DirectFunctionCall1(pg_lsn_in, CStringGetDatum(PQgetvalue(result, row, column))));
}
