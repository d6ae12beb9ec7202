/*
 * repair.c
 *	  syncpool.repair(): sends tables back through the pool, with their rows.
 *
 * The tables are queued as resync() queues them, but are not emptied, and get a
 * repair record.  That has to be committed before the pool can begin, and a
 * function cannot commit.  So a short-lived background worker does it, and the
 * caller waits for the pool.  src/sync/repair.c has the pool's part.
 *
 * A table with columns of its own also gets a backlog record, and a slot that keeps
 * the changes that the apply worker had yet to apply; see src/verify/moves.c.
 */
#include "postgres.h"

#include "funcapi.h"
#include "storage/lmgr.h"
#include "utils/inval.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/timestamp.h"

#include "base/errand.h"
#include "base/error.h"
#include "base/settings.h"
#include "base/stop_point.h"
#include "base/system.h"
#include "base/xact.h"
#include "catalog/repairs.h"
#include "compat.h"
#include "control/handover.h"
#include "pool/request.h"
#include "publisher/slot.h"
#include "sql/access.h"
#include "sync/state.h"
#include "target/origin.h"
#include "target/table.h"
#include "verify/mend.h"
#include "verify/verifier.h"

#define FIRST_REPORT_MS 2000
#define REPORT_INTERVAL_MS 3000
#define MIN_POLL_MS 5
#define MAX_POLL_MS 200

PGDLLEXPORT void syncpool_repair_main(Datum argument);
PG_FUNCTION_INFO_V1(syncpool_repair);

/* For the background worker. */
typedef struct Request
{
	Oid subid;
	int ntables;
	int nbacklogs; /* so many of them, from the first on, need a backlog */
	Oid relids[FLEXIBLE_ARRAY_MEMBER];
} Request;

/* What must hold both when the caller asks and under the subscription's lock. */
static void
check_subscription(const Subscription *sub)
{
	syncpool_require_pooled(sub);
	if (syncpool_max_workers == 0)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("cannot repair tables while \"syncpool.max_workers\" is 0"),
				errhint("Raise it and restart the server."));
	if (sub->twophasestate == LOGICALREP_TWOPHASE_STATE_ENABLED)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("cannot repair tables of subscription \"%s\" while two_phase is enabled",
					   sub->name),
				errdetail("Transactions that are prepared during the repair would be lost."));

	/* One that a conflict has disabled cannot be enabled until its table is queued. */
	if (!sub->enabled && !sub->disableonerr)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("cannot repair tables of subscription \"%s\" while it is disabled",
					   sub->name),
				errhint("Enable it first, if its publisher is still the source of the data."));
}

/*
 * Records and creates a copy of the subscription's slot, under a key that no worker
 * has.  This commits and begins anew, with the subscription locked throughout.
 */
static SyncpoolConn *
create_backlog_slot(Oid subid, NameData *name)
{
	MemoryContext caller = MemoryContextSwitchTo(TopMemoryContext);
	Subscription *sub = GetSubscription(subid, false);
	SyncpoolConn *conn = syncpool_conn_open(syncpool_address_of(sub), SYNCPOOL_VERIFY_APPLICATION,
											false);
	int key = SYNCPOOL_MAX_POOL_SIZE;

	MemoryContextSwitchTo(caller);
	do
		syncpool_slot_name(subid, key++, name);
	while (!syncpool_slot_record_add(subid, NameStr(*name), NameStr(*name)));

	/* Should we fail, that survey drops the slot.  It has to wait for the lock. */
	LockSharedObjectForSession(SubscriptionRelationId, subid, 0, AccessExclusiveLock);
	syncpool_request_at_commit(subid, SYNCPOOL_REQUEST_WORK | SYNCPOOL_REQUEST_SURVEY);
	syncpool_xact_commit();
	syncpool_xact_begin();
	syncpool_lock_subscription(subid);
	UnlockSharedObjectForSession(SubscriptionRelationId, subid, 0, AccessExclusiveLock);

	syncpool_catalog_flush();
	syncpool_slot_clone(conn, NameStr(*name), sub->slotname ? sub->slotname : "");
	return conn;
}

/*
 * The backlog records for tables that the apply worker, which has been stopped, is
 * about to lose.  One that an earlier repair has taken from it keeps its record.
 */
