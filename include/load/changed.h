/*
 * changed.h
 *	  The keys of a staged table's rows that have changed, and are yet to be fetched.
 *
 * They are kept in the catalog, each once.  All of this needs a transaction.
 */
#ifndef SYNCPOOL_CHANGED_H
#define SYNCPOOL_CHANGED_H

#include "catalog/store.h"
#include "load/key.h"
#include "load/stage.h"

typedef struct SyncpoolChanged
{
	SyncpoolStage *stage;
	SyncpoolKey key;
} SyncpoolChanged;

/* A key as it is stored. */
typedef struct SyncpoolChangedKey
{
	int32 hash;
	bool removed; /* its rows have been taken out of the stage */
	char *texts[INDEX_MAX_KEYS];
} SyncpoolChangedKey;

/* Takes the publisher's text of each column.  Leaks into the current memory context. */
extern void syncpool_changed_add(SyncpoolChanged *changed, char **texts);

/* Likewise, for local values. */
extern bool syncpool_changed_contains(SyncpoolChanged *changed, const Datum *values, int32 hash);

/* Goes through the keys whose hash is at least this, in that order.  End it as any other scan. */
extern void syncpool_changed_scan(SyncpoolScan *scan, const SyncpoolChanged *changed, int32 from);
extern bool syncpool_changed_next(SyncpoolScan *scan, const SyncpoolChanged *changed,
								  SyncpoolChangedKey *key);

/*
 * collect.c.  Adds the old and new key of each change to the source, from this
 * position up to the target, in transactions of its own.  Before each commit it
 * calls reached() with the position up to which all keys are then stored.
 * Returns NULL, or why the stream's changes cannot be told by their keys.
 */
typedef struct SyncpoolCollection
{
	SyncpoolChanged *changed;
	Oid source_oid;
	List *partitions; /* OIDs of the source's, in order */
	void (*reached)(XLogRecPtr position, void *arg);
	void *arg;
} SyncpoolCollection;

extern const char *syncpool_changed_collect(const SyncpoolCollection *collection, XLogRecPtr from,
											XLogRecPtr target);

#endif /* SYNCPOOL_CHANGED_H */
