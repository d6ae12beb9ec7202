/*
 * version.c
 *	  What a server of a given version can do.
 */
#ifdef FRONTEND
#include "postgres_fe.h"
#else
#include "postgres.h"
#endif

#include "common/version.h"

#define MAX_BACK_BRANCHES 6

/* clang-format off */
static const struct
{
	int since;						 /* the first major version that always had it */
	int backported[MAX_BACK_BRANCHES]; /* the first minor release of older ones */
} features[] = {
	[SYNCPOOL_TID_RANGES] = {140000},
	[SYNCPOOL_SUBSCRIPTION_STREAMING] = {140000},
	[SYNCPOOL_SHARED_STATISTICS] = {150000},
	[SYNCPOOL_WAL_SENDERS_UNLIMITED] = {180000, {130019, 140016, 150011, 160007, 170003}},
	[SYNCPOOL_TRIM_SCALE] = {130000},
	[SYNCPOOL_BINARY_STREAM] = {140000},
	[SYNCPOOL_CONNECTION_CHECK] = {140000},
	[SYNCPOOL_ROW_FILTERS] = {150000},
	[SYNCPOOL_STREAM_SEES_ATTACH] = {150000},
	[SYNCPOOL_BINARY_COPY] = {160000},
	[SYNCPOOL_ORIGIN_FILTER] = {160000},
	[SYNCPOOL_FAILOVER_SLOTS] = {170000},
	[SYNCPOOL_INFINITE_INTERVALS] = {170000},
	[SYNCPOOL_DECODING_FIXES] = {180000, {140018, 150013, 160009, 170005}},
	[SYNCPOOL_WAL_SENDER_SCRIPTS] = {150000, {120010, 130006, 140002}},
};
/* clang-format on */

bool
syncpool_version_has(int version, SyncpoolFeature feature)
{
	for (int i = 0; i < MAX_BACK_BRANCHES; i++)
	{
		int first = features[feature].backported[i];

		if (first / 10000 == version / 10000 && version >= first)
			return true;
	}
	return version >= features[feature].since;
}

int
syncpool_version_named(const char *name)
{
	return strncmp(name, "since_", 6) == 0 ? (int) strtol(name + 6, NULL, 10) * 10000 : 0;
}
