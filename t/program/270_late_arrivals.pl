# What gets past the fence as the application moves is kept from the other server, and named.
#
# Needs servers: 15
# Slow

use strict;
use warnings FATAL => 'all';

use FindBin;
use lib "$FindBin::RealBin/../lib";
use SyncpoolTest;
use SyncpoolTest::Command;
use Test::More;

my $m;

sub begin_with
{
	my ($sql, %options) = @_;

	$m = new_migration(conf => 'wal_retrieve_retry_interval = 100ms', %options);
	admin($m, 'source', "CREATE TABLE orders (id int PRIMARY KEY, n int); $sql");
	admin($m, 'source', 'INSERT INTO orders VALUES (1, 10)');
	cli_ok($m, 'migrate', 0, qr/verified/, 'migrate');
	return;
}

# Returns the status and the output of a command, with the action taken at a stop point.
sub disturbed
{
	my ($command, $point, $action) = @_;
	my $process = suspend_cli($m, $point, split / /, $command);

	$action->();
	$process->{harness}->signal('CONT');
	return join ' ', finish_cli($process);
}

sub kill_at
{
	my $process = suspend_cli($m, @_);

	$process->{harness}->signal('KILL');
	finish_cli($process);
	return;
}

plan skip_all => 'needs stop points' unless has_stop_points(new_subscriber());

begin_with('CREATE UNLOGGED TABLE notes AS SELECT 1 AS id, 2 AS note');
like(
	disturbed(
		'switchover',
		'way-back-positioned',
		sub {
			set_stop_point($m->{target}, 'during-copy');
			admin($m, 'target', "SELECT syncpool.resync('migrate_shop', 'orders')");
		}),
	qr/\A2 .*"public.orders" is being copied again/s,
	'a resync just before the commit');
clear_stop_point($m->{target}, 'during-copy');
like(
	disturbed(
		'switchover --reverse',
		'prepared',
		sub { admin($m, 'target', 'ALTER TABLE notes DROP note; ALTER TABLE notes ADD note int') }),
	qr/\A0 /,
	'a column is replaced after the first pass');
same_contents_ok($m, 'switchover');

like(
	disturbed(
		'rollback',
		'prepared',
		sub {
			admin($m, 'source',
				'SET session_replication_role = replica; INSERT INTO notes VALUES (3, 4)');
		}),
	qr/\A2 .*"public.notes" has been written/s,
	'a stray write to a table that is copied whole');
is(admin($m, 'source', 'SELECT count(*) FROM notes'), 2, 'can still be saved');
admin($m, 'target', 'DROP TABLE notes');
wait_sql($m->{source}, "SELECT to_regclass('notes') IS NULL", 't', db => 'shop');
cli_ok($m, 'rollback', 2, qr/dropped table "\d+" has been written/, 'and outlasts its table');
cli_ok($m, 'verify --repair', 0, qr/has the same/, 'the remedy');
cli_ok($m, 'rollback', 0, qr/writes now/, 'rollback');

begin_with('');
admin($m, 'target', 'ALTER SUBSCRIPTION migrate_shop DISABLE');
cli_ok($m, 'verify', 1, qr/ENABLE/i, 'verify does not wait for a disabled subscription');
admin($m, 'target', 'ALTER SUBSCRIPTION migrate_shop ENABLE');
like(
	disturbed(
		'switchover --reverse',
		'way-back-positioned',
		sub {
			admin($m, 'source', 'ALTER TABLE orders ADD token uuid DEFAULT gen_random_uuid()');
			wait_sql($m->{target}, 'SELECT count(*) FROM pg_locks WHERE NOT granted', 1);
		}),
	qr/\A1 .*token.*has moved.*follows the target/s,
	'a deployment just before the commit');
is(admin($m, 'target', 'TABLE orders'), '1|10', 'is not replayed');

begin_with('CREATE TABLE guarded (n int); CREATE SEQUENCE tickets; GRANT USAGE ON tickets TO app',
	follow => 0);
