-- The extension's catalog survives what is done to all of a database.
\getenv abs_srcdir PG_ABS_SRCDIR
\set ECHO none
\i :abs_srcdir/sql/setup.psql
\set ECHO all

CREATE TABLE a ();
CALL pg_temp.subscribe('regress_sub', 'a');
SELECT syncpool.prioritize('regress_sub', 'a');
CALL pg_temp.subscribe('regress_core', 'a');
SELECT syncpool.set_enabled('regress_core', false);

CREATE TEMP VIEW kept AS
SELECT (SELECT count(*) FROM syncpool.table_catalog WHERE priority <> 0) AS prioritized,
       (SELECT string_agg(subname, ',') FROM syncpool.progress WHERE NOT pooled) AS unpooled;
TABLE kept;

REFRESH MATERIALIZED VIEW syncpool.table_catalog;
REFRESH MATERIALIZED VIEW CONCURRENTLY syncpool.table_catalog;
REFRESH MATERIALIZED VIEW syncpool.unpooled_catalog WITH NO DATA;
REFRESH MATERIALIZED VIEW syncpool.slot_catalog;
REFRESH MATERIALIZED VIEW syncpool.undo_catalog;
TABLE kept;

VACUUM FULL syncpool.table_catalog, syncpool.unpooled_catalog;
REINDEX SCHEMA syncpool;
TABLE kept;

-- Other materialized views are refreshed as ever.
CREATE MATERIALIZED VIEW table_catalog AS SELECT count(*) FROM a;
INSERT INTO a DEFAULT VALUES;
REFRESH MATERIALIZED VIEW table_catalog;
TABLE table_catalog;

CREATE PUBLICATION regress_all FOR ALL TABLES;
SELECT schemaname, tablename FROM pg_publication_tables;
DROP PUBLICATION regress_all;

-- A subscription takes its rows with it.
DROP SUBSCRIPTION regress_sub;
DROP SUBSCRIPTION regress_core;
SELECT (SELECT count(*) FROM syncpool.table_catalog) AS tables,
       (SELECT count(*) FROM syncpool.unpooled_catalog) AS unpooled;

DROP VIEW kept;
DROP MATERIALIZED VIEW table_catalog;
DROP TABLE a;
DROP EXTENSION pg_syncpool;
