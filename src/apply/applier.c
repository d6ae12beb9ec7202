/*
 * applier.c
 *	  What the pool knows of a subscription's apply worker.
 *
 * From the cutover on, a table's changes must be in that worker's stream.  After
 * ALTER SUBSCRIPTION it restarts with the new options, but a busy one first goes
 * on confirming positions of its old stream.  To stop it would be no better: its
 * transaction would be decoded again, for publications that may not have it.  So
 * each says what it started with, and the cutover waits for one that is current.
 */
#include "postgres.h"

#include "common/hashfn.h"
#include "storage/ipc.h"

#include "apply/applier.h"
#include "base/stop_point.h"
#include "compat.h"

/* In the apply worker. */
static volatile SyncpoolApplier *my_entry = NULL;

static uint64
add_text(uint64 digest, const char *text)
{
	return text ? hash_bytes_extended((const unsigned char *) text, (int) strlen(text), digest) :
				  digest;
}

/* Those that decide what its stream holds. */
static uint64
stream_options(const Subscription *sub)
{
	uint64 digest = add_text(0, sub->conninfo);

	digest = add_text(digest, sub->slotname);
	digest = add_text(digest, syncpool_sub_origin(sub));
	foreach_node(String, publication, sub->publications)
		digest = add_text(digest, strVal(publication));
	return digest;
}

/* Entries are taken in order and kept, and there is one for each slot. */
static SyncpoolApplier *
entry_for(const LogicalRepWorker *slot)
{
	SyncpoolApplier *entry = syncpool_state->appliers;

	while (entry->slot != NULL && entry->slot != slot)
		entry++;
	return entry;
}

void
syncpool_applier_announce(void)
{
	SyncpoolApplier me = {
		.slot = MyLogicalRepWorker,
		.generation = MyLogicalRepWorker->generation,
		.options = stream_options(MySubscription),
	};
	const Subscription *current = GetSubscription(MySubscription->oid, true);

	/* If it read them before it had the lock, no cutover has waited for it since. */
	if (current && stream_options(current) != me.options && SYNCPOOL_GUARD("options-at-start"))
	{
		ereport(
			LOG,
			errmsg(
				"apply worker for subscription \"%s\" will restart because its options changed during startup",
				MySubscription->name));
		ApplyLauncherForgetWorkerStartTime(MySubscription->oid);
		proc_exit(0);
	}

	syncpool_state_lock(LW_EXCLUSIVE);
	my_entry = entry_for(MyLogicalRepWorker);
	*my_entry = me;
	syncpool_state_unlock();
}

void
syncpool_applier_announce_stream(SyncpoolStreamStart start)
{
	syncpool_state_lock(LW_EXCLUSIVE);
	my_entry->streaming = true;
	my_entry->start = start;
	syncpool_state_unlock();
}

bool
syncpool_applier_must_restart(XLogRecPtr position)
{
	bool reached;

	if (!my_entry->restart_wanted)
		return false;
	syncpool_state_lock(LW_SHARED);
	reached = position >= my_entry->restart_at;
	syncpool_state_unlock();
	return reached;
}

static const LogicalRepWorker *
find_slot(uint16 *generation)
{
	const LogicalRepWorker *slot;

	LWLockAcquire(LogicalRepWorkerLock, LW_SHARED);
	slot = logicalrep_worker_find(MySubscription->oid, InvalidOid, true);
	*generation = slot ? slot->generation : 0;
	LWLockRelease(LogicalRepWorkerLock);
	return slot;
}

bool
syncpool_applier_is_running(void)
{
	uint16 generation;

	return find_slot(&generation) != NULL;
}

/*
 * Takes the pool's lock, and returns the entry of the worker that is running.  One
 * that has none yet is only now reading the subscription.
 */
static SyncpoolApplier *
lock_entry(LWLockMode mode)
{
	uint16 generation;
	const LogicalRepWorker *slot = find_slot(&generation);
	SyncpoolApplier *entry;

	syncpool_state_lock(mode);
	entry = slot ? entry_for(slot) : NULL;
	return entry && entry->slot != NULL && entry->generation == generation ? entry : NULL;
}

bool
syncpool_applier_is_outdated(void)
{
	uint64 options = stream_options(MySubscription);
	const SyncpoolApplier *entry = lock_entry(LW_SHARED);
	bool outdated = entry && entry->options != options;

	syncpool_state_unlock();
	return outdated;
}

bool
syncpool_applier_stream_start(SyncpoolStreamStart *start)
{
	const SyncpoolApplier *entry = lock_entry(LW_SHARED);
	bool streaming = entry && entry->streaming;

	if (streaming)
		*start = entry->start;
	syncpool_state_unlock();
	return streaming;
}

void
syncpool_applier_request_restart(XLogRecPtr position)
{
	SyncpoolApplier *entry = lock_entry(LW_EXCLUSIVE);

	if (entry)
	{
		entry->restart_wanted = true;
		entry->restart_at = Max(entry->restart_at, position);
	}
	syncpool_state_unlock();
	logicalrep_worker_wakeup(MySubscription->oid, InvalidOid);
}
