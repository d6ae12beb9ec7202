/*
 * watch.h
 *	  Noticing that a ready table has changed in a way that the stream does not bring.
 */
#ifndef SYNCPOOL_WATCH_H
#define SYNCPOOL_WATCH_H

#include "catalog/watches.h"
#include "publisher/connection.h"

/* What a look at the publisher says of a table whose standing is to be written. */
typedef struct SyncpoolSighting
{
	List *read; /* the rows of syncpool.watch_catalog that it replaces */
	SyncpoolWatchRecord standing;
} SyncpoolSighting;

/* look.c.  All need a transaction, and none writes. */

/* Returns a List of SyncpoolSighting. */
extern List *syncpool_watch_look(const Subscription *sub, SyncpoolConn *conn);

/* A number that changes with the publisher's tables and publications. */
extern int64 syncpool_watch_read_digest(SyncpoolConn *conn);

/* That number, combined with the subscription's own part in what a look finds. */
extern uint64 syncpool_watch_digest(const Subscription *sub, int64 publishers);

/* watcher.c */

/*
 * Has the watcher bring syncpool.watch_catalog up to date, unless it is.  Waits for
 * its look or, if asked, for its comparisons too, but only so long.  Returns false if
 * there has been no look.
 */
extern bool syncpool_watch_refresh(const Subscription *sub, int64 publishers_digest, bool settle,
								   long milliseconds);

/* fill.c */

/*
 * Inserts the rows that the table lacks, if it differs in nothing else.  Needs a
 * transaction, which must be rolled back if this returns false.
 */
extern bool syncpool_watch_fill(Oid relid);

#endif /* SYNCPOOL_WATCH_H */
