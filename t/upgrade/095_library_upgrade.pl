# The library of an earlier release begins a sync, and this one finishes it
#
# Each table has a subscription of the same name, so that one restart finds a
# table in every state.  The stop points and catalog columns that are used before
# the restart are those of that release.
#
# Slow

use strict;
use warnings FATAL => 'all';

use FindBin;
use lib "$FindBin::RealBin/../lib";
use PostgreSQL::Test::Utils;
use SyncpoolTest;
use Test::More;

my %libdirs = ('1.0' => $ENV{SYNCPOOL_RELEASE_1_0}, '1.1' => $ENV{SYNCPOOL_RELEASE_1_1});
plan skip_all => 'needs the earlier libraries, which "make test" builds from the git history'
  if grep { !$_ } values %libdirs;

my $pub = new_publisher(conf => <<~'CONF');
	log_statement = none
	max_connections = 150
	max_replication_slots = 60
	max_wal_senders = 60
	CONF
my $sub = new_subscriber(start => 0, conf => <<~'CONF');
	max_worker_processes = 60
	max_logical_replication_workers = 24
	max_replication_slots = 60
	syncpool.max_workers = 32
	syncpool.split_threshold = 256kB
	syncpool.defer_indexes_threshold = 256kB
	syncpool.idle_timeout = 100ms
	CONF
$sub->append_conf('postgresql.conf', 'max_active_replication_origins = 60')
  if major_version($sub) >= 18;
$sub->start;
plan skip_all => 'needs stop points' unless has_stop_points($sub);

# The sessions and frozen processes that keep a table in its state until the restart.
my ($gate, $walsender);

sub start_sync
{
	my ($table, %opt) = @_;
	return subscribe($pub, $sub, name => $table, publication => $table, %opt);
}

sub hold
{
	my ($table, $point) = @_;

	set_stop_point($sub, $point, 'wait', $table);
	start_sync($table);
	return wait_stop_point($sub, $point);
}

# Leaves the worker at the point, with a change applied by its catch-up.
sub hold_after_change
{
	my ($table, $point) = @_;

	set_stop_point($sub, $point, 'wait', $table);
	hold($table, 'after-snapshot');
	change_rows($pub, $table);
	clear_stop_point($sub, 'after-snapshot');
	return wait_stop_point($sub, $point);
}

sub state_of
{
	my ($table) = @_;
	return "SELECT srsubstate FROM pg_subscription_rel WHERE srrelid = '$table'::regclass";
}

# The apply worker gets no further, so it cannot make the table ready.
sub leave_synced
{
	my ($table) = @_;

	hold($table, 'after-copy-commit');
	wait_caught_up($pub, name => $table);
	$walsender = sql($pub, "SELECT pid FROM pg_stat_replication WHERE application_name = '$table'");
	freeze_process($pub, $walsender);
	change_rows($pub, $table);
	clear_stop_point($sub, 'after-copy-commit');
	return wait_sql($sub, state_of($table), 's');
}

# Core applies an insert and stops at an update.  So does the pool, on core's slot.
sub leave_taken_over
{
	my ($table) = @_;
	my $at_gate = <<~'SQL';
		SELECT objid, backend_type = 'syncpool worker' FROM pg_locks JOIN pg_stat_activity USING (pid)
		WHERE locktype = 'advisory' AND NOT granted
		SQL

	sql($sub, <<~"SQL");
		CREATE FUNCTION gate() RETURNS trigger LANGUAGE plpgsql SET lock_timeout = 0 AS
		'BEGIN PERFORM pg_advisory_xact_lock_shared(TG_ARGV[0]::int); RETURN NEW; END';
		CREATE TRIGGER copy_gate BEFORE INSERT ON $table FOR EACH ROW EXECUTE FUNCTION gate(1);
		CREATE TRIGGER update_gate BEFORE UPDATE ON $table FOR EACH ROW EXECUTE FUNCTION gate(2);
		ALTER TABLE $table ENABLE REPLICA TRIGGER copy_gate, ENABLE REPLICA TRIGGER update_gate
		SQL
	$gate = open_session($sub);
	$gate->query_safe('SELECT pg_advisory_lock(1), pg_advisory_lock(2)');
	start_sync($table, with => 'enabled = false');
	sql($sub, "SELECT syncpool.set_enabled('$table', false); ALTER SUBSCRIPTION $table ENABLE");
	wait_sql($sub, $at_gate, '1|f');

	sql($pub, "INSERT INTO $table (id) VALUES (0)");
	update_rows($pub, $table);
	wait_caught_up($pub, name => $table);
	$gate->query_safe('SELECT pg_advisory_unlock(1)');
	wait_sql($sub, $at_gate, '2|f');
	sql($sub, "SELECT syncpool.set_enabled('$table', true)");
	return wait_sql($sub, $at_gate, '2|t');
}

