/*
 * source.c
 *	  What the publisher says about the tables that we copy.
 *
 * Each query starts from an array of the tables and looks them up one by one
 * (OFFSET 0 keeps the planner from scanning a whole catalog instead), so its
 * cost does not depend on how many tables the publisher has.  The first column
 * of every result is the table's place in the array.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "catalog/pg_class.h"
#include "utils/builtins.h"

#include "compat.h"
#include "publisher/db.h"
#include "publisher/planning.h"
#include "publisher/quote.h"
#include "publisher/source.h"

/* Sizes only guide the plan.  These limits keep their sums from overflowing. */
#define MOST_RELATIONS 1000000
#define MOST_BYTES (INT64CONST(1) << 46)

#define CLASS_COLUMNS \
	"oid, relnamespace, relkind, relreplident, relpages, relispartition, relrowsecurity," \
	" reltoastrelid, relfilenode"

#define SIZE_SHAPE "* iiIb"

/* The columns of one table, before the column lists are applied. */
typedef struct Columns
{
	int first_row;
	int nrows;
	bool unfiltered;   /* by at least one publication */
	Bitmapset *chosen; /* attribute numbers */
} Columns;

static int
place_of(const PGresult *result, int row, List *sources)
{
	int64 place = syncpool_result_int(result, row, 0);

	if (place < 1 || place > list_length(sources))
		ereport(ERROR, errcode(ERRCODE_PROTOCOL_VIOLATION),
				errmsg("the publisher described a table that was not asked for"));
	return (int) place - 1;
}

List *
syncpool_sources_of(List *tables, size_t offset)
{
	List *sources = NIL;

	foreach_ptr(char, table, tables)
		sources = lappend(sources, table + offset);
	return sources;
}

char *
syncpool_sources_oids(List *sources)
{
	StringInfoData sql;

	initStringInfo(&sql);
	appendStringInfoString(&sql, "'{");
	foreach_ptr(SyncpoolSource, source, sources)
		appendStringInfo(&sql, foreach_current_index(source) > 0 ? ",%u" : "%u", source->oid);
	appendStringInfoString(&sql, "}'::oid[]");
	return sql.data;
}

/* A FROM clause with t.i, the place, and c, the pg_class row. */
static char *
from_oids(List *sources)
{
	return psprintf(" FROM unnest(%s) WITH ORDINALITY t(oid, i) CROSS JOIN LATERAL"
					" (SELECT " CLASS_COLUMNS " FROM pg_class WHERE oid = t.oid OFFSET 0) c",
					syncpool_sources_oids(sources));
}

/* Likewise, for those that are found by their names. */
static char *
from_names(List *sources)
{
	List *nspnames = NIL;
	List *relnames = NIL;

	foreach_ptr(SyncpoolSource, source, sources)
	{
		nspnames = lappend(nspnames, makeString(source->nspname));
		relnames = lappend(relnames, makeString(source->relname));
	}
	return psprintf(" FROM unnest(%s, %s) WITH ORDINALITY t(nspname, relname, i) CROSS JOIN LATERAL"
					" (SELECT " CLASS_COLUMNS " FROM pg_class"
					"  WHERE relname = t.relname::name AND relnamespace ="
					"   (SELECT oid FROM pg_namespace WHERE nspname = t.nspname::name) OFFSET 0) c",
					syncpool_quote_array(nspnames), syncpool_quote_array(relnames));
}

void
syncpool_sources_locate(SyncpoolConn *conn, List *sources)
{
	PGresult *result;

	if (sources == NIL)
		return;

	foreach_ptr(SyncpoolSource, source, sources)
	{
		source->oid = InvalidOid;
		source->published = true; /* until it is described */
	}

	result = syncpool_conn_query(conn,
								 psprintf("SELECT t.i, c.oid, c.relkind, c.relkind IN ('r', 'p')"
										  " AND has_table_privilege(c.oid, 'SELECT')"
										  " AND has_schema_privilege(c.relnamespace, 'USAGE') %s",
										  from_names(sources)),
								 "* iicB");
	for (int row = 0; row < PQntuples(result); row++)
	{
		SyncpoolSource *source = list_nth(sources, place_of(result, row, sources));

		source->oid = (Oid) syncpool_result_int(result, row, 1);
		source->relkind = PQgetvalue(result, row, 2)[0];
		source->lockable = syncpool_result_bool(result, row, 3);
	}
}

