/*
 * query.c
 *	  Running statements, in a way that a signal or the deadline can interrupt.
 *
 * Only the simple query protocol is used, because a connection may be a WAL
 * sender's (see connect.c).  A string may hold several statements, which then
 * form one transaction; its result is the first error, or else the last result.
 */
#include "postgres_fe.h"

#include <poll.h>

#include "cli.h"

#define SQLSTATE_DEADLOCK_DETECTED "40P01"
#define SQLSTATE_INTERNAL_ERROR "XX000"
#define CATALOG_TRIES 20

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

static void __attribute__((noreturn)) connection_lost(const Server *server)
{
	stop_with_hint(EXIT_FAILURE, "Run the same command again once the server is back.",
				   "lost the connection to the %s: %s", server->db.label,
				   PQerrorMessage(server->conn));
}

/* Waits a moment for the socket, and takes in what has arrived. */
static void
wait_for_socket(Server *server, short events)
{
	struct pollfd socket = {.fd = PQsocket(server->conn), .events = events};

	check_interrupts();
	if (poll(&socket, 1, 100) < 0 && errno != EINTR)
		fail("could not wait for the %s: %m", server->db.label);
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

/* The result of the next statement in the string; NULL after the last. */
PGresult *
next_result(Server *server)
{
	flush_output(server);
	while (PQisBusy(server->conn))
		wait_for_socket(server, POLLIN);
	return PQgetResult(server->conn);
}

/* Reads results until the server is idle, or a COPY begins. */
PGresult *
collect_result(Server *server)
{
	PGresult *kept = NULL;
	PGresult *result;

	while ((result = next_result(server)) != NULL)
	{
		PQclear(kept);
		kept = result;
		if (PQresultStatus(result) == PGRES_COPY_IN || PQresultStatus(result) == PGRES_COPY_OUT)
			break;
	}
	return kept;
}

/* With collect_result(), lets both servers work at the same time. */
void
send_query(Server *server, const char *sql)
{
	check_interrupts();
	if (!PQsendQuery(server->conn, sql))
		connection_lost(server);
	flush_output(server);
}

static PGresult *
execute(Server *server, const char *sql)
{
	send_query(server, sql);
	return collect_result(server);
}

bool
failed(const PGresult *result)
{
	return PQresultStatus(result) == PGRES_FATAL_ERROR;
}

bool
failed_with(const PGresult *result, const char *sqlstate)
{
	const char *found = PQresultErrorField(result, PG_DIAG_SQLSTATE);

	return found && strcmp(found, sqlstate) == 0;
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

/* Returns the result, or gives up if it is an error. */
PGresult *
require_success(const Server *server, PGresult *result)
{
	const char *context = PQresultErrorField(result, PG_DIAG_CONTEXT);
	const char *hint = PQresultErrorField(result, PG_DIAG_MESSAGE_HINT);

	if (!failed(result))
		return result;
	pg_log_error("on the %s: %s", server->db.label, error_text(server, result));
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

static SyncpoolResult *
rows_of(Server *server, PGresult *result)
{
	SyncpoolResult *rows = syncpool_result_from(&server->db, require_success(server, result));

	PQclear(result);
	return rows;
}

/* The rows that send_query() has asked for.  Gives up on an error. */
SyncpoolResult *
collect_rows(Server *server)
{
	return rows_of(server, collect_result(server));
}

/*
 * A query of the catalogs can find an object that is dropped before a function looks it up.
 * That is an internal error, and outside a transaction we run the query again.
 */
static SyncpoolResult *
run_for_common(SyncpoolDb *db, const char *sql)
{
	Server *server = (Server *) db;

	for (int tries = 1;; tries++)
	{
		PGresult *result = execute(server, sql);

		if (!failed_with(result, SQLSTATE_INTERNAL_ERROR) || tries == CATALOG_TRIES ||
			PQtransactionStatus(server->conn) != PQTRANS_IDLE)
			return rows_of(server, result);
		PQclear(result);
	}
}

static void
fail_for_common(SyncpoolDb *db, const char *message)
{
	fail("%s", message);
}

static bool
is_in_transaction(SyncpoolDb *db)
{
	return PQtransactionStatus(((Server *) db)->conn) != PQTRANS_IDLE;
}

void
query_set_callbacks(Server *server)
{
	server->db.in_transaction = is_in_transaction;
	server->db.run = run_for_common;
	server->db.fail = fail_for_common;
}

/* This and the following give up on an error. */
SyncpoolResult *
select_rows(Server *server, const char *format, ...)
{
	StringInfoData sql;
	SyncpoolResult *rows;

	FORMAT_INTO(&sql);
	rows = run_for_common(&server->db, sql.data);
	pfree(sql.data);
	return rows;
}

void
run(Server *server, const char *format, ...)
{
	StringInfoData sql;

	FORMAT_INTO(&sql);
	PQclear(require_success(server, execute(server, sql.data)));
	pfree(sql.data);
}

/*
 * Like run(), for statements that lock several tables.  The apply worker may take them
 * in another order, so after a deadlock we begin again.  The caller must hold none yet.
 */
void
run_beside_stream(Server *server, const char *format, ...)
{
	bool in_transaction = PQtransactionStatus(server->conn) != PQTRANS_IDLE;
	StringInfoData sql;
	PGresult *result;

	FORMAT_INTO(&sql);
	if (in_transaction)
		run(server, "SAVEPOINT beside_stream");
	while (failed_with(result = execute(server, sql.data), SQLSTATE_DEADLOCK_DETECTED))
	{
		PQclear(result);
		if (in_transaction)
			run(server, "ROLLBACK TO beside_stream");
	}
	PQclear(require_success(server, result));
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
	value = PQntuples(result) > 0 && !PQgetisnull(result, 0, 0) ?
				pg_strdup(PQgetvalue(result, 0, 0)) :
				NULL;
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
	value = PQntuples(result) > 0 && PQgetvalue(result, 0, 0)[0] == 't';
	PQclear(result);
	pfree(sql.data);
	return value;
}

/* The values of a column that are not null, such as statements. */
char *
join_column(const SyncpoolResult *result, const char *column, const char *separator)
{
	StringInfoData text;

	initStringInfo(&text);
	for (int row = 0; row < result->count; row++)
	{
		const char *value = syncpool_get_or_null(result, row, column);

		if (value)
			appendStringInfo(&text, "%s%s", text.len > 0 ? separator : "", value);
	}
	return text.data;
}

/* Returns the length of a COPY's next row, to be freed with PQfreemem(); -1 after the last. */
int
receive_copy_row(Server *server, char **row)
{
	int length;

	while ((length = PQgetCopyData(server->conn, row, true)) == 0)
		wait_for_socket(server, POLLIN);
	if (length < -1)
		connection_lost(server);
	return length;
}

/* Sends data to a COPY FROM STDIN that has begun. */
void
send_copy_data(Server *server, const char *data, int length)
{
	static int unflushed = 0;

	if (PQputCopyData(server->conn, data, length) != 1)
		connection_lost(server);

	/* libpq would buffer without limit for a slow receiver. */
	if ((unflushed += length) >= 65536)
	{
		flush_output(server);
		unflushed = 0;
	}
}

void
end_copy(Server *server)
{
	flush_output(server);
	if (PQputCopyEnd(server->conn, NULL) != 1)
		connection_lost(server);
	PQclear(require_success(server, collect_result(server)));
}

/*
 * After send_query(), passes each row of each of its COPY TO STDOUT to the function.
 * Returns the last result, which may be an error.
 */
PGresult *
attempt_copies(Server *server, RowReceiver receive, void *arg)
{
	PGresult *result;

	while (PQresultStatus(result = collect_result(server)) == PGRES_COPY_OUT)
	{
		int length;
		char *row;

		PQclear(result);
		while ((length = receive_copy_row(server, &row)) >= 0)
		{
			receive(arg, row, length);
			PQfreemem(row);
		}
	}
	return result;
}
