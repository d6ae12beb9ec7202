/*
 * workers.h
 *	  The number of workers that syncpool.set_workers() has given a subscription.
 *
 * Everything here needs a transaction with an active snapshot.
 */
#ifndef SYNCPOOL_CATALOG_WORKERS_H
#define SYNCPOOL_CATALOG_WORKERS_H

/* Zero stands for no record. */
extern int syncpool_workers_record_get(Oid subid);
extern void syncpool_workers_record_put(Oid subid, int32 workers);

/* The recorded number, or else max_sync_workers_per_subscription. */
extern int syncpool_subscription_workers(Oid subid);

#endif /* SYNCPOOL_CATALOG_WORKERS_H */
