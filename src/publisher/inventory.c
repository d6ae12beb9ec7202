/*
 * inventory.c
 *	  All of the publisher's tables, and how a subscription's publications
 *	  cover each.
 *
 * pg_get_publication_tables() would wait for every locked table, and says
 * nothing of the tables that are left out.  So the catalogs are fetched as they
 * are, and its rules are applied here.
 */
#include "postgres.h"

#include "catalog/namespace.h"
#include "catalog/pg_class.h"
#include "utils/lsyscache.h"

#include "compat.h"
#include "publisher/inventory.h"
#include "publisher/quote.h"

#define TABLES_SQL \
	"SELECT c.oid, n.oid, nspname, relname, relkind, relpersistence = 'u', relispopulated," \
	" " SYNCPOOL_IS_OUR_SCHEMA( \
		"nspname") " OR (c.oid IN (SELECT objid FROM pg_depend" \
				   "   WHERE classid = 'pg_class'::regclass AND deptype = 'e')" \
				   "  AND c.oid NOT IN (SELECT unnest(extconfig) FROM pg_extension))," \
				   " relreplident, c.oid IN (SELECT indrelid FROM pg_index WHERE indisprimary AND indimmediate)," \
				   " CASE WHEN relispartition THEN (SELECT inhparent FROM pg_inherits WHERE inhrelid = c.oid) END" \
				   " FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace" \
				   " WHERE relkind IN ('r', 'p', 'm') AND relpersistence <> 't' AND c.oid >= 16384" \
				   " ORDER BY nspname, relname;"

/* The columns of replica identity indexes (k), and generated ones (s, v). */
#define COLUMNS_SQL \
	"SELECT indrelid, 'k'::\"char\", (SELECT attname FROM pg_attribute" \
	"  WHERE attrelid = indrelid AND attnum = k)" \
	" FROM (SELECT indrelid, unnest(indkey[0 : indnkeyatts - 1]) k FROM pg_index" \
	"  WHERE indrelid >= 16384 AND indisvalid AND indimmediate AND (indisprimary OR indisreplident)" \
	"  AND CASE (SELECT relreplident FROM pg_class WHERE oid = indrelid AND relkind <> 't')" \
	"   WHEN 'd' THEN indisprimary WHEN 'i' THEN indisreplident END) i" \
	" UNION ALL SELECT attrelid, attgenerated, attname FROM pg_attribute" \
	" WHERE attgenerated <> '' AND NOT attisdropped;"

/* The columns in column lists (l) and row filters (f).  Deparsing a filter would lock its table. */
#define LISTED_COLUMNS_SQL \
	"SELECT prpubid, prrelid, kind, attname FROM pg_publication_rel, LATERAL" \
	" (SELECT 'l'::\"char\", unnest(prattrs::int2[]) UNION" \
	"  SELECT 'f', m[1]::int2 FROM regexp_matches(prqual::text, ':varattno ([0-9]+)', 'g') m)" \
	"  c(kind, number), LATERAL" \
	" (SELECT attname FROM pg_attribute WHERE attrelid = prrelid AND attnum = number OFFSET 0) a" \
	" WHERE prattrs IS NOT NULL OR prqual IS NOT NULL;"

typedef struct OidEntry
{
	Oid oid;
	SyncpoolRemoteTable *table;
} OidEntry;

typedef struct NameEntry
{
	NameData names[2];
	SyncpoolRemoteTable *table;
} NameEntry;

static HTAB *
create_index(Size keysize, Size entrysize)
{
	HASHCTL control = {.keysize = keysize, .entrysize = entrysize, .hcxt = CurrentMemoryContext};

	return hash_create("syncpool inventory", 256, &control, HASH_ELEM | HASH_BLOBS | HASH_CONTEXT);
}

static NameEntry *
search_name(HTAB *index, const char *nspname, const char *relname, HASHACTION action)
{
	NameData names[2] = {0};

	strlcpy(NameStr(names[0]), nspname, NAMEDATALEN);
	strlcpy(NameStr(names[1]), relname, NAMEDATALEN);
	return hash_search(index, names, action, NULL);
}

SyncpoolRemoteTable *
syncpool_inventory_get(const SyncpoolInventory *inventory, Oid oid)
{
	const OidEntry *entry = hash_search(inventory->by_oid, &oid, HASH_FIND, NULL);

	return entry ? entry->table : NULL;
}

SyncpoolRemoteTable *
syncpool_inventory_find(const SyncpoolInventory *inventory, const char *nspname,
						const char *relname)
{
	const NameEntry *entry = search_name(inventory->by_name, nspname, relname, HASH_FIND);

	return entry ? entry->table : NULL;
}

Oid
syncpool_remote_counterpart(const SyncpoolRemoteTable *table)
{
	return get_relname_relid(table->relname, get_namespace_oid(table->nspname, true));
}

static SyncpoolRemoteTable *
table_in(const SyncpoolInventory *inventory, const PGresult *result, int row, int column)
{
	return syncpool_inventory_get(inventory, (Oid) syncpool_result_int(result, row, column));
}

