/*
 * schema.h
 *	  The differences between the definitions in the two databases.
 */
#ifndef SYNCPOOL_SCHEMA_H
#define SYNCPOOL_SCHEMA_H

#include "check/findings.h"

/* The columns of a query for definitions.  All are text. */
typedef enum SyncpoolDefinitionColumn
{
	SYNCPOOL_DEF_KIND,
	SYNCPOOL_DEF_OBJECT,	 /* its name, which is unique within the kind */
	SYNCPOOL_DEF_PARENT,	 /* the relation or role that it is a part of, or null */
	SYNCPOOL_DEF_DEFINITION, /* null if it was dropped meanwhile */
	SYNCPOOL_DEF_OWNER,		 /* or null */
	SYNCPOOL_DEF_PRIVILEGES, /* how they depart from the default, or null */
	SYNCPOOL_DEF_NOTE		 /* null, or a word by which schema.c treats it specially */
} SyncpoolDefinitionColumn;

#define SYNCPOOL_DEFINITION_SHAPE "* tTTTTTT"

/*
 * definitions.c.  The queries, as C strings, for a server of this version whose
 * answers are to be compared with those of a server of the other.
 */
extern List *syncpool_definition_queries(int version, int other_version);

typedef struct SyncpoolDifference
{
	const char *kind;
	const char *object;
	const char *publisher; /* NULL for the side that lacks it */
	const char *subscriber;
	Oid relid;		  /* the local relation that it concerns, if any */
	bool of_database; /* it concerns the database itself or a role, which no dump has */
} SyncpoolDifference;

/* schema.c.  Needs the inventory.  Returns SyncpoolDifferences by kind and object. */
extern List *syncpool_schema_compare(SyncpoolCheck *check);

#endif /* SYNCPOOL_SCHEMA_H */
