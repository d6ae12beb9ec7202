/*
 * definitions.c
 *	  The proof that both databases have the same definitions, roles and settings.
 */
#include "postgres_fe.h"

#include "common/hashfn.h"

#include "common/diff.h"

#include "fence.h"
#include "proof.h"
#include "replication.h"

/* The kind under which a difference is accepted just as it is, by a hash of both definitions. */
#define AS_FOUND "as found"

/* Puts the replica identities that we have given back as they were, in the model. */
static SyncpoolModel *
read_model(Server *server, Server *other)
{
	SyncpoolModel *model = syncpool_model_read(&server->db, &other->db);
	SyncpoolResult *given = server->state.identities ?
								fetch(server, "program/identities_given", "identities",
									  server->state.identities) :
								NULL;

	for (int row = 0; given && row < given->count; row++)
	{
		const SyncpoolObject *identity = syncpool_model_find(model, "replica identity",
															 syncpool_get(given, row, "name"));

		if (identity)
			unconstify(SyncpoolObject *, identity)->definition = syncpool_get(given, row,
																			  "identity");
	}
	return model;
}

/* What the fence replaces, and so the model does not have. */
static char *
access_of(Server *server)
{
	State open;

	fence_read_open(server, &open);
	return psprintf("CONNECTION LIMIT %d%s%s", open.open_limit,
					open.open_read_only ? ", default_transaction_read_only = " : "",
					open.open_read_only ? open.open_read_only : "");
}

/*
 * What a closed server has parked counts as present.  status may not write, so it is given their
 * names instead, and the rest must wait for the switchover.
 */
static SyncpoolDifferences
find_differences(const Pair *pair, SimpleStringList *parked)
{
	Server *to = pair->to;
	char *unpark = to->state.fenced ? unpark_sql(pair->from, to, PARKED_ALL, parked) : "";
	bool trying = unpark[0] && options.command != COMMAND_STATUS;
	SyncpoolModel *theirs = read_model(pair->from, to);
	SyncpoolDifference access = {"database", "access", access_of(pair->from), access_of(to),
								 .subject = SYNCPOOL_OF_DATABASE};
	SyncpoolDifferences differences;
	SyncpoolModel *ours;

	if (trying)
	{
		*parked = (SimpleStringList){0};
		run(to, "BEGIN");
		run_beside_stream(to, "%s", unpark);
	}
	ours = read_model(to, pair->from);
	if (trying)
		run(to, "ROLLBACK");
	differences = syncpool_diff_models(theirs, ours);
	differences.items = pg_realloc(differences.items, (differences.count + 1) * sizeof(access));
	if (strcmp(access.from, access.to) != 0)
		differences.items[differences.count++] = access;
	return differences;
}

/* The same in both directions, but not if the two servers have exchanged their definitions. */
static char *
digest_of(const Pair *pair, const SyncpoolDifference *difference)
{
	const char *source = pair->from->is_source ? difference->from : difference->to;
	const char *target = pair->from->is_source ? difference->to : difference->from;
	char *text = psprintf("%s:%s:%s\n%s", difference->kind, difference->object,
						  source ? source : "", target ? target : "");

	return psprintf("%016llx", (unsigned long long) hash_bytes_extended((unsigned char *) text,
																		(int) strlen(text), 0));
}

/* What decides how a type reads a value.  The labels of an enum and a constraint only reject one.
 */
static char *
shape_of(const char *type)
{
	static const char *const rest[] = {"ENUM (", " DEFAULT ", " NOT NULL", " CONSTRAINT "};
	char *shape = pg_strdup(type);

	for (size_t i = 0; i < lengthof(rest); i++)
	{
		char *end = strstr(shape, rest[i]);

		if (end)
			*end = '\0';
	}
	return shape;
}

/* Whether stored values would have nowhere to go, or be read as other ones. */
static bool
loses_data(const SyncpoolDifference *difference)
{
	if (difference->to)
		return difference->from && strcmp(difference->kind, "type") == 0 &&
			   strcmp(shape_of(difference->from), shape_of(difference->to)) != 0;
	return strcmp(difference->kind, "table") == 0 || strcmp(difference->kind, "column") == 0 ||
		   strcmp(difference->kind, "sequence") == 0;
}

