/*
 * decode.h
 *	  Reading rows of a binary COPY where they lie.
 */
#ifndef SYNCPOOL_DECODE_H
#define SYNCPOOL_DECODE_H

#include "commands/copy.h"
#include "executor/tuptable.h"

typedef struct SyncpoolDecoder SyncpoolDecoder;

/* For a binary COPY whose header has been read. */
extern SyncpoolDecoder *syncpool_decoder_create(CopyFromState copy);

/*
 * Does what NextCopyFrom() does, for a message that holds one row, and with the
 * same errors.  Returns false if it holds the trailer.  The message must
 * be writable, have a spare byte at its end, and outlast the values.
 */
extern bool syncpool_decode_row(SyncpoolDecoder *decoder, char *message, int length,
								ExprContext *context, Datum *values, bool *nulls);

#endif /* SYNCPOOL_DECODE_H */
