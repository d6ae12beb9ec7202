/*
 * way_back.c
 *	  The findings of syncpool.check_switchover() about this server as a
 *	  publisher: now, and once the replication has been turned round.
 *
 * The old server's tables are taken to have the same columns as ours.  If they
 * do not, that is a finding of its own.
 */
#include "postgres.h"

#include "access/relation.h"
#include "access/xlog.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"

#include "check/identity.h"
#include "check/local.h"
#include "check/switchover.h"
#include "compat.h"
#include "target/table.h"

#define KEY_HINT "Give the table a primary key of ordinary columns on both servers."

typedef void (*LeafCheck)(SyncpoolCheck *check, Relation rel);

/* Calls the function for each subscribed table with storage, and each such partition of one. */
static void
visit_leaves(SyncpoolCheck *check, const char *code, LeafCheck function)
{
	const SyncpoolCensus *census = syncpool_census_take(check->watched);

	for (int i = 0; i < census->ntables; i++)
	{
		ListCell *cell;

		foreach(cell, syncpool_table_tree(census->tables[i].relid, NoLock))
		{
			bool locked;
			Relation rel = syncpool_open_without_waiting(lfirst_oid(cell), &locked);

			CHECK_FOR_INTERRUPTS();
			if (locked)
				syncpool_check_report(check, SYNCPOOL_WARNING, code, lfirst_oid(cell),
									  "the table is locked on the subscriber, and was not checked",
									  SYNCPOOL_LOCK_HINT);
			if (!rel)
				continue;
			if (rel->rd_rel->relkind == RELKIND_RELATION)
				function(check, rel);
			relation_close(rel, AccessShareLock);
		}
	}
}

static void
check_writable(SyncpoolCheck *check, Relation rel)
{
	const ErrorData *error = syncpool_publication_refusal(rel);

	if (error)
		syncpool_check_report_error(check, SYNCPOOL_ERROR, "unwritable", RelationGetRelid(rel),
									error,
									"Change the table's replica identity, or its publications, on "
									"the subscriber.");
}

void
syncpool_check_unwritable(SyncpoolCheck *check)
{
	visit_leaves(check, "unwritable", check_writable);
}

/* A generated column among these, or among all if they are NIL; or NULL. */
static const char *
generated_column(Relation rel, List *names)
{
	for (int i = 0; i < RelationGetNumberOfAttributes(rel); i++)
	{
		Form_pg_attribute column = TupleDescAttr(RelationGetDescr(rel), i);

		if (!column->attisdropped && column->attgenerated &&
			(names == NIL || list_member(names, makeString(NameStr(column->attname)))))
			return NameStr(column->attname);
	}
	return NULL;
}

/* What goes wrong if the old server gets whole old rows, or NULL. */
static const char *
whole_row_problem(const SyncpoolCheck *check, Relation rel)
{
	const SyncpoolRemoteTable *old =
		syncpool_inventory_find(check->inventory, get_namespace_name(RelationGetNamespace(rel)),
								RelationGetRelationName(rel));
	const char *generated = generated_column(rel, NIL);
	Form_pg_attribute column = syncpool_incomparable_column(rel);

	if (generated && PG_VERSION_NUM >= 180000)
		return psprintf("with REPLICA IDENTITY FULL, generated column \"%s\" makes UPDATE and "
						"DELETE fail on this server once the table is published",
						generated);
	if (column && !(old && (old->key || old->has_primary_key)))
		return psprintf("with REPLICA IDENTITY FULL, the first UPDATE or DELETE stops replication, "
						"as type %s of column \"%s\" has no equality operator",
						format_type_be(column->atttypid), NameStr(column->attname));
	return NULL;
}

static void
check_reversible(SyncpoolCheck *check, Relation rel)
{
	List *key = syncpool_index_columns(rel, RelationGetReplicaIndex(rel));
	const char *generated = key ? generated_column(rel, key) : NULL;
	const char *problem = key ? NULL : whole_row_problem(check, rel);
	const char *hint = KEY_HINT;

	if (generated)
		problem = psprintf("its replica identity includes generated column \"%s\", which the "
						   "stream does not carry",
						   generated);
	else if (key == NIL && rel->rd_rel->relreplident != REPLICA_IDENTITY_FULL)
	{
		if (!problem)
			hint = "Give the table a primary key on both servers, or REPLICA IDENTITY FULL.";
		problem = psprintf("it has no replica identity, so UPDATE and DELETE fail on this server "
						   "once it is published%s%s",
						   problem ? "; and " : "", problem ? problem : "");
	}

	if (problem)
		syncpool_check_report(check, SYNCPOOL_WARNING, "way_back", RelationGetRelid(rel),
							  psprintf("the table cannot be replicated back: %s", problem), hint);
}

void
syncpool_check_way_back(SyncpoolCheck *check)
{
	if (wal_level < WAL_LEVEL_LOGICAL)
		syncpool_check_report(check, SYNCPOOL_WARNING, "way_back", InvalidOid,
							  "nothing can be replicated back, as wal_level on the subscriber is "
							  "not \"logical\"",
							  "Set it, and restart the subscriber before the switchover.");
	visit_leaves(check, "way_back", check_reversible);
}