my $client;
my $clients = "SELECT count(*) FROM pg_stat_activity WHERE usename = 'app'";
my $output = disturbed(
	'switchover',
	'before-commit',
	sub {
		admin($m, 'source', <<~'SQL');
			ALTER TABLE orders ALTER n TYPE int USING n * 100;
			ALTER TABLE guarded FORCE ROW LEVEL SECURITY;
			ALTER DATABASE shop CONNECTION LIMIT 50;
			SQL
		$client = open_session($m->{source}, db => 'shop');
		$client->query_safe('\c - app');
		wait_sql($m->{source}, $clients, 1);
	});
like($output, qr/\A1 .*"public.orders" has been written/s, 'DDL that changes only rows');
like($output, qr/guarded differs/, 'DDL that a closed server might have parked');
is(sql($m->{source}, $clients), 0, 'a client that was let in is gone');
admin($m, 'target', <<~'SQL');
	ALTER TABLE orders ADD qty int;
	ALTER TABLE orders ADD CONSTRAINT positive CHECK (qty > 0) NOT VALID;
	SQL
cli_ok(
	$m, 'finish --accept=written:*',
	2,
	qr/\A(?!.*qty).*guarded differs/s,
	'the late DDL is remembered, and no other');
admin($m, 'target', 'ALTER TABLE guarded FORCE ROW LEVEL SECURITY');
cli_ok($m, 'finish', 0, qr/is removed/, 'finish, though the source lacks a constrained column');

begin_with('CREATE SEQUENCE tickets; CREATE ROLE fired LOGIN; CREATE ROLE reader;'
	  . 'SELECT lo_create(5000); GRANT SELECT ON LARGE OBJECT 5000 TO reader');
kill_at('one-committed', qw(switchover --reverse));
admin($m, 'target', 'DROP SEQUENCE tickets; DROP OWNED BY reader');
cli_ok($m, 'verify', 2, qr/switchover has not run to its end/, 'verify after a kill');
cli_ok($m, 'switchover', 0, qr/follows the target/, 'a deployment on the target is no late write');
like(
	disturbed(
		'rollback --reverse',
		'before-commit', sub { admin($m, 'target', 'DROP ROLE fired; ALTER ROLE reader CREATEDB') }
	),
	qr/\A1 .*role fired.*role reader/s,
	'late changes of roles');
cli_ok($m, $_, 2, qr/role fired.*role reader/s, "$_ does not undo them")
  for qw(finish switchover migrate);
admin($m, 'source', 'DROP ROLE fired; ALTER ROLE reader CREATEDB');

my $hook = sprintf q{psql -d '%s dbname=shop' -c '%s'}, $m->{source}->connstr,
  'BEGIN READ WRITE; ALTER ROLE app NOLOGIN; GRANT SELECT ON orders TO reader; COMMIT';
like(
	join(' ', cli($m, 'switchover', "--after-switch=$hook")),
	qr/\A1 (?!.*role app).*privileges of table public.orders/s,
	'DDL while the hook runs is named, but not a change of a role');

begin_with(
	'CREATE TABLE prices (n numeric NOT NULL); INSERT INTO prices VALUES (1.0), (1.00);'
	  . 'SELECT lo_create(5000)',
	follow => 0);
my $constrain = 'ALTER TABLE orders ADD qty int; ALTER TABLE orders ADD CHECK (qty > 0) NOT VALID';
admin($m, 'source', $constrain);
cli_ok($m, 'switchover', 2, qr/qty/, 'a constraint that cannot be put back is a difference');
admin($m, 'target', $constrain);

my $log = $m->{source}->basedir . '/hooks';
kill_at('fenced', 'switchover');
sql($m->{source}, 'ALTER DATABASE shop CONNECTION LIMIT 50');
kill_at('one-committed', qw(switchover --reverse), "--after-abort=echo resumed >$log");
ok(-s $log, 'the run after a kill resumes the pooler');
is(sql($m->{target}, "SELECT datconnlimit FROM pg_database WHERE datname = 'shop'"),
	50, 'and keeps a new limit');
