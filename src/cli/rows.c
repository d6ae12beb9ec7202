/*
 * rows.c
 *	  Replacing the rows of tables and materialized views, without running any of
 *	  their owners' code under our role.
 *
 * Planning a query runs the functions of a table's indexes, and an insertion also
 * those of its constraints.  So both happen as the owner, through a temporary view
 * of ours, which lends it our privileges and our exemption from row security:
 *
 * - It reads in a SECURITY DEFINER function, in a transaction that is rolled back.
 * - It writes in the expression of an index on a temporary table.  The server
 *	 builds an index as a restricted operation, which can leave nothing behind.
 *
 * A row travels as the text of a record.  Those of all relations go through one
 * COPY into a temporary table, since each COPY FROM takes a round trip.
 */
#include "postgres_fe.h"

#include "carry.h"
#include "proof.h"
#include "replication.h"

#define SQLSTATE_VIEW_DIFFERS "SP001"

/* One server's answer to append_read(). */
typedef struct Reading
{
	Carried **relations;
	int count;
	int side;
	Server *receiver; /* of the rows */
} Reading;

static const char *
table_of(const Carried *relation, int side)
{
	return psprintf("%s%s", carried_kind(relation, side) == 'p' ? "" : "ONLY ",
					carried_text(relation, side, "name"));
}

static bool
is_in_transaction(const Server *server)
{
	return PQtransactionStatus(server->conn) == PQTRANS_INTRANS;
}

/*
 * The query for a relation's lines.  That of its version begins with "v".  Any change
 * makes a new row version.  A digest is of the text in the client's encoding.
 */
static char *
lines_query(const Carry *carry, const Carried *relation, int side, ReadMode mode)
{
	const char *table = table_of(relation, side);
	const char *condition = carried_text(relation, FROM, "condition");
	const char *values = carried_text(relation, FROM, "copied");
	char *version = psprintf("SELECT concat('v', count(*), ' ',"
							 " sum(hashtidextended(ctid, xmin::text::bigint))) FROM %s",
							 table);

	if (mode == READ_EXACT || mode == READ_PRINTED)
		return psprintf("SELECT concat('v', count(*), ' ', sum(('x' || encode(sha256(textsend("
						"ROW(%s)::text)), 'hex'))::bit(64)::bigint)) FROM %s %s",
						carried_text(relation, FROM, mode == READ_EXACT ? "exact" : "printed"),
						table, condition);
	if (mode == READ_VERSION)
		return version;
	if (carry->patch)
		return psprintf("SELECT ROW(%s)::text FROM %s %s", values, table, carry->patch->condition);
	return psprintf("%s UNION ALL SELECT ROW(%s)::text FROM %s %s", version, values, table,
					condition);
}

/* Appends statements that send the relation's lines, each after the number. */
static void
append_read(StringInfo sql, const Carry *carry, const Carried *relation, int number, int side,
			ReadMode mode, bool nested)
{
	const char *owner = carried_text(relation, side, "owner");
	const char *lines = lines_query(carry, relation, side, mode);

	if (!carried_is(relation, nested ? FROM : side, "populated"))
		lines = "SELECT text 'v'";

	/* Once writes are stopped, nobody can add an index after we have looked. */
	appendStringInfoString(sql, nested ? "SAVEPOINT reading;" : "BEGIN;");
	if (owner && !(carry->from->state.fenced && carried_is(relation, side, "plain")))
		appendStringInfo(
			sql,
			"CREATE TEMP VIEW syncpool_read AS %s; GRANT SELECT ON pg_temp.syncpool_read TO PUBLIC;"
			"CREATE FUNCTION pg_temp.syncpool_read() RETURNS SETOF text SECURITY DEFINER"
			" LANGUAGE sql AS 'TABLE pg_temp.syncpool_read';"
			"GRANT EXECUTE ON FUNCTION pg_temp.syncpool_read TO PUBLIC;"
			"ALTER FUNCTION pg_temp.syncpool_read OWNER TO %s;"
			"COPY (SELECT %d, pg_temp.syncpool_read()) TO STDOUT;",
			lines, owner, number);
	else
		appendStringInfo(sql, "COPY (SELECT %d, * FROM (%s) lines) TO STDOUT;", number, lines);
	appendStringInfoString(sql, nested ? "ROLLBACK TO reading; RELEASE reading;" : "ROLLBACK;");
}

