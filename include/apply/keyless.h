/*
 * keyless.h
 *	  Finding a row of a table without a key, by the bytes of its published columns.
 */
#ifndef SYNCPOOL_KEYLESS_H
#define SYNCPOOL_KEYLESS_H

#include "executor/tuptable.h"
#include "replication/logicalrelation.h"

/* Either function may be NULL. */
typedef struct SyncpoolKeylessHooks
{
	/* Is called often during the scan of a table. */
	void (*heartbeat)(void *arg);

	/* Of equal rows, one with an xmin that this rejects is taken only if a scan shows no other. */
	bool (*prefer)(TransactionId raw_xmin, void *arg);

	void *arg;
} SyncpoolKeylessHooks;

extern SyncpoolKeylessHooks syncpool_keyless_hooks;

/*
 * In the next two, the entry is that of the table or partition which stores the
 * row, and is open for writing.  The caller makes one change in each command.
 */

/*
 * Locks a row whose published columns are those of "wanted", and puts it into
 * "stored".  The caller is to update or delete it.  Returns false if there is none.
 */
extern bool syncpool_keyless_lock(const LogicalRepRelMapEntry *leaf, TupleTableSlot *wanted,
								  TupleTableSlot *stored);

/* Reports a row that the caller has inserted, or the new version of one. */
extern void syncpool_keyless_note(const LogicalRepRelMapEntry *leaf, TupleTableSlot *row);

/* Is anything kept on a table that gets this relation's changes?  If not, inserts need no report.
 */
extern bool syncpool_keyless_tracks(LogicalRepRelId remoteid);

#endif /* SYNCPOOL_KEYLESS_H */
