/*
 * purge.h
 *	  Removing rows from local tables, without firing triggers.
 */
#ifndef SYNCPOOL_PURGE_H
#define SYNCPOOL_PURGE_H

#include "nodes/pg_list.h"

/*
 * Removes the rows that these transactions (a List of OIDs) inserted, and no
 * others.  Fires no trigger.  The tree must be locked for writing.
 */
extern void syncpool_rows_remove(List *tree, List *xids);

/* Likewise for every row, whose number it returns. */
extern int64 syncpool_rows_remove_all(List *tree);

/* Gives a table that has only dead rows new storage, if nobody is using it. */
extern bool syncpool_dead_rows_discard(Oid relid);

#endif /* SYNCPOOL_PURGE_H */
