/*
 * schema.c
 *	  Creating on the target those objects of the source that it lacks.
 *
 * One transaction cannot hold the locks of a large schema, so the dump is
 * restored in parts.  Each part commits together with the list of the entries
 * that remain, which the next run finds again in a new dump.
 */
#include "postgres_fe.h"

#include "catalog/pg_publication_d.h"
#include "common/hashfn.h"

#include "migrate.h"
#include "secret.h"

#define ENTRIES_PER_TRANSACTION 400

#define FIRST_USER_OID 16384
#define KEY_LENGTH 16

/* Quotes depend on the version, and so does the wording for a transform. */
#define IDENTITY \
	"class || replace(replace((pg_identify_object(class, object, 0)).identity, '\"', '')," \
	" ' on language ', ' language ')"

/* An entry of the dump's table of contents. */
typedef struct Entry
{
	int id;
	Oid catalog; /* 0 for a property of other entries: privileges, a comment, an attachment */
	Oid oid;
	const char *description;
	char *dependencies;		  /* IDs, separated by spaces */
	char key[KEY_LENGTH + 1]; /* the same in every dump */
	bool ours;
	bool unvalidated; /* a NOT VALID constraint */
	bool wanted;
	bool rejected; /* by the target, itself or what it depends on */
} Entry;

struct Plan
{
	const Dump *dump;
	int count;
	Entry *entries;
	int max_id;
	Entry **by_id;
};

static void
read_contents(Plan *plan)
{
	static const char depends[] = ";\tdepends on:";
	char *list = dump_list(plan->dump);
	size_t lines = 1;

	for (const char *c = list; *c; c++)
		lines += *c == '\n';
	plan->entries = pg_malloc0(lines * sizeof(Entry));

	for (char *line = strtok(list, "\n"); line; line = strtok(NULL, "\n"))
	{
		Entry *entry = &plan->entries[plan->count];
		char *rest;

		if (plan->count > 0 && strncmp(line, depends, strlen(depends)) == 0)
			entry[-1].dependencies = line + strlen(depends);
		if (line[0] == ';')
			continue;

		/* "216; 1259 16386 TABLE public orders shop" */
		entry->id = (int) strtol(line, &rest, 10);
		if (entry->id <= 0 || *rest++ != ';')
			fail("could not understand this line from pg_restore: %s", line);
		snprintf(entry->key, sizeof(entry->key), "%016llx",
				 (unsigned long long) hash_bytes_extended((unsigned char *) rest, strlen(rest), 0));
		entry->catalog = (Oid) strtoul(rest, &rest, 10);
		entry->oid = (Oid) strtoul(rest, &rest, 10);
		entry->description = rest + 1;
		plan->max_id = Max(plan->max_id, entry->id);
		plan->count++;
	}

	plan->by_id = pg_malloc0((plan->max_id + 1) * sizeof(Entry *));
	for (int i = 0; i < plan->count; i++)
		plan->by_id[plan->entries[i].id] = &plan->entries[i];
}

static bool
is_wanted(const Entry *entry)
{
	return entry->wanted;
}

static bool
is_ours(const Entry *entry)
{
	return entry->ours;
}

static bool
depends_on(const Plan *plan, const Entry *entry, bool (*test)(const Entry *))
{
	for (char *rest = entry->dependencies; rest && *rest == ' ';)
	{
		long id = strtol(rest + 1, &rest, 10);

		if (id > 0 && id <= plan->max_id && plan->by_id[id] && test(plan->by_id[id]))
			return true;
	}
	return false;
}

static bool
is_user_object(const Entry *entry)
{
	return entry->catalog != 0 && entry->oid >= FIRST_USER_OID;
}

