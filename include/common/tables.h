/*
 * tables.h
 *	  The tables whose rows have to move, and whether a stream can carry them.
 */
#ifndef SYNCPOOL_COMMON_TABLES_H
#define SYNCPOOL_COMMON_TABLES_H

#include "common/query.h"

/* Why a table cannot be replicated, even if it is given a replica identity. */
typedef enum SyncpoolObstacle
{
	SYNCPOOL_NO_OBSTACLE,
	SYNCPOOL_UNLOGGED,
	SYNCPOOL_OF_EXTENSION,	/* the extension's own rows are on both sides already */
	SYNCPOOL_GENERATED_KEY, /* the stream does not carry that column */
	SYNCPOOL_GENERATED_ROW, /* from 18 on, REPLICA IDENTITY FULL would need it published */
	SYNCPOOL_INCOMPARABLE	/* core's apply worker cannot find a row that has no key */
} SyncpoolObstacle;

/* A table that stores rows. */
typedef struct SyncpoolTable
{
	Oid oid;
	char *name;	 /* as in parts/relations.sql */
	char *label; /* for messages */
	char *nspname;
	char *relname;
	char *condition; /* an extension's WHERE clause for the user's rows, or "" */
	bool published;	 /* by the publication that the variable of that name names */

	char identity_now;	 /* relreplident */
	bool lacks_identity; /* it needs REPLICA IDENTITY FULL before it is published */

	SyncpoolObstacle obstacle_kind;
	char *obstacle; /* the same as a clause, or NULL */
	char *generated_column;

	/* Without a key: a column whose type has no equality, and that type; or NULL. */
	char *incomparable_column;
	char *incomparable_type;
} SyncpoolTable;

typedef struct SyncpoolTables
{
	int count;
	SyncpoolTable *items; /* sorted by name */
} SyncpoolTables;

/*
 * Lists the tables in scope.  Like pg_dump, it leaves out an extension's tables
 * unless they are registered as holding configuration.  The obstacles are those
 * to publishing them from this database, for a subscription that is pooled or not.
 */
extern SyncpoolTables *syncpool_tables_read(SyncpoolDb *db, bool to_pool);

/* NULL if there is none of that name. */
extern SyncpoolTable *syncpool_tables_find(const SyncpoolTables *tables, const char *name);

#endif /* SYNCPOOL_COMMON_TABLES_H */
