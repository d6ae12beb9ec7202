/*
 * functions.c
 *	  The SQL functions that change what the pool does.
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/namespace.h"
#include "utils/lsyscache.h"

#include "base/system.h"
#include "catalog/watches.h"
#include "catalog/workers.h"
#include "compat.h"
#include "control/handover.h"
#include "pool/request.h"
#include "sql/access.h"
#include "sync/state.h"
#include "target/origin.h"
#include "target/table.h"
#include "target/truncate.h"

PG_FUNCTION_INFO_V1(syncpool_take_over);
PG_FUNCTION_INFO_V1(syncpool_set_enabled);
PG_FUNCTION_INFO_V1(syncpool_resync);
PG_FUNCTION_INFO_V1(syncpool_prioritize);
PG_FUNCTION_INFO_V1(syncpool_retry);
PG_FUNCTION_INFO_V1(syncpool_accept);
PG_FUNCTION_INFO_V1(syncpool_set_workers);

/* The first argument's subscription, locked and read again. */
static Subscription *
lock_own_subscription(FunctionCallInfo fcinfo, const char *function)
{
	Oid subid = syncpool_arg_owned_subscription(fcinfo)->oid;

	PreventCommandIfReadOnly(function);
	syncpool_lock_subscription(subid);
	return GetSubscription(subid, false);
}

/* The last step of CREATE EXTENSION. */
Datum
syncpool_take_over(PG_FUNCTION_ARGS)
{
	syncpool_require_preload();
	if (syncpool_max_workers == 0)
		ereport(WARNING,
				errmsg(
					"no table will be synced in this database while \"syncpool.max_workers\" is 0"),
				errhint("Raise it and restart the server."));

	/* The second list has those that were created while we waited. */
	foreach_oid(subid, syncpool_database_subscriptions())
		syncpool_lock_subscription(subid);
	syncpool_lock_choice(AccessExclusiveLock);
	foreach_oid(subid, syncpool_database_subscriptions())
		syncpool_take_from_core(subid);
	PG_RETURN_VOID();
}

Datum
syncpool_set_enabled(PG_FUNCTION_ARGS)
{
	Oid subid = syncpool_arg_owned_subscription(fcinfo)->oid;
	bool enabled;

	PreventCommandIfReadOnly("syncpool.set_enabled()");
	enabled = DatumGetBool(syncpool_arg_required(fcinfo, 1, "enabled"));
	if (enabled)
		syncpool_lock_subscription(subid);
	else
		syncpool_await_handover(subid);

	if (enabled && !syncpool_is_pooled(subid))
		syncpool_take_from_core(subid);
	else if (!enabled && syncpool_is_pooled(subid))
		syncpool_hand_to_core(subid);
	PG_RETURN_VOID();
}

/* Raises an error if the user may not empty the table, or if that would lose other rows too. */
static void
check_resync(const Subscription *sub, Oid relid)
{
	List *tree = syncpool_table_tree(relid, AccessShareLock);
	Oid other = syncpool_tree_other_subscription(tree, sub->oid);

	/* For its privilege check, which a table given by OID has not passed. */
	(void) LookupExplicitNamespace(get_namespace_name(get_rel_namespace(relid)), false);
	if (OidIsValid(other))
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("cannot resync table \"%s\", because subscription \"%s\" also writes to it",
					   get_rel_name(relid), get_subscription_name(other, false)),
				errdetail("Emptying the table would lose the rows that came that way."));
	/* That is how things stand after a switchover with replication back. */
	if (!sub->enabled && syncpool_tree_is_published(tree))
		ereport(
			ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			errmsg("cannot resync published table \"%s\" while subscription \"%s\" is disabled",
				   get_rel_name(relid), sub->name),
			errdetail("Emptying the table would empty it on this server's subscribers too."),
			errhint(
				"Enable the subscription first, if its publisher is still the source of the data."));
	foreach_oid(member, tree)
		syncpool_table_check_truncate(member);
}

static void
empty_tables(void *relids)
{
	syncpool_tables_truncate(relids, false, true);
}

