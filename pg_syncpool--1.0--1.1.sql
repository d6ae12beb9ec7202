\echo Use "ALTER EXTENSION pg_syncpool UPDATE TO '1.1'" to load this file. \quit

--
-- The catalog.
--

-- A sync updates each row three times, which takes no index entry if it stays on its page.
ALTER MATERIALIZED VIEW syncpool.table_catalog SET (fillfactor = 20);

ALTER MATERIALIZED VIEW syncpool.table_catalog RENAME COLUMN stage TO state;
COMMENT ON COLUMN syncpool.table_catalog.state IS
    'q queued, t staged, c copied, l copied but to be started over, s synced';

CREATE MATERIALIZED VIEW syncpool.copy_catalog USING heap AS
SELECT NULL::bigint AS system_id,
       NULL::oid AS dbid,
       NULL::oid AS subid,
       NULL::oid AS relid,
       NULL::xid AS writer,
       NULL::text AS fingerprint
WHERE false;
CREATE INDEX copy_catalog_index ON syncpool.copy_catalog (system_id, dbid, relid, subid);

COMMENT ON MATERIALIZED VIEW syncpool.copy_catalog IS
    'Internal: what a copy that has yet to catch up depends on, and which rows are its';
COMMENT ON COLUMN syncpool.copy_catalog.system_id IS
    'System identifier of the cluster that wrote the row';
COMMENT ON COLUMN syncpool.copy_catalog.dbid IS 'Database in which the row was written';
COMMENT ON COLUMN syncpool.copy_catalog.subid IS 'Subscription';
COMMENT ON COLUMN syncpool.copy_catalog.relid IS 'Target table';
COMMENT ON COLUMN syncpool.copy_catalog.writer IS
    'Transaction in which the pool wrote to the table, if any';
COMMENT ON COLUMN syncpool.copy_catalog.fingerprint IS
    'Definitions of the source and the target; in one row of each table';

CREATE MATERIALIZED VIEW syncpool.stream_catalog USING heap AS
SELECT NULL::bigint AS system_id,
       NULL::oid AS dbid,
       NULL::oid AS subid,
       NULL::bigint AS publisher_id,
       NULL::integer AS timeline,
       NULL::boolean AS standby
WHERE false;
CREATE INDEX stream_catalog_index ON syncpool.stream_catalog (system_id, dbid, subid);

COMMENT ON MATERIALIZED VIEW syncpool.stream_catalog IS
    'Internal: the publisher from which each apply worker last began to stream';
COMMENT ON COLUMN syncpool.stream_catalog.system_id IS
    'System identifier of the cluster that wrote the row';
COMMENT ON COLUMN syncpool.stream_catalog.dbid IS 'Database in which the row was written';
COMMENT ON COLUMN syncpool.stream_catalog.subid IS 'Subscription';
COMMENT ON COLUMN syncpool.stream_catalog.publisher_id IS 'System identifier of the publisher';
COMMENT ON COLUMN syncpool.stream_catalog.timeline IS 'Its timeline';
COMMENT ON COLUMN syncpool.stream_catalog.standby IS 'Whether it was in recovery';

CREATE MATERIALIZED VIEW syncpool.stage_catalog USING heap AS
SELECT NULL::bigint AS system_id,
       NULL::oid AS dbid,
       NULL::oid AS subid,
       NULL::oid AS relid,
       NULL::"char" AS kind,
       NULL::oid AS object,
       NULL::bigint AS first,
       NULL::bigint AS "end",
       NULL::bigint AS rows,
       NULL::bigint AS bytes,
       NULL::xid AS writer
WHERE false;
CREATE INDEX stage_catalog_index ON syncpool.stage_catalog (system_id, dbid, relid, subid);

COMMENT ON MATERIALIZED VIEW syncpool.stage_catalog IS
    'Internal: the private storage in which large tables are being loaded';
COMMENT ON COLUMN syncpool.stage_catalog.system_id IS
    'System identifier of the cluster that wrote the row';
COMMENT ON COLUMN syncpool.stage_catalog.dbid IS 'Database in which the row was written';
COMMENT ON COLUMN syncpool.stage_catalog.subid IS 'Subscription';
COMMENT ON COLUMN syncpool.stage_catalog.relid IS 'Target table';
COMMENT ON COLUMN syncpool.stage_catalog.kind IS
    's stage, l leaf, f file being filled, p finished part, r rows of a part in one leaf, '
    'k key, e end of the parts, d removal of changed rows, b backlog of changed keys';
COMMENT ON COLUMN syncpool.stage_catalog.object IS
    'Leaf here, storage that is being filled, or for a part the leaf on the publisher';
COMMENT ON COLUMN syncpool.stage_catalog.first IS
    'First block; for the stage its first transaction, and for a leaf a digest of its definition';
COMMENT ON COLUMN syncpool.stage_catalog."end" IS 'Block after a part''s last';
COMMENT ON COLUMN syncpool.stage_catalog.rows IS 'Rows stored';
COMMENT ON COLUMN syncpool.stage_catalog.bytes IS 'Bytes that a part read';
COMMENT ON COLUMN syncpool.stage_catalog.writer IS 'Transaction that wrote the part or the row';

