-- How the database stores and orders text: "encoding", "locale", and its "version" if known.
(SELECT regexp_replace(regexp_replace(lower(CASE j ->> 'datlocprovider'
            WHEN 'i' THEN concat_ws(' ', 'icu',
                replace(coalesce(j ->> 'datlocale', j ->> 'daticulocale'), '_', '-'), j ->> 'daticurules')
            WHEN 'b' THEN 'c' ELSE j ->> 'datcollate' END), '[.]utf-?8$', ''), '^posix$', 'c') AS locale,
        j ->> 'datcollversion' AS version, pg_encoding_to_char(encoding) AS encoding
 FROM pg_database d, to_jsonb(d) j WHERE datname = current_database())
