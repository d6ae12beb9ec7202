/*
 * weights.h
 *	  Cheap sort keys for collated text.
 */
#ifndef SYNCPOOL_WEIGHTS_H
#define SYNCPOOL_WEIGHTS_H

#define SYNCPOOL_LONGEST_KEY 255

typedef struct SyncpoolWeights SyncpoolWeights;

/* For a collation that does not simply compare bytes. */
extern SyncpoolWeights *syncpool_weights_create(Oid collation);

/*
 * Writes the text's key and returns its length.  Keys that differ are nearly
 * always in the order of their texts.  Equal keys say nothing.
 */
extern int syncpool_weights_key(SyncpoolWeights *weights, const char *text, int length, uint8 *key);

#endif /* SYNCPOOL_WEIGHTS_H */