static List *
plan_backlogs(const Request *request, SyncpoolConn *conn, const NameData *slot_name)
{
	RepOriginId origin = replorigin_by_name(syncpool_apply_origin(request->subid), false);
	XLogRecPtr applied = replorigin_get_progress(origin, false);
	XLogRecPtr confirmed = syncpool_slot_inspect(conn, NameStr(*slot_name)).confirmed;
	List *backlogs = NIL;

	for (int i = 0; i < request->nbacklogs; i++)
	{
		List *earlier = syncpool_backlog_records(request->subid, request->relids[i]);
		SyncpoolBacklogRecord *record = earlier != NIL ? linitial(earlier) :
														 palloc(sizeof(*record));
		XLogRecPtr synced_at;
		char state = GetSubscriptionRelState(request->subid, request->relids[i], &synced_at);

		if (syncpool_state_is_synced(state))
			*record = (SyncpoolBacklogRecord){request->relids[i], *slot_name,
											  Max(Max(applied, confirmed), synced_at)};
		else if (earlier == NIL || !syncpool_slot_inspect(conn, NameStr(record->slot_name)).usable)
			continue;
		backlogs = lappend(backlogs, record);
	}
	return backlogs;
}

/*
 * The background worker's job: takes the tables from the apply worker, and commits them as
 * queued for repair.
 */
static void
queue_tables(void *arg)
{
	Request *request = arg;
	SyncpoolConn *conn = NULL;
	NameData slot_name;
	List *relids = NIL;
	List *backlogs;

	syncpool_xact_begin();
	syncpool_lock_subscription(request->subid);
	if (GetSubscription(request->subid, true) == NULL)
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_OBJECT), errmsg("the subscription was dropped"));
	check_subscription(GetSubscription(request->subid, false));
	if (request->nbacklogs > 0)
		conn = create_backlog_slot(request->subid, &slot_name);
	for (int i = 0; i < request->ntables; i++)
	{
		if (!syncpool_is_subscribed(request->subid, request->relids[i]))
			ereport(ERROR, errcode(ERRCODE_UNDEFINED_OBJECT),
					errmsg("a table has left the subscription"));
		relids = lappend_oid(relids, request->relids[i]);
	}

	/* The apply worker remembers for good that a table is ready. */
	if (SYNCPOOL_GUARD("repair-stops-apply"))
		syncpool_stop_core_workers(request->subid);
	backlogs = conn ? plan_backlogs(request, conn, &slot_name) : NIL;
	syncpool_forget_tables(request->subid, relids);
	foreach_ptr(SyncpoolBacklogRecord, backlog, backlogs)
		syncpool_backlog_record_add(request->subid, backlog);
	for (int i = 0; i < request->ntables; i++)
	{
		syncpool_table_requeue(request->subid, request->relids[i]);
		syncpool_repair_record_put(request->subid,
								   &(SyncpoolRepairRecord){.relid = request->relids[i]});
	}
	syncpool_request_at_commit(request->subid, SYNCPOOL_REQUEST_WORK | SYNCPOOL_REQUEST_CHANGED);
	SYNCPOOL_STOP_POINT("before-repair-queued", NULL);
	syncpool_xact_commit();
}

/* It runs nobody's code and writes only catalogs, so it needs no role of the caller's. */
void
syncpool_repair_main(Datum argument)
{
	syncpool_errand_serve(argument, queue_tables);
}

/* Has the tables queued, all or none.  Those in the second list get backlog records. */
static void
delegate(const Subscription *sub, List *relids, List *with_backlog)
{
	Size size = offsetof(Request, relids) + list_length(relids) * sizeof(Oid);
	Request *request = palloc0(size);

	request->subid = sub->oid;
	request->nbacklogs = list_length(with_backlog);
	foreach_oid(relid, list_concat_unique_oid(with_backlog, relids))
		request->relids[request->ntables++] = relid;
	syncpool_errand_run("repair", "syncpool_repair_main", MyDatabaseId, request, size);
}

/* We wait outside the lock manager, so it would not see the deadlock. */
static void
check_own_locks(const Subscription *sub, List *tree)
{
	bool held = false;
	LOCKTAG tag;

	SET_LOCKTAG_OBJECT(tag, InvalidOid, SubscriptionRelationId, sub->oid, 0);
	for (LOCKMODE mode = AccessShareLock; mode <= AccessExclusiveLock; mode++)
		held |= LockHeldByMe(&tag, mode, false);
	foreach_oid(relid, tree)
	{
		SET_LOCKTAG_RELATION(tag, MyDatabaseId, relid);
		for (LOCKMODE mode = RowShareLock; mode <= AccessExclusiveLock; mode++)
			held |= LockHeldByMe(&tag, mode, false);
	}
	if (held)
		ereport(
			ERROR, errcode(ERRCODE_ACTIVE_SQL_TRANSACTION),
			errmsg(
				"cannot repair a table in a transaction that has changed it or its subscription"),
			errdetail("The repair runs in transactions of its own, which would wait for this one."),
			errhint("Commit first, or send syncpool.repair() as a separate command."));
}

