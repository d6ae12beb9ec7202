/*
 * undo.h
 *	  Taking back a split copy that did not finish.
 */
#ifndef SYNCPOOL_UNDO_H
#define SYNCPOOL_UNDO_H

#include "nodes/pg_list.h"
#include "storage/lock.h"

/*
 * Each part of a split copy holds this lock, shared, in the transaction that
 * writes it.  To take it exclusively is to wait for them all.
 */
extern void syncpool_parts_lock_tag(LOCKTAG *tag, Oid subid, Oid relid);

/* The tables that have something to be taken back.  Needs a transaction. */
extern List *syncpool_undo_pending(Oid subid);

/*
 * Removes our rows and rebuilds the indexes that we left invalid, if there are
 * any, in the caller's transaction.  The copy's owner must have stopped.
 */
extern void syncpool_undo_table(Oid subid, Oid relid);

#endif /* SYNCPOOL_UNDO_H */
