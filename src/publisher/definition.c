/*
 * definition.c
 *	  Reading all that a table's copy depends on in the publisher's catalog.
 *
 * Where a change that is made and taken back would matter, we read the xmin of
 * the catalog row and not only its contents.  As in source.c, tables are looked
 * up one by one, so the cost does not depend on how many the publisher has.
 */
#include "postgres.h"

#include "catalog/pg_class.h"
#include "catalog/pg_namespace.h"

#include "compat.h"
#include "publisher/db.h"
#include "publisher/definition.h"
#include "publisher/quote.h"
#include "publisher/xids.h"

/* Has a place for parts/key.sql. */
#define IDENTITY_SQL \
	"concat(c.relkind, c.relreplident," \
	" (SELECT translate(indkey::text, ' ', ':') FROM %s k WHERE is_identity))"

#define COLUMNS_SQL \
	"(SELECT string_agg(concat_ws(':', attnum, encode(namesend(attname), 'hex'), xmin, atttypid," \
	" nullif(attgenerated::text, '')), ' ' ORDER BY attnum)" \
	" FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped)"

/*
 * Goes through the types that the columns are made of.  In pg_depend an array, a
 * domain and a range each depend on the type of their contents.
 */
#define TYPES_SQL \
	"(WITH RECURSIVE y(oid) AS (SELECT atttypid FROM pg_attribute" \
	"  WHERE attrelid = c.oid AND attnum > 0 AND atttypid >= 16384" \
	" UNION SELECT part.oid FROM y, LATERAL (SELECT refobjid FROM pg_depend" \
	"  WHERE classid = 'pg_type'::regclass AND objid = y.oid AND refclassid = classid" \
	"  UNION ALL SELECT atttypid FROM pg_attribute WHERE " ATTRIBUTE_OF_Y_SQL ") part(oid))" \
	" SELECT to_hex(sum(hashtext(concat(y.oid, ':', r.xmin)))) FROM y, LATERAL" \
	" (SELECT xmin FROM pg_enum WHERE enumtypid = y.oid" \
	"  UNION ALL SELECT xmin FROM pg_attribute WHERE " ATTRIBUTE_OF_Y_SQL " OFFSET 0) r)"

#define ATTRIBUTE_OF_Y_SQL \
	"attrelid = (SELECT typrelid FROM pg_type WHERE oid = y.oid) AND attnum > 0"

/* What members_sql() comes to for a table that is not partitioned. */
#define ONLY_MEMBER_SQL \
	"SELECT concat_ws(':', c.oid, c.relfilenode, 0, c.reltoastrelid, c.relpersistence), false"

/*
 * Was table l created as a partition, and never detached?  ATTACH PARTITION
 * updates the rows of all its user columns, but not those of its system columns.
 */
#define BORN_A_PARTITION_SQL \
	"EXISTS (SELECT FROM pg_attribute s, pg_attribute u WHERE s.attrelid = l.oid" \
	" AND s.attnum = -1 AND u.attrelid = l.oid AND u.attnum > 0 AND NOT u.attislocal" \
	" AND u.xmin = s.xmin AND u.cmin = s.cmin OFFSET 0)"

/*
 * RENAME and SET SCHEMA update a table's row type, and SET SCHEMA its row in
 * pg_depend.  Neither row is then from the command that made the system columns.
 * The name matters only for the table whose changes are published.  An xid that
 * seems to lie in the future is a very old one.
 */
#define MOVES_SQL \
	"CASE WHEN c.relkind = 'p' OR c.relispartition THEN (SELECT string_agg(r.xmin::text, ' ')" \
	" FROM pg_partition_ancestors(c.oid) a, LATERAL (SELECT xmin, cmin FROM pg_type" \
	"  WHERE oid = c.reltype AND a.relid = c.oid AND c.relkind = 'p'" \
	"  UNION ALL SELECT xmin, cmin FROM pg_depend WHERE classid = c.tableoid AND objid = a.relid" \
	"  AND refclassid = 'pg_namespace'::regclass AND a.relid <> c.oid) r" \
	" WHERE age(r.xmin) > 0 AND NOT EXISTS (SELECT FROM pg_attribute s WHERE s.attrelid = a.relid AND s.attnum = -1" \
	"  AND s.xmin = r.xmin AND s.cmin = r.cmin OFFSET 0)) END"

static char *
oid_array(List *definitions)
{
	StringInfoData sql;

	initStringInfo(&sql);
	foreach_ptr(SyncpoolDefinition, definition, definitions)
		appendStringInfo(&sql, sql.len > 0 ? ",%u" : "%u", definition->oid);
	return psprintf("'{%s}'::oid[]", sql.data);
}

