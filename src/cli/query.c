/*
 * query.c
 *	  Running statements, in a way that a signal or the deadline can interrupt.
 *
 * Only the simple query protocol is used, because a connection may be a WAL
 * sender's (see fence.c).  A string may hold several statements, which then
 * form one transaction; its result is the first error, or else the last result.
 */
#include "postgres_fe.h"

#include <poll.h>

#include "cli.h"

/* How long run_yielding() may keep the application's statements queued behind it. */
#define YIELD_AFTER_MS 100

#define LOCK_NOT_AVAILABLE "55P03"

/* Formats the arguments of the calling function, whose last named one is "format". */
#define FORMAT_INTO(buffer) \
	initStringInfo(buffer); \
	for (int needed = 1; needed > 0;) \
	{ \
		va_list args; \
		enlargeStringInfo(buffer, needed); \
		va_start(args, format); \
		needed = appendStringInfoVA(buffer, format, args); \
		va_end(args); \
	}

static char *
quote(const char *text, char mark)
{
	char *quoted = pg_malloc(2 * strlen(text) + 3);
	char *end = quoted;

	*end++ = mark;
	for (; *text; text++)
	{
		if (*text == mark)
			*end++ = mark;
		*end++ = *text;
	}
	*end++ = mark;
	*end = '\0';
	return quoted;
}

/* Our sessions use standard_conforming_strings and a server encoding, so doubling is enough. */
char *
literal(const char *text)
{
	return text ? quote(text, '\'') : "NULL";
}

char *
identifier(const char *name)
{
	return quote(name, '"');
}

static void __attribute__((noreturn)) connection_lost(const Server *server)
{
	stop_with_hint(EXIT_FAILURE, "Run the same command again once the server is back.",
				   "lost the connection to the %s: %s", server->label,
				   PQerrorMessage(server->conn));
}

/* Waits a moment for the socket, and takes in what has arrived. */
static void
wait_for_socket(Server *server, short events)
{
	struct pollfd socket = {.fd = PQsocket(server->conn), .events = events};

	check_interrupts();
	if (poll(&socket, 1, 100) < 0 && errno != EINTR)
		fail("could not wait for the %s: %m", server->label);
	if (!PQconsumeInput(server->conn))
		connection_lost(server);
}

static void
flush_output(Server *server)
{
	int pending;

	while ((pending = PQflush(server->conn)) > 0)
		wait_for_socket(server, POLLIN | POLLOUT);
	if (pending < 0)
		connection_lost(server);
}

/* Reads results until the server is idle, or a COPY begins. */
static PGresult *
collect(Server *server)
{
	PGresult *kept = NULL;

	flush_output(server);
	for (;;)
	{
		PGresult *result;

		while (PQisBusy(server->conn))
			wait_for_socket(server, POLLIN);
		result = PQgetResult(server->conn);
		if (!result)
			return kept;
		PQclear(kept);
		kept = result;
		if (PQresultStatus(result) == PGRES_COPY_IN || PQresultStatus(result) == PGRES_COPY_OUT)
			return kept;
	}
}

static PGresult *
execute(Server *server, const char *sql)
{
	check_interrupts();
	if (!PQsendQuery(server->conn, sql))
		connection_lost(server);
	return collect(server);
}

bool
failed(const PGresult *result)
{
	return PQresultStatus(result) == PGRES_FATAL_ERROR;
}

/* The server's message, without the statement, which may hold a password. */
char *
error_text(const Server *server, const PGresult *result)
{
	const char *message = PQresultErrorField(result, PG_DIAG_MESSAGE_PRIMARY);
	const char *detail = PQresultErrorField(result, PG_DIAG_MESSAGE_DETAIL);

	if (!message)
		connection_lost(server);
	return detail ? psprintf("%s: %s", message, detail) : pg_strdup(message);
}

static PGresult *
require_success(const Server *server, PGresult *result)
{
	const char *context = PQresultErrorField(result, PG_DIAG_CONTEXT);
	const char *hint = PQresultErrorField(result, PG_DIAG_MESSAGE_HINT);

	if (!failed(result))
		return result;
	pg_log_error("on the %s: %s", server->label, error_text(server, result));
	if (context)
		pg_log_error_detail("%s", context);
	pg_log_error_hint("%s", hint ? hint : "Remove the cause, and run the same command again.");
	give_up(EXIT_FAILURE);
}

