/*
 * notes.c
 *	  Which of the publisher's transactions a commit of the apply worker stands for.
 *
 * A local commit record has the position of the publisher's commit, but only the
 * xid tells whether a snapshot of the publisher's sees it.  So while verify()
 * lines up the two servers, the worker writes a no-op WAL record with that xid
 * before each commit.  A note that is missing costs verify() another attempt.
 */
#include "postgres.h"

#include "access/xloginsert.h"
#include "catalog/pg_control.h"
#include "libpq/pqformat.h"
#include "replication/logicalproto.h"
#include "utils/timestamp.h"

#include "apply/notes.h"
#include "base/wait.h"
#include "compat.h"
#include "pool/state.h"

/* A request runs out by itself, so that a caller that fails has nothing to undo. */
#define REQUEST_MS 5000

void
syncpool_notes_request(void)
{
	pg_atomic_write_u64(&syncpool_state->notes_until, syncpool_after(REQUEST_MS));
}

bool
syncpool_notes_are_wanted(void)
{
	return (TimestampTz) pg_atomic_read_u64(&syncpool_state->notes_until) > GetCurrentTimestamp();
}

void
syncpool_notes_write(StringInfoData message)
{
	static LogicalRepBeginData begin;
	SyncpoolCommitNote note = {.xid = begin.xid, .subid = MySubscription->oid};
	LogicalRepCommitPreparedTxnData prepared;
	LogicalRepCommitData commit;

	switch (pq_getmsgbyte(&message))
	{
		case LOGICAL_REP_MSG_BEGIN:
			logicalrep_read_begin(&message, &begin);
			return;
		case LOGICAL_REP_MSG_COMMIT:
			logicalrep_read_commit(&message, &commit);
			note.end_lsn = commit.end_lsn;
			break;
		case LOGICAL_REP_MSG_STREAM_COMMIT:
			note.xid = logicalrep_read_stream_commit(&message, &commit);
			note.end_lsn = commit.end_lsn;
			break;
		case LOGICAL_REP_MSG_COMMIT_PREPARED:
			logicalrep_read_commit_prepared(&message, &prepared);
			note.xid = prepared.xid;
			note.end_lsn = prepared.end_lsn;
			break;
		default:
			return;
	}

	if (!syncpool_notes_are_wanted())
		return;
	XLogBeginInsert();
	XLogRegisterData((char *) &note, sizeof(note));
	(void) XLogInsert(RM_XLOG_ID, XLOG_NOOP);
}

void
syncpool_note_read(XLogReaderState *record, Oid subid, SyncpoolCommitNote *note)
{
	SyncpoolCommitNote found;

	if (XLogRecGetRmid(record) != RM_XLOG_ID ||
		(XLogRecGetInfo(record) & ~XLR_INFO_MASK) != XLOG_NOOP ||
		XLogRecGetDataLen(record) != sizeof(found))
		return;
	memcpy(&found, XLogRecGetData(record), sizeof(found));
	if (found.subid == subid)
		*note = found;
}
