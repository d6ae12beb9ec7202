/*
 * carry.c
 *	  Copying what the stream does not bring: tables that are not published and
 *	  materialized views (rows.c), large objects (objects.c) and sequences.
 *
 * The first pass runs beside the application and copies everything.  A later one
 * copies what has changed since on either server, which it tells from the row
 * versions.  The last, while writes are stopped, does not even read those where the
 * servers' counters of writes are as they were before the previous pass read them.
 *
 * No step takes more round trips for more objects, and both servers work at once.
 */
#include "postgres_fe.h"

#include "common/hashfn.h"

#include "carry.h"
#include "fence.h"
#include "proof.h"

/* Each stays locked until its transaction ends. */
#define SEQUENCES_PER_TRANSACTION 250

/* The row of carry/relations.sql for the large objects has no name. */
#define OBJECTS_ROW 0

/* Sets carry->lists and carry->relations, in which list[TO] is NULL if the receiver has no such. */
static void
list_relations(Carry *carry, const char *names, bool tables_only)
{
	Server *servers[] = {carry->from, carry->to};

	for (int side = 0; side < SIDES; side++)
		send_query(servers[side],
				   sql_of(servers[side], "carry/relations", "tables", names, "tables_only",
						  tables_only ? "true" : "false", "spare_pid",
						  psprintf("%d", servers[side]->spare_pid), "since",
						  carry->lists[side] ? syncpool_get(carry->lists[side], 0, "now") : NULL));
	for (int side = 0; side < SIDES; side++)
		carry->lists[side] = collect_rows(servers[side]);

	carry->relations = pg_malloc(carry->lists[FROM]->count * sizeof(Carried));
	for (int row = 0; row < carry->lists[FROM]->count; row++)
	{
		Carried *relation = &carry->relations[row];
		int other = syncpool_find_row(carry->lists[TO], "name",
									  syncpool_get(carry->lists[FROM], row, "name"));

		*relation = (Carried){{carry->lists[FROM], carry->lists[TO]}, {row, other}};

		/* That is a difference of definitions, which the user has accepted. */
		if (other < 0 ||
			(carried_kind(relation, TO) != carried_kind(relation, FROM) &&
			 (carried_kind(relation, TO) != 'p' || carried_kind(relation, FROM) != 'r')))
			relation->list[TO] = NULL;
	}
}

/* The JSON array of the tables that the test accepts. */
static char *
table_names(const Table *tables, int count, bool (*test)(const Table *))
{
	StringInfoData names;

	initStringInfo(&names);
	for (int i = 0; i < count; i++)
	{
		if (test && !test(&tables[i]))
			continue;
		appendStringInfoString(&names, names.len > 0 ? "," : "");
		syncpool_append_json(&names, tables[i].name);
	}
	return psprintf("[%s]", names.data);
}

/* Lists the relations of these kinds that both servers have, and returns their number. */
static int
choose(const Carry *carry, const char *kinds, Carried ***chosen)
{
	int count = 0;

	*chosen = pg_malloc(carry->lists[FROM]->count * sizeof(Carried *));
	for (int row = 0; row < carry->lists[FROM]->count; row++)
	{
		Carried *relation = &carry->relations[row];

		if (relation->list[TO] && strchr(kinds, carried_kind(relation, FROM)))
			(*chosen)[count++] = relation;
	}
	return count;
}

static bool
is_same(const char *a, const char *b)
{
	return a && b && strcmp(a, b) == 0;
}

/* Whether the counters prove that nothing has been written since the earlier listing. */
static bool
is_untouched(const Carried *relation, const Carried *earlier)
{
	for (int side = 0; side < SIDES; side++)
	{
		if (!earlier || !carried_is(relation, side, "counting") ||
			!is_same(carried_text(relation, side, "counter"),
					 carried_text(earlier, side, "counter")))
			return false;
	}
	return true;
}

/* A column can be dropped and added again without a write to any row. */
static bool
has_same_columns(const Carried *relation, const Carried *earlier)
{
	return is_same(carried_text(relation, FROM, "layout"), carried_text(earlier, FROM, "layout")) &&
		   is_same(carried_text(relation, TO, "layout"), carried_text(earlier, TO, "layout"));
}

