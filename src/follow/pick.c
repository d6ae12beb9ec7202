/*
 * pick.c
 *	  syncpool_migration.pick_statement(): finds a schema change in the text that ran it.
 *
 * An event trigger in PL/pgSQL gets no more than the query string, or the error
 * context of a statement that a function runs, and can count its own firings.
 * The server's parser turns that into one statement, which we then put into a
 * form that the apply worker can run.
 */
#include "postgres.h"

#include "commands/event_trigger.h"
#include "fmgr.h"
#include "parser/parser.h"
#include "parser/scanner.h"
#include "tcop/utility.h"
#include "utils/builtins.h"
#include "utils/guc.h"
#include "utils/memutils.h"

#include "compat.h"

PG_FUNCTION_INFO_V1(syncpool_pick_statement);

/* The text that was parsed last, since each statement of a long string comes with all of it. */
static struct
{
	MemoryContext context;
	char *source; /* NULL if there is none */
	bool standard_strings;
	List *statements;
	List *firing; /* those that the capture counts */
} parsed;

/* Must agree with the calls of locate() in queries/follow/capture.sql. */
static bool
is_counted(Node *statement)
{
	CommandTag tag = CreateCommandTag(statement);

	if (IsA(statement, GrantStmt))
		return EventTriggerSupportsObjectType(((GrantStmt *) statement)->objtype);
	if (IsA(statement, CommentStmt))
		return EventTriggerSupportsObjectType(((CommentStmt *) statement)->objtype);
	if (IsA(statement, SecLabelStmt))
		return EventTriggerSupportsObjectType(((SecLabelStmt *) statement)->objtype);
	return command_tag_event_trigger_ok(tag) && tag != CMDTAG_REINDEX &&
		   tag != CMDTAG_CREATE_TABLE_AS;
}

/* The parser holds nothing but memory, so no subtransaction is needed. */
static List *
parse_or_nil(const char *text)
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

/*
 * The context closes the text with a quotation mark, and escapes none within it.
 * So the text ends at the first mark that the context's end or another frame
 * follows, and up to which it is valid SQL.
 */
static List *
parse_framed(const char *source)
{
	for (const char *end = source; (end = strchr(end, '"')) != NULL; end++)
	{
		List *statements;

		if (end[1] != '\0' && strncmp(end, "\"\nPL/", 5) != 0 && strncmp(end, "\"\nSQL ", 6) != 0)
			continue;
		if ((statements = parse_or_nil(pnstrdup(source, end - source))) == NIL)
			continue;
		if (llast_node(RawStmt, statements)->stmt_len == 0)
			llast_node(RawStmt, statements)->stmt_len =
				(int) (end - source) - llast_node(RawStmt, statements)->stmt_location;
		return statements;
	}
	return NIL;
}

static void
parse(const char *source, bool framed)
{
	MemoryContext caller;
	ListCell *cell;

	if (!framed && parsed.source && parsed.standard_strings == standard_conforming_strings &&
		strcmp(parsed.source, source) == 0)
		return;
	if (parsed.context == NULL)
		parsed.context = AllocSetContextCreate(TopMemoryContext, "syncpool statements",
											   ALLOCSET_DEFAULT_SIZES);
	parsed.source = NULL;
	parsed.firing = NIL;
	MemoryContextReset(parsed.context);

	caller = MemoryContextSwitchTo(parsed.context);
	parsed.statements = framed ? parse_framed(source) : raw_parser(source, RAW_PARSE_DEFAULT);
	foreach(cell, parsed.statements)
	{
		if (is_counted(lfirst_node(RawStmt, cell)->stmt))
			parsed.firing = lappend(parsed.firing, lfirst(cell));
	}
	parsed.standard_strings = standard_conforming_strings;
	parsed.source = framed ? NULL : pstrdup(source);
	MemoryContextSwitchTo(caller);
}

