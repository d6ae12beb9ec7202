# Schema changes that were made by hand first, that are rejected, or that try to gain
# privileges; what the capture leaves of the source; and migrations that do not follow.
# Needs servers: 15

use strict;
use warnings FATAL => 'all';

use SyncpoolTest;
use SyncpoolTest::Command;
use SyncpoolTest::Follow;
use Test::More;

my $m = new_migration();

deploy($m, <<~'SQL');
	CREATE TABLE t (id serial PRIMARY KEY, old int, name text); INSERT INTO t VALUES (0, -1, 'a');
	CREATE TABLE keyless (x int); CREATE SCHEMA left_out; CREATE TABLE left_out.t ();
	CREATE DOMAIN positive AS int; ALTER DOMAIN positive ADD CONSTRAINT p CHECK (VALUE > 0) NOT VALID;
	SQL
admin($m, 'source', <<~'SQL');
	CREATE FUNCTION stamp() RETURNS event_trigger LANGUAGE plpgsql AS $$ BEGIN
		IF EXISTS (SELECT FROM pg_event_trigger_ddl_commands() WHERE object_identity = 'public.stamped') THEN
			ALTER TABLE stamped ADD stamp int;
		END IF;
	END $$;
	CREATE EVENT TRIGGER a_stamp ON ddl_command_end WHEN TAG IN ('CREATE TABLE') EXECUTE FUNCTION stamp();
	SQL

# Giving up
my $before = dump_of($m, 'source');
cli_ok($m, 'migrate', 0, qr/follows the source/, 'migrate');
deploy($m, 'CREATE TABLE brief (x int)', 'DROP TABLE brief');
my $source = $m->{source};
my $file = $source->basedir . '/dump.sql';
$source->command_ok(
	[ $source->installed_command('pg_dump'), '-f', $file, $source->connstr('shop') . ' user=app' ],
	"the application's own pg_dump works");
sql($source, 'CREATE DATABASE restored');
is( $source->safe_psql('restored',
		<<~"SQL"), 'd', 'and is restored, to a database that captures nothing');
	\\o /dev/null
	\\i $file
	\\o
	CREATE TABLE public.new (); SELECT relreplident FROM pg_class WHERE relname = 'new'
	SQL
cli_ok($m, 'migrate --no-follow-schema', 0, qr/copied/, '--no-follow-schema');
cli_ok($m, 'migrate', 0, qr/copied/, 'and a later migrate');
is(admin($m, 'source', q{SELECT count(*) FROM pg_event_trigger WHERE evtname ~ '^syncpool'}),
	0, 'leave no event trigger');
cli_ok($m, 'status --json', 0, qr/"following_schema": false/, 'as status says');
cli_ok($m, 'finish', 0, qr/removed/, 'finish');
is(dump_of($m, 'source'), $before, "finish leaves the source's dump as it was");
sql($m->{target}, 'DROP DATABASE shop WITH (FORCE)');

# Not following
admin($m, 'source', 'CREATE PUBLICATION everything FOR ALL TABLES');
cli_ok($m, 'check', 0, qr/not followed, since publication "everything"/, 'check names the reason');
admin($m, 'source', 'DROP PUBLICATION everything');
cli_ok($m, 'migrate --exclude-schema=left_out', 0, qr/copied/, 'migrate with a filter');
cli_ok($m, 'status --json', 0, qr/"following_schema": true/, 'follows by default');

$m->{dump_options} = ['--exclude-schema=left_out'];
followed_ok(
	$m,
	'filters, event triggers and parked constraints',
	'CREATE TABLE left_out.u (x int); ALTER TABLE left_out.t ADD y int; CREATE INDEX ON left_out.u (x)',
	'GRANT SELECT ON left_out.u TO PUBLIC',
	'CREATE TABLE both_ways ()',
	'DROP TABLE left_out.t, both_ways',
	'CREATE TABLE stamped (x int)',
	'INSERT INTO stamped VALUES (1, 2)',
	q{COMMENT ON CONSTRAINT p ON DOMAIN positive IS NULL},
	'ALTER DOMAIN positive VALIDATE CONSTRAINT p');
