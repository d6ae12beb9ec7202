/*
 * state.c
 *	  How far a subscription's apply worker has got, and why it fails.
 *
 * The server keeps an apply worker's error only in its log, and a position that
 * counts what has been received, not what has been applied.  So every apply
 * worker, of pooled subscriptions and others, notes both in shared memory: the
 * error from the log hook, and the position by looking at the header of each
 * message that it receives.  A message has been applied when the worker asks
 * for the next.
 *
 * A failing worker is restarted, connects and streams before it fails again.
 * Its error therefore stands until a worker has passed the place in the stream
 * at which it was raised.
 */
#include "postgres.h"

#include "mb/pg_wchar.h"
#include "port/pg_bswap.h"
#include "replication/logicalproto.h"
#include "storage/ipc.h"
#include "storage/procarray.h"
#include "storage/shmem.h"
#include "storage/spin.h"
#include "utils/timestamp.h"

#include "apply/missed.h"
#include "apply/state.h"
#include "base/error.h"
#include "base/wait.h"
#include "compat.h"
#include "pool/member.h"

/* Entries beyond one for each worker slot, for subscriptions without a worker. */
#define SPARE_ENTRIES 64

/*
 * After an error between transactions there may be no new WAL to get past.  A
 * worker that has streamed for this long has then recovered.
 */
#define PROBATION_MS 1000

#define PREDECESSOR_WAIT_MS 1000

/* Offsets in the messages of the streaming replication protocol. */
#define POSITION_AT 1
#define KEEPALIVE_TIME_AT 9
#define KEEPALIVE_REPLY_AT 17
#define PAYLOAD_AT 25

/* Where in the stream an error was raised. */
typedef struct Place
{
	XLogRecPtr position; /* a worker is past it once it has applied more */
	bool in_transaction;
	bool streamed; /* a large transaction was arriving in pieces */
} Place;

typedef struct Entry
{
	Oid subid; /* invalid if the entry is free */
	pid_t pid; /* of the leader apply worker, or 0 */
	pid_t former_pid;
	TimestampTz used_at;
	bool error_is_helpers; /* a parallel apply worker of this leader raised it */
	int error_code;
	Place error_place;
	bool wants_whole; /* transactions, if its stream starts at whole_from */
	XLogRecPtr whole_from;
	SyncpoolApplyState state;
} Entry;

typedef struct Shared
{
	slock_t mutex; /* not an LWLock, which a process may hold when it fails */
	Entry entries[FLEXIBLE_ARRAY_MEMBER];
} Shared;

/* What the leader apply worker knows of its stream. */
typedef struct Stream
{
	Entry *entry;
	TimestampTz started_at; /* when the first message came */
	XLogRecPtr finishing;	/* applied, once the message at hand has been */
	Place place;
	int open_streams; /* transactions of which some pieces have come */
	bool has_exit_reason;
} Stream;

static Shared *shared = NULL;
static Stream stream;

static shmem_request_hook_type next_request_hook = NULL;
static shmem_startup_hook_type next_startup_hook = NULL;
static emit_log_hook_type next_log_hook = NULL;

static int
entry_count(void)
{
	return max_logical_replication_workers + SPARE_ENTRIES;
}

static Size
shared_size(void)
{
	return add_size(offsetof(Shared, entries), mul_size(entry_count(), sizeof(Entry)));
}

static void
request_shared(void)
{
	if (next_request_hook)
		next_request_hook();
	RequestAddinShmemSpace(shared_size());
}

static void
attach_shared(void)
{
	bool found;

	if (next_startup_hook)
		next_startup_hook();

	LWLockAcquire(AddinShmemInitLock, LW_EXCLUSIVE);
	shared = ShmemInitStruct("pg_syncpool apply workers", shared_size(), &found);
	if (!found)
	{
		memset(shared, 0, shared_size());
		SpinLockInit(&shared->mutex);
	}
	LWLockRelease(AddinShmemInitLock);
}

