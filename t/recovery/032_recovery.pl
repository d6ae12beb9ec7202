# What recovery relies on: flushed records, each table's position, and its slot
#
# Slow

use strict;
use warnings FATAL => 'all';

use FindBin;
use lib "$FindBin::RealBin/../lib";
use File::Path qw(rmtree);
use PostgreSQL::Test::RecursiveCopy;
use SyncpoolTest;
use Test::More;

my $sub = new_subscriber(conf => <<~'CONF');
	autovacuum = off
	restart_after_crash = on
	max_sync_workers_per_subscription = 1
	syncpool.auto_analyze = off
	syncpool.idle_timeout = 100ms
	CONF
plan skip_all => 'needs stop points' unless has_stop_points($sub);
my $pub = new_publisher(conf => 'autovacuum = off', initdb => ['--wal-segsize=1']);

my @tables = create_tables($pub, $sub, count => 2, keyless => 1);
sql($pub, 'CREATE PUBLICATION pub FOR TABLE t1, t2');

my $pool_slots = "pg_replication_slots WHERE starts_with(slot_name, 'syncpool_')";
my $copied_again = qr/table "public.t2" will be copied again/;

sub change { return change_rows($pub, @tables) }

sub finish_wrong_ok
{
	my ($name) = @_;
	local $Test::Builder::Level = $Test::Builder::Level + 1;

	wait_ready($sub);
	like(join("\n", differing_tables($pub, $sub)), qr/^t2/m, $name);
	no_leftovers_ok($pub, $sub, $name);
	unsubscribe($sub);
	return;
}

# Runs the scenario as the product is, and again without the guard.
sub with_and_without
{
	my ($guard, $scenario) = @_;

	$scenario->(1);
	set_stop_point($sub, $guard, 'off');
	$scenario->(0);
	clear_stop_point($sub, $guard);
	return;
}

# Crashes at the second point, losing every asynchronous commit since the first.
# No worker starts afterwards until before-attach is cleared.
sub crash_unflushed
{
	my ($from, $to) = @_;
	my $walwriter = sql($sub, "SELECT pid FROM pg_stat_activity WHERE backend_type = 'walwriter'");

	subscribe_until($pub, $sub, $from);

	# The apply worker flushes all commits when it begins to stream.
	wait_caught_up($pub);
	sql($sub, 'CHECKPOINT');
	freeze_process($sub, $walwriter);
	set_stop_point($sub, $to);
	clear_stop_point($sub, $from);
	wait_stop_point($sub, $to);

	set_stop_point($sub, 'before-attach');
	crash_by_killing($sub, $walwriter);
	clear_stop_point($sub, $to);
	return;
}

with_and_without 'flush-before-slot', sub {
	my ($guarded) = @_;

	crash_unflushed('before-record', 'after-slot-create');
	my $slot = sql($pub, "SELECT slot_name FROM $pool_slots") or die 'there is no slot';
	is( sql($sub, 'SELECT slot_name FROM syncpool.slots'),
		$guarded ? $slot : '',
		$guarded ? 'a slot is on record after a crash' : 'unguarded: the slot is forgotten');
	clear_stop_point($sub, 'before-attach');
	finish_ok($pub, $sub, 'crash after creating the slot', @tables);

	crash_unflushed('before-cutover', 'after-slot-drop');
	like(
		table_states($sub),
		$guarded ? qr/^[sr]{2}$/ : qr/^ff$/,
		$guarded
		? 'no table needs a dropped slot after a crash'
		: 'unguarded: the tables are back at f, without their slot');
	clear_stop_point($sub, 'before-attach');
	finish_ok($pub, $sub, 'crash after dropping the slot', @tables);
};

with_and_without 'table-position', sub {
	my ($guarded) = @_;

	# An insert alone, so that applying it twice is no error in any version.
	terminate_process(
		$sub,
		subscribe_until(
			$pub, $sub, 'after-catchup-commit', sub { sql($pub, 'INSERT INTO t2 (id) VALUES (0)') })
	);
	clear_stop_point($sub, 'after-catchup-commit');

	return finish_ok($pub, $sub, 'catch-up resumes where it had got to', @tables) if $guarded;
	finish_wrong_ok('unguarded: a change is applied twice');
};

