/*
 * coverage.c
 *	  The findings of syncpool.check_switchover() about data that the
 *	  subscription does not carry.
 *
 * Such data is a finding only for as long as it differs between the two servers,
 * so copying it by hand makes the finding go away.
 */
#include "postgres.h"

#include "access/relation.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"

#include "base/system.h"
#include "catalog/records.h"
#include "check/local.h"
#include "check/switchover.h"
#include "compat.h"
#include "control/sequences.h"
#include "target/table.h"

#define COPY_HINT "Stop writes to it, and copy its rows with pg_dump --data-only --table."

static char *
label(const SyncpoolRemoteTable *table)
{
	return psprintf("%s.%s", table->nspname, table->relname);
}

void
syncpool_check_unsubscribed(SyncpoolCheck *check)
{
	foreach_ptr(const SyncpoolRemoteTable, table, check->inventory->tables)
	{
		Oid relid = syncpool_remote_counterpart(table);

		if (!syncpool_remote_is_listed(table) || syncpool_is_subscribed(check->sub->oid, relid))
			continue;
		syncpool_check_report(
			check, SYNCPOOL_ERROR, "unsubscribed", relid,
			psprintf(OidIsValid(relid) ? "table \"%s\" is published but not in the subscription" :
										 "published table \"%s\" does not exist on the subscriber",
					 label(table)),
			OidIsValid(relid) ?
				"Run ALTER SUBSCRIPTION ... REFRESH PUBLICATION, and wait for its sync." :
				"Create it, then run ALTER SUBSCRIPTION ... REFRESH PUBLICATION.");
	}
}

/* Returns true if that is not known: a managed service may hide it. */
static bool
may_be_publisher(SyncpoolCheck *check, int64 system_id)
{
	PGresult *result = syncpool_conn_try(syncpool_check_conn(check),
										 "SELECT system_identifier FROM pg_control_system()",
										 "1 i");

	return syncpool_result_failed(result) || syncpool_result_int(result, 0, 0) == system_id;
}

/* The stream goes by name, and tells nothing of a table that is dropped or swapped for another. */
static void
check_source(SyncpoolRecord *record, void *arg)
{
	SyncpoolCheck *check = arg;
	const char *relname = get_rel_name(record->relid);
	const char *nspname = get_namespace_name(get_rel_namespace(record->relid));
	const SyncpoolRemoteTable *table =
		relname && nspname ? syncpool_inventory_find(check->inventory, nspname, relname) : NULL;

	if (record->state == SYNCPOOL_SYNCED && OidIsValid(record->source_oid) && table &&
		table->listings != NIL && table->oid != record->source_oid &&
		syncpool_is_subscribed(check->sub->oid, record->relid) &&
		may_be_publisher(check, record->publisher_id))
		syncpool_check_report(check, SYNCPOOL_ERROR, "replaced", record->relid,
							  "the publisher's table of this name is not the one that was copied",
							  "Copy it again with syncpool.resync().");
}

void
syncpool_check_replaced(SyncpoolCheck *check)
{
	syncpool_records_visit(check->sub->oid, check_source, check);
}

/* What the publications leave out of a table with storage, or NULL. */
static const char *
left_out(const SyncpoolRemoteTable *table)
{
	int whole_actions = 0;
	bool omits_columns = false;

	foreach_ptr(const SyncpoolListing, listing, table->listings)
	{
		omits_columns |= listing->omits_columns;
		if (!listing->filtered)
			whole_actions |= listing->actions;
	}

	if (!(table->actions & SYNCPOOL_PUBLISHES_INSERT))
		return "inserts";
	if (!(table->actions & SYNCPOOL_PUBLISHES_UPDATE))
		return "updates";
	if (!(table->actions & SYNCPOOL_PUBLISHES_DELETE))
		return "deletes";
	if ((whole_actions | SYNCPOOL_PUBLISHES_TRUNCATE) != SYNCPOOL_PUBLISHES_ALL)
		return "some rows";
	if (omits_columns)
		return "some columns";
	return table->actions & SYNCPOOL_PUBLISHES_TRUNCATE ? NULL : "truncations";
}

