/*
 * stream.c
 *	  The replication connection, and the pgoutput stream on it.
 *
 * We never report a flush position.  A stream that does can be chosen as the
 * publisher's synchronous standby, and would then hold up its commits while we
 * copy, or vouch for changes that we discard.  Slots are advanced in SQL.
 *
 * Transactions come whole and in commit order, whatever the subscription's
 * streaming and two_phase say, so nothing is ever spooled here.
 */
#include "postgres.h"

#include <sys/socket.h>

#include "access/htup_details.h"
#include "libpq/pqformat.h"
#include "replication/walreceiver.h"
#include "utils/builtins.h"
#include "utils/memutils.h"
#include "utils/timeout.h"
#include "utils/timestamp.h"

#include "base/stop_point.h"
#include "compat.h"
#include "publisher/change.h"
#include "publisher/quote.h"
#include "publisher/stream.h"

/* An unread stream holds up the publisher's shutdown for this long at most. */
#define REST_LIMIT_MS 2000

#define STATUS_INTERVAL_MS 1000

/* While we wait, ask this often how far the walsender has got. */
#define PING_INTERVAL_MS 20

/*
 * Waking us for each message of a backlog slows the walsender down.  After this
 * many without a wait we nap instead, and let more pile up.
 */
#define BACKLOG_MESSAGES 32
#define BACKLOG_NAP_MS 1

#define WATCH_INTERVAL_MS 1000

static TimeoutId timer = MAX_TIMEOUTS;
static volatile pgsocket stream_socket = PGINVALID_SOCKET;
static volatile pgsocket watched_socket = PGINVALID_SOCKET;

/*
 * A signal handler, because the worker may be deep in a copy, a trigger or a
 * lock wait.  A publisher that shuts down ends its ordinary sessions first,
 * which makes their sockets readable, and then waits for its streams.
 */
static void
cut_stream(void)
{
	int saved_errno = errno;
	char byte;

	if (stream_socket != PGINVALID_SOCKET &&
		(watched_socket == PGINVALID_SOCKET || recv(watched_socket, &byte, 1, MSG_PEEK) >= 0))
	{
		shutdown(stream_socket, SHUT_RDWR);
		stream_socket = PGINVALID_SOCKET;
	}
	errno = saved_errno;
}

/* Registers the timer on first use. */
static void
stop_timer(void)
{
	if (timer == MAX_TIMEOUTS)
		timer = RegisterTimeout(USER_TIMEOUT, cut_stream);
	disable_timeout(timer, false);
}

void
syncpool_stream_rest(SyncpoolStream *stream)
{
	Assert(!stream->in_transaction);
	stop_timer();
	stream_socket = PQsocket(stream->conn->pg);
	watched_socket = PGINVALID_SOCKET;
	if (SYNCPOOL_GUARD("stream-rest"))
		enable_timeout_after(timer, REST_LIMIT_MS);
}

bool
syncpool_stream_resume(SyncpoolStream *stream)
{
	stop_timer();
	stream->last_heard = GetCurrentTimestamp();
	return stream_socket != PGINVALID_SOCKET;
}

void
syncpool_stream_watch(SyncpoolStream *stream, SyncpoolConn *other)
{
	stop_timer();
	stream_socket = PQsocket(stream->conn->pg);
	watched_socket = PQsocket(other->pg);
	if (SYNCPOOL_GUARD("stream-rest"))
		enable_timeout_every(timer, syncpool_after(WATCH_INTERVAL_MS), WATCH_INTERVAL_MS);
}

static void
release_stream(void *arg)
{
	SyncpoolStream *stream = arg;

	stop_timer();
	stream_socket = PGINVALID_SOCKET;
	PQfreemem(stream->buffer);
}

PGresult *
syncpool_stream_command(SyncpoolStream *stream, const char *command, const char *doing,
						const char *shape)
{
	PGresult *result = syncpool_conn_try(stream->conn, command, shape);

	if (syncpool_result_failed(result))
		syncpool_result_raise(result, doing);
	return result;
}

