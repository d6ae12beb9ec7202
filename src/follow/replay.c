/*
 * replay.c
 *	  What the replay of a schema change needs of the pool.
 *
 * The trigger of queries/follow/replay.sql calls these functions in the apply
 * worker.  A table that is ready is at the stream's position, so a statement has
 * the effect on it that it had on the publisher.  Any other table holds rows of
 * a later time, perhaps of another table of its name.  It turns ready only after
 * the apply worker has passed its cutover, so each change before that finds it
 * still syncing, and starts it over.
 *
 * The worker remembers that a table is ready until the publisher describes it
 * again.  A statement that alters or publishes the table makes it do so.
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/namespace.h"
#include "catalog/pg_enum.h"
#include "catalog/pg_inherits.h"
#include "executor/spi.h"
#include "parser/parser.h"
#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"

#include "base/system.h"
#include "compat.h"
#include "control/handover.h"
#include "pool/request.h"
#include "sync/state.h"
#include "target/scope.h"
#include "target/table.h"
#include "target/truncate.h"

PG_FUNCTION_INFO_V1(syncpool_replay_statement);
PG_FUNCTION_INFO_V1(syncpool_replay_table);

static void
require_apply_worker(void)
{
	if (MySubscription == NULL || !in_remote_transaction || !superuser())
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("schema changes can be replayed only by a superuser's apply worker"));
}

/* The elements that are not null. */
static List *
oid_list(ArrayType *array)
{
	ArrayIterator iterator = array_create_iterator(array, 0, NULL);
	List *oids = NIL;
	Datum value;
	bool isnull;

	while (array_iterate(iterator, &value, &isnull))
		oids = isnull ? oids : list_append_unique_oid(oids, DatumGetObjectId(value));
	return oids;
}

/*
 * The role's code cannot take another role, keep a setting or leave a trigger
 * for the commit.  A superuser's needs no such bounds, which would keep the
 * script of an extension from creating temporary tables.
 */
static SyncpoolScope
enter_session(Oid role, ArrayType *settings)
{
	ArrayIterator iterator = array_create_iterator(settings, 0, NULL);
	SyncpoolScope saved;
	Datum name;
	Datum value;
	bool isnull;

	syncpool_scope_enter(&saved);
	SetUserIdAndSecContext(role, saved.security_context | SECURITY_LOCAL_USERID_CHANGE |
									 (superuser_arg(role) ? 0 : SECURITY_RESTRICTED_OPERATION));

	/* A body may name what exists only in the application's session. */
	(void) set_config_option("check_function_bodies", "off", PGC_USERSET, PGC_S_SESSION,
							 GUC_ACTION_SAVE, true, 0, false);
	while (array_iterate(iterator, &name, &isnull) && !isnull &&
		   array_iterate(iterator, &value, &isnull) && !isnull)
		(void) set_config_option(TextDatumGetCString(name), TextDatumGetCString(value), PGC_USERSET,
								 PGC_S_SESSION, GUC_ACTION_SAVE, true, 0, false);
	return saved;
}

static List *
tree_of(const RangeVar *relation, bool with_descendants)
{
	Oid relid = relation ? RangeVarGetRelid(relation, NoLock, true) : InvalidOid;

	if (!OidIsValid(relid))
		return NIL;
	return with_descendants ? find_all_inheritors(relid, NoLock, NULL) : list_make1_oid(relid);
}

static List *
unready_tables_in(Oid schema)
{
	List *relids = NIL;

	foreach_ptr(SubscriptionRelState, table, GetSubscriptionRelations(MySubscription->oid, true))
	{
		Oid relid = table->relid;

		if (get_rel_namespace(relid) == schema)
			relids = lappend_oid(relids, relid);
	}
	return relids;
}

/* The tables whose name, columns or constraints a statement changes, unless it drops them. */
static List *
tables_changed_by(Node *statement)
{
	if (IsA(statement, AlterTableStmt))
	{
		const AlterTableStmt *alter = (AlterTableStmt *) statement;
		const AlterTableCmd *command = linitial(alter->cmds);

		/* The other partitions stay as they are. */
		if (command->def && IsA(command->def, PartitionCmd))
			return tree_of(((PartitionCmd *) command->def)->name, true);
		return tree_of(alter->relation, true);
	}
	if (IsA(statement, RenameStmt))
	{
		const RenameStmt *rename = (RenameStmt *) statement;

		if (rename->renameType == OBJECT_SCHEMA)
			return unready_tables_in(get_namespace_oid(rename->subname, true));
		return tree_of(rename->relation, rename->renameType != OBJECT_TABLE);
	}
	if (IsA(statement, AlterObjectSchemaStmt))
		return tree_of(((AlterObjectSchemaStmt *) statement)->relation, false);
	if (IsA(statement, IndexStmt))
		return tree_of(((IndexStmt *) statement)->relation, true);
	return NIL;
}

