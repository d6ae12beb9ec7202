# Faults and commands at each step of a large table's load
#
# Slow

use strict;
use warnings FATAL => 'all';

use FindBin;
use lib "$FindBin::RealBin/../lib";
use PostgreSQL::Test::Utils;
use SyncpoolTest;
use Test::More;

my $rows = 2000;

my $pub = new_publisher(conf => 'wal_writer_delay = 10ms');
my $sub = new_subscriber(conf => <<~'CONF');
	syncpool.defer_indexes_threshold = 64kB
	syncpool.idle_timeout = 100ms
	syncpool.auto_analyze = off
	syncpool.on_unsafe_copy = warning
	wal_retrieve_retry_interval = 10ms
	autovacuum = off
	CONF
plan skip_all => 'needs stop points' unless has_stop_points($sub);

create_tables($pub, $sub, rows => $rows);

# Without a unique index, rows that are left behind would be doubled silently.
sql($sub, <<~'SQL');
	ALTER TABLE t1 DROP CONSTRAINT t1_pkey;
	CREATE INDEX t1_id ON t1 (id);
	CREATE INDEX t1_note ON t1 (note);
	SQL

my $digest = 'SELECT count(*), sum(hashtext(t1::text)) FROM t1 WHERE id > 0';
my $published = sql($pub, $digest);

# The end state, as one line: the publisher's rows, the local ones, and invalid indexes.
my $state = <<~"SQL";
	SELECT *, (SELECT count(*) FROM t1 WHERE id <= 0),
		(SELECT count(*) FROM pg_index WHERE NOT (indisvalid AND indisready))
	FROM ($digest) d
	SQL

sub hold_split_at
{
	my ($point) = @_;

	# Keep the owner from doing all the parts before a helper comes.
	set_stop_point($sub, 'during-copy') if $point eq 'before-helper-part';
	my $pid = hold_at($pub, $sub, $point);
	clear_stop_point($sub, 'during-copy') if $point eq 'before-helper-part';
	return $pid;
}

sub fail_with
{
	my ($action, $point) = @_;
	my $since = log_position($sub);

	set_stop_point($sub, $point, $action);
	wait_log($sub, qr/(?:failed|terminated) at stop point/, $since);
	return;
}

sub crash
{
	my ($point) = @_;

	# Whatever is committed then survives, asynchronous or not.
	sql($sub, "SELECT pg_logical_emit_message(true, 'flush', '')");
	$sub->stop('immediate');
	clear_stop_point($sub, $point);
	$sub->start;
	return;
}

sub synced_ok
{
	my ($local_rows, $test_name) = @_;

	wait_ready($sub);
	is(sql($sub, $state), "$published|$local_rows|0", "$test_name: each row is there once");
	return;
}

# A command can lose the race with the commit of the whole copy.
sub all_or_nothing
{
	my ($local_rows) = @_;
	return qr/^(?:0\||\Q$published\E)\|$local_rows\|0$/;
}

sub abandoned_ok
{
	my ($local_rows, $test_name) = @_;
	return like(sql($sub, $state), all_or_nothing($local_rows), "$test_name: no part is left");
}

# Each takes the stop point, the number of local rows and the test's name.
my %faults = (
	error => sub { fail_with('error', shift); synced_ok(@_) },
	termination => sub { fail_with('fatal', shift); synced_ok(@_) },
	crash => sub { crash(shift); synced_ok(@_) },
	DISABLE => sub {
		run_and_release($sub, 'ALTER SUBSCRIPTION sub DISABLE', shift);
		wait_sql($sub, 'SELECT NOT EXISTS (SELECT FROM syncpool.workers)');
		abandoned_ok(@_);
		sql($sub, 'ALTER SUBSCRIPTION sub ENABLE');
		synced_ok(@_);
	},
	DROP => sub {
		run_and_release($sub, 'DROP SUBSCRIPTION sub', shift);
		abandoned_ok(@_);
	},
	REFRESH => sub {
		run_and_release($sub, 'ALTER SUBSCRIPTION sub SET PUBLICATION nothing', shift);
		abandoned_ok(@_);
	});
sql($pub, 'CREATE PUBLICATION nothing');

