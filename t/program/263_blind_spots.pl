# Writers and changes that one part of the proof cannot see are caught by another.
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

my $m = new_migration(follow => 0, conf => 'wal_retrieve_retry_interval = 100ms');
plan skip_all => 'needs stop points' unless has_stop_points($m->{target});

sub session_of
{
	my ($side, $role) = @_;
	return $m->{$side}->background_psql('shop', replication => "false user=$role");
}

admin($m, 'source', <<~'SQL');
	CREATE ROLE lease LOGIN IN ROLE app;
	ALTER ROLE lease SET role = app;
	CREATE ROLE bob;
	SET ROLE app;
	CREATE TABLE orders (id int PRIMARY KEY);
	ALTER TABLE orders ADD CONSTRAINT positive CHECK (id > 0) NOT VALID;
	CREATE TABLE grants (id int PRIMARY KEY, acl aclitem[]);
	CREATE TABLE audit (id int);
	CREATE FUNCTION audit() RETURNS trigger LANGUAGE plpgsql
		AS 'BEGIN INSERT INTO public.audit VALUES (NEW.id); RETURN NEW; END';
	CREATE TABLE events (id int PRIMARY KEY) PARTITION BY LIST (id);
	CREATE TABLE events_0 PARTITION OF events DEFAULT;
	CREATE TYPE span AS RANGE (subtype = int);
	SELECT lo_create(5000);
	SQL
cli_ok($m, 'migrate', 0, qr/verified/, 'migrate');

admin($m, 'source', <<~'SQL');
	ALTER ROLE bob RENAME TO bob_old;
	CREATE ROLE bob;
	INSERT INTO grants VALUES (1, '{bob=r/app}');
	SQL
wait_sql($m->{target}, 'SELECT count(*) FROM grants', 1, db => 'shop');
cli_ok(
	$m, 'switchover --dry-run --verify=changed',
	2, qr/of 1 table.*grants differs/s,
	'an aclitem');
cli_ok($m, 'verify --repair', 0, qr/repairing/, 'the remedy');

my $revoke = 'REVOKE EXECUTE ON FUNCTION span(int, int) FROM PUBLIC';
admin($m, 'source', $revoke);
cli_ok($m, 'verify', 1, qr/privileges of function public.span/, "a range's constructor");
admin($m, 'target', $revoke);

my $id = 10;
for my $ending ('DROP TRIGGER audit ON orders', 'SELECT')
{
	admin($m, $_, <<~'SQL') for qw(source target);
		CREATE TRIGGER audit AFTER INSERT ON orders FOR EACH ROW EXECUTE FUNCTION audit();
		ALTER TABLE orders ENABLE ALWAYS TRIGGER audit;
		SQL
	admin($m, 'source', 'INSERT INTO orders VALUES (' . ++$id . ')');
	wait_sql($m->{target}, 'SELECT max(id) FROM orders', $id, db => 'shop');
	admin($m, $_, $ending) for qw(source target);
	cli_ok(
		$m, 'switchover --dry-run --verify=changed',
		2,
		qr/audit differs/,
		'a trigger has written to another table');
	cli_ok($m, 'verify --repair', 0, qr/repairing/, 'the remedy');
}

admin($m, 'target', 'ALTER TABLE orders ENABLE ALWAYS TRIGGER audit');
cli_ok($m, 'verify', 0, qr/has the same/, 'verify');
is(admin($m, 'target', "SELECT tgenabled FROM pg_trigger WHERE tgname = 'audit'"),
	'O', 'parks it too');

my $lease = session_of('source', 'lease');
my $pid = $lease->query_safe('SELECT pg_backend_pid()');
admin($m, 'source', 'DROP ROLE lease');
my $process = suspend_cli($m, 'prepared', qw(switchover --reverse));
$lease->query_safe('BEGIN; INSERT INTO orders VALUES (1)');
admin($m, 'target', 'ALTER TABLE orders DROP CONSTRAINT positive');
admin($m, 'target', 'GRANT MAINTAIN ON orders TO bob')
  if $m->{target}->pg_version >= 17 && $m->{source}->pg_version < 17;
