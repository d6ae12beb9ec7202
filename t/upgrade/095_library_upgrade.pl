# The library of release 1.0 begins a sync, and this one finishes it
#
# Each table has a subscription of the same name, so that one restart finds a
# table in every state.  The stop points and catalog columns that are used before
# the restart are those of 1.0.
#
# Slow

use strict;
use warnings FATAL => 'all';

use FindBin;
use lib "$FindBin::RealBin/../lib";
use PostgreSQL::Test::Utils;
use SyncpoolTest;
use Test::More;

my $old_libdir = $ENV{SYNCPOOL_PREVIOUS_LIBDIR}
  or plan skip_all => 'needs the library of 1.0, which "make test" builds from the git history';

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
	syncpool.max_workers = 28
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

# The name, the state, and the stop point or function that leaves the table there.
# Those that clear a point come before those that keep it.
my @cases = (
	[ 'ready', 'r', sub { start_sync(@_); wait_ready($sub, name => $_[0]) } ],
	[ 'taken_over', 'f', \&leave_taken_over ],
	[ 'synced', 's', \&leave_synced ],
	[ 'queued', 'i', 'before-record' ],
	[ 'copying', 'd', 'during-copy' ],
	[ 'copied', 'f', 'after-copy-commit' ],
	[ 'catching_up', 'f', sub { hold_after_change(@_, 'after-catchup-commit') } ],
	[ 'slot_lost', 'f', 'before-cutover' ],
	[ 'split_half_undone', 'd', \&leave_half_undone ],
	[ 'split_begun', 'd', 'after-split-record' ],
	[ 'split_with_parts', 'd', 'after-part-commit' ],
	[ 'split_loaded', 'd', 'before-index-build' ],
	[ 'split_indexed', 'd', 'before-copy-commit' ]);
my @tables = map { "$_->[0]1" } @cases;

# The targets have no unique index, so a row that comes twice shows.
sub create_all
{
	sql($_, 'SET client_min_messages = warning; DROP SCHEMA public CASCADE; CREATE SCHEMA public')
	  for $pub, $sub;
	for my $prefix (map { $_->[0] } @cases)
	{
		my ($table) = create_tables(
			$pub, $sub,
			prefix => $prefix,
			keyless => 1,
			rows => $prefix =~ /^split/ ? 4000 : 100);

		sql($sub, "CREATE INDEX ON $table (id); CREATE INDEX ON $table (note)");
		sql($pub, "DROP PUBLICATION IF EXISTS $table; CREATE PUBLICATION $table FOR TABLE $table");
	}
	return;
}

sub begin_with_old_library
{
	my ($name) = @_;

	# Without $libdir in their names, the functions follow dynamic_library_path.
	sql($sub, <<~"SQL");
		CREATE EXTENSION pg_syncpool VERSION '1.0';
		UPDATE pg_proc SET probin = 'pg_syncpool' WHERE pronamespace = 'syncpool'::regnamespace;
		ALTER SYSTEM SET dynamic_library_path = '$old_libdir:\$libdir'
		SQL
	$sub->restart;
	is(sql($sub, "SELECT name FROM pg_settings WHERE name = 'syncpool.on_unsafe_copy'"),
		'', "$name: the old library is loaded");

	for my $case (@cases)
	{
		my ($prefix, undef, $how) = @$case;
		ref $how ? $how->("${prefix}1") : hold("${prefix}1", $how);
	}
	change_rows($pub, @tables);
	is(table_states($sub), join('', map { $_->[1] } @cases),
		"$name: 1.0 has a table in each state");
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

for my $round ([ 'immediate', 0 ], [ 'fast', 1 ])
{
	my ($mode, $update) = @$round;
	my $name = "$mode stop, " . ($update ? 'updated' : 'not updated');

	create_all();
	begin_with_old_library($name);
	restart_with_new_library($mode);
	sql($sub, 'ALTER EXTENSION pg_syncpool UPDATE') if $update;
	clear_stop_point($sub, 'before-attach');

	wait_sql($sub, "SELECT subname, state, last_error FROM syncpool.tables WHERE state <> 'ready'",
		'');
	change_rows($pub, @tables);
	tables_equal_ok($pub, $sub, "$name, $_", name => $_) for @tables;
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
