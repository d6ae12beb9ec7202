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
 * - So are the AS before an alias, the IN before an argument and XMLSERIALIZE's
 *   NO INDENT, which are optional.
 * - ((a AND b) AND c), which BETWEEN gives, becomes (a AND b AND c).
 * - (ARRAY[a, b])::t[], which IN gives, becomes ARRAY[(a)::t, (b)::t].
 *
 * From 16 on, a query over a single relation leaves that relation's name off
 * its columns.  So across that version t.c on the older side matches c.
 */
#ifdef FRONTEND
#include "postgres_fe.h"
#else
#include "postgres.h"
#endif

#include "common/tokens.h"

/* Brackets that are nested more deeply are read as plain tokens, which spares the stack. */
#define MAX_DEPTH 500

/* A token, or an opening bracket with what it encloses. */
typedef struct Item
{
	const char *text;
	bool is_name; /* as opposed to a key word, which is printed in upper case */
	struct Item *inner;
	struct Item *next;
} Item;

static Item *
copy_item(Item item)
{
	Item *copy = palloc(sizeof(Item));

	*copy = item;
	return copy;
}

/* The item that comes that many places later, or NULL. */
static Item *
after(Item *item, int places)
{
	for (; item && places > 0; places--)
		item = item->next;
	return item;
}

static bool
is(const Item *item, const char *text)
{
	return item && !item->is_name && strcmp(item->text, text) == 0;
}

static bool
contains(const Item *items, const char *text)
{
	while (items && !is(items, text))
		items = items->next;
	return items != NULL;
}

/* Takes the brackets off operands that have the same operator themselves. */
static void
flatten(Item *items, const char *operator)
{
	const Item *previous = NULL;

	if (!after(items, 1))
		return;
	for (Item *item = items; item; previous = item, item = item->next)
	{
		if (is(item, "(") && (!previous || is(previous, operator)) &&
			(!item->next || is(item->next, operator)) && contains(item->inner, operator) &&
			!contains(item->inner, "SELECT"))
		{
			Item *rest = item->next;

			*item = *item->inner;
			while (item->next)
				item = item->next;
			item->next = rest;
		}
	}
}

/* If (ARRAY[...])::type[] begins with the item, returns the last bracket; else NULL. */
static Item *
array_cast_end(Item *item)
{
	Item *end = after(item, 2);

	if (!is(item, "(") || !is(item->next, "::") || !is(item->inner, "ARRAY") ||
		!is(after(item->inner, 1), "[") || after(item->inner, 2))
		return NULL;
	while (end && (end->is_name || is(end, ".") || is(end, "(")))
		end = end->next;
	return is(end, "[") && !end->inner ? end : NULL;
}

/* Applies the cast, which is the items from "::" up to the end, to each of the elements. */
static Item *
cast_elements(Item *elements, const Item *cast, const Item *end)
{
	Item head = {0};
	Item *last = &head;

	while (elements)
	{
		Item **comma;

		last = last->next = copy_item((Item){.text = "(", .inner = elements});
		comma = &last->inner;
		while (*comma && !is(*comma, ","))
			comma = &(*comma)->next;
		for (const Item *item = cast; item != end; item = item->next)
			last = last->next = copy_item(*item);
		elements = after(*comma, 1);
		if (*comma)
			last = last->next = *comma;
		last->next = *comma = NULL;
	}
	return head.next;
}

static void
distribute_array_casts(Item *items)
{
	for (Item *item = items; item; item = item->next)
	{
		Item *end = array_cast_end(item);

		if (!end)
			continue;
		end->inner = cast_elements(item->inner->next->inner, item->next, end);
		*item = (Item){.text = "ARRAY", .next = end};
	}
}

static bool
is_name(const SyncpoolTokens *tokens, int position)
{
	const SyncpoolToken *token = &tokens->items[position];

	return position < tokens->count &&
		   (token->kind == SYNCPOOL_TOKEN_QUOTED ||
			(token->kind == SYNCPOOL_TOKEN_WORD && (token->text[0] < 'A' || token->text[0] > 'Z')));
}

static bool
is_noise(const SyncpoolTokens *tokens, int position)
{
	if (is_name(tokens, position))
		return false;
	if (syncpool_token_at(tokens, position, "AS"))
		return is_name(tokens, position + 1);
	if (syncpool_token_at(tokens, position, "IN"))
		return syncpool_token_at(tokens, position - 1, "(") ||
			   syncpool_token_at(tokens, position - 1, ",");
	return (syncpool_token_at(tokens, position, "NO") &&
			syncpool_token_at(tokens, position + 1, "INDENT")) ||
		   (syncpool_token_at(tokens, position, "INDENT") &&
			syncpool_token_at(tokens, position - 1, "NO"));
}

/* Reads up to the closing bracket, or at depth 0 to the end, and advances *next past it. */
static Item *
read_items(const SyncpoolTokens *tokens, int *next, int depth)
{
	Item head = {0};
	Item *last = &head;

	while (*next < tokens->count)
	{
		int position = (*next)++;

		if (is_noise(tokens, position))
			continue;
		if (depth > 0 &&
			(syncpool_token_at(tokens, position, ")") || syncpool_token_at(tokens, position, "]")))
			break;
		last = last->next =
			copy_item((Item){tokens->items[position].text, is_name(tokens, position)});
		if (depth < MAX_DEPTH && (is(last, "(") || is(last, "[")))
			last->inner = read_items(tokens, next, depth + 1);
	}
	flatten(head.next, "AND");
	flatten(head.next, "OR");
	distribute_array_casts(head.next);
	return head.next;
}

static Item *
read_definition(const char *text)
{
	int next = 0;

	return read_items(syncpool_tokenize(text), &next, 0);
}

/* Does the older side have t.c where the newer has c? */
static bool
has_extra_qualifier(Item *older, Item *newer)
{
	return older->is_name && is(older->next, ".") && after(older, 2) && !is(after(older, 3), ".") &&
		   !is(after(older, 3), "(") && !is(newer->next, ".");
}

static bool
items_equal(Item *older, Item *newer, bool drops_qualifiers)
{
	for (; older && newer; older = older->next, newer = newer->next)
	{
		if (drops_qualifiers && has_extra_qualifier(older, newer))
			older = after(older, 2);
		if (older->is_name != newer->is_name || strcmp(older->text, newer->text) != 0 ||
			!items_equal(older->inner, newer->inner, drops_qualifiers))
			return false;
	}
	return !older && !newer;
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
