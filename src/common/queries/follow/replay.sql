-- The trigger that replays schema changes in the apply worker; see base.sql.
\ir ../setup.psql

-- Has no privileges of its own.
CREATE FUNCTION syncpool_migration.run(statement text, settings text[]) RETURNS boolean
LANGUAGE plpgsql SET check_function_bodies = off AS $$
BEGIN
    PERFORM pg_catalog.set_config(settings[i][1], settings[i][2], true)
    FROM pg_catalog.generate_subscripts(settings, 1) i;
    EXECUTE statement;
    RETURN true;
END
$$;

-- Runs a statement on the source, which has no extension.  A refresh runs as the view's owner,
-- in an operation that cannot change its role, leave work for the commit or keep a setting.
CREATE FUNCTION syncpool_migration.run_as(statement text, role name, settings text[]) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    EXECUTE format('CREATE MATERIALIZED VIEW syncpool_migration.runner USING heap AS
                    SELECT syncpool_migration.run(%L, %L) WITH NO DATA', statement, settings);
    EXECUTE format('ALTER MATERIALIZED VIEW syncpool_migration.runner OWNER TO %I', role);
    REFRESH MATERIALIZED VIEW syncpool_migration.runner;
    DROP MATERIALIZED VIEW syncpool_migration.runner;
END
$$;

-- The facts of one of the other server's objects here, or NULL if there is no such object.
CREATE FUNCTION syncpool_migration.local_facts(type text, names text[], args text[]) RETURNS text[]
LANGUAGE plpgsql AS $$
BEGIN
    RETURN (SELECT syncpool_migration.facts(classid, objid)
            FROM pg_get_object_address(type, names, args));
EXCEPTION WHEN syntax_error_or_access_rule_violation OR invalid_schema_name OR data_exception THEN
    RETURN NULL;
END
$$;

CREATE FUNCTION syncpool_migration.objects(change jsonb, list text)
RETURNS TABLE (type text, names text[], theirs text[], ours text[]) LANGUAGE sql AS $$
    SELECT type, names, facts, syncpool_migration.local_facts(type, names, args)
    FROM jsonb_to_recordset(change->list)
        o (type text, names text[], args text[], facts text[], parked boolean)
    WHERE parked IS NOT TRUE
$$;

-- The tables of a change that exist here.
CREATE FUNCTION syncpool_migration.tables(change jsonb)
RETURNS TABLE (rel regclass, published boolean, action text, own "char", whole_row boolean, missing jsonb)
LANGUAGE sql AS $$
    SELECT to_regclass(name), published, action, own, whole_row, missing
    FROM jsonb_to_recordset(nullif(change->'tables', 'null'))
        t (name text, published boolean, action text, own "char", whole_row boolean, missing jsonb)
    WHERE to_regclass(name) IS NOT NULL
$$;

-- Whether a table's rows are not the other server's of this moment, and will be replaced anyway:
-- by its sync, or by the switchover.  "named" means that the other server has this table, as a guard shows too.
CREATE FUNCTION syncpool_migration.is_behind(rel regclass, named boolean) RETURNS boolean LANGUAGE sql AS $$
    SELECT coalesce(
        (SELECT srsubstate <> 'r' FROM pg_subscription_rel JOIN syncpool_migration.worker ON subid = srsubid
         WHERE srrelid = rel),
        named AND syncpool_migration.rows_move(rel))
$$;

-- Runs a statement.  A table that is to be copied is emptied first, and one that is behind if its
-- rows make the statement fail.  The source keeps those of a table that leaves, in case the target is lost.
CREATE FUNCTION syncpool_migration.run_on_rows(change jsonb, statement text, settings text[]) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    is_target boolean := (SELECT is_target FROM syncpool_migration.link);
    named regclass[] := ARRAY(SELECT rel FROM syncpool_migration.tables(change));
    kept regclass[] := ARRAY(SELECT rel FROM syncpool_migration.tables(change) WHERE action = 'leave' AND NOT is_target);
    stale regclass[] := ARRAY(SELECT rel FROM syncpool_migration.tables(change)
                              WHERE action IS NOT NULL AND rel <> ALL (kept));
    losing regclass[] := ARRAY(
        SELECT to_regclass(format('%I.%I', names[1], names[2]))
        FROM jsonb_to_recordset(change->'dropped') d (type text, names text[])
        WHERE type IN ('table', 'table column'));
    copy_all boolean := false;
    has_waited boolean := false;
    emptied regclass;
    behind regclass[];
    nsp text;
    relname text;
    culprit regclass;
BEGIN
    LOOP
        BEGIN
            FOREACH emptied IN ARRAY stale LOOP
                CONTINUE WHEN is_target AND emptied IN (SELECT srrelid FROM pg_subscription_rel);
                EXECUTE format('DELETE FROM ONLY %s', emptied);
            END LOOP;
            IF is_target THEN
                PERFORM syncpool_migration.replay_statement(statement, (change->>'role')::name, settings,
                                                            losing, stale, copy_all, has_waited);
            ELSE
                PERFORM syncpool_migration.run_as(statement, (change->>'role')::name, settings);
            END IF;
            RETURN;
        EXCEPTION WHEN lock_not_available THEN
            IF has_waited THEN
                RAISE;
            END IF;
            has_waited := true;
        WHEN integrity_constraint_violation OR data_exception THEN
            GET STACKED DIAGNOSTICS nsp = SCHEMA_NAME, relname = TABLE_NAME;
            culprit := CASE WHEN relname <> '' THEN to_regclass(format('%I.%I', nsp, relname)) END;

            -- The storage into which the pool loads a table depends on that table.
            behind := ARRAY(
                SELECT rel FROM unnest(named || culprit || ARRAY(
                    SELECT refobjid::regclass FROM pg_depend WHERE nsp = 'pg_catalog' AND objid = culprit
                      AND classid = 'pg_class'::regclass AND refclassid = classid)) rel
                WHERE rel <> ALL (stale)
                  AND (rel = ANY (kept) OR syncpool_migration.is_behind(
                           rel, rel = ANY (named) OR change->>'tag' = 'CREATE INDEX'
                                OR EXISTS (SELECT FROM pg_trigger WHERE (tgrelid, tgname) = (rel, 'syncpool_fence')))));
            IF behind <> '{}' THEN
                stale := stale || behind;
            ELSIF SQLSTATE = '23503' AND is_target AND NOT copy_all THEN
                -- The table that a new foreign key references may be behind.  A copy checks no key.
                copy_all := true;
                stale := stale || ARRAY(SELECT unnest(named) INTERSECT SELECT srrelid FROM pg_subscription_rel);
            ELSE
                RAISE;
            END IF;
        END;
    END LOOP;
END
$$;

-- Runs the statement of a change.  Returns false if it had been made here by hand.
CREATE FUNCTION syncpool_migration.execute(change jsonb, statement text) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    settings text[] := ARRAY(
        -- UTC0 needs no time zone database.
        SELECT ARRAY[key, CASE WHEN key = 'timezone' AND value ~ '^(Etc/)?UTC$' THEN 'UTC0' ELSE value END]
        FROM jsonb_each_text(change->'settings')
        WHERE NOT (key = 'lc_monetary' AND statement !~* 'money' OR key = 'default_tablespace'
                   AND EXISTS (SELECT FROM syncpool_migration.exclusions WHERE kind = 'tablespaces')));
    code text := syncpool_migration.code_of(statement, change->'settings');
    looks_done boolean;
    before text[];
    forced oid[];
    absent text;
    rel regclass;
    defaults text;
BEGIN
    -- From 18 on a NOT NULL has a name, which on the other server is free for another constraint.
    IF change->>'tag' = 'ALTER TABLE' AND (change->'version')::int < 180000 AND code ~* 'not_null' THEN
        FOR rel IN SELECT t.rel FROM syncpool_migration.tables(change) t
                   UNION SELECT pg_partition_ancestors(t.rel) FROM syncpool_migration.tables(change) t
        LOOP
            UPDATE pg_constraint SET conname = left(conname, 50) || oid
            WHERE conrelid = rel AND contype = 'n' AND strpos(lower(code), lower(conname)) > 0;
        END LOOP;
    END IF;

    SELECT coalesce(bool_and(coalesce(ours @> theirs, false)), true),
           array_agg(fact) FILTER (WHERE fact IS NOT NULL)
    INTO looks_done, before
    FROM syncpool_migration.objects(change, 'objects') LEFT JOIN unnest(ours) fact ON true;
    looks_done := looks_done AND NOT EXISTS (
        SELECT FROM syncpool_migration.objects(change, 'dropped') WHERE ours IS NOT NULL);

    -- These stay even if the statement counts as done, as does the end of a concurrent detach.
    PERFORM syncpool_migration.run_on_rows(
        change, format('ALTER %s %s ADD CONSTRAINT %I %s', type, owner, name, definition), '{}')
    FROM jsonb_to_recordset(nullif(change->'checks', 'null'))
        k (type text, owner text, name text, definition text)
    WHERE code ~* 'validate\s+constraint|detach\s+partition' AND code !~* '\madd\s+(constraint|check)\M'
      AND NOT EXISTS (
        SELECT FROM pg_constraint WHERE conname = name AND CASE type
            WHEN 'table' THEN conrelid = to_regclass(owner) ELSE contypid = to_regtype(owner) END);

    -- A statement may drop a constraint that is parked, and do more than that.
    SELECT concat(string_agg(format('ALTER TABLE %s ADD CONSTRAINT %I CHECK (true) %s NOT VALID;', c.oid::regclass,
                                    names[3], CASE relkind WHEN 'r' THEN 'NO INHERIT' END), ''), statement)
    INTO statement FROM syncpool_migration.objects(change, 'dropped')
    JOIN pg_class c ON c.oid = to_regclass(quote_ident(names[1]) || '.' || quote_ident(names[2]))
    WHERE change->>'tag' = 'ALTER TABLE' AND type = 'table constraint' AND ours IS NULL
      AND names[3] !~ '_not_null\d*$';

    IF change->>'restart' IS NOT NULL AND code ~* '\m(as|(min|max)value)\M'
       AND code !~* '\m(restart|rename|owner|set)\M' THEN
        statement := format(E'%s\nRESTART %s', statement, (change->>'restart')::bigint);
    END IF;

    -- Without this, DROP OWNED would drop what the other server has reassigned.  Nothing is
    -- recorded of what the bootstrap superuser owns.
    IF change->>'owners' IS NOT NULL THEN
        SELECT concat(string_agg(format('REASSIGN OWNED BY %I TO %I;', owner, heir), ''), statement)
        INTO statement FROM (
            SELECT owner, coalesce(min(change->'owners'->>name), pg_get_userbyid(10)) AS heir
            FROM syncpool_migration.owners GROUP BY owner) o
        WHERE NOT EXISTS (SELECT FROM jsonb_each_text(change->'owners') WHERE value = owner)
          AND owner IN (SELECT coalesce(replace(m[1], '""', '"'), lower(m[2]))
                        FROM regexp_matches(code, '"((?:[^"]|"")+)"|([\w$]+)', 'g') m);
    END IF;

    BEGIN
        -- A foreign key is validated under the policies, which may need the application's session.
        WITH lifted AS (
            UPDATE pg_class SET relforcerowsecurity = false
            WHERE change->>'tag' = 'ALTER TABLE' AND code ~* '\m(references|validate|attach|type)\M'
              AND code !~* '\mforce\M' AND relforcerowsecurity AND pg_has_role((change->>'role')::name, relowner, 'USAGE')
            RETURNING oid)
        SELECT array_agg(oid) INTO forced FROM lifted;
        PERFORM syncpool_migration.run_on_rows(change, statement, settings);
        UPDATE pg_class SET relforcerowsecurity = true WHERE oid = ANY (forced);

        -- An index or a constraint without a name can be created twice.
        IF looks_done AND EXISTS (
            SELECT FROM syncpool_migration.objects(change, 'objects'), unnest(ours) fact
            WHERE fact ~ '^(index|constraint) ' AND fact <> ALL (before)) THEN
            RAISE duplicate_object;
        END IF;
    EXCEPTION WHEN syntax_error_or_access_rule_violation OR invalid_schema_name
                   OR invalid_parameter_value OR object_not_in_prerequisite_state THEN
        -- Only the errors of a second run: what it makes is there, or what it takes away is not.
        IF looks_done AND (
            SQLSTATE IN ('42701', '42710', '42723', '42P06', '42P07', '42P16')
            OR code ~* '\mattach\s+partition\M' AND (SQLSTATE = '42809' OR SQLSTATE = '42P01' AND EXISTS (
                SELECT FROM syncpool_migration.exclusions WHERE kind IN ('schema', 'table')))
            OR SQLSTATE IN ('42703', '42704', '42883', '42P01', '3F000', '22023', '55000') AND (
                change->'objects' @> '[{"parked": true}]'
                OR change->'dropped' <> '[]' AND change->>'tag' <> 'DROP OWNED'
                OR change->>'tag' ~ '^ALTER' AND code ~* '\m(rename|set\s+schema|detach\s+partition)\M')) THEN
            RETURN false;
        END IF;

        -- The switchover brings large objects, with their owners, privileges and comments.
        IF SQLSTATE = '42704' AND code ~* '(^\s*alter|\mon)\s+large\s+object\s+\d' THEN
            RETURN false;
        END IF;
        RAISE;
    END;

    SELECT type || ' ' || array_to_string(names, '.') INTO absent
    FROM syncpool_migration.objects(change, 'objects')
    WHERE ours IS NULL AND type IN ('table', 'view', 'function', 'type', 'schema');
    IF FOUND THEN
        RAISE 'the statement has not created %', absent;
    END IF;

    SELECT string_agg(format('ALTER TABLE ONLY %s ALTER %I SET DEFAULT %s;', d.rel, attribute, expression), '')
    INTO defaults FROM jsonb_to_recordset(nullif(change->'defaults', 'null'))
        d (rel text, attribute name, expression text)
    JOIN pg_attribute ON (attrelid, attname) = (to_regclass(d.rel), attribute)
    LEFT JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum)
    WHERE pg_get_expr(adbin, adrelid) IS DISTINCT FROM expression;
    IF defaults IS NOT NULL THEN
        PERFORM syncpool_migration.run_on_rows(jsonb_build_object('role', change->'role'), defaults, '{}');
    END IF;
    RETURN true;
