/*
 * query.c
 *	  Turning a query file into the SQL for one server.
 */
#ifdef FRONTEND
#include "postgres_fe.h"
#else
#include "postgres.h"
#endif

#include "common/query.h"
#include "common/version.h"

#define MAX_VARIABLES 16
#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyz0123456789_"

typedef struct Expansion
{
	SyncpoolDb *db;
	const char *given[2 * MAX_VARIABLES + 1];
	StringInfoData sql;
} Expansion;

static void expand(Expansion *expansion, const char *text);

static void
append_doubling(StringInfo out, const char *text, const char *marks)
{
	for (; *text; text++)
	{
		if (strchr(marks, *text))
			appendStringInfoChar(out, *text);
		appendStringInfoChar(out, *text);
	}
}

char *
syncpool_literal(const char *text)
{
	StringInfoData out;

	if (!text)
		return pstrdup("NULL");
	initStringInfo(&out);
	appendStringInfoString(&out, strchr(text, '\\') ? "E'" : "'");
	append_doubling(&out, text, "'\\");
	appendStringInfoChar(&out, '\'');
	return repalloc(out.data, out.len + 1);
}

char *
syncpool_identifier(const char *name)
{
	StringInfoData out;

	initStringInfo(&out);
	appendStringInfoChar(&out, '"');
	append_doubling(&out, name, "\"");
	appendStringInfoChar(&out, '"');
	return repalloc(out.data, out.len + 1);
}

static int
compare_name(const void *name, const void *file)
{
	return strcmp(name, ((const SyncpoolQueryFile *) file)->name);
}

static const char *
file_text(SyncpoolDb *db, const char *name)
{
	const SyncpoolQueryFile *file = bsearch(name, syncpool_query_files, syncpool_query_file_count,
											sizeof(SyncpoolQueryFile), compare_name);

	if (file)
		return file->text;
	db->fail(db, psprintf("there is no query or variable \"%s\"", name));
	pg_unreachable();
}

/* Sets *value, perhaps to NULL, if there is such a variable. */
static bool
find_variable(const Expansion *expansion, const char *name, const char **value)
{
	const SyncpoolDb *db = expansion->db;
	const char *const own[] = {"label", db->label, "scope", db->scope ? db->scope : "[]", NULL};
	const char *const *lists[] = {expansion->given, db->variables, own};
	int since = syncpool_version_named(name);

	for (size_t i = 0; i < lengthof(lists); i++)
	{
		for (const char *const *pair = lists[i]; pair && pair[0]; pair += 2)
		{
			*value = pair[1];
			if (strcmp(pair[0], name) == 0)
				return true;
		}
	}
	*value = db->version >= since ? "true" : "false";
	return since > 0;
}

/* Reads the name at *next, and moves past it. */
static char *
read_name(const char **next)
{
	size_t length = strspn(*next, NAME_CHARACTERS);

	*next += length;
	return pnstrdup(*next - length, length);
}

/* A value is never SQL unless it is a boolean, so nothing else can come from outside unquoted. */
static bool
is_true(const char *value)
{
	return value && (strcmp(value, "true") == 0 || strcmp(value, "t") == 0);
}

/* Appends what the reference after a colon stands for, and returns what follows it. */
static const char *
expand_reference(Expansion *expansion, const char *next)
{
	bool is_literal = *next == '\'';
	bool is_identifier = *next == '"';
	const char *value;
	char *name;

	next += is_literal || is_identifier;
	name = read_name(&next);
	if (!find_variable(expansion, name, &value))
		expand(expansion, file_text(expansion->db, psprintf("parts/%s", name)));
	else if (is_literal || is_identifier)
	{
		char *quoted = is_literal ? syncpool_literal(value) : syncpool_identifier(value);

		appendStringInfoString(&expansion->sql, quoted);
		pfree(quoted);
	}
	else
		appendStringInfoString(&expansion->sql, is_true(value) ? "true" : "false");
	pfree(name);
	return next + (is_literal || is_identifier);
}

static bool
condition_holds(const Expansion *expansion, const char *next)
{
	char *name = read_name(&next);
	const char *value;

	if (!find_variable(expansion, name, &value))
		expansion->db->fail(expansion->db, psprintf("there is no variable \"%s\"", name));
	return is_true(value);
}

/* The build has removed comments and indentation. */
static void
expand(Expansion *expansion, const char *text)
{
	uint32 skipping = 0; /* a bit for each open \if, the innermost lowest */
	char quote = '\0';

	while (*text)
	{
		if (!quote && *text == '\\')
		{
			if (strncmp(text, "\\if :", 5) == 0)
				skipping = skipping << 1 | !condition_holds(expansion, text + 5);
			else if (strncmp(text, "\\else", 5) == 0)
				skipping ^= 1;
			else if (strncmp(text, "\\endif", 6) == 0)
				skipping >>= 1;
			text += strcspn(text, "\n");
			continue;
		}
		if (!quote && !skipping && text[0] == ':' && text[-1] != ':' &&
			(text[1] == '\'' || text[1] == '"' || (text[1] >= 'a' && text[1] <= 'z')))
		{
			text = expand_reference(expansion, text + 1);
			continue;
		}
		if (*text == quote)
			quote = '\0';
		else if (!quote && (*text == '\'' || *text == '"'))
			quote = *text;
		if (!skipping)
			appendStringInfoChar(&expansion->sql, *text);
		text++;
	}
}

char *
syncpool_sql(SyncpoolDb *db, const char *name, ...)
{
	Expansion expansion = {.db = db};
	StringInfo sql = &expansion.sql;
	va_list args;

	va_start(args, name);
	for (int i = 0; i < 2 * MAX_VARIABLES; i += 2)
	{
		if ((expansion.given[i] = va_arg(args, const char *)) == NULL)
			break;
		expansion.given[i + 1] = va_arg(args, const char *);
	}
	va_end(args);

	initStringInfo(sql);
	expand(&expansion, file_text(db, name));
	while (sql->len > 0 && strchr(";\n", sql->data[sql->len - 1]))
		sql->data[--sql->len] = '\0';
	return sql->data;
}
