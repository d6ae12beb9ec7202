/*
 * tokens.h
 *	  Reading SQL text as tokens, and comparing what two servers have printed.
 */
#ifndef SYNCPOOL_TOKENS_H
#define SYNCPOOL_TOKENS_H

typedef enum SyncpoolTokenKind
{
	SYNCPOOL_TOKEN_WORD,   /* a key word or a name, as written */
	SYNCPOOL_TOKEN_QUOTED, /* a name, without its double quotes */
	SYNCPOOL_TOKEN_CONSTANT,
	SYNCPOOL_TOKEN_SYMBOL /* punctuation, "::" or an operator */
} SyncpoolTokenKind;

typedef struct SyncpoolToken
{
	SyncpoolTokenKind kind;
	char *text;
} SyncpoolToken;

typedef struct SyncpoolTokens
{
	int count;
	SyncpoolToken *items;
} SyncpoolTokens;

/* tokens.c.  Leaves out white space and comments, and accepts any text. */
extern SyncpoolTokens *syncpool_tokenize(const char *sql);

static inline bool
syncpool_token_is_name(const SyncpoolToken *token)
{
	return token->kind == SYNCPOOL_TOKEN_WORD || token->kind == SYNCPOOL_TOKEN_QUOTED;
}

/* Is there this symbol, or this word in any case, at that position? */
extern bool syncpool_token_at(const SyncpoolTokens *tokens, int position, const char *text);

/* The text with no quotes around lower-case names, which some versions need. */
extern char *syncpool_strip_quotes(const char *sql);

/*
 * deparsed.c.  Are these the same definition, as printed by pg_get_expr() and its
 * kin on a server of each version, perhaps before and after a dump and restore?
 */
extern bool syncpool_deparsed_equal(const char *a, int a_version, const char *b, int b_version);

#endif /* SYNCPOOL_TOKENS_H */