# Leaves copied tables that lack a change, and damages their slot.
sub lose_slot
{
	my ($damage) = @_;
	my $worker = subscribe_until($pub, $sub, 'after-copy-commit', \&change);

	# Until then, a new copy of the subscription's slot would serve as well.
	my $lsn = sql($pub, 'SELECT pg_current_wal_flush_lsn()');
	wait_sql($pub,
		"SELECT confirmed_flush_lsn >= '$lsn' FROM pg_replication_slots WHERE slot_name = 'sub'");
	$damage->();
	return $worker;
}

sub drop_slot
{
	return sql($pub, "SELECT pg_drop_replication_slot(slot_name) FROM $pool_slots");
}

sub advance_slot
{
	return sql($pub,
		"SELECT pg_replication_slot_advance(slot_name, pg_current_wal_lsn()) FROM $pool_slots");
}

sub skip_segments
{
	my ($count) = @_;
	return sql($pub,
		"SELECT pg_logical_emit_message(true, 'fill', ''); SELECT pg_switch_wal();" x $count);
}

sub invalidate_slot
{
	skip_segments(6);

	# The subscription's own slot has to survive.
	my $lsn = sql($pub, 'SELECT pg_current_wal_lsn()');
	wait_sql($pub, <<~"SQL");
		CHECKPOINT;
		SELECT restart_lsn >= '$lsn' FROM pg_replication_slots WHERE slot_name = 'sub'
		SQL
	reload_settings($pub, max_slot_wal_keep_size => '3MB');
	wait_sql($pub, "CHECKPOINT; SELECT wal_status FROM $pool_slots", 'lost');
	reload_settings($pub, max_slot_wal_keep_size => '-1');
	return;
}

my %damage = (dropped => \&drop_slot, advanced => \&advance_slot, invalidated => \&invalidate_slot);

for my $how (sort keys %damage)
{
	my $since = log_position($sub);

	lose_slot($damage{$how});
	clear_stop_point($sub, 'after-copy-commit');
	finish_ok($pub, $sub, "slot $how", @tables);
	is(log_count($sub, $copied_again, $since), 1, '... and the table was copied again');
}

subscribe_until($pub, $sub, 'during-copy', \&change);
drop_slot();
clear_stop_point($sub, 'during-copy');
finish_ok($pub, $sub, 'slot dropped during the copy', @tables);

with_and_without 'slot-position', sub {
	my ($guarded) = @_;

	terminate_process($sub, lose_slot(\&advance_slot));
	clear_stop_point($sub, 'after-copy-commit');

	return finish_ok($pub, $sub, 'slot advanced while no worker had it', @tables) if $guarded;
	finish_wrong_ok('unguarded: the table turns ready with a gap');
};

sql($sub, <<~'SQL');
	CREATE TABLE audit (id int);
	CREATE FUNCTION audit() RETURNS trigger LANGUAGE plpgsql
	AS 'BEGIN INSERT INTO public.audit VALUES (NEW.id); RETURN NULL; END';
	CREATE TRIGGER audit AFTER INSERT ON t2 FOR EACH ROW EXECUTE FUNCTION audit();
	ALTER TABLE t2 ENABLE ALWAYS TRIGGER audit;
	SQL
lose_slot(\&drop_slot);
clear_stop_point($sub, 'after-copy-commit');
wait_sql($sub, "SELECT bool_or(last_error ~ 'its triggers would see') FROM syncpool.tables");
is(sql($sub, 'SELECT count(*) = (SELECT count(*) FROM t2) FROM audit'),
	't', 'what a trigger wrote is not written again unasked');
sql($sub, "DROP TRIGGER audit ON t2; SELECT syncpool.retry('sub')");
finish_ok($pub, $sub, '... without the trigger', @tables);

# Leaves t2 copied but unable to catch up, and t1 ready.  The worker's successor
# can be held back.
sub fail_in_catchup
{
	my (%opt) = @_;

	sql($sub, 'ALTER TABLE t2 ADD CONSTRAINT refuse CHECK (id <> -2)');
	subscribe_until(
		$pub, $sub,
		'after-copy-commit',
		sub {
			change();
			sql($pub, 'INSERT INTO t2 (id) VALUES (-2)');
			change();
		});
	set_stop_point($sub, 'before-attach') if $opt{hold_successor};
	clear_stop_point($sub, 'after-copy-commit');
	wait_ready($sub, tables => ['t1']);
	return;
}

