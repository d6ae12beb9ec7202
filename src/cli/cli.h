/*
 * cli.h
 *	  The client program pg_syncpool.
 *
 * It keeps nothing in files: each server holds its own part of the migration's
 * state (state.c), and every step can be repeated.  switchover.c argues why the
 * application can never write to both servers.
 *
 * The program is short-lived, so it frees only what it allocates in loops.
 */
#ifndef SYNCPOOL_CLI_H
#define SYNCPOOL_CLI_H

#include "common/logging.h"
#include "lib/stringinfo.h"
#include "libpq-fe.h"

#define EXIT_REFUSED 2

/* What a slot's name may consist of, and how long ours may be with the suffix. */
#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyz0123456789_"
#define BACK_SUFFIX "_back"
#define MAX_NAME_LENGTH (NAMEDATALEN - (int) sizeof(BACK_SUFFIX))

/*
 * SQL fragments.  Names that travel from one server to the other are always
 * quoted, since the keywords that quote_ident() knows depend on the version.
 */
#define QUOTED(name) "'\"' || replace(" name ", '\"', '\"\"') || '\"'"
#define QUALIFIED(schema, name) QUOTED(schema) " || '.' || " QUOTED(name)
#define THIS_DATABASE "(SELECT oid FROM pg_database WHERE datname = current_database())"

/* The application's relations, as c, and their schemas, as n. */
#define USER_RELATIONS \
	"pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace AND c.oid >= 16384" \
	" AND n.nspname !~ '^pg_' AND n.nspname NOT IN ('syncpool', 'information_schema')"
#define RELATION_NAME QUALIFIED("n.nspname", "c.relname")
#define RELATION_LABEL "n.nspname || '.' || c.relname"
#define IN_EXTENSION \
	"EXISTS (SELECT FROM pg_depend WHERE classid = 'pg_class'::regclass AND objid = c.oid" \
	" AND objsubid = 0 AND deptype = 'e')"

/* syncpool.verify() reads only the access method "heap", whose OID is 2. */
#define NOT_VERIFIABLE "(c.relkind = 'r' AND c.relam <> 2)"

/* For the rows of aclexplode(). */
#define GRANTEE_NAME QUOTED("rolname")
#define GRANTEE "coalesce((SELECT " GRANTEE_NAME " FROM pg_roles WHERE oid = grantee), 'PUBLIC')"
#define GRANT_OPTION "CASE WHEN is_grantable THEN ' WITH GRANT OPTION' ELSE '' END"

/* How the comment on our publication begins; see state.c. */
#define STATE_PREFIX "{\"note\": \"Made by pg_syncpool, and removed by its command finish\""

/* Keeps a statement with a password out of the log.  For a superuser, in a transaction. */
#define STOP_LOGGING \
	"SET LOCAL log_statement = none; SET LOCAL log_min_error_statement = panic;" \
	"SET LOCAL log_min_duration_statement = -1"

typedef struct Options
{
	char *source;
	char *target;
	char *source_from_target;
	char *target_from_source;
	char *name;
	char *pg_dump;
	char bindir[MAXPGPATH]; /* where this program is */
	int jobs;				/* 0 leaves the server's setting */
	int timeout_ms;
	bool no_schema;
	bool no_verify;
	bool all_databases;
	bool reverse;
	bool keep_fence;
	bool json;
	bool no_password;
} Options;

extern Options options;

/* One server's record of the migration.  NULL is "not set". */
typedef struct State
{
	char *id;	/* the same on both servers */
	char *turn; /* the server with the higher number takes the writes */

	char *open_limit;	  /* set while fenced: the connection limit to go back to */
	char *open_read_only; /* likewise, default_transaction_read_only */
	char *identities;	  /* replica identities to put back, as "oid:letter ..." */
	char *members;		  /* the tables that our subscription here has copies of */
	char *finishing;	  /* the label of the server that stays in use */

	/* Source only */
	char *paired; /* the target has had a state */

	/* Target only */
	char *own_extension; /* finish drops pg_syncpool */
	char *own_schema;	 /* the last migrate had --no-schema */
	char *schema_copied;
	char *schema_pending; /* keys of the dump's entries that are yet to be restored */
	char *constraints;	  /* statements that put NOT VALID constraints back */
	char *workers;		  /* max_sync_workers_per_subscription to put back; "" to reset */
	char *complete;		  /* migrate has run to its end */
} State;

