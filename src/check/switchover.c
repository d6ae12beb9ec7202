/*
 * switchover.c
 *	  syncpool.check_switchover(): what would be lost, or would surprise, if the
 *	  application moved to this server now.
 *
 * No rows is a promise, so whatever could not be looked at is a finding.  The
 * rows of ready tables are not compared; syncpool.verify() does that.
 */
#include "postgres.h"

#include "catalog/namespace.h"
#include "catalog/pg_type.h"
#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"

#include "check/schema.h"
#include "check/switchover.h"
#include "compat.h"
#include "monitor/status.h"
#include "publisher/wal.h"
#include "watch/watch.h"

/* How long the watcher gets to compare the tables that are in doubt. */
#define COMPARISON_MS 30000

/* How long the apply worker gets to reach the publisher's position. */
#define CATCH_UP_MS 1000
#define POLL_MS 2

typedef struct Switchover
{
	SyncpoolCheck check;
	List *skipped; /* String nodes */
	const struct Step *step;
	SyncpoolDifferences differences;
} Switchover;

typedef enum Needs
{
	NEEDS_NOTHING,
	NEEDS_PUBLISHER,
	NEEDS_SUPERUSER /* and the publisher: it looks at what is not published */
} Needs;

/* It has a function, or else reports its share of the differences between the schemas. */
typedef struct Step
{
	const char *code;
	Needs needs;
	void (*function)(SyncpoolCheck *check);
} Step;

PG_FUNCTION_INFO_V1(syncpool_check_switchover);

static void
check_disabled(SyncpoolCheck *check)
{
	if (!check->observed->enabled)
		syncpool_check_report(check, SYNCPOOL_ERROR, "disabled", InvalidOid,
							  "the subscription is disabled", "Run ALTER SUBSCRIPTION ... ENABLE.");
}

static void
check_apply_worker(SyncpoolCheck *check)
{
	const SyncpoolObserved *sub = check->observed;

	if (sub->apply.error_at != 0)
		syncpool_check_report(check, SYNCPOOL_ERROR, "apply_worker", InvalidOid,
							  psprintf("the apply worker is failing: %s", sub->apply.error),
							  "Remove the cause. No later change arrives until then.");
	else if (sub->enabled && sub->apply_pid == 0)
		syncpool_check_report(check, SYNCPOOL_ERROR, "apply_worker", InvalidOid,
							  "the apply worker is not running",
							  "If that lasts, see syncpool.check() and the server log.");
}

static void
report_doubt(SyncpoolCheck *check, Oid relid, const char *cause)
{
	syncpool_check_report(
		check, SYNCPOOL_ERROR, "not_ready", relid,
		psprintf("the table may differ from the publisher's, as %s", cause),
		"Wait for its comparison with syncpool.wait(). That needs one of max_worker_processes.");
}

/*
 * Has the watcher look at the publisher, so that check_not_ready() sees the present
 * doubts.  If it cannot, reports the doubts that it would find.
 */
static void
check_sources(SyncpoolCheck *check)
{
	const SyncpoolObserved *observed = check->observed;
	SyncpoolConn *conn = syncpool_check_conn(check);
	const Subscription *sub = GetSubscription(observed->subid, false);

	if (!observed->pooled || !observed->enabled ||
		syncpool_watch_refresh(sub, syncpool_watch_read_digest(conn), true, COMPARISON_MS))
		return;
	foreach_ptr(SyncpoolSighting, sighting, syncpool_watch_look(sub, conn))
	{
		const SyncpoolWatchRecord *standing = &sighting->standing;

		if (standing->kind == SYNCPOOL_WATCH_IN_DOUBT)
			report_doubt(check, standing->relid, standing->cause);
	}
}

static void
check_not_ready(SyncpoolCheck *check)
{
	const SyncpoolCensus *census = syncpool_census_take(check->observed);

	for (int i = 0; i < census->ntables; i++)
	{
		const SyncpoolTableStatus *table = &census->tables[i];

		if (table->state == SYNCPOOL_TABLE_READY)
			continue;
		if (table->state == SYNCPOOL_TABLE_VERIFYING)
			report_doubt(check, table->relid, table->doubt);
		else
			syncpool_check_report(
				check, SYNCPOOL_ERROR, "not_ready", table->relid,
				table->last_error ? psprintf("the table's sync is failing: %s", table->last_error) :
									"the table is not ready, as its sync has not finished",
				table->last_error ? "Remove the cause, and call syncpool.retry()." :
									"Wait for it with syncpool.wait().");
	}
}

