/*
 * session.c
 *	  What a worker keeps from one table to the next: its connections, its
 *	  replication slot and its origin.
 *
 * The slot is a copy of the subscription's own, which proves that this exists
 * and spares us the wait for open transactions.  Where in the WAL it stands
 * does not matter as long as it is not ahead: each table has its own position.
 *
 * The origin only tags our writes.  Its position is there to be looked at, and
 * is never read back.
 */
#include "postgres.h"

#include "access/xact.h"
#include "pgstat.h"
#include "storage/ipc.h"
#include "utils/memutils.h"
#include "utils/timestamp.h"

#include "base/stop_point.h"
#include "base/xact.h"
#include "catalog/records.h"
#include "compat.h"
#include "publisher/quote.h"
#include "publisher/slot.h"
#include "session/session.h"

/*
 * Advancing the slot, and starting its stream again, each decode the WAL from
 * restart_lsn.  Keep that to a small share of our time.
 */
#define ADVANCE_INTERVAL_MS 3000
#define ADVANCE_COST_FACTOR 20

/* An idle worker looks for an assignment this often while it reads the stream. */
#define ADVANCE_SLICE_MS 200

SyncpoolSession syncpool_session;

static SyncpoolSession *const session = &syncpool_session;

static void
close_origin(void)
{
	if (session->has_origin)
		replorigin_session_reset();
	session->has_origin = false;
	replorigin_session_origin = InvalidRepOriginId;
	replorigin_session_origin_lsn = InvalidXLogRecPtr;
	replorigin_session_origin_timestamp = 0;
}

/* Our successor may want all this as soon as the worker slot is free. */
static void
session_exit(int code, Datum arg)
{
	LWLockReleaseAll();
	LockReleaseAll(DEFAULT_LOCKMETHOD, true);
	close_origin();
	syncpool_session_reset();
}

/* Before the database is opened, so that its exit callback runs before ours. */
void
syncpool_session_start(void)
{
	session->subid = syncpool_me->sub->subid;
	session->context = AllocSetContextCreate(TopMemoryContext, "syncpool session",
											 ALLOCSET_DEFAULT_SIZES);
	before_shmem_exit(session_exit, 0);
}

void
syncpool_session_reset(void)
{
	session->conn = NULL;
	session->stream = NULL;
	session->horizon = NULL;
	session->publisher_is_ahead = false;
	MemoryContextReset(session->context);
}

SyncpoolConn *
syncpool_session_conn(void)
{
	if (session->conn == NULL)
	{
		MemoryContext caller = MemoryContextSwitchTo(session->context);

		syncpool_member_report_wait("a connection to the publisher");
		session->conn = syncpool_conn_open(session->address, NameStr(session->slot_name), false);
		syncpool_member_report_wait(NULL);
		MemoryContextSwitchTo(caller);
	}
	return session->conn;
}

void
syncpool_session_record_names(void)
{
	if (!session->has_origin)
		(void) syncpool_slot_record_add(session->subid, NameStr(session->slot_name),
										NameStr(session->slot_name));
}

void
syncpool_session_open_origin(void)
{
	RepOriginId origin;

	if (session->has_origin)
		return;

	syncpool_member_report_slot(true);
	if (SYNCPOOL_GUARD("flush-before-slot"))
		syncpool_catalog_flush();
	SYNCPOOL_STOP_POINT("after-record", NULL);

	syncpool_xact_begin();
	origin = replorigin_by_name(NameStr(session->slot_name), true);
	if (origin == InvalidRepOriginId)
		origin = replorigin_create(NameStr(session->slot_name));
	syncpool_xact_commit();

	/* Its error names the setting if the server is out of origins. */
	syncpool_xact_begin();
	replorigin_session_setup(origin, 0);
	session->has_origin = true;
	syncpool_xact_commit();
	if (SYNCPOOL_GUARD("origin"))
		replorigin_session_origin = origin;
}

void
syncpool_session_close_stream(void)
{
	if (session->stream)
		syncpool_stream_close(session->stream);
	session->stream = NULL;
}