CREATE MATERIALIZED VIEW syncpool.key_catalog USING heap AS
SELECT NULL::bigint AS system_id,
       NULL::oid AS dbid,
       NULL::oid AS subid,
       NULL::oid AS relid,
       NULL::integer AS hash,
       NULL::integer AS removals,
       NULL::text AS key
WHERE false;
CREATE INDEX key_catalog_index ON syncpool.key_catalog (system_id, dbid, relid, subid, hash);

COMMENT ON MATERIALIZED VIEW syncpool.key_catalog IS
    'Internal: keys of rows that have changed during a long copy, and are yet to be fetched';
COMMENT ON COLUMN syncpool.key_catalog.system_id IS
    'System identifier of the cluster that wrote the row';
COMMENT ON COLUMN syncpool.key_catalog.dbid IS 'Database in which the row was written';
COMMENT ON COLUMN syncpool.key_catalog.subid IS 'Subscription';
COMMENT ON COLUMN syncpool.key_catalog.relid IS 'Target table';
COMMENT ON COLUMN syncpool.key_catalog.hash IS 'Of the key''s local values';
COMMENT ON COLUMN syncpool.key_catalog.removals IS
    'How often changed rows had been removed from the stage when the key was added';
COMMENT ON COLUMN syncpool.key_catalog.key IS 'The publisher''s text of each column, with its length';

--
-- Monitoring.
--

CREATE FUNCTION syncpool.get_status(only_subname name DEFAULT NULL)
RETURNS TABLE (
    subname name,
    health text,
    lag_bytes bigint,
    lag interval,
    retained_wal_bytes bigint,
    safe_wal_bytes bigint,
    last_error text,
    last_error_at timestamptz,
    publisher_error text,
    apply_pid integer)
AS 'MODULE_PATHNAME', 'syncpool_get_status' LANGUAGE C ROWS 10;
COMMENT ON FUNCTION syncpool.get_status IS 'The rows of syncpool.status, or that of one subscription';

CREATE VIEW syncpool.status AS SELECT * FROM syncpool.get_status();
COMMENT ON VIEW syncpool.status IS 'Health and lag of each subscription in this database';
COMMENT ON COLUMN syncpool.status.subname IS 'Subscription';
COMMENT ON COLUMN syncpool.status.health IS 'syncing, streaming, failing, disabled or unreachable';
COMMENT ON COLUMN syncpool.status.lag_bytes IS
    'WAL on the publisher that the apply worker has yet to get past';
COMMENT ON COLUMN syncpool.status.lag IS 'Age of the oldest change that may be missing here';
COMMENT ON COLUMN syncpool.status.retained_wal_bytes IS
    'WAL that the subscription''s slots keep on the publisher';
COMMENT ON COLUMN syncpool.status.safe_wal_bytes IS
    'WAL that can be written before one of them is lost; null without a limit';
COMMENT ON COLUMN syncpool.status.last_error IS
    'The apply worker''s latest error, until it has got past it';
COMMENT ON COLUMN syncpool.status.last_error_at IS 'When that was raised';
COMMENT ON COLUMN syncpool.status.publisher_error IS 'Why the publisher could not be asked';
COMMENT ON COLUMN syncpool.status.apply_pid IS 'Process of the apply worker, if it is running';

COMMENT ON FUNCTION syncpool.wait IS
    'Waits until every table is ready and the apply worker is not failing; false on timeout';

-- The view keeps its privileges, and whatever users have built on it.
ALTER FUNCTION syncpool.get_tables RENAME TO get_old_tables;
CREATE FUNCTION syncpool.get_tables()
RETURNS TABLE (
    subname name,
    relid regclass,
    state text,
    slot_name name,
    origin_name name,
    rows_copied bigint,
    bytes_copied bigint,
    attempts integer,
    last_error text,
    next_attempt_at timestamptz,
    pid integer,
    source_bytes bigint,
    stage_bytes bigint)
AS 'MODULE_PATHNAME', 'syncpool_get_tables' LANGUAGE C;
COMMENT ON FUNCTION syncpool.get_tables IS 'The rows of syncpool.tables';
GRANT EXECUTE ON FUNCTION syncpool.get_tables TO PUBLIC;

CREATE OR REPLACE VIEW syncpool.tables AS SELECT * FROM syncpool.get_tables();
COMMENT ON COLUMN syncpool.tables.stage_bytes IS
    'Disk that the stage of a large table holds, until the table takes it over';
DROP FUNCTION syncpool.get_old_tables;

--
-- Checks.
--

DROP FUNCTION syncpool.check(name);
CREATE FUNCTION syncpool.check(subname name)
RETURNS TABLE (severity text, relid regclass, problem text, hint text, code text)
AS 'MODULE_PATHNAME', 'syncpool_check' LANGUAGE C ROWS 10;
COMMENT ON FUNCTION syncpool.check IS
    'Lists what would stop (error) or spoil (warning) the sync or the replication';

