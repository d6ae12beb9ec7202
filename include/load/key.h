/*
 * key.h
 *	  The key by which a long copy knows the rows that change while it runs.
 */
#ifndef SYNCPOOL_KEY_H
#define SYNCPOOL_KEY_H

#include "fmgr.h"

#include "publisher/source.h"

typedef struct SyncpoolKeyColumn
{
	char *name;
	Oid type; /* the local one, or its base type */
	int16 length;
	bool by_value;
	FmgrInfo input;
	Oid input_parameter;
} SyncpoolKeyColumn;

/*
 * Two keys are the same only if their values here have the same bytes.  That is
 * so exactly if they print the same on the publisher, whatever either side's
 * operators and collations take to be equal.
 */
typedef struct SyncpoolKey
{
	int ncolumns;
	SyncpoolKeyColumn columns[INDEX_MAX_KEYS];
} SyncpoolKey;

/*
 * Fills *key, in the current memory context, and returns NULL; or says why the
 * table has no such key, in words to follow "because".  Of the source it needs only
 * the OID.  The local table must be locked.
 */
extern const char *syncpool_key_find(SyncpoolConn *conn, Oid source_oid, Oid relid,
									 SyncpoolKey *key);

/* The same for a described source, whose publications must bring each change of the key. */
extern const char *syncpool_key_choose(SyncpoolConn *conn, const SyncpoolSource *source, Oid relid,
									   SyncpoolKey *key);

extern bool syncpool_key_has_text(const SyncpoolKey *key);

/* Changes with the names and types of its columns. */
extern int64 syncpool_key_signature(const SyncpoolKey *key);

/* From the publisher's text for each column to local values. */
extern void syncpool_key_input(SyncpoolKey *key, char **texts, Datum *values);

extern int32 syncpool_key_hash(const SyncpoolKey *key, const Datum *values);
extern bool syncpool_key_equal(const SyncpoolKey *key, const Datum *a, const Datum *b);

/* A condition for exactly the source's rows with these keys, a List of arrays of text. */
extern char *syncpool_key_condition(const SyncpoolKey *key, List *keys);

#endif /* SYNCPOOL_KEY_H */
