-- The constraints and defaults that a later run may have to add.
\ir ../setup.psql
SELECT key, anchor, depth, statement FROM :table_parts p WHERE statement IS NOT NULL;
