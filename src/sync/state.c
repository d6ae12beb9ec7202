/*
 * state.c
 *	  The state machine of a table's sync.
 *
 *	QUEUED --> CLAIMED --> ADMITTED --> LOADED --> CATCHING_UP <--> CUTTING_OVER --> SYNCED
 *	              ^            |          ^          ^    |              |
 *	              |            v          |          |    v              |
 *	              |         STAGING ------+       COPIED  STALE <--------+
 *	              |          |   ^                          |
 *	              |          v   |                          |
 *	              |     STAGED -> RESUMING                  |
 *	              |                                         |
 *	              +------------- STARTING_OVER <------------+
 *
 * QUEUED, STAGED, COPIED, STALE and SYNCED are stored.  The others exist only in
 * a worker's memory, and each falls back to a stored one when the table leaves
 * its batch or the worker dies.  The apply worker takes SYNCED on to READY.
 *
 * This is the only file that changes a table's state, in memory, in our catalog
 * or in pg_subscription_rel.
 */
#include "postgres.h"

#include "storage/proc.h"
#include "utils/builtins.h"

#include "base/system.h"
#include "compat.h"
#include "sync/state.h"
#include "target/origin.h"

static const struct
{
	SyncpoolSyncState from;
	SyncpoolSyncState to;
} transitions[] = {
	/* The five steps. */
	{SYNCPOOL_QUEUED, SYNCPOOL_CLAIMED},
	{SYNCPOOL_CLAIMED, SYNCPOOL_ADMITTED},
	{SYNCPOOL_ADMITTED, SYNCPOOL_LOADED},
	{SYNCPOOL_LOADED, SYNCPOOL_CATCHING_UP},
	{SYNCPOOL_CATCHING_UP, SYNCPOOL_CUTTING_OVER},
	{SYNCPOOL_CUTTING_OVER, SYNCPOOL_SYNCED},

	/* A copy in rounds, and giving up its stage. */
	{SYNCPOOL_ADMITTED, SYNCPOOL_STAGING},
	{SYNCPOOL_STAGED, SYNCPOOL_RESUMING},
	{SYNCPOOL_RESUMING, SYNCPOOL_STAGING},
	{SYNCPOOL_STAGING, SYNCPOOL_LOADED},
	{SYNCPOOL_RESUMING, SYNCPOOL_QUEUED},
	{SYNCPOOL_STAGING, SYNCPOOL_QUEUED},

	/* A cutover that takes too long. */
	{SYNCPOOL_CUTTING_OVER, SYNCPOOL_CATCHING_UP},

	/* Leaving the batch. */
	{SYNCPOOL_CLAIMED, SYNCPOOL_QUEUED},
	{SYNCPOOL_ADMITTED, SYNCPOOL_QUEUED},
	{SYNCPOOL_LOADED, SYNCPOOL_QUEUED},
	{SYNCPOOL_LOADED, SYNCPOOL_STAGED},
	{SYNCPOOL_RESUMING, SYNCPOOL_STAGED},
	{SYNCPOOL_STAGING, SYNCPOOL_STAGED},
	{SYNCPOOL_CATCHING_UP, SYNCPOOL_COPIED},
	{SYNCPOOL_CUTTING_OVER, SYNCPOOL_COPIED},
	{SYNCPOOL_STARTING_OVER, SYNCPOOL_STALE},

	/* Going on in a later batch. */
	{SYNCPOOL_COPIED, SYNCPOOL_CATCHING_UP},

	/* Starting over. */
	{SYNCPOOL_CATCHING_UP, SYNCPOOL_STALE},
	{SYNCPOOL_CUTTING_OVER, SYNCPOOL_STALE},
	{SYNCPOOL_STALE, SYNCPOOL_STARTING_OVER},
	{SYNCPOOL_STARTING_OVER, SYNCPOOL_CLAIMED},
};