sub let_catch_up
{
	sql($pub, 'DELETE FROM t2 WHERE id = -2');
	sql($sub, "ALTER TABLE t2 DROP CONSTRAINT refuse; SELECT syncpool.retry('sub')");
	return;
}

with_and_without 'slot-needed', sub {
	my ($guarded) = @_;
	my $since = log_position($pub);

	fail_in_catchup(hold_successor => 1);
	wait_stop_point($sub, 'before-attach');
	is(sql($pub, "SELECT count(*) FROM $pool_slots"),
		$guarded, $guarded ? 'a slot outlives its worker' : 'unguarded: the slot is dropped');

	let_catch_up();
	clear_stop_point($sub, 'before-attach');
	finish_ok($pub, $sub, 'a table that fell behind its batch', @tables);
	cmp_ok(
		copies_since($pub, 't2', $since),
		$guarded ? '==' : '>',
		1, '... is copied again only unguarded');
};

{
	my @late = create_tables($pub, $sub, prefix => 'late', count => 2);
	my $since = log_position($pub);

	reload_settings($sub, 'syncpool.idle_timeout' => '1min');
	fail_in_catchup();
	reload_settings($sub, wal_retrieve_retry_interval => '1min');

	my $writers = start_writers($pub, [ 't1', @late ], clients => 2, long_ms => 0);
	sql($pub, 'ALTER PUBLICATION pub ADD TABLE late1, late2');
	sql($sub, 'ALTER SUBSCRIPTION sub REFRESH PUBLICATION');
	wait_ready($sub, tables => \@late);
	stop_writers($writers);
	is(table_states($sub), 'rfrr', 'a slot that a failing table holds back serves new tables');
	is(sql($pub, "SELECT count(*) FROM $pool_slots"), 1, '... and is the only one');

	set_stop_point($sub, 'after-slot-advance');
	wait_stop_point($sub, 'after-slot-advance');
	is( sql($pub, "SELECT confirmed_flush_lsn FROM $pool_slots"),
		sql($sub, "SELECT position FROM syncpool.table_catalog WHERE relid = 't2'::regclass"),
		'the slot is advanced to the failing table, and no further');
	clear_stop_point($sub, 'after-slot-advance');

	reload_settings($sub, wal_retrieve_retry_interval => '100ms');
	let_catch_up();
	finish_ok($pub, $sub, '... and the failing table in the end', @tables);
	is(copies_since($pub, 't2', $since), 1, '... which is copied once');
	sql($pub, 'ALTER PUBLICATION pub DROP TABLE late1, late2');
}

{
	my $worker = subscribe_until($pub, $sub, 'after-copy-commit', \&change);
	my $writer = open_session($pub);

	sql($pub, 'ALTER PUBLICATION pub ADD TABLE late1');
	$writer->query_safe('BEGIN; INSERT INTO late1 (id) VALUES (-1); INSERT INTO t1 VALUES (-1)');
	set_stop_point($sub, 'before-attach');
	terminate_process($sub, $worker);
	sql($sub, 'ALTER SUBSCRIPTION sub REFRESH PUBLICATION');
	clear_stop_point($sub, $_) for 'after-copy-commit', 'before-attach';

	wait_ready($sub, tables => \@tables);
	wait_sql($sub,
		"SELECT waiting_for ~ 'has written to table \"public.late1\"' FROM syncpool.progress");
	is(table_states($sub), 'rrd',
		'an adopted slot finishes copied tables at once, while a new one waits for its writer');
	$writer->query_safe('COMMIT');
	$writer->quit;
	finish_ok($pub, $sub, 'adopted slot', @tables);
}

# The publisher is put back to before a row that the copy has, slots and all,
# and then gets further in its WAL than it was.
with_and_without 'fingerprint', sub {
	my ($guarded) = @_;
	my $backup = $pub->backup_dir . "/cold$guarded";
	my $since = log_position($sub);

	subscribe_until($pub, $sub, 'before-snapshot');
	$pub->stop;
	PostgreSQL::Test::RecursiveCopy::copypath($pub->data_dir, $backup);
	$pub->start;
	sql($pub, 'INSERT INTO t2 (id) VALUES (-3)');

	set_stop_point($sub, 'after-copy-commit');
	clear_stop_point($sub, 'before-snapshot');
	wait_stop_point($sub, 'after-copy-commit');

	$pub->stop('immediate');
	rmtree($pub->data_dir);
	rename $backup, $pub->data_dir or die "could not restore the publisher: $!";
	chmod 0700, $pub->data_dir;
	$pub->set_standby_mode;
	$pub->start;
	$pub->promote;
	skip_segments(2);
	clear_stop_point($sub, 'after-copy-commit');

	return finish_wrong_ok('unguarded: a row of the abandoned timeline stays') unless $guarded;
	finish_ok($pub, $sub, 'publisher restored to a new timeline', @tables);
	is(log_count($sub, $copied_again, $since), 1, '... and the table was copied again');
};

