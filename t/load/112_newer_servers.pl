# Generated columns from a newer publisher, and decoding on the subscriber's standby
#
# Needs servers: 18

use strict;
use warnings FATAL => 'all';

use FindBin;
use lib "$FindBin::RealBin/../lib";
use SyncpoolTest;
use Test::More;

plan skip_all => 'needs PostgreSQL 18' unless server_root(18);
my $pub = new_publisher(version => 18);

{
	my $sub = new_subscriber();

	sql($pub, <<~'SQL');
		CREATE TABLE by_option (id int PRIMARY KEY, g int GENERATED ALWAYS AS (id * 2) STORED);
		CREATE TABLE by_list (LIKE by_option INCLUDING ALL);
		INSERT INTO by_option VALUES (1); INSERT INTO by_list VALUES (1);
		CREATE PUBLICATION p1 FOR TABLE by_option WITH (publish_generated_columns = stored);
		CREATE PUBLICATION p2 FOR TABLE by_list (id, g)
		SQL
	sql($sub, "CREATE TABLE $_ (id int PRIMARY KEY, g int)") for qw(by_option by_list);
	subscribe($pub, $sub, publication => 'p1, p2');
	sync_ok($pub, $sub, 'published generated columns');
	is(sql($sub, "SELECT DISTINCT result FROM syncpool.verify('sub')"), 'equal',
		'... are compared');
	sql($sub, 'DROP SUBSCRIPTION sub');
}

my $sub = new_subscriber(name => 'primary', version => 18, conf => <<~'CONF');
	syncpool.auto_analyze = off
	syncpool.defer_indexes_threshold = 64kB
	wal_receiver_status_interval = 1s
	CONF
create_tables($pub, $sub, rows => 2000);
sql($pub, 'CREATE PUBLICATION pub FOR TABLE t1');
sql($sub, "SELECT pg_create_physical_replication_slot('standby', true)");
$sub->backup('base');

my $standby = PostgreSQL::Test::Cluster->new('standby', install_path => server_root(18));
$standby->init_from_backup($sub, 'base', has_streaming => 1);
$standby->append_conf('postgresql.conf', "hot_standby_feedback = on\nprimary_slot_name = standby");
$standby->start;

# Syncs the table, and returns whether that took a stage.
sub is_staged
{
	my $file = "SELECT pg_relation_filenode('t1')";
	my $before = sql($sub, $file);

	subscribe($pub, $sub);
	wait_ready($sub);
	$sub->wait_for_catchup($standby, 'replay',
		sql($sub, "SELECT pg_logical_emit_message(true, '', '')"));
	my $staged = sql($sub, $file) ne $before;
	unsubscribe($sub);
	return $staged;
}

my $feedback = "FROM pg_replication_slots WHERE slot_name = 'standby'";
wait_sql($sub, "SELECT xmin IS NOT NULL $feedback");
ok(is_staged(), 'a standby that does not decode is no obstacle to a stage');

my $creator = open_session($standby);
send_sql($creator, "SELECT pg_create_logical_replication_slot('changes', 'test_decoding')");
wait_until(
	'the slot on the standby',
	sub {
		sql($sub, 'SELECT pg_log_standby_snapshot()');
		sql($standby, 'SELECT count(confirmed_flush_lsn) FROM pg_replication_slots');
	});
$creator->query_safe('SELECT 1');
$creator->quit;

my $decoded = "SELECT count(*) FROM pg_logical_slot_get_changes('changes', NULL, NULL)"
  . " WHERE data ~ '^table public.t1: INSERT'";
wait_sql($sub, "SELECT catalog_xmin IS NOT NULL $feedback");
is_staged();
is(sql($standby, $decoded), 2000, 'a slot on the standby gets all rows');

reload_settings($standby, primary_slot_name => '');
wait_sql($sub, "SELECT NOT active $feedback");
sql($sub, "SELECT pg_drop_replication_slot('standby')");
wait_sql($sub, 'SELECT backend_xmin IS NOT NULL FROM pg_stat_replication');
is_staged();
is(sql($standby, $decoded), 2000, '... also if the standby has no slot on its primary');

done_testing();
