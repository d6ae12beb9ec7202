# The cutover's locks: what they are for, and who else may want them

use strict;
use warnings FATAL => 'all';

use FindBin;
use lib "$FindBin::RealBin/../lib";
use IPC::Run;
use PostgreSQL::Test::Utils;
use SyncpoolTest;
use Test::More;

my $sub = new_subscriber(conf => <<~'CONF');
	autovacuum = off
	autovacuum_naptime = 1s
	max_sync_workers_per_subscription = 1
	wal_receiver_timeout = 0
	CONF
plan skip_all => 'needs stop points' unless has_stop_points($sub);
my $pub = new_publisher(conf => 'autovacuum = off');
my @tables = create_tables($pub, $sub, count => 2, keyless => 1);
sql($pub, 'CREATE PUBLICATION pub FOR TABLE t1, t2');

my $application = open_session($sub);

sub change { return change_rows($pub, @tables) }

# A transaction commits after the worker has read the position.
{
	my $worker = subscribe_until($pub, $sub, 'before-cutover-commit');

	change();
	sql_becomes($sub, 'SELECT pg_blocking_pids(pid) FROM pg_stat_subscription',
		"{$worker}", 'the apply worker waits for the cutover, where the deadlock detector sees it');
	clear_stop_point($sub, 'before-cutover-commit');
	finish_ok($pub, $sub, 'a commit during the cutover', @tables);

	set_stop_point($sub, 'cutover-lock', 'off');
	subscribe_until($pub, $sub, 'before-cutover-commit');
	change();
	wait_caught_up($pub);
	clear_stop_point($sub, 'before-cutover-commit');
	wait_ready($sub);
	is(scalar(() = differing_tables($pub, $sub)), 2, 'unguarded: both tables lose it');
	clear_stop_point($sub, 'cutover-lock');
	unsubscribe($sub);
}

# The apply worker looks at the states when the cutover's commit is only just visible.
sub applier_survives_commit
{
	my $since = log_position($sub);
	my $failure = qr/tuple concurrently updated/;

	subscribe($pub, $sub);
	wait_ready($sub);
	set_stop_point($sub, 'before-cutover');
	sql($sub, "SELECT syncpool.resync('sub', 't1')");
	wait_stop_point($sub, 'before-cutover');
	change();
	wait_caught_up($pub);
	set_stop_point($sub, 'before-cutover-commit');
	clear_stop_point($sub, 'before-cutover');
	wait_stop_point($sub, 'before-cutover-commit');
	set_stop_point($sub, 'during-commit', 'wait', 't1');
	clear_stop_point($sub, 'before-cutover-commit');
	wait_stop_point($sub, 'during-commit');

	sql($sub, "UPDATE pg_subscription_rel SET srsubstate = 'r' WHERE srrelid = 't2'::regclass");
	change_rows($pub, 't2');
	wait_until('the apply worker',
		sub { table_states($sub) eq 'rr' || log_count($sub, $failure, $since) });
	clear_stop_point($sub, 'during-commit');
	finish_ok($pub, $sub, 'a slow commit of the cutover', @tables);
	return !log_count($sub, $failure, $since);
}

ok(applier_survives_commit(), 'the apply worker does not update a state that it had cached');
set_stop_point($sub, 'uncache-state', 'off');
ok(!applier_survives_commit(), '... but would unguarded');
clear_stop_point($sub, 'uncache-state');

# The publisher stops answering just as the tables are to be locked.
for my $type ('walsender', 'client backend')
{
	# The guard would cut the stream if we took long, and a new one would answer.
	set_stop_point($sub, 'stream-rest', 'off');
	subscribe_until($pub, $sub, 'before-cutover', \&change);
	my $peer = sql($pub, <<~"SQL");
		SELECT pid FROM pg_stat_activity
		WHERE backend_type = '$type' AND starts_with(application_name, 'syncpool_')
			AND application_name IN (SELECT slot_name FROM pg_replication_slots)
		SQL

	freeze_process($pub, $peer);
	change();
	clear_stop_point($sub, $_) for 'before-cutover', 'stream-rest';
	for (1 .. 3)
	{
		change();
		wait_caught_up($pub);
	}
	is(table_states($sub), 'ff', "the apply worker goes on while the pool's $type is silent");
	thaw_process($peer);
	finish_ok($pub, $sub, "silent $type", @tables);
}

