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
	int active_pid;
	XLogRecPtr confirmed;
} SyncpoolSlotState;

extern SyncpoolSlotState syncpool_slot_inspect(SyncpoolConn *conn, const char *name);

/*
 * Ends the backends that have the slot or go by its name, other than conn's
 * and spared_pid.  They can only be those of an earlier worker.
 */
extern void syncpool_slot_vacate(SyncpoolConn *conn, const char *name, int spared_pid);

/* Does not wait for open transactions, as creating one from scratch would. */
extern void syncpool_slot_clone(SyncpoolConn *conn, const char *name, const char *model);

/* Both vacate the slot first, and pass over one that does not exist. */
extern void syncpool_slot_advance(SyncpoolConn *conn, const char *name, XLogRecPtr position);
extern void syncpool_slot_drop(SyncpoolConn *conn, const char *name, int spared_pid);

#endif /* SYNCPOOL_SLOT_H */
