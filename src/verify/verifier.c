/*
 * verifier.c
 *	  Sets up both sessions for comparing tables, and reports progress.
 */
#include "postgres.h"

#include "mb/pg_wchar.h"
#include "utils/builtins.h"
#include "utils/bytea.h"
#include "utils/timestamp.h"

#include "base/stop_point.h"
#include "common/settings.h"
#include "compat.h"
#include "verify/verifier.h"

#define FIRST_REPORT_MS 2000
#define REPORT_INTERVAL_MS 3000
#define BAR_WIDTH 20

/* What both sessions set, so that values print alike. */
#define PRINT_SETTINGS (SYNCPOOL_SET_OUTPUT | SYNCPOOL_SET_CANONICAL | SYNCPOOL_SET_LANGUAGE)

/*
 * Learns what there is to know of the publisher, through a session that still
 * has the settings of a WAL sender.  The caller has set sub and context.
 */
void
syncpool_verifier_attach(SyncpoolVerifier *verifier, SyncpoolConn *conn)
{
	SyncpoolConventions *conventions = &verifier->conventions;
	PGresult *result =
		syncpool_conn_query(conn,
							psprintf("SELECT pg_is_in_recovery(), current_setting('TimeZone'),"
									 " current_setting('bytea_output') = 'hex',"
									 " current_setting('server_encoding'), %s",
									 syncpool_hash_probe()),
							"1 btbtb");

	verifier->conn = conn;
	verifier->on_standby = syncpool_result_bool(result, 0, 0);
	strlcpy(conventions->publisher_zone, PQgetvalue(result, 0, 1), TZ_STRLEN_MAX + 1);
	strlcpy(conventions->local_zone, GetConfigOptionResetString("TimeZone"), TZ_STRLEN_MAX + 1);
	conventions->publisher_bytea_output = syncpool_result_bool(result, 0, 2) ? BYTEA_OUTPUT_HEX :
																			   BYTEA_OUTPUT_ESCAPE;
	verifier->same_encoding = strcmp(PQgetvalue(result, 0, 3), GetDatabaseEncodingName()) == 0;
	verifier->same_hashes = syncpool_result_bool(result, 0, 4) &&
							SYNCPOOL_GUARD("verify-same-hashes");

	verifier->started = GetCurrentTimestamp();
	verifier->next_report = syncpool_after(FIRST_REPORT_MS);
}

/* They last until the caller leaves the nest level that it has opened. */
void
syncpool_output_settings_apply(void)
{
	for (const SyncpoolSetting *setting = syncpool_settings; setting->name; setting++)
	{
		if (setting->group & PRINT_SETTINGS)
			(void) set_config_option(setting->name, setting->value, PGC_USERSET, PGC_S_SESSION,
									 GUC_ACTION_SAVE, true, 0, false);
	}
}

/*
 * Readies the publisher's open transaction for reading tables.  Each statement
 * is followed by a rollback to the savepoint, so that we never wait for one
 * table's lock with another's held.
 */
void
syncpool_output_settings_send(SyncpoolConn *conn)
{
	StringInfoData sql;

	/* Without row_security a policy raises an error, where it would have hidden rows. */
	initStringInfo(&sql);
	appendStringInfoString(&sql, "SELECT count(set_config(name, value, true)) FROM (VALUES"
								 " ('row_security', 'off'), ('enable_hashagg', 'on'),"
								 " ('max_parallel_workers_per_gather', '0')");
	syncpool_append_settings(&sql, PRINT_SETTINGS, conn->version);
	appendStringInfoString(&sql, ") s(name, value); SAVEPOINT unlocked");
	syncpool_conn_command(conn, sql.data);
}

static char *
pretty_size(int64 bytes)
{
	return TextDatumGetCString(DirectFunctionCall1(pg_size_pretty, Int64GetDatum(bytes)));
}

/* Sends a notice if one is due.  bytes_in_hand are those read of the present table. */
void
syncpool_verifier_report(SyncpoolVerifier *verifier, int64 bytes_in_hand)
{
	int64 done = Min(verifier->bytes_done + bytes_in_hand, verifier->bytes);
	double share = verifier->bytes > 0 ? Max((double) done / (double) verifier->bytes, 0) : 0;
	StringInfoData line;

	if (verifier->ntables == 0 || syncpool_until(verifier->next_report) > 0)
		return;
	verifier->next_report = syncpool_after(REPORT_INTERVAL_MS);

	initStringInfo(&line);
	for (int i = 0; i < BAR_WIDTH; i++)
		appendStringInfoChar(&line, i + 1 <= share * BAR_WIDTH ? '#' : '.');
	appendStringInfo(&line, "] %.1f%%, %d of %d tables compared, %s of %s", share * 100,
					 verifier->tables_done, verifier->ntables, pretty_size(done),
					 pretty_size(verifier->bytes));
	if (share > 0.001 && share < 1)
	{
		int left = (int) ((double) syncpool_since(verifier->started) / 1000 * (1 - share) / share);

		appendStringInfo(&line, ", %d:%02d:%02d left", left / SECS_PER_HOUR,
						 left / SECS_PER_MINUTE % MINS_PER_HOUR, left % SECS_PER_MINUTE);
	}
	ereport(NOTICE, errmsg_internal("[%s", line.data));
}
