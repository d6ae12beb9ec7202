/*
 * confine.c
 *	  Keeping a lesser role's function from running as a superuser.
 *
 * The program restores a schema as a superuser, and the server then folds the
 * constants of partition keys, generated columns and constraints, which calls
 * their functions.  With syncpool.confine_functions on, such a function runs as its
 * owner and cannot write.  Whoever calls it, it leaves no setting or temporary
 * object behind in the session.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/htup_details.h"
#include "access/table.h"
#include "access/xact.h"
#include "catalog/pg_constraint.h"
#include "catalog/pg_depend.h"
#include "catalog/pg_language.h"
#include "catalog/pg_operator.h"
#include "catalog/pg_proc.h"
#include "fmgr.h"
#include "miscadmin.h"
#include "utils/fmgroids.h"
#include "utils/guc.h"
#include "utils/syscache.h"

#include "base/settings.h"
#include "control/hooks.h"

static needs_fmgr_hook_type next_needs_hook;
static fmgr_hook_type next_hook;

/* The function that is about to be called, and its owner. */
static PGFunction starting;
static Oid starting_owner;

/* A domain's constraints are tested as a constant of its type is read, whatever they call. */
static bool
may_serve_domain(Oid function)
{
	Relation rel = table_open(DependRelationId, AccessShareLock);
	bool found = false;
	ScanKeyData keys[2];
	SysScanDesc scan;
	HeapTuple tuple;

	ScanKeyInit(&keys[0], Anum_pg_depend_refclassid, BTEqualStrategyNumber, F_OIDEQ,
				ObjectIdGetDatum(ProcedureRelationId));
	ScanKeyInit(&keys[1], Anum_pg_depend_refobjid, BTEqualStrategyNumber, F_OIDEQ,
				ObjectIdGetDatum(function));
	scan = systable_beginscan(rel, DependReferenceIndexId, true, NULL, lengthof(keys), keys);
	while (!found && (tuple = systable_getnext(scan)) != NULL)
	{
		Form_pg_depend user = (Form_pg_depend) GETSTRUCT(tuple);

		found = user->classid == OperatorRelationId ||
				(user->classid == ConstraintRelationId &&
				 OidIsValid(GetSysCacheOid1(CONSTROID, Anum_pg_constraint_contypid,
											ObjectIdGetDatum(user->objid))));
	}
	systable_endscan(scan);
	table_close(rel, AccessShareLock);
	return found;
}

/*
 * The owner of a function that is to be confined, or InvalidOid.  One in SQL that
 * is not declared immutable is never folded, and an index may count on its being
 * inlined, which the hook would prevent.
 */
static Oid
confining_role(Oid function)
{
	HeapTuple tuple = syncpool_confine_functions ?
						  SearchSysCache1(PROCOID, ObjectIdGetDatum(function)) :
						  NULL;
	Form_pg_proc form;
	bool is_exempt;
	Oid owner;

	if (!tuple)
		return InvalidOid;
	form = (Form_pg_proc) GETSTRUCT(tuple);
	owner = form->proowner;
	is_exempt = form->prolang == SQLlanguageId && form->provolatile != PROVOLATILE_IMMUTABLE;
	ReleaseSysCache(tuple);
	return superuser_arg(owner) || (is_exempt && !may_serve_domain(function)) ? InvalidOid : owner;
}

static bool
needs_hook(Oid function)
{
	return OidIsValid(confining_role(function)) || (next_needs_hook && next_needs_hook(function));
}

/* After an error, the abort restores all that this changes. */
static Datum
call_confined(PG_FUNCTION_ARGS)
{
	int level = NewGUCNestLevel();
	bool demote = superuser();
	bool was_read_only = XactReadOnly;
	Datum result;
	int context;
	Oid user;

	fcinfo->flinfo->fn_addr = starting;
	XactReadOnly |= demote;
	GetUserIdAndSecContext(&user, &context);
	SetUserIdAndSecContext(demote ? starting_owner : user,
						   context | SECURITY_LOCAL_USERID_CHANGE | SECURITY_RESTRICTED_OPERATION);
	result = FunctionCallInvoke(fcinfo);
	AtEOXact_GUC(false, level);
	SetUserIdAndSecContext(user, context);
	XactReadOnly = was_read_only;
	return result;
}

/*
 * The server undoes a function's own SECURITY DEFINER and SET before it tells us of the
 * end, so the two events do not nest within those.  We stand in for the function instead.
 */
static void
on_call(FmgrHookEventType event, FmgrInfo *info, Datum *private)
{
	if (next_hook)
		next_hook(event, info, private);
	if (event != FHET_START || !OidIsValid(starting_owner = confining_role(info->fn_oid)))
		return;
	starting = info->fn_addr;
	info->fn_addr = call_confined;
}

void
syncpool_confine_install(void)
{
	next_needs_hook = needs_fmgr_hook;
	needs_fmgr_hook = needs_hook;
	next_hook = fmgr_hook;
	fmgr_hook = on_call;
}
