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
 * to a built-in function.  What a function with a quoted body uses is not recorded,
 * so one of those counts as soon as such a role owns anything in the database.
 *
 * Check constraints are not looked at: our sessions turn constraint_exclusion
 * off.  Virtual generated columns and row filters can use only built-in
 * functions and types.  Policies run in core's COPY too.
 */
#include "postgres.h"

#include "access/transam.h"
#include "nodes/value.h"

#include "base/stop_point.h"
#include "compat.h"
#include "publisher/planning.h"
#include "publisher/quote.h"

/* For how long we wait for a transaction that may be about to add an index. */
#define DDL_PATIENCE_MS 1000
#define DDL_POLL_MS 20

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

/* Has a place for a condition on pg_proc.  A role that owns nothing has no code to run. */
#define OWNERS_BEHIND_BODY \
	"SELECT refobjid, true FROM authors WHERE r.classid = " CLASS("pg_proc") " AND EXISTS" \
	" (SELECT FROM pg_proc p JOIN pg_language l ON l.oid = prolang" \
	"  WHERE p.oid = r.objid AND lanname NOT IN ('internal', 'c') AND %s)"

#define AUTHORS \
	"authors AS MATERIALIZED (SELECT DISTINCT refobjid FROM pg_shdepend WHERE deptype = 'o'" \
	" AND dbid = (SELECT oid FROM pg_database WHERE datname = current_database())" \
	" AND classid IN (" CLASS("pg_proc") ", " CLASS("pg_type") ", " CLASS("pg_class") "))"

/* CREATE INDEX and CREATE STATISTICS hold these locks, and an xid, which VACUUM has not. */
#define OPEN_DDL \
	"WITH RECURSIVE %s, locks AS MATERIALIZED (SELECT * FROM pg_locks WHERE granted)" \
	" SELECT i, 'an open transaction may be creating an index on the table' FROM tree" \
	" JOIN locks l ON relation = tree.oid AND mode IN ('ShareLock', 'ShareUpdateExclusiveLock')" \
	" WHERE database = (SELECT oid FROM pg_database WHERE datname = current_database())" \
	" AND virtualtransaction IN (SELECT virtualtransaction FROM locks" \
	"  WHERE locktype = 'transactionid')"

#define RENAMED \
	"SELECT i, 'the table has been renamed' FROM unnest(%s, %s) WITH ORDINALITY t(oid, name, i)" \
	" WHERE t.oid <> 0 AND NOT EXISTS (SELECT FROM pg_class c JOIN pg_namespace n" \
	"  ON n.oid = relnamespace WHERE c.oid = t.oid AND relkind IN ('r', 'p')" \
	"  AND ARRAY[nspname::text, relname::text] = parse_ident(name));"

/* clang-format on */

/* The common table expressions "asked" and "tree". */
static char *
tree_of(const char *oids)
{
	return psprintf("asked(oid, i) AS (SELECT * FROM unnest(%s) WITH ORDINALITY), " TREE, oids);
}

/* A condition: does this role gain by running code as us?  Code can undo SET ROLE. */
static char *
is_lesser(const SyncpoolConn *conn, const char *role)
{
	return psprintf("NOT pg_has_role(%s, session_user, '%s')", role,
					syncpool_conn_has(conn, SYNCPOOL_ROLE_SET_OPTION) ? "SET" : "MEMBER");
}

char *
syncpool_planning_query(const SyncpoolConn *conn, const char *oids)
{
	return psprintf(
		"WITH RECURSIVE %s, " AUTHORS ","
		" reached(i, first_classid, first_objid, classid, objid) AS ("
		"  SELECT i, o.*, o.* FROM tree, LATERAL (" PLANNED_OBJECTS " OFFSET 0) o"
		"  UNION SELECT i, first_classid, first_objid, u.*"
		"  FROM reached r, LATERAL (" USED_OBJECTS " OFFSET 0) u)"
		" SELECT DISTINCT ON (i) i, format('%%s uses %%s, %%s role \"%%s\"',"
		"  pg_describe_object(first_classid, first_objid, 0), pg_describe_object(classid, objid, 0),"
		"  CASE WHEN behind THEN 'whose quoted body may run code of' ELSE 'which belongs to' END,"
		"  pg_get_userbyid(owner))"
		" FROM reached r, LATERAL (SELECT *, false FROM (" CODE_OWNER ") c"
		"  UNION ALL " OWNERS_BEHIND_BODY " OFFSET 0) o(owner, behind)"
		" WHERE %s ORDER BY 1, behind, 2;",
		tree_of(oids), syncpool_conn_has(conn, SYNCPOOL_SQL_BODIES) ? "prosqlbody IS NULL" : "true",
		is_lesser(conn, "owner"));
}

