/*
 * status.c
 *	  The command "status".  It takes no lock, so it can run beside the others.
 */
#include "postgres_fe.h"

#include "migrate.h"
#include "replication.h"

/* The columns of stream_status(); from LAG on they are numbers. */
static const char *const stream_keys[] = {"health",		  "last_error",
										  "lag_bytes",	  "retained_wal_bytes",
										  "tables_ready", "tables_total"};

enum
{
	HEALTH,
	LAST_ERROR,
	LAG,
	RETAINED,
	TABLES_READY,
	TABLES_TOTAL
};

typedef struct Status
{
	Server *from; /* whose turn it is */
	Server *to;
	bool forward;
	const char *phase;
	char *stream[lengthof(stream_keys)];
	char *progress;
	SyncpoolFindings findings;
} Status;

static void
take_columns(Status *status, int first, PGresult *result)
{
	for (int i = 0; PQntuples(result) > 0 && i < PQnfields(result); i++)
		status->stream[first + i] = field(result, 0, i);
	PQclear(result);
}

static void
read_stream(Status *status)
{
	Server *from = status->from;
	Server *to = status->to;

	if (!subscription_exists(to) || !slot_exists(from))
		return;
	take_columns(status, TABLES_READY,
				 query(to, "SELECT count(*) FILTER (WHERE srsubstate = 'r'), count(*) FROM %s",
					   subscription_tables(to)));
	if (status->forward)
		take_columns(status, HEALTH,
					 query(to,
						   "SELECT health, last_error, lag_bytes, retained_wal_bytes"
						   " FROM syncpool.get_status(%s)",
						   literal(to->subscription)));
	else
		take_columns(status, HEALTH,
					 query(from,
						   "SELECT CASE WHEN active THEN 'streaming' ELSE '%s' END, NULL,"
						   " greatest(pg_current_wal_lsn() - confirmed_flush_lsn, 0),"
						   " pg_current_wal_lsn() - restart_lsn"
						   " FROM pg_replication_slots WHERE slot_name = %s",
						   subscription_enabled(to) ? "failing" : "disabled",
						   literal(from->publication)));
}

static void
read_status(Status *status)
{
	Server *from = status->from;
	Server *to = status->to;

	read_stream(status);
	if (from->state.fenced)
	{
		status->phase = "writes stopped";
		add_finding(&status->findings, true,
					"If no command is running, run the interrupted one again.",
					"neither server takes writes");
		return;
	}

	if (!status->forward)
		status->phase = "switched over";
	else if (from->state.turn > 1)
		status->phase = "rolled back";
	else
		status->phase = to->state.phase != PHASE_COPYING ? "migrated" : "migrating";
	if (status->forward && to->state.phase == PHASE_COPYING && status->stream[TABLES_TOTAL])
		status->progress = progress_line(to, false);

	readiness_check(from, to, status->forward, tables_list(from), &status->findings);
	if (status->findings.errors == 0 && status->stream[HEALTH] &&
		strcmp(status->stream[HEALTH], "streaming") != 0)
		add_finding(&status->findings, true, psprintf("The log of the %s says why.", to->db.label),
					"replication is %s", status->stream[HEALTH]);
}

static void
append_member(StringInfo out, const char *key, const char *text)
{
	appendStringInfo(out, "\"%s\": ", key);
	syncpool_append_json(out, text);
	appendStringInfoString(out, ", ");
}

static void
print_json(const Status *status, const Server *source)
{
	StringInfoData out;

	initStringInfo(&out);
	appendStringInfoChar(&out, '{');
	append_member(&out, "name", source->publication);
	append_member(&out, "database", source->dbname);
	append_member(&out, "phase", status->phase);
	append_member(&out, "writable", status->from->state.fenced ? NULL : status->from->db.label);
	for (size_t i = 0; i < lengthof(stream_keys); i++)
	{
		if (i >= LAG && status->stream[i])
			appendStringInfo(&out, "\"%s\": %s, ", stream_keys[i], status->stream[i]);
		else
			append_member(&out, stream_keys[i], status->stream[i]);
	}
	appendStringInfo(&out, "\"ready\": %s, \"findings\": [",
					 status->findings.errors == 0 ? "true" : "false");
	for (int i = 0; i < status->findings.count; i++)
	{
		const SyncpoolFinding *finding = &status->findings.items[i];

		appendStringInfoString(&out, i > 0 ? ", {" : "{");
		append_member(&out, "severity", finding->severity == SYNCPOOL_ERROR ? "error" : "warning");
		append_member(&out, "problem", finding->problem);
		appendStringInfoString(&out, "\"hint\": ");
		syncpool_append_json(&out, finding->hint);
		appendStringInfoChar(&out, '}');
	}
	printf("%s]}\n", out.data);
}

static void
print_text(const Status *status, const Server *source)
{
	char *const *stream = status->stream;

	printf("Migration:    %s, of database \"%s\"\n", source->publication, source->dbname);
	printf("Phase:        %s\n", status->phase);
	printf("Writes go to: %s\n", status->from->state.fenced ? "neither" : status->from->db.label);
	printf("Replication:  %s\n", stream[HEALTH] ? stream[HEALTH] : "none");
	if (status->progress)
		printf("Progress:     %s\n", status->progress);
	else if (stream[TABLES_TOTAL])
		printf("Tables:       %s of %s ready\n", stream[TABLES_READY], stream[TABLES_TOTAL]);
	if (stream[LAG] && stream[RETAINED])
		printf("Lag:          %s bytes; the %s keeps %s bytes of WAL\n", stream[LAG],
			   status->from->db.label, stream[RETAINED]);
	if (stream[LAST_ERROR])
		printf("Last error:   %s\n", stream[LAST_ERROR]);
	printf("%-13s would be %s\n", status->forward ? "Switchover:" : "Rollback:",
		   status->findings.errors == 0 ? "accepted" : "refused");
	for (int i = 0; i < status->findings.count; i++)
	{
		const SyncpoolFinding *finding = &status->findings.items[i];

		printf("  %s: %s\n    %s\n", finding->severity == SYNCPOOL_ERROR ? "error" : "warning",
			   finding->problem, finding->hint);
	}
}

void
command_status(Server *source, Server *target)
{
	Status status = {0};

	state_open(source, target, false);
	state_require(source, target);
	status.forward = has_the_turn(source, target);
	status.from = status.forward ? source : target;
	status.to = status.forward ? target : source;

	read_status(&status);
	if (options.json)
		print_json(&status, source);
	else
		print_text(&status, source);
}

void
command_verify(Server *source, Server *target)
{
	command_status(source, target);
}
