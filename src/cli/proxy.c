/*
 * proxy.c
 *	  The process through which pg_dump reaches the source.
 *
 * Left to itself, pg_dump takes a round trip for each table's lock, and another for
 * each function, view, sequence, type or partition.  So it connects to a private socket
 * instead, and we pass its queries on through a session of our own, with fewer waits:
 *
 * - A statement that returns no rows is acknowledged at once, and sent in front of the
 *	 next query.  If it fails, so does that query.
 * - When a query comes a second time with another OID, we run it for all objects of
 *	 that kind.
 * - Most other queries are the same for every database.  We learn them from a "scout",
 *	 a run of pg_dump that we answer without the server, and run them in batches.
 *
 * A reply is only ever used for the very text that it answers, and pg_dump has one
 * snapshot throughout, so a wrong guess costs only time.
 *
 * We speak as much of the protocol as pg_dump needs for a schema: simple queries.
 */
#include "postgres_fe.h"

#include <poll.h>
#include <signal.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "common/hashfn.h"
#include "port/pg_bswap.h"

#include "dump.h"

/* The text of a view keeps its tables locked until the batch ends. */
#define QUERIES_PER_BATCH 200

#define END_AHEAD "ROLLBACK TO ahead; RELEASE ahead;"

/* The key is a query that we have run ahead, or a query without its OID. */
typedef struct Known
{
	const char *key;
	char status;   /* for simplehash.h */
	bool hopeless; /* it cannot be run ahead */
	int length;
	char *reply;
} Known;

#define SH_PREFIX known
#define SH_ELEMENT_TYPE Known
#define SH_KEY_TYPE const char *
#define SH_KEY key
#define SH_HASH_KEY(table, key) hash_bytes((const unsigned char *) (key), (int) strlen(key))
#define SH_EQUAL(table, a, b) (strcmp(a, b) == 0)
#define SH_SCOPE static inline
#define SH_RAW_ALLOCATOR pg_malloc0
#define SH_DECLARE
#define SH_DEFINE
#include "lib/simplehash.h"

typedef struct Session
{
	Server *source;
	const char *instead_of_locks; /* a statement, or NULL */
	StringInfoData deferred;
	StringInfoData out; /* the messages for pg_dump */
	known_hash *known;

	/* The scout's statements in its transaction; NULL for each that may have an effect. */
	char *scouted[QUERIES_PER_BATCH + 1];
	int nscouted;
} Session;

static void
append_int(StringInfo out, int value, int bytes)
{
	while (bytes-- > 0)
		appendStringInfoCharMacro(out, (char) ((uint32) value >> 8 * bytes));
}

static void
append_string(StringInfo out, const char *text)
{
	appendBinaryStringInfo(out, text, (int) strlen(text) + 1);
}

/* Returns where the length goes, for end_message(). */
static int
begin_message(StringInfo out, char type)
{
	appendStringInfoChar(out, type);
	append_int(out, 0, 4);
	return out->len - 4;
}

static void
end_message(StringInfo out, int start)
{
	uint32 length = pg_hton32(out->len - start);

	memcpy(out->data + start, &length, sizeof(length));
}

static void
append_message(StringInfo out, char type, const char *body, int length)
{
	int start = begin_message(out, type);

	appendBinaryStringInfo(out, body, length);
	end_message(out, start);
}

static void
append_error(StringInfo out, const PGresult *result)
{
	int start = begin_message(out, 'E');

	for (const char *field = "SCMDH"; *field; field++)
	{
		if (!PQresultErrorField(result, *field))
			continue;
		appendStringInfoChar(out, *field);
		append_string(out, PQresultErrorField(result, *field));
	}
	appendStringInfoChar(out, '\0');
	end_message(out, start);
}

