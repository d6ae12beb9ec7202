/*
 * accept.c
 *	  The differences that the user lets stand.
 *
 * The target's state has them for both directions, as one pattern on each line.
 */
#include "postgres_fe.h"

#include <fnmatch.h>

#include "fe_utils/string_utils.h"

#include "proof.h"

/* Those of a dry run, which stay out of the state since that is saved for other reasons too. */
static char *for_this_run;

/* A line break in a name is matched by "?", as it would end the line. */
static void
remember(char **patterns, const char *text, bool is_pattern)
{
	const char *known = *patterns ? *patterns : "\n";
	StringInfoData line;

	initStringInfo(&line);
	appendStringInfoChar(&line, '\n');
	for (; *text; text++)
	{
		if (strchr(is_pattern ? "\\?[" : "\\?[*", *text))
			appendStringInfoChar(&line, '\\');
		appendStringInfoChar(&line, *text == '\n' ? '?' : *text);
	}
	appendStringInfoChar(&line, '\n');
	if (!strstr(known, line.data))
		*patterns = psprintf("%s%s", known, line.data + 1);
}

/* Adds those of --accept to the target's state and saves it, unless this is a dry run. */
void
accept_remember(Server *target)
{
	for (SimpleStringListCell *cell = options.accept.head; cell; cell = cell->next)
		remember(options.dry_run ? &for_this_run : &target->state.accepted, cell->val, true);
	if (options.accept.head && !options.dry_run)
		state_save(target);
}

/* The caller saves the state. */
void
accept_always(Server *target, const char *token)
{
	remember(&target->state.accepted, token, false);
}

bool
is_accepted(const Server *target, const char *kind, const char *object)
{
	char *patterns = psprintf("%s%s", target->state.accepted ? target->state.accepted : "",
							  for_this_run ? for_this_run : "");
	char *token = psprintf("%s:%s", kind, object);
	char *position;
	char *pattern = strtok_r(patterns, "\n", &position);

	while (pattern && fnmatch(pattern, token, 0) != 0)
		pattern = strtok_r(NULL, "\n", &position);
	pfree(token);
	pfree(patterns);
	return pattern != NULL;
}

/* The option that accepts this difference, as it would be typed into a shell. */
char *
accept_option(const char *kind, const char *object)
{
	char *token = psprintf("%s:%s", kind, object);
	PQExpBufferData quoted;

	for (char *c = token; (c = strpbrk(c, "\n\r")) != NULL;)
		*c = '*';
	initPQExpBuffer(&quoted);
	appendShellString(&quoted, token);
	return psprintf("--accept=%s", quoted.data);
}
