/*
 * verify.c
 *	  syncpool.verify(): compares tables with the publisher's.
 *
 * Tables go in batches, and a batch in rounds until each table has a verdict.
 * A round (round.c) takes a cut (cut.c), has both sides compute checksums at it
 * (digest.c), and judges them (verdict.c).  The comments at the top of cut.c and
 * verdict.c together are the argument that a verdict is right under writes.
 */
#include "postgres.h"

#include "access/xlog.h"
#include "funcapi.h"
#include "mb/pg_wchar.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/timestamp.h"

#include "compat.h"
#include "sql/access.h"
#include "verify/table.h"

#define BATCH_TABLES 250
#define BATCH_BYTES (64 * 1024 * 1024)

/* A large table stops at the lower number once the time is up. */
#define MIN_ROUNDS 4
#define MAX_ROUNDS 12
#define ROUNDS_PATIENCE_MS (60 * 1000)
#define ROUND_PAUSE_MS 40

/* What both sessions set, so that values print alike. */
static const char *const output_settings[][2] = {
	{"TimeZone", "UTC"},		   {"DateStyle", "ISO"},
	{"IntervalStyle", "postgres"}, {"extra_float_digits", "3"},
	{"bytea_output", "hex"},	   {"lc_monetary", "C"},
	{"search_path", ""},		   {"quote_all_identifiers", "off"}};

PGDLLEXPORT Datum syncpool_verify(PG_FUNCTION_ARGS);
PG_FUNCTION_INFO_V1(syncpool_verify);

static void
open_sessions(SyncpoolVerifier *verifier)
{
	SyncpoolConn *conn = syncpool_conn_open(syncpool_address_of(verifier->sub), "syncpool verify",
											false);
	PGresult *result = syncpool_conn_query(conn,
										   "SELECT pg_is_in_recovery(),"
										   " current_setting('TimeZone'),"
										   " current_setting('server_encoding')",
										   "1 btt");
	StringInfoData sql;

	conn->patient = true;
	verifier->conn = conn;
	verifier->on_standby = syncpool_result_bool(result, 0, 0);
	verifier->publisher_zone = PQgetvalue(result, 0, 1);
	verifier->same_encoding = strcmp(PQgetvalue(result, 0, 2), GetDatabaseEncodingName()) == 0;

	initStringInfo(&sql);
	for (size_t i = 0; i < lengthof(output_settings); i++)
	{
		const char *name = output_settings[i][0];
		const char *value = output_settings[i][1];

		appendStringInfo(&sql, "SELECT set_config('%s', '%s', false);", name, value);
		(void) set_config_option(name, value, PGC_USERSET, PGC_S_SESSION, GUC_ACTION_SAVE, true, 0,
								 false);
	}

	/* A policy then raises an error, where it would have hidden rows. */
	appendStringInfoString(&sql, "SET row_security = off; SET plan_cache_mode = force_generic_plan;"
								 " SELECT oid, typbasetype FROM pg_type"
								 " WHERE typtype = 'd' ORDER BY 1");
	verifier->domains = syncpool_conn_query(conn, sql.data, "* ii");
}

static int
compare_names(const ListCell *a, const ListCell *b)
{
	const SyncpoolSource *left = &((SyncpoolCompared *) lfirst(a))->source;
	const SyncpoolSource *right = &((SyncpoolCompared *) lfirst(b))->source;
	int order = strcmp(left->nspname, right->nspname);

	return order != 0 ? order : strcmp(left->relname, right->relname);
}

/* These tables or, given none, all of the subscription's by name. */
static List *
new_tables(const Subscription *sub, List *relids)
{
	bool all = relids == NIL;
	List *tables = NIL;
	ListCell *cell;

	if (all)
	{
		foreach(cell, GetSubscriptionRelations(sub->oid, false))
			relids = lappend_oid(relids, ((SubscriptionRelState *) lfirst(cell))->relid);
	}

	foreach(cell, relids)
	{
		SyncpoolCompared *table = palloc0(sizeof(SyncpoolCompared));

		table->relid = lfirst_oid(cell);
		table->source.relname = get_rel_name(table->relid);
		table->source.nspname = get_namespace_name(get_rel_namespace(table->relid));
		table->gets_inserts = table->gets_updates = true;
		table->publisher_rows = table->subscriber_rows = -1;

		/* Unless it has just been dropped. */
		if (table->source.relname && table->source.nspname)
			tables = lappend(tables, table);
	}
	if (all)
		list_sort(tables, compare_names);
	return tables;
}

