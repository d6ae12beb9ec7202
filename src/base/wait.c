/*
 * wait.c
 *	  Named waits, and the arithmetic of time limits.
 */
#include "postgres.h"

#include "storage/latch.h"
#include "utils/timestamp.h"

#include "base/wait.h"
#include "compat.h"

#define LONGEST_BACKOFF_MS (INT64CONST(5) * 60 * 1000)

static const char *const wait_names[SYNCPOOL_WAIT_COUNT] = {
	[SYNCPOOL_WAIT_LAUNCHER] = "SyncpoolLauncherMain",
	[SYNCPOOL_WAIT_ASSIGNMENT] = "SyncpoolAssignment",
	[SYNCPOOL_WAIT_CONNECT] = "SyncpoolConnect",
	[SYNCPOOL_WAIT_PUBLISHER] = "SyncpoolPublisher",
	[SYNCPOOL_WAIT_COPY] = "SyncpoolCopy",
	[SYNCPOOL_WAIT_STREAM] = "SyncpoolStream",
	[SYNCPOOL_WAIT_LOCK] = "SyncpoolLock",
	[SYNCPOOL_WAIT_RATE] = "SyncpoolRateLimit",
	[SYNCPOOL_WAIT_WORKERS] = "SyncpoolWorkers",
	[SYNCPOOL_WAIT_SYNC] = "SyncpoolWait",
	[SYNCPOOL_WAIT_STOP_POINT] = "SyncpoolStopPoint",
};

uint32
syncpool_wait_event(SyncpoolWait wait)
{
	static uint32 events[SYNCPOOL_WAIT_COUNT];

	if (events[wait] == 0)
		events[wait] = WaitEventExtensionNew(wait_names[wait]);
	return events[wait];
}

int
syncpool_sleep_on_socket(SyncpoolWait wait, pgsocket socket, int events, long milliseconds)
{
	CHECK_FOR_INTERRUPTS();

	events |= WL_LATCH_SET | WL_EXIT_ON_PM_DEATH;
	if (milliseconds >= 0)
		events |= WL_TIMEOUT;
	events = WaitLatchOrSocket(MyLatch, events, socket, milliseconds, syncpool_wait_event(wait));
	if (events & WL_LATCH_SET)
		ResetLatch(MyLatch);

	CHECK_FOR_INTERRUPTS();
	return events;
}

void
syncpool_sleep(SyncpoolWait wait, long milliseconds)
{
	(void) syncpool_sleep_on_socket(wait, PGINVALID_SOCKET, 0, milliseconds);
}

TimestampTz
syncpool_after(int64 milliseconds)
{
	return TimestampTzPlusMilliseconds(GetCurrentTimestamp(), milliseconds);
}

/* Zero once the deadline has passed. */
long
syncpool_until(TimestampTz deadline)
{
	return TimestampDifferenceMilliseconds(GetCurrentTimestamp(), deadline);
}

long
syncpool_since(TimestampTz start)
{
	return TimestampDifferenceMilliseconds(start, GetCurrentTimestamp());
}

int64
syncpool_backoff(int base, int failures)
{
	int doublings = Min(Max(failures - 1, 0), 20);

	return Max(base, Min((int64) base << doublings, LONGEST_BACKOFF_MS));
}