$process->{harness}->signal('CONT');
is((finish_cli($process))[0], 0, 'switchover');
is(sql($m->{source}, "SELECT count(*) FROM pg_stat_activity WHERE pid = $pid"),
	0, 'the session of a role that has been dropped is ended');
$lease->{run}->kill_kill;
is(admin($m, 'target', "SELECT count(*) FROM pg_constraint WHERE conname = 'positive'"),
	1, 'what has come to look parked after the proof is put back');
is( admin(
		$m, 'target',
		"SELECT count(*) FROM pg_class, aclexplode(relacl) WHERE grantee = 'bob'::regrole"),
	0,
	'and no MAINTAIN stays');

admin($m, 'source', 'SET session_replication_role = replica; INSERT INTO events VALUES (1)');
admin($m, $_, 'ALTER TABLE events DETACH PARTITION events_0') for qw(source target);
cli_ok($m, 'finish', 2, qr/events_0" has been written/, 'a write through a former parent');

admin($m, 'target', "SELECT lo_put(5000, 0, 'new')");
my $blocker = open_session($m->{source}, db => 'shop');
$blocker->query_safe("BEGIN READ WRITE; COMMENT ON LARGE OBJECT 5000 IS 'busy'");
$process = start_cli($m, qw(rollback --dry-run --accept=written:public.* --no-verify));
wait_sql($m->{source}, "SELECT count(*) FROM pg_locks WHERE locktype = 'object' AND NOT granted",
	1);
$process->{harness}->signal('INT');
finish_cli($process);
$blocker->quit;
admin($m, 'source', 'SELECT lo_create(6000)');
cli_ok($m, 'finish', 2, qr/large objects have been written/, 'a write after an interrupted copy');
cli_ok($m, 'verify --repair', 0, qr/has the same/, 'the remedy');

keep_standby($m->{target});
fail_over($m->{target});
admin($m, 'target', <<~'SQL');
	INSERT INTO orders VALUES (2);
	SELECT pg_create_logical_replication_slot('migrate_shop_back', 'pgoutput');
	SQL
wait_sql($m->{source}, 'SELECT count(received_lsn) FROM pg_stat_subscription', 1);
cli_ok($m, 'rollback --dry-run --no-verify', 2, qr/failed over/, 'a failover of the sender');
cli_ok($m, 'verify --repair', 0, qr/has the same/, 'the remedy');

$process = suspend_cli($m, 'one-committed', qw(rollback --no-verify));
admin($m, 'target', 'ALTER TABLE orders ADD note text');
$process->{harness}->signal('KILL');
finish_cli($process);
cli_ok($m, 'finish', 2, qr/orders.note is missing on the source/, 'DDL after a kill');
admin($m, 'source', 'ALTER TABLE orders ADD note text');

sql($m->{target}, 'ALTER DATABASE shop CONNECTION LIMIT -1');
my $client = session_of('target', 'app');
$pid = $client->query_safe('SELECT pg_backend_pid()');
cli_ok($m, 'rollback --accept=written:public.orders', 0, qr/target is closed/, 'the next run');
is(sql($m->{target}, "SELECT count(*) FROM pg_stat_activity WHERE pid = $pid"),
	0, 'ends the session of a client that was let in meanwhile');
$client->{run}->kill_kill;

admin($m, $_, 'CREATE TABLE later (id int)') for qw(source target);
admin($m, 'target', 'INSERT INTO later VALUES (1)');
cli_ok($m, 'finish', 2, qr/later" has been written/,
	'a new table of a target that follows no more');
cli_ok($m, 'finish --accept=written:public.later', 0, qr/is removed/, 'the remedy');

done_testing();
