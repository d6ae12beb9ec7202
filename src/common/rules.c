/*
 * rules.c
 *	  The rule book: what must hold of two databases for data to move from one to the other.
 *
 * The rules know only a sender and a receiver, so the way back is checked by
 * those of the way there.
 */
#ifdef FRONTEND
#include "postgres_fe.h"
#else
#include "postgres.h"
#endif

#include "common/rules.h"
#include "common/version.h"

/* More findings of one rule than this are only counted. */
#define MAX_ALIKE 50

#define MAX_VARIABLES 32

typedef enum Side
{
	SENDER = 0x1,
	RECEIVER = 0x2,
	BOTH = 0x3
} Side;

typedef struct Rule
{
	const char *name; /* of its file in queries/rules */
	const char *code;
	Side side;		   /* where it runs */
	int error_at;	   /* occasions */
	int warning_at;	   /* further ones, on which it only warns */
	const char *facts; /* a query for the other side, whose rows it gets as JSON; or NULL */
} Rule;

#define AT(occasion) SYNCPOOL_AT_##occasion

/* clang-format off */
static const Rule rules[] = {
	/* The servers */
	{"standby", "server", BOTH, AT(MIGRATE)},
	{"name_taken", "name", BOTH, AT(MIGRATE)},
	{"reserved", "name", SENDER, AT(MIGRATE) | AT(SWITCHOVER)},
	{"pool", "pool", RECEIVER, AT(MIGRATE)},
	{"wal_level", "publisher", SENDER, AT(SUBSCRIBE) | AT(FUNCTION)},
	{"capacity", "capacity", BOTH, AT(SUBSCRIBE) | AT(FUNCTION)},
	{"subscription_locks", "capacity", RECEIVER, AT(WAY_BACK) | AT(REFRESH), 0, "facts/table_count"},
	{"synchronous", "setting", SENDER, 0, AT(SUBSCRIBE)},
	{"settings", "setting", RECEIVER, AT(MIGRATE), 0, "facts/settings"},

	/* Our role */
	{"login_role", "privilege", BOTH, AT(MIGRATE), 0, "facts/login_role"},
	{"language", "privilege", BOTH, AT(MIGRATE)},
	{"may_publish", "privilege", SENDER, AT(MIGRATE)},
	{"may_subscribe", "privilege", RECEIVER, AT(WAY_BACK)},
	{"may_fence", "fence", SENDER, AT(FENCE), AT(MIGRATE)},

	/* Roles and logins */
	{"roles", "role", RECEIVER, AT(SCHEMA) | AT(SWITCHOVER), 0, "facts/roles"},
	{"namesakes", "role", RECEIVER, AT(FIRST_RUN), 0, "facts/roles"},
	{"role_settings", "setting", RECEIVER, AT(SCHEMA), 0, "facts/role_settings"},

	/* The databases */
	{"prerequisites", "prerequisite", RECEIVER, AT(SCHEMA), 0, "facts/prerequisites"},
	{"occupied", "not_empty", RECEIVER, AT(FIRST_RUN)},
	{"locale", "setting", RECEIVER, 0, AT(FIRST_RUN), "facts/locale"},
	{"dangling", "filter", SENDER, AT(MIGRATE), 0, "facts/excluded_roles"},
	{"undumped", "undumped", SENDER, AT(MIGRATE) | AT(SWITCHOVER)},
	{"detaching", "partition", SENDER, AT(MIGRATE) | AT(SWITCHOVER)},
	{"field_order", "column", SENDER, AT(SCHEMA)},
	{"left_behind", "left_behind", SENDER, 0, AT(MIGRATE)},
	{"readers", "function", SENDER, AT(SCHEMA), AT(MIGRATE)},
	{"partitions", "partition", RECEIVER, AT(SUBSCRIBE), 0, "facts/partitions"},
	{"counterparts", "column", RECEIVER, AT(TABLES) | AT(REHEARSAL), 0, "facts/columns"},
	{"rows_fit", "column", RECEIVER, AT(WAY_BACK), 0, "facts/rows"},
	{"session_checks", "function", RECEIVER, AT(WAY_BACK)},
	{"worker_settings", "setting", RECEIVER, AT(WAY_BACK) | AT(SWITCHOVER)},
	{"truncate", "truncate", RECEIVER, 0, AT(WAY_BACK)},

	/* The stream */
	{"slot", "slot", SENDER, AT(STREAM) | AT(LATER_RUN)},
	{"publication", "publication", SENDER, AT(STREAM)},
	{"subscription", "publication", RECEIVER, AT(STREAM)},
	{"disabled", "disabled", RECEIVER, AT(STREAM)},
	{"prepared", "prepared", SENDER, AT(SWITCHOVER) | AT(FUNCTION)},
	{"prepared", "prepared", RECEIVER, AT(SWITCHOVER)},
	{"other_streams", "consumer", SENDER, AT(SWITCHOVER)},
};
/* clang-format on */

/* One side's part in a call of syncpool_apply_rules(). */
typedef struct Party
{
	Side side;
	SyncpoolDb *db;
	SyncpoolDb with_variables; /* only for making SQL */
	const char *variables[2 * MAX_VARIABLES + 1];
	SyncpoolResult *facts; /* one row, with a column for each query that the other side needs */
} Party;

static const char *
boolean(bool value)
{
	return value ? "true" : "false";
}

