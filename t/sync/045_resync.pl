# syncpool.resync(), syncpool.prioritize() and syncpool.auto_analyze

use strict;
use warnings FATAL => 'all';

use FindBin;
use lib "$FindBin::RealBin/../lib";
use SyncpoolTest;
use Test::More;

my $conf = "autovacuum = off\nmax_prepared_transactions = 2";
my $pub = new_publisher(conf => $conf);
my $sub = new_subscriber(
	conf => "$conf\nsyncpool.idle_timeout = 200ms\nmax_logical_replication_workers = 6");

sub resync
{
	my (@tables) = @_;
	return sql_error($sub, "SELECT syncpool.resync('sub', '" . join("', '", @tables) . "')");
}

sub count
{
	my ($from) = @_;
	return sql($sub, "SELECT count(*) FROM $from");
}

my @tables = create_tables($pub, $sub, count => 4, keyless => 1);
my $schema = <<~'SQL';
	CREATE TABLE authors (id int PRIMARY KEY, name text);
	CREATE TABLE books (id int PRIMARY KEY, author int REFERENCES authors ON DELETE CASCADE);
	CREATE TABLE parts (id int PRIMARY KEY, n bigint, note text, at timestamptz)
		PARTITION BY RANGE (id);
	CREATE TABLE parts_low PARTITION OF parts FOR VALUES FROM (0) TO (50);
	CREATE TABLE parts_high PARTITION OF parts DEFAULT;
	CREATE TABLE parent (id int PRIMARY KEY);
	CREATE TABLE child (PRIMARY KEY (id)) INHERITS (parent);
	CREATE TABLE shared (id int PRIMARY KEY);
	SQL
sql($sub, $schema . <<~'SQL');
	CREATE TABLE local_only (id int);
	CREATE TABLE local_child () INHERITS (parent);
	INSERT INTO local_only VALUES (1);
	SQL
sql($pub, $schema . <<~'SQL');
	INSERT INTO authors SELECT g, 'a' FROM generate_series(1, 10) g;
	INSERT INTO books SELECT g, 1 + g % 10 FROM generate_series(1, 30) g;
	INSERT INTO parts SELECT g, 0 FROM generate_series(1, 100) g;
	INSERT INTO parent VALUES (1), (2);
	INSERT INTO child VALUES (3), (4), (5);
	INSERT INTO shared VALUES (1);
	CREATE PUBLICATION pub FOR ALL TABLES WITH (publish_via_partition_root);
	SQL
subscribe($pub, $sub);
wait_ready($sub);

sql_becomes($sub, <<~'SQL', 'authors books parts t1', 'synced tables get statistics');
	SELECT string_agg(DISTINCT tablename, ' ') FROM pg_stats
	WHERE tablename IN ('authors', 'books', 'parts', 't1')
	SQL

# Under writes, with the queue held so that we can look at the time between.
my $writers = start_writers($pub, [ @tables, 'parts' ]);
reload_settings($sub, 'max_sync_workers_per_subscription' => 0);
sql($sub, 'BEGIN; LOCK t1; DELETE FROM t1 WHERE id % 2 = 0; COMMIT');
sql($sub, 'INSERT INTO t4 VALUES (-1); INSERT INTO parts VALUES (-1)');
is(resync('t1', 't4', 'parts'), '', 'resync returns without waiting for the copy');
is(sql($sub, <<~'SQL'), 'parts t1 t4', 'the chosen tables are queued, and no others');
	SELECT string_agg(relid::text, ' ' ORDER BY relid::text) FROM syncpool.tables
	WHERE state <> 'ready'
	SQL

sql($pub, 'INSERT INTO t2 VALUES (-2); INSERT INTO t1 VALUES (-2)');
wait_caught_up($pub);
is(count('t2 WHERE id = -2'), 1, 'the other tables keep replicating');
is(join(' ', map { count($_) } qw(t1 t4 parts)), '0 0 0', 'the chosen ones stay empty meanwhile');

reload_settings($sub, 'max_sync_workers_per_subscription' => 2);
wait_ready($sub);

# A refresh that removes tables takes this lock.
{
	my ($command, $waiter) = map { open_session($sub) } 1, 2;
	my $pid = $waiter->query_safe('SELECT pg_backend_pid()');

	reload_settings($sub, 'max_sync_workers_per_subscription' => 0);
	$command->query_safe("BEGIN; SELECT syncpool.resync('sub', 't1'); LOCK pg_subscription_rel");
	send_sql($waiter, "SELECT syncpool.wait('sub', '0')");
	wait_sql($sub, "SELECT wait_event_type FROM pg_stat_activity WHERE pid = $pid", 'Lock');
	$command->query_safe('COMMIT');
	is($waiter->query_safe(''), 'f', 'wait() sees what the command that held it up has queued');
	$_->quit for $command, $waiter;
	reload_settings($sub, 'max_sync_workers_per_subscription' => 2);
	wait_ready($sub);
}

