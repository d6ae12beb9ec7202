/*
 * commands.c
 *	  The pool's part in subscription commands and other DDL.
 *
 * Core knows nothing of our workers, slots and origins.  We let its statement
 * run first and act only once that has succeeded, under the locks that it took.
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/namespace.h"
#include "catalog/objectaccess.h"
#include "catalog/pg_extension.h"
#include "commands/defrem.h"
#include "commands/extension.h"
#include "tcop/utility.h"
#include "utils/lsyscache.h"
#include "utils/timestamp.h"

#include "apply/missed.h"
#include "base/system.h"
#include "catalog/watches.h"
#include "compat.h"
#include "control/handover.h"
#include "control/hooks.h"
#include "load/legacy.h"
#include "load/stage.h"
#include "pool/request.h"

/* The arguments of ProcessUtility(). */
typedef struct Utility
{
	PlannedStmt *statement;
	const char *query;
	bool read_only_tree;
	ProcessUtilityContext context;
	ParamListInfo params;
	QueryEnvironment *environment;
	DestReceiver *destination;
	QueryCompletion *completion;
} Utility;

static ProcessUtility_hook_type next_utility_hook = NULL;
static object_access_hook_type next_object_hook = NULL;

/* Has the running DROP EXTENSION handed the subscriptions back? */
static bool handed_back = false;

static void
run_statement(const Utility *u)
{
	(next_utility_hook ? next_utility_hook :
						 standard_ProcessUtility)(u->statement, u->query, u->read_only_tree,
												  u->context, u->params, u->environment,
												  u->destination, u->completion);
}

static void
note_if_removed(SyncpoolRecord *record, void *removed)
{
	if (!syncpool_is_subscribed(record->subid, record->relid))
		*(List **) removed = lappend_oid(*(List **) removed, record->relid);
}

static bool
changes_tables(Node *statement)
{
	const AlterSubscriptionStmt *alter = (AlterSubscriptionStmt *) statement;

	return IsA(statement, AlterSubscriptionStmt) &&
		   (alter->kind == ALTER_SUBSCRIPTION_REFRESH || alter->publication != NIL);
}

/* A boolean option of a subscription command that is true by default. */
static bool
option_is_on(List *options, const char *name)
{
	foreach_node(DefElem, option, options)
	{
		if (strcmp(option->defname, name) == 0)
			return defGetBoolean(option);
	}
	return true;
}

/* Has it listed the tables and then created the subscription's slot? */
static bool
creates_slot(Node *statement)
{
	return IsA(statement, CreateSubscriptionStmt) &&
		   option_is_on(((CreateSubscriptionStmt *) statement)->options, "create_slot");
}

/*
 * Without a refresh, the tables of a publication that is taken away stay ready and get no
 * changes.  It may be back before the watcher looks.
 */
static void
doubt_after_removal(Node *statement, Oid subid)
{
	const AlterSubscriptionStmt *alter = (AlterSubscriptionStmt *) statement;

	if ((alter->kind != ALTER_SUBSCRIPTION_SET_PUBLICATION &&
		 alter->kind != ALTER_SUBSCRIPTION_DROP_PUBLICATION) ||
		option_is_on(alter->options, "refresh"))
		return;
	foreach_ptr(const SubscriptionRelState, table, GetSubscriptionRelations(subid, false))
	{
		if (syncpool_state_is_synced(table->state))
			syncpool_watch_record_add(
				subid,
				&(SyncpoolWatchRecord){
					table->relid, SYNCPOOL_NOTE_DOUBT, GetCurrentTimestamp(),
					.cause = "the subscription's publications were changed without a refresh"});
	}
}

/* Whatever the command changed may be the cure for a failing table. */
static void
after_subscription_command(Node *statement, const char *name, List *tables_before)
{
	int flags = SYNCPOOL_REQUEST_RETRY | (creates_slot(statement) ? SYNCPOOL_REQUEST_CREATED : 0);
	List *removed = NIL;
	Subscription *sub;

	CommandCounterIncrement();
	sub = GetSubscription(get_subscription_oid(name, false), false);
	if (!syncpool_is_pooled(sub->oid))
		return;

	/* As after any other command, workers then wait until we have let go of our locks. */
	if (IsA(statement, CreateSubscriptionStmt))
		syncpool_lock_subscription(sub->oid);

	if (changes_tables(statement))
	{
		flags |= SYNCPOOL_REQUEST_CHANGED;
		syncpool_reuse_after_refresh(sub->oid, tables_before);
		doubt_after_removal(statement, sub->oid);
		syncpool_records_visit(sub->oid, note_if_removed, &removed);
	}
	if (removed != NIL)
		syncpool_forget_tables(sub->oid, removed);

	if (!sub->enabled)
		flags |= SYNCPOOL_REQUEST_STOP;
	if (sub->enabled ? syncpool_has_work(sub->oid) : syncpool_slot_records(sub->oid) != NIL)
		flags |= SYNCPOOL_REQUEST_WORK;
	syncpool_request_at_commit(sub->oid, flags);
}