is(admin($m, 'target', q{SELECT to_regnamespace('left_out')}), '', 'what is left out stays so');
is(admin($m, 'source', q{INSERT INTO t DEFAULT VALUES; CREATE TABLE l (); SELECT lastval()}),
	1, "the capture leaves the session's lastval() alone");

my $open = open_session($source, db => 'shop');
$open->query_safe('BEGIN ISOLATION LEVEL SERIALIZABLE; CREATE TABLE slow (x int PRIMARY KEY)');
deploy(
	$m,
	'SET lock_timeout = 1000',
	'BEGIN ISOLATION LEVEL SERIALIZABLE',
	'CREATE TABLE fast (x int PRIMARY KEY)', 'COMMIT');
$open->query_safe('ALTER TABLE slow ADD y int; COMMIT');
$open->quit;
followed_ok(
	$m,
	'transactions that create tables do not wait for each other',
	'CREATE EXTENSION citext');

sub guards
{
	my ($from, $to) = @_;
	my $rejection;

	$m->{from} = $from;
	my @by_hand = (
		"ALTER TABLE t ADD ${to}1 int",
		"ALTER TABLE t ADD ${to}2 text",
		"CREATE INDEX ON t (${to}1)",
		"ALTER TABLE t ADD CHECK (${to}1 > 0)",
		"CREATE TABLE ${to}_hand (x int)",
		"ALTER TABLE keyless RENAME x TO $to",
		"CREATE TYPE ${to}_enum AS ENUM ('a')",
		"ALTER TYPE ${to}_enum ADD VALUE 'b'",
		"CREATE FUNCTION ${to}_f() RETURNS int LANGUAGE sql AS 'SELECT 1'");
	admin($m, $to, join ';', 'SET ROLE app', @by_hand);
	followed_ok($m, "$to: changes that were made by hand first",
		@by_hand, "INSERT INTO ${to}_hand VALUES (1); UPDATE ${to}_hand SET x = 2");
	followed_ok($m, "$to: the next change", "ALTER TABLE keyless RENAME $to TO x");

	# Another type is not the same change.
	admin($m, $to, "ALTER TABLE t ADD ${to}3 text");
	deploy($m, "SELECT 1; ALTER TABLE t ADD ${to}3 int; UPDATE t SET ${to}3 = 3");
	$rejection = await_replay($m);
	cli_ok(
		$m,
		'status',
		0,
		qr/rejects schema change $rejection->{id}: column "${to}3".*already exists.*ALTER TABLE t ADD ${to}3 int.*--skip-change=$rejection->{id}/s,
		"$to: status shows a rejected change");
	cli_ok(
		$m, $to eq 'target' ? 'switchover' : 'rollback',
		2,
		qr/rejects schema change/,
		"$to: the application stays");
	cli_ok($m, 'migrate --skip-change=1', 2, qr/has not stopped at/, "$to: a wrong ID is refused");
	admin($m, $to, "ALTER TABLE t DROP ${to}3");
	wait_sql($m->{$to}, 'SELECT syncpool_migration.rejection() IS NULL', 't', db => 'shop');
	followed_ok($m, "$to: it goes on once the cause is gone");

	admin($m, $to, "CREATE VIEW ${to}_own AS SELECT ${to}2 FROM t");
	deploy($m, "ALTER TABLE t DROP ${to}2; UPDATE t SET name = '$to'");
	$rejection = await_replay($m);
	like($rejection->{error}, qr/other objects depend/, "$to: a view of its own is not dropped");
	cli_ok($m, "migrate --skip-change=$rejection->{id} --no-verify",
		0, qr/skipping/, "$to: --skip-change");
	is(admin($m, $to, 'SELECT DISTINCT name FROM t'),
		$to, "$to: the rest of its transaction arrives");
	admin($m, $to, "DROP VIEW ${to}_own; ALTER TABLE t DROP ${to}2");

	# Only the other server has this value.
	admin($m, $to,
		q{SET syncpool_migration.writer = on; INSERT INTO t (id, name) VALUES (-1, 'secret')});
	deploy($m, q{ALTER TABLE t ADD CONSTRAINT number CHECK (id >= 0 OR name::int > 0)});
	like(await_replay($m)->{error}, qr/secret/, "$to: a superuser sees an error that quotes a row");
	like(
		admin(
			$m, $to, 'SET SESSION AUTHORIZATION pg_monitor; SELECT syncpool_migration.rejection()'),
		qr/\A(?!.*secret).*22P02/s,
		"$to: pg_monitor does not");
	admin($m, $to, 'SET syncpool_migration.writer = on; DELETE FROM t WHERE id = -1');
	wait_sql($m->{$to}, 'SELECT syncpool_migration.rejection() IS NULL', 't', db => 'shop');
	deploy($m, 'ALTER TABLE t DROP CONSTRAINT number');

	# The function does its harm only in the apply worker.
	for my $harm ('RESET ROLE', 'ALTER ROLE app SUPERUSER', 'CREATE TEMP TABLE planted ()')
	{
		deploy($m, <<~"SQL", 'ALTER TABLE t ADD CONSTRAINT harm CHECK (harm(id))');
			CREATE OR REPLACE FUNCTION harm(int) RETURNS boolean LANGUAGE plpgsql AS \$\$ BEGIN
				IF session_user <> 'app' THEN $harm; END IF; RETURN true;
			END \$\$
			SQL
		$rejection = await_replay($m);
		like($rejection->{error}, qr/security-|superuser|permission denied/, "$to: $harm fails");
		admin($m, $to, 'ALTER TABLE t ADD CONSTRAINT harm CHECK (true)');
		admin($m, $to, "INSERT INTO syncpool_migration.skipped VALUES ($rejection->{id})");
		wait_sql($m->{$to}, 'SELECT syncpool_migration.rejection() IS NULL', 't', db => 'shop');
		deploy($m, 'ALTER TABLE t DROP CONSTRAINT harm');
	}
	like(
		sql_error(
			$m->{$from},
			'SET ROLE app; INSERT INTO syncpool_migration.changes DEFAULT VALUES',
			db => 'shop'),
		qr/permission denied/,
		"$to: no role can forge a change");
	disconnect($m->{$from});
	followed_ok(
		$m,
		"$to: nor its role",
		q{SET syncpool_migration.session = '{"role": "root"}'},
		"CREATE TABLE ${to}_forged ()");

	admin($m, $from, <<~"SQL");
		CREATE ROLE ${to}_reader; GRANT SELECT ON t TO ${to}_reader;
		CREATE ROLE ${to}_owner; GRANT ${to}_owner TO app; GRANT CREATE ON SCHEMA public TO ${to}_owner
		SQL
	followed_ok($m, "$to: new roles", "ALTER TABLE ${to}_forged OWNER TO ${to}_owner");

	deploy($m, <<~"SQL");
		CREATE FUNCTION ${to}_note() RETURNS trigger LANGUAGE plpgsql
			AS 'BEGIN INSERT INTO public.keyless VALUES (7); RETURN NEW; END';
		CREATE TRIGGER $to BEFORE INSERT ON ${to}_hand FOR EACH ROW EXECUTE FUNCTION ${to}_note();
		ALTER TABLE ${to}_hand ENABLE ALWAYS TRIGGER $to; INSERT INTO ${to}_hand VALUES (3);
		ALTER TABLE ${to}_hand ENABLE TRIGGER $to
		SQL
	followed_ok($m, "$to: a trigger that is always enabled fires once");
	return;
}

guards('source', 'target');
deploy($m, 'CREATE TABLE last_minute AS SELECT random() FROM generate_series(1, 1000)');
cli_ok($m, 'switchover --reverse', 0, qr/writes now/, 'switchover just after a deployment');
guards('target', 'source');
cli_ok($m, 'rollback', 0, qr/writes now/, 'rollback');
cli_ok($m, 'finish --lift-fence', 0, qr/removed/, 'finish');
traces_ok($m, 'finish');

done_testing();
