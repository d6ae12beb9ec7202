/*
 * schema.c
 *	  Creating on the target those objects of the source that it lacks.
 *
 * One transaction cannot hold the locks of a large schema, so the dump is
 * restored in parts.  After an interruption, the next run sees which objects are
 * missing, but not which privileges or comments.  So each part's keys are a row
 * of a table, which the part deletes.  state.schema_pending is not null while
 * that table exists; release 1.1 kept the keys there.
 *
 * Most of the time goes into creating and flushing files.  So a stretch of the dump that
 * has only tables and their indexes is spread over several sessions, each of which
 * restores a part.  If one needs what another creates or locks, although the dump
 * does not say so, it fails, and one session restores the whole stretch instead.
 */
#include "postgres_fe.h"

#include "access/transam.h"
#include "catalog/pg_attrdef_d.h"

#include "dump.h"
#include "fence.h"
#include "replication.h"
#include "secret.h"

#define ENTRIES_PER_TRANSACTION 200

/* The sessions for a stretch, and the number of entries that is worth them. */
#define SESSIONS 4
#define SHORTEST_STRETCH 32
#define LONGEST_STRETCH (2 * ENTRIES_PER_TRANSACTION)

/* We keep to one session after so many failures. */
#define MAX_CLASHES 4

/* The server cannot see a deadlock between two parts, since we commit none before all end. */
#define GIVE_WAY "SET LOCAL lock_timeout = 200;"

/* If a crash takes the part, it takes the record of it too. */
#define COMMIT_PART "SET LOCAL synchronous_commit = off; COMMIT"

#define PENDING OWN_SCHEMA ".pending_entries"

/*
 * The server runs an immutable function as it reads a partition key or an index's
 * expression, or plans a query.  This keeps a lesser role's from running as ours.
 */
void
confine_functions(Server *target)
{
	PGresult *result = attempt(target, "SET syncpool.confine_functions = on");

	if (failed(result))
		refuse("Install this release of pg_syncpool there, and restart the server.",
			   "the target has loaded an earlier release: %s", error_text(target, result));
	PQclear(result);
}

static bool
is_user_object(const Entry *entry)
{
	return (entry->catalog != 0 && entry->oid >= FirstNormalObjectId) ||
		   is_kind(entry, "USER MAPPING ");
}

static bool
is_among(const Entry *entry, const SyncpoolResult *mappings)
{
	for (int row = 0; row < mappings->count; row++)
	{
		if (is_kind(entry, syncpool_get(mappings, row, "description")))
			return true;
	}
	return false;
}

/* The rows of program/dump_entries.sql, which the rehearsal and the restore share. */
static SyncpoolResult *
describe_entries(Dump *dump, Server *source)
{
	StringInfoData catalogs;
	StringInfoData oids;

	if (dump->described)
		return dump->described;
	initStringInfo(&catalogs);
	initStringInfo(&oids);
	for (Entry *entry = dump->entries; entry < dump->entries + dump->count; entry++)
	{
		appendStringInfo(&catalogs, "%s%u", catalogs.len > 0 ? "," : "", entry->catalog);
		appendStringInfo(&oids, "%s%u", oids.len > 0 ? "," : "", entry->oid);
	}
	return dump->described = fetch(source, "program/dump_entries", "catalogs",
								   psprintf("{%s}", catalogs.data), "oids",
								   psprintf("{%s}", oids.data));
}

/* Marks for restore each entry whose object has no namesake on the target. */
static void
want_missing_objects(Dump *dump, Server *source, Server *target)
{
	SyncpoolResult *ours = describe_entries(dump, source);
	SyncpoolResult *theirs = fetch(target, "program/identities");
	SyncpoolResult *mappings = NULL;

	for (int row = 0; row < dump->count; row++)
	{
		Entry *entry = &dump->entries[row];

		entry->wanted = syncpool_find_row(theirs, "identity", syncpool_get(ours, row, "identity")) <
						0;
		if (is_kind(entry, "USER MAPPING "))
		{
			mappings = mappings ? mappings : fetch(target, "program/user_mappings");
			entry->wanted = !is_among(entry, mappings);
		}
		entry->left_out = syncpool_get_bool(ours, row, "left_out");
		entry->unvalidated = syncpool_get_bool(ours, row, "unvalidated");
		entry->suspect = syncpool_get_bool(ours, row, "suspect");
		entry->rejected = false;
	}
	syncpool_result_free(theirs);
}

static int
compare_keys(const void *a, const void *b)
{
	return strncmp(a, b, KEY_LENGTH);
}

