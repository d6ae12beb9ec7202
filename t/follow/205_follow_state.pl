# Schema changes whose effect depends on what replication does not carry.

use strict;
use warnings FATAL => 'all';

use SyncpoolTest;
use SyncpoolTest::Command;
use SyncpoolTest::Follow;
use Test::More;

my $m = new_migration();

deploy($m, q{CREATE TABLE docs (d json); INSERT INTO docs VALUES ('1')});
cli_ok($m, 'migrate', 0, qr/follows the source/, 'migrate');

sub changes
{
	my ($from, $to) = @_;

	$m->{from} = $from;
	deploy($m, "CREATE SCHEMA $from", "SET search_path = $from", <<~'SQL', <<~'SQL', <<~'SQL');
		CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1);
		CREATE FUNCTION region() RETURNS text STABLE LANGUAGE sql
			AS $$SELECT current_setting('app.region', true)$$;
		SET app.tenant = 7; SET app.region = 'north';
		ALTER TABLE t ADD tenant int DEFAULT current_setting('app.tenant')::int;
		ALTER TABLE t ADD region text NOT NULL DEFAULT region()
		SQL
		CREATE SEQUENCE s; SELECT setval('s', 5000); ALTER SEQUENCE s MINVALUE 1000 START 1000 -- c
		SQL
		DO $$ DECLARE o oid := lo_create(0); BEGIN
			EXECUTE format('GRANT SELECT ON LARGE OBJECT %s TO PUBLIC', o);
			EXECUTE format('COMMENT ON LARGE OBJECT %s IS ''a''', o);
		END $$
		SQL
	is(await_replay($m), undef, "$from: custom settings, a sequence's bounds, a large object");
	is(admin($m, $to, "TABLE $from.t"), '1|7|north', "$from: the old row has the defaults");

	deploy($m, "SET search_path = $from", <<~'SQL');
		CREATE DOMAIN d AS int; CREATE TABLE old (id int PRIMARY KEY, d d); INSERT INTO old VALUES (1, 1);
		ALTER DOMAIN d ADD CHECK (VALUE > 5) NOT VALID; UPDATE old SET id = 2
		SQL
	is(await_replay($m), undef, "$from: an old row is updated under a domain's new constraint");

	deploy($m, "SET search_path = $from",
		<<~'SQL', 'ALTER TABLE u ALTER id TYPE bigint USING id::bigint');
		CREATE TABLE u (id int PRIMARY KEY); INSERT INTO u VALUES (2);
		CREATE TABLE child (id int PRIMARY KEY REFERENCES u); INSERT INTO child VALUES (2)
		SQL
	is(await_replay($m), undef, "$from: a key that is referenced gets another type");

	for my $heir ('app', 'CURRENT_USER')
	{
		my $role = lc "${from}_$heir";

		admin($m, $from, <<~"SQL");
			CREATE ROLE $role; CREATE TABLE $role (id int PRIMARY KEY); INSERT INTO $role VALUES (1);
			ALTER TABLE $role OWNER TO $role; REASSIGN OWNED BY $role TO $heir; DROP OWNED BY $role
			SQL
		is(await_replay($m), undef, "$from: DROP OWNED after REASSIGN OWNED to $heir");
		my $query = "SELECT id, tableowner FROM $role, pg_tables WHERE tablename = '$role'";
		is(admin($m, $to, $query), admin($m, $from, $query), "$from: keeps the table");
	}
	return;
}

changes('source', 'target');
deploy(
	$m,
	'ALTER TABLE docs ADD n int',
	'ALTER TABLE source.t ADD CHECK (id > 1) NOT VALID',
	'ALTER TABLE source.t ADD r float8 DEFAULT random()');
is(await_replay($m), undef, 'a table with a NOT VALID constraint is copied again');
cli_ok($m, 'switchover --reverse', 0, qr/writes now/, 'switchover');
changes('target', 'source');
deploy($m,
	map { "ALTER TABLE $_->[0] $_->[1] TRIGGER USER" }
	map { ([ $_, 'DISABLE' ], [ $_, 'ENABLE' ]) } qw(source.t target.t));
cli_ok($m, 'rollback', 0, qr/writes now/, 'rollback');
cli_ok($m, 'finish --lift-fence', 0, qr/removed/, 'finish');
same_definitions_ok($m, 'finish');

done_testing();
