/*
 * subscription.c
 *	  A worker's view of its subscription.
 *
 * The worker reads the subscription each time it locks it, which is before
 * every change of a table's state.  As in core, a copy that is under way is
 * finished with the settings that it began with.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/table.h"
#include "catalog/indexing.h"
#include "storage/lmgr.h"
#include "storage/proc.h"
#include "utils/inval.h"
#include "utils/memutils.h"
#include "utils/syscache.h"

#include "base/xact.h"
#include "catalog/records.h"
#include "compat.h"
#include "session/session.h"

static MemoryContext current_context = NULL;
static bool outdated = false;

static bool
same_string(const char *a, const char *b)
{
	return a && b ? strcmp(a, b) == 0 : a == b;
}

static bool
needs_new_worker(const Subscription *old, const Subscription *new)
{
	return old->enabled != new->enabled || old->owner != new->owner || old->binary != new->binary ||
		   !same_string(old->conninfo, new->conninfo) ||
		   !same_string(old->slotname, new->slotname) ||
		   !same_string(syncpool_sub_origin(old), syncpool_sub_origin(new)) ||
		   !equal(old->publications, new->publications) ||
		   syncpool_session.address->needs_password != syncpool_sub_needs_password(new);
}

/* Brings MySubscription up to date, and notes whether it needs a new worker.  Needs its lock. */
static void
reread(void)
{
	MemoryContext context = AllocSetContextCreate(CurrentMemoryContext, "syncpool subscription",
												  ALLOCSET_SMALL_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(context);
	Subscription *sub = GetSubscription(syncpool_session.subid, true);

	MemoryContextSwitchTo(caller);
	if (sub == NULL || !syncpool_is_pooled(syncpool_session.subid))
	{
		/* Whoever took it from the pool has tidied up. */
		syncpool_member_abandon();
	}

	outdated |= MySubscription ? needs_new_worker(MySubscription, sub) :
								 sub->owner != syncpool_me->userid;
	if (current_context)
		MemoryContextDelete(current_context);
	MemoryContextSetParent(context, TopMemoryContext);
	current_context = context;
	MySubscription = sub;

	SetConfigOption("synchronous_commit", sub->synccommit, PGC_BACKEND, PGC_S_OVERRIDE);
}

void
syncpool_subscription_lock(void)
{
	int timeout = LockTimeout;

	/* A command takes as long as it takes, and is no table's fault. */
	LockTimeout = 0;
	LockSharedObject(SubscriptionRelationId, syncpool_session.subid, 0, AccessShareLock);
	reread();
	LockTimeout = timeout;
}

bool
syncpool_subscription_try_lock(void)
{
	LOCKTAG tag;

	SET_LOCKTAG_OBJECT(tag, InvalidOid, SubscriptionRelationId, syncpool_session.subid, 0);
	if (LockAcquire(&tag, AccessShareLock, false, true) == LOCKACQUIRE_NOT_AVAIL)
		return false;
	AcceptInvalidationMessages();
	reread();
	return true;
}

void
syncpool_subscription_unlock(void)
{
	UnlockSharedObject(SubscriptionRelationId, syncpool_session.subid, 0, AccessShareLock);
}

void
syncpool_subscription_check(void)
{
	if (outdated)
		syncpool_member_quit();
}

void
syncpool_subscription_load(void)
{
	syncpool_xact_begin();
	syncpool_subscription_lock();
	MemoryContextSwitchTo(TopMemoryContext);
	syncpool_session.address = syncpool_address_of(MySubscription);
	syncpool_xact_commit();
	syncpool_subscription_check();
}

/* Needs the lock.  Does nothing if SKIP has been given anew meanwhile. */
void
syncpool_subscription_clear_skip(XLogRecPtr lsn)
{
	Relation catalog;
	HeapTuple tuple;

	if (MySubscription->skiplsn != lsn)
		return;

	catalog = table_open(SubscriptionRelationId, RowExclusiveLock);
	tuple = SearchSysCacheCopy1(SUBSCRIPTIONOID, ObjectIdGetDatum(MySubscription->oid));
	((Form_pg_subscription) GETSTRUCT(tuple))->subskiplsn = InvalidXLogRecPtr;
	CatalogTupleUpdate(catalog, &tuple->t_self, tuple);
	table_close(catalog, NoLock);
	MySubscription->skiplsn = InvalidXLogRecPtr;
}
