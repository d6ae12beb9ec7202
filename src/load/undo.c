/*
 * undo.c
 *	  Taking back a split copy that did not finish.
 *
 * Workers do this, and so does any command that takes the table from the pool.
 */
#include "postgres.h"

#include "access/table.h"
#include "storage/lmgr.h"
#include "utils/inval.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/syscache.h"

#include "base/stop_point.h"
#include "catalog/records.h"
#include "compat.h"
#include "load/undo.h"
#include "server/index.h"
#include "target/purge.h"
#include "target/table.h"

void
syncpool_parts_lock_tag(LOCKTAG *tag, Oid subid, Oid relid)
{
	SET_LOCKTAG_OBJECT(*tag, MyDatabaseId, SubscriptionRelRelationId, relid, (uint16) subid);
}

List *
syncpool_undo_pending(Oid subid)
{
	List *relids = NIL;
	ListCell *cell;

	foreach(cell, syncpool_undo_records(subid, InvalidOid))
	{
		SyncpoolUndoRecord *undo = lfirst(cell);

		if (undo->kind == SYNCPOOL_UNDO_LOAD)
			relids = lappend_oid(relids, undo->relid);
	}
	return relids;
}

/* The user may have dropped it, or built it again. */
static bool
is_invalid_index(Oid indexid)
{
	return SearchSysCacheExists1(INDEXRELID, ObjectIdGetDatum(indexid)) &&
		   !get_index_isvalid(indexid);
}

/* Orders commands that add tables against split copies that begin. */
static void
feeders_lock_tag(LOCKTAG *tag)
{
	syncpool_parts_lock_tag(tag, InvalidOid, InvalidOid);
}

bool
syncpool_undo_may_invalidate(Oid subid, List *tree)
{
	LOCKTAG tag;

	/* A REFRESH takes these two in this order, and keeps the first exclusively. */
	feeders_lock_tag(&tag);
	if (!ConditionalLockRelationOid(SubscriptionRelRelationId, AccessShareLock) ||
		LockAcquire(&tag, ShareLock, false, true) == LOCKACQUIRE_NOT_AVAIL)
		return false;
	AcceptInvalidationMessages();
	return !OidIsValid(syncpool_tree_other_subscription(tree, subid));
}

void
syncpool_undo_announce_feeders(void)
{
	LOCKTAG tag;

	feeders_lock_tag(&tag);
	(void) LockAcquire(&tag, RowExclusiveLock, false, false);
	AcceptInvalidationMessages();
}

List *
syncpool_undo_unindexed(Oid subid)
{
	List *subscribed = NIL;
	ListCell *cell;
	ListCell *other;

	foreach(cell, syncpool_undo_records(InvalidOid, InvalidOid))
	{
		const SyncpoolUndoRecord *undo = lfirst(cell);

		if (undo->kind != SYNCPOOL_UNDO_INDEX || !is_invalid_index(undo->object))
			continue;
		foreach(other,
				syncpool_tree_subscriptions(list_make1_oid(IndexGetRelation(undo->object, false)),
											NULL))
		{
			if (((SyncpoolSubscriptionRel *) lfirst(other))->subid == subid)
				subscribed = lappend(subscribed, lfirst(other));
		}
	}
	return subscribed;
}

void
syncpool_undo_refuse(List *subscribed)
{
	Oid relid;

	if (subscribed == NIL)
		return;
	relid = ((SyncpoolSubscriptionRel *) linitial(subscribed))->relid;
	ereport(
		ERROR, errcode(ERRCODE_OBJECT_IN_USE),
		errmsg("cannot replicate into table \"%s.%s\" while another copy has its indexes invalid",
			   get_namespace_name(get_rel_namespace(relid)), get_rel_name(relid)),
		errdetail("Updates and deletions could miss their rows."),
		errhint("Try again once syncpool.tables shows the table as ready."));
}