static List *
first_fields(const char *list)
{
	List *oids = NIL;

	for (const char *item = list; item && *item; item = strchr(item + 1, ' '))
		oids = lappend_oid(oids, atooid(item));
	return oids;
}

List *
syncpool_definition_members(const SyncpoolDefinition *definition)
{
	return first_fields(definition->members);
}

List *
syncpool_definition_moves(const SyncpoolDefinition *definition)
{
	return first_fields(definition->moves);
}

/* A condition on table l: is it in an earlier reading, or is there none? */
static char *
is_known(List *definitions)
{
	StringInfoData oids;

	initStringInfo(&oids);
	foreach_ptr(SyncpoolDefinition, definition, definitions)
	{
		const char *item = definition->known_members;

		for (; item; item = strchr(item + 1, ' '))
			appendStringInfo(&oids, ",%u", atooid(item));
	}
	if (oids.len == 0)
		return "true";
	return psprintf("l.oid IN (SELECT unnest('{%s}'::oid[]))", oids.data + 1);
}

/*
 * The columns "members" and "gained_rows".  The stream has all rows of a
 * partition if it, and each new table above it, was created in its place, and
 * it is no foreign table.
 */
static char *
members_sql(List *definitions)
{
	return psprintf(
		"WITH RECURSIVE m AS (SELECT c.oid, c.relkind, c.relfilenode, c.reltoastrelid,"
		"  c.relpersistence, '0'::xid AS joined, true AS streamed"
		" UNION ALL SELECT l.oid, l.relkind, l.relfilenode, l.reltoastrelid, l.relpersistence,"
		"  h.xmin, m.streamed AND (%s OR l.relkind <> 'f' AND " BORN_A_PARTITION_SQL ")"
		"  FROM m, LATERAL (SELECT xmin, inhrelid FROM pg_inherits"
		"   WHERE inhparent = m.oid OFFSET 0) h,"
		"  LATERAL (SELECT oid, relkind, relfilenode, reltoastrelid, relpersistence"
		"   FROM pg_class WHERE oid = h.inhrelid OFFSET 0) l WHERE m.relkind = 'p')"
		" SELECT string_agg(concat_ws(':', oid, relfilenode, joined, reltoastrelid, relpersistence),"
		"  ' ' ORDER BY oid), bool_or(CASE WHEN streamed OR relkind = 'p' THEN false"
		"  ELSE relkind <> 'r' OR pg_relation_size(oid) IS DISTINCT FROM 0 END) FROM m",
		is_known(definitions));
}

/*
 * The rows by which the publications include table c or an ancestor a.  Moving a
 * table to another schema updates its row in pg_depend.
 */
static char *
publications_sql(const SyncpoolConn *conn)
{
	const char *by_schema = "NULL::text";

	if (conn->version >= 150000)
		by_schema = psprintf("(SELECT concat(n.oid, '/', (SELECT xmin FROM pg_depend"
							 "  WHERE classid = %u AND objid = a.oid AND refclassid = %u LIMIT 1))"
							 " FROM pg_publication_namespace n"
							 " WHERE pnnspid = a.relnamespace AND pnpubid = p.oid)",
							 RelationRelationId, NamespaceRelationId);

	return psprintf(
		"(SELECT string_agg(concat(p.oid, ':', p.xmin, ':', by_table, ':', by_schema), ' '"
		"  ORDER BY p.oid, a.oid) || CASE WHEN c.relispartition THEN concat((SELECT string_agg("
		"   (SELECT ' ' || xmin FROM pg_inherits WHERE inhrelid = x.relid LIMIT 1), '')"
		"   FROM pg_partition_ancestors(c.oid) x)) ELSE '' END"
		" FROM (SELECT c.oid, c.relnamespace UNION ALL SELECT x.relid,"
		"  (SELECT relnamespace FROM pg_class WHERE oid = x.relid)"
		"  FROM pg_partition_ancestors(c.oid) x WHERE c.relispartition AND x.relid <> c.oid) a, p,"
		" LATERAL (SELECT (SELECT oid FROM pg_publication_rel"
		"  WHERE prrelid = a.oid AND prpubid = p.oid), %s OFFSET 0) r(by_table, by_schema)"
		" WHERE p.puballtables OR by_table IS NOT NULL OR by_schema IS NOT NULL)",
		by_schema);
}