/* The sorted keys of the entries that an interrupted run has left. */
static char *
read_pending(Server *target)
{
	const char *stored = target->state.schema_pending;
	char *keys = stored && !stored[0] ? ask(target, "SELECT string_agg(keys, '') FROM " PENDING) :
										NULL;

	keys = keys ? keys : pg_strdup(stored ? stored : "");
	qsort(keys, strlen(keys) / KEY_LENGTH, KEY_LENGTH, compare_keys);
	return keys;
}

/* Partitions are attached in round 1, and must not lack a constraint of their parent then. */
static int
round_of(const Entry *entry)
{
	if (is_kind(entry, "TABLE ATTACH "))
		return 1;
	return entry->unvalidated || depends_on(entry, unvalidated) ? 2 : 0;
}

/*
 * Lists the wanted entries, in the order of the dump but for one case.  If a
 * partition were attached to a table of an earlier run before it has its
 * indexes, the server would create them, and the dump's own would collide.
 */
static void
order_entries(Plan *plan)
{
	Entry *first = plan->dump->entries;
	Entry *end = first + plan->dump->count;
	Entry *rest = first;

	while (rest < end && !(rest->wanted && is_kind(rest, "INDEX ATTACH ")))
		rest++;
	if (rest == end || !plan->adding)
		rest = first;

	plan->entries = pg_malloc(plan->dump->count * sizeof(Entry *));
	for (int round = 0; round <= 2; round++)
	{
		for (Entry *entry = first; entry < rest; entry++)
		{
			if (entry->wanted && round_of(entry) == round)
				plan->entries[plan->count++] = entry;
		}
	}
	for (; rest < end; rest++)
	{
		if (rest->wanted)
			plan->entries[plan->count++] = rest;
	}
}

/*
 * A table of an earlier run has rows that may be behind, and those that they reference may
 * be yet to come.  Its primary key may need a NOT NULL that schema_complete() adds.
 */
static bool
must_wait(const Entry *entry)
{
	for (Entry **other = entry->dependencies; *other && is_kind(entry, "CONSTRAINT "); other++)
	{
		if (is_kind(*other, "TABLE ") && !is_kind(*other, "TABLE ATTACH ") && !(*other)->wanted)
			return true;
	}
	return is_kind(entry, "FK CONSTRAINT ") || depends_on(entry, late);
}

/* Adds to the entries what pg_dump leaves out.  The dump may be NULL. */
void
schema_amend_dump(Server *source, Dump *dump)
{
	SyncpoolResult *additions = dump ? fetch(source, "program/additions") : NULL;

	for (int i = 0; additions && additions->count > 0 && i < dump->count; i++)
	{
		Entry *entry = &dump->entries[i];
		int row = syncpool_find_row(additions, "entry",
									psprintf("%u/%u", entry->catalog, entry->oid));

		if (row >= 0 && entry->sql)
			entry->sql = psprintf("%s\n%s\n", entry->sql,
								  syncpool_get(additions, row, "statements"));
	}
}

/* Decides which entries to restore.  Changes nothing on either server. */
Plan *
schema_plan(Dump *dump, Server *source, Server *target)
{
	Plan *plan = pg_malloc0(sizeof(Plan));
	bool first = !target->state.schema_copied && !target->state.schema_pending;
	char *pending = read_pending(target);
	size_t npending = strlen(pending) / KEY_LENGTH;

	plan->dump = dump;
	plan->adding = target->state.schema_copied;
	want_missing_objects(dump, source, target);

	for (Entry *entry = dump->entries; entry < dump->entries + dump->count; entry++)
	{
		entry->left_out |= depends_on(entry, left_out);

		/* A constraint that has been set aside only seems to be missing. */
		if (!is_user_object(entry) || (entry->unvalidated && plan->adding))
			entry->wanted = first || depends_on(entry, wanted);

		/* It may have been created anew, and its entry only sets the owner. */
		entry->wanted |= first && is_kind(entry, "SCHEMA - public ");
		if (bsearch(entry->key, pending, npending, KEY_LENGTH, compare_keys))
			entry->wanted = true;
		if (entry->left_out || !entry->sql)
			entry->wanted = false;

		entry->late = plan->adding && entry->wanted && must_wait(entry);
	}
	order_entries(plan);
	return plan;
}

bool
schema_has_work(const Plan *plan)
{
	return plan->count > 0;
}

