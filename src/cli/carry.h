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
	char *version[SIDES]; /* of its rows or its value, when last read; or NULL */
} Carried;

#define carried_text(carried, side, column) \
	syncpool_get_or_null((carried)->list[side], (carried)->row[side], column)
#define carried_is(carried, side, column) \
	syncpool_get_bool((carried)->list[side], (carried)->row[side], column)
#define carried_kind(carried, side) \
	(syncpool_get((carried)->list[side], (carried)->row[side], "kind")[0])

/* Updates some rows of a table from the sender's; see program/inexact.sql. */
typedef struct Patch
{
	const char *condition; /* the WHERE clause of the rows to send, or "" */
	const char *statement;
} Patch;

/* What rows.c reads of a relation. */
typedef enum ReadMode
{
	READ_VERSION, /* a text that differs after any change on that server */
	READ_ROWS,	  /* that, and the rows */
	READ_EXACT,	  /* as the version, a digest of all stored values that both servers give alike */
	READ_PRINTED  /* likewise, with XML as replication sends it */
} ReadMode;

/* The passes of one move.  The caller sets the first three members, and zeroes the rest. */
typedef struct Carry
{
	Server *from;
	Server *to;
	Tables *tables;
	const Patch *patch; /* to apply in place of a copy, or NULL */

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
extern void globals_give_extensions(Server *from, Server *to);
extern void globals_note(Server *from, Server *to);
extern void globals_note_twins(Server *from, Server *to);
extern bool globals_copy(Server *from, Server *to);

/* carry.c */
extern void carry_over(Carry *carry);
extern void carry_sequences(const Carry *carry);
extern bool carry_audit(const Carry *carry);
extern Checksums carry_checksums(const Carry *carry);
extern void carry_configuration(Server *from, Server *to, const Tables *tables);
extern void carry_replace_rows(Server *from, Server *to, const Table *table, const Patch *patch);
extern bool carry_compare_rows(Server *from, Server *to, const Table *table, ReadMode mode);
extern void derived_gather_statistics(Server *target);

/* rows.c */
extern void rows_read_versions(const Carry *carry, Carried **relations, int count, ReadMode mode);
extern void rows_copy(const Carry *carry, Carried **relations, int count);

/* objects.c */
extern bool carry_large_objects(Carry *carry);
extern void objects_read_sender(Carry *carry);
extern uint64 objects_checksum(const Carry *carry);

#endif
