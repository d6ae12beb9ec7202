/*
 * reply.h
 *	  The shape that a reply from the publisher must have, and reading it.
 *
 * Whoever asks for a result says what it must look like, and gets it only if
 * it does, or if it is a failure.  A shape is the number of rows:
 *
 *	1  exactly one		?  at most one		*  any number
 *
 * followed by a letter for each column, in upper case if it may be null:
 *
 *	b  boolean			i  integer of up to 64 bits, OID or xid
 *	l  pg_lsn			n  whole number of any size
 *	t  text				c  "char", which may be empty
 *
 * Spaces are ignored.  So "? b L" is no row or one, with a boolean and an LSN
 * or null.  The shape NULL is for a result of which the caller reads no value,
 * and allows anything but the start of a COPY.
 *
 * A shape says nothing of ranges: check a number before indexing with it.
 */
#ifndef SYNCPOOL_REPLY_H
#define SYNCPOOL_REPLY_H

#include "libpq-fe.h"

#include "access/xlogdefs.h"

/* The shapes of the replies that start COPY TO STDOUT and a stream. */
#define SYNCPOOL_COPY_OUT "<"
#define SYNCPOOL_COPY_BOTH "="

/* For connection.c: how the result departs from the shape, or NULL. */
extern const char *syncpool_result_mismatch(const PGresult *result, const char *shape);

/* For connection.c: adds a single row to *result, which is NULL at first. */
extern bool syncpool_result_append(PGresult **result, const PGresult *row);

/* A message from the publisher or libpq, of bounded length and validly encoded. */
extern char *syncpool_printable(const char *message);

extern bool syncpool_result_failed(const PGresult *result);
extern int syncpool_result_sqlstate(const PGresult *result);

/* The primary message of a failed result; never NULL. */
extern char *syncpool_result_message(const PGresult *result);

/* Raises a failed result as "<doing>: <the publisher's message>". */
extern void syncpool_result_raise(const PGresult *result, const char *doing)
	__attribute__((noreturn));

/* A null reads as zero or false.  Read text with PQgetvalue(). */
extern bool syncpool_result_bool(const PGresult *result, int row, int column);
extern int64 syncpool_result_int(const PGresult *result, int row, int column);
extern XLogRecPtr syncpool_result_lsn(const PGresult *result, int row, int column);

#endif /* SYNCPOOL_REPLY_H */
