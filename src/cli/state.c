/*
 * state.c
 *	  Reading and writing what each server remembers of the migration.
 *
 * The state is a JSON object in the comment on our publication, which each
 * server has from the start, if only an empty one.  That needs no extension, no
 * superuser and no table, and changes in the same transaction as whatever it
 * describes.  A command that changes anything holds an advisory lock on both
 * servers, so it also outwaits the sessions of a predecessor that was killed.
 */
#include "postgres_fe.h"

#include "cli.h"

#define LOCK_PATIENCE_MS 5000

/* program/state.sql knows our comment by this. */
#define NOTE "Made by pg_syncpool, and removed by its command finish"

typedef enum KeyType
{
	KEY_TEXT,
	KEY_JSON,
	KEY_INT,
	KEY_BOOL
} KeyType;

#define KEY(type, member) #member, KEY_##type, offsetof(State, member)

/* All but the phase.  A key whose value is null, zero or false is not written. */
static const struct Key
{
	const char *name;
	KeyType type;
	size_t offset;
} keys[] = {{KEY(TEXT, id)},
			{KEY(TEXT, database)},
			{KEY(INT, turn)},
			{KEY(BOOL, fenced)},
			{KEY(BOOL, guarded)},
			{KEY(INT, open_limit)},
			{KEY(TEXT, open_read_only)},
			{KEY(TEXT, stopped_by)},
			{KEY(TEXT, leader)},
			{KEY(TEXT, proven)},
			{KEY(TEXT, stop_xid)},
			{KEY(TEXT, carried.last_crash)},
			{KEY(TEXT, carried.sequences)},
			{KEY(TEXT, carried.views)},
			{KEY(TEXT, carried.objects)},
			{KEY(JSON, scope)},
			{KEY(JSON, identities)},
			{KEY(TEXT, members)},
			{KEY(JSON, made_roles)},
			{KEY(TEXT, verified)},
			{KEY(INT, timeline)},
			{KEY(JSON, counters)},
			{KEY(TEXT, objects)},
			{KEY(TEXT, late)},
			{KEY(BOOL, following)},
			{KEY(TEXT, accepted)},
			{KEY(BOOL, own_extension)},
			{KEY(BOOL, own_schema)},
			{KEY(BOOL, no_follow_schema)},
			{KEY(BOOL, schema_copied)},
			{KEY(TEXT, schema_pending)}};

static const char *const json_types[] =
	{[KEY_TEXT] = "string", [KEY_JSON] = "array", [KEY_INT] = "number", [KEY_BOOL] = "boolean"};

const char *
phase_name(Phase phase)
{
	static const char *const names[] = {"none",	   "recorded", "supplying", "copying", "serving",
										"stopped", "standby",  "kept",		"retired"};

	StaticAssertStmt(lengthof(names) == PHASE_RETIRED + 1, "a phase has no name");
	return names[phase];
}

/*
 * One lock for each database, whatever the migration's name: there is only one fence.
 * A standby's lock keeps nobody from the primary, and its state may be out of date.
 */
bool
state_try_lock(Server *server)
{
	if (holds(server, "SELECT pg_is_in_recovery()"))
		refuse("Connect to the primary.", "the %s is a standby", server->db.label);
	return holds(server, "SELECT pg_try_advisory_lock(%d, 0)", LOCK_CLASS);
}

/* Refuses if another command holds it. */
void
state_lock(Server *server)
{
	for (double start = now(); !state_try_lock(server); pause_ms(50))
	{
		if (now() - start > LOCK_PATIENCE_MS / 1000.0)
			refuse("Wait for it to end.  If its client is gone, end that process with "
				   "pg_terminate_backend().",
				   "another pg_syncpool command is working on the %s, in server process %s",
				   server->db.label,
				   ask(server,
					   "SELECT coalesce(min(pid), 0) FROM pg_locks WHERE locktype = 'advisory'"
					   " AND classid = %d AND database = " THIS_DATABASE,
					   LOCK_CLASS));
	}
}

static void __attribute__((noreturn)) damaged(const Server *server, const char *what)
{
	refuse("Put back the comment on that publication, or use the release that wrote it.",
		   "the state in the comment on publication \"%s\" on the %s is damaged: %s",
		   server->publication, server->db.label, what);
}

static char *
value_of(const SyncpoolResult *stored, const char *key)
{
	int row = syncpool_find_row(stored, "key", key);

	return row < 0 ? NULL : syncpool_get_or_null(stored, row, "value");
}

static void
read_key(Server *server, const SyncpoolResult *stored, const struct Key *key)
{
	void *member = (char *) &server->state + key->offset;
	int row = syncpool_find_row(stored, "key", key->name);
	char *value = value_of(stored, key->name);

	if (row < 0)
		return;
	if (strcmp(syncpool_get(stored, row, "type"), json_types[key->type]) != 0)
		damaged(server, psprintf("\"%s\" is not of type %s", key->name, json_types[key->type]));
	if (key->type == KEY_INT)
		*(int *) member = atoi(value);
	else if (key->type == KEY_BOOL)
		*(bool *) member = value[0] == 't';
	else
		*(char **) member = value;
}

/*
 * Release 1.1 stored only strings, and no phase.  PHASE_STOPPED stands for any
 * fenced server that has had a turn; state_open() looks at the other's.
 */
