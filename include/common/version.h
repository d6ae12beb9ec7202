/*
 * version.h
 *	  What a server of a given version can do.
 */
#ifndef SYNCPOOL_VERSION_H
#define SYNCPOOL_VERSION_H

#define SYNCPOOL_OLDEST_PUBLISHER 120000
#define SYNCPOOL_OLDEST_SUBSCRIBER 150000

typedef enum SyncpoolFeature
{
	SYNCPOOL_TID_RANGES,
	SYNCPOOL_SUBSCRIPTION_STREAMING, /* the option of that name */
	SYNCPOOL_SHARED_STATISTICS,		 /* counters are current once a session has ended */
	SYNCPOOL_RUN_AS_OWNER,			 /* also: any role may be allowed to subscribe */
	SYNCPOOL_WAL_SENDERS_UNLIMITED,	 /* connection limits do not apply to them */
} SyncpoolFeature;

/* Takes a version as in server_version_num. */
extern bool syncpool_version_has(int version, SyncpoolFeature feature);

/* For query files: the first version for which this variable is true, or 0 if it is none. */
extern int syncpool_version_named(const char *name);

#endif /* SYNCPOOL_VERSION_H */
