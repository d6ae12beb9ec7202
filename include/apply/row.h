/*
 * row.h
 *	  Applying a replicated row change with our own code.
 */
#ifndef SYNCPOOL_ROW_H
#define SYNCPOOL_ROW_H

#include "replication/logicalrelation.h"

/* Are the rows of this open table or partition found by their bytes, for lack of a key? */
extern bool syncpool_row_is_keyless(const LogicalRepRelMapEntry *entry);

/*
 * Applies the INSERT, UPDATE or DELETE message at the cursor, which is on the
 * message type, to its open relation.  Needs a transaction, and ends the command.
 * Allocates in CurrentMemoryContext, which the caller resets.
 */
extern void syncpool_row_apply(LogicalRepRelMapEntry *entry, StringInfo message);

#endif /* SYNCPOOL_ROW_H */
