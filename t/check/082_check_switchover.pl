# syncpool.check_switchover() finds what would be lost, until it has been carried over.

use strict;
use warnings FATAL => 'all';

use FindBin;
use lib "$FindBin::RealBin/../lib";
use PostgreSQL::Test::Utils;
use SyncpoolTest;
use Test::More;

my $pub = new_publisher(conf => 'max_prepared_transactions = 1');
my $sub = new_subscriber();

# Each expected finding is a pattern for "code|severity|table|problem|hint".  The
# lag is left to tests of its own, as the machine may be slow.
sub findings
{
	my ($skip, $before) = @_;
	return sql($sub, ($before // '') . <<~"SQL");
		SELECT code, severity, relid, translate(problem, E'\\n', ' '), hint
		FROM syncpool.check_switchover('sub', '{$skip}') ORDER BY code, relid::text, problem
		SQL
}

sub findings_are
{
	my ($name, @expected) = @_;
	local $Test::Builder::Level = $Test::Builder::Level + 1;
	my $pattern = join('\n', map { "$_.*" } @expected);
	return like(findings('lag'), qr/\A$pattern\z/, $name);
}

sub both
{
	my ($sql) = @_;
	sql($_, $sql) for $pub, $sub;
	return;
}

sub refresh
{
	sql($sub, 'ALTER SUBSCRIPTION sub REFRESH PUBLICATION');
	wait_ready($sub);
	return;
}

sub sync_sequences
{
	return sql($sub, "SELECT syncpool.sync_sequences('sub', include_unsubscribed => true)");
}

both(<<~'SQL');
	CREATE TABLE orders (id serial PRIMARY KEY, note text);
	CREATE TABLE parted (id int PRIMARY KEY) PARTITION BY RANGE (id);
	CREATE TABLE part1 PARTITION OF parted FOR VALUES FROM (0) TO (10);
	SQL
sql($pub, 'INSERT INTO orders SELECT FROM generate_series(1, 5)');
subscribe($pub, $sub, with => 'enabled = false');
findings_are(
	'before the sync',
	qr/disabled\|error\|\|/, qr/not_ready\|error\|orders\|/,
	qr/not_ready\|error\|part1\|/, qr/sequence\|error\|orders_id_seq\|.*is at 5\|.*sync_sequences/);

sql($sub, 'ALTER SUBSCRIPTION sub ENABLE');
wait_ready($sub);
sync_sequences();
sql_becomes($sub, "BEGIN READ ONLY; SELECT count(*) FROM syncpool.check_switchover('sub'); COMMIT",
	0, 'no rows when it is safe');

# Even a commit that the publisher has not flushed counts.
my $locker = open_session($sub);
$locker->query_safe('BEGIN; LOCK TABLE part1 IN SHARE MODE');
reload_settings($pub, wal_writer_delay => '10s');
sql($pub, 'SET synchronous_commit = off; INSERT INTO parted VALUES (1)');
like(findings(''), qr/\Alag\|error\|\|.*\z/, 'lag');
$locker->query_safe('COMMIT');
$locker->quit;

sql($pub, "BEGIN; INSERT INTO parted VALUES (2); PREPARE TRANSACTION 'p'");
findings_are('a prepared transaction', qr/prepared\|error\|\|transaction \d+ is prepared/);
sql($pub, "COMMIT PREPARED 'p'");

# A partition that is created meanwhile.
my $part2 = 'CREATE TABLE part2 PARTITION OF parted FOR VALUES FROM (10) TO (20)';
sql($pub, "$part2; INSERT INTO parted VALUES (11)");
wait_sql($sub, 'SELECT last_error IS NOT NULL FROM syncpool.status');
findings_are(
	'a partition on the publisher only',
	qr/apply_worker\|error\|\|.*"public.part2" does not exist/,
	qr/schema\|error\|\|table public.part2 is missing/,
	qr/unsubscribed\|error\|\|published table "public.part2" does not exist/);
sql($sub, $part2);
wait_sql($sub, 'SELECT health FROM syncpool.status', 'streaming');
findings_are('a partition on both', qr/unsubscribed\|error\|part2\|.*REFRESH PUBLICATION/);
refresh();

# The stream says nothing when a table is swapped for another.
sql($pub, "DROP TABLE part2; $part2");
findings_are(
	'a table that was created again',
	qr/not_ready\|error\|part2\|.*name has passed/,
	qr/replaced\|error\|part2\|.*resync/);
sql($sub, "SELECT syncpool.resync('sub', 'part2')");
wait_ready($sub);
sql($pub, 'INSERT INTO parted VALUES (11)');

# What replication does not carry.
both(<<~'SQL');
	CREATE UNLOGGED TABLE scratch (id serial, note text, at timestamptz, data bytea);
	CREATE MATERIALIZED VIEW totals AS SELECT id FROM orders WITH NO DATA;
	SQL
findings_are('they are no loss while they are empty');
my $rows = <<~'SQL';
	INSERT INTO scratch (note, at, data)
	SELECT nullif(E'a\tb\\c\n' || g, E'a\tb\\c\n7'), '2020-01-01 00:00+00', '\x00ff' FROM generate_series(1, 2299) g;
	SELECT lo_from_bytea(1000 + g, convert_to(repeat('x', g * 524288), 'UTF8')) FROM generate_series(0, 3) g;
	REFRESH MATERIALIZED VIEW totals;
	SQL
sql($pub, $rows);
findings_are(
	'an unlogged table, large objects and a materialized view',
	qr/large_objects\|error\|\|.*the publisher has 4 and the subscriber 0/,
	qr/matview\|warning\|totals\|.*not populated/,
	qr/sequence\|error\|scratch_id_seq\|/,
	qr/unlogged\|error\|scratch\|.*2299 rows on the publisher and 0 here/);
is(findings('lag,large_objects,matview,sequence,unlogged'), '', 'skip leaves them out');
sql($sub, $rows);
is(findings('lag', "SET timezone = 'Asia/Tokyo'; SET bytea_output = escape;"),
	'', 'once they are copied, they are no loss');
sql($pub, "UPDATE scratch SET note = '' WHERE id = 7; SELECT lo_put(1003, 1500000, 'y')");
findings_are(
	'until they change again',
	qr/large_objects\|error\|\|.*differ/,
	qr/unlogged\|error\|scratch\|.*rows differ/);
both(
	'DROP TABLE scratch; DROP MATERIALIZED VIEW totals; SELECT lo_unlink(oid) FROM pg_largeobject_metadata'
);

both('CREATE MATERIALIZED VIEW early AS SELECT id FROM orders WHERE note IS NOT NULL');
sql($pub, "UPDATE orders SET note = 'x'; REFRESH MATERIALIZED VIEW early");
findings_are('a materialized view from before the rows came',
	qr/matview\|warning\|early\|.*is empty/);
both('DROP MATERIALIZED VIEW early');

# Node, statement, its reverse, findings.
my @cases = (
	[   $pub,
		"CREATE ROLE app; ALTER DATABASE postgres SET timezone = 'Asia/Tokyo';"
		  . 'ALTER ROLE app IN DATABASE postgres SET work_mem = 999;'
		  . 'REVOKE CONNECT ON DATABASE postgres FROM PUBLIC',
		'DROP ROLE app; ALTER DATABASE postgres RESET ALL; GRANT CONNECT ON DATABASE postgres TO PUBLIC',
		qr/setting\|error\|\|privileges of database: REVOKE CONNECT FROM PUBLIC on the publisher/,
		qr/setting\|error\|\|role app is missing/,
		qr/setting\|error\|\|setting timezone is missing/ ],
	[   $pub,
		'CREATE INDEX by_note ON orders (note); ALTER TABLE orders ADD x int',
		'DROP INDEX by_note; ALTER TABLE orders DROP x',
		qr/schema\|error\|orders\|column public.orders.x is missing/,
		qr/schema\|error\|orders\|index public.by_note is missing/ ],
	[   $pub,
		"CREATE PUBLICATION reports FOR TABLE orders;\n"
		  . "SELECT pg_create_logical_replication_slot('warehouse', 'pgoutput')",
		"DROP PUBLICATION reports; SELECT pg_drop_replication_slot('warehouse')",
		qr/consumer\|warning\|\|replication slot "warehouse"/,
		qr/publication\|error\|\|publication reports is missing/ ],
	[   $pub,
		"ALTER PUBLICATION pub SET (publish = 'insert, update')",
		"ALTER PUBLICATION pub SET (publish = 'insert, update, delete, truncate')",
		map { qr/partial\|error\|$_\|.*leave out deletes/ } qw(orders part1 part2) ],
	[   $sub,
		'ALTER DATABASE postgres CONNECTION LIMIT 0',
		'ALTER DATABASE postgres CONNECTION LIMIT -1',
		qr/read_only\|warning\|\|.*connection limit of 0/ ],
	[   $sub,
		'CREATE PUBLICATION back FOR TABLE orders WHERE (note IS NULL)',
		'DROP PUBLICATION back',
		qr/unwritable\|error\|orders\|cannot update table "orders": Column used in the publication WHERE/
	]);
for my $case (@cases)
{
	my ($node, $statement, $reverse, @expected) = @$case;
	wait_caught_up($pub);
	sql($node, $statement);
	findings_are($node->name . ': ' . ($statement =~ s/\n/ /r), @expected);
	sql($node, $reverse);
}

# The way back.
both(<<~'SQL');
	CREATE TABLE keyless (a int);
	CREATE TABLE with_json (a int, j json);
	CREATE TABLE keyed_json (a int PRIMARY KEY, j json);
	CREATE TABLE with_generated (a int, b int GENERATED ALWAYS AS (a) STORED);
	CREATE TABLE generated_key (a int, b int GENERATED ALWAYS AS (a) STORED PRIMARY KEY);
	ALTER TABLE with_json REPLICA IDENTITY FULL;
	ALTER TABLE keyed_json REPLICA IDENTITY FULL;
	ALTER TABLE with_generated REPLICA IDENTITY FULL;
	SQL
refresh();
findings_are(
	'the way back',
	qr/way_back\|warning\|generated_key\|.*includes generated column "b"/,
	qr/way_back\|warning\|keyless\|.*has no replica identity/,
	major_version($sub) >= 18
	? qr/way_back\|warning\|with_generated\|.*generated column "b" makes UPDATE/
	: (),
	qr/way_back\|warning\|with_json\|.*type json of column "j" has no equality/);
both('DROP TABLE keyless, with_json, keyed_json, with_generated, generated_key');

# Publications that leave something out.  The table's owner has an index that would run if a query were planned.
sql($pub, <<~'SQL');
	CREATE FUNCTION spy() RETURNS int IMMUTABLE LANGUAGE plpgsql
		AS 'BEGIN RAISE LOG ''spy has %'', ''run''; RETURN 0; END';
	CREATE INDEX spy ON part2 ((id + spy()));
	CREATE PUBLICATION few FOR TABLE orders (id), part1 WHERE (id > 1);
	SQL
sql($sub, 'ALTER SUBSCRIPTION sub SET PUBLICATION few');
sql($pub, 'DROP PUBLICATION pub; INSERT INTO part2 VALUES (12)');
wait_sql($sub, "SELECT count(*) FROM syncpool.tables, syncpool.status WHERE state = 'failing'", 1);
my $position = log_position($pub);
like(
	findings('lag,schema,apply_worker,not_ready'),
	qr/\Apartial\|error\|orders\|.*some\ columns.*
		\npartial\|error\|part1\|.*some\ rows.*
		\nunpublished\|error\|part2\|.*2\ rows\ on\ the\ publisher\ and\ 1\ here.*\z/x,
	'a column list, a row filter and an unpublished table');
findings('');
is(log_count($pub, qr/spy has run/, $position), 0,
	"no table owner's code has run on the publisher");

# An owner who is no superuser learns nothing of what is not published.
sql($pub, "CREATE TABLE secret (hidden int); CREATE ROLE reader SUPERUSER LOGIN PASSWORD 'pw'");
my $hba = $pub->data_dir . '/pg_hba.conf';
my $rules = slurp_file($hba);
unlink $hba;
append_to_file($hba, "local all reader md5\n$rules");
sql($pub, 'SELECT pg_reload_conf(); ALTER TABLE part1 ALTER id SET DEFAULT 1');
my $conninfo = $pub->connstr('postgres') =~ s/'/''/gr;
sql($sub, <<~"SQL");
	ALTER SUBSCRIPTION sub CONNECTION '$conninfo user=reader password=pw';
	CREATE ROLE keeper SUPERUSER LOGIN;
	ALTER SUBSCRIPTION sub OWNER TO keeper;
	ALTER ROLE keeper NOSUPERUSER;
	SQL
$position = log_position($pub);
my $told = findings('lag', 'SET ROLE keeper;');
like(
	$told,
	qr/^publisher\|warning\|\|what is not published was not checked/m,
	'an owner is told so');
like($told, qr/^schema\|error\|part1\|default public.part1.id/m, 'and of published tables');
$told .= sql($sub,
	"SET ROLE keeper; SET client_min_messages = error; SELECT * FROM syncpool.compare_schema('sub')"
);
unlike($told, qr/secret|hidden|spy|part2/, 'and of nothing else');
is(log_count($pub, qr/COPY /, $position), 0, 'nor are any rows read');

like(
	sql_error($sub, "SELECT syncpool.check_switchover('sub', '{lags}')"),
	qr/cannot skip findings with code "lags"\nHINT: .*lag/,
	'an unknown code');

sql($sub, 'CREATE ROLE watcher IN ROLE pg_monitor');
like(
	sql_error($sub, "SET ROLE watcher; SELECT syncpool.$_('sub')"),
	qr/must be owner/,
	"$_ is the owner's") for qw(check_switchover compare_schema);

$pub->stop;
like(findings('apply_worker'), qr/^publisher\|error\|\|could not connect/m, 'no publisher');

done_testing();
