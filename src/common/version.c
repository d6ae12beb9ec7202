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
	[SYNCPOOL_RUN_AS_OWNER] = {160000},
	[SYNCPOOL_WAL_SENDERS_UNLIMITED] = {180000, {130019, 140016, 150011, 160007, 170003}},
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
