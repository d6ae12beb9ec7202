# Transactions that a snapshot misses and the stream does not bring.  Each case
# is run with its guard, and where there is one, without it.
#
# Slow
use strict;
use warnings FATAL => 'all';
use FindBin;
use lib "$FindBin::RealBin/../lib";
use SyncpoolTest;
use Test::More;

my $pub = new_publisher(
	start => 0,
	conf => <<~'CONF');
	max_prepared_transactions = 5
	synchronous_commit = local
	autovacuum = off
	CONF
PostgreSQL::Test::Utils::system_or_bail('pg_resetwal', '--epoch=3', $pub->data_dir);
$pub->start;
my $sub = new_subscriber(conf => <<~'CONF');
	max_sync_workers_per_subscription = 1
	syncpool.auto_analyze = off
	CONF
plan skip_all => 'needs stop points' unless has_stop_points($sub);

cmp_ok(sql($pub, 'SELECT pg_current_xact_id()'), '>', 2**33, 'all of this is in epoch 3');
create_tables($pub, $sub, count => 3, keyless => 3, rows => 10);
sql($pub, 'CREATE PUBLICATION pub FOR TABLE t1, t2; CREATE TABLE unrelated (id int)');
sql($sub, 'CREATE TABLE unrelated (id int)');
my $session = open_session($pub);

# Finishes the sync, and returns how many rows too many the table has.
sub surplus
{
	my ($table) = @_;
	wait_ready($sub);
	wait_caught_up($pub);
	my $count = "SELECT count(*) FROM $table";
	my $surplus = sql($sub, $count) - sql($pub, $count);
	unsubscribe($sub);
	return $surplus;
}

sub without
{
	my ($guards, $case) = @_;
	set_stop_point($sub, $_, 'off') for @$guards;
	my $result = $case->();
	clear_stop_point($sub, $_) for @$guards;
	return $result;
}

sub wait_held_back
{
	my ($table) = @_;
	return wait_sql($sub, <<~"SQL");
		SELECT waiting_for ~ 'publisher transaction \\d+ .*has written to table "public.$table"'
		FROM syncpool.progress
		SQL
}

sub set_standby
{
	my ($names) = @_;
	sql($pub, "ALTER SYSTEM SET synchronous_standby_names = '$names'");
	$session->quit;
	$pub->restart;
	$session = open_session($pub);
	return;
}

# A commit that is in the WAL, and decoded, but still looks in progress.
sub stuck_commit
{
	my ($when, $guarded) = @_;
	my $stuck = "FROM pg_stat_activity WHERE wait_event = 'SyncRep'";
	my $commit = sub {
		send_sql($session,
			'BEGIN; SET LOCAL synchronous_commit = on; INSERT INTO t2 VALUES (0); COMMIT');
		wait_sql($pub, "SELECT count(*) $stuck", '1');
	};

	subscribe($pub, $sub, with => 'enabled = false');
	$commit->() if $when eq 'before';
	set_stop_point($sub, 'after-copy-commit', 'wait', 't1');
	sql($sub, "SELECT syncpool.prioritize('sub', 't1'); ALTER SUBSCRIPTION sub ENABLE");
	wait_stop_point($sub, 'after-copy-commit');
	$commit->() if $when eq 'between';
	clear_stop_point($sub, 'after-copy-commit');

	wait_ready($sub, tables => ['t1']);
	$guarded ? wait_held_back('t2') : wait_ready($sub);
	sql($pub, "SELECT pg_cancel_backend(pid) $stuck");
	$session->query('SELECT 1');
	return surplus('t2');
}
set_standby('absent');
is(stuck_commit('before', 1), 0, 'a commit that is stuck from before the slot');
is(without(['open-transactions'], sub { stuck_commit('before', 0) }), -1, '... is lost unguarded');
is(stuck_commit('between', 1), 0, 'a stuck commit that an earlier batch has passed');
is(without(['passed-transactions'], sub { stuck_commit('between', 0) }),
	-1, '... is lost unguarded');

# Right after CREATE SUBSCRIPTION, only a transaction that may be committing counts.
set_stop_point($sub, 'after-record');
subscribe($pub, $sub, publication => 'everything');
wait_stop_point($sub, 'after-record');
my $idle = open_session($pub);
my $idle_pid = $idle->query_safe('BEGIN; INSERT INTO t1 VALUES (0) RETURNING pg_backend_pid()');
wait_sql($pub, "SELECT wait_event FROM pg_stat_activity WHERE pid = $idle_pid", 'ClientRead');
send_sql($session, 'BEGIN; SET LOCAL synchronous_commit = on; INSERT INTO t2 VALUES (0); COMMIT');
wait_sql($pub, "SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'SyncRep'", '1');
clear_stop_point($sub, 'after-record');
wait_ready($sub, tables => ['t1']);
wait_held_back('t2');
sql($pub, "SELECT pg_cancel_backend(pid) FROM pg_stat_activity WHERE wait_event = 'SyncRep'");
$session->query('SELECT 1');
$idle->query_safe('COMMIT');
$idle->quit;
sync_ok($pub, $sub, 'an idle transaction and a stuck commit after the subscription');
unsubscribe($sub);

