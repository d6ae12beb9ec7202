# Handing a sync that is under way from core to the pool, and back.

use strict;
use warnings FATAL => 'all';

use FindBin;
use lib "$FindBin::RealBin/../lib";
use PostgreSQL::Test::Utils;
use SyncpoolTest;
use Test::More;

my $sub = new_subscriber(conf => <<~'CONF');
	syncpool.split_threshold = 256kB
	syncpool.defer_indexes_threshold = 256kB
	CONF
plan skip_all => 'needs stop points' unless has_stop_points($sub);
my $pub = new_publisher();

# Without a key, a row that arrives twice shows.
my @tables = (
	create_tables($pub, $sub, count => 3, keyless => 3),
	create_tables($pub, $sub, prefix => 'big', rows => 5000));
sql($pub, 'CREATE PUBLICATION early');

# The pool's own lock timeout would let a worker leave the gate before the test opens it.
sql($sub, <<~'SQL');
	CREATE FUNCTION gate() RETURNS trigger LANGUAGE plpgsql SET lock_timeout = 0 AS $$
	BEGIN
		PERFORM pg_advisory_xact_lock_shared(TG_ARGV[0]::int);
		RETURN NEW;
	END $$;
	CREATE TRIGGER copy_gate BEFORE INSERT ON t1 FOR EACH ROW EXECUTE FUNCTION gate(1);
	CREATE TRIGGER update_gate BEFORE UPDATE ON t1 FOR EACH ROW EXECUTE FUNCTION gate(2);
	CREATE TRIGGER copy_gate BEFORE INSERT ON t2 FOR EACH ROW EXECUTE FUNCTION gate(2);
	ALTER TABLE t1 ENABLE REPLICA TRIGGER copy_gate, ENABLE REPLICA TRIGGER update_gate;
	ALTER TABLE t2 ENABLE REPLICA TRIGGER copy_gate;
	SQL

my $gate;
my $core_started = qr/table synchronization worker .* has started/;
my $to_core = "SELECT syncpool.set_enabled('sub', false)";
my $to_pool = "SELECT syncpool.set_enabled('sub', true)";

sub wait_at_gate
{
	my ($key, $count) = @_;

	return wait_sql($sub, <<~"SQL", $count);
		SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND objid = $key AND NOT granted
		SQL
}

sub finished_ok
{
	my ($name) = @_;

	wait_ready($sub);
	tables_equal_ok($pub, $sub, $name);
	sql_becomes(
		$pub, 'SELECT slot_name FROM pg_replication_slots',
		'sub', "$name: only the subscription's own slot is left");
	sql_becomes($sub, 'SELECT count(*) FROM pg_replication_origin', '1', '... and its own origin');
	unsubscribe($sub);
	return;
}

# Leaves t1 half way through core's catch-up, t2 in core's copy and t3 waiting.
# Returns a position between the last change that t1 has and the next.
sub let_core_begin
{
	my ($choose_core) = @_;

	$gate = open_session($sub);
	$gate->query_safe('SELECT pg_advisory_lock(1), pg_advisory_lock(2)');
	sql($pub, 'ALTER PUBLICATION early SET TABLE t1, t2');
	subscribe($pub, $sub, publication => 'early', with => 'enabled = false');
	sql($sub, "$choose_core; ALTER SUBSCRIPTION sub ENABLE");
	wait_at_gate($_, 1) for 1, 2;
	sql($pub, 'ALTER PUBLICATION early ADD TABLE t3');
	sql($sub, 'ALTER SUBSCRIPTION sub REFRESH PUBLICATION');

	sql($pub, 'INSERT INTO t1 SELECT max(id) + 1 FROM t1');
	my $passed = sql($pub, "SELECT pg_logical_emit_message(true, 'other work', '')");
	update_rows($pub, @tables);
	wait_caught_up($pub);
	$gate->query_safe('SELECT pg_advisory_unlock(1)');
	wait_at_gate(2, 2);
	is(sql($sub, "SELECT string_agg(srsubstate, '' ORDER BY srrelid) FROM pg_subscription_rel"),
		'fdi', 'core has a table in each state');
	return $passed;
}

for my $case ([ 'set_enabled', $to_core, $to_pool ],
	[ 'CREATE EXTENSION', 'DROP EXTENSION pg_syncpool', 'CREATE EXTENSION pg_syncpool' ])
{
	my ($name, $choose_core, $choose_pool) = @$case;

	let_core_begin($choose_core);
	sql($sub, $choose_pool);
	my $since = log_position($sub);
	update_rows($pub, @tables);
	$gate->quit;

	wait_ready($sub);
	is(sql($sub, 'SELECT coalesce(rows_copied, 0) FROM syncpool.tables ORDER BY relid'),
		"0\n100\n100", "$name: the pool copies only what core had not");
	core_sync_unused_ok($sub, $name, since => $since);
	finished_ok($name);
	unlike(
		slurp_file($sub->logfile, $since),
		qr/ERROR: .*replication slot(?! "sub" is active)/,
		"$name: core's slots go at the first try");
}

