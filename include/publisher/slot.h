/*
 * slot.h
 *	  Replication slots on the publisher, through an ordinary connection.
 */
#ifndef SYNCPOOL_SLOT_H
#define SYNCPOOL_SLOT_H

#include "publisher/connection.h"

typedef struct SyncpoolSlotState
{
	bool exists;
	bool usable; /* complete, of this database, and not invalidated */
	bool failover;
	bool two_phase;
	int active_pid;
	XLogRecPtr confirmed;
	TransactionId catalog_xmin;
} SyncpoolSlotState;

/*
 * Such a slot sends the apply worker a transaction when it is prepared.  One
 * that is prepared before a cutover and committed after it would reach nobody.
 */
#define SYNCPOOL_TWO_PHASE_PROBLEM "replication slot \"%s\" already decodes prepared transactions"
#define SYNCPOOL_TWO_PHASE_HINT \
	"Create the subscription again, with a slot that does not. With two_phase = true it turns that on itself, after the sync."

extern SyncpoolSlotState syncpool_slot_inspect(SyncpoolConn *conn, const char *name);

/*
 * Ends the backends that have the slot or go by its name, other than conn's
 * and spared_pid.  They can only be those of an earlier worker.
 */
extern void syncpool_slot_vacate(SyncpoolConn *conn, const char *name, int spared_pid);

/* Vacates a slot, and inspects it and another.  As a rule that takes one round trip. */
extern SyncpoolSlotState syncpool_slot_take_over(SyncpoolConn *conn, const char *name,
												 int spared_pid, const char *model,
												 SyncpoolSlotState *model_state);

/* Does not wait for open transactions, as creating one from scratch would. */
extern void syncpool_slot_clone(SyncpoolConn *conn, const char *name, const char *model);

/* Both vacate the slot first, and pass over one that does not exist. */
extern void syncpool_slot_advance(SyncpoolConn *conn, const char *name, XLogRecPtr position);
extern void syncpool_slot_drop(SyncpoolConn *conn, const char *name, int spared_pid);

/*
 * Keeps the slot from reaching idle_replication_slot_timeout for as long as conn
 * lasts, which takes one more connection if the publisher has that timeout.  For
 * one slot in a process.  Call it again from time to time; it is cheap.
 */
extern void syncpool_slot_keep(SyncpoolConn *conn, const char *name);

#endif /* SYNCPOOL_SLOT_H */
