/*
 * apply_worker.h
 *	  Hooks into core's leader apply worker, which offers none.
 */
#ifndef SYNCPOOL_APPLY_WORKER_H
#define SYNCPOOL_APPLY_WORKER_H

#include "lib/stringinfo.h"
#include "replication/walreceiver.h"

/* Both run with an active snapshot, and with the subscription locked. */
typedef struct SyncpoolApplyHooks
{
	/* As the worker starts.  Returns whether the pool syncs MySubscription. */
	bool (*start_up)(void);

	/*
	 * If so, on its connection, just before it streams from this position.  Returns
	 * the catalog_xmin of its slot.
	 */
	TransactionId (*before_streaming)(WalReceiverConn *conn, XLogRecPtr position);
} SyncpoolApplyHooks;

/* apply_worker.c */
extern void syncpool_apply_worker_install(const SyncpoolApplyHooks *given);

/* apply_names.c */

/* Sees each pgoutput message.  Does it give a name to another relation than had it before? */
extern bool syncpool_apply_name_has_passed(StringInfo message);

/* apply_truncate.c */

/* Sees each pgoutput message before core does, and may change it in place. */
extern void syncpool_apply_truncate_intercept(StringInfo message);

/* Could a TRUNCATE need that?  Needs a transaction. */
extern bool syncpool_apply_truncate_is_needed(void);

#endif /* SYNCPOOL_APPLY_WORKER_H */