/*
 * A query for the size of each table with its partitions, and for whether any
 * of them has other storage now than the snapshot shows.  Those that meet the
 * condition are measured, which locks them for a moment.  A TOAST table is not
 * opened unless it is known to hold something.
 */
static char *
size_query(const char *from, const char *measured)
{
	return psprintf("WITH RECURSIVE tree AS ("
					" SELECT t.i, c.oid, c.relkind, c.relpages, c.reltoastrelid, c.relfilenode %s"
					" UNION ALL"
					" SELECT p.i, c.* FROM tree p, LATERAL"
					"  (SELECT oid, relkind, relpages, reltoastrelid, relfilenode"
					"   FROM pg_inherits JOIN pg_class ON oid = inhrelid"
					"   WHERE inhparent = p.oid OFFSET 0) c"
					" WHERE p.relkind = 'p')"
					"SELECT i, count(*), sum(CASE WHEN relkind <> 'r' THEN 0"
					"  WHEN %s THEN pg_relation_size(oid) + CASE"
					"   WHEN toast > 0 OR pg_stat_get_live_tuples(reltoastrelid) > 0"
					"   THEN pg_relation_size(reltoastrelid) ELSE 0 END"
					"  ELSE (relpages + toast) * current_setting('block_size')::int8 END),"
					" bool_or(relkind = 'r' AND"
					"  pg_relation_filenode(oid) IS DISTINCT FROM relfilenode)"
					" FROM tree, LATERAL (SELECT coalesce((SELECT relpages::int8 FROM pg_class"
					"  WHERE oid = tree.reltoastrelid), 0) OFFSET 0) s(toast)"
					" GROUP BY i;",
					from, measured);
}

static void
read_sizes(const PGresult *result, List *sources)
{
	for (int row = 0; row < PQntuples(result); row++)
	{
		SyncpoolSource *source = list_nth(sources, place_of(result, row, sources));

		source->relations = (int) Min(Max(syncpool_result_int(result, row, 1), 1), MOST_RELATIONS);
		source->bytes = Min(Max(syncpool_result_int(result, row, 2), 0), MOST_BYTES);
		source->changed = syncpool_result_bool(result, row, 3);
	}
}

void
syncpool_sources_ask_sizes(SyncpoolConn *conn, List *sources)
{
	char *from = from_names(sources);

	/* In a transaction, running out of time would be fatal to it. */
	if (PQtransactionStatus(conn->pg) != PQTRANS_IDLE)
		syncpool_conn_send(conn, size_query(from, "false"));
	else
		syncpool_conn_send(conn,
						   psprintf("SET LOCAL lock_timeout = 100; %s",
									size_query(from, "relpages = 0 AND oid NOT IN (SELECT relation"
													 " FROM pg_locks WHERE relation IS NOT NULL"
													 " AND mode = 'AccessExclusiveLock')")));
}

void
syncpool_sources_take_sizes(SyncpoolConn *conn, List *sources)
{
	PGresult *result = syncpool_conn_finish(conn, SIZE_SHAPE);

	/* A table can get locked after pg_locks was read: then do without. */
	if (syncpool_result_failed(result) && PQtransactionStatus(conn->pg) == PQTRANS_IDLE)
		result = syncpool_conn_try(conn, size_query(from_names(sources), "false"), SIZE_SHAPE);
	if (syncpool_result_failed(result))
		syncpool_result_raise(result, "query failed on the publisher");
	read_sizes(result, sources);
}

/* Is the table with this pg_class row named in publication p, or its schema? */
static char *
is_member(const SyncpoolConn *conn, const char *class)
{
	char *by_name = psprintf("EXISTS (SELECT FROM pg_publication_rel"
							 "  WHERE prrelid = %s.oid AND prpubid = p.oid OFFSET 0)",
							 class);

	if (!syncpool_conn_has(conn, SYNCPOOL_ROW_FILTERS))
		return by_name;
	return psprintf("(%s OR EXISTS (SELECT FROM pg_publication_namespace"
					"  WHERE pnnspid = %s.relnamespace AND pnpubid = p.oid OFFSET 0))",
					by_name, class);
}

