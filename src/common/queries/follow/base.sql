-- What both servers need to follow schema changes; capture.sql and replay.sql use it.
--
-- An event trigger inserts a row into "changes" for each statement, and deletes it again.
-- The table is published, so a replica trigger on the other server sees the row in the
-- apply worker's transaction, in order with the application's rows, and runs the statement.
--
-- Only the target has the extension, and with it the server's parser and the pool.  Hence it
-- is the target that picks the statement out of a query string, in either direction.
\ir ../setup.psql
\if :{?is_target} \else \set is_target false \endif

CREATE TABLE syncpool_migration.changes (
    -- A statement that another has caused, through an event trigger, ends before that one.
    -- It is replayed after it.
    nested boolean,
    xid bigint,
    id bigint,
    change jsonb,
    PRIMARY KEY (nested, xid, id),
    -- A row runs any statement as any role, so neither a GRANT nor pg_write_all_data is enough.
    CONSTRAINT syncpool_superuser CHECK (pg_has_role(10::oid, 'USAGE'))
) USING heap;

-- Tables that we have given REPLICA IDENTITY FULL, and what they had.  Those with an index
-- as their identity are here with 'i', since DROP INDEX does not tell us its table.
-- 'F' means that the application has chosen FULL, which the program may have given before.
CREATE TABLE syncpool_migration.identities (relid oid PRIMARY KEY, own "char") USING heap;

CREATE TABLE syncpool_migration.skipped (id bigint PRIMARY KEY) USING heap;
CREATE TABLE syncpool_migration.made_roles (name name PRIMARY KEY, twin oid) USING heap;

-- Tables in which a concurrent build has begun and not succeeded, each with the indexes that the
-- other server has.  See send_mended_indexes().
CREATE TABLE syncpool_migration.index_builds (relid oid, known name[], began timestamptz) USING heap;

-- Only its currval() is used, as a variable of the session that no rollback changes.
CREATE SEQUENCE syncpool_migration.firings MINVALUE 0;

-- Views, because a transaction with an older snapshot would not see the rows of a table.
CREATE VIEW syncpool_migration.exclusions AS :exclusions;
CREATE VIEW syncpool_migration.link AS
SELECT :'publication'::name AS publication, :'subscription'::name AS subscription,
       :is_target AS is_target;

-- The roles that follow one of the other server's; see globals.c.  The comment on "link" is the
-- other server's list of them.
CREATE VIEW syncpool_migration.twins (here, there) AS
SELECT * FROM (
    SELECT (pair->>0)::oid, (pair->>1)::oid
    FROM syncpool_migration.link JOIN pg_publication p ON pubname = publication,
         jsonb_array_elements(obj_description(p.oid, 'pg_publication')::jsonb->'made_roles') pair
    UNION SELECT (pair->>1)::oid, (pair->>0)::oid
    FROM jsonb_array_elements(obj_description('syncpool_migration.link'::regclass, 'pg_class')::jsonb) pair
    UNION SELECT oid, twin FROM syncpool_migration.made_roles JOIN pg_roles ON rolname = name) t (here, there)
WHERE 0 NOT IN (here, there);

CREATE VIEW syncpool_migration.owners AS
SELECT o.type || ' ' || o.identity AS name, pg_get_userbyid(refobjid) AS owner
FROM pg_shdepend, pg_identify_object(classid, objid, 0) o
WHERE deptype = 'o' AND dbid = :this_database
  AND classid NOT IN ('pg_default_acl'::regclass, 'pg_user_mapping'::regclass, 'pg_largeobject'::regclass);

\if :is_target
-- See src/follow.
CREATE FUNCTION syncpool_migration.pick_statement(source text, framed boolean, place int, tag text,
                                                  standard_strings boolean, known jsonb)
RETURNS text LANGUAGE C AS '$libdir/pg_syncpool', 'syncpool_pick_statement';
CREATE FUNCTION syncpool_migration.replay_statement(statement text, role name, settings text[],
                                                    losing regclass[], stale regclass[], copy_all boolean)
RETURNS void STRICT LANGUAGE C AS '$libdir/pg_syncpool', 'syncpool_replay_statement';
CREATE FUNCTION syncpool_migration.replay_table(rel regclass, action text)
RETURNS void STRICT LANGUAGE C AS '$libdir/pg_syncpool', 'syncpool_replay_table';
\endif

-- Enough of an object's definition to tell whether a change has been made by hand.
CREATE FUNCTION syncpool_migration.facts(class oid, object oid) RETURNS text[]
LANGUAGE plpgsql AS $$
BEGIN
    IF class = 'pg_class'::regclass THEN
        object := coalesce((SELECT indrelid FROM pg_index WHERE indexrelid = object), object);
        RETURN ARRAY(
            SELECT concat_ws(' ', 'column', attname, format_type(atttypid, atttypmod),
                             attnotnull, atthasdef)
            FROM pg_attribute WHERE attrelid = object AND attnum > 0 AND NOT attisdropped
            UNION ALL
            SELECT concat_ws(' ', 'constraint', conname, contype)
            FROM pg_constraint WHERE conrelid = object AND contype <> 'n' AND convalidated
            UNION ALL
            SELECT concat_ws(' ', 'index', indexrelid::regclass, indisunique, indnatts)
            FROM pg_index WHERE indrelid = object AND indisvalid);
    ELSIF class = 'pg_type'::regclass THEN
        RETURN ARRAY(SELECT enumlabel::text FROM pg_enum WHERE enumtypid = object);
    ELSIF class = 'pg_proc'::regclass THEN
        RETURN ARRAY(SELECT hashtextextended(prosrc, 0)::text FROM pg_proc WHERE oid = object);
    END IF;
    RETURN '{}';
END
$$;

-- Gives a table the identity that it has of its own, or FULL in its place.  ALTER TABLE would
-- fire the application's event triggers, and may need a stronger lock than its statement has.
CREATE FUNCTION syncpool_migration.set_identity(rel regclass, own "char", whole_row boolean)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    wanted "char" := CASE WHEN whole_row OR own = 'F' THEN 'f' ELSE own END;
BEGIN
    DELETE FROM syncpool_migration.identities WHERE relid = rel;
    IF own IN ('i', 'F') OR whole_row AND own <> 'f' THEN
        INSERT INTO syncpool_migration.identities VALUES (rel, own);
    END IF;
    UPDATE pg_class SET relreplident = wanted WHERE oid = rel AND relreplident <> wanted AND wanted <> 'i';
END
$$;