void
syncpool_check_partial(SyncpoolCheck *check)
{
	foreach_ptr(const SyncpoolRemoteTable, table, check->inventory->tables)
	{
		const char *what = NULL;

		for (int i = 0; !what && i < list_length(table->leaves); i++)
			what = left_out(list_nth(table->leaves, i));
		if (what)
			syncpool_check_report(check, SYNCPOOL_ERROR, "partial",
								  syncpool_remote_counterpart(table),
								  psprintf("the publications leave out %s of table \"%s\"", what,
										   label(table)),
								  "Unless that is meant, publish all of the table and call "
								  "syncpool.resync().");
	}
}

static char *
count_rows(int64 count, bool exact)
{
	return psprintf("%s%lld %s", exact ? "" : "at least ", (long long) count,
					count == 1 ? "row" : "rows");
}

/* Reports the table unless both sides have the same rows. */
static void
check_contents(SyncpoolCheck *check, const SyncpoolRemoteTable *table, const char *code,
			   const char *why, const char *hint)
{
	Oid relid = syncpool_remote_counterpart(table);
	bool has_storage = OidIsValid(relid) && get_rel_relkind(relid) == RELKIND_RELATION;
	SyncpoolContents contents;
	ErrorData *error = syncpool_contents_compare(check, table, has_storage ? relid : InvalidOid,
												 &contents);
	const char *state;

	if (error)
		state = psprintf("could not be compared: %s", error->message);
	else if (contents.equal)
		return;
	else if (contents.local_rows == contents.remote_rows)
		state = "its rows differ between the two servers";
	else
		state = psprintf("has %s on the publisher and %lld here",
						 count_rows(contents.remote_rows, contents.counted_all),
						 (long long) contents.local_rows);

	syncpool_check_report(check, SYNCPOOL_ERROR, code, relid,
						  psprintf("table \"%s\" is %s, and %s", label(table), why, state), hint);
}

static bool
holds_user_data(const SyncpoolRemoteTable *table)
{
	return table->relkind == RELKIND_RELATION && !table->internal;
}

/* Does another subscription with the same publisher carry it? */
static bool
has_other_feeder(const SyncpoolCheck *check, const SyncpoolRemoteTable *table)
{
	Oid relid = syncpool_remote_counterpart(table);
	Oid subid = OidIsValid(relid) ?
					syncpool_tree_other_subscription(list_make1_oid(relid), check->sub->oid) :
					InvalidOid;
	const Subscription *other = OidIsValid(subid) ? GetSubscription(subid, true) : NULL;

	return other && other->enabled && strcmp(other->conninfo, check->sub->conninfo) == 0;
}

void
syncpool_check_unpublished(SyncpoolCheck *check)
{
	foreach_ptr(const SyncpoolRemoteTable, table, check->inventory->tables)
	{
		if (holds_user_data(table) && !table->unlogged && table->listings == NIL &&
			!has_other_feeder(check, table))
			check_contents(check, table, "unpublished",
						   "in none of the subscription's publications",
						   "Add it to one, and run ALTER SUBSCRIPTION ... REFRESH PUBLICATION.");
	}
}

void
syncpool_check_unlogged(SyncpoolCheck *check)
{
	foreach_ptr(const SyncpoolRemoteTable, table, check->inventory->tables)
	{
		if (holds_user_data(table) && table->unlogged)
			check_contents(check, table, "unlogged", "unlogged, so it is not replicated",
						   COPY_HINT);
	}
}

/* Going by its size: a query over it would be planned, and could run its owner's code. */
static bool
has_remote_pages(SyncpoolCheck *check, const SyncpoolRemoteTable *table)
{
	return syncpool_result_bool(
		syncpool_conn_query(syncpool_check_conn(check),
							psprintf("SELECT pg_relation_size(%u) > 0", table->oid), "1 B"),
		0, 0);
}

