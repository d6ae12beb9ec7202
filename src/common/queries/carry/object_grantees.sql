-- The others who get privileges on a large object that we create, from 18 on.
\ir ../setup.psql
SELECT string_agg(DISTINCT coalesce(nullif(grantee, 0)::regrole::text, 'PUBLIC'), ', ') AS grantees
FROM pg_default_acl, aclexplode(defaclacl)
WHERE defaclobjtype = 'L' AND pg_get_userbyid(defaclrole) = current_user AND grantee <> defaclrole;
