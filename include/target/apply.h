/*
 * apply.h
 *	  Applies one replicated change to a local table.
 */
#ifndef SYNCPOOL_APPLY_H
#define SYNCPOOL_APPLY_H

#include "lib/stringinfo.h"

/*
 * Raises an error unless core's relation map leads from the publisher's
 * relation to relid.  Core would otherwise pass over its changes in silence.
 */
extern void syncpool_apply_check_target(Oid relid, Oid remoteid);

/*
 * Applies the INSERT, UPDATE or DELETE message at the cursor, which is on the
 * message type, as core's table synchronization worker for relid would.
 *
 * The caller has a transaction open, has set MySubscription, has given the
 * relation to logicalrep_relmap_update() and has made the check above.
 * Allocates in CurrentMemoryContext, which the caller resets.
 */
extern void syncpool_apply_change(Oid relid, StringInfo message);

#endif /* SYNCPOOL_APPLY_H */
