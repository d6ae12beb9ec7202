/*
 * scope.c
 *	  Keeps what one table's triggers do to the session from the next table.
 */
#include "postgres.h"

#include "catalog/namespace.h"
#include "commands/prepare.h"
#include "commands/sequence.h"
#include "miscadmin.h"
#include "storage/lock.h"
#include "utils/guc.h"
#include "utils/portal.h"

#include "base/stop_point.h"
#include "target/scope.h"

void
syncpool_scope_enter(SyncpoolScope *scope)
{
	GetUserIdAndSecContext(&scope->userid, &scope->security_context);
	scope->guc_level = NewGUCNestLevel();
}

void
syncpool_scope_leave(const SyncpoolScope *scope, bool thoroughly)
{
	if (!SYNCPOOL_GUARD("session-reset"))
	{
		AtEOXact_GUC(true, scope->guc_level);
		return;
	}
	AtEOXact_GUC(false, scope->guc_level);
	SetUserIdAndSecContext(scope->userid, scope->security_context);
	if (thoroughly)
		syncpool_scope_discard();
}

/* What DISCARD ALL would remove, less the settings and the cached plans. */
void
syncpool_scope_discard(void)
{
	PortalHashTableDeleteAll();
	DropAllPreparedStatements();
	LockReleaseAll(USER_LOCKMETHOD, true);
	ResetTempTableNamespace();
	ResetSequenceCaches();
}