END
$$;

-- Gives roles what a statement may need of them; the switchover brings the rest.  A new role
-- cannot log in, and keeps what it gets.  Any other only borrows it, so this returns the statements
-- that take it back.  A role that is no twin is somebody else's.  It gains nothing but in this
-- database, unless a superuser of its name has run the statement, who could have named any role.
CREATE FUNCTION syncpool_migration.follow_roles(change jsonb) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    actor name := change->>'role';
    undo text := '';
    r record;
BEGIN
    FOR r IN SELECT n.name, rolname
        FROM jsonb_to_recordset(change->'roles') n (oid oid, name name)
        JOIN syncpool_migration.twins ON there = n.oid JOIN pg_authid a ON a.oid = here
        WHERE to_regrole(quote_ident(n.name)) IS NULL AND here <> 10 AND rolname <> session_user
    LOOP
        EXECUTE format('ALTER ROLE %I RENAME TO %I', r.rolname, r.name);
        UPDATE syncpool_migration.made_roles SET name = r.name WHERE name = r.rolname;
    END LOOP;

    FOR r IN SELECT n.*, a.oid AS here, rolsuper, n.name IN (SELECT name FROM syncpool_migration.made_roles)
                                                 AND NOT rolcanlogin AS made
        FROM jsonb_to_recordset(change->'roles') n (oid oid, name name, super boolean, is_new boolean)
        LEFT JOIN pg_authid a ON rolname = n.name
    LOOP
        IF r.here IS NULL AND r.is_new THEN
            EXECUTE format('CREATE ROLE %I %sSUPERUSER', r.name, CASE WHEN NOT r.super THEN 'NO' END);
            INSERT INTO syncpool_migration.made_roles VALUES (r.name, r.oid)
            ON CONFLICT (name) DO UPDATE SET twin = r.oid;
        ELSIF r.rolsuper <> r.super AND r.here <> 10 AND r.name <> session_user
              AND (r.name = actor OR (r.here, r.oid) IN (TABLE syncpool_migration.twins)) THEN
            EXECUTE format('ALTER ROLE %I %sSUPERUSER', r.name, CASE WHEN NOT r.super THEN 'NO' END);
            IF NOT r.made THEN
                undo := undo || format('ALTER ROLE %I %sSUPERUSER;', r.name, CASE WHEN r.super THEN 'NO' END);
            END IF;
        END IF;
    END LOOP;

    FOR r IN SELECT DISTINCT g.oid AS role, m.oid AS member, EXISTS (
                 SELECT FROM syncpool_migration.made_roles WHERE name IN (g.rolname, m.rolname)) AS made
        FROM jsonb_array_elements(change->'memberships') pair
        JOIN pg_authid g ON g.rolname = pair->>0 JOIN pg_authid m ON m.rolname = pair->>1
        WHERE NOT EXISTS (SELECT FROM pg_auth_members WHERE roleid = g.oid AND member = m.oid)
    LOOP
        -- It would close a circle with one that has been revoked since.
        CONTINUE WHEN r.role IN (
            WITH RECURSIVE members (oid) AS (
                SELECT r.member UNION SELECT member FROM members JOIN pg_auth_members ON roleid = members.oid)
            TABLE members);
        CONTINUE WHEN NOT r.made AND NOT ARRAY[r.role, r.member] <@ ARRAY(
            SELECT here FROM syncpool_migration.twins UNION SELECT oid FROM pg_authid WHERE rolname ~ '^pg_');
        EXECUTE format('GRANT %s TO %s', r.role::regrole, r.member::regrole);
        IF NOT r.made THEN
            undo := undo || format('REVOKE %s FROM %s;', r.role::regrole, r.member::regrole);
        END IF;
    END LOOP;

    IF to_regrole(quote_ident(change->>'database_owner'))
       <> (SELECT datdba FROM pg_database WHERE datname = current_database()) THEN
        EXECUTE format('ALTER DATABASE %I OWNER TO %I', current_database(), change->>'database_owner');
    END IF;
    IF (change->'may_create')::boolean AND NOT has_database_privilege(actor, current_database(), 'CREATE') THEN
        EXECUTE format('GRANT CREATE ON DATABASE %I TO %I', current_database(), actor);
        undo := undo || format('REVOKE CREATE ON DATABASE %I FROM %I;', current_database(), actor);
    END IF;
    RETURN undo;
