/*
 * views.c
 *	  The functions behind the monitoring views.
 *
 * Each adds its columns in the order of the install script.
 */
#include "postgres.h"

#include "commands/dbcommands.h"
#include "funcapi.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/numeric.h"
#include "utils/pg_lsn.h"
#include "utils/timestamp.h"

#include "catalog/records.h"
#include "compat.h"
#include "load/stage.h"
#include "monitor/monitor.h"
#include "monitor/status.h"
#include "sql/access.h"
#include "target/origin.h"

#define MAX_COLUMNS 16

typedef struct Row
{
	ReturnSetInfo *result;
	int ncolumns;
	Datum values[MAX_COLUMNS];
	bool nulls[MAX_COLUMNS];
} Row;

/* The tables that have yet to be synced through one replication slot. */
typedef struct SlotUse
{
	const char *slot_name;
	int tables;
} SlotUse;

typedef void (*SubscriptionRows)(Row *row, const SyncpoolObserved *sub);

static const char *const table_states[] = {
	[SYNCPOOL_TABLE_QUEUED] = "queued",		  [SYNCPOOL_TABLE_COPYING] = "copying",
	[SYNCPOOL_TABLE_INDEXING] = "indexing",	  [SYNCPOOL_TABLE_CATCHING_UP] = "catching up",
	[SYNCPOOL_TABLE_FAILING] = "failing",	  [SYNCPOOL_TABLE_SYNCED] = "synced",
	[SYNCPOOL_TABLE_VERIFYING] = "verifying", [SYNCPOOL_TABLE_READY] = "ready",
};

static const char *const worker_states[] = {
	[SYNCPOOL_PHASE_STARTING] = "starting",		  [SYNCPOOL_PHASE_IDLE] = "idle",
	[SYNCPOOL_PHASE_COPYING] = "copying",		  [SYNCPOOL_PHASE_INDEXING] = "indexing",
	[SYNCPOOL_PHASE_CATCHING_UP] = "catching up", [SYNCPOOL_PHASE_ANALYZING] = "indexing",
};

static const char *const worker_tasks[] = {
	[SYNCPOOL_TASK_NONE] = NULL,		 [SYNCPOOL_TASK_SURVEY] = "survey",
	[SYNCPOOL_TASK_BATCH] = "batch",	 [SYNCPOOL_TASK_PART] = "part",
	[SYNCPOOL_TASK_ANALYZE] = "analyze", [SYNCPOOL_TASK_CONNECT] = "survey",
};

PG_FUNCTION_INFO_V1(syncpool_get_workers);
PG_FUNCTION_INFO_V1(syncpool_get_slots);
PG_FUNCTION_INFO_V1(syncpool_get_tables);
PG_FUNCTION_INFO_V1(syncpool_get_progress);
PG_FUNCTION_INFO_V1(syncpool_get_status);

static void
rows_begin(Row *row, FunctionCallInfo fcinfo)
{
	InitMaterializedSRF(fcinfo, 0);
	row->result = (ReturnSetInfo *) fcinfo->resultinfo;
	row->ncolumns = 0;
}

/* An older install script may declare fewer columns; never more. */
static void
row_end(Row *row)
{
	if (row->result->setDesc->natts > row->ncolumns)
		elog(ERROR, "the pg_syncpool library is older than the extension");
	tuplestore_putvalues(row->result->setResult, row->result->setDesc, row->values, row->nulls);
	row->ncolumns = 0;
}

static void
put(Row *row, bool present, Datum value)
{
	Assert(row->ncolumns < MAX_COLUMNS);
	row->values[row->ncolumns] = value;
	row->nulls[row->ncolumns++] = !present;
}

static void
put_text(Row *row, const char *text)
{
	put(row, text != NULL, text ? CStringGetTextDatum(text) : (Datum) 0);
}

static void
put_name(Row *row, const char *name)
{
	put(row, name != NULL, name ? DirectFunctionCall1(namein, CStringGetDatum(name)) : (Datum) 0);
}

static void
put_int(Row *row, int32 value)
{
	put(row, true, Int32GetDatum(value));
}

