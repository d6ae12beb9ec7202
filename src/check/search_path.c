/*
 * search_path.c
 *	  Finds the functions that writing a row calls, and that need a search_path.
 *
 * Replication writes with an empty search_path.  A function's body is resolved
 * only when it runs, so one that works for the application can fail there, and
 * perhaps not before the first row that takes a certain branch.  The language's
 * validator finds such names in an SQL function, and in PL/pgSQL's declarations.
 * For the rest the body is searched for unqualified names of objects that exist
 * only outside pg_catalog.  Statements that are put together at run time escape.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/htup_details.h"
#include "access/table.h"
#include "catalog/namespace.h"
#include "catalog/pg_constraint.h"
#include "catalog/pg_language.h"
#include "catalog/pg_namespace.h"
#include "catalog/pg_operator.h"
#include "catalog/pg_partitioned_table.h"
#include "catalog/pg_proc.h"
#include "catalog/pg_type.h"
#include "commands/proclang.h"
#include "commands/trigger.h"
#include "common/keywords.h"
#include "nodes/nodeFuncs.h"
#include "parser/scansup.h"
#include "utils/builtins.h"
#include "utils/catcache.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/regproc.h"
#include "utils/rel.h"
#include "utils/syscache.h"

#include "base/error.h"
#include "base/system.h"
#include "check/check.h"
#include "check/local.h"
#include "common/tokens.h"
#include "compat.h"

typedef struct Verdict
{
	Oid function;
	Oid culprit;	  /* the function itself, or one that it calls */
	const char *why;  /* NULL if it needs no search_path, or is still being judged */
	Oid reported_for; /* the last table with a finding about this culprit */
} Verdict;

/* The search of one expression or function body. */
typedef struct Search
{
	HTAB *verdicts;
	const Verdict *found;
} Search;

/* A catalog with an index that begins with the name. */
typedef struct Catalog
{
	const char *what;
	Oid relid;
	Oid index;
	AttrNumber name;
	AttrNumber schema;
} Catalog;

static const Catalog functions = {"function", ProcedureRelationId, ProcedureNameArgsNspIndexId,
								  Anum_pg_proc_proname, Anum_pg_proc_pronamespace};
static const Catalog relations = {"relation", RelationRelationId, ClassNameNspIndexId,
								  Anum_pg_class_relname, Anum_pg_class_relnamespace};
static const Catalog types = {"type", TypeRelationId, TypeNameNspIndexId, Anum_pg_type_typname,
							  Anum_pg_type_typnamespace};
static const Catalog operators = {"operator", OperatorRelationId, OperatorNameNspIndexId,
								  Anum_pg_operator_oprname, Anum_pg_operator_oprnamespace};

static bool judge_function(Oid function, void *arg);

static bool
exists_only_elsewhere(const Catalog *catalog, const char *name)
{
	Relation rel = table_open(catalog->relid, AccessShareLock);
	bool built_in = false;
	bool elsewhere = false;
	ScanKeyData key;
	SysScanDesc scan;
	HeapTuple tuple;

	ScanKeyInit(&key, catalog->name, BTEqualStrategyNumber, F_NAMEEQ,
				DirectFunctionCall1(namein, CStringGetDatum(name)));
	scan = systable_beginscan(rel, catalog->index, true, NULL, 1, &key);
	while ((tuple = systable_getnext(scan)) != NULL)
	{
		bool isnull;
		Oid schema =
			DatumGetObjectId(heap_getattr(tuple, catalog->schema, RelationGetDescr(rel), &isnull));

		built_in |= schema == PG_CATALOG_NAMESPACE;
		elsewhere |= !isAnyTempNamespace(schema) &&
					 strcmp(get_namespace_name(schema), "information_schema") != 0;
	}
	systable_endscan(scan);
	table_close(rel, AccessShareLock);
	return elsewhere && !built_in;
}

/* The name at that position, case-folded as the parser would; NULL if it is no name. */
static const char *
name_at(const SyncpoolTokens *tokens, int position)
{
	const SyncpoolToken *token = position >= 0 && position < tokens->count ?
									 &tokens->items[position] :
									 NULL;

	if (!token || !syncpool_token_is_name(token))
		return NULL;
	return token->kind == SYNCPOOL_TOKEN_QUOTED ?
			   token->text :
			   downcase_identifier(token->text, (int) strlen(token->text), false, true);
}