END
$$;

-- Gives the old rows of a table the other server's value for each new column.  Returns false
-- if the table has to be copied instead.  Reading a value of another type could run its owner's code.
CREATE FUNCTION syncpool_migration.fill_columns(rel regclass, missing jsonb, are_new boolean)
RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    a record;
BEGIN
    FOR a IN SELECT attnum, atttypid, atttypmod, value FROM pg_attribute
             JOIN jsonb_each_text(missing) ON key = attname
             WHERE attrelid = rel AND attmissingval::text IS DISTINCT FROM value
               AND (atthasmissing OR NOT are_new) AND pg_relation_size(rel) > 0
    LOOP
        IF NOT are_new OR a.atttypid >= 10000 THEN
            RETURN false;
        END IF;
        UPDATE pg_attribute SET attmissingval = array_in(a.value::cstring, a.atttypid, a.atttypmod)
        WHERE attrelid = rel AND attnum = a.attnum;
        IF EXISTS (SELECT FROM pg_index WHERE indrelid = rel AND syncpool_migration.is_recent(xmin)) THEN
            EXECUTE format('REINDEX TABLE %s', rel);
        END IF;
    END LOOP;
    RETURN true;
END
$$;

-- Before we park what a change has brought.  Returns true.
CREATE FUNCTION syncpool_migration.note_parkable(with_copy boolean) RETURNS boolean LANGUAGE sql AS $$
    SELECT syncpool_migration.note_parked(json_agg(p), with_copy, true) FROM syncpool_migration.parkable p;
    SELECT true
