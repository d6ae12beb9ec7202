/*
 * watcher_launch.h
 *	  Starting the watcher of a subscription's ready tables, which src/watch has.
 */
#ifndef SYNCPOOL_WATCHER_LAUNCH_H
#define SYNCPOOL_WATCHER_LAUNCH_H

#include "catalog/pg_subscription.h"
#include "postmaster/bgworker.h"

/* In its bgw_extra. */
typedef struct SyncpoolWatcherArguments
{
	Oid dbid;
	Oid subid;
	Oid owner;
} SyncpoolWatcherArguments;

/* Returns NULL if max_worker_processes leaves no room. */
extern BackgroundWorkerHandle *syncpool_watcher_launch(const Subscription *sub);

/* For the apply worker: in a transaction before it streams, and between the publisher's. */
extern void syncpool_watcher_begin(void);
extern void syncpool_watcher_tick(void);

#endif /* SYNCPOOL_WATCHER_LAUNCH_H */
