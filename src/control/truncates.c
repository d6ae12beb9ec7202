/*
 * truncates.c
 *	  Lets a TRUNCATE pass the way back of a migration.
 *
 * The stream names neither a partitioned table nor one that is not published, and
 * PostgreSQL's own apply worker does not truncate a table without all that reference
 * it.  No event trigger fires for a TRUNCATE, so it is we who call the function of
 * follow/base.sql that has the other server do without those keys for the moment.
 */
#include "postgres.h"

#include "catalog/namespace.h"
#include "catalog/pg_inherits.h"
#include "catalog/pg_proc.h"
#include "catalog/pg_type.h"
#include "commands/event_trigger.h"
#include "fmgr.h"
#include "miscadmin.h"
#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"

#include "compat.h"
#include "control/hooks.h"

/* InvalidOid unless schema changes are captured here. */
static Oid
find_function(void)
{
	static const Oid types[] = {OIDARRAYOID, BOOLOID};
	Oid function = InvalidOid;
	HeapTuple tuple;

	if (!OidIsValid(get_event_trigger_oid("syncpool_end_2", true)))
		return InvalidOid;
	tuple = SearchSysCache3(PROCNAMEARGSNSP, CStringGetDatum("around_truncate"),
							PointerGetDatum(buildoidvector(types, lengthof(types))),
							ObjectIdGetDatum(get_namespace_oid("syncpool_migration", true)));
	if (!HeapTupleIsValid(tuple))
		return InvalidOid;
	if (superuser_arg(((Form_pg_proc) GETSTRUCT(tuple))->proowner))
		function = ((Form_pg_proc) GETSTRUCT(tuple))->oid;
	ReleaseSysCache(tuple);
	return function;
}

/* Call it before the statement runs, and when it is done. */
void
syncpool_truncate_announce(const TruncateStmt *statement, bool done)
{
	Oid function = find_function();
	ArrayBuildState *tables = NULL;

	if (!OidIsValid(function))
		return;
	foreach_ptr(RangeVar, name, statement->relations)
	{
		Oid relid = RangeVarGetRelid(name, NoLock, true);

		if (!OidIsValid(relid) || get_rel_persistence(relid) != RELPERSISTENCE_PERMANENT)
			continue;
		foreach_oid(table,
					name->inh ? find_all_inheritors(relid, NoLock, NULL) : list_make1_oid(relid))
			tables = accumArrayResult(tables, ObjectIdGetDatum(table), false, OIDOID,
									  CurrentMemoryContext);
	}
	if (tables)
		(void) OidFunctionCall2(function, makeArrayResult(tables, CurrentMemoryContext),
								BoolGetDatum(done));
}
