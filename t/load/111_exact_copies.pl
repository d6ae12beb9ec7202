# What a stage, a restart or a crash could make different from a plain copy

use strict;
use warnings FATAL => 'all';

use FindBin;
use lib "$FindBin::RealBin/../lib";
use SyncpoolTest;
use Test::More;

my $sub = new_subscriber(conf => <<~'CONF');
	max_sync_workers_per_subscription = 1
	syncpool.auto_analyze = off
	syncpool.split_threshold = 128kB
	syncpool.max_snapshot_age = 0
	CONF
plan skip_all => 'needs stop points' unless has_stop_points($sub);
my $pub = new_publisher(conf => 'autovacuum = off');

# Makes table t anew on the publisher, and runs the statements in an empty schema here.
sub create
{
	my ($rows, $local) = @_;

	sql($_, 'SET client_min_messages = warning; DROP SCHEMA public CASCADE; CREATE SCHEMA public')
	  for $pub, $sub;
	sql($pub, <<~"SQL");
		CREATE TABLE t (id int PRIMARY KEY, n int, pad char(60));
		INSERT INTO t SELECT g, g, '' FROM generate_series(1, $rows) g
		SQL
	sql($sub, $local);
	return;
}

sub ends_ok
{
	my ($name) = @_;
	local $Test::Builder::Level = $Test::Builder::Level + 1;

	wait_ready($sub);
	tables_equal_ok($pub, $sub, $name);
	sql($sub, 'DROP SUBSCRIPTION sub');
	return;
}

my $columns = 'id int PRIMARY KEY, n int, pad char(60)';
my %unlogged = (
	table => "CREATE UNLOGGED TABLE t ($columns)",
	partition => <<~"SQL");
	CREATE TABLE t ($columns) PARTITION BY RANGE (id);
	CREATE TABLE low PARTITION OF t FOR VALUES FROM (0) TO (20);
	CREATE UNLOGGED TABLE high PARTITION OF t DEFAULT
	SQL
for my $case ([qw(table immediate)], [qw(partition immediate)], [qw(table fast)])
{
	my ($kind, $mode) = @$case;
	my $since = log_position($sub);

	create(40, $unlogged{$kind});
	hold_at($pub, $sub, 'after-copy-commit');
	sql($sub, 'CHECKPOINT');
	$sub->stop($mode);
	clear_stop_point($sub, 'after-copy-commit');
	$sub->start;
	ends_ok("an unlogged $kind, $mode stop");
	is( log_count($sub, qr/copied again, as it is unlogged/, $since),
		$mode eq 'fast' ? 0 : 1,
		'... which is copied again only after a crash');
}

create(40, <<~"SQL");
	CREATE TABLE t ($columns); CREATE TABLE child () INHERITS (t);
	CREATE FUNCTION route() RETURNS trigger LANGUAGE plpgsql
		AS 'BEGIN INSERT INTO public.child SELECT new.*; RETURN NULL; END';
	CREATE TRIGGER route BEFORE INSERT ON t FOR EACH ROW EXECUTE FUNCTION route();
	ALTER TABLE t ENABLE ALWAYS TRIGGER route
	SQL
hold_at($pub, $sub, 'after-copy-commit');
sql($pub, 'ALTER TABLE t REPLICA IDENTITY FULL');
clear_stop_point($sub, 'after-copy-commit');
wait_sql($sub, "SELECT state IN ('failing', 'ready') FROM syncpool.tables");
like(
	sql($sub, 'SELECT count(*), (SELECT last_error FROM syncpool.tables) FROM t'),
	qr/^40\|.*triggers would see each row a second time.*Remove what the triggers have written/s,
	'rows that a trigger has routed are not copied twice');
sql($sub, "TRUNCATE child; SELECT syncpool.resync('sub', 't')");
wait_ready($sub);
is(sql($sub, 'SELECT count(*) FROM t'), 40, '... and the remedy works');
sql($sub, 'DROP SUBSCRIPTION sub');

my $next = <<~'SQL';
	CREATE FUNCTION next_number() RETURNS int LANGUAGE plpgsql
		AS 'BEGIN RETURN (SELECT coalesce(max(number), 0) + 1 FROM public.t); END';
	SQL
for my $type ('int DEFAULT next_number()', 'numbered')
{
	create(2000, <<~"SQL");
		$next CREATE DOMAIN numbered AS int DEFAULT next_number();
		CREATE TABLE t ($columns, number $type); CREATE INDEX ON t (number)
		SQL
	subscribe($pub, $sub);
	ends_ok("column number $type");
	is(sql($sub, 'SELECT count(DISTINCT number) FROM t'), 2000, '... sees the rows before it');
}

# The second table has a TOAST table only for a column that is gone.
my $toast_options = "SELECT reloptions FROM pg_class WHERE oid = "
  . "(SELECT reltoastrelid FROM pg_class WHERE oid = 't'::regclass)";
for my $more ('', 'ALTER TABLE t DROP more')
{
	create(2000, "CREATE TABLE t ($columns, more text) WITH (toast.vacuum_truncate = off); $more");
	hold_at($pub, $sub, 'after-round');
	sql($sub, 'ALTER TABLE t RESET (toast.vacuum_truncate), SET (toast.autovacuum_enabled = off)');
	clear_stop_point($sub, 'after-round');
	ends_ok('TOAST options set during the copy');
	is(sql($sub, $toast_options), '{autovacuum_enabled=off}', '... are kept');
}

# A part is taken back, and rows that have changed are fetched again.
for my $guarded (1, 0)
{
	my $contents = 'SELECT count(*), count(DISTINCT id), sum(n) FROM t';
	my $reader = open_session($sub);

	set_stop_point($sub, 'settle-stage', 'off') unless $guarded;
	create(2000, "CREATE TABLE t ($columns)");
	$reader->query_safe('BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1');
	hold_at($pub, $sub, 'after-round');
	set_stop_point($sub, 'before-part-commit', 'error');
	sql($pub, 'UPDATE t SET n = 0 WHERE id % 100 = 1; DELETE FROM t WHERE id = 2');
	clear_stop_point($sub, 'after-round');
	ends_ok('an interrupted copy');
	is($reader->query_safe($contents) eq sql($pub, $contents) ? 1 : 0,
		$guarded, $guarded ? 'an older snapshot sees the same rows' : 'unguarded: it sees others');
	$reader->quit;
	clear_stop_point($sub, 'settle-stage');
	next unless $guarded;

	indexes_ok($sub, 'rows made dead');
	sql($sub, "SELECT pg_logical_emit_message(true, '', '')");
	$sub->stop('immediate');
	$sub->start;
	sql($sub, 'VACUUM (FREEZE) t');
	is(sql($sub, $contents), sql($pub, $contents), '... and so it is after a crash and a vacuum');
	indexes_ok($sub, 'dead rows vacuumed');
}

done_testing();
