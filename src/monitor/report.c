/*
 * report.c
 *	  What "pg_syncpool status" shows of a closed database, for a role that it keeps out.
 *
 * Such a role is connected to another database, which has none of our functions.  So it
 * sets syncpool.report to a subscription's OID and shows that setting.  A background worker
 * then runs the program's queries in the subscription's database, as that role.
 */
#include "postgres.h"

#include "access/xact.h"
#include "access/xlog.h"
#include "catalog/pg_authid.h"
#include "mb/pg_wchar.h"
#include "utils/acl.h"
#include "utils/builtins.h"
#include "utils/guc.h"

#include "base/errand.h"
#include "base/xact.h"
#include "catalog/records.h"
#include "compat.h"
#include "monitor/status.h"
#include "publisher/db.h"

PGDLLEXPORT void syncpool_report_main(Datum argument);

typedef struct Request
{
	Oid subid;
	Oid userid;
	char json[1024 * 1024]; /* the reply, in UTF-8 */
} Request;

static char *subscription_oid;

static char *
stored(const SyncpoolResult *state, const char *key)
{
	int row = syncpool_find_row(state, "key", key);

	return row < 0 ? NULL : syncpool_get_or_null(state, row, "value");
}

static char *
read_report(const char *subname)
{
	const char *variables[] = {"subscription", subname, "publication", psprintf("%s_back", subname),
							   "is_source",	   "false", NULL};
	SyncpoolDb db = *syncpool_local_db();
	SyncpoolResult *state;
	SyncpoolResult *writers;

	db.variables = variables;
	state = syncpool_query(&db, "program/state", NULL);
	db.scope = stored(state, "scope");
	writers = syncpool_query(&db, "program/writers", "spare_pid", "0", NULL);
	return psprintf(
		"{\"stream\": %s, \"tables\": %s, \"progress\": %s, \"errors\": %s, \"written\": %s}",
		syncpool_result_json(syncpool_query(&db, "program/stream_of_pool", NULL)),
		syncpool_result_json(syncpool_query(&db, "program/subscribed_tables", NULL)),
		syncpool_result_json(syncpool_query(&db, "program/progress", NULL)),
		syncpool_result_json(syncpool_query(&db, "program/sync_errors", NULL)),
		syncpool_result_json(
			syncpool_query(&db, "program/writes", "known", stored(state, "counters"), "guarded",
						   syncpool_get(writers, 0, "guarded"), "extension", "true", "open",
						   syncpool_get(writers, 0, "open"), NULL)));
}

static void
make_report(void *arg)
{
	Request *request = arg;
	char *json;

	syncpool_xact_begin();
	if (!syncpool_catalog_is_current())
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("the database lacks this version of extension \"pg_syncpool\""));
	XactReadOnly = true;
	SetUserIdAndSecContext(request->userid,
						   SECURITY_LOCAL_USERID_CHANGE | SECURITY_RESTRICTED_OPERATION);
	json = read_report(GetSubscription(request->subid, false)->name);
	json = pg_server_to_any(json, (int) strlen(json), PG_UTF8);
	if (strlcpy(request->json, json, sizeof(request->json)) >= sizeof(request->json))
		ereport(ERROR, errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED), errmsg("the report is too long"));
	syncpool_xact_abort();
}

void
syncpool_report_main(Datum argument)
{
	syncpool_errand_serve(argument, make_report);
}

static const char *
show_report(void)
{
	Subscription *sub = IsTransactionState() && !RecoveryInProgress() ?
							GetSubscription(atooid(subscription_oid), true) :
							NULL;
	Request *request;

	if (sub == NULL)
		return "{}";
	if (!has_privs_of_role(GetUserId(), ROLE_PG_MONITOR) ||
		!DatumGetBool(DirectFunctionCall2(has_database_privilege_id, ObjectIdGetDatum(sub->dbid),
										  CStringGetTextDatum("CONNECT"))))
		ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				errmsg("permission denied for a report on subscription \"%s\"", sub->name),
				errhint("It needs pg_monitor, and CONNECT on the subscription's database."));

	request = palloc0(sizeof(Request));
	request->subid = sub->oid;
	request->userid = GetUserId();
	syncpool_errand_run("report", "syncpool_report_main", sub->dbid, request, sizeof(Request));
	return pg_any_to_server(request->json, (int) strlen(request->json), PG_UTF8);
}

void
syncpool_report_install(void)
{
	DefineCustomStringVariable("syncpool.report",
							   "Shows a subscription in another database, for the program.", NULL,
							   &subscription_oid, "", PGC_USERSET,
							   GUC_NO_SHOW_ALL | GUC_NOT_IN_SAMPLE | GUC_DISALLOW_IN_FILE, NULL,
							   NULL, show_report);
}
