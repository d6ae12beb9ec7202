-- What parks a CHECK constraint and puts it back, for a superuser.
--
-- Dropping it would not do: a statement that is replayed may name it, and adding it again would
-- test the old rows.  So it stays, and "x" becomes "'parked by pg_syncpool' IS NOT NULL OR x",
-- which the server reduces to true without looking at x.  No statement changes a constraint's
-- expression, so we change its stored tree, and can restore that exactly.
\ir ../setup.psql

-- Whether this transaction or a later one has written a row.  A frozen row keeps its xmin, which
-- after 2^31 transactions seems to be in the future.  The margin is for our own subtransactions.
CREATE FUNCTION syncpool_migration.is_recent(xid) RETURNS boolean LANGUAGE sql STABLE AS $$
    SELECT age($1) <= 0 AND age($1) > txid_current() - txid_snapshot_xmax(txid_current_snapshot()) - 1000000
$$;

CREATE VIEW syncpool_migration.checks AS
SELECT oid, xmin AS written_by, conname, is_parked, may_vary FROM :checks c;

-- Only there to have the server make the tree of the first operand.
CREATE DOMAIN syncpool_migration.parked AS boolean CHECK (text 'parked by pg_syncpool' IS NOT NULL);

-- Includes the constraints that inherit from these, since the server wants them equal.
CREATE FUNCTION syncpool_migration.park_checks(constraints oid[], parked boolean) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    constraints := ARRAY(
        WITH RECURSIVE family AS (
            SELECT oid, conrelid, conname FROM pg_constraint WHERE oid = ANY (constraints)
            UNION
            SELECT c.oid, c.conrelid, c.conname
            FROM family f JOIN pg_inherits ON inhparent = f.conrelid
            JOIN pg_constraint c ON (c.conrelid, c.conname) = (inhrelid, f.conname) AND coninhcount > 0)
        SELECT oid FROM syncpool_migration.checks
        WHERE oid = ANY (ARRAY(SELECT oid FROM family)) AND is_parked <> parked);
    IF constraints = '{}' THEN
        RETURN;
    END IF;

    -- A malformed tree can crash the server, so no other session gets to see this function.
    CREATE FUNCTION syncpool_migration.to_tree(cstring) RETURNS pg_node_tree
    STRICT LANGUAGE internal AS 'textin';
    UPDATE pg_constraint SET conbin = syncpool_migration.to_tree(textout(CASE WHEN parked
        THEN format('{BOOLEXPR :boolop or :args (%s %s) :location -1}', (
                 SELECT conbin FROM pg_constraint WHERE contypid = 'syncpool_migration.parked'::regtype),
                 conbin)
        ELSE substring(conbin::text FROM '^[^}]*}[^}]*} (.*)[)] :location -?[0-9]+}$') END))
    WHERE oid = ANY (constraints);
    DROP FUNCTION syncpool_migration.to_tree;

    -- This has all sessions read the tables' constraints again.
    UPDATE pg_class SET relchecks = relchecks
    WHERE oid IN (SELECT conrelid FROM pg_constraint WHERE oid = ANY (constraints));
END
$$;

-- Before a statement is replayed.  The server merges a constraint that it declares with an
-- inherited one only if the two are equal, and drops a domain's NOT NULL only if it is in force.
CREATE FUNCTION syncpool_migration.unpark_named_checks(statement text) RETURNS void
LANGUAGE sql AS $$
    UPDATE pg_type SET typnotnull = true
    WHERE statement ~* 'domain.*drop[[:space:]]+not' AND strpos(lower(statement), lower(typname)) > 0
      AND oid IN (SELECT contypid FROM pg_constraint WHERE contype = 'n') AND NOT typnotnull;
    SELECT syncpool_migration.park_checks(ARRAY(
        SELECT oid FROM syncpool_migration.checks
        WHERE strpos(lower(statement), lower(conname)) > 0 AND is_parked), false)
    WHERE statement ~* '[[:<:]]check[[:>:]]'
$$;

-- After it.
CREATE FUNCTION syncpool_migration.park_new_checks() RETURNS void LANGUAGE sql AS $$
    SELECT syncpool_migration.park_checks(ARRAY(
        SELECT oid FROM syncpool_migration.checks WHERE syncpool_migration.is_recent(written_by) AND may_vary), true)
$$;
