-- The tables that are not safe to plan a query over, and why; see src/publisher/planning.c.
\ir ../setup.psql
\ir variables.psql
WITH RECURSIVE asked AS :by_oid, :tree,

-- A role that owns nothing has no code to run.
authors AS MATERIALIZED (
    SELECT DISTINCT refobjid FROM pg_shdepend
    WHERE deptype = 'o' AND dbid = :this_database
      AND classid IN ('pg_proc'::regclass::oid, 'pg_type'::regclass::oid, 'pg_class'::regclass::oid)),

reached (i, first_classid, first_objid, classid, objid) AS (
    -- The objects that the planner reads.  A partitioned table stands for its key.
    SELECT i, o.*, o.* FROM tree, LATERAL (
        SELECT 'pg_class'::regclass::oid, indexrelid FROM pg_index
        WHERE indrelid = tree.oid AND (indexprs IS NOT NULL OR indpred IS NOT NULL OR 16384 <= ANY (indclass))
        UNION ALL
        SELECT 'pg_statistic_ext'::regclass::oid, oid FROM pg_statistic_ext WHERE stxrelid = tree.oid
        UNION ALL
        SELECT 'pg_class'::regclass::oid, relid::oid FROM pg_partition_ancestors(tree.oid) WHERE tree.relkind = 'p'
        OFFSET 0) o
    UNION
    -- What they use.  Dependencies on built-in objects are not recorded.
    SELECT i, first_classid, first_objid, u.* FROM reached r, LATERAL (
        SELECT refclassid, refobjid FROM pg_depend
        WHERE classid = r.classid AND objid = r.objid AND objsubid = 0
          AND refclassid IN ('pg_proc'::regclass::oid, 'pg_operator'::regclass::oid, 'pg_type'::regclass::oid,
                             'pg_opclass'::regclass::oid, 'pg_opfamily'::regclass::oid)
        UNION ALL
        SELECT 'pg_constraint'::regclass::oid, oid FROM pg_constraint
        WHERE r.classid = 'pg_type'::regclass::oid AND contypid = r.objid
        UNION ALL
        SELECT 'pg_type'::regclass::oid, atttypid FROM pg_attribute
        WHERE r.classid = 'pg_type'::regclass::oid AND atttypid >= 16384
          AND attrelid = (SELECT typrelid FROM pg_type WHERE oid = r.objid)
        UNION ALL
        SELECT 'pg_proc'::regclass::oid, amproc::oid FROM pg_amproc
        WHERE r.classid = 'pg_opfamily'::regclass::oid AND amprocfamily = r.objid
        UNION ALL
        SELECT 'pg_operator'::regclass::oid, amopopr FROM pg_amop
        WHERE r.classid = 'pg_opfamily'::regclass::oid AND amopfamily = r.objid
        OFFSET 0) u)

SELECT DISTINCT ON (i) i,
       format('%s uses %s, %s role "%s"', pg_describe_object(first_classid, first_objid, 0),
              pg_describe_object(classid, objid, 0),
              CASE WHEN behind THEN 'whose quoted body may run code of' ELSE 'which belongs to' END,
              pg_get_userbyid(owner)) AS reason
FROM reached r, LATERAL (
    -- The owner of a function or a domain.
    SELECT *, false FROM (
        SELECT CASE r.classid
               WHEN 'pg_proc'::regclass::oid THEN (SELECT proowner FROM pg_proc WHERE oid = r.objid)
               WHEN 'pg_type'::regclass::oid THEN (SELECT typowner FROM pg_type WHERE oid = r.objid AND typtype = 'd')
               END
        OFFSET 0) c
    UNION ALL
    -- Anybody whose code a function with a quoted body could call.
    SELECT refobjid, true FROM authors
    WHERE r.classid = 'pg_proc'::regclass::oid AND EXISTS (
        SELECT FROM pg_proc p JOIN pg_language l ON l.oid = prolang
        WHERE p.oid = r.objid AND lanname NOT IN ('internal', 'c')
\if :since_14
          AND prosqlbody IS NULL
\endif
        )
    OFFSET 0) o (owner, behind)
WHERE :is_lesser
ORDER BY i, behind, reason;
