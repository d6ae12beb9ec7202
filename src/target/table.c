/*
 * table.c
 *	  What we need to know about a local table and its partitions.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/table.h"
#include "access/tableam.h"
#include "catalog/partition.h"
#include "catalog/pg_inherits.h"
#include "catalog/pg_publication.h"
#include "commands/trigger.h"
#include "optimizer/optimizer.h"
#include "pgstat.h"
#include "rewrite/rewriteHandler.h"
#include "storage/bufmgr.h"
#include "storage/lmgr.h"
#include "utils/fmgrprotos.h"
#include "utils/lsyscache.h"
#include "utils/pg_lsn.h"
#include "utils/rls.h"
#include "utils/snapmgr.h"
#include "utils/syscache.h"

#include "base/system.h"
#include "compat.h"
#include "target/table.h"

List *
syncpool_table_tree(Oid relid, LOCKMODE mode)
{
	if (mode != NoLock)
		LockRelationOid(relid, mode);
	if (get_rel_relkind(relid) != RELKIND_PARTITIONED_TABLE)
		return list_make1_oid(relid);
	return find_all_inheritors(relid, mode, NULL);
}

List *
syncpool_table_leaves(List *tree)
{
	List *leaves = NIL;

	foreach_oid(relid, tree)
	{
		if (get_rel_relkind(relid) == RELKIND_RELATION)
			leaves = lappend_oid(leaves, relid);
	}
	return leaves;
}

/* Recovery resets the statistics, which a clean restart does not. */
char *
syncpool_last_crash(void)
{
	return psprintf(INT64_FORMAT, pgstat_fetch_stat_archiver()->stat_reset_timestamp);
}

/* Does one of the tables pass the test? */
static bool
any_in_tree(List *tree, bool (*test)(Relation))
{
	bool found = false;

	foreach_oid(relid, tree)
	{
		/* A partition can have gone before we got its lock. */
		Relation rel = try_table_open(relid, AccessShareLock);

		if (rel == NULL)
			continue;
		found = test(rel);
		table_close(rel, AccessShareLock);
		if (found)
			break;
	}
	return found;
}

/* Stops counting at the limit. */
static int64
count_rows(Relation rel, Snapshot snapshot, int64 limit)
{
	TupleTableSlot *slot = table_slot_create(rel, NULL);
	TableScanDesc scan = table_beginscan(rel, snapshot, 0, NULL);
	int64 count = 0;

	for (; count < limit && table_scan_getnextslot(scan, ForwardScanDirection, slot); count++)
		CHECK_FOR_INTERRUPTS();
	table_endscan(scan);
	ExecDropSingleTupleTableSlot(slot);
	return count;
}

bool
syncpool_rel_has_rows(Relation rel, Snapshot snapshot)
{
	return count_rows(rel, snapshot, 1) > 0;
}

static bool
has_rows(Relation rel)
{
	Snapshot snapshot;
	bool found;

	if (rel->rd_rel->relkind != RELKIND_RELATION)
		return rel->rd_rel->relkind != RELKIND_PARTITIONED_TABLE;
	if (RelationGetNumberOfBlocks(rel) == 0)
		return false;

	snapshot = RegisterSnapshot(GetLatestSnapshot());
	found = syncpool_rel_has_rows(rel, snapshot);
	UnregisterSnapshot(snapshot);
	return found;
}

bool
syncpool_tree_is_empty(List *tree)
{
	return !any_in_tree(tree, has_rows);
}

static bool
is_other_than_heap(Relation rel)
{
	return rel->rd_rel->relkind != RELKIND_PARTITIONED_TABLE &&
		   (rel->rd_rel->relkind != RELKIND_RELATION ||
			rel->rd_tableam != GetHeapamTableAmRoutine());
}

bool
syncpool_tree_is_heap(List *tree)
{
	return !any_in_tree(tree, is_other_than_heap);
}

static bool
fires_triggers(Relation rel)
{
	for (int i = 0; rel->trigdesc && i < rel->trigdesc->numtriggers; i++)
	{
		char enabled = rel->trigdesc->triggers[i].tgenabled;

		if (enabled == TRIGGER_FIRES_ALWAYS || enabled == TRIGGER_FIRES_ON_REPLICA)
			return true;
	}
	return false;
}

bool
syncpool_tree_fires_triggers(List *tree)
{
	return any_in_tree(tree, fires_triggers);
}

/* Without an identity, core may look for rows in any of the indexes. */
static bool
lookup_index_is_changing(Relation rel)
{
	Oid identity = GetRelationIdentityOrPK(rel);
	List *indexes = OidIsValid(identity) ? list_make1_oid(identity) : RelationGetIndexList(rel);

	foreach_oid(index, indexes)
	{
		if (!ConditionalLockRelationOid(index, ShareUpdateExclusiveLock))
			return true;
		UnlockRelationOid(index, ShareUpdateExclusiveLock);
	}
	return false;
}

bool
syncpool_tree_is_being_reindexed(List *tree)
{
	return any_in_tree(tree, lookup_index_is_changing);
}

static bool
is_published(Relation rel)
{
	PublicationDesc publications;

	RelationBuildPublicationDesc(rel, &publications);
	return publications.pubactions.pubinsert || publications.pubactions.pubdelete ||
		   publications.pubactions.pubtruncate;
}

bool
syncpool_tree_is_published(List *tree)
{
	return any_in_tree(tree, is_published);
}

bool
syncpool_column_is_among(Form_pg_attribute column, int natts, char **attnames)
{
	for (int i = 0; i < natts; i++)
	{
		if (strcmp(attnames[i], NameStr(column->attname)) == 0)
			return true;
	}
	return false;
}

