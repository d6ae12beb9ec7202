/*
 * settings.c
 *	  The settings of our sessions, whatever the database or the role sets.
 */
#ifdef FRONTEND
#include "postgres_fe.h"
#else
#include "postgres.h"
#endif

#include "common/settings.h"

const SyncpoolSetting syncpool_settings[] = {
	{SYNCPOOL_SET_OUTPUT, "datestyle", "ISO"},
	{SYNCPOOL_SET_OUTPUT, "intervalstyle", "postgres"},
	{SYNCPOOL_SET_OUTPUT, "extra_float_digits", "3"},
	{SYNCPOOL_SET_OUTPUT, "search_path", ""},

	{SYNCPOOL_SET_CANONICAL, "timezone", "GMT"}, /* needs no time zone database */
	{SYNCPOOL_SET_CANONICAL, "bytea_output", "hex"},
	{SYNCPOOL_SET_CANONICAL, "lc_monetary", "C"},
	{SYNCPOOL_SET_CANONICAL, "xmloption", "content"},
	{SYNCPOOL_SET_CANONICAL, "array_nulls", "on"},

	{SYNCPOOL_SET_LANGUAGE, "standard_conforming_strings", "on"},
	{SYNCPOOL_SET_LANGUAGE, "transform_null_equals", "off"},
	{SYNCPOOL_SET_LANGUAGE, "quote_all_identifiers", "off"},
	{SYNCPOOL_SET_LANGUAGE, "jit", "off"},

	{SYNCPOOL_SET_SESSION, "statement_timeout", "0"},
	{SYNCPOOL_SET_SESSION, "lock_timeout", "0"},
	{SYNCPOOL_SET_SESSION, "idle_in_transaction_session_timeout", "0"},
	{SYNCPOOL_SET_SESSION, "idle_session_timeout", "0", 140000},
	{SYNCPOOL_SET_SESSION, "transaction_timeout", "0", 170000},
	{SYNCPOOL_SET_SESSION, "default_transaction_isolation", "read committed"},
	{SYNCPOOL_SET_SESSION, "default_transaction_deferrable", "off"},
	{SYNCPOOL_SET_SESSION, "exit_on_error", "off"},
	{SYNCPOOL_SET_SESSION, "client_min_messages", "error"},
	{SYNCPOOL_SET_SESSION, "enable_tidscan", "on"},
	{SYNCPOOL_SET_SESSION, "constraint_exclusion", "off"}, /* it would plan users' code */
	{0}};

void
syncpool_append_settings(StringInfo sql, int groups, int version)
{
	for (const SyncpoolSetting *setting = syncpool_settings; setting->name; setting++)
	{
		if ((setting->group & groups) && version >= setting->since)
			appendStringInfo(sql, ", ('%s', '%s')", setting->name, setting->value);
	}
}
