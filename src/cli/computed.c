/*
 * computed.c
 *	  What the target computes anew from each row: index entries, generated columns
 *	  and partition keys.
 *
 * Their functions are declared immutable, but nothing holds them to it.  One may have
 * been replaced, need the application's session, or read another table.  Built-in ones
 * depend on the locale, and so does reading a value on the encoding and the catalogs.
 */
#include "postgres_fe.h"

#include "common/settings.h"

#include "dump.h"

#define SAMPLE_LIMIT_MS 5000

#define SQLSTATE_INSUFFICIENT_PRIVILEGE "42501"
#define SQLSTATE_QUERY_CANCELED "57014"

/*
 * Begins a transaction in which pg_temp.syncpool_trial() runs the query as the owner, who
 * cannot leave that role.  The view lends it our right to read the table.
 */
static PGresult *
prepare_trial(Server *source, const SyncpoolResult *trials, int row)
{
	StringInfoData defaults;

	/* The target's workers have these as the database sets them, but no search_path. */
	initStringInfo(&defaults);
	for (const SyncpoolSetting *setting = syncpool_settings; setting->name; setting++)
	{
		if (setting->group & (SYNCPOOL_SET_OUTPUT | SYNCPOOL_SET_CANONICAL))
			appendStringInfo(&defaults, "SET LOCAL %s TO DEFAULT;", setting->name);
	}
	return attempt(
		source,
		"BEGIN; SET LOCAL check_function_bodies = off; SET LOCAL enable_seqscan = off;"
		"%s CREATE TEMP VIEW syncpool_trial AS %s;"
		"CREATE FUNCTION pg_temp.syncpool_trial() RETURNS boolean SECURITY DEFINER %s;"
		"GRANT SELECT ON pg_temp.syncpool_trial TO PUBLIC;"
		"GRANT EXECUTE ON FUNCTION pg_temp.syncpool_trial TO PUBLIC;"
		"ALTER FUNCTION pg_temp.syncpool_trial OWNER TO %s; %s SET LOCAL search_path = '';"
		"SET LOCAL statement_timeout = %d; SET TRANSACTION READ ONLY",
		syncpool_get(trials, row, "setup"), syncpool_get(trials, row, "query"),
		syncpool_get(trials, row, "body"), syncpool_get(trials, row, "owner"), defaults.data,
		syncpool_get_bool(trials, row, "is_long") ? 0 : SAMPLE_LIMIT_MS);
}

/* A deadlock, a lack of resources or a cancel request says nothing about the function. */
static bool
is_inconclusive(const PGresult *result)
{
	const char *sqlstate = PQresultErrorField(result, PG_DIAG_SQLSTATE);

	return !sqlstate || strncmp(sqlstate, "40", 2) == 0 || strncmp(sqlstate, "53", 2) == 0 ||
		   strncmp(sqlstate, "57", 2) == 0;
}

static void
try_one(Server *source, const SyncpoolResult *trials, int row, const char *what,
		SyncpoolFindings *findings)
{
	const char *owner = syncpool_get(trials, row, "owner");
	const char *contradiction = syncpool_get_or_null(trials, row, "contradiction");
	bool is_long = syncpool_get_bool(trials, row, "is_long");
	PGresult *result = prepare_trial(source, trials, row);
	bool prepared = !failed(result);

	if (prepared)
	{
		if (is_long)
			pg_log_info("reading all rows, to try %s", what);
		PQclear(result);
		result = attempt(source, "SELECT WHERE pg_temp.syncpool_trial()");
	}

	if (!failed(result) && PQntuples(result) > 0)
		add_finding(findings, true, syncpool_get(trials, row, "hint"),
					syncpool_get_bool(trials, row, "is_computed") ?
						"the target computes %s anew, and %s" :
						"%s %s",
					what, contradiction);
	else if (failed(result) && prepared && !is_inconclusive(result) && !contradiction)
		add_finding(findings, true, syncpool_get(trials, row, "hint"),
					"the target could not read %s: %s", what, error_text(source, result));
	else if (failed(result) && prepared && !is_inconclusive(result))
		add_finding(
			findings, true,
			failed_with(result, SQLSTATE_INSUFFICIENT_PRIVILEGE) ?
				psprintf("Grant that privilege to role %s on the source.", owner) :
				"Give the function the search_path and the settings that it needs with "
				"ALTER FUNCTION ... SET on the source, or correct the rows that it rejects.",
			"%s cannot be computed outside the application's sessions: %s", what,
			error_text(source, result));
	else if (failed(result) && (is_long || !failed_with(result, SQLSTATE_QUERY_CANCELED)))
		add_finding(findings, false, "If the target rejects a row, the sync will stop.",
					"could not try %s: %s", what, error_text(source, result));
	PQclear(result);
	run(source, "ROLLBACK");
}

/* Has the source compute them as the target will, and reports what fails or differs. */
void
computed_check(Server *source, Server *target, SyncpoolFindings *findings)
{
	SyncpoolResult *trials = fetch(
		source, "program/computed_trials", "names",
		options.no_schema ? syncpool_result_json(fetch(target, "program/computed_names")) : NULL,
		"facts", target->missing ? "[]" : syncpool_result_json(fetch(target, "facts/locale")));
	SimpleStringList refused = {0};

	for (int row = 0; row < trials->count; row++)
	{
		char *what = psprintf("%s of table \"%s\"", syncpool_get(trials, row, "what"),
							  syncpool_get(trials, row, "label"));
		int errors = findings->errors;

		if (!simple_string_list_member(&refused, what))
			try_one(source, trials, row, what, findings);
		if (findings->errors > errors)
			simple_string_list_append(&refused, what);
	}
}

/*
 * After a sync, starts over with each table that is computed from others, which may
 * have been empty then.  Returns whether there is any.
 */
bool
computed_resync(Server *source, Server *target, const Tables *tables)
{
	SyncpoolResult *readers = fetch(source, "program/readers");
	bool any = false;

	for (int row = 0; row < readers->count; row++)
	{
		const Table *table = tables_find(tables, syncpool_get(readers, row, "name"));

		if (!table || !table->published)
			continue;
		pg_log_info("copying table \"%s\" again, now that the tables that its functions read are "
					"there",
					table->label);
		run(target, "SELECT syncpool.resync(%s, %s::regclass)", literal(target->subscription),
			literal(table->name));
		any = true;
	}
	return any;
}