static void
read_tables(SyncpoolInventory *inventory, const PGresult *result)
{
	for (int row = 0; row < PQntuples(result); row++)
	{
		SyncpoolRemoteTable *table = palloc0(sizeof(SyncpoolRemoteTable));

		table->oid = (Oid) syncpool_result_int(result, row, 0);
		table->schema = (Oid) syncpool_result_int(result, row, 1);
		table->nspname = PQgetvalue(result, row, 2);
		table->relname = PQgetvalue(result, row, 3);
		table->relkind = PQgetvalue(result, row, 4)[0];
		table->unlogged = syncpool_result_bool(result, row, 5);
		table->populated = syncpool_result_bool(result, row, 6);
		table->internal = syncpool_result_bool(result, row, 7);
		table->replident = PQgetvalue(result, row, 8)[0];
		table->has_primary_key = syncpool_result_bool(result, row, 9);

		inventory->tables = lappend(inventory->tables, table);
		((OidEntry *) hash_search(inventory->by_oid, &table->oid, HASH_ENTER, NULL))->table = table;
		search_name(inventory->by_name, table->nspname, table->relname, HASH_ENTER)->table = table;
	}

	for (int row = 0; row < PQntuples(result); row++)
	{
		SyncpoolRemoteTable *table = list_nth(inventory->tables, row);

		table->parent = table_in(inventory, result, row, 10);
		for (const SyncpoolRemoteTable *above = table->parent; above; above = above->parent)
		{
			if (above == table)
				ereport(ERROR, errcode(ERRCODE_PROTOCOL_VIOLATION),
						errmsg("the publisher described a table as a partition of itself"));
		}
	}
}

static void
read_columns(SyncpoolInventory *inventory, const PGresult *result)
{
	for (int row = 0; row < PQntuples(result); row++)
	{
		SyncpoolRemoteTable *table = table_in(inventory, result, row, 0);
		char kind = PQgetvalue(result, row, 1)[0];
		List **list;

		if (!table)
			continue;
		list = kind == 'k' ? &table->key : kind == 's' ? &table->stored : &table->virtual;
		*list = lappend(*list, makeString(PQgetvalue(result, row, 2)));
	}
}

static void
read_publications(SyncpoolInventory *inventory, const PGresult *result)
{
	for (int row = 0; row < PQntuples(result); row++)
	{
		SyncpoolPublication *publication = palloc0(sizeof(SyncpoolPublication));

		publication->oid = (Oid) syncpool_result_int(result, row, 0);
		publication->name = PQgetvalue(result, row, 1);
		publication->actions = (int) syncpool_result_int(result, row, 2);
		publication->all_tables = syncpool_result_bool(result, row, 3);
		publication->via_root = syncpool_result_bool(result, row, 4);
		publication->stored_columns = syncpool_result_bool(result, row, 5);
		inventory->publications = lappend(inventory->publications, publication);
	}
}

/* The one whose OID is in the row's first column; NULL if it is not the subscription's. */
static SyncpoolPublication *
publication_in(const SyncpoolInventory *inventory, const PGresult *result, int row)
{
	Oid oid = (Oid) syncpool_result_int(result, row, 0);
	ListCell *cell;

	foreach(cell, inventory->publications)
	{
		if (((SyncpoolPublication *) lfirst(cell))->oid == oid)
			return lfirst(cell);
	}
	return NULL;
}

static SyncpoolListing *
listing_in(const SyncpoolRemoteTable *table, const SyncpoolPublication *publication)
{
	ListCell *cell;

	foreach(cell, table->named)
	{
		if (((SyncpoolListing *) lfirst(cell))->publication == publication)
			return lfirst(cell);
	}
	return NULL;
}

static void
read_listings(SyncpoolInventory *inventory, const PGresult *result)
{
	for (int row = 0; row < PQntuples(result); row++)
	{
		const SyncpoolPublication *publication = publication_in(inventory, result, row);
		SyncpoolRemoteTable *table = table_in(inventory, result, row, 1);
		SyncpoolListing *listing;

		if (!publication || !table)
			continue;
		listing = palloc0(sizeof(SyncpoolListing));
		listing->publication = publication;
		listing->filtered = syncpool_result_bool(result, row, 2);
		listing->omits_columns = syncpool_result_bool(result, row, 3);
		table->named = lappend(table->named, listing);
	}
}

static void
read_listed_columns(SyncpoolInventory *inventory, const PGresult *result)
{
	for (int row = 0; row < PQntuples(result); row++)
	{
		const SyncpoolRemoteTable *table = table_in(inventory, result, row, 1);
		SyncpoolListing *listing = table ?
									   listing_in(table, publication_in(inventory, result, row)) :
									   NULL;
		List **list;

		if (!listing)
			continue;
		list = PQgetvalue(result, row, 2)[0] == 'l' ? &listing->columns : &listing->filter_columns;
		*list = lappend(*list, makeString(PQgetvalue(result, row, 3)));
	}
}

