/*
 * tables.c
 *	  Which tables the stream can carry.
 */
#include "postgres_fe.h"

#include "tables.h"

#define INDEX_NAME QUOTED("x.relname")
#define HAS_GENERATED_KEY \
	"EXISTS (SELECT FROM pg_attribute WHERE attrelid = c.oid AND attgenerated <> ''" \
	" AND attnum = ANY ((indkey::int2[])[0:indnkeyatts - 1]))"

/*
 * The types that have no equality, and those that contain one.  The apply worker
 * cannot find a row of a table without a key if it has such a column.
 */
#define INCOMPARABLE_TYPES \
	"WITH RECURSIVE keyless AS MATERIALIZED (SELECT oid FROM pg_class c WHERE relkind = 'r'" \
	"  AND oid >= 16384 AND NOT EXISTS (SELECT FROM pg_index WHERE indrelid = c.oid" \
	"   AND (indisprimary OR indisreplident) AND indimmediate))," \
	" parts (relid, type) AS (" \
	"  SELECT attrelid, atttypid FROM keyless JOIN pg_attribute ON attrelid = keyless.oid" \
	"  WHERE attnum > 0 AND NOT attisdropped AND attgenerated = ''" \
	"  UNION SELECT relid, part FROM parts JOIN pg_type t ON t.oid = type, LATERAL (" \
	"   SELECT typbasetype WHERE typtype = 'd'" \
	"   UNION ALL SELECT typelem WHERE typsubscript = 'array_subscript_handler'::regproc" \
	"   UNION ALL SELECT atttypid FROM pg_attribute" \
	"   WHERE attrelid = typrelid AND attnum > 0 AND NOT attisdropped) p (part))," \
	" comparable AS MATERIALIZED (SELECT unnest(opcintype || ARRAY(SELECT castsource FROM pg_cast" \
	"   WHERE casttarget = opcintype AND castmethod = 'b' AND castcontext = 'i'))" \
	"  FROM pg_opclass JOIN pg_am m ON m.oid = opcmethod" \
	"  WHERE opcdefault AND amname IN ('btree', 'hash'))," \
	" incomparable AS MATERIALIZED (SELECT relid, min(format_type(type, NULL)) AS type" \
	"  FROM parts JOIN pg_type t ON t.oid = type WHERE typtype = 'b'" \
	"  AND typsubscript <> 'array_subscript_handler'::regproc" \
	"  AND type NOT IN (TABLE comparable) GROUP BY 1) "

/*
 * Lists the tables whose rows have to move.  Like pg_dump, it leaves out an
 * extension's tables unless they are registered as holding configuration.
 */
Tables *
tables_list(Server *server)
{
	Tables *tables = pg_malloc0(sizeof(Tables));

	/* "key" is the index by which the apply worker would look for rows. */
	PGresult *result = query(
		server,
		INCOMPARABLE_TYPES
		"SELECT (" RELATION_NAME ") COLLATE \"C\", c.oid, " RELATION_LABEL ","
		" CASE WHEN relpersistence = 'u' THEN 'it is unlogged'"
		"  WHEN config.condition IS NOT NULL THEN 'it belongs to an extension'"
		"  WHEN key.generated THEN 'its key has a generated column'"
		"  WHEN key.name IS NULL AND incomparable.type IS NOT NULL"
		"   THEN format('it has no key, and type %%s has no equality', incomparable.type)"
		"  WHEN (key.name IS NULL OR relreplident = 'f') AND %s AND EXISTS (SELECT"
		"   FROM pg_attribute WHERE attrelid = c.oid AND attgenerated <> '' AND NOT attisdropped)"
		"   THEN 'it has a generated column, and whole rows as its replica identity' END,"
		" CASE WHEN relreplident = 'f' OR key.in_use THEN NULL"
		"  ELSE 'FULL' END,"
		" relreplident, coalesce(config.condition, ''),"
		" c.oid IN (SELECT prrelid FROM pg_publication_rel JOIN pg_publication p"
		"  ON p.oid = prpubid WHERE pubname = %s)"
		" FROM " USER_RELATIONS " LEFT JOIN incomparable ON incomparable.relid = c.oid"
		" LEFT JOIN (SELECT u.* FROM pg_extension, unnest(extconfig, extcondition)"
		"  u (relid, condition)) config ON config.relid = c.oid"
		" LEFT JOIN LATERAL (SELECT " INDEX_NAME " AS name, generated,"
		"   indisreplident OR indisprimary AND c.relreplident = 'd' AS in_use"
		"  FROM pg_index i JOIN pg_class x ON x.oid = indexrelid,"
		"   LATERAL (SELECT " HAS_GENERATED_KEY ") g (generated)"
		"  WHERE indrelid = c.oid AND indisunique AND indimmediate AND indisvalid"
		"  AND (indisreplident OR indisprimary)"
		"  ORDER BY indisreplident DESC, indisprimary DESC, indnkeyatts, x.relname LIMIT 1) key"
		"  ON true"
		" WHERE c.relkind = 'r' AND (config.condition IS NOT NULL OR NOT " IN_EXTENSION ")"
		" ORDER BY 1",
		server->db.version >= 180000 ? "true" : "false", literal(server->publication));

	tables->count = PQntuples(result);
	tables->items = pg_malloc0(tables->count * sizeof(Table));
	for (int row = 0; row < tables->count; row++)
		tables->items[row] = (Table){.name = field(result, row, 0),
									 .oid = atooid(PQgetvalue(result, row, 1)),
									 .label = field(result, row, 2),
									 .obstacle = field(result, row, 3),
									 .identity = field(result, row, 4),
									 .identity_now = PQgetvalue(result, row, 5)[0],
									 .condition = field(result, row, 6),
									 .published = is_true(result, row, 7)};
	PQclear(result);
	return tables;
}

