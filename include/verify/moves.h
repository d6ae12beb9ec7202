/*
 * moves.h
 *	  The changes of keys that a table under repair has not received.
 */
#ifndef SYNCPOOL_VERIFY_MOVES_H
#define SYNCPOOL_VERIFY_MOVES_H

#include "utils/hsearch.h"

#include "verify/mend.h"
#include "verify/table.h"

/* An entry for each key that a row has left or taken.  Keys are hashes, as in SyncpoolRow. */
typedef struct SyncpoolMove
{
	uint64 key;

	/* The key under which the row that has it now is known here; one of no row, if it is new. */
	uint64 former;
} SyncpoolMove;

/* In a pool worker.  Returns SyncpoolMoves by their keys, for the table's present layout. */
extern HTAB *syncpool_moves_read(const SyncpoolCompared *table, const SyncpoolBacklog *backlog);

#endif /* SYNCPOOL_VERIFY_MOVES_H */
