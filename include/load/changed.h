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
#include "publisher/snapshot.h"

typedef struct SyncpoolChanged
{
	SyncpoolStage *stage;
	SyncpoolKey key;
} SyncpoolChanged;

/* What a transaction on the publisher has done to a key. */
typedef struct SyncpoolKeyChange
{
	XLogRecPtr commit; /* invalid for a key that release 1.1 stored, of which nothing is known */
	TransactionId xid;
	bool had_row;
	bool has_row;
} SyncpoolKeyChange;

/* A key as it is stored. */
typedef struct SyncpoolChangedKey
{
	int32 hash;
	bool removed;			  /* its rows have been taken out of the stage */
	SyncpoolKeyChange change; /* the last that inserted or deleted its row, or else the first */
	char *texts[INDEX_MAX_KEYS];
} SyncpoolChangedKey;

/* The transactions that a snapshot sees, of those that have written to a table that it admitted. */
typedef struct SyncpoolSight
{
	XLogRecPtr position;		/* all that commit before this */
	XLogRecPtr end;				/* none that commit from here on */
	SyncpoolSnapshot *snapshot; /* decides in between; NULL for none of them */
} SyncpoolSight;

static inline bool
syncpool_sight_has(const SyncpoolSight *sight, XLogRecPtr commit, TransactionId xid)
{
	return commit < sight->position ||
		   (commit < sight->end && sight->snapshot && syncpool_snapshot_sees(sight->snapshot, xid));
}

/*
 * Takes the publisher's text of each column.  Returns true if it has had to update a
 * key that was there.  Leaks into the current memory context.
 */
extern bool syncpool_changed_add(SyncpoolChanged *changed, char **texts, SyncpoolKeyChange change);

/* Takes local values, and leaks too. */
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
	List *partitions;			  /* OIDs of the source's, in order */
	SyncpoolSight first;		  /* what this sees is left out, as all rounds see it */
	const SyncpoolSight *present; /* if given, what this does not see is left for later */
	void (*reached)(XLogRecPtr position, void *arg);
	void *arg;
} SyncpoolCollection;

extern const char *syncpool_changed_collect(const SyncpoolCollection *collection, XLogRecPtr from,
											XLogRecPtr target);

#endif /* SYNCPOOL_CHANGED_H */
