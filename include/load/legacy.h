/*
 * legacy.h
 *	  Taking back a split copy that version 1.0 left half done.
 *
 * All of it needs a transaction.
 */
#ifndef SYNCPOOL_LEGACY_H
#define SYNCPOOL_LEGACY_H

#include "nodes/pg_list.h"

/* The subscription's tables that have one. */
extern List *syncpool_legacy_tables(Oid subid);

/*
 * Removes its rows and rebuilds the indexes that it left invalid, if the table
 * has one.  If some of its rows may be left, that is reported at this level, and
 * from WARNING up it is reported for the last time.
 */
extern void syncpool_legacy_undo(Oid subid, Oid relid, int level);

#endif /* SYNCPOOL_LEGACY_H */
