/*
 * tokens.c
 *	  Reading SQL text as tokens.
 *
 * The server's scanner is no use here: its token numbers are private, and it
 * raises an error for text that a server of another version accepts.
 */
#ifdef FRONTEND
#include "postgres_fe.h"
#else
#include "postgres.h"
#endif

#include <ctype.h>

#include "lib/stringinfo.h"

#include "common/tokens.h"

#define OPERATOR_CHARACTERS "+-*/<>=~!@#%^&|`?"

static bool
starts_word(char c)
{
	return isalpha((unsigned char) c) || c == '_' || IS_HIGHBIT_SET(c);
}

static const char *
skip_word(const char *next, bool with_dollars)
{
	while (starts_word(*next) || isdigit((unsigned char) *next) || (with_dollars && *next == '$'))
		next++;
	return next;
}

/* Returns what follows the closing quote. */
static const char *
skip_quoted(const char *next, bool with_backslashes)
{
	char quote = *next++;

	for (; *next; next++)
	{
		if ((*next == quote && next[1] == quote) || (with_backslashes && *next == '\\' && next[1]))
			next++;
		else if (*next == quote)
			return next + 1;
	}
	return next;
}

/* A dollar-quoted string, or else a parameter such as $1. */
static const char *
skip_dollar(const char *start)
{
	const char *tag_end = skip_word(start + 1, false);
	const char *close;

	if (*tag_end != '$' || isdigit((unsigned char) start[1]))
		return tag_end;
	tag_end++;
	close = strstr(tag_end, pnstrdup(start, tag_end - start));
	return close ? close + (tag_end - start) : tag_end + strlen(tag_end);
}

static bool
starts_comment(const char *next)
{
	return (next[0] == '-' && next[1] == '-') || (next[0] == '/' && next[1] == '*');
}

static const char *
skip_comment(const char *next)
{
	int depth = 0;

	if (*next == '-')
		return next + strcspn(next, "\n");
	do
	{
		int step = next[0] == '/' && next[1] == '*' ? 1 : next[0] == '*' && next[1] == '/' ? -1 : 0;

		depth += step;
		next += step != 0 ? 2 : 1;
	} while (depth > 0 && *next);
	return next;
}

/* Returns the end of the token that begins here. */
static const char *
scan_token(const char *next, SyncpoolTokenKind *kind)
{
	*kind = SYNCPOOL_TOKEN_CONSTANT;
	if (*next == '\'')
		return skip_quoted(next, false);
	if ((*next == 'E' || *next == 'e') && next[1] == '\'')
		return skip_quoted(next + 1, true);
	if (*next == '$')
		return skip_dollar(next);
	if (isdigit((unsigned char) *next))
		return next + strspn(next, "0123456789.");

	*kind = *next == '"' ? SYNCPOOL_TOKEN_QUOTED : SYNCPOOL_TOKEN_WORD;
	if (*next == '"')
		return skip_quoted(next, false);
	if (starts_word(*next))
		return skip_word(next, true);

	*kind = SYNCPOOL_TOKEN_SYMBOL;
	if (next[0] == ':' && (next[1] == ':' || next[1] == '='))
		return next + 2;
	if (!strchr(OPERATOR_CHARACTERS, *next))
		return next + 1;
	while (*next && strchr(OPERATOR_CHARACTERS, *next) && !starts_comment(next))
		next++;
	return next;
}

static char *
unquote(const char *start, const char *end)
{
	char *name = palloc(end - start + 1);
	char *out = name;

	for (start++; start < end - 1; start += *start == '"' ? 2 : 1)
		*out++ = *start;
	*out = '\0';
	return name;
}

SyncpoolTokens *
syncpool_tokenize(const char *sql)
{
	SyncpoolTokens *tokens = palloc(sizeof(SyncpoolTokens));
	int room = 8;

	*tokens = (SyncpoolTokens){0, palloc(room * sizeof(SyncpoolToken))};
	while (*sql)
	{
		SyncpoolToken *token;
		const char *end;

		if (isspace((unsigned char) *sql) || starts_comment(sql))
		{
			sql = starts_comment(sql) ? skip_comment(sql) : sql + 1;
			continue;
		}
		if (tokens->count == room)
		{
			room *= 2;
			tokens->items = repalloc(tokens->items, room * sizeof(SyncpoolToken));
		}
		token = &tokens->items[tokens->count++];
		end = scan_token(sql, &token->kind);
		token->text = token->kind == SYNCPOOL_TOKEN_QUOTED ? unquote(sql, end) :
															 pnstrdup(sql, end - sql);
		sql = end;
	}
	return tokens;
}

bool
syncpool_token_at(const SyncpoolTokens *tokens, int position, const char *text)
{
	const SyncpoolToken *token;

	if (position < 0 || position >= tokens->count)
		return false;
	token = &tokens->items[position];
	return token->kind != SYNCPOOL_TOKEN_QUOTED && pg_strcasecmp(token->text, text) == 0;
}

char *
syncpool_strip_quotes(const char *sql)
{
	StringInfoData text;
	const char *quote;

	if (!strchr(sql, '"'))
		return unconstify(char *, sql);

	initStringInfo(&text);
	while ((quote = strchr(sql, '"')) != NULL)
	{
		const char *end = skip_quoted(quote, false);
		int length = (int) strspn(quote + 1, "abcdefghijklmnopqrstuvwxyz_");
		bool plain = length > 0 && quote + length + 2 == end;

		appendBinaryStringInfo(&text, sql, (int) (quote - sql));
		appendBinaryStringInfo(&text, quote + plain, plain ? length : (int) (end - quote));
		sql = end;
	}
	appendStringInfoString(&text, sql);
	return text.data;
}
