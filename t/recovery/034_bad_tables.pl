# One bad table harms no other, backs off, and finishes once the cause is gone
#
# Slow

use strict;
use warnings FATAL => 'all';

use FindBin;
use lib "$FindBin::RealBin/../lib";
use List::Util qw(min);
use SyncpoolTest;
use Test::More;

my $pub = new_publisher(conf => 'autovacuum = off');
my $sub = new_subscriber(conf => "autovacuum = off\nmax_sync_workers_per_subscription = 1");
plan skip_all => 'needs stop points' unless has_stop_points($sub);

my @tables = create_tables($pub, $sub, count => 5, keyless => 1);
my @others = grep { $_ ne 't3' } @tables;

sql($pub, 'CREATE PUBLICATION pub FOR TABLE t1, t2, t3, t4, t5');
sql($sub, <<~'SQL');
	CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql
	AS $$ BEGIN RAISE 'refused by trigger'; END $$
	SQL

sub status
{
	my ($columns, $table) = @_;
	return "SELECT $columns FROM syncpool.tables WHERE relid = '$table'::regclass";
}

sub trigger
{
	my ($event) = @_;
	return "CREATE TRIGGER refuse $event ON t3 FOR EACH ROW EXECUTE FUNCTION refuse();"
	  . 'ALTER TABLE t3 ENABLE ALWAYS TRIGGER refuse';
}