char *
syncpool_definitions_sql(const SyncpoolConn *conn, List *definitions, List *publications)
{
	List *nspnames = NIL;
	List *relnames = NIL;
	bool all_plain = true;

	foreach_ptr(const SyncpoolDefinition, definition, definitions)
	{
		nspnames = lappend(nspnames, makeString(pstrdup(definition->nspname)));
		relnames = lappend(relnames, makeString(pstrdup(definition->relname)));
		all_plain &= definition->is_plain;
	}

	return psprintf(
		"WITH p AS MATERIALIZED (SELECT oid, xmin, puballtables FROM pg_publication"
		"  WHERE pubname::text = ANY (%s))"
		" SELECT (SELECT oid FROM pg_class WHERE relname = t.relname::name AND relnamespace ="
		"  (SELECT oid FROM pg_namespace WHERE nspname = t.nspname::name)), d.*"
		" FROM unnest(%s, %s, %s) WITH ORDINALITY t(oid, nspname, relname, i) LEFT JOIN LATERAL"
		" (SELECT " IDENTITY_SQL ", %s, " COLUMNS_SQL ", m.*, " MOVES_SQL ", " TYPES_SQL
		", (SELECT xmin::text FROM pg_type WHERE oid = c.reltype)"
		"  FROM pg_class c, LATERAL (%s) m WHERE c.oid = t.oid OFFSET 0) d ON true ORDER BY t.i",
		syncpool_quote_array(publications), oid_array(definitions), syncpool_quote_array(nspnames),
		syncpool_quote_array(relnames), syncpool_key_sql(), publications_sql(conn),
		all_plain ? ONLY_MEMBER_SQL : members_sql(definitions));
}

/* A fingerprint keeps these strings on lines of their own. */
static const char *
read_list(const PGresult *result, int row, int column)
{
	const char *text = PQgetvalue(result, row, column);

	if (text[strspn(text, "0123456789abcdefghijklmnopqrstuvwxyz :/")] != '\0')
		ereport(ERROR, errcode(ERRCODE_PROTOCOL_VIOLATION),
				errmsg("the publisher sent an invalid description of a table"));
	return text;
}

void
syncpool_definitions_read(SyncpoolConn *conn, List *definitions)
{
	PGresult *result = syncpool_conn_expect(conn, "* I TTTTBTTT");

	if (PQntuples(result) != list_length(definitions))
		ereport(ERROR, errcode(ERRCODE_PROTOCOL_VIOLATION),
				errmsg("the publisher described %d tables instead of %d", PQntuples(result),
					   list_length(definitions)));

	for (int row = 0; row < PQntuples(result); row++)
	{
		SyncpoolDefinition *definition = list_nth(definitions, row);

		definition->namesake = (Oid) syncpool_result_int(result, row, 0);
		definition->identity = PQgetisnull(result, row, 1) ? NULL : read_list(result, row, 1);
		definition->publications = read_list(result, row, 2);
		definition->columns = read_list(result, row, 3);
		definition->members = read_list(result, row, 4);
		definition->gained_rows = syncpool_result_bool(result, row, 5);
		definition->moves = read_list(result, row, 6);
		definition->types = read_list(result, row, 7);
		definition->named = read_list(result, row, 8);
	}
}

/*
 * ATTACH PARTITION and ALTER PUBLICATION ... DROP TABLE hold
 * ShareUpdateExclusiveLock and an xid; VACUUM has no xid.  A change of a
 * publication's options holds no lock, but shows in its row's xmax.
 */
char *
syncpool_definitions_open_ddl_sql(List *definitions, List *publications)
{
	return psprintf(
		"WITH locks AS MATERIALIZED (SELECT * FROM pg_lock_status() WHERE granted"
		"  AND (mode = 'ShareUpdateExclusiveLock' AND locktype = 'relation'"
		"   OR mode = 'ExclusiveLock' AND locktype = 'transactionid'))"
		" SELECT r.relid, x.transactionid, x.pid, NULL::int FROM locks x, LATERAL"
		" (SELECT a.relid FROM locks l, LATERAL"
		"   (SELECT l.relation UNION ALL SELECT pg_partition_ancestors(l.relation)::oid) a(relid)"
		"  WHERE l.virtualtransaction = x.virtualtransaction AND a.relid = ANY (%s)"
		"  AND l.database = (SELECT oid FROM pg_database WHERE datname = current_database())"
		"  UNION ALL SELECT NULL FROM pg_publication"
		"  WHERE xmax = x.transactionid AND pubname::text = ANY (%s)) r"
		" WHERE x.locktype = 'transactionid'",
		oid_array(definitions), syncpool_quote_array(publications));
}

char **
syncpool_definitions_open_ddl_read(SyncpoolConn *conn, List *definitions)
{
	PGresult *result = syncpool_conn_expect(conn, "* IiII");
	char **holders = palloc0(list_length(definitions) * sizeof(char *));

	for (int row = 0; row < PQntuples(result); row++)
	{
		foreach_ptr(SyncpoolDefinition, definition, definitions)
		{
			if (PQgetisnull(result, row, 0) ||
				syncpool_result_int(result, row, 0) == definition->oid)
				holders[foreach_current_index(definition)] = syncpool_describe_transaction(result,
																						   row, 1);
		}
	}
	return holders;
}
