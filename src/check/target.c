/*
 * target.c
 *	  The findings of syncpool.check() about one local table.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/relation.h"
#include "replication/logicalrelation.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/rls.h"
#include "utils/snapmgr.h"
#include "utils/syscache.h"

#include "check/check.h"
#include "check/local.h"
#include "compat.h"
#include "load/key.h"
#include "load/stage.h"
#include "target/table.h"

/* A copy over a poor link.  At this rate the default snapshot age is enough for about 1 GB. */
#define SLOW_BYTES_PER_SECOND 3500000

/* A table, and what it and its partitions have shown so far. */
typedef struct Target
{
	SyncpoolSyncCheck *sync;
	const SyncpoolCheckedTable *table;
	Relation root;
	bool may_write;
	bool has_rows;
	bool lacks_unique_key;
	bool told_of_identity;
	bool needs_search_path;
	List *tests; /* for trial.c */
} Target;

/* NULL if the table is locked, which is reported, or has been dropped. */
static Relation
open_or_report(SyncpoolCheck *check, Oid target, Oid relid)
{
	bool locked;
	Relation rel = syncpool_open_without_waiting(relid, &locked);

	if (locked)
		syncpool_check_report(check, SYNCPOOL_WARNING, "locked", target,
							  relid == target ?
								  "the table is locked on the subscriber, and was not checked" :
								  psprintf("partition \"%s\" is locked on the subscriber, and "
										   "was not checked",
										   syncpool_table_label(relid)),
							  SYNCPOOL_LOCK_HINT);
	return rel;
}

/* Returns false if the sync may not write to the table. */
static bool
check_privileges(SyncpoolCheck *check, Relation rel)
{
	static const struct
	{
		AclMode mode;
		const char *name;
	} later[] = {{ACL_SELECT, "SELECT"},
				 {ACL_UPDATE, "UPDATE"},
				 {ACL_DELETE, "DELETE"},
				 {ACL_TRUNCATE, "TRUNCATE"}};
	Oid relid = RelationGetRelid(rel);
	Oid owner = check->sub->owner;
	Oid writer = syncpool_sub_run_as_owner(check->sub) ? owner : rel->rd_rel->relowner;
	char *role = GetUserNameFromId(writer, false);
	bool may_insert;
	StringInfoData missing;

	if (!member_can_set_role(owner, writer))
	{
		syncpool_check_report(check, SYNCPOOL_ERROR, "privilege", relid,
							  psprintf("the subscription's owner cannot SET ROLE to \"%s\", which "
									   "owns the table",
									   role),
							  "Grant that role to the subscription's owner, or change the table's "
							  "owner.");
		return false;
	}

	may_insert = pg_class_aclcheck(relid, writer, ACL_INSERT) == ACLCHECK_OK;
	initStringInfo(&missing);
	appendStringInfoString(&missing, may_insert ? "" : "INSERT");
	for (size_t i = 0; i < lengthof(later); i++)
	{
		if (pg_class_aclcheck(relid, writer, later[i].mode) != ACLCHECK_OK)
			appendStringInfo(&missing, "%s%s", missing.len > 0 ? ", " : "", later[i].name);
	}
	if (missing.len > 0)
		syncpool_check_report(
			check, may_insert ? SYNCPOOL_WARNING : SYNCPOOL_ERROR, "privilege", relid,
			psprintf("role \"%s\" lacks %s on the table on the subscriber", role, missing.data),
			psprintf("Run GRANT %s ON %s TO %s.", missing.data,
					 quote_qualified_identifier(get_namespace_name(RelationGetNamespace(rel)),
												RelationGetRelationName(rel)),
					 quote_identifier(role)));
	else
		pfree(missing.data);

	if (check_enable_rls(relid, writer, true) != RLS_ENABLED)
		return may_insert;

	syncpool_check_report(check, SYNCPOOL_ERROR, "row_security", relid,
						  psprintf("row-level security on the subscriber applies to role \"%s\"",
								   role),
						  "Give the role BYPASSRLS, or disable row-level security on the table.");
	return false;
}

/* An unpublished column that gets a value here, where the publisher's old row has a null. */
static const char *
filled_in_column(Relation rel, const SyncpoolSource *source)
{
	for (int i = 0; i < RelationGetNumberOfAttributes(rel); i++)
	{
		Form_pg_attribute column = TupleDescAttr(RelationGetDescr(rel), i);

		if (!column->attisdropped && !column->attgenerated &&
			(column->atthasdef || column->attidentity) &&
			syncpool_source_column(source, NameStr(column->attname)) < 0)
			return NameStr(column->attname);
	}
	return NULL;
}

