/*
 * lock.h
 *	  Locking local tables.  All of it needs a transaction.
 */
#ifndef SYNCPOOL_LOCK_H
#define SYNCPOOL_LOCK_H

#include "nodes/pg_list.h"
#include "storage/lockdefs.h"

/* Locks all the relations without waiting, or none. */
extern bool syncpool_lock_all(List *relids, LOCKMODE mode);
extern void syncpool_unlock_all(List *relids, LOCKMODE mode);

/* Locks the table and its partitions without waiting, and returns them; or none, and NIL. */
extern List *syncpool_lock_tree(Oid relid, LOCKMODE mode);

/* Waits in the lock manager, but only for so long. */
extern bool syncpool_lock_within(Oid relid, LOCKMODE mode, int milliseconds);

/*
 * Takes ShareUpdateExclusiveLock, which lets the apply worker pass.  Waits only
 * for autovacuum, until the deadlock check has cancelled it.
 */
extern bool syncpool_lock_out_vacuum(List *relids);

/* Does anybody wait for this lock of ours?  Not for the three weakest modes. */
extern bool syncpool_lock_is_wanted(Oid relid, LOCKMODE mode);

/* A sentence on who keeps us from locking one of the relations. */
extern char *syncpool_lock_obstacle(List *relids, LOCKMODE mode);

#endif /* SYNCPOOL_LOCK_H */
