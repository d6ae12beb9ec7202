/*
 * findings.h
 *	  What a check has found: a problem, and what to do about it.
 */
#ifndef SYNCPOOL_COMMON_FINDINGS_H
#define SYNCPOOL_COMMON_FINDINGS_H

typedef enum SyncpoolSeverity
{
	SYNCPOOL_ERROR,
	SYNCPOOL_WARNING
} SyncpoolSeverity;

typedef struct SyncpoolFinding
{
	SyncpoolSeverity severity;
	const char *code;	 /* the kind of problem, by which code and scripts decide */
	const char *table;	 /* the quoted and qualified name, if it concerns one */
	const char *problem; /* worded as an error message */
	const char *hint;	 /* worded as its hint */
} SyncpoolFinding;

/* Starts zeroed. */
typedef struct SyncpoolFindings
{
	int count;
	int errors;
	int room;
	SyncpoolFinding *items;
} SyncpoolFindings;

/* The result is valid until the next call. */
extern SyncpoolFinding *syncpool_add_finding(SyncpoolFindings *findings, SyncpoolSeverity severity,
											 const char *code, const char *problem,
											 const char *hint);

#endif /* SYNCPOOL_COMMON_FINDINGS_H */
