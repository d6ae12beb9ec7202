-- The state's list of the replica identities that the migration has given, with the "new" ones.
-- A table is "refusing" if its updates have failed so far, because of another publication.
\ir ../setup.psql
\ir ../publisher/variables.psql
\if :{?identities} \else \set identities [] \endif
\if :{?new} \else \set new [] \endif
\if :since_15
\else
WITH :before_15
\endif
SELECT coalesce(:'identities'::jsonb, '[]') || coalesce(jsonb_agg(
           CASE WHEN :needs_identity THEN entry || '{"refusing": true}' ELSE entry END
       ), '[]') AS identities
FROM jsonb_array_elements(:'new') entry,
     LATERAL (SELECT * FROM pg_class WHERE oid = (entry->>'relid')::oid OFFSET 0) c
WHERE entry->>'relid' NOT IN (SELECT e->>'relid' FROM jsonb_array_elements(:'identities') e);
