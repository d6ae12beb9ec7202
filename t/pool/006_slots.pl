# Kinds of replication slot that the pool must not use in the usual way

use strict;
use warnings FATAL => 'all';

use FindBin;
use lib "$FindBin::RealBin/../lib";
use SyncpoolTest;
use Test::More;

my $sub = new_subscriber(conf => <<~'CONF');
	max_prepared_transactions = 1
	max_sync_workers_per_subscription = 1
	wal_receiver_status_interval = 1s
	CONF
plan skip_all => 'needs stop points' unless has_stop_points($sub);
my $pub = new_publisher(conf => 'max_prepared_transactions = 1');
my @tables = create_tables($pub, $sub, count => 2, keyless => 2);

# The subscription's slot was made by hand, with two-phase decoding.
{
	my $problem = 'replication slot "sub" already decodes prepared transactions';

	sql($pub, 'CREATE PUBLICATION pub FOR ALL TABLES');
	sql($pub, "SELECT pg_create_logical_replication_slot('sub', 'pgoutput', false, true)");
	subscribe($pub, $sub, with => 'create_slot = false');

	# A slot that decodes prepared transactions is refused.
	wait_log($sub, qr/ERROR:  $problem\n.*\n.*HINT:  Create the subscription again/);
	is(sql($sub, "SELECT problem FROM syncpool.check('sub')"), $problem, '... also by check()');
	is(sql($sub, 'SELECT count(*) FROM t1'), 0, '... before anything is copied');

	set_stop_point($sub, 'before-cutover');
	set_stop_point($sub, 'one-phase-slot', 'off');
	wait_stop_point($sub, 'before-cutover');
	sql($pub, "BEGIN; INSERT INTO t1 VALUES (0); PREPARE TRANSACTION 'late'");
	wait_caught_up($pub);
	clear_stop_point($sub, $_) for 'before-cutover', 'one-phase-slot';
	wait_ready($sub);
	sql($pub, "COMMIT PREPARED 'late'");
	like(join('', differing_tables($pub, $sub)), qr/^t1\|101\|/, '... since it can lose a row');
	unsubscribe($sub);
}

# A table waits for a local lock, and the worker's slot moves on meanwhile.
{
	my $since = log_position($pub);
	my $holder = open_session($sub);

	set_stop_point($sub, 'recent-publisher', 'off');
	$holder->query_safe('BEGIN; LOCK TABLE t2 IN SHARE MODE');
	subscribe($pub, $sub);
	wait_ready($sub, tables => ['t1']);
	change_rows($pub, 't1');

	my $lsn = sql($pub, 'SELECT pg_current_wal_flush_lsn()');
	sql_becomes($pub, <<~"SQL", 't', 'on an old minor release the slot moves on');
		SELECT confirmed_flush_lsn >= '$lsn' FROM pg_replication_slots
		WHERE starts_with(slot_name, 'syncpool_')
		SQL
	is(log_count($pub, qr/pg_replication_slot_advance/, $since), 0, '... but is never advanced');

	set_stop_point($sub, 'during-slot-renewal');
	terminate_process($sub, wait_stop_point($sub, 'during-slot-renewal'));
	clear_stop_point($sub, 'during-slot-renewal');
	sql_becomes($pub, <<~'SQL', '1', 'a slot whose renewal was cut short is made again');
		SELECT count(*) FROM pg_replication_slots WHERE starts_with(slot_name, 'syncpool_')
		SQL

	set_stop_point($sub, 'after-snapshot');
	$holder->quit;
	sql($sub, "SELECT syncpool.retry('sub')");
	wait_stop_point($sub, 'after-snapshot');
	change_rows($pub, @tables);
	clear_stop_point($sub, 'after-snapshot');
	finish_ok($pub, $sub, 'with the renewed slot', @tables);
}

done_testing();
