/*
 * session.c
 *	  What a worker keeps open from one table to the next: its two connections and
 *	  its replication origin.
 *
 * The origin only tags our writes.  Its position is there to be looked at, and
 * is never read back.
 */
#include "postgres.h"

#include "pgstat.h"
#include "storage/ipc.h"
#include "utils/memutils.h"

#include "base/stop_point.h"
#include "base/xact.h"
#include "catalog/records.h"
#include "compat.h"
#include "pool/origins.h"
#include "session/session.h"

SyncpoolSession syncpool_session;

static SyncpoolSession *const session = &syncpool_session;

void
syncpool_session_close_origin(void)
{
	if (session->has_origin)
		replorigin_session_reset();
	session->has_origin = false;
	replorigin_session_origin = InvalidRepOriginId;
	replorigin_session_origin_lsn = InvalidXLogRecPtr;
	replorigin_session_origin_timestamp = 0;
}

/* Releases locks, origin and connections before the worker slot goes to a successor. */
static void
session_exit(int code, Datum arg)
{
	LWLockReleaseAll();
	LockReleaseAll(DEFAULT_LOCKMETHOD, true);
	syncpool_session_close_origin();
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
	session->suspects = NULL;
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

	syncpool_xact_begin();
	syncpool_origins_claim(NameStr(session->slot_name));
	syncpool_xact_commit();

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

SyncpoolStream *
syncpool_session_fresh_stream(void)
{
	MemoryContext caller;

	if (session->stream && NameStr(session->stream->slot_name)[0] == '\0' &&
		syncpool_stream_resume(session->stream))
		return session->stream;

	syncpool_session_close_stream();
	caller = MemoryContextSwitchTo(session->context);
	session->stream = syncpool_stream_connect(session->address, NameStr(session->slot_name));
	MemoryContextSwitchTo(caller);

	if (session->suspects && (session->stream->system_id != session->publisher_id ||
							  session->stream->timeline != session->timeline))
		ereport(ERROR, errcode(ERRCODE_CONNECTION_FAILURE),
				errmsg("the publisher's system identifier or timeline has changed"));
	return session->stream;
}

static void
connect_both(void *arg)
{
	(void) syncpool_session_conn();
	if (session->stream == NULL)
		syncpool_stream_rest(syncpool_session_fresh_stream());
}

void
syncpool_session_connect_ahead(void)
{
	ErrorData *error = syncpool_attempt(connect_both, NULL);

	if (error && error->sqlerrcode == ERRCODE_QUERY_CANCELED)
		ReThrowError(error);
}

int
syncpool_session_stream_pid(void)
{
	return session->stream ? session->stream->conn->pid : 0;
}

void
syncpool_session_report(SyncpoolPhase phase, Oid relid, const char *activity)
{
	syncpool_member_report(phase, relid);
	pgstat_report_activity(STATE_RUNNING, activity);
}