static void
survey(SyncpoolVerifier *verifier, List *tables)
{
	List *sources = syncpool_sources_in(tables, SyncpoolCompared);

	syncpool_sources_locate(verifier->conn, sources);
	syncpool_sources_estimate(verifier->conn, sources);
	syncpool_verifier_note_withheld(verifier, tables);
}

/* One large table or many small ones, starting at *next. */
static List *
next_batch(List *tables, int *next)
{
	List *batch = NIL;
	int64 bytes = 0;

	for (; *next < list_length(tables) && list_length(batch) < BATCH_TABLES; ++*next)
	{
		SyncpoolCompared *table = list_nth(tables, *next);

		bytes += table->source.bytes;
		if (batch != NIL && bytes > BATCH_BYTES)
			break;
		batch = lappend(batch, table);
	}
	return batch;
}

static void
verify_batch(SyncpoolVerifier *verifier, List *pending)
{
	MemoryContext context = AllocSetContextCreate(CurrentMemoryContext, "syncpool verify round",
												  ALLOCSET_DEFAULT_SIZES);
	TimestampTz deadline = syncpool_after(ROUNDS_PATIENCE_MS);

	for (int round = 0; round < MAX_ROUNDS && pending != NIL; round++)
	{
		MemoryContext caller;
		ListCell *cell;

		if (round >= MIN_ROUNDS && syncpool_until(deadline) == 0)
			break;
		if (round > 1)
			syncpool_sleep(SYNCPOOL_WAIT_SYNC, (long) (round - 1) * ROUND_PAUSE_MS);

		caller = MemoryContextSwitchTo(context);
		syncpool_verifier_compare(verifier, pending);
		MemoryContextSwitchTo(caller);
		MemoryContextReset(context);

		foreach(cell, pending)
		{
			if (((SyncpoolCompared *) lfirst(cell))->verdict != SYNCPOOL_PENDING)
				pending = foreach_delete_current(pending, cell);
		}
	}
	MemoryContextDelete(context);
}

static void
put_result(ReturnSetInfo *set, SyncpoolCompared *table)
{
	const char *result = table->verdict == SYNCPOOL_EQUAL	  ? "equal" :
						 table->verdict == SYNCPOOL_DIFFERENT ? "different" :
																"undecided";
	Datum values[] = {ObjectIdGetDatum(table->relid), CStringGetTextDatum(result),
					  Int64GetDatum(table->publisher_rows), Int64GetDatum(table->subscriber_rows),
					  CStringGetTextDatum(table->detail ? table->detail : "")};
	bool nulls[] = {false, false, table->publisher_rows < 0, table->subscriber_rows < 0,
					table->detail == NULL};

	tuplestore_putvalues(set->setResult, set->setDesc, values, nulls);
	if (table->doubted_rows)
		pfree(table->doubted_rows);
}

static void
check_server(void)
{
	const char *threshold = GetConfigOption("old_snapshot_threshold", true, false);

	if (RecoveryInProgress())
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("cannot verify tables during recovery"),
				errhint("Call this on the server that runs the subscription."));

	/* It lets vacuum remove rows that we still need. */
	if (threshold && strcmp(threshold, "-1") != 0)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("cannot verify tables while \"old_snapshot_threshold\" is set"),
				errhint("Set it to -1 and restart the server."));
}

Datum
syncpool_verify(PG_FUNCTION_ARGS)
{
	SyncpoolVerifier verifier = {.sub = syncpool_arg_owned_subscription(fcinfo)};
	List *relids = syncpool_arg_tables(fcinfo, 1, verifier.sub);
	MemoryContext caller;
	List *tables;

	check_server();
	InitMaterializedSRF(fcinfo, 0);

	/* The connections close with this context, after an error too. */
	verifier.context = AllocSetContextCreate(CurrentMemoryContext, "syncpool verify",
											 ALLOCSET_DEFAULT_SIZES);
	caller = MemoryContextSwitchTo(verifier.context);

	tables = new_tables(verifier.sub, relids);
	if (tables != NIL)
	{
		int nest_level = NewGUCNestLevel();
		int next = 0;

		open_sessions(&verifier);
		survey(&verifier, tables);
		syncpool_cut_prepare(&verifier);
		while (next < list_length(tables))
		{
			int first = next;

			verify_batch(&verifier, next_batch(tables, &next));
			for (int i = first; i < next; i++)
				put_result((ReturnSetInfo *) fcinfo->resultinfo, list_nth(tables, i));
		}
		AtEOXact_GUC(true, nest_level);
	}

	MemoryContextSwitchTo(caller);
	MemoryContextDelete(verifier.context);
	return (Datum) 0;
}
