/*
 * swap.h
 *	  Private storage in the likeness of a table, and exchanging the two.
 */
#ifndef SYNCPOOL_SWAP_H
#define SYNCPOOL_SWAP_H

#include "nodes/pg_list.h"
#include "utils/relcache.h"

/*
 * Creates an empty relation of this name in pg_catalog, with the table's owner
 * and physical layout but no constraints, indexes or TOAST table, and returns it
 * locked.  It is dropped along with the table or the extension.
 */
extern Oid syncpool_storage_create(Relation table, const char *name);

/* Gives the storage a TOAST table like the table's, if its columns call for one.  Locks it. */
extern void syncpool_storage_add_toast(Oid storage, Oid table);

extern void syncpool_storage_drop(Oid storage);

/*
 * Gives the table the files of the storage, which holds this many rows, and
 * each index those of its counterpart in "built"; then drops the storage.  The
 * table, its TOAST table and its indexes must have AccessExclusiveLock.
 */
extern void syncpool_storage_swap(Oid table, Oid storage, int64 rows, List *indexes, List *built);

#endif /* SYNCPOOL_SWAP_H */
