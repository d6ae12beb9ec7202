# The publisher's WAL positions, and DDL on it, around a batch's snapshot.
use strict;
use warnings FATAL => 'all';
use FindBin;
use lib "$FindBin::RealBin/../lib";
use SyncpoolTest;
use Test::More;

my $pub = new_publisher(conf => 'autovacuum = off');
my $sub = new_subscriber(conf => 'syncpool.auto_analyze = off');
plan skip_all => 'needs stop points' unless has_stop_points($sub);

create_tables($pub, $sub, count => 2, keyless => 2, rows => 10);
sql($pub, 'CREATE PUBLICATION pub FOR TABLE t1');

# Runs the first function at the stop point and the second after it, with these
# guards off.  Returns how many rows too many t1 ends up with.
sub surplus
{
	my ($point, $at, $after, @guards) = @_;
	set_stop_point($sub, $_, 'off') for @guards;
	set_stop_point($sub, $point);
	subscribe($pub, $sub);
	wait_stop_point($sub, $point);
	$at->();
	clear_stop_point($sub, $point);
	$after->() if $after;
	wait_ready($sub);
	wait_caught_up($pub);
	my $count = 'SELECT count(*) FROM t1';
	my $surplus = sql($sub, $count) - sql($pub, $count);
	unsubscribe($sub);
	clear_stop_point($sub, $_) for @guards;
	return $surplus;
}

sub run
{
	my ($statements) = @_;
	return sub { sql($pub, $statements) };
}

# With the WAL writer stopped, an asynchronous commit is visible but not flushed.
my $wal_writer = sql($pub, "SELECT pid FROM pg_stat_activity WHERE backend_type = 'walwriter'");
my $unflushed = sub {
	freeze_process($pub, $wal_writer);
	sql($pub, 'SET synchronous_commit = off; INSERT INTO t1 VALUES (0)');
};
my $once_synced = sub {
	wait_sql($sub, "SELECT state IN ('synced', 'ready') FROM syncpool.tables");
	thaw_process($wal_writer);
};
is(surplus('before-snapshot', $unflushed, $once_synced), 0, 'an unflushed commit in the snapshot');
is(surplus('before-snapshot', $unflushed, $once_synced, qw(publisher-flush flush-request)),
	1, '... is doubled if the flush is not waited for');

my $stalls = sub {
	my $since = log_position($pub);
	$since = wait_log($pub, qr/SELECT pg_current_wal_flush_lsn/, $since) for 1 .. 10;
	is(sql($sub, 'SELECT srsubstate FROM pg_subscription_rel'),
		'd', '... and holds up the copy if the flush is not asked for');
	thaw_process($wal_writer);
};
is(surplus('before-snapshot', $unflushed, $stalls, 'flush-request'), 0, '... until it happens');

is(surplus('after-copy-commit', run('INSERT INTO t1 VALUES (0); SELECT pg_switch_wal()')),
	0, 'a position at the start of a page');

sql($pub, 'CREATE DATABASE other');
my @other = create_tables($pub, undef, db => 'other');
my $writers =
  start_writers($pub, \@other, db => 'other', long_ms => 0, settings => 'synchronous_commit=off');
is(surplus('after-copy-commit', sub { wait_writes($writers, 200) }),
	0, 'a publisher that is written to only in another database');
stop_writers($writers);

# DDL after the snapshot waits for the copy.
my $rewrite = 'ALTER TABLE t1 ALTER id TYPE int USING id + 0';
my $session = open_session($pub);
for my $ddl ($rewrite, 'TRUNCATE t1')
{
	my $waits = sub {
		send_sql($session, "$ddl; INSERT INTO t1 VALUES (0)");
		wait_sql($pub, 'SELECT count(*) FROM pg_locks WHERE NOT granted', '1');
	};
	is(surplus('after-snapshot', $waits, sub { $session->query_safe('SELECT 1') }), 0, $ddl);
}
$session->quit;

# Where the snapshot has to come before the lock, the change is noticed.
my $swap = <<~'SQL';
	BEGIN;
	ALTER TABLE t1 RENAME TO t0; ALTER TABLE t2 RENAME TO t1; ALTER TABLE t0 RENAME TO t2;
	ALTER PUBLICATION pub SET TABLE t1;
	COMMIT;
	INSERT INTO t1 VALUES (0)
	SQL
for my $case ([ 'a rewrite', $rewrite ], [ 'a swap', $swap ])
{
	my ($name, $ddl) = @$case;
	is(surplus('after-snapshot', run($ddl), undef, 'lock-before-snapshot'),
		0, "$name between snapshot and lock");
}
cmp_ok(
	surplus(
		'after-snapshot', run($rewrite),
		undef, qw(lock-before-snapshot source-unchanged fingerprint)),
	'<', 0,
	'unnoticed, a rewrite empties the table');
is(surplus('before-snapshot', run($swap)), 0, 'a swap just before the lock');

# After the copy, changes go to the table of the same name, as in core.
my $exchange = $swap =~ s/BEGIN;/BEGIN; DELETE FROM t2; INSERT INTO t2 SELECT * FROM t1;/r;
is(surplus('after-copy-commit', run($exchange)), 0, 'a swap after the copy');
is( surplus(
		'after-copy-commit',
		run('ALTER TABLE t1 RENAME TO t0; ALTER TABLE t0 RENAME TO t1; INSERT INTO t1 VALUES (0)')),
	0,
	'a renaming and back');

# A table that has another name for a time fails until it has its own again.
my $named_back = sub {
	wait_sql($sub,
		q{SELECT last_error ~ '"public.t1" not found on publisher' FROM syncpool.tables});
	sql($pub, 'ALTER TABLE t0 RENAME TO t1');
};
is(surplus('after-record', run('ALTER TABLE t1 RENAME TO t0'), $named_back),
	0, 'a renaming before the copy');

# No snapshot is taken before the subscription has its own slot.
subscribe($pub, $sub, with => 'create_slot = false');
wait_sql($sub, q{SELECT last_error ~ 'slot "sub" .* is missing' FROM syncpool.tables});
sql($pub, 'INSERT INTO t1 VALUES (0)');
sql($pub, "SELECT pg_create_logical_replication_slot('sub', 'pgoutput')");
sync_ok($pub, $sub, 'create_slot = false');

done_testing();
