/*
 * model.c
 *	  Reading the definitions in one database.
 */
#ifdef FRONTEND
#include "postgres_fe.h"
#else
#include "postgres.h"
#endif

#include "common/model.h"
#include "common/tokens.h"

/* About as many relations are locked at a time, which is little even in a default lock table. */
#define LOCKS_PER_SLICE 1000
#define MAX_SLICES 10000

#define RELATION SYNCPOOL_KIND_RELATION
#define VERBATIM SYNCPOOL_KIND_VERBATIM
#define MINOR SYNCPOOL_KIND_MINOR
#define PROPERTY SYNCPOOL_KIND_PROPERTY

/* In strcmp() order. */
static const SyncpoolKind kinds[] = {
	{"access method"},
	{"aggregate"},
	{"alteration", PROPERTY},
	{"attribute"},
	{"cast"},
	{"collation"},
	{"column"},
	{"column order"},
	{"comment", PROPERTY | MINOR | VERBATIM},
	{"constraint"},
	{"conversion"},
	{"database", 0, SYNCPOOL_OF_DATABASE},
	{"default"},
	{"default privileges"},
	{"dependency", PROPERTY},
	{"event trigger"},
	{"extension"},
	{"extension member"},
	{"foreign table", RELATION},
	{"foreign-data wrapper"},
	{"function"},
	{"index"},
	{"language"},
	{"materialized view", RELATION},
	{"membership"},
	{"operator"},
	{"operator class"},
	{"operator family"},
	{"owner", PROPERTY},
	{"password", VERBATIM, SYNCPOOL_OF_PASSWORD},
	{"policy"},
	{"privileges", PROPERTY},
	{"procedure"},
	{"publication", 0, SYNCPOOL_OF_PUBLICATION},
	{"replica identity", 0, SYNCPOOL_OF_REPLICA_IDENTITY},
	{"role", 0, SYNCPOOL_OF_ROLE},
	{"rule"},
	{"schema"},
	{"security label", PROPERTY},
	{"sequence", RELATION},
	{"server"},
	{"setting", VERBATIM, SYNCPOOL_OF_DATABASE},
	{"statistics"},
	{"storage", PROPERTY | MINOR | VERBATIM},
	{"table", RELATION},
	{"tablespace", PROPERTY | MINOR, SYNCPOOL_OF_DATABASE},
	{"text search configuration"},
	{"text search dictionary"},
	{"text search parser"},
	{"text search template"},
	{"transform"},
	{"trigger"},
	{"type"},
	{"user mapping"},
	{"view", RELATION},
};

static const char *const notes[] = {
	[SYNCPOOL_NOTE_OPTIONAL] = "optional",	 [SYNCPOOL_NOTE_UNREADABLE] = "unreadable",
	[SYNCPOOL_NOTE_CURRENT] = "current",	 [SYNCPOOL_NOTE_UNUSED] = "unused",
	[SYNCPOOL_NOTE_CONNECTED] = "connected", [SYNCPOOL_NOTE_INSTALLED] = "installed",
};

static const char *const queries[] = {"model/tables",	  "model/indexes", "model/types",
									  "model/objects",	  "model/globals", "model/properties",
									  "model/alterations"};

/* An object, until it has been linked to its parent. */
typedef struct Row
{
	SyncpoolObject object;
	const char *id;
	const char *parent_id;
	bool visited;
	bool counts;
	struct Row *next;
} Row;

typedef struct Reader
{
	SyncpoolDb *db;
	Row *rows;
	int count;
	Row **by_id;
	int with_id;
} Reader;

static int
compare_kind(const void *name, const void *kind)
{
	return strcmp(name, ((const SyncpoolKind *) kind)->name);
}

static const SyncpoolKind *
find_kind(const char *name)
{
	return bsearch(name, kinds, lengthof(kinds), sizeof(SyncpoolKind), compare_kind);
}

static Row *
add_row(Reader *reader, const char *kind, const char *parent_id, const char *definition)
{
	Row *row = palloc(sizeof(Row));

	*row = (Row){.object = {.kind = find_kind(kind), .definition = definition},
				 .parent_id = parent_id,
				 .next = reader->rows};
	if (!row->object.kind)
		reader->db->fail(reader->db,
						 psprintf("unexpected reply from the %s: unknown kind of object",
								  reader->db->label));
	reader->rows = row;
	reader->count++;
	return row;
}

/* The server qualifies the type json in an identity only where that is no key word. */
static const char *
unqualify_json(const char *name)
{
	const size_t length = strlen("pg_catalog.");
	char *result;
	char *end;

	if (!name || !strstr(name, "pg_catalog.json"))
		return name;
	result = end = pstrdup(name);
	while (*name)
	{
		if (strncmp(name, "pg_catalog.json", length + 4) == 0 && strchr(" ,)[", name[length + 4]))
			name += length;
		*end++ = *name++;
	}
	*end = '\0';
	return result;
}

static void
add_rows(Reader *reader, const SyncpoolResult *result)
{
	for (int i = 0; i < result->count; i++)
	{
		const char *note = syncpool_get_or_null(result, i, "note");
		const char *owner = syncpool_get_or_null(result, i, "owner");
		Row *row = add_row(reader, syncpool_get(result, i, "kind"),
						   syncpool_get_or_null(result, i, "parent"),
						   syncpool_get_or_null(result, i, "definition"));

		row->id = syncpool_get_or_null(result, i, "id");
		row->object.name = unqualify_json(syncpool_get_or_null(result, i, "object"));
		for (size_t n = 1; note && n < lengthof(notes); n++)
		{
			if (strcmp(note, notes[n]) == 0)
				row->object.note = (SyncpoolNote) n;
		}
		if (owner)
			add_row(reader, "owner", row->id, owner);
	}
}