/* Leaves an error in the result, for failed(). */
PGresult *
attempt(Server *server, const char *format, ...)
{
	StringInfoData sql;
	PGresult *result;

	FORMAT_INTO(&sql);
	result = execute(server, sql.data);
	pfree(sql.data);
	return result;
}

/* This and the following give up on an error. */
PGresult *
query(Server *server, const char *format, ...)
{
	StringInfoData sql;
	PGresult *result;

	FORMAT_INTO(&sql);
	result = require_success(server, execute(server, sql.data));
	pfree(sql.data);
	return result;
}

void
run(Server *server, const char *format, ...)
{
	StringInfoData sql;

	FORMAT_INTO(&sql);
	PQclear(require_success(server, execute(server, sql.data)));
	pfree(sql.data);
}

/* The first value of the result; NULL if it is null or there is no row. */
char *
ask(Server *server, const char *format, ...)
{
	StringInfoData sql;
	PGresult *result;
	char *value;

	FORMAT_INTO(&sql);
	result = require_success(server, execute(server, sql.data));
	value = PQntuples(result) > 0 ? field(result, 0, 0) : NULL;
	PQclear(result);
	pfree(sql.data);
	return value;
}

/* Whether there is a first value, and it is true. */
bool
holds(Server *server, const char *format, ...)
{
	StringInfoData sql;
	PGresult *result;
	bool value;

	FORMAT_INTO(&sql);
	result = require_success(server, execute(server, sql.data));
	value = PQntuples(result) > 0 && is_true(result, 0, 0);
	PQclear(result);
	pfree(sql.data);
	return value;
}

/*
 * Runs statements that need strong locks, as a transaction of their own.  A
 * lock request that waits holds up all later ones, so try briefly and often.
 */
void
run_yielding(Server *server, const char *sql)
{
	for (int tries = 1;; tries++)
	{
		PGresult *result = attempt(server, "SET LOCAL lock_timeout = %d; %s", YIELD_AFTER_MS, sql);
		const char *sqlstate = PQresultErrorField(result, PG_DIAG_SQLSTATE);

		if (!sqlstate || strcmp(sqlstate, LOCK_NOT_AVAILABLE) != 0)
		{
			PQclear(require_success(server, result));
			return;
		}
		PQclear(result);
		if (tries == 5)
			pg_log_info("waiting for a lock on the %s, to run: %.200s", server->label, sql);
		pause_ms(Min(tries, 10) * YIELD_AFTER_MS);
	}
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

/* Feeds one server's COPY TO STDOUT into the other's COPY FROM STDIN. */
void
copy_between(Server *from, const char *copy_out, Server *to, const char *copy_in)
{
	int unflushed = 0;
	int length;
	char *row;

	run(to, "%s", copy_in);
	run(from, "%s", copy_out);
	while ((length = PQgetCopyData(from->conn, &row, true)) != -1)
	{
		if (length < 0)
			connection_lost(from);
		if (length == 0)
		{
			wait_for_socket(from, POLLIN);
			continue;
		}
		if (PQputCopyData(to->conn, row, length) != 1)
			connection_lost(to);
		PQfreemem(row);

		/* libpq would buffer without limit for a slow receiver. */
		if ((unflushed += length) >= 65536)
		{
			flush_output(to);
			unflushed = 0;
		}
	}
	PQclear(require_success(from, collect(from)));
	flush_output(to);
	if (PQputCopyEnd(to->conn, NULL) != 1)
		connection_lost(to);
	PQclear(require_success(to, collect(to)));
}

/* Ends the statement and the transaction under way.  False if the connection is broken. */
bool
abandon_work(Server *server)
{
	if (PQtransactionStatus(server->conn) == PQTRANS_ACTIVE)
	{
		PGcancel *cancel = PQgetCancel(server->conn);
		char message[256];

		(void) PQcancel(cancel, message, sizeof(message));
		PQfreeCancel(cancel);
	}

	/* PQexec() first discards whatever is pending, a COPY included. */
	PQclear(PQexec(server->conn, ""));
	if (PQtransactionStatus(server->conn) != PQTRANS_IDLE)
		PQclear(PQexec(server->conn, "ROLLBACK"));
	return PQtransactionStatus(server->conn) == PQTRANS_IDLE;
}
