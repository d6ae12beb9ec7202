/*
 * reader.c
 *	  Reading the data of one COPY from the publisher, and counting it.
 */
#include "postgres.h"

#include "base/stop_point.h"
#include "load/reader.h"
#include "session/session.h"

/* The shared counters, and the rate limit, hear of this much at a time. */
#define REPORT_BYTES (64 * 1024)

/*
 * The publisher sends 8 kB at a time, and to be woken for each costs both sides more
 * than the data do.  So in a long COPY we first let some gather in the socket.
 */
#define PAUSE_AFTER_BYTES (1024 * 1024)
#define PAUSE_MICROSECONDS 300

/* COPY's callback takes no argument. */
static struct
{
	SyncpoolLoad *load;
	bool by_message;
	char *message; /* from libpq; a row, as a rule */
	int length;
	int used;
	int64 unreported_rows;
	int64 unreported_bytes;
} reader;

/* In core's words, and with core's SQLSTATE. */
void
syncpool_copy_refused(const SyncpoolSource *source, const PGresult *result)
{
	ereport(ERROR, errcode(ERRCODE_CONNECTION_FAILURE),
			errmsg("could not start initial contents copy for table \"%s.%s\": %s", source->nspname,
				   source->relname, syncpool_printable(pchomp(PQresultErrorMessage(result)))));
}

/* Returns the result if it is a failure. */
static PGresult *
read_result(SyncpoolLoad *load, const char *shape)
{
	PGresult *result = syncpool_conn_next(syncpool_session.conn, shape);

	load->begun = true;
	load->refused = syncpool_result_failed(result);
	load->finished = load->refused || shape == NULL;
	return load->refused ? result : NULL;
}

void
syncpool_reader_begin(SyncpoolLoad *load, bool by_message)
{
	PGresult *failure = read_result(load, SYNCPOOL_COPY_OUT);

	if (failure)
		syncpool_copy_refused(&load->source, failure);
	reader.load = load;
	reader.by_message = by_message;
	reader.length = reader.used = 0;
	reader.unreported_rows = reader.unreported_bytes = 0;
}

static void
report(void)
{
	if (reader.unreported_bytes == 0 && !reader.load->finished)
		return;
	reader.load->bytes += reader.unreported_bytes;
	syncpool_member_count(reader.load->counters, reader.unreported_rows, reader.unreported_bytes);
	reader.unreported_rows = reader.unreported_bytes = 0;
	SYNCPOOL_STOP_POINT("during-copy", reader.load->source.relname);
}

/* Returns false after the last message or, unless told to wait, if none has come yet. */
static bool
have_unread(bool wait)
{
	SyncpoolLoad *load = reader.load;
	bool paused = false;

	while (reader.used == reader.length && !load->finished)
	{
		int length;
		PGresult *failure;

		if (reader.unreported_bytes >= REPORT_BYTES)
			report();
		length = syncpool_conn_receive(syncpool_session.conn, &reader.message);
		reader.length = Max(length, 0);
		reader.used = 0;

		if (length > 0)
		{
			reader.unreported_rows++;
			reader.unreported_bytes += length;
		}
		else if (length == 0 && !wait)
			break;
		else if (length == 0 && load->bytes >= PAUSE_AFTER_BYTES && !paused)
		{
			pg_usleep(PAUSE_MICROSECONDS);
			paused = true;
		}
		else if (length == 0)
		{
			report();
			syncpool_conn_await(syncpool_session.conn, SYNCPOOL_WAIT_COPY);
		}
		else if ((failure = read_result(load, NULL)) != NULL)
			ereport(ERROR, errcode(ERRCODE_PROTOCOL_VIOLATION),
					errmsg("could not receive data from WAL stream: %s",
						   syncpool_printable(pchomp(PQresultErrorMessage(failure)))));
		else
		{
			reader.unreported_rows -= load->binary; /* the trailer */
			report();
		}
	}
	return reader.used < reader.length;
}

int
syncpool_reader_fill(void *buffer, int least, int most)
{
	int filled = 0;

	if (reader.by_message)
		most = least;
	while (filled < most && have_unread(filled < least))
	{
		int length = Min(reader.length - reader.used, most - filled);

		memcpy((char *) buffer + filled, reader.message + reader.used, length);
		reader.used += length;
		filled += length;
	}
	return filled;
}

char *
syncpool_reader_message(int *length)
{
	if (!have_unread(true))
		return NULL;
	*length = reader.length - reader.used;
	reader.used = reader.length;
	return reader.message + reader.length - *length;
}

void
syncpool_reader_skip(SyncpoolLoad *load)
{
	if (!load->begun)
		(void) read_result(load, SYNCPOOL_COPY_OUT);

	while (!load->finished)
	{
		int length = syncpool_conn_receive(syncpool_session.conn, &reader.message);

		if (length == 0)
			syncpool_conn_await(syncpool_session.conn, SYNCPOOL_WAIT_COPY);
		else if (length < 0)
			(void) read_result(load, NULL);
	}
}
