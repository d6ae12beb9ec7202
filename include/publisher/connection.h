/*
 * connection.h
 *	  Interruptible connections to a subscription's publisher.
 *
 * A connection and each result belong to the memory context that was current
 * when they were made, and go with it: never call PQclear() or PQfinish().
 */
#ifndef SYNCPOOL_CONNECTION_H
#define SYNCPOOL_CONNECTION_H

#include "catalog/pg_subscription.h"
#include "lib/stringinfo.h"

#include "base/wait.h"
#include "common/version.h"
#include "publisher/reply.h"

/* What it takes to connect, so that no transaction is needed for it. */
typedef struct SyncpoolAddress
{
	char *subname;
	char *conninfo;
	bool needs_password;
	int timeout; /* for any silence, in ms; 0 for wal_receiver_timeout */
} SyncpoolAddress;

typedef struct SyncpoolConn
{
	PGconn *pg; /* NULL once closed */
	int version;
	const SyncpoolAddress *address;

	/* As the backend reported them; behind a pooler, libpq's idea is not to be trusted. */
	int pid;
	bool standby;
	bool expires_slots; /* idle_replication_slot_timeout is set */
	bool pooled;		/* there is a pooler in between, so this takes a WAL sender */

	/*
	 * Silence for wal_receiver_timeout is an error, unless a second connection
	 * finds the backend at work or waiting for a lock.  With a timeout in the
	 * address, that is tried only if this is set.
	 */
	bool patient;

	/* Private to connection.c. */
	struct SyncpoolConn *lookout;
	char *application_name;
	bool replication;
	PostgresPollingStatusType polling;
	PGresult *pending; /* the rows so far of the result that is being read */
	int64 results_left;
	bool copying; /* a COPY TO STDOUT is under way */
	bool copying_binary;
	int64 copied; /* its messages so far */
	MemoryContextCallback cleanup;
} SyncpoolConn;

static inline bool
syncpool_conn_has(const SyncpoolConn *conn, SyncpoolFeature feature)
{
	return syncpool_version_has(conn->version, feature);
}

/* Needs a transaction. */
extern SyncpoolAddress *syncpool_address_of(const Subscription *sub);

/*
 * Connects with the session settings of core's workers (client encoding,
 * DateStyle, IntervalStyle, extra_float_digits, an empty search_path), and
 * with no session timeouts.
 */
extern SyncpoolConn *syncpool_conn_open(const SyncpoolAddress *address,
										const char *application_name, bool replication);
extern void syncpool_conn_close(SyncpoolConn *conn);

/* An ordinary connection, or NULL if the publisher has no room for it. */
extern SyncpoolConn *syncpool_conn_open_if_room(const SyncpoolAddress *address,
												const char *application_name);

/*
 * A second connection, for seeing the present while this one keeps a snapshot; or
 * NULL as above.  It is opened when first needed, and closed with this one.
 */
extern SyncpoolConn *syncpool_conn_lookout(SyncpoolConn *conn);

/*
 * The steps of syncpool_conn_open(), for making several connections at once.
 * The first does not wait.  The second is optional, waits that long at most,
 * and returns true once the publisher has let us in.  The last does the rest.
 */
extern SyncpoolConn *syncpool_conn_start(const SyncpoolAddress *address,
										 const char *application_name, bool replication);
extern bool syncpool_conn_advance(SyncpoolConn *conn, long milliseconds);
extern void syncpool_conn_set_up(SyncpoolConn *conn);

/*
 * Runs one or more statements.  Returns the last result that has columns, or
 * else the last.  An error on the publisher is raised here with its SQLSTATE.
 * A result of another shape (see reply.h) closes the connection and is an error.
 */
extern PGresult *syncpool_conn_query(SyncpoolConn *conn, const char *sql, const char *shape);

/* The same, for statements whose results are not needed. */
extern void syncpool_conn_command(SyncpoolConn *conn, const char *sql);

/* The same, but a statement's failure is returned, not raised. */
extern PGresult *syncpool_conn_try(SyncpoolConn *conn, const char *sql, const char *shape);

/* For callers that read the results one by one. */
extern void syncpool_conn_send(SyncpoolConn *conn, const char *sql);

/*
 * The next result, which has the shape or is a failure.  Unless the shape is
 * NULL, statements that return nothing (BEGIN, SET, LOCK) are passed over.
 */
extern PGresult *syncpool_conn_next(SyncpoolConn *conn, const char *shape);

/* The same, but a failure is raised. */
extern PGresult *syncpool_conn_expect(SyncpoolConn *conn, const char *shape);

/*
 * Reads the remaining results, and returns one as syncpool_conn_try() does.
 * With a NULL shape there may be none, and then it returns NULL.
 */
extern PGresult *syncpool_conn_finish(SyncpoolConn *conn, const char *shape);

/* Reads and drops all that is still to come, failures and COPY data included. */
extern void syncpool_conn_discard(SyncpoolConn *conn);

/*
 * Frees *message and replaces it with the next CopyData message.  Returns its
 * length, 0 if none has come yet, or -1 after the last.
 */
extern int syncpool_conn_receive(SyncpoolConn *conn, char **message);

/* Waits for more input and takes it in. */
extern void syncpool_conn_await(SyncpoolConn *conn, SyncpoolWait wait);

/* The same for a limited time; false if nothing came. */
extern bool syncpool_conn_poll(SyncpoolConn *conn, SyncpoolWait wait, long milliseconds);

/* Is the backend silent for a good reason?  Asks over a second connection. */
extern bool syncpool_conn_is_working(SyncpoolConn *conn);

/* Both close the connection. */
extern void syncpool_conn_lost(SyncpoolConn *conn) __attribute__((noreturn));
extern void syncpool_conn_silent(SyncpoolConn *conn) __attribute__((noreturn));

#endif /* SYNCPOOL_CONNECTION_H */
