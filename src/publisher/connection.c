/*
 * connection.c
 *	  Interruptible connections to a subscription's publisher.
 *
 * The server's libpqwalreceiver cannot serve: it takes one statement at a
 * time, cannot make an ordinary connection before 17, and waits for a silent
 * peer without limit.
 */
#include "postgres.h"

#include <dlfcn.h>

#include "mb/pg_wchar.h"
#include "replication/walreceiver.h"
#include "storage/fd.h"
#include "utils/builtins.h"
#include "utils/memutils.h"
#include "utils/timestamp.h"

#include "compat.h"
#include "publisher/connection.h"

/* In the startup packet, so that no timeout can hit the first statement. */
#define STARTUP_OPTIONS \
	"-c statement_timeout=0 -c lock_timeout=0" \
	" -c idle_in_transaction_session_timeout=0 -c search_path=" \
	" -c datestyle=ISO -c intervalstyle=postgres -c extra_float_digits=3" \
	" -c default_transaction_isolation=read\\ committed" \
	" -c default_transaction_deferrable=off"

SyncpoolAddress *
syncpool_address_of(const Subscription *sub)
{
	SyncpoolAddress *address = palloc0(sizeof(SyncpoolAddress));

	address->subname = pstrdup(sub->name);
	address->conninfo = pstrdup(sub->conninfo);
	address->needs_password = syncpool_sub_needs_password(sub);
	return address;
}

/* In milliseconds; 0 for none. */
static int
silence_limit(const SyncpoolAddress *address)
{
	return address->timeout > 0 ? address->timeout : wal_receiver_timeout;
}

/*
 * Minor releases from November 2026 on refuse the options of a newer libpq that
 * they do not know to be safe.  We may have been built against an older one.
 */
static bool
server_allows_option(const char *keyword)
{
	bool (*allows)(const char *) = (bool (*)(const char *)) dlsym(RTLD_DEFAULT,
																  "libpqsrv_is_valid_proxy_option");

	return allows == NULL || allows(keyword);
}

/*
 * Checks the connection string, and returns its "options" followed by ours.
 * libpq's own complaint is not passed on, as it quotes the string.
 */
static char *
startup_options(const SyncpoolAddress *address)
{
	PQconninfoOption *options = PQconninfoParse(address->conninfo, NULL);
	StringInfoData result;
	const char *refused = NULL;
	bool has_password = false;

	if (options == NULL)
		ereport(ERROR, errcode(ERRCODE_SYNTAX_ERROR),
				errmsg("invalid connection string syntax in subscription \"%s\"", address->subname),
				errhint("Correct it with ALTER SUBSCRIPTION ... CONNECTION."));

	initStringInfo(&result);
	for (PQconninfoOption *option = options; option->keyword; option++)
	{
		if (option->val && !server_allows_option(option->keyword))
			refused = pstrdup(option->keyword);
		if (option->val == NULL || option->val[0] == '\0')
			continue;
		if (strcmp(option->keyword, "password") == 0)
			has_password = true;
		if (strcmp(option->keyword, "options") == 0)
			appendStringInfo(&result, "%s ", option->val);
	}
	PQconninfoFree(options);

	if (refused)
		ereport(
			ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
			errmsg(
				"subscription \"%s\" has connection option \"%s\", which this server does not allow",
				address->subname, refused),
			errhint("Remove it with ALTER SUBSCRIPTION ... CONNECTION."));

	if (address->needs_password && !has_password)
		ereport(
			ERROR, errcode(ERRCODE_S_R_E_PROHIBITED_SQL_STATEMENT_ATTEMPTED),
			errmsg("password is required"),
			errdetail(
				"The subscription's owner is not a superuser, and its connection string has no password."));

	appendStringInfoString(&result, STARTUP_OPTIONS);
	return result.data;
}

