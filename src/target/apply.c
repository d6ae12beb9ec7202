/*
 * apply.c
 *	  Applies one replicated change to a local table, through core's own code.
 *
 * Triggers, partitions, privileges and conflict reports are then exactly those
 * of a table synchronization worker.  We pass on nothing but changes, and only
 * inside a transaction, so none of that worker's other logic runs.
 */
#include "postgres.h"

#include "replication/logicalrelation.h"

#include "compat.h"
#include "target/apply.h"

void
syncpool_apply_check_target(Oid relid, Oid remoteid)
{
	LogicalRepRelMapEntry *entry = logicalrep_rel_open(remoteid, RowExclusiveLock);

	/* Renaming a schema invalidates no entry.  The next stream will replace it. */
	if (entry->localreloid != relid)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("the name \"%s.%s\" has passed to another table during the sync",
					   entry->remoterel.nspname, entry->remoterel.relname));
	logicalrep_rel_close(entry, NoLock);
}

#if SYNCPOOL_HAS_APPLY_DISPATCH

void
syncpool_apply_change(Oid relid, StringInfo message)
{
	static LogicalRepWorker self;

	if (MyLogicalRepWorker == NULL)
	{
		syncpool_pose_as_tablesync(&self);
		self.dbid = MyDatabaseId;
		self.userid = MySubscription->owner;
		self.subid = MySubscription->oid;
		MyLogicalRepWorker = &self;
	}
	self.relid = relid;
	ApplyMessageContext = CurrentMemoryContext;
	apply_dispatch(message);
}

#endif /* SYNCPOOL_HAS_APPLY_DISPATCH */