/* Sends the entries between two other strings of statements, for collect_result(). */
static void
send_entries(const Dump *dump, Server *target, const char *before, Entry **entries, int count,
			 const char *after)
{
	const char *settings[lengthof(entries[0]->settings)] = {0};
	StringInfoData script;

	initStringInfo(&script);
	appendStringInfo(&script, "%s; %s", before, dump->header);
	for (int i = 0; i < count; i++)
	{
		if (entries[i]->rejected)
			continue;
		for (size_t s = 0; s < lengthof(settings); s++)
		{
			if (settings[s] != entries[i]->settings[s])
				appendStringInfoString(&script, settings[s] = entries[i]->settings[s]);
		}
		appendStringInfoString(&script, entries[i]->sql);
		if (is_kind(entries[i], "EVENT TRIGGER "))
			appendStringInfo(&script, "\n%s;", sql_of(target, "program/park_event_triggers"));
	}

	appendStringInfo(&script,
					 "\nSET client_min_messages = error;"
					 "RESET default_tablespace; RESET default_table_access_method; %s",
					 after);
	send_query(target, script.data);
	pfree(script.data);
}

/* In the caller's transaction, runs those entries that the target accepts, and reports the rest. */
void
schema_find_rejected(const Dump *dump, Server *target, Entry **entries, int count,
					 SyncpoolFindings *findings)
{
	PGresult *result;
	bool any = false;

	/* What depends on a rejected entry would only fail for that reason. */
	for (int i = 0; i < count; i++)
	{
		entries[i]->rejected |= depends_on(entries[i], rejected);
		any |= !entries[i]->rejected;
	}
	if (!any)
		return;

	run(target, "SAVEPOINT entries");
	send_entries(dump, target, "", entries, count, "RELEASE entries");
	result = collect_result(target);
	if (failed(result))
		run(target, "ROLLBACK TO entries; RELEASE entries");
	if (failed(result) && count > 1)
	{
		schema_find_rejected(dump, target, entries, count / 2, findings);
		schema_find_rejected(dump, target, entries + count / 2, count - count / 2, findings);
	}
	else if (failed(result))
	{
		/* The description ends with the owner. */
		const char *description = entries[0]->description;
		const char *origin = PQresultErrorField(result, PG_DIAG_SOURCE_FILE);

		entries[0]->rejected = true;

		/* A library that cannot be loaded is reported once, not with each of its functions. */
		if (!origin || strcmp(origin, "dfmgr.c") != 0 || !is_kind(entries[0], "FUNCTION "))
			add_finding(findings, true,
						"Change it or drop it on the source, or leave it out with a filter.",
						"the target rejects %.*s: %s",
						(int) (strrchr(description, ' ') - description), description,
						error_text(target, result));
	}
	PQclear(result);
}

/*
 * The server does not flush an abort.  If it crashes before it has written one
 * that took away an unlogged table, its recovery fails with "File exists".
 */
void
schema_roll_back(Server *target)
{
	run(target, "ROLLBACK; SET LOCAL synchronous_commit = local;"
				"SELECT pg_logical_emit_message(true, 'pg_syncpool', '')");
}

/* The dump takes a new object to have no privileges but the built-in ones. */
static SyncpoolResult *
read_defaults(Server *target)
{
	return fetch(target, "program/default_privileges");
}

/*
 * Begins a transaction, and sends the entries and the further statements.  Other parts
 * may be open, so nothing here may need a table's lock before lock_timeout is set.
 */
static void
begin_part(const Dump *dump, Server *target, const SyncpoolResult *defaults, Entry **entries,
		   int count, const char *further, bool spread)
{
	const char *patience = spread ? GIVE_WAY : "";
	Dump own = *dump;

	/* A user mapping may hold a password. */
	(void) secret_begin(target);

	/* The header switches lock_timeout off. */
	own.header = psprintf("%s %s", dump->header, patience);
	send_entries(&own, target, psprintf("%s %s", patience, join_column(defaults, "set_aside", ";")),
				 entries, count,
				 psprintf("%s; %s", join_column(defaults, "put_back", ";"), further));
}

/* Restores the entries and runs the further statements, all in one transaction. */
static void
restore_part(const Dump *dump, Server *target, Entry **entries, int count, const char *further)
{
	SyncpoolFindings findings = {0};
	PGresult *result;

	begin_part(dump, target, read_defaults(target), entries, count, further, false);
	if (!failed(result = collect_result(target)))
	{
		run(target, COMMIT_PART);
		PQclear(result);
		return;
	}

	schema_roll_back(target);
	(void) secret_begin(target);
	schema_find_rejected(dump, target, entries, count, &findings);
	schema_roll_back(target);
	print_findings(&findings);
	stop_with_hint(EXIT_FAILURE, "Remove the cause, and run the same command again.",
				   "could not copy the schema: %s", error_text(target, result));
}