/*
 * A query for the rows that pg_get_publication_tables() would give for these
 * tables.  That function cannot serve: it expands whole publications, goes by the
 * present catalog and not by our snapshot, and from 16 on waits for the lock of
 * every table.
 *
 * A publication lists a partition tree by its topmost member if it
 * publishes via the root, and by its leaves if not.  A column list or row
 * filter counts only where nothing wider in the publication covers the table.
 *
 * An index misses rows if its collation has changed.  So a filter that uses a
 * collation other than "C" is put in a form for which no index is searched.
 */
static void
append_publication_query(StringInfo sql, SyncpoolConn *conn, const char *from, List *publications)
{
	const char *via_root = syncpool_conn_has(conn, SYNCPOOL_PUBLISHED_ROOTS) ? "p.pubviaroot" :
																			   "false";
	char *member = is_member(conn, "c");
	char *ancestor =
		psprintf("(c.relispartition AND EXISTS (SELECT FROM pg_partition_ancestors(c.oid) x,"
				 " LATERAL (SELECT oid, relnamespace FROM pg_class WHERE oid = x.relid OFFSET 0) a"
				 " WHERE a.oid <> c.oid AND %s))",
				 is_member(conn, "a"));
	const char *lists = !syncpool_conn_has(conn, SYNCPOOL_ROW_FILTERS) ?
							"SELECT NULL::int2vector AS prattrs, NULL::pg_node_tree AS prqual" :
							"SELECT prattrs, prqual FROM pg_publication_rel"
							" WHERE prrelid = c.oid AND prpubid = p.oid AND NOT EXISTS"
							"  (SELECT FROM pg_publication_namespace"
							"   WHERE pnnspid = c.relnamespace AND pnpubid = p.oid) OFFSET 0";

	appendStringInfo(
		sql,
		"SELECT t.i, r.prattrs, CASE WHEN r.prqual::text ~ ':inputcollid (?!0 |950 )'"
		"  THEN 'COALESCE(' || pg_get_expr(r.prqual, c.oid) || ', false)'"
		"  ELSE pg_get_expr(r.prqual, c.oid) END, %s,"
		" NOT (p.pubinsert AND p.pubupdate AND p.pubdelete) %s"
		" CROSS JOIN pg_publication p LEFT JOIN LATERAL (%s) r ON true"
		" WHERE pg_relation_is_publishable(c.oid) AND CASE WHEN p.puballtables AND %s THEN NOT c.relispartition"
		"  WHEN p.puballtables THEN c.relkind <> 'p'"
		"  WHEN %s THEN %s AND NOT %s"
		"  ELSE c.relkind <> 'p' AND (%s OR %s) END AND p.pubname::text = ANY (%s);",
		syncpool_conn_has(conn, SYNCPOOL_PUBLISHED_GENERATED) ? "p.pubgencols = 's'" : "false",
		from, lists, via_root, via_root, member, ancestor, member, ancestor,
		syncpool_quote_array(publications));
}

/* A set of these takes memory in proportion to the largest. */
static int
attribute_number(int64 number)
{
	if (number < 1 || number > MaxHeapAttributeNumber)
		ereport(ERROR, errcode(ERRCODE_PROTOCOL_VIOLATION),
				errmsg("the publisher described a column with an invalid number"));
	return (int) number;
}

/* The attribute numbers in a column list, or those that no list stands for. */
static Bitmapset *
published_columns(const PGresult *attributes, const Columns *columns, const char *list,
				  bool with_stored)
{
	Bitmapset *chosen = NULL;
	char *end;

	if (*list != '\0')
	{
		for (long n; (n = strtol(list, &end, 10)) > 0; list = end)
			chosen = bms_add_member(chosen, attribute_number(n));
		return chosen;
	}

	for (int i = 0; i < columns->nrows; i++)
	{
		int row = columns->first_row + i;
		char generated = PQgetvalue(attributes, row, 4)[0];

		if (generated == '\0' || (with_stored && generated == ATTRIBUTE_GENERATED_STORED))
			chosen = bms_add_member(chosen,
									attribute_number(syncpool_result_int(attributes, row, 1)));
	}
	return chosen;
}

