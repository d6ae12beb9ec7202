/*
 * follow.h
 *	  Following the schema changes of the server in use.
 */
#ifndef SYNCPOOL_CLI_FOLLOW_H
#define SYNCPOOL_CLI_FOLLOW_H

#include "cli.h"

/* The table that carries them.  It is published and subscribed, and always empty and ready. */
#define CHANGES_TABLE OWN_SCHEMA ".changes"

extern bool follow_check(Server *from, Server *to, SyncpoolFindings *findings);
extern void follow_prepare(Server *from, Server *to);
extern char *follow_capture_sql(Server *server);
extern void follow_adopt_identities(Server *source, Server *target);
extern void follow_turn_round(Server *from, Server *to, bool way_back);
extern void follow_decline(Server *from, Server *to);
extern void follow_stop(Server *server);
extern bool follow_report_rejection(Server *to, SyncpoolFindings *findings);
extern void follow_skip(Server *to, const char *id);
extern void follow_catch_up(Server *from, Server *to);
extern void follow_settle(Server *from, Server *to);

#endif
