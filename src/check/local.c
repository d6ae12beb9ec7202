/*
 * local.c
 *	  Opening local tables and trying users' code, without waiting or harm.
 */
#include "postgres.h"

#include "access/relation.h"
#include "storage/lmgr.h"

#include "check/local.h"
#include "compat.h"

void
syncpool_enter_sandbox(Oid role)
{
	Oid user;
	int context;

	syncpool_set_local("search_path", "");
	syncpool_set_local("lock_timeout", "1s");
	syncpool_set_local("transaction_read_only", "on");
	syncpool_set_local("check_function_bodies", "on");
	syncpool_set_local("client_min_messages", "error");

	/* Rolling back the subtransaction restores the user. */
	GetUserIdAndSecContext(&user, &context);
	SetUserIdAndSecContext(role,
						   context | SECURITY_LOCAL_USERID_CHANGE | SECURITY_RESTRICTED_OPERATION);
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
