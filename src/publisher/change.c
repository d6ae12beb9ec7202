/*
 * change.c
 *	  Checking a row change in the stream before the server's code reads it.
 *
 * That code trusts the publisher.  It takes a tuple to have all the columns that
 * the relation was described with, allocates whatever length a value claims, and
 * stores text without verifying its encoding.
 */
#include "postgres.h"

#include "libpq/pqformat.h"
#include "mb/pg_wchar.h"
#include "replication/logicalproto.h"

#include "publisher/change.h"

static void
reject_change(const char *how)
{
	ereport(ERROR, errcode(ERRCODE_PROTOCOL_VIOLATION),
			errmsg("invalid change in the publisher's stream: %s", how));
}

/* Returns false if a value is left out as unchanged. */
static bool
check_tuple(StringInfo message, int columns)
{
	bool whole = true;
	int sent = (int) pq_getmsgint(message, 2);

	if (sent != columns)
		reject_change(psprintf("a row has %d columns instead of %d", sent, columns));

	for (int i = 0; i < columns; i++)
	{
		int kind = pq_getmsgbyte(message);
		const char *value;
		int length;

		whole &= kind != LOGICALREP_COLUMN_UNCHANGED;
		if (kind == LOGICALREP_COLUMN_NULL || kind == LOGICALREP_COLUMN_UNCHANGED)
			continue;
		if (kind != LOGICALREP_COLUMN_TEXT && kind != LOGICALREP_COLUMN_BINARY)
			reject_change("a value is of no known kind");

		length = (int) pq_getmsgint(message, 4);
		value = pq_getmsgbytes(message, length);
		if (kind == LOGICALREP_COLUMN_TEXT)
			(void) pg_verifymbstr(value, length, false);
	}
	return whole;
}

bool
syncpool_change_check(StringInfo message, int type, int columns)
{
	int marker = pq_getmsgbyte(message);
	bool has_old = type != LOGICAL_REP_MSG_INSERT && (marker == 'K' || marker == 'O');
	bool whole = true;

	if (has_old)
		(void) check_tuple(message, columns);

	if (type == LOGICAL_REP_MSG_DELETE)
	{
		if (!has_old)
			reject_change("the old row is missing");
	}
	else
	{
		if ((has_old ? pq_getmsgbyte(message) : marker) != 'N')
			reject_change("the new row is missing");
		whole = check_tuple(message, columns);
	}
	pq_getmsgend(message);
	return whole;
}