sub leave_half_undone
{
	my ($table) = @_;

	set_stop_point($sub, 'after-part-commit', 'error', $table);
	return hold($table, 'during-undo');
}

# Leaves a copy in rounds with all its blocks, and with changed keys that are yet to be fetched.
sub leave_with_keys
{
	my ($table) = @_;

	set_stop_point($sub, 'before-fetch-commit', 'wait', $table);
	hold($table, 'after-parts');
	change_rows($pub, $table);
	sql($pub, "DELETE FROM $table WHERE id = 5");
	set_stop_point($sub, 'after-parts', 'error', $table);
	return wait_stop_point($sub, 'before-fetch-commit');
}

# The name, the state, and the stop point or function that leaves the table there.
# Those that clear a point come before those that keep it.  Some are for one release.
my @all_cases = (
	[ 'ready', 'r', sub { start_sync(@_); wait_ready($sub, name => $_[0]) } ],
	[ 'taken_over', 'f', \&leave_taken_over ],
	[ 'synced', 's', \&leave_synced ],
	[ 'queued', 'i', 'before-record' ],
	[ 'copying', 'd', 'during-copy' ],
	[ 'copied', 'f', 'after-copy-commit' ],
	[ 'catching_up', 'f', sub { hold_after_change(@_, 'after-catchup-commit') } ],
	[ 'slot_lost', 'f', 'before-cutover' ],
	[ 'split_half_undone', 'd', \&leave_half_undone, '1.0' ],
	[ 'rounds_with_keys', 'd', \&leave_with_keys, '1.1' ],
	[ 'rounds_filled', 'd', 'after-parts', '1.1' ],
	[ 'split_begun', 'd', 'after-split-record' ],
	[ 'split_with_parts', 'd', 'after-part-commit' ],
	[ 'split_loaded', 'd', 'before-index-build' ],
	[ 'split_indexed', 'd', 'before-copy-commit' ]);
my (@cases, @tables);

# Only a copy in rounds has a unique index.  Elsewhere a row that comes twice shows.
sub create_all
{
	sql($_, 'SET client_min_messages = warning; DROP SCHEMA public CASCADE; CREATE SCHEMA public')
	  for $pub, $sub;
	for my $prefix (map { $_->[0] } @cases)
	{
		my ($table) = create_tables(
			$pub, $sub,
			prefix => $prefix,
			keyless => $prefix =~ /^rounds/ ? 0 : 1,
			rows => $prefix =~ /^(split|rounds)/ ? 4000 : 100);

		sql($sub, "CREATE INDEX ON $table (id); CREATE INDEX ON $table (note)");
		sql($pub, "DROP PUBLICATION IF EXISTS $table; CREATE PUBLICATION $table FOR TABLE $table");
	}
	return;
}

sub begin_with_old_library
{
	my ($release, $name) = @_;

	# Without $libdir in their names, the functions follow dynamic_library_path.
	sql($sub, <<~"SQL");
		CREATE EXTENSION pg_syncpool VERSION '$release';
		UPDATE pg_proc SET probin = 'pg_syncpool' WHERE pronamespace = 'syncpool'::regnamespace;
		ALTER SYSTEM SET dynamic_library_path = '$libdirs{$release}/lib:\$libdir'
		SQL
	$sub->restart;

	for my $case (@cases)
	{
		my ($prefix, undef, $how) = @$case;
		ref $how ? $how->("${prefix}1") : hold("${prefix}1", $how);
	}
	change_rows($pub, @tables);
	is(table_states($sub), join('', map { $_->[1] } @cases), "$name: has a table in each state");
	return if $release ne '1.0';

	like(
		invalid_indexes($sub),
		qr/split_begun1.*split_half_undone1.*split_loaded1.*split_with_parts1/,
		"$name: and has set indexes aside");
	cmp_ok(sql($sub, 'SELECT count(*) FROM split_with_parts1'),
		'>', 0, "$name: and has committed a part");
	return;
}