sub wait_in_catch_up
{
	return wait_sql($sub, <<~'SQL');
		SELECT wait_event = 'advisory' FROM pg_stat_activity JOIN syncpool.tables USING (pid)
		WHERE relid = 't1'::regclass
		SQL
}

# The command waits for core's slot, and the worker that reads it for the command.
for my $guarded (1, 0)
{
	my $session = open_session($sub);

	set_stop_point($sub, 'borrowed-slot-rest', 'off') unless $guarded;
	let_core_begin($to_core);
	sql($sub, $to_pool);
	wait_in_catch_up();

	my $since = log_position($pub);
	send_sql($session, 'DROP SUBSCRIPTION sub');
	wait_sql($pub,
		"SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'ReplicationSlotDrop'", 1);
	$gate->quit;
	reload_settings($pub, wal_sender_timeout => '4s') unless $guarded;
	$session->query('');
	$session->quit;

	is( log_count($pub, qr/due to replication timeout/, $since) ? 'timeout' : 'none',
		$guarded ? 'none' : 'timeout',
		$guarded
		? "the pool lets go of core's slot for DROP SUBSCRIPTION"
		: "unguarded: each waits for the other until the publisher's timeout");
	is(sql($pub, 'SELECT count(*) FROM pg_replication_slots'), 0, '... and no slot is left');
	sql($sub, 'TRUNCATE t1, t2, t3');
}
clear_stop_point($sub, 'borrowed-slot-rest');
reload_settings($pub, wal_sender_timeout => '1min');

# The command does not want the slot after all.
{
	let_core_begin($to_core);
	sql($sub, $to_pool);
	wait_in_catch_up();

	my $since = log_position($sub);
	my $session = open_session($sub);
	$session->query_safe('BEGIN; ALTER SUBSCRIPTION sub SET (disable_on_error)');
	$gate->quit;
	wait_sql($pub,
		"SELECT count(*) FROM pg_replication_slots WHERE slot_name ~ '_sync_' AND active", 0);
	$session->query_safe('COMMIT');
	$session->quit;
	finished_ok("after letting go of core's slot");
	is(log_count($sub, qr/ERROR: .*publisher/, $since), 0, '... which is no error');
}

# Core's worker confirms what it has passed over, so its slot can be ahead of its origin.
{
	my $passed = let_core_begin($to_core);

	sql($sub, <<~'SQL');
		ALTER SUBSCRIPTION sub DISABLE;
		SELECT pg_terminate_backend(pid) FROM pg_stat_subscription;
		SQL
	wait_sql($pub, 'SELECT count(*) FROM pg_replication_slots WHERE active', '0');
	$gate->quit;
	sql($pub, <<~"SQL");
		SELECT pg_replication_slot_advance(slot_name, '$passed') FROM pg_replication_slots
		WHERE slot_name ~ '_sync_' AND confirmed_flush_lsn < '$passed'
		SQL
	sql($sub, "$to_pool; ALTER SUBSCRIPTION sub ENABLE");
	finished_ok("core's slot ahead of its origin");
}

# Core's worker is creating its slot, which waits for an open transaction.
{
	my $open = open_session($pub);

	subscribe($pub, $sub, with => 'enabled = false');
	$open->query_safe('BEGIN; SELECT pg_current_xact_id()');
	sql($sub, "$to_core; ALTER SUBSCRIPTION sub ENABLE");
	wait_sql($pub, "SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'transactionid'", '2');
	sql($sub, $to_pool);
	finished_ok("core's slots half made");
	$open->quit;
}

{
	let_core_begin('DROP EXTENSION pg_syncpool');
	sql($sub, 'BEGIN; CREATE EXTENSION pg_syncpool; ROLLBACK');
	$gate->quit;
	finished_ok('CREATE EXTENSION rolled back');
	sql($sub, 'CREATE EXTENSION pg_syncpool');
}

# The small tables go first: were they put back, their worker would be held with a part.
sub hold_big_table_at
{
	my ($point) = @_;

	set_stop_point($sub, $point, 'wait', 'big1');
	hold_at($pub, $sub, 'after-snapshot', 'big1');
	wait_ready($sub, tables => [qw(t1 t2 t3)]);
	clear_stop_point($sub, 'after-snapshot');
	return wait_stop_point($sub, $point);
}

