# A move neither overtakes the stream, nor believes one that is ahead of its sender.
#
# Needs servers: 15

use strict;
use warnings FATAL => 'all';

use FindBin;
use lib "$FindBin::RealBin/../lib";
use PostgreSQL::Test::Utils;
use SyncpoolTest;
use SyncpoolTest::Command;
use Test::More;

my $m = new_migration(conf => 'wal_retrieve_retry_interval = 100ms');
my ($source, $target) = @$m{qw(source target)};
admin($m, 'source', <<~'SQL');
	CREATE TABLE orders (id int PRIMARY KEY);
	INSERT INTO orders VALUES (1);
	CREATE ROLE retired;
	SQL
cli_ok($m, 'migrate', 0, qr/verified/, 'migrate');

my $blocker = open_session($target, db => 'shop');
$blocker->query_safe('BEGIN READ WRITE; LOCK orders IN SHARE MODE');
admin($m, 'source', 'INSERT INTO orders VALUES (2); DROP OWNED BY retired; DROP ROLE retired');
my $process = start_cli($m, qw(switchover --reverse));
wait_sql(
	$target,
	"SELECT count(*) > 0 FROM pg_stat_activity WHERE query ~ 'caught_up' AND pid <> pg_backend_pid()",
	't');
$blocker->quit;
like(join(' ', finish_cli($process)), qr/\A0 /, 'a role is retired while replication lags');

# The standby has the slot, and lacks a commit that changes no value.
my $data = $target->data_dir;
$target->stop;
system_or_bail('cp', '-a', $data, $target->backup_dir . '/standby');
$target->start;
admin($m, 'target', 'SELECT pg_switch_wal(); UPDATE orders SET id = id; SELECT pg_switch_wal()');
admin($m, 'target', 'UPDATE orders SET id = id');
cli_ok($m, 'verify', 0, qr/has the same/, 'verify');
my $worker = 'SELECT pid FROM pg_stat_subscription WHERE received_lsn IS NOT NULL';
my $former = sql($source, $worker);
fail_over($target);
wait_until('the way back to reconnect', sub { sql($source, $worker) !~ /^(?:$former|)$/ });

my $output = cli_ok($m, 'rollback', 2, qr/target has lost WAL/, 'a failover that keeps the slot');
admin($m, 'target', 'INSERT INTO orders VALUES (3)');
admin($m, 'target', $output =~ /(DO \$\$.*END\$\$)/);
cli_ok($m, 'verify --repair', 0, qr/has the same/, 'the remedy');
cli_ok($m, 'rollback', 0, qr/writes now/, 'rollback');
same_contents_ok($m, 'rollback');

# The extension sees only a new timeline.
$m = new_migration(conf => 'wal_retrieve_retry_interval = 100ms');
($source, $target) = @$m{qw(source target)};
admin($m, 'source', 'CREATE TABLE orders (id int PRIMARY KEY); INSERT INTO orders VALUES (1)');
cli_ok($m, 'migrate', 0, qr/verified/, 'migrate');
$data = $source->data_dir;
$source->stop;
system_or_bail('cp', '-a', $data, "$data.snapshot");
$source->start;
admin($m, 'source', 'SELECT pg_switch_wal(); UPDATE orders SET id = id; SELECT pg_switch_wal()');
admin($m, 'source', 'INSERT INTO orders VALUES (3)');
wait_sql($target, 'SELECT max(id) FROM orders', 3, db => 'shop');
$_->stop for $target, $source;
system_or_bail('rm', '-rf', $data);
rename "$data.snapshot", $data or die "could not replace \"$data\": $!";
$_->start for $source, $target;
wait_sql($target, 'SELECT count(received_lsn) FROM pg_stat_subscription', 1);
cli_ok($m, 'switchover --timeout=10s', 2, qr/source has lost WAL/,
	'a restore on the same timeline');

# This statement reaches the capture after finish has dropped the event triggers.
$blocker = open_session($source, db => 'shop');
my $deployer = open_session($source, db => 'shop');
$blocker->query_safe('SELECT pg_advisory_lock(1)');
send_sql($deployer, 'CREATE TABLE slow AS SELECT pg_advisory_lock(1)::text');
wait_sql($source, 'SELECT count(*) FROM pg_locks WHERE NOT granted', 1);
$process = start_cli($m, 'finish');
wait_sql(
	$source,
	"SELECT count(*) > 0 FROM pg_stat_activity WHERE query ~ 'written' AND query ~ 'AccessExclusiveLock' AND pid <> pg_backend_pid()",
	't');
$blocker->quit;
is($deployer->query_safe('SELECT 1'), 1, 'a deployment during finish');
$deployer->quit;
is((finish_cli($process))[0], 0, 'finish waits for it');
is(admin($m, 'source', "SELECT relreplident FROM pg_class WHERE relname = 'slow'"),
	'd', 'and leaves it no identity');

done_testing();
