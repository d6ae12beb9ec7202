/*
 * workers.c
 *	  --jobs, which is a setting of the whole target server while the sync lasts.
 */
#include "postgres_fe.h"

#include "cli.h"

#define SETTING "max_sync_workers_per_subscription"

void
workers_set(Server *target, int count)
{
	if (!target->state.workers)
	{
		target->state.workers =
			ask(target,
				"SELECT coalesce(max(setting), '') FROM pg_file_settings WHERE name = '" SETTING
				"' AND sourcefile ~ 'postgresql[.]auto[.]conf$'");
		state_save(target);
	}
	run(target, "ALTER SYSTEM SET " SETTING " = %d", count);
	run(target, "SELECT pg_reload_conf()");
}

void
workers_restore(Server *target)
{
	const char *previous = target->state.workers;

	if (!previous)
		return;
	run(target, "ALTER SYSTEM SET " SETTING " = %s", previous[0] ? literal(previous) : "DEFAULT");
	run(target, "SELECT pg_reload_conf()");
	target->state.workers = NULL;
	state_save(target);
}
