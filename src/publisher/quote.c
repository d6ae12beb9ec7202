/*
 * quote.c
 *	  Putting names and text into the SQL that goes to the publisher.
 */
#include "postgres.h"

#include "lib/stringinfo.h"
#include "nodes/value.h"
#include "utils/builtins.h"

#include "compat.h"
#include "publisher/quote.h"

char *
syncpool_quote_name(const char *name)
{
	char *quoted = palloc(2 * strlen(name) + 3);
	char *next = quoted;

	*next++ = '"';
	for (; *name; name++)
	{
		if (*name == '"')
			*next++ = '"';
		*next++ = *name;
	}
	*next++ = '"';
	*next = '\0';
	return quoted;
}

char *
syncpool_quote_qualified(const char *nspname, const char *relname)
{
	return psprintf("%s.%s", syncpool_quote_name(nspname), syncpool_quote_name(relname));
}

char *
syncpool_oid_array(List *oids)
{
	StringInfoData array;

	initStringInfo(&array);
	foreach_oid(oid, oids)
		appendStringInfo(&array, array.len > 0 ? ",%u" : "%u", oid);
	return psprintf("{%s}", array.data);
}

char *
syncpool_text_array(List *strings)
{
	StringInfoData array;

	initStringInfo(&array);
	appendStringInfoChar(&array, '{');
	foreach_node(String, string, strings)
	{
		appendStringInfoString(&array, foreach_current_index(string) > 0 ? ",\"" : "\"");
		for (const char *next = strVal(string); *next; next++)
		{
			if (*next == '"' || *next == '\\')
				appendStringInfoChar(&array, '\\');
			appendStringInfoChar(&array, *next);
		}
		appendStringInfoChar(&array, '"');
	}
	appendStringInfoChar(&array, '}');
	return array.data;
}

/* One constant is quicker to parse than an ARRAY of many. */
char *
syncpool_quote_array(List *strings)
{
	return psprintf("%s::text[]", quote_literal_cstr(syncpool_text_array(strings)));
}
