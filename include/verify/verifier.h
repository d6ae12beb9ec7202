/*
 * verifier.h
 *	  What lasts through one call: the session on the publisher, and progress.
 */
#ifndef SYNCPOOL_VERIFIER_H
#define SYNCPOOL_VERIFIER_H

#include "publisher/source.h"
#include "verify/column.h"

#define SYNCPOOL_VERIFY_APPLICATION "syncpool verify"

typedef struct SyncpoolVerifier
{
	Subscription *sub;
	MemoryContext context; /* lasts for the call */
	SyncpoolConn *conn;
	SyncpoolConn *nudge_conn; /* opened when first needed */

	/* Of the publisher. */
	bool on_standby;
	bool same_encoding;
	bool same_hashes;
	SyncpoolConventions conventions;

	bool stalled;		   /* we have given up on the apply worker ... */
	XLogRecPtr stalled_at; /* ... unless it gets past this */
	bool slot_failed;	   /* the last try for a temporary slot did */

	int max_lanes;		 /* processes that may work on one table */
	char *snapshot_name; /* for their sessions to import, or NULL */
	bool holds_locks;	 /* the first session keeps the tables locked */
	TimestampTz paid_at; /* when syncpool.max_rate allows the next read */

	/* For notices, of which there are none while ntables is 0. */
	int ntables;
	int tables_done;
	int64 bytes;
	int64 bytes_done;
	TimestampTz started;
	TimestampTz next_report;
} SyncpoolVerifier;

extern void syncpool_verifier_attach(SyncpoolVerifier *verifier, SyncpoolConn *conn);
extern void syncpool_output_settings_apply(void);
extern void syncpool_output_settings_send(SyncpoolConn *conn);
extern void syncpool_verifier_report(SyncpoolVerifier *verifier, int64 bytes_in_hand);

#endif /* SYNCPOOL_VERIFIER_H */
