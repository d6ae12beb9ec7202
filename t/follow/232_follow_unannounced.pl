# Schema changes that look like others, or of which the event triggers learn only a part.
# Needs servers: 15

use strict;
use warnings FATAL => 'all';

use SyncpoolTest;
use SyncpoolTest::Command;
use SyncpoolTest::Follow;
use Test::More;

my $m = new_migration();
my $columns =
  q{(k int, s varchar(9), CONSTRAINT known CHECK (s IN ('a', 'it''s') OR s NOT IN ('c', 'd')))};
my $partial = q{(k) WHERE s IN ('a', 'b')};

sub skip_ok
{
	my ($pattern, $name) = @_;
	my $rejection = await_replay($m);

	like($rejection->{error}, $pattern, $name);
	cli_ok($m, "migrate --skip-change=$rejection->{id} --no-verify",
		0, qr/skipping/, "$name: skipped");
	return;
}

sub changes
{
	my ($from, $to) = @_;
	my $path = "SET search_path = $from";

	$m->{from} = $from;
	followed_ok($m, "$from: a partition with the constraint and the index of a restored table",
		$path, <<~"SQL");
		CREATE TABLE p1 $columns; CREATE INDEX ON p1 $partial;
		ALTER TABLE p ATTACH PARTITION p1 FOR VALUES IN (1); INSERT INTO p VALUES (1, 'a')
		SQL

	admin($m, $to, "ALTER TABLE $from.loose ADD extra int");
	deploy($m, $path, 'ALTER TABLE p ATTACH PARTITION loose FOR VALUES IN (2)');
	like(await_replay($m)->{error},
		qr/"extra"/, "$from: an attach that fails does not count as done");
	admin($m, $to, "ALTER TABLE $from.loose DROP extra");
	wait_sql($m->{$to}, 'SELECT syncpool_migration.rejection() IS NULL', 't', db => 'shop');

	for my $padding ('', 'SELECT 1;' x 200)
	{
		followed_ok(
			$m, "$from: key words in comments and strings",
			$path,
			$padding . <<~'SQL', 'DROP TABLE "a""b", c');
			CREATE TABLE "a""b" (id int); -- statuses (like 404), don't alter table t set unlogged
			COMMENT ON TABLE "a""b" IS 'a status, like 404'; COMMENT ON COLUMN "a""b".id IS E'\' (like 5';
			COMMENT ON TABLE t IS $x$ $$ (like 6) alter table t set unlogged $x$;
			/* alter table t set unlogged */ ALTER TABLE "a""b" ADD x int;
			CREATE TEMP TABLE model (a int); CREATE TABLE c (LIKE /* it's */ model); UPDATE t SET a = a + 1
			SQL
	}

	like(
		eval { deploy($m, $path, "-- added on 5 May\nCREATE UNIQUE INDEX CONCURRENTLY ON t (a)") }
		  // $@,
		qr/could not create unique/,
		"$from: a concurrent build fails");
	followed_ok(
		$m, "$from: and is run again without a name",
		$path,
		'DELETE FROM t WHERE id = 2',
		'CREATE UNIQUE INDEX CONCURRENTLY ON t (a)',
		'DROP INDEX t_a_idx');

	my $reader = open_session($m->{$from}, db => 'shop');
	$reader->query_safe("BEGIN; TABLE $from.p");
	my $detacher = open_session($m->{$from}, db => 'shop');
	$detacher->query_until(qr/begun/,
		"\\echo begun\nALTER TABLE $from.p DETACH PARTITION $from.p1 CONCURRENTLY;\n");
	wait_sql($m->{$from}, 'SELECT count(*) FROM pg_inherits WHERE inhdetachpending',
		1, db => 'shop');
	admin($m, $from,
		q{SELECT pg_cancel_backend(pid) FROM pg_stat_activity WHERE query ~ '^ALTER.*CONCURRENTLY'}
	);
	$_->quit for $detacher, $reader;
	followed_ok(
		$m,
		"$from: the parent changes while a detach is pending",
		$path,
		'ALTER TABLE p ALTER k SET DEFAULT 2; CREATE INDEX ON p (s)',
		'ALTER TABLE p DETACH PARTITION p1 FINALIZE',
		'ALTER TABLE p DETACH PARTITION loose CONCURRENTLY');

	# Each has read and written our tables before the other commits.
	my @sessions = map { open_session($m->{$from}, db => 'shop') } 0, 1;
	for my $step (
		'SET ROLE app; BEGIN ISOLATION LEVEL SERIALIZABLE',
		"$path; CREATE TABLE s# (a int)",
		'CREATE INDEX i# ON s# (a); DROP INDEX i#',
		'ALTER TABLE s# ADD b int',
		'COMMIT')
	{
		$sessions[$_]->query_safe($step =~ s/#/$_/gr) for 0, 1;
	}
	$_->quit for @sessions;
	followed_ok(
		$m,
		"$from: serializable transactions",
		$path,
		'SET default_transaction_isolation = serializable',
		'ALTER TABLE s0 ALTER a SET NOT NULL',
		'CREATE UNIQUE INDEX CONCURRENTLY i ON s0 (a)',
		'ALTER TABLE s0 REPLICA IDENTITY USING INDEX i',
		'INSERT INTO s0 VALUES (1)',
		'DROP INDEX i',
		'UPDATE s0 SET a = 2',
		'DROP TABLE s0');

	for my $setting ('stack', 'firings')
	{
		deploy($m, $path,
			"BEGIN; SET LOCAL syncpool_migration.$setting = 'x'; DISCARD SEQUENCES; COMMENT ON TABLE t IS '$setting'; COMMIT"
		);
		admin($m, $to, "COMMENT ON TABLE $from.t IS '$setting'");
		skip_ok(qr/could not record it/, "$from: an error in the capture, of its $setting");
	}

	# The other server's role of this name is its own, as its attributes have differed.
	admin($m, $from, <<~"SQL");
		$path; ALTER ROLE both_have SUPERUSER; ALTER ROLE ${from}_twin SUPERUSER;
		SET ROLE both_have; CREATE FOREIGN DATA WRAPPER $from;
		ALTER FOREIGN DATA WRAPPER $from OWNER TO ${from}_twin; RESET ROLE; ALTER ROLE both_have NOSUPERUSER
		SQL
	followed_ok($m, "$from: roles that have become superusers");
	is(admin($m, $to, q{SELECT rolsuper FROM pg_roles WHERE rolname = 'both_have'}),
		'f', "$from: that is only lent");

	admin($m, $from, <<~"SQL");
		$path; ALTER ROLE ${from}_boss NOSUPERUSER; GRANT app TO ${from}_boss;
		CREATE FUNCTION plain() RETURNS boolean LANGUAGE sql AS 'SELECT NOT rolsuper FROM pg_roles WHERE rolname = current_user';
		SET ROLE ${from}_boss; ALTER TABLE t ADD CONSTRAINT plain CHECK (plain()); ALTER TABLE t DROP CONSTRAINT plain
		SQL
	followed_ok($m, "$from: a role that is no superuser any more");

	deploy($m, $path, 'SET app.tenant = 1', <<~'SQL', 'CLUSTER t USING t_pkey');
		CREATE TABLE tenants (id int PRIMARY KEY); INSERT INTO tenants VALUES (1);
		ALTER TABLE tenants ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY;
		CREATE POLICY own ON tenants USING (id = current_setting('app.tenant')::int);
		ALTER TABLE t ADD FOREIGN KEY (id) REFERENCES tenants;
		ALTER TABLE s1 ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY;
		ALTER TABLE s1 DISABLE ROW LEVEL SECURITY
		SQL
	is(await_replay($m), undef, "$from: a foreign key to a table with forced row security");
	return;
}

for my $side (qw(source target))
{
	deploy($m, "CREATE SCHEMA $side", "SET search_path = $side", <<~"SQL");
		CREATE TABLE t (id int PRIMARY KEY, a int); INSERT INTO t VALUES (1, 1), (2, 1);
		CREATE TABLE p $columns PARTITION BY LIST (k); CREATE INDEX ON p $partial;
		CREATE TABLE loose $columns
		SQL
	sql($m->{source}, "CREATE ROLE ${side}_twin; CREATE ROLE ${side}_boss SUPERUSER");
}
sql($m->{source}, 'CREATE ROLE both_have; ALTER ROLE app CREATEROLE');
sql($m->{target}, 'CREATE ROLE both_have CONNECTION LIMIT 1');
cli_ok($m, 'migrate', 0, qr/follows the source/, 'migrate');
changes('source', 'target');
sql($m->{target}, 'ALTER ROLE both_have CONNECTION LIMIT -1');
cli_ok($m, 'switchover --reverse', 0, qr/writes now/, 'switchover');
changes('target', 'source');

deploy($m, 'CREATE ROLE made', 'GRANT SELECT ON target.t TO made');
is(await_replay($m), undef, 'a role that the application has created');
is(admin($m, 'source', q{SELECT pg_has_role('app', 'made', 'USAGE')}),
	'f', 'gives its creator no privileges');
cli_ok($m, 'rollback', 0, qr/writes now/, 'rollback');
same_definitions_ok($m, 'rollback');

done_testing();