typedef struct Server
{
	const char *label;	  /* "source" or "target" */
	const char *conninfo; /* as the user gave it */
	const char *address;  /* what the other server must use instead, or NULL */
	const char *dbname;	  /* overrides conninfo, unless NULL */
	char *password;		  /* that the user typed */

	const char *publication;  /* ours here; also the name of its slot */
	const char *subscription; /* ours here, to the other server's publication */

	PGconn *conn;
	int version;
	bool superuser;
	bool missing; /* the database does not exist, and conn leads to another */
	State state;
} Server;

typedef struct Command
{
	const char *name;
	void (*run)(Server *source, Server *target);
	const char *accepts; /* the letters of its own options; see options.c */
} Command;

/* A table that stores rows. */
typedef struct Table
{
	Oid oid;
	char *name;			  /* quoted */
	char *label;		  /* for messages */
	char *obstacle;		  /* why this server cannot publish it, or NULL */
	char *identity;		  /* the REPLICA IDENTITY that it needs first, or NULL */
	char identity_now;	  /* relreplident */
	char *condition;	  /* an extension's WHERE clause for the user's rows, or "" */
	bool published;		  /* by our publication */
	char *copied_version; /* see carry.c */
} Table;

typedef struct Tables
{
	int count;
	Table *items; /* sorted by name */
} Tables;

/* What carry.c has copied in earlier passes. */
typedef struct Carry
{
	Server *from;
	Server *to;
	Tables *tables;
	PGresult *sequences;
	char **sequence_values;
	PGresult *objects;
} Carry;

/* A fenced server at the moment of its last write; see activity.c. */
typedef struct Quiet
{
	char *xid;
	char *counters;
} Quiet;

typedef struct Finding
{
	bool is_error;
	char *problem;
	const char *hint;
} Finding;

typedef struct Findings
{
	int count;
	int errors;
	Finding *items;
} Findings;

/* pg_dump's archive of the source's schema, and which parts of it to restore. */
typedef struct Dump Dump;
typedef struct Plan Plan;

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
extern void add_finding(Findings *findings, bool is_error, const char *hint, const char *format,
						...) pg_attribute_printf(4, 5);
extern void add_findings(Findings *findings, bool is_error, const char *hint, PGresult *problems);
extern void print_findings(const Findings *findings);
extern void append_json(StringInfo out, const char *text);

#define fail(...) (pg_log_generic(PG_LOG_ERROR, PG_LOG_PRIMARY, __VA_ARGS__), give_up(EXIT_FAILURE))
#define stop_with_hint(status, hint, ...) \
	(pg_log_generic(PG_LOG_ERROR, PG_LOG_PRIMARY, __VA_ARGS__), \
	 pg_log_generic(PG_LOG_ERROR, PG_LOG_HINT, "%s", hint), give_up(status))
#define refuse(hint, ...) stop_with_hint(EXIT_REFUSED, hint, __VA_ARGS__)

/* options.c */
extern const Command *parse_arguments(int argc, char **argv, const Command *commands);
extern void append_option(StringInfo conninfo, const char *keyword, const char *value);

/* connect.c */
extern bool names_database(const char *conninfo);
extern void server_connect(Server *server, bool may_be_missing);
extern void match_encoding(const Server *source, Server *target);
extern void server_disconnect(Server *server);
extern char *replication_problem(Server *server);
extern char *conninfo_for_peer(const Server *server);
extern char *conninfo_for_program(const Server *server);

/* query.c */
extern char *literal(const char *text);
extern char *identifier(const char *name);
extern PGresult *attempt(Server *server, const char *format, ...) pg_attribute_printf(2, 3);
extern PGresult *query(Server *server, const char *format, ...) pg_attribute_printf(2, 3);
extern void run(Server *server, const char *format, ...) pg_attribute_printf(2, 3);
extern void run_yielding(Server *server, const char *sql);
extern char *ask(Server *server, const char *format, ...) pg_attribute_printf(2, 3);
extern bool holds(Server *server, const char *format, ...) pg_attribute_printf(2, 3);
extern bool failed(const PGresult *result);
extern char *error_text(const Server *server, const PGresult *result);
extern char *field(const PGresult *result, int row, int column);
extern bool is_true(const PGresult *result, int row, int column);
extern int find_row(const PGresult *sorted, const char *key);
extern char *column_array(const PGresult *result, int column);
extern void copy_between(Server *from, const char *copy_out, Server *to, const char *copy_in);
extern bool abandon_work(Server *server);