static void
check_table(const Subscription *sub, Oid relid)
{
	syncpool_table_check_access(relid, ACL_INSERT);
	syncpool_table_check_access(relid, ACL_UPDATE);
	syncpool_table_check_access(relid, ACL_DELETE);
	check_own_locks(sub, syncpool_table_tree(relid, NoLock));
}

/* Fills *result and returns true once the table is the apply worker's again. */
static bool
is_repaired(const Subscription *sub, Oid relid, SyncpoolRepairRecord *result)
{
	const Subscription *now = GetSubscription(sub->oid, true);
	const char *name = get_rel_name(relid);
	SyncpoolRecord record;
	List *repairs;

	/* In this order, since the counts are committed before the state. */
	(void) syncpool_record_get(sub->oid, relid, &record);
	repairs = syncpool_repair_records(sub->oid, relid);
	if (repairs == NIL || now == NULL || name == NULL)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg(
					"the repair was given up, as its table was resynced or left the subscription"));

	*result = *(SyncpoolRepairRecord *) linitial(repairs);
	if (record.state == SYNCPOOL_SYNCED)
		return true;

	if ((record.failures > 0 && record.last_error) || !now->enabled)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("could not repair table \"%s\" yet: %s", name,
					   record.last_error ?
						   syncpool_error_version(record.last_error, syncpool_may_read(relid)) :
						   "the subscription was disabled"),
				errdetail(
					"The pool goes on trying. Until it succeeds, the table receives no changes."),
				errhint("Remove the cause and call syncpool.retry(), or call syncpool.resync()."));
	return false;
}

/* Polls our catalog, which is read with a new snapshot each time and keeps no lock. */
static SyncpoolRepairRecord
await_table(const Subscription *sub, List *relids, int place, TimestampTz *next_report)
{
	MemoryContext context = AllocSetContextCreate(CurrentMemoryContext, "syncpool repair",
												  ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(context);
	TimestampTz start = GetCurrentTimestamp();
	SyncpoolRepairRecord result;

	for (;;)
	{
		AcceptInvalidationMessages();
		if (is_repaired(sub, list_nth_oid(relids, place), &result))
			break;

		if (syncpool_until(*next_report) == 0)
		{
			ereport(NOTICE, errmsg("repairing table \"%s\", %d of %d", get_rel_name(result.relid),
								   place + 1, list_length(relids)));
			*next_report = syncpool_after(REPORT_INTERVAL_MS);
		}
		MemoryContextReset(context);
		syncpool_sleep(SYNCPOOL_WAIT_SYNC,
					   Min(MIN_POLL_MS + syncpool_since(start) / 100, MAX_POLL_MS));
	}
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(context);
	return result;
}

static void
put_result(ReturnSetInfo *set, const SyncpoolRepairRecord *result, bool finished)
{
	Datum values[] = {ObjectIdGetDatum(result->relid), Int64GetDatum(result->inserted),
					  Int64GetDatum(result->updated), Int64GetDatum(result->deleted)};
	bool nulls[] = {false, !finished, !finished, !finished};

	tuplestore_putvalues(set->setResult, set->setDesc, values, nulls);
	if (NameStr(result->lossy_column)[0] != '\0')
		ereport(WARNING,
				errmsg("table \"%s\" still differs, as column \"%s\" loses part of a value",
					   get_rel_name(result->relid), NameStr(result->lossy_column)),
				errhint("Give the column the publisher's type, and repair the table again."));
}

Datum
syncpool_repair(PG_FUNCTION_ARGS)
{
	Subscription *sub = syncpool_arg_owned_subscription(fcinfo);
	List *relids = syncpool_arg_tables(fcinfo, 1, sub);
	TimestampTz next_report = syncpool_after(FIRST_REPORT_MS);

	PreventCommandIfReadOnly("syncpool.repair()");
	InitMaterializedSRF(fcinfo, 0);
	check_subscription(sub);
	if (relids == NIL)
		return (Datum) 0;
	foreach_oid(relid, relids)
		check_table(sub, relid);

	delegate(sub, relids, syncpool_mending_check(sub, relids));
	if (!sub->enabled)
		ereport(WARNING,
				errmsg("the repair is queued, and begins once subscription \"%s\" is enabled",
					   sub->name),
				errhint("Enable it, then call syncpool.wait()."));

	foreach_oid(relid, relids)
	{
		SyncpoolRepairRecord result = {.relid = relid};

		if (sub->enabled)
			result = await_table(sub, relids, foreach_current_index(relid), &next_report);
		put_result((ReturnSetInfo *) fcinfo->resultinfo, &result, sub->enabled);
	}
	return (Datum) 0;
}
