\echo Use "ALTER EXTENSION pg_syncpool UPDATE TO '1.2'" to load this file. \quit

--
-- Tables that are ready.
--

CREATE MATERIALIZED VIEW syncpool.missed_catalog USING heap AS
SELECT NULL::bigint AS system_id,
       NULL::oid AS dbid,
       NULL::oid AS subid,
       NULL::bigint AS rows
WHERE false;
CREATE INDEX missed_catalog_index ON syncpool.missed_catalog (system_id, dbid, subid);

COMMENT ON MATERIALIZED VIEW syncpool.missed_catalog IS
    'Internal: updates and deletes that have found no row';
COMMENT ON COLUMN syncpool.missed_catalog.system_id IS
    'System identifier of the cluster that wrote the row';
COMMENT ON COLUMN syncpool.missed_catalog.dbid IS 'Database in which the row was written';
COMMENT ON COLUMN syncpool.missed_catalog.subid IS 'Subscription';
COMMENT ON COLUMN syncpool.missed_catalog.rows IS 'A part of their number';

CREATE MATERIALIZED VIEW syncpool.watch_catalog USING heap AS
SELECT NULL::bigint AS system_id,
       NULL::oid AS dbid,
       NULL::oid AS subid,
       NULL::oid AS relid,
       NULL::"char" AS kind,
       NULL::bigint AS at,
       NULL::text AS mark,
       NULL::text AS cause,
       NULL::text AS detail
WHERE false;
CREATE INDEX watch_catalog_index ON syncpool.watch_catalog (system_id, dbid, relid, subid);

COMMENT ON MATERIALIZED VIEW syncpool.watch_catalog IS
    'Internal: the sources of ready tables, and whether the tables may differ from them';
COMMENT ON COLUMN syncpool.watch_catalog.system_id IS
    'System identifier of the cluster that wrote the row';
COMMENT ON COLUMN syncpool.watch_catalog.dbid IS 'Database in which the row was written';
COMMENT ON COLUMN syncpool.watch_catalog.subid IS 'Subscription';
COMMENT ON COLUMN syncpool.watch_catalog.relid IS 'Target table';
COMMENT ON COLUMN syncpool.watch_catalog.kind IS
    'e exact, d in doubt, f failing; or a note: p on a partition, n on a doubt';
COMMENT ON COLUMN syncpool.watch_catalog.at IS 'A position, time or OID, depending on the kind';
COMMENT ON COLUMN syncpool.watch_catalog.mark IS 'Definition of the source when it was last seen';
COMMENT ON COLUMN syncpool.watch_catalog.cause IS 'Why the table may differ';
COMMENT ON COLUMN syncpool.watch_catalog.detail IS 'What the comparison has found';

CREATE FUNCTION syncpool.accept(subname name, VARIADIC tables regclass[])
RETURNS void
AS 'MODULE_PATHNAME', 'syncpool_accept' LANGUAGE C;
COMMENT ON FUNCTION syncpool.accept IS 'Lets ready tables that are failing stay as they are';
GRANT EXECUTE ON FUNCTION syncpool.accept TO PUBLIC;

-- The view keeps its privileges, and whatever users have built on it.
ALTER FUNCTION syncpool.get_status RENAME TO get_old_status;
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
    apply_pid integer,
    missed_rows bigint)
AS 'MODULE_PATHNAME', 'syncpool_get_status' LANGUAGE C ROWS 10;
COMMENT ON FUNCTION syncpool.get_status IS 'The rows of syncpool.status, or that of one subscription';
GRANT EXECUTE ON FUNCTION syncpool.get_status TO PUBLIC;

CREATE OR REPLACE VIEW syncpool.status AS SELECT * FROM syncpool.get_status();
COMMENT ON COLUMN syncpool.status.missed_rows IS
    'Updates and deletes that have found no row here; null if core syncs the subscription';
DROP FUNCTION syncpool.get_old_status;

--
-- The catalog of the sync.
--

CREATE MATERIALIZED VIEW syncpool.restart_catalog USING heap AS
SELECT NULL::bigint AS system_id,
       NULL::oid AS dbid,
       NULL::oid AS subid,
       NULL::oid AS relid,
       NULL::integer AS times,
       NULL::text AS reason,
       NULL::boolean AS one_snapshot
WHERE false;
CREATE INDEX restart_catalog_index ON syncpool.restart_catalog (system_id, dbid, relid, subid);

COMMENT ON MATERIALIZED VIEW syncpool.restart_catalog IS
    'Internal: tables that have been started over, and are not synced yet';
COMMENT ON COLUMN syncpool.restart_catalog.system_id IS
    'System identifier of the cluster that wrote the row';
