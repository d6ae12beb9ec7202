/*
 * options.h
 *	  The command line.
 */
#ifndef SYNCPOOL_CLI_OPTIONS_H
#define SYNCPOOL_CLI_OPTIONS_H

#include "fe_utils/simple_list.h"
#include "lib/stringinfo.h"

/* What a slot's name may consist of, and how long ours may be with the suffix. */
#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyz0123456789_"
#define BACK_SUFFIX "_back"
#define MAX_NAME_LENGTH (NAMEDATALEN - (int) sizeof(BACK_SUFFIX))

typedef enum Command
{
	COMMAND_CHECK,
	COMMAND_MIGRATE,
	COMMAND_STATUS,
	COMMAND_VERIFY,
	COMMAND_SWITCHOVER,
	COMMAND_ROLLBACK,
	COMMAND_FINISH
} Command;

extern const char *const command_names[];

typedef enum VerifyLevel
{
	VERIFY_ALL,
	VERIFY_CHANGED,
	VERIFY_NONE
} VerifyLevel;

typedef struct Options
{
	Command command;
	char bindir[MAXPGPATH]; /* where this program is */

	char *source;
	char *target;
	char *source_from_target;
	char *target_from_source;
	char *name;
	bool all_databases;
	bool no_password;
	SimpleStringList exclude_database;

	int jobs; /* 0 leaves the server's setting */
	char *pg_dump;
	bool no_schema;
	bool no_follow_schema;
	char *skip_change;
	SimpleStringList exclude_schema;
	SimpleStringList exclude_table;
	SimpleStringList exclude_table_data;
	SimpleStringList exclude_extension;
	SimpleStringList exclude_role;
	bool no_tablespaces;

	VerifyLevel verify;
	SimpleStringList accept;
	bool repair;
	bool json;

	int timeout_ms;
	bool reverse;
	bool dry_run;
	char *before_stop;
	char *after_switch;
	char *after_abort;

	bool keep_fence;
	bool lift_fence;
} Options;

extern Options options;

/* Sets options, or exits. */
extern void parse_arguments(int argc, char **argv);

/* Appends to a connection string, unless the value is empty. */
extern void append_option(StringInfo conninfo, const char *keyword, const char *value);

/* A pattern as psql and pg_dump read it, as a regular expression for a name without a schema. */
extern char *pattern_to_regex(const char *pattern);

#endif
