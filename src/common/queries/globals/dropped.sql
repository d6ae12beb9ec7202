-- The roles here whose twins are not among the other server's OIDs; see globals.c for the lists.
\ir ../setup.psql
\if :{?ours} \else \set ours [] \endif
\if :{?theirs} \else \set theirs [] \endif
\if :{?oids} \else \set oids {} \endif
SELECT quote_ident(rolname) AS name
FROM (SELECT (twin ->> 0)::oid, (twin ->> 1)::oid FROM json_array_elements(:'ours') twin
      UNION SELECT (twin ->> 1)::oid, (twin ->> 0)::oid FROM json_array_elements(:'theirs') twin) t (here, there)
JOIN :roles r ON r.oid = here
WHERE there <> 0 AND here <> 10 AND rolname <> session_user
GROUP BY rolname HAVING NOT bool_or(there IN (SELECT unnest(:'oids'::oid[])));
