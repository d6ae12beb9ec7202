# ALTER SUBSCRIPTION in the middle of a sync.

use strict;
use warnings FATAL => 'all';

use FindBin;
use lib "$FindBin::RealBin/../lib";
use PostgreSQL::Test::Utils;
use SyncpoolTest;
use Test::More;

my $sub = new_subscriber(conf => <<~'CONF');
	syncpool.split_threshold = 256kB
	syncpool.defer_indexes_threshold = 256kB
	max_sync_workers_per_subscription = 1
	CONF
plan skip_all => 'needs stop points' unless has_stop_points($sub);
my $pub = new_publisher();

# big1 is a batch of its own, and the first.  t1 and t2 share the next.
my @tables = (
	create_tables($pub, $sub, prefix => 'big', rows => 5000),
	create_tables($pub, $sub, count => 2, keyless => 1));
create_tables($pub, $sub, prefix => 'late');
sql($pub, <<~'SQL');
	CREATE ROLE reader SUPERUSER LOGIN;
	CREATE PUBLICATION pub FOR TABLE big1, t1, t2;
	CREATE PUBLICATION only_big FOR TABLE big1;
	CREATE PUBLICATION only_t1 FOR TABLE t1;
	CREATE PUBLICATION only_t2 FOR TABLE t2;
	CREATE PUBLICATION only_late FOR TABLE late1;
	CREATE TABLE absent (id int);
	CREATE PUBLICATION only_absent FOR TABLE absent;
	SQL
sql($sub, 'CREATE ROLE heir SUPERUSER LOGIN');

# The worker stays where it is, so a command that waited for it would time out.
sub alter
{
	my ($action) = @_;
	my $timeout = $PostgreSQL::Test::Utils::timeout_default;
	my (undef, undef, $messages) =
	  $sub->psql('postgres', "ALTER SUBSCRIPTION sub $action", timeout => $timeout);
	return $messages;
}

# A table that is left unsynced is whole or empty, and its indexes are usable.
sub tidy_ok
{
	my ($name) = @_;

	sql_becomes($sub, <<~'SQL', 't', "$name: no part of a load is left");
		SELECT (SELECT count(*) IN (0, 5000) FROM big1)
			AND (SELECT bool_and(indisvalid AND indisready) FROM pg_index)
		SQL
	return;
}

sub disable_at
{
	my ($point) = @_;
	my $name = "DISABLE at $point";

	hold_at($pub, $sub, $point, 'big1');
	is(alter('DISABLE'), '', "$name: succeeds");
	wait_sql($sub, 'SELECT count(*) FROM syncpool.workers', '0');
	clear_stop_point($sub, $point);
	tidy_ok($name);

	my $copied = $point eq 'after-slot-create' ? 0 : 1;
	sql_becomes($pub, <<~'SQL', $copied, "$name: only a staged or copied table keeps a slot");
		SELECT count(*) FROM pg_replication_slots WHERE slot_name ~ '^syncpool'
		SQL

	update_rows($pub, @tables);
	alter('ENABLE');
	sync_ok($pub, $sub, $name);
	unsubscribe($sub);
	return;
}

sub remove_at
{
	my ($point, $table, $action) = @_;
	my $name = "$action at $point";

	hold_at($pub, $sub, $point, $table, publication => 'only_big, only_t1, only_t2');
	is(alter($action), '', "$name: succeeds");
	is(sql($sub, <<~"SQL"), '0', "$name: the table is forgotten at once");
		SELECT count(*) FROM (SELECT relid FROM syncpool.table_catalog
			UNION ALL SELECT relid FROM syncpool.stage_catalog) r
		WHERE relid = '$table'::regclass
		SQL
	tidy_ok($name);
	sql($sub, "TRUNCATE $table");
	clear_stop_point($sub, $point);

	update_rows($pub, @tables);
	sync_ok($pub, $sub, $name);
	is(sql($sub, "SELECT count(*) FROM $table"), '0', "$name: the table gets no more rows");
	unsubscribe($sub);
	return;
}

disable_at($_) for qw(after-slot-create before-index-build before-cutover);
remove_at('during-copy', 't2', 'DROP PUBLICATION only_t2');
remove_at('before-cutover', 't1', 'SET PUBLICATION only_big, only_t2');

