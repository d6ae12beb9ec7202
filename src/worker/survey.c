/*
 * survey.c
 *	  Finds out what a subscription needs, tidies up, and posts its queue.
 *
 * This is also all the recovery there is.  A survey follows every command on
 * the subscription and every exit of a worker that may have left something.
 * While it runs the launcher hands out nothing else for the subscription, so
 * whatever no worker had at its start is ours to put right.
 */
#include "postgres.h"

#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/timestamp.h"

#include "base/stop_point.h"
#include "base/system.h"
#include "base/xact.h"
#include "catalog/workers.h"
#include "compat.h"
#include "control/handover.h"
#include "load/legacy.h"
#include "load/stage.h"
#include "sync/state.h"
#include "target/table.h"
#include "worker/worker.h"

/* While so many tables are sized, the other workers can start and connect. */
#define WORTH_A_HEAD_START 100

#define FEWEST_PER_ROUND 250
#define MOST_PER_ROUND 2000

typedef struct Survey
{
	SyncpoolSurvey start;
	MemoryContext context;
	Oid subid;
	List *items;	/* of SyncpoolItem */
	List *unsized;	/* those of them that the publisher must be asked about */
	List *outdated; /* OIDs of tables whose records should go */
} Survey;

/* Unsized tables that are asked about in one query, and recorded in one transaction. */
typedef struct Round
{
	MemoryContext context;
	int first;
	int count;
	List *named; /* the sources whose tables still exist */
	SyncpoolSource sources[FLEXIBLE_ARRAY_MEMBER];
} Round;

static void
add_item(Survey *survey, const SyncpoolRecord *record)
{
	MemoryContext caller = MemoryContextSwitchTo(survey->context);
	SyncpoolItem *item = palloc0(sizeof(SyncpoolItem));

	item->relid = record->relid;
	item->worker = SYNCPOOL_NO_WORKER;
	syncpool_item_update(item, record);
	survey->items = lappend(survey->items, item);
	if (record->source_bytes < 0)
		survey->unsized = lappend(survey->unsized, item);
	MemoryContextSwitchTo(caller);
}

static bool
is_unsynced(char state)
{
	return state == SUBREL_STATE_INIT || state == SUBREL_STATE_DATASYNC ||
		   state == SUBREL_STATE_FINISHEDCOPY;
}

static void
survey_table(Survey *survey, const SubscriptionRelState *table)
{
	SyncpoolRecord record;
	bool known = syncpool_record_get(survey->subid, table->relid, &record);
	bool changed = false;

	/* pg_subscription_rel is the truth, whoever has changed it. */
	if (!syncpool_record_matches(&record, table->state))
	{
		syncpool_records_delete(survey->subid, table->relid);
		known = syncpool_record_get(survey->subid, table->relid, &record);
	}
	if (!known && table->state != SUBREL_STATE_INIT)
		syncpool_record_adopt(&record, table->state);

	if (record.worker_pid != 0)
	{
		char *message =
			psprintf("the pool worker (pid %d) was terminated before the table was synced",
					 record.worker_pid);

		if (record.relid == survey->start.culprit)
			syncpool_record_fail(&record, message);
		record.last_error = message;
		record.worker_pid = 0;
		changed = true;
	}
	if (survey->start.end_backoff && record.next_attempt_at != 0)
	{
		record.next_attempt_at = GetCurrentTimestamp();
		changed = true;
	}

	if (changed)
		syncpool_record_put(&record);
	add_item(survey, &record);
}

static void
survey_record(SyncpoolRecord *record, void *arg)
{
	Survey *survey = arg;

	if ((record->state == SYNCPOOL_SYNCED && !record->needs_analyze) ||
		list_member_oid(survey->start.assigned, record->relid))
		return;

	if (record->state == SYNCPOOL_SYNCED)
		add_item(survey, record);
	else if (!is_unsynced(syncpool_rel_state(survey->subid, record->relid)))
		survey->outdated = lappend_oid(survey->outdated, record->relid);
}

static void
survey_tables(Survey *survey)
{
	syncpool_xact_begin();
	syncpool_subscription_lock();
	syncpool_subscription_check();
	syncpool_member_set_workers(syncpool_workers_record_get(survey->subid));

	foreach_ptr(const SubscriptionRelState, table, GetSubscriptionRelations(survey->subid, true))
	{
		if (is_unsynced(table->state) && !list_member_oid(survey->start.assigned, table->relid))
			survey_table(survey, table);
	}

	syncpool_records_visit(survey->subid, survey_record, survey);
	foreach_oid(relid, survey->outdated)
		syncpool_records_delete(survey->subid, relid);
	syncpool_xact_commit();
}

