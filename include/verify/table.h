/*
 * table.h
 *	  The comparison of one table with its source.
 */
#ifndef SYNCPOOL_VERIFY_TABLE_H
#define SYNCPOOL_VERIFY_TABLE_H

#include "verify/cut.h"

/* How much of a row is shown in "detail". */
#define SYNCPOOL_LABEL_COLUMNS 8
#define SYNCPOOL_LABEL_LENGTH 64

/* The rows whose hashes end in the same bits.  The sum wraps around. */
typedef struct SyncpoolBucket
{
	int64 rows;
	uint64 sum;
} SyncpoolBucket;

/* A row that a doubtful transaction added (1) or removed (-1). */
typedef struct SyncpoolChange
{
	uint64 hash;
	int place;
	int sign;
} SyncpoolChange;

typedef struct SyncpoolColumn
{
	char *name;
	Oid type;		  /* the local one */
	char *expression; /* gives the publisher's value as it is stored here */
	bool in_label;
} SyncpoolColumn;

/* A local table that has storage, as it was before the cut. */
typedef struct SyncpoolLeaf
{
	Oid relid;
	Oid filenode;
} SyncpoolLeaf;

typedef enum SyncpoolVerdict
{
	SYNCPOOL_PENDING, /* another round may tell */
	SYNCPOOL_EQUAL,
	SYNCPOOL_DIFFERENT,
	SYNCPOOL_UNDECIDED
} SyncpoolVerdict;

typedef struct SyncpoolCompared
{
	Oid relid;
	SyncpoolSource source;

	/* What the publications leave out, or NULL, and what they still ensure. */
	const char *withheld;
	bool gets_inserts;
	bool gets_updates;

	/* The outcome so far.  A count is -1 if it is not known. */
	SyncpoolVerdict verdict;
	char *detail;
	int64 publisher_rows;
	int64 subscriber_rows;

	/* Carried from round to round. */
	bool only_sure_columns;
	bool matched;		  /* an earlier round matched, but had doubts ... */
	uint64 *doubted_rows; /* ... about these rows, sorted */
	int ndoubted_rows;

	/* Of the present round. */
	List *leaves;
	XLogRecPtr synced_at;
	const char *shared; /* what else writes to the table, or NULL */
	bool keyed;			/* on both sides */
	List *columns;
	char *unsure_column; /* the first whose conversion we can only guess */
	int nbuckets;		 /* a power of two */
	bool *suspect;		 /* the buckets in which to look for differing rows */
} SyncpoolCompared;

/* One side's checksums. */
typedef struct SyncpoolDigest
{
	SyncpoolBucket *buckets;
	SyncpoolChange *changes;
	int nchanges;
	int capacity;
	bool overflowed;
} SyncpoolDigest;

/* One version of a local row, added at "born" and removed at "died". */
typedef struct SyncpoolRow
{
	uint64 hash;
	int born;
	int died;
	char **values; /* NULL for a null */
} SyncpoolRow;

typedef void (*SyncpoolRowVisitor)(const SyncpoolCompared *table, const SyncpoolRow *row,
								   void *arg);

/* verdict.c */
extern void syncpool_compared_conclude(SyncpoolCompared *table, SyncpoolVerdict verdict,
									   const char *format, ...) pg_attribute_printf(3, 4);
extern void syncpool_compared_judge(SyncpoolCompared *table, const SyncpoolCut *cut,
									const SyncpoolDigest *theirs, SyncpoolDigest *ours);

/* The next three return false once they have given the table its detail. */

/* target.c */
extern bool syncpool_compared_inspect(SyncpoolCompared *table, Oid subid);
extern bool syncpool_compared_unchanged(SyncpoolCompared *table, Oid subid);

/* columns.c */
extern bool syncpool_compared_choose_columns(SyncpoolCompared *table,
											 const SyncpoolVerifier *verifier);

/* scan.c; false if the table was altered */
extern bool syncpool_compared_scan(const SyncpoolCompared *table, const SyncpoolCut *cut,
								   SyncpoolRowVisitor visit, void *arg);

/* digest.c */
extern char *syncpool_digest_rows_query(const SyncpoolCompared *table, bool with_label);
extern char *syncpool_digest_query(const SyncpoolCompared *table);
extern SyncpoolDigest *syncpool_digest_read(const SyncpoolCompared *table, const PGresult *result);
extern SyncpoolDigest *syncpool_digest_local(const SyncpoolCompared *table, const SyncpoolCut *cut);
extern char *syncpool_row_label(const SyncpoolCompared *table, const SyncpoolRow *row);

/* keys.c */
extern void syncpool_compared_find_keys(SyncpoolCompared *table, SyncpoolConn *conn,
										const SyncpoolCut *cut);

/* publications.c */
extern void syncpool_verifier_note_withheld(SyncpoolVerifier *verifier, List *tables);

/* round.c */
extern void syncpool_verifier_compare(SyncpoolVerifier *verifier, List *tables);

static inline int
syncpool_bucket_of(const SyncpoolCompared *table, uint64 hash)
{
	return (int) (hash & (uint64) (table->nbuckets - 1));
}

/* What a row version adds to the table, leaving doubtful transactions aside. */
static inline int
syncpool_row_weight(const SyncpoolRow *row)
{
	return (row->born == SYNCPOOL_BEFORE_CUT) - (row->died == SYNCPOOL_BEFORE_CUT);
}

#endif /* SYNCPOOL_VERIFY_TABLE_H */
