# Parallel apply, large transactions, a differently partitioned target and
# TRUNCATE, all while new tables sync.  15 has no parallel apply, and streams.

use strict;
use warnings FATAL => 'all';

use FindBin;
use lib "$FindBin::RealBin/../lib";
use SyncpoolTest;
use Test::More;

my $sub = new_subscriber(conf => "max_logical_replication_workers = 6\nmax_worker_processes = 12");
plan skip_all => 'needs stop points' unless has_stop_points($sub);
my $pub = new_publisher(conf => 'logical_decoding_work_mem = 64kB');
my $parallel = major_version($sub) >= 16;

my @points = qw(before-copy-commit before-catchup-commit before-cutover-commit);
my @held = map { "held$_" } 0 .. $#points;
my @raced = map { ("emptied$_", "growing$_") } 1 .. 3;

sql($pub, 'CREATE SEQUENCE ids START 1000;' . join('', map { <<~"SQL" } 'live', @held, @raced));
	CREATE TABLE $_ (id int PRIMARY KEY DEFAULT nextval('ids'), n int) PARTITION BY RANGE (id);
	CREATE TABLE ${_}_low PARTITION OF $_ FOR VALUES FROM (MINVALUE) TO (0);
	CREATE TABLE ${_}_high PARTITION OF $_ DEFAULT;
	INSERT INTO $_ SELECT generate_series(1, 100), 0;
	SQL
sql($sub, join('', map { <<~"SQL" } 'live', @held, @raced));
	CREATE TABLE $_ (n int, id int PRIMARY KEY) PARTITION BY HASH (id);
	CREATE TABLE ${_}_0 PARTITION OF $_ FOR VALUES WITH (MODULUS 2, REMAINDER 0);
	CREATE TABLE ${_}_1 PARTITION OF $_ FOR VALUES WITH (MODULUS 2, REMAINDER 1);
	SQL
sql($pub, <<~'SQL');
	CREATE PUBLICATION pub FOR TABLE live WITH (publish_via_partition_root);

	-- Large enough to be streamed, and moves rows between partitions on both sides.
	CREATE PROCEDURE write(tab regclass) LANGUAGE plpgsql AS $$ BEGIN
		EXECUTE format('INSERT INTO %s (n) SELECT generate_series(1, 600)', tab);
		EXECUTE format('UPDATE %s SET id = -nextval(''ids'') WHERE id > currval(''ids'') - 50', tab);
	END $$;

	CREATE TABLE rounds (round int);
	CREATE SEQUENCE commits;

	-- Slows down as it goes, so that catch-up gains on it on any machine.
	CREATE PROCEDURE churn(this int) LANGUAGE plpgsql AS $$ DECLARE pause float8 := 0.02; BEGIN
		WHILE NOT EXISTS (SELECT FROM rounds WHERE round = this) LOOP
			CALL write('live');
			IF nextval('commits') % 3 = 0 THEN
				EXECUTE format('TRUNCATE live, emptied%s', this);
			END IF;
			CALL write(('emptied' || this)::regclass);
			CALL write(('growing' || this)::regclass);
			COMMIT;
			PERFORM pg_sleep(pause);
			pause := pause * 1.3;
			COMMIT;
		END LOOP;
	END $$;
	SQL
subscribe($pub, $sub, with => 'streaming = ' . ($parallel ? 'parallel' : 'on'));
wait_ready($sub);

sub add_tables
{
	my (@tables) = @_;

	sql($pub, join('', map { "ALTER PUBLICATION pub ADD TABLE $_;" } @tables));
	sql($sub, 'ALTER SUBSCRIPTION sub REFRESH PUBLICATION');
	return;
}

# A transaction is being applied already when the table joins.  It truncates the
# table while the pool holds a lock on that.
my $session = open_session($pub);
for my $i (0 .. $#points)
{
	my ($point, $table) = ($points[$i], $held[$i]);

	# The apply worker goes parallel only once it has reread the tables' states.
	sql($pub, 'INSERT INTO live (n) VALUES (0)');
	wait_caught_up($pub);
	$session->query_safe("BEGIN; CALL write('live'); CALL write('live')");
	wait_caught_up($pub);
	wait_sql($sub, <<~'SQL') if $parallel;
		SELECT count(*) > 0 FROM pg_locks JOIN pg_stat_subscription USING (pid)
		WHERE leader_pid IS NOT NULL AND relation = 'live'::regclass
		SQL

	set_stop_point($sub, 'after-snapshot');
	set_stop_point($sub, $point);
	add_tables($table);
	wait_stop_point($sub, 'after-snapshot');
	sql($pub, "CALL write('$table')");
	clear_stop_point($sub, 'after-snapshot');
	my $worker = wait_stop_point($sub, $point);

	$session->query_safe(
		"CALL write('$table'); TRUNCATE live, $table; CALL write('$table'); COMMIT");
	my $blocker = wait_until('the apply worker to wait for a lock', sub { sql($sub, <<~'SQL') });
		SELECT DISTINCT blocker FROM pg_stat_subscription, unnest(pg_blocking_pids(pid)) blocker
		WHERE blocker NOT IN (SELECT pid FROM pg_stat_subscription WHERE pid IS NOT NULL)
		SQL
	is($blocker, $worker, "$point: the apply worker waits where the deadlock detector sees it");

	clear_stop_point($sub, $point);
	wait_ready($sub);
	tables_equal_ok($pub, $sub, $point);
}

for my $round (1 .. 3)
{
	my $commits = sql($pub, 'SELECT last_value FROM commits');

	send_sql($session, "CALL churn($round)");
	wait_sql($pub, "SELECT last_value > $commits FROM commits");
	add_tables("emptied$round", "growing$round");
	wait_ready($sub);
	sql($pub, "INSERT INTO rounds VALUES ($round)");
	$session->query_safe('SELECT');
	tables_equal_ok($pub, $sub, "round $round, synced while the writer ran");
}
$session->quit;

sync_ok($pub, $sub, 'in the end');

done_testing();
