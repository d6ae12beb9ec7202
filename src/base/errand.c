/*
 * errand.c
 *	  Having a background worker do one thing for a session, which waits.
 */
#include "postgres.h"

#include "mb/pg_wchar.h"
#include "miscadmin.h"
#include "postmaster/bgworker.h"
#include "storage/dsm.h"
#include "tcop/tcopprot.h"

#include "base/errand.h"
#include "base/settings.h"
#include "base/system.h"
#include "base/wait.h"
#include "base/xact.h"

#define POLL_MS 200

/* The pool's own workers may have taken all there are, for a while. */
#define PATIENCE_MS 15000

/* In dynamic shared memory, in front of the request. */
typedef struct Errand
{
	Oid dbid;

	/* Set by the background worker. */
	bool done;
	int sqlerrcode;
	char message[1024];
} Errand;

#define HEADER_SIZE MAXALIGN(sizeof(Errand))

void
syncpool_errand_serve(Datum argument, void (*work)(void *request))
{
	dsm_segment *segment;
	Errand *errand;
	ErrorData *error;

	pqsignal(SIGTERM, die);
	BackgroundWorkerUnblockSignals();
	if ((segment = dsm_attach(DatumGetUInt32(argument))) == NULL)
		return;
	errand = dsm_segment_address(segment);
	BackgroundWorkerInitializeConnectionByOid(errand->dbid, InvalidOid, 0);
	syncpool_disable_timeouts();

	error = syncpool_attempt(work, (char *) errand + HEADER_SIZE);
	errand->done = error == NULL;
	if (error == NULL)
		return;
	errand->sqlerrcode = error->sqlerrcode;
	memcpy(errand->message, error->message,
		   pg_mbcliplen(error->message, (int) strlen(error->message), sizeof(errand->message) - 1));
}

static BackgroundWorkerHandle *
start_worker(const char *what, const char *function, dsm_segment *segment)
{
	TimestampTz deadline = syncpool_after(PATIENCE_MS);
	BackgroundWorker worker = syncpool_background_worker(psprintf("syncpool %s", what), function);
	BackgroundWorkerHandle *handle;

	worker.bgw_main_arg = UInt32GetDatum(dsm_segment_handle(segment));
	worker.bgw_notify_pid = MyProcPid;
	while (!RegisterDynamicBackgroundWorker(&worker, &handle))
	{
		if (syncpool_until(deadline) == 0)
			ereport(ERROR, errcode(ERRCODE_CONFIGURATION_LIMIT_EXCEEDED),
					errmsg("could not start a background worker for the %s", what),
					errhint("Raise \"max_worker_processes\", or try again later."));
		syncpool_sleep(SYNCPOOL_WAIT_WORKERS, POLL_MS);
	}
	return handle;
}

void
syncpool_errand_run(const char *what, const char *function, Oid dbid, void *request, Size size)
{
	dsm_segment *segment = dsm_create(HEADER_SIZE + size, 0);
	Errand *errand = dsm_segment_address(segment);
	BackgroundWorkerHandle *handle;

	*errand = (Errand){dbid};
	memcpy((char *) errand + HEADER_SIZE, request, size);
	handle = start_worker(what, function, segment);
	PG_TRY();
	{
		(void) WaitForBackgroundWorkerShutdown(handle);
	}
	PG_FINALLY();
	{
		TerminateBackgroundWorker(handle);
	}
	PG_END_TRY();

	if (errand->sqlerrcode != 0)
		ereport(ERROR, errcode(errand->sqlerrcode), errmsg_internal("%s", errand->message));
	if (!errand->done)
		ereport(ERROR, errcode(ERRCODE_ADMIN_SHUTDOWN),
				errmsg("the background worker for the %s was terminated", what),
				errhint("Try again."));
	memcpy(request, (char *) errand + HEADER_SIZE, size);
	dsm_detach(segment);
}