sql($pub, 'ALTER PUBLICATION pub DROP TABLE late1');

# A publisher saves its slots only now and then, so after a restart it can send again what
# was confirmed.  The apply worker that makes the tables ready has never seen that.
sub slot_goes_back
{
	my ($restart) = @_;
	my $slot = "pg_replication_slots WHERE slot_name = 'sub'";

	subscribe_until($pub, $sub, 'before-cutover');
	sql($pub, "SELECT pg_copy_logical_replication_slot('sub', 'saved')");
	sql($pub, 'INSERT INTO t2 (id) VALUES (1001)');
	my $lsn = sql($pub, 'SELECT pg_current_wal_lsn()');
	wait_sql($pub, "SELECT confirmed_flush_lsn >= '$lsn' FROM $slot");

	my $walsender = sql($pub, "SELECT active_pid FROM $slot");
	freeze_process($pub, $walsender);
	sql($pub, "SELECT pg_logical_emit_message(true, '', '')");
	clear_stop_point($sub, 'before-cutover');
	wait_until('the cutover', sub { table_states($sub) eq 'ss' });
	$restart->();
	thaw_process($walsender);
	wait_ready($sub);

	sql($sub, 'ALTER SUBSCRIPTION sub DISABLE');
	wait_sql($sub, 'SELECT count(pid) FROM pg_stat_subscription', '0');
	wait_sql($pub, "SELECT NOT active FROM $slot");
	sql($pub, <<~'SQL');
		SELECT pg_drop_replication_slot('sub');
		SELECT pg_copy_logical_replication_slot('saved', 'sub');
		SELECT pg_drop_replication_slot('saved');
		SQL
	sql($sub, 'ALTER SUBSCRIPTION sub ENABLE');
	return;
}

with_and_without 'ready-position', sub {
	my ($guarded) = @_;

	slot_goes_back(
		sub { terminate_process($sub, sql($sub, 'SELECT pid FROM pg_stat_subscription')) });
	return finish_wrong_ok('unguarded: the row is applied again') unless $guarded;
	finish_ok($pub, $sub, "the subscription's slot goes back after the sync", @tables);
};

slot_goes_back(sub { sql($sub, "SELECT syncpool.set_enabled('sub', false)") });
finish_ok($pub, $sub, "the subscription's slot goes back after a handover to core", @tables);

# The subscription is pointed at another cluster, where slots of the same names
# lie before the tables' position and the WAL goes on beyond it.
with_and_without 'fingerprint', sub {
	my ($guarded) = @_;
	my $other = new_publisher(name => "other$guarded", initdb => ['--wal-segsize=1']);

	subscribe_until($pub, $sub, 'after-copy-commit', \&change);
	create_tables($other, undef, count => 2, keyless => 1, rows => 50);
	sql($other, 'CREATE PUBLICATION pub FOR TABLE t1, t2');
	sql($other, "SELECT pg_create_logical_replication_slot('$_', 'pgoutput')")
	  for split /\n/, sql($pub, 'SELECT slot_name FROM pg_replication_slots');
	my $lsn = sql($pub, 'SELECT pg_current_wal_insert_lsn()');
	wait_sql($other, "SELECT pg_switch_wal() > '$lsn' FROM pg_logical_emit_message(true, '', '')");

	run_and_release($sub,
		"ALTER SUBSCRIPTION sub CONNECTION '@{[ $other->connstr ]} dbname=postgres'",
		'after-copy-commit');
	wait_ready($sub);
	is( sql($sub, 'SELECT count(*) = 50 FROM t2'),
		$guarded ? 't' : 'f',
		$guarded
		? 'the copy from another cluster is not caught up, but replaced'
		: 'unguarded: the rows of the first cluster stay');
	unsubscribe($sub);
	$other->stop;
	wait_sql($pub, 'SELECT bool_or(active) FROM pg_replication_slots', 'f');
	sql($pub, 'SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots');
};

done_testing();
