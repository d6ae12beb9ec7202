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
 * - ((a)) is the same as (a), but not so ((a, b)), as after ROLLUP.
 * - ((a AND b) AND c), which BETWEEN gives, becomes (a AND b AND c).
 * - (ARRAY[a, b])::t[], which IN gives, becomes ARRAY[(a)::t, (b)::t].
 * - The alias "?column?", which older minor releases leave out, is dropped.
 *
 * From 14 on, TRIM(BOTH FROM a) and its kin are printed as they were written, and
 * before as btrim(a).  Across that version both become the plain call.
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
	return end && is(end, "[") && !end->inner ? end : NULL;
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

/* The functions that have a syntax of their own, in which a digit stands for that argument. */
static const struct
{
	const char *name;
	const char *lead; /* the key word before the bracket, or NULL */
	const char *inner[7];
} syntaxes[] = {
	{"timezone", NULL, {"1", "AT", "TIME", "ZONE", "0"}},
	{"btrim", "TRIM", {"BOTH", "1", "FROM", "0"}},
	{"ltrim", "TRIM", {"LEADING", "1", "FROM", "0"}},
	{"rtrim", "TRIM", {"TRAILING", "1", "FROM", "0"}},
	{"substring", "SUBSTRING", {"0", "FROM", "1", "FOR", "2"}},
	{"substring", "SUBSTRING", {"0", "FROM", "1"}},
	{"position", "POSITION", {"1", "IN", "0"}},
};

#define MAX_ARGUMENTS 3

/* Finds the first item of each argument, and the one after it, if the items have this form. */
static bool
match(Item *item, const char *const *pattern, Item **starts, Item **ends)
{
	for (; *pattern; pattern++)
	{
		int argument = **pattern - '0';

		if (argument >= 0 && argument < MAX_ARGUMENTS)
		{
			for (starts[argument] = item; item && !(pattern[1] && is(item, pattern[1]));)
				item = item->next;
			ends[argument] = item;
		}
		else if (item && is(item, *pattern))
			item = item->next;
		else
			return false;
	}
	return true;
}

/* Takes the brackets and a cast to text, which only one of the forms shows, off an argument. */
static Item *
append_argument(Item *last, Item *start, Item *end)
{
	bool is_cast = is(after(start, 1), "::") && after(start, 2) &&
				   strcmp(after(start, 2)->text, "text") == 0;

	if (start != end && is(start, "(") && after(start, is_cast ? 3 : 1) == end)
		return append_argument(last, start->inner, NULL);
	for (; start != end; start = start->next)
		last = last->next = copy_item(*start);
	last->next = NULL;
	return last;
}

/* If the item begins a call of that function, in either form, makes it a plain one. */
static void
rewrite_call(Item *item, const char *name, const char *lead, const char *const *pattern)
{
	static const char *const plain[] = {"0", ",", "1", ",", "2", NULL};
	Item *starts[MAX_ARGUMENTS] = {0};
	Item *ends[MAX_ARGUMENTS] = {0};
	bool is_plain = item->is_name && strcmp(item->text, name) == 0;
	Item *bracket = is_plain || (lead && is(item, lead)) ? item->next : lead ? NULL : item;
	Item head = {0};
	Item *last = &head;

	if (!is(bracket, "("))
		return;

	/* A plain call may have fewer arguments, which leaves the match incomplete. */
	if (!match(bracket->inner, is_plain ? plain : pattern, starts, ends) && !is_plain)
		return;
	for (int i = 0; i < MAX_ARGUMENTS && starts[i] != ends[i]; i++)
	{
		if (i > 0)
			last = last->next = copy_item((Item){","});
		last = append_argument(last, starts[i], ends[i]);
	}
	*item = (Item){name, true, NULL, copy_item((Item){"(", false, head.next, bracket->next})};
}

static void
make_calls_plain(Item *items)
{
	for (Item *item = items; item; item = item->next)
	{
		for (size_t i = 0; i < lengthof(syntaxes); i++)
			rewrite_call(item, syntaxes[i].name, syntaxes[i].lead, syntaxes[i].inner);
		make_calls_plain(item->inner);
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
		return strcmp(tokens->items[position].text, "?column?") == 0 &&
			   syncpool_token_at(tokens, position - 1, "AS");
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

/* Whether the name stands last somewhere, as a relation's or an alias does, and no schema's. */
static bool
is_introduced(const char *name, const Item *items)
{
	/* The server does not print the aliases that it has made up. */
	if (strcmp(name, "xmltable") == 0 || strcmp(name, "*VALUES*") == 0)
		return true;
	for (; items; items = items->next)
	{
		if ((items->is_name && !is(items->next, ".") && strcmp(items->text, name) == 0) ||
			is_introduced(name, items->inner))
			return true;
	}
	return false;
}

/* Does the older side, a part of the definition, have t.c where the newer has c? */
static bool
has_extra_qualifier(Item *older, Item *newer, const Item *definition)
{
	return older->is_name && is(older->next, ".") && after(older, 2) && !is(after(older, 3), ".") &&
		   !is(after(older, 3), "(") && !is(newer->next, ".") &&
		   is_introduced(older->text, definition);
}

/* What the item encloses, without any further brackets around all of that. */
static Item *
contents(Item *item)
{
	while (is(item, "(") && is(item->inner, "(") && !item->inner->next &&
		   !contains(item->inner->inner, "SELECT") && !contains(item->inner->inner, ","))
		item = item->inner;
	return item->inner;
}

/* Whether a query joins relations itself, and not only in its subqueries. */
static bool
has_join(const Item *items)
{
	for (; items; items = items->next)
	{
		if (is(items, "JOIN") || (!contains(items->inner, "SELECT") && has_join(items->inner)))
			return true;
	}
	return false;
}

/* "qualified" is the whole older definition if the newer may lack its qualifiers, or else NULL. */
static bool
items_equal(Item *older, Item *newer, const Item *qualified)
{
	/* There a column without a qualifier is one that USING has merged. */
	if (contains(newer, "SELECT") && has_join(newer))
		qualified = NULL;
	for (; older && newer; older = older->next, newer = newer->next)
	{
		if (qualified && has_extra_qualifier(older, newer, qualified))
			older = after(older, 2);
		if (older->is_name != newer->is_name || strcmp(older->text, newer->text) != 0 ||
			!items_equal(contents(older), contents(newer), qualified))
			return false;
	}
	return !older && !newer;
}

bool
syncpool_deparsed_equal(const char *a, int a_version, const char *b, int b_version)
{
	Item *older;
	Item *newer;

	if (strcmp(a, b) == 0)
		return true;
	if (a_version > b_version)
		return syncpool_deparsed_equal(b, b_version, a, a_version);
	older = read_definition(a);
	newer = read_definition(b);
	if (a_version < 140000 && b_version >= 140000)
	{
		make_calls_plain(older);
		make_calls_plain(newer);
	}
	return items_equal(older, newer, a_version < 160000 && b_version >= 160000 ? older : NULL);
}
