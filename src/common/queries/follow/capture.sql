-- The functions that record schema changes on the server in use; see base.sql.
--
-- They keep their state in settings that are local to the transaction, so that it is rolled
-- back with the statement.  Any role can set those.  None of them decides as which role a
-- statement is replayed unless it is set with no code of the application in between.
--
-- Each query costs the application some ten times as much as a plain expression, also for its
-- parts that do not run.  Hence the many IFs, and assignments to "unused" in place of PERFORM.
\ir ../setup.psql

-- Fires just before capture(), as the application's role and under its search_path.
CREATE FUNCTION syncpool_migration.note() RETURNS event_trigger LANGUAGE plpgsql AS $$
DECLARE
    settings pg_catalog.json;
    unused pg_catalog.text;
BEGIN
    IF TG_EVENT OPERATOR(pg_catalog.=) 'ddl_command_end' THEN
        SELECT pg_catalog.json_object_agg(name, pg_catalog.current_setting(name)) INTO settings
        FROM pg_catalog.unnest(ARRAY[
            'search_path', 'standard_conforming_strings', 'backslash_quote', 'array_nulls',
            'transform_null_equals', 'datestyle', 'intervalstyle', 'timezone', 'xmloption',
            'timezone_abbreviations', 'extra_float_digits', 'bytea_output', 'lc_monetary',
            'quote_all_identifiers', 'default_tablespace', 'default_table_access_method']) name;
    ELSE
        settings := pg_catalog.json_build_object(
            'standard_conforming_strings', pg_catalog.current_setting('standard_conforming_strings'));
    END IF;
    unused := pg_catalog.set_config('syncpool_migration.session', pg_catalog.concat(
        pg_catalog.json_build_object('role', current_user, 'user', session_user, 'settings', settings,
                                     'schemas', pg_catalog.current_schemas(true))), true);
EXCEPTION WHEN OTHERS THEN
    SET LOCAL syncpool_migration.session = '{}';
END
$$;

-- Whether we may search our tables.  In a serializable transaction that takes predicate locks, for
-- which it might fail.  The catalogs take none.
CREATE FUNCTION syncpool_migration.may_read() RETURNS boolean STABLE LANGUAGE sql AS $$
    SELECT current_setting('transaction_isolation') <> 'serializable'
$$;

-- Whether a schema, or a relation in it, is one that moves.
CREATE FUNCTION syncpool_migration.in_scope(nsp text, rel text) RETURNS boolean
LANGUAGE plpgsql AS $$
BEGIN
    RETURN (nsp ~ '^(pg_t|syncpool(_|$))') IS NOT TRUE AND NOT EXISTS (
        SELECT FROM syncpool_migration.exclusions
        WHERE kind = 'schema' AND nsp ~ name OR kind = 'table' AND nsp ~ schema AND rel ~ name);
END
$$;

-- The same for what pg_identify_object_as_address() returns.
CREATE FUNCTION syncpool_migration.in_scope(nsp text, type text, names text[]) RETURNS boolean
LANGUAGE plpgsql AS $$
BEGIN
    RETURN CASE
        WHEN type ~ '^((foreign )?table|(materialized )?view|sequence|trigger|rule|policy|default v|publication rel)'
            THEN syncpool_migration.in_scope(names[1], names[2])
        WHEN type = 'schema' THEN syncpool_migration.in_scope(names[1], NULL)
        WHEN type = 'extension' THEN names[1] <> 'pg_syncpool' AND NOT EXISTS (
            SELECT FROM syncpool_migration.exclusions WHERE kind = type AND names[1] ~ name)
            AND syncpool_migration.in_scope((SELECT nspname FROM pg_extension JOIN pg_namespace n
                                             ON n.oid = extnamespace WHERE extname = names[1]::name), NULL)
        ELSE type NOT IN ('subscription', 'large object') AND syncpool_migration.in_scope(nsp, NULL) END;
END
$$;

-- The position of the running statement among those in its text that fire event triggers.  A negative
-- position counts all statements instead.  Called once for each firing.
CREATE FUNCTION syncpool_migration.locate(context text, OUT "position" int)
LANGUAGE plpgsql AS $$
DECLARE
    counter text;
    stamp bigint;
    latest bigint;
    frame text[];
    unused text;
BEGIN
    IF starts_with(context, 'SQL statement "') THEN
        -- One for each depth of calls, so that the statements of an inner string count apart.
        counter := 'syncpool_migration.firings_' || cardinality(string_to_array(context, E'\nPL/'));
        stamp := hashtext(statement_timestamp() || context);
        frame := string_to_array(current_setting(counter, true), ' ');
        "position" := CASE frame[1] WHEN stamp::text THEN frame[2]::int + 1 ELSE 0 END;
        unused := set_config(counter, stamp || ' ' || "position", true);
    ELSIF context <> '' THEN
        "position" := -substring(context FROM '^SQL function "[^\n]*" statement (\d+)')::int;
    ELSE
        -- The string may roll back some of its statements, which count all the same.
        stamp := (extract(epoch FROM statement_timestamp()) * 1e6)::bigint % (1::bigint << 40);
        BEGIN
            latest := currval('syncpool_migration.firings');
        EXCEPTION WHEN object_not_in_prerequisite_state THEN
            -- After DISCARD SEQUENCES.
            latest := nullif(current_setting('syncpool_migration.firings', true), '');
        END;
        "position" := CASE WHEN latest >> 22 = stamp THEN latest % (1 << 22) + 1 ELSE 0 END;
        unused := set_config('syncpool_migration.firings',
                           setval('syncpool_migration.firings', (stamp << 22) + "position")::text, false);
    END IF;
END
$$;

-- A pattern for a name, which may be qualified.
CREATE FUNCTION syncpool_migration.name_pattern() RETURNS text IMMUTABLE LANGUAGE sql AS $$
    SELECT format('%1$s(?:\s*\.\s*%1$s)*', '(?:(?:"[^"]+")+|[^\x01-\x40\x5b-\x5e\x60\x7b-\x7f](?:[\w$]|[^\x01-\x7f])*)')
$$;

-- All that the functions below look for in a text.  They are called for each of its statements, so
-- it is searched only once, and a long one is reduced to what has been found.
CREATE FUNCTION syncpool_migration.gist(source text, session jsonb) RETURNS text STRICT LANGUAGE plpgsql AS $$
DECLARE
    key text := concat(extract(epoch FROM statement_timestamp()), ' ', hashtext(source), ';');
    gist text := current_setting('syncpool_migration.gist', true);