sub clean_up
{
	my ($test_name) = @_;

	indexes_ok($sub, $test_name);
	sql($sub, 'DROP SUBSCRIPTION IF EXISTS sub; TRUNCATE t1');
	return;
}

for my $case (
	[ 'one worker', -1, qw(during-copy before-index-build during-swap before-copy-commit) ],
	[   'split', '64kB',
		qw(after-split-record before-helper-part before-part-commit after-part-commit
		  after-parts before-index-build before-swap during-swap before-copy-commit) ])
{
	my ($mode, $split_threshold, @points) = @$case;

	reload_settings($sub, 'syncpool.split_threshold' => $split_threshold);
	for my $point (@points)
	{
		for my $fault (sort keys %faults)
		{
			my $name = "$mode, $fault at $point";

			hold_split_at($point);
			$faults{$fault}->($point, 0, $name);
			clean_up($name);
		}
	}
	no_leftovers_ok($pub, $sub, $mode);
}

# Rows that the pool did not write

for my $fault (sort keys %faults)
{
	my $name = "local rows and $fault";

	hold_split_at('after-part-commit');
	my $local_rows = sql($sub, <<~'SQL');
		INSERT INTO t1 (id) VALUES (-1);
		SELECT count(*) FROM t1 WHERE id <= 0
		SQL
	$faults{$fault}->('after-part-commit', $local_rows, $name);
	clean_up($name);
}

# Dropping the stage belongs to the command's transaction.
hold_split_at('after-part-commit');
run_and_release($sub, "BEGIN; SELECT syncpool.resync('sub', 't1'); ROLLBACK", 'after-part-commit');
synced_ok(0, 'a resync that is rolled back');
clean_up('a resync that is rolled back');

# Privileges

sql($sub, <<~'SQL');
	CREATE ROLE table_owner;
	ALTER TABLE t1 OWNER TO table_owner;
	CREATE FUNCTION one() RETURNS int IMMUTABLE LANGUAGE plpgsql
	AS $$BEGIN RAISE LOG 'called by %', current_user; RETURN 1; END$$;
	CREATE INDEX t1_expression ON t1 ((id + public.one()));
	SQL
reload_settings($sub, 'syncpool.split_threshold' => '64kB');
my $created = log_position($sub);
hold_at($pub, $sub, 'after-copy-commit');
my %callers = map { $_ => 1 } slurp_file($sub->logfile, $created) =~ /LOG:  called by (\w+)/g;
is(join(' ', sort keys %callers), 'table_owner', "an index's functions run as the table's owner");
clear_stop_point($sub, 'after-copy-commit');
wait_ready($sub);
clean_up('an expression index');
sql($sub, 'DROP INDEX t1_expression');

my $untouched = <<~'SQL';
	SELECT xmin, pg_relation_filenode(indrelid) FROM pg_index
	WHERE indrelid = 't1'::regclass ORDER BY indexrelid
	SQL
my $before = sql($sub, $untouched);
subscribe($pub, $sub,
	with => 'enabled = false' . (major_version($sub) >= 16 ? ', password_required = false' : ''));
sql($sub, <<~'SQL');
	CREATE ROLE stranger LOGIN SUPERUSER;
	ALTER SUBSCRIPTION sub OWNER TO stranger;
	ALTER ROLE stranger NOSUPERUSER;
	ALTER SUBSCRIPTION sub ENABLE;
	SQL
wait_sql($sub,
	"SELECT attempts > 2 AND last_error ~ 'permission denied|cannot SET ROLE' FROM syncpool.tables"
);
is(sql($sub, $untouched), $before, 'a subscription without privileges never touches the indexes');
clean_up('no privileges');

hold_split_at('after-part-commit');
run_and_release($sub, "SELECT syncpool.set_enabled('sub', false)", 'after-part-commit');
synced_ok(0, 'a handover to core');
clean_up('a handover to core');

no_leftovers_ok($pub, $sub, 'in the end');

