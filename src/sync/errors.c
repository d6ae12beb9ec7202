/*
 * errors.c
 *	  What a worker does about an error.  It outlives them all.
 */
#include "postgres.h"

#include "pgstat.h"
#include "storage/lmgr.h"

#include "base/error.h"
#include "base/xact.h"
#include "compat.h"
#include "pool/request.h"
#include "session/session.h"
#include "sync/errors.h"

bool
syncpool_error_is_shortage(const ErrorData *error)
{
	return error->sqlerrcode == ERRCODE_CONFIGURATION_LIMIT_EXCEEDED ||
		   error->sqlerrcode == ERRCODE_TOO_MANY_CONNECTIONS ||
		   error->sqlerrcode == ERRCODE_OUT_OF_MEMORY;
}

void
syncpool_error_log(ErrorData *error)
{
	MemoryContext caller = CurrentMemoryContext;
	bool last;

	if (!syncpool_member_may_log(&last))
		return;

	if (syncpool_error_is_unresolved_name(error))
		error->hint = SYNCPOOL_SEARCH_PATH_HINT;

	PG_TRY();
	{
		ReThrowError(error);
	}
	PG_CATCH();
	{
		EmitErrorReport();
		MemoryContextSwitchTo(caller);
		FlushErrorState();
	}
	PG_END_TRY();

	if (last)
		ereport(
			LOG,
			errmsg(
				"further failures in the sync of subscription \"%s\" are not logged for up to a minute",
				MySubscription->name),
			errhint("The view syncpool.tables shows each table's last error."));
}

/*
 * disable_on_error does not apply where core would wait, where the pool makes do
 * with less, or where the pool alone may be at fault, as in a deadlock.
 */
bool
syncpool_error_report(ErrorData *error)
{
	syncpool_error_log(error);
	if (error->sqlerrcode == ERRCODE_OUT_OF_MEMORY)
		syncpool_member_shrink_batches();
	if (error->sqlerrcode == ERRCODE_LOCK_NOT_AVAILABLE || !MySubscription->enabled)
		return false;

	pgstat_report_subscription_error(syncpool_session.subid, false);
	return MySubscription->disableonerr && !syncpool_error_is_shortage(error) &&
		   error->sqlerrcode != ERRCODE_T_R_DEADLOCK_DETECTED;
}

void
syncpool_subscription_disable(void)
{
	bool was_enabled;

	/* Several workers can get here at once. */
	syncpool_xact_begin();
	LockSharedObject(SubscriptionRelationId, syncpool_session.subid, 0, AccessExclusiveLock);
	syncpool_subscription_lock();
	if ((was_enabled = MySubscription->enabled))
		DisableSubscription(syncpool_session.subid);
	syncpool_xact_commit();

	if (was_enabled)
		ereport(LOG, errmsg("subscription \"%s\" has been disabled because of an error",
							MySubscription->name));
	logicalrep_worker_wakeup(syncpool_session.subid, InvalidOid);
	syncpool_request(syncpool_session.subid, SYNCPOOL_REQUEST_STOP);
	syncpool_member_resign();
}

void
syncpool_worker_back_off(const ErrorData *error)
{
	/* It is no one table's error, so no reader is known to be entitled to values. */
	const char *hint = syncpool_error_summarize(error) == error->message ? error->hint : NULL;

	syncpool_member_back_off(psprintf("another try after this error: %s%s%s%s",
									  syncpool_error_summarize(error), hint ? " (" : "",
									  hint ? hint : "", hint ? ")" : ""));
}

void
syncpool_task_failed(ErrorData *error)
{
	syncpool_session_reset();
	syncpool_worker_back_off(error);
	if (syncpool_error_report(error))
		syncpool_subscription_disable();
}