BEGIN
    IF starts_with(gist, key) THEN
        RETURN gist;
    END IF;
    gist := syncpool_migration.code_of(source, session->'settings');
    IF octet_length(gist) > 1000 THEN
        SELECT string_agg(DISTINCT m[1], ';') INTO gist FROM regexp_matches(gist, concat_ws('|',
            '\m(?:using|add|default|partition|concurrently|tablespace|validate\s+constraint)\M',
            '[(,]\s*like\s+' || syncpool_migration.name_pattern(),
            'detach\s+partition\s+' || syncpool_migration.name_pattern() || '\s+(?:concurrently|finalize)',
            'alter\s+table\M[^;]*\m(?:set\s+unlogged|replica\s+identity\s+full)'), 'gi') m;
    END IF;

    -- These two are, or may be, string constants.
    RETURN set_config('syncpool_migration.gist', concat(key, gist,
        CASE WHEN source ~* '''\s*(now|today|tomorrow|yesterday)' THEN ';''now''' END,
        CASE WHEN source ~* 'standard_conforming_strings.*;' THEN ';''strings''' END), true);
END
$$;

-- The value of standard_conforming_strings under which a query string that changes it was parsed:
-- what it was in the last such string, or else the session's default.
CREATE FUNCTION syncpool_migration.strings_at_start(now text) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    -- The string's time, the value at its start, and the latest value.
    seen text[] := nullif(current_setting('syncpool_migration.strings', true), '');
    value text := CASE seen[1] WHEN statement_timestamp()::text THEN seen[2] ELSE seen[3] END;
BEGIN
    IF value IS NULL THEN
        SELECT reset_val INTO value FROM pg_settings WHERE name = 'standard_conforming_strings';
    END IF;
    PERFORM set_config('syncpool_migration.strings', ARRAY[statement_timestamp()::text, value, now]::text, false);
    RETURN value;
END
$$;

-- Does what ALTER PUBLICATION would.  That command keeps the publication locked until the commit,
-- so each of the application's transactions that create a table would wait for the one before.
CREATE FUNCTION syncpool_migration.set_published(rel oid, published boolean) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    pub oid := (SELECT oid FROM pg_publication, syncpool_migration.link WHERE pubname = publication);
    catalog oid := 'pg_publication_rel'::regclass;
    entry oid;
BEGIN
    IF published THEN
        entry := pg_nextoid(catalog, 'oid', 'pg_publication_rel_oid_index');
        INSERT INTO pg_publication_rel (oid, prpubid, prrelid) VALUES (entry, pub, rel);
        INSERT INTO pg_depend VALUES (catalog, entry, 0, 'pg_publication'::regclass, pub, 0, 'a'),
                                     (catalog, entry, 0, 'pg_class'::regclass, rel, 0, 'a');
    ELSE
        DELETE FROM pg_publication_rel WHERE prrelid = rel AND prpubid = pub RETURNING oid INTO entry;
        DELETE FROM pg_depend WHERE classid = catalog AND objid = entry;
    END IF;

    -- This invalidates what sessions and WAL senders have cached of the table.
    UPDATE pg_class SET relname = relname WHERE oid = rel AND entry IS NOT NULL;
END
$$;

-- Keeps a table that a statement has created or altered in the publication if it can be
-- replicated, with an identity that lets the application update it.  Returns what the other
-- server has to do.  "diverged" means that the statement gives other rows there.
--
-- A table that is stale has to be copied again.  The pool does that.  On the way back there is
-- none, so the table leaves the publication, and the rollback copies it.
CREATE FUNCTION syncpool_migration.publish(rel regclass, diverged boolean, source text, session jsonb)
RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
    t record;
    recorded "char" := syncpool_migration.forget_identity(rel);
    wanted boolean;
    stale boolean;
    keyed boolean;
    generated_key boolean;
BEGIN
    SELECT link.*,
           CASE WHEN relreplident = 'f' THEN coalesce(nullif(recorded, 'i'), 'f')
                ELSE relreplident END::"char" AS own,
           relreplident = 'f' AS whole_row,
           relpersistence = 'p' AND syncpool_migration.rows_move(rel) AS moves,
           EXISTS (SELECT FROM pg_publication_rel WHERE prrelid = rel AND prpubid =
               (SELECT oid FROM pg_publication WHERE pubname = publication)) AS published,
           ARRAY(SELECT attnum FROM pg_attribute
                 WHERE attrelid = rel AND attgenerated <> '' AND NOT attisdropped) AS generated
    INTO t FROM syncpool_migration.link, pg_class c WHERE c.oid = rel;

    -- The catalog does not show that the application has chosen the identity that we gave.
    IF t.whole_row AND strpos(lower(source COLLATE "C"), 'full') > 0 THEN
        IF rel IN (SELECT syncpool_migration.tables_altered(source, 'replica\s+identity\s+full', session)) THEN
            t.own := 'F';
        END IF;
    END IF;

    SELECT count(*) > 0, bool_or((indkey::int2[])[0 : indnkeyatts - 1] && t.generated)
    INTO keyed, generated_key FROM pg_index
    WHERE indrelid = rel AND indimmediate AND indisvalid
      AND CASE t.own WHEN 'i' THEN indisreplident WHEN 'n' THEN false ELSE indisprimary END;
    IF t.own = 'i' AND NOT keyed THEN
        t.own := 'n';
    END IF;

    wanted := t.moves AND generated_key IS NOT TRUE AND (
        keyed AND NOT t.own IN ('f', 'F') OR t.generated = '{}'
        OR current_setting('server_version_num')::int < 180000);
    IF wanted AND NOT keyed AND t.is_target THEN
        -- Core finds a row without a key by the equality of each column.
        BEGIN
            EXECUTE format('SELECT DISTINCT 1, (NULL::%s).*', rel);
        EXCEPTION WHEN undefined_function OR feature_not_supported THEN
            wanted := false;
        END;
    END IF;

    -- A new foreign key could not be validated there against a table that is not replicated.
    stale := (diverged IS TRUE OR NOT t.published OR t.is_target AND EXISTS (
                  SELECT FROM pg_constraint k WHERE conrelid = rel AND syncpool_migration.is_recent(k.xmin)
                    AND (SELECT relkind FROM pg_class WHERE oid = confrelid) = 'r'
                    AND NOT EXISTS (
                        SELECT FROM pg_publication_rel JOIN pg_publication p ON p.oid = prpubid
                        WHERE prrelid = confrelid AND pubname = t.publication)))
             AND pg_relation_size(rel) > 0;
    wanted := wanted AND NOT (stale AND t.is_target);

    IF recorded IS NOT NULL OR t.own IN ('i', 'F') OR wanted AND NOT keyed THEN
        PERFORM syncpool_migration.set_identity(rel, t.own, wanted AND NOT keyed);
    END IF;
    IF wanted <> t.published THEN
        PERFORM syncpool_migration.set_published(rel, wanted);
    END IF;

    RETURN jsonb_build_object(
        'name', rel::text, 'published', wanted, 'own', t.own, 'whole_row', wanted AND NOT keyed,
        'action', CASE WHEN wanted AND stale THEN 'copy'
                       WHEN wanted AND NOT t.published THEN 'join'
                       WHEN t.published AND NOT wanted THEN 'leave' END,
        -- What a new column holds in the old rows, which may depend on the time.
        'missing', (SELECT jsonb_object_agg(attname, attmissingval::text) FROM pg_attribute
                    WHERE attrelid = rel AND atthasmissing AND syncpool_migration.is_recent(xmin)));
