/*
 * purge.h
 *	  Removing rows from local tables, without firing triggers.
 */
#ifndef SYNCPOOL_PURGE_H
#define SYNCPOOL_PURGE_H

#include "access/htup.h"
#include "nodes/pg_list.h"
#include "utils/relcache.h"
#include "utils/snapshot.h"

typedef struct SyncpoolXidSet
{
	TransactionId *xids; /* sorted as plain numbers */
	int count;
} SyncpoolXidSet;

/* From a List of OIDs. */
extern SyncpoolXidSet syncpool_xid_set(List *xids);
extern void syncpool_xid_set_add(SyncpoolXidSet *set, TransactionId xid);
extern bool syncpool_xid_set_has(const SyncpoolXidSet *set, TransactionId xid);
extern bool syncpool_xid_set_has_inserted(const SyncpoolXidSet *set, HeapTuple tuple);

/*
 * Deletes the rows of one locked table that these transactions inserted or, given
 * no set, all.  A NULL snapshot stands for the latest.  Returns their number.
 */
extern int64 syncpool_rows_delete(Oid relid, const SyncpoolXidSet *set, Snapshot snapshot);

/*
 * Removes the rows that these transactions (a List of OIDs) inserted, and no
 * others.  Fires no trigger.  The tree must be locked for writing.
 */
extern void syncpool_rows_remove(List *tree, List *xids);

/* Gives a table new, empty storage, unseen by logical decoding.  Needs AccessExclusiveLock. */
extern void syncpool_storage_discard(Relation rel);

/* Gives a table that has only dead rows new storage, if nobody is using it. */
extern bool syncpool_dead_rows_discard(Oid relid);

#endif /* SYNCPOOL_PURGE_H */
