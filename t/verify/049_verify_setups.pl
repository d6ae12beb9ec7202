# syncpool.verify() with other kinds of publisher and subscription.
# Needs servers: 14

use strict;
use warnings FATAL => 'all';

use FindBin;
use lib "$FindBin::RealBin/../lib";
use SyncpoolTest;
use Test::More;

my $prepared = 'max_prepared_transactions = 4';
my $pub = new_publisher(conf => "$prepared\nlogical_decoding_work_mem = 64kB");
my $sub = new_subscriber(
	conf => "$prepared\nmax_logical_replication_workers = 6\nmax_worker_processes = 12");
my $version = major_version($sub);

sub verify
{
	my ($name, $table, $before) = @_;
	return sql($sub, ($before // '') . <<~"SQL");
		SELECT concat_ws(': ', result, detail) FROM syncpool.verify('$name', '$table')
		SQL
}

sub decides_ok
{
	my ($name, $table, $test_name) = @_;
	local $Test::Builder::Level = $Test::Builder::Level + 1;

	is(join(' ', map { verify($name, $table) } 1 .. 3), 'equal equal equal', "$test_name: equal");
	is( verify($name, $table, "BEGIN; INSERT INTO $table VALUES (-1);"),
		'different: rows that differ include (id)=(-1)',
		"$test_name: different");
	return;
}

create_tables($pub, $sub, rows => 2000);
sql($pub, 'CREATE PUBLICATION pub FOR TABLE t1');
subscribe($pub, $sub, with => 'two_phase, streaming = ' . ($version >= 16 ? 'parallel' : 'on'));
wait_ready($sub);
wait_sql($sub, "SELECT subtwophasestate = 'e' FROM pg_subscription");

# Streamed, with subtransactions, and prepared.
sql($pub, <<~'SQL');
	BEGIN;
	UPDATE t1 SET n = 1;
	SAVEPOINT a; DELETE FROM t1 WHERE id > 100; ROLLBACK TO a;
	SAVEPOINT b; DELETE FROM t1 WHERE id > 1000; RELEASE b;
	PREPARE TRANSACTION 'one';
	SQL
is(verify('sub', 't1'), 'equal', 'a prepared transaction counts on neither side');

SKIP:
{
	skip 'needs stop points', 1 unless has_stop_points($sub);

	my $session = open_session($sub);
	set_stop_point($sub, 'verify-snapshot');
	send_sql($session, "SELECT result FROM syncpool.verify('sub')");
	wait_stop_point($sub, 'verify-snapshot');
	sql($pub, "COMMIT PREPARED 'one'");
	wait_sql($sub, 'SELECT count(*) FROM t1', '1000');
	clear_stop_point($sub, 'verify-snapshot');
	is($session->query_safe(''), 'equal', 'nor if it commits just after the snapshot');
	$session->quit;
}
sql($pub, "SELECT format('COMMIT PREPARED %L', gid) FROM pg_prepared_xacts \\gexec");
decides_ok('sub', 't1', 'two_phase');

SKIP:
{
	skip 'PostgreSQL 14 is not available', 2 unless server_root(14);

	my $old = new_publisher(name => 'old', version => 14);
	my @tables = create_tables($old, $sub, prefix => 'old');
	sql($old, <<~'SQL');
		CREATE PUBLICATION pub FOR ALL TABLES;
		CREATE PUBLICATION inserts FOR TABLE old1 WITH (publish = 'insert');
		SQL
	subscribe($old, $sub, name => 'old', publication => 'pub, inserts');
	wait_ready($sub, name => 'old');

	my $writers = start_writers($old, \@tables);
	decides_ok('old', 'old1', 'a publisher of version 14');
	stop_writers($writers);
}

SKIP:
{
	skip 'needs PostgreSQL 16', 3 if $version < 16;

	my @tables = create_tables($pub, $sub, prefix => 'relayed', rows => 0);
	sql($pub, 'CREATE PUBLICATION relayed FOR TABLE relayed1');
	$pub->backup('copy');
	my $standby = PostgreSQL::Test::Cluster->new('standby');
	$standby->init_from_backup($pub, 'copy', has_streaming => 1);
	$standby->append_conf('postgresql.conf', 'hot_standby_feedback = on');
	$standby->start;

	# A standby can make a slot only once the primary has logged a snapshot.
	my $session = open_session($standby);
	send_sql($session, "SELECT pg_create_logical_replication_slot('relay', 'pgoutput')");
	wait_until(
		'the slot on the standby',
		sub {
			sql($pub, 'SELECT pg_log_standby_snapshot()');
			sql($standby, 'SELECT confirmed_flush_lsn FROM pg_replication_slots WHERE NOT active');
		});
	$session->quit;
	subscribe(
		$standby, $sub,
		name => 'relay',
		publication => 'relayed',
		with => 'create_slot = false, copy_data = false');

	my $writers = start_writers($pub, \@tables);
	decides_ok('relay', 'relayed1', 'a standby as the publisher');
	stop_writers($writers);

	# The publisher keeps to itself what it receives from a third server.
	create_tables($pub, $sub, prefix => 'mixed', rows => 0);
	sql($pub, 'CREATE DATABASE third; CREATE PUBLICATION mixed FOR TABLE mixed1');
	create_tables($pub, undef, prefix => 'mixed', rows => 0, db => 'third');
	subscribe(
		$pub, $sub,
		name => 'mixed',
		publication => 'mixed',
		with => 'origin = none, copy_data = false');
	sql($pub, 'CREATE PUBLICATION pub FOR ALL TABLES', db => 'third');
	sql($pub, "SELECT pg_create_logical_replication_slot('third', 'pgoutput')", db => 'third');
	subscribe(
		$pub, $pub,
		name => 'third',
		pub_db => 'third',
		with => 'create_slot = false, copy_data = false');
	sql($pub, 'INSERT INTO mixed1 VALUES (1)', db => 'third');
	wait_sql($pub, 'SELECT count(*) FROM mixed1', '1');
	like(verify('mixed', 'mixed1'), qr/^undecided: .*origin = none/, 'rows of another origin');
}

done_testing();