END
$$;

-- For CREATE TABLE AS, whose query may give other rows on the other server, or not run at all,
-- and for a table that is LIKE one which is not there.
CREATE FUNCTION syncpool_migration.table_definition(rel regclass) RETURNS text
LANGUAGE sql AS $$
    SELECT concat(
        'CREATE ', CASE relpersistence WHEN 'u' THEN 'UNLOGGED ' END, 'TABLE ', rel, ' (',
        (SELECT string_agg(concat(
                    quote_ident(attname), ' ', format_type(atttypid, atttypmod), ' COLLATE ' ||
                    (pg_identify_object('pg_collation'::regclass,
                                        nullif(attcollation, typcollation), 0)).identity,
                    CASE WHEN attnotnull THEN ' NOT NULL' END,
                    CASE attidentity WHEN 'a' THEN ' GENERATED ALWAYS AS IDENTITY'
                                     WHEN 'd' THEN ' GENERATED BY DEFAULT AS IDENTITY' END,
                    CASE attgenerated WHEN '' THEN ' DEFAULT ' || pg_get_expr(adbin, rel)
                         ELSE ' GENERATED ALWAYS AS (' || pg_get_expr(adbin, rel) || ') STORED' END),
                    ', ' ORDER BY attnum)
         FROM pg_attribute JOIN pg_type t ON t.oid = atttypid
         LEFT JOIN pg_attrdef ON (adrelid, adnum) = (rel, attnum) WHERE attrelid = rel AND attnum > 0),
        (SELECT string_agg(format(', CONSTRAINT %I %s', conname, pg_get_constraintdef(oid)), '')
         FROM pg_constraint WHERE conrelid = rel AND contype <> 'n'),
        ') USING ', (SELECT quote_ident(amname) FROM pg_am WHERE oid = relam),
        ' WITH (' || array_to_string(reloptions, ', ') || ')',
        (SELECT ' TABLESPACE ' || quote_ident(spcname) FROM pg_tablespace WHERE oid = reltablespace
         AND NOT EXISTS (SELECT FROM syncpool_migration.exclusions WHERE kind = 'tablespaces')),
        (SELECT string_agg('; ' || pg_get_indexdef(indexrelid), '') FROM pg_index WHERE indrelid = rel
         AND indexrelid NOT IN (SELECT conindid FROM pg_constraint WHERE conrelid = rel)),
        (SELECT string_agg('; ' || pg_get_statisticsobjdef(oid), '') FROM pg_statistic_ext WHERE stxrelid = rel))
    FROM pg_class WHERE oid = rel
$$;

-- The tables whose names stand between two patterns in a text, under the application's search_path.
CREATE FUNCTION syncpool_migration.tables_named(source text, before text, after text, session jsonb)
RETURNS SETOF regclass LANGUAGE sql AS $$
    SELECT (SELECT rel
            FROM jsonb_array_elements_text(session->'schemas') WITH ORDINALITY s (nsp, place),
                 to_regclass(format('%I.%I', coalesce(names[cardinality(names) - 1], nsp),
                                    names[cardinality(names)])) rel
            WHERE rel IS NOT NULL ORDER BY place LIMIT 1)
    FROM regexp_matches(source, concat(before, '(', syncpool_migration.name_pattern(), ')', after), 'gi') m,
         parse_ident(m[1], false) names
$$;

CREATE FUNCTION syncpool_migration.tables_altered(source text, action text, session jsonb)
RETURNS SETOF regclass LANGUAGE sql AS $$
    SELECT syncpool_migration.tables_named(
        source, 'alter\s+table\M\s*(?:if\s+exists\M\s*)?(?:only\M[\s(]*)?', '[^;]*\m' || action, session)
$$;

-- What parts of the ending statement have come to here, where they might come to something else on
-- the other server.  pick.c puts these values in their place.  "altered" has the tables that it may
-- have changed, and "tables" what publish() has returned.
CREATE FUNCTION syncpool_migration.known(tag text, source text, session jsonb, rewritten boolean,
                                         altered oid[], tables jsonb)
RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
    known jsonb := jsonb_build_object('session_user', quote_ident(session->>'user'));
    words text := lower(source COLLATE "C");
BEGIN
    IF strpos(words, 'tablespace') > 0 THEN
        known := known || coalesce((SELECT '{"no tablespaces": ""}'::jsonb FROM syncpool_migration.exclusions
                                    WHERE kind = 'tablespaces' LIMIT 1), '{}');
    END IF;

    -- The server does not tell which objects these are about, and some may not move.
    IF tag IN ('GRANT', 'REVOKE', 'ALTER DEFAULT PRIVILEGES') THEN
        IF pg_my_temp_schema() <> 0
           OR EXISTS (SELECT FROM syncpool_migration.exclusions WHERE kind !~ '^table(-data|spaces)') THEN
            known := known || '{"partial": ""}';
        END IF;
    END IF;

    IF altered = '{}' IS NOT FALSE OR session->'settings'->>'standard_conforming_strings' = 'off' THEN
        RETURN known;
    END IF;

    IF rewritten AND NOT tables @? '$[*] ? (@.published == false && @.action != "leave")' THEN
        known := known || '{"emptied": ""}';
    END IF;

    -- A rewrite leaves no value for the old rows, and an empty table needs none.  A domain may reject NULL.
    IF (known ? 'emptied' OR NOT rewritten) AND tag = 'ALTER TABLE'
       AND strpos(words, 'default') > 0 AND strpos(words, 'add') > 0 THEN
        SELECT known || coalesce(jsonb_object_agg(
                   'default ' || attname, quote_nullable(array_to_string(attmissingval, ''))
                   ORDER BY atthasmissing), '{}')
        INTO known
        FROM pg_attribute WHERE attrelid = ANY (altered) AND attnum > 0 AND syncpool_migration.is_recent(xmin)
          AND (NOT rewritten OR (SELECT typtype FROM pg_type WHERE oid = atttypid) <> 'd');
    END IF;

    IF strpos(words, 'partition') > 0 THEN
        SELECT known || coalesce(jsonb_object_agg('bound ' || relname, bound), '{}') INTO known FROM (
            SELECT relname, min(pg_get_expr(relpartbound, oid)) AS bound FROM pg_class
            WHERE oid = ANY (altered) AND relispartition
            GROUP BY relname HAVING count(*) = 1) b;
    END IF;

    IF tag = 'CREATE TABLE' AND strpos(words, 'like') > 0 THEN
        SELECT known || coalesce(jsonb_object_agg(
                   'like ' || relname, syncpool_migration.table_definition(altered[1])), '{}') INTO known
        FROM syncpool_migration.tables_named(source, '[(,]\s*like\s+', '', session) model
        JOIN pg_class c ON c.oid = model JOIN pg_namespace n ON n.oid = relnamespace
        WHERE NOT syncpool_migration.in_scope(nspname, relname);
    END IF;
    RETURN known;