/* An enabled subscription leaves this to each table's next attempt. */
static void
undo_splits(Survey *survey)
{
	List *relids;

	syncpool_xact_begin();
	MemoryContextSwitchTo(survey->context);
	relids = syncpool_legacy_tables(survey->subid);
	syncpool_xact_commit();

	foreach_oid(relid, relids)
	{
		if (list_member_oid(survey->start.assigned, relid))
			continue;
		syncpool_xact_begin();
		syncpool_legacy_undo(survey->subid, relid, LOG);
		syncpool_xact_commit();
	}
}

/* Core has taken these tables over while the library was not loaded. */
static void
drop_unneeded_stages(const Survey *survey)
{
	syncpool_xact_begin();
	syncpool_subscription_lock();
	foreach_oid(relid, syncpool_staged_tables(survey->subid))
	{
		if (!list_member_oid(survey->start.assigned, relid) &&
			syncpool_rel_state(survey->subid, relid) != SUBREL_STATE_DATASYNC)
			syncpool_stage_discard(survey->subid, relid);
	}
	syncpool_xact_commit();
}

static void
drop_unneeded_slots(Survey *survey)
{
	List *unused = NIL;
	List *unneeded = NIL;

	syncpool_xact_begin();
	syncpool_subscription_lock();
	MemoryContextSwitchTo(survey->context);
	foreach_ptr(SyncpoolSlotRecord, slot, syncpool_slot_records(survey->subid))
	{
		int key = syncpool_slot_key(survey->subid, NameStr(slot->slot_name));

		if (key >= 0 && bms_is_member(key, survey->start.keys))
			continue;
		unused = lappend(unused, slot);
		if (XLogRecPtrIsInvalid(syncpool_slot_needed_from(survey->subid, NameStr(slot->slot_name))))
			unneeded = lappend(unneeded, slot);
	}
	syncpool_xact_commit();

	foreach_ptr(SyncpoolSlotRecord, slot, unused)
		syncpool_session_spare_origin(NameStr(slot->origin_name));
	foreach_ptr(SyncpoolSlotRecord, slot, unneeded)
		syncpool_session_drop_slot(NameStr(slot->slot_name), NameStr(slot->origin_name));
}

static bool
has_new_tables(Oid subid)
{
	bool found = false;

	syncpool_xact_begin();
	syncpool_subscription_lock();
	foreach_ptr(const SubscriptionRelState, table, GetSubscriptionRelations(subid, true))
	{
		SyncpoolRecord record;

		found = found ||
				(is_unsynced(table->state) && !syncpool_record_get(subid, table->relid, &record));
	}
	syncpool_xact_commit();
	syncpool_subscription_check();
	return found;
}

/* Exits, with everything left as it is, unless the extension has the library's version. */
static void
check_catalog(void)
{
	bool current;

	syncpool_xact_begin();
	current = syncpool_catalog_is_current();
	syncpool_xact_commit();
	if (current)
		return;

	/* ALTER EXTENSION UPDATE asks for another survey. */
	syncpool_catalog_report_outdated(WARNING);
	syncpool_member_abandon();
}

/* Before we take anything over from core, which would then have to be undone. */
static void
check_publisher(Oid subid)
{
	char *name = pstrdup(MySubscription->name);
	int version;

	if (!has_new_tables(subid) || !MySubscription->enabled)
		return;
	version = syncpool_session_conn()->version;
	if (version >= SYNCPOOL_OLDEST_PUBLISHER)
		return;

	syncpool_xact_begin();
	syncpool_hand_to_core(subid);
	syncpool_xact_commit();

	ereport(LOG, errmsg("subscription \"%s\" is left to core's table synchronization", name),
			errdetail("Its publisher runs PostgreSQL %d, and the pool needs %d or later.",
					  version / 10000, SYNCPOOL_OLDEST_PUBLISHER / 10000),
			errhint("Call syncpool.set_enabled() once the publisher has been upgraded."));
	syncpool_member_abandon();
}

