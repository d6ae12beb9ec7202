/*
 * errand.h
 *	  Having a background worker do one thing for a session, which waits.
 */
#ifndef SYNCPOOL_ERRAND_H
#define SYNCPOOL_ERRAND_H

/*
 * Starts a worker at the exported function, in that database.  The worker gets a copy of the
 * request, which is then copied back.  Raises the worker's error.  "what" names it: "repair".
 */
extern void syncpool_errand_run(const char *what, const char *function, Oid dbid, void *request,
								Size size);

/* The body of that function.  Calls work() as a superuser, outside a transaction. */
extern void syncpool_errand_serve(Datum argument, void (*work)(void *request));

#endif /* SYNCPOOL_ERRAND_H */
