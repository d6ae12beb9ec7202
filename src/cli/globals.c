/*
 * globals.c
 *	  What a dump of the schema lacks: roles, and the database itself with its
 *	  settings and privileges.
 *
 * pg_dumpall does not serve here.  It needs a superuser for passwords, and its
 * script would overwrite the receiving server's own roles.
 *
 * We change a role only if it has a twin on the other server: one of which it
 * is our copy, or that it was once equal to.  Twins are known by their OIDs, so
 * that a new name is told from a new role.  Each server's state has a list of
 * [OID here, OID there, number], written when that server last received roles:
 *
 *	[a, b, version]	 twins; the version is that of globals/roles.sql
 *	[a, 0, 0]		 this server's own role, which does not go to the other
 *	[0, b, 0]		 a role that the user's own schema does without
 *	[0, b, 1]		 a role that we are about to create
 *
 * A server's databases share its roles.  Where another of them is open, a change of a role
 * may have been made for its sake, so we undo none, and drop no role that it uses.
 */
#include "postgres_fe.h"

#include "carry.h"
#include "fence.h"
#include "proof.h"
#include "replication.h"
#include "secret.h"

/* Each may lock a role until its transaction ends. */
#define CHANGES_PER_TRANSACTION 1000
#define MAX_WARNINGS 10

#define SQLSTATE_UNDEFINED_OBJECT "42704"

typedef struct Role
{
	const char *name;
	Oid oid;
	uint32 version;
	bool vital;
	bool elsewhere; /* see globals/roles.sql */
	struct Role *twin;

	/* On the sending server */
	bool left_out;
	bool expected; /* a namesake is one that we have created */
	bool altered;  /* or created, since the roles were recorded */

	/* On the receiving server */
	Oid lost_twin; /* it had one, which has been dropped */
	bool differs;  /* from its namesake, in more than what it lacks */
	bool stronger; /* by an attribute or a membership */
	bool lacks;	   /* something that its namesake has */
	uint32 kept;   /* if it has been changed here and is to stay so, its version before that */
} Role;

/* One server's roles and properties. */
typedef struct Globals
{
	Server *server;
	SyncpoolResult *about; /* globals/server.sql */
	bool reads_passwords;
	SyncpoolResult *names;
	Role *roles; /* in the order of names */
	Role **by_oid;
	SyncpoolResult *properties;
} Globals;

typedef struct Change
{
	const char *what;
	const char *sql;
	int order; /* by this, and then by its number */
	int number;
	const char *password_of; /* a role */
	const char *error;
} Change;

typedef struct Changes
{
	int count;
	int room;
	Change *items;
} Changes;

/* Declares "role". */
#define foreach_role(globals) \
	for (Role *role = (globals)->roles; role < (globals)->roles + (globals)->names->count; role++)
#define property(globals, row, column) syncpool_get_or_null((globals)->properties, row, column)
#define is_kind(globals, row, kind) (strcmp(property(globals, row, "kind"), kind) == 0)
#define truth(condition) ((condition) ? "true" : "false")

/*
 * What no query of the rule book can tell: whether the target takes the locale,
 * the settings and the libraries that they name.  A session that ends tries them.
 */
void
globals_check(Server *source, Server *target, SyncpoolFindings *findings)
{
	SyncpoolResult *trials = fetch(source, "globals/trials", "with_locale", truth(target->missing));
	const char **statements = pg_malloc(trials->count * sizeof(char *));
	SyncpoolResult *failures;
	Server spare = *target;

	if (trials->count == 0 || !target->superuser)
		return;
	for (int row = 0; row < trials->count; row++)
		statements[row] = syncpool_get(trials, row, "statement");
	spare.dbname = PQdb(target->conn);
	server_connect(&spare, false);
	(void) secret_begin(&spare);
	failures = secret_run(&spare, statements, trials->count);
	run(&spare, "ROLLBACK");
	server_disconnect(&spare);

	for (int i = 0; i < failures->count; i++)
	{
		int row = (int) syncpool_get_int(failures, i, "number");

		/* A setting that the target's version no longer has is left out. */
		add_finding(findings, strcmp(syncpool_get(failures, i, "code"), SQLSTATE_UNDEFINED_OBJECT),
					syncpool_get(trials, row, "hint"), "%s: %s",
					syncpool_get(trials, row, "problem"), syncpool_get(failures, i, "error"));
	}
}

