/*
 * errors.h
 *	  What a worker does about an error.
 */
#ifndef SYNCPOOL_ERRORS_H
#define SYNCPOOL_ERRORS_H

/* Out of slots, senders, origins, connections, memory or lock table space. */
extern bool syncpool_error_is_shortage(const ErrorData *error);

/* Puts the error in the log as if it had ended the process. */
extern void syncpool_error_log(ErrorData *error);

/* Logs and counts it.  Returns true if the subscription is to be disabled for it. */
extern bool syncpool_error_report(ErrorData *error);
extern void syncpool_subscription_disable(void);

/* Makes the worker rest after an error that is no table's fault. */
extern void syncpool_worker_back_off(const ErrorData *error);

/* All of that, for an error outside a batch. */
extern void syncpool_task_failed(ErrorData *error);

#endif /* SYNCPOOL_ERRORS_H */
