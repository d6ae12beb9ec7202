-- How the database orders text: its "locale", and the "version" of that if it is known.
(SELECT regexp_replace(regexp_replace(lower(CASE j ->> 'datlocprovider'
            WHEN 'i' THEN concat_ws(' ', 'icu',
                replace(coalesce(j ->> 'datlocale', j ->> 'daticulocale'), '_', '-'), j ->> 'daticurules')
            WHEN 'b' THEN 'c' ELSE j ->> 'datcollate' END), '[.]utf-?8$', ''), '^posix$', 'c') AS locale,
        j ->> 'datcollversion' AS version
 FROM pg_database d, to_jsonb(d) j WHERE datname = current_database())