/* The state that is stored for a table in this one. */
static SyncpoolSyncState
stored_as(const SyncpoolTable *table, SyncpoolSyncState state)
{
	switch (state)
	{
		case SYNCPOOL_CLAIMED:
		case SYNCPOOL_ADMITTED:
			return SYNCPOOL_QUEUED;
		case SYNCPOOL_RESUMING:
		case SYNCPOOL_STAGING:
			return SYNCPOOL_STAGED;
		case SYNCPOOL_LOADED:
			return table->record.state == SYNCPOOL_STAGED ? SYNCPOOL_STAGED : SYNCPOOL_QUEUED;
		case SYNCPOOL_CATCHING_UP:
		case SYNCPOOL_CUTTING_OVER:
			return SYNCPOOL_COPIED;
		case SYNCPOOL_STARTING_OVER:
			return SYNCPOOL_STALE;
		default:
			return state;
	}
}

/* The letter in pg_subscription_rel for a table that has been claimed at least once. */
static char
substate_of(const SyncpoolRecord *record)
{
	if (record->state == SYNCPOOL_QUEUED || record->state == SYNCPOOL_STAGED)
		return SUBREL_STATE_DATASYNC;
	return record->state == SYNCPOOL_SYNCED ? SUBREL_STATE_SYNCDONE : SUBREL_STATE_FINISHEDCOPY;
}

static void
set_state(SyncpoolTable *table, SyncpoolSyncState to)
{
	for (size_t i = 0; i < lengthof(transitions); i++)
	{
		if (transitions[i].from == table->state && transitions[i].to == to)
		{
			table->state = to;
			return;
		}
	}
	elog(ERROR, "invalid transition of table %u from state %d to %d", table->relid, table->state,
		 to);
}

/* Writes the record, and the matching letter in place of this one. */
static void
store(SyncpoolTable *table, char old_substate)
{
	const SyncpoolRecord *record = &table->record;
	char substate = substate_of(record);
	int timeout = LockTimeout;

	/* Another subscription's REFRESH can have pg_subscription_rel locked. */
	LockTimeout = 0;

	/* Shouldn't happen: commands stop us before they take a table away. */
	if (syncpool_rel_state(record->subid, table->relid) != old_substate)
		ereport(
			ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			errmsg("the state of table \"%s.%s\" in the subscription was changed during its sync",
				   table->source.nspname, table->source.relname));
	if (substate != old_substate)
		UpdateSubscriptionRelState(record->subid, table->relid, substate,
								   record->state == SYNCPOOL_SYNCED ? record->position :
																	  InvalidXLogRecPtr,
								   false);
	syncpool_record_put(record);
	LockTimeout = timeout;
}

void
syncpool_table_init(SyncpoolTable *table, SyncpoolAssigned *assigned)
{
	*table = (SyncpoolTable){.relid = assigned->item.relid,
							 .assigned = assigned,
							 .state = SYNCPOOL_QUEUED};
}

void
syncpool_table_claim(SyncpoolTable *table, char substate)
{
	table->state = (unsigned char) table->record.state;
	set_state(table, table->state == SYNCPOOL_QUEUED ? SYNCPOOL_CLAIMED :
					 table->state == SYNCPOOL_STAGED ? SYNCPOOL_RESUMING :
					 table->state == SYNCPOOL_COPIED ? SYNCPOOL_CATCHING_UP :
													   SYNCPOOL_STARTING_OVER);
	table->claimed = true;
	store(table, substate);
}

void
syncpool_table_advance(SyncpoolTable *table, SyncpoolSyncState to)
{
	SyncpoolRecord *record = &table->record;
	char old_substate = substate_of(record);

	set_state(table, to);
	if ((char) stored_as(table, to) == record->state)
		return;

	record->state = (char) stored_as(table, to);
	if (record->state == SYNCPOOL_QUEUED || record->state == SYNCPOOL_SYNCED)
		syncpool_copy_record_delete(record->subid, record->relid);
	if (record->state == SYNCPOOL_SYNCED && table->restarts.times > 0)
		syncpool_restart_record_put(record->subid, &(SyncpoolRestartRecord){.relid = table->relid});
	store(table, old_substate);
}

void
syncpool_table_save(SyncpoolTable *table)
{
	Assert((char) stored_as(table, table->state) == table->record.state);
	store(table, substate_of(&table->record));
}

