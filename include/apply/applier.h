/*
 * applier.h
 *	  What the pool knows of the apply worker of MySubscription.
 */
#ifndef SYNCPOOL_APPLIER_H
#define SYNCPOOL_APPLIER_H

#include "pool/state.h"

/* Called by that worker, under the subscription's lock.  Ends it if it is outdated already. */
extern void syncpool_applier_announce(void);

/* Called by that worker, as it starts to stream and between transactions. */
extern void syncpool_applier_announce_stream(SyncpoolStreamStart start);
extern bool syncpool_applier_must_restart(XLogRecPtr position);

/* Returns false if none is streaming. */
extern bool syncpool_applier_stream_start(SyncpoolStreamStart *start);

/* Asks the one that is running to make way for one that starts at this position or later. */
extern void syncpool_applier_request_restart(XLogRecPtr position);

extern bool syncpool_applier_is_running(void);

/* Is one running that started with other options than the subscription has now? */
extern bool syncpool_applier_is_outdated(void);

#endif /* SYNCPOOL_APPLIER_H */
