/*
 * follow.h
 *	  What the extension does for a migration whose other server lacks it.
 */
#ifndef SYNCPOOL_FOLLOW_H
#define SYNCPOOL_FOLLOW_H

#include "nodes/pg_list.h"
#include "utils/jsonb.h"

/* replayable.c */
extern List *syncpool_parse_or_nil(const char *text);
extern char *syncpool_make_replayable(const char *text, Jsonb *known);

/* sender.c */
extern void syncpool_sender_install(void);

#endif /* SYNCPOOL_FOLLOW_H */
