/*
 * differences.h
 *	  The single rows in which a table differs.
 */
#ifndef SYNCPOOL_VERIFY_DIFFERENCES_H
#define SYNCPOOL_VERIFY_DIFFERENCES_H

#include "verify/pass.h"

/*
 * Two rows with the same key, or one and NULL.  The local row has only the
 * values of its key.  They last as long as the call.  Returns false to stop.
 */
typedef bool (*SyncpoolDifferenceVisitor)(const SyncpoolRow *theirs, const SyncpoolRow *ours,
										  SyncpoolCodec *codecs, void *arg);

typedef struct SyncpoolSearch
{
	/* How much of the table to look at.  Each bucket gives at least one difference. */
	int max_buckets;
	int64 max_rows;

	/* So much of the table may be fetched, beside a little for each bucket. */
	int64 spare_bytes;

	/* If set, this may change the hashes of each of the publisher's rows before they are paired. */
	void (*adjust)(SyncpoolRow *theirs, SyncpoolCodec *codecs, void *arg);

	/* If set, this may make buckets differ, whose rows are then paired too. */
	void (*mark)(const SyncpoolDigest *digest, void *arg);

	SyncpoolDifferenceVisitor visit;
	void *arg;
} SyncpoolSearch;

/* differences.c */
extern bool syncpool_differences_find(SyncpoolVerifier *verifier, const SyncpoolCompared *table,
									  const SyncpoolCut *cut, const SyncpoolDigest *digest,
									  const SyncpoolSearch *search, SyncpoolPassStop *why);

/* detail.c */
extern void syncpool_compared_name_rows(SyncpoolVerifier *verifier, SyncpoolCompared *table,
										const SyncpoolCut *cut, const SyncpoolDigest *digest);

/* verdict.c */
extern bool syncpool_compared_is_clear(SyncpoolCompared *table, const SyncpoolCut *cut,
									   const SyncpoolDigest *digest);
extern bool syncpool_compared_judge(SyncpoolCompared *table, const SyncpoolCut *cut,
									const SyncpoolDigest *digest);

#endif /* SYNCPOOL_VERIFY_DIFFERENCES_H */