static void
set_up_party(Party *party, Side side, const SyncpoolFlow *flow, int occasions)
{
	SyncpoolDb *db = side == SENDER ? flow->sender : flow->receiver;
	SyncpoolDemand demand = flow->demand ?
								*flow->demand :
								(SyncpoolDemand){.workers = flow->forward ? Max(flow->jobs, 1) : 0,
												 .senders_each = 1};
	const char *own[][2] = {{"is_sender", boolean(side == SENDER)},
							{"workers", psprintf("%d", demand.workers)},
							{"senders_each", psprintf("%d", demand.senders_each)},
							{"connections_each", psprintf("%d", demand.connections_each)},
							{"apply_workers_each", psprintf("%d", demand.apply_workers_each)},
							{"slot", demand.slot},
							{"own_names", demand.own_names},
							{"other", (side == SENDER ? flow->receiver : flow->sender)->label},
							{"forward", boolean(flow->forward)},
							{"with_schema", boolean(occasions & (AT(SCHEMA) | AT(REHEARSAL)))},
							{"missing", boolean(flow->missing && side == RECEIVER)},
							{"dbname", flow->dbname},
							{"databases", flow->databases ? flow->databases : "[]"},
							{"jobs", psprintf("%d", flow->jobs)},
							{"wal_senders_unlimited",
							 boolean(syncpool_version_has(db->version,
														  SYNCPOOL_WAL_SENDERS_UNLIMITED))}};
	size_t count = 2 * lengthof(own);

	*party = (Party){side, db, *db};
	memcpy(party->variables, own, sizeof(own));
	if (flow->subscription)
	{
		party->variables[count++] = "subscription";
		party->variables[count++] = flow->subscription;
		party->variables[count++] = "publication";
		party->variables[count++] = NULL;
	}
	for (const char *const *pair = db->variables; pair && pair[0]; pair += 2)
	{
		Assert(count < 2 * MAX_VARIABLES);
		party->variables[count++] = pair[0];
		party->variables[count++] = pair[1];
	}
	party->with_variables.variables = party->variables;
}

static bool
applies(const Rule *rule, Side side, const SyncpoolFlow *flow, int occasions)
{
	return (rule->side & side) && ((rule->error_at | rule->warning_at) & occasions) &&
		   (!flow->code || strcmp(flow->code, rule->code) == 0);
}

/* Asks this side for all that the other side's rules need to know of it. */
static void
fetch_facts(Party *party, const SyncpoolFlow *flow, int occasions)
{
	StringInfoData sql;

	initStringInfo(&sql);
	for (const Rule *rule = rules; rule < rules + lengthof(rules); rule++)
	{
		if (rule->facts && applies(rule, BOTH & ~party->side, flow, occasions))
			appendStringInfo(&sql, "%s (SELECT coalesce(json_agg(f), '[]') FROM (%s) f) AS \"%s\"",
							 sql.len > 0 ? "," : "SELECT",
							 syncpool_sql(&party->with_variables, rule->facts, NULL), rule->name);
	}
	if (sql.len > 0)
		party->facts = party->db->run(party->db, sql.data);
	pfree(sql.data);
}

static void
add_finding(const SyncpoolResult *found, int row, int occasions, SyncpoolFindings *findings)
{
	uint64 number = syncpool_get_int(found, row, "rule");
	int64 more = syncpool_get_int(found, row, "total") - MAX_ALIKE;
	const char *hint = syncpool_get(found, row, "hint");
	SyncpoolSeverity severity = SYNCPOOL_WARNING;
	const Rule *rule;

	if (number >= lengthof(rules))
		found->db->fail(found->db, psprintf("unexpected reply from the %s", found->db->label));
	rule = &rules[number];
	if ((rule->error_at & occasions) && !syncpool_get_bool(found, row, "is_warning"))
		severity = SYNCPOOL_ERROR;

	syncpool_add_finding(findings, severity, rule->code, syncpool_get(found, row, "problem"), hint)
		->table = syncpool_get_or_null(found, row, "table");
	if (more > 0 && syncpool_get_int(found, row, "position") == MAX_ALIKE)
		syncpool_add_finding(findings, severity, rule->code,
							 psprintf("and %d more like these", (int) more), hint);
}

static void
run_rules(Party *party, const Party *other, const SyncpoolFlow *flow, int occasions,
		  SyncpoolFindings *findings)
{
	const SyncpoolResult *found;
	StringInfoData sql;

	initStringInfo(&sql);
	for (const Rule *rule = rules; rule < rules + lengthof(rules); rule++)
	{
		if (!applies(rule, party->side, flow, occasions))
			continue;

		/* By way of JSON, a rule can leave out the optional columns. */
		appendStringInfo(
			&sql, "%sSELECT %d, to_jsonb(r) FROM (%s) r", sql.len > 0 ? " UNION ALL " : "",
			(int) (rule - rules),
			syncpool_sql(&party->with_variables, psprintf("rules/%s", rule->name), "facts",
						 rule->facts ? syncpool_get(other->facts, 0, rule->name) : "[]", NULL));
	}
	if (sql.len == 0)
		return;

	found = party->db->run(party->db, psprintf("WITH found (rule, finding) AS (%s) %s", sql.data,
											   syncpool_sql(party->db, "findings", "limit",
															CppAsString2(MAX_ALIKE), NULL)));
	for (int row = 0; row < found->count; row++)
		add_finding(found, row, occasions, findings);
	pfree(sql.data);
}

void
syncpool_apply_rules(const SyncpoolFlow *flow, int occasions, SyncpoolFindings *findings)
{
	Party sender;
	Party receiver;

	set_up_party(&sender, SENDER, flow, occasions);
	set_up_party(&receiver, RECEIVER, flow, occasions);
	fetch_facts(&sender, flow, occasions);
	fetch_facts(&receiver, flow, occasions);
	run_rules(&sender, &receiver, flow, occasions, findings);
	run_rules(&receiver, &sender, flow, occasions, findings);
}
