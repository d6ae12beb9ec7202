-- The scope with the given exclusions "added", and each one that is "known" already.
\ir ../setup.psql
\if :{?given} \else \set given '[]' \endif
WITH given AS (
    SELECT g, format('--exclude-%s=%s', g ->> 'kind', g ->> 'pattern') AS option,
           (g ->> 'kind', g ->> 'pattern') IN (SELECT kind, pattern FROM :exclusions x) AS is_known
    FROM jsonb_array_elements(:'given') g)
SELECT added, :'scope'::jsonb || added AS scope, CASE WHEN is_known THEN option END AS known
FROM given, (SELECT coalesce(jsonb_agg(DISTINCT g), '[]') FROM given WHERE NOT is_known) a (added);
