/*
 * rehearsal.c
 *	  Trying the schema and the sync on the target, in transactions that are rolled back.
 *
 * That finds what the target's version no longer accepts, and lets the extension
 * check the tables before the source has been changed.  A server of the source's
 * own version accepts any table that uses only what is built in, so there we try
 * just the other entries.  If the database does not exist yet, an empty one stands in.
 */
#include "postgres_fe.h"

#include "dump.h"
#include "replication.h"
#include "secret.h"

#define SUBSCRIPTION "pg_syncpool rehearsal"

/* On itself, its row type, its TOAST table and that one's index. */
#define LOCKS_PER_TABLE 4

typedef struct Rehearsal
{
	Server *source;
	Server *target;
	const char *tables;	 /* JSON: the names of the source's that can be published */
	const char *keyless; /* JSON: those whose replica identity we cannot try to create */
	const Plan *plan;	 /* NULL with --no-schema */
	bool is_faithful;	 /* what the stand-in rejects, the target would */
	bool has_chosen;	 /* there are entries to try in this transaction */
	int64 locks;		 /* that those take */
	SyncpoolFindings *findings;

	SyncpoolResult *roles; /* the source's */
	SyncpoolResult *target_roles;
	bool *is_role_chosen; /* for each of the source's */
} Rehearsal;

static bool
is_plain(const Entry *entry)
{
	static const char *const kinds[] = {
		"ACL ",	   "CHECK CONSTRAINT ", "COMMENT ", "CONSTRAINT ", "DEFAULT ",
		"DOMAIN ", "FK CONSTRAINT ",	"INDEX ",	"SCHEMA ",	   "SEQUENCE ",
		"TABLE ",  "TRIGGER ",			"TYPE "};

	for (size_t i = 0; i < lengthof(kinds); i++)
	{
		if (is_kind(entry, kinds[i]))
			return true;
	}
	return false;
}

/* Would it change, and so lock and perhaps read, a table that the target has already? */
static bool
touches_old_table(const Entry *entry)
{
	for (Entry **other = entry->dependencies; *other; other++)
	{
		if (!(*other)->wanted && is_kind(*other, "TABLE "))
			return true;
	}
	return false;
}

static bool
is_index(const Entry *entry)
{
	return (is_kind(entry, "INDEX ") && !is_kind(entry, "INDEX ATTACH ")) ||
		   is_kind(entry, "CONSTRAINT ");
}

/* Marks the entries that are worth trying as doubtful, and those that cannot be tried as rejected.
 */
static void
mark_entries(const Plan *plan, bool all, bool stands_in)
{
	bool needs_table = options.source_from_target != NULL; /* to see where that leads */

	for (int i = 0; i < plan->count; i++)
	{
		Entry *entry = plan->entries[i];

		/*
		 * The rule "prerequisites" says whether pg_cron can be created in the real database.
		 * The dump does not say which server a user mapping needs.
		 */
		entry->rejected = touches_old_table(entry) || depends_on(entry, rejected) ||
						  is_kind(entry, "USER MAPPING ") ||
						  (stands_in && is_kind(entry, "EXTENSION - pg_cron "));
		entry->doubtful = all || !is_plain(entry) || entry->suspect ||
						  (depends_on(entry, doubtful) && !is_kind(entry, "TRIGGER ")) ||
						  (needs_table && is_kind(entry, "TABLE "));
		needs_table &= !is_kind(entry, "TABLE ");

		entry->locks = is_kind(entry, "TABLE ") ? LOCKS_PER_TABLE : entry->catalog != 0;
		if (is_index(entry) && entry->dependencies[0])
			entry->dependencies[0]->locks++;
	}
}

/*
 * A table of an interrupted run may not have its key yet.  We do not touch such
 * a table, but the restore will add the key.  Returns the names, as JSON.
 */
static char *
keyless_tables(const Plan *plan, Server *source)
{
	StringInfoData oids;

	initStringInfo(&oids);
	for (int i = 0; i < plan->count; i++)
	{
		const Entry *entry = plan->entries[i];

		if (entry->rejected && is_index(entry) && entry->dependencies[0] &&
			(strstr(entry->sql, " PRIMARY KEY ") || strstr(entry->sql, " REPLICA IDENTITY ")))
			appendStringInfo(&oids, "%s%u", oids.len > 0 ? "," : "", entry->dependencies[0]->oid);
	}
	if (oids.len == 0)
		return "[]";
	return ask(source, "SELECT to_json('{%s}'::oid[]::regclass[])", oids.data);
}