CREATE FUNCTION syncpool.compare_schema(subname name)
RETURNS TABLE (kind text, object text, publisher text, subscriber text)
AS 'MODULE_PATHNAME', 'syncpool_compare_schema' LANGUAGE C ROWS 10;
COMMENT ON FUNCTION syncpool.compare_schema IS
    'Lists the objects whose definitions differ; null for the side that lacks one';

CREATE FUNCTION syncpool.check_switchover(subname name, skip text[] DEFAULT '{}')
RETURNS TABLE (severity text, relid regclass, problem text, hint text, code text)
AS 'MODULE_PATHNAME', 'syncpool_check_switchover' LANGUAGE C ROWS 10
SET search_path = pg_catalog, pg_temp;
COMMENT ON FUNCTION syncpool.check_switchover IS
    'Lists what would be lost (error) or would surprise (warning) if the application moved here';

--
-- Comparing and repairing.
--

CREATE FUNCTION syncpool.diff(subname name, tbl regclass, max_rows bigint DEFAULT 1000)
RETURNS TABLE (key jsonb, difference text)
AS 'MODULE_PATHNAME', 'syncpool_diff' LANGUAGE C;
COMMENT ON FUNCTION syncpool.diff IS 'Lists the rows of a table that are missing, extra or changed here';

CREATE MATERIALIZED VIEW syncpool.repair_catalog USING heap AS
SELECT NULL::bigint AS system_id,
       NULL::oid AS dbid,
       NULL::oid AS subid,
       NULL::oid AS relid,
       NULL::bigint AS inserted,
       NULL::bigint AS updated,
       NULL::bigint AS deleted,
       NULL::name AS lossy_column
WHERE false;
CREATE INDEX repair_catalog_index ON syncpool.repair_catalog (system_id, dbid, relid, subid);

COMMENT ON MATERIALIZED VIEW syncpool.repair_catalog IS
    'Internal: tables that were last queued by repair(), and what it has written';
COMMENT ON COLUMN syncpool.repair_catalog.system_id IS
    'System identifier of the cluster that wrote the row';
COMMENT ON COLUMN syncpool.repair_catalog.dbid IS 'Database in which the row was written';
COMMENT ON COLUMN syncpool.repair_catalog.subid IS 'Subscription';
COMMENT ON COLUMN syncpool.repair_catalog.relid IS 'Target table';
COMMENT ON COLUMN syncpool.repair_catalog.inserted IS 'Rows that were missing';
COMMENT ON COLUMN syncpool.repair_catalog.updated IS 'Rows that had other values';
COMMENT ON COLUMN syncpool.repair_catalog.deleted IS 'Rows that the publisher lacked';
COMMENT ON COLUMN syncpool.repair_catalog.lossy_column IS
    'A column that could not hold one of the publisher''s values';

CREATE FUNCTION syncpool.repair(subname name, VARIADIC tables regclass[])
RETURNS TABLE (relid regclass, inserted bigint, updated bigint, deleted bigint)
AS 'MODULE_PATHNAME', 'syncpool_repair' LANGUAGE C;
COMMENT ON FUNCTION syncpool.repair IS 'Makes these tables equal to the publisher''s by writing only the rows that differ';

--
-- Sequences.
--

DROP FUNCTION syncpool.sync_sequences(name);
CREATE FUNCTION syncpool.sync_sequences(subname name, allow_decrease boolean DEFAULT false,
                                        include_unsubscribed boolean DEFAULT false)
RETURNS TABLE (sequence regclass, last_value bigint)
AS 'MODULE_PATHNAME', 'syncpool_sync_sequences' LANGUAGE C
SET search_path = pg_catalog, pg_temp;
COMMENT ON FUNCTION syncpool.sync_sequences IS
    'Moves sequences up to the publisher''s; last_value is null where it could not';

--
-- Privileges.
--

-- Take back whatever ALTER DEFAULT PRIVILEGES has granted on the new relations.
DO $$
DECLARE
    object text;
    grantee text;
BEGIN
    FOR object, grantee IN
        SELECT DISTINCT c.oid::regclass::text,
               CASE WHEN a.grantee = 0 THEN 'PUBLIC' ELSE a.grantee::regrole::text END
        FROM pg_class c, aclexplode(c.relacl) a
        WHERE c.relnamespace = 'syncpool'::regnamespace AND a.grantee <> c.relowner
          AND c.relname NOT IN ('slot_catalog', 'table_catalog', 'undo_catalog', 'unpooled_catalog',
                                'workers', 'slots', 'tables', 'progress')
    LOOP
        EXECUTE format('REVOKE ALL ON %s FROM %s', object, grantee);
    END LOOP;
END
$$;

GRANT EXECUTE ON FUNCTION syncpool.diff TO PUBLIC;
GRANT EXECUTE ON FUNCTION syncpool.repair TO PUBLIC;
GRANT SELECT ON syncpool.status TO PUBLIC;
GRANT EXECUTE ON FUNCTION syncpool.get_status, syncpool.check, syncpool.compare_schema,
    syncpool.check_switchover, syncpool.sync_sequences TO PUBLIC;
