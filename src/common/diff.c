/*
 * diff.c
 *	  The one comparison of definitions.
 *
 * The two models are merged by kind and name.  Whatever a dump and restore or
 * another version changes by itself, and the queries cannot hide because it
 * takes both sides to tell, is passed over here.
 */
#ifdef FRONTEND
#include "postgres_fe.h"
#else
#include "postgres.h"
#endif

#include "common/diff.h"
#include "common/tokens.h"

/* Of a definition in a message: at most, and before the first byte that differs. */
#define QUOTED_BYTES 200
#define LEADING_BYTES 60

typedef struct Comparison
{
	const SyncpoolModel *from;
	const SyncpoolModel *to;
	SyncpoolDifferences result;
	int room;
} Comparison;

static bool
is_kind(const SyncpoolObject *object, const char *kind)
{
	return strcmp(object->kind->name, kind) == 0;
}

static int
major_version(const SyncpoolModel *model)
{
	return model->version / 10000;
}

static const SyncpoolObject *
counterpart(const SyncpoolModel *model, const SyncpoolObject *object)
{
	return syncpool_model_find(model, object->kind->name, object->name);
}

/* Like strcmp(), but runs of digits are compared as numbers. */
static int
compare_versions(const char *a, const char *b)
{
	for (;; a++, b++)
	{
		size_t a_digits = strspn(a, "0123456789");
		size_t b_digits = strspn(b, "0123456789");

		if (a_digits != b_digits)
			return a_digits < b_digits ? -1 : 1;
		if (*a != *b || !*a)
			return *a - *b;
	}
}

/* A dump names no version of an extension, so the restored one has that server's default. */
static bool
is_restored_extension(const SyncpoolModel *model, const SyncpoolObject *restored,
					  const SyncpoolModel *origin, const SyncpoolObject *original)
{
	const char *ours = syncpool_strip_quotes(restored->definition);
	const char *theirs = syncpool_strip_quotes(original->definition);
	const char *version = strrchr(ours, ' ');

	if (restored->note != SYNCPOOL_NOTE_CURRENT || !version ||
		strncmp(ours, theirs, version - ours + 1) != 0)
		return false;

	/* Within one major version, it takes the pool to tell which side is the restored one. */
	if (major_version(model) == major_version(origin))
		return model->has_pool && !origin->has_pool && compare_versions(ours, theirs) > 0;
	if (major_version(model) > major_version(origin))
		return compare_versions(ours, theirs) > 0;
	return original->note == SYNCPOOL_NOTE_CURRENT && compare_versions(ours, theirs) < 0;
}

static int
compare_tokens(const void *a, const void *b)
{
	return strcmp(((const SyncpoolToken *) a)->text, ((const SyncpoolToken *) b)->text);
}

/* Are the columns that both lists have in the same order?  The others have rows of their own. */
static bool
column_orders_agree(const char *a, const char *b)
{
	const char *texts[] = {a, b};
	StringInfoData common[2];

	for (int side = 0; side < 2; side++)
	{
		SyncpoolTokens *own = syncpool_tokenize(texts[side]);
		SyncpoolTokens *other = syncpool_tokenize(texts[!side]);

		qsort(other->items, other->count, sizeof(SyncpoolToken), compare_tokens);
		initStringInfo(&common[side]);
		for (int i = 0; i < own->count; i += 2)
		{
			if (bsearch(&own->items[i], other->items, other->count, sizeof(SyncpoolToken),
						compare_tokens))
				syncpool_append_json(&common[side], own->items[i].text);
		}
	}
	return strcmp(common[0].data, common[1].data) == 0;
}

