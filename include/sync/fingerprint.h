/*
 * fingerprint.h
 *	  All that the exactness of a table's copy depends on, and its comparison.
 */
#ifndef SYNCPOOL_FINGERPRINT_H
#define SYNCPOOL_FINGERPRINT_H

#include "publisher/definition.h"

/* Stored as text, with a line for each member. */
typedef struct SyncpoolFingerprint
{
	const char *publisher; /* system identifier:timeline */

	/* As in SyncpoolDefinition. */
	const char *identity;
	const char *publications;
	const char *columns;
	const char *members;
	const char *moves;

	/* Of the local table; empty until the copy is about to be committed. */
	const char *target_columns; /* number:name */
	const char *target_leaves;	/* the table or its partitions:  OID:file:xmin in pg_inherits */

	const char *events; /* what catch-up has noted:  kind:value */

	/* Not stored: the local files in which a count last found no row missing. */
	const char *counted_leaves;
} SyncpoolFingerprint;

typedef enum SyncpoolLikeness
{
	SYNCPOOL_HARMLESS,	  /* the same, or different only in ways that do no harm */
	SYNCPOOL_UNEXPLAINED, /* has new files, which the stream or a count may explain */
	SYNCPOOL_HARMFUL
} SyncpoolLikeness;

/* What a fingerprint is compared with. */
typedef struct SyncpoolReading
{
	Oid relid;
	const char *publisher;
	SyncpoolDefinition source;

	/*
	 * Set once catch-up has passed the moment of the reading, and no lock of a
	 * cutover is held.  Nothing is then left unexplained.
	 */
	bool caught_up;
	int64 rows_held;

	/* Set while the copy relies on each row staying in its block. */
	bool by_blocks;
} SyncpoolReading;

extern char *syncpool_fingerprint_publisher(int64 system_id, int32 timeline);

/* Of the publisher's side. */
extern SyncpoolFingerprint *syncpool_fingerprint_take(const SyncpoolReading *reading);

/* Adds the local side.  This and the next two need a transaction. */
extern void syncpool_fingerprint_add_target(SyncpoolFingerprint *fingerprint, Oid relid);

/*
 * *reason completes the words "must be copied again, as".  Partitions that have
 * joined without rows are added to the fingerprint, in the current memory context.
 */
extern SyncpoolLikeness syncpool_fingerprint_compare(SyncpoolFingerprint *fingerprint,
													 const SyncpoolReading *now,
													 const char **reason);

/*
 * Catch-up notes a TRUNCATE that it has applied, a change in a partition of the
 * source, and changes under these column names.  The fingerprint must then be
 * stored with the changes, unless the function returns false.
 */
extern void syncpool_fingerprint_note_truncate(SyncpoolFingerprint *fingerprint, Oid relid,
											   TransactionId xid);
extern bool syncpool_fingerprint_note_partition(SyncpoolFingerprint *fingerprint, Oid partition);
extern bool syncpool_fingerprint_note_columns(SyncpoolFingerprint *fingerprint, Oid relid,
											  int natts, char **attnames);

/* Are the local table's rows still in the files that the copy put them in? */
extern bool syncpool_fingerprint_has_files(const SyncpoolFingerprint *fingerprint, Oid relid);

extern char *syncpool_fingerprint_out(const SyncpoolFingerprint *fingerprint);
extern SyncpoolFingerprint *syncpool_fingerprint_in(const char *text);

#endif /* SYNCPOOL_FINGERPRINT_H */