COMMENT ON COLUMN syncpool.restart_catalog.dbid IS 'Database in which the row was written';
COMMENT ON COLUMN syncpool.restart_catalog.subid IS 'Subscription';
COMMENT ON COLUMN syncpool.restart_catalog.relid IS 'Target table';
COMMENT ON COLUMN syncpool.restart_catalog.times IS 'How often a copy of it has been given up';
COMMENT ON COLUMN syncpool.restart_catalog.reason IS 'Why the latest was';
COMMENT ON COLUMN syncpool.restart_catalog.one_snapshot IS
    'Whether it is to keep one snapshot, since the publisher does not find its rows by key';

--
-- Repairs.
--

CREATE MATERIALIZED VIEW syncpool.backlog_catalog USING heap AS
SELECT NULL::bigint AS system_id,
       NULL::oid AS dbid,
       NULL::oid AS subid,
       NULL::oid AS relid,
       NULL::name AS slot_name,
       NULL::pg_lsn AS "position"
WHERE false;
CREATE INDEX backlog_catalog_index ON syncpool.backlog_catalog (system_id, dbid, relid, subid);

COMMENT ON MATERIALIZED VIEW syncpool.backlog_catalog IS
    'Internal: where the changes are that a table under repair has not received';
COMMENT ON COLUMN syncpool.backlog_catalog.system_id IS
    'System identifier of the cluster that wrote the row';
COMMENT ON COLUMN syncpool.backlog_catalog.dbid IS 'Database in which the row was written';
COMMENT ON COLUMN syncpool.backlog_catalog.subid IS 'Subscription';
COMMENT ON COLUMN syncpool.backlog_catalog.relid IS 'Target table';
COMMENT ON COLUMN syncpool.backlog_catalog.slot_name IS 'Replication slot that keeps them';
COMMENT ON COLUMN syncpool.backlog_catalog."position" IS 'Where they begin';

--
-- A subscription's own number of workers.
--

CREATE MATERIALIZED VIEW syncpool.workers_catalog USING heap AS
SELECT NULL::bigint AS system_id,
       NULL::oid AS dbid,
       NULL::oid AS subid,
       NULL::integer AS workers
WHERE false;
CREATE INDEX workers_catalog_index ON syncpool.workers_catalog (system_id, dbid, subid);

COMMENT ON MATERIALIZED VIEW syncpool.workers_catalog IS
    'Internal: subscriptions that have their own number of workers';
COMMENT ON COLUMN syncpool.workers_catalog.system_id IS
    'System identifier of the cluster that wrote the row';
COMMENT ON COLUMN syncpool.workers_catalog.dbid IS 'Database in which the row was written';
COMMENT ON COLUMN syncpool.workers_catalog.subid IS 'Subscription';
COMMENT ON COLUMN syncpool.workers_catalog.workers IS 'Overrides max_sync_workers_per_subscription';

CREATE FUNCTION syncpool.set_workers(subname name, workers integer) RETURNS void
AS 'MODULE_PATHNAME', 'syncpool_set_workers' LANGUAGE C;
COMMENT ON FUNCTION syncpool.set_workers IS
    'Gives a subscription its own number of workers; null goes back to the setting';
GRANT EXECUTE ON FUNCTION syncpool.set_workers TO PUBLIC;

--
-- Stray writes.
--

CREATE MATERIALIZED VIEW syncpool.write_catalog USING heap AS
SELECT NULL::bigint AS system_id,
       NULL::oid AS dbid,
       NULL::oid AS subid,
       NULL::oid AS relid
WHERE false;
CREATE INDEX write_catalog_index ON syncpool.write_catalog (system_id, dbid, relid, subid);

COMMENT ON MATERIALIZED VIEW syncpool.write_catalog IS
    'Internal: each local transaction that wrote to a table while the connection limit was 0';
COMMENT ON COLUMN syncpool.write_catalog.system_id IS
    'System identifier of the cluster that wrote the row';
COMMENT ON COLUMN syncpool.write_catalog.dbid IS 'Database in which the row was written';
COMMENT ON COLUMN syncpool.write_catalog.subid IS 'The database''s first subscription';
COMMENT ON COLUMN syncpool.write_catalog.relid IS 'Table';

--
-- Privileges.  New relations go above this.
--

-- Take back whatever ALTER DEFAULT PRIVILEGES has granted on the relations that this script created.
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
          AND c.relname NOT IN ('copy_catalog', 'key_catalog', 'repair_catalog', 'slot_catalog',
                                'stage_catalog', 'stream_catalog', 'table_catalog', 'undo_catalog',
                                'unpooled_catalog', 'workers', 'slots', 'tables', 'progress', 'status')
    LOOP
        EXECUTE format('REVOKE ALL ON %s FROM %s', object, grantee);
    END LOOP;
END
$$;

GRANT SELECT ON syncpool.write_catalog TO pg_monitor;
