/*
 * stop_point.h
 *	  Named places at which a test can pause or fail a process.
 *
 * Release builds leave all of this out.
 */
#ifndef SYNCPOOL_STOP_POINT_H
#define SYNCPOOL_STOP_POINT_H

#ifdef SYNCPOOL_STOP_POINTS
extern void syncpool_stop_point(const char *name, const char *table);
extern void syncpool_stop_scope(const char *table);
extern bool syncpool_stop_guard(const char *name);

/* Fires for this table or, given NULL, for any table in scope. */
#define SYNCPOOL_STOP_POINT(name, table) syncpool_stop_point(name, table)
/* Adds a table to the scope; NULL empties it. */
#define SYNCPOOL_STOP_SCOPE(table) syncpool_stop_scope(table)
/* True unless a test has switched the guard off to see what it prevents. */
#define SYNCPOOL_GUARD(name) syncpool_stop_guard(name)
#else
#define SYNCPOOL_STOP_POINT(name, table) ((void) 0)
#define SYNCPOOL_STOP_SCOPE(table) ((void) 0)
#define SYNCPOOL_GUARD(name) true
#endif

#endif /* SYNCPOOL_STOP_POINT_H */
