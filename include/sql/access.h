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

/* May the current user read every row of the table? */
extern bool syncpool_may_read(Oid relid);

/* False if the subscription has password_required = false and we are no superuser. */
extern bool syncpool_may_alter(const Subscription *sub);

/*
 * The subscription named by the first argument, which the caller must be able
 * to alter.  Every function that changes anything, or that reads the
 * publisher's tables or catalog, starts with this.  sync_sequences() is the
 * exception: for other owners it keeps to what is published.
 *
 * It raises an error until the extension has been updated, so a function that
 * starts with it is never called through an older SQL definition.
 */
extern Subscription *syncpool_arg_owned_subscription(FunctionCallInfo fcinfo);

/* For one that only reports progress: the caller owns it or is a member of pg_monitor. */
extern Subscription *syncpool_arg_visible_subscription(FunctionCallInfo fcinfo);

/* A regclass argument, which must be subscribed. */
extern Oid syncpool_arg_table(FunctionCallInfo fcinfo, int argno, const Subscription *sub);

/* The distinct OIDs in a regclass[] argument; all must be subscribed. */
extern List *syncpool_arg_tables(FunctionCallInfo fcinfo, int argno, const Subscription *sub);

#endif /* SYNCPOOL_ACCESS_H */
