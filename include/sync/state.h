/*
 * state.h
 *	  The state machine of a table's sync.
 *
 * A call that changes what is stored needs a transaction that holds the
 * subscription's lock.
 */
#ifndef SYNCPOOL_SYNC_STATE_H
#define SYNCPOOL_SYNC_STATE_H

#include "sync/batch.h"

/* Sets up a table that has been assigned, but not claimed yet. */
extern void syncpool_table_init(SyncpoolTable *table, SyncpoolAssigned *assigned);

/* Takes it, with its record read, into the batch.  "substate" is its letter in core's catalog. */
extern void syncpool_table_claim(SyncpoolTable *table, char substate);

/* Makes a transition, and stores the record if that changes the stored state. */
extern void syncpool_table_advance(SyncpoolTable *table, SyncpoolSyncState to);

/* Stores the record of a table whose state stays as it is. */
extern void syncpool_table_save(SyncpoolTable *table);

/* These take the table out of its batch, and store nothing.  The text is copied. */
extern void syncpool_table_return(SyncpoolTable *table);
extern void syncpool_table_return_alone(SyncpoolTable *table);
extern void syncpool_table_postpone(SyncpoolBatch *batch, SyncpoolTable *table, SyncpoolExit exit,
									const char *obstacle);
extern void syncpool_table_fail(SyncpoolTable *table, ErrorData *error);

/*
 * Takes a table out whose copy cannot be made exact.  If that copy is committed,
 * stores STALE; if it is a stage that an earlier round or this one has kept, stores
 * QUEUED.  The reason completes the words "must be copied again, as".
 */
extern void syncpool_table_outdate(SyncpoolBatch *batch, SyncpoolTable *table, const char *reason);

/* The rest are for tables that no worker has. */

/* Does the record agree with the table's letter in core's catalog? */
extern bool syncpool_record_matches(const SyncpoolRecord *record, char substate);

/* Stores the first record of a table that core has begun. */
extern void syncpool_record_adopt(SyncpoolRecord *record, char substate);

/* Queues a table anew, whatever its state.  Its record must have been deleted. */
extern void syncpool_table_requeue(Oid subid, Oid relid);

#endif /* SYNCPOOL_SYNC_STATE_H */