/* A role stays locked once it has been created, or been given an object or a privilege. */
static void
choose_role(void *arg, const char *name)
{
	Rehearsal *rehearsal = arg;
	int row = syncpool_find_row(rehearsal->roles, "name", name);

	if (row < 0 || rehearsal->is_role_chosen[row])
		return;
	rehearsal->is_role_chosen[row] = true;
	rehearsal->locks++;
}

/* Chooses the roles that the entry names, or that its extension's script does. */
static void
choose_roles(Rehearsal *rehearsal, const Entry *entry)
{
	SyncpoolResult *named;

	if (!rehearsal->roles)
	{
		rehearsal->roles = fetch(rehearsal->source, "globals/roles", "reads_passwords", "false");
		rehearsal->target_roles = fetch(rehearsal->target, "globals/roles", "reads_passwords",
										"false");
		rehearsal->is_role_chosen = pg_malloc0(rehearsal->roles->count * sizeof(bool));
	}
	entry_visit_names(entry, choose_role, rehearsal);
	if (!is_kind(entry, "EXTENSION "))
		return;
	named = fetch(rehearsal->source, "program/extension_roles", "oids",
				  psprintf("{%u}", entry->oid));
	for (int row = 0; row < named->count; row++)
		choose_role(rehearsal, syncpool_get(named, row, "name"));
}

/*
 * Creates those of the chosen roles that the target lacks, and forgets the choice.
 * Another database's migration may have created one since we looked.  The lock keeps
 * out only other rehearsals, which may share our stand-in and would deadlock with us.
 */
static void
create_chosen_roles(Rehearsal *rehearsal)
{
	const SyncpoolResult *roles = rehearsal->roles;
	StringInfoData sql;

	/* Some objects can belong only to a superuser.  Another role's code must not run as one. */
	initStringInfo(&sql);
	for (int row = 0; row < roles->count; row++)
	{
		const char *name = syncpool_get(roles, row, "name");

		if (rehearsal->is_role_chosen[row] &&
			syncpool_find_row(rehearsal->target_roles, "name", name) < 0)
			appendStringInfo(&sql,
							 "BEGIN CREATE ROLE %s %s;"
							 " EXCEPTION WHEN duplicate_object OR unique_violation THEN END;",
							 identifier(name),
							 syncpool_get_bool(roles, row, "superuser") ? "SUPERUSER" : "");
		rehearsal->is_role_chosen[row] = false;
	}
	run(rehearsal->target, "LOCK pg_authid IN SHARE UPDATE EXCLUSIVE MODE; DO %s",
		literal(psprintf("BEGIN %s END", sql.data)));
	pfree(sql.data);
}

static void
choose(Rehearsal *rehearsal, Entry *entry)
{
	if (entry->chosen || !entry->wanted || entry->rejected)
		return;
	entry->chosen = rehearsal->has_chosen = true;
	rehearsal->locks += entry->locks;
	choose_roles(rehearsal, entry);
	for (Entry **other = entry->dependencies; *other; other++)
		choose(rehearsal, *other);
}

/* A table comes with its keys and indexes, and a partition is attached. */
static bool
is_implied(const Entry *entry)
{
	bool implied = entry->dependencies[0] && (is_index(entry) || is_kind(entry, "TABLE ATTACH "));

	for (Entry **other = entry->dependencies; implied && *other; other++)
		implied = (*other)->chosen;
	return implied;
}

/* Has syncpool.check() look at the tables that are not in our subscription yet. */
static void
check_tables(const Rehearsal *rehearsal)
{
	Server *target = rehearsal->target;
	char *tables = sql_of(target, "program/unsubscribed", "facts", rehearsal->tables);
	SyncpoolResult *found;

	if (!holds(target, "SELECT true FROM (%s) t LIMIT 1", tables))
		return;
	park(rehearsal->source, target, PARKED_ALL);
	run(target,
		"CREATE EXTENSION IF NOT EXISTS pg_syncpool SCHEMA pg_catalog;"
		"ALTER EXTENSION pg_syncpool UPDATE;"
		"CREATE SUBSCRIPTION \"" SUBSCRIPTION "\" CONNECTION %s PUBLICATION \"" SUBSCRIPTION "\""
		" WITH (connect = false)",
		literal(conninfo_for_peer(rehearsal->source)));
	found = select_rows(target,
						"INSERT INTO pg_subscription_rel SELECT s.oid, relid, 'i'"
						" FROM (%s) t, pg_subscription s WHERE subname = '" SUBSCRIPTION "'; %s",
						tables,
						sql_of(target, "program/sync_findings", "subscription", SUBSCRIPTION,
							   "facts", rehearsal->keyless));

	for (int row = 0; row < found->count; row++)
	{
		const char *unwritable = syncpool_get_or_null(found, row, "unwritable");
		const char *name = syncpool_get_or_null(found, row, "name");

		/* The application may have dropped it since the dump. */
		if (name && holds(rehearsal->source, "SELECT to_regclass(%s) IS NULL", literal(name)))
			continue;

		/* The target need not take changes that the source refuses too. */
		add_finding(rehearsal->findings,
					syncpool_get_bool(found, row, "is_error") &&
						!(unwritable && table_refuses_changes(rehearsal->source, unwritable)),
					syncpool_get(found, row, "hint"), "%s", syncpool_get(found, row, "problem"));
	}
}

