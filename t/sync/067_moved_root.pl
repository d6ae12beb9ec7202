# A partitioned table that is renamed or moved before or during its sync
#
# A walsender that has passed a change from before that is wrong about the partitions.

use strict;
use warnings FATAL => 'all';

use FindBin;
use lib "$FindBin::RealBin/../lib";
use SyncpoolTest;
use Test::More;

my $sub = new_subscriber(conf => <<~'CONF');
	max_sync_workers_per_subscription = 1
	wal_retrieve_retry_interval = 20ms
	wal_receiver_status_interval = 1s
	syncpool.idle_timeout = 100ms
	autovacuum = off
	bgwriter_lru_maxpages = 0
	restart_after_crash = on
	CONF
plan skip_all => 'needs stop points' unless has_stop_points($sub);
my $pub = new_publisher();

my $restart = qr/will restart because a partitioned table was renamed or moved/;
my $write = "INSERT INTO %s VALUES (nextval('hidden.ids'));";
my %detours = (
	renamed => 'ALTER TABLE t RENAME TO away;'
	  . sprintf($write, 'away')
	  . 'ALTER TABLE away RENAME TO t',
	moved => 'ALTER TABLE t SET SCHEMA hidden;'
	  . sprintf($write, 'hidden.t')
	  . 'ALTER TABLE hidden.t SET SCHEMA public');

sub set_up
{
	my ($via_root) = @_;
	my $tables = <<~'SQL';
		SET client_min_messages = warning;
		DROP SCHEMA IF EXISTS public, hidden CASCADE;
		CREATE SCHEMA public;
		CREATE SCHEMA hidden;
		CREATE TABLE t (id int) PARTITION BY RANGE (id);
		CREATE TABLE hidden.leaf PARTITION OF t DEFAULT;
		SQL

	sql($sub, "$tables CREATE TABLE away (id int)");
	sql($pub, <<~"SQL");
		$tables
		CREATE SEQUENCE hidden.ids;
		DROP PUBLICATION IF EXISTS pub;
		CREATE PUBLICATION pub FOR TABLES IN SCHEMA public
		WITH (publish_via_partition_root = $via_root)
		SQL
	return;
}

# Writes during catch-up and after the cutover, and returns the tables that then differ.
sub finish
{
	my ($point) = @_;

	set_stop_point($sub, 'before-cutover');
	clear_stop_point($sub, $point);
	wait_stop_point($sub, 'before-cutover');
	sql($pub, sprintf $write, 't');
	clear_stop_point($sub, 'before-cutover');
	wait_ready($sub);
	sql($pub, sprintf $write, 't');

	my @differing = differing_tables($pub, $sub);
	sql($sub, 'DROP SUBSCRIPTION sub');
	return scalar @differing;
}

sub differs_after
{
	my ($detour, $point, $via_root) = @_;

	set_up($via_root);
	hold_at($pub, $sub, $point);
	sql($pub, $detours{$detour});
	return finish($point);
}

for my $point (qw(before-record before-snapshot after-copy-commit))
{
	is(differs_after('renamed', $point, 'true'), 0, "renamed at $point");
	is(differs_after('moved', $point, $_), 0, "moved at $point, via the root: $_")
	  for qw(true false);
}

for my $guard (qw(moved-apply moved-catchup))
{
	set_stop_point($sub, $guard, 'off');
	is(differs_after('moved', 'before-snapshot', 'true'), 1, "without $guard, a row is missing");
	clear_stop_point($sub, $guard);
}

# A writer that names the partition does not hold up SET SCHEMA of the root.
{
	my $session = open_session($pub);

	set_up('true');
	sql($_, 'CREATE TABLE other (id int)') for $pub, $sub;
	hold_at($pub, $sub, 'before-snapshot');
	sql($pub, 'ALTER TABLE t SET SCHEMA hidden');

	# Only a session's first insert locks the root, to read the partition's constraint.
	$session->query_safe('INSERT INTO hidden.leaf VALUES (-1)');
	$session->query_safe('BEGIN; INSERT INTO hidden.leaf VALUES (0)');
	sql($pub, 'ALTER TABLE hidden.t SET SCHEMA public');
	clear_stop_point($sub, 'before-snapshot');
	wait_sql($sub, "SELECT waiting_for ~ 'publisher transaction' FROM syncpool.progress");

	# Other tables do not wait for a moved one.
	wait_ready($sub, tables => ['other']);
	set_stop_point($sub, 'after-snapshot');
	$session->query_safe('COMMIT');
	$session->quit;
	is(finish('after-snapshot'), 0, 'a transaction that wrote while it was away is waited for');
}

for my $via_root (qw(true false))
{
	my $since = log_position($sub);

	set_up($via_root);
	hold_at($pub, $sub, 'after-copy-commit');
	sql($pub, 'GRANT SELECT ON t TO PUBLIC; CREATE INDEX ON t (id); ANALYZE t');
	is(finish('after-copy-commit'), 0, "other commands, via the root: $via_root");
	is(log_count($sub, qr/$restart|will be copied again/, $since), 0, '... restart nothing');
}

# A restarted apply worker confirms commits that the one before has not flushed.
for my $guarded (1, 0)
{
	set_stop_point($sub, 'flush-at-start', 'off') unless $guarded;
	set_up('true');
	subscribe($pub, $sub);
	wait_ready($sub);
	wait_sql($sub, 'SELECT count(*) FROM syncpool.workers', '0');
	sql($sub, 'CHECKPOINT');

	my $writer = sql($sub, "SELECT pid FROM pg_stat_activity WHERE backend_type = 'walwriter'");
	freeze_process($sub, $writer);
	sql($pub, sprintf $write, 't');
	my $lsn = sql($pub, 'SELECT pg_current_wal_flush_lsn()');
	wait_sql($sub, 'SELECT count(*) FROM t', '1');
	terminate_process($sub, sql($sub, 'SELECT pid FROM pg_stat_subscription'));
	wait_sql($pub,
		"SELECT confirmed_flush_lsn >= '$lsn' FROM pg_replication_slots WHERE slot_name = 'sub'");
	crash_by_killing($sub, $writer);

	is( scalar differing_tables($pub, $sub),
		$guarded ? 0 : 1,
		$guarded ? 'a crash after a restart of the apply worker' : 'unguarded: a row is lost');
	sql($sub, 'DROP SUBSCRIPTION sub');
}

done_testing();