/* Ends the sync of subscribed tables, and empties them.  Core lets only a ready one be dropped. */
static void
withdraw(List *relids)
{
	if (relids == NIL)
		return;
	if (!syncpool_is_pooled(MySubscription->oid) || !syncpool_catalog_is_current())
		ereport(
			ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			errmsg("cannot copy table \"%s\" again, as the pool does not sync subscription \"%s\"",
				   get_rel_name(linitial_oid(relids)), MySubscription->name));
	syncpool_lock_subscription(MySubscription->oid);
	syncpool_forget_tables(MySubscription->oid, relids);
	syncpool_tables_truncate(relids, false, true);
	foreach_oid(relid, relids)
		UpdateSubscriptionRelState(MySubscription->oid, relid, SUBREL_STATE_READY,
								   InvalidXLogRecPtr, false);
	CommandCounterIncrement();
}

static void
requeue(Oid relid)
{
	syncpool_table_requeue(MySubscription->oid, relid);
	CommandCounterIncrement();
	syncpool_request_at_commit(MySubscription->oid,
							   SYNCPOOL_REQUEST_WORK | SYNCPOOL_REQUEST_CHANGED);
}

/*
 * Runs a statement as a role, under settings that are pairs of name and value.
 * "losing" has the tables that it drops, or drops a column of.  The tables in
 * "stale" start over even if they are ready, and with "copy_all" so do all that
 * the statement changes.
 *
 * A copy may hold a lock for hours, and we cannot tell beforehand which ones the
 * statement needs.  So it gives up soon, and if it "has_waited", we stop the workers.
 */
Datum
syncpool_replay_statement(PG_FUNCTION_ARGS)
{
	char *statement = text_to_cstring(PG_GETARG_TEXT_PP(0));
	List *stale = oid_list(PG_GETARG_ARRAYTYPE_P(4));
	List *changed = list_concat_unique_oid(oid_list(PG_GETARG_ARRAYTYPE_P(3)), stale);
	bool has_waited = PG_GETARG_BOOL(6);
	List *restarted = NIL;
	SyncpoolScope saved;
	ListCell *cell;
	Oid role;

	require_apply_worker();
	role = get_role_oid(NameStr(*PG_GETARG_NAME(1)), false);
	saved = enter_session(role, PG_GETARG_ARRAYTYPE_P(2));
	foreach(cell, raw_parser(statement, RAW_PARSE_DEFAULT))
		changed = list_concat_unique_oid(changed,
										 tables_changed_by(lfirst_node(RawStmt, cell)->stmt));
	syncpool_scope_leave(&saved, false);

	foreach_oid(relid, changed)
	{
		char state = syncpool_rel_state(MySubscription->oid, relid);

		if (state != SUBREL_STATE_UNKNOWN &&
			(state != SUBREL_STATE_READY || PG_GETARG_BOOL(5) || list_member_oid(stale, relid)))
			restarted = lappend_oid(restarted, relid);
	}
	withdraw(restarted);
	if (has_waited && syncpool_is_pooled(MySubscription->oid))
	{
		syncpool_lock_subscription(MySubscription->oid);
		syncpool_request_stop_all(MySubscription->oid);
	}

	SPI_connect();
	saved = enter_session(role, PG_GETARG_ARRAYTYPE_P(2));
	if (!has_waited && GetSubscriptionRelations(MySubscription->oid, true) != NIL)
		(void) set_config_option("lock_timeout", "1s", PGC_USERSET, PGC_S_SESSION, GUC_ACTION_SAVE,
								 true, 0, false);
	if (SPI_execute(statement, false, 0) < 0)
		elog(ERROR, "could not run the statement of a schema change");
	syncpool_scope_leave(&saved, false);
	SPI_finish();

	/*
	 * A new label may be used at once if its type is new too, but the server knows of
	 * that only outside a subtransaction.  The publisher has made this check already.
	 */
	AtEOXact_Enum();

	foreach_oid(relid, restarted)
	{
		if (syncpool_rel_state(MySubscription->oid, relid) != SUBREL_STATE_UNKNOWN)
			requeue(relid);
	}

	/* A copy may have failed for want of this change, say of an enum label. */
	syncpool_request_at_commit(MySubscription->oid, SYNCPOOL_REQUEST_RETRY);
	PG_RETURN_VOID();
}

/*
 * Empties a table, and makes it ready ("join"), queues it ("copy") or takes it
 * out of the subscription ("leave").
 */
Datum
syncpool_replay_table(PG_FUNCTION_ARGS)
{
	Oid relid = PG_GETARG_OID(0);
	char *action = text_to_cstring(PG_GETARG_TEXT_PP(1));

	require_apply_worker();
	if (syncpool_rel_state(MySubscription->oid, relid) != SUBREL_STATE_UNKNOWN)
		withdraw(list_make1_oid(relid));
	else
	{
		if (!syncpool_tree_is_empty(syncpool_table_tree(relid, AccessShareLock)))
			syncpool_tables_truncate(list_make1_oid(relid), false, true);
		AddSubscriptionRelState(MySubscription->oid, relid, SUBREL_STATE_READY, InvalidXLogRecPtr,
								true);
		CommandCounterIncrement();
	}

	if (strcmp(action, "copy") == 0)
		requeue(relid);
	else if (strcmp(action, "leave") == 0)
		RemoveSubscriptionRel(MySubscription->oid, relid);
	PG_RETURN_VOID();
}