/* Replaces the replication connection with one that has not started a stream. */
static SyncpoolStream *
fresh_stream(void)
{
	MemoryContext caller;

	if (session->stream && NameStr(session->stream->slot_name)[0] == '\0' &&
		syncpool_stream_resume(session->stream))
		return session->stream;

	syncpool_session_close_stream();
	caller = MemoryContextSwitchTo(session->context);
	session->stream = syncpool_stream_connect(session->address, NameStr(session->slot_name));
	MemoryContextSwitchTo(caller);

	if (session->horizon && (session->stream->system_id != session->publisher_id ||
							 session->stream->timeline != session->timeline))
		ereport(ERROR, errcode(ERRCODE_CONNECTION_FAILURE),
				errmsg("the publisher's system identifier or timeline has changed"));
	return session->stream;
}

static int
stream_pid(void)
{
	return session->stream ? PQbackendPID(session->stream->conn->pg) : 0;
}

static void
clone_main_slot(void)
{
	const char *model = MySubscription->slotname;
	SyncpoolSlotState state = {0};

	if (model)
		state = syncpool_slot_inspect(session->conn, model);
	if (!state.usable)
		ereport(
			ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			errmsg(
				"replication slot \"%s\" of subscription \"%s\" is missing or not usable on the publisher",
				model ? model : "", MySubscription->name),
			errhint("No table can be synced before the subscription has its own slot."));
	if (state.two_phase && SYNCPOOL_GUARD("one-phase-slot"))
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg(SYNCPOOL_TWO_PHASE_PROBLEM, model),
				errdetail("A transaction that is prepared during the sync could be lost."),
				errhint(SYNCPOOL_TWO_PHASE_HINT));

	SYNCPOOL_STOP_POINT("before-slot-create", NULL);
	syncpool_slot_clone(session->conn, NameStr(session->slot_name), model);
	SYNCPOOL_STOP_POINT("after-slot-create", NULL);
}

static void
prepare_slot(void)
{
	const char *name = NameStr(session->slot_name);
	SyncpoolConn *conn = syncpool_session_conn();
	SyncpoolStream *stream = fresh_stream();
	SyncpoolSlotState slot = {0};
	bool failover = syncpool_sub_failover(MySubscription) && conn->version >= 170000;

	session->publisher_id = stream->system_id;
	session->timeline = stream->timeline;

	/* An earlier worker with our key may have left one, whole or not. */
	syncpool_slot_vacate(conn, name, stream_pid());
	slot = syncpool_slot_inspect(conn, name);
	if (slot.exists && !slot.usable)
		syncpool_slot_drop(conn, name, stream_pid());
	if (!slot.usable)
	{
		clone_main_slot();
		slot.failover = false;
	}

	if (slot.failover != failover)
		(void) syncpool_stream_command(stream,
									   psprintf("ALTER_REPLICATION_SLOT %s (FAILOVER %s)",
												syncpool_quote_name(name),
												failover ? "true" : "false"),
									   "could not alter the replication slot", NULL);
	syncpool_stream_rest(stream);
}

void
syncpool_session_open_slot(void)
{
	uint32 epoch = syncpool_member_epoch();
	const char *name = NameStr(session->slot_name);

	syncpool_session_open_origin();

	/* Better to find it gone now than after the copy. */
	if (session->horizon && !syncpool_slot_inspect(session->conn, name).usable)
		syncpool_session_reset();

	if (session->horizon == NULL)
	{
		MemoryContext caller;

		prepare_slot();
		caller = MemoryContextSwitchTo(session->context);
		session->horizon = syncpool_horizon_create(session->conn, MySubscription->publications,
												   syncpool_member_as_founded());
		MemoryContextSwitchTo(caller);
		if (session->next_advance == 0)
			session->next_advance = syncpool_after(ADVANCE_INTERVAL_MS);
	}
	else if (session->epoch != epoch)
		syncpool_horizon_widen(session->horizon);
	session->epoch = epoch;
}