/* This and the next need the mutex. */
static Entry *
find_entry(Oid subid)
{
	for (int i = 0; i < entry_count(); i++)
	{
		if (shared->entries[i].subid == subid)
			return &shared->entries[i];
	}
	return NULL;
}

/* A new entry replaces the one that has been without a worker for longest. */
static Entry *
enter_subscription(Oid subid, TimestampTz now)
{
	Entry *entry = find_entry(subid);

	if (entry == NULL)
	{
		entry = &shared->entries[0];
		for (int i = 1; i < entry_count(); i++)
		{
			Entry *other = &shared->entries[i];

			if (other->pid == 0 && (entry->pid != 0 || other->used_at < entry->used_at))
				entry = other;
		}
		memset(entry, 0, sizeof(Entry));
		entry->subid = subid;
	}
	entry->used_at = now;
	return entry;
}

void
syncpool_apply_state_read(Oid subid, SyncpoolApplyState *state)
{
	const Entry *entry;

	memset(state, 0, sizeof(SyncpoolApplyState));
	SpinLockAcquire(&shared->mutex);
	if ((entry = find_entry(subid)) != NULL)
		*state = entry->state;
	SpinLockRelease(&shared->mutex);
}

static void
release_watch(int code, Datum subid)
{
	Entry *entry;

	SpinLockAcquire(&shared->mutex);
	if ((entry = find_entry(DatumGetObjectId(subid))) != NULL)
		entry->state.has_watcher = false;
	SpinLockRelease(&shared->mutex);
}

bool
syncpool_apply_state_claim_watch(Oid subid)
{
	TimestampTz now = GetCurrentTimestamp();
	SyncpoolApplyState *state;
	bool taken;

	SpinLockAcquire(&shared->mutex);
	state = &enter_subscription(subid, now)->state;
	taken = state->has_watcher;
	state->has_watcher = true;
	SpinLockRelease(&shared->mutex);
	if (!taken)
		before_shmem_exit(release_watch, ObjectIdGetDatum(subid));
	return !taken;
}

void
syncpool_apply_state_set_last_look(Oid subid, const SyncpoolLastLook *last_look)
{
	TimestampTz now = GetCurrentTimestamp();

	SpinLockAcquire(&shared->mutex);
	enter_subscription(subid, now)->state.last_look = *last_look;
	SpinLockRelease(&shared->mutex);
}

/* Keeps the error of a leader or parallel apply worker. */
static void
record_error(int code, const char *text)
{
	bool is_leader = syncpool_is_leader_apply_worker(MyLogicalRepWorker);
	int length = pg_mbcliplen(text, (int) strlen(text), SYNCPOOL_APPLY_ERROR_SIZE - 1);
	TimestampTz now = GetCurrentTimestamp();
	Entry *entry;

	stream.has_exit_reason = true;
	SpinLockAcquire(&shared->mutex);
	entry = enter_subscription(MyLogicalRepWorker->subid, now);

	/* After a parallel worker's error, the leader's says only that there was one. */
	if (!is_leader || !entry->error_is_helpers)
	{
		memcpy(entry->state.error, text, length);
		entry->state.error[length] = '\0';
		entry->error_code = code;
	}

	/* A lost connection does not cure the transaction that failed before. */
	if (!is_leader)
		entry->error_place = (Place){PG_UINT64_MAX, true, true};
	else if (entry->state.error_at == 0 || entry->error_is_helpers || stream.place.in_transaction ||
			 stream.place.position > entry->error_place.position)
		entry->error_place = stream.place;
	entry->error_is_helpers = !is_leader;
	entry->state.error_at = now;
	SpinLockRelease(&shared->mutex);
}

static void
record_failed_table(Oid relid)
{
	TimestampTz now = GetCurrentTimestamp();

	SpinLockAcquire(&shared->mutex);
	enter_subscription(MyLogicalRepWorker->subid, now)->state.failed_table = relid;
	SpinLockRelease(&shared->mutex);
}

/* Pool workers set MyLogicalRepWorker too. */
static bool
is_cores_worker(void)
{
	return MyLogicalRepWorker != NULL && syncpool_me == NULL &&
		   OidIsValid(MyLogicalRepWorker->subid);
}

