/*
 * error.c
 *	  Errors as the views show them.
 */
#include "postgres.h"

#include "lib/stringinfo.h"

#include "base/error.h"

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

char *
syncpool_error_describe(const ErrorData *error, const char *context)
{
	const char *hint = error->hint;
	StringInfoData text;

	if (syncpool_error_is_unresolved_name(error))
	{
		hint = SYNCPOOL_SEARCH_PATH_HINT;
		context = error->context; /* it names the function */
	}

	initStringInfo(&text);
	appendStringInfoString(&text, error->message ? error->message : "missing error text");
	if (error->detail)
		appendStringInfo(&text, "\nDETAIL: %s", error->detail);
	if (hint)
		appendStringInfo(&text, "\nHINT: %s", hint);
	if (context)
		appendStringInfo(&text, "\nCONTEXT: %s", context);
	return text.data;
}