static void
append_rows(StringInfo out, const PGresult *result)
{
	int width = PQnfields(result);
	int start = begin_message(out, 'T');

	append_int(out, width, 2);
	for (int column = 0; column < width; column++)
	{
		append_string(out, PQfname(result, column));
		append_int(out, (int) PQftable(result, column), 4);
		append_int(out, PQftablecol(result, column), 2);
		append_int(out, (int) PQftype(result, column), 4);
		append_int(out, PQfsize(result, column), 2);
		append_int(out, PQfmod(result, column), 4);
		append_int(out, PQfformat(result, column), 2);
	}
	end_message(out, start);

	for (int row = 0; row < PQntuples(result); row++)
	{
		start = begin_message(out, 'D');
		append_int(out, width, 2);
		for (int column = 0; column < width; column++)
		{
			int length = PQgetlength(result, row, column);

			append_int(out, PQgetisnull(result, row, column) ? -1 : length, 4);
			appendBinaryStringInfo(out, PQgetvalue(result, row, column), length);
		}
		end_message(out, start);
	}
}

/* Appends the messages from which libpq makes this result, and frees it. */
static void
append_result(StringInfo out, PGresult *result)
{
	if (PQresultStatus(result) == PGRES_TUPLES_OK)
		append_rows(out, result);
	if (failed(result))
		append_error(out, result);
	else
		append_message(out, 'C', PQcmdStatus(result), (int) strlen(PQcmdStatus(result)) + 1);
	PQclear(result);
}

/* Runs the deferred statements and then this one.  Returns the first error, or its result. */
static PGresult *
pass_on(Session *session, const char *sql)
{
	PGresult *result = attempt(session->source, "%s%s", session->deferred.data, sql);

	resetStringInfo(&session->deferred);
	return result;
}

/* The number in the query's only constant of the form '123', or NULL. */
static const char *
find_oid(const char *sql)
{
	const char *found = NULL;

	for (const char *quote = sql; (quote = strchr(quote, '\'')) != NULL; quote++)
	{
		size_t digits = strspn(quote + 1, "0123456789");

		if (digits == 0 || quote[1 + digits] != '\'')
			continue;
		if (found)
			return NULL;
		found = quote + 1;
	}
	return found;
}

/* Runs the queries after savepoint "ahead", and keeps their replies.  False if one fails. */
static bool
run_batch(Session *session, char **queries, int count)
{
	StringInfoData text;
	PGresult *result;
	bool success = true;

	initStringInfo(&text);
	for (int i = 0; i < count; i++)
		appendStringInfo(&text, "%s;", queries[i]);
	appendStringInfoString(&text, "ROLLBACK TO ahead");
	send_query(session->source, text.data);
	pfree(text.data);

	for (int i = 0; (result = next_result(session->source)) != NULL; i++)
	{
		Known *known;
		bool found;

		success &= !failed(result);
		if (i >= count || !success)
		{
			PQclear(result);
			continue;
		}
		append_result(&session->out, result);
		known = known_insert(session->known, queries[i], &found);
		known->length = session->out.len;
		known->reply = memcpy(pg_malloc(known->length), session->out.data, known->length);
		resetStringInfo(&session->out);
	}
	return success;
}

/* If the query is one of a series, runs all of that.  Returns an error for pg_dump, or NULL. */
static PGresult *
run_ahead(Session *session, const char *sql)
{
	const char *oid = find_oid(sql);
	const char *rest = oid ? strchr(oid, '\'') : NULL;
	char *shape;
	Known *known;
	PGresult *kindred;
	bool found;

	if (!oid)
		return NULL;
	shape = psprintf("%.*s%s", (int) (oid - sql), sql, rest);
	known = known_insert(session->known, shape, &found);
	if (!found)
		*known = (Known){known->key, known->status};
	if (!found || known->hopeless)
		return NULL;

	appendStringInfoString(&session->deferred, "SAVEPOINT ahead;");
	kindred = pass_on(session,
					  sql_of(session->source, "program/kindred", "oid", pnstrdup(oid, rest - oid)));
	if (failed(kindred))
		return kindred;
	found = PQntuples(kindred) > 0;
	for (int row = 0; found && row < PQntuples(kindred);)
	{
		char *queries[QUERIES_PER_BATCH];
		int count = 0;

		while (count < QUERIES_PER_BATCH && row < PQntuples(kindred))
			queries[count++] = psprintf("%.*s%s%s", (int) (oid - sql), sql,
										PQgetvalue(kindred, row++, 0), rest);
		found = run_batch(session, queries, count);
	}
	appendStringInfoString(&session->deferred, END_AHEAD);
	known_lookup(session->known, shape)->hopeless = !found || !known_lookup(session->known, sql);
	PQclear(kindred);
	return NULL;
}

