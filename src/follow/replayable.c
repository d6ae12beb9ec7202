/*
 * replayable.c
 *	  Editing a statement so that it has the same effect in the other server's apply worker.
 *
 * The parse tree tells what to replace, and the scanner where that is.  The values
 * come from known() in queries/follow/capture.sql.
 */
#include "postgres.h"

#include "lib/stringinfo.h"
#include "nodes/parsenodes.h"
#include "parser/parser.h"
#include "parser/scanner.h"
#include "utils/builtins.h"

#include "follow/follow.h"

typedef struct Token
{
	int kind; /* the grammar's number, or 0 after the last token */
	int offset;
	const char *instead; /* of its text, if not NULL */
} Token;

typedef struct Statement
{
	const char *text;
	Token *tokens;
	Token *end;
	Jsonb *known;
} Statement;

/* NIL for a syntax error.  The parser holds nothing but memory, so it needs no subtransaction. */
List *
syncpool_parse_or_nil(const char *text)
{
	MemoryContext caller = CurrentMemoryContext;
	List *volatile statements = NIL;

	PG_TRY();
	{
		statements = raw_parser(text, RAW_PARSE_DEFAULT);
	}
	PG_CATCH();
	{
		MemoryContextSwitchTo(caller);
		if (geterrcode() != ERRCODE_SYNTAX_ERROR)
			PG_RE_THROW();
		FlushErrorState();
	}
	PG_END_TRY();
	return statements;
}

static Statement
scan(const char *text, Jsonb *known)
{
	core_yy_extra_type extra;
	core_yyscan_t scanner = scanner_init(text, &extra, &ScanKeywords, ScanKeywordTokens);
	int room = 64;
	Token *tokens = palloc(room * sizeof(Token));
	int count = 0;
	core_YYSTYPE value;
	YYLTYPE offset;

	for (int kind; (kind = core_yylex(&value, &offset, scanner)) != 0;)
	{
		tokens[count++] = (Token){kind, offset};
		if (count == room)
			tokens = repalloc(tokens, (room *= 2) * sizeof(Token));
	}
	scanner_finish(scanner);
	tokens[count] = (Token){0, (int) strlen(text)};
	return (Statement){text, tokens, tokens + count, known};
}

static char *
edited_text(const Statement *s)
{
	StringInfoData text;

	initStringInfo(&text);
	appendBinaryStringInfo(&text, s->text, s->tokens->offset);
	for (const Token *token = s->tokens; token < s->end; token++)
	{
		if (!token->instead)
			appendBinaryStringInfo(&text, s->text + token->offset, token[1].offset - token->offset);
		else if (token->instead[0])
			appendStringInfo(&text, " %s ", token->instead);
	}
	return text.data;
}

/* The known value whose key is the two strings, or NULL. */
static char *
known_value(const Statement *s, const char *what, const char *name)
{
	char *key = psprintf("%s%s", what, name);
	JsonbValue *value = getKeyJsonValueFromContainer(&s->known->root, key, (int) strlen(key), NULL);

	return value && value->type == jbvString ?
			   pnstrdup(value->val.string.val, value->val.string.len) :
			   NULL;
}

static bool
is_keyword(const Token *token, const char *keyword)
{
	return token->kind == ScanKeywordTokens[ScanKeywordLookup(keyword, &ScanKeywords)];
}

/* The first such key word from an offset on, or the end. */
static Token *
find_keyword(const Statement *s, const char *keyword, int offset)
{
	Token *token = s->tokens;

	while (token < s->end && (token->offset < offset || !is_keyword(token, keyword)))
		token++;
	return token;
}

/* The token after this one, or after the bracket that closes it. */
static Token *
skip(Token *token)
{
	int depth = 0;

	do
	{
		depth += (token->kind == '(' || token->kind == '[') -
				 (token->kind == ')' || token->kind == ']');
		token++;
	} while (depth > 0);
	return token;
}

/* Replaces the tokens from "first" up to the one before "end". */
static void
replace(Token *first, const Token *end, const char *text)
{
	for (Token *token = first; token < end; token++)
		token->instead = token == first ? text : "";
}

/* Would the statement be valid with this text in place of the token? */
static bool
may_replace(const Statement *s, Token *token, const char *text)
{
	bool valid;

	token->instead = text;
	valid = syncpool_parse_or_nil(edited_text(s)) != NIL;
	token->instead = NULL;
	return valid;
}

