/*
 * trial.c
 *	  Tries the publisher's rows against the local constraints that the
 *	  publisher does not vouch for.
 *
 * A copy obeys every local constraint, also one that is NOT VALID.  If the
 * publisher has the same one validated, its rows pass.  Otherwise the columns
 * concerned are fetched and the constraint is evaluated here.  Evaluating it
 * there would run its owner's code as the subscription's role.
 */
#include "postgres.h"

#include "catalog/partition.h"
#include "executor/executor.h"
#include "mb/pg_wchar.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "utils/lsyscache.h"
#include "utils/partcache.h"
#include "utils/ruleutils.h"

#include "base/error.h"
#include "check/check.h"
#include "check/local.h"
#include "common/tokens.h"
#include "compat.h"
#include "publisher/quote.h"

/* For all tables together. */
#define TRIALS_LIMIT_MS 10000
#define ROWS_BETWEEN_CLOCKS 1000

#define MAX_QUOTED_BYTES 100

#define VIOLATION_HINT \
	"Correct such rows there, or drop the constraint here and add it again as NOT VALID after the sync."

/* Its expressions are over the root's columns. */
typedef struct Test
{
	char *what;
	List *bound;	  /* of the partition that it applies to, or NIL */
	Expr *expression; /* NULL if only the column's type is to be tried */
	Bitmapset *columns;

	ExprState *bound_state;
	ExprState *state;
	char *failing_row;
} Test;

typedef struct Trial
{
	SyncpoolSyncCheck *sync;
	const SyncpoolCheckedTable *table;
	Relation root;
	List *tests;
	Bitmapset *columns; /* attribute numbers, which is the order in which they are fetched */
	FmgrInfo *inputs;
	Oid *parameters;
	ExprContext *context;
	int64 rows;
	int failures;
	bool parsing; /* a value is being read */
	bool complete;
} Trial;

typedef struct Deparse
{
	Relation rel;
	Node *expression;
	char *text;
} Deparse;

static void
deparse(void *arg)
{
	Deparse *job = arg;

	syncpool_use_print_settings();
	job->text = deparse_expression(job->expression,
								   deparse_context_for(RelationGetRelationName(job->rel),
													   RelationGetRelid(job->rel)),
								   false, false);
}

static bool
has_check(const SyncpoolFacts *facts, Oid oid, const char *expression)
{
	const SyncpoolTableFacts *table = syncpool_facts_of_table(facts, oid);

	foreach_ptr(char, check, table ? table->checks : NIL)
	{
		if (syncpool_deparsed_equal(check, facts->version, expression, PG_VERSION_NUM))
			return true;
	}
	return false;
}

static bool
has_not_null(const SyncpoolFacts *facts, Oid oid, const char *name)
{
	const SyncpoolColumnFacts *column = syncpool_facts_of_column(facts, oid, name);

	return column && column->not_null;
}

/* The publisher's table that is named like a local partition, or InvalidOid. */
static Oid
namesake(const SyncpoolSyncCheck *sync, Relation part)
{
	const SyncpoolRemoteTable *table =
		syncpool_inventory_find(sync->check->inventory,
								get_namespace_name(RelationGetNamespace(part)),
								RelationGetRelationName(part));

	return table ? table->oid : InvalidOid;
}

static bool
is_published(const SyncpoolSource *source, Relation root, int attnum)
{
	Form_pg_attribute column = attnum > 0 ? TupleDescAttr(RelationGetDescr(root), attnum - 1) :
											NULL;

	return column && !column->attgenerated &&
		   syncpool_source_column(source, NameStr(column->attname)) >= 0;
}

/*
 * The expression is over the columns of part.  A test that needs an unpublished
 * column gets no columns at all, and cannot be made.
 */
static List *
add_test(List *tests, const SyncpoolSource *source, Relation root, Relation part, char *what,
		 Expr *expression)
{
	Test *test = palloc0(sizeof(Test));
	Bitmapset *used = NULL;
	bool uses_published = false;
	bool uses_others = false;

	test->what = what;
	test->expression = expression;
	if (part != root)
	{
		test->what = psprintf("%s of partition \"%s\"", what, RelationGetRelationName(part));
		test->expression = linitial(map_partition_varattnos(list_make1(expression), 1, root, part));
		test->bound = map_partition_varattnos(RelationGetPartitionQual(part), 1, root, part);
	}

	pull_varattnos((Node *) list_make2(test->expression, test->bound), 1, &used);
	for (int bit = -1; (bit = bms_next_member(used, bit)) >= 0;)
	{
		int attnum = bit + FirstLowInvalidHeapAttributeNumber;

		if (is_published(source, root, attnum))
		{
			test->columns = bms_add_member(test->columns, attnum);
			uses_published = true;
		}
		else
			uses_others = true;
	}
	if (uses_others)
		test->columns = NULL;
	return uses_published ? lappend(tests, test) : tests;
}

