/*
 * objects.c
 *	  Copying large objects, with their OIDs, owners, privileges and comments.
 *
 * The first pass compares checksums of the contents on both servers.  Later
 * passes compare the sender's list with its own earlier one, for which the row
 * versions in pg_largeobject serve if we may read that.
 */
#include "postgres_fe.h"

#include "carry.h"

#define OWNER_NAME QUOTED("pg_get_userbyid(lomowner)")
#define PIECE "1048576"

/* Each is locked on the receiver until its transaction ends. */
#define OBJECTS_PER_TRANSACTION 200
#define MAX_MESSAGE_BYTES (4 * 1024 * 1024)

/* Reads by pieces, since an object can be larger than any value. */
#define CHECKSUM \
	"(WITH RECURSIVE piece (start, length, sum) AS (SELECT -" PIECE "::bigint, " PIECE \
	", ''::bytea" \
	" UNION ALL SELECT start + " PIECE ", length(data), sha256(sum || data) FROM piece," \
	"  lo_get(m.oid, start + " PIECE ", " PIECE ") data WHERE length = " PIECE ")" \
	" SELECT sum::text FROM piece WHERE length < " PIECE ")"

#define ROW_VERSIONS \
	"(SELECT concat(count(*), ' ', sum(hashtidextended(ctid, xmin::text::bigint)))" \
	" FROM pg_largeobject WHERE loid = m.oid)"

enum
{
	OID,
	PROPERTIES, /* statements that set all but the contents */
	CONTENTS,	/* the checksum, if asked for */
	VERSION		/* differs after a change of the contents */
};

static PGresult *
list_objects(Server *server, bool with_checksums)
{
	bool sees_rows = holds(server, "SELECT has_table_privilege('pg_largeobject', 'SELECT')");

	return query(
		server,
		"WITH objects AS MATERIALIZED (SELECT m.*, %s AS checksum FROM pg_largeobject_metadata m)"
		" SELECT m.oid::text COLLATE \"C\", concat('ALTER LARGE OBJECT ', m.oid, ' OWNER TO ', owner, ';',"
		"  CASE WHEN lomacl IS NOT NULL THEN"
		"   format('REVOKE ALL ON LARGE OBJECT %%s FROM %%s;', m.oid, owner) END,"
		"  (SELECT string_agg(format('GRANT %%s ON LARGE OBJECT %%s TO %%s%%s;', privilege_type,"
		"   m.oid, " GRANTEE ", " GRANT_OPTION "), '') FROM aclexplode(lomacl)),"
		"  'COMMENT ON LARGE OBJECT ' || m.oid || ' IS ' || quote_literal(description) || ';'),"
		" checksum, %s FROM objects m"
		" LEFT JOIN pg_description ON objoid = m.oid AND classoid = 'pg_largeobject'::regclass,"
		" LATERAL (SELECT " OWNER_NAME ") o (owner) ORDER BY 1",
		with_checksums || !sees_rows ? CHECKSUM : "NULL", sees_rows ? ROW_VERSIONS : "checksum");
}

static void
send_batch(Server *to, StringInfo batch)
{
	if (batch->len > 0)
		run(to, "SET LOCAL synchronous_commit = off; %s", batch->data);
	resetStringInfo(batch);
}

static void
copy_object(Carry *carry, const PGresult *objects, int row, StringInfo batch)
{
	const char *oid = PQgetvalue(objects, row, OID);
	int64 start = 0;
	int length;

	appendStringInfo(batch, "SELECT lo_create(%s);", oid);
	do
	{
		PGresult *piece = query(carry->from, "SELECT lo_get(%s, " INT64_FORMAT ", " PIECE ")", oid,
								start);

		/* In hex, after "\x". */
		length = (PQgetlength(piece, 0, 0) - 2) / 2;
		appendStringInfo(batch, "SELECT lo_put(%s, " INT64_FORMAT ", '%s');", oid, start,
						 PQgetvalue(piece, 0, 0));
		PQclear(piece);
		start += length;
		if (batch->len > MAX_MESSAGE_BYTES)
			send_batch(carry->to, batch);
	} while (length == atoi(PIECE));
	appendStringInfoString(batch, PQgetvalue(objects, row, PROPERTIES));
}

/* Whether the other list has this object, with the same properties and value in the column. */
static bool
is_unchanged(const PGresult *list, int row, const PGresult *other, int column)
{
	int match = find_row(other, PQgetvalue(list, row, OID));

	return match >= 0 &&
		   strcmp(PQgetvalue(list, row, PROPERTIES), PQgetvalue(other, match, PROPERTIES)) == 0 &&
		   strcmp(PQgetvalue(list, row, column), PQgetvalue(other, match, column)) == 0;
}

void
carry_large_objects(Carry *carry)
{
	bool first_pass = !carry->objects;
	int column = first_pass ? CONTENTS : VERSION;
	PGresult *have;
	PGresult *want;
	StringInfoData batch;
	int count = 0;

	set_activity("copying large objects");
	have = first_pass ? list_objects(carry->to, true) : carry->objects;

	/* lo_get() reads under the transaction's snapshot, so the list describes what we copy. */
	run(carry->from, "BEGIN ISOLATION LEVEL REPEATABLE READ");
	want = list_objects(carry->from, first_pass);

	initStringInfo(&batch);
	for (int row = 0; row < PQntuples(have); row++)
	{
		if (is_unchanged(have, row, want, column))
			continue;
		appendStringInfo(&batch, "SELECT lo_unlink(%s);", PQgetvalue(have, row, OID));
		if (++count % OBJECTS_PER_TRANSACTION == 0)
			send_batch(carry->to, &batch);
	}
	for (int row = 0; row < PQntuples(want); row++)
	{
		if (is_unchanged(want, row, have, column))
			continue;
		copy_object(carry, want, row, &batch);
		if (++count % OBJECTS_PER_TRANSACTION == 0)
			send_batch(carry->to, &batch);
	}
	send_batch(carry->to, &batch);
	run(carry->from, "COMMIT");

	pfree(batch.data);
	PQclear(have);
	carry->objects = want;
}