/* Likewise, if the scout has sent it as the first of several that only read. */
static PGresult *
run_scouted(Session *session, const char *sql)
{
	for (int i = 1; i < session->nscouted; i++)
	{
		char **series = &session->scouted[i];
		PGresult *result;
		int count = 0;

		if (series[-1] || !series[0] || strcmp(series[0], sql) != 0)
			continue;
		if (failed(result = pass_on(session, "SAVEPOINT ahead")))
			return result;
		while (series[count])
			count++;
		(void) run_batch(session, series, count);
		appendStringInfoString(&session->deferred, END_AHEAD);
	}
	return NULL;
}

static bool
is_command(const char *sql, const char *words)
{
	return pg_strncasecmp(sql, words, strlen(words)) == 0;
}

static bool
returns_no_rows(const char *sql)
{
	return is_command(sql, "LOCK TABLE ") || is_command(sql, "SET ") || is_command(sql, "RESET ") ||
		   is_command(sql, "PREPARE ") || is_command(sql, "BEGIN");
}

/* To the scout, the catalogs are empty and each function returns "f".  It soon gives up. */
static void
answer_scout(Session *session, const char *sql)
{
	PGresult *result = PQmakeEmptyPGresult(NULL, PGRES_TUPLES_OK);
	bool only_reads = is_command(sql, "SELECT") && !strstr(sql, "set_config");

	if ((session->nscouted > 0 || is_command(sql, "BEGIN")) &&
		session->nscouted < QUERIES_PER_BATCH)
		session->scouted[session->nscouted++] = only_reads ? pg_strdup(sql) : NULL;
	PQsetResultAttrs(result, 1, &(PGresAttDesc){""});
	if (!strstr(sql, "FROM"))
		PQsetvalue(result, 0, 0, "f", 1);
	if (!returns_no_rows(sql))
		append_rows(&session->out, result);
	append_message(&session->out, 'C', "", 1);
	PQclear(result);
}

static void
answer(Session *session, const char *sql)
{
	bool is_lock = is_command(sql, "LOCK TABLE ");
	PGresult *error = NULL;
	Known *known;

	if (returns_no_rows(sql))
	{
		appendStringInfo(&session->deferred, "%s;",
						 is_lock && session->instead_of_locks ? session->instead_of_locks : sql);
		append_message(&session->out, 'C', "", 1);
		return;
	}

	if (!known_lookup(session->known, sql) && (error = run_scouted(session, sql)) == NULL)
		error = run_ahead(session, sql);
	known = known_lookup(session->known, sql);
	if (!error && known && known->reply)
		appendBinaryStringInfo(&session->out, known->reply, known->length);
	else
		append_result(&session->out, error ? error : pass_on(session, sql));
}

/* Reads a message's length and body.  NULL if pg_dump has gone. */
static char *
read_body(FILE *client)
{
	uint32 length;
	char *body;

	if (fread(&length, sizeof(length), 1, client) != 1 || (length = pg_ntoh32(length)) < 4)
		return NULL;
	body = pg_malloc0(length);
	return fread(body, 1, length - 4, client) == length - 4 ? body : NULL;
}

static void
send_ready(Session *session, int client)
{
	StringInfo out = &session->out;

	append_message(out, 'Z', "I", 1);
	for (ssize_t done = 0, sent; done < out->len; done += sent)
	{
		if ((sent = write(client, out->data + done, out->len - done)) < 0)
			fail("could not write to pg_dump: %m");
	}
	resetStringInfo(out);
}

