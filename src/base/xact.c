/*
 * xact.c
 *	  Transactions and error recovery for background processes.
 */
#include "postgres.h"

#include "access/xact.h"
#include "miscadmin.h"
#include "storage/lock.h"
#include "storage/lwlock.h"
#include "utils/resowner.h"
#include "utils/snapmgr.h"

#include "base/xact.h"

static MemoryContext outside_xact = NULL;

void
syncpool_xact_begin(void)
{
	outside_xact = CurrentMemoryContext;
	SetCurrentStatementStartTimestamp();
	StartTransactionCommand();
	PushActiveSnapshot(GetTransactionSnapshot());
}

void
syncpool_xact_commit(void)
{
	/* VACUUM returns in a new transaction, without a snapshot. */
	if (ActiveSnapshotSet())
		PopActiveSnapshot();
	CommitTransactionCommand();
	MemoryContextSwitchTo(outside_xact);
}

void
syncpool_xact_abort(void)
{
	AbortCurrentTransaction();
	MemoryContextSwitchTo(outside_xact);
}

static ErrorData *
take_error(MemoryContext context)
{
	ErrorData *error;

	MemoryContextSwitchTo(context);
	error = CopyErrorData();
	FlushErrorState();
	return error;
}

ErrorData *
syncpool_attempt(void (*function)(void *), void *arg)
{
	MemoryContext caller = CurrentMemoryContext;
	ErrorData *volatile error = NULL;
	Oid userid = GetUserId();

	PG_TRY();
	{
		function(arg);
	}
	PG_CATCH();
	{
		HOLD_INTERRUPTS();
		error = take_error(caller);
		AbortOutOfAnyTransaction();
		LWLockReleaseAll();
		LockReleaseAll(DEFAULT_LOCKMETHOD, true);
		SetUserIdAndSecContext(userid, 0);
		RESUME_INTERRUPTS();
	}
	PG_END_TRY();

	MemoryContextSwitchTo(caller);
	return error;
}

/*
 * Returns the function's error, or NULL.  After success, commits the subtransaction only
 * if "keep" is set.
 */
static ErrorData *
attempt_in_subtransaction(void (*function)(void *), void *arg, bool keep)
{
	MemoryContext caller = CurrentMemoryContext;
	ResourceOwner owner = CurrentResourceOwner;
	ErrorData *volatile error = NULL;

	BeginInternalSubTransaction(NULL);
	MemoryContextSwitchTo(caller);
	PG_TRY();
	{
		function(arg);
		if (keep)
			ReleaseCurrentSubTransaction();
		else
			RollbackAndReleaseCurrentSubTransaction();
	}
	PG_CATCH();
	{
		error = take_error(caller);
		RollbackAndReleaseCurrentSubTransaction();
	}
	PG_END_TRY();

	MemoryContextSwitchTo(caller);
	CurrentResourceOwner = owner;
	return error;
}

ErrorData *
syncpool_attempt_nested(void (*function)(void *), void *arg)
{
	return attempt_in_subtransaction(function, arg, true);
}

ErrorData *
syncpool_attempt_undone(void (*function)(void *), void *arg)
{
	return attempt_in_subtransaction(function, arg, false);
}