# Subscribes, leaves a commit stuck before the worker's start, and sees the table wait for it.
sub held_back_ok
{
	my ($publication, $table, $commit, $test_name) = @_;
	my $stuck = "FROM pg_stat_activity WHERE wait_event = 'SyncRep'";

	set_stop_point($sub, 'after-record');
	subscribe($pub, $sub, publication => $publication);
	wait_stop_point($sub, 'after-record');
	$commit->();
	wait_sql($pub, "SELECT count(*) $stuck", '1');
	clear_stop_point($sub, 'after-record');
	wait_held_back($table);
	sql($pub, "SELECT pg_cancel_backend(pid) $stuck");
	return is(surplus($table), 0, $test_name);
}

sql($sub, 'CREATE TABLE log (id int)');
sql($pub, <<~'SQL');
	CREATE TABLE log (id int) PARTITION BY LIST (id);
	CREATE PUBLICATION rooted FOR TABLE log WITH (publish_via_partition_root);
	SQL
held_back_ok(
	'rooted', 'log',
	sub { send_sql($session, <<~'SQL') }, 'a stuck commit of a new partition');
	BEGIN; SET LOCAL synchronous_commit = on;
	CREATE TABLE log1 (id int); ALTER TABLE log ATTACH PARTITION log1 FOR VALUES IN (1);
	INSERT INTO log1 VALUES (1); COMMIT
	SQL
$session->query('SELECT 1');
sql($pub, 'DROP TABLE log');

SKIP:
{
	skip 'parallel apply is new in 16', 1 if major_version($pub) < 16;

	my $upstream = new_publisher(name => 'upstream', conf => 'logical_decoding_work_mem = 64kB');
	create_tables($upstream, undef, keyless => 1);
	subscribe(
		$upstream, $pub,
		name => 'relay',
		with => 'copy_data = false, streaming = parallel, synchronous_commit = on');
	held_back_ok(
		'everything', 't1',
		sub { sql($upstream, 'INSERT INTO t1 SELECT generate_series(1, 5000)') },
		"a stuck commit of the publisher's own parallel apply worker, which looks idle");
	sql($pub, 'DROP SUBSCRIPTION relay');
}

# The subscriber is the synchronous standby.
for my $names ('sub', '*')
{
	set_standby($names);
	set_stop_point($sub, 'after-copy-commit');
	subscribe($pub, $sub);
	wait_stop_point($sub, 'after-copy-commit');
	my $writers = start_writers($pub, [qw(t1 t2)], settings => 'synchronous_commit=on');
	wait_writes($writers, 50);
	clear_stop_point($sub, 'after-copy-commit');
	wait_ready($sub);
	stop_writers($writers);
	sync_ok($pub, $sub, "synchronous_standby_names = '$names'");
	unsubscribe($sub);
}

# What the pool's stream is to the publisher, once it has sent its status.
sub stream_state
{
	my $stream = "FROM pg_stat_replication WHERE application_name ~ '^syncpool_'";
	set_stop_point($sub, $_) for qw(after-copy-commit before-cutover after-cutover-commit);
	subscribe($pub, $sub);
	wait_stop_point($sub, 'after-copy-commit');
	sql($pub, 'INSERT INTO t1 VALUES (0)');
	clear_stop_point($sub, 'after-copy-commit');
	wait_stop_point($sub, 'before-cutover');
	my $now = sql($pub, 'SELECT now()');
	wait_sql($pub, "SELECT now() > '$now'::timestamptz + '1.1 s'");    # a status is due
	sql($pub, 'INSERT INTO t1 VALUES (0)');
	clear_stop_point($sub, 'before-cutover');
	wait_stop_point($sub, 'after-cutover-commit');
	wait_sql($pub, "SELECT reply_time > '$now' $stream");
	my $state = sql($pub, "SELECT sync_state $stream");
	clear_stop_point($sub, 'after-cutover-commit');
	surplus('t1');
	return $state;
}
is(without(['stream-rest'], \&stream_state), 'async', "'*' cannot choose the pool's stream");
isnt(without([qw(stream-rest no-flush-report)], \&stream_state),
	'async', '... but could if it reported a flush position');
set_standby('');

# Prepared transactions, from before the slot and from after the copy.
subscribe($pub, $sub, with => 'enabled = false');
sql($pub, "BEGIN; INSERT INTO t2 VALUES (0); PREPARE TRANSACTION 'early'");
sql($sub, 'ALTER SUBSCRIPTION sub ENABLE');
wait_ready($sub, tables => ['t1']);
wait_held_back('t2');
set_stop_point($sub, 'after-copy-commit');
sql($pub, "COMMIT PREPARED 'early'");
wait_stop_point($sub, 'after-copy-commit');
sql($pub, "BEGIN; INSERT INTO t2 VALUES (0); PREPARE TRANSACTION '$_'") for qw(soon late never);
sql($pub, "COMMIT PREPARED 'soon'");
clear_stop_point($sub, 'after-copy-commit');
wait_ready($sub);
sql($pub, "COMMIT PREPARED 'late'; ROLLBACK PREPARED 'never'");
is(surplus('t2'), 0, 'prepared transactions');