/* Null if negative. */
static void
put_bigint(Row *row, int64 value)
{
	put(row, value >= 0, Int64GetDatum(value));
}

static void
put_pid(Row *row, pid_t pid)
{
	put(row, pid != 0, Int32GetDatum(pid));
}

static void
put_time(Row *row, TimestampTz time)
{
	put(row, time != 0, TimestampTzGetDatum(time));
}

/* Null if negative. */
static void
put_interval(Row *row, int64 microseconds)
{
	Interval *interval = palloc0(sizeof(Interval));

	interval->time = microseconds;
	put(row, microseconds >= 0, IntervalPGetDatum(interval));
}

static void
put_lsn(Row *row, XLogRecPtr lsn)
{
	put(row, !XLogRecPtrIsInvalid(lsn), LSNGetDatum(lsn));
}

static Datum
rows_by_subscription(FunctionCallInfo fcinfo, SubscriptionRows put_rows)
{
	Row row;

	rows_begin(&row, fcinfo);
	foreach_ptr(SyncpoolObserved, sub,
				syncpool_observe_subscriptions(syncpool_observe_begin(), InvalidOid))
		put_rows(&row, sub);
	syncpool_observe_end();
	return (Datum) 0;
}

/* Also the name of its origin; NULL if it has neither. */
static char *
worker_slot_name(const SyncpoolSeenWorker *worker)
{
	NameData name;

	if (!worker->has_slot)
		return NULL;
	syncpool_slot_name(worker->subid, worker->key, &name);
	return pstrdup(NameStr(name));
}

static void
put_worker(Row *row, const SyncpoolSeenWorker *worker)
{
	char *slot_name = worker_slot_name(worker);

	put_int(row, worker->id);
	put_pid(row, worker->pid);
	put_name(row, get_database_name(worker->dbid));
	put_name(row, get_subscription_name(worker->subid, true));
	put_text(row, worker_states[worker->phase]);

	/* In this database the OID would name another table, or none. */
	put(row, OidIsValid(worker->relid) && worker->dbid == MyDatabaseId,
		ObjectIdGetDatum(worker->relid));
	put_name(row, slot_name);
	put_name(row, slot_name);
	put_bigint(row, worker->tables_done);
	put_text(row, syncpool_worker_obstacle(worker));
	put_text(row, worker_tasks[worker->task]);
	put_int(row, worker->ntables);
	row_end(row);
}

static void
count_slot_use(SyncpoolRecord *record, void *arg)
{
	SlotUse *use = arg;

	if (record->state != SYNCPOOL_SYNCED && strcmp(NameStr(record->slot_name), use->slot_name) == 0)
		use->tables++;
}

static pid_t
slot_holder(const SyncpoolObserved *sub, const char *slot_name)
{
	foreach_ptr(const SyncpoolSeenWorker, worker, sub->workers)
	{
		const char *name = worker_slot_name(worker);

		if (name && strcmp(name, slot_name) == 0)
			return worker->pid;
	}
	return 0;
}

static void
put_slots(Row *row, const SyncpoolObserved *sub)
{
	foreach_ptr(const SyncpoolSlotRecord, slot, syncpool_slot_records(sub->subid))
	{
		SlotUse use = {.slot_name = NameStr(slot->slot_name)};

		syncpool_records_visit(sub->subid, count_slot_use, &use);

		put_name(row, NameStr(sub->name));
		put_name(row, use.slot_name);
		put_name(row, NameStr(slot->origin_name));
		put_pid(row, slot_holder(sub, use.slot_name));
		put_lsn(row, syncpool_origin_position(NameStr(slot->origin_name)));
		put_int(row, use.tables);
		put_lsn(row, syncpool_slot_needed_from(sub->subid, use.slot_name));
		row_end(row);
	}
}

/* The two names differ only for a slot that was adopted from core. */
static const char *
origin_of(List *slots, const char *slot_name)
{
	foreach_ptr(const SyncpoolSlotRecord, slot, slots)
	{
		if (slot_name && strcmp(NameStr(slot->slot_name), slot_name) == 0)
			return NameStr(slot->origin_name);
	}
	return slot_name;
}