/* The log hook: records the first error of one of core's replication workers. */
static void
at_log_message(ErrorData *error)
{
	if (error->elevel >= ERROR && is_cores_worker() && !stream.has_exit_reason)
	{
		/* That is how commands stop the worker. */
		if (error->sqlerrcode == ERRCODE_ADMIN_SHUTDOWN)
			stream.has_exit_reason = true;
		else if (OidIsValid(MyLogicalRepWorker->relid))
			record_failed_table(MyLogicalRepWorker->relid);
		else
			record_error(error->sqlerrcode, syncpool_error_describe(error, error->context));
	}
	if (!syncpool_missed_sees_message(error))
		error->output_to_server = false;
	else if (next_log_hook)
		next_log_hook(error);
}

static void
at_leader_exit(int code, Datum arg)
{
	/* The log hook hears only of what is logged. */
	if (code != 0 && !stream.has_exit_reason)
		record_error(ERRCODE_INTERNAL_ERROR,
					 "the apply worker failed, and log_min_messages hides its error");

	SpinLockAcquire(&shared->mutex);
	stream.entry->pid = 0;
	stream.entry->former_pid = MyProcPid;
	stream.entry->state.applied = InvalidXLogRecPtr;
	if (stream.entry->error_is_helpers)
		stream.entry->error_place = stream.place;
	stream.entry->error_is_helpers = false;
	SpinLockRelease(&shared->mutex);
}

/* Zero if the message is too short, which the worker is about to complain of. */
static uint64
read_int64(const char *message, int length, int offset)
{
	uint64 value = 0;

	if (offset + (int) sizeof(value) <= length)
		memcpy(&value, message + offset, sizeof(value));
	return pg_ntoh64(value);
}

static void
set_current_as_of(TimestampTz time)
{
	SpinLockAcquire(&shared->mutex);
	stream.entry->state.current_as_of = time;
	SpinLockRelease(&shared->mutex);
}

/* Takes an XLogData message, and notes the place in the stream that it stands for. */
static void
note_data(const char *message, int length)
{
	XLogRecPtr position = read_int64(message, length, POSITION_AT);
	const char *payload = message + PAYLOAD_AT;

	length -= PAYLOAD_AT;
	stream.place.in_transaction = true;
	if (position > stream.place.position)
		stream.place.position = position - 1;

	switch (payload[0])
	{
		case LOGICAL_REP_MSG_BEGIN:
		case LOGICAL_REP_MSG_BEGIN_PREPARE:
			/* The position of its last record; for a prepare, that record's end; the time. */
			stream.place.position = read_int64(payload, length, 1);
			set_current_as_of(
				(TimestampTz) read_int64(payload, length,
										 payload[0] == LOGICAL_REP_MSG_BEGIN ? 9 : 17));
			break;
		case LOGICAL_REP_MSG_STREAM_START:
			/* The xid, and whether this is its first piece. */
			stream.open_streams += length > 5 && payload[5] == 1;
			break;
		case LOGICAL_REP_MSG_STREAM_ABORT:
			/* The xid, and that of the subtransaction. */
			if (length > 8 && memcmp(payload + 1, payload + 5, sizeof(TransactionId)) == 0)
			{
				stream.open_streams--;
				stream.finishing = stream.place.position;
			}
			break;
		case LOGICAL_REP_MSG_STREAM_COMMIT:
		case LOGICAL_REP_MSG_STREAM_PREPARE:
			stream.open_streams--;
			stream.finishing = position;
			break;
		case LOGICAL_REP_MSG_COMMIT:
		case LOGICAL_REP_MSG_PREPARE:
		case LOGICAL_REP_MSG_COMMIT_PREPARED:
		case LOGICAL_REP_MSG_ROLLBACK_PREPARED:
			stream.finishing = position;
			break;
		default:
			break;
	}
	stream.place.streamed = stream.open_streams > 0;
}

/*
 * The publisher sends one that asks for no reply when it has run out of WAL,
 * and also at the start of a stream.
 */