/* A column of globals/is_own.sql, for the role that the difference is about. */
static bool
role_is(Server *server, const SyncpoolDifference *difference, const char *column)
{
	return syncpool_get_bool(fetch(server, "globals/is_own", "twins", server->state.made_roles,
								   "role", difference->name),
							 0, column);
}

/* A role that the server has had of its own, whose grants would be differences by themselves. */
static bool
stays_behind(Server *from, const SyncpoolDifference *difference)
{
	return !difference->to && strcmp(difference->kind, "role") == 0 &&
		   role_is(from, difference, "is_apart");
}

/* Whether globals_copy() has yet to run, and is going to end the difference. */
static bool
is_to_be_copied(const Pair *pair, const SyncpoolDifference *difference)
{
	if (!pair->unprepared && (options.command != COMMAND_VERIFY || options.repair))
		return false;
	if (difference->subject == SYNCPOOL_OF_PASSWORD || strcmp(difference->kind, "role") == 0)
		return !role_is(difference->to ? pair->to : pair->from, difference, "is_own");
	return difference->subject >= SYNCPOOL_OF_DATABASE;
}

static const char *
remedy(const Pair *pair, const SyncpoolDifference *difference)
{
	const char *accept = accept_option(difference->kind, difference->object);

	if (strcmp(difference->kind, "database") == 0 && strcmp(difference->object, "access") == 0)
		return psprintf(
			"The move copies this, unless the database has settings of its own on the %s.  Then set it there after the move, and pass %s.",
			pair->to->db.label, accept);
	if (strcmp(difference->kind, "extension member") == 0)
		return psprintf(
			"If it was added by hand, run ALTER EXTENSION ... DROP for it.  If it was dropped, do that on both servers.  Or let it stand with %s.",
			accept);
	if (pair->to == pair->target && pair->to->state.fenced && !difference->to &&
		!difference->is_property && !pair->target->state.own_schema &&
		strcmp(difference->kind, "column") != 0 && difference->subject != SYNCPOOL_OF_ROLE)
		return psprintf("Run \"pg_syncpool migrate\" again to create it, or do without by %s.",
						accept);
	return psprintf("Make the %s agree, as a superuser after SET default_transaction_read_only = "
					"off, or let it stand with %s.",
					pair->to->db.label, accept);
}

/* Whether to report a difference that has not been accepted. */
static bool
counts(const Pair *pair, const char *kind, const char *object, SyncpoolSubject subject)
{
	const Scrutiny *only = pair->scrutiny;

	if (only && !(subject >= SYNCPOOL_OF_DATABASE ? only->roles : only->schema) &&
		!is_listed(only->remembered, kind, object))
		return false;
	if (only)
		state_note_late(pair->from, kind, object);
	return true;
}

/* A role that only the receiver has is no difference, unless the sender has had it too. */
static void
check_dropped_roles(const Pair *pair, SyncpoolFindings *findings)
{
	SyncpoolResult *roles =
		fetch(pair->to, "globals/dropped", "ours", pair->to->state.made_roles, "theirs",
			  pair->from->state.made_roles, "names",
			  ask(pair->from, "SELECT json_object_agg(oid, rolname) FROM pg_roles"));

	for (int row = 0; row < roles->count; row++)
	{
		const char *name = syncpool_get(roles, row, "name");
		const char *renamed = syncpool_get_or_null(roles, row, "renamed");
		const char *hint;

		if (is_accepted(pair->target, "role", name) ||
			!counts(pair, "role", name, SYNCPOOL_OF_ROLE))
			continue;
		hint = psprintf("%s it on the %s, or let it stand with %s.",
						renamed ? "Rename or drop" : "Drop", pair->to->db.label,
						accept_option("role", name));
		if (!pair->scrutiny)
			hint = psprintf("The move does the same, unless the role is needed%s.  %s",
							renamed ? " or the name is taken" : "", hint);
		add_finding(findings, !pair->unprepared, hint,
					"role %s has been %s on the %s, and not on the %s", name,
					renamed ? psprintf("renamed to %s", renamed) : "dropped", pair->from->db.label,
					pair->to->db.label);
	}
}