static const Carried *
find_earlier(const Carry *earlier, const Carried *relation)
{
	int row = earlier->relations ? syncpool_find_row(earlier->lists[FROM], "name",
													 carried_text(relation, FROM, "name")) :
								   -1;

	return row >= 0 && earlier->relations[row].list[TO] ? &earlier->relations[row] : NULL;
}

/* Refuses a move whose copy would undo writes that may exist nowhere else. */
static void
keep_stray_writes(const Carry *carry)
{
	Pair pair = {carry->from, carry->to, carry->to->is_source ? carry->from : carry->to};
	SyncpoolFindings findings = {0};

	if (carry->to->state.turn > 0 && options.command != COMMAND_MIGRATE)
		(void) history_check(&pair, true, &findings);
	if (findings.errors == 0)
		return;
	print_findings(&findings);
	refuse("Run the same command again afterwards.", "the %s has changed since the comparison",
		   carry->to->db.label);
}

/* Returns the seconds that it has spent only to find that nothing had changed. */
static double
carry_rows(const Carry *carry, const Carry *earlier)
{
	Carried **all;
	int count = choose(carry, "rm", &all);
	Carried **suspects = pg_malloc(count * sizeof(Carried *));
	Carried **changed = pg_malloc(count * sizeof(Carried *));
	int nsuspects = 0;
	int nchanged = 0;
	double seconds = now();

	for (int i = 0; i < count; i++)
	{
		const Carried *before = find_earlier(earlier, all[i]);

		if (!before || !has_same_columns(all[i], before))
			changed[nchanged++] = all[i];
		else if (carry->from->state.fenced && is_untouched(all[i], before))
			memcpy(all[i]->version, before->version, sizeof(before->version));
		else
			suspects[nsuspects++] = all[i];
	}

	set_activity("looking for changes of what is not replicated");
	rows_read_versions(carry, suspects, nsuspects, READ_VERSION);
	for (int i = 0; i < nsuspects; i++)
	{
		const Carried *before = find_earlier(earlier, suspects[i]);

		if (!is_same(suspects[i]->version[FROM], before->version[FROM]) ||
			!is_same(suspects[i]->version[TO], before->version[TO]))
			changed[nchanged++] = suspects[i];
	}
	seconds = now() - seconds;

	if (nchanged > 0 && carry->tables)
		keep_stray_writes(carry);
	rows_copy(carry, changed, nchanged);
	return seconds;
}

typedef struct Values
{
	Carried **next;
	Carried **end;
	int side;
} Values;

/* Keeps a row of sequences.sql as the arguments of setval(), or as NULL if it has no value. */
static void
receive_sequence(void *arg, const char *row, int length)
{
	Values *values = arg;
	const char *value = row + strcspn(row, "\t");
	char *end;
	long long last_value = strtoll(value, &end, 10);

	if (values->next < values->end)
		(*values->next++)->version[values->side] =
			end == value ?
				NULL :
				psprintf("%lld, %s", last_value, strncmp(end, "\tt", 2) == 0 ? "true" : "false");
}

static bool
ends_batch(int number, int count)
{
	return (number + 1) % SEQUENCES_PER_TRANSACTION == 0 || number + 1 == count;
}

/* Sets the versions of the sequences to their values, on both sides or only on the sender's. */
static void
read_sequences(const Carry *carry, Carried **sequences, int count, bool on_both)
{
	Server *servers[] = {carry->from, carry->to};
	int sides = count == 0 ? 0 : on_both ? SIDES : 1;
	StringInfoData sql;
	StringInfoData batch;

	initStringInfo(&sql);
	initStringInfo(&batch);
	for (int side = 0; side < sides; side++, resetStringInfo(&sql))
	{
		for (int i = 0; i < count; i++)
		{
			appendStringInfo(&batch, ",%s", carried_text(sequences[i], side, "oid"));
			if (!ends_batch(i, count))
				continue;
			appendStringInfo(&sql, "BEGIN; COPY (%s) TO STDOUT; COMMIT;",
							 sql_of(servers[side], "sequences", "oids",
									psprintf("{%s}", batch.data + 1)));
			resetStringInfo(&batch);
		}
		send_query(servers[side], sql.data);
	}
	for (int side = 0; side < sides; side++)
		receive_copies(servers[side], receive_sequence,
					   &(Values){sequences, sequences + count, side});
}

/*
 * Gives the receiver exactly the sender's values, also where that is a step back.
 * The sequences are those that carry_over() has listed.
 */