END
$$;

-- No event trigger fires for roles or for the database, so each change has what may have changed.
CREATE FUNCTION syncpool_migration.describe_roles(actor name) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
    elapsed bigint := txid_current() - syncpool_migration.first_xid();
BEGIN
    RETURN jsonb_build_object(
        'roles', ARRAY(
            SELECT jsonb_build_object('oid', oid, 'name', rolname, 'super', rolsuper,
                                      'is_new', oid::bigint > syncpool_migration.last_role())
            FROM pg_authid WHERE (age(xmin) <= elapsed OR rolname = actor)
              AND NOT EXISTS (SELECT FROM syncpool_migration.exclusions x
                              WHERE kind = 'role' AND rolname ~ x.name)),
        -- From 16 on, one may give no privileges, as does a creator's in the role that it has created.
        'memberships', ARRAY(SELECT jsonb_build_array(pg_get_userbyid(roleid), pg_get_userbyid(member))
                             FROM pg_auth_members m WHERE age(xmin) <= elapsed
                               AND NOT to_jsonb(m) @> '{"inherit_option": false, "set_option": false}'),
        'may_create', has_database_privilege(actor, current_database(), 'CREATE'),
        'database_owner', (SELECT pg_get_userbyid(datdba) FROM pg_database WHERE datname = current_database()));
END
$$;

-- A superuser's loop over all tables reaches ours too.  Takes back what would disturb our work.
CREATE FUNCTION syncpool_migration.reclaim(rel regclass) RETURNS void LANGUAGE plpgsql
SET syncpool_migration.writer = on AS $$
BEGIN
    EXECUTE format('ALTER TABLE %s OWNER TO CURRENT_USER', rel) || concat(
        (SELECT ', DISABLE ROW LEVEL SECURITY' FROM pg_class WHERE oid = rel AND relrowsecurity),
        (SELECT string_agg(format(', ALTER %I DROP NOT NULL', attname), '') FROM pg_attribute
         WHERE attrelid = rel AND attnum > 0 AND attnotnull AND attidentity = '' AND NOT EXISTS (
             SELECT FROM pg_index WHERE indrelid = rel AND attnum = ANY (indkey))),
        (SELECT string_agg(format(', %s TRIGGER %I', CASE tgname WHEN 'syncpool_replay'
                                  THEN 'ENABLE REPLICA' ELSE 'DISABLE' END, tgname), '')
         FROM pg_trigger WHERE tgrelid = rel));
END
$$;

-- Describes the statement that is ending, or returns NULL if there is nothing to replay.
-- "events" has what it has dropped and rewritten.
CREATE FUNCTION syncpool_migration.describe(tag text, source text, session jsonb, events jsonb)
RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
    c record;
    concerns_us boolean := events ? 'dropped' OR tag = 'DROP OWNED';
    objects jsonb := '[]';
    relations oid[] := '{}';
    tables jsonb;
    checks jsonb;
    defaults jsonb;
    change jsonb;
    statement text;
