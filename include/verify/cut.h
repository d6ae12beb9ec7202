/*
 * cut.h
 *	  One moment of the publisher's history, as both servers saw it.
 *
 * cut.c argues why the two views match.
 */
#ifndef SYNCPOOL_CUT_H
#define SYNCPOOL_CUT_H

#include "utils/hsearch.h"
#include "utils/snapshot.h"

#include "publisher/source.h"

/* The connection to the publisher, and what is learned about it once. */
typedef struct SyncpoolVerifier
{
	Subscription *sub;
	MemoryContext context; /* lasts for the call */
	SyncpoolConn *conn;
	SyncpoolConn *nudge_conn; /* opened when first needed */
	bool on_standby;
	bool same_encoding;
	char *publisher_zone;	 /* the TimeZone of its WAL sender */
	const PGresult *domains; /* OID and base type, by OID */
	bool stalled;			 /* we have given up on the apply worker ... */
	XLogRecPtr stalled_at;	 /* ... unless it gets past this */
} SyncpoolVerifier;

/*
 * Where a local transaction lies.  Values from 0 up number the doubtful ones,
 * which the publisher's snapshot may or may not see, in commit order.
 */
#define SYNCPOOL_BEFORE_CUT (-1)
#define SYNCPOOL_AFTER_CUT (-2)

typedef struct SyncpoolCut
{
	XLogRecPtr sees_all_to;	   /* the publisher's snapshot: commits up to here */
	XLogRecPtr sees_none_past; /* and none that ends after this */
	List *writers;			   /* SyncpoolWriters, exempt from sees_all_to */

	Snapshot horizon;  /* keeps the rows that later transactions remove */
	Snapshot snapshot; /* local */
	bool behind;	   /* it lacks commits that the publisher's may see */
	HTAB *places;	   /* of the local transactions not before the cut */
	int ndoubtful;
} SyncpoolCut;

/* A publisher transaction that may have been in the middle of its commit. */
typedef struct SyncpoolWriter
{
	Oid source_oid;
	int pid; /* 0 if it is prepared */
	char *vxid;
} SyncpoolWriter;

/* cut.c */
extern void syncpool_cut_prepare(SyncpoolVerifier *verifier);

/* Leaves the connection in a transaction that has the publisher's snapshot. */
extern SyncpoolCut *syncpool_cut_take(SyncpoolVerifier *verifier, List *sources);
extern void syncpool_cut_release(SyncpoolVerifier *verifier, SyncpoolCut *cut);
extern const SyncpoolWriter *syncpool_cut_writer(const SyncpoolCut *cut, Oid source_oid);

/* commits.c */
extern void syncpool_cut_place_commits(SyncpoolCut *cut, Oid subid, XLogRecPtr local_start);
extern int syncpool_cut_place(const SyncpoolCut *cut, TransactionId xid);

#endif /* SYNCPOOL_CUT_H */