static XLogRecPtr
slot_needed_from(void)
{
	XLogRecPtr needed;

	syncpool_xact_begin();
	syncpool_subscription_lock();
	needed = syncpool_slot_needed_from(session->subid, NameStr(session->slot_name));
	syncpool_xact_commit();
	return SYNCPOOL_GUARD("slot-needed") ? needed : InvalidXLogRecPtr;
}

char *
syncpool_session_export_snapshot(void)
{
	const char *name = NameStr(session->slot_name);
	bool needed = !XLogRecPtrIsInvalid(slot_needed_from());
	SyncpoolStream *stream;
	PGresult *result;

	/* Ours serves as well if we cannot replace it, since it is further back. */
	syncpool_session_close_stream();
	if (!needed)
	{
		syncpool_catalog_flush();
		syncpool_slot_drop(session->conn, name, 0);
	}

	stream = fresh_stream();
	stream->conn->patient = true;
	syncpool_member_report_wait(
		"a new replication slot on a standby, which needs its primary's open transactions to end and then pg_log_standby_snapshot() or some activity there");
	result = syncpool_stream_command(
		stream,
		psprintf("CREATE_REPLICATION_SLOT \"%s%s\" %s LOGICAL pgoutput EXPORT_SNAPSHOT", name,
				 needed ? "_t" : "", needed ? "TEMPORARY" : ""),
		"could not create a replication slot", "1 tltT");
	syncpool_member_report_wait(NULL);

	session->horizon->position = syncpool_result_lsn(result, 0, 1);
	return pstrdup(PQgetvalue(result, 0, 2));
}

SyncpoolStream *
syncpool_session_stream(const char *slot_name, XLogRecPtr position)
{
	SyncpoolStream *stream = session->stream;
	SyncpoolSlotState slot;

	if (stream && strcmp(NameStr(stream->slot_name), slot_name) == 0 &&
		stream->position <= position && syncpool_stream_resume(stream))
		return stream;

	stream = fresh_stream();
	syncpool_slot_vacate(session->conn, NameStr(session->slot_name), stream_pid());
	syncpool_stream_start(stream, slot_name, position, MySubscription);

	/*
	 * The publisher would silently have started further on.  Only now that the
	 * slot is ours can nobody move it.
	 */
	slot = syncpool_slot_inspect(session->conn, slot_name);
	if ((slot.active_pid != stream_pid() || slot.confirmed > position) &&
		SYNCPOOL_GUARD("slot-position"))
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("replication slot \"%s\" can no longer stream from %X/%X", slot_name,
					   LSN_FORMAT_ARGS(position)));
	return stream;
}

void
syncpool_session_saw(StringInfo message)
{
	if (message->data[message->cursor] != LOGICAL_REP_MSG_BEGIN ||
		!syncpool_horizon_pass(session->horizon, session->stream->transaction.xid))
		return;

	/* The watch would take the answer to this query for the end of the connection. */
	(void) syncpool_stream_resume(session->stream);
	(void) syncpool_wal_position(session->horizon);
	syncpool_stream_watch(session->stream, session->conn);
}

void
syncpool_session_rest(void)
{
	if (session->stream == NULL || NameStr(session->stream->slot_name)[0] == '\0')
		return;
	session->horizon->position = Max(session->horizon->position, session->stream->position);
	syncpool_stream_rest(session->stream);
}

/*
 * Reads the stream up to the present, for no table.  A new horizon would be
 * cheaper, but would make suspects of transactions that have begun since, and
 * a table that waits for its writers might then wait for ever.
 */
static void
pass_over_stream(void)
{
	XLogRecPtr target = syncpool_wal_position(session->horizon);
	MemoryContext context;
	MemoryContext caller;
	SyncpoolStream *stream;

	if (session->horizon->standby)
		session->horizon->position = target;
	if (session->horizon->position >= target)
		return;

	stream = syncpool_session_stream(NameStr(session->slot_name), session->horizon->position);
	syncpool_stream_watch(stream, session->conn);
	context = AllocSetContextCreate(CurrentMemoryContext, "syncpool message",
									ALLOCSET_DEFAULT_SIZES);
	caller = MemoryContextSwitchTo(context);
	while (!syncpool_stream_reached(stream, target))
	{
		StringInfo message = syncpool_stream_next(stream, target, ADVANCE_SLICE_MS);

		if (message)
			syncpool_session_saw(message);
		else if (syncpool_member_await(0) != SYNCPOOL_TASK_NONE || syncpool_member_is_dismissed())
			break;
		MemoryContextReset(context);
	}
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(context);
	session->horizon->position = Max(session->horizon->position, stream->position);
}

