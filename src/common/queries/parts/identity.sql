-- The name of (class, object) on any server.  Quotes depend on the version, and so does the
-- wording for a transform.
(concat(class::oid, replace(replace((pg_identify_object(class, object, 0)).identity, '"', ''),
                            ' on language ', ' language ')) COLLATE "C")
