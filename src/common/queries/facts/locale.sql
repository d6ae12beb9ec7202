-- How the database stores and orders text, and what a collation needs to do likewise.
\ir ../setup.psql
SELECT o.*, CASE j ->> 'datlocprovider' WHEN 'b' THEN 'C' ELSE datcollate::text END AS lc_collate,
       CASE j ->> 'datlocprovider' WHEN 'b' THEN coalesce(nullif(j ->> 'datlocale', 'PG_UNICODE_FAST'), 'C.UTF-8')
                                   ELSE datctype::text END AS lc_ctype,
       CASE j ->> 'datlocprovider' WHEN 'i' THEN coalesce(j ->> 'datlocale', j ->> 'daticulocale') END AS icu
FROM :default_order o, pg_database d, to_jsonb(d) j WHERE datname = current_database();
