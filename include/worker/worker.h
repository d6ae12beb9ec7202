/*
 * worker.h
 *	  A pool worker's process, and its tasks other than batches.
 */
#ifndef SYNCPOOL_WORKER_H
#define SYNCPOOL_WORKER_H

extern PGDLLEXPORT void syncpool_worker_main(Datum arg);

/* survey.c */
extern void syncpool_survey_run(void);

#endif /* SYNCPOOL_WORKER_H */
