/*
 * findings.c
 *	  What a check has found: a problem, and what to do about it.
 */
#ifdef FRONTEND
#include "postgres_fe.h"
#else
#include "postgres.h"
#endif

#include "common/findings.h"

SyncpoolFinding *
syncpool_add_finding(SyncpoolFindings *findings, SyncpoolSeverity severity, const char *code,
					 const char *problem, const char *hint)
{
	if (findings->count == findings->room)
	{
		Size size;

		findings->room = Max(16, 2 * findings->room);
		size = findings->room * sizeof(SyncpoolFinding);
		findings->items = findings->items ? repalloc(findings->items, size) : palloc(size);
	}
	findings->errors += severity == SYNCPOOL_ERROR;
	findings->items[findings->count] = (SyncpoolFinding){severity, code, NULL, problem, hint};
	return &findings->items[findings->count++];
}
