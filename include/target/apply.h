/*
 * apply.h
 *	  Applies one replicated change to a local table.
 */
#ifndef SYNCPOOL_APPLY_H
#define SYNCPOOL_APPLY_H

#include "lib/stringinfo.h"

/*
 * Applies the INSERT, UPDATE or DELETE message at the cursor, which is on the
 * message type, as core's table synchronization worker for relid would.
 *
 * The caller has a transaction open, has set MySubscription, has given the
 * relation to logicalrep_relmap_update() and has checked that it maps to
 * relid.  Allocates in CurrentMemoryContext, which the caller resets.
 */
extern void syncpool_apply_change(Oid relid, StringInfo message);

#endif /* SYNCPOOL_APPLY_H */
