/*
 * slot.c
 *	  The life of a worker's replication slot.
 *
 * The slot is a copy of the subscription's own, which proves that this exists
 * and spares us the wait for open transactions.  Where in the WAL it stands
 * does not matter as long as it is not ahead: each table has its own position.
 */
#include "postgres.h"

#include "utils/timestamp.h"

#include "base/stop_point.h"
#include "base/xact.h"
#include "catalog/records.h"
#include "compat.h"
#include "pool/origins.h"
#include "publisher/old_minors.h"
#include "publisher/quote.h"
#include "publisher/slot.h"
#include "session/session.h"

/*
 * Advancing the slot, and starting its stream again, each decode the WAL from
 * restart_lsn.  Keep that to a small share of our time.
 */
#define ADVANCE_INTERVAL_MS 3000
#define ADVANCE_COST_FACTOR 20

static SyncpoolSession *const session = &syncpool_session;

/* Creates our slot as a copy of the subscription's. */
static void
clone_main_slot(const char *model, SyncpoolSlotState state)
{
	if (!state.usable)
		ereport(
			ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			errmsg(
				"replication slot \"%s\" of subscription \"%s\" is missing or not usable on the publisher",
				model, MySubscription->name),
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

/* Connects, learns who the publisher is, and makes sure that we have a usable slot. */
static void
prepare_slot(void)
{
	const char *name = NameStr(session->slot_name);
	SyncpoolConn *conn = syncpool_session_conn();
	SyncpoolStream *stream = syncpool_session_fresh_stream();
	const char *model = MySubscription->slotname ? MySubscription->slotname : "";
	SyncpoolSlotState model_state;
	SyncpoolSlotState slot;
	bool failover = syncpool_sub_failover(MySubscription) &&
					syncpool_conn_has(conn, SYNCPOOL_FAILOVER_SLOTS);

	session->publisher_id = stream->system_id;
	session->timeline = stream->timeline;

	/* An earlier worker with our key may have left one, whole or not. */
	slot = syncpool_slot_take_over(conn, name, syncpool_session_stream_pid(), model, &model_state);
	if (slot.exists && !slot.usable)
		syncpool_slot_drop(conn, name, syncpool_session_stream_pid());
	if (!slot.usable)
	{
		clone_main_slot(model, model_state);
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
	uint32 change_count = syncpool_member_change_count();
	const char *name = NameStr(session->slot_name);

	syncpool_session_open_origin();

	/* Better to find it gone now than after the copy. */
	if (session->suspects && !syncpool_slot_inspect(session->conn, name).usable)
		syncpool_session_reset();

	if (session->suspects == NULL)
	{
		MemoryContext caller;

		prepare_slot();
		caller = MemoryContextSwitchTo(session->context);
		session->wal.conn = session->conn;
		session->suspects = syncpool_suspects_create(&session->wal, MySubscription->publications,
													 syncpool_member_as_created() ?
														 MySubscription->slotname :
														 NULL);
		MemoryContextSwitchTo(caller);
		if (session->next_advance == 0)
			session->next_advance = syncpool_after(ADVANCE_INTERVAL_MS);
	}
	else if (session->change_count != change_count)
		syncpool_suspects_widen(session->suspects);
	session->change_count = change_count;
	syncpool_slot_keep(session->conn, name);
}

/* The least position from which a table needs our slot; invalid if none does. */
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

	/* If a copied table still needs our slot, export the snapshot from a temporary one. */
	syncpool_session_close_stream();
	if (!needed)
	{
		syncpool_catalog_flush();
		syncpool_slot_drop(session->conn, name, 0);
	}

	stream = syncpool_session_fresh_stream();
	syncpool_member_report_wait(
		"a new replication slot on a standby, which needs its primary's open transactions to end and then pg_log_standby_snapshot() or some activity there");
	result = syncpool_stream_command(
		stream,
		psprintf("CREATE_REPLICATION_SLOT \"%s%s\" %s LOGICAL pgoutput EXPORT_SNAPSHOT", name,
				 needed ? "_t" : "", needed ? "TEMPORARY" : ""),
		"could not create a replication slot", "1 tltT");
	syncpool_member_report_wait(NULL);

	syncpool_slot_keep(session->conn, name);
	session->suspects->position = syncpool_result_lsn(result, 0, 1);
	return pstrdup(PQgetvalue(result, 0, 2));
}

/* Moves the slot on by replacing it, for a publisher on which it must not be advanced. */
static void
renew_slot(void)
{
	/* Each jump brings new suspects, and a table may be waiting for the last ones. */
	syncpool_suspects_prune(session->suspects);
	if (session->suspects->xids.count > 0)
		return;

	syncpool_slot_drop(session->conn, NameStr(session->slot_name), 0);
	SYNCPOOL_STOP_POINT("during-slot-renewal", NULL);
	prepare_slot();
	syncpool_suspects_jump(session->suspects);
}

/* "start" is when we began to spend time on this. */
static void
advance_slot(TimestampTz start)
{
	XLogRecPtr needed;

	syncpool_session_close_stream();
	needed = slot_needed_from();
	if (SYNCPOOL_GUARD("flush-before-slot"))
		syncpool_catalog_flush();
	if (syncpool_may_advance_slots(session->conn))
		syncpool_slot_advance(session->conn, NameStr(session->slot_name),
							  XLogRecPtrIsInvalid(needed) ?
								  session->suspects->position :
								  Min(needed, session->suspects->position));
	else if (XLogRecPtrIsInvalid(needed))
		renew_slot();
	SYNCPOOL_STOP_POINT("after-slot-advance", NULL);

	session->next_advance =
		syncpool_after(Max(ADVANCE_INTERVAL_MS, ADVANCE_COST_FACTOR * syncpool_since(start)));
}

void
syncpool_session_advance_now(void)
{
	if (SYNCPOOL_GUARD("slot-advance"))
		advance_slot(GetCurrentTimestamp());
}

void
syncpool_session_advance(void)
{
	TimestampTz start = GetCurrentTimestamp();

	if (session->next_advance == 0 || start < session->next_advance ||
		!SYNCPOOL_GUARD("slot-advance"))
		return;

	/* Origins may have come free, which would allow more workers. */
	syncpool_xact_begin();
	(void) syncpool_origins_are_short();
	syncpool_xact_commit();

	if (session->suspects == NULL)
		syncpool_session_open_slot();

	syncpool_session_skip_stream();
	advance_slot(start);
}

void
syncpool_session_drop_slot(const char *slot_name, const char *origin_name)
{
	/* A crash must not bring back a table that needs the slot. */
	if (SYNCPOOL_GUARD("flush-before-slot"))
		syncpool_catalog_flush();
	SYNCPOOL_STOP_POINT("before-slot-drop", NULL);
	syncpool_slot_drop(syncpool_session_conn(), slot_name, syncpool_session_stream_pid());
	SYNCPOOL_STOP_POINT("after-slot-drop", NULL);

	syncpool_xact_begin();
	syncpool_subscription_lock();
	replorigin_drop_by_name(origin_name, true, false);
	syncpool_slot_record_delete(session->subid, slot_name);
	syncpool_xact_commit();
}

void
syncpool_session_spare_origin(const char *origin_name)
{
	syncpool_xact_begin();
	syncpool_subscription_lock();
	if (syncpool_origins_are_short())
		replorigin_drop_by_name(origin_name, true, false);
	syncpool_xact_commit();
}

void
syncpool_session_release(void)
{
	const char *name = NameStr(session->slot_name);
	uint32 change_count = syncpool_member_change_count();

	bool recorded = false;

	/* A survey leaves the slot of our key to us, whether we have used it or not. */
	syncpool_xact_begin();
	syncpool_subscription_lock();
	foreach_ptr(SyncpoolSlotRecord, slot, syncpool_slot_records(session->subid))
		recorded |= strcmp(NameStr(slot->slot_name), name) == 0;
	syncpool_xact_commit();

	if (!recorded)
		return;

	syncpool_session_close_origin();
	syncpool_session_spare_origin(name);
	if (!XLogRecPtrIsInvalid(slot_needed_from()))
	{
		syncpool_member_keep_slot(change_count);
		return;
	}

	syncpool_session_close_stream();
	syncpool_session_drop_slot(name, name);
	syncpool_member_report_slot(false);
	session->next_advance = 0;
	syncpool_session_reset();
}