cli_ok($m, 'rollback', 2, qr/switchover has not run to its end/, 'an early rollback');
cli_ok($m, 'switchover', 0, qr/follows the target/, 'the remedy');

cli_ok($m, 'verify', 0, qr/has the same/, 'verify');
admin($m, 'target', "DELETE FROM prices WHERE n::text = '1.00'");
wait_sql($m->{source}, 'SELECT count(*) FROM prices', 1, db => 'shop');
admin($m, $_, 'ALTER TABLE prices ADD PRIMARY KEY (n)') for qw(source target);
cli_ok($m, 'rollback --verify=changed', 2, qr/prices differs/, 'twins, before there was a key');

admin($m, $_, 'CREATE TABLE base (id int); ALTER TABLE orders INHERIT base') for qw(source target);
admin($m, 'source', 'DELETE FROM base');
cli_ok($m, 'finish', 2, qr/"public.orders" has been written/, 'a write through a new parent');
cli_ok($m, 'verify --repair', 0, qr/has the same/, 'the remedy');

my $blocker = open_session($m->{source}, db => 'shop');
admin($m, 'target', "SELECT lo_put(5000, 0, 'new')");
$blocker->query_safe("BEGIN READ WRITE; COMMENT ON LARGE OBJECT 5000 IS 'busy'");
my $process = start_cli($m, 'rollback');
wait_sql($m->{source}, "SELECT count(*) FROM pg_locks WHERE locktype = 'object' AND NOT granted",
	1);
admin($m, 'source', "SELECT lo_from_bytea(6000, 'stray')");
$blocker->quit;
like(
	join(' ', finish_cli($process)),
	qr/\A2 .*large objects have been/s,
	'a stray object in the copy');
is(admin($m, 'source', 'SELECT length(lo_get(6000))'), 5, 'can still be saved');

begin_with('');
$hook = sprintf
  q{psql -d '%s' -c 'ALTER ROLE app NOLOGIN' && psql -d '%s dbname=shop' -c 'CREATE TABLE spare (n int)'},
  $m->{source}->connstr . ' dbname=postgres', $m->{target}->connstr;
like(join(' ', cli($m, qw(switchover --reverse), "--after-switch=$hook")),
	qr/\A0 /, 'a hook locks a role out of the source, and deploys on the target');
wait_sql($m->{source}, "SELECT to_regclass('spare')", 'spare', db => 'shop');
admin($m, 'source', 'DROP TABLE spare; CREATE TABLE spare AS SELECT 1 AS n');
admin($m, 'target', 'DROP TABLE spare');
wait_sql($m->{source}, "SELECT to_regclass('spare') IS NULL", 't', db => 'shop');
cli_ok($m, 'finish', 2, qr/dropped table/, 'the rows of a table that was made by hand');
cli_ok($m, 'verify --repair', 0, qr/has the same/, 'the remedy');

admin($m, 'target', 'ALTER TABLE orders ADD token uuid DEFAULT gen_random_uuid()');
wait_sql($m->{source}, "SELECT count(*) FROM pg_attribute WHERE attname = 'token'", 1,
	db => 'shop');
is(admin($m, 'source', 'SELECT count(*) FROM orders'),
	1, 'a table that leaves the way back keeps its rows');
cli_ok($m, 'status', 0, qr/"public.orders" is not replicated to the source/, 'status names it');
admin($m, 'target', <<~'SQL');
	CREATE DOMAIN level AS int;
	ALTER TABLE orders ADD level level DEFAULT 0;
	UPDATE orders SET level = 1;
	ALTER DOMAIN level ADD CONSTRAINT above CHECK (VALUE > 0);
	SQL
wait_sql($m->{source}, "SELECT count(*) FROM pg_constraint WHERE conname = 'above'",
	1, db => 'shop');