static void
serve(Session *session, int client, void (*reply)(Session *, const char *))
{
	static const char *const parameters[] = {"server_version", "client_encoding", "is_superuser",
											 "standard_conforming_strings"};
	FILE *input = fdopen(client, "r");
	char *sql;

	/* Only our user can open the socket, so whoever comes is let in. */
	if (!input || (sql = read_body(input)) == NULL)
		return;
	append_message(&session->out, 'R', "\0\0\0", 4);
	for (size_t i = 0; i < lengthof(parameters); i++)
	{
		const char *value = PQparameterStatus(session->source->conn, parameters[i]);
		int start = begin_message(&session->out, 'S');

		append_string(&session->out, parameters[i]);
		append_string(&session->out, value ? value : "");
		end_message(&session->out, start);
	}
	send_ready(session, client);

	for (pfree(sql); fgetc(input) == 'Q' && (sql = read_body(input)) != NULL; pfree(sql))
	{
		reply(session, sql);
		send_ready(session, client);
	}
	fclose(input);
}

/*
 * The directory must be ours until pg_dump has connected, or anybody could answer it.
 * It has a socket for each of the two ports.
 */
static char directory[MAXPGPATH];
static pid_t parent;

static struct sockaddr_un
address_of(int port)
{
	struct sockaddr_un address = {.sun_family = AF_UNIX};

	snprintf(address.sun_path, sizeof(address.sun_path), "%s/.s.PGSQL.%d", directory, port);
	return address;
}

static void
remove_directory(void)
{
	for (int port = PROXY_SCOUT_PORT; directory[0] && port <= PROXY_PORT; port++)
	{
		struct sockaddr_un address = address_of(port);

		unlink(address.sun_path);
	}
	rmdir(directory);
	directory[0] = '\0';
}

static void
clean_up(void)
{
	if (getppid() != parent)
		remove_directory();
}

static struct pollfd
listen_at(int port)
{
	struct sockaddr_un address = address_of(port);
	int listener = socket(AF_UNIX, SOCK_STREAM, 0);

	if (listener < 0 || bind(listener, (struct sockaddr *) &address, sizeof(address)) < 0 ||
		listen(listener, 1) < 0)
		fail("could not create socket \"%s\": %m", address.sun_path);
	return (struct pollfd){.fd = listener, .events = POLLIN};
}

/*
 * Starts the proxy for one scout and then one run of pg_dump, and sets the host for these.
 * If instead_of_locks is not NULL, it replaces each LOCK TABLE.  Returns the process ID.
 */
pid_t
proxy_start(Server *source, Server *target, const char *instead_of_locks, bool quiet,
			const char **host)
{
	Session session = {source, instead_of_locks};
	struct pollfd listeners[2];
	pid_t pid;
	int client;

	if (parent == 0)
		atexit(clean_up);
	parent = getpid();
	remove_directory();
	strlcpy(directory, P_tmpdir "/pg_syncpool.XXXXXX", sizeof(directory));
	if ((*host = mkdtemp(directory)) == NULL)
		fail("could not create directory \"%s\": %m", directory);
	listeners[0] = listen_at(PROXY_SCOUT_PORT);
	listeners[1] = listen_at(PROXY_PORT);

	fflush(NULL);
	if ((pid = fork()) < 0)
		fail("could not start a process: %m");
	if (pid > 0)
	{
		close(listeners[0].fd);
		close(listeners[1].fd);
		return pid;
	}

	/* The command's sessions hold its locks, and must end when it does. */
	close(PQsocket(source->conn));
	close(PQsocket(target->conn));
	on_failure(NULL);
	pqsignal(SIGTERM, SIG_DFL);
	pqsignal(SIGINT, SIG_IGN);
	if (quiet)
		pg_logging_set_level(PG_LOG_OFF);

	initStringInfo(&session.deferred);
	initStringInfo(&session.out);
	session.known = known_create(QUERIES_PER_BATCH, NULL);
	while (poll(listeners, 2, 100) <= 0 || !listeners[1].revents)
	{
		if (getppid() != parent)
			exit(EXIT_FAILURE);
		if (listeners[0].revents)
			serve(&session, accept(listeners[0].fd, NULL, NULL), answer_scout);
	}
	client = accept(listeners[1].fd, NULL, NULL);
	remove_directory();
	session.source = server_connect_again(source);
	serve(&session, client, answer);
	server_disconnect(session.source);
	_exit(EXIT_SUCCESS);
}
