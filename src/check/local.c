/*
 * local.c
 *	  Asking this server what the publisher is asked, and trying users' code.
 */
#include "postgres.h"

#include "access/relation.h"
#include "storage/lmgr.h"

#include "check/local.h"
#include "compat.h"

static void
set_local(const char *name, const char *value)
{
	(void) set_config_option(name, value, PGC_SUSET, PGC_S_SESSION, GUC_ACTION_LOCAL, true, 0,
							 false);
}

void
syncpool_enter_sandbox(Oid role)
{
	Oid user;
	int context;

	set_local("search_path", "");
	set_local("lock_timeout", "1s");
	set_local("transaction_read_only", "on");
	set_local("check_function_bodies", "on");
	set_local("client_min_messages", "error");

	/* Rolling back the subtransaction restores the user. */
	GetUserIdAndSecContext(&user, &context);
	SetUserIdAndSecContext(role,
						   context | SECURITY_LOCAL_USERID_CHANGE | SECURITY_RESTRICTED_OPERATION);
}

static SyncpoolRows
make_rows(int count, int width)
{
	return (SyncpoolRows){count, width,
						  palloc_extended(((Size) count * width + 1) * sizeof(char *),
										  MCXT_ALLOC_HUGE)};
}

SyncpoolRows
syncpool_rows_of_result(const PGresult *result)
{
	SyncpoolRows rows = make_rows(PQntuples(result), PQnfields(result));
	char **next = rows.values;

	for (int row = 0; row < rows.count; row++)
	{
		for (int column = 0; column < rows.width; column++)
			*next++ = PQgetisnull(result, row, column) ? NULL : PQgetvalue(result, row, column);
	}
	return rows;
}

SyncpoolRows
syncpool_rows_of_query(const char *sql)
{
	SyncpoolDb *db = syncpool_local_db();
	SyncpoolResult *result = db->run(db, sql);

	return (SyncpoolRows){result->count, result->width, result->values};
}

Relation
syncpool_open_without_waiting(Oid relid, bool *locked)
{
	Relation rel;

	*locked = !ConditionalLockRelationOid(relid, AccessShareLock);
	if (*locked)
		return NULL;

	rel = try_relation_open(relid, NoLock);
	if (!rel)
		UnlockRelationOid(relid, AccessShareLock);
	return rel;
}