static void
connect_failed(SyncpoolConn *conn, const char *why)
{
	/* libpq keeps no SQLSTATE for a refused connection. */
	bool no_senders = strstr(why, "max_wal_senders") != NULL;
	bool no_room = no_senders || strstr(why, "too many c") != NULL ||
				   strstr(why, "connection slots") != NULL;

	why = pchomp(why);
	syncpool_conn_close(conn);
	ereport(
		ERROR, errcode(no_room ? ERRCODE_TOO_MANY_CONNECTIONS : ERRCODE_CONNECTION_FAILURE),
		errmsg("could not connect to the publisher: %s", why),
		no_room ?
			errhint(
				"Raise \"%s\" on the publisher, or lower \"max_sync_workers_per_subscription\".",
				no_senders ? "max_wal_senders" : "max_connections") :
			0);
}

static void
complete_connection(SyncpoolConn *conn)
{
	int limit = silence_limit(conn->address);
	TimestampTz deadline = syncpool_after(limit);
	PostgresPollingStatusType status = PGRES_POLLING_WRITING;

	while (status != PGRES_POLLING_OK)
	{
		int ready = status == PGRES_POLLING_READING ? WL_SOCKET_READABLE : WL_SOCKET_WRITEABLE;

		if (PQstatus(conn->pg) == CONNECTION_BAD)
			connect_failed(conn, PQerrorMessage(conn->pg));
		if (limit > 0 && syncpool_until(deadline) == 0)
			connect_failed(conn, "it did not answer in time");

		if (ready & syncpool_sleep_on_socket(SYNCPOOL_WAIT_CONNECT, PQsocket(conn->pg), ready,
											 limit > 0 ? syncpool_until(deadline) : -1))
			status = PQconnectPoll(conn->pg);
	}
}

static void
configure_session(SyncpoolConn *conn)
{
	PGresult *result;

	if (conn->version < 140000)
		return;

	/*
	 * The last makes a backend that is waiting for something notice that we
	 * have gone.  Not every platform has it, hence the commit before it.
	 */
	result = syncpool_conn_try(
		conn,
		psprintf("BEGIN; %s SET idle_session_timeout = 0; SET jit = off;"
				 " SET enable_tidscan = on; SET constraint_exclusion = off; COMMIT;"
				 " SET client_connection_check_interval = 500",
				 conn->version >= 170000 ? "SET transaction_timeout = 0;" : ""),
		NULL);
	if (syncpool_result_failed(result) &&
		syncpool_result_sqlstate(result) != ERRCODE_INVALID_PARAMETER_VALUE)
		syncpool_result_raise(result, "could not set up a session on the publisher");
}

static void
close_with_context(void *conn)
{
	syncpool_conn_close(conn);
}

static void
ignore_notice(void *arg, const PGresult *notice)
{
}

SyncpoolConn *
syncpool_conn_open(const SyncpoolAddress *address, const char *application_name, bool replication)
{
	const char *const keys[] = {"dbname",  "replication",	   "client_encoding",
								"options", "application_name", NULL};
	const char *const values[] = {address->conninfo,		 replication ? "database" : "false",
								  GetDatabaseEncodingName(), startup_options(address),
								  application_name,			 NULL};
	SyncpoolConn *conn = palloc0(sizeof(SyncpoolConn));

	conn->address = address;
	conn->cleanup.func = close_with_context;
	conn->cleanup.arg = conn;
	MemoryContextRegisterResetCallback(CurrentMemoryContext, &conn->cleanup);

	conn->pg = PQconnectStartParams(keys, values, true);
	if (conn->pg == NULL)
		ereport(ERROR, errcode(ERRCODE_OUT_OF_MEMORY), errmsg("out of memory"));
	ReserveExternalFD();
	PQsetNoticeReceiver(conn->pg, ignore_notice, NULL);
	complete_connection(conn);

	if (address->needs_password && !PQconnectionUsedPassword(conn->pg))
	{
		syncpool_conn_close(conn);
		ereport(
			ERROR, errcode(ERRCODE_S_R_E_PROHIBITED_SQL_STATEMENT_ATTEMPTED),
			errmsg("password is required"),
			errdetail(
				"The subscription's owner is not a superuser, and the publisher did not ask for a password."),
			errhint(
				"Change the publisher's authentication method, or set password_required = false."));
	}

	if (PQsetnonblocking(conn->pg, 1) != 0)
		syncpool_conn_lost(conn);
	conn->version = PQserverVersion(conn->pg);
	configure_session(conn);
	return conn;
}

