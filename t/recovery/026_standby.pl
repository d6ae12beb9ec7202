# A physical standby of the subscriber, and its promotion in the middle of a sync.

use strict;
use warnings FATAL => 'all';

use FindBin;
use lib "$FindBin::RealBin/../lib";
use PostgreSQL::Test::Cluster;
use PostgreSQL::Test::Utils;
use SyncpoolTest;
use Test::More;

my $primary = new_subscriber(conf => <<~'CONF');
	syncpool.split_threshold = 256kB
	syncpool.defer_indexes_threshold = 256kB
	max_sync_workers_per_subscription = 3
	CONF
plan skip_all => 'needs stop points' unless has_stop_points($primary);
my $pub = new_publisher();

my @tables = (
	create_tables($pub, $primary, count => 2, keyless => 1),
	create_tables($pub, $primary, prefix => 'big', rows => 5000));

sub new_standby
{
	my ($of, $name) = @_;
	my $standby = PostgreSQL::Test::Cluster->new($name);

	$of->backup($name);
	$standby->init_from_backup($of, $name, has_streaming => 1);
	$standby->start;
	return $standby;
}

sub replay
{
	my ($from, $standby) = @_;
	my $lsn = sql($from, "SELECT pg_logical_emit_message(true, 'flush', '')");

	return wait_sql($standby, "SELECT pg_last_wal_replay_lsn() >= '$lsn'");
}

# t1 is copied, and big1 is partly loaded, when the primary fails.
my $standby = new_standby($primary, 'standby');
set_stop_point($primary, 'before-cutover');
set_stop_point($primary, 'after-part-commit');
subscribe($pub, $primary);
wait_stop_point($primary, $_) for 'before-cutover', 'after-part-commit';
replay($primary, $standby);

is(sql($standby, "SELECT count(*) FROM pg_stat_activity WHERE backend_type ~ 'syncpool'"),
	'0', 'a standby runs no process of ours');
is(sql($standby, <<~'SQL'), "0\nt\n3\n3|0", 'its views can be read');
	SELECT count(*) FROM syncpool.workers;
	SELECT count(*) > 0 AND count(pid) = 0 FROM syncpool.slots;
	SELECT count(*) FROM syncpool.tables;
	SELECT tables_total, tables_ready FROM syncpool.progress;
	SQL
for my $command (
	"SELECT syncpool.set_enabled('sub', false)",
	"SELECT syncpool.resync('sub', 't1')",
	"SELECT syncpool.prioritize('sub', 't1')",
	"SELECT syncpool.retry('sub')",
	'DROP SUBSCRIPTION sub',
	'DROP EXTENSION pg_syncpool')
{
	like(
		sql_error($standby, $command),
		qr/ERROR:  cannot execute .* (in a read-only transaction|during recovery)/,
		"it refuses $command");
}

$primary->stop('immediate');
update_rows($pub, @tables);
$standby->promote;
sync_ok($pub, $standby, 'promoted');
is(sql($standby, 'SELECT bool_and(indisvalid AND indisready) FROM pg_index'),
	't', 'promoted: the indexes are usable');
unlike(slurp_file($standby->logfile), qr/copied again/, 'promoted: copied tables resume');
unsubscribe($standby);

# This standby misses the end of the sync, in which the pool's slots are dropped.
$primary = $standby;
$standby = new_standby($primary, 'laggard');
set_stop_point($primary, 'before-cutover');
subscribe($pub, $primary);
wait_sql($primary, "SELECT bool_and(srsubstate = 'f') FROM pg_subscription_rel");
replay($primary, $standby);
$standby->stop;

update_rows($pub, @tables);
clear_stop_point($primary, 'before-cutover');
sync_ok($pub, $primary, 'without its standby');
$primary->stop('immediate');

$standby->start;
$standby->promote;
sync_ok($pub, $standby, 'promoted from behind');
like(slurp_file($standby->logfile), qr/copied again/, 'promoted from behind: tables start over');

done_testing();