void
carry_sequences(const Carry *carry)
{
	Carried **sequences;
	int count = choose(carry, "S", &sequences);
	StringInfoData sql;
	StringInfoData batch;

	set_activity("copying sequences");
	read_sequences(carry, sequences, count, true);
	initStringInfo(&sql);
	initStringInfo(&batch);
	for (int i = 0; i < count; i++)
	{
		char *const *values = sequences[i]->version;

		if (!values[FROM])
			refuse("Grant our role SELECT on it, and run the same command again.",
				   "could not read sequence \"%s\" on the %s",
				   carried_text(sequences[i], FROM, "label"), carry->from->db.label);

		/* A session forgets the values that it has cached once the sequence has a new file. */
		if (carry->from->state.fenced && carried_is(sequences[i], TO, "cached"))
			appendStringInfo(&sql,
							 BEGIN_UNFLUSHED
							 "ALTER SEQUENCE %s RESTART; SELECT setval(%s, %s); COMMIT;",
							 carried_text(sequences[i], TO, "name"),
							 carried_text(sequences[i], TO, "oid"), values[FROM]);
		else if (!is_same(values[FROM], values[TO]))
			appendStringInfo(&batch, ", setval(%s, %s)", carried_text(sequences[i], TO, "oid"),
							 values[FROM]);
		if (batch.len == 0 || !ends_batch(i, count))
			continue;
		appendStringInfo(&sql, BEGIN_UNFLUSHED "SELECT %s; COMMIT;", batch.data + 1);
		resetStringInfo(&batch);
	}
	if (sql.len > 0)
		run(carry->to, "%s", sql.data);
}

/* Reads all that has no guard on the sender. */
static Carry
read_unguarded(Server *from, Server *to)
{
	Carry carry = {.from = from, .to = to};
	Carried **sequences;
	int count;

	list_relations(&carry, "[]", false);

	/* The application may have dropped or renamed one on the other server. */
	for (int row = 0; row < carry.lists[FROM]->count; row++)
		carry.relations[row] = (Carried){{carry.lists[FROM], carry.lists[FROM]}, {row, row}};
	count = choose(&carry, "S", &sequences);
	read_sequences(&carry, sequences, count, false);
	objects_read_sender(&carry);
	return carry;
}

/* Of a sequence or a materialized view. */
static const char *
unguarded_version(const Carried *relation)
{
	return carried_kind(relation, FROM) == 'S' ? relation->version[FROM] :
												 carried_text(relation, FROM, "refreshed");
}

/*
 * After the commit point, looks on the sender at all that has no guard, and notes each
 * relation that has changed since the last pass as written to.  Returns whether a
 * large object has changed.
 */
bool
carry_audit(const Carry *carry)
{
	Carry later = read_unguarded(carry->from, carry->to);
	Carried **relations;
	int count = choose(&later, "Sm", &relations);

	for (int i = 0; i < count; i++)
	{
		const Carried *copied = find_earlier(carry, relations[i]);

		if (copied && !is_same(unguarded_version(copied), unguarded_version(relations[i])))
			guard_note_write(carry->from, carried_text(copied, FROM, "oid"));
	}
	return objects_checksum(&later) != objects_checksum(carry);
}

static char *
relations_checksum(const Carry *carry, const char *kinds)
{
	Carried **relations;
	int count = choose(carry, kinds, &relations);
	uint64 sum = 0;

	for (int i = 0; i < count; i++)
	{
		const char *version = unguarded_version(relations[i]);
		char *text = psprintf("%s %s", carried_text(relations[i], FROM, "name"),
							  version ? version : "");

		sum += hash_bytes_extended((unsigned char *) text, (int) strlen(text), 0);
	}
	return psprintf(UINT64_FORMAT, sum);
}

/* For a run that lacks the last pass. */
Checksums
carry_checksums(const Carry *carry)
{
	return (Checksums){carry->from->last_crash, relations_checksum(carry, "S"),
					   relations_checksum(carry, "m"),
					   psprintf(UINT64_FORMAT, objects_checksum(carry))};
}

/*
 * Stands in for carry_audit(), if the move that has closed the receiving server did not get
 * that far.  Crash recovery advances sequences, so after that they tell nothing.
 */