/* The target is connected to another database, and stays so. */
void
globals_create_database(Server *source, Server *target)
{
	run(target, "CREATE DATABASE %s TEMPLATE template0 %s", identifier(target->dbname),
		syncpool_get(fetch(source, "globals/create_database"), 0, "options"));
}

static int
compare_oids(const void *a, const void *b)
{
	Oid first = (*(Role *const *) a)->oid;
	Oid second = (*(Role *const *) b)->oid;

	return (first > second) - (first < second);
}

static Role *
role_numbered(const Globals *globals, Oid oid)
{
	Role *key = &(Role){.oid = oid};
	Role **found = bsearch(&key, globals->by_oid, globals->names->count, sizeof(key), compare_oids);

	return found ? *found : NULL;
}

static Role *
role_named(const Globals *globals, const char *name)
{
	int row = name ? syncpool_find_row(globals->names, "name", name) : -1;

	return row < 0 ? NULL : &globals->roles[row];
}

static Globals
open_globals(Server *server)
{
	SyncpoolResult *about = fetch(server, "globals/server");

	return (Globals){server, about, syncpool_get_bool(about, 0, "reads_passwords")};
}

/* Reads a server, which is one of the two. */
static Globals
read_globals(Globals read, const Globals *from, const Globals *to)
{
	Globals *globals = &read;
	Server *server = globals->server;
	bool to_since_16 = to->server->db.version >= 160000;

	globals->names = select_rows(server, "BEGIN ISOLATION LEVEL REPEATABLE READ; %s",
								 sql_of(server, "globals/roles", "reads_passwords",
										truth(globals->reads_passwords)));
	globals->properties =
		fetch(server, "globals/properties", "reads_passwords",
			  truth(globals->reads_passwords && from->reads_passwords), "database",
			  to->server->dbname, "tablespaces", syncpool_get(from->about, 0, "tablespaces"),
			  "by_grantor", truth(to_since_16 && from->server->db.version >= 160000), "to_since_16",
			  truth(to_since_16), "to_superuser", truth(to->server->superuser));
	run(server, "COMMIT");

	globals->roles = pg_malloc(globals->names->count * sizeof(Role));
	globals->by_oid = pg_malloc(globals->names->count * sizeof(Role *));
	for (int row = 0; row < globals->names->count; row++)
	{
		globals->roles[row] = (Role){syncpool_get(globals->names, row, "name"),
									 (Oid) syncpool_get_int(globals->names, row, "oid"),
									 (uint32) syncpool_get_int(globals->names, row, "version"),
									 syncpool_get_bool(globals->names, row, "vital"),
									 syncpool_get_bool(globals->names, row, "elsewhere")};
		globals->by_oid[row] = &globals->roles[row];
	}
	qsort(globals->by_oid, globals->names->count, sizeof(Role *), compare_oids);
	return read;
}

static int
counterpart(const Globals *globals, int row, const Globals *other)
{
	return syncpool_find_row(other->properties, "key", property(globals, row, "key"));
}

static bool
is_shared(const Globals *globals, int row, const Globals *other)
{
	int match = counterpart(globals, row, other);

	return match >= 0 &&
		   strcmp(property(globals, row, "value"), property(other, match, "value")) == 0;
}

/* A role may lack memberships, settings and privileges of its namesake's, but have no others. */
static void
mark_differences(const Globals *from, const Globals *to)
{
	for (int row = 0; row < to->properties->count; row++)
	{
		Role *role = role_named(to, property(to, row, "holder"));

		if (!role || is_shared(to, row, from) || is_kind(to, row, "owner"))
			continue;
		role->differs = true;
		role->stronger |= is_kind(to, row, "attribute") || is_kind(to, row, "membership");
	}
	for (int row = 0; row < from->properties->count; row++)
	{
		Role *role = role_named(to, property(from, row, "holder"));

		if (role && (is_kind(from, row, "attribute") ||
					 (is_kind(from, row, "password") && to->reads_passwords)))
			role->differs |= !is_shared(from, row, to);
		else if (role && !is_kind(from, row, "password"))
			role->lacks |= !is_shared(from, row, to);
	}
}