/* Runs DROP SUBSCRIPTION, and then removes the pool's workers, records, origins and slots. */
static void
drop_subscription(const Utility *utility, const DropSubscriptionStmt *statement)
{
	Oid subid = get_subscription_oid(statement->subname, true);
	Subscription *sub = OidIsValid(subid) ? GetSubscription(subid, true) : NULL;
	MemoryContext caller = CurrentMemoryContext;
	SyncpoolAddress *address;
	List *slots;

	if (sub == NULL)
	{
		run_statement(utility);
		return;
	}

	/*
	 * Undoing a split copy of release 1.0 comes before the statement.  It can take long or
	 * fail, and after the statement the subscription's own slot would be gone for good.
	 */
	if (syncpool_legacy_tables(subid) != NIL && !XactReadOnly &&
		object_ownercheck(SubscriptionRelationId, subid, GetUserId()))
	{
		if (sub->slotname)
			PreventInTransactionBlock(utility->context == PROCESS_UTILITY_TOPLEVEL,
									  "DROP SUBSCRIPTION");
		syncpool_lock_subscription(subid);
		syncpool_stop_and_discard(subid, WARNING);
	}

	address = syncpool_address_of(sub);
	slots = syncpool_slot_records(subid);
	PG_TRY();
	{
		run_statement(utility);
	}
	PG_CATCH();
	{
		ErrorData *error;

		/* Core has named its own slots if it could not reach the publisher. */
		MemoryContextSwitchTo(caller);
		error = CopyErrorData();
		FlushErrorState();
		if (error->sqlerrcode == ERRCODE_CONNECTION_FAILURE)
			syncpool_warn_of_slots(slots, NULL);
		ReThrowError(error);
	}
	PG_END_TRY();

	/* It may have waited for DROP EXTENSION. */
	CommandCounterIncrement();
	if (!syncpool_catalog_exists())
		return;
	syncpool_stop_and_discard(subid, WARNING);
	syncpool_forget_subscription(subid, address);
	syncpool_missed_forget(subid);
	syncpool_set_pooled(subid, true);
}

static bool
drops_us(const DropStmt *statement)
{
	foreach_node(String, name, statement->removeType == OBJECT_EXTENSION ? statement->objects : NIL)
	{
		if (strcmp(strVal(name), "pg_syncpool") == 0)
			return object_ownercheck(ExtensionRelationId, get_extension_oid("pg_syncpool", false),
									 GetUserId());
	}
	return false;
}

/*
 * Hands all subscriptions back to core before the statement, which takes the catalog
 * with it.  If that then fails, all that is lost is the copies that were under way.
 */
static void
drop_extension(const Utility *utility)
{
	PreventCommandIfReadOnly("DROP EXTENSION");
	PreventCommandDuringRecovery("DROP EXTENSION");

	foreach_oid(subid, syncpool_database_subscriptions())
		syncpool_await_handover(subid);
	syncpool_lock_choice(AccessExclusiveLock);

	foreach_oid(subid, syncpool_database_subscriptions())
	{
		if (syncpool_is_pooled(subid))
			syncpool_hand_to_core(subid);
	}

	handed_back = true;
	PG_TRY();
	{
		run_statement(utility);
	}
	PG_FINALLY();
	{
		handed_back = false;
	}
	PG_END_TRY();
}

/* Tables that have waited for ALTER EXTENSION UPDATE go on. */
static void
after_extension_update(void)
{
	foreach_oid(subid, syncpool_database_subscriptions())
	{
		if (syncpool_is_pooled(subid) && syncpool_has_work(subid))
			syncpool_request_at_commit(subid, SYNCPOOL_REQUEST_WORK | SYNCPOOL_REQUEST_RETRY);
	}
}

/* Scripts that refresh every materialized view must neither fail nor empty ours. */
static bool
skip_refresh(const RefreshMatViewStmt *statement)
{
	Oid relid = RangeVarGetRelid(statement->relation, NoLock, true);

	if (!syncpool_catalog_owns(relid) && !syncpool_is_stage(relid))
		return false;
	ereport(NOTICE, errmsg("\"%s\" is kept up to date by pg_syncpool, skipping",
						   statement->relation->relname));
	return true;
}

