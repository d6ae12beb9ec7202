/*
 * state.h
 *	  What each server remembers of the migration.
 */
#ifndef SYNCPOOL_CLI_STATE_H
#define SYNCPOOL_CLI_STATE_H

typedef struct Server Server;

/* What one server is to the migration.  phase.c has the transitions. */
typedef enum Phase
{
	PHASE_NONE,		 /* it has no state */
	PHASE_RECORDED,	 /* the source, before the target has had a state */
	PHASE_SUPPLYING, /* the source, until migrate has run to its end */
	PHASE_COPYING,	 /* the target, for as long */
	PHASE_SERVING,	 /* it takes the writes */
	PHASE_STOPPED,	 /* it did, and a switchover or rollback has fenced it */
	PHASE_STANDBY,	 /* the other server takes the writes */
	PHASE_KEPT,		 /* finish has begun, and this one stays in use */
	PHASE_RETIRED	 /* finish has begun, and the other one does */
} Phase;

/* The text of a JSON value, which queries take apart; NULL for none. */
typedef char *Json;

/* Of our advisory locks: 0 is that of a command, and 1 is in follow/replay.sql. */
#define LOCK_CLASS 0x73796e63 /* "sync" */

/* Of all that has no guard. */
typedef struct Checksums
{
	char *last_crash; /* recovery advances sequences */
	char *sequences;
	char *views;   /* materialized ones */
	char *objects; /* large ones */
} Checksums;

typedef struct State
{
	Phase phase;
	char *id;		/* the same on both servers */
	char *database; /* the OID of its own, since a dump takes the state along */
	int turn;		/* the server with the higher number takes the writes */

	bool fenced;
	bool guarded;		  /* the fence has the triggers of guard.c */
	int open_limit;		  /* while fenced: the connection limit to go back to */
	char *open_read_only; /* likewise default_transaction_read_only, or NULL */
	char *stopped_by;	  /* identifies the run that made it PHASE_STOPPED */
	char *leader;		  /* if that run moves several databases, the first to commit */
	char *proven;		  /* at its commit point: the other server's version of the definitions */
	char *stop_xid;	   /* likewise, a transaction of the other's just after writes were stopped */
	Checksums carried; /* likewise, of what the other had */

	Json scope;		 /* see parts/exclusions.sql */
	Json identities; /* replica identities to put back: [{"relid", "was"}] */
	char *members;	 /* the tables that our subscription here has copies of; see members.c */
	Json made_roles; /* the roles that we have created or adopted here */
	char *verified;	 /* keys of the tables that were found equal; see contents.c */
	int timeline;	 /* timeline_of() at that time */
	Json counters;	 /* the stray writes here that are accounted for; see guard.c */
	char *objects;	 /* likewise, the version of the large objects */
	char *late;		 /* what audit() has found: lines of KIND:OBJECT */
	bool following;	 /* the other server's schema changes are replayed here */

	/* Target only */
	char *accepted;		   /* see accept.c */
	bool own_extension;	   /* finish drops pg_syncpool */
	bool own_schema;	   /* the last migrate had --no-schema */
	bool no_follow_schema; /* some migrate had that option */
	bool schema_copied;
	char *schema_pending; /* keys of the dump's entries that are yet to be restored */

	/* Left by release 1.1, until state_open() takes the lock. */
	char *old_constraints;
	char *old_workers;
} State;

#define has_state(server) ((server)->state.phase != PHASE_NONE)
#define phase_is_finishing(server) ((server)->state.phase >= PHASE_KEPT)

/* Whether it is this server that takes the writes, or would but for a fence. */
#define has_the_turn(server, other) \
	(has_state(server) && (!has_state(other) || (server)->state.turn > (other)->state.turn))

/* state.c */
extern const char *phase_name(Phase phase);
extern void state_load(Server *server);
extern void state_note_late(Server *closed, const char *kind, const char *object);
extern bool is_listed(const char *late, const char *kind, const char *object);
extern bool state_try_lock(Server *server);
extern void state_lock(Server *server);
extern char *state_sql(const Server *server);
extern void state_save(Server *server);

/* open.c */
extern void state_open(Server *source, Server *target, bool lock);
extern void state_require(const Server *source, const Server *target);

/* phase.c */
extern char *phase_sql(Server *server, Phase phase);
extern void phase_enter(Server *server, Phase phase);
extern void phase_begin_migration(Server *source, Server *target);
extern bool phase_must_go_on(Server *server, Server *other);
extern void phase_require_arrival(const Server *server, const Server *other);
extern bool phase_recover(Server *server);

#endif
