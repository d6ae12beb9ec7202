-- The locale of a collation or database, whose catalog row is the jsonb j.  From 16 on, the
-- server rewrites ICU's names, so across that version their options cannot be compared.
(SELECT concat_ws(' ',
     'LC_COLLATE ' || quote_literal(regexp_replace(lc_collate, '[.]utf-?8$', '.UTF-8', 'i')),
     'LC_CTYPE ' || quote_literal(regexp_replace(lc_ctype, '[.]utf-?8$', '.UTF-8', 'i')),
     'LOCALE ' || quote_literal(
         CASE WHEN provider = 'i' AND :'older'::int < 160000 AND :'newer'::int >= 160000
              THEN regexp_replace(regexp_replace(lower(replace(locale, '_', '-')),
                                                 '(@|-u-).*', '@'), '^(root)?(@|$)', 'und\2')
              ELSE locale END),
     'RULES ' || quote_literal(coalesce(j ->> 'collicurules', j ->> 'daticurules')))
 FROM coalesce(j ->> 'collprovider', j ->> 'datlocprovider') provider,
      coalesce(j ->> 'datcollate', CASE provider WHEN 'c' THEN j ->> 'collcollate' END) lc_collate,
      coalesce(j ->> 'datctype', CASE provider WHEN 'c' THEN j ->> 'collctype' END) lc_ctype,
      coalesce(j ->> 'colllocale', j ->> 'colliculocale', j ->> 'datlocale', j ->> 'daticulocale',
               CASE provider WHEN 'i' THEN j ->> 'collcollate' END) locale)
