/*
 * change.c
 *	  Applies one replicated change to a local table, for catch-up.
 *
 * Where it can, it uses core's own code.  Triggers, partitions, privileges and
 * conflict reports are then exactly those of a table synchronization worker.  We
 * pass on nothing but changes, and only inside a transaction, so none of that
 * worker's other logic runs.
 */
#include "postgres.h"

#include "libpq/pqformat.h"
#include "replication/logicalrelation.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"

#include "apply/change.h"
#include "apply/missed.h"
#include "apply/row.h"
#include "compat.h"
#include "target/lock.h"

/* The publisher's relations that core's partition map may have entries for. */
static List *routed = NIL;

/* The local tables that had no key when they were last prepared. */
static List *keyless = NIL;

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
	MemoryContext caller;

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

	caller = MemoryContextSwitchTo(TopMemoryContext);
	keyless = list_delete_oid(keyless, relid);
	if (syncpool_row_is_keyless(entry))
		keyless = lappend_oid(keyless, relid);
	if (entry->localrel->rd_rel->relkind == RELKIND_PARTITIONED_TABLE)
		routed = list_append_unique_oid(routed, remote->remoteid);
	MemoryContextSwitchTo(caller);

	if (hold_indexes && entry->localrel->rd_rel->relkind != RELKIND_PARTITIONED_TABLE)
		(void) syncpool_lock_all(RelationGetIndexList(entry->localrel), RowExclusiveLock);
	logicalrep_rel_close(entry, NoLock);
}

#if SYNCPOOL_HAS_APPLY_DISPATCH

static void
dispatch(Oid relid, StringInfo message)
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

void
syncpool_apply_change(Oid relid, StringInfo message)
{
	StringInfoData body = *message;
	LogicalRepRelMapEntry *entry;

	syncpool_missed_listen();
#if SYNCPOOL_HAS_APPLY_DISPATCH
	if (!list_member_oid(keyless, relid))
	{
		dispatch(relid, message);
		return;
	}
#endif

	(void) pq_getmsgbyte(&body);
	entry = logicalrep_rel_open(pq_getmsgint(&body, 4), RowExclusiveLock);
	if (entry->localreloid != relid)
		elog(ERROR, "remote relation %u does not map to relation %u", entry->remoterel.remoteid,
			 relid);
	syncpool_row_apply(entry, message);
	logicalrep_rel_close(entry, NoLock);
}
