# The launcher's assignments, the life of a worker, and a pool that cannot run.
#
# Slow
use strict;
use warnings FATAL => 'all';
use FindBin;
use lib "$FindBin::RealBin/../lib";
use SyncpoolTest;
use Test::More;

my $pub = new_publisher(conf => 'log_statement = none');
my $sub = new_subscriber(preload => 0);

like(
	sql_error($sub, 'CREATE EXTENSION pg_syncpool'),
	qr/ERROR: +pg_syncpool must be loaded through "shared_preload_libraries"/,
	'CREATE EXTENSION without the preload');

sub restart_with
{
	my (@lines) = @_;
	$sub->append_conf('postgresql.conf', join "\n", @lines);
	$sub->restart;
	return;
}

sub times_logged
{
	my ($pattern, $since) = @_;
	return scalar(() = PostgreSQL::Test::Utils::slurp_file($sub->logfile, $since) =~ /$pattern/g);
}

create_tables($pub, $sub, count => 4, keyless => 4);
restart_with(
	"shared_preload_libraries = 'pg_syncpool'",
	'syncpool.auto_analyze = off',
	'syncpool.max_workers = 0');
like(
	sql_error($sub, 'CREATE EXTENSION pg_syncpool'),
	qr/WARNING: .*"syncpool.max_workers" is 0/,
	'CREATE EXTENSION with an empty pool');
subscribe($pub, $sub);
for my $case (
	[ 'syncpool.max_workers', 'syncpool.max_workers = 4', 'max_worker_processes = 3' ],
	[   'max_worker_processes',
		'max_worker_processes = 16',
		'syncpool.max_workers = 8',
		'max_logical_replication_workers = 6' ])
{
	my ($setting, @cure) = @$case;
	my $message = qr/could not start a pool worker for subscription "sub": "$setting" is too low/;
	wait_log($sub, $message);
	wait_sql($sub, "SELECT waiting_for LIKE '%$setting%' FROM syncpool.progress");
	is(times_logged($message, 0), 1, "one message names $setting");
	restart_with(@cure);
}
sync_ok($pub, $sub, 'once there is room');
unsubscribe($sub);