static void
read_publications(const PGresult *result, const PGresult *attributes, List *sources,
				  Columns *all_columns)
{
	for (int row = 0; row < PQntuples(result); row++)
	{
		int place = place_of(result, row, sources);
		SyncpoolSource *source = list_nth(sources, place);
		Columns *columns = &all_columns[place];
		const char *filter = PQgetvalue(result, row, 2);
		Bitmapset *chosen = published_columns(attributes, columns, PQgetvalue(result, row, 1),
											  syncpool_result_bool(result, row, 3));

		if (source->published && !bms_equal(chosen, columns->chosen))
			source->columns_conflict = true;
		source->published = true;
		source->partly_published |= syncpool_result_bool(result, row, 4);
		columns->chosen = chosen;

		columns->unfiltered |= PQgetisnull(result, row, 2);
		if (columns->unfiltered)
			source->filter = NULL;
		else if (source->filter)
			source->filter = psprintf("%s OR (%s)", source->filter, filter);
		else
			source->filter = psprintf("(%s)", filter);
	}
}

static void
choose_columns(SyncpoolSource *source, const PGresult *attributes, Columns *columns)
{
	/* Nothing of it is read, but check() can still compare its columns. */
	if (!source->published)
		columns->chosen = published_columns(attributes, columns, "", false);

	source->attnames = palloc(columns->nrows * sizeof(char *));
	source->atttypes = palloc(columns->nrows * sizeof(Oid));
	source->attbases = palloc(columns->nrows * sizeof(Oid));
	for (int i = 0; i < columns->nrows; i++)
	{
		int row = columns->first_row + i;
		bool generated = PQgetvalue(attributes, row, 4)[0] != '\0';

		if (!bms_is_member((int) syncpool_result_int(attributes, row, 1), columns->chosen))
			continue;

		source->has_generated |= generated;
		source->attnames[source->natts] = pstrdup(PQgetvalue(attributes, row, 2));
		source->atttypes[source->natts] = (Oid) syncpool_result_int(attributes, row, 3);
		source->attbases[source->natts] = (Oid) syncpool_result_int(attributes, row, 6);
		if (syncpool_result_bool(attributes, row, 5))
			source->attkeys = bms_add_member(source->attkeys, source->natts);
		source->natts++;
	}
}

static void
read_classes(const PGresult *result, List *sources)
{
	for (int row = 0; row < PQntuples(result); row++)
	{
		SyncpoolSource *source = list_nth(sources, place_of(result, row, sources));

		source->row_security = syncpool_result_bool(result, row, 1);
		source->changed |= !syncpool_result_bool(result, row, 2);
		source->has_policies = syncpool_result_bool(result, row, 3);
	}
}

static void
read_planning(const PGresult *result, List *sources)
{
	foreach_ptr(SyncpoolSource, source, sources)
	{
		if (source->relkind == RELKIND_RELATION || source->relkind == RELKIND_PARTITIONED_TABLE)
			source->unsafe_to_plan = NULL;
	}
	for (int row = 0; row < PQntuples(result); row++)
	{
		SyncpoolSource *source = list_nth(sources, place_of(result, row, sources));

		source->unsafe_to_plan = pstrdup(PQgetvalue(result, row, 1));
	}
}

