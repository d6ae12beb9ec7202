# Catching up from the slot of one of core's workers, which is further on than the pool's own

use strict;
use warnings FATAL => 'all';

use FindBin;
use lib "$FindBin::RealBin/../lib";
use SyncpoolTest;
use Test::More;

my $pub = new_publisher(conf => "synchronous_standby_names = 'absent'\nsynchronous_commit = local");
my $sub = new_subscriber(conf => <<~'CONF');
	max_sync_workers_per_subscription = 1
	syncpool.auto_analyze = off
	CONF
plan skip_all => 'needs stop points' unless has_stop_points($sub);

create_tables($pub, $sub, count => 4, keyless => 4, rows => 10);
sql($pub, 'CREATE PUBLICATION pub');
set_stop_point($sub, 'slot-advance', 'off');

# Leaves t2 copied by core, with the subscription disabled and the pool's.
sub let_core_copy
{
	sql($pub, 'ALTER PUBLICATION pub SET TABLE t2');
	subscribe($pub, $sub, with => 'enabled = false');
	sql($sub, "SELECT syncpool.set_enabled('sub', false)");

	my $reader = open_session($sub);
	$reader->query_safe('BEGIN; LOCK TABLE t2');
	sql($sub, 'ALTER SUBSCRIPTION sub ENABLE');
	wait_until('the copy to begin', sub { table_states($sub) eq 'd' });

	# Core's worker cannot get past FINISHEDCOPY without the apply worker.
	my $apply = sql($sub, 'SELECT pid FROM pg_stat_subscription WHERE relid IS NULL');
	freeze_process($sub, $apply);
	$reader->quit;
	wait_until('the copy to end', sub { table_states($sub) eq 'f' });
	sql($sub, 'ALTER SUBSCRIPTION sub DISABLE');
	terminate_process($sub,
		sql($sub, 'SELECT pid FROM pg_stat_subscription WHERE relid IS NOT NULL'));
	thaw_process($apply);
	wait_sql($sub, 'SELECT count(pid) FROM pg_stat_subscription', '0');
	sql($sub, "SELECT syncpool.set_enabled('sub', true)");
	return;
}

# One worker syncs t1, t2 and then the others.  Before t2, a commit to those gets stuck, and
# core's slot passes it.  Returns the tables that end up wrong.
sub stuck_commit
{
	my $stuck = "FROM pg_stat_activity WHERE wait_event = 'SyncRep'";
	my $session = open_session($pub);

	let_core_copy();
	sql($pub, 'ALTER PUBLICATION pub ADD TABLE t1, t3, t4');
	set_stop_point($sub, 'before-attach');
	sql($sub, 'ALTER SUBSCRIPTION sub ENABLE');
	sql($sub, 'ALTER SUBSCRIPTION sub REFRESH PUBLICATION');
	set_stop_point($sub, 'during-survey');
	clear_stop_point($sub, 'before-attach');
	wait_stop_point($sub, 'during-survey');
	sql($sub, "SELECT syncpool.prioritize('sub', '$_')") for 't2', 't1';
	set_stop_point($sub, 'after-cutover-commit', 'wait', 't1');
	clear_stop_point($sub, 'during-survey');
	wait_stop_point($sub, 'after-cutover-commit');

	send_sql($session,
		'BEGIN; SET LOCAL synchronous_commit = on; INSERT INTO t3 VALUES (0); INSERT INTO t4 VALUES (0); COMMIT'
	);
	wait_sql($pub, "SELECT count(*) $stuck", '1');
	wait_sql($pub, <<~'SQL', '1');
		SELECT count(pg_replication_slot_advance(slot_name, pg_current_wal_flush_lsn()))
		FROM pg_replication_slots WHERE slot_name ~ '^pg_.*_sync_'
		SQL
	change_rows($pub, 't2');
	clear_stop_point($sub, 'after-cutover-commit');

	wait_sql($sub,
		"SELECT waiting_for ~ 'has written to' OR tables_ready = 4 FROM syncpool.progress");
	sql($pub, "SELECT pg_cancel_backend(pid) $stuck");
	$session->query('SELECT 1');
	$session->quit;
	wait_ready($sub);

	my @wrong = map { /^(t\d)/ } differing_tables($pub, $sub);
	unsubscribe($sub);
	return "@wrong";
}

is(stuck_commit(), '', "a commit that only core's slot has passed is not lost");
set_stop_point($sub, 'unbroken-stream', 'off');
is(stuck_commit(), 't3 t4', '... as it is unguarded');

done_testing();
