/*
 * schema.c
 *	  syncpool.compare_schema(): the objects whose definitions differ.
 */
#include "postgres.h"

#include "utils/builtins.h"

#include "check/schema.h"
#include "compat.h"

PG_FUNCTION_INFO_V1(syncpool_compare_schema);

static bool
is_of_published_table(const SyncpoolCheck *check, const SyncpoolDifference *difference)
{
	const SyncpoolRemoteTable *table =
		difference->table ?
			syncpool_inventory_find(check->inventory, difference->nspname, difference->name) :
			NULL;

	/* A column list hides columns, which any of the table's definitions may name. */
	foreach_ptr(SyncpoolListing, listing, table ? table->listings : NIL)
	{
		if (!listing->omits_columns)
			return true;
	}
	return false;
}

SyncpoolDifferences
syncpool_schema_compare(SyncpoolCheck *check)
{
	SyncpoolDb *publisher = syncpool_check_publisher_db(check);
	SyncpoolDb *local = syncpool_local_db();
	SyncpoolModel *remote = syncpool_model_read(publisher, local);
	SyncpoolDifferences all = syncpool_diff_models(remote, syncpool_model_read(local, publisher));
	SyncpoolDifferences kept = {0, all.items};
	SyncpoolResult *subscribed = syncpool_query(local, "check/subscribed", NULL);

	for (const SyncpoolDifference *item = all.items; item < all.items + all.count; item++)
	{
		/* A publication that exists only here is for the way back. */
		if (item->subject == SYNCPOOL_OF_PUBLICATION && item->name &&
			((!item->from && !item->is_property) ||
			 syncpool_find_row(subscribed, "publication", item->name) >= 0))
			continue;
		if (check->sees_unpublished || is_of_published_table(check, item))
			kept.items[kept.count++] = *item;
	}
	return kept;
}

Datum
syncpool_compare_schema(PG_FUNCTION_ARGS)
{
	ReturnSetInfo *result = (ReturnSetInfo *) fcinfo->resultinfo;
	SyncpoolCheck check;
	SyncpoolDifferences differences;

	syncpool_check_begin(&check, fcinfo);
	if (!check.sees_unpublished)
	{
		check.inventory = syncpool_inventory_take(syncpool_check_conn(&check),
												  check.sub->publications);
		ereport(WARNING, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				errmsg("only the tables that are published with all their columns are compared"),
				errhint("A superuser can compare the whole database."));
	}

	differences = syncpool_schema_compare(&check);
	for (int row = 0; row < differences.count; row++)
	{
		const SyncpoolDifference *difference = &differences.items[row];
		const char *texts[] = {difference->kind, difference->object, difference->from,
							   difference->to};
		Datum values[lengthof(texts)];
		bool nulls[lengthof(texts)];

		if (difference->is_minor || difference->subject == SYNCPOOL_OF_PASSWORD)
			continue;
		for (size_t i = 0; i < lengthof(texts); i++)
		{
			nulls[i] = texts[i] == NULL;
			values[i] = texts[i] ? CStringGetTextDatum(texts[i]) : (Datum) 0;
		}
		tuplestore_putvalues(result->setResult, result->setDesc, values, nulls);
	}
	syncpool_check_end(&check, fcinfo);
	return (Datum) 0;
}
