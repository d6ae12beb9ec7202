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
                                                    losing regclass[], stale regclass[], copy_all boolean,
                                                    has_waited boolean)
RETURNS void STRICT LANGUAGE C AS '$libdir/pg_syncpool', 'syncpool_replay_statement';
CREATE FUNCTION syncpool_migration.replay_table(rel regclass, action text)
RETURNS void STRICT LANGUAGE C AS '$libdir/pg_syncpool', 'syncpool_replay_table';

-- Has the other server drop the foreign keys that would stop a TRUNCATE of these tables, and add
-- them again once it is done, and their tables are empty.  See src/control/truncates.c.
CREATE FUNCTION syncpool_migration.around_truncate(named oid[], done boolean) RETURNS boolean
LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp SET quote_all_identifiers = on SET jit = off AS $$
BEGIN
    PERFORM syncpool_migration.send(false, jsonb_build_object(
        'tag', 'TRUNCATE', 'role', pg_get_userbyid(relowner), 'statement', CASE WHEN done THEN
            format('DELETE FROM %s %s; ALTER TABLE %2$s ADD CONSTRAINT %I %s; COMMENT ON CONSTRAINT %3$I ON %2$s IS %5$L',
                   CASE relkind WHEN 'r' THEN 'ONLY' END, c.oid::regclass, conname,
                   pg_get_constraintdef(k.oid), obj_description(k.oid, 'pg_constraint'))
        ELSE format('ALTER TABLE %s DROP CONSTRAINT %I', c.oid::regclass, conname) END))
    FROM (WITH RECURSIVE emptied (relid) AS (
              SELECT unnest(named)
              UNION SELECT conrelid FROM emptied JOIN pg_constraint ON contype = 'f'
                    AND confrelid = ANY (relid || ARRAY(SELECT pg_partition_ancestors(relid)::oid)))
          SELECT oid, conname, conrelid FROM pg_constraint
          WHERE contype = 'f' AND conparentid = 0
            AND confrelid IN (TABLE emptied UNION ALL SELECT pg_partition_ancestors(relid) FROM emptied)) k
    JOIN pg_class c ON c.oid = conrelid JOIN pg_namespace n ON n.oid = relnamespace
    WHERE syncpool_migration.changes_oid() = 'syncpool_migration.changes'::regclass
      AND syncpool_migration.in_scope(nspname, relname)
      AND NOT EXISTS (SELECT FROM syncpool_migration.link JOIN pg_publication p ON pubname = publication
                      JOIN pg_publication_rel ON prpubid = p.oid WHERE prrelid = c.oid)
      -- The other server's rows of such a table are its own.
      AND NOT EXISTS (SELECT FROM syncpool_migration.exclusions x, pg_class p
                      JOIN pg_namespace s ON s.oid = p.relnamespace
                      WHERE kind = 'table-data' AND s.nspname ~ x.schema AND p.relname ~ x.name
                        AND (p.oid = c.oid OR c.oid IN (SELECT pg_partition_ancestors(p.oid))));
    RETURN FOUND;
END
$$;
\endif

-- Whether a table's rows are the application's to move: not an extension's, and not left out.
CREATE FUNCTION syncpool_migration.rows_move(rel regclass) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    RETURN NOT EXISTS (SELECT FROM pg_depend WHERE classid = 'pg_class'::regclass AND objid = rel AND deptype = 'e')
        AND NOT EXISTS (
            SELECT FROM syncpool_migration.exclusions x, pg_identify_object_as_address('pg_class'::regclass, rel, 0)
            WHERE kind = 'table-data' AND object_names[1] ~ x.schema AND object_names[2] ~ x.name);
END
$$;

-- A text without its comments and string constants, in which key words can be searched for.  The
-- last quantifier makes each match the shortest.
CREATE FUNCTION syncpool_migration.code_of(source text, settings jsonb) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    escaped text := '''(?:[^''\\]|\\.|''\s*'')*''(?!\s*'')';
    comment text := '/\*(?:[^*/]|\*(?!/)|/(?!\*)%s)*\*/';
BEGIN
    RETURN regexp_replace(source, concat(
        '(?:((?:"[^"]*")+)(?!")|-{2}[^\n\r]*(?:[\n\r]|$)|\Y(\$(?!\d)(?:\w|[^\x01-\x7f])*\$).*\2|',
        format(comment, '|' || format(comment, '')), '|',
        CASE settings->>'standard_conforming_strings' WHEN 'off' THEN escaped
             ELSE '''[^'']*''|\m[eE]' || escaped END, '){1,1}?'), '\1 ', 'g');
END
$$;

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

-- Removes a table from "identities", and returns what was recorded.  Unlike a search, a conflict
-- takes no predicate lock, which could fail a serializable transaction of the application.
CREATE FUNCTION syncpool_migration.forget_identity(rel regclass, OUT recorded "char") LANGUAGE plpgsql AS $$
DECLARE
    place tid;
BEGIN
    INSERT INTO syncpool_migration.identities VALUES (rel) ON CONFLICT (relid) DO UPDATE SET relid = rel
    RETURNING own, ctid INTO recorded, place;
    DELETE FROM syncpool_migration.identities WHERE ctid = place;
END
$$;

-- Gives such a table the identity that it has of its own, or FULL in its place.  ALTER TABLE would
-- fire the application's event triggers, and may need a stronger lock than its statement has.
CREATE FUNCTION syncpool_migration.set_identity(rel regclass, own "char", whole_row boolean)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    wanted "char" := CASE WHEN whole_row OR own = 'F' THEN 'f' ELSE own END;
BEGIN
    IF own IN ('i', 'F') OR whole_row AND own <> 'f' THEN
        INSERT INTO syncpool_migration.identities VALUES (rel, own);
    END IF;
    UPDATE pg_class SET relreplident = wanted WHERE oid = rel AND relreplident <> wanted AND wanted <> 'i';
END
$$;
