/*
 * refetch.h
 *	  Replacing the changed rows of a stage.
 *
 * Both run transactions of their own.  The session must hold RowExclusiveLock on
 * the table's tree.
 */
#ifndef SYNCPOOL_REFETCH_H
#define SYNCPOOL_REFETCH_H

#include "load/changed.h"
#include "load/load.h"

/* Deletes the stage's rows that have one of the keys.  The keys stay; returns their number. */
extern int64 syncpool_changed_remove(SyncpoolChanged *changed);

typedef enum SyncpoolFetchResult
{
	SYNCPOOL_FETCH_DONE,
	SYNCPOOL_FETCH_UNFINISHED,
	SYNCPOOL_FETCH_MISMATCH /* it has not found the rows that the stream told of */
} SyncpoolFetchResult;

/*
 * After that, copies the rows with those keys under the publisher's snapshot into
 * the stage and its indexes, and forgets the keys.  Begins no further group of
 * keys after the deadline (0 for none).
 */
extern SyncpoolFetchResult syncpool_changed_fetch(SyncpoolChanged *changed,
												  const SyncpoolLoad *load,
												  const SyncpoolSight *sight, TimestampTz deadline);

#endif /* SYNCPOOL_REFETCH_H */