BEGIN
    FOR c IN
        SELECT DISTINCT classid, objid, schema_name, in_extension, object_type, a.*
        FROM pg_event_trigger_ddl_commands()
        LEFT JOIN LATERAL (SELECT * FROM pg_identify_object_as_address(classid, objid, 0)
                           WHERE classid IS NOT NULL OFFSET 0) a ON true
        WHERE tag <> 'CREATE TABLE' OR object_type = 'table'
    LOOP
        CONTINUE WHEN c.in_extension AND c.type IS DISTINCT FROM 'extension'
                      OR c.object_type = 'LARGE OBJECT';

        -- These go with their table.  The other server lacks an index whose build has failed.
        IF c.type IN ('index', 'statistics object', 'sequence') THEN
            CONTINUE WHEN NOT (
                SELECT syncpool_migration.in_scope(nspname, relname) AND (valid OR relkind = 'p')
                FROM (SELECT indrelid, indisvalid FROM pg_index WHERE indexrelid = c.objid AND c.type = 'index'
                      UNION ALL SELECT stxrelid, true FROM pg_statistic_ext
                      WHERE oid = c.objid AND c.type = 'statistics object'
                      UNION ALL SELECT refobjid, true FROM pg_depend
                      WHERE classid = c.classid AND objid = c.objid AND c.type = 'sequence'
                        AND refclassid = classid AND deptype IN ('a', 'i')) o (relid, valid)
                JOIN pg_class t ON t.oid = relid JOIN pg_namespace n ON n.oid = relnamespace);
        END IF;
        IF c.type IS NOT NULL AND NOT syncpool_migration.in_scope(c.schema_name, c.type, c.object_names) THEN
            IF c.object_names[1] = 'syncpool_migration' AND c.type ~ '^(table|view|trigger)' THEN
                PERFORM syncpool_migration.reclaim(format('%I.%I', VARIADIC c.object_names[1:2])::regclass);
            ELSIF c.type = 'table' AND tag = 'ALTER TABLE' THEN
                -- The rows of a table that has been renamed out of the scope would have nowhere to go.
                PERFORM syncpool_migration.set_published(c.objid, false);
            END IF;
            CONTINUE;
        END IF;
        concerns_us := true;
        CONTINUE WHEN c.type IS NULL;
        objects := objects || jsonb_build_object(
            'type', c.type, 'names', c.object_names, 'args', c.object_args,
            'facts', syncpool_migration.facts(c.classid, c.objid),
            'parked', false);
        IF c.type ~ 'constraint$' THEN
            objects := jsonb_set(objects, '{-1,parked}',
                                 (SELECT to_jsonb(NOT convalidated) FROM pg_constraint WHERE oid = c.objid));
        END IF;
        IF c.type = 'table' AND tag ~ '^(CREATE (TABLE|SCHEMA)|SELECT INTO|ALTER (TABLE|EXT))' THEN
            relations := relations || c.objid;
        END IF;
    END LOOP;
    IF NOT concerns_us OR tag = 'DROP EXTENSION' AND NOT events @> '{"dropped": [{"original": true}]}' THEN
        RETURN NULL;
    END IF;

    IF tag IN ('CREATE TABLE AS', 'SELECT INTO') THEN
        statement := syncpool_migration.table_definition(relations[1]);
    ELSIF tag ~ '^DROP ((FOREIGN )?TABLE|(MATERIALIZED )?VIEW|SEQUENCE|INDEX|SCHEMA)$' THEN
        -- Without CONCURRENTLY, and without the objects that do not move.
        SELECT format('%s IF EXISTS %s %s', tag,
                      string_agg(concat_ws('.', quote_ident(names[1]), quote_ident(names[2])), ', ')
                          FILTER (WHERE original),
                      CASE WHEN bool_or(normal AND NOT original) THEN 'CASCADE' END)
        INTO statement
        FROM jsonb_to_recordset(events->'dropped') d (names text[], original bool, normal bool)
        HAVING bool_or(original);
        IF statement IS NULL THEN
            RETURN NULL;
        END IF;
    END IF;

    -- A table can also lose its key to a DROP ... CASCADE, and be rewritten by ALTER TYPE.
    IF events <> '{}' THEN
        relations := relations || ARRAY(
            SELECT to_regclass(format('%I.%I', names[1], names[2]))::oid
            FROM jsonb_to_recordset(events->'dropped') d (type text, names text[])
            WHERE type IN ('table column', 'table constraint')
            UNION SELECT relid FROM (
                SELECT relid FROM syncpool_migration.identities WHERE own = 'i' AND syncpool_migration.may_read()
                UNION ALL SELECT oid FROM pg_class
                WHERE oid = ANY (ARRAY(SELECT relation FROM pg_locks WHERE pid = pg_backend_pid()))
                  AND relreplident = 'i' AND NOT syncpool_migration.may_read()) i
            WHERE events @? '$.dropped[*] ? (@.type == "index" && (@.original == true || @.normal == true))'
              AND NOT EXISTS (SELECT FROM pg_index WHERE indrelid = relid AND indisreplident)
            UNION SELECT jsonb_object_keys(events->'rewritten')::oid);
    END IF;
    IF events ? 'rewritten' THEN
        -- A new type of a key validates the foreign keys to it again.  Their tables come last.
        relations := relations || ARRAY(
            SELECT conrelid FROM jsonb_object_keys(events->'rewritten') r (relid)
            JOIN pg_trigger t ON tgrelid = relid::oid AND syncpool_migration.is_recent(t.xmin)
            JOIN pg_constraint k ON k.oid = tgconstraint AND confrelid = tgrelid);
    END IF;

    -- Of the descendants, only those that this transaction has locked against other changes.
    relations := array_remove(relations, NULL);
    IF relations <> '{}' THEN
        WITH RECURSIVE tree (relid) AS (
            SELECT unnest(relations)
            UNION SELECT unnest(ARRAY(SELECT inhrelid FROM pg_inherits WHERE inhparent = relid))
            FROM tree)
        SELECT jsonb_agg(syncpool_migration.publish(
                   relid, (events->'rewritten'->>relid::text)::int & 2 <> 0
                          OR events->'rewritten' ? relid::text AND source ~* '\m(using|add)\M',
                   source, session)) FILTER (WHERE relkind = 'r'), array_agg(relid)
        INTO tables, relations FROM tree, LATERAL (
            SELECT relkind FROM pg_class WHERE oid = relid AND relkind IN ('r', 'p')
              AND syncpool_migration.in_scope(
                  (SELECT nspname FROM pg_namespace WHERE oid = relnamespace), relname)
              AND (relid = ANY (relations) OR relid IN (
                  SELECT relation FROM pg_locks WHERE pid = pg_backend_pid() AND mode ~ '^(Share|(Access)?Excl)'))
            OFFSET 0) t;
    END IF;

    -- The other server may have a known value in place of one of these, or another time for 'now'.
    IF tag = 'ALTER TABLE' AND source ~* 'default'
       OR relations <> '{}' AND strpos(source, '''now''') > 0 THEN
        SELECT jsonb_agg(jsonb_build_object('rel', adrelid::regclass, 'attribute', attname,
                                            'expression', pg_get_expr(adbin, adrelid)))
        INTO defaults FROM pg_attrdef d JOIN pg_attribute ON (attrelid, attnum) = (adrelid, adnum)
        WHERE adrelid = ANY (relations) AND syncpool_migration.is_recent(d.xmin) AND attgenerated = ''
          AND (pg_my_temp_schema() = 0 OR NOT EXISTS (
              SELECT FROM pg_depend, pg_identify_object_as_address(refclassid, refobjid, 0)
              WHERE (classid, objid) = (d.tableoid, d.oid) AND object_names[1] ~ '^pg_temp'));
    END IF;

    -- Constraints that the other server may lack: it parks those that are NOT VALID, and only
    -- a concurrent detach adds one to the partition.
    IF tag IN ('ALTER TABLE', 'ALTER DOMAIN') AND source ~* 'validate|detach' THEN
        SELECT jsonb_agg(jsonb_build_object(
                   'type', CASE conrelid WHEN 0 THEN 'domain' ELSE 'table' END,
                   'owner', CASE conrelid WHEN 0 THEN contypid::regtype::text
                                          ELSE conrelid::regclass::text END,
                   'name', conname, 'definition', pg_get_constraintdef(oid)))
        INTO checks FROM (
            SELECT k.* FROM pg_event_trigger_ddl_commands()
            JOIN pg_constraint k ON (conrelid = objid OR conrelid = 0 AND contypid = objid)
            WHERE syncpool_migration.is_recent(k.xmin) AND source ~* 'validate\s+constraint'
            UNION ALL
            SELECT k.* FROM syncpool_migration.tables_named(
                source, 'detach\s+partition\s+', '\s+(?:concurrently|finalize)', session) rel
            JOIN pg_constraint k ON conrelid = rel) k
        WHERE contype = 'c' AND convalidated AND coninhcount = 0;
    END IF;

    change := jsonb_build_object(
        'statement', statement, 'objects', objects, 'tables', tables,
        'dropped', jsonb_path_query_array(events,
            '$.dropped[*] ? (@.original == true || @.type == "table" || @.type == "table column")'),
        'checks', checks, 'defaults', defaults,
        'known', CASE WHEN statement IS NULL THEN
            syncpool_migration.known(tag, source, session, events ? 'rewritten', relations, tables) END,
        'version', current_setting('server_version_num')::int);

    IF tag = 'CREATE INDEX' THEN
        -- An index whose build has failed keeps its name, which is free on the other server.
        change := jsonb_set(change, '{known,index}', to_jsonb(format('%I', objects->0->'names'->>-1)));
    ELSIF tag = 'ALTER SEQUENCE' THEN
        -- The other server's value is an old one, which new bounds may exclude.
        change := change || jsonb_build_object('restart', (
            SELECT pg_sequence_last_value(objid) FROM pg_event_trigger_ddl_commands()
            WHERE object_type = 'sequence' LIMIT 1));
    ELSIF tag IN ('CREATE TYPE', 'ALTER TYPE') THEN
        change := change || jsonb_build_object('enum', (
            SELECT jsonb_build_object('name', enumtypid::regtype, 'labels', jsonb_object_agg(enumlabel, oid))
            FROM pg_event_trigger_ddl_commands() JOIN pg_enum ON enumtypid = objid GROUP BY enumtypid LIMIT 1));
    ELSIF tag = 'DROP OWNED'
          AND NOT events @? '$.dropped[*] ? (@.type != "default acl" && @.type != "user mapping")' THEN
        -- REASSIGN OWNED fires no event trigger, and has left nothing to drop.
        change := change || jsonb_build_object('owners', (
            SELECT coalesce(jsonb_object_agg(name, owner), '{}') FROM syncpool_migration.owners));
    END IF;
    RETURN change || syncpool_migration.describe_roles((session->>'role')::name);
