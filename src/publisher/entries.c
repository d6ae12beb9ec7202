/*
 * entries.c
 *	  Reading the lists in a table's definition, which fingerprints and marks store.
 */
#include "postgres.h"

#include "utils/builtins.h"

#include "publisher/entries.h"

#define FIELD_ENDS ": "

/* Passes over so many pieces.  They are separated by the first of "ends"; any other ends them. */
static const char *
skip(const char *text, int count, const char *ends)
{
	for (; count > 0; count--)
	{
		text += strcspn(text, ends);
		text += *text == ends[0];
	}
	return text;
}

const char *
syncpool_entry_next(const char *entry)
{
	return skip(entry, 1, " ");
}

char *
syncpool_entries_line(const char *text, int number)
{
	text = skip(text, number, "\n");
	return pnstrdup(text, strcspn(text, "\n"));
}

char *
syncpool_entry_field(const char *entry, int field)
{
	entry = skip(entry, field, FIELD_ENDS);
	return pnstrdup(entry, strcspn(entry, FIELD_ENDS));
}

Oid
syncpool_entry_oid(const char *entry, int field)
{
	entry = skip(entry, field, FIELD_ENDS);

	/* atooid() would go on to the next entry. */
	return *entry == ' ' ? InvalidOid : atooid(entry);
}

/* The value ends as a field does. */
static bool
has_value(const char *entry, int field, const char *value)
{
	size_t length = strcspn(value, FIELD_ENDS);

	entry = skip(entry, field, FIELD_ENDS);
	return strcspn(entry, FIELD_ENDS) == length && strncmp(entry, value, length) == 0;
}

bool
syncpool_entries_differ(const char *a, const char *b, int field)
{
	return !has_value(a, field, skip(b, field, FIELD_ENDS));
}

bool
syncpool_entry_seek(const char **list, Oid first)
{
	while (**list && atooid(*list) < first)
		*list = syncpool_entry_next(*list);
	return **list && atooid(*list) == first;
}

const char *
syncpool_entry_find(const char *list, int field, const char *value)
{
	syncpool_foreach_entry(entry, list)
	{
		if (has_value(entry, field, value))
			return entry;
	}
	return NULL;
}

char *
syncpool_name_in_hex(const char *name)
{
	char *hex = palloc0(2 * strlen(name) + 1);

	(void) hex_encode(name, strlen(name), hex);
	return hex;
}