/* Whether the server has another database that is open. */
static bool
is_shared_server(const Globals *globals)
{
	const Role *everybody = role_named(globals, "public");

	return everybody && everybody->elsewhere;
}

static void
make_twins(Role *sent, Role *received)
{
	sent->twin = received;
	received->twin = sent;
}

/* Applies one server's list, which has the other's OIDs in second place. */
static void
recall(const Globals *from, const Globals *to, const Globals *keeper)
{
	char *next = keeper->server->state.made_roles;

	while (next && (next = strpbrk(next, "0123456789")) != NULL)
	{
		uint32 numbers[3];
		Oid sent_oid;
		Role *sent;
		Role *received;

		for (int i = 0; i < 3; i++)
			numbers[i] = (uint32) strtoul(next + strspn(next, ", "), &next, 10);
		sent_oid = numbers[keeper == to];
		sent = role_numbered(from, sent_oid);
		received = role_numbered(to, numbers[keeper == from]);

		if (sent && received && !sent->twin && !received->twin)
			make_twins(sent, received);
		if (received && !sent)
			received->lost_twin = Max(received->lost_twin, sent_oid);
		if (sent && numbers[keeper == from] == InvalidOid)
			*(keeper == to && numbers[2] ? &sent->expected : &sent->left_out) = true;
		if (sent && keeper == from)
			sent->altered = sent->version != numbers[2];
		if (!is_shared_server(to) || !sent)
			continue;
		sent->left_out |= !received && numbers[keeper == from] != InvalidOid;
		if (keeper == to && received && received->version != numbers[2] &&
			(received->differs || received->lacks || strcmp(received->name, sent->name) != 0))
			received->kept = numbers[2];
	}
}

/* The replay of a schema change creates a role that it names, without any attribute. */
static void
recall_placeholders(const Globals *from, const Globals *to)
{
	SyncpoolResult *made = select_rows(to->server, "TABLE " OWN_SCHEMA ".made_roles");

	for (int row = 0; row < made->count; row++)
	{
		Role *role = role_named(to, syncpool_get(made, row, "name"));
		Role *sent = role_numbered(from, (Oid) syncpool_get_int(made, row, "twin"));

		if (!role || role->twin)
			continue;
		if (sent && !sent->twin)
		{
			make_twins(sent, role);
			sent->expected = true;
		}
		else if (!role->lost_twin)
			role->lost_twin = PG_UINT32_MAX;
	}
}

/* Reads the receiving server, and finds each role's twin. */
static void
pair_roles(const Globals *from, Globals *to, bool own_schema)
{
	Globals earlier = *to;

	*to = read_globals(*to, from, to);
	foreach_role(from)
	{
		role->twin = NULL;
		role->altered = from->server->state.made_roles != NULL;
	}
	mark_differences(from, to);
	recall(from, to, to);
	recall(from, to, from);
	if (syncpool_get_bool(to->about, 0, "has_placeholders"))
		recall_placeholders(from, to);

	/* Any change since the first reading is our own. */
	for (int row = 0; earlier.names && row < to->names->count; row++)
	{
		const Role *before = role_numbered(&earlier, to->roles[row].oid);

		to->roles[row].kept = before ? before->kept : 0;
	}

	foreach_role(from)
	{
		Role *namesake = role_named(to, role->name);

		if (role->twin || !namesake || namesake->twin)
			continue;
		if (namesake->lost_twin || role->expected || !namesake->differs ||
			(strcmp(role->name, "none") == 0 && !own_schema))
			make_twins(role, namesake);
	}
}

