/*
 * pass.h
 *	  One look of the launcher at every subscription and every worker.
 *
 * A pass holds the pool's lock exclusively throughout, and waits for nothing.
 */
#ifndef SYNCPOOL_PASS_H
#define SYNCPOOL_PASS_H

#include "pool/launcher.h"

/* Processes that are starting or ending can be miscounted for this long. */
#define SYNCPOOL_MISCOUNT_MS 200

/* A subscription's entry with what this pass knows about it. */
typedef struct SyncpoolClient
{
	SyncpoolSub *sub;
	const SyncpoolSubInfo *info;
	int nworkers;
	bool hungry; /* has work for a new worker, for which there is no room */
} SyncpoolClient;

typedef struct SyncpoolPass
{
	/* Set by the caller. */
	TimestampTz now;
	List *subscriptions;
	List *missing_apply; /* OIDs of those that lack their apply worker */

	SyncpoolClient *clients;
	int nclients;
	int spare;	 /* background worker slots that the pool may still take */
	int size;	 /* workers that the pool may have, given its origins */
	int free;	 /* how many more that allows; negative if it has too many */
	int leaving; /* workers that have been dismissed */

	/* For the caller. */
	TimestampTz next; /* when to look again at the latest */
	bool room_made;	  /* a worker is leaving for the sake of an apply worker */
	List *log;		  /* lines to write once the lock is released */
} SyncpoolPass;

/* pass.c */
extern void syncpool_pass_run(SyncpoolPass *pass, bool list_is_current);

/* share.c */
extern void syncpool_pass_share(SyncpoolPass *pass);

static inline void
syncpool_pass_again_at(SyncpoolPass *pass, TimestampTz time)
{
	if (time > pass->now)
		pass->next = Min(pass->next, time);
}

#endif /* SYNCPOOL_PASS_H */