END
$$;

-- Sends the change, in the form that replay.sql reads.
CREATE FUNCTION syncpool_migration.send(is_nested boolean, what jsonb) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    waiting tid[] := nullif(current_setting('syncpool_migration.nested', true), '');
    unused text;
BEGIN
    -- Deleting by position takes no predicate lock, which could fail a serializable transaction.
    INSERT INTO syncpool_migration.changes
    VALUES (is_nested, txid_current(), pg_current_wal_insert_lsn() - '0/0', what)
    RETURNING waiting || ctid INTO waiting;
    IF NOT is_nested THEN
        DELETE FROM syncpool_migration.changes WHERE ctid = ANY (waiting);
    END IF;
    unused := set_config('syncpool_migration.nested', CASE WHEN is_nested THEN waiting::text ELSE '' END, true);
END
$$;

CREATE FUNCTION syncpool_migration.valid_indexes(rel oid) RETURNS name[] LANGUAGE sql AS $$
    SELECT ARRAY(SELECT relname FROM pg_index JOIN pg_class c ON c.oid = indexrelid
                 WHERE indrelid = rel AND indisvalid)
$$;

-- A concurrent build that fails leaves an invalid index, and no event trigger tells of the REINDEX
-- that mends it.  So this looks for such indexes before each statement, and when the program asks.
CREATE FUNCTION syncpool_migration.send_mended_indexes() RETURNS void LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp SET quote_all_identifiers = on AS $$
DECLARE
    build record;
BEGIN
    FOR build IN
        SELECT b.ctid, relid, known, valid FROM syncpool_migration.index_builds b,
             syncpool_migration.valid_indexes(relid) valid
        WHERE NOT known @> valid OR NOT EXISTS (SELECT FROM pg_index WHERE indrelid = relid AND NOT indisvalid)
        FOR UPDATE OF b SKIP LOCKED
    LOOP
        PERFORM syncpool_migration.send(false, jsonb_build_object(
            'tag', 'CREATE INDEX', 'role', pg_get_userbyid(relowner), 'settings', '{}'::jsonb,
            'statement', regexp_replace(pg_get_indexdef(indexrelid), 'INDEX', 'INDEX IF NOT EXISTS')))
        FROM pg_index JOIN pg_class c ON c.oid = indexrelid JOIN pg_namespace n ON n.oid = relnamespace
        WHERE indrelid = build.relid AND relname = ANY (build.valid) AND relname <> ALL (build.known)
          AND syncpool_migration.in_scope(nspname, (SELECT relname FROM pg_class WHERE oid = indrelid));

        DELETE FROM syncpool_migration.index_builds WHERE ctid = build.ctid;
        INSERT INTO syncpool_migration.index_builds SELECT build.relid, build.valid
        WHERE EXISTS (SELECT FROM pg_index WHERE indrelid = build.relid AND NOT indisvalid);
    END LOOP;
EXCEPTION WHEN serialization_failure THEN
    -- Another transaction has sent them.
END
$$;

-- The server refuses to make a published table unlogged.  So those of the role that a text may be about
-- are out of the publication while each of its statements runs.  Returns the tables that have moved.
CREATE FUNCTION syncpool_migration.make_way(tables oid[], back boolean, session jsonb) RETURNS oid[]
LANGUAGE sql AS $$
    SELECT array_agg(c.oid) FROM (
        SELECT oid FROM pg_class c
        WHERE oid = ANY (tables) AND relkind = 'r' AND pg_has_role(session->>'role', relowner, 'USAGE')
          AND back <> EXISTS (SELECT FROM syncpool_migration.link JOIN pg_publication p ON pubname = publication
                              JOIN pg_publication_rel ON prpubid = p.oid WHERE prrelid = c.oid) OFFSET 0) c,
        syncpool_migration.set_published(c.oid, back)
$$;

-- A copy holds a lock on its table, for which the statement would wait, and the application behind it.
-- So this ends the pool's sessions that read a table which the text alters or drops.  The pool tries again.
CREATE FUNCTION syncpool_migration.end_copies(source text, session jsonb) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    key text := concat(statement_timestamp(), ' ', hashtext(source), ';');
    named text := current_setting('syncpool_migration.named', true);
    code text;
