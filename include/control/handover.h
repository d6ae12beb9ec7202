/*
 * handover.h
 *	  Moving a subscription between core's sync and the pool, and what commands
 *	  leave to be done when their transaction commits.
 *
 * All of it needs a transaction with an active snapshot.
 */
#ifndef SYNCPOOL_HANDOVER_H
#define SYNCPOOL_HANDOVER_H

#include "storage/lockdefs.h"

#include "catalog/records.h"
#include "publisher/connection.h"

/* handover.c */

/* OIDs of this database's subscriptions, in order. */
extern List *syncpool_database_subscriptions(void);

/* Has the pool anything to do for the subscription? */
extern bool syncpool_has_work(Oid subid);

/*
 * Taken shared by an apply worker while it chooses between core and the pool,
 * and exclusively by commands that change the answer for the whole database.
 */
extern void syncpool_lock_choice(LOCKMODE mode);

/* That choice, for MySubscription: true for the pool, which is then told of any work. */
extern bool syncpool_choose_sync(void);

/* Locks the subscription against workers of either kind, and commands. */
extern void syncpool_lock_subscription(Oid subid);

/* Stops the apply worker and core's synchronization workers.  Needs that lock. */
extern void syncpool_stop_core_workers(Oid subid);

extern void syncpool_take_from_core(Oid subid);

/*
 * Locks the subscription at a moment when core could go on from every table's
 * state, or raises an error with a hint.  Changes nothing.
 */
extern void syncpool_await_handover(Oid subid);
extern void syncpool_hand_to_core(Oid subid);

/*
 * Stops its pool workers and discards their unfinished copies.  Needs its lock.
 * The level is that of syncpool_legacy_undo().
 */
extern void syncpool_stop_and_discard(Oid subid, int level);

/*
 * After that, removes all that the pool has of the subscription.  Its slots go
 * when the transaction commits.
 */
extern void syncpool_forget_subscription(Oid subid, const SyncpoolAddress *address);

/* Both steps for some tables, which leaves the slots to the workers. */
extern void syncpool_forget_tables(Oid subid, List *relids);

/* pending.c */
extern void syncpool_pending_install(void);

/* Makes syncpool_request() once the transaction has committed. */
extern void syncpool_request_at_commit(Oid subid, int flags);

/* Drops the slots just before commit, or warns of those that it cannot. */
extern void syncpool_drop_slots_at_commit(const SyncpoolAddress *address, List *slots);

/* Warns that these slots, a List of SyncpoolSlotRecord, may be left over. */
extern void syncpool_warn_of_slots(List *slots, const char *why);

#endif /* SYNCPOOL_HANDOVER_H */
