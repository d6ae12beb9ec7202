/*
 * query.h
 *	  Running the queries of src/common/queries, from the server or the program.
 *
 * Each query is a file that psql can run as it stands.  We understand as much
 * of psql's syntax as those files use:
 *
 *	:'name'  :"name"			a variable, as a literal or as an identifier
 *	:name						the text of parts/name.sql, or a boolean variable
 *	\if :name  \else  \endif	each on a line of its own
 *
 * The variables since_13 to since_18 tell the server's version, for catalogs that
 * differ.  queries/setup.psql defines all variables and parts for psql.
 *
 * src/common is compiled for both sides, so it has no List, HTAB or ereport().
 * All that it returns is palloc'd.
 */
#ifndef SYNCPOOL_QUERY_H
#define SYNCPOOL_QUERY_H

#include "libpq-fe.h"

#include "lib/stringinfo.h"

typedef struct SyncpoolDb SyncpoolDb;

/* The result of a query, as text. */
typedef struct SyncpoolResult
{
	SyncpoolDb *db;
	int count;
	int width;
	char **names;
	char **values;		   /* row by row; NULL for a null */
	const char *sorted_by; /* the column by which it is known to be in order, or NULL */
} SyncpoolResult;

/* One database, whose session has the settings of settings.h. */
struct SyncpoolDb
{
	/* Returns the rows of the last statement, or does not return. */
	SyncpoolResult *(*run)(SyncpoolDb *db, const char *sql);

	/* Reports a reply that makes no sense, and does not return. */
	void (*fail)(SyncpoolDb *db, const char *message);

	int version;

	/* Each of these is also a variable in every query. */
	const char *label; /* for messages: "source", "publisher" */
	const char *scope; /* what is left out, see parts/exclusions.sql; NULL for nothing */

	/* Names and values of further variables, ending with NULL; or NULL. */
	const char *const *variables;

	/* Is a transaction block open, which keeps the locks of a query?  NULL if none ever is. */
	bool (*in_transaction)(SyncpoolDb *db);
};

/* The generated file queries.c has these, in strcmp() order. */
typedef struct SyncpoolQueryFile
{
	const char *name; /* its path below src/common/queries, without ".sql" */
	const char *text;
} SyncpoolQueryFile;

extern const SyncpoolQueryFile syncpool_query_files[];
extern const int syncpool_query_file_count;

/*
 * The SQL of a query, without its semicolon, so that it can be a subquery.  The
 * further arguments are names and values of variables, and end with NULL.  A
 * value may be NULL; a boolean one is "true" or "false".
 */
extern char *syncpool_sql(SyncpoolDb *db, const char *name, ...) __attribute__((sentinel));
#define syncpool_query(db, ...) (db)->run(db, syncpool_sql(db, __VA_ARGS__))

/* Quoting that is right for every version and whatever standard_conforming_strings says. */
extern char *syncpool_literal(const char *text);
extern char *syncpool_identifier(const char *name);

/* Appends a JSON string, or null. */
extern void syncpool_append_json(StringInfo out, const char *text);

/* Copies libpq's result. */
extern SyncpoolResult *syncpool_result_from(SyncpoolDb *db, const PGresult *source);
extern void syncpool_result_free(SyncpoolResult *result);

/* These fail if there is no such row or column, and all but the first if it is null. */
extern char *syncpool_get_or_null(const SyncpoolResult *result, int row, const char *column);
extern char *syncpool_get(const SyncpoolResult *result, int row, const char *column);
extern bool syncpool_get_bool(const SyncpoolResult *result, int row, const char *column);
extern int64 syncpool_get_int(const SyncpoolResult *result, int row, const char *column);

/* The row with this value, or -1.  Fast if the column, a constant, is in the order of COLLATE "C".
 */
extern int syncpool_find_row(const SyncpoolResult *result, const char *column, const char *value);

/* All rows as a JSON array of objects, for json_to_recordset() on the other server. */
extern char *syncpool_result_json(const SyncpoolResult *result);

#endif /* SYNCPOOL_QUERY_H */