static bool
definitions_agree(const Comparison *comparison, const SyncpoolObject *from,
				  const SyncpoolObject *to)
{
	/* The options of such a mapping cannot be compared, but somebody has to have set them. */
	if (from->note == SYNCPOOL_NOTE_UNREADABLE)
		return strcmp(to->definition, "USER MAPPING") != 0;
	if (strcmp(from->definition, to->definition) == 0 || to->note == SYNCPOOL_NOTE_UNREADABLE ||
		(from->note == SYNCPOOL_NOTE_INSTALLED && to->note == SYNCPOOL_NOTE_INSTALLED))
		return true;
	if (is_kind(from, "extension") &&
		(is_restored_extension(comparison->to, to, comparison->from, from) ||
		 is_restored_extension(comparison->from, from, comparison->to, to)))
		return true;

	/* Each version of an extension brings its own comment. */
	if (is_kind(from, "comment") && from->note == SYNCPOOL_NOTE_CURRENT &&
		to->note == SYNCPOOL_NOTE_CURRENT)
		return true;
	if (is_kind(from, "column order"))
		return column_orders_agree(from->definition, to->definition);

	/* 0 is a migration's fence. */
	if (is_kind(from, "database") && strcmp(from->name, "connection limit") == 0 &&
		(strcmp(from->definition, "0") == 0 || strcmp(to->definition, "0") == 0))
		return true;

	return !(from->kind->flags & SYNCPOOL_KIND_VERBATIM) &&
		   syncpool_deparsed_equal(from->definition, comparison->from->version, to->definition,
								   comparison->to->version);
}

/* Has a later version, the model's, done away with the parameter that this setting names? */
static bool
is_obsolete_setting(const SyncpoolObject *setting, const SyncpoolModel *model)
{
	char *name = psprintf(" %.*s ", (int) strcspn(setting->name, " "), setting->name);

	return model->parameters && !strchr(name, '.') && !strstr(model->parameters, name);
}

/* Is it a difference that the object is in its own model, but not in the other? */
static bool
is_missed(const SyncpoolObject *object, const SyncpoolModel *own, const SyncpoolModel *other)
{
	if (object->note == SYNCPOOL_NOTE_OPTIONAL || object->note == SYNCPOOL_NOTE_INSTALLED ||
		(object->parent && !counterpart(other, object->parent)))
		return false;
	return !is_kind(object, "setting") || major_version(other) <= major_version(own) ||
		   !is_obsolete_setting(object, other);
}

/*
 * The same for an object that only the receiving side has.  That server's own
 * roles matter as members of roles that both sides have; what they own or were
 * granted shows with those objects.
 */
static bool
is_extra(const Comparison *comparison, const SyncpoolObject *object)
{
	if (is_kind(object, "membership"))
		return object->parent && !counterpart(comparison->from, object->parent) &&
			   syncpool_model_find(comparison->from, "role", object->definition);
	return !is_kind(object, "role") && is_missed(object, comparison->to, comparison->from);
}

/* Fills in what the difference concerns, from the object and its ancestors. */
static void
classify(SyncpoolDifference *difference, const SyncpoolObject *object)
{
	const SyncpoolObject *root = object;
	SyncpoolSubject own = object->kind->subject;
	SyncpoolTokens *name;

	while (root->parent && !(root->kind->flags & SYNCPOOL_KIND_RELATION))
		root = root->parent;
	name = syncpool_tokenize(root->name);

	difference->subject = own == SYNCPOOL_OF_REPLICA_IDENTITY || own == SYNCPOOL_OF_PASSWORD ?
							  own :
							  root->kind->subject;
	difference->is_property = (object->kind->flags & SYNCPOOL_KIND_PROPERTY) != 0;
	difference->of_connected_role = root->note == SYNCPOOL_NOTE_CONNECTED;
	difference->is_minor = (object->kind->flags & SYNCPOOL_KIND_MINOR) ||
						   root->note == SYNCPOOL_NOTE_UNUSED || difference->of_connected_role;

	if ((root->kind->flags & SYNCPOOL_KIND_RELATION) && name->count == 3)
	{
		difference->nspname = name->items[0].text;
		difference->name = name->items[2].text;
		difference->table = psprintf("%s.%s", syncpool_identifier(difference->nspname),
									 syncpool_identifier(difference->name));
	}
	else if ((is_kind(root, "role") || is_kind(root, "publication")) && name->count == 1)
		difference->name = name->items[0].text;
}

