/*
 * inventory.h
 *	  All of the publisher's tables, and how a subscription's publications
 *	  cover each.
 */
#ifndef SYNCPOOL_INVENTORY_H
#define SYNCPOOL_INVENTORY_H

#include "utils/hsearch.h"

#include "publisher/connection.h"

#define SYNCPOOL_PUBLISHES_INSERT 0x1
#define SYNCPOOL_PUBLISHES_UPDATE 0x2
#define SYNCPOOL_PUBLISHES_DELETE 0x4
#define SYNCPOOL_PUBLISHES_TRUNCATE 0x8
#define SYNCPOOL_PUBLISHES_ALL 0xF

/* The changes that need a replica identity. */
#define SYNCPOOL_PUBLISHES_BY_KEY (SYNCPOOL_PUBLISHES_UPDATE | SYNCPOOL_PUBLISHES_DELETE)

/* A table's place in one publication: a row of queries/published.sql. */
typedef struct SyncpoolListing
{
	char *publication;
	int actions;
	bool filtered;
	bool omits_columns;

	/* Why UPDATE and DELETE fail, or their old key is lost, if they are published. */
	char *filter_column_outside_key;
	bool list_lacks_key;
	char *unpublished_generated;
} SyncpoolListing;

typedef struct SyncpoolRemoteTable
{
	Oid oid;
	char *nspname;
	char *relname;
	char relkind; /* a table, partitioned table or materialized view */
	bool unlogged;
	bool populated;
	bool internal; /* its rows are ours or an extension's own, and no dump has them */

	char replident;
	bool has_key; /* see parts/key.sql */
	List *key;	  /* the columns of its replica identity index, as String nodes */

	/* Is it in a publication by any route, or would it be if it were logged? */
	bool in_scope;

	/* The listings that govern its changes; NIL if it is not published. */
	List *listings;
	int actions; /* of all of those */

	/* The table under whose name its changes are sent, if any are, and how far above it is. */
	struct SyncpoolRemoteTable *sent_as;
	int64 height;

	/* The tables with storage that are sent under its name. */
	List *leaves;
} SyncpoolRemoteTable;

typedef struct SyncpoolInventory
{
	List *missing;	 /* the names of those that do not exist, as C strings */
	bool all_tables; /* one of them is FOR ALL TABLES */
	List *tables;	 /* in order of their names */
	HTAB *by_oid;
	HTAB *by_name;
} SyncpoolInventory;

/*
 * Reads only catalogs, and waits for no table's lock.  publications is a List
 * of String nodes.
 */
extern SyncpoolInventory *syncpool_inventory_take(SyncpoolConn *conn, List *publications);

/* All return NULL if the publisher has no such table. */
extern SyncpoolRemoteTable *syncpool_inventory_get(const SyncpoolInventory *inventory, Oid oid);
extern SyncpoolRemoteTable *syncpool_inventory_find(const SyncpoolInventory *inventory,
													const char *nspname, const char *relname);

/* Would ALTER SUBSCRIPTION ... REFRESH PUBLICATION subscribe to it? */
static inline bool
syncpool_remote_is_listed(const SyncpoolRemoteTable *table)
{
	return table->sent_as == table;
}

/* The local table of the same name, or InvalidOid. */
extern Oid syncpool_remote_counterpart(const SyncpoolRemoteTable *table);

#endif /* SYNCPOOL_INVENTORY_H */