$$;

-- Makes the subscription's tables, their identities and their triggers follow a change.
CREATE FUNCTION syncpool_migration.follow_tables(change jsonb, executed boolean) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    link record;
    t record;
    trigger record;
    lift text;
    noted boolean := false;
BEGIN
    SELECT is_target, subid INTO link FROM syncpool_migration.link, syncpool_migration.worker;

    FOR t IN SELECT * FROM syncpool_migration.tables(change) LOOP
        -- We update its catalog rows, and like any DDL must have locked it first.
        IF NOT executed AND (SELECT relkind IN ('r', 'p') FROM pg_class WHERE oid = t.rel) THEN
            EXECUTE format('LOCK ONLY %s IN ACCESS SHARE MODE', t.rel);
        END IF;

        -- Without an identity it must not stay in this server's publication, from when it was in use.
        -- From 18 on, one that has a generated column does not count.
        IF NOT t.published OR EXISTS (SELECT FROM pg_attribute WHERE attrelid = t.rel AND attgenerated <> '') THEN
            PERFORM syncpool_migration.set_published(t.rel, false);
        END IF;

        -- If the application has chosen FULL, its statement has set that.  Otherwise it is the program's.
        IF t.own <> 'f' OR t.own = (SELECT relreplident FROM pg_class WHERE oid = t.rel) THEN
            PERFORM syncpool_migration.forget_identity(t.rel);
            PERFORM syncpool_migration.set_identity(t.rel, t.own, t.whole_row);
        END IF;
        IF t.action IS NULL AND NOT syncpool_migration.fill_columns(t.rel, t.missing, executed) THEN
            t.action := 'copy';
        END IF;

        IF t.action IS NOT NULL AND link.is_target THEN
            PERFORM syncpool_migration.replay_table(t.rel, t.action);
        ELSIF t.action IN ('join', 'leave') THEN
            IF NOT executed AND change->>'tag' ~ '^(CREATE|SELECT)' AND pg_relation_size(t.rel) > 0 THEN
                RAISE 'table % has been made and filled by hand; save its rows and truncate it', t.rel;
            END IF;
            IF t.action = 'join' THEN
                EXECUTE format('DELETE FROM ONLY %s', t.rel);
            END IF;
            DELETE FROM pg_subscription_rel WHERE srsubid = link.subid AND srrelid = t.rel;
            INSERT INTO pg_subscription_rel SELECT link.subid, t.rel, 'r', '0/0' WHERE t.action = 'join';
        END IF;
    END LOOP;

    -- NOT VALID constraints would reject old rows: a table's in a copy, and a domain's also in
    -- an update.  The switchover adds them again; see park.c.
    FOR lift IN SELECT format('ALTER TABLE %s DROP CONSTRAINT IF EXISTS %I', conrelid::regclass, conname)
        FROM (SELECT rel FROM syncpool_migration.tables(change)
              JOIN pg_subscription_rel ON (srrelid, srsubid) = (rel, link.subid) AND srsubstate <> 'r') copied,
             LATERAL (SELECT rel UNION SELECT pg_partition_ancestors(rel)) a (relid)
        JOIN pg_constraint ON conrelid = a.relid AND contype = 'c' AND conislocal AND NOT convalidated
        UNION ALL
        SELECT format('ALTER DOMAIN %s DROP CONSTRAINT %I', contypid::regtype, conname) FROM pg_constraint
        WHERE change->>'tag' = 'ALTER DOMAIN' AND contypid <> 0 AND NOT convalidated AND syncpool_migration.is_recent(xmin)
    LOOP
        noted := CASE WHEN noted THEN true ELSE syncpool_migration.note_parkable(true) END;
        EXECUTE lift;
    END LOOP;

    -- The server that the application has left guards its new tables too; see guard.c.
    IF NOT link.is_target AND change->>'tag' ~ '^(CREATE (TABLE|SCHEMA)|SELECT INTO|(CREATE|ALTER) EXTENSION)'
       AND to_regclass('syncpool_migration.armed') IS NOT NULL THEN
        FOR t IN SELECT oid::regclass AS rel FROM pg_class
            WHERE relkind IN ('r', 'p') AND relpersistence <> 't' AND oid >= 16384
              AND (syncpool_migration.is_recent(xmin) OR oid IN (SELECT rel FROM syncpool_migration.tables(change)
                                             WHERE action = 'join'))
              AND (change->>'tag' !~ 'EXTENSION' OR oid IN (SELECT unnest(extconfig) FROM pg_extension))
              AND relnamespace <> 'syncpool_migration'::regnamespace
              AND oid NOT IN (SELECT tgrelid FROM pg_trigger WHERE tgname = 'syncpool_fence')
        LOOP
            EXECUTE format('CREATE TRIGGER syncpool_fence BEFORE INSERT OR UPDATE OR DELETE OR TRUNCATE '
                           'ON %s EXECUTE FUNCTION syncpool_migration.guard()', t.rel);
            EXECUTE format('ALTER TABLE ONLY %s ENABLE ALWAYS TRIGGER syncpool_fence', t.rel);
        END LOOP;
    END IF;

    -- DISABLE TRIGGER ALL and ENABLE TRIGGER ALL include the guard.
    FOR t IN SELECT tgrelid::regclass AS rel FROM pg_trigger
        WHERE change->>'tag' = 'ALTER TABLE' AND tgname = 'syncpool_fence' AND tgenabled <> 'A'
          AND syncpool_migration.is_recent(xmin)
    LOOP
        EXECUTE format('ALTER TABLE ONLY %s ENABLE ALWAYS TRIGGER syncpool_fence', t.rel);
    END LOOP;

    -- They have had their effect on the other server.  The switchover enables them again.
    FOR trigger IN SELECT tgrelid::regclass AS rel, tgname, tgenabled FROM pg_trigger
        WHERE change->>'tag' IN ('ALTER TABLE', 'CREATE TABLE') AND tgenabled IN ('A', 'R')
          AND syncpool_migration.is_recent(xmin) AND tgname !~ '^syncpool_'
    LOOP
        noted := CASE WHEN noted THEN true ELSE syncpool_migration.note_parkable(false) END;
        EXECUTE format('ALTER TABLE ONLY %s %s TRIGGER %I', trigger.rel,
                       CASE trigger.tgenabled WHEN 'A' THEN 'ENABLE' ELSE 'DISABLE' END, trigger.tgname);
    END LOOP;

    -- From 16 on, rows are applied as the table's owner.  The switchover restricts it again.
    FOR lift IN SELECT statement FROM pg_class, LATERAL (
            SELECT format('ALTER TABLE ONLY %s NO FORCE ROW LEVEL SECURITY', oid::regclass)
            WHERE relrowsecurity AND relforcerowsecurity
            UNION ALL
            SELECT format('GRANT %s ON %s TO %s', privilege, oid::regclass, relowner::regrole)
            FROM unnest('{SELECT,INSERT,UPDATE,DELETE}'::text[]) privilege
            WHERE NOT has_table_privilege(relowner, oid, privilege)) s (statement)
        WHERE current_setting('server_version_num')::int >= 160000 AND syncpool_migration.is_recent(xmin)
          AND relkind IN ('r', 'p') AND relpersistence = 'p'
          AND EXISTS (SELECT FROM pg_subscription_rel WHERE (srrelid, srsubid) = (oid, link.subid))
    LOOP
        noted := CASE WHEN noted THEN true ELSE syncpool_migration.note_parkable(false) END;
        EXECUTE lift;
    END LOOP;