static Oid
file_of(Oid relid)
{
	Relation rel = table_open(relid, NoLock);
	Oid file = rel->rd_rel->relfilenode;

	table_close(rel, NoLock);
	return file;
}

void
syncpool_undo_begin(Oid subid, List *tree)
{
	ListCell *cell;

	syncpool_undo_record_add(subid, linitial_oid(tree), SYNCPOOL_UNDO_LOAD, 0);
	foreach(cell, syncpool_table_leaves(tree))
	{
		syncpool_undo_record_add(subid, linitial_oid(tree), SYNCPOOL_UNDO_LEAF, lfirst_oid(cell));
		syncpool_undo_record_add(subid, linitial_oid(tree), SYNCPOOL_UNDO_FILE,
								 file_of(lfirst_oid(cell)));
	}
}

/*
 * We tell our rows by xmin, and ALTER TABLE gives the rows that it rewrites its
 * own.  Subscribers of a table that has been published since would keep them.
 */
static bool
remove_rows(List *tree, List *xids, List *files)
{
	List *rewritten = NIL;
	ListCell *cell;

	if (syncpool_tree_is_published(tree))
		return syncpool_tree_is_empty(tree);

	foreach(cell, syncpool_table_leaves(tree))
	{
		if (!list_member_oid(files, file_of(lfirst_oid(cell))) &&
			SYNCPOOL_GUARD("target-rewritten"))
			rewritten = lappend_oid(rewritten, lfirst_oid(cell));
	}
	syncpool_rows_remove(tree, xids);
	return syncpool_tree_is_empty(rewritten);
}

bool
syncpool_undo_table(Oid subid, Oid relid)
{
	List *xids = NIL;
	List *leaves = NIL;
	List *files = NIL;
	List *indexes = NIL;
	List *tree;
	LOCKTAG parts;
	bool complete;
	ListCell *cell;

	if (syncpool_undo_records(subid, relid) == NIL)
		return true;

	syncpool_parts_lock_tag(&parts, subid, relid);
	(void) LockAcquire(&parts, ExclusiveLock, false, false);
	foreach(cell, syncpool_undo_records(subid, relid))
	{
		SyncpoolUndoRecord *undo = lfirst(cell);

		if (undo->kind == SYNCPOOL_UNDO_ROWS)
			xids = lappend_oid(xids, undo->object);
		else if (undo->kind == SYNCPOOL_UNDO_INDEX)
			indexes = lappend_oid(indexes, undo->object);
		else if (undo->kind == SYNCPOOL_UNDO_LEAF)
			leaves = lappend_oid(leaves, undo->object);
		else if (undo->kind == SYNCPOOL_UNDO_FILE)
			files = lappend_oid(files, undo->object);
	}

	/* A leaf that has been detached still has our rows, and may come back. */
	tree = syncpool_table_tree(relid, ShareUpdateExclusiveLock);
	foreach(cell, list_difference_oid(leaves, tree))
	{
		LockRelationOid(lfirst_oid(cell), ShareUpdateExclusiveLock);
		tree = lappend_oid(tree, lfirst_oid(cell));
	}
	complete = xids == NIL || remove_rows(tree, xids, files);
	SYNCPOOL_STOP_POINT("during-undo", NULL);

	foreach(cell, indexes)
	{
		if (is_invalid_index(lfirst_oid(cell)))
			syncpool_index_rebuild(lfirst_oid(cell));
	}
	if (complete)
		syncpool_undo_records_delete(subid, relid);
	return complete;
}

void
syncpool_undo_complain(int level, List *relids, const char *hint)
{
	ListCell *cell;

	foreach(cell, relids)
	{
		Oid relid = lfirst_oid(cell);

		ereport(
			level, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			errmsg("table \"%s.%s\" may hold rows of a copy that did not finish",
				   get_namespace_name(get_rel_namespace(relid)), get_rel_name(relid)),
			errdetail(
				"It has been rewritten or published since, so the pool cannot safely remove them."),
			errhint("%s", hint));
	}
}
