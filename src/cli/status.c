/*
 * status.c
 *	  The command "status".  It takes no lock, so it can run beside the others.
 *
 * A role that is only a member of pg_monitor cannot get into the fenced database.
 * It gets what the open one and the slot can tell, and of the target what the
 * extension reports; see src/monitor/report.c.
 */
#include "postgres_fe.h"

#include "fence.h"
#include "migrate.h"
#include "proof.h"
#include "replication.h"

typedef struct Status
{
	Pair pair;
	const char *phase;
	SyncpoolResult *stream;	 /* see program/stream.sql; NULL without replication */
	SyncpoolResult *tables;	 /* see program/subscribed_tables.sql; or NULL */
	SyncpoolResult *written; /* NULL if unknown */
	const char *health;
	char *progress;
	SyncpoolFindings findings;
} Status;

static const char *
value_of(const SyncpoolResult *result, const char *column)
{
	return result && result->count > 0 ? syncpool_get_or_null(result, 0, column) : NULL;
}

/* For a target that keeps our role out. */
static void
read_report(Status *status, const char *subid)
{
	Server *to = status->pair.to;
	PGresult *result = attempt(to, "SELECT set_config('syncpool.report', %s, true)",
							   literal(subid));
	SyncpoolResult *report;
	SyncpoolResult *errors;
	char *json;

	if (failed(result))
	{
		add_finding(&status->findings, false, "Connect as the role that runs the migration.",
					"the target gives no report: %s", error_text(to, result));
		return;
	}
	json = literal(PQgetvalue(result, 0, 0));
	if ((report = fetch(to, "program/report", "report", PQgetvalue(result, 0, 0)))->count == 0)
		return;
	status->stream = status->tables = report;
	if (status->pair.from->state.phase != PHASE_SERVING)
		status->progress = syncpool_get_or_null(report, 0, "line");
	status->written =
		select_rows(to, "SELECT * FROM json_to_recordset(%s::json -> 'written') r (label text)",
					json);
	for (int row = 0; row < status->written->count; row++)
		add_finding(&status->findings, false, "Run \"pg_syncpool verify\".",
					"\"%s\" has been written to on the target, which is closed",
					syncpool_get(status->written, row, "label"));
	errors = select_rows(to,
						 "SELECT * FROM json_to_recordset(%s::json -> 'errors') r (problem text)",
						 json);
	for (int row = 0; row < errors->count; row++)
		add_finding(&status->findings, true, "Remove the cause.", "%s",
					syncpool_get(errors, row, "problem"));
}

static void
read_stream(Status *status)
{
	Server *from = status->pair.from;
	Server *to = status->pair.to;
	SyncpoolResult *subscription = fetch(to, "program/subscription", "dbname", to->dbname);

	if (subscription->count == 0)
		return;
	status->stream = fetch(from, "program/stream");
	if (status->stream->count == 0)
		return;

	if (!to->locked_out)
	{
		status->tables = fetch(to, "program/subscribed_tables");
		if (to == status->pair.target)
			status->stream = fetch(to, "program/stream_of_pool");
	}
	else if (to == status->pair.target)
		read_report(status, syncpool_get(subscription, 0, "oid"));
	else if (!from->locked_out)
		status->tables = fetch(from, "program/published_tables");
	status->health = syncpool_get_bool(subscription, 0, "enabled") ?
						 value_of(status->stream, "health") :
						 "disabled";
}

static const char *
phase_of(const Pair *pair)
{
	if (pair->from->state.fenced || pair->from->locked_out)
		return "writes stopped";
	if (pair->from == pair->target)
		return "switched over";
	if (pair->to->state.phase == PHASE_COPYING ||
		(pair->to->locked_out && pair->from->state.phase != PHASE_SERVING))
		return "migrating";
	return pair->from->state.turn > 1 ? "rolled back" : "migrated";
}

static bool
takes_writes(const Server *server)
{
	return !server->state.fenced && !server->locked_out;
}

/* Adds what would make the next switchover or rollback refuse, short of comparing rows. */
static void
judge(Status *status)
{
	const Pair *pair = &status->pair;
	SyncpoolFindings *findings = &status->findings;

	if (!takes_writes(pair->from))
		add_finding(findings, true, "If no command is running, run the interrupted one again.",
					"neither server takes writes");
	else if (pair->to->locked_out)
		add_finding(findings, true, "Connect as the role that runs the migration to learn that.",
					"whether the application can move is not known, as this role cannot get into "
					"the %s",
					pair->to->db.label);
	if (findings->errors > 0)
		return;

	readiness_check(pair->from, pair->to, pair->to == pair->target, tables_list(pair->from),
					findings);
	if (status->health && pair->to->state.phase != PHASE_COPYING)
		definitions_compare(pair, findings);
	status->written = history_check(pair, false, findings);

	/* Tables that are syncing have been reported, unless they have since become ready. */
	if (findings->errors == 0 && status->health && strcmp(status->health, "streaming") != 0 &&
		strcmp(status->health, "syncing") != 0)
		add_finding(findings, true, psprintf("The log of the %s says why.", pair->to->db.label),
					"replication is %s", status->health);
}

