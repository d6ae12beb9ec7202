/*
 * reader.h
 *	  Reading the data of one COPY from the publisher.  One is read at a time.
 */
#ifndef SYNCPOOL_READER_H
#define SYNCPOOL_READER_H

#include "load/load.h"

/*
 * Reads the start of the COPY that is next on the connection.  If the rows are
 * to be taken by message, syncpool_reader_fill() gives no more than it must.
 */
extern void syncpool_reader_begin(SyncpoolLoad *load, bool by_message);

/* A data source for BeginCopyFrom().  It ends only once the publisher has said it is whole. */
extern int syncpool_reader_fill(void *buffer, int least, int most);

/*
 * What is unread of the present message, or else the next; NULL after the last.
 * It is writable, has a spare byte at its end, and lasts until the next call.
 */
extern char *syncpool_reader_message(int *length);

/* Reads whatever a failed load has left of its COPY. */
extern void syncpool_reader_skip(SyncpoolLoad *load);

extern void syncpool_copy_refused(const SyncpoolSource *source, const PGresult *result)
	__attribute__((noreturn));

#endif /* SYNCPOOL_READER_H */
