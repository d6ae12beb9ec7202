/*
 * fill.c
 *	  COPY into a table, or partitions, that have no pages yet.
 *
 * The first page that fills up makes the heap create a free space map: a file of
 * three pages, which is more than a small table has itself.  COPY does without
 * when the table was created or truncated in its own transaction, but has no
 * option for that.  So for the length of the COPY we lend the relation the heap's
 * own methods with that one flag added.  A rebuild of the relation's cache entry
 * takes them away early, which does no harm.
 */
#include "postgres.h"

#include "access/table.h"
#include "access/tableam.h"
#include "storage/bufmgr.h"
#include "utils/rel.h"

#include "server/fill.h"
#include "target/table.h"

static void
insert_at_end(Relation rel, TupleTableSlot **slots, int nslots, CommandId command, int options,
			  struct BulkInsertStateData *state)
{
	GetHeapamTableAmRoutine()->multi_insert(rel, slots, nslots, command,
											options | TABLE_INSERT_SKIP_FSM, state);
}

/* Opens the heaps without pages among the table and its partitions. */
static List *
open_new_heaps(Relation rel)
{
	List *tree = syncpool_table_tree(RelationGetRelid(rel), NoLock);
	List *heaps = NIL;
	ListCell *cell;

	/* A trigger could run code that knows a heap by the address of its methods. */
	if (syncpool_tree_fires_triggers(tree))
		return NIL;

	foreach(cell, tree)
	{
		Relation member = table_open(lfirst_oid(cell), RowExclusiveLock);

		if (member->rd_tableam == GetHeapamTableAmRoutine() &&
			RelationGetNumberOfBlocks(member) == 0)
			heaps = lappend(heaps, member);
		else
			table_close(member, NoLock);
	}
	return heaps;
}

static void
set_methods(List *heaps, const TableAmRoutine *methods)
{
	ListCell *cell;

	foreach(cell, heaps)
		((Relation) lfirst(cell))->rd_tableam = methods;
}

uint64
syncpool_copy_from(CopyFromState copy, Relation rel)
{
	static TableAmRoutine lent;
	List *heaps = open_new_heaps(rel);
	uint64 rows;
	ListCell *cell;

	lent = *GetHeapamTableAmRoutine();
	lent.multi_insert = insert_at_end;
	set_methods(heaps, &lent);
	PG_TRY();
	{
		rows = CopyFrom(copy);
	}
	PG_FINALLY();
	{
		set_methods(heaps, GetHeapamTableAmRoutine());
	}
	PG_END_TRY();

	foreach(cell, heaps)
		table_close(lfirst(cell), NoLock);
	return rows;
}
