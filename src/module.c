/*
 * module.c
 *	  Start-up of the pg_syncpool library.
 */
#include "postgres.h"

#include "fmgr.h"
#include "miscadmin.h"

#include "apply/worker.h"
#include "base/settings.h"
#include "compat.h"
#include "control/handover.h"
#include "control/hooks.h"
#include "follow/follow.h"
#include "monitor/status.h"
#include "pool/launcher.h"

PG_MODULE_MAGIC;

/* Loaded any other way, we do nothing, and the SQL functions say why. */
void
_PG_init(void)
{
	if (!process_shared_preload_libraries_in_progress)
		return;

	syncpool_settings_define();
	syncpool_state_install();
	syncpool_pending_install();
	syncpool_apply_worker_install(syncpool_choose_sync);
	syncpool_commands_install();
	syncpool_strays_install();
	syncpool_confine_install();
	syncpool_sender_install();
	syncpool_report_install();
	syncpool_launcher_register();
}