/* Is it defined in the body itself, as in "WITH name AS" or "TEMP TABLE name"? */
static bool
is_local_name(const SyncpoolTokens *tokens, const char *name)
{
	for (int i = 1; i < tokens->count; i++)
	{
		const char *other = name_at(tokens, i);

		if (other && strcmp(other, name) == 0 &&
			(syncpool_token_at(tokens, i - 1, "with") ||
			 syncpool_token_at(tokens, i - 1, "recursive") ||
			 (syncpool_token_at(tokens, i + 1, "as") && syncpool_token_at(tokens, i - 1, ",")) ||
			 syncpool_token_at(tokens, i - 2, "temp") ||
			 syncpool_token_at(tokens, i - 2, "temporary")))
			return true;
	}
	return false;
}

static bool
is_in_relation_position(const SyncpoolTokens *tokens, int i)
{
	/* Not IS DISTINCT FROM x, nor extract(field FROM x) and its kin. */
	if (syncpool_token_at(tokens, i - 1, "from"))
		return !syncpool_token_at(tokens, i - 2, "distinct") &&
			   !(syncpool_token_at(tokens, i - 3, "(") &&
				 !syncpool_token_at(tokens, i - 2, "select"));
	return syncpool_token_at(tokens, i - 1, "join") || syncpool_token_at(tokens, i - 1, "update") ||
		   syncpool_token_at(tokens, i - 1, "only") ||
		   (syncpool_token_at(tokens, i - 1, "into") &&
			(syncpool_token_at(tokens, i - 2, "insert") ||
			 syncpool_token_at(tokens, i - 2, "merge")));
}

/* In which catalog the unqualified token at that position would be looked up, if in any. */
static const Catalog *
catalog_for(const SyncpoolTokens *tokens, int i)
{
	const SyncpoolToken *token = &tokens->items[i];

	if (token->kind == SYNCPOOL_TOKEN_SYMBOL)
		return strchr("(),;.:[]", token->text[0]) || strcmp(token->text, "=>") == 0 ? NULL :
																					  &operators;
	if (token->kind == SYNCPOOL_TOKEN_CONSTANT ||
		(token->kind == SYNCPOOL_TOKEN_WORD && ScanKeywordLookup(token->text, &ScanKeywords) >= 0 &&
		 (ScanKeywordCategories[ScanKeywordLookup(token->text, &ScanKeywords)] !=
			  UNRESERVED_KEYWORD ||
		  syncpool_token_at(tokens, i + 1, "("))))
		return NULL;
	if (syncpool_token_at(tokens, i - 1, "::"))
		return &types;
	if (syncpool_token_at(tokens, i + 1, "(") && !syncpool_token_at(tokens, i - 1, "into"))
		return &functions;
	return is_in_relation_position(tokens, i) ? &relations : NULL;
}

/* Judges the function that schema.name stands for, unless it is overloaded. */
static bool
judge_by_name(const char *schema, const char *name, Search *search)
{
	Oid nspid = get_namespace_oid(schema, true);
	CatCList *list = SearchSysCacheList1(PROCNAMEARGSNSP,
										 DirectFunctionCall1(namein, CStringGetDatum(name)));
	List *oids = NIL;

	for (int i = 0; i < list->n_members; i++)
	{
		Form_pg_proc form = (Form_pg_proc) GETSTRUCT(&list->members[i]->tuple);

		if (form->pronamespace == nspid)
			oids = lappend_oid(oids, form->oid);
	}
	ReleaseSysCacheList(list);
	return list_length(oids) == 1 && judge_function(linitial_oid(oids), search);
}

/* Returns why the body needs a search_path, or NULL; search gets a callee that does. */
static const char *
search_body(const char *body, Search *search)
{
	const SyncpoolTokens *tokens = syncpool_tokenize(body);

	for (int i = 0; i < tokens->count && !search->found; i++)
	{
		const char *name = name_at(tokens, i);
		const Catalog *catalog;

		if (syncpool_token_at(tokens, i - 1, "."))
		{
			if (name && name_at(tokens, i - 2) && syncpool_token_at(tokens, i + 1, "("))
				(void) judge_by_name(name_at(tokens, i - 2), name, search);
			continue;
		}
		if (syncpool_token_at(tokens, i + 1, ".") || (catalog = catalog_for(tokens, i)) == NULL)
			continue;

		if (!name)
			name = tokens->items[i].text;
		if (exists_only_elsewhere(catalog, name) && !is_local_name(tokens, name))
			return psprintf("it names %s \"%s\" without a schema", catalog->what, name);
	}
	return NULL;
}

