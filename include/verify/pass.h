/*
 * pass.h
 *	  Reading a table on both servers at a cut: for sums, or for single rows.
 */
#ifndef SYNCPOOL_VERIFY_PASS_H
#define SYNCPOOL_VERIFY_PASS_H

#include "storage/itemptr.h"

#include "verify/table.h"

/* From this size on, a table is read in pieces and by several processes. */
#define SYNCPOOL_PIECEWISE_BYTES (8 * 1024 * 1024)

/* The rows whose keys' hashes end in one of these bit patterns. */
typedef struct SyncpoolSelection
{
	int bits;
	int count;
	uint64 *endings; /* sorted */
} SyncpoolSelection;

/* The rows of one ending, on both sides. */
typedef struct SyncpoolBucket
{
	int64 publisher_rows;
	int64 subscriber_rows;
	uint64 balance; /* the publisher's sum of hashes less ours; it wraps around */
	bool in_doubt;	/* a doubtful transaction changed one of them */
} SyncpoolBucket;

/* Divides each ending of a selection into buckets, by so many further bits. */
typedef struct SyncpoolDigest
{
	SyncpoolSelection selection;
	int more_bits;
	int nbuckets;
	SyncpoolBucket *buckets;
} SyncpoolDigest;

/* A row of either side.  All of it lasts only as long as the visit. */
typedef struct SyncpoolRow
{
	uint64 key;
	uint64 hash;
	uint64 *hashes; /* by column */
	int ending;		/* its place in the selection */

	/* The publisher's; NULL in a local row. */
	SyncpoolSourceField *fields;

	/* The subscriber's: a version that was there at the cut, or may have been. */
	Datum *values;
	bool *nulls;
	Oid leaf;
	ItemPointerData tid;
	bool in_doubt;
} SyncpoolRow;

/* Hashes the rows of a selection, from either side, and passes them to a function. */
typedef struct SyncpoolReader
{
	const SyncpoolLayout *layout;
	const SyncpoolSelection *selection;
	SyncpoolCodec *codecs;
	void (*visit)(const SyncpoolRow *row, void *arg); /* is called in row_context */
	void *arg;
	SyncpoolRow row;
	MemoryContext row_context;
	struct BufferAccessStrategyData *strategy;

	/* Given a snapshot, a local scan notes any change of a key that it does not see. */
	Snapshot watches_keys_since;
	bool saw_key_change;
} SyncpoolReader;

/* What stopped a pass. */
typedef struct SyncpoolPassStop
{
	bool altered;	 /* the local table was */
	double too_slow; /* if not 0, the bytes a second that were not enough */
	int64 bytes_read;
	char refusal[512]; /* the publisher's error, if not empty */
} SyncpoolPassStop;

/* digest.c */
extern SyncpoolDigest *syncpool_digest_create(const SyncpoolCompared *table);
extern SyncpoolDigest *syncpool_digest_within(const SyncpoolSelection *selection, int more_bits);
extern int syncpool_selection_find(const SyncpoolSelection *selection, uint64 key);
extern SyncpoolBucket *syncpool_digest_bucket(const SyncpoolDigest *digest, int ending, uint64 key);
extern void syncpool_digest_add_row(const SyncpoolRow *row, void *digest);
extern SyncpoolBucket syncpool_digest_total(const SyncpoolDigest *digest);
extern bool syncpool_bucket_differs(const SyncpoolBucket *bucket);
extern SyncpoolSelection syncpool_digest_select(const SyncpoolDigest *digest, int max_buckets,
												int64 max_rows, int64 *rows);
extern SyncpoolReader *syncpool_reader_create(const SyncpoolLayout *layout,
											  const SyncpoolSelection *selection,
											  void (*visit)(const SyncpoolRow *, void *),
											  void *arg);
extern void syncpool_reader_take(SyncpoolReader *reader);

/* scan.c */
extern BlockNumber syncpool_leaf_blocks(const SyncpoolLeaf *leaf);
extern bool syncpool_leaf_scan(SyncpoolReader *reader, const SyncpoolLeaf *leaf,
							   const SyncpoolCut *cut, BlockNumber first, BlockNumber end);

extern bool syncpool_leaf_scan_keys(SyncpoolReader *reader, const SyncpoolLeaf *leaf,
									const SyncpoolCut *cut, Oid index, int64 first, int64 last);
extern bool syncpool_leaf_walk(const SyncpoolLeaf *leaf, const SyncpoolSlice *slice,
							   bool (*visit)(int64 key, void *arg), void *arg);

/* remote.c */

/* A statement in two parts, between which goes a condition or "true". */
typedef struct SyncpoolStatement
{
	char *head;
	char *tail; /* NULL if it takes no condition */
	bool gives_sums;
} SyncpoolStatement;

extern SyncpoolStatement syncpool_statement_for_sums(const SyncpoolCompared *table,
													 const SyncpoolDigest *digest);
extern SyncpoolStatement syncpool_statement_for_rows(const SyncpoolCompared *table,
													 const SyncpoolSelection *selection);
extern char *syncpool_statement_text(const SyncpoolStatement *statement, const char *condition);
extern PGresult *syncpool_remote_read_sums(SyncpoolConn *conn, SyncpoolDigest *digest);
extern PGresult *syncpool_remote_read_rows(SyncpoolConn *conn, SyncpoolReader *reader,
										   void (*received)(int64 bytes, void *arg), void *arg);
extern void syncpool_remote_settle(SyncpoolConn *conn);

/* pass.c; both return false if the pass was stopped */
extern bool syncpool_pass_can_be_sent_ahead(const SyncpoolCompared *table);
extern bool syncpool_pass_sum(SyncpoolVerifier *verifier, const SyncpoolCompared *table,
							  const SyncpoolCut *cut, SyncpoolDigest *digest, bool sent_ahead,
							  SyncpoolPassStop *why);
extern bool syncpool_pass_list(SyncpoolVerifier *verifier, const SyncpoolCompared *table,
							   const SyncpoolCut *cut, SyncpoolReader *reader,
							   SyncpoolPassStop *why);

#endif /* SYNCPOOL_VERIFY_PASS_H */
