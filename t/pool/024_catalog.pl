# The pool's catalog stays where it is: it is not published, dumped or trusted in a copy.

use strict;
use warnings FATAL => 'all';

use FindBin;
use lib "$FindBin::RealBin/../lib";
use PostgreSQL::Test::Utils;
use SyncpoolTest;
use Test::More;

my $sub = new_subscriber();
plan skip_all => 'needs stop points' unless has_stop_points($sub);
my $pub = new_publisher();
my $stock = new_subscriber(name => 'stock', preload => 0);

my @tables = create_tables($pub, $sub, count => 4, keyless => 1);
create_tables(undef, $stock, count => 4, keyless => 1);

my $pool_slots =
  "SELECT slot_name FROM pg_replication_slots WHERE slot_name ~ '^syncpool' ORDER BY 1";

sub hold_copied
{
	my (%opt) = @_;

	set_stop_point($sub, 'before-cutover');
	subscribe($pub, $sub, %opt);
	wait_stop_point($sub, 'before-cutover') for 1, 2;
	update_rows($pub, @tables);
	return;
}

# The subscriber publishes all its tables to a stock server, from before its own sync.
subscribe($sub, $stock, name => 'onward');
wait_ready($stock, name => 'onward');
is( sql($sub, 'SELECT tablename FROM pg_publication_tables ORDER BY 1'),
	join("\n", @tables),
	'FOR ALL TABLES has nothing of ours');
like(
	sql_error($sub, 'CREATE PUBLICATION ours FOR TABLE syncpool.table_catalog'),
	qr/cannot add relation "table_catalog" to publication/,
	'the catalog cannot be published by name');
hold_copied();

# Maintenance leaves the records alone.
{
	my $records = 'TABLE syncpool.slot_catalog ORDER BY slot_name; '
	  . 'TABLE syncpool.table_catalog ORDER BY relid';
	my $before = sql($sub, $records);

	for my $command (
		'REFRESH MATERIALIZED VIEW syncpool.slot_catalog',
		'REFRESH MATERIALIZED VIEW CONCURRENTLY syncpool.table_catalog',
		'REFRESH MATERIALIZED VIEW syncpool.table_catalog WITH NO DATA',
		'VACUUM FULL syncpool.slot_catalog, syncpool.table_catalog',
		'REINDEX SCHEMA CONCURRENTLY syncpool')
	{
		unlike(sql_error($sub, $command), qr/ERROR/, "$command succeeds");
		is(sql($sub, $records), $before, 'and keeps the records');
	}
}

my $dump = $sub->basedir . '/dump.sql';
command_ok([ 'pg_dump', '--no-sync', '--file', $dump, $sub->connstr('postgres') ],
	'pg_dump runs in the middle of a sync');
unlike(slurp_file($dump), qr/syncpool[._]/, 'the dump has none of our objects or names');

clear_stop_point($sub, 'before-cutover');
sync_ok($pub, $sub, 'middle node');
tables_equal_ok($sub, $stock, 'stock node', name => 'onward');
unlike(slurp_file($stock->logfile), qr/ERROR/, 'the stock node met no error');
sql($stock, 'DROP SUBSCRIPTION onward');

# The restored subscription is disabled and has no tables, as in core.
{
	sql($sub, 'DROP SUBSCRIPTION sub; CREATE DATABASE restored');
	command_ok(
		[ 'psql', '-X', '-v', 'ON_ERROR_STOP=1', '--file', $dump, $sub->connstr('restored') ],
		'the dump restores');
	is(sql($sub, 'TABLE syncpool.slot_catalog; TABLE syncpool.table_catalog', db => 'restored'),
		'', 'without records');

	sql($pub, "SELECT pg_create_logical_replication_slot('sub', 'pgoutput')");
	set_stop_point($sub, 'before-copy-commit');
	sql($sub, <<~'SQL', db => 'restored');
		TRUNCATE t1, t2, t3, t4;
		ALTER SUBSCRIPTION sub ENABLE;
		ALTER SUBSCRIPTION sub REFRESH PUBLICATION;
		SQL
	wait_stop_point($sub, 'before-copy-commit');

	# Meanwhile, records that are not yet committed must reach a new index.
	my $session = open_session($sub, db => 'restored');
	send_sql($session, 'REINDEX INDEX CONCURRENTLY syncpool.table_catalog_index');
	sql_becomes(
		$sub,
		'SELECT phase FROM pg_stat_progress_create_index',
		'waiting for writers before build',
		'REINDEX CONCURRENTLY waits for a worker that has written a record',
		db => 'restored');
	clear_stop_point($sub, 'before-copy-commit');
	$session->query_safe('SELECT');
	$session->quit;

	sync_ok($pub, $sub, 'restored', db => 'restored', pub_db => 'postgres');
	is(sql($sub, 'SELECT sum(rows_copied) FROM syncpool.tables', db => 'restored'),
		'400', 'restored: every record is found');
	unsubscribe($sub, db => 'restored');
}

# A copy of the database has our records, but the slots belong to the original.
{
	my %original = (db => 'restored', pub_db => 'postgres');
	my %clone = (db => 'clone', pub_db => 'postgres', name => 'second');

	hold_copied(%original);
	sql($sub, 'ALTER SUBSCRIPTION sub DISABLE', %original);
	clear_stop_point($sub, 'before-cutover');
	my $slots = sql($pub, $pool_slots);
	sql($sub, 'CREATE DATABASE clone TEMPLATE restored');

	isnt(sql($sub, 'TABLE syncpool.slot_catalog', %clone), '', 'the clone has the records');
	is(sql($sub, 'TABLE syncpool.slots; TABLE syncpool.tables; TABLE syncpool.progress', %clone),
		'', 'its views ignore them');

	sql($sub, 'TRUNCATE t1, t2, t3, t4', %clone);
	subscribe($pub, $sub, %clone);
	wait_ready($sub, %clone);
	tables_equal_ok($pub, $sub, 'clone', %clone);
	sql($sub, 'DROP SUBSCRIPTION second; DROP EXTENSION pg_syncpool', %clone);
	sql($sub, 'DROP DATABASE clone');
	is(sql($pub, $pool_slots), $slots, "nothing done there drops the original's slots");

	my $since = log_position($sub);
	sql($sub, 'ALTER SUBSCRIPTION sub ENABLE', %original);
	sync_ok($pub, $sub, 'original', %original);
	unlike(slurp_file($sub->logfile, $since), qr/copied again/, 'the original resumes');
}

done_testing();
