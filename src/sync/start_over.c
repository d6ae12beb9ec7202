/*
 * start_over.c
 *	  Clears away a stale copy, or what a failed one has left, for a new attempt.
 *
 * Only rows that the pool wrote are removed, and none if that would lose
 * something that a local session wrote.  The table then fails with the remedy.
 */
#include "postgres.h"

#include "storage/lmgr.h"

#include "base/stop_point.h"
#include "base/xact.h"
#include "catalog/repairs.h"
#include "load/legacy.h"
#include "load/load.h"
#include "sync/state.h"
#include "target/maintenance.h"
#include "target/own_rows.h"
#include "target/table.h"

/* None is on record for a copy that was stale when the pool took it over. */
static const char *
stale_reason(const SyncpoolTable *table)
{
	return table->restarts.reason ? table->restarts.reason :
									"its copy can no longer be brought up to date";
}

static void
needs_resync(const SyncpoolTable *table, const char *why, bool has_triggers)
{
	ereport(
		ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
		errmsg("table \"%s.%s\" must be copied again, as %s", table->source.nspname,
			   table->source.relname, stale_reason(table)),
		errdetail("The pool does not remove the old copy itself because %s.", why),
		errhint(
			"%sSave what you want to keep of its rows, then call syncpool.resync() for it, which discards them all.",
			has_triggers ? "Remove what the triggers have written to other tables. " : ""));
}

/* Why removing our rows and copying them again would show elsewhere, or NULL. */
static const char *
side_effect(List *tree)
{
	if (OidIsValid(syncpool_tree_other_subscription(tree, syncpool_session.subid)))
		return "another subscription writes to it";
	if (syncpool_tree_is_published(tree))
		return "this server publishes it";
	return NULL;
}

/* Raises an error if it cannot.  The tree is locked, and the source described. */
static void
remove_copy(SyncpoolTable *table, List *tree)
{
	const SyncpoolRecord *record = &table->record;
	SyncpoolCopyRecord copy = syncpool_copy_record_get(record->subid, table->relid);
	SyncpoolFingerprint *fingerprint = copy.fingerprint ?
										   syncpool_fingerprint_in(copy.fingerprint) :
										   NULL;
	SyncpoolOwnRows own = {
		.subid = record->subid,
		.writers = copy.has_all_writers ? copy.writers : NIL,
		.rows_held = record->rows_held,
		.started_empty = record->started_empty,
		.same_files = fingerprint && syncpool_fingerprint_has_files(fingerprint, table->relid),
		.natts = table->source.natts,
		.attnames = table->source.attnames,
	};
	const char *why;

	/* A repair begins again from whatever the table holds. */
	if (syncpool_repair_records(record->subid, table->relid) != NIL)
		return;

	/* A trigger may have put the rows elsewhere, and left this table empty. */
	if (syncpool_tree_fires_triggers(tree) &&
		(!record->started_empty || record->rows_copied != 0 || record->rows_held != 0))
		needs_resync(table, "its triggers would see each row a second time", true);
	if (syncpool_tree_is_empty(tree))
		return;
	if (fingerprint)
		syncpool_fingerprint_get_copied(fingerprint, &own.natts, &own.attnames);
	if ((why = side_effect(tree)) != NULL || (why = syncpool_own_rows_remove(tree, &own)) != NULL)
		needs_resync(table, why, false);
}

static void
start_over(SyncpoolBatch *batch, SyncpoolTable *table)
{
	SyncpoolRecord *record = &table->record;
	List *sources = list_make1(&table->source);
	List *tree;

	/* The stale copy may be all that is left of the table, so it stays until there can be another.
	 */
	syncpool_sources_locate(syncpool_session.conn, sources);
	if (OidIsValid(table->source.oid))
		syncpool_sources_describe(syncpool_session.conn, sources, MySubscription->publications);
	syncpool_source_check(&table->source);

	syncpool_xact_begin();
	if ((tree = syncpool_table_lock(batch, table)) != NIL)
	{
		syncpool_load_check_access(table->relid);
		remove_copy(table, tree);
		record->rows_held = syncpool_tree_count(tree);

		syncpool_subscription_lock();
		record->slot_name = syncpool_session.slot_name;
		record->source_oid = table->source.oid;
		record->rows_copied = record->bytes_copied = 0;
		syncpool_table_advance(table, SYNCPOOL_CLAIMED);
		ereport(LOG, errmsg("table \"%s.%s\" will be copied again, as %s", table->source.nspname,
							table->source.relname, stale_reason(table)));
	}
	syncpool_xact_commit();
}

/* Frees the space of earlier attempts, so that the next does not add to it. */
static void
tidy_up(SyncpoolBatch *batch, SyncpoolTable *table)
{
	syncpool_xact_begin();
	if (syncpool_table_lock(batch, table) != NIL)
	{
		syncpool_stage_discard(syncpool_session.subid, table->relid);
		syncpool_legacy_undo(syncpool_session.subid, table->relid, DEBUG1);
	}
	syncpool_xact_commit();
	if (!syncpool_table_is_active(table))
		return;

	syncpool_xact_begin();
	LockRelationOid(table->relid, AccessShareLock);
	syncpool_legacy_undo(syncpool_session.subid, table->relid, ERROR);
	syncpool_load_check_access(table->relid);
	syncpool_xact_commit();
	if (SYNCPOOL_GUARD("reclaim"))
		syncpool_table_reclaim(table->relid);
}

void
syncpool_batch_start_over(SyncpoolBatch *batch)
{
	syncpool_foreach_active(table, batch)
	{
		if (table->state == SYNCPOOL_STARTING_OVER)
			syncpool_table_attempt(batch, table, start_over);
		if (table->state == SYNCPOOL_CLAIMED && table->record.attempts > 1)
			syncpool_table_attempt(batch, table, tidy_up);
	}
}