# Core starts over what has not been copied whole.
for my $case (
	[ 'after-slot-create', $to_core ],
	[ 'after-part-commit', $to_core ],
	[ 'during-copy', 'DROP EXTENSION pg_syncpool' ],
	[ 'before-index-build', 'DROP EXTENSION pg_syncpool' ])
{
	my ($point, $command) = @$case;
	my $name = ($command eq $to_core ? 'set_enabled' : 'DROP EXTENSION') . " at $point";

	$point eq 'after-slot-create' ? hold_at($pub, $sub, $point, 'big1') : hold_big_table_at($point);
	my $since = log_position($sub);
	update_rows($pub, @tables);
	wait_until($name, sub { sql_error($sub, $command) eq '' });
	is(sql($pub, "SELECT slot_name FROM pg_replication_slots WHERE slot_name ~ '^syncpool'"),
		'', "$name: our slots are gone at once");
	is(sql($sub, 'SELECT bool_and(indisvalid AND indisready) FROM pg_index'),
		't', "$name: the indexes are usable");

	# Core takes over.
	wait_log($sub, $core_started, $since);
	finished_ok($name);

	clear_stop_point($sub, $point);
	sql($sub, 'CREATE EXTENSION IF NOT EXISTS pg_syncpool');
}

# Core cannot resume a table that we have copied.
{
	my $pid = hold_at($pub, $sub, 'before-cutover', 't3');
	my $since = log_position($sub);
	my $refusal = qr/ERROR:  cannot hand subscription "sub" back .*\nDETAIL: .*\nHINT:  Try again/;

	like(sql_error($sub, $to_core), $refusal, 'set_enabled is refused with a hint');
	like(sql_error($sub, 'DROP EXTENSION pg_syncpool'), $refusal, 'so is DROP EXTENSION');
	like(sql_error($sub, 'DROP SCHEMA syncpool CASCADE'), qr/ERROR/, 'and a way round it');
	is(sql($sub, "SELECT pid FROM syncpool.tables WHERE relid = 't3'::regclass"),
		$pid, 'the worker goes on');

	update_rows($pub, @tables);
	clear_stop_point($sub, 'before-cutover');
	wait_ready($sub);
	core_sync_unused_ok($sub, 'refused', since => $since);
	is(sql_error($sub, $to_core), '', 'it succeeds later');
	update_rows($pub, @tables);
	finished_ok('refused');
}

# A copied table that is back in the queue gets a worker while the handover waits for it.
for my $command ($to_core, 'DROP EXTENSION pg_syncpool')
{
	my $pid = hold_at($pub, $sub, 'before-cutover', 't3');
	my $session = open_session($sub);
	my $waiter = $session->query_safe('SELECT pg_backend_pid()');

	reload_settings($sub, max_sync_workers_per_subscription => 0);
	terminate_process($sub, $pid);
	sql($sub, "SELECT syncpool.resync('sub', 'big1')");
	set_stop_point($sub, 'handover-limit', 'off');
	send_sql($session, $command);
	wait_sql($sub,
		"SELECT wait_event_type = 'Extension' FROM pg_stat_activity WHERE pid = $waiter");
	reload_settings($sub, max_sync_workers_per_subscription => 2);
	wait_stop_point($sub, 'before-cutover');
	like(table_states($sub), qr/^..fi$/, "$command: no other table is begun meanwhile");
	clear_stop_point($sub, 'before-cutover');

	$session->query_safe('');
	$session->quit;

	like(table_states($sub), qr/^..[sr]/, "$command: the copied table has caught up");
	clear_stop_point($sub, 'handover-limit');
	update_rows($pub, @tables);
	finished_ok("$command with a copied table in the queue");
	sql($sub, 'CREATE EXTENSION IF NOT EXISTS pg_syncpool');
}

# A handover that does not commit leaves the sync with the pool.
{
	hold_big_table_at('after-part-commit');
	my $since = log_position($sub);

	sql($sub, 'CREATE VIEW dashboard AS TABLE syncpool.progress');
	like(
		sql_error($sub, 'DROP EXTENSION pg_syncpool'),
		qr/other objects depend on it/,
		'DROP EXTENSION fails for a dependent view');
	sql($sub, <<~"SQL");
		BEGIN; DROP EXTENSION pg_syncpool CASCADE; ROLLBACK;
		BEGIN; SAVEPOINT s; $to_core; ROLLBACK TO s; COMMIT;
		BEGIN; $to_core; $to_pool; COMMIT;
		BEGIN; DROP EXTENSION pg_syncpool CASCADE; CREATE EXTENSION pg_syncpool; COMMIT;
		SQL
	update_rows($pub, @tables);
	clear_stop_point($sub, 'after-part-commit');
	wait_ready($sub);
	core_sync_unused_ok($sub, 'rolled back', since => $since);
	finished_ok('rolled back');
}

done_testing();
