/*
 * remote.c
 *	  The statements that read a table on the publisher, and their replies.
 *
 * Where it can, the publisher hashes its own rows, and sends sums or the rows of
 * a few buckets.  Otherwise all rows are fetched and hashed here, if need be
 * with the very COPY that core would send.  No statement reaches a row outside the row filter.
 */
#include "postgres.h"

#include "mb/pg_wchar.h"
#include "miscadmin.h"
#include "port/pg_bswap.h"

#include "publisher/quote.h"
#include "publisher/setup.h"
#include "verify/pass.h"

/* The signature, no flags and no extension. */
static const char binary_header[] = "PGCOPY\n\377\r\n\0\0\0\0\0\0\0\0";

/* Rows are paid for in portions of this size. */
#define PORTION_BYTES (64 * 1024)

/* SQL for "the key's hash has one of the endings". */
static char *
selects(const SyncpoolSelection *selection, const char *key)
{
	StringInfoData sql;

	if (selection->bits == 0)
		return "true";
	initStringInfo(&sql);
	appendStringInfo(&sql, "%s & " INT64_FORMAT " = ANY ('{", key,
					 (INT64CONST(1) << selection->bits) - 1);
	for (int i = 0; i < selection->count; i++)
		appendStringInfo(&sql, "%s" UINT64_FORMAT, i > 0 ? "," : "", selection->endings[i]);
	appendStringInfoString(&sql, "}'::int8[])");
	return sql.data;
}

/* Ends where a further condition must follow. */
static char *
from_published(const SyncpoolSource *source, const char *condition)
{
	return psprintf("FROM %s WHERE (%s) AND %s AND ", syncpool_source_from(source),
					source->filter ? source->filter : "true", condition);
}

/* The COPY that core would send, which takes no condition. */
static SyncpoolStatement
statement_of_core(const SyncpoolCompared *table)
{
	const SyncpoolSource *source = &table->source;
	const SyncpoolLayout *layout = table->layout;
	char *options = layout->as_text ? psprintf("ENCODING '%s'", GetDatabaseEncodingName()) :
									  "FORMAT binary";
	StringInfoData columns;
	char *what;

	initStringInfo(&columns);
	for (int i = 0; i < layout->ncolumns; i++)
		appendStringInfo(&columns, "%s%s", i > 0 ? ", " : "",
						 syncpool_quote_name(NameStr(layout->columns[i].name)));

	if (syncpool_compared_core_plans(table))
		what = psprintf("(%s)", syncpool_pin_settings(psprintf("SELECT %s %s true", columns.data,
															   from_published(source, "true"))));
	else
		what = psprintf(columns.len > 0 ? "%s (%s)" : "%s%s",
						syncpool_quote_qualified(source->nspname, source->relname), columns.data);
	return (SyncpoolStatement){psprintf("COPY %s TO STDOUT WITH (%s)", what, options)};
}

/* For syncpool_remote_read_rows().  It may give rows that are not selected. */
SyncpoolStatement
syncpool_statement_for_rows(const SyncpoolCompared *table, const SyncpoolSelection *selection)
{
	const SyncpoolLayout *layout = table->layout;
	char *condition = "true";
	StringInfoData columns;

	if (!table->planned)
		return statement_of_core(table);
	if (!table->fetched)
		condition = selects(selection, syncpool_hash_expression(layout, true));

	initStringInfo(&columns);
	for (int i = 0; i < layout->ncolumns; i++)
		appendStringInfo(&columns, "%s%s", i > 0 ? ", " : "",
						 syncpool_field_expression(&layout->columns[i]));
	return (SyncpoolStatement){psprintf("COPY (SELECT %s %s", columns.data,
										from_published(&table->source, condition)),
							   ") TO STDOUT WITH (FORMAT binary)"};
}

/*
 * For syncpool_remote_read_sums() if it gives_sums.  OFFSET 0 has each hash
 * computed once, and keeps the planner from expecting a group for each key.
 */
SyncpoolStatement
syncpool_statement_for_sums(const SyncpoolCompared *table, const SyncpoolDigest *digest)
{
	const SyncpoolSelection *selection = &digest->selection;
	int64 mask = (INT64CONST(1) << (selection->bits + digest->more_bits)) - 1;
	char *hash;
	char *key;

	if (table->fetched)
		return syncpool_statement_for_rows(table, selection);

	hash = syncpool_hash_expression(table->layout, false);
	if (!table->layout->keyed)
		return (SyncpoolStatement){
			psprintf("SELECT h & " INT64_FORMAT ", count(*), sum(h) FROM (SELECT %s AS h %s", mask,
					 hash, from_published(&table->source, "true")),
			psprintf(" OFFSET 0) r WHERE %s GROUP BY 1", selects(selection, "h")), true};

	key = syncpool_hash_expression(table->layout, true);
	return (SyncpoolStatement){psprintf("SELECT k & " INT64_FORMAT
										", count(*), sum(h) FROM (SELECT %s AS k, %s AS h %s",
										mask, key, hash,
										from_published(&table->source, selects(selection, key))),
							   " OFFSET 0) r GROUP BY 1", true};
}