/* Tries the entries that have been chosen, and forgets the choice. */
static void
try_chosen(Rehearsal *rehearsal)
{
	const Plan *plan = rehearsal->plan;
	Entry **entries = pg_malloc(plan->count * sizeof(Entry *));
	SyncpoolFindings ignored = {0};
	bool has_extension = false;
	int count = 0;

	for (int i = 0; i < plan->count; i++)
	{
		Entry *entry = plan->entries[i];

		if (!entry->chosen && is_implied(entry))
		{
			entry->chosen = true;
			choose_roles(rehearsal, entry);
		}
		if (entry->chosen)
			entries[count++] = entry;
		has_extension |= entry->chosen && is_kind(entry, "EXTENSION ");
	}

	(void) secret_begin(rehearsal->target);
	create_chosen_roles(rehearsal);
	schema_find_rejected(plan->dump, rehearsal->target, entries, count,
						 rehearsal->is_faithful ? rehearsal->findings : &ignored);
	if (has_extension)
		apply_rules(rehearsal->source, rehearsal->target, SYNCPOOL_AT_REHEARSAL,
					rehearsal->findings);
	check_tables(rehearsal);
	schema_roll_back(rehearsal->target);

	for (int i = 0; i < count; i++)
		entries[i]->chosen = entries[i]->doubtful = false;
	rehearsal->has_chosen = false;
	rehearsal->locks = 0;
	pfree(entries);
}

static char *
names_to_publish(const Tables *tables)
{
	StringInfoData names;

	initStringInfo(&names);
	for (const Table *table = tables->items; table < tables->items + tables->count; table++)
	{
		if (table->obstacle)
			continue;
		appendStringInfoString(&names, names.len > 0 ? "," : "");
		syncpool_append_json(&names, table->name);
	}
	return psprintf("[%s]", names.data);
}

/* The dump is NULL with --no-schema. */
void
rehearse_migration(Dump *dump, Server *source, Server *target, const Tables *tables,
				   SyncpoolFindings *findings)
{
	Server stand_in = *target;
	Rehearsal rehearsal = {.source = source,
						   .target = &stand_in,
						   .tables = names_to_publish(tables),
						   .keyless = "[]",
						   .findings = findings};
	SyncpoolResult *facts;
	bool same_encoding;

	if (!dump)
	{
		(void) secret_begin(target);
		check_tables(&rehearsal);
		run(target, "ROLLBACK");
		return;
	}

	facts = fetch(target, "program/stage");
	if (target->missing && !syncpool_get_bool(facts, 0, "is_empty"))
	{
		stand_in.dbname = "template1";
		server_connect(&stand_in, false);
		match_encoding(source, &stand_in);
	}
	if (target->missing)
		confine_functions(&stand_in);
	same_encoding = strcmp(PQparameterStatus(source->conn, "server_encoding"),
						   PQparameterStatus(stand_in.conn, "server_encoding")) == 0;
	rehearsal.is_faithful = same_encoding || !target->missing;
	rehearsal.plan = schema_plan(dump, source, &stand_in);
	mark_entries(rehearsal.plan,
				 source->db.version / 10000 != target->db.version / 10000 ||
					 (!same_encoding && !target->missing),
				 target->missing);
	rehearsal.keyless = keyless_tables(rehearsal.plan, source);

	for (int i = 0; i < rehearsal.plan->count; i++)
	{
		if (rehearsal.plan->entries[i]->doubtful)
			choose(&rehearsal, rehearsal.plan->entries[i]);
		if (rehearsal.has_chosen && (i + 1 == rehearsal.plan->count ||
									 rehearsal.locks > syncpool_get_int(facts, 0, "room") * 3 / 4))
			try_chosen(&rehearsal);
	}
	if (stand_in.conn != target->conn)
		server_disconnect(&stand_in);
}