/* Why the rows that the publisher updates or deletes cannot be found in this table, or NULL. */
static const char *
lookup_problem(SyncpoolCheck *check, const SyncpoolCheckedTable *table, Relation rel)
{
	const SyncpoolOldRow *old = &table->old_row;
	List *key = syncpool_index_columns(rel, GetRelationIdentityOrPK(rel));
	bool matches = key != NIL || old->is_whole;
	const SyncpoolTable *local;
	const char *filled_in;

	/* The pool finds a whole row by the bytes of what is published. */
	if (old->is_whole && check->observed->pooled)
		return NULL;

	foreach_node(String, column, key)
		matches &= syncpool_source_column(&table->source, strVal(column)) >= 0 &&
				   (old->is_whole || list_member(old->columns, column));
	if (!matches)
		return "the table has no replica identity on the subscriber that matches the publisher's, "
			   "so UPDATE and DELETE cannot be applied";
	if (key != NIL)
		return NULL;

	if ((local = syncpool_check_local_table(check, rel)) != NULL && local->incomparable_column)
		return psprintf("with REPLICA IDENTITY FULL and no key, the first UPDATE or DELETE stops "
						"replication, as type %s of column \"%s\" has no equality operator",
						local->incomparable_type, local->incomparable_column);
	if ((filled_in = filled_in_column(rel, &table->source)) != NULL)
		return psprintf("with REPLICA IDENTITY FULL and no key, UPDATE and DELETE silently find no "
						"row, as column \"%s\" is not published and has a default",
						filled_in);
	return NULL;
}

/* Reports if updates and deletes could not be applied to rel, which is the table or a partition. */
static void
check_identity(Target *target, Relation rel)
{
	const SyncpoolCheckedTable *table = target->table;
	const char *problem = lookup_problem(target->sync->check, table, rel);
	const ErrorData *error = problem ? NULL : syncpool_publication_refusal(rel);

	if (problem)
		syncpool_check_report(
			target->sync->check, SYNCPOOL_ERROR, "identity", table->relid, problem,
			table->old_row.is_whole ?
				"Give the table a primary key of published columns." :
				"Give it the publisher's key as its primary key or REPLICA "
				"IDENTITY index; partitions there need the same key as their root.");
	else if (error)
		syncpool_check_report(
			target->sync->check, SYNCPOOL_ERROR, "identity", table->relid,
			psprintf("a publication on the subscriber keeps UPDATE and DELETE from "
					 "being applied: %s",
					 error->detail ? error->detail : error->message),
			"Change that publication, or the table's replica identity here.");
	target->told_of_identity = problem || error;
}

/* Does one of the publisher's keys make a local unique or exclusion index hold? */
static bool
is_key_implied(const SyncpoolTableFacts *remote, Relation rel, Form_pg_index index)
{
	List *columns = syncpool_index_columns(rel, index->indexrelid);
	const char *name = get_rel_name(index->indexrelid);

	foreach_ptr(const SyncpoolKeyFacts, key, remote ? remote->keys : NIL)
	{
		if (!key->immediate && index->indimmediate)
			continue;
		if (key->columns ? list_difference(key->columns, columns) == NIL :
						   name && strcmp(key->name, name) == 0)
			return true;
	}
	return false;
}

/* Warns of each local unique or exclusion index that no key of the publisher's implies. */
static void
check_keys(const Target *target)
{
	const SyncpoolCheckedTable *table = target->table;
	const SyncpoolTableFacts *remote = syncpool_facts_of_table(target->sync->facts,
															   table->source.oid);

	foreach_oid(indexid, RelationGetIndexList(target->root))
	{
		HeapTuple tuple = SearchSysCacheCopy1(INDEXRELID, ObjectIdGetDatum(indexid));
		Form_pg_index index = tuple ? (Form_pg_index) GETSTRUCT(tuple) : NULL;
		bool all_published = true;

		if (!index || !(index->indisunique || index->indisexclusion) ||
			is_key_implied(remote, target->root, index))
			continue;

		/* A column that is filled in here can be what makes the key unique. */
		foreach_node(String, column, syncpool_index_columns(target->root, index->indexrelid))
			all_published &= strVal(column)[0] == '\0' ||
							 syncpool_source_column(&table->source, strVal(column)) >= 0;
		if (all_published)
			syncpool_check_report(
				target->sync->check, SYNCPOOL_WARNING, "constraint", table->relid,
				psprintf("index \"%s\" may refuse rows that the publisher accepts, "
						 "as no key there implies it",
						 get_rel_name(index->indexrelid)),
				"Create it on the publisher too, or drop it here.");
	}
}

/* Is it staged, and may its copy outlast syncpool.max_snapshot_age? */
static bool
is_long_copy(const SyncpoolSource *source)
{
	int64 rate = syncpool_max_rate > 0 ? Min(syncpool_max_rate, SLOW_BYTES_PER_SECOND) :
										 SLOW_BYTES_PER_SECOND;

	return syncpool_max_snapshot_age >= 0 &&
		   source->bytes >= rate * syncpool_max_snapshot_age / 1000 &&
		   (syncpool_threshold_reached(syncpool_defer_indexes_threshold, source->bytes) ||
			syncpool_threshold_reached(syncpool_split_threshold, source->bytes));
}

