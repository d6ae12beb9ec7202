/*
 * wal_writer.h
 *	  Having the WAL writer keep up with a bulk load.
 */
#ifndef SYNCPOOL_WAL_WRITER_H
#define SYNCPOOL_WAL_WRITER_H

/* Wakes it if this process has inserted much WAL since it last did.  Safe in a signal handler. */
extern void syncpool_wal_writer_prompt(void);

/*
 * Starts or stops doing that on a timer, for server code that offers no callback.  The
 * timer sets our own latch too, so a wait for a lock would be logged over and over.
 */
extern void syncpool_wal_writer_keep_prompting(bool on);

#endif /* SYNCPOOL_WAL_WRITER_H */
