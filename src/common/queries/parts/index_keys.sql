-- The key columns of the pg_index row of the outer query, with their operator classes.  For a
-- B-tree, also the "equality" operator, and the "comparison" function if it is not written in C.
(SELECT number, opcname, opcdefault,
        format('(%s)', pg_get_indexdef(indexrelid, number, false)) || coalesce(' COLLATE ' || (
            SELECT identity FROM pg_identify_object('pg_collation'::regclass,
                                                    nullif(indcollation[number - 1], 0), 0)), '') AS key,
        (SELECT format('OPERATOR(%s.%s)', oprnamespace::regnamespace, oprname)
         FROM pg_amop JOIN pg_operator p ON p.oid = amopopr
         WHERE (amopfamily, amoplefttype, amoprighttype, amopmethod, amopstrategy)
             = (opcfamily, opcintype, opcintype, 403, 3)) AS equality,
        (SELECT format('%s.%I', pronamespace::regnamespace, proname) FROM pg_amproc JOIN pg_proc p ON p.oid = amproc
         WHERE (amprocfamily, amproclefttype, amprocrighttype, amprocnum) = (opcfamily, opcintype, opcintype, 1)
           AND opcmethod = 403 AND prolang >= 14) AS comparison
 FROM generate_series(1, indnkeyatts) number JOIN pg_opclass o ON o.oid = indclass[number - 1])
