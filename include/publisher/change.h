/*
 * change.h
 *	  Checking a row change in the stream before the server's code reads it.
 */
#ifndef SYNCPOOL_CHANGE_H
#define SYNCPOOL_CHANGE_H

#include "lib/stringinfo.h"

/*
 * Reads what follows the relation's ID in an INSERT, UPDATE or DELETE message,
 * and raises an error unless it is sound for a relation with so many columns.
 * Returns false if the new row leaves out values that are unchanged.
 */
extern bool syncpool_change_check(StringInfo message, int type, int columns);

#endif /* SYNCPOOL_CHANGE_H */
