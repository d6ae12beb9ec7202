/*
 * watcher_launch.c
 *	  Starting the watcher of a subscription's ready tables, which src/watch has.
 */
#include "postgres.h"

#include "apply/watcher_launch.h"
#include "apply/state.h"
#include "base/settings.h"
#include "base/system.h"
#include "base/wait.h"
#include "catalog/watches.h"
#include "compat.h"

static TimestampTz launched_at; /* or 0, if a look is due at once */
static XLogRecPtr launched_at_lsn;

BackgroundWorkerHandle *
syncpool_watcher_launch(const Subscription *sub)
{
	SyncpoolWatcherArguments arguments = {sub->dbid, sub->oid, sub->owner};
	BackgroundWorker worker = syncpool_background_worker("syncpool watcher",
														 "syncpool_watcher_main");
	BackgroundWorkerHandle *handle;

	memcpy(worker.bgw_extra, &arguments, sizeof(arguments));
	return RegisterDynamicBackgroundWorker(&worker, &handle) ? handle : NULL;
}

/* A table that has come to us without a cutover is only watched from its first look on. */
void
syncpool_watcher_begin(void)
{
	Oid subid = MySubscription->oid;
	int ready = list_length(GetSubscriptionRelations(subid, false)) -
				list_length(GetSubscriptionRelations(subid, true));

	if (ready <= list_length(syncpool_watch_records(subid, InvalidOid)))
		launched_at = syncpool_after(0);
}

void
syncpool_watcher_tick(void)
{
	SyncpoolApplyState state;
	BackgroundWorkerHandle *handle;

	if (syncpool_watch_interval == 0 || syncpool_since(launched_at) < syncpool_watch_interval)
		return;

	syncpool_apply_state_read(MySubscription->oid, &state);
	if (state.has_watcher || syncpool_since(launched_at) < state.last_look.pause ||
		(MyLogicalRepWorker->last_lsn == launched_at_lsn && !state.last_look.open))
		return;

	launched_at = syncpool_after(0);
	if ((handle = syncpool_watcher_launch(MySubscription)) != NULL)
	{
		launched_at_lsn = MyLogicalRepWorker->last_lsn;
		pfree(handle);
	}
}
