/*
 * legacy.c
 *	  Taking back a split copy that version 1.0 left half done.
 *
 * That version committed parts into the table itself, with its indexes marked
 * invalid, and recorded both in syncpool.undo_catalog.  Nothing writes to that
 * relation any more, and no other file knows its format.
 */
#include "postgres.h"

#include "access/table.h"
#include "access/xact.h"
#include "storage/lmgr.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"

#include "catalog/store.h"
#include "compat.h"
#include "load/legacy.h"
#include "target/purge.h"
#include "target/table.h"

#define UNDO_LOAD 'l'  /* a split copy has begun */
#define UNDO_ROWS 'x'  /* this transaction wrote part of it */
#define UNDO_INDEX 'i' /* this index was marked invalid */
#define UNDO_LEAF 'p'  /* this was a leaf of the table */
#define UNDO_FILE 'f'  /* a leaf of the table had this relfilenode */

typedef struct UndoRecord
{
	Oid relid;
	char kind;
	uint32 object;
} UndoRecord;

static const SyncpoolField fields[] = {
	SYNCPOOL_FIELD(32, UndoRecord, relid),
	SYNCPOOL_FIELD(BYTE, UndoRecord, kind),
	SYNCPOOL_FIELD(32, UndoRecord, object),
	{SYNCPOOL_FIELD_END, 0},
};

static SyncpoolStore store = {"undo_catalog", fields, sizeof(UndoRecord)};

static List *
objects_of(List *records, char kind)
{
	List *objects = NIL;

	foreach_ptr(const UndoRecord, record, records)
	{
		if (record->kind == kind)
			objects = lappend_oid(objects, kind == UNDO_LOAD ? record->relid : record->object);
	}
	return objects;
}

List *
syncpool_legacy_tables(Oid subid)
{
	return objects_of(syncpool_store_rows(&store, subid, InvalidOid), UNDO_LOAD);
}

/*
 * The rows are told by xmin, and ALTER TABLE gives the rows that it rewrites its
 * own.  Subscribers of a table that has been published since would keep them.
 */
static bool
remove_rows(List *tree, List *xids, List *files)
{
	List *rewritten = NIL;

	if (syncpool_tree_is_published(tree))
		return syncpool_tree_is_empty(tree);

	foreach_oid(leaf, syncpool_table_leaves(tree))
	{
		Relation rel = table_open(leaf, NoLock);

		if (!list_member_oid(files, rel->rd_rel->relfilenode))
			rewritten = lappend_oid(rewritten, leaf);
		table_close(rel, NoLock);
	}
	syncpool_rows_remove(tree, xids);
	return syncpool_tree_is_empty(rewritten);
}

void
syncpool_legacy_undo(Oid subid, Oid relid, int level)
{
	List *records = syncpool_store_rows(&store, subid, relid);
	List *xids = objects_of(records, UNDO_ROWS);
	ReindexParams params = {0};
	List *tree;
	bool complete;

	if (records == NIL)
		return;

	/* A leaf that has been detached still has the rows, and may come back. */
	tree = syncpool_table_tree(relid, ShareUpdateExclusiveLock);
	foreach_oid(leaf, list_difference_oid(objects_of(records, UNDO_LEAF), tree))
	{
		LockRelationOid(leaf, ShareUpdateExclusiveLock);
		tree = lappend_oid(tree, leaf);
	}
	complete = xids == NIL || remove_rows(tree, xids, objects_of(records, UNDO_FILE));

	/* The user may have dropped an index, or built it again. */
	foreach_oid(indexid, objects_of(records, UNDO_INDEX))
	{
		if (SearchSysCacheExists1(INDEXRELID, ObjectIdGetDatum(indexid)) &&
			!get_index_isvalid(indexid))
			reindex_index(NULL, indexid, false, get_rel_persistence(indexid), &params);
		CommandCounterIncrement();
	}

	if (!complete)
		ereport(
			level, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			errmsg("table \"%s.%s\" may hold rows of a copy that did not finish",
				   get_namespace_name(get_rel_namespace(relid)), get_rel_name(relid)),
			errdetail(
				"It has been rewritten or published since, so the pool cannot safely remove them."),
			errhint("Empty it before it is synced again, as syncpool.resync() does."));
	if (complete || level >= WARNING)
		syncpool_store_delete(&store, subid, relid);
}
