/*
 * old_minors.h
 *	  What publishers that lack later fixes to logical decoding need.
 */
#ifndef SYNCPOOL_OLD_MINORS_H
#define SYNCPOOL_OLD_MINORS_H

#include "publisher/wal.h"
#include "publisher/xids.h"

/* If not, a slot moves on by being replaced with a new copy of the subscription's. */
extern bool syncpool_may_advance_slots(const SyncpoolConn *conn);

/* Can a stream serve tables that were published after its start? */
extern bool syncpool_stream_meets_new_tables(const SyncpoolConn *conn);

/*
 * Notes, in a set called the barrier, what has to happen before tables that have
 * just been published are copied.  It stays empty if the publisher needs nothing.
 * If a stream is open, it may be unable to serve those tables.
 */
extern void syncpool_barrier_raise(SyncpoolXids *barrier, const SyncpoolWal *wal,
								   bool stream_is_open);

/* On any publisher: all open transactions have to end, and a new stream to start. */
extern void syncpool_barrier_raise_fully(SyncpoolXids *barrier, const SyncpoolWal *wal);

/*
 * Describes a transaction of the barrier that is still open.  If there is none
 * it empties the barrier and returns NULL, and the caller must then use a new
 * stream, from the present position.
 */
extern char *syncpool_barrier_pass(SyncpoolXids *barrier, const SyncpoolWal *wal);

#endif /* SYNCPOOL_OLD_MINORS_H */
