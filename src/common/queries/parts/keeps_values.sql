-- Whether a column of type "ours" takes every value of type "theirs" as it is.  Both are as format_type()
-- prints them.
(ours IN (theirs, 'text', 'character varying', regexp_replace(theirs, '\(.*\)', ''))
 OR (theirs, ours) IN (('smallint', 'integer'), ('smallint', 'bigint'), ('integer', 'bigint'), ('smallint', 'numeric'),
                       ('integer', 'numeric'), ('bigint', 'numeric'), ('smallint', 'double precision'),
                       ('integer', 'double precision'), ('real', 'double precision'), ('jsonb', 'json'),
                       ('cidr', 'inet'), ('date', 'timestamp without time zone'))
 OR ours ~ '^(numeric|character varying|bit varying|time|interval)'
    AND regexp_replace(ours, '\(.*\)', '') = regexp_replace(theirs, '\(.*\)', '')
    AND (SELECT o[2] >= t[2] AND o[1] - o[2] >= t[1] - t[2]
         FROM array_append(string_to_array(substring(ours, '\(([-0-9,]+)\)'), ',')::int[], 0) o,
              array_append(string_to_array(substring(theirs, '\(([-0-9,]+)\)'), ',')::int[], 0) t)) IS TRUE
