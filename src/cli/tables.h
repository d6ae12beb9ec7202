/*
 * tables.h
 *	  The tables whose rows have to move.
 */
#ifndef SYNCPOOL_CLI_TABLES_H
#define SYNCPOOL_CLI_TABLES_H

#include "cli.h"

/* A table that stores rows. */
typedef struct Table
{
	Oid oid;
	char *name;			  /* quoted */
	char *label;		  /* for messages */
	char *obstacle;		  /* why this server cannot publish it, or NULL */
	char *identity;		  /* the REPLICA IDENTITY that it needs first, or NULL */
	char identity_now;	  /* relreplident */
	char *condition;	  /* an extension's WHERE clause for the user's rows, or "" */
	bool published;		  /* by our publication */
	char *copied_version; /* see carry.c */
} Table;

typedef struct Tables
{
	int count;
	Table *items; /* sorted by name */
} Tables;

extern Tables *tables_list(Server *server);
extern Table *tables_find(const Tables *tables, const char *name);
extern Tables *tables_shared(Server *server, const Tables *others);
extern bool table_refuses_changes(Server *server, const char *table);
extern void tables_check_counterparts(Server *from, Server *to, SyncpoolFindings *findings);

#endif
