/*
 * system.h
 *	  Short forms of what the server offers: its catalogs, hash tables and background workers.
 */
#ifndef SYNCPOOL_SYSTEM_H
#define SYNCPOOL_SYSTEM_H

#include "access/htup_details.h"
#include "catalog/pg_subscription_rel.h"
#include "postmaster/bgworker.h"
#include "utils/hsearch.h"
#include "utils/snapshot.h"

/*
 * Copies of the HeapTuples of a system catalog that have this OID in this column, or of all
 * if the column is 0.  They are in the order of the index, if that is valid.  NULL stands
 * for the catalog snapshot.  Keeps no lock.
 */
extern List *syncpool_system_rows(Oid catalog, Oid index, AttrNumber column, Oid value,
								  Snapshot snapshot);

/* GetSubscriptionRelState(), without the position. */
extern char syncpool_rel_state(Oid subid, Oid relid);

static inline bool
syncpool_is_subscribed(Oid subid, Oid relid)
{
	return syncpool_rel_state(subid, relid) != SUBREL_STATE_UNKNOWN;
}

/* Has a table in this state of pg_subscription_rel been handed to the apply worker? */
static inline bool
syncpool_state_is_synced(char state)
{
	return state == SUBREL_STATE_READY || state == SUBREL_STATE_SYNCDONE;
}

/* A hash table in the current memory context, whose keys are compared as bytes. */
extern HTAB *syncpool_hash_table(const char *name, Size keysize, Size entrysize);

/*
 * The registration of a worker of this type and name, which runs a function of this library,
 * may connect to a database, and is not restarted.
 */
extern BackgroundWorker syncpool_background_worker(const char *type, const char *function);

#endif /* SYNCPOOL_SYSTEM_H */