/* A statement's locks last until its transaction ends, or a savepoint is rolled back. */
static void
read_slices(Reader *reader, int64 locks)
{
	SyncpoolDb *db = reader->db;
	bool in_transaction = db->in_transaction && db->in_transaction(db);
	int slices = (int) Min(Max(locks, 0) / LOCKS_PER_SLICE + 1, MAX_SLICES);

	for (int slice = 0; slice < slices; slice++)
	{
		char *sql = syncpool_sql(db, "model/queries", "slices", psprintf("%d", slices), "slice",
								 psprintf("%d", slice), NULL);

		if (in_transaction)
			sql = psprintf("%s syncpool_model; %s", slice == 0 ? "SAVEPOINT" : "ROLLBACK TO", sql);
		add_rows(reader, db->run(db, sql));
	}
	if (in_transaction)
		db->run(db, "ROLLBACK TO syncpool_model; RELEASE syncpool_model");
}

static int
compare_ids(const void *a, const void *b)
{
	return strcmp((*(Row *const *) a)->id, (*(Row *const *) b)->id);
}

/*
 * Links the row to its parent and names it, and returns whether it counts.  No
 * object has more than a few ancestors, whatever the reply says.
 */
static bool
link_row(Reader *reader, Row *row, int depth)
{
	SyncpoolObject *object = &row->object;

	if (row->visited || depth > 8 || !object->definition)
		return row->counts;
	row->visited = true;
	if (row->parent_id)
	{
		const Row *wanted = &(Row){.id = row->parent_id};
		Row **found = bsearch(&wanted, reader->by_id, reader->with_id, sizeof(Row *), compare_ids);
		const SyncpoolObject *parent;

		if (!found || !link_row(reader, *found, depth + 1))
			return false;
		parent = object->parent = &(*found)->object;
		if (!object->name)
			object->name = psprintf("%s%s%s", parent->kind->name, parent->name[0] ? " " : "",
									parent->name);
	}
	if (object->name)
		object->key = syncpool_strip_quotes(object->name);
	return row->counts = object->name != NULL;
}

int
syncpool_object_order(const SyncpoolObject *a, const SyncpoolObject *b)
{
	return a->kind == b->kind ? strcmp(a->key, b->key) : a->kind < b->kind ? -1 : 1;
}

static int
compare_objects(const void *a, const void *b)
{
	return syncpool_object_order(*(SyncpoolObject *const *) a, *(SyncpoolObject *const *) b);
}

static void
link_rows(Reader *reader, SyncpoolModel *model)
{
	reader->by_id = palloc(((Size) reader->count + 1) * sizeof(Row *));
	for (Row *row = reader->rows; row; row = row->next)
	{
		if (row->id)
			reader->by_id[reader->with_id++] = row;
	}
	qsort(reader->by_id, reader->with_id, sizeof(Row *), compare_ids);

	model->objects = palloc(((Size) reader->count + 1) * sizeof(SyncpoolObject *));
	for (Row *row = reader->rows; row; row = row->next)
	{
		if (link_row(reader, row, 0))
			model->objects[model->count++] = &row->object;
	}
	qsort(model->objects, model->count, sizeof(SyncpoolObject *), compare_objects);
	pfree(reader->by_id);
}

SyncpoolModel *
syncpool_model_read(SyncpoolDb *db, SyncpoolDb *other)
{
	SyncpoolResult *theirs = syncpool_query(other, "model/other", NULL);
	SyncpoolResult *server = syncpool_query(db, "model/server", NULL);
	SyncpoolModel *model = palloc0(sizeof(SyncpoolModel));
	char *older = psprintf("%d", Min(db->version, other->version));
	char *newer = psprintf("%d", Max(db->version, other->version));
	const char *publication = NULL;
	Reader reader = {db};

	for (const char *const *pair = db->variables; pair && pair[0]; pair += 2)
	{
		if (strcmp(pair[0], "publication") == 0)
			publication = pair[1];
	}
	model->version = db->version;
	model->has_pool = syncpool_get_bool(server, 0, "has_pool");
	model->parameters = syncpool_get_or_null(server, 0, "parameters");

	for (size_t i = 0; i < lengthof(queries); i++)
		add_rows(&reader,
				 syncpool_query(db, queries[i], "older", older, "newer", newer, "publication",
								publication, "reads_passwords",
								syncpool_get(server, 0, "reads_passwords"), "is_superuser",
								syncpool_get(server, 0, "is_superuser"), "other_roles",
								syncpool_get(theirs, 0, "excluded_roles"), "other_extensions",
								syncpool_get(theirs, 0, "extensions"), NULL));
	read_slices(&reader, syncpool_get_int(server, 0, "locks"));
	link_rows(&reader, model);
	return model;
}

const SyncpoolObject *
syncpool_model_find(const SyncpoolModel *model, const char *kind, const char *name)
{
	const SyncpoolObject *wanted = &(SyncpoolObject){.kind = find_kind(kind),
													 .key = syncpool_strip_quotes(name)};
	SyncpoolObject **found = bsearch(&wanted, model->objects, model->count,
									 sizeof(SyncpoolObject *), compare_objects);

	return found ? *found : NULL;
}