BEGIN
    IF starts_with(named, key) IS NOT TRUE THEN
        code := syncpool_migration.code_of(source, session->'settings');
        SELECT concat(code, string_agg(';' || replace(m[1], ',', ';drop table '), '')) INTO code
        FROM regexp_matches(code, '\mdrop\s+(?:table|index)\s[^;]*', 'gi') m;
        WITH RECURSIVE tree (relid) AS (
            SELECT coalesce((SELECT indrelid FROM pg_index WHERE indexrelid = rel), rel)
            FROM syncpool_migration.tables_named(
                code, '\m(?:(?:alter|drop)\s+table|drop\s+index|(?:at|de)tach\s+partition|(?:policy|drop\s+trigger)'
                      '\s+(?:if\s+exists\s+)?\S+\s+on)\s+(?:if\s+exists\s+)?(?:only\s+)?',
                '(?![\w$.]|"\S|\s+(?:\.|(?:at|de)tach\s))', session) rel
            WHERE pg_has_role((session->>'role')::name, (SELECT relowner FROM pg_class WHERE oid = rel), 'USAGE')
            UNION SELECT unnest(ARRAY(SELECT inhrelid FROM pg_inherits WHERE inhparent = relid)) FROM tree)
        SELECT set_config('syncpool_migration.named', key || ARRAY(
            TABLE tree UNION SELECT confrelid FROM tree JOIN pg_constraint ON conrelid = relid
            WHERE contype = 'f' AND code ~* '\mdrop\s+(table|constraint)')::text, true) INTO named;
    END IF;
    PERFORM pg_terminate_backend(l.pid) FROM pg_locks l, pg_stat_get_activity(l.pid) a
    WHERE granted AND relation = ANY (split_part(named, ';', 2)::oid[]) AND a.pid = l.pid AND datid = database
      AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
      AND starts_with(application_name, 'syncpool_') AND pg_get_userbyid(usesysid) = current_user;
    PERFORM pg_stat_clear_snapshot();
END
$$;

-- A concurrent detach takes effect with its first transaction, which commits this row, and may never
-- end.  Statements on the parent pass over the partition from then on.
CREATE FUNCTION syncpool_migration.send_detach(session jsonb) RETURNS void LANGUAGE sql AS $$
    SELECT syncpool_migration.send(false, syncpool_migration.describe_roles((session->>'role')::name) ||
        jsonb_build_object('tag', 'ALTER TABLE', 'role', session->'role', 'statement',
                           format('ALTER TABLE %s DETACH PARTITION %s', inhparent::regclass, rel)))
    FROM syncpool_migration.tables_named(
             syncpool_migration.code_of(current_query(), session->'settings'),
             '^[^;]*\mdetach\s+partition\s+', '\s+concurrently[\s;]*$', session) rel
    JOIN pg_inherits ON inhrelid = rel, pg_identify_object_as_address('pg_class'::regclass, inhparent, 0)
    WHERE syncpool_migration.in_scope(object_names[1], object_names[2])
$$;

-- Must not write as a DROP begins: DROP INDEX CONCURRENTLY must be its transaction's first write.
CREATE FUNCTION syncpool_migration.capture() RETURNS event_trigger LANGUAGE plpgsql
SECURITY DEFINER
SET search_path = pg_catalog, pg_temp SET lc_messages = 'C' SET quote_all_identifiers = on
SET standard_conforming_strings = on SET transform_null_equals = off SET array_nulls = on
SET datestyle = 'ISO' SET intervalstyle = 'postgres' SET extra_float_digits = 3
SET timezone = 'UTC0' SET bytea_output = 'hex' SET client_min_messages = error
SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_indexscan = on
SET enable_tidscan = on SET enable_bitmapscan = off SET enable_hashjoin = off
SET enable_mergejoin = off SET enable_nestloop = on SET enable_hashagg = off SET jit = off
AS $$
DECLARE
    -- An element for each statement that is running, the innermost first.
    stack jsonb;
    session jsonb;
    context text;
    nested boolean := false;
    place int;
    change jsonb;
    -- The text that has the statement.  If it is "framed", it goes on with the rest of the context.
    source text;
    framed boolean;
    gist text;
    ignored boolean := current_setting('syncpool_migration.writer', true) IS NOT DISTINCT FROM 'on';
    unused text;
