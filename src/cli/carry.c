/*
 * carry.c
 *	  Copying what the stream does not bring: tables that are not published,
 *	  sequences and, in objects.c, large objects.
 *
 * The first pass runs beside the application and copies everything.  A later
 * one copies only what has changed since, which keeps the last one short.  The
 * receiving server is fenced, so nothing changes there.
 */
#include "postgres_fe.h"

#include "carry.h"
#include "replication.h"

#define COLUMN_NAME QUOTED("attname")

/* Each stays locked until its transaction ends. */
#define SEQUENCES_PER_TRANSACTION 250

/* Differs after any change, since that makes a new row version or a new file. */
static char *
table_version(Server *server, const Table *table)
{
	return ask(server,
			   "SELECT concat_ws(' ', pg_relation_filenode(%u), count(*),"
			   " sum(hashtidextended(ctid, xmin::text::bigint))) FROM ONLY %s",
			   table->oid, table->name);
}

/* Replaces the table's rows in the caller's transactions, with triggers and foreign keys off. */
void
carry_replace_rows(Server *from, Server *to, const Table *table)
{
	char *columns = ask(from,
						"SELECT string_agg(" COLUMN_NAME ", ', ' ORDER BY attnum)"
						" FROM pg_attribute WHERE attrelid = %u AND attnum > 0"
						" AND NOT attisdropped AND attgenerated = ''",
						table->oid);
	PGresult *there = query(to,
							"SELECT relkind = 'r',"
							" EXISTS (SELECT FROM pg_constraint WHERE confrelid = c.oid),"
							" EXISTS (SELECT FROM pg_constraint WHERE conrelid IN (c.oid, 0)"
							"  AND contype IN ('c', 'n') AND NOT convalidated)"
							" FROM pg_class c WHERE oid = %s::regclass",
							literal(table->name));
	const char *only = is_true(there, 0, 0) ? "ONLY" : "";
	char *constraints = NULL;

	run(to, "SET LOCAL session_replication_role = replica");
	if (is_true(there, 0, 2))
		constraints = park_constraints_briefly(to);
	if (table->condition[0] || is_true(there, 0, 1))
		run(to, "DELETE FROM %s %s %s", only, table->name, table->condition);
	else
		run(to, "TRUNCATE %s %s", only, table->name);
	copy_between(from,
				 psprintf("COPY (SELECT %s FROM ONLY %s %s) TO STDOUT", columns ? columns : "",
						  table->name, table->condition),
				 to,
				 psprintf("COPY %s %s FROM STDIN", table->name,
						  columns ? psprintf("(%s)", columns) : ""));
	if (constraints)
		run(to, "%s", constraints);
	PQclear(there);
}

static void
carry_tables(Carry *carry)
{
	for (int i = 0; i < carry->tables->count; i++)
	{
		Table *table = &carry->tables->items[i];
		char *version;

		if (table->published)
			continue;
		set_activity(psprintf("copying table \"%s\"", table->label));

		/* The lock comes before the snapshot, or a TRUNCATE could fall between. */
		run(carry->from, "BEGIN ISOLATION LEVEL REPEATABLE READ; LOCK ONLY %s IN ACCESS SHARE MODE",
			table->name);
		version = table_version(carry->from, table);
		if (!table->copied_version || strcmp(version, table->copied_version) != 0)
		{
			run(carry->to, "BEGIN");
			carry_replace_rows(carry->from, carry->to, table);
			run(carry->to, "COMMIT");
		}
		run(carry->from, "COMMIT");
		table->copied_version = version;
	}
}

/* Reads these rows of the list into values[], each as the arguments of setval(). */
static void
read_sequences(Carry *carry, int first, int count, char **values)
{
	StringInfoData oids;
	StringInfoData unused;
	PGresult *result;

	initStringInfo(&oids);
	initStringInfo(&unused);
	for (int i = 0; i < count; i++)
		appendStringInfo(&oids, "%s%s", i > 0 ? "," : "",
						 PQgetvalue(carry->sequences, first + i, 1));
	result =
		query(carry->from,
			  "SELECT pg_sequence_last_value(oid) || ',true'"
			  " FROM unnest('{%s}'::oid[]) WITH ORDINALITY s (oid, position) ORDER BY position",
			  oids.data);

	/* That is null if the current value has not been used; those take the slower way. */
	for (int i = 0; i < count; i++)
	{
		if ((values[i] = field(result, i, 0)) == NULL)
			appendStringInfo(&unused, "%sSELECT %d, last_value || ',' || is_called FROM %s",
							 unused.len > 0 ? " UNION ALL " : "", i,
							 PQgetvalue(carry->sequences, first + i, 0));
	}
	PQclear(result);
	if (unused.len == 0)
		return;
	result = query(carry->from, "%s", unused.data);
	for (int row = 0; row < PQntuples(result); row++)
		values[atoi(PQgetvalue(result, row, 0))] = field(result, row, 1);
	PQclear(result);
}

/* The other server's values become exactly these, also where that is a step back. */
static void
carry_sequences(Carry *carry)
{
	StringInfoData sql;
	int total;

	set_activity("copying sequences");
	if (!carry->sequences)
	{
		carry->sequences = query(carry->from,
								 "SELECT " RELATION_NAME ", c.oid FROM " USER_RELATIONS
								 " WHERE relkind = 'S' AND (NOT " IN_EXTENSION
								 " OR c.oid IN (SELECT unnest(extconfig) FROM pg_extension))");
		carry->sequence_values = pg_malloc0(PQntuples(carry->sequences) * sizeof(char *));
	}
	total = PQntuples(carry->sequences);

	initStringInfo(&sql);
	for (int first = 0; first < total; first += SEQUENCES_PER_TRANSACTION)
	{
		int count = Min(total - first, SEQUENCES_PER_TRANSACTION);
		char **copied = carry->sequence_values + first;
		char *values[SEQUENCES_PER_TRANSACTION];

		read_sequences(carry, first, count, values);
		resetStringInfo(&sql);
		for (int i = 0; i < count; i++)
		{
			if (!copied[i] || strcmp(copied[i], values[i]) != 0)
				appendStringInfo(&sql, ", setval(%s, %s)",
								 literal(PQgetvalue(carry->sequences, first + i, 0)), values[i]);
			copied[i] = values[i];
		}

		/* The commit point flushes these, and is not reached after a crash. */
		if (sql.len > 0)
			run(carry->to, "SET LOCAL synchronous_commit = off; SELECT %s", sql.data + 1);
	}
}

void
carry_over(Carry *carry)
{
	carry_tables(carry);
	carry_large_objects(carry);
	carry_sequences(carry);
}
