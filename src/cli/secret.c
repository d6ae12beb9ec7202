/*
 * secret.c
 *	  Running statements that hold a secret, so that the server does not record them.
 *
 * A superuser switches off all that would.  No other role can, so secret_run()
 * sends the statements as the data of a COPY, which is never logged, and has a
 * DO block run them.  Parameters would be logged, and a WAL sender takes none.
 */
#include "postgres_fe.h"

#include "secret.h"

/*
 * Begins a transaction in which a superuser may send any statement, and another
 * role those of secret_run().  Returns NULL, or else the name of a setting that
 * would still record them.  No secret may go in the message that ends the transaction.
 */
char *
secret_begin(Server *server)
{
	/* Whether a transaction is sampled is decided as it starts. */
	return syncpool_get_or_null(
		select_rows(server, "%s BEGIN; %s",
					server->superuser ? "BEGIN; SET log_transaction_sample_rate = 0; COMMIT;" : "",
					sql_of(server, "secret/settings")),
		0, "recording");
}

/* What to do about the setting that secret_begin() has named. */
char *
secret_hint(const Server *server, const char *setting)
{
	return server->db.version < 150000 ?
			   "Connect as a superuser." :
			   psprintf("Run GRANT SET ON PARAMETER %s TO %s there, or connect as a superuser.",
						setting, identifier(PQuser(server->conn)));
}

static void
append_copy_text(StringInfo out, const char *text)
{
	for (; *text; text++)
	{
		if (strchr("\\\t\n\r", *text))
			appendStringInfo(out, "\\%03o", *text);
		else
			appendStringInfoChar(out, *text);
	}
}

/*
 * Runs each statement, in the transaction of secret_begin().  One that fails is
 * undone by itself.  Returns the "number" (from 0), "code" and "error" of those.
 */
SyncpoolResult *
secret_run(Server *server, const char *const *statements, int count)
{
	SyncpoolResult *failures;
	StringInfoData rows;

	initStringInfo(&rows);
	for (int i = 0; i < count; i++)
	{
		appendStringInfo(&rows, "%d\t", i);
		append_copy_text(&rows, statements[i]);
		appendStringInfoChar(&rows, '\n');
	}
	run(server,
		"CREATE TEMP TABLE syncpool_statements (number int, statement text, code text, error text)"
		" ON COMMIT DROP; COPY pg_temp.syncpool_statements (number, statement) FROM STDIN");
	send_copy_data(server, rows.data, rows.len);
	end_copy(server);
	failures = fetch(server, "secret/run");
	pfree(rows.data);
	return failures;
}
