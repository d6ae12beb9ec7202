/*
 * table.h
 *	  The comparison of one table with its source.
 */
#ifndef SYNCPOOL_VERIFY_TABLE_H
#define SYNCPOOL_VERIFY_TABLE_H

#include "catalog/pg_class.h"
#include "storage/block.h"

#include "verify/cut.h"

/* Tables share a cut while they are smaller than this together. */
#define SYNCPOOL_ROUND_BYTES (64 * 1024 * 1024)

/* A local table that has storage, as it was before the cut. */
typedef struct SyncpoolLeaf
{
	Oid relid;
	Oid filenode;
} SyncpoolLeaf;

/* A column of the publisher's that SyncpoolSource does not say enough about. */
typedef struct SyncpoolAttribute
{
	char *name;
	Oid base; /* its type without domains, and the modifier of that */
	int32 typmod;
	bool generated;
	List *inputs; /* the names of the columns that it is generated from */
} SyncpoolAttribute;

#define SYNCPOOL_SLICE_RANGES 32

/* Consecutive ranges of the first column of a table's key, an integer. */
typedef struct SyncpoolSlice
{
	Oid index; /* the local one on that key */
	NameData column;
	int64 first;
	int64 last[SYNCPOOL_SLICE_RANGES];
	int nranges;
	int64 bytes; /* roughly, on the publisher */
} SyncpoolSlice;

/* At how many cuts a table is compared; see slices.c. */
typedef enum SyncpoolPace
{
	SYNCPOOL_WHOLE_IF_QUICK, /* the pass is given up if it is slow and can be sliced */
	SYNCPOOL_TOO_SLOW,
	SYNCPOOL_BY_SLICES,
	SYNCPOOL_WHOLE
} SyncpoolPace;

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
	bool only_replicated; /* leave out the generated columns that are not published */
	SyncpoolSource source;

	/* What the publications leave out, or NULL, and what they still ensure. */
	const char *withheld;
	bool gets_inserts;
	bool gets_updates;

	/* For diff(): what a round does with every difference, after calling "restart". */
	const struct SyncpoolSearch *search;
	void (*restart)(void *search_arg);

	/* The outcome so far.  A count is -1 if it is not known. */
	SyncpoolVerdict verdict;
	bool behind; /* the search was made without the apply worker having got there */
	char *detail;
	int64 publisher_rows;
	int64 subscriber_rows;
	char *uncompared; /* a sentence on a column that had to be left out, or NULL */

	/* Carried from round to round. */
	char *query_failure; /* why the publisher could not run a query of ours, or NULL */
	bool in_doubt;		 /* the last cut was too vague for this table */
	SyncpoolPace pace;
	SyncpoolSlice slice;
	double rows_per_second; /* of the pass that was too slow */
	double row_bytes;

	/* Of the present round. */
	List *leaves;
	XLogRecPtr synced_at;
	const char *shared; /* what else writes to the table, or NULL */
	List *attributes;
	SyncpoolLayout *layout;
	bool can_be_sliced;
	bool fetched;		/* all rows cross the network, and are hashed here */
	bool planned;		/* we may send other statements than core's COPY */
	BlockNumber blocks; /* of the publisher's largest leaf; 0 if it is read in one piece */
} SyncpoolCompared;

/* verdict.c */
extern void syncpool_compared_conclude(SyncpoolCompared *table, SyncpoolVerdict verdict,
									   const char *format, ...) pg_attribute_printf(3, 4);

/* Those that return false have given the table its detail. */

/* target.c */
extern bool syncpool_compared_inspect(SyncpoolCompared *table, Oid subid, bool must_be_synced);
extern bool syncpool_compared_unchanged(SyncpoolCompared *table, Oid subid);

/* columns.c */
extern bool syncpool_compared_choose_columns(SyncpoolCompared *table,
											 const SyncpoolVerifier *verifier);

/* describe.c */
extern SyncpoolCompared *syncpool_compared_create(Oid relid);
extern void syncpool_verifier_survey(SyncpoolVerifier *verifier, List *tables);
extern bool syncpool_compared_plan(SyncpoolVerifier *verifier, SyncpoolCompared *table);
extern List *syncpool_verifier_plan(SyncpoolVerifier *verifier, List *tables);
extern bool syncpool_compared_source_unchanged(SyncpoolCompared *table);

/* round.c */
extern void syncpool_verifier_decide(SyncpoolVerifier *verifier, List *tables);

/* slices.c */
extern void syncpool_verifier_decide_by_slices(SyncpoolVerifier *verifier, SyncpoolCompared *table);

/* verify.c */
extern void syncpool_verifier_run(Subscription *sub, List *tables);

/* Does core's own COPY of the table go through the planner? */
static inline bool
syncpool_compared_core_plans(const SyncpoolCompared *table)
{
	return table->source.relkind != RELKIND_RELATION || table->source.filter ||
		   table->source.has_generated;
}

#endif /* SYNCPOOL_VERIFY_TABLE_H */
