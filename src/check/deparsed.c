/*
 * deparsed.c
 *	  Is it the same definition that two servers have printed?
 *
 * The text differs between versions, and also on one version between an object
 * and its restored dump, because parsing what was printed does not always give
 * the same tree.  Both texts are therefore read into a tree of brackets, which
 * is brought into a form that is free of those differences:
 *
 * - Quotes around a name, which depend on the version's key words, are dropped.
 * - So are the AS before an alias and XMLSERIALIZE's NO INDENT, which are optional.
 * - ((a AND b) AND c), which BETWEEN gives, becomes (a AND b AND c).
 * - (ARRAY[a, b])::t[], which IN gives, becomes ARRAY[(a)::t, (b)::t].
 *
 * From 16 on, a query over a single relation leaves that relation's name off
 * its columns.  So across that version t.c on the older side matches c.
 */
#include "postgres.h"

#include "miscadmin.h"

#include "check/tokens.h"

/* A token, or an opening bracket with what it encloses. */
typedef struct Item
{
	const char *text;
	bool is_name; /* as opposed to a key word, which is printed in upper case */
	List *inner;
} Item;

static Item *
make_item(const char *text, List *inner)
{
	Item *item = palloc0(sizeof(Item));

	item->text = text;
	item->inner = inner;
	return item;
}

static bool
is_at(List *items, int position, const char *text)
{
	const Item *item = position >= 0 && position < list_length(items) ? list_nth(items, position) :
																		NULL;

	return item && !item->is_name && strcmp(item->text, text) == 0;
}

static Item *
item_at(List *items, int position)
{
	return list_nth(items, position);
}

static bool
contains(List *items, const char *text)
{
	for (int i = 0; i < list_length(items); i++)
	{
		if (is_at(items, i, text))
			return true;
	}
	return false;
}

/* Takes the brackets off operands that have the same operator themselves. */
static List *
flatten(List *items, const char *operator)
{
	List *flat = NIL;

	for (int i = 0; i < list_length(items); i++)
	{
		Item *item = item_at(items, i);
		bool is_operand = (i == 0 || is_at(items, i - 1, operator)) &&
						  (i == list_length(items) - 1 || is_at(items, i + 1, operator));

		if (is_operand && list_length(items) > 1 && is_at(items, i, "(") &&
			contains(item->inner, operator) && !contains(item->inner, "SELECT"))
			flat = list_concat(flat, item->inner);
		else
			flat = lappend(flat, item);
	}
	return flat;
}

/*
 * If (ARRAY[...])::type[] begins at the position, returns the position of the
 * last bracket; else 0.
 */
static int
array_cast_end(List *items, int position)
{
	List *inner = item_at(items, position)->inner;
	int end = position + 2;

	if (!is_at(items, position, "(") || !is_at(items, position + 1, "::") ||
		list_length(inner) != 2 || !is_at(inner, 0, "ARRAY") || !is_at(inner, 1, "["))
		return 0;
	while (end < list_length(items) &&
		   (item_at(items, end)->is_name || is_at(items, end, ".") || is_at(items, end, "(")))
		end++;
	return is_at(items, end, "[") && item_at(items, end)->inner == NIL ? end : 0;
}

/* Applies the cast, which begins with "::", to each of the elements. */
static List *
cast_elements(List *elements, List *cast)
{
	List *result = NIL;
	List *element = NIL;

	for (int i = 0; i <= list_length(elements); i++)
	{
		if (i < list_length(elements) && !is_at(elements, i, ","))
		{
			element = lappend(element, item_at(elements, i));
			continue;
		}
		result = list_concat(lappend(result, make_item("(", element)), cast);
		if (i < list_length(elements))
			result = lappend(result, item_at(elements, i));
		element = NIL;
	}
	return result;
}

static List *
distribute_array_casts(List *items)
{
	List *result = NIL;

	for (int i = 0; i < list_length(items); i++)
	{
		int end = array_cast_end(items, i);
		List *cast = NIL;

		if (end == 0)
		{
			result = lappend(result, item_at(items, i));
			continue;
		}
		for (int j = i + 1; j < end; j++)
			cast = lappend(cast, item_at(items, j));
		result = lappend(result, make_item("ARRAY", NIL));
		result = lappend(result,
						 make_item("[", cast_elements(item_at(item_at(items, i)->inner, 1)->inner,
													  cast)));
		i = end;
	}
	return result;
}

static bool
is_name(const SyncpoolToken *token)
{
	return token->kind == SYNCPOOL_TOKEN_QUOTED ||
		   (token->kind == SYNCPOOL_TOKEN_WORD && (token->text[0] < 'A' || token->text[0] > 'Z'));
}

static bool
is_noise(List *tokens, int position)
{
	if (is_name(list_nth(tokens, position)))
		return false;
	if (syncpool_token_at(tokens, position, "AS"))
		return position + 1 < list_length(tokens) && is_name(list_nth(tokens, position + 1));
	return (syncpool_token_at(tokens, position, "NO") &&
			syncpool_token_at(tokens, position + 1, "INDENT")) ||
		   (syncpool_token_at(tokens, position, "INDENT") &&
			syncpool_token_at(tokens, position - 1, "NO"));
}

/* Reads up to the closing bracket, or the end, and advances *next past it. */
static List *
read_items(List *tokens, int *next)
{
	List *items = NIL;

	check_stack_depth();
	while (*next < list_length(tokens))
	{
		int position = (*next)++;
		const SyncpoolToken *token = list_nth(tokens, position);
		Item *item = make_item(token->text, NIL);

		if (syncpool_token_at(tokens, position, ")") || syncpool_token_at(tokens, position, "]"))
			break;
		if (syncpool_token_at(tokens, position, "(") || syncpool_token_at(tokens, position, "["))
			item->inner = read_items(tokens, next);
		item->is_name = is_name(token);
		if (!is_noise(tokens, position))
			items = lappend(items, item);
	}
	return distribute_array_casts(flatten(flatten(items, "AND"), "OR"));
}

static List *
read_definition(const char *text)
{
	List *tokens = syncpool_tokenize(text);
	List *items = NIL;

	for (int next = 0; next < list_length(tokens);)
		items = list_concat(items, read_items(tokens, &next));
	return items;
}

/* Does the older side have t.c where the newer has c? */
static bool
has_extra_qualifier(List *older, int o, List *newer, int n)
{
	return item_at(older, o)->is_name && is_at(older, o + 1, ".") && o + 2 < list_length(older) &&
		   !is_at(older, o + 3, ".") && !is_at(older, o + 3, "(") && !is_at(newer, n + 1, ".");
}

static bool
items_equal(List *older, List *newer, bool drops_qualifiers)
{
	int o = 0;
	int n = 0;

	check_stack_depth();
	for (; o < list_length(older) && n < list_length(newer); o++, n++)
	{
		const Item *a;
		const Item *b = item_at(newer, n);

		if (drops_qualifiers && has_extra_qualifier(older, o, newer, n))
			o += 2;
		a = item_at(older, o);
		if (a->is_name != b->is_name || strcmp(a->text, b->text) != 0 ||
			!items_equal(a->inner, b->inner, drops_qualifiers))
			return false;
	}
	return o == list_length(older) && n == list_length(newer);
}

bool
syncpool_deparsed_equal(const char *a, int a_version, const char *b, int b_version)
{
	if (strcmp(a, b) == 0)
		return true;
	if (a_version > b_version)
		return syncpool_deparsed_equal(b, b_version, a, a_version);
	return items_equal(read_definition(a), read_definition(b),
					   a_version < 160000 && b_version >= 160000);
}