static void
note_keepalive(const char *message, int length)
{
	stream.finishing = read_int64(message, length, POSITION_AT);
	if (stream.started_at != 0 && !in_remote_transaction && !message[KEEPALIVE_REPLY_AT])
		set_current_as_of((TimestampTz) read_int64(message, length, KEEPALIVE_TIME_AT));
}

/* Has the worker got past the place of an error?  See PROBATION_MS for the last argument. */
static bool
is_past(const Place *place, XLogRecPtr applied, bool had_probation)
{
	if (place->streamed && stream.open_streams > 0)
		return false;
	return applied > place->position ||
		   (applied == place->position && !place->in_transaction && had_probation);
}

/* Publishes the position, and forgets an error that now lies behind. */
static void
note_applied(void)
{
	Entry *entry = stream.entry;
	bool had_probation = entry->state.error_at != 0 &&
						 TimestampDifferenceExceeds(stream.started_at, GetCurrentTimestamp(),
													PROBATION_MS);

	SpinLockAcquire(&shared->mutex);
	entry->state.applied = Max(entry->state.applied, stream.finishing);
	if (is_past(&entry->error_place, entry->state.applied, had_probation))
	{
		entry->state.error_at = 0;
		entry->state.error[0] = '\0';
	}
	SpinLockRelease(&shared->mutex);

	if (!XLogRecPtrIsInvalid(stream.finishing) && !in_remote_transaction &&
		stream.open_streams <= 0)
		stream.place = (Place){.position = Max(stream.place.position, stream.finishing)};
	stream.finishing = InvalidXLogRecPtr;
}

void
syncpool_apply_state_before_receive(void)
{
	/* The unlocked read may be stale, which only delays forgetting the error. */
	if (!XLogRecPtrIsInvalid(stream.finishing) ||
		(stream.started_at != 0 && stream.entry->state.error_at != 0))
		note_applied();
}

void
syncpool_apply_state_received(const char *message, int length)
{
	if (length > PAYLOAD_AT && message[0] == 'w')
		note_data(message, length);
	else if (length > KEEPALIVE_REPLY_AT && message[0] == 'k')
		note_keepalive(message, length);

	if (length > 0 && stream.started_at == 0)
		stream.started_at = GetCurrentTimestamp();
}

int
syncpool_apply_state_error_code(void)
{
	return stream.entry->state.error_at != 0 ? stream.entry->error_code : 0;
}

/* Only leaders use these two fields, and one at a time. */
void
syncpool_apply_state_want_whole(XLogRecPtr start)
{
	stream.entry->wants_whole = true;
	stream.entry->whole_from = start;
}

bool
syncpool_apply_state_wants_whole(XLogRecPtr start)
{
	return stream.entry->wants_whole && stream.entry->whole_from == start;
}

/*
 * A worker's exit wakes the launcher before it releases the origin.  To fail over that
 * would cost us a retry interval, and hide the error that the predecessor had.
 */
static void
await_predecessor(pid_t pid)
{
	TimestampTz deadline = syncpool_after(PREDECESSOR_WAIT_MS);

	while (pid != MyProcPid && BackendPidGetProc(pid) != NULL && syncpool_until(deadline) > 0)
		syncpool_sleep(SYNCPOOL_WAIT_WORKERS, 1);
}

void
syncpool_apply_state_attach(void)
{
	TimestampTz now = GetCurrentTimestamp();

	SpinLockAcquire(&shared->mutex);
	stream.entry = enter_subscription(MyLogicalRepWorker->subid, now);
	stream.entry->pid = MyProcPid;
	SpinLockRelease(&shared->mutex);
	before_shmem_exit(at_leader_exit, (Datum) 0);
	await_predecessor(stream.entry->former_pid);
}

void
syncpool_apply_state_install(void)
{
	next_request_hook = shmem_request_hook;
	shmem_request_hook = request_shared;
	next_startup_hook = shmem_startup_hook;
	shmem_startup_hook = attach_shared;
	next_log_hook = emit_log_hook;
	emit_log_hook = at_log_message;
}
