/*
 * dump.h
 *	  pg_dump's script for the source's schema, and which parts of it to restore.
 */
#ifndef SYNCPOOL_CLI_DUMP_H
#define SYNCPOOL_CLI_DUMP_H

#include "migrate.h"

#define KEY_LENGTH 16

/* An entry of the dump's table of contents. */
typedef struct Entry
{
	Oid catalog; /* 0 for a property of other entries: privileges, a comment, an attachment */
	Oid oid;
	const char *description;
	char key[KEY_LENGTH + 1];	 /* the same in every dump */
	struct Entry **dependencies; /* ends with NULL */

	const char *sql;
	const char *settings[2]; /* the statements that choose its tablespace and access method */

	/* Set by schema_plan() */
	bool left_out;	  /* it is ours, or outside the scope */
	bool unvalidated; /* a NOT VALID constraint */
	bool suspect;	  /* a table whose rows are worth a trial, though it is plain */
	bool wanted;
	bool late; /* it must wait for the sync */

	/* For schema_restore(): the last stretch that creates or locks it, from 1, and who does */
	int stretch;
	int session;

	/* For rehearsal.c */
	int locks; /* that it and its indexes take */
	bool doubtful;
	bool chosen;
	bool rejected; /* by the target, itself or what it depends on */
} Entry;

/* An entry comes after those that it depends on. */
struct Dump
{
	const char *header; /* the statements that set up the session */
	int count;
	Entry *entries;
	SyncpoolResult *described; /* by the source, once schema_plan() has asked */
};

/* The entries that the target lacks, in the order in which to restore them. */
struct Plan
{
	Dump *dump;
	bool adding; /* an earlier run has restored a whole dump */
	int count;
	Entry **entries;
};

static inline bool
is_kind(const Entry *entry, const char *kind)
{
	return strncmp(entry->description, kind, strlen(kind)) == 0;
}

/* Is the flag at this offset set in one of the entries that this one depends on? */
extern bool entry_depends_on(const Entry *entry, size_t flag);
#define depends_on(entry, flag) entry_depends_on(entry, offsetof(Entry, flag))

extern void entry_visit_names(const Entry *entry, void (*visit)(void *, const char *), void *arg);

/* proxy.c */
#define PROXY_SCOUT_PORT 1
#define PROXY_PORT 2

extern pid_t proxy_start(Server *source, Server *target, const char *instead_of_locks, bool quiet,
						 const char **host);

/* schema.c */
extern void schema_find_rejected(const Dump *dump, Server *target, Entry **entries, int count,
								 SyncpoolFindings *findings);
extern void schema_roll_back(Server *target);

#endif
