/*
 * fence.h
 *	  Keeping the application out of a database, and knowing that it has stayed out.
 */
#ifndef SYNCPOOL_CLI_FENCE_H
#define SYNCPOOL_CLI_FENCE_H

#include "cli.h"

/* fence.c.  phase.c raises and lifts the fence. */
extern bool fence_stands(Server *server);
extern char *fence_raise_sql(Server *server);
extern char *fence_lift_sql(Server *server);
extern void fence_end_sessions(Server *server, bool superusers_too);

/* A fenced server at the moment of its last write. */
typedef struct Quiet
{
	char *xid;
	char *counters;
} Quiet;

/* activity.c */
extern double activity_catch_up(Server *from, Server *to);
extern void activity_drain(Server *from, Server *to, Quiet *quiet);
extern bool activity_resumed(Server *server, const Quiet *quiet);
extern char *activity_schema_version(Server *server);

#endif
