/*
 * switchover.h
 *	  The parts of syncpool.check_switchover().  All need the inventory.
 */
#ifndef SYNCPOOL_SWITCHOVER_H
#define SYNCPOOL_SWITCHOVER_H

#include "check/findings.h"

/* coverage.c.  Each reports findings with the code that it is named after. */
extern void syncpool_check_unsubscribed(SyncpoolCheck *check);
extern void syncpool_check_replaced(SyncpoolCheck *check);
extern void syncpool_check_partial(SyncpoolCheck *check);
extern void syncpool_check_unpublished(SyncpoolCheck *check);
extern void syncpool_check_unlogged(SyncpoolCheck *check);
extern void syncpool_check_matview(SyncpoolCheck *check);
extern void syncpool_check_large_objects(SyncpoolCheck *check);
extern void syncpool_check_sequence(SyncpoolCheck *check);

/* contents.c */
typedef struct SyncpoolContents
{
	bool equal;
	int64 local_rows;
	int64 remote_rows; /* a lower bound unless counted_all */
	bool counted_all;
} SyncpoolContents;

/*
 * Compares the rows of two ordinary tables, in the columns that the local one
 * stores; an invalid relid stands for an empty table.  It plans no query on
 * either server.  Returns the error that kept it from doing so, or NULL.
 */
extern ErrorData *syncpool_contents_compare(SyncpoolCheck *check, const SyncpoolRemoteTable *remote,
											Oid relid, SyncpoolContents *contents);

/* way_back.c */
extern void syncpool_check_unwritable(SyncpoolCheck *check);
extern void syncpool_check_way_back(SyncpoolCheck *check);

#endif /* SYNCPOOL_SWITCHOVER_H */
