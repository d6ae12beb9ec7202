-- The roles that are not predefined or left out.
(SELECT * FROM pg_roles
 WHERE rolname !~ '^pg_'
   AND rolname !~ ALL (ARRAY(SELECT name FROM :exclusions x WHERE kind = 'role')))