/* state.c */
extern void state_open(Server *source, Server *target, bool lock);
extern void state_require(const Server *source, const Server *target);
extern void state_create(Server *source, Server *target);
extern void state_save(Server *server);
extern int state_turn(const Server *server);

/* fence.c */
extern void fence_check(Server *server, Findings *findings, bool is_error);
extern bool fence_stands(Server *server);
extern void fence_raise(Server *server);
extern void fence_lift(Server *server);
extern void fence_end_sessions(Server *server, bool superusers_too);
extern void fence_recover(Server *server);

/* tables.c */
extern Tables *tables_list(Server *server);
extern Table *tables_find(const Tables *tables, const char *name);
extern Tables *tables_shared(Server *server, const Tables *others);
extern void tables_give_identities(Server *server, const Tables *tables);
extern void tables_restore_identities(Server *server);
extern void tables_publish(Server *server, Tables *tables);
extern bool table_refuses_changes(Server *server, const char *table);
extern void tables_check_counterparts(Server *from, Server *to, Findings *findings);
extern char *constraints_drop_unvalidated(Server *server);
extern void constraints_put_back(Server *target);

/* subscription.c */
extern bool subscription_exists(Server *server);
extern bool subscription_enabled(Server *server);
extern char *subscription_tables(const Server *server);
extern PGresult *subscription_list_tables(Server *server);
extern void subscription_check_route(Server *subscriber, Server *publisher, Findings *findings);
extern void subscription_create(Server *subscriber, Server *publisher, bool copy_data);
extern void subscription_choose_role(Server *server);
extern void subscription_redirect(Server *subscriber, Server *publisher);
extern void subscription_retire(Server *subscriber, Server *publisher);
extern void subscription_discard(Server *server);
extern void subscription_drop(Server *subscriber, Server *publisher);
extern bool slot_exists(Server *server);
extern int slots_free(Server *server);

/* members.c */
extern bool members_include(const Server *subscriber, const Table *table);
extern void members_record(Server *subscriber, const Tables *tables, bool only_known);

/* globals.c */
extern void globals_check(Server *source, Server *target, Findings *findings);
extern void globals_create_database(Server *source, Server *target);
extern void globals_copy_roles(Server *source, Server *target);
extern void globals_copy(Server *source, Server *target);

/* dump.c, schema.c */
extern Dump *dump_take(Server *source, Server *target, Findings *findings);
extern char *dump_list(const Dump *dump);
extern char *dump_script(const Dump *dump, const char *list);
extern Plan *schema_plan(const Dump *dump, Server *source, Server *target);
extern bool schema_has_work(const Plan *plan);
extern void schema_rehearse(const Plan *plan, Server *target, Findings *findings);
extern void schema_roll_back(Server *target);
extern void schema_restore(const Plan *plan, Server *target);

/* preflight.c */
extern Dump *preflight(Server *source, Server *target, const Tables *tables, bool rehearse);

/* carry.c, objects.c */
extern void carry_over(Carry *carry);
extern void carry_large_objects(Carry *carry);

/* derived.c */
extern void derived_refresh_views(Server *from, Server *to);
extern void derived_gather_statistics(Server *target);

/* activity.c */
extern double activity_catch_up(Server *from, Server *to);
extern void activity_drain(Server *from, Server *to, Quiet *quiet);
extern bool activity_resumed(Server *server, const Quiet *quiet);
extern char *activity_schema_version(Server *server);

/* readiness.c */
extern void readiness_check(Server *from, Server *to, bool forward, const Tables *tables,
							Findings *findings);
extern void readiness_check_way_back(Server *from, Server *to, Findings *findings);

/* progress.c */
extern char *progress_line(Server *target, bool with_bar);
extern void progress_follow(Server *source, Server *target);

/* workers.c */
extern void workers_set(Server *target, int count);
extern void workers_restore(Server *target);

/* The subcommands */
extern void command_check(Server *source, Server *target);
extern void command_migrate(Server *source, Server *target);
extern void command_status(Server *source, Server *target);
extern void command_switchover(Server *source, Server *target);
extern void command_rollback(Server *source, Server *target);
extern void command_finish(Server *source, Server *target);

#endif
