/*
 * state.c
 *	  What each server remembers of the migration.
 *
 * The state is a JSON object in the comment on our publication, which each
 * server has from the start, if only an empty one.  That needs no extension, no
 * superuser and no table, and changes in the same transaction as whatever it
 * describes.  A command that changes anything holds an advisory lock on both
 * servers, so it also outwaits the sessions of a predecessor that was killed.
 */
#include "postgres_fe.h"

#include "cli.h"

#define LOCK_CLASS 0x73796e63 /* "sync" */
#define LOCK_PATIENCE_MS 5000

#define KEY(member) #member, offsetof(State, member)

static const struct
{
	const char *name;
	size_t offset;
} keys[] = {{KEY(id)},
			{KEY(turn)},
			{KEY(open_limit)},
			{KEY(open_read_only)},
			{KEY(identities)},
			{KEY(members)},
			{KEY(finishing)},
			{KEY(paired)},
			{KEY(own_extension)},
			{KEY(own_schema)},
			{KEY(schema_copied)},
			{KEY(schema_pending)},
			{KEY(constraints)},
			{KEY(workers)},
			{KEY(complete)}};

static char **
member(State *state, size_t key)
{
	return (char **) ((char *) state + keys[key].offset);
}

/* One lock for each database, whatever the migration's name: there is only one fence. */
static void
take_lock(Server *server)
{
	for (int waited = 0; !holds(server, "SELECT pg_try_advisory_lock(%d, 0)", LOCK_CLASS);
		 waited += 50)
	{
		if (waited >= LOCK_PATIENCE_MS)
			refuse("Wait for it to end.  If its client is gone, end that process with "
				   "pg_terminate_backend().",
				   "another pg_syncpool command is working on the %s, in server process %s",
				   server->label,
				   ask(server,
					   "SELECT coalesce(min(pid), 0) FROM pg_locks WHERE locktype = 'advisory'"
					   " AND classid = %d AND database = " THIS_DATABASE,
					   LOCK_CLASS));
		pause_ms(50);
	}
}

static void
load(Server *server, bool is_target)
{
	PGresult *result;

	server->state = (State){0};
	if (server->missing)
		return;

	/* The target's state holds statements, so believe only a superuser there. */
	result = query(server,
				   "SELECT key COLLATE \"C\", value FROM pg_publication p"
				   " JOIN pg_roles r ON r.oid = pubowner AND (rolsuper OR %s),"
				   " obj_description(p.oid, 'pg_publication') comment, json_each_text("
				   "  CASE WHEN starts_with(comment, '" STATE_PREFIX "') THEN comment END::json)"
				   " WHERE pubname = %s ORDER BY 1",
				   is_target ? "false" : "true", literal(server->publication));
	for (size_t key = 0; key < lengthof(keys); key++)
	{
		int row = find_row(result, keys[key].name);

		if (row >= 0)
			*member(&server->state, key) = field(result, row, 1);
	}
	PQclear(result);
}

/* Writes server->state, in the current transaction if there is one. */
void
state_save(Server *server)
{
	StringInfoData json;
	char *comment;

	initStringInfo(&json);
	appendStringInfoString(&json, STATE_PREFIX);
	for (size_t key = 0; key < lengthof(keys); key++)
	{
		if (!*member(&server->state, key))
			continue;
		appendStringInfo(&json, ", \"%s\": ", keys[key].name);
		append_json(&json, *member(&server->state, key));
	}
	appendStringInfoChar(&json, '}');
	comment = literal(json.data);
	run(server, "COMMENT ON PUBLICATION %s IS %s", identifier(server->publication), comment);
	pfree(comment);
	pfree(json.data);
}

static char *
database_identity(Server *server)
{
	return ask(server, "SELECT extract(epoch FROM pg_postmaster_start_time()) || ' ' ||"
					   " current_setting('port') || ' ' || current_database()");
}

/* Reads both states, and makes sure that they belong together. */
void
state_open(Server *source, Server *target, bool lock)
{
	if (!target->missing && strcmp(database_identity(source), database_identity(target)) == 0)
		refuse("Check --source and --target.", "the source and the target are the same database");
	if (lock)
		take_lock(source);
	if (lock && !target->missing)
		take_lock(target);
	load(source, false);
	load(target, true);

	if (source->state.id && target->state.id && strcmp(source->state.id, target->state.id) != 0)
		refuse("Check --source and --target.",
			   "the source and the target belong to different migrations named \"%s\"",
			   source->publication);
}

/* Refuses unless the migration exists on both servers, and is not being removed. */
void
state_require(const Server *source, const Server *target)
{
	if (source->state.finishing || target->state.finishing)
		refuse("Run \"pg_syncpool finish\" again.", "migration \"%s\" is half removed",
			   source->publication);
	if (!source->state.id && !target->state.id)
		refuse("Check --source, --target and --name, or begin with \"pg_syncpool migrate\".",
			   "there is no migration \"%s\"", source->publication);
	if (!source->state.id || !target->state.id)
		refuse("Check --source and --target.  \"pg_syncpool finish\" removes the rest of it.",
			   "migration \"%s\" exists only on the %s", source->publication,
			   source->state.id ? "source" : "target");
}

static void
create(Server *server, char *id, char *turn)
{
	server->state.id = id;
	server->state.turn = turn;
	run(server, "BEGIN; CREATE PUBLICATION %s", identifier(server->publication));
	state_save(server);
	run(server, "COMMIT");
}

/* Creates the states that do not exist yet.  The source has the first turn. */
void
state_create(Server *source, Server *target)
{
	if (!source->state.id)
		create(source, ask(source, "SELECT gen_random_uuid()"), "1");
	stop_point("source-recorded");
	if (!target->state.id)
		create(target, source->state.id, "0");
	if (!source->state.paired)
	{
		source->state.paired = "yes";
		state_save(source);
	}
}

/* -1 without a state. */
int
state_turn(const Server *server)
{
	return server->state.turn ? atoi(server->state.turn) : -1;
}