SyncpoolStream *
syncpool_stream_connect(const SyncpoolAddress *address, const char *application_name)
{
	MemoryContext context = AllocSetContextCreate(CurrentMemoryContext, "syncpool stream",
												  ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(context);
	SyncpoolStream *stream = palloc0(sizeof(SyncpoolStream));
	MemoryContextCallback *cleanup = palloc(sizeof(MemoryContextCallback));
	HASHCTL hash = {.keysize = sizeof(LogicalRepRelId),
					.entrysize = sizeof(SyncpoolStreamRelation),
					.hcxt = context};
	PGresult *identity;

	stream->context = context;
	stream->conn = syncpool_conn_open(address, application_name, true);
	stream->relations = hash_create("syncpool stream relations", 256, &hash,
									HASH_ELEM | HASH_BLOBS | HASH_CONTEXT);

	/* Registered later, so it runs before the socket is closed. */
	*cleanup = (MemoryContextCallback){.func = release_stream, .arg = stream};
	MemoryContextRegisterResetCallback(context, cleanup);

	identity = syncpool_stream_command(stream, "IDENTIFY_SYSTEM",
									   "could not identify the publisher", "1 nilT");
	stream->system_id = (int64) strtou64(PQgetvalue(identity, 0, 0), NULL, 10);
	stream->timeline = (int32) syncpool_result_int(identity, 0, 1);

	MemoryContextSwitchTo(caller);
	return stream;
}

void
syncpool_stream_close(SyncpoolStream *stream)
{
	MemoryContextDelete(stream->context);
}

/* Replication commands know no backslash escapes. */
static void
append_literal(StringInfo command, const char *text)
{
	appendStringInfoChar(command, '\'');
	for (; *text; text++)
	{
		if (*text == '\'')
			appendStringInfoChar(command, '\'');
		appendStringInfoChar(command, *text);
	}
	appendStringInfoChar(command, '\'');
}

void
syncpool_stream_start(SyncpoolStream *stream, const char *slot_name, XLogRecPtr position,
					  const Subscription *sub)
{
	const char *doing = "could not start WAL streaming";
	StringInfoData names;
	StringInfoData command;

	initStringInfo(&names);
	foreach_node(String, publication, sub->publications)
		appendStringInfo(&names, "%s%s", names.len > 0 ? "," : "",
						 syncpool_quote_name(strVal(publication)));

	initStringInfo(&command);
	appendStringInfo(
		&command, "START_REPLICATION SLOT %s LOGICAL %X/%X (proto_version '%d', publication_names ",
		syncpool_quote_name(slot_name), LSN_FORMAT_ARGS(position), LOGICALREP_PROTO_VERSION_NUM);
	append_literal(&command, names.data);
	if (sub->binary && syncpool_conn_has(stream->conn, SYNCPOOL_BINARY_STREAM))
		appendStringInfoString(&command, ", binary 'true'");
	if (syncpool_conn_has(stream->conn, SYNCPOOL_ORIGIN_FILTER))
	{
		appendStringInfoString(&command, ", origin ");
		append_literal(&command, syncpool_sub_origin(sub));
	}
	appendStringInfoChar(&command, ')');

	(void) syncpool_stream_command(stream, command.data, doing, SYNCPOOL_COPY_BOTH);

	namestrcpy(&stream->slot_name, slot_name);
	stream->position = position;
	stream->last_heard = stream->last_reply = GetCurrentTimestamp();
}

/* Sends a standby status update, which may ask for a keepalive in return. */
static void
send_status(SyncpoolStream *stream, bool wants_reply)
{
	StringInfoData reply;

	stream->last_reply = GetCurrentTimestamp();
	initStringInfo(&reply);
	pq_sendbyte(&reply, 'r');
	pq_sendint64(&reply, stream->received);
	pq_sendint64(&reply, SYNCPOOL_GUARD("no-flush-report") ? InvalidXLogRecPtr : stream->received);
	pq_sendint64(&reply, InvalidXLogRecPtr);
	pq_sendint64(&reply, stream->last_reply);
	pq_sendbyte(&reply, wants_reply);

	if (PQputCopyData(stream->conn->pg, reply.data, reply.len) < 0 || PQflush(stream->conn->pg) < 0)
		syncpool_conn_lost(stream->conn);
	pfree(reply.data);
}

void
syncpool_stream_keep_alive(SyncpoolStream *stream)
{
	if (syncpool_since(stream->last_reply) >= STATUS_INTERVAL_MS)
		send_status(stream, false);
}

/* Raises the error with which the walsender has left COPY mode. */
static void
stream_ended(SyncpoolStream *stream)
{
	PGresult *result = syncpool_conn_next(stream->conn, NULL);

	if (syncpool_result_failed(result))
		syncpool_result_raise(result, "could not receive data from WAL stream");
	ereport(ERROR, errcode(ERRCODE_CONNECTION_FAILURE),
			errmsg("the publisher has ended the stream"));
}

/* Takes the next CopyData message into stream->message, if one comes in time. */
static bool
receive(SyncpoolStream *stream, TimestampTz now, TimestampTz deadline)
{
	long interval = PING_INTERVAL_MS;
	int length;

	/* Time that we spent applying is not the publisher's silence. */
	if (stream->message.len > 0)
		stream->last_heard = now;
	stream->message.len = 0;

	while ((length = syncpool_conn_receive(stream->conn, &stream->buffer)) == 0)
	{
		bool backlog = stream->streak >= BACKLOG_MESSAGES;
		long waited;

		stream->streak = 0;
		if (backlog)
		{
			syncpool_sleep(SYNCPOOL_WAIT_STREAM, BACKLOG_NAP_MS);
			continue;
		}
		waited = Min(interval, syncpool_until(deadline));
		if (syncpool_conn_poll(stream->conn, SYNCPOOL_WAIT_STREAM, waited))
		{
			stream->last_heard = GetCurrentTimestamp();
			continue;
		}
		stream->stalled_ms += waited;
		if (wal_receiver_timeout > 0 && syncpool_since(stream->last_heard) >= wal_receiver_timeout)
		{
			if (!syncpool_conn_is_working(stream->conn))
				syncpool_conn_silent(stream->conn);
			stream->last_heard = GetCurrentTimestamp();
		}
		if (syncpool_until(deadline) == 0)
			return false;
		send_status(stream, true);
		interval = Min(interval * 2, STATUS_INTERVAL_MS);
	}
	if (length < 0)
		stream_ended(stream);

	stream->streak = Min(stream->streak + 1, BACKLOG_MESSAGES);
	stream->message = (StringInfoData){.data = stream->buffer, .len = length};
	return true;
}

static void
reject_message(const char *how)
{
	ereport(ERROR, errcode(ERRCODE_PROTOCOL_VIOLATION),
			errmsg("invalid message in the publisher's stream: %s", how));
}

/* Remembers the RELATION message at the cursor. */
static void
note_relation(SyncpoolStream *stream)
{
	StringInfoData body = stream->message;
	LogicalRepRelation *described = logicalrep_read_rel(&stream->message);
	SyncpoolStreamRelation *relation;
	bool found;

	pq_getmsgend(&stream->message);
	if (described->natts > MaxTupleAttributeNumber)
		reject_message("a relation has too many columns");
	if (MemoryContextMemAllocated(stream->context, true) > MaxAllocSize)
		reject_message("too many relations have been described");

	relation = hash_search(stream->relations, &described->remoteid, HASH_ENTER, &found);
	if (found)
	{
		pfree(relation->nspname);
		pfree(relation->relname);
		pfree(relation->description.data);
	}
	relation->nspname = MemoryContextStrdup(stream->context, described->nspname);
	relation->relname = MemoryContextStrdup(stream->context, described->relname);
	relation->natts = described->natts;
	relation->description = body;
	relation->description.data = memcpy(MemoryContextAlloc(stream->context, body.len), body.data,
										body.len);
	relation->resolved_for = 0;
	relation->target = NULL;
	if (stream->on_relation)
		stream->on_relation(described, stream->on_relation_arg);
	stream->described = described->remoteid;
}

SyncpoolStreamRelation *
syncpool_stream_relation(SyncpoolStream *stream, LogicalRepRelId remoteid)
{
	SyncpoolStreamRelation *relation = hash_search(stream->relations, &remoteid, HASH_FIND, NULL);

	if (relation == NULL)
		ereport(ERROR, errcode(ERRCODE_PROTOCOL_VIOLATION),
				errmsg("the publisher sent a change to relation %u without describing it",
					   remoteid));
	return relation;
}

/*
 * Called when the walsender says that it has got no further.  If it keeps saying
 * so and is idle, it has no more WAL, and we wait for a position or a commit that
 * is not going to come.
 */
static void
check_stall(SyncpoolStream *stream)
{
	if (wal_receiver_timeout == 0 || stream->stalled_ms < wal_receiver_timeout)
		return;
	stream->stalled_ms = 0;
	if (!syncpool_conn_is_working(stream->conn))
		ereport(
			ERROR, errcode(ERRCODE_CONNECTION_FAILURE),
			errmsg(
				"the publisher's stream has stopped at %X/%X, short of the position that it reported",
				LSN_FORMAT_ARGS(stream->received)));
}

/* Reads the envelope.  Returns true if a pgoutput message follows it. */
static bool
open_envelope(SyncpoolStream *stream)
{
	StringInfo message = &stream->message;
	int kind = pq_getmsgbyte(message);
	XLogRecPtr sent;

	if (kind != 'w' && kind != 'k')
		reject_message("its envelope is of no known kind");

	sent = pq_getmsgint64(message);
	if (kind == 'w' || sent > stream->received)
		stream->stalled_ms = 0;
	else
		check_stall(stream);
	stream->received = Max(stream->received, sent);
	(void) pq_getmsgint64(message);
	if (kind == 'w')
	{
		(void) pq_getmsgint64(message);
		return true;
	}

	if (!stream->in_transaction)
		stream->position = Max(stream->position, sent);
	if (pq_getmsgbyte(message))
		send_status(stream, false);
	return false;
}

bool
syncpool_stream_reached(const SyncpoolStream *stream, XLogRecPtr target)
{
	return !stream->in_transaction && stream->position >= target;
}

StringInfo
syncpool_stream_next(SyncpoolStream *stream, XLogRecPtr target, long milliseconds)
{
	StringInfo message = &stream->message;
	TimestampTz deadline = DT_NOEND;

	while (!syncpool_stream_reached(stream, target))
	{
		TimestampTz now = GetCurrentTimestamp(); /* once: it shows in profiles */
		StringInfoData peek;
		LogicalRepCommitData commit;
		const SyncpoolStreamRelation *relation;
		int type;

		CHECK_FOR_INTERRUPTS();
		deadline = Min(deadline, TimestampTzPlusMilliseconds(now, milliseconds));
		if (TimestampDifferenceExceeds(stream->last_reply, now, STATUS_INTERVAL_MS))
			send_status(stream, false);

		if (!stream->message_held)
		{
			if (!receive(stream, now, deadline))
				break;
			if (!open_envelope(stream))
				continue;
		}
		stream->message_held = false;

		peek = *message;
		type = pq_getmsgbyte(&peek);

		/* A publisher on 18 can send this although nothing is streamed. */
		if (type == LOGICAL_REP_MSG_STREAM_ABORT)
			continue;
		if (stream->in_transaction == (type == LOGICAL_REP_MSG_BEGIN))
			reject_message(stream->in_transaction ? "a transaction begins inside another" :
													"it is outside any transaction");
		switch (type)
		{
			case LOGICAL_REP_MSG_BEGIN:
				logicalrep_read_begin(&peek, &stream->transaction);
				stream->position = Max(stream->position, stream->transaction.final_lsn);
				stream->message_held = stream->transaction.final_lsn >= target;
				if (stream->message_held)
					return NULL;
				stream->in_transaction = true;
				return message;

			case LOGICAL_REP_MSG_COMMIT:
				logicalrep_read_commit(&peek, &commit);
				if (commit.commit_lsn != stream->transaction.final_lsn)
					reject_message("a commit is not that of the transaction that began");
				stream->position = Max(stream->position, commit.end_lsn);
				stream->in_transaction = false;
				return message;

			case LOGICAL_REP_MSG_INSERT:
			case LOGICAL_REP_MSG_UPDATE:
			case LOGICAL_REP_MSG_DELETE:
				relation = syncpool_stream_relation(stream, pq_getmsgint(&peek, 4));
				stream->row_is_whole = syncpool_change_check(&peek, type, relation->natts);

				/* pgoutput describes the ancestor, and then the partition. */
				stream->partition = stream->described == relation->remoteid ? InvalidOid :
																			  stream->described;
				stream->described = InvalidOid;
				return message;

			case LOGICAL_REP_MSG_TRUNCATE:
				stream->described = InvalidOid;
				return message;

			case LOGICAL_REP_MSG_RELATION:
				*message = peek;
				note_relation(stream);
				break;

			case LOGICAL_REP_MSG_TYPE:
			case LOGICAL_REP_MSG_ORIGIN:
				break;

			default:
				ereport(ERROR, errcode(ERRCODE_PROTOCOL_VIOLATION),
						errmsg("unexpected logical replication message type %d", type));
		}
	}
	return NULL;
}