is(admin($m, 'source', 'SELECT count(*) FROM orders'), 0, 'the rows give way to a later change');
admin($m, 'source', 'ALTER SUBSCRIPTION migrate_shop_back DISABLE');
like(
	join(' ', cli($m, qw(finish --lift-fence), '--target=' . $m->{target}->connstr('postgres'))),
	qr/\A0 .*"public.orders" has not been replicated/s,
	'as does finish without the target');

begin_with(<<~'SQL');
	CREATE TABLE a (n int);
	CREATE TABLE b (n int);
	CREATE FUNCTION pass() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NEW; END';
	CREATE TRIGGER pass BEFORE INSERT ON a FOR EACH ROW EXECUTE FUNCTION pass();
	CREATE TRIGGER pass BEFORE INSERT ON b FOR EACH ROW EXECUTE FUNCTION pass();
	ALTER TABLE a ENABLE ALWAYS TRIGGER pass;
	ALTER TABLE b ENABLE ALWAYS TRIGGER pass;
	CREATE TABLE audit (tag text);
	CREATE FUNCTION audit() RETURNS event_trigger LANGUAGE plpgsql
		AS 'BEGIN INSERT INTO public.audit VALUES (TG_TAG); END';
	SQL

# This session takes its locks as the apply worker might.
$blocker = open_session($m->{target}, db => 'shop');
$blocker->query_safe("SET deadlock_timeout = '3s'; BEGIN; LOCK b IN ROW EXCLUSIVE MODE");
$process = start_cli($m, 'verify');
wait_sql($m->{target}, 'SELECT count(*) FROM pg_locks WHERE NOT granted', 1);
$blocker->query('LOCK a IN ROW EXCLUSIVE MODE');
$blocker->quit;
like(join(' ', finish_cli($process)), qr/\A0 .*has the same/s, 'verify outlasts a deadlock');

admin($m, $_, <<~'SQL') for qw(source target);
	CREATE EVENT TRIGGER audit ON ddl_command_end EXECUTE FUNCTION audit();
	ALTER EVENT TRIGGER audit ENABLE ALWAYS;
	SQL
admin($m, 'source', 'CREATE VIEW v AS SELECT 1');
wait_sql($m->{target}, "SELECT to_regclass('v')", 'v', db => 'shop');
admin($m, $_, 'DROP EVENT TRIGGER audit') for qw(source target);
cli_ok($m, 'switchover --verify=changed', 2, qr/audit differs/, 'an event trigger came and went');
cli_ok($m, 'verify --repair', 0, qr/has the same/, 'the remedy');

# A standby that lacks the commit point must not make us open the source.
my $target = $m->{target};
my $standby = PostgreSQL::Test::Cluster->new('standby');
$target->backup('early');
$standby->init_from_backup($target, 'early');
$standby->set_standby_mode;
$standby->start;

my $hosts = sprintf '--target=host=%1$s,%1$s port=%2$d,%3$d dbname=shop', $target->host,
  $target->port, $standby->port;
my $socket = $target->host . '/.s.PGSQL.' . $target->port;
$process = suspend_cli($m, 'before-commit', 'switchover', $hosts);
my $backend = sql($target, "SELECT pid FROM pg_stat_activity WHERE state = 'idle in transaction'");
kill 'STOP', $backend;
rename $socket, "$socket.off" or die "could not rename \"$socket\": $!";
$process->{harness}->signal('CONT');
my ($status) = finish_cli($process);
rename "$socket.off", $socket or die "could not rename \"$socket.off\": $!";
kill 'CONT', $backend;
is($status, 1, 'the primary is cut off at the commit');
ok(!takes_writes($m, 'source'), 'the source stays closed');

for my $command (qw(rollback finish))
{
	like(
		join(' ', cli($m, $command, '--target=' . $standby->connstr('shop'))),
		qr/\A2 .*target is a standby/s,
		"$command with a standby");
	ok(!takes_writes($m, 'source'), 'the source stays closed');
}

done_testing();
