-- Common table expressions that give an older server the catalogs of publications that 15 has.
pg_publication_namespace AS NOT MATERIALIZED (
    SELECT 0::oid AS oid, 0::oid AS pnpubid, 0::oid AS pnnspid WHERE false),
pg_publication_rel AS NOT MATERIALIZED (
    SELECT *, NULL::int2vector AS prattrs, NULL::pg_node_tree AS prqual FROM pg_catalog.pg_publication_rel)