void
syncpool_conn_close(SyncpoolConn *conn)
{
	if (conn->pg == NULL)
		return;
	PQfinish(conn->pg);
	conn->pg = NULL;
	ReleaseExternalFD();
}

void
syncpool_conn_lost(SyncpoolConn *conn)
{
	char *why = pchomp(PQerrorMessage(conn->pg));

	syncpool_conn_close(conn);
	ereport(ERROR, errcode(ERRCODE_CONNECTION_FAILURE),
			errmsg("lost the connection to the publisher: %s", why));
}

void
syncpool_conn_silent(SyncpoolConn *conn)
{
	syncpool_conn_close(conn);
	ereport(ERROR, errcode(ERRCODE_CONNECTION_FAILURE), errmsg("the publisher has gone silent"),
			errhint("Check the publisher and the network, or raise \"wal_receiver_timeout\"."));
}

/* Waits for one of the socket events, and takes in any input. */
static bool
wait_for_socket(SyncpoolConn *conn, SyncpoolWait wait, int events, long milliseconds)
{
	TimestampTz deadline = syncpool_after(milliseconds);

	if (PQsocket(conn->pg) < 0)
		syncpool_conn_lost(conn);
	while (!(events & syncpool_sleep_on_socket(wait, PQsocket(conn->pg), events, milliseconds)))
	{
		if (milliseconds >= 0 && (milliseconds = syncpool_until(deadline)) == 0)
			return false;
	}
	if (!PQconsumeInput(conn->pg))
		syncpool_conn_lost(conn);
	return true;
}

bool
syncpool_conn_poll(SyncpoolConn *conn, SyncpoolWait wait, long milliseconds)
{
	return wait_for_socket(conn, wait, WL_SOCKET_READABLE, milliseconds);
}

int
syncpool_conn_receive(SyncpoolConn *conn, char **message)
{
	int length;

	PQfreemem(*message);
	*message = NULL;
	length = PQgetCopyData(conn->pg, message, true);

	/* More has usually arrived, and reading costs less than asking first. */
	if (length == 0)
	{
		CHECK_FOR_INTERRUPTS();
		length = PQconsumeInput(conn->pg) ? PQgetCopyData(conn->pg, message, true) : -2;
	}
	if (length < -1)
		syncpool_conn_lost(conn);
	return length;
}