static bool
is_to_be_dropped(const Role *role)
{
	return !role->twin && role->lost_twin && !role->vital && !role->elsewhere;
}

static bool
is_to_be_renamed(const Role *role)
{
	return role->twin && !role->vital && !role->kept && strcmp(role->name, role->twin->name) != 0;
}

/* Whether no role is going to have this name on the receiving server. */
static bool
is_free(const Globals *to, const char *name)
{
	const Role *role = role_named(to, name);

	return !role || is_to_be_dropped(role) || is_to_be_renamed(role);
}

static bool
is_to_be_created(const Role *role, const Globals *to)
{
	return !role->twin && !role->left_out && is_free(to, role->name);
}

/* Unless we are "creating" the missing roles, those that were expected stay so, for their
 * passwords. */
static void
record_roles(const Globals *from, const Globals *to, bool creating)
{
	State *state = &to->server->state;
	StringInfoData list;

	initStringInfo(&list);
	foreach_role(to)
		appendStringInfo(&list, ",[%u,%u,%u]", role->oid,
						 role->twin ? role->twin->oid : role->lost_twin,
						 role->kept ? role->kept : role->version);
	foreach_role(from)
	{
		if (!role->twin && role->left_out)
			appendStringInfo(&list, ",[0,%u,0]", role->oid);
		else if (creating ? is_to_be_created(role, to) : role->expected)
			appendStringInfo(&list, ",[0,%u,1]", role->oid);
	}
	list.data[0] = '[';
	appendStringInfoChar(&list, ']');
	if (state->made_roles && strcmp(state->made_roles, list.data) == 0)
		return;
	state->made_roles = list.data;
	state_save(to->server);
}

static Change *
add_change(Changes *changes, int order, const char *what, const char *sql)
{
	if (changes->count == changes->room)
	{
		changes->room = Max(64, 2 * changes->room);
		changes->items = pg_realloc(changes->items, changes->room * sizeof(Change));
	}
	changes->items[changes->count] = (Change){what, sql, order, changes->count};
	return &changes->items[changes->count++];
}

/* Roles may have exchanged their names, so each that is in the way steps aside first. */
static void
plan_names(const Globals *from, const Globals *to, Changes *changes)
{
	StringInfoData aside;
	StringInfoData renames;

	initStringInfo(&aside);
	initStringInfo(&renames);
	foreach_role(to)
	{
		bool renamed = is_to_be_renamed(role) && is_free(to, role->twin->name);

		if (renamed || (is_to_be_dropped(role) && role_named(from, role->name)))
			appendStringInfo(&aside, "ALTER ROLE %s RENAME TO syncpool_%u;", identifier(role->name),
							 role->oid);
		if (renamed)
			appendStringInfo(&renames, "ALTER ROLE syncpool_%u RENAME TO %s;", role->oid,
							 identifier(role->twin->name));
	}
	if (aside.len > 0)
		add_change(changes, 0, "rename roles", psprintf("%s%s", aside.data, renames.data));
	foreach_role(from)
	{
		if (is_to_be_created(role, to))
			add_change(changes, 0, psprintf("create role %s", identifier(role->name)),
					   psprintf("CREATE ROLE %s", identifier(role->name)));
	}
}

static bool
is_ours(const Role *role)
{
	return role && (role->twin ? strcmp(role->name, role->twin->name) == 0 :
								 role->lost_twin && !role->elsewhere);
}

/* Whether we may give a property of either server to the receiving one, or take it away. */
static bool
may_change(const Globals *globals, int row, const Globals *to)
{
	const Role *holder = role_named(to, property(globals, row, "holder"));
	const Role *group = role_named(to, property(globals, row, "group"));

	if (holder && holder->kept)
		return false;
	if (is_kind(globals, row, "attribute") || is_kind(globals, row, "password"))
		return is_ours(holder) && !holder->vital;
	if (!is_kind(globals, row, "membership"))
		return is_ours(holder);
	if (globals == to && is_shared_server(to) && !is_ours(holder))
		return false;

	/* Our own memberships may be what lets us work here. */
	if (globals == to && holder && holder->vital && !to->server->superuser)
		return false;
	return is_ours(group) || (is_ours(holder) && (globals == to || !group || !group->stronger));
}

