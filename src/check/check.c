/*
 * check.c
 *	  syncpool.check(): what would stop or spoil a subscription's sync.
 *
 * It changes nothing on either server.  Whatever it cannot look at, be it a
 * locked table or the whole publisher, is a finding and not a reason to wait.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "catalog/pg_authid.h"
#include "funcapi.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"

#include "catalog/records.h"
#include "compat.h"
#include "sql/access.h"
#include "check/check.h"
#include "load/legacy.h"

typedef struct Finding
{
	SyncpoolSeverity severity;
	Oid relid;
	const char *problem;
	const char *hint;
} Finding;

PGDLLEXPORT Datum syncpool_check(PG_FUNCTION_ARGS);
PG_FUNCTION_INFO_V1(syncpool_check);

void
syncpool_check_report(SyncpoolCheck *check, SyncpoolSeverity severity, Oid relid,
					  const char *problem, const char *hint)
{
	Finding *finding = palloc(sizeof(Finding));

	*finding = (Finding){severity, relid, problem, hint};
	check->findings = lappend(check->findings, finding);
}

SyncpoolCheckedTable *
syncpool_check_add_table(SyncpoolCheck *check, Oid relid)
{
	SyncpoolCheckedTable *table = palloc0(sizeof(SyncpoolCheckedTable));

	table->relid = relid;
	table->to_copy = true;
	table->source.relname = get_rel_name(relid);
	table->source.nspname = get_namespace_name(get_rel_namespace(relid));
	if (!table->source.relname || !table->source.nspname)
		return NULL;

	check->tables = lappend(check->tables, table);
	return table;
}

static void
add_subscribed_tables(SyncpoolCheck *check)
{
	const SyncpoolCensus *census = syncpool_census_take(check->watched);
	List *loading = syncpool_legacy_tables(check->sub->oid);

	for (int i = 0; i < census->ntables; i++)
	{
		const SyncpoolTableStatus *status = &census->tables[i];
		SyncpoolCheckedTable *table = syncpool_check_add_table(check, status->relid);

		if (!table)
			continue;
		table->to_copy = !status->copied;
		table->in_load = list_member_oid(loading, status->relid);
	}
}

static void
check_owner(SyncpoolCheck *check)
{
	HeapTuple tuple = SearchSysCache1(AUTHOID, ObjectIdGetDatum(check->sub->owner));
	Form_pg_authid role;

	if (!HeapTupleIsValid(tuple))
		elog(ERROR, "cache lookup failed for role %u", check->sub->owner);
	role = (Form_pg_authid) GETSTRUCT(tuple);
	if (!role->rolcanlogin)
		syncpool_check_report(check, SYNCPOOL_STOPS, InvalidOid,
							  psprintf("the subscription's owner \"%s\" may not log in",
									   NameStr(role->rolname)),
							  "Workers run as that role: give it LOGIN, or change the owner.");
	ReleaseSysCache(tuple);
}

static void
put_findings(ReturnSetInfo *result, List *findings, SyncpoolSeverity severity)
{
	ListCell *cell;

	foreach(cell, findings)
	{
		const Finding *finding = lfirst(cell);
		Datum values[4];
		bool nulls[4] = {false, !OidIsValid(finding->relid), false, false};

		if (finding->severity != severity)
			continue;
		values[0] = CStringGetTextDatum(severity == SYNCPOOL_STOPS ? "error" : "warning");
		values[1] = ObjectIdGetDatum(finding->relid);
		values[2] = CStringGetTextDatum(finding->problem);
		values[3] = CStringGetTextDatum(finding->hint);
		tuplestore_putvalues(result->setResult, result->setDesc, values, nulls);
	}
}

Datum
syncpool_check(PG_FUNCTION_ARGS)
{
	SyncpoolCheck check = {.sub = syncpool_arg_owned_subscription(fcinfo)};
	List *watched;
	ListCell *cell;

	InitMaterializedSRF(fcinfo, 0);

	/*
	 * One snapshot serves throughout, so that the rows of a copy that commits
	 * meanwhile are not taken for rows that were there before.
	 */
	watched = syncpool_observe_subscriptions(syncpool_observe_begin(), check.sub->oid);
	if (watched == NIL)
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_OBJECT),
				errmsg("subscription \"%s\" was dropped", check.sub->name));
	check.watched = linitial(watched);
	add_subscribed_tables(&check);

	check_owner(&check);
	syncpool_check_publisher(&check);
	syncpool_check_local_capacity(&check);
	foreach(cell, check.tables)
	{
		CHECK_FOR_INTERRUPTS();
		syncpool_check_target(&check, lfirst(cell));
	}
	syncpool_observe_end();

	put_findings((ReturnSetInfo *) fcinfo->resultinfo, check.findings, SYNCPOOL_STOPS);
	put_findings((ReturnSetInfo *) fcinfo->resultinfo, check.findings, SYNCPOOL_SPOILS);
	return (Datum) 0;
}
