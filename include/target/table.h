/*
 * table.h
 *	  Locking and looking at local tables.  All of it needs a transaction.
 */
#ifndef SYNCPOOL_TABLE_H
#define SYNCPOOL_TABLE_H

#include "nodes/pg_list.h"
#include "storage/lockdefs.h"

/* The table and its partitions, but no inheritance children. */
extern List *syncpool_table_tree(Oid relid, LOCKMODE mode);

/* Those of them that have storage. */
extern List *syncpool_table_leaves(List *tree);

/* Locks all the relations without waiting, or none. */
extern bool syncpool_lock_all(List *relids, LOCKMODE mode);
extern void syncpool_unlock_all(List *relids, LOCKMODE mode);

/* Likewise for the table's tree, which it returns, or NIL. */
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

/* These need the tree locked. */
extern bool syncpool_tree_is_empty(List *tree);
extern bool syncpool_tree_fires_triggers(List *tree);
extern bool syncpool_tree_is_published(List *tree);
extern bool syncpool_tree_has_unique_key(List *tree);

/*
 * Some other subscription, or this one under another name, that writes to the
 * tree's rows; InvalidOid if there is none.
 */
extern Oid syncpool_tree_other_feeder(List *tree, Oid subid);

/* Raises core's errors if the current user may not replicate into the table. */
extern void syncpool_table_check_access(Oid relid, int acl_mode);

/*
 * Between these, user code may run on a table's behalf.  Leaving undoes its
 * settings and role and, if asked, all else that a session can accumulate.
 */
typedef struct SyncpoolScope
{
	int guc_level;
	Oid userid;
	int security_context;
} SyncpoolScope;

extern void syncpool_scope_enter(SyncpoolScope *scope);
extern void syncpool_scope_leave(const SyncpoolScope *scope, bool thoroughly);
extern void syncpool_session_state_discard(void);

#endif /* SYNCPOOL_TABLE_H */
