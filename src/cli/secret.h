/*
 * secret.h
 *	  Statements that hold a password, or another secret.
 */
#ifndef SYNCPOOL_CLI_SECRET_H
#define SYNCPOOL_CLI_SECRET_H

#include "cli.h"

extern char *secret_begin(Server *server);
extern char *secret_hint(const Server *server, const char *setting);
extern SyncpoolResult *secret_run(Server *server, const char *const *statements, int count);

#endif
