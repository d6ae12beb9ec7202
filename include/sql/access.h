/*
 * access.h
 *	  Argument and privilege checks that the SQL functions share.
 */
#ifndef SYNCPOOL_ACCESS_H
#define SYNCPOOL_ACCESS_H

#include "catalog/pg_subscription.h"
#include "fmgr.h"

/* Raises an error unless the library was preloaded. */
extern void syncpool_require_preload(void);

/* The subscription named by the first argument; the caller must own it. */
extern Subscription *syncpool_arg_owned_subscription(FunctionCallInfo fcinfo);

/* The same, for a caller who owns it or is a member of pg_monitor. */
extern Subscription *syncpool_arg_visible_subscription(FunctionCallInfo fcinfo);

/* The distinct OIDs in a regclass[] argument; all must be subscribed. */
extern List *syncpool_arg_tables(FunctionCallInfo fcinfo, int argno, const Subscription *sub);

#endif /* SYNCPOOL_ACCESS_H */
