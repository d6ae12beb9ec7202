/*
 * mark.h
 *	  What is remembered of a ready table's source, and which changes put the table in doubt.
 */
#ifndef SYNCPOOL_MARK_H
#define SYNCPOOL_MARK_H

#include "publisher/definition.h"

/* Stored as text, with a line for each member. */
typedef struct SyncpoolMark
{
	/* As in SyncpoolDefinition.  The OID is 0 and the rest empty if there is no source. */
	const char *oid;
	const char *identity;
	const char *publications;
	const char *columns;
	const char *types;
	const char *members;
	const char *moves;
	const char *named;

	/* Of the local table. */
	const char *natts; /* with the dropped columns */
	const char *shape; /* a hash of the names, files and numbers of columns in its tree */
	const char *crash; /* if a crash would empty it, the time of the last */
} SyncpoolMark;

/* Needs a transaction, and takes no lock. */
extern SyncpoolMark syncpool_mark_take(Oid relid, const SyncpoolDefinition *source);

extern char *syncpool_mark_out(SyncpoolMark mark);
extern SyncpoolMark syncpool_mark_in(const char *text);

/* Why the table may have ceased to be exact between the two, or NULL. */
extern const char *syncpool_mark_doubt(Oid relid, const SyncpoolMark *then,
									   const SyncpoolMark *now);

extern bool syncpool_mark_has_member(const SyncpoolMark *mark, Oid partition);
extern bool syncpool_mark_has_unlogged_partition(const SyncpoolMark *mark);

/* Is the partition from this transaction, in which its TRUNCATE would have left no trace? */
extern bool syncpool_mark_may_have_added(const SyncpoolMark *mark, Oid partition,
										 TransactionId xid);

/* The names, in hex and as String nodes. */
extern List *syncpool_mark_added_columns(const SyncpoolMark *then, const SyncpoolMark *now);

/* Records that the table is exact, if its source is as in this definition and is logged. */
extern void syncpool_mark_exact(Oid subid, Oid relid, const SyncpoolDefinition *source);

#endif /* SYNCPOOL_MARK_H */
