-- The names that are not ASCII, of the kinds that the rules and the rehearsal send to the target.
\ir ../setup.psql
SELECT concat(string_agg(DISTINCT name, ' ')) AS names
FROM (SELECT nspname FROM pg_namespace UNION ALL SELECT typname FROM pg_type UNION ALL SELECT relname FROM pg_class
      UNION ALL SELECT attname FROM pg_attribute UNION ALL SELECT enumlabel FROM pg_enum) n (name)
WHERE name ~ '[^[:ascii:]]';