/* SESSION_USER names a role, and is no expression, where CURRENT_DATE cannot take its place. */
static void
name_session_user(const Statement *s)
{
	for (Token *token = s->tokens; token < s->end; token++)
	{
		if (is_keyword(token, "session_user") && !may_replace(s, token, "CURRENT_DATE"))
			token->instead = known_value(s, "session_user", "");
	}
}

/*
 * Removes each choice of a tablespace; elsewhere the word is a name, and another can take
 * its place.  Returns false if the statement does nothing else.
 */
static bool
omit_tablespaces(const Statement *s)
{
	for (Token *token = s->tokens + 2; token < s->end; token++)
	{
		Token *first = token;
		Token *end = token + 2;

		if (!is_keyword(token, "tablespace") || token->instead || may_replace(s, token, "x"))
			continue;
		if (is_keyword(token - 2, "using") && is_keyword(token - 1, "index"))
			first -= 2;
		else if (is_keyword(token - 1, "set"))
			first -= token[-2].kind == ',' ? 2 : 1;
		if (is_keyword(first, "set") && end->kind == ',')
			end++;
		replace(first, end, "");
		first->instead = " ";
		if (syncpool_parse_or_nil(edited_text(s)) == NIL)
			return false;
	}
	return true;
}

/* The first token of the name, perhaps with arguments, that ends before this token. */
static Token *
start_of_name(const Statement *s, Token *end)
{
	Token *first = end - 1;

	if (first->kind == ')')
	{
		for (first = s->tokens; skip(first + 1) != end; first = skip(first))
			;
	}
	while (first[-1].kind == '.')
		first -= 2;
	return first;
}

/*
 * Has privileges set for each of a list of objects by itself, and passes over those
 * that do not exist.  The list is the first from the token on, and has "count" elements.
 */
static char *
each_that_exists(const Statement *s, Token *from, int count, const char *absent)
{
	Token **starts = palloc((count + 1) * sizeof(Token *));
	StringInfoData block;
	Token *next = from;

	for (int i = 1; i < count; i++)
	{
		while (next->kind != ',')
			next = skip(next);
		starts[i] = ++next;
	}
	if (count > 1)
	{
		starts[0] = start_of_name(s, starts[1] - 1);
		for (next++; next->kind == '.' || next->kind == '(';)
			next = next->kind == '.' ? next + 2 : skip(next);
		starts[count] = next + 1;
	}

	initStringInfo(&block);
	for (int i = 0; i < count; i++)
	{
		if (count > 1)
			replace(starts[0], next,
					pnstrdup(s->text + starts[i]->offset,
							 starts[i + 1][-1].offset - starts[i]->offset));
		appendStringInfo(&block, "BEGIN EXECUTE %s; EXCEPTION WHEN %s THEN END;",
						 quote_literal_cstr(edited_text(s)), absent);
	}
	return psprintf("DO %s", quote_literal_cstr(psprintf("BEGIN %s END", block.data)));
}

/* For a GRANT, REVOKE or ALTER DEFAULT PRIVILEGES that may name objects which do not move. */
static char *
limit_privileges(const Statement *s, const Node *statement)
{
	ListCell *cell;
	int count = 1;

	if (IsA(statement, GrantStmt))
		return each_that_exists(s, find_keyword(s, "on", 0),
								list_length(((const GrantStmt *) statement)->objects),
								"undefined_table OR invalid_schema_name OR undefined_function");
	foreach(cell, ((const AlterDefaultPrivilegesStmt *) statement)->options)
	{
		if (strcmp(lfirst_node(DefElem, cell)->defname, "schemas") == 0)
			count = list_length((List *) lfirst_node(DefElem, cell)->arg);
	}
	return each_that_exists(s, find_keyword(s, "in", 0), count,
							"invalid_schema_name OR undefined_object");
}

/* A bound is evaluated once, and may depend on the time or on rows. */
static void
fix_bound(const Statement *s, const RangeVar *partition, const PartitionBoundSpec *spec)
{
	char *bound = known_value(s, "bound ", partition->relname);
	Token *first;
	Token *end;

	if (!bound || !spec || (spec->listdatums == NIL && spec->lowerdatums == NIL))
		return;

	/* FOR VALUES IN (...), or FOR VALUES FROM (...) TO (...) */
	first = find_keyword(s, spec->listdatums ? "in" : "from", spec->location) - 2;
	end = skip(first + 3);
	replace(first, spec->listdatums ? end : skip(end + 1), bound);
}

/*
 * A default that is not volatile is evaluated once, for the old rows.  Its function
 * may read a table that is being copied, or a setting of the session.  So the column
 * is added with the value that it gave, and the replay then sets the default.
 */
