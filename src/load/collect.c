/*
 * collect.c
 *	  Reading from the stream which rows of a staged table have changed.
 *
 * Reading a stretch of the stream again leaves the keys as they were.  So we may
 * commit in the middle of the publisher's transaction.
 */
#include "postgres.h"

#include "libpq/pqformat.h"
#include "utils/memutils.h"

#include "base/stop_point.h"
#include "base/xact.h"
#include "load/changed.h"
#include "session/session.h"

#define CHANGES_PER_COMMIT 10000
#define COMMIT_INTERVAL_MS 1000

/* An update of a key counts as this many, since its versions cannot be pruned before the commit. */
#define UPDATE_WEIGHT 20

typedef struct Collector
{
	const SyncpoolCollection *given;
	SyncpoolKey *key;
	const LogicalRepBeginData *transaction;
	int places[INDEX_MAX_KEYS]; /* of the key's columns in the source's rows */
	const char *trouble;
	int changes;
} Collector;

static bool
is_partition(const Collector *collector, Oid oid)
{
	List *partitions = collector->given->partitions;
	ListCell cell = {.oid_value = oid};

	return partitions != NIL &&
		   bsearch(&cell, partitions->elements, list_length(partitions), sizeof(ListCell),
				   (int (*)(const void *, const void *)) list_oid_cmp) != NULL;
}

/*
 * A change comes under the name of the published table, but its old key follows
 * the replica identity of the partition, which the stream describes as well.
 */
static void
check_relation(const LogicalRepRelation *relation, void *arg)
{
	Collector *collector = arg;
	bool is_source = relation->remoteid == collector->given->source_oid;

	if (!is_source && !is_partition(collector, relation->remoteid))
		return;

	for (int k = 0; k < collector->key->ncolumns; k++)
	{
		int place = relation->natts - 1;

		while (place >= 0 &&
			   strcmp(relation->attnames[place], collector->key->columns[k].name) != 0)
			place--;
		if (place < 0 ||
			(!bms_is_member(place, relation->attkeys) && SYNCPOOL_GUARD("key-identity")))
			collector->trouble = "its key or replica identity was changed on the publisher";
		if (is_source)
			collector->places[k] = place;
	}
}

/* A value out of line that an update has left unchanged is in the old row only. */
static void
add_key(Collector *collector, const LogicalRepTupleData *row, const LogicalRepTupleData *old,
		bool had_row, bool has_row)
{
	SyncpoolKeyChange change = {collector->transaction->final_lsn, collector->transaction->xid,
								had_row, has_row};
	char *texts[INDEX_MAX_KEYS];

	for (int k = 0; k < collector->key->ncolumns; k++)
	{
		int place = collector->places[k];
		const LogicalRepTupleData *from = row;

		if (old && row->colstatus[place] == LOGICALREP_COLUMN_UNCHANGED)
			from = old;
		if (from->colstatus[place] != LOGICALREP_COLUMN_TEXT)
		{
			collector->trouble = "the stream has brought a change without its key";
			return;
		}
		texts[k] = from->colvalues[place].data;
	}
	collector->changes += syncpool_changed_add(collector->given->changed, texts, change) ?
							  UPDATE_WEIGHT :
							  1;
}

static bool
is_wanted(const Collector *collector)
{
	const SyncpoolCollection *given = collector->given;
	const LogicalRepBeginData *transaction = collector->transaction;

	return !syncpool_sight_has(&given->first, transaction->final_lsn, transaction->xid) &&
		   (given->present == NULL ||
			syncpool_sight_has(given->present, transaction->final_lsn, transaction->xid));
}

/* Does an update that comes with the old row leave the key as it is? */
static bool
keeps_key(const Collector *collector, const LogicalRepTupleData *old,
		  const LogicalRepTupleData *new)
{
	for (int k = 0; k < collector->key->ncolumns; k++)
	{
		int place = collector->places[k];

		if (new->colstatus[place] != LOGICALREP_COLUMN_UNCHANGED &&
			(new->colstatus[place] != LOGICALREP_COLUMN_TEXT ||
			 old->colstatus[place] != LOGICALREP_COLUMN_TEXT ||
			 strcmp(old->colvalues[place].data, new->colvalues[place].data) != 0))
			return false;
	}
	return true;
}

static void
handle_message(Collector *collector, StringInfo message)
{
	int type = pq_getmsgbyte(message);
	StringInfoData peek = *message;
	LogicalRepTupleData old;
	LogicalRepTupleData new;
	bool has_old = type == LOGICAL_REP_MSG_DELETE;
	bool same_key;

	/* A TRUNCATE gives the table a new file, which its fingerprint shows. */
	if (type != LOGICAL_REP_MSG_INSERT && type != LOGICAL_REP_MSG_UPDATE &&
		type != LOGICAL_REP_MSG_DELETE)
		return;
	if (pq_getmsgint(&peek, 4) != collector->given->source_oid || !is_wanted(collector))
		return;

	if (type == LOGICAL_REP_MSG_INSERT)
		(void) logicalrep_read_insert(message, &new);
	else if (type == LOGICAL_REP_MSG_UPDATE)
		(void) logicalrep_read_update(message, &has_old, &old, &new);
	else
		(void) logicalrep_read_delete(message, &old);

	same_key = type == LOGICAL_REP_MSG_UPDATE && (!has_old || keeps_key(collector, &old, &new));
	if (has_old && !same_key && SYNCPOOL_GUARD("old-keys"))
		add_key(collector, &old, NULL, true, false);
	if (type != LOGICAL_REP_MSG_DELETE && SYNCPOOL_GUARD("new-keys"))
		add_key(collector, &new, has_old ? &old : NULL, same_key, true);
}

const char *
syncpool_changed_collect(const SyncpoolCollection *collection, XLogRecPtr from, XLogRecPtr target)
{
	Collector collector = {.given = collection, .key = &collection->changed->key};
	MemoryContext context = AllocSetContextCreate(CurrentMemoryContext, "syncpool message",
												  ALLOCSET_DEFAULT_SIZES);
	SyncpoolStream *stream = syncpool_session_key_stream(from);

	collector.transaction = &stream->transaction;
	stream->on_relation = check_relation;
	stream->on_relation_arg = &collector;
	syncpool_stream_watch(stream, syncpool_session.conn);
	while (!syncpool_stream_reached(stream, target) && collector.trouble == NULL)
	{
		TimestampTz deadline = syncpool_after(COMMIT_INTERVAL_MS);

		syncpool_xact_begin();
		MemoryContextSwitchTo(context);
		for (collector.changes = 0; collector.changes < CHANGES_PER_COMMIT && !collector.trouble;)
		{
			StringInfo message = syncpool_stream_next(stream, target, syncpool_until(deadline));

			if (message == NULL || collector.trouble)
				break;
			syncpool_session_saw(message);
			handle_message(&collector, message);
			MemoryContextReset(context);
		}
		if (collector.trouble == NULL)
			collection->reached(stream->position, collection->arg);
		SYNCPOOL_STOP_POINT("before-keys-commit", NULL);
		syncpool_xact_commit();
	}
	MemoryContextDelete(context);

	if (collector.trouble == NULL)
		syncpool_session_rest();
	syncpool_session_close_stream();
	return collector.trouble;
}
