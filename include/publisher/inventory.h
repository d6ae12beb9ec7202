/*
 * inventory.h
 *	  All of the publisher's tables, and how a subscription's publications
 *	  cover each.
 */
#ifndef SYNCPOOL_INVENTORY_H
#define SYNCPOOL_INVENTORY_H

#include "utils/hsearch.h"

#include "publisher/connection.h"

/* SQL: is this the name of a schema that holds only this project's objects? */
#define SYNCPOOL_IS_OUR_SCHEMA(name) "(" name " ~ '^syncpool(_|$)')"

#define SYNCPOOL_PUBLISHES_INSERT 0x1
#define SYNCPOOL_PUBLISHES_UPDATE 0x2
#define SYNCPOOL_PUBLISHES_DELETE 0x4
#define SYNCPOOL_PUBLISHES_TRUNCATE 0x8
#define SYNCPOOL_PUBLISHES_ALL 0xF

/* The changes that need a replica identity. */
#define SYNCPOOL_PUBLISHES_BY_KEY (SYNCPOOL_PUBLISHES_UPDATE | SYNCPOOL_PUBLISHES_DELETE)

typedef struct SyncpoolPublication
{
	Oid oid;
	char *name;
	int actions;
	bool all_tables;
	bool via_root;
	bool stored_columns; /* it publishes stored generated columns */
	List *schemas;		 /* OIDs */
} SyncpoolPublication;

/* A table's place in one publication.  Columns are Lists of String nodes. */
typedef struct SyncpoolListing
{
	const SyncpoolPublication *publication;
	List *columns; /* NIL without a column list */
	bool omits_columns;
	bool filtered;
	List *filter_columns;
} SyncpoolListing;

typedef struct SyncpoolRemoteTable
{
	Oid oid;
	Oid schema;
	char *nspname;
	char *relname;
	char relkind; /* a table, partitioned table or materialized view */
	bool unlogged;
	bool populated;
	bool internal;						/* its rows are an extension's own, and no dump has them */
	struct SyncpoolRemoteTable *parent; /* of a partition */

	char replident;
	bool has_primary_key; /* that is not deferrable */
	List *key;			  /* the columns of its replica identity index */
	List *stored;		  /* its generated columns of either kind */
	List *virtual;

	/* The SyncpoolListings that name it. */
	List *named;

	/* Is it in a publication by any route, or would it be if it were logged? */
	bool in_scope;

	/* The listings that govern its changes; NIL if it is not published. */
	List *listings;
	int actions; /* of all of those */

	/* The table under whose name its changes are sent, if any are. */
	struct SyncpoolRemoteTable *sent_as;

	/* The tables with storage that are sent under its name. */
	List *leaves;
} SyncpoolRemoteTable;

typedef struct SyncpoolInventory
{
	List *publications; /* those of the subscription's that exist */
	List *tables;		/* in order of their names */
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