SKIP:
{
	skip 'needs stop points', 16 unless has_stop_points($sub);

	# The names are on record before the slot exists.
	set_stop_point($sub, 'after-record');
	subscribe($pub, $sub);
	wait_stop_point($sub, 'after-record') for 1 .. 2;
	is( sql($sub, <<~'SQL'),
			SELECT count(*), count(DISTINCT slot_name)
			FROM syncpool.tables t JOIN pg_subscription_rel ON srrelid = t.relid
			JOIN (syncpool.slots JOIN syncpool.workers USING (slot_name, origin_name, pid))
			USING (slot_name, origin_name)
			WHERE srsubstate = 'd'
			SQL
		'4|2',
		'slot and origin names are recorded at DATASYNC');
	is(sql($pub, 'SELECT count(*) FROM pg_replication_slots'), 1, 'before the slots exist');

	# One worker goes idle while the other is held.
	sql($sub, "ALTER SYSTEM SET syncpool.idle_timeout = '1h'; SELECT pg_reload_conf()");
	set_stop_point($sub, 'before-snapshot', 'wait', 't1');
	clear_stop_point($sub, 'after-record');
	wait_stop_point($sub, 'before-snapshot');
	wait_sql($sub, "SELECT count(*) FROM syncpool.tables WHERE state = 'ready'", '2');
	wait_sql($sub,
		"SELECT count(slot_name) FROM syncpool.workers WHERE state = 'idle' AND tables_done = 2",
		'1');
	sql($sub, "ALTER SYSTEM SET syncpool.idle_timeout = '10ms'; SELECT pg_reload_conf()");
	wait_sql($sub, 'SELECT count(*) FROM syncpool.workers', '1');
	is( sql($pub, "SELECT count(*) FROM pg_replication_slots WHERE slot_name ~ '^syncpool'")
		  . sql($sub, "SELECT count(*) FROM pg_replication_origin WHERE roname ~ '^syncpool'"),
		'11',
		'a worker that times out drops its slot and origin');
	sql($sub, 'ALTER SYSTEM RESET syncpool.idle_timeout; SELECT pg_reload_conf()');

	# A transaction that begins once the workers have their slots holds back nothing.
	my $open = open_session($pub);
	$open->query_safe(join ';', 'BEGIN', map { "INSERT INTO t$_ VALUES (-1)" } 1 .. 4);
	clear_stop_point($sub, 'before-snapshot');
	wait_ready($sub);
	$open->query_safe('COMMIT');
	sync_ok($pub, $sub, 'past an open transaction');
	unsubscribe($sub);

	# Nor does it hold back a later batch, for which the worker has kept its slot.
	sql($sub, 'ALTER SYSTEM SET max_sync_workers_per_subscription = 1; SELECT pg_reload_conf()');
	subscribe($pub, $sub, with => 'enabled = false');
	set_stop_point($sub, 'after-copy-commit', 'wait', 't1');
	sql($sub, "SELECT syncpool.prioritize('sub', 't1'); ALTER SUBSCRIPTION sub ENABLE");
	wait_stop_point($sub, 'after-copy-commit');
	$open->query_safe(join ';', 'BEGIN', map { "INSERT INTO t$_ VALUES (-2)" } 1 .. 4);
	clear_stop_point($sub, 'after-copy-commit');
	wait_ready($sub);
	$open->query_safe('COMMIT');
	$open->quit;
	sync_ok($pub, $sub, 'a later batch past an open transaction');
	unsubscribe($sub);

	# Tables are tied to two slots, and there is now room for one worker.
	reload_settings($sub, max_sync_workers_per_subscription => 2, 'syncpool.idle_timeout' => '1h');
	hold_at($pub, $sub, 'after-copy-commit');
	wait_until('both copies', sub { table_states($sub) eq 'ffff' });
	sql($sub, 'ALTER SYSTEM SET syncpool.max_workers = 1');
	$sub->stop;
	clear_stop_point($sub, 'after-copy-commit');
	$sub->start;
	sync_ok($pub, $sub, 'two slots and one worker');
	unsubscribe($sub);
	sql($sub, 'ALTER SYSTEM RESET ALL');
	$sub->restart;

	# A worker that is slow to attach delays nobody else.
	sql($pub, 'CREATE PUBLICATION one FOR TABLE t1; CREATE PUBLICATION two FOR TABLE t2');
	set_stop_point($sub, 'before-attach');
	subscribe($pub, $sub, publication => 'one');
	my $slow = wait_stop_point($sub, 'before-attach');
	kill 'STOP', $slow;
	clear_stop_point($sub, 'before-attach');
	my $second = eval {
		subscribe($pub, $sub, name => 'second', publication => 'two');
		wait_ready($sub, name => 'second');
		sql($sub, "SELECT state FROM syncpool.tables WHERE subname = 'sub'");
	};
	kill 'CONT', $slow;
	is($second, 'queued', "a subscription is synced while another's worker has not attached");
	sync_ok($pub, $sub, 'and so is that one, once it has');
	unsubscribe($sub, name => $_) for qw(sub second);
}

# Without a key, a table that was copied twice would show it.
sql($sub, 'ALTER SYSTEM SET max_sync_workers_per_subscription = 8; SELECT pg_reload_conf()');
sql($_, 'CREATE DATABASE many') for $pub, $sub;
sql($sub, 'CREATE EXTENSION pg_syncpool', db => 'many');
for my $node ($pub, $sub)
{
	my $rows = $node == $pub ? '' : 'LIMIT 0';
	sql($node, <<~"SQL", db => 'many');
		SET log_statement = none;
		SELECT format('CREATE TABLE t%s AS SELECT %1\$s AS id $rows', g)
		FROM generate_series(1, 2000) g \\gexec
		SQL
}
sql($pub, 'ALTER DATABASE many SET log_statement = "all"');
my $since = log_position($pub);
subscribe($pub, $sub, db => 'many');
wait_ready($sub, db => 'many');
my $log = PostgreSQL::Test::Utils::slurp_file($pub->logfile, $since);
my %copies;
$copies{$_}++ for $log =~ /COPY "public"\."(t\d+)"/g;
is(scalar(grep { $_ == 1 } values %copies), 2000, 'each of 2,000 tables was copied once');
is(scalar(() = $log =~ /pg_copy_logical_replication_slot/g), 8, 'by eight workers');
cmp_ok(scalar(() = $log =~ /statement: /g), '<', 1000, 'in far fewer round trips than tables');
sync_ok($pub, $sub, '2,000 tables', db => 'many');

done_testing();