bool
syncpool_table_has_volatile_default(Oid relid, int natts, char **attnames)
{
	Relation rel = table_open(relid, NoLock);
	bool found = false;

	for (int i = 0; i < RelationGetNumberOfAttributes(rel) && !found; i++)
	{
		Form_pg_attribute column = TupleDescAttr(RelationGetDescr(rel), i);

		found = !column->attisdropped && !syncpool_column_is_among(column, natts, attnames) &&
				contain_volatile_functions_not_nextval(build_column_default(rel, column->attnum));
	}
	table_close(rel, NoLock);
	return found;
}

/* A replica does not check a deferrable constraint, and nulls are distinct unless it says so. */
static bool
index_rejects_duplicates(Relation rel, HeapTuple tuple, int natts, char **attnames)
{
	Form_pg_index index = (Form_pg_index) GETSTRUCT(tuple);
	bool rejects = index->indisunique && index->indisvalid && index->indimmediate &&
				   heap_attisnull(tuple, Anum_pg_index_indpred, NULL);

	for (int k = 0; rejects && k < index->indnkeyatts; k++)
	{
		Form_pg_attribute column;

		if (index->indkey.values[k] <= 0)
			return false;
		column = TupleDescAttr(RelationGetDescr(rel), index->indkey.values[k] - 1);
		rejects = column->attgenerated || syncpool_column_is_among(column, natts, attnames);
		rejects &= column->attnotnull || index->indnullsnotdistinct;
	}
	return rejects;
}

bool
syncpool_tree_rejects_duplicates(List *tree, int natts, char **attnames)
{
	foreach_oid(leaf, syncpool_table_leaves(tree))
	{
		Relation rel = table_open(leaf, NoLock);
		bool rejects = !has_rows(rel);

		foreach_oid(index, RelationGetIndexList(rel))
		{
			HeapTuple tuple = SearchSysCacheCopy1(INDEXRELID, ObjectIdGetDatum(index));

			rejects |= HeapTupleIsValid(tuple) &&
					   index_rejects_duplicates(rel, tuple, natts, attnames);
		}
		table_close(rel, NoLock);
		if (!rejects)
			return false;
	}
	return true;
}

int64
syncpool_tree_net_inserts(List *tree)
{
	int64 count = 0;

	foreach_oid(member, tree)
	{
		Datum relid = ObjectIdGetDatum(member);

		count += DatumGetInt64(DirectFunctionCall1(pg_stat_get_xact_tuples_inserted, relid)) -
				 DatumGetInt64(DirectFunctionCall1(pg_stat_get_xact_tuples_deleted, relid));
	}
	return count;
}

int64
syncpool_tree_count(List *tree)
{
	Snapshot snapshot = RegisterSnapshot(GetLatestSnapshot());
	int64 count = 0;

	foreach_oid(leaf, syncpool_table_leaves(tree))
	{
		Relation rel = table_open(leaf, NoLock);

		count += count_rows(rel, snapshot, PG_INT64_MAX);
		table_close(rel, NoLock);
	}
	UnregisterSnapshot(snapshot);
	return count;
}

List *
syncpool_subscription_rels(AttrNumber column, Oid value, Snapshot snapshot)
{
	Oid index = column == Anum_pg_subscription_rel_srrelid ? SubscriptionRelSrrelidSrsubidIndexId :
															 InvalidOid;
	List *entries = NIL;

	foreach_ptr(HeapTupleData, tuple,
				syncpool_system_rows(SubscriptionRelRelationId, index, column, value, snapshot))
	{
		Form_pg_subscription_rel row = (Form_pg_subscription_rel) GETSTRUCT(tuple);
		SyncpoolSubscriptionRel *entry = palloc(sizeof(SyncpoolSubscriptionRel));
		bool isnull;
		Datum lsn = SysCacheGetAttr(SUBSCRIPTIONRELMAP, tuple, Anum_pg_subscription_rel_srsublsn,
									&isnull);

		*entry = (SyncpoolSubscriptionRel){row->srsubid, row->srrelid, row->srsubstate,
										   isnull ? InvalidXLogRecPtr : DatumGetLSN(lsn)};
		entries = lappend(entries, entry);
	}
	return entries;
}

List *
syncpool_tree_subscriptions(List *tree, Snapshot snapshot)
{
	Oid root = linitial_oid(tree);
	List *subscribed = NIL;

	if (get_rel_relispartition(root))
		tree = list_concat_copy(tree, get_partition_ancestors(root));
	foreach_oid(relid, tree)
		subscribed = list_concat(subscribed,
								 syncpool_subscription_rels(Anum_pg_subscription_rel_srrelid, relid,
															snapshot));
	return subscribed;
}

Oid
syncpool_tree_other_subscription(List *tree, Oid subid)
{
	foreach_ptr(const SyncpoolSubscriptionRel, entry, syncpool_tree_subscriptions(tree, NULL))
	{
		if (entry->subid != subid || entry->relid != linitial_oid(tree))
			return entry->subid;
	}
	return InvalidOid;
}

void
syncpool_table_check_access(Oid relid, int acl_mode)
{
	AclResult result = pg_class_aclcheck(relid, GetUserId(), acl_mode);

	if (result != ACLCHECK_OK)
		aclcheck_error(result, OBJECT_TABLE, get_rel_name(relid));

	/* Neither the copy nor catch-up applies policies. */
	if (check_enable_rls(relid, InvalidOid, false) == RLS_ENABLED)
		ereport(
			ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
			errmsg(
				"user \"%s\" cannot replicate into relation with row-level security enabled: \"%s\"",
				GetUserNameFromId(GetUserId(), true), get_rel_name(relid)));
}
