-- The state of the migration, from the comment on our publication.
--
-- A database's owner can create a publication too.  We believe only a role that
-- could do all that we can; any role may read what a superuser has written.
\ir ../setup.psql
SELECT key COLLATE "C", json_typeof(value) AS type,
       CASE json_typeof(value) WHEN 'string' THEN value #>> '{}' ELSE value::text END AS value,
       pubowner::regrole AS owner,
       pg_has_role(pubowner, current_user, 'MEMBER') AS trusted
FROM pg_publication p,
     obj_description(p.oid, 'pg_publication') comment,
     json_each(CASE WHEN starts_with(comment,
                   '{"note": "Made by pg_syncpool, and removed by its command finish"')
               THEN comment END::json)
WHERE pubname = :'publication'
ORDER BY 1;