/* Asks, over a second connection, whether the backend is still computing. */
static bool
backend_is_working(SyncpoolConn *conn, int timeout)
{
	MemoryContext context = AllocSetContextCreate(CurrentMemoryContext, "syncpool probe",
												  ALLOCSET_SMALL_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(context);
	SyncpoolAddress address = *conn->address;
	PGresult *result;
	bool working;

	address.timeout = timeout;
	result = syncpool_conn_query(syncpool_conn_open(&address, "syncpool probe", false),
								 psprintf("SELECT FROM pg_stat_activity WHERE pid = %d"
										  " AND wait_event_type IS DISTINCT FROM 'Client'",
										  PQbackendPID(conn->pg)),
								 "*");
	working = PQntuples(result) > 0;

	MemoryContextSwitchTo(caller);
	MemoryContextDelete(context);
	return working;
}

void
syncpool_conn_await(SyncpoolConn *conn, SyncpoolWait wait)
{
	int limit = silence_limit(conn->address);
	long half = limit > 0 ? Max(limit / 2, 1) : -1;

	while (!syncpool_conn_poll(conn, wait, half))
	{
		if (conn->patient && backend_is_working(conn, (int) half))
			continue;
		if (!syncpool_conn_poll(conn, wait, half))
			syncpool_conn_silent(conn);
		break;
	}
}

static void
flush_output(SyncpoolConn *conn)
{
	int limit = silence_limit(conn->address);
	int unsent;

	while ((unsent = PQflush(conn->pg)) != 0)
	{
		if (unsent < 0)
			syncpool_conn_lost(conn);
		if (!wait_for_socket(conn, SYNCPOOL_WAIT_PUBLISHER,
							 WL_SOCKET_READABLE | WL_SOCKET_WRITEABLE, limit > 0 ? limit : -1))
			syncpool_conn_silent(conn);
	}
}

void
syncpool_conn_send(SyncpoolConn *conn, const char *sql)
{
	if (!PQsendQuery(conn->pg, sql))
		syncpool_conn_lost(conn);
	flush_output(conn);
}

static void
clear_with_context(void *result)
{
	PQclear(result);
}

static void
reject_reply(SyncpoolConn *conn, const char *how)
{
	syncpool_conn_close(conn);
	ereport(ERROR, errcode(ERRCODE_PROTOCOL_VIOLATION),
			errmsg("unexpected reply from the publisher: %s", how),
			errhint("Check that the connection leads to an unmodified PostgreSQL server."));
}

/* The one way by which a result reaches a caller. */
static PGresult *
checked(SyncpoolConn *conn, PGresult *result, const char *shape)
{
	const char *mismatch = syncpool_result_mismatch(result, shape);

	if (mismatch)
		reject_reply(conn, mismatch);
	return result;
}

/* The next result, unchecked; NULL after the last. */
static PGresult *
take_result(SyncpoolConn *conn)
{
	MemoryContextCallback *cleanup = palloc(sizeof(MemoryContextCallback));
	const char *severity;

	while (PQisBusy(conn->pg))
		syncpool_conn_await(conn, SYNCPOOL_WAIT_PUBLISHER);

	cleanup->func = clear_with_context;
	cleanup->arg = PQgetResult(conn->pg);
	MemoryContextRegisterResetCallback(CurrentMemoryContext, cleanup);

	severity = PQresultErrorField(cleanup->arg, PG_DIAG_SEVERITY_NONLOCALIZED);
	if (PQstatus(conn->pg) == CONNECTION_BAD || (severity && strcmp(severity, "ERROR") != 0))
		syncpool_conn_lost(conn);
	return cleanup->arg;
}

PGresult *
syncpool_conn_next(SyncpoolConn *conn, const char *shape)
{
	PGresult *result;

	do
		result = take_result(conn);
	while (shape && PQresultStatus(result) == PGRES_COMMAND_OK);
	return checked(conn, result, shape);
}

PGresult *
syncpool_conn_expect(SyncpoolConn *conn, const char *shape)
{
	PGresult *result = syncpool_conn_next(conn, shape);

	if (syncpool_result_failed(result))
	{
		(void) syncpool_conn_finish(conn, NULL);
		syncpool_result_raise(result, "query failed on the publisher");
	}
	return result;
}

PGresult *
syncpool_conn_finish(SyncpoolConn *conn, const char *shape)
{
	PGresult *kept = NULL;
	PGresult *result;

	while ((result = take_result(conn)) != NULL)
	{
		ExecStatusType status = PQresultStatus(result);

		if (status != PGRES_COMMAND_OK || kept == NULL || PQresultStatus(kept) == PGRES_COMMAND_OK)
			kept = result;

		/* libpq would repeat these for ever. */
		if (status == PGRES_COPY_BOTH || status == PGRES_COPY_OUT || status == PGRES_COPY_IN)
			break;
	}
	return kept || shape ? checked(conn, kept, shape) : NULL;
}

PGresult *
syncpool_conn_try(SyncpoolConn *conn, const char *sql, const char *shape)
{
	PGresult *result;

	syncpool_conn_send(conn, sql);
	result = syncpool_conn_finish(conn, shape);
	return result ? result : checked(conn, NULL, shape);
}

PGresult *
syncpool_conn_query(SyncpoolConn *conn, const char *sql, const char *shape)
{
	PGresult *result = syncpool_conn_try(conn, sql, shape);

	if (syncpool_result_failed(result))
		syncpool_result_raise(result, "query failed on the publisher");
	return result;
}

void
syncpool_conn_command(SyncpoolConn *conn, const char *sql)
{
	(void) syncpool_conn_query(conn, sql, NULL);
}
