\echo Use "CREATE EXTENSION pg_syncpool" to load this file. \quit

CREATE SCHEMA syncpool;
COMMENT ON SCHEMA syncpool IS 'Initial sync of logical replication by a pool of workers';
GRANT USAGE ON SCHEMA syncpool TO PUBLIC;

--
-- The catalog.
--
-- These are materialized views because those are crash-safe, cannot be
-- published and are left out of dumps.  The library writes them directly, by
-- column number, and turns REFRESH into a no-op.  Rows with another system_id
-- or dbid came with a template or an upgrade, and are ignored.
--

CREATE MATERIALIZED VIEW syncpool.slot_catalog USING heap AS
SELECT NULL::bigint AS system_id,
       NULL::oid AS dbid,
       NULL::oid AS subid,
       NULL::name AS slot_name,
       NULL::name AS origin_name
WHERE false;
CREATE INDEX slot_catalog_index ON syncpool.slot_catalog (system_id, dbid, subid);

CREATE MATERIALIZED VIEW syncpool.table_catalog USING heap AS
SELECT NULL::bigint AS system_id,
       NULL::oid AS dbid,
       NULL::oid AS subid,
       NULL::oid AS relid,
       NULL::"char" AS stage,
       NULL::name AS slot_name,
       NULL::integer AS worker_pid,
       NULL::bigint AS priority,
       NULL::bigint AS source_bytes,
       NULL::integer AS source_relations,
       NULL::oid AS source_oid,
       NULL::bigint AS publisher_id,
       NULL::integer AS timeline,
       NULL::pg_lsn AS position,
       NULL::text AS snapshot,
       NULL::pg_lsn AS snapshot_lsn,
       NULL::boolean AS started_empty,
       NULL::bigint AS rows_held,
       NULL::bigint AS rows_copied,
       NULL::bigint AS bytes_copied,
       NULL::integer AS attempts,
       NULL::integer AS failures,
       NULL::text AS last_error,
       NULL::timestamptz AS next_attempt_at,
       NULL::boolean AS needs_analyze
WHERE false;
CREATE UNIQUE INDEX table_catalog_index ON syncpool.table_catalog (system_id, dbid, relid, subid);

CREATE MATERIALIZED VIEW syncpool.undo_catalog USING heap AS
SELECT NULL::bigint AS system_id,
       NULL::oid AS dbid,
       NULL::oid AS subid,
       NULL::oid AS relid,
       NULL::"char" AS kind,
       NULL::oid AS object
WHERE false;
CREATE INDEX undo_catalog_index ON syncpool.undo_catalog (system_id, dbid, relid, subid);

CREATE MATERIALIZED VIEW syncpool.unpooled_catalog USING heap AS
SELECT NULL::bigint AS system_id,
       NULL::oid AS dbid,
       NULL::oid AS subid
WHERE false;
CREATE INDEX unpooled_catalog_index ON syncpool.unpooled_catalog (system_id, dbid, subid);

--
-- Control.
--

CREATE FUNCTION syncpool.resync(subname name, VARIADIC tables regclass[]) RETURNS void
AS 'MODULE_PATHNAME', 'syncpool_resync' LANGUAGE C;
COMMENT ON FUNCTION syncpool.resync IS 'Empties these tables and queues them to be synced again';

CREATE FUNCTION syncpool.prioritize(subname name, VARIADIC tables regclass[]) RETURNS void
AS 'MODULE_PATHNAME', 'syncpool_prioritize' LANGUAGE C;
COMMENT ON FUNCTION syncpool.prioritize IS 'Moves these tables to the front of the queue';

CREATE FUNCTION syncpool.retry(subname name) RETURNS void
AS 'MODULE_PATHNAME', 'syncpool_retry' LANGUAGE C;
COMMENT ON FUNCTION syncpool.retry IS 'Ends the back-off of failing tables';

CREATE FUNCTION syncpool.set_enabled(subname name, enabled boolean) RETURNS void
AS 'MODULE_PATHNAME', 'syncpool_set_enabled' LANGUAGE C;
COMMENT ON FUNCTION syncpool.set_enabled IS 'Hands a subscription to core''s own sync, or back to the pool';

-- Running apply workers have already chosen core's sync.
CREATE FUNCTION syncpool.take_over() RETURNS void
AS 'MODULE_PATHNAME', 'syncpool_take_over' LANGUAGE C;
SELECT syncpool.take_over();
DROP FUNCTION syncpool.take_over();
