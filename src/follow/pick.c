/*
 * pick.c
 *	  syncpool_migration.pick_statement(): finds a schema change in the text that ran it.
 *
 * An event trigger in PL/pgSQL gets no more than the query string, or the error
 * context of a statement that a function runs, and can count its own firings.
 * The server's parser turns that into one statement, which replayable.c puts into
 * a form that the apply worker can run.
 */
#include "postgres.h"

#include "commands/event_trigger.h"
#include "fmgr.h"
#include "parser/parser.h"
#include "tcop/utility.h"
#include "utils/builtins.h"
#include "utils/guc.h"
#include "utils/jsonb.h"
#include "utils/memutils.h"

#include "follow/follow.h"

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
		if ((statements = syncpool_parse_or_nil(pnstrdup(source, end - source))) == NIL)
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

/* See locate() in queries/follow/capture.sql for the meaning of the arguments. */
Datum
syncpool_pick_statement(PG_FUNCTION_ARGS)
{
	int nest_level = NewGUCNestLevel();
	const RawStmt *raw = NULL;
	char *source = NULL;
	char *statement;

	if (!PG_ARGISNULL(0) && !PG_ARGISNULL(1) && !PG_ARGISNULL(2) && !PG_ARGISNULL(3) &&
		!PG_ARGISNULL(4) && !PG_ARGISNULL(5))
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
	statement = syncpool_make_replayable(statement + strspn(statement, " \t\r\n"),
										 PG_GETARG_JSONB_P(5));
	AtEOXact_GUC(false, nest_level);
	PG_RETURN_TEXT_P(cstring_to_text(statement));
}
