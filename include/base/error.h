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

/* Its message, without anything that may be a value of a row. */
extern char *syncpool_error_summarize(const ErrorData *error);

/*
 * The message, then lines with the detail, the hint and the given context (or
 * NULL).  An error that the empty search_path may have caused says so.  The text
 * also has a version without values of rows, and is not to be shown as it is.
 */
extern char *syncpool_error_describe(const ErrorData *error, const char *context);

/* One version of such a text.  Any other text is returned whole. */
extern char *syncpool_error_version(const char *description, bool with_values);

#endif /* SYNCPOOL_ERROR_H */
