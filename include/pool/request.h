/*
 * request.h
 *	  What other processes can ask of the pool.
 */
#ifndef SYNCPOOL_REQUEST_H
#define SYNCPOOL_REQUEST_H

#include "nodes/pg_list.h"

#define SYNCPOOL_REQUEST_WORK 0x01	  /* the subscription has some */
#define SYNCPOOL_REQUEST_CHANGED 0x02 /* its tables may have changed */
#define SYNCPOOL_REQUEST_RETRY 0x04	  /* end every back-off */
#define SYNCPOOL_REQUEST_STOP 0x08	  /* its workers are to exit */
#define SYNCPOOL_REQUEST_SURVEY 0x10  /* its queue is out of date */

#define SYNCPOOL_REQUEST_CREATED 0x20 /* it has just been created, with its slot */

/*
 * Its own number of workers is now this, or 0 for none.  The next survey would
 * tell too, but while all its workers are busy there is none to run that.
 */
#define SYNCPOOL_REQUEST_WORKERS_SHIFT 8
#define SYNCPOOL_REQUEST_WORKERS(n) (0x40 | (n) << SYNCPOOL_REQUEST_WORKERS_SHIFT)

/* For a subscription of this database.  Cannot fail, and does not wait. */
extern void syncpool_request(Oid subid, int flags);

/* For this long, or until the next request, only tables that are half done go on. */
extern void syncpool_request_drain(Oid subid, int milliseconds);

/*
 * Terminates the subscription's workers, or only those that have one of these
 * tables, and waits for them to exit.  The caller holds the subscription's
 * lock exclusively, which keeps their successors from doing anything.
 */
extern void syncpool_request_stop_all(Oid subid);
extern void syncpool_request_recall(Oid subid, List *relids);

#endif /* SYNCPOOL_REQUEST_H */
