# The pool syncs many tables with few processes, slots and origins.
use strict;
use warnings FATAL => 'all';
use FindBin;
use lib "$FindBin::RealBin/../lib";
use SyncpoolTest;
use Test::More;

my $pub = new_publisher();
my $sub = new_subscriber(conf => "track_commit_timestamp = on\nsyncpool.auto_analyze = off");
is(sql($sub, 'SHOW max_worker_processes'), 8, 'max_worker_processes has its default');

# The default of each row's extra column says which process wrote it.
my @tables = create_tables($pub, $sub, count => 300);
sql($sub, join '', map { "ALTER TABLE $_ ADD pid int DEFAULT pg_backend_pid();" } @tables);
subscribe($pub, $sub);
sync_ok($pub, $sub, '300 tables');

my $rows = join ' UNION ALL ', map { "SELECT pid, xmin FROM $_" } @tables;
is( sql($sub, <<~"SQL"),
		SELECT count(DISTINCT pid), count(DISTINCT (pg_xact_commit_timestamp_origin(xmin)).roident)
		FROM ($rows) r
		SQL
	'2|2',
	'two processes wrote them, under two origins');
my @created = PostgreSQL::Test::Utils::slurp_file($pub->logfile) =~
  /SELECT pg_copy_logical_replication_slot\('sub', '(syncpool_\w+)'/g;
is(scalar @created, 2, 'two slots were created');
is(sql($pub, 'SELECT slot_name FROM pg_replication_slots'),
	'sub', "the subscription's slot remains");
is( sql($sub, 'SELECT roname FROM pg_replication_origin'),
	sql($sub, "SELECT 'pg_' || oid FROM pg_subscription"),
	'and its origin');
wait_sql($sub, 'SELECT count(*) FROM syncpool.workers', '0');
is( sql($sub,
		'SELECT state, count(*), sum(rows_copied), max(attempts) FROM syncpool.tables GROUP BY 1'),
	'ready|300|30000|1',
	'syncpool.tables has the result');

like(
	eval { wait_ready($sub, name => 'missing') } // $@,
	qr/there is no subscription missing/,
	'a subscription that does not exist is not taken for ready');

# A database without the extension.
sql($_, 'CREATE DATABASE stock') for $pub, $sub;
create_tables($pub, $sub, count => 2, db => 'stock');
wait_log($sub, qr/pool sync of subscription "sub" has finished/);
my $since = log_position($sub);
subscribe($pub, $sub, db => 'stock', name => 'stock');
wait_ready($sub, db => 'stock', name => 'stock');
tables_equal_ok($pub, $sub, 'another database is synced', db => 'stock', name => 'stock');
my $log = PostgreSQL::Test::Utils::slurp_file($sub->logfile, $since);
like($log, qr/table synchronization worker for subscription "stock"/, "by core's workers");
unlike($log, qr/syncpool worker|pool sync/, 'and not by the pool');

done_testing();