/* The subscription that a statement has created or changed, if any. */
static const char *
subscription_of(Node *statement)
{
	if (IsA(statement, CreateSubscriptionStmt))
		return ((CreateSubscriptionStmt *) statement)->subname;
	if (IsA(statement, AlterSubscriptionStmt))
		return ((AlterSubscriptionStmt *) statement)->subname;
	if (IsA(statement, AlterOwnerStmt) &&
		((AlterOwnerStmt *) statement)->objectType == OBJECT_SUBSCRIPTION)
		return strVal(((AlterOwnerStmt *) statement)->object);
	return NULL;
}

static void
process_utility(PlannedStmt *planned, const char *query, bool read_only_tree,
				ProcessUtilityContext context, ParamListInfo params, QueryEnvironment *environment,
				DestReceiver *destination, QueryCompletion *completion)
{
	Utility utility = {planned, query,		 read_only_tree, context,
					   params,	environment, destination,	 completion};
	Node *statement = planned->utilityStmt;
	const char *subname = subscription_of(statement);
	bool ours = (IsA(statement, DropSubscriptionStmt) || IsA(statement, DropStmt) ||
				 IsA(statement, RefreshMatViewStmt)) &&
				!IsBinaryUpgrade && syncpool_catalog_exists();
	List *tables_before = changes_tables(statement) ?
							  GetSubscriptionRelations(get_subscription_oid(subname, true), false) :
							  NIL;

	if (IsA(statement, TruncateStmt))
		syncpool_truncate_announce((TruncateStmt *) statement, false);
	if (ours && IsA(statement, DropSubscriptionStmt))
		drop_subscription(&utility, (DropSubscriptionStmt *) statement);
	else if (ours && IsA(statement, DropStmt) && drops_us((DropStmt *) statement))
		drop_extension(&utility);
	else if (!(ours && IsA(statement, RefreshMatViewStmt) &&
			   skip_refresh((RefreshMatViewStmt *) statement)))
		run_statement(&utility);
	if (IsA(statement, TruncateStmt))
		syncpool_truncate_announce((TruncateStmt *) statement, true);

	if (IsA(statement, RenameStmt) && ((RenameStmt *) statement)->renameType == OBJECT_SCHEMA)
		syncpool_reuse_note_schema(get_namespace_oid(((RenameStmt *) statement)->newname, false));

	if (IsA(statement, AlterExtensionStmt) && !IsBinaryUpgrade &&
		strcmp(((AlterExtensionStmt *) statement)->extname, "pg_syncpool") == 0)
		after_extension_update();

	/* The statement may have waited for CREATE or DROP EXTENSION. */
	if (subname && !IsBinaryUpgrade && syncpool_catalog_exists())
		after_subscription_command(statement, subname, tables_before);
}

static bool
is_lasting_table(Oid relid)
{
	char kind = get_rel_relkind(relid);

	return (kind == RELKIND_RELATION || kind == RELKIND_PARTITIONED_TABLE) &&
		   get_rel_persistence(relid) != RELPERSISTENCE_TEMP;
}

/*
 * The object access hook: notes altered and dropped tables, and refuses a drop of the
 * extension that has not come through drop_extension().
 */
static void
object_access(ObjectAccessType access, Oid class, Oid object, int sub_id, void *arg)
{
	if (next_object_hook)
		next_object_hook(access, class, object, sub_id, arg);
	if ((access != OAT_DROP && access != OAT_POST_ALTER) || sub_id != 0 || IsBinaryUpgrade)
		return;

	/* The catalog caches do not show the change yet. */
	if (class == RelationRelationId && is_lasting_table(object))
		syncpool_reuse_note_table(object);
	if (access != OAT_DROP)
		return;

	/* Core lets only a table that is ready be dropped. */
	if (class == RelationRelationId && is_lasting_table(object) && syncpool_catalog_exists())
		syncpool_records_delete(InvalidOid, object);

	if (class == ExtensionRelationId && !handed_back &&
		object == get_extension_oid("pg_syncpool", true) &&
		syncpool_database_subscriptions() != NIL)
		ereport(
			ERROR, errcode(ERRCODE_DEPENDENT_OBJECTS_STILL_EXIST),
			errmsg(
				"cannot drop extension \"pg_syncpool\" this way while the database has subscriptions"),
			errhint("Run DROP EXTENSION pg_syncpool first, which hands them back to core."));
}

void
syncpool_commands_install(void)
{
	next_utility_hook = ProcessUtility_hook;
	ProcessUtility_hook = process_utility;
	next_object_hook = object_access_hook;
	object_access_hook = object_access;
}
