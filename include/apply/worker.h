/*
 * worker.h
 *	  Hooks into core's leader apply worker, which offers none.
 */
#ifndef SYNCPOOL_APPLY_WORKER_H
#define SYNCPOOL_APPLY_WORKER_H

#include "lib/stringinfo.h"
#include "replication/logicalrelation.h"
#include "replication/walreceiver.h"

/*
 * worker.c.  A leader apply worker calls is_pooled as it starts, with an active
 * snapshot and the subscription locked, to learn whether the pool syncs
 * MySubscription.
 */
extern void syncpool_apply_worker_install(bool (*is_pooled)(void));

/*
 * failover.c.  For the apply worker, before it streams from this position.
 * Raises an error if the publisher lacks WAL that the subscription has passed.
 * Returns the catalog_xmin of the slot, which it reads on the way.
 */
extern TransactionId syncpool_failover_check(WalReceiverConn *conn, XLogRecPtr position);

/* names.c */

/* Sees each pgoutput message.  Does it give a name to another relation than had it before? */
extern bool syncpool_apply_name_has_passed(StringInfoData message);

/* toast.c.  Does the new row, at whose number of columns the cursor is, lack values? */
extern bool syncpool_toast_is_lacking(StringInfoData tuple);

/*
 * Replaces such an INSERT message of this remote transaction with one that has the
 * values.  Needs a transaction.  Returns false if they may be wrong, or null.
 */
extern bool syncpool_toast_complete(const LogicalRepRelMapEntry *entry, StringInfo message,
									TransactionId xid);

/* intercept.c.  The cursor of a message is on its type. */

typedef enum SyncpoolInterest
{
	SYNCPOOL_NOT_WANTED,
	SYNCPOOL_WANTED,	  /* pass it to syncpool_intercept_apply() */
	SYNCPOOL_WANTED_WHOLE /* it would be, if its transaction were not streamed */
} SyncpoolInterest;

/* Must see each pgoutput message, before core does. */
extern SyncpoolInterest syncpool_intercept_inspect(StringInfoData message);

/* In core's transaction.  May apply the message, and then changes it in place. */
extern void syncpool_intercept_apply(StringInfoData message);

/* Would core fail at a TRUNCATE of ready tables and others?  Needs a transaction. */
extern bool syncpool_intercept_expects_truncate(void);

#endif /* SYNCPOOL_APPLY_WORKER_H */
