/*
 * reader.c
 *	  Reading the stream of a slot, and keeping the suspects up to date with it.
 */
#include "postgres.h"

#include "utils/memutils.h"

#include "base/stop_point.h"
#include "compat.h"
#include "publisher/slot.h"
#include "session/session.h"

/* An idle worker looks for an assignment this often while it reads the stream. */
#define IDLE_SLICE_MS 200

static SyncpoolSession *const session = &syncpool_session;

/*
 * Starts a new stream with the options in "sub".  Raises an error if the slot has passed
 * the position.
 */
static SyncpoolStream *
start_stream(const char *slot_name, XLogRecPtr position, const Subscription *sub)
{
	SyncpoolStream *stream = syncpool_session_fresh_stream();
	SyncpoolSlotState slot;

	syncpool_slot_vacate(session->conn, NameStr(session->slot_name), syncpool_session_stream_pid());
	syncpool_stream_start(stream, slot_name, position, sub);
	session->stream_start = position;

	/*
	 * The publisher would silently have started further on.  Only now that the
	 * slot is ours can nobody move it.
	 */
	slot = syncpool_slot_inspect(session->conn, slot_name);
	if ((slot.active_pid != syncpool_session_stream_pid() || slot.confirmed > position) &&
		SYNCPOOL_GUARD("slot-position"))
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("replication slot \"%s\" can no longer stream from %X/%X", slot_name,
					   LSN_FORMAT_ARGS(position)));
	return stream;
}

SyncpoolStream *
syncpool_session_stream(const char *slot_name, XLogRecPtr position)
{
	SyncpoolStream *stream = session->stream;

	if (stream && strcmp(NameStr(stream->slot_name), slot_name) == 0 &&
		stream->position <= position && syncpool_stream_resume(stream))
		return stream;
	return start_stream(slot_name, position, MySubscription);
}

SyncpoolStream *
syncpool_session_key_stream(XLogRecPtr position)
{
	return syncpool_session_text_stream(NameStr(session->slot_name), position);
}

SyncpoolStream *
syncpool_session_text_stream(const char *slot_name, XLogRecPtr position)
{
	Subscription sub = *MySubscription;

	sub.binary = false;
	if (SYNCPOOL_GUARD("any-origin"))
		syncpool_sub_set_any_origin(&sub);
	return start_stream(slot_name, position, &sub);
}

void
syncpool_session_saw(StringInfo message)
{
	if (message->data[message->cursor] != LOGICAL_REP_MSG_BEGIN ||
		!syncpool_suspects_note(session->suspects, session->stream->transaction.xid))
		return;

	/* The watch would take the answer to this query for the end of the connection. */
	(void) syncpool_stream_resume(session->stream);
	syncpool_suspects_prune(session->suspects);
	syncpool_stream_watch(session->stream, session->conn);
}

/*
 * The next copy's catch-up can begin where the stream has got to, but only if
 * every commit since the last such position has come by and been noted.
 */
static void
follow_stream(void)
{
	SyncpoolSuspects *suspects = session->suspects;

	if (session->stream_start <= suspects->position || !SYNCPOOL_GUARD("unbroken-stream"))
		suspects->position = Max(suspects->position, session->stream->position);
}

void
syncpool_session_rest(void)
{
	if (session->stream == NULL || NameStr(session->stream->slot_name)[0] == '\0')
		return;
	follow_stream();
	syncpool_stream_rest(session->stream);
}

/*
 * Jumping to the present would be cheaper, but would make suspects of
 * transactions that have begun since, and a table that waits for its writers
 * might then wait for ever.
 */
void
syncpool_session_skip_stream(void)
{
	XLogRecPtr target = syncpool_wal_position(&session->wal);
	MemoryContext context;
	MemoryContext caller;
	SyncpoolStream *stream;

	if (session->wal.in_recovery)
		session->suspects->position = target;
	if (session->suspects->position >= target)
		return;

	stream = syncpool_session_stream(NameStr(session->slot_name), session->suspects->position);
	syncpool_stream_watch(stream, session->conn);
	context = AllocSetContextCreate(CurrentMemoryContext, "syncpool message",
									ALLOCSET_DEFAULT_SIZES);
	caller = MemoryContextSwitchTo(context);
	while (!syncpool_stream_reached(stream, target))
	{
		StringInfo message = syncpool_stream_next(stream, target, IDLE_SLICE_MS);

		if (message)
			syncpool_session_saw(message);
		else if (syncpool_member_await(0) != SYNCPOOL_TASK_NONE || syncpool_member_is_dismissed())
			break;
		MemoryContextReset(context);
	}
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(context);
	follow_stream();
	syncpool_session_close_stream();
	syncpool_suspects_prune(session->suspects);
}