static void
add_difference(Comparison *comparison, const SyncpoolObject *from, const SyncpoolObject *to)
{
	SyncpoolDifferences *result = &comparison->result;
	const SyncpoolObject *object = from ? from : to;
	SyncpoolDifference *difference;

	if (result->count == comparison->room)
	{
		comparison->room *= 2;
		result->items = repalloc(result->items, comparison->room * sizeof(SyncpoolDifference));
	}
	difference = &result->items[result->count++];
	*difference = (SyncpoolDifference){object->kind->name, object->name,
									   from ? from->definition : NULL, to ? to->definition : NULL};

	/* The newer version has the more key words to quote. */
	if (to && comparison->to->version > comparison->from->version)
		difference->object = to->name;
	classify(difference, object);
}

SyncpoolDifferences
syncpool_diff_models(const SyncpoolModel *from, const SyncpoolModel *to)
{
	Comparison comparison = {from, to, {0, palloc(16 * sizeof(SyncpoolDifference))}, 16};

	for (int f = 0, t = 0; f < from->count || t < to->count;)
	{
		int order = f == from->count ? 1 :
					t == to->count	 ? -1 :
									   syncpool_object_order(from->objects[f], to->objects[t]);
		const SyncpoolObject *a = order <= 0 ? from->objects[f++] : NULL;
		const SyncpoolObject *b = order >= 0 ? to->objects[t++] : NULL;

		if (order == 0 ? !definitions_agree(&comparison, a, b) :
			order < 0  ? is_missed(a, from, to) :
						 is_extra(&comparison, b))
			add_difference(&comparison, a, b);
	}
	return comparison.result;
}

/* Moves back to where a character begins in any server encoding. */
static const char *
character_start(const char *text, const char *position)
{
	while (position > text && IS_HIGHBIT_SET(position[-1]) && *position)
		position--;
	return position;
}

/* A part of the definition that shows where it departs from the other, on one line. */
static char *
excerpt(const char *text, const char *other)
{
	size_t length = text ? strlen(text) : 0;
	size_t same = 0;
	const char *start;
	const char *end;
	char *result;

	if (!text)
		return pstrdup("the default");
	while (other && text[same] && text[same] == other[same])
		same++;
	start = length <= QUOTED_BYTES || same < LEADING_BYTES ?
				text :
				character_start(text, text + same - LEADING_BYTES);
	end = character_start(start, start + strnlen(start, QUOTED_BYTES));
	result = psprintf("%s%.*s%s", start > text ? "..." : "", (int) (end - start), start,
					  *end ? "..." : "");
	for (char *c = result; *c; c++)
	{
		if ((unsigned char) *c < ' ')
			*c = ' ';
	}
	return result;
}

char *
syncpool_difference_problem(const SyncpoolDifference *difference, const char *from_label,
							const char *to_label)
{
	const char *kind = difference->kind;
	const char *object = difference->object;
	const char *from = difference->from;
	const char *to = difference->to;

	if (difference->subject == SYNCPOOL_OF_PASSWORD)
		return psprintf("the password of role %s differs between the %s and the %s", object,
						from_label, to_label);
	if (!from && !difference->is_property)
		return psprintf("%s %s exists only on the %s", kind, object, to_label);
	if (!to && !difference->is_property)
		return psprintf("%s %s is missing on the %s", kind, object, to_label);
	return psprintf(difference->is_property ? "%s of %s: %s on the %s, but %s on the %s" :
											  "%s %s differs: %s on the %s, but %s on the %s",
					kind, object, excerpt(from, to), from_label, excerpt(to, from), to_label);
}
