/*
 * rules.h
 *	  The rule book: what must hold of two databases for data to move from one to the other.
 *
 * A rule is a row of the table in rules.c and a file in queries/rules, which
 * returns one row for each finding:
 *
 *	problem		worded as an error message
 *	hint		worded as its hint
 *	table		optional: the quoted name of the table that it concerns
 *	is_warning	optional: true if this finding is no error on any occasion
 *
 * queries/rules/variables.psql lists the variables that the rules have.
 */
#ifndef SYNCPOOL_RULES_H
#define SYNCPOOL_RULES_H

#include "common/findings.h"
#include "common/query.h"

typedef enum SyncpoolOccasion
{
	SYNCPOOL_AT_MIGRATE = 1 << 0,	 /* each check and migrate */
	SYNCPOOL_AT_FIRST_RUN = 1 << 1,	 /* one of those, if the receiver has no state yet */
	SYNCPOOL_AT_LATER_RUN = 1 << 2,	 /* one of those, if it has its subscription */
	SYNCPOOL_AT_SCHEMA = 1 << 3,	 /* one of those, unless --no-schema */
	SYNCPOOL_AT_REHEARSAL = 1 << 4,	 /* the receiver has, for a moment, part of the schema */
	SYNCPOOL_AT_SUBSCRIBE = 1 << 5,	 /* the receiver is to subscribe, in either direction */
	SYNCPOOL_AT_TABLES = 1 << 6,	 /* likewise, and it has its tables */
	SYNCPOOL_AT_WAY_BACK = 1 << 7,	 /* likewise, and it has no pool */
	SYNCPOOL_AT_STREAM = 1 << 8,	 /* the receiver should be following the sender */
	SYNCPOOL_AT_SWITCHOVER = 1 << 9, /* the application is to move, in either direction */
	SYNCPOOL_AT_FENCE = 1 << 10,	 /* our role is to stop the application's writes */
	SYNCPOOL_AT_FUNCTION = 1 << 11,	 /* an SQL function asks for the rules of one code */
	SYNCPOOL_AT_REFRESH = 1 << 12,	 /* the receiver's subscription is to get other tables */
} SyncpoolOccasion;

/* What the sync of a subscription that exists may take; see queries/rules/capacity.sql. */
typedef struct SyncpoolDemand
{
	int workers;
	int senders_each;
	int connections_each;
	int apply_workers_each;
	const char *slot;	   /* the subscription's, or NULL */
	const char *own_names; /* a regular expression for the sync's slots and sessions */
} SyncpoolDemand;

/* Data flows from the sender to the receiver. */
typedef struct SyncpoolFlow
{
	SyncpoolDb *sender;
	SyncpoolDb *receiver;
	bool forward;			  /* the sender is the source */
	bool missing;			  /* the receiver's database does not exist, and we are in another */
	const char *dbname;		  /* the receiver's */
	const char *databases;	  /* JSON: the names of all that move together, or NULL */
	int jobs;				  /* the workers asked for, or 0 */
	const char *code;		  /* if not NULL, only the rules with this code apply */
	const char *subscription; /* NULL if it and the publication are variables */
	const SyncpoolDemand *demand; /* NULL for that of "jobs" */
} SyncpoolFlow;

/*
 * Adds the findings of the rules that apply on any of these occasions.  It changes
 * nothing, and takes at most two statements on each server.
 */
extern void syncpool_apply_rules(const SyncpoolFlow *flow, int occasions,
								 SyncpoolFindings *findings);

#endif /* SYNCPOOL_RULES_H */
