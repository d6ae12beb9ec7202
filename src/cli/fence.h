/*
 * fence.h
 *	  Keeping the application out of a database, and knowing that it has stayed out.
 */
#ifndef SYNCPOOL_CLI_FENCE_H
#define SYNCPOOL_CLI_FENCE_H

#include "cli.h"

/* fence.c.  phase.c raises and lifts the fence. */
extern bool fence_stands(Server *server);
extern void fence_read_open(Server *server, State *state);
extern char *fence_raise_sql(Server *server);
extern char *fence_lift_sql(Server *server);
extern void fence_end_sessions(Server *server, bool superusers_too);

/* guard.c */
extern void guard_prepare(Server *server, bool watch_ddl);
extern bool guard_is_lost(Server *server);
extern void guard_complete(Server *server);
extern void guard_new_tables(Server *server);
extern SyncpoolResult *guard_list_missing(Server *server);
extern void guard_remove(Server *server, bool must);
extern SyncpoolResult *guard_writes(Server *server, Json known);
extern Json guard_count_writes(Server *server);
extern void guard_note_write(Server *server, const char *relid);
extern char *guard_objects_version(Server *server);
extern bool guard_objects_written(Server *server);

/* A fenced server at the moment of its last write. */
typedef struct Quiet
{
	char *position;
	char *xid;		/* of the mark */
	bool is_oldest; /* no older transaction was open */
	char *counters;
} Quiet;

/* activity.c */
extern void activity_mark(Server *server, Quiet *quiet);
extern void activity_wait(Server *to, const char *position);
extern bool activity_reached(Server *to, const char *position);
extern double activity_catch_up(Server *from, Server *to);
extern bool activity_catch_up_within(Server *from, Server *to, double seconds);
extern bool activity_check_position(Server *from, Server *to, SyncpoolFindings *findings);
extern void activity_confirm_sender(Server *from, Server *to);
extern void activity_note_quiet(Server *server, Quiet *quiet);
extern const char *activity_resumed(Server *server, const Quiet *quiet);

#endif
