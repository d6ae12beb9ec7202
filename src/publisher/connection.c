/*
 * connection.c
 *	  Interruptible connections to a subscription's publisher.
 *
 * The server's libpqwalreceiver cannot serve: it takes one statement at a
 * time, cannot make an ordinary connection before 17, and waits for a silent
 * peer without limit.
 *
 * A connection pooler may hand each transaction of an ordinary connection to
 * another backend, which would lack our settings, and pass on the one that has
 * them to the application.  But it must give a replication connection a backend
 * of its own, and that takes SQL too.  So if the backend turns out not to be the
 * process that the connection announced, we connect again for replication.
 */
#include "postgres.h"

#include <dlfcn.h>

#include "mb/pg_wchar.h"
#include "replication/walreceiver.h"
#include "storage/fd.h"
#include "utils/memutils.h"

#include "compat.h"
#include "publisher/connection.h"
#include "publisher/setup.h"

/* No honest reply to a query of ours comes near this. */
#define LARGEST_RESULT MaxAllocSize

/* Connecting takes a while, however short the limit on silence is. */
#define SHORTEST_PROBE_MS 2000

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

/* libpq's own complaint is not passed on, as it quotes the string. */
static void
check_connection_string(const SyncpoolAddress *address)
{
	PQconninfoOption *options = PQconninfoParse(address->conninfo, NULL);
	const char *refused = NULL;
	bool has_password = false;

	if (options == NULL)
		ereport(ERROR, errcode(ERRCODE_SYNTAX_ERROR),
				errmsg("invalid connection string syntax in subscription \"%s\"", address->subname),
				errhint("Correct it with ALTER SUBSCRIPTION ... CONNECTION."));

	for (PQconninfoOption *option = options; option->keyword; option++)
	{
		if (option->val && !server_allows_option(option->keyword))
			refused = pstrdup(option->keyword);
		if (option->val == NULL || option->val[0] == '\0')
			continue;
		if (strcmp(option->keyword, "password") == 0)
			has_password = true;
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
}

/* Closes the connection, and raises the error with advice if the publisher is full. */
static void
connect_failed(SyncpoolConn *conn, const char *why)
{
	/* libpq keeps the SQLSTATE of a refused connection only in a verbose message. */
	bool no_room =
		strstr(why, psprintf(":  %s: ", unpack_sql_state(ERRCODE_TOO_MANY_CONNECTIONS))) != NULL;
	const char *location = strstr(why, "\nLOCATION:");

	why = syncpool_printable(location && strchr(location + 1, '\n') == strrchr(why, '\n') ?
								 pnstrdup(why, location - why) :
								 why);
	syncpool_conn_close(conn);
	ereport(
		ERROR, errcode(no_room ? ERRCODE_TOO_MANY_CONNECTIONS : ERRCODE_CONNECTION_FAILURE),
		errmsg("could not connect to the publisher: %s", why),
		no_room ?
			errhint(
				"Raise \"%s\" on the publisher, or lower \"max_sync_workers_per_subscription\".",
				conn->replication ? "max_wal_senders" : "max_connections") :
			0);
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

/* Our keywords come after the connection string, and so override it. */
static void
start_connecting(SyncpoolConn *conn)
{
	const char *const keys[] = {"dbname", "replication", "client_encoding", "application_name",
								NULL};
	const char *const values[] = {conn->address->conninfo, conn->replication ? "database" : "false",
								  GetDatabaseEncodingName(), conn->application_name, NULL};

	conn->pg = PQconnectStartParams(keys, values, true);
	if (conn->pg == NULL)
		ereport(ERROR, errcode(ERRCODE_OUT_OF_MEMORY), errmsg("out of memory"));
	ReserveExternalFD();
	PQsetNoticeReceiver(conn->pg, ignore_notice, NULL);
	(void) PQsetErrorVerbosity(conn->pg, PQERRORS_VERBOSE);
	conn->polling = PGRES_POLLING_WRITING;
}

SyncpoolConn *
syncpool_conn_start(const SyncpoolAddress *address, const char *application_name, bool replication)
{
	SyncpoolConn *conn = palloc0(sizeof(SyncpoolConn));

	check_connection_string(address);
	conn->address = address;
	conn->application_name = pstrdup(application_name);
	conn->replication = replication;
	conn->cleanup.func = close_with_context;
	conn->cleanup.arg = conn;
	MemoryContextRegisterResetCallback(CurrentMemoryContext, &conn->cleanup);
	start_connecting(conn);
	return conn;
}

bool
syncpool_conn_advance(SyncpoolConn *conn, long milliseconds)
{
	int ready = conn->polling == PGRES_POLLING_READING ? WL_SOCKET_READABLE : WL_SOCKET_WRITEABLE;

	if (conn->polling != PGRES_POLLING_OK && PQstatus(conn->pg) != CONNECTION_BAD &&
		(ready &
		 syncpool_sleep_on_socket(SYNCPOOL_WAIT_CONNECT, PQsocket(conn->pg), ready, milliseconds)))
		conn->polling = PQconnectPoll(conn->pg);
	if (PQstatus(conn->pg) == CONNECTION_BAD)
		connect_failed(conn, PQerrorMessage(conn->pg));
	return conn->polling == PGRES_POLLING_OK;
}

/*
 * Waits until the publisher has let us in, and checks that it asked for a
 * password if it must.
 */
static void
complete_connection(SyncpoolConn *conn)
{
	int limit = silence_limit(conn->address);
	TimestampTz deadline = syncpool_after(limit);

	while (!syncpool_conn_advance(conn, limit > 0 ? syncpool_until(deadline) : -1))
	{
		if (limit > 0 && syncpool_until(deadline) == 0)
			connect_failed(conn, "it did not answer in time");
	}

	if (conn->address->needs_password && !PQconnectionUsedPassword(conn->pg))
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
	(void) PQsetErrorVerbosity(conn->pg, PQERRORS_DEFAULT);
	conn->version = PQserverVersion(conn->pg);
}

/* Returns false, having set nothing, if the backend may not stay ours. */
static bool
configure_session(SyncpoolConn *conn)
{
	int announced = PQbackendPID(conn->pg);
	bool single = conn->replication && !syncpool_conn_has(conn, SYNCPOOL_WAL_SENDER_SCRIPTS);
	PGresult *result;

	if (single)
	{
		syncpool_conn_command(conn, "SET statement_timeout = 0");
		syncpool_conn_command(conn, "SET search_path = ''");
	}

	/* 0 would mean any backend. */
	syncpool_conn_send(conn, syncpool_setup_statements(conn->version, conn->application_name,
													   conn->replication ? 0 :
													   announced != 0	 ? announced :
																		   -1,
													   single));
	result = syncpool_conn_next(conn, SYNCPOOL_SETUP_SHAPE);
	if (!syncpool_result_failed(result))
	{
		conn->pid = (int) syncpool_result_int(result, 0, SYNCPOOL_SETUP_PID);
		conn->standby = syncpool_result_bool(result, 0, SYNCPOOL_SETUP_STANDBY);
		conn->expires_slots = syncpool_result_bool(result, 0, SYNCPOOL_SETUP_EXPIRES_SLOTS);
		conn->pooled = conn->pid != announced;

		result = syncpool_conn_finish(conn, NULL);
		if (conn->pooled && !conn->replication)
			return false;
		if (result == NULL || !syncpool_result_failed(result) ||
			syncpool_result_sqlstate(result) == ERRCODE_INVALID_PARAMETER_VALUE)
			return true;
	}
	syncpool_result_raise(result, "could not set up a session on the publisher");
}

void
syncpool_conn_set_up(SyncpoolConn *conn)
{
	complete_connection(conn);
	if (configure_session(conn))
		return;

	syncpool_conn_close(conn);
	conn->pid = 0;
	conn->replication = true;
	start_connecting(conn);
	syncpool_conn_set_up(conn);
}

SyncpoolConn *
syncpool_conn_open(const SyncpoolAddress *address, const char *application_name, bool replication)
{
	SyncpoolConn *conn = syncpool_conn_start(address, application_name, replication);

	syncpool_conn_set_up(conn);
	return conn;
}

SyncpoolConn *
syncpool_conn_open_if_room(const SyncpoolAddress *address, const char *application_name)
{
	MemoryContext caller = CurrentMemoryContext;
	SyncpoolConn *volatile conn = NULL;

	PG_TRY();
	{
		conn = syncpool_conn_open(address, application_name, false);
	}
	PG_CATCH();
	{
		MemoryContextSwitchTo(caller);
		if (geterrcode() != ERRCODE_TOO_MANY_CONNECTIONS)
			PG_RE_THROW();
		FlushErrorState();
	}
	PG_END_TRY();
	return conn;
}

SyncpoolConn *
syncpool_conn_lookout(SyncpoolConn *conn)
{
	MemoryContext caller = MemoryContextSwitchTo(GetMemoryChunkContext(conn));

	/* An error may have left it in the middle of a query. */
	if (conn->lookout && PQtransactionStatus(conn->lookout->pg) != PQTRANS_IDLE)
		syncpool_conn_close(conn->lookout);
	if (conn->lookout == NULL || conn->lookout->pg == NULL)
		conn->lookout = syncpool_conn_open_if_room(conn->address, "syncpool lookout");
	MemoryContextSwitchTo(caller);
	return conn->lookout;
}

void
syncpool_conn_close(SyncpoolConn *conn)
{
	if (conn->lookout)
		syncpool_conn_close(conn->lookout);
	if (conn->pg == NULL)
		return;
	PQclear(conn->pending);
	conn->pending = NULL;
	PQfinish(conn->pg);
	conn->pg = NULL;
	ReleaseExternalFD();
}

void
syncpool_conn_lost(SyncpoolConn *conn)
{
	char *why = syncpool_printable(PQerrorMessage(conn->pg));

	syncpool_conn_close(conn);
	ereport(ERROR, errcode(ERRCODE_CONNECTION_FAILURE),
			errmsg("lost the connection to the publisher: %s", why));
}

void
syncpool_conn_silent(SyncpoolConn *conn)
{
	syncpool_conn_close(conn);
	ereport(
		ERROR, errcode(ERRCODE_CONNECTION_FAILURE), errmsg("the publisher has gone silent"),
		conn->pid == 0 ?
			errhint(
				"If a connection pooler is in between, it may be out of server connections. Each worker needs two.") :
			errhint("Check the publisher and the network, or raise \"wal_receiver_timeout\"."));
}

/* The state of the session is unknown from here on, so it is closed. */
static void
reject_reply(SyncpoolConn *conn, const char *how)
{
	syncpool_conn_close(conn);
	ereport(ERROR, errcode(ERRCODE_PROTOCOL_VIOLATION),
			errmsg("unexpected reply from the publisher: %s", how),
			errhint("Check that the connection leads to an unmodified PostgreSQL server."));
}

/* We listen for no notifications, but libpq would keep any that came. */
static bool
take_input(SyncpoolConn *conn)
{
	PGnotify *notification;

	while ((notification = PQnotifies(conn->pg)) != NULL)
		PQfreemem(notification);
	return PQconsumeInput(conn->pg);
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
	if (!take_input(conn))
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
		length = take_input(conn) ? PQgetCopyData(conn->pg, message, true) : -2;
	}
	if (length < -1)
		syncpool_conn_lost(conn);

	if (length > 0 && conn->copying)
	{
		conn->copied++;
		if (!conn->copying_binary && (*message)[length - 1] != '\n')
			reject_reply(conn, "a row of a COPY is incomplete");
	}
	return length;
}

/* ROLE NONE, because a role that the session is set to may not see its user's waits. */
static bool
probe_backend(const SyncpoolConn *conn, const SyncpoolAddress *address)
{
	return syncpool_result_bool(
		syncpool_conn_query(syncpool_conn_open(address, "syncpool probe", conn->pooled),
							psprintf("SET ROLE NONE; SELECT count(*) > 0 FROM pg_stat_activity"
									 " WHERE pid = %d AND coalesce(wait_event_type, '')"
									 " NOT IN ('Client', 'Activity')",
									 conn->pid),
							"1 b"),
		0, 0);
}

/*
 * Asks, over a second connection, whether the backend is computing or waiting
 * for a lock.  A publisher that has no room for that connection is alive at
 * least, and gets the benefit of the doubt.
 */
bool
syncpool_conn_is_working(SyncpoolConn *conn)
{
	MemoryContext context = AllocSetContextCreate(CurrentMemoryContext, "syncpool probe",
												  ALLOCSET_SMALL_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(context);
	SyncpoolAddress address = *conn->address;
	volatile bool working = true;

	address.timeout = Max(silence_limit(conn->address) / 2, SHORTEST_PROBE_MS);
	PG_TRY();
	{
		working = probe_backend(conn, &address);
	}
	PG_CATCH();
	{
		if (geterrcode() != ERRCODE_TOO_MANY_CONNECTIONS)
		{
			/* The reply that we were waiting for must not be taken for a later one. */
			syncpool_conn_close(conn);
			PG_RE_THROW();
		}
		MemoryContextSwitchTo(context);
		FlushErrorState();
	}
	PG_END_TRY();

	MemoryContextSwitchTo(caller);
	MemoryContextDelete(context);
	return working;
}

void
syncpool_conn_await(SyncpoolConn *conn, SyncpoolWait wait)
{
	int limit = silence_limit(conn->address);
	long half = limit > 0 ? Max(limit / 2, 1) : -1;
	bool patient = conn->pid != 0 && (conn->address->timeout == 0 || conn->patient);

	while (!syncpool_conn_poll(conn, wait, half))
	{
		if (patient && syncpool_conn_is_working(conn))
			continue;
		if (!syncpool_conn_poll(conn, wait, half))
			syncpool_conn_silent(conn);
		break;
	}
}

/* Waits until the whole query is sent, taking in input so that neither side can block. */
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
	if (!PQsendQuery(conn->pg, sql) || !PQsetSingleRowMode(conn->pg))
		syncpool_conn_lost(conn);

	/* Two for each COPY, and a few at the end of a stream. */
	conn->results_left = 6;
	for (const char *next = sql; (next = strchr(next, ';')) != NULL; next++)
		conn->results_left += 2;
	flush_output(conn);
}

static void
clear_with_context(void *result)
{
	PQclear(result);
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

/* libpq's next result, which may be a single row.  The caller must clear it. */
static PGresult *
take_piece(SyncpoolConn *conn)
{
	CHECK_FOR_INTERRUPTS();
	while (PQisBusy(conn->pg))
		syncpool_conn_await(conn, SYNCPOOL_WAIT_PUBLISHER);
	return PQgetResult(conn->pg);
}

/* COPY sends a message for each row, and in binary format one for the trailer. */
static void
follow_copy(SyncpoolConn *conn, PGresult *result)
{
	if (conn->copying && !syncpool_result_failed(result) &&
		(PQresultStatus(result) != PGRES_COMMAND_OK ||
		 strtoi64(PQcmdTuples(result), NULL, 10) != conn->copied - conn->copying_binary))
		reject_reply(conn, "a COPY has not sent as many rows as it reports");

	conn->copying = PQresultStatus(result) == PGRES_COPY_OUT;
	conn->copying_binary = PQbinaryTuples(result);
	conn->copied = 0;
}

/*
 * Replaces the result that holder owns with the next one, unchecked.  Returns
 * NULL after the last.  Rows are taken one by one, because libpq would collect
 * them without limit.
 */
static PGresult *
take_result(SyncpoolConn *conn, MemoryContextCallback *holder)
{
	PGresult *piece;
	const char *severity;

	PQclear(holder->arg);
	holder->arg = NULL;
	while (PQresultStatus(piece = take_piece(conn)) == PGRES_SINGLE_TUPLE)
	{
		bool added = syncpool_result_append(&conn->pending, piece);

		PQclear(piece);
		if (!added || PQresultMemorySize(conn->pending) > LARGEST_RESULT)
			reject_reply(conn, "a result is too large");
	}

	/* The rows end with an empty result, or are void because of an error. */
	if (conn->pending && PQresultStatus(piece) == PGRES_TUPLES_OK)
	{
		PQclear(piece);
		piece = conn->pending;
	}
	else
		PQclear(conn->pending);
	conn->pending = NULL;
	holder->arg = piece;

	/* An error without a severity is libpq's own: it could not make sense of the reply. */
	severity = PQresultErrorField(piece, PG_DIAG_SEVERITY_NONLOCALIZED);
	if (PQstatus(conn->pg) == CONNECTION_BAD ||
		(piece && syncpool_result_failed(piece) && (!severity || strcmp(severity, "ERROR") != 0)))
		syncpool_conn_lost(conn);
	if (piece && conn->results_left-- <= 0)
		reject_reply(conn, "there are more results than statements");
	if (piece && syncpool_result_failed(piece))
		conn->results_left = 0; /* the other statements are skipped */
	follow_copy(conn, piece);
	return piece;
}

/* An owner for one result at a time, which clears it with the current context. */
static MemoryContextCallback *
new_holder(void)
{
	MemoryContextCallback *holder = palloc0(sizeof(MemoryContextCallback));

	holder->func = clear_with_context;
	MemoryContextRegisterResetCallback(CurrentMemoryContext, holder);
	return holder;
}

PGresult *
syncpool_conn_next(SyncpoolConn *conn, const char *shape)
{
	MemoryContextCallback *holder = new_holder();
	PGresult *result;

	do
		result = take_result(conn, holder);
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
	MemoryContextCallback *kept = new_holder();
	MemoryContextCallback *latest = new_holder();

	while (take_result(conn, latest) != NULL)
	{
		ExecStatusType status = PQresultStatus(latest->arg);

		if (status != PGRES_COMMAND_OK || kept->arg == NULL ||
			PQresultStatus(kept->arg) == PGRES_COMMAND_OK)
		{
			PQclear(kept->arg);
			kept->arg = latest->arg;
			latest->arg = NULL;
		}

		/* libpq would repeat these for ever. */
		if (status == PGRES_COPY_BOTH || status == PGRES_COPY_OUT || status == PGRES_COPY_IN)
			break;
	}
	return kept->arg || shape ? checked(conn, kept->arg, shape) : NULL;
}

void
syncpool_conn_discard(SyncpoolConn *conn)
{
	MemoryContextCallback *holder = new_holder();
	PGresult *result;

	while ((result = take_result(conn, holder)) != NULL)
	{
		char *message = NULL;
		int length;

		if (PQresultStatus(result) != PGRES_COPY_OUT)
			(void) checked(conn, result, NULL);
		else
		{
			while ((length = syncpool_conn_receive(conn, &message)) >= 0)
			{
				if (length == 0)
					syncpool_conn_await(conn, SYNCPOOL_WAIT_COPY);
			}
		}
	}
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