void
syncpool_check_matview(SyncpoolCheck *check)
{
	foreach_ptr(const SyncpoolRemoteTable, table, check->inventory->tables)
	{
		const char *state = NULL;
		Relation rel;
		Oid relid;
		bool locked;

		if (table->relkind != RELKIND_MATVIEW || !table->populated || table->internal)
			continue;
		relid = syncpool_remote_counterpart(table);
		if (!OidIsValid(relid) || get_rel_relkind(relid) != RELKIND_MATVIEW)
			continue;

		rel = syncpool_open_without_waiting(relid, &locked);
		if (locked)
			state = "locked";
		else if (rel && !RelationIsPopulated(rel))
			state = "not populated";
		else if (rel && !syncpool_rel_has_rows(rel, GetActiveSnapshot()) &&
				 has_remote_pages(check, table))
			state = "empty";
		if (rel)
			relation_close(rel, AccessShareLock);

		if (state)
			syncpool_check_report(check, SYNCPOOL_WARNING, "matview", relid,
								  psprintf("materialized view \"%s\" is %s on the subscriber",
										   label(table), state),
								  "Run REFRESH MATERIALIZED VIEW once the tables are ready.");
	}
}

/* Their number, and a sum of hashes of their OIDs or of all about them. */
static SyncpoolResult *
sum_large_objects(SyncpoolDb *db, bool in_full)
{
	return db->run(
		db,
		psprintf("SELECT count(*), concat(sum(hashtextextended(o::text, 0))) AS sum FROM (%s) o",
				 in_full ? syncpool_sql(db, "large_objects", "oids", NULL, "unread", "{}", NULL) :
						   "SELECT oid FROM pg_largeobject_metadata"));
}

static bool
large_objects_agree(SyncpoolCheck *check, bool in_full, int64 *remote, int64 *local)
{
	SyncpoolResult *theirs = sum_large_objects(syncpool_check_publisher_db(check), in_full);
	SyncpoolResult *ours = sum_large_objects(syncpool_local_db(), in_full);

	*remote = syncpool_get_int(theirs, 0, "count");
	*local = syncpool_get_int(ours, 0, "count");
	return strcmp(syncpool_get(theirs, 0, "sum"), syncpool_get(ours, 0, "sum")) == 0;
}

void
syncpool_check_large_objects(SyncpoolCheck *check)
{
	int64 remote;
	int64 local;
	bool same_oids = large_objects_agree(check, false, &remote, &local);

	if (remote == 0 || (same_oids && large_objects_agree(check, true, &remote, &local)))
		return;

	syncpool_check_report(
		check, SYNCPOOL_ERROR, "large_objects", InvalidOid,
		remote == local ? "large objects are not replicated, and differ between the two servers" :
						  psprintf("large objects are not replicated: the publisher has %lld and "
								   "the subscriber %lld",
								   (long long) remote, (long long) local),
		"Stop writes to them, and copy them with pg_dump --data-only --blobs "
		"--exclude-schema='*'.");
}

/* The visitor for syncpool_sequences_fetch(): reports a local sequence that would repeat values. */
static void
compare_sequence(SyncpoolSequence *sequence, void *check)
{
	SyncpoolSequenceOrder order = syncpool_sequence_compare(sequence);

	if (order == SYNCPOOL_SEQUENCE_BEHIND)
		syncpool_check_report(
			check, SYNCPOOL_ERROR, "sequence", sequence->relid,
			psprintf("sequence \"%s\" is behind the publisher's, which is at %lld",
					 syncpool_table_label(sequence->relid),
					 (long long) sequence->remote.last_value),
			"Stop writes, then call syncpool.sync_sequences() with "
			"include_unsubscribed => true.");
	else if (order == SYNCPOOL_SEQUENCE_AHEAD && sequence->cycles)
		syncpool_check_report(check, SYNCPOOL_WARNING, "sequence", sequence->relid,
							  psprintf("sequence \"%s\" cycles, and the publisher's is at an "
									   "earlier value, %lld",
									   syncpool_table_label(sequence->relid),
									   (long long) sequence->remote.last_value),
							  "If that one has wrapped around, call syncpool.sync_sequences() "
							  "with allow_decrease => true.");
}

/* A sequence that one side lacks is a difference between the schemas. */
void
syncpool_check_sequence(SyncpoolCheck *check)
{
	SyncpoolSequences sequences = syncpool_sequences_fetch(syncpool_check_conn(check), check->sub,
														   true, compare_sequence, check);

	foreach_ptr(const SyncpoolSequence, sequence, sequences.paired)
	{
		if (sequence->has_counterpart && sequence->problem)
			syncpool_check_report(check, SYNCPOOL_ERROR, "sequence", sequence->relid,
								  "the sequence could not be compared with the publisher's",
								  sequence->problem);
	}
}
