-- Each partition's rows are sent to its namesake, which must accept them.
\ir ../setup.psql
\ir variables.psql
WITH theirs AS (
    SELECT * FROM json_to_recordset(:'facts')
        AS (name text, label text, strategy text, hashed_type text, locale text, version text,
            encoding name, labels jsonb, is_dumped bool, icu_version text))
SELECT format('table "%s" is partitioned by a hash of %s, which differs between servers',
              label, coalesce('type ' || hashed_type, 'a sort key of ICU')) AS problem,
       'Partition it by another key, or leave out the rows of its partitions with '
       '--exclude-table-data, and copy those with "pg_dump --load-via-partition-root".' AS hint,
       name AS "table", false AS is_warning
FROM theirs
WHERE strategy = 'h' AND CASE
    WHEN hashed_type IS NULL THEN icu_version <> ALL (
        SELECT pg_collation_actual_version(oid) FROM pg_collation WHERE collname = 'und-x-icu')
        AND icu_version IS NOT NULL
    WHEN labels IS NULL THEN true
    WHEN :missing THEN NOT is_dumped
    WHEN to_regtype(hashed_type) IS NULL THEN NOT is_dumped
        OR EXISTS (SELECT FROM jsonb_each_text(labels) JOIN pg_enum e ON e.oid = value::oid)
    ELSE EXISTS (SELECT FROM pg_enum WHERE enumtypid = to_regtype(hashed_type)
                 AND (labels ->> enumlabel)::oid <> oid) END
UNION ALL
SELECT format('table "%s" is partitioned by ranges of text, which is ordered by %s on the %s, but '
              'by %s on the %s', label, concat_ws(' ', t.locale, t.version), :'other',
              concat_ws(' ', o.locale, o.version), :'label'),
       CASE WHEN t.locale <> o.locale
           THEN 'Drop the target database and let migrate create it, or create it with the source''s locale.'
           ELSE 'A row that the other version orders differently would stop the sync.' END,
       name, t.locale = o.locale
FROM theirs t, :default_order o
WHERE strategy = 'r' AND NOT :missing AND (t.locale <> o.locale OR t.version <> o.version)
UNION ALL
SELECT format('table "%s" is partitioned by a hash of text, which is in %s on the %s, but in %s on '
              'the %s', label, t.encoding, :'other', o.encoding, :'label'),
       'Drop the target database and let migrate create it, or create it with the source''s encoding.',
       name, false
FROM theirs t, :default_order o
WHERE strategy = 'h' AND hashed_type IS NULL AND NOT :missing AND t.encoding <> o.encoding;