END
$$;

-- Gives an enum's labels that are not among the "known" the other server's OIDs, on which hash
-- partitions depend.  The order of OIDs has a meaning, so its known labels must have theirs.
CREATE FUNCTION syncpool_migration.follow_labels(change jsonb, known oid[]) RETURNS void
LANGUAGE sql AS $$
    WITH labels AS (
        SELECT e.*, value::oid AS theirs FROM pg_enum e
        LEFT JOIN jsonb_each_text(change->'enum'->'labels') ON key = enumlabel
        WHERE enumtypid = to_regtype(change->'enum'->>'name')),
    removed AS (
        DELETE FROM pg_enum WHERE oid IN (SELECT oid FROM labels) AND oid <> ALL (known)
        AND NOT EXISTS (SELECT FROM labels WHERE theirs IS NULL OR CASE WHEN oid = ANY (known)
                        THEN theirs <> oid ELSE theirs = ANY (known) END)
        RETURNING oid)
    INSERT INTO pg_enum SELECT theirs, enumtypid, enumsortorder, enumlabel FROM labels
    WHERE oid = ANY (ARRAY(TABLE removed))
$$;

-- An error rolls back whatever else the worker could leave, so a rejected change is kept in a
-- file of the directory for temporary statistics.  It counts until the worker has got further.
CREATE VIEW syncpool_migration.worker AS
SELECT s.oid AS subid, 'pg_stat_tmp/syncpool_' || d.oid AS file,
       (SELECT s.oid || ' ' || remote_lsn FROM pg_replication_origin_status
        WHERE external_id = 'pg_' || s.oid) AS progress