static void
put_tables(Row *row, const SyncpoolObserved *sub)
{
	const SyncpoolCensus *census = syncpool_census_take(sub);
	List *slots = syncpool_slot_records(sub->subid);
	List *staged = syncpool_staged_tables(sub->subid);

	for (int i = 0; i < census->ntables; i++)
	{
		const SyncpoolTableStatus *table = &census->tables[i];

		put(row, true, NameGetDatum(&sub->name));
		put(row, true, ObjectIdGetDatum(table->relid));
		put_text(row, table_states[table->state]);
		put_name(row, table->slot_name);
		put_name(row, origin_of(slots, table->slot_name));
		put_bigint(row, table->counted ? table->rows : -1);
		put_bigint(row, table->counted ? table->bytes : -1);
		put_int(row, table->attempts);
		put_text(row, table->last_error);
		put_time(row, table->next_attempt_at);
		put_pid(row, table->pid);
		put_bigint(row, table->source_bytes);
		put_bigint(row, list_member_oid(staged, table->relid) ?
							syncpool_stage_disk_bytes(sub->subid, table->relid) :
							-1);
		row_end(row);
	}
}

static void
put_progress(Row *row, const SyncpoolObserved *sub)
{
	const SyncpoolCensus *census = syncpool_census_take(sub);
	SyncpoolProgress progress = syncpool_progress_of(sub, census);

	put_name(row, NameStr(sub->name));
	put_int(row, census->ntables);
	put_int(row, census->in_state[SYNCPOOL_TABLE_READY]);
	put_int(row, census->in_state[SYNCPOOL_TABLE_FAILING]);
	put_bigint(row, progress.bytes_total);
	put_bigint(row, progress.bytes_copied);
	put(row, true, NumericGetDatum(int64_div_fast_to_numeric(progress.permille, 1)));
	put_bigint(row, progress.bytes_per_second);
	put_interval(row, Min(progress.eta, PG_INT32_MAX) * USECS_PER_SEC);
	put_text(row, syncpool_sub_obstacles(sub, census));
	put_bigint(row, progress.rows_copied);
	put_time(row, sub->shared->started_at);
	put(row, true, BoolGetDatum(sub->pooled));
	row_end(row);
}

static void
put_status(Row *row, const SyncpoolStatus *status)
{
	put_name(row, status->sub->name);
	put_text(row, status->health);
	put_bigint(row, status->lag_bytes);
	put_interval(row, status->lag);
	put_bigint(row, status->retained_bytes);
	put_bigint(row, status->safe_bytes);
	put_text(row, status->apply.error_at != 0 ? status->apply.error : NULL);
	put_time(row, status->apply.error_at);
	put_text(row, status->publisher_error);
	put_pid(row, status->apply_pid);
	put_bigint(row, status->missed_rows);
	row_end(row);
}

Datum
syncpool_get_workers(PG_FUNCTION_ARGS)
{
	Row row;

	rows_begin(&row, fcinfo);
	foreach_ptr(const SyncpoolSeenWorker, worker, syncpool_observe_begin()->workers)
	{
		if (worker->pid != 0 && syncpool_may_observe(worker->subid))
			put_worker(&row, worker);
	}
	syncpool_observe_end();
	return (Datum) 0;
}

Datum
syncpool_get_slots(PG_FUNCTION_ARGS)
{
	return rows_by_subscription(fcinfo, put_slots);
}

Datum
syncpool_get_tables(PG_FUNCTION_ARGS)
{
	return rows_by_subscription(fcinfo, put_tables);
}

Datum
syncpool_get_progress(PG_FUNCTION_ARGS)
{
	return rows_by_subscription(fcinfo, put_progress);
}

Datum
syncpool_get_status(PG_FUNCTION_ARGS)
{
	Oid subid = PG_ARGISNULL(0) ? InvalidOid : syncpool_arg_visible_subscription(fcinfo)->oid;
	Row row;

	rows_begin(&row, fcinfo);
	foreach_ptr(SyncpoolStatus, status, syncpool_status_collect(subid))
		put_status(&row, status);
	return (Datum) 0;
}