static void
describe(SyncpoolConn *conn, List *sources, List *publications, bool in_full)
{
	char *from = from_oids(sources);
	Columns *columns = palloc0(list_length(sources) * sizeof(Columns));
	List *names = NIL;
	StringInfoData sql;
	PGresult *attributes;

	foreach_ptr(SyncpoolSource, source, sources)
	{
		source->changed = true; /* unless it is found */
		source->published = source->columns_conflict = source->has_generated = false;
		source->partly_published = false;
		source->natts = 0;
		source->attkeys = NULL;
		source->filter = NULL;
		source->unsafe_to_plan = in_full ? "it is not a table" : "it has not been examined";
		names = lappend(names,
						makeString(syncpool_quote_qualified(source->nspname, source->relname)));
	}

	initStringInfo(&sql);
	appendStringInfoString(&sql, size_query(from, "true"));
	if (in_full)
		appendStringInfoString(&sql, syncpool_planning_query(conn, syncpool_sources_oids(sources)));

	/* to_regclass() goes by the present catalog, not by the snapshot. */
	appendStringInfo(&sql,
					 "SELECT t.i, row_security_active(c.oid), CASE WHEN"
					 " has_schema_privilege(c.relnamespace, 'USAGE')"
					 " THEN c.oid = to_regclass((%s)[t.i]) ELSE true END, c.relrowsecurity %s;",
					 syncpool_quote_array(names), from);

	appendStringInfo(&sql,
					 "SELECT t.i, a.attnum, a.attname, a.atttypid, a.attgenerated,"
					 " a.attnum = ANY (k.indkey), CASE WHEN a.atttypid < 16384 THEN a.atttypid ELSE"
					 " (SELECT CASE typtype WHEN 'e' THEN 'anyenum'::regtype::oid"
					 "  WHEN 'd' THEN typbasetype ELSE oid END FROM pg_type WHERE oid = a.atttypid)"
					 " END %s LEFT JOIN LATERAL %s k ON is_identity CROSS JOIN LATERAL"
					 " (SELECT attnum, attname, atttypid, attgenerated FROM pg_attribute"
					 "  WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped OFFSET 0) a"
					 " ORDER BY 1, 2;",
					 from,
					 in_full ? syncpool_key_sql() :
							   "(SELECT NULL::int2vector AS indkey, true AS is_identity)");
	append_publication_query(&sql, conn, from, publications);

	syncpool_conn_send(conn, sql.data);
	read_sizes(syncpool_conn_expect(conn, SIZE_SHAPE), sources);
	if (in_full)
		read_planning(syncpool_conn_expect(conn, SYNCPOOL_PLANNING_SHAPE), sources);
	read_classes(syncpool_conn_expect(conn, "* iBBb"), sources);

	attributes = syncpool_conn_expect(conn, "* iiticBI");
	for (int row = 0; row < PQntuples(attributes); row++)
	{
		Columns *own = &columns[place_of(attributes, row, sources)];

		if (own->nrows++ == 0)
			own->first_row = row;
	}
	read_publications(syncpool_conn_expect(conn, "* iTTbb"), attributes, sources, columns);
	(void) syncpool_conn_finish(conn, NULL);

	foreach_ptr(SyncpoolSource, source, sources)
		choose_columns(source, attributes, &columns[foreach_current_index(source)]);
}

void
syncpool_sources_describe(SyncpoolConn *conn, List *sources, List *publications)
{
	describe(conn, sources, publications, true);
}

void
syncpool_sources_describe_small(SyncpoolConn *conn, List *sources, List *publications)
{
	List *planned = NIL;

	describe(conn, sources, publications, false);
	foreach_ptr(SyncpoolSource, source, sources)
	{
		if (!syncpool_source_is_plain(source))
			planned = lappend(planned, source);
	}
	if (planned != NIL)
		read_planning(
			syncpool_conn_query(conn, syncpool_planning_query(conn, syncpool_sources_oids(planned)),
								SYNCPOOL_PLANNING_SHAPE),
			planned);
}

bool
syncpool_source_is_plain(const SyncpoolSource *source)
{
	return source->relkind == RELKIND_RELATION && source->natts > 0 && source->filter == NULL &&
		   !source->has_generated && !source->row_security;
}

char *
syncpool_source_from(const SyncpoolSource *source)
{
	return psprintf("%s%s", source->relkind == RELKIND_RELATION ? "ONLY " : "",
					syncpool_quote_qualified(source->nspname, source->relname));
}

void
syncpool_source_check(const SyncpoolSource *source)
{
	if (!OidIsValid(source->oid))
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_OBJECT),
				errmsg("table \"%s.%s\" not found on publisher", source->nspname, source->relname),
				errhint("Create it there, or run ALTER SUBSCRIPTION ... REFRESH PUBLICATION."));
	if (!source->published)
		ereport(
			ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			errmsg("table \"%s.%s\" is not in the subscription's publications", source->nspname,
				   source->relname),
			errhint(
				"Add it to one on the publisher, or run ALTER SUBSCRIPTION ... REFRESH PUBLICATION."));
	if (source->columns_conflict)
		ereport(
			ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
			errmsg(
				"cannot use different column lists for table \"%s.%s\" in different publications",
				source->nspname, source->relname));
}
