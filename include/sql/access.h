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

/* Raises an error if core syncs the subscription. */
extern void syncpool_require_pooled(const Subscription *sub);

/* An argument, with an error by this name if it is null. */
extern Datum syncpool_arg_required(FunctionCallInfo fcinfo, int argno, const char *name);

/*
 * The subscription named by the first argument, which the caller must be able
 * to alter.  Every function that changes anything, or that reads the
 * publisher's tables or catalog, starts with this.
 *
 * It raises an error until the extension has been updated, so a function that
 * starts with it is never called through an older SQL definition.
 */
extern Subscription *syncpool_arg_owned_subscription(FunctionCallInfo fcinfo);

/*
 * The same, but any owner will do even if the subscription has password_required = false.
 * For sync_sequences(), which gives such an owner only what goes with published tables.
 */
extern Subscription *syncpool_arg_subscription_without_password(FunctionCallInfo fcinfo);

/* For one that only reports progress: the caller owns it or is a member of pg_monitor. */
extern Subscription *syncpool_arg_visible_subscription(FunctionCallInfo fcinfo);

/* A regclass argument, which must be subscribed. */
extern Oid syncpool_arg_table(FunctionCallInfo fcinfo, int argno, const Subscription *sub);

/* The distinct OIDs in a regclass[] argument; all must be subscribed. */
extern List *syncpool_arg_tables(FunctionCallInfo fcinfo, int argno, const Subscription *sub);

#endif /* SYNCPOOL_ACCESS_H */
