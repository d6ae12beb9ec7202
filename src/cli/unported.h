/*
 * unported.h
 *	  What is used by the queries that are not yet files in src/common/queries.
 */
#ifndef SYNCPOOL_CLI_UNPORTED_H
#define SYNCPOOL_CLI_UNPORTED_H

#define QUOTED(name) "'\"' || replace(" name ", '\"', '\"\"') || '\"'"
#define QUALIFIED(schema, name) QUOTED(schema) " || '.' || " QUOTED(name)

/* The application's relations, as c, and their schemas, as n. */
#define USER_RELATIONS \
	"pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace AND c.oid >= 16384" \
	" AND n.nspname !~ '^(pg_|syncpool(_|$)|information_schema$)'"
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

extern PGresult *query(Server *server, const char *format, ...) pg_attribute_printf(2, 3);
extern char *field(const PGresult *result, int row, int column);
extern bool is_true(const PGresult *result, int row, int column);
extern int find_row(const PGresult *sorted, const char *key);
extern char *column_array(const PGresult *result, int column);
extern void add_findings(SyncpoolFindings *findings, bool is_error, const char *hint,
						 PGresult *problems);

#endif