FROM syncpool_migration.link JOIN pg_subscription s ON subname = subscription
JOIN pg_database d ON d.oid = subdbid AND datname = current_database();

CREATE FUNCTION syncpool_migration.rejection() RETURNS jsonb LANGUAGE plpgsql
SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    line text;
BEGIN
    -- The worker may be writing it anew.
    FOR tries IN 1..100 LOOP
        SELECT pg_read_file(file, 0, 1000000, true) INTO line FROM syncpool_migration.worker;
        EXIT WHEN line IS NULL OR right(line, 1) = chr(10);
        PERFORM pg_sleep(0.01);
    END LOOP;
    RETURN (SELECT CASE WHEN (SELECT rolsuper FROM pg_roles WHERE rolname = session_user) THEN r
                        ELSE jsonb_set(r, '{error}', r->'public_error') END
            FROM syncpool_migration.worker,
                CAST(convert_from(decode(nullif(rtrim(line, chr(10)), ''), 'hex'), getdatabaseencoding()) AS jsonb) r
            WHERE r->>'progress' = progress);
END
$$;

CREATE FUNCTION syncpool_migration.note_rejection(rejection jsonb) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    EXECUTE (SELECT format('COPY (SELECT %L) TO %L',
                           encode(convert_to((rejection || to_jsonb(w))::text, getdatabaseencoding()), 'hex'),
                           current_setting('data_directory') || '/' || file)
             FROM syncpool_migration.worker w);
