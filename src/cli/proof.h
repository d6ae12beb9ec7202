/*
 * proof.h
 *	  Proving that the server in use ("from") and the other ("to") are equal.
 */
#ifndef SYNCPOOL_CLI_PROOF_H
#define SYNCPOOL_CLI_PROOF_H

#include "carry.h"

typedef struct Inexact Inexact;

/* For audit(): the differences that count, which go into the state of the closed server. */
typedef struct Scrutiny
{
	bool schema;			/* any of the database's objects */
	bool roles;				/* any of the database itself and the roles */
	const char *remembered; /* and these, as in State.late */
} Scrutiny;

/* One direction of one migration. */
typedef struct Pair
{
	Server *from;
	Server *to;
	Server *target;			  /* one of those; it remembers what is accepted */
	Inexact *inexact;		  /* in a move; see inexact.c */
	bool unprepared;		  /* a move has yet to copy the roles and settings */
	const Scrutiny *scrutiny; /* if "from" is the closed one */
} Pair;

static inline Pair
pair_in_use(Server *source, Server *target)
{
	return has_the_turn(target, source) ? (Pair){target, source, target} :
										  (Pair){source, target, target};
}

/* accept.c */
extern void accept_remember(Server *target);
extern void accept_always(Server *target, const char *token);
extern bool is_accepted(const Server *target, const char *kind, const char *object);
extern char *accept_option(const char *kind, const char *object);

/* Each differs after any change to the definitions on that server. */
typedef struct Versions
{
	const char *from;
	const char *to;
	const char *fences; /* what that of "from" replaces; and that of "to" has stood throughout */
} Versions;

/* definitions.c */
extern void definitions_compare(const Pair *pair, SyncpoolFindings *findings);
extern void definitions_accept_first(Server *source, Server *target);
extern void definitions_ask_version(Server *server, bool sends);
extern char *definitions_collect_version(Server *server);
extern Versions definitions_versions(const Pair *pair);

/* audit.c */
extern void audit_require(const Pair *pair);
extern SyncpoolResult *audit(const Pair *pair, const Carry *carry, const char *version,
							 SyncpoolFindings *findings);

/* carry.c */
extern bool carry_audit_later(const Pair *pair);

/* contents.c */
extern void contents_compare(const Pair *pair, const Tables *tables, VerifyLevel level,
							 SyncpoolFindings *findings);

/* history.c */
extern int timeline_of(const Pair *pair);
extern bool history_has_forked(const Pair *pair);
extern bool history_was_in_use(Server *server);
extern bool history_check_objects(const Pair *pair, SyncpoolFindings *findings);
extern SyncpoolResult *history_check(const Pair *pair, bool comparing, SyncpoolFindings *findings);

typedef enum Verdict
{
	VERDICT_UNKNOWN,
	VERDICT_EQUAL,
	VERDICT_DIFFERENT
} Verdict;

/* A table that is to be compared. */
typedef struct Comparison
{
	const Table *table;
	char *columns; /* those that both servers store, quoted */
	bool is_plain; /* on "to", it is neither partitioned nor missing */
	bool by_query; /* COPY would not show all that it stores */
	bool has_xml;  /* whose declarations count */
	char *key;	   /* of its signatures */
	Verdict verdict;
	const char *detail;
	double seconds; /* spent at cuts */
} Comparison;

/* cut.c */
extern void comparison_report(const Pair *pair, const Comparison *table,
							  SyncpoolFindings *findings);
extern void cut_compare(const Pair *pair, Comparison **tables, int count);
extern bool cut_repair(const Pair *pair, Comparison *table, const Patch *patch);

/* inexact.c */
extern void inexact_begin(Pair *pair, const Tables *tables, SyncpoolFindings *findings);
extern const char *inexact_signature(const Pair *pair, const Table *table);
extern const char *inexact_statement(const Pair *pair, const Table *table);
extern double inexact_pass(const Pair *pair, bool is_last, SyncpoolFindings *findings);

#endif
