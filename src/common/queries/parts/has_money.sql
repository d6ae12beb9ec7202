-- Does a table or type of the application hold values of type money?
(EXISTS (SELECT FROM pg_attribute JOIN :relations r ON r.oid = attrelid
         WHERE atttypid IN ('money'::regtype, 'money[]'::regtype) AND NOT attisdropped)
 OR EXISTS (SELECT FROM pg_type t JOIN :schemas n ON n.oid = typnamespace
            WHERE typbasetype IN ('money'::regtype, 'money[]'::regtype)))
