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
#include "utils/rel.h"

#include "check/identity.h"
#include "check/local.h"
#include "check/switchover.h"
#include "compat.h"
#include "target/table.h"

typedef void (*LeafCheck)(SyncpoolCheck *check, Relation rel);

/* Calls the function for each subscribed table with storage, and each such partition of one. */
static void
visit_leaves(SyncpoolCheck *check, const char *code, LeafCheck function)
{
	const SyncpoolCensus *census = syncpool_census_take(check->observed);

	for (int i = 0; i < census->ntables; i++)
	{
		foreach_oid(relid, syncpool_table_tree(census->tables[i].relid, NoLock))
		{
			bool locked;
			Relation rel = syncpool_open_without_waiting(relid, &locked);

			CHECK_FOR_INTERRUPTS();
			if (locked)
				syncpool_check_report(check, SYNCPOOL_WARNING, code, relid,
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

/* What goes wrong even if the table has a replica identity, or NULL. */
static const char *
describe_obstacle(const SyncpoolCheck *check, const SyncpoolTable *table)
{
	const SyncpoolRemoteTable *old = syncpool_inventory_find(check->inventory, table->nspname,
															 table->relname);

	if (table->obstacle_kind == SYNCPOOL_GENERATED_KEY)
		return psprintf("its replica identity includes generated column \"%s\", which the stream "
						"does not carry",
						table->generated_column);
	if (table->obstacle_kind == SYNCPOOL_GENERATED_ROW)
		return psprintf("with REPLICA IDENTITY FULL, generated column \"%s\" makes UPDATE and "
						"DELETE fail on this server once the table is published",
						table->generated_column);
	if (table->obstacle_kind == SYNCPOOL_INCOMPARABLE && !(old && old->has_key))
		return psprintf("with REPLICA IDENTITY FULL, the first UPDATE or DELETE stops replication, "
						"as type %s of column \"%s\" has no equality operator",
						table->incomparable_type, table->incomparable_column);
	return table->obstacle_kind == SYNCPOOL_UNLOGGED ? table->obstacle : NULL;
}

/* Warns if this server could not publish the table to one without the pool. */
static void
check_reversible(SyncpoolCheck *check, Relation rel)
{
	const SyncpoolTable *table = syncpool_check_local_table(check, rel);
	const char *problem = table ? describe_obstacle(check, table) : NULL;
	const char *hint =
		!problem ? "Give the table a primary key on both servers, or REPLICA IDENTITY FULL." :
		table->obstacle_kind == SYNCPOOL_UNLOGGED ?
				   "Run ALTER TABLE ... SET LOGGED." :
				   "Give the table a primary key of ordinary columns on both servers.";

	if (table && table->lacks_identity)
		problem = psprintf("it has no replica identity, so UPDATE and DELETE fail on this server "
						   "once it is published%s%s",
						   problem ? "; and " : "", problem ? problem : "");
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
