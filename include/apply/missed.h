/*
 * missed.h
 *	  Counting the updates and deletes that find no row.
 */
#ifndef SYNCPOOL_MISSED_H
#define SYNCPOOL_MISSED_H

#include "nodes/execnodes.h"

/*
 * Makes this process count for MySubscription from now on, and store the count with
 * each transaction.  Call it again after the configuration may have been reloaded.
 */
extern void syncpool_missed_listen(void);

/* For the log hook.  Returns false if the message was raised only for us to see it. */
extern bool syncpool_missed_sees_message(const ErrorData *message);

/* Reports that we have not found the row ourselves.  "new" is NULL for a DELETE. */
extern void syncpool_missed_report(EState *estate, ResultRelInfo *leaf, TupleTableSlot *old,
								   TupleTableSlot *new);

/* The stored count.  These two need a transaction. */
extern int64 syncpool_missed_rows(Oid subid);
extern void syncpool_missed_forget(Oid subid);

#endif /* SYNCPOOL_MISSED_H */
