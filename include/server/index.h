/*
 * index.h
 *	  Building a local table's indexes after its rows are loaded.
 */
#ifndef SYNCPOOL_INDEX_H
#define SYNCPOOL_INDEX_H

#include "nodes/pg_list.h"

/* The indexes of the tree that could be left out of a load. */
extern List *syncpool_indexes_deferrable(List *tree);

/* An index that is not usable is neither maintained nor read. */
extern void syncpool_index_set_usable(Oid indexid, bool usable);

/* Can it be built only by whoever has ShareUpdateExclusiveLock on the table? */
extern bool syncpool_index_needs_table_lock(Oid indexid);

/* Builds it in new storage and makes it usable.  Needs ShareLock on it. */
extern void syncpool_index_rebuild(Oid indexid);

/*
 * Tries for a moment to add AccessExclusiveLock to ShareLock on the indexes,
 * as must be done before a rebuild of indexes that others can use is committed.
 */
extern bool syncpool_indexes_seize(List *indexes);

#endif /* SYNCPOOL_INDEX_H */
