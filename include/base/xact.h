/*
 * xact.h
 *	  Transactions and error recovery for background processes.
 */
#ifndef SYNCPOOL_XACT_H
#define SYNCPOOL_XACT_H

/* With an active snapshot.  Commit returns to the memory context of begin. */
extern void syncpool_xact_begin(void);
extern void syncpool_xact_commit(void);
extern void syncpool_xact_abort(void);

/*
 * These call the function and return its error, or NULL.  The first is for
 * callers outside a transaction, and rolls back any that the function left
 * open.  The others call it in a subtransaction, which the last rolls back
 * even after success.
 */
extern ErrorData *syncpool_attempt(void (*function)(void *), void *arg);
extern ErrorData *syncpool_attempt_nested(void (*function)(void *), void *arg);
extern ErrorData *syncpool_attempt_undone(void (*function)(void *), void *arg);

#endif /* SYNCPOOL_XACT_H */
