/*
 * quote.h
 *	  Putting names and text into the SQL that goes to the publisher.
 */
#ifndef SYNCPOOL_QUOTE_H
#define SYNCPOOL_QUOTE_H

#include "nodes/pg_list.h"

/* Always in double quotes: the publisher may have key words that we lack. */
extern char *syncpool_quote_name(const char *name);
extern char *syncpool_quote_qualified(const char *nspname, const char *relname);

/* Arrays as the values of query variables: from a List of OIDs, and of String nodes. */
extern char *syncpool_oid_array(List *oids);
extern char *syncpool_text_array(List *strings);

/* The latter as a constant of type text[]. */
extern char *syncpool_quote_array(List *strings);

#endif /* SYNCPOOL_QUOTE_H */
