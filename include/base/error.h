/*
 * error.h
 *	  Errors as the views show them.
 */
#ifndef SYNCPOOL_ERROR_H
#define SYNCPOOL_ERROR_H

#define SYNCPOOL_SEARCH_PATH_HINT \
	"Logical replication runs functions with an empty search_path. Qualify the names in the " \
	"function, or run ALTER FUNCTION ... SET search_path on the subscriber."

/* Did a statement in a function fail to find an object by its name? */
extern bool syncpool_error_is_unresolved_name(const ErrorData *error);

/*
 * The message, then lines with the detail, the hint and the given context (or
 * NULL).  An error that the empty search_path may have caused says so.
 */
extern char *syncpool_error_describe(const ErrorData *error, const char *context);

#endif /* SYNCPOOL_ERROR_H */