static void
receive_line(void *arg, const char *line, int length)
{
	const Reading *reading = arg;
	char *text;
	unsigned long number = strtoul(line, &text, 10);

	if (strncmp(text, "\tv", 2) == 0 && number < (unsigned long) reading->count)
		reading->relations[number]->version[reading->side] = pg_strdup(text);
	else if (reading->receiver)
		send_copy_data(reading->receiver, line, length);
}

/* Sets the versions on both sides, within the caller's transactions if there are any. */
void
rows_read_versions(const Carry *carry, Carried **relations, int count, ReadMode mode)
{
	Server *servers[] = {carry->from, carry->to};
	StringInfoData sql;

	initStringInfo(&sql);
	for (int side = 0; side < SIDES && count > 0; side++)
	{
		resetStringInfo(&sql);
		for (int i = 0; i < count; i++)
			append_read(&sql, carry, relations[i], i, side, mode, is_in_transaction(servers[side]));
		send_query(servers[side], sql.data);
	}
	for (int side = 0; side < SIDES && count > 0; side++)
		receive_copies(servers[side], receive_line, &(Reading){relations, count, side});
	pfree(sql.data);
}

/* Runs statements that take the lines of this number from syncpool_sent to syncpool_rows. */
static void
append_as_owner(StringInfo sql, const Carried *relation, int number, const char *statements)
{
	const char *owner = carried_text(relation, TO, "owner");

	appendStringInfo(sql,
					 "CREATE TEMP VIEW syncpool_rows AS SELECT %s FROM %s %s;"
					 "CREATE TEMP VIEW syncpool_sent AS SELECT line::pg_temp.syncpool_rows AS sent"
					 " FROM pg_temp.syncpool_lines WHERE number = %d OFFSET 0;",
					 carried_text(relation, FROM, "columns"), table_of(relation, TO),
					 carried_text(relation, FROM, "condition"), number);
	if (owner)
		appendStringInfo(sql,
						 "GRANT SELECT, INSERT, UPDATE, DELETE ON pg_temp.syncpool_rows TO PUBLIC;"
						 "GRANT SELECT ON pg_temp.syncpool_sent TO PUBLIC;"
						 "SET LOCAL syncpool_migration.statements = %s;"
						 "CREATE TEMP TABLE syncpool_box USING heap AS SELECT 0 AS n;"
						 "ALTER TABLE pg_temp.syncpool_box OWNER TO %s;"
						 "CREATE INDEX ON pg_temp.syncpool_box (pg_temp.syncpool_run(n));"
						 "DROP TABLE pg_temp.syncpool_box;",
						 literal(statements), owner);
	else
		appendStringInfo(sql, "%s;", statements);
	appendStringInfoString(sql, "DROP VIEW pg_temp.syncpool_sent, pg_temp.syncpool_rows;");
}

/* Inserts the lines of this number, after deleting the old rows if that is asked for. */
static void
append_insert(StringInfo sql, const Carried *relation, int number, bool deleting)
{
	/* A view without columns takes no rows. */
	append_as_owner(sql, relation, number,
					psprintf("%s INSERT INTO %s OVERRIDING SYSTEM VALUE"
							 " SELECT (sent).* FROM pg_temp.syncpool_sent",
							 deleting ? "DELETE FROM pg_temp.syncpool_rows;" : "",
							 carried_text(relation, FROM, "columns")[0] ?
								 "pg_temp.syncpool_rows" :
								 carried_text(relation, TO, "name")));
}