/*
 * On old minor releases, advancing a slot can give up catalog rows that an open
 * transaction will need for its decoding.  A new copy moves on as well.
 */
static void
renew_slot(void)
{
	/* Each jump brings new suspects, and a table may be waiting for the last ones. */
	(void) syncpool_wal_position(session->horizon);
	if (session->horizon->suspects.count > 0)
		return;

	syncpool_slot_drop(session->conn, NameStr(session->slot_name), 0);
	SYNCPOOL_STOP_POINT("during-slot-renewal", NULL);
	prepare_slot();
	syncpool_horizon_jump(session->horizon);
}

void
syncpool_session_advance(void)
{
	TimestampTz start = GetCurrentTimestamp();
	XLogRecPtr needed;

	if (session->next_advance == 0 || start < session->next_advance ||
		!SYNCPOOL_GUARD("slot-advance"))
		return;

	if (session->horizon == NULL)
		syncpool_session_open_slot();

	pass_over_stream();
	syncpool_session_close_stream();

	needed = slot_needed_from();
	if (SYNCPOOL_GUARD("flush-before-slot"))
		syncpool_catalog_flush();
	if (syncpool_has_decoding_fixes(session->conn))
		syncpool_slot_advance(session->conn, NameStr(session->slot_name),
							  XLogRecPtrIsInvalid(needed) ?
								  session->horizon->position :
								  Min(needed, session->horizon->position));
	else if (XLogRecPtrIsInvalid(needed))
		renew_slot();
	SYNCPOOL_STOP_POINT("after-slot-advance", NULL);

	session->next_advance =
		syncpool_after(Max(ADVANCE_INTERVAL_MS, ADVANCE_COST_FACTOR * syncpool_since(start)));
}

void
syncpool_session_drop_slot(const char *slot_name, const char *origin_name)
{
	/* A crash must not bring back a table that needs the slot. */
	if (SYNCPOOL_GUARD("flush-before-slot"))
		syncpool_catalog_flush();
	SYNCPOOL_STOP_POINT("before-slot-drop", NULL);
	syncpool_slot_drop(syncpool_session_conn(), slot_name, stream_pid());
	SYNCPOOL_STOP_POINT("after-slot-drop", NULL);

	syncpool_xact_begin();
	syncpool_subscription_lock();
	replorigin_drop_by_name(origin_name, true, false);
	syncpool_slot_record_delete(session->subid, slot_name);
	syncpool_xact_commit();
}

void
syncpool_session_release(void)
{
	const char *name = NameStr(session->slot_name);
	uint32 epoch = syncpool_member_epoch();

	bool recorded = false;
	ListCell *cell;

	/* A survey leaves the slot of our key to us, whether we have used it or not. */
	syncpool_xact_begin();
	syncpool_subscription_lock();
	foreach(cell, syncpool_slot_records(session->subid))
		recorded |= strcmp(NameStr(((SyncpoolSlotRecord *) lfirst(cell))->slot_name), name) == 0;
	syncpool_xact_commit();

	if (!recorded)
		return;
	if (!XLogRecPtrIsInvalid(slot_needed_from()))
	{
		syncpool_member_keep_slot(epoch);
		return;
	}

	close_origin();
	syncpool_session_close_stream();
	syncpool_session_drop_slot(name, name);
	syncpool_member_report_slot(false);
	session->next_advance = 0;
	syncpool_session_reset();
}

void
syncpool_session_report(SyncpoolPhase phase, Oid relid, const char *activity)
{
	syncpool_member_report(phase, relid);
	pgstat_report_activity(STATE_RUNNING, activity);
}
