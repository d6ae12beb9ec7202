/*
 * commits.c
 *	  Places the apply worker's recent transactions around a cut.
 *
 * The local WAL is the only record of which publisher commit a local
 * transaction stands for.  What we read of it was written moments ago.
 */
#include "postgres.h"

#include "access/xact.h"
#include "access/xlog.h"
#include "access/xlog_internal.h"
#include "access/xlogreader.h"
#include "access/xlogutils.h"
#include "utils/builtins.h"
#include "utils/snapmgr.h"

#include "apply/notes.h"
#include "compat.h"
#include "target/origin.h"
#include "verify/cut.h"

static void
remember(SyncpoolCut *cut, TransactionId xid, SyncpoolPlace place)
{
	/* The array is full at each power of two. */
	if (cut->ncommits == 0)
		cut->commits = palloc(sizeof(SyncpoolCommit));
	else if ((cut->ncommits & (cut->ncommits - 1)) == 0)
		cut->commits = repalloc(cut->commits, 2 * sizeof(SyncpoolCommit) * cut->ncommits);
	cut->commits[cut->ncommits++] = (SyncpoolCommit){xid, place};
	cut->has_doubts |= place == SYNCPOOL_IN_DOUBT;
}

/* The note is the latest before the record. */
static void
place_record(SyncpoolCut *cut, XLogReaderState *reader, const SyncpoolCommitNote *note)
{
	uint8 operation = XLogRecGetInfo(reader) & XLOG_XACT_OPMASK;
	xl_xact_parsed_commit commit;
	TransactionId xid;
	SyncpoolPlace place;

	if (operation != XLOG_XACT_COMMIT && operation != XLOG_XACT_COMMIT_PREPARED)
		return;
	ParseCommitRecord(XLogRecGetInfo(reader), (xl_xact_commit *) XLogRecGetData(reader), &commit);
	xid = operation == XLOG_XACT_COMMIT ? XLogRecGetXid(reader) : commit.twophase_xid;

	/* What the local snapshot does not see needs no undoing. */
	if (commit.origin_lsn <= cut->sees_all_to || XidInMVCCSnapshot(xid, cut->snapshot))
		return;

	place = commit.origin_lsn > cut->sees_none_past ? SYNCPOOL_AFTER_CUT : SYNCPOOL_IN_DOUBT;
	if (place == SYNCPOOL_IN_DOUBT && cut->remote && note->end_lsn == commit.origin_lsn)
	{
		if (syncpool_snapshot_sees(cut->remote, note->xid))
			return;
		place = SYNCPOOL_AFTER_CUT;
	}
	remember(cut, xid, place);
	for (int i = 0; i < commit.nsubxacts; i++)
		remember(cut, commit.subxacts[i], place);
}

/* The insert position can be past a page header that is not written yet. */
static XLogRecPtr
end_of_last_record(void)
{
	XLogRecPtr position = GetXLogInsertRecPtr();

	if (XLogSegmentOffset(position, wal_segment_size) == SizeOfXLogLongPHD)
		return position - SizeOfXLogLongPHD;
	if (position % XLOG_BLCKSZ == SizeOfXLogShortPHD)
		return position - SizeOfXLogShortPHD;
	return position;
}

/* local_start is an insert position, read before any commit that matters. */
void
syncpool_cut_place_commits(SyncpoolCut *cut, Oid subid, XLogRecPtr local_start)
{
	XLogRecPtr end = end_of_last_record();
	RepOriginId origin = replorigin_by_name(syncpool_apply_origin(subid), true);
	XLogReaderState *reader;

	if (end <= local_start || origin == InvalidRepOriginId)
		return;

	XLogFlush(end);
	reader = XLogReaderAllocate(wal_segment_size, NULL,
								XL_ROUTINE(.page_read = read_local_xlog_page,
										   .segment_open = wal_segment_open,
										   .segment_close = wal_segment_close),
								NULL);
	if (reader == NULL)
		ereport(ERROR, errcode(ERRCODE_OUT_OF_MEMORY), errmsg("out of memory"));

	/* Nothing else would close the reader's file. */
	PG_TRY();
	{
		SyncpoolCommitNote note = {0};

		XLogBeginRead(reader, local_start);
		while (reader->EndRecPtr < end)
		{
			char *problem = NULL;

			CHECK_FOR_INTERRUPTS();
			if (XLogReadRecord(reader, &problem) == NULL)
				ereport(ERROR, errcode(ERRCODE_DATA_CORRUPTED),
						errmsg("could not read WAL at %X/%X: %s",
							   LSN_FORMAT_ARGS(reader->EndRecPtr),
							   problem ? problem : "no record"));
			syncpool_note_read(reader, subid, &note);
			if (XLogRecGetRmid(reader) == RM_XACT_ID && XLogRecGetOrigin(reader) == origin)
				place_record(cut, reader, &note);
		}
	}
	PG_FINALLY();
	{
		XLogReaderFree(reader);
	}
	PG_END_TRY();

	if (cut->ncommits > 1)
		qsort(cut->commits, cut->ncommits, sizeof(SyncpoolCommit), xidComparator);
}

/* For a transaction that the cut's local snapshot sees. */
SyncpoolPlace
syncpool_cut_place(const SyncpoolCut *cut, TransactionId xid)
{
	const SyncpoolCommit *commit = NULL;

	if (cut->ncommits > 0)
		commit = bsearch(&xid, cut->commits, cut->ncommits, sizeof(SyncpoolCommit), xidComparator);
	return commit ? commit->place : SYNCPOOL_BEFORE_CUT;
}
