# syncpool.check() finds each problem, and only where there is one.

use strict;
use warnings FATAL => 'all';

use FindBin;
use lib "$FindBin::RealBin/../lib";
use SyncpoolTest;
use Test::More;

my $pub = new_publisher();
my $sub = new_subscriber();

# Each expected finding is a pattern for "severity|table|problem|hint".
sub findings_are
{
	my ($name, @expected) = @_;
	local $Test::Builder::Level = $Test::Builder::Level + 1;

	my @found = split /\n/, sql($sub, <<~'SQL');
		SELECT severity, relid, translate(problem, E'\n', ' '), hint FROM syncpool.check('sub')
		ORDER BY severity, relid::text, problem
		SQL
	my $pattern = join('\n', map { "$_.*" } @expected);
	return like(join("\n", @found), qr/\A$pattern\z/, $name);
}

sub restart_with
{
	my ($node, %settings) = @_;
	sql($node, 'ALTER SYSTEM RESET ALL');
	sql($node, "ALTER SYSTEM SET $_ = $settings{$_}") for keys %settings;
	$node->restart;
	return;
}

create_tables($pub, $sub, count => 3, keyless => 1);
sql($_, <<~'SQL') for $pub, $sub;
	CREATE TABLE "Odd ""name""" ("a'b" int PRIMARY KEY);
	CREATE TABLE parted (id int PRIMARY KEY) PARTITION BY HASH (id);
	CREATE TABLE part0 PARTITION OF parted FOR VALUES WITH (MODULUS 2, REMAINDER 0);
	CREATE TABLE part1 PARTITION OF parted FOR VALUES WITH (MODULUS 2, REMAINDER 1);
	SQL
sql($pub, <<~'SQL');
	CREATE PUBLICATION pub FOR ALL TABLES WITH (publish_via_partition_root);
	CREATE ROLE reader LOGIN REPLICATION;
	GRANT SELECT ON ALL TABLES IN SCHEMA public TO reader;
	SQL

# Before the subscription has ever connected.
subscribe($pub, $sub, with => 'connect = false', conninfo => 'user=reader');
sql($sub, 'ALTER TABLE t1 DROP COLUMN note');
sql($pub, 'CREATE TABLE only_there (id int PRIMARY KEY)');
findings_are(
	'connect = false',
	qr/error\|t1\|published column "note" is missing/,
	qr/error\|\|published table "public.only_there" does not exist/,
	qr/error\|\|replication slot "sub" does not exist.*pg_create_logical_replication_slot/,
	qr/warning\|\|5 published tables are not yet in the subscription.*REFRESH PUBLICATION/);
sql($sub, 'ALTER TABLE t1 ADD COLUMN note text');
sql($pub, 'DROP TABLE only_there');
sql($sub, 'ALTER SUBSCRIPTION sub SET (slot_name = NONE); DROP SUBSCRIPTION sub');

subscribe($pub, $sub, with => 'enabled = false', conninfo => 'user=reader');
findings_are('a sound subscription');

# Node, statement, its reverse, findings.
my @cases = (
	[   $pub,
		'ALTER TABLE t1 ADD COLUMN x int, ADD COLUMN y int',
		'ALTER TABLE t1 DROP COLUMN x, DROP COLUMN y',
		qr/error\|t1\|published column "x" is missing on the subscriber\|Add/,
		qr/error\|t1\|published column "y" is missing/ ],
	[   $sub,
		'ALTER TABLE t1 ADD x int NOT NULL, ADD y serial, ADD z int',
		'ALTER TABLE t1 DROP x, DROP y, DROP z',
		qr/error\|t1\|column "x" is NOT NULL/ ],
	[   $sub,
		'ALTER TABLE t1 DROP n, ADD n bigint GENERATED ALWAYS AS (id) STORED',
		'ALTER TABLE t1 ALTER n DROP EXPRESSION',
		qr/error\|t1\|published column "n" is generated/ ],
	[   $sub,
		'ALTER TABLE t1 ALTER id TYPE bigint, ALTER n TYPE int',
		'ALTER TABLE t1 ALTER id TYPE int, ALTER n TYPE bigint',
		qr/warning\|t1\|column "n" is of type bigint on the publisher and integer/ ],
	[   $sub,
		'ALTER SUBSCRIPTION sub SET (binary); ALTER TABLE t1 ALTER id TYPE bigint',
		'ALTER SUBSCRIPTION sub SET (binary = false); ALTER TABLE t1 ALTER id TYPE int',
		qr/error\|t1\|column "id" is of type integer.*binary = false/ ],
	[   $sub,
		'INSERT INTO t2 VALUES (1); INSERT INTO parted VALUES (3)',
		'DELETE FROM t2; DELETE FROM parted',
		qr/warning\|parted\|the table is not empty/,
		qr/warning\|t2\|the table is not empty/ ],
	[   $pub,
		'ALTER TABLE t3 REPLICA IDENTITY DEFAULT',
		'ALTER TABLE t3 REPLICA IDENTITY FULL',
		qr/warning\|t3\|the table has no replica identity on the publisher/ ],
	[   $pub,
		"ALTER TABLE t3 REPLICA IDENTITY DEFAULT; ALTER PUBLICATION pub SET (publish = 'insert')",
		"ALTER TABLE t3 REPLICA IDENTITY FULL; ALTER PUBLICATION pub SET (publish = 'insert, update, delete')"
	],
	[   $sub,
		'ALTER TABLE t1 DROP CONSTRAINT t1_pkey; ALTER TABLE parted DROP CONSTRAINT parted_pkey',
		'ALTER TABLE t1 ADD PRIMARY KEY (id); ALTER TABLE parted ADD PRIMARY KEY (id)',
		qr/error\|parted\|the table has no replica identity on the subscriber/,
		qr/error\|t1\|the table has no replica identity on the subscriber/ ],
	[   $sub,
		'ALTER TABLE t1 DROP CONSTRAINT t1_pkey, ADD PRIMARY KEY (id, n)',
		'ALTER TABLE t1 DROP CONSTRAINT t1_pkey, ADD PRIMARY KEY (id)',
		qr/error\|t1\|the table has no replica identity on the subscriber that matches/ ],
	[   $pub,
		'REVOKE SELECT ON t1, t2 FROM reader; GRANT SELECT (id) ON t1 TO reader;'
		  . 'GRANT SELECT (id, n, note, at) ON t2 TO reader',
		'GRANT SELECT ON t1, t2 TO reader',
		qr/error\|t1\|role "reader" may not read the table on the publisher/ ],
	[   $pub,
		'ALTER TABLE t2 ENABLE ROW LEVEL SECURITY',
		'ALTER TABLE t2 DISABLE ROW LEVEL SECURITY',
		qr/error\|t2\|row-level security on the publisher.*BYPASSRLS/ ],
	[   $pub,
		'ALTER ROLE reader NOREPLICATION',
		'ALTER ROLE reader REPLICATION',
		qr/error\|\|could not connect to the publisher.*REPLICATION/ ],
	[   $pub,
		'ALTER TABLE t2 RENAME TO renamed',
		'ALTER TABLE renamed RENAME TO t2',
		qr/error\|t2\|the table does not exist on the publisher/,
		qr/error\|\|published table "public.renamed" does not exist/ ],
	[   $pub,
		'ALTER PUBLICATION pub RENAME TO renamed',
		'ALTER PUBLICATION renamed RENAME TO pub',
		qr/error\|\|publication "pub" does not exist/ ]);