/* Why the server cannot load these libraries, or NULL.  They stay out of our own session. */
static char *
load_problem(const Server *server, const char *loads)
{
	Server *spare = server_connect_again(server);
	PGresult *result = attempt(spare, "%s", loads);
	char *problem = failed(result) ? error_text(spare, result) : NULL;

	PQclear(result);
	server_disconnect(spare);
	return problem;
}

static void
plan_properties(const Globals *from, const Globals *to, Changes *changes)
{
	const char *tried = "";
	const char *problem = NULL;

	for (int row = 0; row < to->properties->count; row++)
	{
		int match = counterpart(to, row, from);

		if (property(to, row, "undo") && may_change(to, row, to) &&
			(match < 0 || (!property(from, match, "make") && !is_shared(to, row, from))))
			add_change(changes, -2, psprintf("remove %s", property(to, row, "key")),
					   property(to, row, "undo"));
	}
	for (int row = 0; row < from->properties->count; row++)
	{
		const char *loads = to->server->superuser ? property(from, row, "loads") : NULL;
		Change *change;

		if (!property(from, row, "make") || is_shared(from, row, to) || !may_change(from, row, to))
			continue;

		/* Where we cannot compare a password, only a new role or a changed one gets it. */
		if (is_kind(from, row, "password") && !to->reads_passwords)
		{
			const Role *role = role_named(from, property(from, row, "holder"));

			if (!role || (!role->expected && !role->altered))
				continue;
		}
		change = add_change(changes, atoi(property(from, row, "position")),
							psprintf("copy %s", property(from, row, "key")),
							property(from, row, "make"));
		change->password_of = is_kind(from, row, "password") ? property(from, row, "holder") : NULL;

		/* The role could not log in any more. */
		if (loads && strcmp(loads, tried) != 0)
			problem = load_problem(to->server, tried = loads);
		change->error = loads ? problem : NULL;
	}

	/* One that still owns something has lost its login by now. */
	foreach_role(to)
	{
		if (is_to_be_dropped(role))
			add_change(changes, PG_INT32_MAX, psprintf("drop role %s", identifier(role->name)),
					   psprintf("DROP ROLE %s", identifier(role->name)));
	}
}

static int
compare_changes(const void *a, const void *b)
{
	const Change *first = a;
	const Change *second = b;

	if (first->order != second->order)
		return first->order < second->order ? -1 : 1;
	return first->number - second->number;
}

/* Makes the changes, or sets their errors.  Returns how many were made. */
static int
make_changes(Server *server, Change *changes, int count)
{
	int made = 0;

	if (count > 0)
		qsort(changes, count, sizeof(Change), compare_changes);
	for (; count > 0; changes += CHANGES_PER_TRANSACTION, count -= CHANGES_PER_TRANSACTION)
	{
		const char *statements[CHANGES_PER_TRANSACTION];
		int part = Min(count, CHANGES_PER_TRANSACTION);
		char *recording = secret_begin(server);
		SyncpoolResult *failures;

		for (int i = 0; i < part; i++)
		{
			if (recording && changes[i].password_of)
				changes[i].error = psprintf("%s would record it.  %s", recording,
											secret_hint(server, recording));
			statements[i] = changes[i].error ? "" : changes[i].sql;
		}
		failures = secret_run(server, statements, part);
		run(server, "COMMIT");
		for (int row = 0; row < failures->count; row++)
			changes[(uint64) syncpool_get_int(failures, row, "number") % part].error =
				syncpool_get(failures, row, "error");
		for (int i = 0; i < part; i++)
			made += !changes[i].error;
	}
	return made;
}

static void
report_failures(const Server *server, const Changes *changes)
{
	int count = 0;

	for (const Change *change = changes->items; change < changes->items + changes->count; change++)
	{
		if (change->error && ++count <= MAX_WARNINGS)
			pg_log_warning("could not %s on the %s: %s", change->what, server->db.label,
						   change->error);
	}
	if (count > MAX_WARNINGS)
		pg_log_warning("%d more changes of roles or of the database have failed",
					   count - MAX_WARNINGS);
}