END
$$;

CREATE FUNCTION syncpool_migration.replay_change(c syncpool_migration.changes) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    statement text := c.change->>'statement';
    source text := CASE WHEN c.change ? 'query' THEN current_setting('syncpool_migration.query')
                        ELSE c.change->>'source' END;
    known oid[] := ARRAY(SELECT oid FROM pg_enum WHERE c.change->>'enum' IS NOT NULL);
    executed boolean := false;
    undo text;
    message text;
BEGIN
    -- A role that is left out, and is not here, is taken to set the privileges of what is left out.
    IF NOT EXISTS (SELECT FROM syncpool_migration.skipped WHERE id = c.id) AND NOT EXISTS (
        SELECT FROM syncpool_migration.exclusions WHERE kind = 'role' AND c.change->>'role' ~ name
           AND c.change->'known' ? 'partial' AND to_regrole(quote_ident(c.change->>'role')) IS NULL)
    THEN
        IF c.change ? 'failure' THEN
            RAISE 'the other server could not record it: %', c.change->>'failure';
        ELSIF statement IS NULL THEN
            statement := syncpool_migration.pick_statement(
                source, coalesce((c.change->'framed')::boolean, false), (c.change->'position')::int,
                c.change->>'tag', (c.change->'settings'->>'standard_conforming_strings')::boolean,
                c.change->'known');
        END IF;
        undo := syncpool_migration.follow_roles(c.change);
        PERFORM syncpool_migration.unpark_named_checks(statement);
        PERFORM syncpool_migration.set_published(rel, false) FROM syncpool_migration.tables(c.change)
        WHERE action = 'leave';

        -- A guard that has been switched off counts as a write, and so do the source's rows in a table
        -- without one; see program/writes.sql.  That must outlast the statement.
        IF statement ~* 'trigger|drop' AND to_regclass('syncpool_migration.armed') IS NOT NULL THEN
            PERFORM syncpool_migration.note_write(tgrelid) FROM pg_trigger
            WHERE tgname = 'syncpool_fence' AND tgenabled <> 'A';
            PERFORM syncpool_migration.note_write(rel)
            FROM jsonb_to_recordset(c.change->'dropped') d (type text, names text[]), syncpool_migration.link,
                 to_regclass(quote_ident(names[1]) || '.' || quote_ident(names[2])) rel
            WHERE CASE WHEN type = 'table' AND NOT is_target AND c.change->>'tag' !~ 'EXTENSION'
                            AND NOT EXISTS (SELECT FROM pg_trigger WHERE (tgrelid, tgname) = (rel, 'syncpool_fence'))
                       THEN syncpool_migration.rows_move(rel) AND pg_relation_size(rel) > 0 END;
        END IF;
        executed := statement <> '' AND syncpool_migration.execute(c.change, statement);
        EXECUTE undo;
    END IF;
    PERFORM syncpool_migration.follow_tables(c.change, executed);
    PERFORM syncpool_migration.park_new_checks();
    PERFORM syncpool_migration.follow_labels(c.change, known) WHERE executed AND c.change->>'enum' IS NOT NULL;
