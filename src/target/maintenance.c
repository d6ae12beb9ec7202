/*
 * maintenance.c
 *	  VACUUM and ANALYZE of local tables.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/table.h"
#include "commands/vacuum.h"
#include "nodes/makefuncs.h"
#include "parser/parse_node.h"
#include "storage/bufmgr.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/syscache.h"

#include "base/xact.h"
#include "compat.h"
#include "target/lock.h"
#include "target/maintenance.h"
#include "target/purge.h"
#include "target/table.h"

/* As the table's owner, like autovacuum, and in a transaction of its own. */
static void
run_maintenance(Oid relid, bool vacuum)
{
	VacuumStmt *statement = makeNode(VacuumStmt);
	Oid userid = GetUserId();
	HeapTuple tuple;

	statement->is_vacuumcmd = vacuum;
	statement->options = list_make1(makeDefElem("skip_locked", NULL, -1));
	if (vacuum)
		statement->options = lappend(statement->options,
									 makeDefElem("parallel", (Node *) makeInteger(0), -1));

	/* VACUUM keeps here what must outlast its transactions. */
	PortalContext = CurrentMemoryContext;
	syncpool_xact_begin();
	tuple = SearchSysCacheCopy1(RELOID, ObjectIdGetDatum(relid));
	if (HeapTupleIsValid(tuple))
	{
		Form_pg_class class = (Form_pg_class) GETSTRUCT(tuple);

		MemoryContextSwitchTo(PortalContext);
		statement->rels = list_make1(
			makeVacuumRelation(makeRangeVar(get_namespace_name(class->relnamespace),
											pstrdup(NameStr(class->relname)), -1),
							   class->relkind == RELKIND_RELATION ? relid : InvalidOid, NIL));
		SetUserIdAndSecContext(class->relowner, 0);
		ExecVacuum(make_parsestate(NULL), statement, true);
	}
	syncpool_xact_commit();
	SetUserIdAndSecContext(userid, 0);
	PortalContext = NULL;
}

/* Frees the space of failed copies, so that the next does not add to it. */
void
syncpool_table_reclaim(Oid relid)
{
	MemoryContext caller = CurrentMemoryContext;
	List *leaves;

	syncpool_xact_begin();
	MemoryContextSwitchTo(caller);
	leaves = syncpool_table_leaves(syncpool_lock_tree(relid, AccessShareLock));
	foreach_oid(leaf, leaves)
	{
		Relation rel = table_open(leaf, NoLock);

		if (RelationGetNumberOfBlocks(rel) == 0)
			leaves = foreach_delete_current(leaves, leaf);
		table_close(rel, NoLock);
	}
	syncpool_xact_commit();

	foreach_oid(leaf, leaves)
	{
		bool discarded;

		syncpool_xact_begin();
		discarded = syncpool_dead_rows_discard(leaf);
		syncpool_xact_commit();
		if (!discarded)
			run_maintenance(leaf, true);
	}
}

void
syncpool_table_analyze(Oid relid)
{
	run_maintenance(relid, false);
}
