/*
 * change.h
 *	  Applies one replicated change to a local table.
 */
#ifndef SYNCPOOL_APPLY_CHANGE_H
#define SYNCPOOL_APPLY_CHANGE_H

#include "lib/stringinfo.h"

/*
 * Core's relation maps are made for a process that has one table.  They miss
 * invalidations once two entries share a local table, and keep a partition tied
 * to the first relation that it was used for.  So each local transaction
 * prepares each locked table anew, from the body of its RELATION message.  When
 * that message is a new one, forget first, and prepare all tables again.
 *
 * Each change locks the table's indexes, which is cheaper with hold_indexes.
 */
extern void syncpool_apply_forget(void);
extern void syncpool_apply_prepare(Oid relid, StringInfoData description, bool hold_indexes);

/*
 * Applies the INSERT, UPDATE or DELETE message at the cursor, which is on the
 * message type, as core's table synchronization worker for relid would.
 *
 * The caller has a transaction open, has set MySubscription and has prepared
 * the table.  Allocates in CurrentMemoryContext, which the caller resets.
 */
extern void syncpool_apply_change(Oid relid, StringInfo message);

#endif /* SYNCPOOL_APPLY_CHANGE_H */
