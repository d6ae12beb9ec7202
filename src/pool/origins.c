/*
 * origins.c
 *	  How many replication origins the pool may use.
 *
 * The server can track only so many origins, and each worker needs one.  The
 * pool gets those that nobody else uses and that no enabled subscription is
 * about to need for its apply worker.  The launcher keeps the number of workers
 * within that, and shares them out as usual.  It is connected to no database
 * and cannot count origins, so apply workers count as they start, and our
 * workers between tasks.
 */
#include "postgres.h"

#include "executor/executor.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"

#include "base/wait.h"
#include "compat.h"
#include "pool/launcher.h"
#include "pool/origins.h"

/* Enough for a worker to be evicted, and for a survey to drop what it has left. */
#define AWAIT_LIMIT_MS 5000
#define AWAIT_POLL_MS 20

typedef struct OriginCount
{
	int free;	  /* not tracked for anybody */
	int ours;	  /* tracked for the pool */
	int reserved; /* apply workers that have none yet */
	bool found;	  /* the origin that was asked about is tracked */
} OriginCount;

/* The names, as String nodes, of the rows of pg_replication_origin_status. */
static List *
tracked_origins(void)
{
	LOCAL_FCINFO(fcinfo, 0);
	FmgrInfo function;
	ReturnSetInfo result = {.type = T_ReturnSetInfo,
							.econtext = CreateStandaloneExprContext(),
							.allowedModes = SFRM_Materialize};
	TupleTableSlot *row;
	List *names = NIL;

	fmgr_info(F_PG_SHOW_REPLICATION_ORIGIN_STATUS, &function);
	InitFunctionCallInfoData(*fcinfo, &function, 0, InvalidOid, NULL, (Node *) &result);
	(void) FunctionCallInvoke(fcinfo);

	row = MakeSingleTupleTableSlot(result.setDesc, &TTSOpsMinimalTuple);
	while (tuplestore_gettupleslot(result.setResult, true, false, row))
	{
		bool unnamed;
		Datum name = slot_getattr(row, 2, &unnamed);

		names = lappend(names, makeString(unnamed ? "" : TextDatumGetCString(name)));
	}
	ExecDropSingleTupleTableSlot(row);
	tuplestore_end(result.setResult);
	FreeExprContext(result.econtext, true);
	return names;
}

static char *
apply_origin_name(Oid subid)
{
	return psprintf("pg_%u", subid);
}

/* Also tells the launcher, if the pool's share has changed. */
static OriginCount
count_origins(const char *name)
{
	List *tracked = tracked_origins();
	OriginCount count = {.free = syncpool_max_origins - list_length(tracked)};
	int share;

	foreach_node(String, origin, tracked)
	{
		count.ours += strncmp(strVal(origin), "syncpool_", strlen("syncpool_")) == 0;
		count.found |= name && strcmp(strVal(origin), name) == 0;
	}
	foreach_ptr(const SyncpoolSubInfo, info, syncpool_subscriptions())
	{
		if (info->enabled)
			count.reserved += !list_member(tracked, makeString(apply_origin_name(info->subid)));
	}

	share = count.free + count.ours - count.reserved;
	syncpool_state_lock(LW_EXCLUSIVE);
	if (syncpool_state->origins != share)
	{
		syncpool_state->origins = share;
		syncpool_launcher_wake();
	}
	syncpool_state_unlock();
	return count;
}

bool
syncpool_origins_are_short(void)
{
	OriginCount count = count_origins(NULL);

	return count.free <= count.reserved;
}

void
syncpool_origins_claim(const char *name)
{
	OriginCount count = count_origins(name);

	if (count.free + (count.found ? count.ours : 0) <= count.reserved)
		ereport(ERROR, errcode(ERRCODE_CONFIGURATION_LIMIT_EXCEEDED),
				errmsg("could not find a free replication origin within \"%s\"",
					   SYNCPOOL_ORIGINS_SETTING),
				errdetail("Each enabled subscription needs one, and each pool worker."),
				errhint("Raise \"%s\" on the subscriber, and restart it.",
						SYNCPOOL_ORIGINS_SETTING));
}

void
syncpool_origins_await(Oid subid)
{
	TimestampTz deadline = syncpool_after(AWAIT_LIMIT_MS);

	for (;;)
	{
		OriginCount count = count_origins(apply_origin_name(subid));

		if (count.found || count.free > 0 || count.ours == 0 || syncpool_until(deadline) == 0)
			return;
		syncpool_sleep(SYNCPOOL_WAIT_WORKERS, AWAIT_POLL_MS);
	}
}
