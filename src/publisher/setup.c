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

#include "publisher/setup.h"

typedef struct Setting
{
	const char *name;
	const char *value;
	int since; /* the first version that has it, if later than 13 */
} Setting;

/* Those on which the form of values depends.  They are core's too. */
static const Setting output_settings[] = {
	{"datestyle", "ISO"},
	{"intervalstyle", "postgres"},
	{"extra_float_digits", "3"},
	{"search_path", ""},
};

static const Setting other_settings[] = {
	{"statement_timeout", "0"},
	{"lock_timeout", "0"},
	{"idle_in_transaction_session_timeout", "0"},
	{"idle_session_timeout", "0", 140000},
	{"transaction_timeout", "0", 170000},
	{"default_transaction_isolation", "read committed"},
	{"default_transaction_deferrable", "off"},
	{"exit_on_error", "off"},
	{"client_min_messages", "error"},

	/* What our SQL means, and the names in the replies. */
	{"standard_conforming_strings", "on"},
	{"transform_null_equals", "off"},
	{"quote_all_identifiers", "off"},

	{"jit", "off"},
	{"enable_tidscan", "on"},
	{"constraint_exclusion", "off"}, /* see planning.c */
};

static void
append_values(StringInfo sql, const Setting *settings, size_t count, int version)
{
	for (size_t i = 0; i < count; i++)
	{
		if (version >= settings[i].since)
			appendStringInfo(sql, ", ('%s', '%s')", settings[i].name, settings[i].value);
	}
}

char *
syncpool_setup_statements(int version, const char *application_name, int pid)
{
	char *ours = pid == 0 ? "true" :
							psprintf("pg_catalog.pg_backend_pid() OPERATOR(pg_catalog.=) %d", pid);
	StringInfoData sql;

	/* The role's own defaults must not get in the way meanwhile. */
	initStringInfo(&sql);
	appendStringInfo(&sql,
					 "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL statement_timeout = 0;"
					 " SET LOCAL search_path = '';"
					 " SELECT pg_backend_pid(), pg_is_in_recovery(), " SYNCPOOL_EXPIRES_SLOTS ","
					 " (SELECT count(set_config(name, value, false))"
					 " FROM (VALUES ('application_name', %s), ('client_encoding', '%s')",
					 quote_literal_cstr(application_name), GetDatabaseEncodingName());
	append_values(&sql, output_settings, lengthof(output_settings), version);
	append_values(&sql, other_settings, lengthof(other_settings), version);

	/* A walsender must outlast the times when we do not read its stream. */
	appendStringInfo(&sql,
					 " UNION ALL SELECT 'wal_sender_timeout', '10s' WHERE"
					 " current_setting('wal_sender_timeout')::interval BETWEEN '1ms' AND '10s'"
					 ") s(name, value) WHERE %s); COMMIT;",
					 ours);

	/* This makes a backend that is waiting for something notice that we have gone. */
	if (version >= 140000)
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
	for (size_t i = 0; i < lengthof(output_settings); i++)
		append_pin(&sql, output_settings[i].name, quote_literal_cstr(output_settings[i].value));
	append_pin(&sql, "client_encoding", quote_literal_cstr(GetDatabaseEncodingName()));
	append_pin(&sql, "lc_monetary",
			   "(SELECT reset_val FROM pg_settings WHERE name = 'lc_monetary')");
	return sql.data;
}