static void
append_text(StringInfo out, const char *key, const char *text)
{
	appendStringInfo(out, "\"%s\": ", key);
	syncpool_append_json(out, text);
	appendStringInfoString(out, ", ");
}

static void
append_number(StringInfo out, const SyncpoolResult *result, const char *column)
{
	const char *value = value_of(result, column);

	appendStringInfo(out, "\"%s\": %s, ", column, value ? value : "null");
}

static bool
is_following(const Pair *pair)
{
	return pair->to->locked_out ?
			   holds(pair->from, "SELECT true FROM pg_event_trigger WHERE evtname ~ '^syncpool_'") :
			   pair->to->state.following;
}

static void
print_json(const Status *status, const Server *source)
{
	const Pair *pair = &status->pair;
	StringInfoData out;

	initStringInfo(&out);
	appendStringInfoChar(&out, '{');
	append_text(&out, "name", source->publication);
	append_text(&out, "database", source->dbname);
	append_text(&out, "phase", status->phase);
	append_text(&out, "writable", takes_writes(pair->from) ? pair->from->db.label : NULL);
	append_text(&out, "health", status->health);
	append_text(&out, "last_error", value_of(status->stream, "last_error"));
	append_number(&out, status->stream, "lag_bytes");
	append_number(&out, status->stream, "lag_seconds");
	append_number(&out, status->stream, "retained_wal_bytes");
	append_number(&out, status->stream, "missed_rows");
	append_number(&out, status->tables, "tables_ready");
	append_number(&out, status->tables, "tables_total");
	appendStringInfo(&out, "\"following_schema\": %s, \"written_after_fence\": %s",
					 is_following(pair) ? "true" : "false", status->written ? "[" : "null");
	for (int row = 0; status->written && row < status->written->count; row++)
	{
		appendStringInfoString(&out, row > 0 ? ", " : "");
		syncpool_append_json(&out, syncpool_get(status->written, row, "label"));
	}
	appendStringInfo(&out, "%s, \"ready\": %s, \"findings\": [", status->written ? "]" : "",
					 status->findings.errors == 0 ? "true" : "false");
	for (int i = 0; i < status->findings.count; i++)
	{
		const SyncpoolFinding *finding = &status->findings.items[i];

		appendStringInfoString(&out, i > 0 ? ", {" : "{");
		append_text(&out, "severity", finding->severity == SYNCPOOL_ERROR ? "error" : "warning");
		append_text(&out, "problem", finding->problem);
		appendStringInfoString(&out, "\"hint\": ");
		syncpool_append_json(&out, finding->hint);
		appendStringInfoChar(&out, '}');
	}
	printf("%s]}\n", out.data);
}

static void
print_text(const Status *status, const Server *source)
{
	const Pair *pair = &status->pair;
	const char *lag = value_of(status->stream, "lag_bytes");
	const char *seconds = value_of(status->stream, "lag_seconds");
	const char *retained = value_of(status->stream, "retained_wal_bytes");
	const char *missed = value_of(status->stream, "missed_rows");

	printf("Migration:    %s, of database \"%s\"\n", source->publication, source->dbname);
	printf("Phase:        %s\n", status->phase);
	printf("Writes go to: %s\n", takes_writes(pair->from) ? pair->from->db.label : "neither");
	printf("Replication:  %s%s\n", status->health ? status->health : "none",
		   status->health && is_following(pair) ? ", with schema changes" : "");
	if (status->progress)
		printf("Progress:     %s\n", status->progress);
	else if (status->tables)
		printf("Tables:       %s of %s ready\n", value_of(status->tables, "tables_ready"),
			   value_of(status->tables, "tables_total"));
	if (lag && retained)
		printf("Lag:          %s%s bytes; the %s keeps %s bytes of WAL\n",
			   seconds ? psprintf("%s s, ", seconds) : "", lag, pair->from->db.label, retained);
	if (missed && strcmp(missed, "0") != 0)
		printf("Missed rows:  %s updates or deletes have found no row\n", missed);
	if (value_of(status->stream, "last_error"))
		printf("Last error:   %s\n", value_of(status->stream, "last_error"));
	printf("%-13s %s\n", pair->to == pair->target ? "Switchover:" : "Rollback:",
		   pair->to->locked_out		   ? "not checked" :
		   status->findings.errors > 0 ? "would be refused" :
										 "would be accepted, if the rows are found equal");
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
	Server *to;

	state_open(source, target, false);
	if (!source->locked_out || !target->locked_out)
		state_require(source->locked_out ? target : source, target->locked_out ? source : target);
	status.pair = pair_in_use(source, target);
	status.pair.unprepared = true;
	status.phase = phase_of(&status.pair);
	to = status.pair.to;

	read_stream(&status);
	if (to->state.phase == PHASE_COPYING && status.tables)
		status.progress = progress_line(to, false);
	judge(&status);
	if (options.json)
		print_json(&status, source);
	else
		print_text(&status, source);
}
