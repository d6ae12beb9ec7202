/*
 * access.c
 *	  Argument and privilege checks that the SQL functions share.
 */
#include "postgres.h"

#include "catalog/pg_authid.h"
#include "catalog/pg_type.h"
#include "miscadmin.h"
#include "catalog/pg_namespace.h"
#include "utils/array.h"
#include "utils/lsyscache.h"
#include "utils/rls.h"

#include "base/system.h"
#include "catalog/records.h"
#include "compat.h"
#include "pool/state.h"
#include "sql/access.h"

void
syncpool_require_preload(void)
{
	if (syncpool_state == NULL)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("pg_syncpool must be loaded through \"shared_preload_libraries\""),
				errhint("Add pg_syncpool to \"shared_preload_libraries\" and restart the server."));
}

void
syncpool_require_pooled(const Subscription *sub)
{
	if (!syncpool_is_pooled(sub->oid))
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("subscription \"%s\" is synced by core, not by the pool", sub->name),
				errhint("Hand it to the pool with syncpool.set_enabled()."));
}

Datum
syncpool_arg_required(FunctionCallInfo fcinfo, int argno, const char *name)
{
	if (PG_ARGISNULL(argno))
		ereport(ERROR, errcode(ERRCODE_NULL_VALUE_NOT_ALLOWED),
				errmsg("%s must not be null", name));
	return PG_GETARG_DATUM(argno);
}

/* The first argument's, which the caller must own unless it is a monitor and that will do. */
static Subscription *
subscription_argument(FunctionCallInfo fcinfo, bool monitors_too)
{
	const char *name;
	Oid subid;

	syncpool_require_preload();
	name = NameStr(*DatumGetName(syncpool_arg_required(fcinfo, 0, "subscription name")));
	subid = get_subscription_oid(name, false);
	if (!object_ownercheck(SubscriptionRelationId, subid, GetUserId()) &&
		!(monitors_too && has_privs_of_role(GetUserId(), ROLE_PG_MONITOR)))
		aclcheck_error(ACLCHECK_NOT_OWNER, OBJECT_SUBSCRIPTION, name);
	return GetSubscription(subid, false);
}

bool
syncpool_may_read(Oid relid)
{
	bool is_missing = false;

	return pg_class_aclcheck_ext(relid, GetUserId(), ACL_SELECT, &is_missing) == ACLCHECK_OK &&
		   object_aclcheck(NamespaceRelationId, get_rel_namespace(relid), GetUserId(), ACL_USAGE) ==
			   ACLCHECK_OK &&
		   check_enable_rls(relid, InvalidOid, true) != RLS_ENABLED;
}

Subscription *
syncpool_arg_subscription_without_password(FunctionCallInfo fcinfo)
{
	Subscription *sub = subscription_argument(fcinfo, false);

	if (!syncpool_catalog_is_current())
		syncpool_catalog_report_outdated(ERROR);
	return sub;
}

Subscription *
syncpool_arg_owned_subscription(FunctionCallInfo fcinfo)
{
	Subscription *sub = syncpool_arg_subscription_without_password(fcinfo);

	/* In the words of ALTER SUBSCRIPTION.  The option is new in 16. */
	if (PG_VERSION_NUM >= 160000 && !syncpool_sub_password_required(sub) && !superuser())
		ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				errmsg("password_required=false is superuser-only"),
				errdetail("Subscription \"%s\" may connect without a password.", sub->name),
				errhint("Call this function as a superuser."));
	return sub;
}

Subscription *
syncpool_arg_visible_subscription(FunctionCallInfo fcinfo)
{
	return subscription_argument(fcinfo, true);
}

static void
check_subscribed(const Subscription *sub, Oid relid)
{
	if (get_rel_name(relid) == NULL)
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_TABLE),
				errmsg("relation with OID %u does not exist", relid));
	if (!syncpool_is_subscribed(sub->oid, relid))
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_OBJECT),
				errmsg("table \"%s\" is not in subscription \"%s\"", get_rel_name(relid),
					   sub->name),
				errhint("The view syncpool.tables lists the subscribed tables."));
}

Oid
syncpool_arg_table(FunctionCallInfo fcinfo, int argno, const Subscription *sub)
{
	check_subscribed(sub, DatumGetObjectId(syncpool_arg_required(fcinfo, argno, "table")));
	return PG_GETARG_OID(argno);
}

List *
syncpool_arg_tables(FunctionCallInfo fcinfo, int argno, const Subscription *sub)
{
	List *relids = NIL;
	Datum *elements;
	int count;

	if (PG_ARGISNULL(argno) || array_contains_nulls(PG_GETARG_ARRAYTYPE_P(argno)))
		ereport(ERROR, errcode(ERRCODE_NULL_VALUE_NOT_ALLOWED), errmsg("tables must not be null"));

	deconstruct_array(PG_GETARG_ARRAYTYPE_P(argno), REGCLASSOID, sizeof(Oid), true, TYPALIGN_INT,
					  &elements, NULL, &count);
	for (int i = 0; i < count; i++)
	{
		Oid relid = DatumGetObjectId(elements[i]);

		check_subscribed(sub, relid);
		relids = list_append_unique_oid(relids, relid);
	}
	return relids;
}
