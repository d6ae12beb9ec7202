/*
 * hooks.c
 *	  The user's shell commands around the stop.
 */
#include "postgres_fe.h"

#include "move.h"

static void
describe_server(const char *prefix, const Server *server)
{
	setenv(psprintf("%s_HOST", prefix), PQhost(server->conn), true);
	setenv(psprintf("%s_PORT", prefix), PQport(server->conn), true);
}

bool
run_hook(const char *option, const char *command, const Migration *migrations, int count)
{
	const char *databases = migrations->source.dbname;
	int status;

	if (!command)
		return true;
	for (int i = 1; i < count; i++)
		databases = psprintf("%s\n%s", databases, migrations[i].source.dbname);
	setenv("SYNCPOOL_COMMAND", command_names[options.command], true);
	setenv("SYNCPOOL_DATABASES", databases, true);
	describe_server("SYNCPOOL_SOURCE", &migrations->source);
	describe_server("SYNCPOOL_TARGET", &migrations->target);
	describe_server("SYNCPOOL_TO", options.command == COMMAND_ROLLBACK ? &migrations->source :
																		 &migrations->target);

	fflush(NULL);
	status = system(psprintf("unset PGPASSWORD; %s", command)); /* NOLINT(cert-env33-c) */

	/* The command is not quoted, since it may hold a password. */
	if (status != 0)
		pg_log_error("the command of %s has failed: %s", option, wait_result_to_str(status));
	return status == 0;
}