/* Asks the publisher about the unsized tables from this one on.  Returns NULL if there are none. */
static Round *
begin_round(const Survey *survey, int first)
{
	int all = list_length(survey->unsized);
	int count = Min(Min(Max((all + 1) / 2, FEWEST_PER_ROUND), MOST_PER_ROUND), all - first);
	MemoryContext caller = CurrentMemoryContext;
	MemoryContext context;
	Round *round;

	if (count == 0)
		return NULL;
	context = AllocSetContextCreate(survey->context, "syncpool survey", ALLOCSET_DEFAULT_SIZES);
	round = MemoryContextAllocZero(context,
								   offsetof(Round, sources) + count * sizeof(SyncpoolSource));
	round->context = context;
	round->first = first;
	round->count = count;

	syncpool_xact_begin();
	MemoryContextSwitchTo(context);
	for (int i = 0; i < count; i++)
	{
		Oid relid = ((SyncpoolItem *) list_nth(survey->unsized, first + i))->relid;
		SyncpoolSource *source = &round->sources[i];

		source->relname = get_rel_name(relid);
		source->nspname = get_namespace_name(get_rel_namespace(relid));
		if (source->relname && source->nspname)
			round->named = lappend(round->named, source);
	}
	syncpool_xact_commit();

	MemoryContextSwitchTo(context);
	syncpool_sources_ask_sizes(syncpool_session_conn(), round->named);
	MemoryContextSwitchTo(caller);
	return round;
}

static void
record_sizes(const Survey *survey, const Round *round)
{
	syncpool_xact_begin();
	syncpool_subscription_lock();
	for (int i = 0; i < round->count; i++)
	{
		SyncpoolItem *item = list_nth(survey->unsized, round->first + i);
		SyncpoolRecord record;

		if (!is_unsynced(syncpool_rel_state(survey->subid, item->relid)))
			continue;
		(void) syncpool_record_get(survey->subid, item->relid, &record);
		record.source_bytes = round->sources[i].bytes;
		record.source_relations = Max(round->sources[i].relations,
									  list_length(syncpool_table_tree(record.relid, NoLock)));
		syncpool_record_put(&record);
		syncpool_item_update(item, &record);
	}
	syncpool_xact_commit();
}

/* The publisher works on one round while we record the one before. */
static void
size_tables(const Survey *survey)
{
	/* Which keys the workers need is not known before the queue, unless all tables are new. */
	bool head_start = syncpool_sub_allowed_workers(syncpool_me->sub) > 0 &&
					  list_length(survey->unsized) >= WORTH_A_HEAD_START &&
					  list_length(survey->unsized) == list_length(survey->items);
	Round *round;

	if (head_start)
		syncpool_member_expect_work();
	round = begin_round(survey, 0);
	if (head_start)
		syncpool_session_connect_ahead();

	for (Round *next; round; round = next)
	{
		MemoryContextSwitchTo(round->context);
		syncpool_sources_take_sizes(syncpool_session.conn, round->named);
		MemoryContextSwitchTo(survey->context);
		next = begin_round(survey, round->first + round->count);
		record_sizes(survey, round);
		MemoryContextDelete(round->context);
	}
}

static void
post_queue(Survey *survey)
{
	SyncpoolItem *items = palloc(list_length(survey->items) * sizeof(SyncpoolItem));
	int tables = 0;

	foreach_ptr(SyncpoolItem, item, survey->items)
	{
		items[foreach_current_index(item)] = *item;
		tables += item->need == SYNCPOOL_NEED_SYNC;
	}

	if (syncpool_member_post_queue(items, list_length(survey->items),
								   syncpool_session.conn && syncpool_session.conn->standby))
		ereport(LOG, errmsg("pool sync of subscription \"%s\" has started: %d tables",
							MySubscription->name, tables));
}

void
syncpool_survey_run(void)
{
	Survey survey = {.context = CurrentMemoryContext, .subid = syncpool_session.subid};

	syncpool_session_report(SYNCPOOL_PHASE_STARTING, InvalidOid,
							"surveying the subscription's tables");
	check_catalog();
	check_publisher(survey.subid);
	syncpool_member_begin_survey(&survey.start);
	survey_tables(&survey);
	SYNCPOOL_STOP_POINT("during-survey", NULL);

	if (!MySubscription->enabled)
	{
		undo_splits(&survey);
		survey.items = survey.unsized = NIL;
	}
	drop_unneeded_stages(&survey);
	drop_unneeded_slots(&survey);
	size_tables(&survey);
	SYNCPOOL_STOP_POINT("before-queue", NULL);
	post_queue(&survey);
}
