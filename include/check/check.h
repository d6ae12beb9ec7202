/*
 * check.h
 *	  The parts of syncpool.check().
 */
#ifndef SYNCPOOL_CHECK_H
#define SYNCPOOL_CHECK_H

#include "base/settings.h"
#include "check/facts.h"
#include "check/findings.h"
#include "check/identity.h"
#include "common/search_path.h"
#include "publisher/source.h"

/* A local table that is subscribed, or will be after a refresh. */
typedef struct SyncpoolCheckedTable
{
	Oid relid;
	bool to_copy; /* its copy is yet to be committed */
	bool in_load; /* its rows and indexes may be those of a copy under way */

	bool described; /* the rest is filled in */
	SyncpoolSource source;
	bool readable; /* it is to be copied, and the publisher's role may read it */
	SyncpoolOldRow old_row;
} SyncpoolCheckedTable;

/* One call of syncpool.check(). */
typedef struct SyncpoolSyncCheck
{
	SyncpoolCheck *check;
	List *tables;
	SyncpoolFacts *facts;
	TimestampTz trials_until; /* 0 before the first trial of rows */
	SyncpoolResult *callers;  /* the rows of search_path/callers.sql, once needed */
	SyncpoolPathJudge judge;
} SyncpoolSyncCheck;

/* For what syncpool.on_unsafe_copy refuses, or lets pass with a warning. */
static inline SyncpoolSeverity
syncpool_unsafe_copy_severity(void)
{
	return syncpool_on_unsafe_copy == ERROR ? SYNCPOOL_ERROR : SYNCPOOL_WARNING;
}

/* publisher.c.  Lists the tables, and describes as many of them as it can. */
extern void syncpool_check_publisher(SyncpoolSyncCheck *sync);

/* capacity.c.  Call it once the list of tables is complete, while connected to the publisher. */
extern void syncpool_check_capacity(const SyncpoolSyncCheck *sync);

/* target.c */
extern void syncpool_check_target(SyncpoolSyncCheck *sync, const SyncpoolCheckedTable *table);

/* columns.c.  For a table that is described. */
extern void syncpool_check_columns(const SyncpoolSyncCheck *sync, const SyncpoolCheckedTable *table,
								   Relation rel);

/*
 * search_path.c.  rel is the table or one of its partitions.  Returns true if it
 * has reported something.
 */
extern bool syncpool_check_search_path(SyncpoolSyncCheck *sync, const SyncpoolCheckedTable *table,
									   Relation rel);

/*
 * trial.c, for a table that is described and yet to be copied.  The first adds to
 * the list those constraints of part, which is the root or one of its partitions,
 * that the publisher does not vouch for.  The second tries the rows against them.
 */
extern List *syncpool_trial_add(List *tests, const SyncpoolSyncCheck *sync,
								const SyncpoolCheckedTable *table, Relation root, Relation part);
extern void syncpool_trial_run(List *tests, SyncpoolSyncCheck *sync,
							   const SyncpoolCheckedTable *table, Relation root);

#endif /* SYNCPOOL_CHECK_H */