# Again, and then again while the first may still be under way.
for my $table (qw(t2 t2 parts t4))
{
	wait_writes($writers, 20);
	is(resync($table), '', "resync of $table under writes");
}
wait_ready($sub);
wait_writes($writers, 50);
stop_writers($writers);
tables_equal_ok($pub, $sub, 'resync under writes');

my $books = sql($sub, 'SELECT DISTINCT xmin::text FROM books');
sql($sub, "UPDATE authors SET name = 'wrong'; INSERT INTO authors VALUES (99)");
is(resync('authors'), '', 'a table that a foreign key refers to');
wait_ready($sub);
is(sql($sub, 'SELECT DISTINCT xmin::text FROM books'), $books, 'the referring rows are untouched');

sql($sub, 'INSERT INTO parent VALUES (99); INSERT INTO local_child VALUES (98)');
my $child = sql($sub, 'SELECT DISTINCT xmin::text FROM child');
is(resync('parent'), '', 'an inheritance parent');
wait_ready($sub);
is(sql($sub, 'SELECT DISTINCT xmin::text FROM child'), $child, 'its subscribed child is untouched');
is(count('local_child'), 1, 'and so is its local one');

sql($sub, "BEGIN; SELECT syncpool.resync('sub', 't3'); ROLLBACK");
sql($pub, 'INSERT INTO t3 VALUES (-3)');
sync_ok($pub, $sub, 'after these, and one that was rolled back');

# A refusal leaves every table, every state and the apply worker as they were.
sub refused_ok
{
	my ($call, $message, $test_name) = @_;
	local $Test::Builder::Level = $Test::Builder::Level + 1;
	my $state = <<~'SQL';
		SELECT * FROM pg_subscription_rel ORDER BY 1, 2;
		SELECT pid FROM pg_stat_subscription ORDER BY 1;
		SELECT (SELECT count(*) FROM t1), (SELECT count(*) FROM shared),
			(SELECT count(*) FROM local_only), (SELECT count(*) FROM parts);
		SQL
	my $before = sql($sub, $state);

	like(sql_error($sub, "SELECT syncpool.resync($call)"), qr/ERROR: .*$message/, $test_name);
	return is(sql($sub, $state), $before, "$test_name: nothing has changed");
}

refused_ok("'sub', 't1', 'local_only'", 'is not in subscription', 'not subscribed');
refused_ok("'sub', 't1', NULL", 'must not be null', 'a null table');

sql($sub, <<~'SQL');
	CREATE EXTENSION file_fdw;
	CREATE SERVER files FOREIGN DATA WRAPPER file_fdw;
	ALTER TABLE parts DROP CONSTRAINT parts_pkey;
	CREATE FOREIGN TABLE parts_far PARTITION OF parts FOR VALUES FROM (-9) TO (-5)
	SERVER files OPTIONS (filename '/dev/null');
	SQL
refused_ok("'sub', 'parts'", 'cannot empty foreign partition', 'a partition cannot be truncated');
sql($sub, 'DROP FOREIGN TABLE parts_far; ALTER TABLE parts ADD PRIMARY KEY (id)');

sql($pub, 'CREATE DATABASE second');
sql($pub, <<~'SQL', db => 'second');
	CREATE TABLE shared (id int PRIMARY KEY);
	CREATE TABLE parts_low (id int PRIMARY KEY);
	CREATE TABLE local_only (id int PRIMARY KEY);
	INSERT INTO shared VALUES (2);
	CREATE PUBLICATION pub FOR TABLE shared, parts_low;
	CREATE PUBLICATION prepared FOR TABLE local_only;
	SQL
subscribe($pub, $sub, name => 'second', pub_db => 'second');
subscribe(
	$pub, $sub,
	name => 'prepared',
	pub_db => 'second',
	publication => 'prepared',
	with => 'two_phase, copy_data = false');
wait_ready($sub, name => 'second');
wait_sql($sub, "SELECT subtwophasestate = 'e' FROM pg_subscription WHERE subname = 'prepared'");
wait_sql($sub, 'SELECT count(pid) FROM pg_stat_subscription', '3');

refused_ok("'sub', 't1', 'shared'", 'subscription', 'fed by another subscription');
refused_ok("'sub', 'parts'", 'subscription', 'a partition is fed by another');
refused_ok("'second', 'parts_low'", 'subscription', 'the partitioned table is fed by another');
refused_ok("'prepared', 'local_only'", 'two_phase', 'two_phase is enabled');
sql($sub, 'DROP SUBSCRIPTION second; DROP SUBSCRIPTION prepared');

