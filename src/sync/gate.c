/*
 * gate.c
 *	  What holds a batch's tables back before either copy or catch-up.
 */
#include "postgres.h"

#include "apply/applier.h"
#include "base/stop_point.h"
#include "base/xact.h"
#include "publisher/slot.h"
#include "sync/state.h"
#include "target/origin.h"

/*
 * The cutover takes the publisher's position to be past all that the apply
 * worker has skipped.  A standby that has crashed opens further back, and
 * replays again.  Once it is past, it stays so for as long as we are connected.
 */
static char *
publisher_obstacle(void)
{
	const SyncpoolWal *wal = &syncpool_session.wal;
	XLogRecPtr passed = InvalidXLogRecPtr;
	XLogRecPtr applied;

	if (wal->in_recovery && MySubscription->slotname)
	{
		SyncpoolSlotState slot = syncpool_slot_inspect(wal->conn, MySubscription->slotname);

		/* It may still be working through what it was sent before the crash. */
		if (slot.active_pid == 0 && syncpool_applier_is_running())
			return "the apply worker to connect to the standby";
		passed = slot.confirmed;
	}

	syncpool_xact_begin();
	applied = syncpool_origin_position(syncpool_apply_origin(syncpool_session.subid));
	syncpool_xact_commit();
	passed = Max(passed, applied);

	if (syncpool_session.suspects->position >= passed || syncpool_wal_position(wal) >= passed)
		return NULL;
	return psprintf("the publisher to reach %X/%X, where the subscription has already been",
					LSN_FORMAT_ARGS(passed));
}

static void
await_publisher(SyncpoolBatch *batch)
{
	const char *obstacle = publisher_obstacle();

	syncpool_session.publisher_is_ahead = obstacle == NULL;
	if (obstacle == NULL)
		return;
	syncpool_foreach_active(table, batch)
		syncpool_table_postpone(batch, table, SYNCPOOL_WAITING, obstacle);
}

void
syncpool_batch_gate(SyncpoolBatch *batch)
{
	if (!syncpool_session.publisher_is_ahead && SYNCPOOL_GUARD("publisher-ahead"))
		await_publisher(batch);
}
