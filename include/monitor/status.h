/*
 * status.h
 *	  The rows of syncpool.status.
 */
#ifndef SYNCPOOL_STATUS_H
#define SYNCPOOL_STATUS_H

#include "catalog/pg_subscription.h"

#include "apply/state.h"

/* Any of the numbers is negative if it is not known. */
typedef struct SyncpoolStatus
{
	const Subscription *sub;
	const char *health;
	int64 lag_bytes;
	int64 lag; /* microseconds */
	int64 retained_bytes;
	int64 safe_bytes;
	int64 missed_rows;
	const char *publisher_error; /* why it could not be asked, or NULL */
	pid_t apply_pid;
	SyncpoolApplyState apply;
} SyncpoolStatus;

/*
 * A SyncpoolStatus for each subscription in this database that the current user
 * may see, or only for the one with a valid subid.  Takes about two seconds at
 * most, whatever the publishers do.
 */
extern List *syncpool_status_collect(Oid subid);

/* The subscription has every commit that ends at or before this. */
extern XLogRecPtr syncpool_applied_position(Oid subid);

/* report.c */
extern void syncpool_report_install(void);

#endif /* SYNCPOOL_STATUS_H */
