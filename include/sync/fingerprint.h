/*
 * fingerprint.h
 *	  All that the exactness of a table's copy depends on, and its comparison.
 */
#ifndef SYNCPOOL_FINGERPRINT_H
#define SYNCPOOL_FINGERPRINT_H

#include "replication/logicalproto.h"

#include "publisher/definition.h"

/* Stored as text, with a line for each member. */
typedef struct SyncpoolFingerprint
{
	const char *publisher; /* system identifier:timeline */

	/* As in SyncpoolDefinition. */
	const char *identity;
	const char *publications;
	const char *columns;
	const char *types;
	const char *members;
	const char *moves;

	/* Of the local table, and empty until they are added. */
	const char *copied;			/* :name of each column that the copy fills; empty if not known */
	const char *target_columns; /* number:name:xmin:version of the type */
	const char *target_leaves; /* it and its partitions:  OID:file:xmin in pg_inherits:last crash */

	const char *events; /* about new partitions of the source:  kind:OID:xid */
} SyncpoolFingerprint;

/* What a fingerprint is compared with. */
typedef struct SyncpoolReading
{
	Oid relid;
	const char *publisher;
	SyncpoolDefinition source;

	/* Set while the copy relies on each row staying in its block. */
	bool by_blocks;
} SyncpoolReading;

extern char *syncpool_fingerprint_publisher(int64 system_id, int32 timeline);

/* Of the publisher's side. */
extern SyncpoolFingerprint *syncpool_fingerprint_take(const SyncpoolReading *reading);

/*
 * These add the local side: the columns before the first row is copied, and the files
 * after the last.  They and the comparison need a transaction.
 */
extern void syncpool_fingerprint_add_columns(SyncpoolFingerprint *fingerprint, Oid relid,
											 const SyncpoolSource *source);
extern void syncpool_fingerprint_add_files(SyncpoolFingerprint *fingerprint, Oid relid);

/*
 * NULL if the copy can still be made exact, or else words to follow "must be copied
 * again, as".  Partitions that have joined without rows are added to the fingerprint.
 */
extern const char *syncpool_fingerprint_compare(SyncpoolFingerprint *fingerprint,
												const SyncpoolReading *now);

/* The same result for the stream's description of the source. */
extern const char *syncpool_fingerprint_compare_stream(const SyncpoolFingerprint *fingerprint,
													   const LogicalRepRelation *remote);

/*
 * Catch-up notes a change that this transaction has made in a partition of the source.
 * If that returns true, the fingerprint must be stored with the change.
 */
extern bool syncpool_fingerprint_note_partition(SyncpoolFingerprint *fingerprint, Oid partition,
												TransactionId xid);

/* Can catch-up go on after a TRUNCATE from the stream?  If so, it must add the files anew. */
extern bool syncpool_fingerprint_allows_truncate(const SyncpoolFingerprint *fingerprint, Oid relid);

/* Sets the names of the columns that the copy has filled, if it knows them. */
extern void syncpool_fingerprint_get_copied(const SyncpoolFingerprint *fingerprint, int *natts,
											char ***attnames);

/* Are the local table's rows still in the files that the copy put them in? */
extern bool syncpool_fingerprint_has_files(const SyncpoolFingerprint *fingerprint, Oid relid);

extern char *syncpool_fingerprint_out(const SyncpoolFingerprint *fingerprint);
extern SyncpoolFingerprint *syncpool_fingerprint_in(const char *text);

#endif /* SYNCPOOL_FINGERPRINT_H */