static void
read_release_1_1(Server *server, const SyncpoolResult *stored)
{
	State *state = &server->state;
	const char *turn = value_of(stored, "turn");
	const char *limit = value_of(stored, "open_limit");
	const char *kept = value_of(stored, "finishing");
	const char *identities = value_of(stored, "identities");
	bool is_source = server->is_source;

	if (!turn)
		damaged(server, "it has neither a phase nor a turn");
	*state = (State){.id = value_of(stored, "id"),
					 .turn = atoi(turn),
					 .fenced = limit != NULL,
					 .open_limit = limit ? atoi(limit) : 0,
					 .open_read_only = value_of(stored, "open_read_only"),
					 .members = value_of(stored, "members"),
					 .own_extension = value_of(stored, "own_extension") != NULL,
					 .own_schema = value_of(stored, "own_schema") != NULL,
					 .schema_copied = value_of(stored, "schema_copied") != NULL,
					 .schema_pending = value_of(stored, "schema_pending"),
					 .old_constraints = is_source ? NULL : value_of(stored, "constraints"),
					 .old_workers = is_source ? NULL : value_of(stored, "workers")};
	if (identities)
		state->identities = ask(server,
								"SELECT json_agg(json_build_object('relid', m[1], 'was', m[2],"
								" 'by_index', true))"
								" FROM regexp_matches(%s, '([0-9]+):(.)', 'g') m",
								literal(identities));

	if (kept)
		state->phase = strcmp(kept, server->db.label) == 0 ? PHASE_KEPT : PHASE_RETIRED;
	else if (is_source && !value_of(stored, "paired"))
		state->phase = PHASE_RECORDED;
	else if (!is_source && !value_of(stored, "complete"))
		state->phase = PHASE_COPYING;
	else
		state->phase = limit ? PHASE_STOPPED : PHASE_SERVING;
}

/* Sets server->state.  State that cannot be trusted or understood is a refusal. */
void
state_load(Server *server)
{
	SyncpoolResult *stored;
	const char *phase;
	char *database;
	PGresult *result;

	server->state = (State){0};
	if (server->missing || server->locked_out)
		return;
	result = attempt(server, "%s", sql_of(server, "program/state"));
	if (failed_with(result, "22P02"))
		damaged(server, error_text(server, result));
	stored = syncpool_result_from(&server->db, require_success(server, result));
	PQclear(result);
	database = server->state.database = ask(server, "SELECT " THIS_DATABASE);
	if (stored->count == 0)
		return;
	if (!syncpool_get_bool(stored, 0, "trusted") && options.command != COMMAND_STATUS)
		refuse("Connect as that role if it began the migration.  Otherwise drop the publication, "
			   "or choose another name with --name.",
			   "publication \"%s\" on the %s belongs to role %s, which has fewer privileges than "
			   "ours",
			   server->publication, server->db.label, syncpool_get(stored, 0, "owner"));

	if ((phase = value_of(stored, "phase")) == NULL)
		read_release_1_1(server, stored);
	for (size_t i = 0; phase && i < lengthof(keys); i++)
		read_key(server, stored, &keys[i]);
	for (Phase each = PHASE_RECORDED; phase && each <= PHASE_RETIRED; each++)
	{
		if (strcmp(phase, phase_name(each)) == 0)
			server->state.phase = each;
	}
	if (!server->state.id || server->state.phase == PHASE_NONE)
		damaged(server, "it lacks an ID or a known phase");
	if (server->state.database && strcmp(server->state.database, database) != 0)
		refuse(psprintf("Check --%s.  To use the copy, drop publication \"%s\" in it.",
						server->db.label, server->publication),
			   "the %s is only a copy of the database that the migration has begun with",
			   server->db.label);
}

/* The statement that writes server->state. */
char *
state_sql(const Server *server)
{
	StringInfoData json;

	initStringInfo(&json);
	appendStringInfo(&json, "{\"note\": \"" NOTE "\", \"phase\": \"%s\"",
					 phase_name(server->state.phase));
	for (const struct Key *key = keys; key < keys + lengthof(keys); key++)
	{
		const void *member = (const char *) &server->state + key->offset;

		if (key->type == KEY_INT && *(const int *) member != 0)
			appendStringInfo(&json, ", \"%s\": %d", key->name, *(const int *) member);
		else if (key->type == KEY_BOOL && *(const bool *) member)
			appendStringInfo(&json, ", \"%s\": true", key->name);
		else if (key->type == KEY_JSON && *(char *const *) member)
			appendStringInfo(&json, ", \"%s\": %s", key->name, *(char *const *) member);
		else if (key->type == KEY_TEXT && *(char *const *) member)
		{
			appendStringInfo(&json, ", \"%s\": ", key->name);
			syncpool_append_json(&json, *(char *const *) member);
		}
	}
	appendStringInfoChar(&json, '}');
	return psprintf("COMMENT ON PUBLICATION %s IS %s", identifier(server->publication),
					literal(json.data));
}

/* Writes server->state, in the current transaction if there is one. */
void
state_save(Server *server)
{
	run(server, "%s", state_sql(server));
}

/* For a list like that of State.late. */
bool
is_listed(const char *late, const char *kind, const char *object)
{
	return late && strstr(late, psprintf("\n%s:%s\n", kind, object));
}

void
state_note_late(Server *closed, const char *kind, const char *object)
{
	const char *late = closed->state.late;

	if (!is_listed(late, kind, object))
		closed->state.late = psprintf("%s%s:%s\n", late ? late : "\n", kind, object);
}