static void
validate(void *arg)
{
	Form_pg_proc form = arg;
	Oid validator = GetSysCacheOid1(LANGOID, Anum_pg_language_lanvalidator,
									ObjectIdGetDatum(form->prolang));

	syncpool_enter_sandbox(form->proowner);
	(void) OidFunctionCall1(validator, ObjectIdGetDatum(form->oid));
}

static bool
search_expression(Node *node, Search *search)
{
	if (node == NULL)
		return false;
	if (check_functions_in_node(node, judge_function, search))
		return true;
	if (IsA(node, Query))
		return query_tree_walker((Query *) node, search_expression, search, 0);
	return expression_tree_walker(node, search_expression, search);
}

static char *
text_attribute(int cache, HeapTuple tuple, AttrNumber attnum)
{
	bool isnull;
	Datum value = SysCacheGetAttr(cache, tuple, attnum, &isnull);

	return isnull ? NULL : TextDatumGetCString(value);
}

static bool
sets_search_path(HeapTuple tuple)
{
	bool isnull;
	Datum settings = SysCacheGetAttr(PROCOID, tuple, Anum_pg_proc_proconfig, &isnull);

	return strstr(text_attribute(PROCOID, tuple, Anum_pg_proc_prosrc), "search_path") ||
		   (!isnull && strstr(OidOutputFunctionCall(F_ARRAY_OUT, settings), "search_path="));
}

static void
reach_verdict(Verdict *verdict, HeapTuple tuple, HTAB *verdicts)
{
	Form_pg_proc form = (Form_pg_proc) GETSTRUCT(tuple);
	const char *parsed = text_attribute(PROCOID, tuple, Anum_pg_proc_prosqlbody);
	Search search = {.verdicts = verdicts};
	const ErrorData *error;

	if ((form->prolang != SQLlanguageId && form->prolang != get_language_oid("plpgsql", true)) ||
		sets_search_path(tuple))
		return;

	if (parsed)
		(void) search_expression(stringToNode(parsed), &search);
	else if ((error = syncpool_check_attempt(validate, form)) != NULL &&
			 (error->sqlerrcode == ERRCODE_UNDEFINED_FUNCTION ||
			  error->sqlerrcode == ERRCODE_UNDEFINED_TABLE ||
			  error->sqlerrcode == ERRCODE_UNDEFINED_OBJECT))
		verdict->why = error->message;
	else
		verdict->why = search_body(text_attribute(PROCOID, tuple, Anum_pg_proc_prosrc), &search);

	if (search.found)
	{
		verdict->culprit = search.found->culprit;
		verdict->why = search.found->why;
	}
}

/* Returns true, and notes it in the Search, if the function needs a search_path. */
static bool
judge_function(Oid function, void *arg)
{
	Search *search = arg;
	Verdict *verdict;
	HeapTuple tuple;
	bool known;

	if (function < FirstNormalObjectId)
		return false;

	check_stack_depth();
	verdict = hash_search(search->verdicts, &function, HASH_ENTER, &known);
	if (!known)
	{
		*verdict = (Verdict){.function = function, .culprit = function};
		if ((tuple = SearchSysCacheCopy1(PROCOID, ObjectIdGetDatum(function))) != NULL)
			reach_verdict(verdict, tuple, search->verdicts);
	}
	if (verdict->why)
		search->found = verdict;
	return verdict->why != NULL;
}

/* One table's findings. */
typedef struct Examination
{
	SyncpoolSyncCheck *sync;
	Oid relid;
	bool failed;
} Examination;

/* Each function is reported once for a table, however many partitions use it. */
static void
report(Examination *exam, const Search *search, const char *what, const char *name)
{
	Verdict *culprit = hash_search(search->verdicts, &search->found->culprit, HASH_FIND, NULL);

	exam->failed = true;
	if (culprit->reported_for == exam->relid)
		return;
	culprit->reported_for = exam->relid;
	syncpool_check_report(exam->sync->check, SYNCPOOL_ERROR, "search_path", exam->relid,
						  psprintf("%s \"%s\" calls function %s, which needs a search_path: %s",
								   what, name, format_procedure_qualified(culprit->function),
								   culprit->why),
						  SYNCPOOL_SEARCH_PATH_HINT);
}

bool
syncpool_is_parked(const Node *constraint)
{
	const NullTest *first = is_orclause(constraint) ? linitial(((BoolExpr *) constraint)->args) :
													  NULL;

	return first && IsA(first, NullTest) && first->nulltesttype == IS_NOT_NULL &&
		   IsA(first->arg, Const) && !((Const *) first->arg)->constisnull;
}