/* With the rollback that gives up the table's lock. */
char *
syncpool_statement_text(const SyncpoolStatement *statement, const char *condition)
{
	if (statement->tail == NULL)
		return psprintf("%s; ROLLBACK TO unlocked;", statement->head);
	return psprintf("%s%s%s; ROLLBACK TO unlocked;", statement->head, condition, statement->tail);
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

static void
malformed(SyncpoolConn *conn)
{
	syncpool_conn_close(conn);
	ereport(ERROR, errcode(ERRCODE_PROTOCOL_VIOLATION),
			errmsg("the publisher sent a malformed row"));
}

/* Adds the next reply to the digest.  Returns the reply if it is a failure. */
PGresult *
syncpool_remote_read_sums(SyncpoolConn *conn, SyncpoolDigest *digest)
{
	PGresult *result = syncpool_conn_next(conn, "* iin");

	if (syncpool_result_failed(result))
		return result;
	for (int row = 0; row < PQntuples(result); row++)
	{
		uint64 key = (uint64) syncpool_result_int(result, row, 0);
		int64 rows = syncpool_result_int(result, row, 1);
		int ending = syncpool_selection_find(&digest->selection, key);
		SyncpoolBucket *bucket;

		if (ending < 0 || rows <= 0 || rows > (INT64CONST(1) << 40))
			malformed(conn);
		bucket = syncpool_digest_bucket(digest, ending, key);
		bucket->publisher_rows += rows;
		bucket->balance += wrapped(PQgetvalue(result, row, 2));
	}
	return NULL;
}

/* Returns false if the message is not a row of so many fields. */
static bool
split_binary(char *next, const char *end, SyncpoolSourceField *fields, int count)
{
	if (end - next < 2 || ((uint8) next[0] << 8 | (uint8) next[1]) != count)
		return false;
	next += 2;
	for (int i = 0; i < count; i++)
	{
		uint32 length;

		if (end - next < (ptrdiff_t) sizeof(length))
			return false;
		memcpy(&length, next, sizeof(length));
		next += sizeof(length);
		length = pg_ntoh32(length);

		fields[i] = (SyncpoolSourceField){NULL, 0};
		if (length == PG_UINT32_MAX)
			continue;
		if (length > (size_t) (end - next))
			return false;
		fields[i] = (SyncpoolSourceField){next, (int) length};
		next += length;
	}
	return next == end;
}

/* As split_binary(), for the text format.  Undoes in place the escapes that COPY TO writes. */
static bool
split_text(char *next, const char *end, SyncpoolSourceField *fields, int count)
{
	static const char letters[] = "bfnrtv";
	static const char controls[] = "\b\f\n\r\t\v";

	if (*--end != '\n')
		return false;
	for (int i = 0; i < count; i++)
	{
		bool isnull = end - next >= 2 && next[0] == '\\' && next[1] == 'N';
		char *start = next;
		char *out = next;

		while (next < end && *next != '\t')
		{
			const char *letter = NULL;

			if (*next == '\\' && next + 1 < end)
				letter = memchr(letters, *++next, sizeof(letters) - 1);
			*out++ = *(letter ? &controls[letter - letters] : next);
			next++;
		}
		fields[i] = (SyncpoolSourceField){isnull ? NULL : start, (int) (out - start)};
		if (i < count - 1 && next++ == end)
			return false;
	}
	return next == end || count == 0; /* without a list of columns, COPY sends them all */
}

static void
free_message(void *message)
{
	PQfreemem(*(char **) message);
}

/* A place for libpq's copy of a message, which goes with the current memory context. */
static char **
message_holder(void)
{
	MemoryContextCallback *cleanup = palloc(sizeof(MemoryContextCallback));

	cleanup->func = free_message;
	cleanup->arg = palloc0(sizeof(char *));
	MemoryContextRegisterResetCallback(CurrentMemoryContext, cleanup);
	return cleanup->arg;
}

/* Waits for the next CopyData message.  Returns its length, or -1 after the last. */
static int
receive(SyncpoolConn *conn, char **message)
{
	int length;

	CHECK_FOR_INTERRUPTS();
	while ((length = syncpool_conn_receive(conn, message)) == 0)
		syncpool_conn_await(conn, SYNCPOOL_WAIT_COPY);
	return length;
}

/*
 * Passes the rows of the next COPY to the reader, and tells "received" of their
 * size.  Returns the publisher's failure, if any.
 */
PGresult *
syncpool_remote_read_rows(SyncpoolConn *conn, SyncpoolReader *reader,
						  void (*received)(int64 bytes, void *arg), void *arg)
{
	const SyncpoolLayout *layout = reader->layout;
	SyncpoolSourceField *fields = palloc(layout->ncolumns * sizeof(SyncpoolSourceField));
	PGresult *result = syncpool_conn_next(conn, SYNCPOOL_COPY_OUT);
	int header = layout->as_text ? 0 : sizeof(binary_header);
	char **message = message_holder();
	int64 bytes = 0;
	int64 rows = 0;
	int length;

	if (syncpool_result_failed(result))
		return result;

	/* The server sends each row as one message, the first with the header. */
	for (; (length = receive(conn, message)) > 0; header = 0)
	{
		char *start = *message + header;
		char *end = *message + length;

		if (length < header || memcmp(*message, binary_header, header) != 0)
			malformed(conn);
		if (!layout->as_text && end - start == 2 && memcmp(start, "\377\377", 2) == 0)
			continue;
		if (!(layout->as_text ? split_text : split_binary)(start, end, fields, layout->ncolumns))
			malformed(conn);

		rows++;
		reader->row.fields = fields;
		syncpool_reader_take(reader);
		if ((bytes += length) >= PORTION_BYTES)
		{
			received(bytes, arg);
			bytes = 0;
		}
	}
	received(bytes, arg);

	result = syncpool_conn_next(conn, NULL);
	if (result != NULL && syncpool_result_failed(result))
		return result;
	if (result == NULL || strtoi64(PQcmdTuples(result), NULL, 10) != rows)
		malformed(conn);
	return NULL;
}

/* Discards all that the publisher has yet to send, and mends its transaction. */
void
syncpool_remote_settle(SyncpoolConn *conn)
{
	syncpool_conn_discard(conn);
	if (PQtransactionStatus(conn->pg) != PQTRANS_INTRANS)
		syncpool_conn_command(conn, "ROLLBACK TO unlocked");
}
