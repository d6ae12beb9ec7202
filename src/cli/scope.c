/*
 * scope.c
 *	  What a migration covers: the filters of one database, and the databases of one run.
 *
 * The filters become the JSON of parts/exclusions.sql, which every query sees and
 * both states remember.  A later run can add to them, but not leave out what the
 * target has been given already.
 */
#include "postgres_fe.h"

#include "fe_utils/string_utils.h"
#include "mb/pg_wchar.h"

#include "migrate.h"

static const struct Filter
{
	const char *kind; /* completes "--exclude-" */
	const SimpleStringList *patterns;
	bool has_schema;
} filters[] = {{"schema", &options.exclude_schema, false},
			   {"table", &options.exclude_table, true},
			   {"table-data", &options.exclude_table_data, true},
			   {"extension", &options.exclude_extension, false},
			   {"role", &options.exclude_role, false}};

/* The options that have matched something, in any database of this run. */
static SimpleStringList matched;

/* A regular expression for the schemas in which pg_dump would look for an unqualified name. */
static char *
visible_schemas(Server *source)
{
	return syncpool_get(fetch(source, "program/search_path"), 0, "regex");
}

static void
append_exclusion(StringInfo json, Server *source, const struct Filter *filter, const char *pattern)
{
	PQExpBuffer schema = filter->has_schema ? createPQExpBuffer() : NULL;
	PQExpBuffer name = createPQExpBuffer();
	int dots;

	patternToSQLRegex(PG_UTF8, NULL, schema, name, pattern, false, false, &dots);
	if (dots > filter->has_schema)
		refuse("Put a name that has a dot in double quotes.", "--exclude-%s=%s has too many dots",
			   filter->kind, pattern);

	appendStringInfo(json, ",{\"kind\": \"%s\", \"pattern\": ", filter->kind);
	syncpool_append_json(json, pattern);
	appendStringInfoString(json, ", \"name\": ");
	syncpool_append_json(json, name->data);
	if (schema)
	{
		appendStringInfo(json, ", \"qualified\": %s, \"schema\": ", dots > 0 ? "true" : "false");
		syncpool_append_json(json, dots > 0 ? schema->data : visible_schemas(source));
	}
	appendStringInfoChar(json, '}');
}

/* Refuses the new filters that match nothing, too much, or what has moved already. */
static void
check_matches(Server *source, Server *target, const char *added)
{
	bool is_last = !all_databases.tail || strcmp(all_databases.tail->val, source->dbname) == 0;
	SyncpoolResult *here = fetch(source, "program/matches", "scope", added);
	SyncpoolResult *there = has_state(target) ? fetch(target, "program/matches", "scope", added) :
												NULL;
	SyncpoolFindings findings = {0};

	for (int row = 0; row < here->count; row++)
	{
		const char *option = syncpool_get(here, row, "option");
		const char *twice = syncpool_get_or_null(here, row, "ambiguous");
		const char *moved = there ? syncpool_get_or_null(there, row, "example") : NULL;

		if (syncpool_get_or_null(here, row, "example"))
			simple_string_list_append(&matched, option);
		if (is_last && !simple_string_list_member(&matched, option))
			add_finding(&findings, true, "Correct the pattern, or leave it out.",
						"%s matches nothing on the source", option);
		else if (twice)
			add_finding(&findings, true, "Write the pattern with its schema.",
						"%s matches \"%s\" in more than one schema", option, twice);
		else if (moved && strcmp(syncpool_get(here, row, "kind"), "role") != 0)
			add_finding(&findings, true,
						"A later run can leave out only what is new.  Leave out the option, or "
						"begin again with a new target database.",
						"%s matches \"%s\", which the target has already", option, moved);
	}
	print_findings(&findings);
	if (findings.errors > 0)
		refuse("Nothing was changed.", "the filters do not fit database \"%s\"", source->dbname);
}

/* Adds the filters of the command line to those that state_open() has found. */
void
scope_choose(Server *source, Server *target)
{
	SyncpoolResult *merged;
	StringInfoData given;

	initStringInfo(&given);
	for (const struct Filter *filter = filters; filter < filters + lengthof(filters); filter++)
	{
		for (SimpleStringListCell *cell = filter->patterns->head; cell; cell = cell->next)
			append_exclusion(&given, source, filter, cell->val);
	}
	if (options.no_tablespaces)
		appendStringInfoString(&given, ",{\"kind\": \"tablespaces\", \"pattern\": \"\"}");
	if (given.len == 0)
		return;

	merged = fetch(source, "program/scope", "given", psprintf("[%s]", given.data + 1));
	for (int row = 0; row < merged->count; row++)
	{
		if (syncpool_get_or_null(merged, row, "known"))
			simple_string_list_append(&matched, syncpool_get(merged, row, "known"));
	}
	check_matches(source, target, syncpool_get(merged, 0, "added"));
	source->db.scope = target->db.scope = syncpool_get(merged, 0, "scope");
}

/* Applies the rules for data that flows from the one server to the other. */
void
apply_rules(Server *from, Server *to, int occasions, SyncpoolFindings *findings)
{
	SyncpoolFlow flow = {.sender = &from->db,
						 .receiver = &to->db,
						 .forward = strcmp(from->db.label, "source") == 0,
						 .missing = to->missing,
						 .dbname = to->dbname,
						 .jobs = options.jobs};
	StringInfoData databases;

	initStringInfo(&databases);
	appendStringInfoChar(&databases, '[');
	for (SimpleStringListCell *cell = all_databases.head; cell; cell = cell->next)
	{
		syncpool_append_json(&databases, cell->val);
		appendStringInfoString(&databases, cell->next ? "," : "");
	}
	appendStringInfoChar(&databases, ']');
	flow.databases = databases.data;
	syncpool_apply_rules(&flow, occasions, findings);
}

bool
has_error(const SyncpoolFindings *findings, const char *code)
{
	for (int i = 0; i < findings->count; i++)
	{
		const SyncpoolFinding *finding = &findings->items[i];

		if (finding->severity == SYNCPOOL_ERROR && finding->code &&
			strcmp(finding->code, code) == 0)
			return true;
	}
	return false;
}