for my $case (@cases)
{
	my ($node, $statement, $reverse, @expected) = @$case;
	sql($node, $statement);
	findings_are($node->name . ": $statement", @expected);
	sql($node, $reverse);
}

sql($pub, 'CREATE PUBLICATION narrow FOR TABLE t1 (id)');
sql($sub, 'ALTER SUBSCRIPTION sub ADD PUBLICATION narrow WITH (refresh = false)');
like(
	sql($sub, "SELECT severity, relid, problem FROM syncpool.check('sub')"),
	qr/^error\|t1\|the publications have different column lists/m,
	'two column lists');
sql($sub, 'ALTER SUBSCRIPTION sub DROP PUBLICATION narrow WITH (refresh = false)');

# Locked tables are reported, and the others are still checked.
sql($sub, 'INSERT INTO t2 VALUES (1)');
for my $node ($pub, $sub)
{
	my $server = $node->name;
	my $session = open_session($node);

	$session->query_safe('BEGIN; LOCK TABLE t1, part1');
	findings_are(
		"locks on the $server",
		qr/warning\|parted\|.* is locked on the $server/,
		qr/warning\|t1\|the table is locked on the $server/,
		qr/warning\|t2\|the table is not empty/);
	$session->query_safe('ROLLBACK');
	$session->quit;
}
sql($sub, 'DELETE FROM t2');

# The publisher's limits.  The apply worker takes one slot and one sender.
restart_with($pub, max_replication_slots => 1, max_wal_senders => 2);
findings_are(
	'too few slots and senders',
	qr/error\|\|the publisher has too few replication slots.*SET max_replication_slots = 3 there/,
	qr/warning\|\|the publisher has WAL senders for only 1 of 2.*SET max_wal_senders = 3 there/);
restart_with($pub, max_replication_slots => 3, max_wal_senders => 3, max_connections => 4);
findings_are('too few connections',
	qr/warning\|\|the publisher has connections for only 1 of 2.*max_connections/);

$pub->stop;
findings_are('no publisher', qr/error\|\|could not connect to the publisher/);
$pub->start;
restart_with($pub, max_replication_slots => 3, max_wal_senders => 3);

# The subscriber's.  Two launchers and the apply worker take three processes.
my $origins =
  major_version($sub) >= 18 ? 'max_active_replication_origins' : 'max_replication_slots';
restart_with($sub, max_worker_processes => 3, $origins => 2);
wait_sql(
	$sub,
	"SELECT count(*) FROM pg_stat_activity WHERE backend_type LIKE '%launcher' AND backend_type <> 'autovacuum launcher'",
	2);
findings_are(
	'too few worker processes and origins',
	qr/error\|\|the subscriber has too few background workers.*SET max_worker_processes = 5 there/,
	qr/warning\|\|the subscriber has replication origins for only 1 of 2.*SET $origins = 3 there/);
restart_with(
	$sub,
	'syncpool.max_workers' => 0,
	max_sync_workers_per_subscription => 0,
	max_logical_replication_workers => 0);
findings_are(
	'settings of 0',
	qr/error\|\|the pool has no workers \(syncpool.max_workers is 0/,
	qr/error\|\|the subscriber has too few apply workers \(max_logical_replication_workers is 0/,
	qr/error\|\|the subscription may use no workers \(max_sync_workers_per_subscription is 0/);

# What the hints asked for is enough, and a running sync is no problem.
restart_with($sub, max_worker_processes => 5, $origins => 3, 'syncpool.max_rate' => 1000);
findings_are('just enough of everything');
sql($sub, 'ALTER SUBSCRIPTION sub ENABLE');
wait_sql($sub, "SELECT bool_or(state = 'copying') FROM syncpool.workers");
wait_sql($sub, 'SELECT count(received_lsn) FROM pg_stat_subscription', 1);
findings_are('during the sync');
sql($sub, 'ALTER SYSTEM RESET syncpool.max_rate; SELECT pg_reload_conf()');
sync_ok($pub, $sub, 'the checked subscription');
findings_are('after the sync');

done_testing();