# Each change is in force for the next batch, and the one under way is not lost.
my $connection = $pub->connstr('postgres') =~ s/'/''/gr;
for my $case (
	[   'OWNER TO heir',
		'during-copy', $sub,
		"SELECT usename = 'heir' FROM pg_stat_activity WHERE backend_type = 'syncpool worker'" ],
	[   "CONNECTION '$connection user=reader'",
		'before-cutover',
		$pub,
		"SELECT bool_and(usename = 'reader') FROM pg_stat_activity "
		  . "WHERE application_name ~ '^syncpool'" ],
	[   'SET (binary = true, synchronous_commit = on)',
		'after-snapshot',
		$sub,
		"SELECT attempts >= 1 AND srsubstate IN ('f', 's', 'r') FROM syncpool.tables "
		  . "JOIN pg_subscription_rel ON srrelid = relid WHERE relid = 'big1'::regclass" ],
	[   'RENAME TO renamed', 'after-copy-commit',
		$sub, "SELECT subname = 'renamed' FROM syncpool.workers" ])
{
	my ($action, $point, $node, $check) = @$case;
	my $name = ($action =~ s/ .*//r) . " at $point";

	hold_at($pub, $sub, $point, 'big1');
	is(alter($action), '', "$name: succeeds");
	update_rows($pub, @tables);
	set_stop_point($sub, 'before-snapshot', 'wait', 't1');
	clear_stop_point($sub, $point);
	wait_stop_point($sub, 'before-snapshot');
	sql_becomes($node, $check, 't', "$name: takes effect");

	sql($sub, 'ALTER SUBSCRIPTION renamed RENAME TO sub') if $action =~ /^RENAME/;
	clear_stop_point($sub, 'before-snapshot');
	sync_ok($pub, $sub, $name);
	unsubscribe($sub);
}

# Commands that fail, are rolled back or only add tables cost no copy.
{
	my $pid = hold_at($pub, $sub, 'during-copy', 'big1');

	like(
		alter('SET PUBLICATION only_absent'),
		qr/relation "public.absent" does not exist/,
		'a refresh fails as in core');
	like(
		sql_error($sub, 'BEGIN; ALTER SUBSCRIPTION sub REFRESH PUBLICATION'),
		qr/cannot run inside a transaction block/,
		'and is refused in a transaction block');
	sql($sub, <<~'SQL');
		BEGIN; ALTER SUBSCRIPTION sub DISABLE; ROLLBACK;
		BEGIN; SAVEPOINT s; ALTER SUBSCRIPTION sub DISABLE; ROLLBACK TO s; COMMIT;
		SQL
	is(alter('REFRESH PUBLICATION'), '', 'REFRESH succeeds');
	is(alter('ADD PUBLICATION only_late'), '', 'ADD PUBLICATION succeeds');
	is(sql($sub, 'SELECT pid FROM syncpool.workers'), $pid, 'the worker is still the same');

	update_rows($pub, @tables);
	clear_stop_point($sub, 'during-copy');
	sync_ok($pub, $sub, 'ADD PUBLICATION');
	is( sql($sub, "SELECT relid, rows_copied FROM syncpool.tables WHERE relid = 'late1'::regclass"),
		'late1|100',
		'the pool copied the added table');
	unsubscribe($sub);
}

# A table that leaves and comes back is synced anew.
{
	hold_at($pub, $sub, 'before-cutover', 't1');
	sql($pub, 'ALTER PUBLICATION pub DROP TABLE t2');
	is(alter('REFRESH PUBLICATION'), '', 'REFRESH removes a copied table');
	update_rows($pub, @tables);
	sql($sub, 'TRUNCATE t2');
	sql($pub, 'ALTER PUBLICATION pub ADD TABLE t2');
	is(alter('REFRESH PUBLICATION'), '', 'REFRESH adds it again');
	clear_stop_point($sub, 'before-cutover');
	sync_ok($pub, $sub, 'removed and added');
	unsubscribe($sub);
}

# Core can prepare a transaction with any of these commands in it.
{
	$sub->append_conf('postgresql.conf',
		"max_prepared_transactions = 1\nmax_sync_workers_per_subscription = 2");
	$sub->restart;

	hold_at($pub, $sub, 'after-snapshot', 'big1');
	is(sql_error($sub, <<~'SQL'), '', 'DISABLE can be prepared');
		BEGIN; ALTER SUBSCRIPTION sub DISABLE; PREPARE TRANSACTION 'p';
		COMMIT PREPARED 'p';
		SQL
	clear_stop_point($sub, 'after-snapshot');
	wait_sql($sub, 'SELECT count(*) FROM syncpool.workers', '0');
	alter('ENABLE');
	sync_ok($pub, $sub, 'prepared DISABLE');
	unsubscribe($sub);
}

# The publications change while the apply worker is held up in a transaction.
# Counts that transaction's row, and one written when the new table could cut over.
sub row_follows_cutover
{
	my ($id) = @_;
	my $holder = open_session($sub);
	my $late = "FROM pg_subscription_rel WHERE srrelid = 'late1'::regclass";

	sql($_, "CREATE TABLE busy$id ()") for $pub, $sub;
	sql($pub, "CREATE PUBLICATION busy$id FOR TABLE busy$id");
	subscribe($pub, $sub, publication => "busy$id", with => 'synchronous_commit = local');
	wait_ready($sub);
	$holder->query_safe("BEGIN; LOCK TABLE busy$id IN SHARE MODE");
	sql($pub, "INSERT INTO busy$id DEFAULT VALUES");
	wait_sql($sub,
		"SELECT count(*) FROM pg_locks WHERE NOT granted AND relation = 'busy$id'::regclass", '1');

	sql($pub, "CREATE PUBLICATION both$id FOR TABLE busy$id, late1");
	alter("SET PUBLICATION both$id");
	wait_sql($sub,
		"SELECT waiting_for ~ 'to restart with' OR (SELECT srsubstate = 's' $late) FROM syncpool.progress"
	);
	my $lsn = sql($pub, "INSERT INTO late1 (id) VALUES (-$id); SELECT pg_current_wal_flush_lsn()");
	wait_sql($pub, <<~"SQL");
		SELECT sent_lsn >= '$lsn' AND wait_event ~* 'WaitForWal' FROM pg_stat_replication
		JOIN pg_stat_activity a USING (pid) WHERE a.application_name = 'sub'
		SQL
	$holder->quit;
	wait_ready($sub);
	wait_caught_up($pub);

	my $found =
	  sql($sub, "SELECT (SELECT count(*) FROM busy$id), count(*) FROM late1 WHERE id = -$id");
	unsubscribe($sub);
	return $found;
}

is(row_follows_cutover(101), '1|1', 'SET PUBLICATION with a busy apply worker');
set_stop_point($sub, 'new-publications', 'off');
is(row_follows_cutover(102), '1|0', '... loses a row unless the cutover waits');
clear_stop_point($sub, 'new-publications');

# Older minor releases let a command in after the apply worker has read the subscription.
# Later ones have a lock against that, which an UPDATE does not take.
sub first_stream_is_for
{
	my $since = log_position($pub);
	my $stream = qr/START_REPLICATION SLOT "sub" .*publication_names '"(\w+)"'/;

	hold_at(
		$pub, $sub, 'before-announce', undef,
		publication => 'only_t1',
		with => 'copy_data = false');
	sql($sub, "UPDATE pg_subscription SET subpublications = '{pub}'");
	clear_stop_point($sub, 'before-announce');
	wait_log($pub, $stream, $since);
	unsubscribe($sub);
	return (slurp_file($pub->logfile, $since) =~ $stream)[0];
}

is(first_stream_is_for(), 'pub', 'an apply worker that is outdated at its start opens no stream');
set_stop_point($sub, 'options-at-start', 'off');
is(first_stream_is_for(), 'only_t1', '... but would unguarded');
clear_stop_point($sub, 'options-at-start');

# With a second worker big1 is split.
disable_at('after-part-commit');
remove_at('after-part-commit', 'big1', 'DROP PUBLICATION only_big');

# The second worker has been launched, but has not yet joined the pool.
{
	hold_at($pub, $sub, 'during-survey');
	set_stop_point($sub, 'before-attach');
	clear_stop_point($sub, 'during-survey');
	wait_stop_point($sub, 'before-attach');
	is(alter('DISABLE'), '', 'DISABLE succeeds while a worker is starting');
	clear_stop_point($sub, 'before-attach');
	alter('ENABLE');
	sync_ok($pub, $sub, 'worker starting');
	unsubscribe($sub);
}

# Slots have outlived their workers, for copied tables that are then removed.
{
	set_stop_point($sub, 'before-cutover', 'error-always');
	subscribe($pub, $sub);
	wait_sql($sub, "SELECT bool_and(srsubstate = 'f') FROM pg_subscription_rel");
	sql($sub, 'SELECT pg_terminate_backend(pid, 60000) FROM syncpool.workers');
	wait_sql($sub, 'SELECT count(*) > 0 FROM syncpool.workers');
	alter('SET PUBLICATION only_late WITH (copy_data = false)');
	no_leftovers_ok($pub, $sub, 'failing tables removed');
}

done_testing();
