# Our sessions on the publisher: their settings, their role, and their waits
#
# Needs servers: 18

use strict;
use warnings FATAL => 'all';

use FindBin;
use lib "$FindBin::RealBin/../lib";
use SyncpoolTest;
use Test::More;

my $pub = new_publisher(conf => 'autovacuum = off');
my $sub = new_subscriber(conf => <<~'CONF');
	max_sync_workers_per_subscription = 1
	syncpool.on_unsafe_copy = warning
	CONF

sql($pub, <<~'SQL');
	CREATE ROLE reader IN ROLE pg_read_all_data;
	CREATE ROLE outsider;
	CREATE ROLE mover LOGIN REPLICATION IN ROLE reader, outsider
	SQL

# What a policy sets reaches neither the next table, nor its own, nor our queries.
{
	my @settings = (
		"SET LOCAL DateStyle = 'SQL, DMY'",
		"SET DateStyle = 'SQL, DMY'",
		'SET IntervalStyle = sql_standard',
		'SET extra_float_digits = 0',
		'SET client_encoding = LATIN1',
		'SET search_path = traps, pg_catalog',
		'SET LOCAL statement_timeout = 1; SET ROLE outsider');
	my @tables = map { ("set$_", "next$_") } 0 .. $#settings;

	# The enum makes them travel as text.
	my $columns = '(id int PRIMARY KEY, d date, i interval, f float8, t text, r regclass, m mood)';
	sql($_, <<~"SQL") for $pub, $sub;
		CREATE TYPE mood AS ENUM ('good');
		CREATE SCHEMA traps;
		CREATE VIEW traps.pg_class AS SELECT;
		GRANT USAGE ON SCHEMA traps TO PUBLIC;
		@{[ map { "CREATE TABLE $_ $columns;" } @tables ]}
		SQL
	sql($pub, <<~"SQL") for @tables;
		INSERT INTO $_ SELECT id, '2020-03-04', '-1 day -2 hours', 0.30000000000000004,
			U&'\\00C3\\00A9', 'traps.pg_class', 'good'
		FROM generate_series(1, 3) id
		SQL
	sql($pub, <<~"SQL") for 0 .. $#settings;
		CREATE FUNCTION allow$_(id int) RETURNS bool LANGUAGE plpgsql
			AS \$\$BEGIN IF id = 2 THEN $settings[$_]; END IF; RETURN true; END\$\$;
		ALTER TABLE set$_ ENABLE ROW LEVEL SECURITY;
		CREATE POLICY p ON set$_ USING (public.allow$_(id))
		SQL

	subscribe($pub, $sub, conninfo => 'user=mover', with => 'disable_on_error');
	wait_ready($sub);
	for my $n (0 .. $#settings)
	{
		my $rows = "SELECT DISTINCT d, i, f, t = U&'\\00C3\\00A9', r FROM";
		my $expected = '2020-03-04|-1 days -02:00:00|0.30000000000000004|t|traps.pg_class';

		is(sql($sub, "$rows next$n"), $expected, "$settings[$n]: the other tables are exact");
		is(sql($sub, "$rows set$n"), $expected, "$settings[$n]: so is the policy's own");
	}
	is(log_count($sub, qr/ERROR: /), 0, 'no attempt has failed');
	unsubscribe($sub);
	sql($_, 'DROP TABLE ' . join ', ', @tables) for $pub, $sub;
}

my @tables = create_tables($pub, $sub, count => 3, keyless => 1);

# Slots belong to the user who logs in, and tables are read as the role that is set.
{
	my $since = log_position($sub);

	sql($pub, <<~'SQL');
		ALTER ROLE mover NOINHERIT;
		ALTER ROLE mover SET role = reader;
		ALTER ROLE mover SET default_transaction_isolation = serializable;
		ALTER ROLE mover SET exit_on_error = on
		SQL
	subscribe($pub, $sub, conninfo => 'user=mover');
	sync_ok($pub, $sub, 'ALTER ROLE ... SET role');
	is(log_count($sub, qr/ERROR: /, $since), 0, '... at the first attempt');
	is(sql($sub, "SELECT problem FROM syncpool.check('sub') WHERE severity = 'error'"),
		'', '... and check() finds no error');
	unsubscribe($sub);
}

# A lock on an index is met only when the publisher plans a filtered COPY.
{
	my $since = log_position($sub);
	my $locker = open_session($pub);

	reload_settings($sub, wal_receiver_timeout => '1500ms');
	sql($pub, 'CREATE PUBLICATION filtered FOR TABLE t1 WHERE (id > 0), t2');
	subscribe(
		$pub, $sub,
		conninfo => 'user=mover',
		publication => 'filtered',
		with => 'enabled = false');
	$locker->query_safe('BEGIN; ALTER INDEX t1_pkey SET TABLESPACE pg_default');
	sql($sub, 'ALTER SUBSCRIPTION sub ENABLE');
	wait_sql($pub, <<~'SQL');
		SELECT count(*) = 1 FROM pg_locks JOIN pg_stat_activity USING (pid)
		WHERE application_name ~ '^syncpool_' AND waitstart < now() - interval '2500ms'
		SQL
	$locker->query_safe('COMMIT');
	$locker->quit;
	sync_ok($pub, $sub, 'a lock that outlasts wal_receiver_timeout');
	is(log_count($sub, qr/gone silent/, $since), 0, '... is not taken for silence');
	unsubscribe($sub);
	reload_settings($sub, wal_receiver_timeout => '1min');
}

SKIP:
{
	skip 'needs PostgreSQL 18 and stop points', 1 unless server_root(18) && has_stop_points($sub);

	my $expiring = new_publisher(
		name => 'expiring',
		version => 18,
		conf => 'idle_replication_slot_timeout = 2s');
	my $since = log_position($sub);

	create_tables($expiring, undef, count => 3, keyless => 1);
	sql($expiring, <<~'SQL');
		CREATE ROLE reader IN ROLE pg_read_all_data;
		CREATE ROLE mover LOGIN REPLICATION IN ROLE reader;
		ALTER ROLE mover SET role = reader
		SQL
	hold_at($expiring, $sub, 'during-copy', undef, conninfo => 'user=mover');
	change_rows($expiring, @tables);

	# A slot that falls idle later than ours shows that the timeout has passed.
	sql($expiring, "SELECT pg_create_physical_replication_slot('witness', true)");
	wait_sql($expiring, <<~'SQL');
		CHECKPOINT;
		SELECT invalidation_reason = 'idle_timeout' FROM pg_replication_slots
		WHERE slot_name = 'witness'
		SQL
	is(sql($expiring, 'SELECT slot_name FROM pg_replication_slots WHERE wal_status = $$lost$$'),
		'witness', 'our slot outlives idle_replication_slot_timeout during a copy');

	clear_stop_point($sub, 'during-copy');
	sync_ok($expiring, $sub, 'idle_replication_slot_timeout');
	is(log_count($sub, qr/ERROR: /, $since), 0, '... at the first attempt');
	sql_becomes($expiring,
		"SELECT count(*) FROM pg_stat_activity WHERE application_name = 'syncpool keeper'",
		0, '... and no session is left behind');
}

done_testing();