# No worker starts until before-attach is cleared.
sub restart_with_new_library
{
	my ($mode) = @_;
	my $slot = sql($sub, "SELECT slot_name FROM syncpool.slots WHERE subname = 'slot_lost1'");

	# The message flushes the pool's asynchronous commits.
	sql($sub,
		"ALTER SYSTEM RESET dynamic_library_path; SELECT pg_logical_emit_message(true, '', '')");

	# A fast shutdown must not open the gate before it has stopped the worker.
	sql($sub, 'ALTER SUBSCRIPTION taken_over1 DISABLE') if $mode eq 'fast';
	wait_sql($sub, "SELECT count(*) FROM syncpool.workers WHERE subname = 'taken_over1'", '0')
	  if $mode eq 'fast';
	$sub->stop($mode);
	$gate->{run}->kill_kill;
	thaw_process($walsender);
	unlink glob $sub->data_dir . '/syncpool_stop/*';

	wait_sql($pub, 'SELECT count(*) FROM pg_replication_slots WHERE active', '0');
	sql($pub, "SELECT pg_drop_replication_slot('$slot')");

	# A new copy of the subscription's slot must not serve as well.
	sql($pub, "SELECT pg_replication_slot_advance('slot_lost1', pg_current_wal_flush_lsn())");
	change_rows($pub, @tables);

	set_stop_point($sub, 'before-attach');
	$sub->start;
	sql($sub, 'ALTER SUBSCRIPTION taken_over1 ENABLE');
	return;
}

for my $round ([ '1.0', 'immediate' ], [ '1.1', 'fast' ])
{
	my ($release, $mode) = @$round;
	my $name = "$release, $mode stop";

	@cases = grep { ($_->[3] // $release) eq $release } @all_cases;
	@tables = map { "$_->[0]1" } @cases;
	create_all();
	begin_with_old_library($release, $name);
	restart_with_new_library($mode);

	# Until the update, only tables that the apply worker has go on.
	my $since = log_position($sub);
	my $waiting =
	  "SELECT * FROM syncpool.table_catalog t WHERE position IS NOT NULL ORDER BY relid";
	my $before = sql($sub, $waiting);

	clear_stop_point($sub, 'before-attach');
	wait_log($sub, qr/has not been updated/, $since);
	wait_ready($sub, name => 'synced1');
	change_rows($pub, @tables);
	tables_equal_ok($pub, $sub, "$name, not updated, $_", name => $_) for qw(ready1 synced1);
	is(sql($sub, $waiting), $before, "$name, not updated: the others stay where they were");
	sql($sub, 'ALTER EXTENSION pg_syncpool UPDATE');

	wait_sql($sub, "SELECT subname, state, last_error FROM syncpool.tables WHERE state <> 'ready'",
		'');
	change_rows($pub, @tables);
	tables_equal_ok($pub, $sub, "$name, $_", name => $_) for @tables;
	is( join(' ',
			sort(slurp_file($sub->logfile, $since) =~ /"public\.(\w+)" will be copied again/g)),
		'slot_lost1',
		"$name: only the copy that has lost its slot is made again");
	indexes_ok($sub, $name);
	no_leftovers_ok($pub, $sub, $name);
	sql_becomes(
		$pub,
		'SELECT count(*) FROM pg_replication_slots',
		scalar @tables,
		"$name: the slot taken from core is gone");

	sql($sub, join '', map { "DROP SUBSCRIPTION $_;" } @tables);
	sql($sub, 'DROP EXTENSION pg_syncpool');
}

done_testing();
