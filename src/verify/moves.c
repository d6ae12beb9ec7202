/*
 * moves.c
 *	  The changes of keys that a table under repair has not received.
 *
 * A repair pairs the rows of both sides by their keys, and a row that has no
 * partner loses the columns that only the subscriber has.  But between the apply
 * worker's last position and the repair's snapshot, the publisher may have given
 * a row another key, or its key to another row.  Only the stream tells, so
 * syncpool.repair() leaves a slot at that position, and we follow the keys.
 */
#include "postgres.h"

#include "libpq/pqformat.h"
#include "storage/lmgr.h"
#include "utils/memutils.h"

#include "base/system.h"
#include "publisher/slot.h"
#include "session/session.h"
#include "verify/moves.h"

#define WAIT_MS 1000

/* The sub-ID, in a lock on the subscription, that stands for the use of a backlog's slot. */
#define BACKLOG_LOCK 1

typedef struct Follower
{
	const SyncpoolCompared *table;
	SyncpoolCodec *codecs;
	int *places; /* of the layout's columns in the stream's rows, or -1 */
	HTAB *moves;
} Follower;

static void
find_places(const LogicalRepRelation *relation, void *arg)
{
	Follower *follower = arg;
	const SyncpoolLayout *layout = follower->table->layout;

	for (int i = 0; relation->remoteid == follower->table->source.oid && i < layout->ncolumns; i++)
	{
		int place = relation->natts - 1;

		while (place >= 0 &&
			   strcmp(relation->attnames[place], NameStr(layout->columns[i].name)) != 0)
			place--;
		follower->places[i] = place;
	}
}

/*
 * Hashes the key that the row would have here.  Values that an update has left
 * unchanged come from the old row.  Returns false if the row lacks a part of it.
 */
static bool
hash_key(Follower *follower, const LogicalRepTupleData *row, const LogicalRepTupleData *old,
		 uint64 *key)
{
	const SyncpoolLayout *layout = follower->table->layout;
	uint64 combined = 0;

	for (int i = 0; i < layout->ncolumns; i++)
	{
		const LogicalRepTupleData *from = row;
		int place = follower->places[i];
		Datum value;

		if (!layout->columns[i].in_key)
			continue;
		if (place >= 0 && row->colstatus[place] == LOGICALREP_COLUMN_UNCHANGED)
			from = old;
		if (place < 0 || from->colstatus[place] != LOGICALREP_COLUMN_TEXT ||
			!syncpool_text_try_receive(&follower->codecs[i], from->colvalues[place].data, &value))
			return false;
		combined ^= syncpool_hash_value(&follower->codecs[i], value, false);
	}
	*key = syncpool_hash_finish(combined);
	return true;
}

/* Notes that the row with this key has left it, and returns the key that it has here. */
static uint64
vacate_key(HTAB *moves, uint64 key)
{
	bool found;
	SyncpoolMove *move = hash_search(moves, &key, HASH_ENTER, &found);
	uint64 former = found ? move->former : key;

	move->former = ~key;
	return former;
}

/* An insert needs nothing: either its key has been vacated, or it meets a stray local row. */
static void
follow_change(Follower *follower, StringInfo message)
{
	int type = pq_getmsgbyte(message);
	StringInfoData peek = *message;
	LogicalRepTupleData old;
	LogicalRepTupleData new;
	bool has_old = true;
	uint64 from;
	uint64 to;

	if ((type != LOGICAL_REP_MSG_UPDATE && type != LOGICAL_REP_MSG_DELETE) ||
		pq_getmsgint(&peek, 4) != follower->table->source.oid)
		return;
	if (type == LOGICAL_REP_MSG_UPDATE)
		(void) logicalrep_read_update(message, &has_old, &old, &new);
	else
		(void) logicalrep_read_delete(message, &old);
	if (!has_old || !hash_key(follower, &old, &old, &from))
		return;

	if (type == LOGICAL_REP_MSG_DELETE)
		(void) vacate_key(follower->moves, from);
	else if (hash_key(follower, &new, &old, &to) && to != from)
	{
		uint64 former = vacate_key(follower->moves, from);

		((SyncpoolMove *) hash_search(follower->moves, &to, HASH_ENTER, NULL))->former = former;
	}
}

/* Opens the stream.  *target is a position that it can reach, past all that the snapshot sees. */
static SyncpoolStream *
open_backlog(const SyncpoolCompared *table, const SyncpoolBacklogRecord *record, XLogRecPtr *target)
{
	const char *slot_name = NameStr(record->slot_name);
	SyncpoolConn *conn = syncpool_session.conn;

	/* The session's own connection must stay in its transaction. */
	SyncpoolWal wal = {syncpool_conn_open(conn->address, SYNCPOOL_VERIFY_APPLICATION, false),
					   conn->standby};

	syncpool_wal_flush_all(&wal);
	*target = syncpool_wal_position(&wal);
	syncpool_conn_close(wal.conn);

	syncpool_slot_vacate(conn, slot_name, 0);
	if (!syncpool_slot_inspect(conn, slot_name).usable)
		ereport(
			ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			errmsg(
				"replication slot \"%s\", which has the pending changes of table \"%s\", is lost",
				slot_name, table->source.relname),
			errhint("Call syncpool.repair() again. Rows whose keys have changed meanwhile will get"
					" defaults in the columns that only the subscriber has."));
	return syncpool_session_text_stream(slot_name, record->position);
}

HTAB *
syncpool_moves_read(const SyncpoolCompared *table, const SyncpoolBacklog *backlog)
{
	MemoryContext caller = CurrentMemoryContext;
	MemoryContext context = AllocSetContextCreate(caller, "syncpool message",
												  ALLOCSET_DEFAULT_SIZES);
	Follower follower = {table, syncpool_codecs_create(table->layout),
						 palloc(table->layout->ncolumns * sizeof(int)),
						 syncpool_hash_table("syncpool moves", sizeof(uint64),
											 sizeof(SyncpoolMove))};
	SyncpoolSnapshot *snapshot = backlog->snapshot ? syncpool_snapshot_parse(backlog->snapshot) :
													 NULL;
	SyncpoolStream *stream;
	XLogRecPtr target;

	/* The tables of one call share a slot, which serves one stream at a time. */
	LockSharedObject(SubscriptionRelationId, syncpool_session.subid, BACKLOG_LOCK, ExclusiveLock);
	stream = open_backlog(table, backlog->record, &target);
	target = Min(target, backlog->end);
	stream->on_relation = find_places;
	stream->on_relation_arg = &follower;

	PG_TRY();
	{
		MemoryContextSwitchTo(context);
		while (!syncpool_stream_reached(stream, target))
		{
			StringInfo message = syncpool_stream_next(stream, target, WAIT_MS);

			/* Catch-up brings the others. */
			if (message &&
				(snapshot == NULL || syncpool_snapshot_sees(snapshot, stream->transaction.xid)))
				follow_change(&follower, message);
			MemoryContextReset(context);
		}
	}
	PG_FINALLY();
	{
		MemoryContextSwitchTo(caller);
		syncpool_session_close_stream();
	}
	PG_END_TRY();

	UnlockSharedObject(SubscriptionRelationId, syncpool_session.subid, BACKLOG_LOCK, ExclusiveLock);
	MemoryContextDelete(context);
	return follower.moves;
}