/* The offsets in the text of the tokens that are this key word, and of all its tokens. */
static List *
find_keyword(const char *text, const char *keyword, List **tokens)
{
	int wanted = ScanKeywordTokens[ScanKeywordLookup(keyword, &ScanKeywords)];
	core_yy_extra_type extra;
	core_yyscan_t scanner = scanner_init(text, &extra, &ScanKeywords, ScanKeywordTokens);
	List *found = NIL;
	core_YYSTYPE value;
	YYLTYPE offset;

	*tokens = NIL;
	for (int token; (token = core_yylex(&value, &offset, scanner)) != 0;)
	{
		*tokens = lappend_int(*tokens, offset);
		if (token == wanted)
			found = lappend_int(found, offset);
	}
	scanner_finish(scanner);
	return found;
}

/*
 * CONCURRENTLY cannot run in the worker's transaction, and is of no use on a fenced
 * server.  A materialized view stays empty, since the switchover brings its rows.
 */
static char *
make_replayable(char *text, Node *statement)
{
	List *tokens;
	List *found;

	if (IsA(statement, IndexStmt) && ((IndexStmt *) statement)->concurrent)
	{
		found = find_keyword(text, "concurrently", &tokens);
		memset(text + linitial_int(found), ' ', strlen("concurrently"));
	}
	else if (IsA(statement, AlterTableStmt))
	{
		AlterTableCmd *command = linitial(((AlterTableStmt *) statement)->cmds);

		/* The key word is the last token. */
		if (command->subtype == AT_DetachPartitionFinalize ||
			(command->subtype == AT_DetachPartition && ((PartitionCmd *) command->def)->concurrent))
		{
			(void) find_keyword(text, "concurrently", &tokens);
			text[llast_int(tokens)] = '\0';
		}
	}
	else if (IsA(statement, CreateTableAsStmt) &&
			 !((CreateTableAsStmt *) statement)->into->skipData)
	{
		int last;

		found = find_keyword(text, "with", &tokens);
		last = list_length(tokens) - 1;
		if (found != NIL && llast_int(found) == list_nth_int(tokens, last - 1) &&
			pg_strncasecmp(text + llast_int(tokens), "data", 4) == 0)
			text[llast_int(found)] = '\0';
		return psprintf("%s\nWITH NO DATA", text);
	}
	return text;
}

/* See locate() in queries/follow/capture.sql for the meaning of the arguments. */
Datum
syncpool_pick_statement(PG_FUNCTION_ARGS)
{
	int nest_level = NewGUCNestLevel();
	const RawStmt *raw = NULL;
	char *source = NULL;
	char *statement;

	if (!PG_ARGISNULL(0) && !PG_ARGISNULL(1) && !PG_ARGISNULL(2) && !PG_ARGISNULL(3) &&
		!PG_ARGISNULL(4))
	{
		int position = PG_GETARG_INT32(2);

		(void) set_config_option("standard_conforming_strings", PG_GETARG_BOOL(4) ? "on" : "off",
								 PGC_USERSET, PGC_S_SESSION, GUC_ACTION_SAVE, true, 0, false);
		source = text_to_cstring(PG_GETARG_TEXT_PP(0));
		parse(source, PG_GETARG_BOOL(1));

		/* A loop runs the same text again, and the count goes on. */
		if (position >= 0 && parsed.firing != NIL)
			raw = list_nth(parsed.firing, position % list_length(parsed.firing));
		else if (position < 0 && position >= -list_length(parsed.statements))
			raw = list_nth(parsed.statements, -position - 1);
	}
	if (raw == NULL || strcmp(GetCommandTagName(CreateCommandTag(raw->stmt)),
							  text_to_cstring(PG_GETARG_TEXT_PP(3))) != 0)
		ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("cannot find the text of the statement"));

	source += raw->stmt_location;
	statement = raw->stmt_len > 0 ? pnstrdup(source, raw->stmt_len) : source;
	statement = make_replayable(statement + strspn(statement, " \t\r\n"), raw->stmt);
	AtEOXact_GUC(false, nest_level);
	PG_RETURN_TEXT_P(cstring_to_text(statement));
}