/* Reports a long copy that cannot move on to new snapshots. */
static void
check_snapshots(void *arg)
{
	const Target *target = arg;
	const SyncpoolCheckedTable *table = target->table;
	SyncpoolCheck *check = target->sync->check;
	SyncpoolKey key;
	const char *why;

	syncpool_use_print_settings();
	if (!syncpool_conn_has(syncpool_check_conn(check), SYNCPOOL_TID_RANGES))
		why = "the publisher is older than PostgreSQL 14";
	else if (table->source.unsafe_to_plan)
		why = psprintf("on the publisher %s", table->source.unsafe_to_plan);
	else if (target->has_rows)
		why = "it is not empty here";
	else if (!syncpool_stage_is_possible(check->sub->oid,
										 syncpool_table_tree(table->relid, AccessShareLock)) ||
			 syncpool_table_has_volatile_default(table->relid, table->source.natts,
												 table->source.attnames))
		why = "it cannot be loaded in a stage";
	else
		why = syncpool_key_choose(syncpool_check_conn(check), &table->source, table->relid, &key);

	if (why)
		syncpool_check_report(
			check, SYNCPOOL_WARNING, "snapshot", table->relid,
			psprintf("the table is large, and is copied under one snapshot because %s", why),
			"Until its copy ends, the publisher keeps dead rows and WAL, and an "
			"interruption starts it over. Remove the cause, or leave room there.");
}

/* For the table itself, and for each of its partitions. */
static void
check_part(Target *target, Relation rel)
{
	const SyncpoolCheckedTable *table = target->table;
	char relkind = rel->rd_rel->relkind;

	if (relkind != RELKIND_RELATION && relkind != RELKIND_PARTITIONED_TABLE)
	{
		syncpool_check_report(target->sync->check, SYNCPOOL_ERROR, "table", table->relid,
							  psprintf("\"%s\" is not an ordinary table on the subscriber",
									   syncpool_table_label(RelationGetRelid(rel))),
							  "Logical replication writes only to tables; replace it with one.");
		return;
	}

	target->needs_search_path |= syncpool_check_search_path(target->sync, table, rel);
	if (table->readable && target->may_write)
		target->tests = syncpool_trial_add(target->tests, target->sync, table, target->root, rel);
	if (relkind == RELKIND_PARTITIONED_TABLE || table->in_load)
		return;

	if (table->to_copy && target->may_write && !target->has_rows)
		target->has_rows = syncpool_rel_has_rows(rel, GetActiveSnapshot());
	if (table->to_copy && table->described)
		target->lacks_unique_key |=
			!syncpool_tree_rejects_duplicates(list_make1_oid(RelationGetRelid(rel)),
											  table->source.natts, table->source.attnames);
	if (table->old_row.is_sent && !target->told_of_identity)
		check_identity(target, rel);
}

/* Reports that a table which is yet to be copied has rows already. */
static void
report_rows(const Target *target, List *tree)
{
	SyncpoolCheck *check = target->sync->check;

	if (target->lacks_unique_key &&
		!OidIsValid(syncpool_tree_other_subscription(tree, check->sub->oid)))
		syncpool_check_report(
			check, syncpool_unsafe_copy_severity(), "not_empty", target->table->relid,
			"the table is not empty on the subscriber, and has no unique key that "
			"would keep rows from being doubled",
			"Empty it. If its rows are meant to stay, set syncpool.on_unsafe_copy = "
			"warning: the copy then adds to them.");
	else
		syncpool_check_report(check, SYNCPOOL_WARNING, "not_empty", target->table->relid,
							  "the table is not empty on the subscriber",
							  "Empty it, unless its rows are meant to stay: the copy adds to "
							  "them, and fails on a duplicate key.");
}

void
syncpool_check_target(SyncpoolSyncCheck *sync, const SyncpoolCheckedTable *table)
{
	Relation root = open_or_report(sync->check, table->relid, table->relid);
	Target target = {.sync = sync, .table = table, .root = root};
	const ErrorData *error;
	List *tree;
	ListCell *cell;

	if (!root)
		return;

	target.may_write = check_privileges(sync->check, root);
	if (table->described)
	{
		syncpool_check_columns(sync, table, root);
		check_keys(&target);
	}

	tree = syncpool_table_tree(table->relid, NoLock);
	check_part(&target, root);
	for_each_from(cell, tree, 1)
	{
		Relation part = open_or_report(sync->check, table->relid, lfirst_oid(cell));

		if (!part)
			continue;
		check_part(&target, part);
		relation_close(part, AccessShareLock);
	}

	if (!target.needs_search_path)
		syncpool_trial_run(target.tests, sync, table, root);
	if (target.has_rows)
		report_rows(&target, tree);
	if (table->readable && sync->check->observed->pooled && is_long_copy(&table->source) &&
		(error = syncpool_check_attempt(check_snapshots, &target)) != NULL)
		syncpool_check_report_error(
			sync->check, SYNCPOOL_WARNING, "snapshot", table->relid, error,
			"It is not known whether the copy can use short snapshots; check again.");
	relation_close(root, AccessShareLock);
}
