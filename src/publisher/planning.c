/*
 * planning.c
 *	  Whose code the publisher may run when it plans a query over a table.
 *
 * COPY of a plain table plans nothing.  Any SELECT has the planner simplify the
 * expressions and predicates of the table's indexes, its statistics expressions
 * and its partition keys, which calls their immutable functions as our role.  It
 * also loads the constraints of the domains in them, and calls functions of
 * operator classes.  We follow pg_depend from those objects, and call the table
 * unsafe if that leads to a function or domain whose owner cannot become our
 * role anyway.  A domain counts by itself, as its constraints may pass SQL text
 * to a built-in function.
 *
 * Check constraints are not looked at: our sessions turn constraint_exclusion
 * off.  Virtual generated columns and row filters can use only built-in
 * functions and types.  Policies run in core's COPY too.
 */
#include "postgres.h"

#include "access/transam.h"

#include "publisher/planning.h"

#define CLASS(catalog) "'" catalog "'::regclass::oid"
#define FIRST_USER_OID CppAsString2(FirstNormalObjectId)

/* clang-format off */

/* Each table with its partitions. */
#define TREE \
	"tree(i, oid, relkind) AS (" \
	" SELECT t.i, c.* FROM asked t, LATERAL" \
	"  (SELECT oid, relkind FROM pg_class WHERE oid = t.oid OFFSET 0) c" \
	" UNION ALL SELECT p.i, c.* FROM tree p, LATERAL" \
	"  (SELECT oid, relkind FROM pg_inherits JOIN pg_class ON oid = inhrelid" \
	"   WHERE inhparent = p.oid OFFSET 0) c WHERE p.relkind = 'p')"

/* The objects that the planner reads.  A partitioned table stands for its key. */
#define PLANNED_OBJECTS \
	"SELECT " CLASS("pg_class") ", indexrelid FROM pg_index WHERE indrelid = tree.oid" \
	" AND (indexprs IS NOT NULL OR indpred IS NOT NULL" \
	"  OR " FIRST_USER_OID " <= ANY (indclass))" \
	" UNION ALL SELECT " CLASS("pg_statistic_ext") ", oid FROM pg_statistic_ext" \
	"  WHERE stxrelid = tree.oid" \
	" UNION ALL SELECT " CLASS("pg_class") ", relid::oid FROM pg_partition_ancestors(tree.oid)" \
	"  WHERE tree.relkind = 'p'"

/* What object r uses.  Dependencies on built-in objects are not recorded. */
#define USED_OBJECTS \
	"SELECT refclassid, refobjid FROM pg_depend" \
	"  WHERE classid = r.classid AND objid = r.objid AND objsubid = 0" \
	"  AND refclassid IN (" CLASS("pg_proc") ", " CLASS("pg_operator") ", " \
	CLASS("pg_type") ", " CLASS("pg_opclass") ", " CLASS("pg_opfamily") ")" \
	" UNION ALL SELECT " CLASS("pg_constraint") ", oid FROM pg_constraint" \
	"  WHERE r.classid = " CLASS("pg_type") " AND contypid = r.objid" \
	" UNION ALL SELECT " CLASS("pg_type") ", atttypid FROM pg_attribute" \
	"  WHERE r.classid = " CLASS("pg_type") " AND atttypid >= " FIRST_USER_OID \
	"  AND attrelid = (SELECT typrelid FROM pg_type WHERE oid = r.objid)" \
	" UNION ALL SELECT " CLASS("pg_proc") ", amproc::oid FROM pg_amproc" \
	"  WHERE r.classid = " CLASS("pg_opfamily") " AND amprocfamily = r.objid" \
	" UNION ALL SELECT " CLASS("pg_operator") ", amopopr FROM pg_amop" \
	"  WHERE r.classid = " CLASS("pg_opfamily") " AND amopfamily = r.objid"

/* The owner of object r, if it is a function or a domain. */
#define CODE_OWNER \
	"SELECT CASE r.classid" \
	" WHEN " CLASS("pg_proc") " THEN (SELECT proowner FROM pg_proc WHERE oid = r.objid)" \
	" WHEN " CLASS("pg_type") " THEN" \
	"  (SELECT typowner FROM pg_type WHERE oid = r.objid AND typtype = 'd') END OFFSET 0"

/* clang-format on */

char *
syncpool_planning_query(const SyncpoolConn *conn, const char *oids)
{
	/* The session's user, because code can undo SET ROLE. */
	return psprintf(
		"WITH RECURSIVE asked(oid, i) AS (SELECT * FROM unnest(%s) WITH ORDINALITY), " TREE ","
		" reached(i, first_classid, first_objid, classid, objid) AS ("
		"  SELECT i, o.*, o.* FROM tree, LATERAL (" PLANNED_OBJECTS " OFFSET 0) o"
		"  UNION SELECT i, first_classid, first_objid, u.*"
		"  FROM reached r, LATERAL (" USED_OBJECTS " OFFSET 0) u)"
		" SELECT DISTINCT ON (i) i, format('%%s uses %%s, which belongs to role \"%%s\"',"
		"  pg_describe_object(first_classid, first_objid, 0),"
		"  pg_describe_object(classid, objid, 0), pg_get_userbyid(owner))"
		" FROM reached r, LATERAL (" CODE_OWNER ") o(owner)"
		" WHERE NOT pg_has_role(owner, session_user, '%s') ORDER BY 1, 2;",
		oids, syncpool_conn_has(conn, SYNCPOOL_ROLE_SET_OPTION) ? "SET" : "MEMBER");
}
