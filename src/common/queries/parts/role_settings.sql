-- What is set for roles, in this database or in all.  A list is stored with each of its
-- "elements" quoted; "literal" is the value as ALTER ROLE takes it.
(SELECT setdatabase, setrole, role, name, value, position, elements,
        coalesce(list, quote_literal(value)) AS literal,
        concat('ALTER ROLE ', coalesce(quote_ident(role), 'ALL')) AS command,
        CASE WHEN name ~ '_preload_libraries$' THEN
            (SELECT string_agg(format('LOAD %L', CASE WHEN name ~ '^local'
                                      THEN '$libdir/plugins/' || regexp_replace(e, '.*/', '') ELSE e END), '; ')
             FROM unnest(elements) e WHERE e <> '') END AS loads
 FROM pg_db_role_setting, unnest(setconfig) WITH ORDINALITY s (setting, position),
      split_part(setting, '=', 1) name, substr(setting, length(name) + 2) value,
      CAST(pg_get_userbyid(nullif(setrole, 0)) AS text) role,
      LATERAL (SELECT array_agg(element), string_agg(quote_literal(element), ', ')
               FROM regexp_matches(value, '"((?:[^"]|"")*)"|([^,"[:space:]]+)', 'g') m,
                    coalesce(replace(m[1], '""', '"'), lower(m[2])) element
               WHERE name IN ('search_path', 'temp_tablespaces', 'session_preload_libraries',
                              'local_preload_libraries')) l (elements, list)
 WHERE setdatabase IN (0, (SELECT oid FROM pg_database WHERE datname = current_database()))
   AND (setrole = 0 OR setrole IN (SELECT oid FROM :roles r)))