bool
carry_audit_later(const Pair *pair)
{
	const Checksums *then = &pair->from->state.carried;
	Carry carry = read_unguarded(pair->to, pair->from);
	Checksums present = carry_checksums(&carry);

	if (strcmp(then->last_crash, present.last_crash) == 0 &&
		strcmp(then->sequences, present.sequences) != 0)
		state_note_late(pair->to, "written", "sequences");
	if (strcmp(then->views, present.views) != 0)
		state_note_late(pair->to, "written", "materialized views");
	return strcmp(then->objects, present.objects) != 0;
}

static bool
is_unpublished(const Table *table)
{
	return !table->published;
}

/*
 * One pass.  It is the last if the sender is fenced.  Then the stream must have been
 * drained, and the caller is to call carry_sequences() as late as it can.
 */
void
carry_over(Carry *carry)
{
	Carry earlier = *carry;
	double started = now();
	const Carried *objects;
	double idle;

	set_activity("listing what is not replicated");
	list_relations(carry, table_names(carry->tables->items, carry->tables->count, is_unpublished),
				   false);
	idle = carry_rows(carry, &earlier);

	objects = &carry->relations[OBJECTS_ROW];
	if ((carried_is(objects, FROM, "populated") || carried_is(objects, TO, "populated")) &&
		!(carry->from->state.fenced && is_untouched(objects, find_earlier(&earlier, objects))))
	{
		double before = now();

		if (!carry_large_objects(carry))
			idle += now() - before;
	}
	else if (!carried_is(objects, FROM, "populated"))
		carry->nobjects = 0;
	if (!carry->from->state.fenced)
		carry_sequences(carry);

	if (!carried_is(objects, FROM, "counts") || !carried_is(objects, TO, "counts"))
		idle = 0;
	if (earlier.relations)
		carry->seconds_expected = Max(carry->seconds_expected, now() - started - idle);

	/* The next listing must see our own writes counted, or the last pass would suspect them. */
	if (!carry->from->state.fenced && carried_is(objects, TO, "counts"))
		run(carry->to, "SELECT pg_stat_force_next_flush()");
}

static void
copy_tables(Server *from, Server *to, const char *names, const Patch *patch)
{
	Carry carry = {.from = from, .to = to, .patch = patch};

	if (strcmp(names, "[]") == 0)
		return;
	list_relations(&carry, names, true);
	(void) carry_rows(&carry, &(Carry){0});
}

static bool
is_configuration(const Table *table)
{
	return table->obstacle_kind == SYNCPOOL_OF_EXTENSION;
}

/* Copies the extensions' configuration tables, which an index or a constraint may read. */
void
carry_configuration(Server *from, Server *to, const Tables *tables)
{
	copy_tables(from, to, table_names(tables->items, tables->count, is_configuration), NULL);
}

/*
 * Replaces one table's rows, or only applies a patch, within the transactions that the
 * caller has open on both servers.
 */
void
carry_replace_rows(Server *from, Server *to, const Table *table, const Patch *patch)
{
	copy_tables(from, to, table_names(table, 1, NULL), patch);
}

/* Whether a table has the same rows in those transactions, by READ_EXACT or READ_PRINTED. */
bool
carry_compare_rows(Server *from, Server *to, const Table *table, ReadMode mode)
{
	Carry carry = {.from = from, .to = to};
	Carried **relations;

	list_relations(&carry, table_names(table, 1, NULL), true);
	if (choose(&carry, "r", &relations) == 0)
		return false;
	rows_read_versions(&carry, relations, 1, mode);
	return is_same(relations[0]->version[FROM], relations[0]->version[TO]);
}

/* The pool analyzes what it has synced, but not the parents of those tables, nor what we copy. */
void
derived_gather_statistics(Server *target)
{
	SyncpoolResult *tables = fetch(target, "carry/unanalyzed");

	/* Statistics on an expression may fail here, as they do for autovacuum on the source. */
	if (tables->count > 0)
		run(target, "DO %s",
			literal(psprintf(
				"DECLARE name text; BEGIN FOR name IN SELECT t->>'name' FROM json_array_elements(%s) t LOOP"
				" SET LOCAL synchronous_commit = off;"
				" BEGIN EXECUTE 'ANALYZE ' || name; EXCEPTION WHEN OTHERS THEN END;"
				" COMMIT; END LOOP; END",
				literal(syncpool_result_json(tables)))));
}