# Each cause arises while the batch of all five tables waits at a stop point.
my @causes = (
	{   name => 'a duplicate key',
		at => 'before-snapshot',
		cause => 'INSERT INTO t3 (id) VALUES (50)',
		cure => 'DELETE FROM t3',
		error => qr/duplicate key/ },
	{   name => 'a duplicate key in the catch-up',
		at => 'after-copy-commit',
		cause => 'INSERT INTO t3 (id) VALUES (-1)',
		published => 'INSERT INTO t3 (id) VALUES (-1)',
		cure => 'DELETE FROM t3 WHERE id = -1',
		error => qr/duplicate key|insert_exists/ },
	{   name => 'a missing column',
		at => 'before-snapshot',
		cause => 'ALTER TABLE t3 RENAME note TO other',
		cure => 'ALTER TABLE t3 RENAME other TO note',
		error => qr/missing replicated column/ },
	{   name => 'a failing trigger',
		at => 'before-snapshot',
		cause => trigger('AFTER INSERT'),
		cure => 'DROP TRIGGER refuse ON t3',
		error => qr/refused by trigger/ },
	{   name => 'a failing trigger in the catch-up',
		at => 'after-copy-commit',
		cause => trigger('BEFORE UPDATE'),
		published => 'UPDATE t3 SET n = n + 1 WHERE id = 2',
		cure => 'DROP TRIGGER refuse ON t3',
		error => qr/refused by trigger/ },
	{   name => 'a lock on the publisher',
		at => 'before-snapshot',
		node => $pub,
		cause => 'BEGIN; LOCK t3',
		cure => 'COMMIT',
		error => qr/publisher transaction .* locks table "public.t3"/ },
	{   name => 'a local lock',
		at => 'before-snapshot',
		cause => 'BEGIN; LOCK t3',
		cure => 'COMMIT',
		error => qr/local lock on "t3" \(AccessExclusiveLock, held by pid/ },
	{   name => 'a local lock on an index',
		at => 'before-snapshot',
		cause => 'BEGIN; ALTER INDEX t3_pkey SET TABLESPACE pg_default',
		cure => 'COMMIT',
		error => qr/lock/ },
	{   name => 'an open local writer',
		at => 'after-copy-commit',
		cause => 'BEGIN; INSERT INTO t3 (id) VALUES (-2)',
		cure => 'ROLLBACK',
		error => qr/local lock on "t3" \(RowExclusiveLock, held by pid/ },
	{   name => 'an uncommitted duplicate key',
		at => 'before-snapshot',
		cause => 'BEGIN; INSERT INTO t3 (id) VALUES (50)',
		cure => 'ROLLBACK',
		error => qr/lock/ },
	{   name => 'a row lock in the catch-up',
		at => 'after-copy-commit',
		cause => 'BEGIN; SELECT FROM t3 WHERE id = 2 FOR UPDATE',
		published => 'UPDATE t3 SET n = n + 1 WHERE id = 2',
		cure => 'ROLLBACK',
		error => qr/lock/ });

for my $case (@causes)
{
	my $name = $case->{name};
	my $session = open_session($case->{node} // $sub);

	subscribe_until($pub, $sub, $case->{at});
	$session->query_safe($case->{cause});
	change_rows($pub, @others);
	sql($pub, $case->{published}) if $case->{published};
	clear_stop_point($sub, $case->{at});

	wait_ready($sub, tables => \@others);
	tables_equal_ok($pub, $sub, "$name: the other tables finish", tables => \@others);
	like(
		wait_until(
			't3 to back off',
			sub {
				sql($sub,
					status('last_error', 't3')
					  . " AND state = 'failing' AND attempts > 0 AND next_attempt_at IS NOT NULL");
			}),
		$case->{error},
		"$name: the table shows why it backs off");

	$session->query_safe($case->{cure});
	$session->quit;
	sync_ok($pub, $sub, "$name, once gone");
	is(sql($sub, status('last_error, next_attempt_at', 't3')), '|', "$name: the error is cleared");
	unsubscribe($sub);
}

# Subscribes, and from then on lets a failing table wait for syncpool.retry().
sub subscribe_patiently
{
	my (%opt) = @_;

	reload_settings($sub, wal_retrieve_retry_interval => '100ms');
	reload_settings($sub, max_sync_workers_per_subscription => 0);
	subscribe($pub, $sub, %opt);
	wait_caught_up($pub);
	wait_sql($sub, 'SELECT count(*) FROM syncpool.workers', 0);
	reload_settings($sub, wal_retrieve_retry_interval => '1min');
	reload_settings($sub, max_sync_workers_per_subscription => 1);
	return;
}

sub wait_failure
{
	my ($table, $attempts) = @_;
	return wait_sql($sub, status('attempts, state, next_attempt_at > now()', $table),
		"$attempts|failing|t");
}

sub retry
{
	return sql($sub, "SELECT now() FROM syncpool.retry('sub')");
}

{
	my $before = sql($sub, 'INSERT INTO t3 (id) VALUES (50); SELECT now()');

	subscribe_patiently();
	for my $attempt (1 .. 5)
	{
		my $minutes = min(2**($attempt - 1), 5);

		$before = retry() if $attempt > 1;
		wait_failure('t3', $attempt);
		is( sql($sub,
				status(
					"next_attempt_at - interval '$minutes min' BETWEEN '$before' AND now()", 't3')),
			't',
			"failure $attempt is followed by $minutes min of back-off");
	}

	sql($sub, 'DELETE FROM t3');
	retry();
	sync_ok($pub, $sub, 'syncpool.retry() ends the back-off');
	unsubscribe($sub);
}

# Fails five copies at their last row.  Returns how many times its proper size
# the table has then.
sub growth
{
	my ($name, $local_rows) = @_;

	sql($sub, <<~"SQL");
		INSERT INTO wide1 (id) SELECT -g FROM generate_series(1, $local_rows) g;
		ALTER TABLE wide1 ADD CONSTRAINT refuse CHECK (id < 5001)
		SQL
	subscribe_patiently(publication => 'wide');
	for my $attempt (1 .. 5)
	{
		retry() if $attempt > 1;
		wait_failure('wide1', $attempt);
	}

	my $size = sql($sub, "SELECT pg_total_relation_size('wide1')");
	sql($sub, 'ALTER TABLE wide1 DROP CONSTRAINT refuse');
	retry();
	wait_ready($sub);
	is( sql($sub, 'WITH d AS (DELETE FROM wide1 WHERE id < 0 RETURNING id) SELECT count(*) FROM d'),
		$local_rows,
		"$name: local rows are kept");
	sync_ok($pub, $sub, $name);
	unsubscribe($sub);
	return $size / sql($pub, "SELECT pg_total_relation_size('wide1')");
}

create_tables($pub, $sub, prefix => 'wide', rows => 5001);
sql($pub, 'CREATE PUBLICATION wide FOR TABLE wide1');
cmp_ok(growth('empty target', 0), '<', 2, 'five failed copies do not double an empty target');
cmp_ok(growth('target with rows', 10), '<', 2, '... nor one that has rows');
set_stop_point($sub, 'reclaim', 'off');
cmp_ok(growth('unguarded', 0), '>', 2, 'unguarded: they do');
clear_stop_point($sub, 'reclaim');

{
	my $create = <<~'SQL';
		CREATE SCHEMA many;
		DO $$ BEGIN FOR i IN 1 .. 1000 LOOP
			EXECUTE format('CREATE TABLE many.t%%s (%s int)', i);
		END LOOP; END $$;
		SQL
	sql($pub, sprintf($create, 'theirs') . 'CREATE PUBLICATION many FOR TABLES IN SCHEMA many');
	sql($sub, sprintf($create, 'ours'));

	# The postmaster then logs each process that it starts.
	reload_settings($sub, log_min_messages => 'debug1');
	reload_settings($sub, wal_retrieve_retry_interval => '100ms');
	reload_settings($sub, max_sync_workers_per_subscription => 2);

	my $since = log_position($sub);
	my $start = time;
	subscribe($pub, $sub, publication => 'many');
	wait_sql($sub, 'SELECT count(*) FROM syncpool.tables WHERE attempts > 3', 1000);

	my $forks = log_count($sub, qr/starting background worker process "syncpool worker/, $since);
	my $lines = log_count($sub, qr/ (?:LOG|WARNING|ERROR|FATAL): /, $since);
	my $minutes = 1 + int((time - $start + 1) / 60);
	ok($forks >= 1 && $forks <= 4, "3000 failures of 1000 tables start few processes ($forks)");
	cmp_ok($lines, '<', 50 * $minutes, '... and log few lines');
	is(sql($sub, "SELECT count(*) FROM syncpool.tables WHERE last_error ~ 'theirs'"),
		1000, '... while each table shows its error');

	sql($sub, 'DROP SUBSCRIPTION sub');
	no_leftovers_ok($pub, $sub, 'failing subscription dropped');
}

done_testing();
