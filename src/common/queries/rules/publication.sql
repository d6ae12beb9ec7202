-- Our publication still sends every change of its tables.
\ir ../setup.psql
SELECT format('publication "%s" on the %s leaves out some kinds of change', pubname, :'label') AS problem,
       format('Run ALTER PUBLICATION %I SET (publish = ''insert, update, delete, truncate'') there.',
              pubname) AS hint
FROM pg_publication
WHERE pubname = :'publication' AND NOT (pubinsert AND pubupdate AND pubdelete AND pubtruncate)
UNION ALL
SELECT format('publication "%s" on the %s may send the changes of a partition as its parent''s', pubname, :'label'),
       format('Run ALTER PUBLICATION %I SET (publish_via_partition_root = false) there.', pubname)
FROM pg_publication p WHERE pubname = :'publication' AND to_jsonb(p) ->> 'pubviaroot' = 'true'
\if :since_15
UNION ALL
SELECT format('publication "%s" on the %s leaves out rows or columns of table %s', pubname, :'label',
              prrelid::regclass),
       format('Run ALTER PUBLICATION %1$I DROP TABLE ONLY %2$s; ALTER PUBLICATION %1$I ADD TABLE ONLY %2$s there.',
              pubname, prrelid::regclass)
FROM pg_publication p JOIN pg_publication_rel ON prpubid = p.oid
WHERE pubname = :'publication' AND (prqual IS NOT NULL OR prattrs IS NOT NULL)
  AND prrelid IN (SELECT oid FROM :relations r)
\endif
;
