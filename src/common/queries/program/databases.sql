-- The databases that --all-databases moves: no template or closed one, unless its migration has begun.
-- One "is_newer" if it was created after one whose migration has, or after initdb made the only such.
\ir ../setup.psql
\if :{?excluded} \else \set excluded ^$ \endif
SELECT datname AS name, has_begun OR has_database_privilege(oid, 'CONNECT') AS may_connect,
       oid >= coalesce(min(oid) FILTER (WHERE has_begun AND oid >= 16384) OVER (), 16384) AS is_newer
FROM pg_database d, LATERAL (
    SELECT EXISTS (SELECT FROM pg_replication_slots WHERE datoid = d.oid AND slot_name ~ '^migrate_')
           OR EXISTS (SELECT FROM pg_subscription WHERE subdbid = d.oid AND subname ~ '^migrate_')
           OR datconnlimit = 0 AND EXISTS (SELECT FROM pg_db_role_setting WHERE (setdatabase, setrole) = (d.oid, 0)
                                           AND 'default_transaction_read_only=on' = ANY (setconfig))) b (has_begun)
WHERE (datallowconn AND NOT datistemplate OR has_begun) AND datconnlimit <> -2
  AND (datname ~ :'excluded') IS NOT TRUE
ORDER BY 1;
