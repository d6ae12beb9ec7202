/*
 * change.c
 *	  Applies one replicated change to a local table, through core's own code.
 *
 * Triggers, partitions, privileges and conflict reports are then exactly those
 * of a table synchronization worker.  We pass on nothing but changes, and only
 * inside a transaction, so none of that worker's other logic runs.
 */
#include "postgres.h"

#include "replication/logicalrelation.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/rel.h"

#include "apply/change.h"
#include "compat.h"
#include "target/lock.h"

/* The publisher's relations that core's partition map may have entries for. */
static List *routed = NIL;

void
syncpool_apply_forget(void)
{
	for (; routed != NIL; routed = list_delete_last(routed))
		logicalrep_partmap_reset_relmap(&(LogicalRepRelation){.remoteid = llast_oid(routed)});
}

void
syncpool_apply_prepare(Oid relid, StringInfoData description, bool hold_indexes)
{
	LogicalRepRelation *remote = logicalrep_read_rel(&description);
	LogicalRepRelMapEntry *entry;

	/* Core finds the local table by name, and either side may have been renamed. */
	remote->nspname = get_namespace_name(get_rel_namespace(relid));
	remote->relname = get_rel_name(relid);
	logicalrep_relmap_update(remote);
	entry = logicalrep_rel_open(remote->remoteid, RowExclusiveLock);

	/* Core would pass over the changes in silence. */
	if (entry->localreloid != relid)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("the name \"%s.%s\" has passed to another table during the sync",
					   remote->nspname, remote->relname));

	if (entry->localrel->rd_rel->relkind == RELKIND_PARTITIONED_TABLE)
	{
		MemoryContext caller = MemoryContextSwitchTo(TopMemoryContext);

		routed = list_append_unique_oid(routed, remote->remoteid);
		MemoryContextSwitchTo(caller);
	}
	else if (hold_indexes)
		(void) syncpool_lock_all(RelationGetIndexList(entry->localrel), RowExclusiveLock);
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
