/*
 * error.c
 *	  Errors as the views show them.
 */
#include "postgres.h"

#include "lib/stringinfo.h"

#include "base/error.h"

/* Between the two versions of a description. */
#define SEPARATOR '\x1f'

bool
syncpool_error_is_unresolved_name(const ErrorData *error)
{
	/* The procedural languages, and SQL functions, quote the statement that failed. */
	if (error->internalquery == NULL)
		return false;
	return error->sqlerrcode == ERRCODE_UNDEFINED_FUNCTION ||
		   error->sqlerrcode == ERRCODE_UNDEFINED_TABLE ||
		   error->sqlerrcode == ERRCODE_UNDEFINED_OBJECT;
}

/*
 * Does its message quote nothing but names?  Any input function, operator or trigger
 * can raise an error, so we go by the few classes that those leave to the server.
 */
static bool
names_only(const ErrorData *error)
{
	/* Text that a function has made up, or that was passed on, has a bare format. */
	if (error->message_id == NULL || strcmp(error->message_id, "%s") == 0 || error->internalquery)
		return false;

	switch (ERRCODE_TO_CATEGORY(error->sqlerrcode))
	{
		case ERRCODE_CONNECTION_EXCEPTION:
		case ERRCODE_INTEGRITY_CONSTRAINT_VIOLATION:
		case ERRCODE_INVALID_AUTHORIZATION_SPECIFICATION:
		case ERRCODE_TRANSACTION_ROLLBACK:
		case ERRCODE_INSUFFICIENT_RESOURCES:
		case ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE:
		case ERRCODE_OPERATOR_INTERVENTION:
			return true;
		default:
			return error->sqlerrcode == ERRCODE_INSUFFICIENT_PRIVILEGE;
	}
}

char *
syncpool_error_summarize(const ErrorData *error)
{
	StringInfoData text;

	if (names_only(error))
		return error->message;

	/* The format, with dots for what it quotes. */
	initStringInfo(&text);
	for (const char *c = error->message_id ? error->message_id : "%s"; *c; c++)
	{
		if (*c != '%')
		{
			appendStringInfoChar(&text, *c);
			continue;
		}
		appendStringInfoString(&text, "...");
		c += strspn(c + 1, "0123456789.*-+lzh");
		c += c[1] != '\0';
	}
	appendStringInfo(&text, " (SQLSTATE %s)", unpack_sql_state(error->sqlerrcode));
	return text.data;
}

char *
syncpool_error_describe(const ErrorData *error, const char *context)
{
	const char *hint = error->hint;
	StringInfoData text;

	/* The outermost line of context is the worker's own.  The others can quote rows. */
	initStringInfo(&text);
	appendStringInfoString(&text, syncpool_error_summarize(error));
	if (context)
		appendStringInfo(&text, "\nCONTEXT: %s",
						 strchr(context, '\n') ? strrchr(context, '\n') + 1 : context);
	appendStringInfoChar(&text, SEPARATOR);

	if (syncpool_error_is_unresolved_name(error))
	{
		hint = SYNCPOOL_SEARCH_PATH_HINT;
		context = error->context; /* it names the function */
	}

	appendStringInfoString(&text, error->message ? error->message : "missing error text");
	if (error->detail)
		appendStringInfo(&text, "\nDETAIL: %s", error->detail);
	if (hint)
		appendStringInfo(&text, "\nHINT: %s", hint);
	if (context)
		appendStringInfo(&text, "\nCONTEXT: %s", context);
	return text.data;
}

char *
syncpool_error_version(const char *description, bool with_values)
{
	const char *separator = strchr(description, SEPARATOR);

	if (separator == NULL)
		return pstrdup(description);
	return with_values ? pstrdup(separator + 1) : pnstrdup(description, separator - description);
}