static bool
has_named_check(Relation rel, const char *name)
{
	const TupleConstr *constraints = RelationGetDescr(rel)->constr;

	for (int i = 0; constraints && i < constraints->num_check; i++)
	{
		if (strcmp(constraints->check[i].ccname, name) == 0)
			return true;
	}
	return false;
}

/* Is it true whatever the row, like a CHECK that the program has parked? */
static bool
is_parked(const Node *constraint)
{
	const NullTest *first = is_orclause(constraint) ? linitial(((BoolExpr *) constraint)->args) :
													  NULL;

	return first && IsA(first, NullTest) && first->nulltesttype == IS_NOT_NULL &&
		   IsA(first->arg, Const) && !((Const *) first->arg)->constisnull;
}

static List *
add_checks(List *tests, const SyncpoolSyncCheck *sync, const SyncpoolSource *source, Relation root,
		   Relation part)
{
	const TupleConstr *constraints = RelationGetDescr(part)->constr;

	for (int i = 0; constraints && i < constraints->num_check; i++)
	{
		const ConstrCheck *constraint = &constraints->check[i];
		Deparse job = {.rel = part};

		if (!syncpool_check_is_enforced(constraint) ||
			(part != root && has_named_check(root, constraint->ccname)))
			continue;

		job.expression = stringToNode(constraint->ccbin);
		if (is_parked(job.expression))
			continue;
		if (syncpool_check_attempt(deparse, &job) == NULL &&
			(has_check(sync->facts, source->oid, job.text) ||
			 has_check(sync->facts, namesake(sync, part), job.text)))
			continue;
		tests = add_test(tests, source, root, part,
						 psprintf("check constraint \"%s\"", constraint->ccname),
						 (Expr *) job.expression);
	}
	return tests;
}

static Expr *
make_not_null(Form_pg_attribute column)
{
	NullTest *test = makeNode(NullTest);

	test->arg = (Expr *) makeVar(1, column->attnum, column->atttypid, column->atttypmod,
								 column->attcollation, 0);
	test->nulltesttype = IS_NOT_NULL;
	test->location = -1;
	return (Expr *) test;
}

/* Does the local type have a domain constraint, or a set of labels, that the publisher's lacks? */
static bool
has_own_rules(const SyncpoolFacts *facts, Form_pg_attribute column,
			  const SyncpoolColumnFacts *remote)
{
	const char *ours = syncpool_facts_base_type(facts, false, column->atttypid, -1).rules;
	const char *theirs = syncpool_facts_base_type(facts, true, remote->type, -1).rules;

	return ours[0] != '\0' &&
		   !syncpool_deparsed_equal(theirs, facts->version, ours, PG_VERSION_NUM) &&
		   !syncpool_deparsed_equal(theirs, facts->version, psprintf("%s NOT NULL", ours),
									PG_VERSION_NUM);
}

List *
syncpool_trial_add(List *tests, const SyncpoolSyncCheck *sync, const SyncpoolCheckedTable *table,
				   Relation root, Relation part)
{
	const SyncpoolSource *source = &table->source;

	for (int i = 0; i < RelationGetNumberOfAttributes(part); i++)
	{
		Form_pg_attribute column = TupleDescAttr(RelationGetDescr(part), i);
		const char *name = NameStr(column->attname);
		const SyncpoolColumnFacts *remote = syncpool_facts_of_column(sync->facts, source->oid,
																	 name);
		int attnum = remote && !column->attisdropped ? get_attnum(RelationGetRelid(root), name) : 0;

		if (!is_published(source, root, attnum))
			continue;

		if (column->attnotnull && !remote->not_null &&
			(part == root || (!TupleDescAttr(RelationGetDescr(root), attnum - 1)->attnotnull &&
							  !has_not_null(sync->facts, namesake(sync, part), name))))
			tests = add_test(tests, source, root, part,
							 psprintf("the not-null constraint of column \"%s\"", name),
							 make_not_null(column));

		if (part == root && has_own_rules(sync->facts, column, remote))
		{
			Test *test = palloc0(sizeof(Test));

			test->what = psprintf("the type of column \"%s\"", name);
			test->columns = bms_make_singleton(attnum);
			tests = lappend(tests, test);
		}
	}
	return add_checks(tests, sync, source, root, part);
}

