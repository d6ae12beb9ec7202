/*
 * input.h
 *	  The rows of a COPY, routed and checked, for a caller that stores them itself.
 */
#ifndef SYNCPOOL_INPUT_H
#define SYNCPOOL_INPUT_H

#include "commands/copy.h"

#include "load/load.h"
#include "server/decode.h"
#include "server/route.h"

typedef struct SyncpoolInput
{
	CopyFromState copy;
	SyncpoolDecoder *decoder; /* NULL if the server parses the rows */
	SyncpoolRouter router;
	MemoryContext context;
	ErrorContextCallback callback;
	int64 rows; /* read so far */
} SyncpoolInput;

/* Until syncpool_input_end(), errors have COPY's context. */
extern void syncpool_input_begin(SyncpoolInput *input, const SyncpoolLoad *load, CopyFromState copy,
								 Relation rel);

/*
 * The next row, in the format of input->router.leaf, or NULL.  With a row, it switches
 * to a memory context that the next call resets.
 */
extern TupleTableSlot *syncpool_input_next(SyncpoolInput *input);

extern void syncpool_input_end(SyncpoolInput *input);

#endif /* SYNCPOOL_INPUT_H */
