-- The roles here whose twins are gone, or have other names; see globals.c for the lists.
-- "names" has the other server's by their OIDs.
\ir ../setup.psql
\if :{?ours} \else \set ours [] \endif
\if :{?theirs} \else \set theirs [] \endif
\if :{?names} \else \set names {} \endif
SELECT quote_ident(rolname) AS name, min(quote_ident(value)) AS renamed
FROM (SELECT (twin ->> 0)::oid, (twin ->> 1)::oid FROM json_array_elements(:'ours') twin
      UNION SELECT (twin ->> 1)::oid, (twin ->> 0)::oid FROM json_array_elements(:'theirs') twin) t (here, there)
JOIN :roles r ON r.oid = here
LEFT JOIN json_each_text(:'names') ON key::oid = there
WHERE there <> 0 AND here <> 10 AND rolname <> session_user
GROUP BY rolname HAVING bool_or(value = rolname) IS NOT TRUE;
