/*
 * column.h
 *	  How each column of a table is compared, and the hash of its values.
 *
 * hash.c defines the hash.  convert.c deals with columns whose types differ.
 */
#ifndef SYNCPOOL_VERIFY_COLUMN_H
#define SYNCPOOL_VERIFY_COLUMN_H

#include "catalog/pg_type.h"
#include "fmgr.h"
#include "pgtime.h"

/* What is hashed of a value. */
typedef enum SyncpoolForm
{
	SYNCPOOL_FORM_INTEGER, /* the number, whatever its width */
	SYNCPOOL_FORM_STRING,  /* the bytes of a string or bytea */
	SYNCPOOL_FORM_SENT,	   /* the result of the type's send function */
	SYNCPOOL_FORM_FLOAT,   /* the same, with every NaN alike */
	SYNCPOOL_FORM_ARRAY,   /* the same, without the flag for a null bitmap */
	SYNCPOOL_FORM_PRINTED  /* the result of the type's output function */
} SyncpoolForm;

/* What is disregarded in a printed value, because it is no part of the value. */
typedef enum SyncpoolSlack
{
	SYNCPOOL_SLACK_NONE,
	SYNCPOOL_SLACK_SCALE, /* trailing zeros, where the local type does not keep them */
	SYNCPOOL_SLACK_JSON,  /* spacing and order of keys, from json to jsonb */
	SYNCPOOL_SLACK_ORDER  /* the order of keys, where it follows the encoding */
} SyncpoolSlack;

typedef struct SyncpoolColumn
{
	NameData name;
	Oid type; /* the local one */
	Oid base; /* the same without domains, and its modifier */
	int32 typmod;
	Oid source_base; /* the publisher's, or invalid if it is not built in */
	int32 source_typmod;

	uint64 seed;
	SyncpoolForm form;
	SyncpoolSlack slack;
	bool converted; /* local values are taken back to the publisher's type */
	bool via_array; /* the publisher hashes it with hash_array_extended() */
	bool in_key;	/* every column is, if the table has no key */
	bool generated; /* on the publisher */
} SyncpoolColumn;

/* The settings under which replication converts a value. */
typedef struct SyncpoolConventions
{
	char publisher_zone[TZ_STRLEN_MAX + 1];
	char local_zone[TZ_STRLEN_MAX + 1];
	int publisher_bytea_output;
} SyncpoolConventions;

/* All that it takes to hash a row.  Has no pointers, so that it can be shared. */
typedef struct SyncpoolLayout
{
	SyncpoolConventions conventions;
	bool keyed;
	bool as_text; /* the publisher's rows come in COPY's text format */
	int ncolumns;
	SyncpoolColumn columns[FLEXIBLE_ARRAY_MEMBER];
} SyncpoolLayout;

#define SYNCPOOL_LAYOUT_SIZE(ncolumns) \
	(offsetof(SyncpoolLayout, columns) + (ncolumns) * sizeof(SyncpoolColumn))

/* A value from the publisher, in its column's form.  Not terminated. */
typedef struct SyncpoolSourceField
{
	char *data; /* NULL for a null */
	int length;
} SyncpoolSourceField;

/* The functions of one type, each looked up when it is first called. */
typedef struct SyncpoolTypeIO
{
	Oid type;
	int32 typmod;
	bool whole_xml; /* print XML as it is stored; its output function drops the declaration */
	Oid ioparam;
	FmgrInfo input;
	FmgrInfo output;
	FmgrInfo receive;
	FmgrInfo send;
	MemoryContext context;
} SyncpoolTypeIO;

/* A column, with what one process has looked up for it. */
typedef struct SyncpoolCodec
{
	const SyncpoolColumn *column;
	const SyncpoolConventions *conventions;
	SyncpoolTypeIO local;
	SyncpoolTypeIO source;
	pg_tz *publisher_zone;
	pg_tz *local_zone;
} SyncpoolCodec;

/* convert.c; all of it needs the settings of syncpool_output_settings_apply() */
extern SyncpoolCodec *syncpool_codecs_create(const SyncpoolLayout *layout);
extern char *syncpool_type_print(SyncpoolTypeIO *io, Datum value);
extern Datum syncpool_type_parse(SyncpoolTypeIO *io, char *text);
extern bytea *syncpool_type_send(SyncpoolTypeIO *io, Datum value);
extern bool syncpool_type_follows_settings(Oid type);
extern bool syncpool_value_convert_back(SyncpoolCodec *codec, Datum value, Datum *original);
extern char *syncpool_field_text(SyncpoolCodec *codec, SyncpoolSourceField field);
extern Datum syncpool_field_convert(SyncpoolCodec *codec, SyncpoolSourceField field);
extern bool syncpool_field_try_convert(SyncpoolCodec *codec, SyncpoolSourceField field,
									   Datum *value);
extern bool syncpool_text_try_receive(SyncpoolCodec *codec, char *text, Datum *value);
extern char *syncpool_text_trim_scale(char *text);
extern char *syncpool_text_without_slack(SyncpoolCodec *codec, char *text);

/* hash.c */
extern uint64 syncpool_hash_value(SyncpoolCodec *codec, Datum value, bool isnull);
extern uint64 syncpool_hash_field(SyncpoolCodec *codec, SyncpoolSourceField field);
extern uint64 syncpool_hash_finish(uint64 combined);
extern char *syncpool_hash_expression(const SyncpoolLayout *layout, bool only_key);
extern char *syncpool_field_expression(const SyncpoolColumn *column);
extern char *syncpool_hash_probe(void);

static inline bool
syncpool_type_is_integer(Oid type)
{
	return type == INT2OID || type == INT4OID || type == INT8OID;
}

static inline bool
syncpool_type_is_xml(Oid type)
{
	return type == XMLOID || type == XMLARRAYOID;
}

static inline int64
syncpool_integer_value(Oid type, Datum value)
{
	return type == INT2OID ? DatumGetInt16(value) :
		   type == INT4OID ? DatumGetInt32(value) :
							 DatumGetInt64(value);
}

#endif /* SYNCPOOL_VERIFY_COLUMN_H */
