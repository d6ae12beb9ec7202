/*
 * notes.h
 *	  Which of the publisher's transactions a commit of the apply worker stands for.
 */
#ifndef SYNCPOOL_APPLY_NOTES_H
#define SYNCPOOL_APPLY_NOTES_H

#include "access/xlogreader.h"
#include "lib/stringinfo.h"

typedef struct SyncpoolCommitNote
{
	XLogRecPtr end_lsn; /* the origin position that the local commit record will have */
	TransactionId xid;	/* on the publisher */
	Oid subid;
} SyncpoolCommitNote;

/* Has all apply workers write notes for the next few seconds. */
extern void syncpool_notes_request(void);
extern bool syncpool_notes_are_wanted(void);

/* In the apply worker, for each pgoutput message before it is applied. */
extern void syncpool_notes_write(StringInfoData message);

/* Fills *note if the WAL record is a note of this subscription's. */
extern void syncpool_note_read(XLogReaderState *record, Oid subid, SyncpoolCommitNote *note);

#endif /* SYNCPOOL_APPLY_NOTES_H */