/* Returns the number of the plan's entries that are late, or are not, and sets *entries. */
static int
select_entries(const Plan *plan, bool late, Entry ***entries)
{
	int count = 0;

	*entries = pg_malloc(plan->count * sizeof(Entry *));
	for (int i = 0; i < plan->count; i++)
	{
		if (plan->entries[i]->late == late)
			(*entries)[count++] = plan->entries[i];
	}
	return count;
}

/* Without something that precedes it, such an entry either fails or has the same effect. */
static bool
is_of_table(const Entry *entry)
{
	if (entry->catalog == 0)
		return is_kind(entry, "ACL ") || is_kind(entry, "COMMENT ") || is_kind(entry, "SEQUENCE ");
	return is_kind(entry, "TABLE ") || is_kind(entry, "SEQUENCE ") || is_kind(entry, "INDEX ") ||
		   is_kind(entry, "CONSTRAINT ") || entry->catalog == AttrDefaultRelationId;
}

/* The entries in the order of their restore, cut into stretches. */
typedef struct Schedule
{
	Entry **entries;
	int count;
	int *ends;	   /* for the first entry of each stretch, the first of the next */
	int *sessions; /* for each entry: that which restores it */
} Schedule;

/*
 * Gives each entry from "first" on the session that creates or locks what it depends
 * on, or else the least busy.  Returns the first entry that cannot be given one.
 */
static int
spread_entries(Schedule *schedule, int first)
{
	int loads[SESSIONS] = {0};
	int i;

	for (i = first; i < Min(schedule->count, first + LONGEST_STRETCH); i++)
	{
		Entry *entry = schedule->entries[i];
		int session = -1;

		if (!is_of_table(entry))
			break;
		for (Entry **other = entry->dependencies; *other; other++)
		{
			if ((*other)->stretch != first + 1)
				continue;
			if (session >= 0 && session != (*other)->session)
				return i;
			session = (*other)->session;
		}
		if (session < 0)
		{
			session = 0;
			for (int each = 1; each < SESSIONS; each++)
				session = loads[each] < loads[session] ? each : session;
		}

		loads[session]++;
		schedule->sessions[i] = entry->session = session;
		entry->stretch = first + 1;
		for (Entry **other = entry->dependencies; *other && !is_kind(entry, "TABLE "); other++)
		{
			if (!is_kind(*other, "TABLE "))
				continue;
			(*other)->stretch = first + 1;
			(*other)->session = session;
		}
	}
	return i;
}

static Schedule
make_schedule(const Plan *plan)
{
	Schedule schedule = {.ends = pg_malloc0((plan->count + 1) * sizeof(int)),
						 .sessions = pg_malloc0((plan->count + 1) * sizeof(int))};
	int first = 0; /* of a stretch for one session, which goes on up to "next" */

	schedule.count = select_entries(plan, false, &schedule.entries);
	schedule.ends[schedule.count] = schedule.count;
	for (int next = 0, end; next < schedule.count; next = end)
	{
		end = plan->adding ? next : spread_entries(&schedule, next);
		if (end - next >= SHORTEST_STRETCH)
		{
			schedule.ends[next] = first = end;
			continue;
		}
		end = Max(end, next + 1);
		memset(schedule.sessions + next, 0, (end - next) * sizeof(int));
		if (end - first > ENTRIES_PER_TRANSACTION)
			first = next;
		schedule.ends[first] = end;
	}
	return schedule;
}

/* Lists one session's part of the stretch, and returns its length. */
static int
part_of(const Schedule *schedule, int first, int session, Entry **part)
{
	int count = 0;

	for (int i = first; i < schedule->ends[first]; i++)
	{
		if (schedule->sessions[i] == session)
			part[count++] = schedule->entries[i];
	}
	return count;
}

static bool
is_spread(const Schedule *schedule, int first)
{
	Entry *part[LONGEST_STRETCH];

	return part_of(schedule, first, 0, part) < schedule->ends[first] - first;
}

static void
record_pending(Server *target, const Schedule *schedule)
{
	StringInfoData rows;

	initStringInfo(&rows);
	for (int first = 0; first < schedule->count; first = schedule->ends[first])
	{
		for (int session = 0; session < SESSIONS; session++)
		{
			Entry *part[LONGEST_STRETCH];
			int count = part_of(schedule, first, session, part);

			appendStringInfo(&rows, ",(%d, %d, '", first, session);
			for (int i = 0; i < count; i++)
				appendStringInfoString(&rows, part[i]->key);
			appendStringInfoString(&rows, "')");
		}
	}
	own_schema_create(target);
	target->state.schema_pending = "";
	run(target,
		"DROP TABLE IF EXISTS " PENDING "; CREATE TABLE " PENDING
		" (first int, session int, keys text, PRIMARY KEY (first, session)); INSERT INTO " PENDING
		" VALUES %s; %s",
		rows.data + 1, state_sql(target));
}

