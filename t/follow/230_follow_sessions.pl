# Statements whose meaning depends on the time, the session or what fires no event trigger.
# Needs servers: 15

use strict;
use warnings FATAL => 'all';

use SyncpoolTest;
use SyncpoolTest::Command;
use SyncpoolTest::Follow;
use Test::More;

my $m = new_migration();

sub fails_ok
{
	my ($statement) = @_;
	return like(eval { deploy($m, $statement) } // $@, qr/could not create unique/, $statement);
}

sub histories
{
	my ($way, $from, $to) = @_;
	my $path = "SET search_path = $way";

	$m->{from} = $from;
	deploy($m, "CREATE SCHEMA $way", $path, <<~'SQL');
		CREATE TABLE t (id int PRIMARY KEY, a int NOT NULL); INSERT INTO t VALUES (1, 1), (2, 1);
		CREATE TABLE p (at timestamptz) PARTITION BY RANGE (at); CREATE TABLE p2 (LIKE p)
		SQL

	followed_ok($m, "$way: the time", $path, <<~'SQL');
		CREATE TABLE p1 PARTITION OF p FOR VALUES FROM (now()) TO (now() + '1 day') WITH (fillfactor = 50);
		ALTER TABLE p ATTACH PARTITION p2 FOR VALUES FROM (MINVALUE) TO ('now');
		INSERT INTO p VALUES (now()), ('yesterday');
		CREATE TABLE frozen (a timestamptz DEFAULT 'NOW()', b timestamp DEFAULT 'now'::text::timestamp);
		ALTER TABLE p ADD b timestamptz DEFAULT 'now', ADD c timestamptz DEFAULT now() NOT NULL
		SQL
	followed_ok($m, "$way: a later default", $path, q{ALTER TABLE p ALTER c SET DEFAULT 'now'});

	followed_ok($m, "$way: defaults that give other values there", $path, <<~'SQL');
		CREATE FUNCTION mine(mine boolean) RETURNS text STABLE LANGUAGE sql
			AS $$SELECT 'it''s' WHERE mine = (session_user = 'app')$$;
		CREATE FUNCTION fussy() RETURNS int STABLE LANGUAGE plpgsql
			AS $$BEGIN ASSERT session_user = 'app'; RETURN 1; END$$;
		ALTER TABLE t ADD b text DEFAULT mine(true) COLLATE "C" NOT NULL, ADD c text DEFAULT mine(false),
			ADD d int[] CONSTRAINT k DEFAULT ARRAY[fussy(), 2] CHECK (d <> '{}'),
			ADD e int DEFAULT fussy();
		ALTER TABLE t ADD IF NOT EXISTS b text DEFAULT lower('X')
		SQL

	admin($m, $from, <<~"SQL");
		CREATE TABLE $way.theirs (u name DEFAULT session_user);
		GRANT SELECT ON $way.theirs TO app WITH GRANT OPTION
		SQL
	followed_ok($m, "$way: SESSION_USER", $path, <<~'SQL');
		ALTER TABLE t OWNER TO SESSION_USER; GRANT SELECT ON theirs TO SESSION_USER;
		CREATE POLICY mine ON t TO SESSION_USER USING (b = SESSION_USER)
		SQL

	followed_ok($m, "$way: temporary objects, in a long string", $path, ' ' x 1000 . <<~'SQL');
		CREATE TEMP TABLE model (id int PRIMARY KEY, a int DEFAULT 1 CHECK (a > 0), b text);
		CREATE INDEX ON model (b); CREATE STATISTICS s ON id, a FROM model;
		CREATE TABLE plain (LIKE model); CREATE TABLE whole (x int, LIKE model INCLUDING ALL);
		CREATE FUNCTION pg_temp.f(text) RETURNS int LANGUAGE plpgsql AS 'BEGIN RETURN 7; END';
		ALTER TABLE whole ALTER b TYPE int USING pg_temp.f(b); INSERT INTO whole (id) VALUES (1);
		CREATE TEMP SEQUENCE q; ALTER TABLE plain ADD n int DEFAULT nextval('q');
		ALTER TABLE plain ALTER n DROP DEFAULT; DROP TABLE model
		SQL

	followed_ok($m, "$way: a string that changes its session", $path, <<~'SQL');
		SET standard_conforming_strings = off; CREATE TABLE s1 (a text DEFAULT 'a\n');
		DISCARD SEQUENCES; CREATE TABLE s2 (); RESET standard_conforming_strings
		SQL

	fails_ok("CREATE UNIQUE INDEX CONCURRENTLY IF NOT EXISTS $_ ON $way.t (a)") for qw(i1 i2 i3);
	followed_ok(
		$m,
		"$way: concurrent builds that have failed",
		$path,
		'CREATE UNIQUE INDEX CONCURRENTLY IF NOT EXISTS i1 ON t (a)',
		'ALTER INDEX i2 RENAME TO i4',
		'DELETE FROM t WHERE id = 2',
		'DROP INDEX CONCURRENTLY i3',
		'CREATE UNIQUE INDEX CONCURRENTLY i3 ON t (a)',
		'REINDEX INDEX CONCURRENTLY i1',
		'ALTER TABLE t ADD UNIQUE USING INDEX i1');

	admin($m, $from, <<~"SQL");
		ALTER ROLE ${way}_old RENAME TO ${way}_new; GRANT ${way}_new TO app;
		GRANT CREATE ON DATABASE shop TO ${way}_new;
		SET ROLE ${way}_new; CREATE SCHEMA ${way}_s; SET ROLE app; CREATE TABLE ${way}_s.t ();
		RESET ROLE; ALTER ROLE app SUPERUSER;
		SET ROLE app; CREATE FOREIGN DATA WRAPPER $way;
		ALTER FOREIGN DATA WRAPPER $way OWNER TO SESSION_USER;
		RESET ROLE; ALTER ROLE app NOSUPERUSER
		SQL
	followed_ok($m, "$way: roles that were renamed or have gained privileges");
	is(admin($m, $to, "SELECT pg_has_role('app', '${way}_new', 'MEMBER')"),
		'f', "$way: those are only lent");

	# Only the program can notice this one.
	deploy($m, "REINDEX INDEX $way.i4");
	return;
}

sql($m->{source}, 'CREATE ROLE forward_old; CREATE ROLE back_old');
cli_ok($m, 'migrate', 0, qr/follows the source/, 'migrate');
histories('forward', 'source', 'target');
followed_ok($m, "a name that 18 gives to a NOT NULL", 'SET search_path = forward', <<~'SQL');
	ALTER TABLE t DROP CONSTRAINT IF EXISTS t_id_not_null;
	ALTER TABLE t ADD CONSTRAINT t_a_not_null CHECK (a IS NOT NULL);
	ALTER TABLE p ADD CONSTRAINT p_c_not_null CHECK (c IS NOT NULL);
	ALTER TABLE p DROP CONSTRAINT p_c_not_null; ALTER TABLE t DROP CONSTRAINT t_a_not_null
	SQL
fails_ok('CREATE UNIQUE INDEX CONCURRENTLY last ON forward.p2 ((1))')
  if admin($m, 'source', q{INSERT INTO forward.p VALUES ('2000-01-01') RETURNING 1});
deploy($m, q{DELETE FROM forward.p WHERE at = '2000-01-01'}, 'REINDEX INDEX forward.last');
deploy($m, q{CREATE UNLOGGED TABLE u (a text, b int); INSERT INTO u VALUES ('x', 1), (NULL, 1)});
cli_ok($m, 'switchover --reverse', 0, qr/writes now/, 'switchover');
$m->{from} = 'target';
deploy($m, 'DELETE FROM u', 'CREATE UNIQUE INDEX ON u (b)', 'ALTER TABLE u ALTER a SET NOT NULL');
is_deeply([ await_replay($m) ],
	[], 'the old rows of a table that is not replicated are no obstacle');
histories('back', 'target', 'source');
cli_ok($m, 'rollback', 0, qr/writes now/, 'rollback');
same_definitions_ok($m, 'rollback');

done_testing();
