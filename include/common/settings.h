/*
 * settings.h
 *	  The settings of our sessions, whatever the database or the role sets.
 */
#ifndef SYNCPOOL_COMMON_SETTINGS_H
#define SYNCPOOL_COMMON_SETTINGS_H

#include "lib/stringinfo.h"

typedef enum SyncpoolSettingGroup
{
	/* Values are printed so that any server reads them back.  Core's workers set these too. */
	SYNCPOOL_SET_OUTPUT = 0x1,

	/* With the above, the same value or definition is the same text on both servers. */
	SYNCPOOL_SET_CANONICAL = 0x2,

	/* What our SQL means, and the names in the replies. */
	SYNCPOOL_SET_LANGUAGE = 0x4,

	/* No timeout or default of the application's gets in the way of a session of ours. */
	SYNCPOOL_SET_SESSION = 0x8
} SyncpoolSettingGroup;

typedef struct SyncpoolSetting
{
	SyncpoolSettingGroup group;
	const char *name;
	const char *value;
	int since; /* the first version that has it, or 0 */
} SyncpoolSetting;

/* Ends with a null name. */
extern const SyncpoolSetting syncpool_settings[];

/* Appends ", ('name', 'value')" for each setting in these groups that the version has. */
extern void syncpool_append_settings(StringInfo sql, int groups, int version);

#endif /* SYNCPOOL_COMMON_SETTINGS_H */