/* A move cannot leave to the comparison a password that we may not read. */
static void
require_passwords(const Server *target, const Server *to, const Changes *changes)
{
	for (const Change *change = changes->items; change < changes->items + changes->count; change++)
	{
		if (change->error && change->password_of &&
			!is_accepted(target, "password", change->password_of))
			refuse(psprintf("Have it set there, and pass %s.",
							accept_option("password", change->password_of)),
				   "role %s may have another password on the %s", identifier(change->password_of),
				   to->db.label);
	}
}

/* A dump has no owner of an extension or of its objects, who would lose the use of them. */
void
globals_give_extensions(Server *from, Server *to)
{
	SyncpoolResult *owners = fetch(from, "globals/extension_owners");

	if (owners->count > 0 && to->superuser)
		run(to, "%s", sql_of(to, "globals/give_extensions", "facts", syncpool_result_json(owners)));
}

/* The connection limit and the read-only default take effect when the fence is lifted. */
static void
copy_open_access(Server *from, Server *to)
{
	fence_read_open(from, &to->state);
	state_save(to);
}

static void
note_roles(Server *from_server, Server *to_server, bool has_moved)
{
	Globals from = open_globals(from_server);
	Globals to = open_globals(to_server);

	from = read_globals(from, &from, &to);
	pair_roles(&from, &to, from_server->state.own_schema || to_server->state.own_schema);
	foreach_role(&to)
		role->kept = has_moved ? 0 : role->kept;
	record_roles(&from, &to, has_moved);
}

/* Records on the server that the application has left how its roles are now. */
void
globals_note(Server *from, Server *to)
{
	note_roles(from, to, true);
}

/* Records the roles that have come to be equal, and changes none. */
void
globals_note_twins(Server *from, Server *to)
{
	if (to->state.made_roles)
		note_roles(from, to, false);
}

/*
 * Makes the roles and the database's properties on "to", which must be fenced,
 * equal to those on "from".  What fails is a warning, and left to the comparison.
 * With --no-schema, the first call only notes which roles are equal.  Returns whether
 * it has changed anything.
 */
bool
globals_copy(Server *from_server, Server *to_server)
{
	Globals from = open_globals(from_server);
	Globals to = open_globals(to_server);
	bool only_note = to_server->state.own_schema && !to_server->state.made_roles;
	bool own_schema = to_server->state.own_schema || from_server->state.own_schema;
	Changes changes = {0};
	int before = PG_INT32_MAX;
	bool changed = false;

	from = read_globals(from, &from, &to);
	pair_roles(&from, &to, own_schema);
	foreach_role(&from)
		role->left_out |= only_note && !role->twin;
	record_roles(&from, &to, true);
	if (only_note)
		return false;

	/* A grant may need another one first, and a revocation may take others along. */
	for (int idle = 0; idle < 2;)
	{
		int named;

		changes.count = 0;
		plan_names(&from, &to, &changes);
		named = changes.count;
		if (make_changes(to_server, changes.items, named) > 0)
		{
			changed = true;
			pair_roles(&from, &to, own_schema);
		}
		record_roles(&from, &to, true);

		plan_properties(&from, &to, &changes);
		if (make_changes(to_server, changes.items + named, changes.count - named) == 0)
			break;
		changed = true;
		pair_roles(&from, &to, own_schema);
		idle += changes.count >= before;
		before = changes.count;
	}
	record_roles(&from, &to, true);
	report_failures(to_server, &changes);
	if (options.command == COMMAND_ROLLBACK && !to.reads_passwords)
		require_passwords(from_server, to_server, &changes);
	if (is_ours(role_named(&to, "none")))
		copy_open_access(from_server, to_server);

	/* Its connection string has settings that must be those of our role there. */
	if (changed && to_server->is_source)
		subscription_redirect(to_server, from_server);
	return changed;
}
