/*
 * check.c
 *	  syncpool.check(): what would stop or spoil a subscription's sync, or the
 *	  replication that follows it.
 *
 * It changes nothing on either server.  Whatever it cannot look at, be it a
 * locked table or the whole publisher, is a finding and not a reason to wait.
 * One snapshot serves throughout, so that the rows of a copy that commits
 * meanwhile are not taken for rows that were there before.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "catalog/pg_authid.h"
#include "utils/syscache.h"

#include "check/check.h"
#include "compat.h"

PG_FUNCTION_INFO_V1(syncpool_check);

static void
check_owner(SyncpoolCheck *check)
{
	HeapTuple tuple = SearchSysCache1(AUTHOID, ObjectIdGetDatum(check->sub->owner));
	Form_pg_authid role;

	if (!HeapTupleIsValid(tuple))
		elog(ERROR, "cache lookup failed for role %u", check->sub->owner);
	role = (Form_pg_authid) GETSTRUCT(tuple);
	if (!role->rolcanlogin)
		syncpool_check_report(check, SYNCPOOL_ERROR, "privilege", InvalidOid,
							  psprintf("the subscription's owner \"%s\" may not log in",
									   NameStr(role->rolname)),
							  "Workers run as that role: give it LOGIN, or change the owner.");
	ReleaseSysCache(tuple);
}

Datum
syncpool_check(PG_FUNCTION_ARGS)
{
	SyncpoolCheck check;
	SyncpoolSyncCheck sync = {.check = &check};

	syncpool_check_begin(&check, fcinfo);
	check_owner(&check);
	syncpool_check_publisher(&sync);
	foreach_ptr(SyncpoolCheckedTable, table, sync.tables)
	{
		CHECK_FOR_INTERRUPTS();
		syncpool_check_target(&sync, table);
	}
	syncpool_check_end(&check, fcinfo);
	return (Datum) 0;
}
