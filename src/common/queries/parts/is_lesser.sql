-- Would the role "owner" gain by running code as us?  Code can undo SET ROLE.
NOT pg_has_role(owner, session_user, CASE WHEN :'since_16' THEN 'SET' ELSE 'MEMBER' END)
