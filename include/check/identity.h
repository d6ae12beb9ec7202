/*
 * identity.h
 *	  Whether updated and deleted rows can be published, and found again.
 */
#ifndef SYNCPOOL_IDENTITY_H
#define SYNCPOOL_IDENTITY_H

#include "utils/relcache.h"

#include "check/findings.h"

/* What the stream has of the old row in every update and delete of a table. */
typedef struct SyncpoolOldRow
{
	bool is_sent; /* false if none is published, or all fail on the publisher */
	bool is_whole;
	List *columns; /* unless it is whole: String nodes */
} SyncpoolOldRow;

/*
 * Reports, for the local table relid, what makes updates and deletes of its source
 * fail on the publisher or arrive without a key.
 */
extern SyncpoolOldRow syncpool_check_source_identity(SyncpoolCheck *check, Oid relid,
													 const SyncpoolRemoteTable *source,
													 int version);

/* The names of a local index's key columns, as String nodes; empty for an expression. */
extern List *syncpool_index_columns(Relation rel, Oid index);

/* The table as this server would publish it to one without the pool; NULL if it is out of scope. */
extern const SyncpoolTable *syncpool_check_local_table(SyncpoolCheck *check, Relation rel);

/* The error that a publication of this server makes UPDATE or DELETE raise, or NULL. */
extern ErrorData *syncpool_publication_refusal(Relation rel);

#endif /* SYNCPOOL_IDENTITY_H */