/* Wants each object that has no namesake on the target. */
static void
want_missing_objects(Plan *plan, Server *source, Server *target)
{
	StringInfoData catalogs;
	StringInfoData oids;
	PGresult *ours;
	PGresult *theirs;
	int row = 0;

	initStringInfo(&catalogs);
	initStringInfo(&oids);
	for (Entry *entry = plan->entries; entry < plan->entries + plan->count; entry++)
	{
		if (!is_user_object(entry))
			continue;
		appendStringInfo(&catalogs, "%s%u", catalogs.len > 0 ? "," : "", entry->catalog);
		appendStringInfo(&oids, "%s%u", oids.len > 0 ? "," : "", entry->oid);
	}
	if (oids.len == 0)
		return;

	ours = query(source,
				 "SELECT " IDENTITY ", class = 'pg_constraint'::regclass"
				 " AND object IN (SELECT oid FROM pg_constraint"
				 "  WHERE contype IN ('c', 'n') AND NOT convalidated)"
				 " FROM unnest('{%s}'::oid[], '{%s}'::oid[])"
				 " WITH ORDINALITY u (class, object, position) ORDER BY position",
				 catalogs.data, oids.data);
	theirs = query(target,
				   "SELECT identity COLLATE \"C\" FROM (%s) objects (identity)"
				   " WHERE identity IS NOT NULL ORDER BY 1",
				   ask(target,
					   "SELECT string_agg(DISTINCT format($$SELECT " IDENTITY
					   " FROM (SELECT tableoid, oid FROM %%s WHERE oid >= %d"
					   " OR tableoid = 'pg_namespace'::regclass) o (class, object)$$,"
					   " class::regclass), ' UNION ALL ') FROM unnest('{%s}'::oid[]) class",
					   FIRST_USER_OID, catalogs.data));

	for (Entry *entry = plan->entries; entry < plan->entries + plan->count; entry++)
	{
		if (!is_user_object(entry))
			continue;
		entry->wanted = find_row(theirs, PQgetvalue(ours, row, 0)) < 0;
		entry->unvalidated = is_true(ours, row, 1);
		row++;
	}
	PQclear(ours);
	PQclear(theirs);
}

static int
compare_keys(const void *a, const void *b)
{
	return strncmp(a, b, KEY_LENGTH);
}

/* Decides which entries to restore.  Changes nothing. */
Plan *
schema_plan(const Dump *dump, Server *source, Server *target)
{
	Plan *plan = pg_malloc0(sizeof(Plan));
	char *pending = pg_strdup(target->state.schema_pending ? target->state.schema_pending : "");
	size_t npending = strlen(pending) / KEY_LENGTH;
	char *publication = ask(source, "SELECT oid FROM pg_publication WHERE pubname = %s",
							literal(source->publication));

	bool first = !target->state.schema_copied && npending == 0;

	plan->dump = dump;
	read_contents(plan);
	want_missing_objects(plan, source, target);
	qsort(pending, npending, KEY_LENGTH, compare_keys);

	/* An entry comes after those that it depends on. */
	for (Entry *entry = plan->entries; entry < plan->entries + plan->count; entry++)
	{
		entry->ours = (publication && entry->catalog == PublicationRelationId &&
					   entry->oid == atooid(publication)) ||
					  depends_on(plan, entry, is_ours);
		/* A constraint that has been set aside only seems to be missing. */
		if (!is_user_object(entry) || (entry->unvalidated && target->state.schema_copied))
			entry->wanted = first || depends_on(plan, entry, is_wanted);
		if (bsearch(entry->key, pending, npending, KEY_LENGTH, compare_keys))
			entry->wanted = true;
		if (entry->ours || strncmp(entry->description, "DATABASE ", 9) == 0)
			entry->wanted = false;
	}
	return plan;
}

static bool
is_kind(const Entry *entry, const char *kind)
{
	return strncmp(entry->description, kind, strlen(kind)) == 0;
}

static bool
is_unvalidated(const Entry *entry)
{
	return entry->unvalidated;
}

/* Partitions are attached in round 1, and must not lack a constraint of their parent then. */
static int
round_of(const Plan *plan, const Entry *entry)
{
	if (is_kind(entry, "TABLE ATTACH "))
		return 1;
	return entry->unvalidated || depends_on(plan, entry, is_unvalidated) ? 2 : 0;
}

/*
 * Lists the wanted entries, in the order of the dump but for one case.  If a
 * partition were attached to a table of an earlier run before it has its
 * indexes, the server would create them, and the dump's own would collide.
 */
static int
order_entries(const Plan *plan, bool adding, Entry **ordered)
{
	Entry *end = plan->entries + plan->count;
	Entry *rest = plan->entries;
	int count = 0;

	while (rest < end && !(rest->wanted && is_kind(rest, "INDEX ATTACH ")))
		rest++;
	if (rest == end || !adding)
		rest = plan->entries;

	for (int round = 0; round <= 2; round++)
	{
		for (Entry *entry = plan->entries; entry < rest; entry++)
		{
			if (entry->wanted && round_of(plan, entry) == round)
				ordered[count++] = entry;
		}
	}
	for (; rest < end; rest++)
	{
		if (rest->wanted)
			ordered[count++] = rest;
	}
	return count;
}

bool
schema_has_work(const Plan *plan)
{
	for (int i = 0; i < plan->count; i++)
	{
		if (plan->entries[i].wanted)
			return true;
	}
	return false;
}

