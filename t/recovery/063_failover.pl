# The publisher fails over after the sync

use strict;
use warnings FATAL => 'all';

use FindBin;
use lib "$FindBin::RealBin/../lib";
use SyncpoolTest;
use Test::More;

my $sub = new_subscriber();
plan skip_all => 'needs stop points' unless has_stop_points($sub);
my $pub = new_publisher();
my $stop = qr/ERROR:  the publisher has lost WAL that subscription "sub" has passed/;

create_tables($pub, $sub, count => 2);
sql($pub, 'CREATE PUBLICATION pub FOR TABLE t1');
subscribe($pub, $sub);
wait_ready($sub);

# Puts a copy of the publisher in its place, on a new timeline.  The copy lacks whatever
# $meanwhile does.  It has the subscription's slot, as after slot synchronization.
my $generation = 0;

sub fail_over
{
	my ($meanwhile) = @_;
	my $standby = PostgreSQL::Test::Cluster->new('standby' . ++$generation);

	wait_caught_up($pub);
	$pub->stop;
	$pub->backup_fs_cold('cold');
	$standby->init_from_backup($pub, 'cold');
	if ($meanwhile)
	{
		$pub->start;
		$meanwhile->();
		wait_caught_up($pub);
		$pub->stop;
	}

	$pub = $standby;
	$pub->set_standby_mode;
	$pub->start;
	$pub->promote;
	sql($sub, "ALTER SUBSCRIPTION sub CONNECTION '@{[ $pub->connstr ]} dbname=postgres'");
	return;
}

sub restart_apply_worker
{
	my ($meanwhile) = @_;

	sql($sub, 'ALTER SUBSCRIPTION sub DISABLE');
	wait_sql($sub, 'SELECT count(pid) FROM pg_stat_subscription', '0');
	wait_sql($sub, $meanwhile, '') if $meanwhile;
	sql($sub, 'ALTER SUBSCRIPTION sub ENABLE');
	return;
}

fail_over();
change_rows($pub, 't1');
tables_equal_ok($pub, $sub, 'a failover that loses nothing');
restart_apply_worker();
change_rows($pub, 't1');
tables_equal_ok($pub, $sub, '... and a restart after it');
is(log_count($sub, $stop, 0), 0, '... do not stop replication');

my $filler = "SELECT pg_logical_emit_message(true, '', repeat('x', 1000000))";
sql($pub, 'ALTER PUBLICATION pub ADD TABLE t2');
fail_over(
	sub {
		sql($pub, "$filler; INSERT INTO t2 (id) VALUES (-1)");
		sql($sub, 'ALTER SUBSCRIPTION sub REFRESH PUBLICATION');
		wait_ready($sub);
		no_leftovers_ok($pub, $sub, 'a table is synced from WAL that is then lost');
	});
sql($pub, "INSERT INTO t1 (id) VALUES (-2); $filler; $filler");

wait_log($sub, qr/$stop\n.*DETAIL:  .*\n.*HINT:  .*\n/);
my $log = PostgreSQL::Test::Utils::slurp_file($sub->logfile);
like($log, qr/These tables were synced after that: public\.t2\./, 'the error names the table');

my ($remedy) = $log =~ /run (SELECT pg_replication_origin_advance\(.*?\))/;
restart_apply_worker($remedy);
sql($sub, "SELECT syncpool.resync('sub', 't2')");
sync_ok($pub, $sub, 'after the steps in its hint');

set_stop_point($sub, 'lost-wal', 'off');
fail_over(sub { sql($pub, "$filler; UPDATE t1 SET n = n WHERE id = 1") });
sql($pub, "INSERT INTO t1 (id) VALUES (-3); $filler; $filler");
like(join('', differing_tables($pub, $sub)), qr/^t1/, 'unguarded: a new row is skipped');

done_testing();
