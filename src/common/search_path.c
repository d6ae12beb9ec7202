/*
 * search_path.c
 *	  Finding the functions that need a search_path, which replication leaves empty.
 *
 * A function's body is resolved only when it runs, so one that works for the
 * application can fail there, and perhaps not before the first row that takes a
 * certain branch.  So the body is searched for unqualified names of objects that exist
 * only outside pg_catalog.  Of a statement that is put together at run time, we
 * see the first string.
 */
#ifdef FRONTEND
#include "postgres_fe.h"
#else
#include "postgres.h"
#endif

#include "common/keywords.h"

#include "common/search_path.h"
#include "common/tokens.h"

/* Strings within strings that are searched. */
#define MAX_NESTING 3

typedef struct SyncpoolPathVerdict
{
	Oid function;
	SyncpoolPathFault *fault; /* NULL if it has none, or is still being judged */
	struct SyncpoolPathVerdict *next;
} Verdict;

/* The name at that position, case-folded as the parser would; NULL if it is no name. */
static const char *
name_at(const SyncpoolTokens *tokens, int position)
{
	const SyncpoolToken *token = position >= 0 && position < tokens->count ?
									 &tokens->items[position] :
									 NULL;

	if (!token || !syncpool_token_is_name(token))
		return NULL;
	for (char *c = token->text; token->kind == SYNCPOOL_TOKEN_WORD && *c; c++)
		*c = (char) pg_ascii_tolower((unsigned char) *c);
	return token->text;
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

/* As what the unqualified token at that position would be looked up, or NULL. */
static const char *
kind_at(const SyncpoolTokens *tokens, int i)
{
	const SyncpoolToken *token = &tokens->items[i];
	int keyword = token->kind == SYNCPOOL_TOKEN_WORD ?
					  ScanKeywordLookup(token->text, &ScanKeywords) :
					  -1;

	if (token->kind == SYNCPOOL_TOKEN_SYMBOL)
		return strchr("(),;.:[]", token->text[0]) || strcmp(token->text, "=>") == 0 ? NULL :
																					  "operator";
	if (token->kind == SYNCPOOL_TOKEN_CONSTANT ||
		(keyword >= 0 && (ScanKeywordCategories[keyword] != UNRESERVED_KEYWORD ||
						  syncpool_token_at(tokens, i + 1, "("))))
		return NULL;
	if (syncpool_token_at(tokens, i - 1, "::"))
		return "type";
	if (syncpool_token_at(tokens, i + 1, "(") && !syncpool_token_at(tokens, i - 1, "into"))
		return "function";
	return is_in_relation_position(tokens, i) ? "relation" : NULL;
}

/* If the token is the string in EXECUTE '...' or EXECUTE format('...'), its contents. */
static char *
executed_at(const SyncpoolTokens *tokens, int i)
{
	const char *text = tokens->items[i].text;
	const char *tag_end = text[0] == '$' ? strchr(text + 1, '$') : NULL;
	char *contents;
	char *out;

	if (tokens->items[i].kind != SYNCPOOL_TOKEN_CONSTANT ||
		!syncpool_token_at(tokens, syncpool_token_at(tokens, i - 2, "format") ? i - 3 : i - 1,
						   "execute"))
		return NULL;
	if (tag_end)
	{
		const char *end = strstr(tag_end + 1, pnstrdup(text, tag_end + 1 - text));

		return end ? pnstrdup(tag_end + 1, end - tag_end - 1) : NULL;
	}
	if (text[0] != '\'')
		return NULL;
	out = contents = pstrdup(text);
	for (text++; *text; text++)
	{
		if (*text == '\'' && *++text == '\0')
			break;
		*out++ = *text;
	}
	*out = '\0';
	return contents;
}

/* Appends the names in the text that search_path/names.sql is to look up, each after a comma. */
static void
list_names(const char *text, int nesting, StringInfo names)
{
	const SyncpoolTokens *tokens = syncpool_tokenize(text);

	for (int i = 0; i < tokens->count; i++)
	{
		const char *executed = executed_at(tokens, i);
		const char *name = name_at(tokens, i);
		const char *schema = NULL;
		const char *kind = NULL;

		if (executed && nesting < MAX_NESTING)
			list_names(executed, nesting + 1, names);
		else if (syncpool_token_at(tokens, i - 1, "."))
		{
			schema = name_at(tokens, i - 2);
			kind = schema && name && syncpool_token_at(tokens, i + 1, "(") ? "function" : NULL;
		}
		else if (!syncpool_token_at(tokens, i + 1, "."))
			kind = kind_at(tokens, i);
		if (!kind || (name && !schema && is_local_name(tokens, name)))
			continue;

		appendStringInfo(names, ",{\"kind\":\"%s\",\"schema\":", kind);
		syncpool_append_json(names, schema);
		appendStringInfoString(names, ",\"name\":");
		syncpool_append_json(names, tokens->items[i].text);
		appendStringInfoChar(names, '}');
	}
}

static SyncpoolPathFault *
new_fault(const SyncpoolResult *function, const char *why, const char *schemas)
{
	SyncpoolPathFault *fault = palloc(sizeof(SyncpoolPathFault));

	*fault = (SyncpoolPathFault){syncpool_get(function, 0, "name"), why, schemas,
								 syncpool_get_bool(function, 0, "in_extension")};
	return fault;
}

static SyncpoolPathFault *
find_fault(SyncpoolPathJudge *judge, Oid oid)
{
	char *id = psprintf("%u", oid);
	SyncpoolResult *function = syncpool_query(judge->db, "search_path/function", "function", id,
											  NULL);
	SyncpoolPathFault *fault = NULL;
	SyncpoolResult *found;
	StringInfoData names;
	const char *body;
	const char *why;

	if (function->count == 0)
		return NULL;
	body = syncpool_get(function, 0, "body");
	if (body[0] && judge->validate && (why = judge->validate(oid)) != NULL)
		return new_fault(function, why, NULL);

	initStringInfo(&names);
	list_names(body, 0, &names);
	found = syncpool_query(judge->db, "search_path/names", "function", id, "names",
						   psprintf("[%s]", names.data + (names.len > 0)), NULL);
	for (int row = 0; row < found->count && !fault; row++)
	{
		if (syncpool_get_or_null(found, row, "callee"))
			fault = syncpool_path_fault(judge, (Oid) syncpool_get_int(found, row, "callee"));
		else
			fault = new_fault(function,
							  psprintf("it names %s \"%s\" without a schema",
									   syncpool_get(found, row, "kind"),
									   syncpool_get(found, row, "name")),
							  syncpool_get(found, row, "schemas"));
	}
	return fault;
}

SyncpoolPathFault *
syncpool_path_fault(SyncpoolPathJudge *judge, Oid function)
{
	Verdict *verdict;

	for (verdict = judge->verdicts; verdict; verdict = verdict->next)
	{
		if (verdict->function == function)
			return verdict->fault;
	}
	verdict = palloc(sizeof(Verdict));
	*verdict = (Verdict){function, NULL, judge->verdicts};
	judge->verdicts = verdict;
	return verdict->fault = find_fault(judge, function);
}