static int
compare_name(const void *name, const void *table)
{
	return strcmp(name, ((const Table *) table)->name);
}

Table *
tables_find(const Tables *tables, const char *name)
{
	return bsearch(name, tables->items, tables->count, sizeof(Table), compare_name);
}

/* Lists only the tables that have a namesake among the others. */
Tables *
tables_shared(Server *server, const Tables *others)
{
	Tables *tables = tables_list(server);
	int kept = 0;

	for (int i = 0; i < tables->count; i++)
	{
		if (tables_find(others, tables->items[i].name))
			tables->items[kept++] = tables->items[i];
	}
	tables->count = kept;
	return tables;
}

/* Whether the table's publications keep the application from deleting its rows. */
bool
table_refuses_changes(Server *server, const char *table)
{
	PGresult *result = attempt(server, "EXPLAIN DELETE FROM ONLY %s", table);
	const char *sqlstate = PQresultErrorField(result, PG_DIAG_SQLSTATE);
	bool refuses = sqlstate && (strcmp(sqlstate, "55000") == 0 || strcmp(sqlstate, "42P10") == 0);

	PQclear(result);
	return refuses;
}

static PGresult *
list_columns(Server *server)
{
	return query(server,
				 "SELECT (" RELATION_NAME ") COLLATE \"C\", " RELATION_LABEL ", relkind = 'S',"
				 " ARRAY(SELECT attname FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0"
				 "  AND NOT attisdropped AND relkind <> 'S' ORDER BY 1),"
				 " relkind <> 'p' AND (NOT " IN_EXTENSION
				 "  OR c.oid IN (SELECT unnest(extconfig) FROM pg_extension))"
				 " FROM " USER_RELATIONS " WHERE relkind IN ('r', 'p', 'S') ORDER BY 1");
}

/* Reports the tables, columns and sequences whose contents would have nowhere to go. */
void
tables_check_counterparts(Server *from, Server *to, SyncpoolFindings *findings)
{
	const char *hint = psprintf("Create it on the %s, as a superuser after SET "
								"default_transaction_read_only = off.",
								to->db.label);
	PGresult *ours = list_columns(from);
	PGresult *theirs = list_columns(to);

	for (int row = 0; row < PQntuples(ours); row++)
	{
		const char *label = PQgetvalue(ours, row, 1);
		int other = find_row(theirs, PQgetvalue(ours, row, 0));

		if (!is_true(ours, row, 4))
			continue;
		if (other < 0 || is_true(ours, row, 2) != is_true(theirs, other, 2))
			add_finding(findings, true, hint, "%s \"%s\" does not exist on the %s",
						is_true(ours, row, 2) ? "sequence" : "table", label, to->db.label);
		else if (strcmp(PQgetvalue(ours, row, 3), PQgetvalue(theirs, other, 3)) != 0)
			add_findings(findings, true, hint,
						 query(to,
							   "SELECT format('column \"%%s\" of table \"%%s\" does not exist on"
							   " the %s', name, %s) FROM unnest(%s::text[]) name"
							   " WHERE name <> ALL (%s::text[])",
							   to->db.label, literal(label), literal(PQgetvalue(ours, row, 3)),
							   literal(PQgetvalue(theirs, other, 3))));
	}
	PQclear(ours);
	PQclear(theirs);
}
