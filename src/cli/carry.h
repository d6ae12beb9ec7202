/*
 * carry.h
 *	  Copying what the stream does not bring.
 */
#ifndef SYNCPOOL_CLI_CARRY_H
#define SYNCPOOL_CLI_CARRY_H

#include "tables.h"

/* The commit point flushes these transactions, and is not reached after a crash. */
#define BEGIN_UNFLUSHED "BEGIN; SET LOCAL synchronous_commit = off;"

/* Indexes of what there is one of for each server. */
enum
{
	FROM,
	TO,
	SIDES
};

/* A table, a materialized view or a sequence that both servers have. */
typedef struct Carried
{
	const SyncpoolResult *list[SIDES]; /* carry/relations.sql */
	int row[SIDES];
	char *version[SIDES]; /* of its rows, when they were last read; or NULL */
} Carried;

#define carried_text(carried, side, column) \
	syncpool_get_or_null((carried)->list[side], (carried)->row[side], column)
#define carried_is(carried, side, column) \
	syncpool_get_bool((carried)->list[side], (carried)->row[side], column)
#define carried_kind(carried, side) \
	(syncpool_get((carried)->list[side], (carried)->row[side], "kind")[0])

/* The passes of one move.  The caller sets the first three members, and zeroes the rest. */
typedef struct Carry
{
	Server *from;
	Server *to;
	Tables *tables;

	double seconds_expected; /* for the last pass, if it copies what has kept changing */

	/* As of the previous pass */
	SyncpoolResult *lists[SIDES];
	Carried *relations;		/* in the order of the sender's list */
	struct Object *objects; /* large ones, in the order of their OIDs */
	int nobjects;
} Carry;

/* globals.c */
extern void globals_check(Server *source, Server *target, SyncpoolFindings *findings);
extern void globals_create_database(Server *source, Server *target);
extern bool globals_copy(Server *from, Server *to);

/* carry.c */
extern void carry_over(Carry *carry);
extern void carry_configuration(Server *from, Server *to, const Tables *tables);
extern void carry_replace_rows(Server *from, Server *to, const Table *table);
extern void derived_gather_statistics(Server *target);

/* rows.c */
extern void rows_read_versions(const Carry *carry, Carried **relations, int count);
extern void rows_copy(const Carry *carry, Carried **relations, int count);

/* objects.c */
extern bool carry_large_objects(Carry *carry);

#endif