static void
append_table(StringInfo sql, const Carried *table, int number, const Patch *patch)
{
	bool truncating = !patch && !carried_text(table, FROM, "condition")[0] &&
					  !carried_is(table, TO, "referenced");

	appendStringInfo(sql, truncating ? "TRUNCATE %s; %s" : "LOCK %s IN EXCLUSIVE MODE; %s",
					 table_of(table, TO), carried_text(table, TO, "rules_off"));
	if (patch)
		append_as_owner(sql, table, number, patch->statement);
	else
		append_insert(sql, table, number, !truncating);
	appendStringInfoString(sql, carried_text(table, TO, "rules_on"));
}

/*
 * No statement writes given rows to a materialized view, which is stored just as a
 * table is.  So it is a table for a part of our transaction, under an exclusive
 * lock.  relrewrite hides those rows from logical decoding, as it does in a REFRESH.
 */
static void
append_kind(StringInfo sql, const Carried *view, char kind)
{
	const char *oid = carried_text(view, TO, "oid");

	appendStringInfo(sql,
					 "UPDATE pg_class SET relrewrite = %s"
					 " WHERE oid IN (%s, (SELECT reltoastrelid FROM pg_class WHERE oid = %s));"
					 "UPDATE pg_class SET relkind = '%c', relhasrules = %s, relispopulated = true"
					 " WHERE oid = %s;",
					 kind == 'm' ? "0" : "oid", oid, oid, kind, kind == 'm' ? "true" : "false",
					 oid);
}

/* Without a superuser, we can only hope that it has these rows, or that a refresh gives them. */
static void
append_view_check(StringInfo sql, const Carried *view, int number)
{
	const char *name = carried_text(view, TO, "name");
	char *body = psprintf(
		"BEGIN FOR attempt IN 1..2 LOOP"
		" IF (SELECT relispopulated FROM pg_class WHERE oid = %s) THEN"
		"  PERFORM FROM (SELECT line, 1 FROM pg_temp.syncpool_lines WHERE number = %d"
		"   UNION ALL SELECT ROW(%s)::text, -1 FROM %s) r (line, n) GROUP BY line HAVING sum(n) <> 0;"
		"  IF NOT FOUND THEN RETURN; END IF;"
		" END IF;"
		" IF attempt = 1 THEN SET LOCAL search_path TO DEFAULT; SET LOCAL row_security TO DEFAULT;"
		"  REFRESH MATERIALIZED VIEW %s;"
		"  SET LOCAL search_path = pg_catalog, pg_temp; SET LOCAL row_security = off; END IF;"
		" END LOOP; RAISE SQLSTATE '" SQLSTATE_VIEW_DIFFERS "' USING MESSAGE = %s; END",
		carried_text(view, TO, "oid"), number, carried_text(view, FROM, "copied"), name, name,
		literal(carried_text(view, TO, "label")));

	appendStringInfo(sql, "DO %s;", literal(body));
}

static void
append_write(StringInfo sql, const Carry *carry, const Carried *relation, int number)
{
	bool populated = carried_is(relation, FROM, "populated");

	if (carried_kind(relation, FROM) != 'm')
		append_table(sql, relation, number, carry->patch);
	else if (populated && !carry->to->superuser)
	{
		/* The receiver is the source, then. */
		if (is_accepted(carry->from, "contents", carried_text(relation, FROM, "label")))
			return;
		append_view_check(sql, relation, number);
	}
	else if (populated)
	{
		append_kind(sql, relation, 'r');
		appendStringInfo(sql, "LOCK ONLY %s;", carried_text(relation, TO, "name"));
		append_insert(sql, relation, number, false);
		append_kind(sql, relation, 'm');
	}
	if (!carry->patch)
		append_read(sql, carry, relation, number, TO, READ_VERSION, true);
}

/*
 * Empties the materialized views that append_write() fills or leaves unpopulated.
 * That must commit first: the server keeps its cache entry of a relation that has
 * a new file, and does not expect the kind of such an entry to change.
 */
