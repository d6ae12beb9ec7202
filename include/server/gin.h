/*
 * gin.h
 *	  Gathering the entries of a GIN index by hash.
 */
#ifndef SYNCPOOL_GIN_H
#define SYNCPOOL_GIN_H

#include "server/index_scan.h"

/*
 * Stands in for the heap scan of the server's build, which has passed this state
 * for its callback.  Returns the number of rows.
 */
extern double syncpool_gin_scan(const SyncpoolIndexSource *source, void *state);

#endif /* SYNCPOOL_GIN_H */
