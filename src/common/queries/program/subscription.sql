-- Our subscription.  Any database of the server will do.
\ir ../setup.psql
\if :{?dbname} \else \set dbname :DBNAME \endif
SELECT subenabled AS enabled
-- In the oldest versions only a superuser can read this.
\if :since_15
       , s.oid
\endif
FROM pg_subscription s JOIN pg_database d ON d.oid = subdbid
WHERE subname = :'subscription' AND datname = :'dbname';