/* A table that has left already can be given another reason. */
static void
leave(SyncpoolTable *table, SyncpoolExit exit)
{
	if (syncpool_table_is_active(table))
		set_state(table, stored_as(table, table->state));
	table->exit = exit;
}

void
syncpool_table_return(SyncpoolTable *table)
{
	leave(table, SYNCPOOL_RETURNED);
}

void
syncpool_table_return_alone(SyncpoolTable *table)
{
	table->assigned->item.alone = true;
	leave(table, SYNCPOOL_RETURNED);
}

void
syncpool_table_postpone(SyncpoolBatch *batch, SyncpoolTable *table, SyncpoolExit exit,
						const char *obstacle)
{
	table->obstacle = MemoryContextStrdup(batch->context, obstacle);
	leave(table, exit);
}

void
syncpool_table_fail(SyncpoolTable *table, ErrorData *error)
{
	table->error = error;
	leave(table, SYNCPOOL_FAILED);
}

static void
record_restart(SyncpoolBatch *batch, SyncpoolTable *table, const char *reason)
{
	table->restarts.times++;
	table->restarts.reason = MemoryContextStrdup(batch->context, reason);
	syncpool_restart_record_put(table->record.subid, &table->restarts);
}

void
syncpool_table_outdate(SyncpoolBatch *batch, SyncpoolTable *table, const char *reason)
{
	char *message = psprintf("table \"%s.%s\" must be copied again, as %s", table->source.nspname,
							 table->source.relname, reason);

	if (stored_as(table, table->state) == SYNCPOOL_COPIED)
	{
		table->record.last_error = MemoryContextStrdup(batch->context, message);
		NameStr(table->record.slot_name)[0] = '\0';
		record_restart(batch, table, reason);
		syncpool_table_advance(table, SYNCPOOL_STALE);
	}
	else if (table->state == SYNCPOOL_RESUMING || table->state == SYNCPOOL_STAGING)
	{
		table->record.source_oid = InvalidOid;
		record_restart(batch, table, reason);
		syncpool_table_advance(table, SYNCPOOL_QUEUED);
	}

	/* A stale copy is reported when it has been removed. */
	if (table->state != SYNCPOOL_STALE)
		ereport(LOG, errmsg("table \"%s.%s\" will be copied again, as %s", table->source.nspname,
							table->source.relname, reason));
	syncpool_table_postpone(batch, table, SYNCPOOL_OUTDATED, message);
}

bool
syncpool_record_matches(const SyncpoolRecord *record, char substate)
{
	if (substate == SUBREL_STATE_INIT)
		substate = SUBREL_STATE_DATASYNC;
	return record->state != SYNCPOOL_SYNCED && substate_of(record) == substate;
}

/*
 * Core's slot and origin become ours on record, to be dropped like any other
 * once the table does not need them.  A finished copy stands exactly at its
 * origin's position, and catches up from core's slot.
 */
void
syncpool_record_adopt(SyncpoolRecord *record, char substate)
{
	char slot_name[NAMEDATALEN];
	char origin_name[NAMEDATALEN];

	ReplicationSlotNameForTablesync(record->subid, record->relid, slot_name, sizeof(slot_name));
	ReplicationOriginNameForLogicalRep(record->subid, record->relid, origin_name,
									   sizeof(origin_name));
	(void) syncpool_slot_record_add(record->subid, slot_name, origin_name);

	record->attempts = 1;
	if (substate == SUBREL_STATE_FINISHEDCOPY)
	{
		record->position = syncpool_origin_position(origin_name);
		record->state = XLogRecPtrIsInvalid(record->position) ? SYNCPOOL_STALE : SYNCPOOL_COPIED;
	}
	if (record->state == SYNCPOOL_COPIED)
		namestrcpy(&record->slot_name, slot_name);
	syncpool_record_put(record);
}

void
syncpool_table_requeue(Oid subid, Oid relid)
{
	UpdateSubscriptionRelState(subid, relid, SUBREL_STATE_INIT, InvalidXLogRecPtr, false);
}
