/*
 * facts.h
 *	  What the publisher's definitions guarantee about the rows of its tables.
 */
#ifndef SYNCPOOL_FACTS_H
#define SYNCPOOL_FACTS_H

#include "utils/hsearch.h"

#include "publisher/connection.h"

typedef struct SyncpoolColumnFacts
{
	char *name;
	Oid type;
	int32 typmod;
	char *type_name;
	bool not_null; /* and validated */
} SyncpoolColumnFacts;

/* A valid unique or exclusion index. */
typedef struct SyncpoolKeyFacts
{
	char *name;
	List *columns; /* String nodes; NIL unless it is a plain unique index on all rows */
	bool immediate;
} SyncpoolKeyFacts;

typedef struct SyncpoolTableFacts
{
	Oid oid;
	List *columns;
	List *keys;
	List *checks; /* the expressions of its validated check constraints, as C strings */
} SyncpoolTableFacts;

typedef struct SyncpoolFacts
{
	int version;
	HTAB *tables;
	HTAB *remote_types;
	HTAB *local_types;
} SyncpoolFacts;

/* Reads the domains and enums of both servers.  Call it under syncpool_check_attempt(). */
extern SyncpoolFacts *syncpool_facts_begin(SyncpoolConn *conn);

/* Adds the tables in a List of OIDs.  Waits for their locks. */
extern void syncpool_facts_fetch(SyncpoolFacts *facts, SyncpoolConn *conn, List *oids);

/* Both return NULL if there is none. */
extern const SyncpoolTableFacts *syncpool_facts_of_table(const SyncpoolFacts *facts, Oid oid);
extern const SyncpoolColumnFacts *syncpool_facts_of_column(const SyncpoolFacts *facts, Oid oid,
														   const char *name);

/* What a type comes down to once domains and arrays are taken off. */
typedef struct SyncpoolBaseType
{
	Oid type;
	int32 typmod;
	bool is_array;
	char *rules; /* the domains' constraints and an enum's labels; empty if there are none */
} SyncpoolBaseType;

/* On the publisher, only constraints that have been validated count as rules. */
extern SyncpoolBaseType syncpool_facts_base_type(const SyncpoolFacts *facts, bool remote, Oid type,
												 int32 typmod);

#endif /* SYNCPOOL_FACTS_H */
