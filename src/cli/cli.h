/*
 * cli.h
 *	  What all parts of the client program pg_syncpool use.
 *
 * It keeps nothing in files: each server holds its own part of the migration's
 * state (state.c), and every step can be repeated.  phase.c has the phases, and
 * switchover.c argues why the application can never write to both servers.
 *
 * The program is short-lived, so it frees only what it allocates in loops.
 */
#ifndef SYNCPOOL_CLI_H
#define SYNCPOOL_CLI_H

#include "common/logging.h"
#include "fe_utils/simple_list.h"

#include "common/findings.h"
#include "common/query.h"
#include "common/version.h"

#include "options.h"
#include "state.h"

#define EXIT_REFUSED 2

#define SQLSTATE_DUPLICATE_OBJECT "42710"
#define SQLSTATE_LOCK_NOT_AVAILABLE "55P03"
#define SQLSTATE_UNDEFINED_TABLE "42P01"

/* Holds all that the program creates in a database, but for triggers and the publication. */
#define OWN_SCHEMA "syncpool_migration"

#define THIS_DATABASE "(SELECT oid FROM pg_database WHERE datname = current_database())"

/* A database on the source or the target, and our connection to it. */
struct Server
{
	SyncpoolDb db;		  /* its queries have the variables publication, subscription and other */
	const char *conninfo; /* as the user gave it */
	const char *address;  /* what the other server must use instead, or NULL */
	const char *dbname;	  /* overrides conninfo, unless NULL */
	char *password;		  /* that the user typed */

	const char *publication;  /* ours here; also the name of its slot */
	const char *subscription; /* ours here, to the other server's publication */

	PGconn *conn;
	char *identity;		 /* differs for any two databases */
	char *last_crash;	 /* or other reset of the statistics */
	int route;			 /* how we got in; see connect.c */
	int pid;			 /* of our backend, whatever a pooler tells libpq */
	int spare_pid;		 /* of our second backend, or 0 */
	const char *passers; /* see contents.c */
	bool is_source;
	bool pooled; /* there is a connection pooler in between */
	bool superuser;
	bool missing;	 /* the database does not exist, and conn leads to another */
	bool locked_out; /* it does, but conn leads to another, as the fence keeps our role out */
	State state;
};

/* One database's move. */
typedef struct Migration
{
	Server source;
	Server target;
} Migration;

/* With --all-databases, the names of those in this run. */
extern SimpleStringList all_databases;

/* For a command that goes on after a failure. */
extern int exit_status;

/* report.c */
extern void catch_signals(void);
extern void on_failure(void (*undo)(void));
extern void give_up(int status) __attribute__((noreturn));
extern void forbid_refusal(void);
extern double now(void);
extern void set_deadline(int ms, const char *activity);
extern void set_activity(const char *activity);
extern void check_interrupts(void);
extern void pause_ms(int ms);
extern void stop_point(const char *name);
extern void add_finding(SyncpoolFindings *findings, bool is_error, const char *hint,
						const char *format, ...) pg_attribute_printf(4, 5);
extern void print_findings(const SyncpoolFindings *findings);

#define fail(...) (pg_log_generic(PG_LOG_ERROR, PG_LOG_PRIMARY, __VA_ARGS__), give_up(EXIT_FAILURE))
#define stop_with_hint(status, hint, ...) \
	(pg_log_generic(PG_LOG_ERROR, PG_LOG_PRIMARY, __VA_ARGS__), \
	 pg_log_generic(PG_LOG_ERROR, PG_LOG_HINT, "%s", hint), give_up(status))
#define refuse(hint, ...) stop_with_hint(EXIT_REFUSED, hint, __VA_ARGS__)

/* connect.c */
extern bool names_database(const char *conninfo);
extern void server_connect(Server *server, bool may_be_missing);
extern Server *server_connect_again(const Server *server);
extern void match_encoding(const Server *source, Server *target);
extern void server_disconnect(Server *server);
extern char *replication_problem(Server *server);
extern char *conninfo_for_peer(const Server *server);

/* databases.c */
extern void databases_list(Server *source, Server *target);
extern void databases_confirm(Server *from);

/* query.c.  These take the name of a file in src/common/queries, as syncpool_sql() does. */
#define sql_of(server, ...) syncpool_sql(&(server)->db, __VA_ARGS__, NULL)
#define fetch(server, ...) (server)->db.run(&(server)->db, sql_of(server, __VA_ARGS__))

#define literal(text) syncpool_literal(text)
#define identifier(name) syncpool_identifier(name)

extern void query_set_callbacks(Server *server);
extern SyncpoolResult *select_rows(Server *server, const char *format, ...)
	pg_attribute_printf(2, 3);
extern void run(Server *server, const char *format, ...) pg_attribute_printf(2, 3);
extern void run_beside_stream(Server *server, const char *format, ...) pg_attribute_printf(2, 3);
extern char *ask(Server *server, const char *format, ...) pg_attribute_printf(2, 3);
extern bool holds(Server *server, const char *format, ...) pg_attribute_printf(2, 3);
extern PGresult *attempt(Server *server, const char *format, ...) pg_attribute_printf(2, 3);
extern bool failed(const PGresult *result);
extern bool failed_with(const PGresult *result, const char *sqlstate);
extern char *error_text(const Server *server, const PGresult *result);
extern PGresult *require_success(const Server *server, PGresult *result);
extern char *join_column(const SyncpoolResult *result, const char *column, const char *separator);
extern void send_query(Server *server, const char *sql);
extern PGresult *next_result(Server *server);
extern PGresult *collect_result(Server *server);
extern SyncpoolResult *collect_rows(Server *server);
extern int receive_copy_row(Server *server, char **row);
extern void send_copy_data(Server *server, const char *data, int length);
extern void end_copy(Server *server);

typedef void (*RowReceiver)(void *arg, const char *row, int length);

extern PGresult *attempt_copies(Server *server, RowReceiver receive, void *arg);
#define receive_copies(server, ...) \
	PQclear(require_success(server, attempt_copies(server, __VA_ARGS__)))

/* The subcommands.  Those that take a list refuse before they change any of its databases. */
extern void command_check(Server *source, Server *target);
extern void command_migrate(Server *source, Server *target);
extern void command_status(Server *source, Server *target);
extern void command_verify(Server *source, Server *target);
extern void command_switchover(Migration *migrations, int count);
extern void command_rollback(Migration *migrations, int count);
extern void command_finish(Migration *migrations, int count);

#endif