static void
examine(Examination *exam, Node *expression, const char *what, const char *name)
{
	Search search = {.verdicts = exam->sync->functions};

	if (!syncpool_is_parked(expression) && search_expression(expression, &search))
		report(exam, &search, what, name);
}

static void
examine_text(Examination *exam, const char *tree, const char *what, const char *name)
{
	if (tree)
		examine(exam, stringToNode(tree), what, name);
}

static void
examine_indexes(Examination *exam, Relation rel)
{
	foreach_oid(indexid, RelationGetIndexList(rel))
	{
		HeapTuple tuple = SearchSysCacheCopy1(INDEXRELID, ObjectIdGetDatum(indexid));
		const char *name = get_rel_name(indexid);

		if (!tuple || !name)
			continue;
		examine_text(exam, text_attribute(INDEXRELID, tuple, Anum_pg_index_indexprs), "index",
					 name);
		examine_text(exam, text_attribute(INDEXRELID, tuple, Anum_pg_index_indpred), "index", name);
	}
}

/* The constraints of a domain, of the domains below it, and of an array's elements. */
static void
examine_type(Examination *exam, Oid type)
{
	HeapTuple tuple = type < FirstNormalObjectId ?
						  NULL :
						  SearchSysCacheCopy1(TYPEOID, ObjectIdGetDatum(type));
	Form_pg_type form = tuple ? (Form_pg_type) GETSTRUCT(tuple) : NULL;

	if (!form)
		return;
	examine_type(exam, form->typtype == TYPTYPE_DOMAIN ? form->typbasetype : form->typelem);

	foreach_ptr(HeapTupleData, constraint,
				syncpool_system_rows(ConstraintRelationId, ConstraintTypidIndexId,
									 Anum_pg_constraint_contypid, type, NULL))
		examine_text(exam, text_attribute(CONSTROID, constraint, Anum_pg_constraint_conbin),
					 "domain", NameStr(form->typname));
}

static void
examine_constraints(Examination *exam, const SyncpoolCheckedTable *table, Relation rel)
{
	TupleDesc desc = RelationGetDescr(rel);
	const TupleConstr *constraints = desc->constr;

	for (int i = 0; constraints && i < constraints->num_check; i++)
	{
		if (syncpool_check_is_enforced(&constraints->check[i]))
			examine_text(exam, constraints->check[i].ccbin, "check constraint",
						 constraints->check[i].ccname);
	}

	/* A published column's default is never used. */
	for (int i = 0; constraints && i < constraints->num_defval; i++)
	{
		Form_pg_attribute column = TupleDescAttr(desc, constraints->defval[i].adnum - 1);

		if (column->attgenerated ||
			(table->described &&
			 syncpool_source_column(&table->source, NameStr(column->attname)) < 0))
			examine_text(exam, constraints->defval[i].adbin, "column", NameStr(column->attname));
	}
	for (int i = 0; i < desc->natts; i++)
		examine_type(exam, TupleDescAttr(desc, i)->atttypid);
}

static void
examine_triggers(Examination *exam, Relation rel)
{
	/* A copy, since judging a function may rebuild the relation's cache entry. */
	const TriggerDesc *triggers = CopyTriggerDesc(rel->trigdesc);

	for (int i = 0; triggers && i < triggers->numtriggers; i++)
	{
		const Trigger *trigger = &triggers->triggers[i];
		Search search = {.verdicts = exam->sync->functions};

		if (trigger->tgenabled != TRIGGER_FIRES_ON_REPLICA &&
			trigger->tgenabled != TRIGGER_FIRES_ALWAYS)
			continue;
		if (judge_function(trigger->tgfoid, &search))
			report(exam, &search, "trigger", trigger->tgname);
		examine_text(exam, trigger->tgqual, "trigger", trigger->tgname);
	}
}

bool
syncpool_check_search_path(SyncpoolSyncCheck *sync, const SyncpoolCheckedTable *table, Relation rel)
{
	Examination exam = {.sync = sync, .relid = table->relid};

	if (sync->functions == NULL)
		sync->functions = syncpool_hash_table("syncpool functions", sizeof(Oid), sizeof(Verdict));

	examine_constraints(&exam, table, rel);
	examine_indexes(&exam, rel);
	examine_triggers(&exam, rel);
	if (rel->rd_rel->relkind == RELKIND_PARTITIONED_TABLE)
		examine_text(&exam,
					 text_attribute(PARTRELID,
									SearchSysCacheCopy1(PARTRELID,
														ObjectIdGetDatum(RelationGetRelid(rel))),
									Anum_pg_partitioned_table_partexprs),
					 "the partition key of", RelationGetRelationName(rel));
	return exam.failed;
}
