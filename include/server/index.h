/*
 * index.h
 *	  Building a table's index on other storage.
 */
#ifndef SYNCPOOL_INDEX_H
#define SYNCPOOL_INDEX_H

#include "storage/dsm.h"

/*
 * Creates an index of this name on the storage (see swap.h), with the contents
 * that the table's index would have for those rows.  It is dropped along with
 * that index.  A violated constraint is reported under its own name.  Takes
 * ShareLock on the storage; the table must be locked.
 */
extern void syncpool_index_build(Oid indexid, Oid storage, const char *name, bool presort);

/*
 * Takes part in the sort of another worker's build, if that is still going on.  A
 * failure is only logged, since the builder then does without us.
 */
extern void syncpool_index_help(dsm_handle sort);

#endif /* SYNCPOOL_INDEX_H */