# An ALTER TABLE that waits for the copy gets in between two attempts.
sub alter_between_attempts
{
	my ($action) = @_;
	my $session = open_session($sub);
	hold_split_at('after-part-commit');

	send_sql($session, "ALTER TABLE t1 $action");
	wait_sql($sub,
		"SELECT wait_event = 'relation' FROM pg_stat_activity WHERE query ~ '^ALTER TABLE t1'");
	run_and_release($sub, 'ALTER SUBSCRIPTION sub DISABLE', 'after-part-commit');
	$session->query('');
	$session->quit;
	sql($sub, 'ALTER SUBSCRIPTION sub ENABLE');
	return;
}

alter_between_attempts('ALTER n TYPE bigint USING n + 0');
synced_ok(0, 'rewritten between two attempts');
clean_up('rewritten');

hold_split_at('after-part-commit');
run_and_release($sub, 'ALTER SUBSCRIPTION sub DISABLE', 'after-part-commit');
sql($sub, 'VACUUM FULL t1; ALTER SUBSCRIPTION sub ENABLE');
synced_ok(0, 'VACUUM FULL');
clean_up('VACUUM FULL');

# Core knows nothing of the stage, and needs to know nothing.
hold_split_at('after-part-commit');
$sub->stop('immediate');
clear_stop_point($sub, 'after-part-commit');
$sub->append_conf('postgresql.conf', "shared_preload_libraries = ''");
$sub->start;
synced_ok(0, 'a restart without the library');
$sub->append_conf('postgresql.conf', "shared_preload_libraries = 'pg_syncpool'");
$sub->restart;
wait_sql($sub, 'SELECT count(*) FROM syncpool.stage_catalog', 0);
clean_up('the library is back');

# The table loses its name as the split is to begin, and has it again for a plain copy.
{
	hold_at($pub, $sub, 'after-snapshot');
	sql($sub, 'ALTER SCHEMA public RENAME TO away');
	set_stop_point($sub, 'after-split-choice');
	clear_stop_point($sub, 'after-snapshot');
	wait_stop_point($sub, 'after-split-choice');
	sql($sub, 'ALTER SCHEMA away RENAME TO public');
	clear_stop_point($sub, 'after-split-choice');
	wait_ready($sub);
	is(sql($sub, 'SELECT count(*) FROM t1'),
		$rows, 'a table that was put back is not copied all the same');
	clean_up('put back');
}

# A second subscription comes during the load.
{
	my @second = (name => 'second', pub_db => 'second');

	sql($pub, 'CREATE DATABASE second');
	sql($pub, <<~'SQL', db => 'second');
		CREATE TABLE t1 (id int, n bigint, note text, at timestamptz);
		ALTER TABLE t1 REPLICA IDENTITY FULL;
		INSERT INTO t1 (id) VALUES (-1), (-2);
		SQL
	hold_split_at('after-split-record');
	subscribe($pub, $sub, @second);
	wait_sql($sub, 'SELECT count(*) FROM t1', 2);
	sql($pub, 'DELETE FROM t1 WHERE id = -1', db => 'second');
	clear_stop_point($sub, 'after-split-record');
	wait_ready($sub, name => 'second');
	synced_ok(1, 'two subscriptions');
	sql($sub, 'DROP SUBSCRIPTION second');
	clean_up('two subscriptions');
}

{
	sql($sub, <<~'SQL');
		ALTER TABLE t1 RENAME TO leaf;
		CREATE TABLE t1 (LIKE leaf) PARTITION BY RANGE (id);
		ALTER TABLE t1 ATTACH PARTITION leaf DEFAULT;
		SQL
	alter_between_attempts('DETACH PARTITION leaf');
	wait_sql($sub, "SELECT last_error ~ 'no partition' FROM syncpool.tables");
	sql($sub, "ALTER TABLE t1 ATTACH PARTITION leaf DEFAULT; SELECT syncpool.retry('sub')");
	synced_ok(0, 'a partition that was detached meanwhile');
	clean_up('detached');

	my $since = log_position($pub);
	sql($sub, <<~'SQL');
		CREATE EXTENSION postgres_fdw;
		CREATE SERVER unused FOREIGN DATA WRAPPER postgres_fdw;
		CREATE FOREIGN TABLE far PARTITION OF t1 FOR VALUES FROM (-9) TO (0) SERVER unused;
		SQL
	subscribe($pub, $sub);
	wait_ready($sub);
	is(copies_since($pub, 't1', $since), 1, 'a table with a foreign partition is not split');
}

done_testing();
