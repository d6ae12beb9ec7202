/*
 * source.c
 *	  What the publisher says about the tables that we copy.
 *
 * The queries are in queries/publisher.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "catalog/pg_class.h"

#include "compat.h"
#include "publisher/db.h"
#include "publisher/planning.h"
#include "publisher/quote.h"
#include "publisher/source.h"

/* Sizes only guide the plan.  These limits keep their sums from overflowing. */
#define MOST_RELATIONS 1000000
#define MOST_BYTES (INT64CONST(1) << 46)

#define SIZE_SHAPE "* iiib"

/* The columns of one table, before the column lists are applied. */
typedef struct Columns
{
	int first_row;
	int nrows;
	bool unfiltered;   /* by at least one publication */
	Bitmapset *chosen; /* attribute numbers */
} Columns;

#define source_of(result, row, sources) \
	((SyncpoolSource *) list_nth(sources, syncpool_get_place(result, row, list_length(sources))))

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
	List *oids = NIL;

	foreach_ptr(SyncpoolSource, source, sources)
		oids = lappend_oid(oids, source->oid);
	return syncpool_oid_array(oids);
}

/* The SQL of a query that finds the tables by their names: locate.sql, or sizes.sql. */
static char *
sql_by_names(SyncpoolConn *conn, const char *query, List *sources, bool may_measure)
{
	List *nspnames = NIL;
	List *relnames = NIL;

	foreach_ptr(SyncpoolSource, source, sources)
	{
		nspnames = lappend(nspnames, makeString(source->nspname));
		relnames = lappend(relnames, makeString(source->relname));
	}
	return syncpool_conn_sql(conn, query, "nspnames", syncpool_text_array(nspnames), "relnames",
							 syncpool_text_array(relnames), "located", "false", "may_measure",
							 may_measure ? "true" : "false", NULL);
}

void
syncpool_sources_locate(SyncpoolConn *conn, List *sources)
{
	SyncpoolResult *result;

	if (sources == NIL)
		return;

	foreach_ptr(SyncpoolSource, source, sources)
	{
		source->oid = InvalidOid;
		source->published = true; /* until it is described */
	}

	result = syncpool_conn_query_rows(conn, sql_by_names(conn, "publisher/locate", sources, false),
									  "* iicb");
	for (int row = 0; row < result->count; row++)
	{
		SyncpoolSource *source = source_of(result, row, sources);

		source->oid = (Oid) syncpool_get_int(result, row, "oid");
		source->relkind = syncpool_get(result, row, "relkind")[0];
		source->lockable = syncpool_get_bool(result, row, "lockable");
	}
}

static void
read_sizes(const SyncpoolResult *result, List *sources)
{
	for (int row = 0; row < result->count; row++)
	{
		SyncpoolSource *source = source_of(result, row, sources);
		int64 relations = syncpool_get_int(result, row, "relations");
		int64 bytes = syncpool_get_int(result, row, "bytes");

		source->relations = (int) Min(Max(relations, 1), MOST_RELATIONS);
		source->bytes = Min(Max(bytes, 0), MOST_BYTES);
		source->changed = syncpool_get_bool(result, row, "rewritten");
	}
}

void
syncpool_sources_ask_sizes(SyncpoolConn *conn, List *sources)
{
	/* In a transaction, running out of time would be fatal to it. */
	bool may_measure = PQtransactionStatus(conn->pg) == PQTRANS_IDLE;

	syncpool_conn_send(conn, psprintf("%s%s", may_measure ? "SET LOCAL lock_timeout = 100; " : "",
									  sql_by_names(conn, "publisher/sizes", sources, may_measure)));
}

