/*
 * target.c
 *	  Whether a local table can be verified, and whether it stayed as it was.
 *
 * No lock is held from the cut to the end of a scan, since a replicated
 * TRUNCATE would wait for it.  Instead we note the table's storage and its sync
 * before the cut, and throw the round away if either has changed after it.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "catalog/pg_am.h"
#include "utils/inval.h"
#include "utils/rls.h"
#include "utils/snapmgr.h"
#include "utils/syscache.h"

#include "base/system.h"
#include "compat.h"
#include "target/table.h"
#include "verify/table.h"

typedef struct Target
{
	List *leaves;
	bool all_heap;
	char state;
	XLogRecPtr synced_at;
	const char *shared;
} Target;

static void
add_leaf(Target *target, Oid relid)
{
	HeapTuple tuple = SearchSysCache1(RELOID, ObjectIdGetDatum(relid));
	Form_pg_class class;

	if (!HeapTupleIsValid(tuple))
		return;
	class = (Form_pg_class) GETSTRUCT(tuple);
	if (class->relkind != RELKIND_PARTITIONED_TABLE)
	{
		SyncpoolLeaf *leaf = palloc(sizeof(SyncpoolLeaf));

		leaf->relid = relid;
		leaf->filenode = class->relfilenode;
		target->leaves = lappend(target->leaves, leaf);
		target->all_heap &= class->relam == HEAP_TABLE_AM_OID;
	}
	ReleaseSysCache(tuple);
}

/* Reads the table's storage and subscriptions as they are now, without locking it. */
static Target
read_target(Oid subid, Oid relid)
{
	Target target = {.all_heap = true, .state = SUBREL_STATE_UNKNOWN};
	Snapshot snapshot;
	List *tree;

	AcceptInvalidationMessages();
	tree = syncpool_table_tree(relid, NoLock);
	foreach_oid(member, tree)
		add_leaf(&target, member);

	/* The system cache hears of a commit only some time after it is visible. */
	snapshot = RegisterSnapshot(GetLatestSnapshot());
	foreach_ptr(const SyncpoolSubscriptionRel, entry, syncpool_tree_subscriptions(tree, snapshot))
	{
		if (entry->subid != subid)
			target.shared = "another subscription also feeds the table";
		else if (entry->relid != relid)
			target.shared = "another published table also feeds it";
		else
		{
			target.state = entry->state;
			target.synced_at = entry->lsn;
		}
	}
	UnregisterSnapshot(snapshot);
	return target;
}

/*
 * Notes the table's storage and what writes to it, if it can be compared.  Only a
 * repair compares a table that the apply worker does not have.
 */
bool
syncpool_compared_inspect(SyncpoolCompared *table, Oid subid, bool must_be_synced)
{
	Target target = read_target(subid, table->relid);
	const char *obstacle = NULL;

	if (target.state == SUBREL_STATE_UNKNOWN)
		obstacle = "the table has left the subscription";
	else if (must_be_synced && !syncpool_state_is_synced(target.state))
		obstacle = "the table is not synced yet";
	else if (!target.all_heap)
		obstacle = "only tables with the access method \"heap\" can be verified";
	else if (check_enable_rls(table->relid, InvalidOid, true) == RLS_ENABLED)
		obstacle = "row-level security may hide rows of the subscriber's table from you";

	if (obstacle)
	{
		syncpool_compared_conclude(table, SYNCPOOL_UNDECIDED, "%s", obstacle);
		return false;
	}
	table->leaves = target.leaves;
	table->synced_at = target.synced_at;
	table->shared = target.shared;
	return true;
}

static bool
same_leaves(List *before, List *after)
{
	ListCell *old;
	ListCell *new;

	if (list_length(before) != list_length(after))
		return false;
	forboth(old, before, new, after)
	{
		if (memcmp(lfirst(old), lfirst(new), sizeof(SyncpoolLeaf)) != 0)
			return false;
	}
	return true;
}

/* Is the table still as syncpool_compared_inspect() found it? */
bool
syncpool_compared_unchanged(SyncpoolCompared *table, Oid subid)
{
	Target target = read_target(subid, table->relid);

	if (syncpool_state_is_synced(target.state) && target.synced_at == table->synced_at &&
		(target.shared == NULL) == (table->shared == NULL) &&
		same_leaves(table->leaves, target.leaves))
		return true;

	syncpool_compared_conclude(table, SYNCPOOL_PENDING,
							   "the subscriber's table was truncated or altered while it was read");
	return false;
}
