/*
 * cut.h
 *	  One moment of the publisher's history, as both servers saw it.
 *
 * cut.c argues why the two views match.
 */
#ifndef SYNCPOOL_CUT_H
#define SYNCPOOL_CUT_H

#include "utils/snapshot.h"

#include "publisher/snapshot.h"
#include "verify/verifier.h"

/* Where a local transaction lies. */
typedef enum SyncpoolPlace
{
	SYNCPOOL_BEFORE_CUT,
	SYNCPOOL_IN_DOUBT, /* the publisher's snapshot may or may not see it */
	SYNCPOOL_AFTER_CUT
} SyncpoolPlace;

typedef struct SyncpoolCommit
{
	TransactionId xid;
	SyncpoolPlace place;
} SyncpoolCommit;

typedef struct SyncpoolCut
{
	XLogRecPtr sees_all_to;	   /* the publisher's snapshot: commits up to here */
	XLogRecPtr sees_none_past; /* and none that ends after this */
	SyncpoolSnapshot *remote;  /* which of those between, by xid; NULL on a standby */
	List *writers;			   /* SyncpoolRemoteWriters, exempt from sees_all_to */

	Snapshot horizon;		 /* keeps the rows that later transactions remove */
	Snapshot snapshot;		 /* local */
	bool behind;			 /* it lacks commits that the publisher's may see */
	SyncpoolCommit *commits; /* those that it sees and are not before the cut, sorted */
	int ncommits;
	bool has_doubts; /* about any of them */
} SyncpoolCut;

/* A publisher transaction that may have been in the middle of its commit. */
typedef struct SyncpoolRemoteWriter
{
	Oid source_oid;
	int pid; /* 0 if it is prepared */
	char *vxid;
} SyncpoolRemoteWriter;

/* cut.c */
extern void syncpool_cut_prepare(SyncpoolVerifier *verifier);

/* Both leave the connection in a transaction that has the publisher's snapshot. */
extern SyncpoolCut *syncpool_cut_take(SyncpoolVerifier *verifier, List *sources);
extern SyncpoolCut *syncpool_cut_take_exact(SyncpoolVerifier *verifier, long patience_ms);
extern void syncpool_cut_release(SyncpoolVerifier *verifier, SyncpoolCut *cut);
extern const SyncpoolRemoteWriter *syncpool_cut_writer(const SyncpoolCut *cut, Oid source_oid);

/* commits.c */
extern void syncpool_cut_place_commits(SyncpoolCut *cut, Oid subid, XLogRecPtr local_start);
extern SyncpoolPlace syncpool_cut_place(const SyncpoolCut *cut, TransactionId xid);

#endif /* SYNCPOOL_CUT_H */