void
syncpool_sources_take_sizes(SyncpoolConn *conn, List *sources)
{
	PGresult *result = syncpool_conn_finish(conn, SIZE_SHAPE);

	/* A table can get locked after pg_locks was read: then do without. */
	if (syncpool_result_failed(result) && PQtransactionStatus(conn->pg) == PQTRANS_IDLE)
		result = syncpool_conn_try(conn, sql_by_names(conn, "publisher/sizes", sources, false),
								   SIZE_SHAPE);
	if (syncpool_result_failed(result))
		syncpool_result_raise(result, "query failed on the publisher");
	read_sizes(syncpool_result_from(syncpool_publisher_db(conn), result), sources);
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
published_columns(const SyncpoolResult *attributes, const Columns *columns, const char *list,
				  bool with_stored)
{
	Bitmapset *chosen = NULL;
	char *end;

	if (list)
	{
		for (long n; (n = strtol(list, &end, 10)) > 0; list = end)
			chosen = bms_add_member(chosen, attribute_number(n));
		return chosen;
	}

	for (int i = 0; i < columns->nrows; i++)
	{
		int row = columns->first_row + i;
		char generated = syncpool_get(attributes, row, "attgenerated")[0];

		if (generated == '\0' || (with_stored && generated == ATTRIBUTE_GENERATED_STORED))
			chosen = bms_add_member(chosen,
									attribute_number(syncpool_get_int(attributes, row, "attnum")));
	}
	return chosen;
}

static void
read_filters(const SyncpoolResult *result, const SyncpoolResult *attributes, List *sources,
			 Columns *all_columns)
{
	for (int row = 0; row < result->count; row++)
	{
		int place = syncpool_get_place(result, row, list_length(sources));
		SyncpoolSource *source = list_nth(sources, place);
		Columns *columns = &all_columns[place];
		const char *filter = syncpool_get_or_null(result, row, "filter");
		Bitmapset *chosen = published_columns(attributes, columns,
											  syncpool_get_or_null(result, row, "prattrs"),
											  syncpool_get_bool(result, row, "publishes_stored"));

		if (source->published && !bms_equal(chosen, columns->chosen))
			source->columns_conflict = true;
		source->published = true;
		source->partly_published |= syncpool_get_bool(result, row, "partly");
		columns->chosen = chosen;

		columns->unfiltered |= filter == NULL;
		if (columns->unfiltered)
			source->filter = NULL;
		else if (source->filter)
			source->filter = psprintf("%s OR (%s)", source->filter, filter);
		else
			source->filter = psprintf("(%s)", filter);
	}
}

static void
choose_columns(SyncpoolSource *source, const SyncpoolResult *attributes, Columns *columns)
{
	/* Nothing of it is read, but check() can still compare its columns. */
	if (!source->published)
		columns->chosen = published_columns(attributes, columns, NULL, false);

	source->attnames = palloc(columns->nrows * sizeof(char *));
	source->atttypes = palloc(columns->nrows * sizeof(Oid));
	source->attbases = palloc(columns->nrows * sizeof(Oid));
	for (int i = 0; i < columns->nrows; i++)
	{
		int row = columns->first_row + i;

		if (!bms_is_member((int) syncpool_get_int(attributes, row, "attnum"), columns->chosen))
			continue;

		source->has_generated |= syncpool_get(attributes, row, "attgenerated")[0] != '\0';
		source->attnames[source->natts] = syncpool_get(attributes, row, "attname");
		source->atttypes[source->natts] = (Oid) syncpool_get_int(attributes, row, "atttypid");
		source->attbases[source->natts] = (Oid) syncpool_get_int(attributes, row, "base");
		if (syncpool_get_bool(attributes, row, "in_key"))
			source->attkeys = bms_add_member(source->attkeys, source->natts);
		source->natts++;
	}
}

static void
read_access(const SyncpoolResult *result, List *sources)
{
	for (int row = 0; row < result->count; row++)
	{
		SyncpoolSource *source = source_of(result, row, sources);

		source->row_security = syncpool_get_bool(result, row, "row_security");
		source->has_policies = syncpool_get_bool(result, row, "has_policies");
		source->changed |= syncpool_get_bool(result, row, "renamed");
	}
}

static void
read_planning(const SyncpoolResult *result, List *sources)
{
	foreach_ptr(SyncpoolSource, source, sources)
	{
		if (source->relkind == RELKIND_RELATION || source->relkind == RELKIND_PARTITIONED_TABLE)
			source->unsafe_to_plan = NULL;
	}
	for (int row = 0; row < result->count; row++)
		source_of(result, row, sources)->unsafe_to_plan = syncpool_get(result, row, "reason");
}

/* One round trip.  Unless in_full, it leaves out the replica identity and unsafe_to_plan.sql. */
static void
describe(SyncpoolConn *conn, List *sources, List *publications, bool in_full)
{
	char *oids = syncpool_sources_oids(sources);
	Columns *columns = palloc0(list_length(sources) * sizeof(Columns));
	List *names = NIL;
	SyncpoolResult *attributes;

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

	syncpool_conn_send(
		conn,
		psprintf("%s; %s; %s; %s; %s",
				 syncpool_conn_sql(conn, "publisher/sizes", "oids", oids, "located", "true",
								   "may_measure", "true", NULL),
				 in_full ? syncpool_conn_sql(conn, "publisher/unsafe_to_plan", "oids", oids, NULL) :
						   "",
				 syncpool_conn_sql(conn, "publisher/access", "oids", oids, "names",
								   syncpool_text_array(names), NULL),
				 syncpool_conn_sql(conn, "publisher/columns", "oids", oids, "with_key",
								   in_full ? "true" : "false", NULL),
				 syncpool_conn_sql(conn, "publisher/filters", "oids", oids, "publications",
								   syncpool_text_array(publications), NULL)));
	read_sizes(syncpool_conn_expect_rows(conn, SIZE_SHAPE), sources);
	if (in_full)
		read_planning(syncpool_conn_expect_rows(conn, SYNCPOOL_PLANNING_SHAPE), sources);
	read_access(syncpool_conn_expect_rows(conn, "* ibbb"), sources);

	attributes = syncpool_conn_expect_rows(conn, "* iiticbi");
	for (int row = 0; row < attributes->count; row++)
	{
		Columns *own = &columns[syncpool_get_place(attributes, row, list_length(sources))];

		if (own->nrows++ == 0)
			own->first_row = row;
	}
	read_filters(syncpool_conn_expect_rows(conn, "* iTTbb"), attributes, sources, columns);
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
			syncpool_conn_query_rows(conn,
									 syncpool_conn_sql(conn, "publisher/unsafe_to_plan", "oids",
													   syncpool_sources_oids(planned), NULL),
									 SYNCPOOL_PLANNING_SHAPE),
			planned);
}

int
syncpool_source_column(const SyncpoolSource *source, const char *name)
{
	for (int i = 0; i < source->natts; i++)
	{
		if (strcmp(source->attnames[i], name) == 0)
			return i;
	}
	return -1;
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
