/*
 * setup.c
 *	  The settings of our sessions on the publisher, and how they stay ours.
 *
 * They are set in SQL, because a connection pooler may refuse startup options
 * or drop them silently.
 */
#include "postgres.h"

#include "lib/stringinfo.h"
#include "mb/pg_wchar.h"
#include "utils/builtins.h"

#include "common/settings.h"
#include "common/version.h"
#include "publisher/setup.h"

char *
syncpool_setup_statements(int version, const char *application_name, int pid, bool single)
{
	char *ours = pid == 0 ? "true" :
							psprintf("pg_catalog.pg_backend_pid() OPERATOR(pg_catalog.=) %d", pid);
	StringInfoData sql;

	/* The role's own defaults must not get in the way meanwhile. */
	initStringInfo(&sql);
	if (!single)
		appendStringInfoString(&sql,
							   "BEGIN ISOLATION LEVEL READ COMMITTED;"
							   " SET LOCAL statement_timeout = 0; SET LOCAL search_path = ''; ");
	appendStringInfo(&sql,
					 "SELECT pg_backend_pid(), pg_is_in_recovery(), " SYNCPOOL_EXPIRES_SLOTS ","
					 " (SELECT count(set_config(name, value, false))"
					 " FROM (VALUES ('application_name', %s), ('client_encoding', '%s')",
					 quote_literal_cstr(application_name), GetDatabaseEncodingName());
	syncpool_append_settings(&sql,
							 SYNCPOOL_SET_OUTPUT | SYNCPOOL_SET_LANGUAGE | SYNCPOOL_SET_SESSION,
							 version);

	/* A walsender must outlast the times when we do not read its stream. */
	appendStringInfo(&sql,
					 " UNION ALL SELECT 'wal_sender_timeout', '10s' WHERE"
					 " current_setting('wal_sender_timeout')::interval BETWEEN '1ms' AND '10s'"
					 ") s(name, value) WHERE %s)",
					 ours);
	if (single)
		return sql.data;
	appendStringInfoString(&sql, "; COMMIT;");

	/* This makes a backend that is waiting for something notice that we have gone. */
	if (syncpool_version_has(version, SYNCPOOL_CONNECTION_CHECK))
		appendStringInfo(&sql,
						 " SELECT pg_catalog.set_config('client_connection_check_interval',"
						 " '500', false) WHERE %s",
						 ours);
	return sql.data;
}

/* Adds a condition that is always true, and gives the setting this value. */
static void
append_pin(StringInfo sql, const char *name, const char *value)
{
	appendStringInfo(sql,
					 " AND (split_part(current_setting('%s'), ',', 1) = %s"
					 " OR set_config('%s', %s, true) IS NOT NULL)",
					 name, value, name, value);
}

char *
syncpool_pin_settings(const char *select)
{
	StringInfoData sql;

	/* OFFSET keeps our conditions from being evaluated before the policies. */
	initStringInfo(&sql);
	appendStringInfo(&sql, "SELECT * FROM (%s OFFSET 0) pinned WHERE true", select);
	for (const SyncpoolSetting *setting = syncpool_settings; setting->name; setting++)
	{
		if (setting->group == SYNCPOOL_SET_OUTPUT)
			append_pin(&sql, setting->name, quote_literal_cstr(setting->value));
	}
	append_pin(&sql, "client_encoding", quote_literal_cstr(GetDatabaseEncodingName()));
	append_pin(&sql, "lc_monetary",
			   "(SELECT reset_val FROM pg_settings WHERE name = 'lc_monetary')");
	return sql.data;
}