/* Undoes COPY's escapes in place, and advances *next past the field.  NULL for a null. */
static char *
next_field(char **next)
{
	static const char letters[] = "bfnrtv";
	static const char special[] = "\b\f\n\r\t\v";
	char *field = *next;
	char *in = field;
	char *out = field;
	bool is_null = in[0] == '\\' && in[1] == 'N';

	for (; *in != '\t' && *in != '\n'; in++)
	{
		const char *letter = NULL;

		if (*in == '\\' && *++in != '\0')
			letter = strchr(letters, *in);
		if (*in == '\0')
			ereport(ERROR, errcode(ERRCODE_PROTOCOL_VIOLATION),
					errmsg("the publisher sent an incomplete row"));
		*out++ = letter ? special[letter - letters] : *in;
	}
	*next = in + 1;
	*out = '\0';
	return is_null ? NULL : field;
}

static void
store_row(Trial *trial, StringInfo row)
{
	TupleTableSlot *slot = trial->context->ecxt_scantuple;
	char *next = pstrdup(row->data);

	pg_verifymbstr(row->data, row->len, false);
	ExecClearTuple(slot);
	memset(slot->tts_isnull, true, slot->tts_tupleDescriptor->natts * sizeof(bool));
	for (int attnum = -1; (attnum = bms_next_member(trial->columns, attnum)) >= 0;)
	{
		int i = attnum - 1;
		char *field = next_field(&next);

		trial->parsing = true;
		slot->tts_values[i] =
			InputFunctionCall(&trial->inputs[i], field, trial->parameters[i],
							  TupleDescAttr(slot->tts_tupleDescriptor, i)->atttypmod);
		slot->tts_isnull[i] = field == NULL;
		trial->parsing = false;
	}
	ExecStoreVirtualTuple(slot);
}

static bool
try_row(StringInfo row, void *arg)
{
	Trial *trial = arg;
	MemoryContext caller;

	ResetExprContext(trial->context);
	caller = MemoryContextSwitchTo(trial->context->ecxt_per_tuple_memory);
	store_row(trial, row);
	MemoryContextSwitchTo(caller);

	foreach_ptr(Test, test, trial->tests)
	{
		if (!test->state || test->failing_row || !ExecCheck(test->bound_state, trial->context) ||
			ExecCheck(test->state, trial->context))
			continue;
		test->failing_row = pnstrdup(row->data,
									 pg_mbcliplen(row->data, row->len - 1, MAX_QUOTED_BYTES));
		trial->failures++;
	}
	return trial->failures < list_length(trial->tests) &&
		   (++trial->rows % ROWS_BETWEEN_CLOCKS != 0 ||
			syncpool_until(trial->sync->trials_until) > 0);
}

/* The names of the columns that are fetched, quoted for the publisher or not. */
static char *
column_names(const Trial *trial, bool quoted)
{
	StringInfoData names;

	initStringInfo(&names);
	for (int attnum = -1; (attnum = bms_next_member(trial->columns, attnum)) >= 0;)
	{
		char *name = NameStr(TupleDescAttr(RelationGetDescr(trial->root), attnum - 1)->attname);

		appendStringInfo(&names, "%s%s", names.len > 0 ? ", " : "",
						 quoted ? syncpool_quote_name(name) : name);
	}
	return names.data;
}

static bool
needs_query(const SyncpoolSource *source)
{
	return source->relkind != RELKIND_RELATION || source->filter || source->has_generated;
}

static char *
copy_statement(const Trial *trial)
{
	const SyncpoolSource *source = &trial->table->source;

	if (!needs_query(source))
		return psprintf("COPY %s (%s) TO STDOUT",
						syncpool_quote_qualified(source->nspname, source->relname),
						column_names(trial, true));
	return psprintf("COPY (SELECT %s FROM %s WHERE %s) TO STDOUT", column_names(trial, true),
					syncpool_source_from(source), source->filter ? source->filter : "true");
}

