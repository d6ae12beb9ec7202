/*
 * settings.h
 *	  The syncpool.* settings.
 */
#ifndef SYNCPOOL_SETTINGS_H
#define SYNCPOOL_SETTINGS_H

#define SYNCPOOL_MAX_POOL_SIZE 256

extern int syncpool_max_workers;
extern int syncpool_idle_timeout;			 /* milliseconds */
extern int syncpool_split_threshold;		 /* kilobytes, or -1 */
extern int syncpool_defer_indexes_threshold; /* kilobytes, or -1 */
extern int syncpool_max_rate;				 /* bytes a second, or 0 */
extern bool syncpool_direct_load;
extern int syncpool_max_snapshot_age; /* milliseconds, or -1 */
extern bool syncpool_confine_functions;
extern int syncpool_watch_interval; /* milliseconds, or 0 */
extern bool syncpool_auto_analyze;
extern int syncpool_on_unsafe_copy; /* ERROR or WARNING */

extern void syncpool_settings_define(void);

/* Frees a background process from the session timeouts and isolation level. */
extern void syncpool_disable_timeouts(void);

/* Is a table of this size at or above a threshold setting that is not off? */
static inline bool
syncpool_threshold_reached(int threshold, int64 bytes)
{
	return threshold >= 0 && bytes >= (int64) threshold * 1024;
}

/* Overrides those settings of the database and the role that would spoil what is replicated. */
extern void syncpool_override_for_stream(void);

/* Connects a background worker to its database, with the protections of core's workers. */
extern void syncpool_connect_as_worker(Oid dbid, Oid userid);

#endif /* SYNCPOOL_SETTINGS_H */
