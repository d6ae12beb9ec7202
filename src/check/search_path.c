/*
 * search_path.c
 *	  Reports the functions that writing a row calls, and that need a search_path.
 *
 * To the search of src/common we add the language's validator, which resolves
 * the names in an SQL function, and in PL/pgSQL's declarations.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "catalog/pg_language.h"
#include "catalog/pg_proc.h"
#include "utils/rel.h"
#include "utils/syscache.h"

#include "base/error.h"
#include "check/check.h"
#include "check/local.h"
#include "compat.h"
#include "publisher/db.h"

static void
run_validator(void *arg)
{
	Form_pg_proc form = arg;
	Oid validator = GetSysCacheOid1(LANGOID, Anum_pg_language_lanvalidator,
									ObjectIdGetDatum(form->prolang));

	syncpool_enter_sandbox(form->proowner);
	(void) OidFunctionCall1(validator, ObjectIdGetDatum(form->oid));
}

static const char *
validate(Oid function)
{
	HeapTuple tuple = SearchSysCacheCopy1(PROCOID, ObjectIdGetDatum(function));
	const ErrorData *error = tuple ? syncpool_check_attempt(run_validator, GETSTRUCT(tuple)) : NULL;

	return error && (error->sqlerrcode == ERRCODE_UNDEFINED_FUNCTION ||
					 error->sqlerrcode == ERRCODE_UNDEFINED_TABLE ||
					 error->sqlerrcode == ERRCODE_UNDEFINED_OBJECT) ?
			   error->message :
			   NULL;
}

bool
syncpool_check_search_path(SyncpoolSyncCheck *sync, const SyncpoolCheckedTable *table, Relation rel)
{
	char *relid = psprintf("%u", RelationGetRelid(rel));
	bool failed = false;
	int row;

	if (!sync->callers)
	{
		sync->judge = (SyncpoolPathJudge){syncpool_local_db(), validate};
		sync->callers = syncpool_query(sync->judge.db, "search_path/callers", "facts", "[]", NULL);
	}

	row = syncpool_find_row(sync->callers, "relid", relid);
	while (row > 0 && strcmp(syncpool_get(sync->callers, row - 1, "relid"), relid) == 0)
		row--;
	for (; row >= 0 && row < sync->callers->count &&
		   strcmp(syncpool_get(sync->callers, row, "relid"), relid) == 0;
		 row++)
	{
		const char *name = syncpool_get(sync->callers, row, "name");
		SyncpoolPathFault *fault;

		/* A published column's default is never used. */
		if (syncpool_get_bool(sync->callers, row, "is_default") &&
			(!table->described || syncpool_source_column(&table->source, name) >= 0))
			continue;
		fault = syncpool_path_fault(&sync->judge,
									(Oid) syncpool_get_int(sync->callers, row, "function"));
		failed |= fault != NULL;

		/* Each function is reported once for a table, however many partitions use it. */
		if (!fault || fault->reported_for == table->relid)
			continue;
		fault->reported_for = table->relid;
		syncpool_check_report(sync->check, SYNCPOOL_ERROR, "search_path", table->relid,
							  psprintf("%s \"%s\" calls function %s, which needs a search_path: %s",
									   syncpool_get(sync->callers, row, "kind"), name,
									   fault->function, fault->why),
							  SYNCPOOL_SEARCH_PATH_HINT);
	}
	return failed;
}
