/*
 * result.c
 *	  Reading the columns of a result by name.
 */
#ifdef FRONTEND
#include "postgres_fe.h"
#else
#include "postgres.h"
#endif

#include "common/query.h"

SyncpoolResult *
syncpool_result_from(SyncpoolDb *db, const PGresult *source)
{
	int count = PQntuples(source);
	int width = PQnfields(source);
	Size pointers = ((Size) count + 1) * width;
	Size size = sizeof(SyncpoolResult) + pointers * sizeof(char *);
	SyncpoolResult *result;
	char **slot;
	char *space;

	/* It is one allocation.  Row -1 has the names. */
	for (int row = -1; row < count; row++)
	{
		for (int i = 0; i < width; i++)
			size += 1 + (row < 0 ? strlen(PQfname(source, i)) : PQgetlength(source, row, i));
	}
	result = palloc_extended(size, MCXT_ALLOC_HUGE);
	slot = (char **) (result + 1);
	space = (char *) (slot + pointers);
	*result = (SyncpoolResult){db, count, width, slot, slot + width};

	for (int row = -1; row < count; row++)
	{
		for (int i = 0; i < width; i++)
		{
			*slot++ = row >= 0 && PQgetisnull(source, row, i) ? NULL : space;
			space = stpcpy(space, row < 0 ? PQfname(source, i) : PQgetvalue(source, row, i)) + 1;
		}
	}
	return result;
}

void
syncpool_result_free(SyncpoolResult *result)
{
	pfree(result);
}

static void __attribute__((noreturn))
reject(const SyncpoolResult *result, const char *column, const char *problem)
{
	result->db->fail(result->db, psprintf("unexpected reply from the %s: column \"%s\" %s",
										  result->db->label, column, problem));
	pg_unreachable();
}

char *
syncpool_get_or_null(const SyncpoolResult *result, int row, const char *column)
{
	for (int i = 0; i < result->width && row >= 0 && row < result->count; i++)
	{
		if (strcmp(result->names[i], column) == 0)
			return result->values[(Size) row * result->width + i];
	}
	reject(result, column, "is missing");
}

char *
syncpool_get(const SyncpoolResult *result, int row, const char *column)
{
	char *value = syncpool_get_or_null(result, row, column);

	if (!value)
		reject(result, column, "is null");
	return value;
}

bool
syncpool_get_bool(const SyncpoolResult *result, int row, const char *column)
{
	const char *value = syncpool_get(result, row, column);

	if (strcmp(value, "t") != 0 && strcmp(value, "f") != 0)
		reject(result, column, "is not a boolean");
	return value[0] == 't';
}

int64
syncpool_get_int(const SyncpoolResult *result, int row, const char *column)
{
	const char *value = syncpool_get(result, row, column);
	char *end;
	int64 number;

	errno = 0;
	number = strtoll(value, &end, 10);
	if (errno != 0 || end == value || *end)
		reject(result, column, "is not an integer");
	return number;
}

/* A server sorts in its own encoding, which need not be the one that we get. */
static bool
is_sorted(const SyncpoolResult *result, const char *column)
{
	if (result->sorted_by && strcmp(result->sorted_by, column) == 0)
		return true;
	for (int row = 1; row < result->count; row++)
	{
		if (strcmp(syncpool_get(result, row - 1, column), syncpool_get(result, row, column)) > 0)
			return false;
	}
	unconstify(SyncpoolResult *, result)->sorted_by = column;
	return true;
}

int
syncpool_find_row(const SyncpoolResult *result, const char *column, const char *value)
{
	int low = 0;
	int high = result->count;

	if (!is_sorted(result, column))
	{
		while (low < high && strcmp(syncpool_get(result, low, column), value) != 0)
			low++;
		return low < high ? low : -1;
	}
	while (low < high)
	{
		int middle = low + (high - low) / 2;
		int order = strcmp(syncpool_get(result, middle, column), value);

		if (order == 0)
			return middle;
		if (order < 0)
			low = middle + 1;
		else
			high = middle;
	}
	return -1;
}

void
syncpool_append_json(StringInfo out, const char *text)
{
	if (!text)
	{
		appendStringInfoString(out, "null");
		return;
	}
	appendStringInfoChar(out, '"');
	for (; *text; text++)
	{
		if (*text == '"' || *text == '\\')
			appendStringInfo(out, "\\%c", *text);
		else if ((unsigned char) *text < ' ')
			appendStringInfo(out, "\\u%04x", *text);
		else
			appendStringInfoChar(out, *text);
	}
	appendStringInfoChar(out, '"');
}

char *
syncpool_result_json(const SyncpoolResult *result)
{
	char **value = result->values;
	StringInfoData out;

	initStringInfo(&out);
	appendStringInfoChar(&out, '[');
	for (int row = 0; row < result->count; row++)
	{
		appendStringInfoString(&out, row > 0 ? ",{" : "{");
		for (int i = 0; i < result->width; i++)
		{
			appendStringInfo(&out, "%s\"%s\":", i > 0 ? "," : "", result->names[i]);
			syncpool_append_json(&out, *value++);
		}
		appendStringInfoChar(&out, '}');
	}
	appendStringInfoChar(&out, ']');
	return out.data;
}
