/*
 * apply.c
 *	  Applies one replicated change to a local table, through core's own code.
 *
 * Triggers, partitions, privileges and conflict reports are then exactly those
 * of a table synchronization worker.  We pass on nothing but changes, and only
 * inside a transaction, so none of that worker's other logic runs.
 */
#include "postgres.h"

#include "compat.h"
#include "target/apply.h"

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