/* Runs these entries in the caller's transaction, and returns the result. */
static PGresult *
attempt_entries(const Plan *plan, Server *target, Entry **entries, int count)
{
	StringInfoData list;
	PGresult *result;
	char *script;

	initStringInfo(&list);
	for (int i = 0; i < count; i++)
	{
		if (entries[i]->wanted)
			appendStringInfo(&list, "%d;\n", entries[i]->id);
	}
	script = dump_script(plan->dump, list.data);

	/* The whole string is parsed before the script's own SET can take effect. */
	if (strstr(script, "\nSET standard_conforming_strings = off;\n"))
		run(target, "SET standard_conforming_strings = off");
	result = attempt(target,
					 "%s\nSET standard_conforming_strings = on; SET client_min_messages = error;"
					 "RESET default_tablespace; RESET default_table_access_method",
					 script);
	pfree(script);
	pfree(list.data);
	return result;
}

static bool
is_rejected(const Entry *entry)
{
	return entry->rejected;
}

/* Runs those of the entries that the target accepts, and reports the others. */
static void
find_rejected(const Plan *plan, Server *target, Entry **entries, int count,
			  SyncpoolFindings *findings)
{
	PGresult *result;
	bool any = false;

	/* What depends on a rejected entry would only fail for that reason. */
	for (int i = 0; i < count; i++)
	{
		if (depends_on(plan, entries[i], is_rejected))
		{
			entries[i]->rejected = true;
			entries[i]->wanted = false;
		}
		any |= entries[i]->wanted;
	}
	if (!any)
		return;

	run(target, "SAVEPOINT entries");
	result = attempt_entries(plan, target, entries, count);
	run(target, "%s RELEASE entries", failed(result) ? "ROLLBACK TO entries;" : "");
	if (failed(result) && count > 1)
	{
		find_rejected(plan, target, entries, count / 2, findings);
		find_rejected(plan, target, entries + count / 2, count - count / 2, findings);
	}
	else if (failed(result))
	{
		/* The description ends with the owner. */
		const char *description = entries[0]->description;
		const char *origin = PQresultErrorField(result, PG_DIAG_SOURCE_FILE);

		entries[0]->rejected = true;

		/* A library that cannot be loaded is reported once, not with each of its functions. */
		if (!origin || strcmp(origin, "dfmgr.c") != 0 || !is_kind(entries[0], "FUNCTION "))
			add_finding(findings, true, "Change it or drop it on the source.",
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
	run(target, "ROLLBACK");
	run(target, "SET LOCAL synchronous_commit = local;"
				"SELECT pg_logical_emit_message(true, 'pg_syncpool', '')");
}

/* Tries the whole plan in the caller's transaction, which must then be rolled back. */
void
schema_rehearse(const Plan *plan, Server *target, SyncpoolFindings *findings)
{
	Entry **ordered = pg_malloc(plan->count * sizeof(Entry *));
	int count = order_entries(plan, false, ordered);

	for (int done = 0; done < count; done += ENTRIES_PER_TRANSACTION)
		find_rejected(plan, target, ordered + done, Min(count - done, ENTRIES_PER_TRANSACTION),
					  findings);
}

void
schema_restore(const Plan *plan, Server *target)
{
	Entry **ordered = pg_malloc(plan->count * sizeof(Entry *));
	int count = order_entries(plan, target->state.schema_copied, ordered);
	StringInfoData keys;

	initStringInfo(&keys);
	for (int i = 0; i < count; i++)
		appendStringInfoString(&keys, ordered[i]->key);

	for (int done = 0; done < count;)
	{
		int part = Min(count - done, ENTRIES_PER_TRANSACTION);
		PGresult *result;

		/* A user mapping may hold a password. */
		(void) secret_begin(target);
		result = attempt_entries(plan, target, ordered + done, part);
		if (failed(result))
		{
			SyncpoolFindings findings = {0};

			schema_roll_back(target);
			(void) secret_begin(target);
			find_rejected(plan, target, ordered + done, part, &findings);
			schema_roll_back(target);
			print_findings(&findings);
			stop_with_hint(EXIT_FAILURE, "Remove the cause, and run the same command again.",
						   "could not copy the schema: %s", error_text(target, result));
		}
		PQclear(result);

		done += part;
		if (done == count)
			target->state.schema_copied = true;
		target->state.schema_pending = done < count ? keys.data + done * KEY_LENGTH : NULL;
		state_save(target);
		run(target, "COMMIT");
		stop_point("schema-part");
	}
}