static void
empty_views(const Carry *carry, Carried **relations, int count)
{
	StringInfoData sql;

	initStringInfo(&sql);
	for (int i = 0; i < count; i++)
	{
		if (carried_kind(relations[i], FROM) == 'm' &&
			(carry->to->superuser || !carried_is(relations[i], FROM, "populated")))
			appendStringInfo(&sql,
							 BEGIN_UNFLUSHED "REFRESH MATERIALIZED VIEW %s WITH NO DATA; COMMIT;",
							 carried_text(relations[i], TO, "name"));
	}
	if (sql.len > 0)
		run(carry->to, "%s", sql.data);
	pfree(sql.data);
}

/* A view that is refreshed may read an older one, and any table. */
static int
compare_age(const void *a, const void *b)
{
	const Carried *first = *(Carried *const *) a;
	const Carried *second = *(Carried *const *) b;
	Oid first_oid = atooid(carried_text(first, TO, "oid"));
	Oid second_oid = atooid(carried_text(second, TO, "oid"));

	if (carried_kind(first, FROM) != carried_kind(second, FROM))
		return carried_kind(first, FROM) == 'm' ? 1 : -1;
	return (first_oid > second_oid) - (first_oid < second_oid);
}

/* Writes the relations that need parking, in one transaction; or else the others, in one each. */
static void
write_relations(const Carry *carry, Carried **relations, int count, bool parking)
{
	Server *to = carry->to;
	bool own = !is_in_transaction(to);
	StringInfoData sql;
	PGresult *result;

	initStringInfo(&sql);
	for (int i = 0; i < count; i++)
	{
		if (carried_is(relations[i], TO, "parks") != parking)
			continue;
		appendStringInfoString(&sql, own && !parking ? BEGIN_UNFLUSHED : "");
		append_write(&sql, carry, relations[i], i);
		appendStringInfoString(&sql, own && !parking ? "COMMIT;" : "");
	}
	if (sql.len == 0)
		return;
	if (parking)
	{
		run(to, "%s", own ? BEGIN_UNFLUSHED : "");
		appendStringInfo(&sql, "%s; %s", park_constraints_briefly(to), own ? "COMMIT" : "");
	}

	send_query(to, sql.data);
	result = attempt_copies(to, receive_line, &(Reading){relations, count, TO});
	if (failed_with(result, SQLSTATE_VIEW_DIFFERS))
		refuse(
			psprintf("Connect to the %s as a superuser, or let it keep the rows that it has there "
					 "with %s.",
					 to->db.label, accept_option("contents", error_text(to, result))),
			"a refresh on the %s does not give the rows that materialized view \"%s\" has on the %s",
			to->db.label, error_text(to, result), carry->from->db.label);
	PQclear(require_success(to, result));
	pfree(sql.data);
}

/*
 * Gives the receiver the sender's rows, and sets the versions on both sides.  It
 * works within the caller's transactions, if there are any.
 */
void
rows_copy(const Carry *carry, Carried **relations, int count)
{
	StringInfoData sql;

	if (count == 0)
		return;
	qsort(relations, count, sizeof(Carried *), compare_age);
	set_activity(psprintf("copying \"%s\"%s", carried_text(relations[0], FROM, "label"),
						  count > 1 ? psprintf(" and %d more relations", count - 1) : ""));

	initStringInfo(&sql);
	for (int i = 0; i < count; i++)
		append_read(&sql, carry, relations[i], i, FROM, READ_ROWS, is_in_transaction(carry->from));
	send_query(carry->from, sql.data);
	run(carry->to,
		"SET session_replication_role = replica; %s; COPY pg_temp.syncpool_lines FROM STDIN",
		sql_of(carry->to, "carry/open"));
	receive_copies(carry->from, receive_line, &(Reading){relations, count, FROM, carry->to});
	end_copy(carry->to);
	if (count > 1)
		run(carry->to, "CREATE INDEX ON pg_temp.syncpool_lines (number)");

	empty_views(carry, relations, count);
	write_relations(carry, relations, count, true);
	write_relations(carry, relations, count, false);

	/* An owner may have created a temporary type, which would hide one of the server's. */
	run(carry->to, "DISCARD TEMP; SET search_path = ''");
	pfree(sql.data);
}