static void
try_rows(void *arg)
{
	Trial *trial = arg;
	TupleDesc desc = CreateTupleDescCopy(RelationGetDescr(trial->root));
	Oid owner = trial->root->rd_rel->relowner;
	EState *estate = CreateExecutorState();

	(void) syncpool_check_conn(trial->sync->check);
	syncpool_enter_sandbox(member_can_set_role(trial->sync->check->sub->owner, owner) ?
							   owner :
							   trial->sync->check->sub->owner);

	trial->inputs = palloc(desc->natts * sizeof(FmgrInfo));
	trial->parameters = palloc(desc->natts * sizeof(Oid));
	for (int attnum = -1; (attnum = bms_next_member(trial->columns, attnum)) >= 0;)
	{
		Oid input;

		getTypeInputInfo(TupleDescAttr(desc, attnum - 1)->atttypid, &input,
						 &trial->parameters[attnum - 1]);
		fmgr_info(input, &trial->inputs[attnum - 1]);
	}
	foreach_ptr(Test, test, trial->tests)
	{
		test->state = ExecPrepareExpr(test->expression, estate);
		test->bound_state = ExecPrepareCheck(test->bound, estate);
	}
	trial->context = GetPerTupleExprContext(estate);
	trial->context->ecxt_scantuple = MakeSingleTupleTableSlot(desc, &TTSOpsVirtual);

	trial->complete = syncpool_check_read_rows(trial->sync->check, copy_statement(trial), try_row,
											   trial);
	FreeExecutorState(estate);
}

static void
report_untried(const Trial *trial, const Test *test, const char *why)
{
	syncpool_check_report(
		trial->sync->check, SYNCPOOL_WARNING, "constraint", trial->table->relid,
		psprintf("%s is NOT VALID or absent on the publisher, and the rows could not "
				 "all be tried against it: %s",
				 test->what, why),
		"Validate it on the publisher, or drop it here until the sync has finished.");
}

/* Why the rows cannot be fetched, or NULL. */
static const char *
obstacle(const Trial *trial)
{
	const SyncpoolSource *source = &trial->table->source;

	if (source->row_security)
		return "row-level security applies there";
	if (needs_query(source) && source->unsafe_to_plan)
		return source->unsafe_to_plan;
	return syncpool_until(trial->sync->trials_until) == 0 ? "that takes too long" : NULL;
}

/* Reports an error that the copy would meet too, or else returns its message. */
static const char *
judge_error(const Trial *trial, const ErrorData *error)
{
	if (syncpool_error_is_unresolved_name(error))
		syncpool_check_report(
			trial->sync->check, SYNCPOOL_ERROR, "search_path", trial->table->relid,
			psprintf("a constraint's function fails with an empty search_path: %s", error->message),
			SYNCPOOL_SEARCH_PATH_HINT);
	else if (trial->parsing)
		syncpool_check_report(
			trial->sync->check, SYNCPOOL_ERROR, "constraint", trial->table->relid,
			psprintf("a row on the publisher cannot be copied: %s", error->message),
			"Correct such rows there, or make the column's type accept them here.");
	else
		return error->message;
	return NULL;
}

void
syncpool_trial_run(List *tests, SyncpoolSyncCheck *sync, const SyncpoolCheckedTable *table,
				   Relation root)
{
	Trial trial = {.sync = sync, .table = table, .root = root};
	const ErrorData *error;
	const char *why;

	foreach_ptr(Test, test, tests)
	{
		if (test->columns == NULL)
			report_untried(&trial, test, "it uses a column that is not published");
		else
			trial.tests = lappend(trial.tests, test);
		trial.columns = bms_add_members(trial.columns, test->columns);
	}
	if (trial.tests == NIL)
		return;

	if (sync->trials_until == 0)
		sync->trials_until = syncpool_after(TRIALS_LIMIT_MS);
	why = obstacle(&trial);
	if (!why && (error = syncpool_check_attempt(try_rows, &trial)) != NULL)
		why = judge_error(&trial, error);
	else if (!why && !trial.complete)
		why = "that takes too long";

	foreach_ptr(const Test, test, trial.tests)
	{
		if (test->failing_row)
			syncpool_check_report(
				sync->check, SYNCPOOL_ERROR, "constraint", table->relid,
				psprintf("a row on the publisher violates %s, so the table cannot be "
						 "copied: (%s)=(%s)",
						 test->what, column_names(&trial, false), test->failing_row),
				VIOLATION_HINT);
		else if (why)
			report_untried(&trial, test, why);
	}
}