/* The end of all that has been committed, asynchronously too, once a stream can reach it. */
static XLogRecPtr
end_of_commits(SyncpoolCheck *check)
{
	SyncpoolConn *conn = syncpool_check_conn(check);
	SyncpoolWal wal = {conn, conn->standby};
	XLogRecPtr inserted;

	if (conn->standby)
		return syncpool_wal_position(&wal);

	inserted =
		syncpool_result_lsn(syncpool_conn_query(conn, "SELECT pg_current_wal_insert_lsn()", "1 l"),
							0, 0);
	syncpool_wal_flush(&wal, inserted);
	return inserted;
}

/*
 * Gives the apply worker a moment to apply all that the publisher has committed, and
 * reports if it has not.
 */
static void
check_lag(SyncpoolCheck *check)
{
	const SyncpoolObserved *sub = check->observed;
	XLogRecPtr end = end_of_commits(check);
	TimestampTz deadline = syncpool_after(CATCH_UP_MS);
	XLogRecPtr applied;

	while ((applied = syncpool_applied_position(sub->subid)) < end && sub->apply_pid != 0 &&
		   sub->apply.error_at == 0 && syncpool_until(deadline) > 0)
		syncpool_sleep(SYNCPOOL_WAIT_SYNC, POLL_MS);

	if (applied < end)
		syncpool_check_report(
			check, SYNCPOOL_ERROR, "lag", InvalidOid,
			XLogRecPtrIsInvalid(applied) ?
				"the subscription lags behind the publisher" :
				psprintf("the subscription lags behind the publisher by up to "
						 "%llu bytes of WAL",
						 (unsigned long long) (end - applied)),
			"Stop writes there, and wait until lag_bytes in syncpool.status is 0.");
}

static void
warn_of_each(SyncpoolCheck *check, const char *code, const SyncpoolResult *result)
{
	for (int row = 0; row < result->count; row++)
		syncpool_check_report(check, SYNCPOOL_WARNING, code, InvalidOid,
							  syncpool_get(result, row, "problem"),
							  syncpool_get(result, row, "hint"));
}

static void
check_prepared(SyncpoolCheck *check)
{
	syncpool_check_rules(check, "prepared", NULL);
}

static void
check_consumer(SyncpoolCheck *check)
{
	SyncpoolResult *slots = syncpool_query(syncpool_local_db(), "check/slots", NULL);

	warn_of_each(check, "consumer",
				 syncpool_query(syncpool_check_publisher_db(check), "check/consumers", "read",
								syncpool_get(slots, 0, "read"), "kept",
								syncpool_get(slots, 0, "kept"), NULL));
}

static void
check_read_only(SyncpoolCheck *check)
{
	warn_of_each(check, "read_only", syncpool_query(syncpool_local_db(), "check/read_only", NULL));
}

static const Step steps[] = {
	{"disabled", NEEDS_NOTHING, check_disabled},
	{"apply_worker", NEEDS_NOTHING, check_apply_worker},
	{"not_ready", NEEDS_PUBLISHER, check_sources},
	{"not_ready", NEEDS_NOTHING, check_not_ready},
	{"unsubscribed", NEEDS_PUBLISHER, syncpool_check_unsubscribed},
	{"replaced", NEEDS_PUBLISHER, syncpool_check_replaced},
	{"partial", NEEDS_PUBLISHER, syncpool_check_partial},
	{"unpublished", NEEDS_SUPERUSER, syncpool_check_unpublished},
	{"unlogged", NEEDS_SUPERUSER, syncpool_check_unlogged},
	{"large_objects", NEEDS_SUPERUSER, syncpool_check_large_objects},
	{"sequence", NEEDS_PUBLISHER, syncpool_check_sequence},
	{"matview", NEEDS_SUPERUSER, syncpool_check_matview},
	{"schema", NEEDS_PUBLISHER, NULL},
	{"setting", NEEDS_SUPERUSER, NULL},
	{"publication", NEEDS_SUPERUSER, NULL},
	{"consumer", NEEDS_SUPERUSER, check_consumer},
	{"read_only", NEEDS_NOTHING, check_read_only},
	{"unwritable", NEEDS_NOTHING, syncpool_check_unwritable},
	{"way_back", NEEDS_PUBLISHER, syncpool_check_way_back},
	{"prepared", NEEDS_PUBLISHER, check_prepared},
	{"lag", NEEDS_PUBLISHER, check_lag},
};

/* NULL for a replica identity, which matters only as far as other steps say. */
static const char *const codes_of_subjects[] = {
	[SYNCPOOL_OF_SCHEMA] = "schema",
	[SYNCPOOL_OF_REPLICA_IDENTITY] = NULL,
	[SYNCPOOL_OF_PUBLICATION] = "publication",
	[SYNCPOOL_OF_DATABASE] = "setting",
	[SYNCPOOL_OF_ROLE] = "setting",
	[SYNCPOOL_OF_PASSWORD] = "setting",
};

