/*
 * source.h
 *	  What the publisher says about the tables that we copy.
 *
 * Every function here takes any number of tables in a fixed number of round
 * trips, and none makes the publisher expand a publication.
 */
#ifndef SYNCPOOL_SOURCE_H
#define SYNCPOOL_SOURCE_H

#include "nodes/bitmapset.h"

#include "publisher/connection.h"

typedef struct SyncpoolSource
{
	/* Set by the caller. */
	char *nspname;
	char *relname;

	/* Set by syncpool_sources_locate(). */
	Oid oid; /* invalid if the publisher has no such table */
	char relkind;
	bool lockable; /* may our role name it in LOCK TABLE? */

	/* Set by syncpool_sources_take_sizes() and syncpool_sources_describe(). */
	int64 bytes;   /* on disk, with partitions and TOAST */
	int relations; /* the table and its partitions */

	/* Set by syncpool_sources_describe(). */
	bool changed;		   /* renamed, rewritten or truncated since the snapshot */
	bool published;		   /* one of the publications lists it */
	bool partly_published; /* one that does leaves out inserts, updates or deletes */
	bool row_security;	   /* row-level security applies to our role */
	bool has_policies;	   /* or could come to, which no lock prevents */
	bool columns_conflict; /* the publications' column lists differ */
	bool has_generated;	   /* a generated column is among the columns */
	int natts;			   /* the published columns, in the publisher's order */
	char **attnames;
	Oid *atttypes;
	Oid *attbases;		/* likewise, but a domain's base type, and anyenum for an enum */
	Bitmapset *attkeys; /* positions in attnames of the replica identity */
	char *filter;		/* the row filters joined with OR, or NULL */

	/*
	 * NULL, or why a SELECT from the table or a partition could run the code of
	 * a role with fewer privileges than ours.  Then send only core's COPY.
	 */
	const char *unsafe_to_plan;
} SyncpoolSource;

/* The member "source" of each struct in a list. */
#define syncpool_sources_in(tables, type) syncpool_sources_of(tables, offsetof(type, source))
extern List *syncpool_sources_of(List *tables, size_t offset);

/* Their OIDs, as syncpool_oid_array() gives them. */
extern char *syncpool_sources_oids(List *sources);

/* All take a List of SyncpoolSource pointers.  All but describing keep no locks. */
extern void syncpool_sources_locate(SyncpoolConn *conn, List *sources);

/*
 * Sizes as last analyzed, or measured where nothing is known.  The tables need not be
 * located.  Between the two calls the caller may do anything but use the connection.
 */
extern void syncpool_sources_ask_sizes(SyncpoolConn *conn, List *sources);
extern void syncpool_sources_take_sizes(SyncpoolConn *conn, List *sources);

/*
 * For tables that were located and exist.  publications is a List of String
 * nodes.  Waits for AccessShareLock on the tables unless the caller has it.
 */
extern void syncpool_sources_describe(SyncpoolConn *conn, List *sources, List *publications);

/*
 * For tables that one COPY each will read.  Leaves out the replica identity, and takes
 * the plain ones to be unsafe to plan.
 */
extern void syncpool_sources_describe_small(SyncpoolConn *conn, List *sources, List *publications);

/* The position of a column among the published ones, or -1. */
extern int syncpool_source_column(const SyncpoolSource *source, const char *name);

/* Can it be read by a COPY without a query, which runs none of its owner's code? */
extern bool syncpool_source_is_plain(const SyncpoolSource *source);

/* The table for a FROM clause: quoted, with ONLY unless it is partitioned. */
extern char *syncpool_source_from(const SyncpoolSource *source);

/* Raises an error for a table that is missing, is not published or has two column lists. */
extern void syncpool_source_check(const SyncpoolSource *source);

#endif /* SYNCPOOL_SOURCE_H */
