/*
 * undo.c
 *	  Taking back a split copy that did not finish.
 *
 * Workers do this, and so does any command that takes the table from the pool.
 */
#include "postgres.h"

#include "storage/lmgr.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"

#include "base/stop_point.h"
#include "catalog/records.h"
#include "compat.h"
#include "sync/undo.h"
#include "target/index.h"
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

void
syncpool_undo_table(Oid subid, Oid relid)
{
	List *xids = NIL;
	List *indexes = NIL;
	List *tree;
	LOCKTAG parts;
	ListCell *cell;

	if (syncpool_undo_records(subid, relid) == NIL)
		return;

	syncpool_parts_lock_tag(&parts, subid, relid);
	(void) LockAcquire(&parts, ExclusiveLock, false, false);
	foreach(cell, syncpool_undo_records(subid, relid))
	{
		SyncpoolUndoRecord *undo = lfirst(cell);

		if (undo->kind == SYNCPOOL_UNDO_ROWS)
			xids = lappend_oid(xids, undo->object);
		else if (undo->kind == SYNCPOOL_UNDO_INDEX)
			indexes = lappend_oid(indexes, undo->object);
	}

	tree = syncpool_table_tree(relid, ShareUpdateExclusiveLock);
	if (xids != NIL)
		syncpool_rows_remove(tree, xids);
	SYNCPOOL_STOP_POINT("during-undo", NULL);

	foreach(cell, indexes)
	{
		if (is_invalid_index(lfirst_oid(cell)))
			syncpool_index_rebuild(lfirst_oid(cell));
	}
	syncpool_undo_records_delete(subid, relid);
}
