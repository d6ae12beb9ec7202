/*
 * reuse.c
 *	  Restarts the apply worker when a table is queued under a name that was ready.
 *
 * The apply worker remembers READY by the publisher's relation, and does not ask
 * again when the name comes to mean another local table, or the same one queued
 * anew.  It would write to that table beside the pool.
 *
 * So we note the name of each ready table that is dropped, altered or taken out
 * of its subscription, and those in a schema that is renamed.  The names are bits
 * in a bitmap, which is never cleared: a false match costs a restart, and no
 * apply worker outlives shared memory.
 */
#include "postgres.h"

#include "common/hashfn.h"
#include "storage/lmgr.h"
#include "utils/lsyscache.h"

#include "base/stop_point.h"
#include "base/system.h"
#include "compat.h"
#include "control/handover.h"
#include "control/hooks.h"
#include "pool/state.h"
#include "target/table.h"

/* Tests the bit for the table's name, after setting it if asked. */
static bool
name_was_ready(Oid relid, bool set)
{
	const char *name = get_rel_name(relid);
	uint32 bit;
	uint8 *byte;
	bool found;

	if (name == NULL)
		return false;
	bit = string_hash(name, NAMEDATALEN) % (sizeof(syncpool_state->ready_names) * BITS_PER_BYTE);
	byte = &syncpool_state->ready_names[bit / BITS_PER_BYTE];

	syncpool_state_lock(LW_EXCLUSIVE);
	*byte |= set << (bit % BITS_PER_BYTE);
	found = (*byte >> (bit % BITS_PER_BYTE)) & 1;
	syncpool_state_unlock();
	return found;
}

void
syncpool_reuse_note_table(Oid relid)
{
	/* A REFRESH that has this lock may be waiting for our lock on the table. */
	if (!ConditionalLockRelationOid(SubscriptionRelRelationId, AccessShareLock))
	{
		(void) name_was_ready(relid, true);
		return;
	}
	foreach_ptr(const SyncpoolSubscriptionRel, entry,
				syncpool_tree_subscriptions(list_make1_oid(relid), NULL))
	{
		if (entry->relid == relid && entry->state == SUBREL_STATE_READY)
			(void) name_was_ready(relid, true);
	}
	UnlockRelationOid(SubscriptionRelRelationId, AccessShareLock);
}

void
syncpool_reuse_note_schema(Oid nspid)
{
	foreach_ptr(HeapTupleData, tuple,
				syncpool_system_rows(RelationRelationId, InvalidOid, Anum_pg_class_relnamespace,
									 nspid, NULL))

		(void) name_was_ready(((Form_pg_class) GETSTRUCT(tuple))->oid, true);
}

void
syncpool_reuse_after_refresh(Oid subid, List *before)
{
	bool restart = false;

	foreach_ptr(SubscriptionRelState, table, before)
	{
		if (!syncpool_is_subscribed(subid, table->relid))
			(void) name_was_ready(table->relid, true);
	}
	foreach_ptr(const SubscriptionRelState, table, GetSubscriptionRelations(subid, true))
		restart |= table->state == SUBREL_STATE_INIT && name_was_ready(table->relid, false);
	if (restart && SYNCPOOL_GUARD("name-reuse"))
		syncpool_stop_core_workers(subid);
}
