/*
 * target.c
 *	  Whether a local table can be verified, and whether it stayed as it was.
 *
 * No lock is held from the cut to the end of a scan, since a replicated
 * TRUNCATE would wait for it.  Instead we note the table's storage and its sync
 * before the cut, and throw the round away if either has changed after it.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/htup_details.h"
#include "access/table.h"
#include "catalog/partition.h"
#include "catalog/pg_am.h"
#include "catalog/pg_inherits.h"
#include "utils/fmgroids.h"
#include "utils/inval.h"
#include "utils/lsyscache.h"
#include "utils/pg_lsn.h"
#include "utils/rls.h"
#include "utils/snapmgr.h"
#include "utils/syscache.h"

#include "compat.h"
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

/*
 * Reads the rows of pg_subscription_rel for the table and its relatives.  The
 * system cache hears of a commit only some time after it is visible.
 */
static void
read_subscriptions(Target *target, Oid subid, Oid relid, List *relatives)
{
	Relation catalog = table_open(SubscriptionRelRelationId, AccessShareLock);
	Snapshot snapshot = RegisterSnapshot(GetLatestSnapshot());
	ListCell *cell;

	foreach(cell, relatives)
	{
		ScanKeyData key;
		SysScanDesc scan;
		HeapTuple tuple;

		ScanKeyInit(&key, Anum_pg_subscription_rel_srrelid, BTEqualStrategyNumber, F_OIDEQ,
					ObjectIdGetDatum(lfirst_oid(cell)));
		scan = systable_beginscan(catalog, SubscriptionRelSrrelidSrsubidIndexId, true, snapshot, 1,
								  &key);
		while (HeapTupleIsValid(tuple = systable_getnext(scan)))
		{
			Form_pg_subscription_rel row = (Form_pg_subscription_rel) GETSTRUCT(tuple);
			bool isnull;
			Datum lsn = heap_getattr(tuple, Anum_pg_subscription_rel_srsublsn,
									 RelationGetDescr(catalog), &isnull);

			if (row->srsubid != subid)
				target->shared = "another subscription also feeds the table";
			else if (row->srrelid != relid)
				target->shared = "another published table also feeds it";
			else
			{
				target->state = row->srsubstate;
				target->synced_at = isnull ? InvalidXLogRecPtr : DatumGetLSN(lsn);
			}
		}
		systable_endscan(scan);
	}
	UnregisterSnapshot(snapshot);
	table_close(catalog, AccessShareLock);
}

static Target
read_target(Oid subid, Oid relid)
{
	Target target = {.all_heap = true, .state = SUBREL_STATE_UNKNOWN};
	List *relatives;
	ListCell *cell;

	AcceptInvalidationMessages();
	relatives = get_rel_relkind(relid) == RELKIND_PARTITIONED_TABLE ?
					find_all_inheritors(relid, NoLock, NULL) :
					list_make1_oid(relid);
	foreach(cell, relatives)
		add_leaf(&target, lfirst_oid(cell));

	if (get_rel_relispartition(relid))
		relatives = list_concat(relatives, get_partition_ancestors(relid));
	read_subscriptions(&target, subid, relid, relatives);
	return target;
}

static bool
is_synced(const Target *target)
{
	return target->state == SUBREL_STATE_READY || target->state == SUBREL_STATE_SYNCDONE;
}

bool
syncpool_table_inspect(SyncpoolTable *table, Oid subid)
{
	Target target = read_target(subid, table->relid);
	const char *obstacle = NULL;

	if (target.state == SUBREL_STATE_UNKNOWN)
		obstacle = "the table has left the subscription";
	else if (!is_synced(&target))
		obstacle = "the table is not synced yet";
	else if (!target.all_heap)
		obstacle = "only tables with the access method \"heap\" can be verified";
	else if (check_enable_rls(table->relid, InvalidOid, true) == RLS_ENABLED)
		obstacle = "row-level security may hide rows of the subscriber's table from you";

	if (obstacle)
	{
		syncpool_table_conclude(table, SYNCPOOL_UNDECIDED, "%s", obstacle);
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

bool
syncpool_table_unchanged(SyncpoolTable *table, Oid subid)
{
	Target target = read_target(subid, table->relid);

	if (is_synced(&target) && target.synced_at == table->synced_at &&
		(target.shared == NULL) == (table->shared == NULL) &&
		same_leaves(table->leaves, target.leaves))
		return true;

	syncpool_table_conclude(table, SYNCPOOL_PENDING,
							"the subscriber's table was truncated or altered while it was read");
	return false;
}
