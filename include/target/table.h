/*
 * table.h
 *	  Looking at local tables.  All of it needs a transaction.
 */
#ifndef SYNCPOOL_TABLE_H
#define SYNCPOOL_TABLE_H

#include "access/xlogdefs.h"
#include "catalog/pg_attribute.h"
#include "nodes/pg_list.h"
#include "storage/lockdefs.h"
#include "utils/relcache.h"
#include "utils/snapshot.h"

/* The table and its partitions, but no inheritance children. */
extern List *syncpool_table_tree(Oid relid, LOCKMODE mode);

/* Those of them that have storage. */
extern List *syncpool_table_leaves(List *tree);

/*
 * Text that changes when this server recovers from a crash, which empties unlogged tables
 * but keeps the numbers of their files.  It also changes if the statistics are reset.
 */
extern char *syncpool_last_crash(void);

extern bool syncpool_rel_has_rows(Relation rel, Snapshot snapshot);

/* These need the tree locked. */
extern bool syncpool_tree_is_empty(List *tree);
extern bool syncpool_tree_is_heap(List *tree); /* every leaf is */
extern bool syncpool_tree_fires_triggers(List *tree);
extern bool syncpool_tree_is_published(List *tree);
extern int64 syncpool_tree_count(List *tree);

/*
 * Rows that we have inserted less those deleted, by the server's statistics.  Only the
 * difference between two calls in one transaction, with no TRUNCATE between, has a meaning.
 */
extern int64 syncpool_tree_net_inserts(List *tree);

/* Would a second copy of any row fail on a unique index, if a copy fills these columns? */
extern bool syncpool_tree_rejects_duplicates(List *tree, int natts, char **attnames);

/*
 * Is an index by which its rows are found being rebuilt or dropped concurrently?
 * A command that starts later waits for the caller's RowExclusiveLock.
 */
extern bool syncpool_tree_is_being_reindexed(List *tree);

/* A row of pg_subscription_rel. */
typedef struct SyncpoolSubscriptionRel
{
	Oid subid;
	Oid relid;
	char state;
	XLogRecPtr lsn;
} SyncpoolSubscriptionRel;

/* Those that have this OID in this column.  NULL is the catalog snapshot. */
extern List *syncpool_subscription_rels(AttrNumber column, Oid value, Snapshot snapshot);

/* Those for the tree and for its root's ancestors. */
extern List *syncpool_tree_subscriptions(List *tree, Snapshot snapshot);

/*
 * Some other subscription, or this one under another name, that writes to the
 * tree's rows; InvalidOid if there is none.
 */
extern Oid syncpool_tree_other_subscription(List *tree, Oid subid);

/* Raises core's errors if the current user may not replicate into the table. */
extern void syncpool_table_check_access(Oid relid, int acl_mode);

extern bool syncpool_column_is_among(Form_pg_attribute column, int natts, char **attnames);

/*
 * Does a COPY into these columns of a locked table call a default that may look at the
 * rows before?  Then it inserts them one at a time.
 */
extern bool syncpool_table_has_volatile_default(Oid relid, int natts, char **attnames);

#endif /* SYNCPOOL_TABLE_H */