static void
read_schemas(SyncpoolInventory *inventory, const PGresult *result)
{
	for (int row = 0; row < PQntuples(result); row++)
	{
		SyncpoolPublication *publication = publication_in(inventory, result, row);

		if (publication)
			publication->schemas = lappend_oid(publication->schemas,
											   (Oid) syncpool_result_int(result, row, 1));
	}
}

static bool
is_wholly_covered(const SyncpoolRemoteTable *table, const SyncpoolPublication *publication)
{
	return publication->all_tables || list_member_oid(publication->schemas, table->schema);
}

static bool
is_below(const SyncpoolRemoteTable *table, const SyncpoolRemoteTable *ancestor)
{
	while (table && table->parent != ancestor)
		table = table->parent;
	return table != NULL;
}

/*
 * A publication covers a table through the table itself or any ancestor.  One
 * that publishes via the root sends it as the topmost of those.  A column list
 * or row filter counts only on the table that it is sent as, and only if nothing
 * wider in the publication covers that.
 */
static void
apply_publication(SyncpoolRemoteTable *table, const SyncpoolPublication *publication)
{
	SyncpoolRemoteTable *top = NULL;
	SyncpoolRemoteTable *sent_as;
	SyncpoolListing *listing;

	for (SyncpoolRemoteTable *above = table; above; above = above->parent)
	{
		if (is_wholly_covered(above, publication) || listing_in(above, publication))
			top = above;
	}
	if (!top || table->relkind == RELKIND_MATVIEW)
		return;
	table->in_scope = true;
	if (table->unlogged)
		return;

	sent_as = publication->via_root ? top : table;
	listing = is_wholly_covered(sent_as, publication) ? NULL : listing_in(sent_as, publication);
	if (!listing)
	{
		listing = palloc0(sizeof(SyncpoolListing));
		listing->publication = publication;
	}
	table->listings = lappend(table->listings, listing);
	table->actions |= publication->actions;

	if ((publication->via_root || table->relkind == RELKIND_RELATION) &&
		(!table->sent_as || is_below(table->sent_as, sent_as)))
		table->sent_as = sent_as;
}

static void
apply_publications(SyncpoolInventory *inventory)
{
	ListCell *cell;

	foreach(cell, inventory->tables)
	{
		SyncpoolRemoteTable *table = lfirst(cell);
		ListCell *publication;

		foreach(publication, inventory->publications)
			apply_publication(table, lfirst(publication));
		if (table->sent_as && table->relkind == RELKIND_RELATION)
			table->sent_as->leaves = lappend(table->sent_as->leaves, table);
	}
}

SyncpoolInventory *
syncpool_inventory_take(SyncpoolConn *conn, List *publications)
{
	SyncpoolInventory *inventory = palloc0(sizeof(SyncpoolInventory));
	bool has_lists = conn->version >= 150000;

	inventory->by_oid = create_index(sizeof(Oid), sizeof(OidEntry));
	inventory->by_name = create_index(2 * sizeof(NameData), sizeof(NameEntry));

	syncpool_conn_send(
		conn,
		psprintf("BEGIN ISOLATION LEVEL REPEATABLE READ;" TABLES_SQL COLUMNS_SQL
				 "SELECT oid, pubname, pubinsert::int + 2 * pubupdate::int + 4 * pubdelete::int"
				 " + 8 * pubtruncate::int, puballtables, pubviaroot, %s"
				 " FROM pg_publication WHERE pubname::text = ANY (%s) ORDER BY pubname; %s COMMIT",
				 conn->version >= 180000 ? "pubgencols = 's'" : "false",
				 syncpool_quote_array(publications),
				 !has_lists ? "SELECT prpubid, prrelid, false, false FROM pg_publication_rel;" :
							  "SELECT prpubid, prrelid, prqual IS NOT NULL, prattrs IS NOT NULL"
							  " AND EXISTS (SELECT FROM pg_attribute WHERE attrelid = prrelid"
							  "  AND attnum > 0 AND NOT attisdropped AND attgenerated = ''"
							  "  AND attnum <> ALL (prattrs::int2[]) OFFSET 0)"
							  " FROM pg_publication_rel;" LISTED_COLUMNS_SQL
							  "SELECT pnpubid, pnnspid FROM pg_publication_namespace;"));

	read_tables(inventory, syncpool_conn_expect(conn, "* iittcbbbcbI"));
	read_columns(inventory, syncpool_conn_expect(conn, "* ict"));
	read_publications(inventory, syncpool_conn_expect(conn, "* itibbb"));
	read_listings(inventory, syncpool_conn_expect(conn, "* iibb"));
	if (has_lists)
	{
		read_listed_columns(inventory, syncpool_conn_expect(conn, "* iict"));
		read_schemas(inventory, syncpool_conn_expect(conn, "* ii"));
	}
	(void) syncpool_conn_finish(conn, NULL);

	apply_publications(inventory);
	return inventory;
}