# A table joins the publication while a transaction that wrote to it is open.  A
# failing table keeps a worker there, whose slot is older than all this.
sub late_table
{
	my ($worker, $wait) = @_;
	sql($sub, 'ALTER TABLE t1 ADD CONSTRAINT never CHECK (false)') if $worker eq 'old';
	subscribe($pub, $sub);
	wait_ready($sub, tables => ['t2']);
	wait_sql($sub, 'SELECT count(*) FROM syncpool.workers', '0') if $worker eq 'new';

	$session->query_safe('BEGIN; INSERT INTO t3 VALUES (0)');
	sql($pub, 'ALTER PUBLICATION pub ADD TABLE t3');
	sql($sub, 'ALTER SUBSCRIPTION sub REFRESH PUBLICATION');
	$wait->();
	$session->query_safe('COMMIT');
	sql($pub, 'INSERT INTO t3 VALUES (0)');
	sql($sub, "ALTER TABLE t1 DROP CONSTRAINT IF EXISTS never; SELECT syncpool.retry('sub')");
	my $surplus = surplus('t3');
	sql($pub, 'ALTER PUBLICATION pub DROP TABLE t3');
	return $surplus;
}
my $t3_ready = sub { wait_ready($sub, tables => ['t3']) };
for my $worker (qw(new old))
{
	is(late_table($worker, sub { wait_held_back('t3') }), 0, "a late table, $worker worker");
	is(without(['open-transactions'], sub { late_table($worker, $t3_ready) }),
		-1, '... loses a row unguarded');
}

# A queued table leaves the publication, is written to and joins it again.
sub rejoin
{
	my ($wait) = @_;
	set_stop_point($sub, 'before-snapshot');
	subscribe($pub, $sub);
	wait_stop_point($sub, 'before-snapshot');
	sql($pub, 'ALTER PUBLICATION pub DROP TABLE t2');
	$session->query_safe('BEGIN; INSERT INTO t2 VALUES (0)');
	sql($pub, 'ALTER PUBLICATION pub ADD TABLE t2');
	clear_stop_point($sub, 'before-snapshot');
	$wait->();
	$session->query_safe('COMMIT');
	return surplus('t2');
}
is(rejoin(sub { wait_held_back('t2') }), 0, 'a table that joins again without a REFRESH');
is( without(
		['publication-unchanged'],
		sub {
			rejoin(sub { wait_ready($sub) });
		}),
	-1,
	'... loses a row unguarded');

# An unrelated transaction holds back nothing, except on an old minor release.
sub past_unrelated
{
	my ($wait) = @_;
	subscribe($pub, $sub);
	wait_ready($sub);
	$session->query_safe('BEGIN; INSERT INTO unrelated VALUES (0); INSERT INTO t1 VALUES (0)');
	sql($pub, 'ALTER PUBLICATION pub ADD TABLE t3');
	sql($sub, 'ALTER SUBSCRIPTION sub REFRESH PUBLICATION');
	$wait->();
	$session->query_safe('INSERT INTO t3 VALUES (0); COMMIT');
	my $surplus = surplus('t3');
	sql($pub, 'ALTER PUBLICATION pub DROP TABLE t3');
	return $surplus;
}
is(past_unrelated($t3_ready), 0, 'a table becomes ready while an unrelated transaction is open');
my $waits_for_all = sub {
	wait_sql($sub,
		q{SELECT waiting_for ~ '^publisher transaction \d+ \(.*\)$' FROM syncpool.progress});
};
is(without(['recent-publisher'], sub { past_unrelated($waits_for_all) }),
	0, 'an old publisher gets the full wait');

# The slot is a copy of that of an apply worker that is far behind.
subscribe($pub, $sub);
wait_ready($sub);
my $local = open_session($sub);
$local->query_safe('BEGIN; LOCK TABLE t1 IN SHARE MODE');
sql($pub, 'INSERT INTO t1 VALUES (0); ALTER PUBLICATION pub ADD TABLE t3');
my $writers = start_writers($pub, [qw(t2 t3)], long_ms => 0);
wait_writes($writers, 100);
sql($sub, 'ALTER SUBSCRIPTION sub REFRESH PUBLICATION');
wait_sql($sub, "SELECT state FROM syncpool.tables WHERE relid = 't3'::regclass", 'synced');
wait_writes($writers, 100);
stop_writers($writers);
$local->quit;
sync_ok($pub, $sub, 'behind a lagging apply worker');

$session->quit;
done_testing();
