# DROP SUBSCRIPTION, DROP TABLE and DROP DATABASE in the middle of a sync.

use strict;
use warnings FATAL => 'all';

use FindBin;
use lib "$FindBin::RealBin/../lib";
use SyncpoolTest;
use Test::More;

my $sub = new_subscriber(conf => <<~'CONF');
	syncpool.on_unsafe_copy = warning
	syncpool.split_threshold = 256kB
	syncpool.defer_indexes_threshold = 256kB
	CONF
plan skip_all => 'needs stop points' unless has_stop_points($sub);
my $pub = new_publisher();

create_tables($pub, $sub, prefix => 'big', rows => 5000);
create_tables($pub, $sub, count => 2);

my $pool_slots =
  "SELECT slot_name FROM pg_replication_slots WHERE slot_name ~ '^syncpool' ORDER BY 1";

# What the subscriber has must be gone by the time that the command returns.
sub forgotten_ok
{
	my ($name) = @_;

	is(sql($sub, <<~'SQL'), '', "$name: nothing is left on the subscriber");
		SELECT roname FROM pg_replication_origin;
		SELECT * FROM pg_subscription_rel;
		SELECT * FROM syncpool.slot_catalog;
		SELECT * FROM syncpool.table_catalog;
		SELECT * FROM syncpool.stage_catalog;
		SELECT * FROM syncpool.unpooled_catalog;
		SELECT indexrelid::regclass FROM pg_index WHERE NOT (indisvalid AND indisready);
		SELECT count(*) FROM big1 HAVING count(*) NOT IN (0, 5000);
		TRUNCATE big1, t1, t2;
		SQL
	return;
}

sub dropped_ok
{
	my ($name) = @_;

	is(sql($pub, 'SELECT slot_name FROM pg_replication_slots'), '', "$name: no slot is left");
	forgotten_ok($name);
	sql_becomes($pub, <<~'SQL', '', "$name: no backend is left on the publisher");
		SELECT query FROM pg_stat_activity WHERE application_name ~ '^(syncpool|sub$)'
		SQL
	return;
}

sub named_slots
{
	my ($messages) = @_;
	return join("\n", sort $messages =~ /pg_drop_replication_slot\('(syncpool_\w+)'\)/g);
}

my $dropped = qr/\ANOTICE:  dropped replication slot "sub" on publisher\z/;

sub drop_subscription
{
	return sql_error($sub, 'DROP SUBSCRIPTION sub') =~ s/^psql:\S+ //gmr;
}

for my $point (
	qw(before-attach during-survey after-record after-slot-create after-snapshot during-copy
	after-part-commit before-index-build before-cutover after-cutover-commit after-slot-drop))
{
	hold_at($pub, $sub, $point);
	like(drop_subscription(), $dropped, "at $point: DROP SUBSCRIPTION says what core says");
	clear_stop_point($sub, $point);
	dropped_ok("at $point");
}

# Here the worker has the subscription's lock, as core's has when it changes a state.
for my $point (qw(before-record before-cutover-commit))
{
	my $session = open_session($sub);

	hold_at($pub, $sub, $point);
	send_sql($session, 'SET client_min_messages = warning; DROP SUBSCRIPTION sub');
	wait_sql($sub, "SELECT count(*) > 0 FROM pg_locks WHERE NOT granted AND locktype = 'object'");
	clear_stop_point($sub, $point);
	$session->query_safe('SELECT');
	$session->quit;
	dropped_ok("queued at $point");
}

