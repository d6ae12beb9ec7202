/*
 * definition.h
 *	  Reading all that a table's copy depends on in the publisher's catalog.
 */
#ifndef SYNCPOOL_DEFINITION_H
#define SYNCPOOL_DEFINITION_H

#include "publisher/source.h"

/* The strings are lists, which entries.h reads. */
typedef struct SyncpoolDefinition
{
	/* Set by the caller: the table, and the name that it has here. */
	Oid oid;
	const char *nspname;
	const char *relname;
	bool is_plain;			   /* known not to be partitioned, which allows a quicker query */
	const char *known_members; /* "members" of an earlier reading, or NULL */

	/* NULL if there is no such table.  Its kind and replica identity. */
	const char *identity;

	/* The versions of the catalog rows that publish it; empty if none does. */
	const char *publications;

	/* number:name:xmin:type, and :attgenerated if it is set */
	const char *columns;

	/* A digest of the enum labels and composite attributes in their types; empty for none. */
	const char *types;

	/* The table or its partitions, by OID:  OID:file:xmin in pg_inherits:TOAST table:persistence */
	const char *members;

	/* The xids that may have renamed or moved the partitioned tables among it and its ancestors. */
	const char *moves;

	/* The xmin of its row type, which changes with its name, schema and owner. */
	const char *named;

	Oid namesake;	  /* the table that has the name now, if any */
	bool gained_rows; /* a partition that is not known may have come with rows */
} SyncpoolDefinition;

/* The OIDs in "members", in order, and the xids in "moves" as OIDs. */
extern List *syncpool_definition_members(const SyncpoolDefinition *definition);
extern List *syncpool_definition_moves(const SyncpoolDefinition *definition);

/*
 * A query for a List of definitions, and taking in its result.  It locks nothing
 * but partitions that are not known.  publications is a List of String nodes.
 */
extern char *syncpool_definitions_sql(SyncpoolConn *conn, List *definitions, List *publications);
extern void syncpool_definitions_read(SyncpoolConn *conn, List *definitions);

/*
 * A query for open transactions that may be changing one of them, and its result:
 * for each definition, words on such a transaction or NULL.
 */
extern char *syncpool_definitions_open_ddl_sql(SyncpoolConn *conn, List *definitions,
											   List *publications);
extern char **syncpool_definitions_open_ddl_read(SyncpoolConn *conn, List *definitions);

#endif /* SYNCPOOL_DEFINITION_H */
