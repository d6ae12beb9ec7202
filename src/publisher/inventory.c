/*
 * inventory.c
 *	  All of the publisher's tables, and how a subscription's publications
 *	  cover each.
 */
#include "postgres.h"

#include "catalog/namespace.h"
#include "catalog/pg_class.h"
#include "utils/lsyscache.h"

#include "base/system.h"
#include "common/tokens.h"
#include "compat.h"
#include "publisher/db.h"
#include "publisher/inventory.h"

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

static void
read_tables(SyncpoolInventory *inventory, const SyncpoolResult *result)
{
	for (int row = 0; row < result->count; row++)
	{
		SyncpoolRemoteTable *table = palloc0(sizeof(SyncpoolRemoteTable));
		SyncpoolTokens *key = syncpool_tokenize(syncpool_get(result, row, "key"));

		table->oid = (Oid) syncpool_get_int(result, row, "oid");
		table->nspname = syncpool_get(result, row, "nspname");
		table->relname = syncpool_get(result, row, "relname");
		table->relkind = syncpool_get(result, row, "relkind")[0];
		table->unlogged = syncpool_get_bool(result, row, "unlogged");
		table->populated = syncpool_get_bool(result, row, "relispopulated");
		table->internal = syncpool_get_bool(result, row, "internal");
		table->replident = syncpool_get(result, row, "relreplident")[0];
		table->has_key = syncpool_get_bool(result, row, "has_key");
		for (int i = 0; i < key->count; i++)
			table->key = lappend(table->key, makeString(key->items[i].text));

		inventory->tables = lappend(inventory->tables, table);
		((OidEntry *) hash_search(inventory->by_oid, &table->oid, HASH_ENTER, NULL))->table = table;
		search_name(inventory->by_name, table->nspname, table->relname, HASH_ENTER)->table = table;
	}
}

static void
read_listing(SyncpoolInventory *inventory, const SyncpoolResult *result, int row)
{
	SyncpoolRemoteTable *table =
		syncpool_inventory_get(inventory, (Oid) syncpool_get_int(result, row, "relid"));
	const char *sent_as = syncpool_get_or_null(result, row, "sent_as");
	int64 height = syncpool_get_int(result, row, "height");
	SyncpoolListing *listing = palloc(sizeof(SyncpoolListing));

	if (table)
		table->in_scope = true;
	if (!table || table->unlogged)
		return;

	*listing = (SyncpoolListing){syncpool_get(result, row, "pubname"),
								 (int) syncpool_get_int(result, row, "actions"),
								 syncpool_get_bool(result, row, "filtered"),
								 syncpool_get_bool(result, row, "omits_columns"),
								 syncpool_get_or_null(result, row, "filter_column_outside_key"),
								 syncpool_get_bool(result, row, "list_lacks_key"),
								 syncpool_get_or_null(result, row, "unpublished_generated")};
	table->listings = lappend(table->listings, listing);
	table->actions |= listing->actions;

	/* Of the names that several publications would send it under, the topmost counts. */
	if (sent_as && (!table->sent_as || height > table->height))
	{
		table->sent_as = syncpool_inventory_get(inventory, atooid(sent_as));
		table->height = height;
	}
}

SyncpoolInventory *
syncpool_inventory_take(SyncpoolConn *conn, List *publications)
{
	SyncpoolInventory *inventory = palloc0(sizeof(SyncpoolInventory));
	SyncpoolDb *db = syncpool_publisher_db(conn);
	char *names = syncpool_text_array(publications);
	SyncpoolResult *result;

	inventory->by_oid = syncpool_hash_table("syncpool inventory", sizeof(Oid), sizeof(OidEntry));
	inventory->by_name = syncpool_hash_table("syncpool inventory", 2 * sizeof(NameData),
											 sizeof(NameEntry));

	syncpool_conn_command(conn, "BEGIN ISOLATION LEVEL REPEATABLE READ");
	read_tables(inventory, syncpool_query(db, "check/inventory", NULL));

	result = syncpool_query(db, "published", "publications", names, NULL);
	for (int row = 0; row < result->count; row++)
		read_listing(inventory, result, row);

	result = syncpool_query(db, "check/publications", "publications", names, NULL);
	syncpool_conn_command(conn, "COMMIT");
	for (int row = 0; row < result->count; row++)
	{
		inventory->all_tables |= syncpool_get_bool(result, row, "all_tables");
		if (!syncpool_get_bool(result, row, "exists"))
			inventory->missing = lappend(inventory->missing, syncpool_get(result, row, "name"));
	}

	foreach_ptr(SyncpoolRemoteTable, table, inventory->tables)
	{
		if (table->sent_as && table->relkind == RELKIND_RELATION)
			table->sent_as->leaves = lappend(table->sent_as->leaves, table);
	}
	return inventory;
}