# A command has the subscription's lock, and then wants a table's.
{
	my $worker = subscribe_until($pub, $sub, 'before-cutover');

	$application->query_safe('BEGIN; ALTER SUBSCRIPTION sub SET (disable_on_error = false)');
	clear_stop_point($sub, 'before-cutover');
	wait_sql($sub, "SELECT wait_event FROM pg_stat_activity WHERE pid = $worker", 'object');
	is($application->query_safe("LOCK t1, t2 NOWAIT; COMMIT; SELECT 'done'"),
		'done', 'the worker waits for the subscription with no table in hand');
	finish_ok($pub, $sub, 'a command during the cutover', @tables);
}

{
	my $write = 'BEGIN; LOCK t1 IN ROW EXCLUSIVE MODE';

	subscribe_until($pub, $sub, 'before-cutover');
	$application->query_safe($write);
	clear_stop_point($sub, 'before-cutover');
	wait_ready($sub, tables => ['t2']);

	change();
	tables_equal_ok($pub, $sub, 'replication goes on past a local writer', tables => ['t2']);
	is(sql($sub, "$write; COMMIT; SELECT 'done'"), 'done', '... as do other writers');
	is(table_states($sub), 'fr', '... while its table waits');
	$application->query_safe('COMMIT');
	finish_ok($pub, $sub, 'a local writer', @tables);
}
$application->quit;

# These overlap, so that the tables are never free.
{
	my $script = $sub->basedir . '/writer.sql';
	my $conninfo = $sub->connstr('postgres') . ' application_name=pgbench';
	my $output;

	append_to_file($script, "BEGIN;\nLOCK t1, t2 IN ROW EXCLUSIVE MODE;\n\\sleep 5 ms\nCOMMIT;\n");
	my $pgbench =
	  IPC::Run::start([ 'pgbench', '-n', '-T', 3600, '-c', 4, '-f', $script, $conninfo ],
		'<', \undef, '>&', \$output);
	wait_sql($sub, "SELECT count(*) > 1 FROM pg_locks WHERE relation = 't1'::regclass");

	subscribe($pub, $sub);
	sync_ok($pub, $sub, 'steady local writers');
	is(sql($sub, "SELECT count(*) FROM pg_stat_activity WHERE application_name = 'pgbench'"),
		4, '... none of which has failed');
	$pgbench->kill_kill;
	unsubscribe($sub);
}

{
	my $worker = subscribe_until($pub, $sub, 'before-cutover');
	my $since = log_position($sub);

	sql($sub, "UPDATE pg_subscription_rel SET srsubstate = 'd' WHERE srrelid = 't1'::regclass");
	clear_stop_point($sub, 'before-cutover');

	# A table that is no longer the batch's is not cut over.
	wait_log($sub, qr/\[$worker\] .*state of table "public.t1" .* was changed/, $since);
	wait_ready($sub, tables => ['t2']);
	unsubscribe($sub);
}

# Each of two subscriptions brings half of the rows.
{
	my @halves = ('even', 'odd');

	sql($pub, "CREATE PUBLICATION $halves[$_] FOR TABLE t1 WHERE (id % 2 = $_)") for 0, 1;
	my $writers = start_writers($pub, ['t1'], long_ms => 0);

	set_stop_point($sub, 'before-cutover');
	subscribe($pub, $sub, name => $_, publication => $_) for @halves;
	wait_stop_point($sub, 'before-cutover') for @halves;
	wait_writes($writers, 50);
	clear_stop_point($sub, 'before-cutover');
	wait_ready($sub, name => $_) for @halves;
	wait_writes($writers, 50);
	stop_writers($writers);

	wait_caught_up($pub, name => 'even');
	sync_ok($pub, $sub, 'two subscriptions cut over one table', name => 'odd');
	unsubscribe($sub, name => $_) for @halves;
}

# An autovacuum that would take minutes.
{
	my ($table) = create_tables($pub, $sub, prefix => 'vacuumed', rows => 20_000);
	my $since = log_position($sub);

	sql($pub, "CREATE PUBLICATION vacuumed FOR TABLE $table");
	sql($sub, <<~"SQL");
		ALTER TABLE $table SET (autovacuum_vacuum_cost_delay = 100, autovacuum_vacuum_cost_limit = 1)
		SQL
	subscribe_until($pub, $sub, 'before-cutover', undef, publication => 'vacuumed');
	sql($sub, "BEGIN; INSERT INTO $table (id) SELECT generate_series(-5000, -1); ROLLBACK");
	reload_settings($sub, autovacuum => 'on');
	wait_sql($sub, <<~"SQL");
		SELECT count(*) > 0 FROM pg_locks
		WHERE relation = '$table'::regclass AND mode = 'ShareUpdateExclusiveLock'
		SQL
	clear_stop_point($sub, 'before-cutover');
	sync_ok($pub, $sub, 'autovacuum on the table');
	ok(log_count($sub, qr/canceling autovacuum task/, $since), '... is cancelled');
}

done_testing();