static void
fix_default(const Statement *s, const ColumnDef *column)
{
	char *value = known_value(s, "default ", column->colname);
	ListCell *cell;

	foreach(cell, column->constraints)
	{
		const Constraint *constraint = lfirst(cell);
		int limit = lnext(column->constraints, cell) ?
						lfirst_node(Constraint, lnext(column->constraints, cell))->location :
						s->end->offset;
		bool calls = false;
		Token *first;
		Token *end;

		if (!value || constraint->contype != CONSTR_DEFAULT)
			continue;
		if (column->collClause && column->collClause->location > constraint->location)
			limit = Min(limit, column->collClause->location);
		first = find_keyword(s, "default", constraint->location) + 1;
		for (end = first; end->offset < limit && end->kind != ','; end = skip(end))
			calls |= end->kind == '(' || end->kind == '[';
		if (calls)
			replace(first, end, value);
	}
}

/* Where the other server empties the table, the session's functions have no row to work on. */
static void
omit_temporary_calls(const Statement *s)
{
	for (Token *token = s->tokens; token + 4 < s->end; token++)
	{
		const char *word = s->text + token->offset;

		if (token[1].kind == '.' && token[3].kind == '(' && !token->instead &&
			(pg_strncasecmp(word, "pg_temp.", 8) == 0 || strncmp(word, "\"pg_temp\".", 10) == 0))
			replace(token, skip(token + 3), "NULL");
	}
}

static void
edit_alter_table(const Statement *s, const AlterTableStmt *alter)
{
	ListCell *cell;

	foreach(cell, alter->cmds)
	{
		const AlterTableCmd *command = lfirst(cell);
		const PartitionCmd *partition = (PartitionCmd *) command->def;

		if (command->subtype == AT_AddColumn)
			fix_default(s, (ColumnDef *) command->def);
		else if (command->subtype == AT_AttachPartition)
			fix_bound(s, partition->name, partition->bound);
		else if (command->subtype == AT_DetachPartitionFinalize ||
				 (command->subtype == AT_DetachPartition && partition->concurrent))
			s->end[-1].instead = "";
	}
	if (known_value(s, "emptied", ""))
		omit_temporary_calls(s);
}

static void
edit_create_index(const Statement *s, const IndexStmt *index)
{
	if (index->concurrent)
		find_keyword(s, "concurrently", 0)->instead = " ";
	if (!index->idxname && known_value(s, "index", ""))
		find_keyword(s, "on", 0)->instead = psprintf("%s ON", known_value(s, "index", ""));
}

static void
edit_create_table(const Statement *s, const CreateStmt *create)
{
	ListCell *cell;

	fix_bound(s, create->relation, create->partbound);
	foreach(cell, create->tableElts)
	{
		char *definition = IsA(lfirst(cell), TableLikeClause) ?
							   known_value(s, "like ",
										   lfirst_node(TableLikeClause, cell)->relation->relname) :
							   NULL;

		if (definition && !create->partspec && create->inhRelations == NIL)
			replace(s->tokens, s->end, definition);
	}
}

/*
 * The text must be one statement.  CONCURRENTLY cannot run in the worker's
 * transaction, and is of no use on a fenced server.  A materialized view stays
 * empty, since the switchover brings its rows.
 */
char *
syncpool_make_replayable(const char *text, Jsonb *known)
{
	Node *statement = linitial_node(RawStmt, raw_parser(text, RAW_PARSE_DEFAULT))->stmt;
	Statement s = scan(text, known);

	name_session_user(&s);
	if (known_value(&s, "no tablespaces", "") && !omit_tablespaces(&s))
		return "";
	if (known_value(&s, "partial", ""))
		return limit_privileges(&s, statement);
	if (IsA(statement, IndexStmt))
		edit_create_index(&s, (IndexStmt *) statement);
	else if (IsA(statement, AlterTableStmt))
		edit_alter_table(&s, (AlterTableStmt *) statement);
	else if (IsA(statement, CreateStmt))
		edit_create_table(&s, (CreateStmt *) statement);
	else if (IsA(statement, CreateTableAsStmt) &&
			 !((CreateTableAsStmt *) statement)->into->skipData)
	{
		if (is_keyword(s.end - 2, "with") && is_keyword(s.end - 1, "data"))
			replace(s.end - 2, s.end, "");
		return psprintf("%s\nWITH NO DATA", edited_text(&s));
	}
	return edited_text(&s);
}
