# A copy of either database has the migration's state, and is not taken for it.

use strict;
use warnings FATAL => 'all';

use SyncpoolTest;
use SyncpoolTest::Command;
use PostgreSQL::Test::Cluster;
use Test::More;

my $m = new_migration(version => undef);
my ($source, $target) = @$m{qw(source target)};

admin($m, 'source', 'CREATE TABLE prices (id int PRIMARY KEY, n numeric(12,6), at timestamp(3))');
sql($target, 'CREATE ROLE app LOGIN; CREATE DATABASE shop OWNER app');
admin($m, 'target',
	'CREATE TABLE prices (id bigint PRIMARY KEY, n numeric(12,2), at timestamp(6))');
cli_ok($m, 'migrate --no-schema', 0, qr/verified/, 'migrate');
my $output =
  cli_ok($m, 'switchover', 2, qr/prices.n .* may round/, 'a narrower column of our own schema');
unlike($output, qr/prices\.(id|at)/, 'but not a wider one');

$source->stop;
$source->backup_fs_cold('files');
$source->start;
my $clone = PostgreSQL::Test::Cluster->new('clone');
$clone->init_from_backup($source, 'files');
$clone->start;
wait_sql($target, 'SELECT count(received_lsn) FROM pg_stat_subscription', 1);
sql($source, 'SELECT pg_switch_wal(); CREATE TABLE ahead ()');
cli_ok(
	{ %$m, source => $clone },
	"$_ --accept=column:*",
	2,
	qr/from another server/,
	"$_ from a copy of the source") for qw(verify switchover);
$clone->stop;

sql($target, 'CREATE DATABASE staging');
admin({ %$m, db => 'staging' }, 'target', dump_of($m, 'target', qw(-s --no-subscriptions)));
keep_standby($target);

sql($source, 'ALTER DATABASE shop CONNECTION LIMIT 0');
cli_ok(
	$m, 'switchover --accept=column:*',
	0,
	qr/target lets no client in/,
	'a source that was closed by hand');
sql($target, 'ALTER DATABASE shop CONNECTION LIMIT -1');

cli_ok(
	{ %$m, options => [ '--target=' . $target->connstr('staging') ] },
	'finish', 2,
	qr/only a copy/,
	'finish with a restored dump of the target');
fail_over($target);
cli_ok($m, $_, 2, qr/has not arrived/, "$_ with a backup from before the switchover")
  for qw(switchover finish);
ok(!takes_writes($m, 'source'), 'the source stays closed');
cli_ok($m, 'finish --lift-fence', 0, qr/is removed/, 'the remedy');

# The old server comes back from a time when it was open.
sql($_, 'DROP DATABASE shop') for $source, $target;
sql($source, 'CREATE DATABASE shop OWNER app');
cli_ok($m, 'migrate', 0, qr/verified/, 'another migration');
keep_standby($source);
cli_ok($m, 'switchover', 0, qr/writes now/, 'switchover');
fail_over($source);
cli_ok($m, 'finish', 2, qr/source has been restored.*--accept=written:database/s, 'both are open');
cli_ok($m, 'finish --accept=written:database', 0, qr/source stays closed/, 'the remedy');
ok(takes_writes($m, 'target') && !takes_writes($m, 'source'), 'leaves one');

# It comes back from a time when it was closed, after the application has returned to it.
sql($_, 'DROP DATABASE shop') for $source, $target;
sql($source, 'CREATE DATABASE shop OWNER app');
cli_ok($m, 'migrate', 0, qr/verified/, 'a third migration');
cli_ok($m, 'switchover --reverse', 0, qr/writes now/, 'there');
keep_standby($source);
cli_ok($m, 'rollback', 0, qr/writes now/, 'and back');
fail_over($source);
cli_ok($m, $_, 2, qr/left the target, but has not arrived/, "$_ with both closed")
  for qw(switchover rollback);
cli_ok($m, 'finish --lift-fence', 0, qr/is removed/, 'the remedy');

# The application is moved by hand.
sql($_, 'DROP DATABASE shop') for $source, $target;
sql($source, 'CREATE DATABASE shop OWNER app');
admin($m, 'source', 'SET ROLE app; CREATE TABLE orders (id int PRIMARY KEY)');
cli_ok($m, 'migrate', 0, qr/verified/, 'a fourth migration');
sql($target, 'ALTER DATABASE shop CONNECTION LIMIT -1; ALTER DATABASE shop RESET ALL');
sql($target, 'SET ROLE app; INSERT INTO orders VALUES (1)', db => 'shop');
cli_ok($m, 'finish', 2, qr/orders" has been written to on the target/, 'a target that was opened');
cli_ok($m, 'finish --accept=written:public.orders', 0, qr/is on the source/, 'the remedy');

done_testing();