Datum
syncpool_resync(PG_FUNCTION_ARGS)
{
	Subscription *sub = lock_own_subscription(fcinfo, "syncpool.resync()");
	List *relids = syncpool_arg_tables(fcinfo, 1, sub);

	syncpool_require_pooled(sub);
	if (sub->twophasestate == LOGICALREP_TWOPHASE_STATE_ENABLED)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("cannot resync tables of subscription \"%s\" while two_phase is enabled",
					   sub->name),
				errdetail("Transactions that are prepared during the copy would be lost."));
	foreach_oid(relid, relids)
		check_resync(sub, relid);
	if (relids == NIL)
		PG_RETURN_VOID();

	/* The apply worker remembers for good that a table is ready. */
	syncpool_stop_core_workers(sub->oid);
	syncpool_forget_tables(sub->oid, relids);

	/* Untagged, two-way replication would carry this back and empty the publisher's table. */
	syncpool_origin_run_as(syncpool_apply_origin(sub->oid), empty_tables, relids);

	foreach_oid(relid, relids)
		syncpool_table_requeue(sub->oid, relid);
	CommandCounterIncrement();
	syncpool_request_at_commit(sub->oid, SYNCPOOL_REQUEST_WORK | SYNCPOOL_REQUEST_CHANGED);
	PG_RETURN_VOID();
}

static void
note_priority(SyncpoolRecord *record, void *highest)
{
	*(int64 *) highest = Max(*(int64 *) highest, record->priority);
}

Datum
syncpool_prioritize(PG_FUNCTION_ARGS)
{
	Subscription *sub = lock_own_subscription(fcinfo, "syncpool.prioritize()");
	List *relids = syncpool_arg_tables(fcinfo, 1, sub);
	int64 highest = 0;

	syncpool_require_pooled(sub);
	syncpool_records_visit(sub->oid, note_priority, &highest);
	foreach_oid(relid, relids)
	{
		SyncpoolRecord record;

		/* A table that core began gets its record when it is adopted. */
		if (syncpool_record_get(sub->oid, relid, &record) ?
				record.state == SYNCPOOL_SYNCED :
				syncpool_rel_state(sub->oid, relid) != SUBREL_STATE_INIT)
			continue;
		record.priority = highest + 1;
		syncpool_record_put(&record);
	}
	syncpool_request_at_commit(sub->oid, SYNCPOOL_REQUEST_SURVEY);
	PG_RETURN_VOID();
}

Datum
syncpool_retry(PG_FUNCTION_ARGS)
{
	Subscription *sub = syncpool_arg_owned_subscription(fcinfo);

	PreventCommandDuringRecovery("syncpool.retry()");
	syncpool_require_pooled(sub);
	foreach_ptr(const SyncpoolWatchRecord, record, syncpool_watch_records(sub->oid, InvalidOid))
	{
		if (record->kind == SYNCPOOL_WATCH_FAILING)
			syncpool_watch_record_add(sub->oid,
									  &(SyncpoolWatchRecord){record->relid, SYNCPOOL_NOTE_DOUBT,
															 .cause = record->cause});
	}
	if (syncpool_has_work(sub->oid))
		syncpool_request_at_commit(sub->oid, SYNCPOOL_REQUEST_WORK | SYNCPOOL_REQUEST_RETRY);
	PG_RETURN_VOID();
}

Datum
syncpool_accept(PG_FUNCTION_ARGS)
{
	Subscription *sub = lock_own_subscription(fcinfo, "syncpool.accept()");

	syncpool_require_pooled(sub);
	foreach_oid(relid, syncpool_arg_tables(fcinfo, 1, sub))
	{
		List *records = syncpool_watch_records(sub->oid, relid);

		syncpool_watch_records_delete(sub->oid, relid);
		foreach_ptr(const SyncpoolWatchRecord, record, records)
		{
			if (!syncpool_watch_is_note(record))
				syncpool_watch_record_add(sub->oid, &(SyncpoolWatchRecord){record->relid,
																		   SYNCPOOL_WATCH_EXACT,
																		   .mark = record->mark});
		}
	}
	PG_RETURN_VOID();
}

Datum
syncpool_set_workers(PG_FUNCTION_ARGS)
{
	Subscription *sub = lock_own_subscription(fcinfo, "syncpool.set_workers()");
	int32 workers = PG_ARGISNULL(1) ? 0 : PG_GETARG_INT32(1);

	syncpool_require_pooled(sub);
	if (!PG_ARGISNULL(1) && workers < 1)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("number of workers must be at least 1"),
				errhint("Pass null to go back to \"max_sync_workers_per_subscription\"."));
	if (workers > syncpool_max_workers)
		ereport(ERROR, errcode(ERRCODE_CONFIGURATION_LIMIT_EXCEEDED),
				errmsg("cannot give subscription \"%s\" %d workers, because the pool has only %d",
					   sub->name, workers, syncpool_max_workers),
				errhint(
					"Ask for fewer, or raise \"syncpool.max_workers\" and restart the server."));

	syncpool_workers_record_put(sub->oid, workers);
	syncpool_request_at_commit(sub->oid,
							   SYNCPOOL_REQUEST_SURVEY | SYNCPOOL_REQUEST_WORKERS(workers));
	PG_RETURN_VOID();
}
