/*
 * suspects.h
 *	  The rule that lets one replication slot serve many snapshots.
 */
#ifndef SYNCPOOL_SUSPECTS_H
#define SYNCPOOL_SUSPECTS_H

#include "publisher/source.h"
#include "publisher/wal.h"
#include "publisher/xids.h"

typedef struct SyncpoolSuspects
{
	const SyncpoolWal *wal;
	XLogRecPtr position;  /* where the next copy's catch-up will begin */
	SyncpoolXids xids;	  /* may have changes that it would not bring */
	SyncpoolXids barrier; /* see old_minors.h */
	char *membership_sql; /* an expression that changes with the publications */
	char *membership;	  /* its value when running transactions were last added */

	/* For src/sync/moved.c. */
	SyncpoolXids passed_moves; /* that the position is behind */
	SyncpoolXids new_moves;	   /* that it can pass once these have ended: */
	SyncpoolXids move_barrier;
} SyncpoolSuspects;

/* Why a table cannot go on just now. */
typedef struct SyncpoolObstacle
{
	char *sentence; /* NULL if there is none */
	bool is_lock;	/* as opposed to a transaction that wrote to it */
} SyncpoolObstacle;

/*
 * Starts at the publisher's present position, and sets wal->in_recovery.
 * Allocates in this context.  new_slot names the subscription's slot if CREATE
 * SUBSCRIPTION has only just created it, and is NULL otherwise.
 */
extern SyncpoolSuspects *syncpool_suspects_create(SyncpoolWal *wal, List *publications,
												  const char *new_slot);

/* For tables that were subscribed, or published, after that. */
extern void syncpool_suspects_widen(SyncpoolSuspects *suspects);

/* Moves to the present without the stream.  No open stream may be used again. */
extern void syncpool_suspects_jump(SyncpoolSuspects *suspects);

/*
 * To be told of each transaction in the stream, before it is passed.  Returns
 * true when it is time to prune them.
 */
extern bool syncpool_suspects_note(SyncpoolSuspects *suspects, TransactionId xid);

/* Removes those that have become visible. */
extern void syncpool_suspects_prune(SyncpoolSuspects *suspects);

/*
 * One obstacle for each of the sources.  Those without one may be copied under
 * any later snapshot, if the stream is not read in between.  *moved says that
 * the position has jumped, and that an open stream must not be used again.
 */
extern SyncpoolObstacle *syncpool_suspects_obstacles(SyncpoolSuspects *suspects, List *sources,
													 bool *moved);

#endif /* SYNCPOOL_SUSPECTS_H */
