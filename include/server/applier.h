/*
 * applier.h
 *	  What the pool knows of the apply worker of MySubscription.
 */
#ifndef SYNCPOOL_APPLIER_H
#define SYNCPOOL_APPLIER_H

/* Called by that worker, under the subscription's lock.  Ends it if it is outdated already. */
extern void syncpool_applier_announce(void);

extern bool syncpool_applier_is_running(void);

/* Is one running that started with other options than the subscription has now? */
extern bool syncpool_applier_is_outdated(void);

#endif /* SYNCPOOL_APPLIER_H */