BEGIN
    IF TG_TAG = 'REINDEX' OR syncpool_migration.changes_oid() <> 'syncpool_migration.changes'::regclass::bigint THEN
        RETURN;
    END IF;
    stack := coalesce(nullif(current_setting('syncpool_migration.stack', true), ''), '[]');
    IF TG_EVENT <> 'ddl_command_start' AND stack = '[]' THEN
        stack := '[{}]';
    END IF;
    unused := set_config('syncpool_migration.stack', CASE TG_EVENT
        WHEN 'ddl_command_start' THEN jsonb_build_array(jsonb_build_object('tag', TG_TAG)) || stack
        WHEN 'ddl_command_end' THEN stack - 0 ELSE stack END::text, true);

    -- A worker of replication runs statements of its own.
    IF TG_EVENT = 'ddl_command_end' THEN
        ignored := ignored OR pg_replication_origin_session_is_setup();
    ELSIF ignored THEN
        RETURN;
    ELSIF TG_EVENT = 'ddl_command_start' THEN
        IF NOT starts_with(TG_TAG, 'DROP') AND stack = '[]' AND syncpool_migration.may_read() THEN
            PERFORM syncpool_migration.send_mended_indexes() FROM syncpool_migration.index_builds LIMIT 1;
        END IF;
        IF TG_TAG NOT IN ('ALTER TABLE', 'CREATE INDEX', 'DROP TABLE', 'DROP INDEX', 'DROP TRIGGER',
                          'CREATE POLICY', 'ALTER POLICY', 'DROP POLICY') THEN
            RETURN;
        END IF;
    ELSIF TG_EVENT = 'table_rewrite' THEN
        unused := set_config('syncpool_migration.stack', jsonb_set(stack, '{0,rewritten}',
            coalesce(stack->0->'rewritten', '{}') || jsonb_build_object(
                pg_event_trigger_table_rewrite_oid(),
                pg_event_trigger_table_rewrite_reason()))::text, true);
        RETURN;
    ELSIF TG_EVENT = 'sql_drop' THEN
        PERFORM set_config('syncpool_migration.stack', jsonb_set(stack, '{0,dropped}',
            jsonb_agg(jsonb_build_object('type', object_type, 'names', address_names,
                'args', address_args, 'original', original, 'normal', normal)))::text, true)
        FROM pg_event_trigger_dropped_objects()
        WHERE (original OR normal OR object_type ~ '^(table|index)') AND NOT is_temporary
          AND syncpool_migration.in_scope(schema_name, object_type, address_names)
        HAVING count(*) > 0;
        RETURN;
    END IF;

    -- The first line is about this function.
    GET DIAGNOSTICS context = PG_CONTEXT;
    context := substr(context, strpos(context || E'\n', E'\n') + 1);
    IF TG_EVENT = 'ddl_command_end' AND stack - 0 <> '[]' THEN
        nested := EXISTS (SELECT FROM pg_event_trigger JOIN pg_proc p ON p.oid = evtfoid
                          WHERE evtname !~ '^syncpool_' AND strpos(replace(context, '"', ''), proname || '() line ') > 0);

        -- These run the same statements on the other server.
        IF NOT nested AND (stack - 0) @? '$[*].tag ? (@ like_regex "EXTENSION|^REFRESH")' THEN
            RETURN;
        END IF;
    END IF;

    framed := starts_with(context, 'SQL statement "');
    IF framed OR context = '' THEN
        source := CASE WHEN framed THEN substr(context, 16) ELSE current_query() END;
    ELSE
        SELECT min(prosrc) INTO source FROM pg_proc
        WHERE proname = substring(context FROM '^SQL function "([^\n]*)" statement')::name AND prolang = 14
        HAVING count(DISTINCT prosrc) = 1;
    END IF;
    session := current_setting('syncpool_migration.session');
    gist := syncpool_migration.gist(source, session);

    -- A concurrent build commits this row together with its index, before that is valid.
    IF TG_TAG = 'CREATE INDEX' AND context = '' AND gist ~* 'concurrently' THEN
        IF TG_EVENT = 'ddl_command_start' THEN
            INSERT INTO syncpool_migration.index_builds
            SELECT rel, syncpool_migration.valid_indexes(rel), statement_timestamp()
            FROM syncpool_migration.tables_named(syncpool_migration.code_of(current_query(), session->'settings'),
                                                 '\mon\s+(?:only\s+)?', '', session) rel
            WHERE rel IS NOT NULL;
        ELSIF syncpool_migration.may_read() THEN
            DELETE FROM syncpool_migration.index_builds WHERE began = statement_timestamp();
        END IF;
    END IF;

    IF TG_EVENT = 'ddl_command_start' THEN
        -- The pool has slots only while it has work, and shortly after.
        IF TG_TAG <> 'CREATE INDEX'
           AND EXISTS (SELECT FROM pg_get_replication_slots() WHERE starts_with(slot_name, 'syncpool_')) THEN
            PERFORM syncpool_migration.end_copies(source, session);
        END IF;
        IF TG_TAG = 'ALTER TABLE' AND gist ~* 'unlogged' THEN
            unused := set_config('syncpool_migration.stack', (jsonb_build_object(
                'tag', TG_TAG, 'away', syncpool_migration.make_way(ARRAY(
                    SELECT syncpool_migration.tables_altered(gist, 'set\s+unlogged', session)::oid),
                    false, session)::text) || stack)::text, true);
        END IF;
        IF TG_TAG = 'ALTER TABLE' AND context = '' AND gist ~* 'concurrently' THEN
            PERFORM syncpool_migration.send_detach(session);
        END IF;
        RETURN;
    ELSIF context = '' AND strpos(gist, '''strings''') > 0 THEN
        session := jsonb_set(session, '{settings,standard_conforming_strings}', to_jsonb(
            syncpool_migration.strings_at_start(session->'settings'->>'standard_conforming_strings')));
    END IF;

    IF stack->0 ? 'away' THEN
        PERFORM syncpool_migration.make_way((stack->0->>'away')::oid[], true, session);
    END IF;
    IF TG_TAG NOT IN ('CREATE TABLE AS', 'SELECT INTO') THEN
        place := syncpool_migration.locate(context);
    END IF;
    IF ignored THEN
        RETURN;
    END IF;

    BEGIN
        IF session = '{}' THEN
            RAISE 'its role may not read the settings of its session';
        ELSIF stack->0 ? 'failure' THEN
            RAISE '%', stack->0->>'failure';
        ELSIF TG_TAG <> 'REFRESH MATERIALIZED VIEW' THEN
            change := syncpool_migration.describe(TG_TAG, gist, session, (stack->0) - 'tag' - 'away');
        END IF;
    EXCEPTION WHEN OTHERS THEN
        change := jsonb_build_object('failure', SQLERRM, 'source', source);
    END;

    BEGIN
        IF change IS NULL THEN
            -- What it has caused still has to be replayed.
            IF nested OR coalesce(current_setting('syncpool_migration.nested', true), '') = '' THEN
                RETURN;
            END IF;
            change := '{"statement": ""}';
        ELSIF change->>'statement' IS NOT NULL OR change ? 'failure' THEN
            NULL;
        ELSIF (SELECT is_target FROM syncpool_migration.link) THEN
            change := change || jsonb_build_object('statement', syncpool_migration.pick_statement(
                source, framed, place, TG_TAG,
                (session->'settings'->>'standard_conforming_strings')::boolean, change->'known'));
        ELSIF context = '' AND stack - 0 = '[]' THEN
            -- A string of many statements is sent once in a transaction.
            change := change || jsonb_build_object('position', place, 'query', CASE
                WHEN current_setting('syncpool_migration.sent', true)
                     IS DISTINCT FROM statement_timestamp()::text THEN source END);
            unused := set_config('syncpool_migration.sent', statement_timestamp()::text, true);
        ELSE
            change := change || jsonb_build_object('source', source, 'framed', framed, 'position', place);
        END IF;
    EXCEPTION WHEN OTHERS THEN
        change := change || jsonb_build_object('failure', SQLERRM, 'source', source);
    END;
    IF change ? 'failure' THEN
        RAISE LOG 'pg_syncpool could not record a schema change: %', change->>'failure';
    END IF;
    PERFORM syncpool_migration.send(nested, change || (session - 'schemas' - 'user') || jsonb_build_object('tag', TG_TAG));
EXCEPTION WHEN OTHERS THEN
    RAISE LOG 'pg_syncpool could not record a schema change: %', SQLERRM;

    -- The error has undone our change of the stack.  It is reported as the statement ends.
    change := jsonb_build_object('tag', TG_TAG, 'failure', SQLERRM);
    BEGIN
        stack := CASE WHEN jsonb_typeof(stack) = 'array' THEN stack ELSE '[]' END;
        unused := set_config('syncpool_migration.stack', CASE TG_EVENT
            WHEN 'ddl_command_start' THEN change || stack
            WHEN 'ddl_command_end' THEN stack - 0 ELSE change || (stack - 0) END::text, true);
        IF TG_EVENT = 'ddl_command_end' AND NOT ignored THEN
            PERFORM syncpool_migration.send(nested, change);
        END IF;
    EXCEPTION WHEN OTHERS THEN
        RAISE LOG 'pg_syncpool could not report that: %', SQLERRM;
    END;
END
$$;