#define STRIKE_OFF "DELETE FROM " PENDING " WHERE first = %d"

/* Restores the parts of a stretch at once, or none of them.  Opens the sessions that are NULL. */
static bool
restore_spread(const Dump *dump, Server **sessions, const Schedule *schedule, int first)
{
	SyncpoolResult *defaults = read_defaults(sessions[0]);
	bool success = true;

	for (int i = SESSIONS - 1; i >= 0; i--)
	{
		Entry *part[LONGEST_STRETCH];
		int count = part_of(schedule, first, i, part);

		if (!sessions[i])
			confine_functions(sessions[i] = server_connect_again(sessions[0]));
		begin_part(dump, sessions[i], defaults, part, count,
				   psprintf(STRIKE_OFF " AND session = %d", first, i), true);
	}
	for (int i = 0; i < SESSIONS; i++)
	{
		PGresult *result = collect_result(sessions[i]);

		success &= !failed(result);
		PQclear(result);
	}
	for (int i = 0; i < SESSIONS; i++)
	{
		if (success)
			run(sessions[i], COMMIT_PART);
		else
			schema_roll_back(sessions[i]);
		if (success && i == 0)
			stop_point("schema-spread");
	}
	return success;
}

/* Restores all that need not wait for the sync. */
void
schema_restore(const Plan *plan, Server *target)
{
	Schedule schedule = make_schedule(plan);
	Server *sessions[SESSIONS] = {target};
	int clashes = 0;
	int first;

	/* The last part commits with the state. */
	for (first = 0; schedule.ends[first] < schedule.count || is_spread(&schedule, first);
		 first = schedule.ends[first])
	{
		bool spread = clashes < MAX_CLASHES && is_spread(&schedule, first);

		if (first == 0)
			record_pending(target, &schedule);
		if (!spread || !restore_spread(plan->dump, sessions, &schedule, first))
		{
			clashes += spread;
			restore_part(plan->dump, target, schedule.entries + first, schedule.ends[first] - first,
						 psprintf(STRIKE_OFF, first));
		}
		stop_point("schema-part");
	}
	for (int i = 1; i < SESSIONS && sessions[i]; i++)
		server_disconnect(sessions[i]);

	target->state.schema_copied = true;
	target->state.schema_pending = NULL;
	restore_part(plan->dump, target, schedule.entries + first, schedule.count - first,
				 psprintf("DROP TABLE IF EXISTS " PENDING "; %s", state_sql(target)));
	stop_point("schema-part");
}

/* Its expressions are the owner's code.  The function is confined; see confine_functions(). */
static void
run_as_owner(Server *target, const char *owner, const char *sql)
{
	run(target,
		"CREATE FUNCTION pg_temp.as_owner(text) RETURNS void SECURITY DEFINER"
		" LANGUAGE plpgsql AS 'BEGIN EXECUTE $1; END';"
		"ALTER FUNCTION pg_temp.as_owner OWNER TO %s; SELECT pg_temp.as_owner(%s);"
		"DROP FUNCTION pg_temp.as_owner",
		identifier(owner), literal(sql));
}

/*
 * After the sync of a later run, adds what the rows must be current for: keys, and
 * the parts of earlier tables and domains that a dump has only within their definitions.
 */
void
schema_complete(const Plan *plan, Server *source, Server *target)
{
	SyncpoolResult *wanted = plan->adding ? fetch(source, "program/table_parts") : NULL;
	SyncpoolResult *missing;
	Entry **entries;
	int count = select_entries(plan, true, &entries);

	if (!wanted)
		return;
	missing = fetch(target, "program/missing_parts", "facts", syncpool_result_json(wanted));
	if (count == 0 && missing->count == 0)
		return;

	pg_log_info("adding constraints and defaults, once the target has caught up");
	(void) activity_catch_up(source, target);
	missing = fetch(target, "program/missing_parts", "facts", syncpool_result_json(wanted));
	if (missing->count > 0)
		park_install(target);
	for (int row = 0; row < missing->count; row++)
		run_as_owner(target, syncpool_get(missing, row, "owner"),
					 syncpool_get(missing, row, "statement"));
	for (int done = 0; done < count; done += ENTRIES_PER_TRANSACTION)
		restore_part(plan->dump, target, entries + done, Min(count - done, ENTRIES_PER_TRANSACTION),
					 "");
}
