/*
 * fill.c
 *	  COPY into a table that has no pages yet.
 *
 * The first page that fills up makes the heap create a free space map: a file of
 * three pages, which is more than a small table has itself.  COPY does without
 * when the table was created or truncated in its own transaction, but has no
 * option for that.  So for the length of the COPY we lend the relation the heap's
 * own methods with that one flag added.  A rebuild of the relation's cache entry
 * takes them away early, which does no harm.
 */
#include "postgres.h"

#include "access/tableam.h"
#include "storage/bufmgr.h"
#include "utils/rel.h"

#include "server/fill.h"

static void
insert_at_end(Relation rel, TupleTableSlot **slots, int nslots, CommandId command, int options,
			  struct BulkInsertStateData *state)
{
	GetHeapamTableAmRoutine()->multi_insert(rel, slots, nslots, command,
											options | TABLE_INSERT_SKIP_FSM, state);
}

uint64
syncpool_copy_from(CopyFromState copy, Relation rel)
{
	static TableAmRoutine lent;
	const TableAmRoutine *heap = GetHeapamTableAmRoutine();
	uint64 rows;

	/* A trigger could run code that knows a heap by the address of its methods. */
	if (rel->rd_tableam != heap || RelationGetNumberOfBlocks(rel) > 0 || rel->trigdesc != NULL)
		return CopyFrom(copy);

	lent = *heap;
	lent.multi_insert = insert_at_end;
	rel->rd_tableam = &lent;
	PG_TRY();
	{
		rows = CopyFrom(copy);
	}
	PG_FINALLY();
	{
		rel->rd_tableam = heap;
	}
	PG_END_TRY();
	return rows;
}
