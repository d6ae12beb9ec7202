/*
 * verify.c
 *	  syncpool.verify(): compares tables with the publisher's.
 *
 * Tables go in batches, and a batch in rounds until each table has a verdict.
 * A round (round.c) takes a cut (cut.c), reads both sides at it (pass.c) for the
 * sums of their rows' hashes (hash.c, digest.c), and judges those (verdict.c).
 * The comments at the top of cut.c and verdict.c together are the argument that
 * a verdict is right under writes.
 */
#include "postgres.h"

#include "access/xlog.h"
#include "funcapi.h"
#include "utils/builtins.h"
#include "utils/memutils.h"

#include "catalog/workers.h"
#include "compat.h"
#include "sql/access.h"
#include "verify/table.h"

#define BATCH_TABLES 250

PG_FUNCTION_INFO_V1(syncpool_verify);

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

	if (all)
	{
		foreach_ptr(SubscriptionRelState, table, GetSubscriptionRelations(sub->oid, false))
			relids = lappend_oid(relids, table->relid);
	}

	foreach_oid(relid, relids)
	{
		SyncpoolCompared *table = syncpool_compared_create(relid);

		if (table)
			tables = lappend(tables, table);
	}
	if (all)
		list_sort(tables, compare_names);
	return tables;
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
		if (batch != NIL && bytes > SYNCPOOL_ROUND_BYTES)
			break;
		batch = lappend(batch, table);
	}
	return batch;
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

static int64
size_of(List *tables)
{
	int64 bytes = 0;

	foreach_ptr(SyncpoolCompared, table, tables)
		bytes += table->source.bytes;
	return bytes;
}

/* Compares the tables, and leaves each with its verdict, or pending after the last round. */
void
syncpool_verifier_run(Subscription *sub, List *tables)
{
	SyncpoolVerifier verifier = {.sub = sub, .max_lanes = syncpool_subscription_workers(sub->oid)};
	int nest_level;
	MemoryContext caller;

	check_server();
	if (tables == NIL)
		return;

	/* The connections close with this context, after an error too. */
	verifier.context = AllocSetContextCreate(CurrentMemoryContext, "syncpool verify",
											 ALLOCSET_DEFAULT_SIZES);
	caller = MemoryContextSwitchTo(verifier.context);
	nest_level = NewGUCNestLevel();
	syncpool_output_settings_apply();

	syncpool_verifier_attach(&verifier, syncpool_conn_open(syncpool_address_of(sub),
														   SYNCPOOL_VERIFY_APPLICATION, false));
	syncpool_verifier_survey(&verifier, tables);
	verifier.ntables = list_length(tables);
	verifier.bytes = size_of(tables);
	syncpool_cut_prepare(&verifier);

	for (int next = 0; next < list_length(tables); verifier.tables_done = next)
	{
		List *batch = next_batch(tables, &next);
		int64 bytes_before = verifier.bytes_done;
		int64 bytes_after = bytes_before + size_of(batch);

		syncpool_verifier_decide(&verifier, batch);
		foreach_ptr(SyncpoolCompared, table, batch)
		{
			verifier.bytes_done = bytes_before;
			if (table->pace == SYNCPOOL_TOO_SLOW)
				syncpool_verifier_decide_by_slices(&verifier, table);
		}
		verifier.bytes_done = bytes_after;
	}

	AtEOXact_GUC(true, nest_level);
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(verifier.context);
}

Datum
syncpool_verify(PG_FUNCTION_ARGS)
{
	Subscription *sub = syncpool_arg_owned_subscription(fcinfo);
	List *tables = new_tables(sub, syncpool_arg_tables(fcinfo, 1, sub));

	InitMaterializedSRF(fcinfo, 0);
	syncpool_verifier_run(sub, tables);
	foreach_ptr(SyncpoolCompared, table, tables)
		put_result((ReturnSetInfo *) fcinfo->resultinfo, table);
	return (Datum) 0;
}
