-- A target database that the user has made may differ from the one that we would make.
\ir ../setup.psql
\ir variables.psql
SELECT format('the database has encoding %s and locale "%s" on the %s, but %s and "%s" on the %s',
              t.encoding, t.locale, :'other', o.encoding, o.locale, :'label') AS problem,
       'Unless that is meant, drop it there and let migrate create it.  If it is, the switchover '
       'needs --accept.' AS hint
FROM :default_order o, json_to_recordset(:'facts') AS t (encoding text, locale text)
WHERE :with_schema AND NOT :missing AND (t.encoding, t.locale) <> (o.encoding::text, o.locale);
