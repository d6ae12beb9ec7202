/*
 * state.h
 *	  How far a subscription's apply worker has got, and why it fails.
 */
#ifndef SYNCPOOL_APPLY_STATE_H
#define SYNCPOOL_APPLY_STATE_H

#include "access/xlogdefs.h"
#include "datatype/timestamp.h"

#define SYNCPOOL_APPLY_ERROR_SIZE 3072

/* What the watcher's last look has left; see src/watch. */
typedef struct SyncpoolLastLook
{
	TimestampTz looked_at; /* it has seen all that was committed before */
	uint64 digest;
	bool open;	/* a table was in doubt or failing */
	long pause; /* in ms, before the next is worth its cost */
} SyncpoolLastLook;

/* All zeroes if no apply worker has run since the server started. */
typedef struct SyncpoolApplyState
{
	/* The running worker has applied every commit that ends at or before this. */
	XLogRecPtr applied;

	/* By the publisher's clock, no commit that is still to be applied is older. */
	TimestampTz current_as_of;

	/* The latest error, until a worker has got past it; else 0 and empty. */
	TimestampTz error_at;
	char error[SYNCPOOL_APPLY_ERROR_SIZE]; /* from syncpool_error_describe() */

	/* The table on which one of core's synchronization workers last failed. */
	Oid failed_table;

	bool has_watcher;
	SyncpoolLastLook last_look;
} SyncpoolApplyState;

extern void syncpool_apply_state_install(void);

/* Called by a leader apply worker as it starts, and around each read from its stream. */
extern void syncpool_apply_state_attach(void);
extern void syncpool_apply_state_before_receive(void);
extern void syncpool_apply_state_received(const char *message, int length);

/* For that worker too.  The SQLSTATE of an error that it has yet to get past, or 0. */
extern int syncpool_apply_state_error_code(void);

/* It tells a successor that starts at this position to get transactions whole, and is told. */
extern void syncpool_apply_state_want_whole(XLogRecPtr start);
extern bool syncpool_apply_state_wants_whole(XLogRecPtr start);

/* Makes this process the subscription's watcher until it exits, unless there is one. */
extern bool syncpool_apply_state_claim_watch(Oid subid);
extern void syncpool_apply_state_set_last_look(Oid subid, const SyncpoolLastLook *last_look);

/* Copies the subscription's state out of shared memory. */
extern void syncpool_apply_state_read(Oid subid, SyncpoolApplyState *state);

#endif /* SYNCPOOL_APPLY_STATE_H */