/* A type of the user's own schema may fit all rows so far, and round the next. */
static void
check_rounding(const Pair *pair, SyncpoolFindings *findings)
{
	SyncpoolResult *columns = fetch(pair->to, "program/rounding", "facts",
									syncpool_result_json(fetch(pair->from, "facts/rows")));

	for (int row = 0; row < columns->count; row++)
	{
		const char *name = syncpool_get(columns, row, "name");

		if (!is_accepted(pair->target, "column", name))
			add_finding(
				findings, true,
				psprintf("Make the two agree, or let it stand with %s.",
						 accept_option("column", name)),
				"column %s is %s on the %s, which may round or change the %s's values of type %s",
				name, syncpool_get(columns, row, "ours"), pair->to->db.label, pair->from->db.label,
				syncpool_get(columns, row, "theirs"));
	}
}

/* Reports each difference that has not been accepted. */
void
definitions_compare(const Pair *pair, SyncpoolFindings *findings)
{
	SimpleStringList parked = {0};
	SyncpoolDifferences differences;

	set_activity("comparing the definitions");
	check_dropped_roles(pair, findings);
	if (!pair->scrutiny && pair->to->state.own_schema)
		check_rounding(pair, findings);
	differences = find_differences(pair, &parked);
	for (int i = 0; i < differences.count; i++)
	{
		const SyncpoolDifference *difference = &differences.items[i];
		const char *problem;

		if (is_accepted(pair->target, difference->kind, difference->object) ||
			stays_behind(pair->from, difference) ||
			(!loses_data(difference) &&
			 is_accepted(pair->target, AS_FOUND, digest_of(pair, difference))) ||
			simple_string_list_member(&parked,
									  psprintf("%s:%s", difference->kind, difference->object)) ||
			!counts(pair, difference->kind, difference->object, difference->subject))
			continue;
		problem = syncpool_difference_problem(difference, pair->from->db.label, pair->to->db.label);

		/* Copying it could lock us out. */
		if (difference->subject == SYNCPOOL_OF_PASSWORD &&
			strcmp(difference->name, PQuser(pair->target->conn)) == 0)
			syncpool_add_finding(
				findings, SYNCPOOL_WARNING, "definition", problem,
				"The role that pg_syncpool uses on the target keeps its password.");
		else if (is_to_be_copied(pair, difference))
			syncpool_add_finding(
				findings, pair->unprepared ? SYNCPOOL_WARNING : SYNCPOOL_ERROR, "definition",
				problem, "The move copies this, and so does \"pg_syncpool verify --repair\".");
		else
			syncpool_add_finding(findings, SYNCPOOL_ERROR, "definition", problem,
								 remedy(pair, difference));
	}
}

/* At the first run of migrate --no-schema, prints what differs, and lets it stand as it is. */
void
definitions_accept_first(Server *source, Server *target)
{
	Pair pair = {source, target, target};
	SimpleStringList parked = {0};
	SyncpoolFindings findings = {0};
	SyncpoolDifferences differences;

	if (target->state.accepted || !target->state.own_schema)
		return;
	target->state.accepted = "\n";
	differences = find_differences(&pair, &parked);
	for (int i = 0; i < differences.count; i++)
	{
		accept_always(target, psprintf(AS_FOUND ":%s", digest_of(&pair, &differences.items[i])));
		add_finding(&findings, false,
					loses_data(&differences.items[i]) ?
						remedy(&pair, &differences.items[i]) :
						"The switchover lets this stand, as long as it stays as it is.",
					"%s", syncpool_difference_problem(&differences.items[i], "source", "target"));
	}
	print_findings(&findings);
	state_save(target);
}

/* The version is of the moment at which the server gets this, and not of when it has a plan. */
void
definitions_ask_version(Server *server, bool sends)
{
	send_query(server, psprintf("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ;"
								"SELECT concat_ws(' ', (%s), (%s)) AS version",
								sql_of(server, "catalog_version"),
								sql_of(server, "program/proof_version", "sends",
									   sends ? "true" : "false")));
}

char *
definitions_collect_version(Server *server)
{
	return syncpool_get(collect_rows(server), 0, "version");
}

/* Both servers work at the same time. */
Versions
definitions_versions(const Pair *pair)
{
	Versions versions;

	definitions_ask_version(pair->from, true);
	definitions_ask_version(pair->to, false);
	versions.from = definitions_collect_version(pair->from);
	versions.to = definitions_collect_version(pair->to);
	versions.fences =
		psprintf("%s %s", access_of(pair->from),
				 ask(pair->to, "SELECT xmin FROM pg_database WHERE oid = " THIS_DATABASE));
	return versions;
}
