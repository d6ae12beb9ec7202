/*
 * launcher.h
 *	  The launcher, and the pieces that only it uses.
 */
#ifndef SYNCPOOL_LAUNCHER_H
#define SYNCPOOL_LAUNCHER_H

#include "nodes/pg_list.h"

#include "pool/state.h"

/* A row of pg_subscription. */
typedef struct SyncpoolSubInfo
{
	Oid subid;
	Oid dbid;
	Oid owner;
	bool enabled;
	NameData name;
} SyncpoolSubInfo;

/* A task that has been planned but not yet given to a worker. */
typedef struct SyncpoolOffer
{
	SyncpoolTask task;
	SyncpoolWorker *job_owner;
	SyncpoolWorker *builder; /* if it is to help with this worker's sort, and not do a part */
	int npicked;
	int picked[SYNCPOOL_MAX_BATCH];
} SyncpoolOffer;

/* launcher.c */
extern void syncpool_launcher_register(void);
extern PGDLLEXPORT void syncpool_launcher_main(Datum arg);

/* All subscriptions of the cluster.  Needs a transaction. */
extern List *syncpool_subscriptions(void);

/* assign.c; all need the lock */
extern int syncpool_sub_worker_count(const SyncpoolSub *sub);
extern bool syncpool_sub_needs(const SyncpoolSub *sub, SyncpoolNeed need);
extern int syncpool_orphaned_key(const SyncpoolSub *sub, bool only_due);
extern int syncpool_free_key(const SyncpoolSub *sub);
extern bool syncpool_offer_plan(const SyncpoolSub *sub, bool enabled, int key,
								SyncpoolOffer *offer);
extern bool syncpool_offer_head_start(const SyncpoolSub *sub, SyncpoolOffer *offer);
extern void syncpool_offer_give(const SyncpoolOffer *offer, SyncpoolWorker *worker);

/* process.c; all but the first need the lock */
extern List *syncpool_missing_apply_workers(List *subscriptions);
extern int syncpool_processes_spare(void);
extern SyncpoolWorker *syncpool_process_start(SyncpoolSub *sub, Oid userid, int key);
extern void syncpool_processes_reap(void);

#endif /* SYNCPOOL_LAUNCHER_H */