# Transactions that end badly while they write under the subscription's origin.
{
	my ($reader, $caller) = map { open_session($sub) } 1, 2;
	my $since = log_position($sub);

	$reader->query_safe('BEGIN; LOCK TABLE t1 IN ACCESS SHARE MODE');
	my $pid = $caller->query_safe('SELECT pg_backend_pid()');
	send_sql($caller, "SELECT pg_current_xact_id(), syncpool.resync('sub', 't1')");
	wait_sql($sub, "SELECT wait_event FROM pg_stat_activity WHERE pid = $pid", 'relation');
	terminate_process($sub, $pid);
	$reader->quit;
	$caller->{run}->kill_kill;
	is(log_count($sub, qr/terminated by signal/, $since), 0, 'a resync can be terminated');

	sql($sub, <<~'SQL');
		CREATE FUNCTION stumble() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
			INSERT INTO public.local_only VALUES (-1); RAISE division_by_zero;
		EXCEPTION WHEN division_by_zero THEN RETURN NULL; END $$;
		CREATE TRIGGER stumble AFTER TRUNCATE ON t1 EXECUTE FUNCTION stumble();
		SQL
	is(resync('t1'), '', 'a TRUNCATE trigger can catch an error');
	sync_ok($pub, $sub, 'after both', tables => \@tables);
}

SKIP:
{
	skip 'only on 15 can a table become a view', 1 if major_version($sub) > 15;

	sql($_, 'CREATE TABLE turned (id int)') for $pub, $sub;
	sql($sub, 'ALTER SUBSCRIPTION sub REFRESH PUBLICATION');
	wait_ready($sub);
	like(sql_error($sub, <<~'SQL'), qr/cannot use relation "public.turned"/, 'a view is refused');
		BEGIN; TRUNCATE turned;
		CREATE RULE "_RETURN" AS ON SELECT TO turned DO INSTEAD SELECT 1 AS id;
		SELECT syncpool.resync('sub', 'turned');
		SQL
}

# The queue goes by size, so the smallest table would come last.
reload_settings($sub, 'max_sync_workers_per_subscription' => 0);
reload_settings($sub, 'syncpool.auto_analyze' => 'off');
create_tables(undef, $sub, prefix => $_, count => 3) for qw(large small);
my @queued = (
	create_tables($pub, undef, prefix => 'large', count => 3, rows => 1000),
	create_tables($pub, undef, prefix => 'small', count => 3, rows => 1));
sql($sub, <<~'SQL');
	CREATE TABLE arrivals (n serial, name name);
	CREATE FUNCTION arrive() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
		INSERT INTO public.arrivals (name) VALUES (TG_TABLE_NAME); RETURN NULL; END $$;
	SQL
sql($sub, <<~"SQL") for @queued;
	CREATE TRIGGER arrive AFTER INSERT ON $_ FOR EACH ROW WHEN (NEW.id = 1) EXECUTE FUNCTION arrive();
	ALTER TABLE $_ ENABLE ALWAYS TRIGGER arrive;
	SQL
sql($sub, 'ALTER SUBSCRIPTION sub REFRESH PUBLICATION');
sql($sub,
	"SELECT syncpool.prioritize('sub', 'small2'); SELECT syncpool.prioritize('sub', 'small3', 't1')"
);
reload_settings($sub, 'max_sync_workers_per_subscription' => 1);
wait_ready($sub);
is(sql($sub, 'SELECT name FROM arrivals ORDER BY n LIMIT 2'),
	"small3\nsmall2", 'prioritized tables come first, the latest in front');

sync_ok($pub, $sub, 'prioritize', tables => [ @queued, 't1' ]);
wait_sql($sub, 'SELECT count(*) FROM syncpool.workers', '0');
is(count("pg_stats WHERE tablename LIKE 'large_'"), 0, 'no statistics with auto_analyze off');

# An ANALYZE that cannot go on holds up neither readiness nor the queue.
reload_settings($sub, 'syncpool.auto_analyze' => 'on');
sql($sub, <<~'SQL');
	CREATE FUNCTION gate(int) RETURNS int IMMUTABLE LANGUAGE plpgsql AS $$ BEGIN
		PERFORM pg_advisory_xact_lock_shared(1); RETURN $1; END $$;
	CREATE STATISTICS gated ON (gate(id)) FROM large1;
	SQL
my $gate = open_session($sub);
$gate->query_safe('SELECT pg_advisory_lock(1)');
resync('large1');
wait_sql($sub, "SELECT count(*) > 0 FROM pg_locks WHERE locktype = 'advisory' AND NOT granted");

# A table is ready before it is analyzed.
wait_ready($sub);
resync('large2');

# The queue does not wait for an ANALYZE.
wait_ready($sub);
$gate->quit;
sql_becomes($sub,
	"SELECT count(DISTINCT tablename) FROM pg_stats WHERE tablename IN ('large1', 'large2')",
	'2', 'the statistics follow');

# A foreign key rules out TRUNCATE, and this server's subscribers would miss deletions.
sql($sub, "CREATE PUBLICATION onward FOR TABLE authors WITH (publish = 'insert, truncate')");
like(
	sql_error($sub, "SELECT syncpool.resync('sub', 'authors')"),
	qr/ERROR:  cannot empty table "authors" in a way that reaches its subscribers/,
	'a resync that would not be passed on is refused');
sql($sub, "ALTER PUBLICATION onward SET (publish = 'insert, delete, truncate')");
is(sql_error($sub, "SELECT syncpool.resync('sub', 'authors')"), '', '... until it would be');

done_testing();