/* Takes a result with places, which count from 1, and reasons. */
static void
read_reasons(const PGresult *result, const char **reasons, int count)
{
	for (int row = 0; row < PQntuples(result); row++)
	{
		int64 place = syncpool_result_int(result, row, 0);

		if (place < 1 || place > count)
			ereport(ERROR, errcode(ERRCODE_PROTOCOL_VIOLATION),
					errmsg("the publisher described a table that was not asked for"));
		reasons[place - 1] = PQgetvalue(result, row, 1);
	}
}

/*
 * No lock that we could fairly hold keeps an index from being created.  But once
 * no such transaction is open and the catalog is clean, a whole one would have to
 * fit between this look and the caller's query.
 */
const char **
syncpool_planning_obstacles(SyncpoolConn *conn, List *oids, List *names)
{
	const char **reasons = palloc0(list_length(oids) * sizeof(char *));
	TimestampTz deadline = syncpool_after(DDL_PATIENCE_MS);
	SyncpoolConn *lookout;
	PGresult *result;
	StringInfoData array;

	if (oids == NIL)
		return reasons;
	initStringInfo(&array);
	foreach_oid(oid, oids)
		appendStringInfo(&array, array.len > 0 ? ",%u" : "'{%u", oid);
	appendStringInfoString(&array, "}'::oid[]");

	/* Only a table's owner can add to it what the planner reads. */
	result = syncpool_conn_query(
		conn,
		psprintf(
			"WITH RECURSIVE %s SELECT DISTINCT i,"
			" 'there is no free connection for a look at the table''s indexes' FROM tree WHERE %s",
			tree_of(array.data),
			is_lesser(conn, "(SELECT relowner FROM pg_class WHERE oid = tree.oid)")),
		SYNCPOOL_PLANNING_SHAPE);
	if (PQntuples(result) == 0 || !SYNCPOOL_GUARD("planning-lookout"))
		return reasons;
	if ((lookout = syncpool_conn_lookout(conn)) == NULL)
	{
		read_reasons(result, reasons, list_length(oids));
		return reasons;
	}

	for (;;)
	{
		result = syncpool_conn_query(lookout, psprintf(OPEN_DDL, tree_of(array.data)),
									 SYNCPOOL_PLANNING_SHAPE);
		if (PQntuples(result) == 0 || syncpool_until(deadline) == 0)
			break;
		syncpool_sleep(SYNCPOOL_WAIT_PUBLISHER, DDL_POLL_MS);
	}
	read_reasons(result, reasons, list_length(oids));

	syncpool_conn_send(lookout, psprintf(RENAMED "%s", array.data, syncpool_quote_array(names),
										 syncpool_planning_query(conn, array.data)));
	read_reasons(syncpool_conn_expect(lookout, SYNCPOOL_PLANNING_SHAPE), reasons,
				 list_length(oids));
	read_reasons(syncpool_conn_expect(lookout, SYNCPOOL_PLANNING_SHAPE), reasons,
				 list_length(oids));
	(void) syncpool_conn_finish(lookout, NULL);
	return reasons;
}

const char *
syncpool_planning_obstacle(SyncpoolConn *conn, Oid oid, const char *name)
{
	return *syncpool_planning_obstacles(conn, list_make1_oid(oid),
										list_make1(makeString(pstrdup(name))));
}

void
syncpool_planning_require_safe(SyncpoolConn *conn, Oid oid, const char *name)
{
	const char *reason = syncpool_planning_obstacle(conn, oid, name);

	if (reason)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("could not safely run a query over table %s on the publisher: %s", name,
					   reason),
				errdetail("If that lasts, the table is read by one plain COPY."));
}
