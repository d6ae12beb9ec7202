/*
 * carry.h
 *	  Copying what the stream does not bring.
 */
#ifndef SYNCPOOL_CLI_CARRY_H
#define SYNCPOOL_CLI_CARRY_H

#include "tables.h"

/* What carry.c has copied in earlier passes. */
typedef struct Carry
{
	Server *from;
	Server *to;
	Tables *tables;
	PGresult *sequences;
	char **sequence_values;
	PGresult *objects;
	double seconds_expected; /* for the next pass */
} Carry;

/* globals.c */
extern void globals_check(Server *source, Server *target, SyncpoolFindings *findings);
extern void globals_create_database(Server *source, Server *target);
extern void globals_copy_roles(Server *source, Server *target);
extern void globals_copy(Server *from, Server *to);

/* carry.c, objects.c */
extern void carry_over(Carry *carry);
extern void carry_replace_rows(Server *from, Server *to, const Table *table);
extern void carry_large_objects(Carry *carry);

/* derived.c */
extern void derived_refresh_views(Server *from, Server *to);
extern void derived_gather_statistics(Server *target);

#endif
