/*
 * weights.h
 *	  Cheap sort keys for collated text.
 */
#ifndef SYNCPOOL_WEIGHTS_H
#define SYNCPOOL_WEIGHTS_H

/*
 * A string's digit has so many of its bytes, and then the number of bytes from that
 * digit on, up to one more than that.
 */
#define SYNCPOOL_DIGIT_BYTES 7

/* How far the key of a text, which must be shorter than 4 kB, has been read.  Zero at first. */
typedef struct SyncpoolKeyPlace
{
	uint16 in_text : 12;
	uint16 in_unit : 4;
} pg_attribute_packed() SyncpoolKeyPlace;

typedef struct SyncpoolWeights SyncpoolWeights;

/* For a collation that does not simply compare bytes.  NULL if it sorts numbers by value. */
extern SyncpoolWeights *syncpool_weights_create(Oid collation);

/*
 * Returns the next digit of the text's key, and moves the place on.  Keys that differ
 * are nearly always in the order of their texts.  Equal keys say nothing.
 */
extern uint64 syncpool_weights_digit(SyncpoolWeights *weights, const char *text, int length,
									 SyncpoolKeyPlace *place);

#endif /* SYNCPOOL_WEIGHTS_H */