# A copy that is stuck on the publisher.
{
	sql($pub, <<~'SQL');
		CREATE ROLE limited REPLICATION LOGIN IN ROLE pg_read_all_data;
		CREATE POLICY gate ON t1 USING (pg_advisory_xact_lock_shared(1) IS NOT NULL);
		ALTER TABLE t1 ENABLE ROW LEVEL SECURITY;
		SQL
	my $gate = open_session($pub);
	$gate->query_safe('SELECT pg_advisory_lock(1)');

	for my $command ('ALTER SUBSCRIPTION sub DISABLE', undef)
	{
		my $waiting = "SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'advisory'";

		$command
		  ? subscribe($pub, $sub, conninfo => 'user=limited')
		  : sql($sub, 'ALTER SUBSCRIPTION sub ENABLE');
		wait_sql($pub, $waiting, '1');
		sql($sub, $command // 'DROP SUBSCRIPTION sub');
		sql_becomes($pub, $waiting, '0', ($command // 'DROP SUBSCRIPTION') . ' ends a stuck copy');
	}
	dropped_ok('stuck copy');
	$gate->quit;
}

# Refusals change nothing.
{
	my $pid = hold_at($pub, $sub, 'before-cutover', 't1');
	wait_ready($sub, tables => ['big1']);
	sql($sub, 'CREATE ROLE stranger');

	like(
		sql_error($sub, 'BEGIN; DROP SUBSCRIPTION sub'),
		qr/cannot run inside a transaction block/,
		'DROP SUBSCRIPTION is refused in a transaction block');
	like(
		sql_error($sub, 'SET ROLE stranger; DROP SUBSCRIPTION sub'),
		qr/must be owner of subscription sub/,
		'and to a stranger');
	like(
		sql_error($sub, 'DROP SUBSCRIPTION IF EXISTS other'),
		qr/NOTICE:  subscription "other" does not exist, skipping/,
		'IF EXISTS skips');
	like(
		sql_error($sub, 'DROP TABLE t1'),
		qr/could not drop relation mapping for subscription "sub"/,
		'a table that is being synced cannot be dropped');
	is(sql($sub, "SELECT pid FROM syncpool.tables WHERE relid = 't1'::regclass"),
		$pid, 'the worker goes on');

	sql($sub, 'BEGIN; DROP TABLE big1; ROLLBACK');
	clear_stop_point($sub, 'before-cutover');
	sync_ok($pub, $sub, 'after refusals');

	my $oid = sql($sub, "SELECT 'big1'::regclass::oid");
	is( sql($sub, "DROP TABLE big1; SELECT count(*) FROM syncpool.table_catalog WHERE relid = $oid"
		),
		'0',
		'a ready table can be dropped, and its record goes with it');
	create_tables(undef, $sub, prefix => 'big');
	unsubscribe($sub);
}

# Without a slot name the command may be rolled back, and leaves the main slot.
{
	hold_at($pub, $sub, 'before-cutover');
	sql($sub, <<~'SQL');
		ALTER SUBSCRIPTION sub DISABLE;
		ALTER SUBSCRIPTION sub SET (slot_name = NONE);
		BEGIN; DROP SUBSCRIPTION sub; ROLLBACK;
		SQL
	isnt(sql($pub, $pool_slots), '', 'a DROP that is rolled back drops no slot');
	sql($pub, 'UPDATE t1 SET n = n + 1; UPDATE big1 SET n = n + 1 WHERE id = 1');
	clear_stop_point($sub, 'before-cutover');
	sql($sub, "ALTER SUBSCRIPTION sub SET (slot_name = 'sub'); ALTER SUBSCRIPTION sub ENABLE");
	sync_ok($pub, $sub, 'DROP rolled back');
	unsubscribe($sub);

	hold_at($pub, $sub, 'before-cutover');
	sql($sub, 'ALTER SUBSCRIPTION sub DISABLE; ALTER SUBSCRIPTION sub SET (slot_name = NONE)');
	is(drop_subscription(), '', 'slot_name = NONE: DROP SUBSCRIPTION succeeds');
	clear_stop_point($sub, 'before-cutover');
	wait_sql($pub, "SELECT active FROM pg_replication_slots WHERE slot_name = 'sub'", 'f');
	sql($pub, "SELECT pg_drop_replication_slot('sub')");
	dropped_ok('slot_name = NONE');
}

# The publisher is down.
{
	hold_at($pub, $sub, 'before-cutover');
	wait_stop_point($sub, 'before-cutover');
	my $slots = sql($pub, $pool_slots);
	$pub->stop('immediate');

	my $messages = drop_subscription();
	like(
		$messages,
		qr/ERROR:  could not connect to publisher when attempting to drop replication slot "sub"/,
		'publisher down: DROP SUBSCRIPTION fails as in core');
	is(named_slots($messages), $slots, 'publisher down: it names our slots too');
	is(sql($sub, 'SELECT slot_name FROM syncpool.slots ORDER BY 1'),
		$slots, 'publisher down: they stay on record');

	sql($sub, 'ALTER SUBSCRIPTION sub DISABLE; ALTER SUBSCRIPTION sub SET (slot_name = NONE)');
	$messages = drop_subscription();
	unlike($messages, qr/ERROR/, 'publisher down: it succeeds with slot_name = NONE');
	is(named_slots($messages), $slots, 'publisher down: it names the slots to drop');
	forgotten_ok('publisher down');

	clear_stop_point($sub, 'before-cutover');
	$pub->start;
	sql($pub, 'SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots');
}

# No worker of ours stays in a database that is to go.
{
	sql($sub, 'CREATE DATABASE doomed');
	sql($sub, 'CREATE EXTENSION pg_syncpool', db => 'doomed');
	create_tables(undef, $sub, db => 'doomed');
	sql($pub, 'CREATE PUBLICATION one FOR TABLE t1');
	hold_at(
		$pub, $sub, 'during-copy', undef,
		db => 'doomed',
		pub_db => 'postgres',
		publication => 'one');

	like(
		sql_error($sub, 'DROP DATABASE doomed WITH (FORCE)'),
		qr/is being used by logical replication subscription/,
		'DROP DATABASE is refused as in core');

	# Renaming waits a few seconds for other processes to leave the database.
	$pub->stop('immediate');
	my $since = log_position($sub);
	sql($sub, 'ALTER SUBSCRIPTION sub DISABLE', db => 'doomed');
	wait_log($sub, qr/could not connect to the publisher/, $since);
	is(sql_error($sub, 'BEGIN; ALTER DATABASE doomed RENAME TO other; ROLLBACK'),
		'', 'a disabled subscription keeps no worker, even with a slot that it cannot drop');
	$pub->start;

	sql($sub, 'DROP SUBSCRIPTION sub', db => 'doomed');
	is(sql_error($sub, 'DROP DATABASE doomed'),
		'', 'DROP DATABASE succeeds without the subscription');
	clear_stop_point($sub, 'during-copy');
	dropped_ok('DROP DATABASE');
}

done_testing();
