/*
 * modify.h
 *	  Writing single rows as the apply worker would, but by their position.
 *
 * The columns of a row that is passed are matched to the table's by name, and
 * must have their types.  The table must be locked for writing.  A row that a
 * local session has updated meanwhile is followed to its latest version.
 */
#ifndef SYNCPOOL_MODIFY_H
#define SYNCPOOL_MODIFY_H

#include "executor/tuptable.h"

typedef enum SyncpoolUpdateResult
{
	SYNCPOOL_ROW_UPDATED,
	SYNCPOOL_ROW_UNCHANGED, /* it had those values, and was not written */
	SYNCPOOL_ROW_GONE
} SyncpoolUpdateResult;

/* Other columns get their defaults.  The row is routed to its partition. */
extern void syncpool_row_insert(Oid relid, TupleTableSlot *row);

/* Other columns keep their values.  A row that would leave its partition is an error. */
extern SyncpoolUpdateResult syncpool_row_update(Oid leaf, ItemPointerData tid, TupleTableSlot *row);

/* Returns false if it is gone.  Given a virtual slot, stores the old row there. */
extern bool syncpool_row_delete(Oid leaf, ItemPointerData tid, TupleTableSlot *old);

/* Overwrites the columns of a virtual slot that the row has too, without copying. */
extern void syncpool_row_overlay(TupleTableSlot *slot, TupleTableSlot *row);

#endif /* SYNCPOOL_MODIFY_H */
