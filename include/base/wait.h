/*
 * wait.h
 *	  Named waits.
 */
#ifndef SYNCPOOL_WAIT_H
#define SYNCPOOL_WAIT_H

#include "datatype/timestamp.h"

typedef enum SyncpoolWait
{
	SYNCPOOL_WAIT_LAUNCHER,
	SYNCPOOL_WAIT_ASSIGNMENT,
	SYNCPOOL_WAIT_CONNECT,
	SYNCPOOL_WAIT_PUBLISHER,
	SYNCPOOL_WAIT_COPY,
	SYNCPOOL_WAIT_STREAM,
	SYNCPOOL_WAIT_LOCK,
	SYNCPOOL_WAIT_RATE,
	SYNCPOOL_WAIT_WORKERS,
	SYNCPOOL_WAIT_SYNC,
	SYNCPOOL_WAIT_STOP_POINT,
	SYNCPOOL_WAIT_COUNT
} SyncpoolWait;

extern uint32 syncpool_wait_event(SyncpoolWait wait);

/*
 * Sleeps until the latch is set or the time is up (-1 for no limit), and
 * handles interrupts.  It resets the latch, so every caller must test its
 * condition before it sleeps and not rely on the latch to remember a wake-up.
 */
extern void syncpool_sleep(SyncpoolWait wait, long milliseconds);

/* The same, also ending when the socket is ready for one of the events. */
extern int syncpool_sleep_on_socket(SyncpoolWait wait, pgsocket socket, int events,
									long milliseconds);

extern TimestampTz syncpool_after(int64 milliseconds);
extern long syncpool_until(TimestampTz deadline);
extern long syncpool_since(TimestampTz start);

/* base, doubled for each failure after the first, up to five minutes */
extern int64 syncpool_backoff(int base, int failures);

#endif /* SYNCPOOL_WAIT_H */