static void
report_difference(SyncpoolCheck *check, const char *code, const SyncpoolDifference *difference)
{
	const char *hint = "Make the two agree; syncpool.compare_schema() shows both definitions.";
	Oid relid = InvalidOid;

	/* The role that only the subscription uses is not needed here. */
	if (difference->of_connected_role && !difference->to)
		return;
	if (difference->subject == SYNCPOOL_OF_PASSWORD)
		hint = "Give ALTER ROLE ... PASSWORD the hash in the publisher's pg_authid. Setting the "
			   "same password again gives another hash.";
	else if (difference->is_minor)
		hint = "Make the two agree.";
	if (difference->table)
		relid = get_relname_relid(difference->name, get_namespace_oid(difference->nspname, true));

	syncpool_check_report(check, SYNCPOOL_ERROR, code, relid,
						  syncpool_difference_problem(difference, "publisher", "subscriber"), hint);
}

/* Runs the present step.  The schemas are compared once, by the first step that needs that. */
static void
run_step(void *arg)
{
	Switchover *switchover = arg;
	const Step *step = switchover->step;

	syncpool_use_print_settings();
	if (step->function)
	{
		step->function(&switchover->check);
		return;
	}

	if (!switchover->differences.items)
		switchover->differences = syncpool_schema_compare(&switchover->check);
	for (int i = 0; i < switchover->differences.count; i++)
	{
		const SyncpoolDifference *difference = &switchover->differences.items[i];
		const char *code = codes_of_subjects[difference->subject];

		if (code && strcmp(code, step->code) == 0)
			report_difference(&switchover->check, code, difference);
	}
}

/* The codes in the argument "skip", as String nodes.  An unknown one is an error. */
static List *
skip_argument(FunctionCallInfo fcinfo)
{
	List *codes = NIL;
	Datum *elements;
	int count;

	if (PG_ARGISNULL(1) || array_contains_nulls(PG_GETARG_ARRAYTYPE_P(1)))
		ereport(ERROR, errcode(ERRCODE_NULL_VALUE_NOT_ALLOWED), errmsg("skip must not be null"));

	deconstruct_array(PG_GETARG_ARRAYTYPE_P(1), TEXTOID, -1, false, TYPALIGN_INT, &elements, NULL,
					  &count);
	for (int i = 0; i < count; i++)
	{
		char *code = TextDatumGetCString(elements[i]);
		bool known = false;
		StringInfoData all;

		initStringInfo(&all);
		for (size_t s = 0; s < lengthof(steps); s++)
		{
			known |= strcmp(steps[s].code, code) == 0;
			appendStringInfo(&all, "%s%s", s > 0 ? ", " : "", steps[s].code);
		}
		if (!known)
			ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
					errmsg("cannot skip findings with code \"%s\"", code),
					errhint("The codes that can be skipped are %s.", all.data));
		codes = lappend(codes, makeString(code));
	}
	return codes;
}

Datum
syncpool_check_switchover(PG_FUNCTION_ARGS)
{
	Switchover switchover = {0};
	SyncpoolCheck *check = &switchover.check;
	StringInfoData withheld;
	bool connected;

	syncpool_check_begin(check, fcinfo);
	switchover.skipped = skip_argument(fcinfo);
	connected = syncpool_check_connect(check);

	initStringInfo(&withheld);
	for (size_t i = 0; i < lengthof(steps); i++)
	{
		const Step *step = switchover.step = &steps[i];
		const ErrorData *error;

		if (list_member(switchover.skipped, makeString(unconstify(char *, step->code))) ||
			(step->needs != NEEDS_NOTHING && !connected))
			continue;
		if (step->needs == NEEDS_SUPERUSER && !check->sees_unpublished)
		{
			appendStringInfo(&withheld, "%s%s", withheld.len > 0 ? ", " : "", step->code);
			continue;
		}

		error = syncpool_check_attempt(run_step, &switchover);
		if (error)
			syncpool_check_report(check, SYNCPOOL_ERROR, "publisher", InvalidOid,
								  psprintf("the check for \"%s\" could not be completed: %s",
										   step->code, error->message),
								  error->hint ? error->hint : "Remove the cause, and check again.");
	}

	if (withheld.len > 0)
		syncpool_check_report(check, SYNCPOOL_WARNING, "publisher", InvalidOid,
							  psprintf("what is not published was not checked (%s)", withheld.data),
							  "Run the check as a superuser.");
	syncpool_check_end(check, fcinfo);
	return (Datum) 0;
}