EXCEPTION WHEN deadlock_detected THEN
    RAISE;
WHEN OTHERS THEN
    statement := coalesce(statement, source);
    IF statement IS NULL OR statement ~* 'user\s+mapping|password\s*[''=]' THEN
        statement := c.change->>'tag' || ' ...';
    END IF;

    -- Such a message may quote the value of a row.
    message := CASE WHEN SQLSTATE ~ '^(22|P0)' THEN 'an error with SQLSTATE ' || SQLSTATE ELSE SQLERRM END;
    PERFORM syncpool_migration.note_rejection(jsonb_build_object(
        'id', c.id, 'at', transaction_timestamp(), 'error', left(SQLERRM, 2000),
        'public_error', left(message, 2000), 'statement', left(statement, 2000)));
    RAISE 'could not replay schema change %: %', c.id, message USING ERRCODE = SQLSTATE,
        HINT = '"pg_syncpool status" shows the statement, and how to go on.';
END
$$;

CREATE FUNCTION syncpool_migration.replay() RETURNS trigger LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp SET quote_all_identifiers = on
SET standard_conforming_strings = on SET transform_null_equals = off SET array_nulls = on
SET datestyle = 'ISO' SET intervalstyle = 'postgres' SET extra_float_digits = 3
SET timezone = 'UTC0' SET bytea_output = 'hex' SET jit = off
SET statement_timeout = 0 SET lock_timeout = 0 SET syncpool_migration.writer = on
AS $$
DECLARE
    c syncpool_migration.changes;
BEGIN
    -- The capture inserts such rows too, in a session that may have the role of a replica.
    IF NEW.nested OR NOT pg_replication_origin_session_is_setup() THEN
        RETURN NEW;
    END IF;

    -- A move holds this lock from the last change that it has waited for until its commit point.
    PERFORM pg_advisory_xact_lock_shared(x'73796e63'::int, 1);
    IF NOT EXISTS (SELECT FROM syncpool_migration.worker JOIN pg_subscription ON oid = subid WHERE subenabled) THEN
        RAISE 'a schema change has arrived after the subscription was disabled';
    END IF;

    -- The fence makes the worker read-only, unless it has the extension.  From 16 on, see follow.c.
    IF current_setting('server_version_num')::int < 160000 THEN
        RESET transaction_read_only;
    END IF;
    IF NEW.change->>'query' IS NOT NULL THEN
        PERFORM set_config('syncpool_migration.query', NEW.change->>'query', true);
    END IF;
    PERFORM syncpool_migration.replay_change(NEW);
    FOR c IN SELECT * FROM syncpool_migration.changes WHERE nested AND xid = NEW.xid ORDER BY id LOOP
        PERFORM syncpool_migration.replay_change(c);
    END LOOP;
    RETURN NEW;
END
$$;

CREATE TRIGGER syncpool_replay BEFORE INSERT ON syncpool_migration.changes
FOR EACH ROW EXECUTE FUNCTION syncpool_migration.replay();
ALTER TABLE syncpool_migration.changes ENABLE REPLICA TRIGGER syncpool_replay;
