/*
 * settings.c
 *	  The syncpool.* settings.
 */
#include "postgres.h"

#include <limits.h>

#include "miscadmin.h"
#include "mb/pg_wchar.h"
#include "postmaster/bgworker.h"
#include "utils/guc.h"

#include "base/settings.h"

int syncpool_max_workers = 4;
int syncpool_idle_timeout = 10 * 1000;
int syncpool_split_threshold = 32 * 1024;
int syncpool_defer_indexes_threshold = 1024;
bool syncpool_direct_load = true;
int syncpool_max_rate = 0;
int syncpool_max_snapshot_age = 5 * 60 * 1000;
bool syncpool_confine_functions = false;
int syncpool_watch_interval = 10 * 1000;
bool syncpool_auto_analyze = true;
int syncpool_on_unsafe_copy = ERROR;

static const struct config_enum_entry unsafe_copy_options[] = {
	{"error", ERROR, false},
	{"warning", WARNING, false},
	{NULL, 0, false},
};

#ifdef SYNCPOOL_STOP_POINTS
static bool stop_points_compiled = true;
#endif

static void
define_reloadable(const char *name, const char *description, const char *special, int *variable,
				  int least, int unit)
{
	DefineCustomIntVariable(name, description, special, variable, *variable, least, INT_MAX,
							PGC_SIGHUP, unit, NULL, NULL, NULL);
}

void
syncpool_settings_define(void)
{
	DefineCustomIntVariable("syncpool.max_workers",
							"Sets the size of the pool, for the whole cluster.",
							"0 holds back the tables of every pooled subscription.",
							&syncpool_max_workers, syncpool_max_workers, 0, SYNCPOOL_MAX_POOL_SIZE,
							PGC_POSTMASTER, 0, NULL, NULL, NULL);
	define_reloadable("syncpool.idle_timeout",
					  "Sets how long a pool worker without an assignment stays.", NULL,
					  &syncpool_idle_timeout, 0, GUC_UNIT_MS);
	define_reloadable("syncpool.split_threshold",
					  "Sets the size from which several workers copy one table.",
					  "-1 turns splitting off.", &syncpool_split_threshold, -1, GUC_UNIT_KB);
	define_reloadable("syncpool.defer_indexes_threshold",
					  "Sets the size from which an empty table is loaded and indexed in a stage.",
					  "-1 turns staging off.", &syncpool_defer_indexes_threshold, -1, GUC_UNIT_KB);
	DefineCustomBoolVariable("syncpool.direct_load", "Loads tables with the pool's own code.",
							 "Otherwise the server's ordinary insert and index build are used.",
							 &syncpool_direct_load, syncpool_direct_load, PGC_SIGHUP, 0, NULL, NULL,
							 NULL);
	define_reloadable("syncpool.max_snapshot_age",
					  "Sets how long a large table's copy keeps one snapshot on the publisher.",
					  "-1 keeps one snapshot for each table.", &syncpool_max_snapshot_age, -1,
					  GUC_UNIT_MS);
	define_reloadable("syncpool.max_rate",
					  "Sets how many bytes a second one subscription's copies may read.",
					  "0 is unlimited.", &syncpool_max_rate, 0, GUC_UNIT_BYTE);
	define_reloadable(
		"syncpool.watch_interval",
		"Sets how often the sources of ready tables are checked for changes that are not sent.",
		"0 checks only when the health is read.", &syncpool_watch_interval, 0, GUC_UNIT_MS);
	DefineCustomBoolVariable("syncpool.auto_analyze",
							 "Gathers planner statistics for tables once they are synced.", NULL,
							 &syncpool_auto_analyze, syncpool_auto_analyze, PGC_SIGHUP, 0, NULL,
							 NULL, NULL);
	DefineCustomEnumVariable(
		"syncpool.on_unsafe_copy",
		"Sets what happens to a table whose copy would lack rows or have them twice.", NULL,
		&syncpool_on_unsafe_copy, syncpool_on_unsafe_copy, unsafe_copy_options, PGC_SIGHUP, 0, NULL,
		NULL, NULL);
	DefineCustomBoolVariable("syncpool.confine_functions",
							 "Keeps other roles' functions from running as a superuser.",
							 "The program pg_syncpool sets this for its own sessions.",
							 &syncpool_confine_functions, false, PGC_SUSET,
							 GUC_NO_SHOW_ALL | GUC_NOT_IN_SAMPLE | GUC_DISALLOW_IN_FILE, NULL, NULL,
							 NULL);
#ifdef SYNCPOOL_STOP_POINTS
	DefineCustomBoolVariable("syncpool.stop_points_compiled",
							 "Shows that this is a build for testing.", NULL, &stop_points_compiled,
							 true, PGC_INTERNAL, GUC_NOT_IN_SAMPLE | GUC_DISALLOW_IN_FILE, NULL,
							 NULL, NULL);
#endif
	MarkGUCPrefixReserved("syncpool");
}

void
syncpool_disable_timeouts(void)
{
	static const char *const timeouts[] = {"statement_timeout", "lock_timeout",
										   "transaction_timeout",
										   "idle_in_transaction_session_timeout",
										   "idle_session_timeout"};

	for (size_t i = 0; i < lengthof(timeouts); i++)
	{
		if (GetConfigOption(timeouts[i], true, false) != NULL)
			SetConfigOption(timeouts[i], "0", PGC_SUSET, PGC_S_OVERRIDE);
	}
	SetConfigOption("default_transaction_isolation", "read committed", PGC_SUSET, PGC_S_OVERRIDE);
}

void
syncpool_connect_as_worker(Oid dbid, Oid userid)
{
	SetConfigOption("session_replication_role", "replica", PGC_SUSET, PGC_S_OVERRIDE);
	BackgroundWorkerInitializeConnectionByOid(dbid, userid, 0);
	SetConfigOption("search_path", "", PGC_SUSET, PGC_S_OVERRIDE);
	syncpool_disable_timeouts();
	syncpool_override_for_stream();
}

void
syncpool_override_for_stream(void)
{
	/* Rows are written whatever this says, but a trigger or a default's nextval() would fail. */
	SetConfigOption("default_transaction_read_only", "off", PGC_SUSET, PGC_S_OVERRIDE);

	/* Names and values are read as they were sent. */
	SetConfigOption("client_encoding", GetDatabaseEncodingName(), PGC_SUSET, PGC_S_OVERRIDE);
	SetConfigOption("array_nulls", "on", PGC_SUSET, PGC_S_OVERRIDE);
	SetConfigOption("xmloption", "content", PGC_SUSET, PGC_S_OVERRIDE);
}
