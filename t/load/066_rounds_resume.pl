# A copy in rounds goes on after an interruption, and stays exact under random writes

use strict;
use warnings FATAL => 'all';

use FindBin;
use lib "$FindBin::RealBin/../lib";
use IPC::Run;
use PostgreSQL::Test::Utils;
use SyncpoolTest;
use Test::More;

my $sub = new_subscriber(conf => <<~'CONF');
	restart_after_crash = on
	syncpool.auto_analyze = off
	syncpool.split_threshold = 128kB
	syncpool.max_snapshot_age = 0
	max_sync_workers_per_subscription = 1
	CONF
plan skip_all => 'needs stop points' unless has_stop_points($sub);
my $pub = new_publisher(conf => 'max_prepared_transactions = 4');

my $stages = "FROM pg_class WHERE relname ~ '^pg_syncpool_stage'";
my $leftovers = "SELECT (SELECT count(*) $stages) + (SELECT count(*) FROM syncpool.key_catalog)"
  . ' + (SELECT count(*) FROM syncpool.stage_catalog)';

create_tables($pub, $sub, rows => 12_000);
sql($sub, 'CREATE INDEX ON t1 (n); CREATE INDEX ON t1 (note)');
sql($pub, 'CREATE PUBLICATION pub FOR TABLE t1');

my %interruptions = (
	'a killed worker' => sub { terminate_process($sub, $_[0]) },
	'a crash of the subscriber' => sub { sql($sub, 'CHECKPOINT'); crash_by_killing($sub, $_[0]) },
	'a restart of the publisher' => sub { $pub->restart },
	'a crash of the publisher' => sub { $pub->stop('immediate'); $pub->start },
	'a cut connection' => sub {
		sql($pub,
			"SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name ~ '^syncpool_'"
		);
	},
	'DISABLE and ENABLE' => sub {
		sql($sub, 'ALTER SUBSCRIPTION sub DISABLE');
		wait_sql($sub, 'SELECT count(*) FROM syncpool.workers', '0');
		sql($sub, 'ALTER SUBSCRIPTION sub ENABLE');
	});

# Each interruption comes when a part has written its rows, but has not committed.
my $since = log_position($pub);
my $copied = 0;
hold_at($pub, $sub, 'after-round');
for my $what (sort keys %interruptions)
{
	my $rows = sql($sub, 'SELECT rows_copied FROM syncpool.progress');

	cmp_ok($rows, '>', $copied, "the copy has got further before $what");
	$copied = $rows;
	change_rows($pub, 't1');
	set_stop_point($sub, 'before-part-commit');
	clear_stop_point($sub, 'after-round');
	my $worker = wait_stop_point($sub, 'before-part-commit');
	set_stop_point($sub, 'after-round');
	$interruptions{$what}->($worker);
	cmp_ok(sql($sub, 'SELECT rows_copied FROM syncpool.progress'),
		'>=', $copied, '... and keeps that');
	clear_stop_point($sub, 'before-part-commit');
	wait_stop_point($sub, 'after-round');
}

set_stop_point($sub, 'before-index-build');
clear_stop_point($sub, 'after-round');
my $worker = wait_stop_point($sub, 'before-index-build');
set_stop_point($sub, 'after-part-commit');
clear_stop_point($sub, 'before-index-build');
wait_stop_point($sub, 'after-part-commit');
my $built = sql($sub, "SELECT relfilenode $stages AND relkind = 'i'");
sql($sub, 'CHECKPOINT');
crash_by_killing($sub, $worker);
clear_stop_point($sub, 'after-part-commit');
change_rows($pub, 't1');
sync_ok($pub, $sub, 'after all those interruptions');
indexes_ok($sub, 'after all those interruptions');
is(sql($sub, "SELECT relkind FROM pg_class WHERE relfilenode = $built"),
	'i', 'a finished index is kept');

my @ranges = slurp_file($pub->logfile, $since) =~ /ctid >= '\((\d+),0\)'/g;
my %distinct = map { $_ => 1 } @ranges;
cmp_ok(@ranges - keys %distinct, '<=', scalar keys %interruptions,
	'each has cost one part at most');
is(sql($sub, $leftovers), 0, 'nothing of the stage is left');
unsubscribe($sub);

for my $command (
	'DROP SUBSCRIPTION sub',
	"ALTER SUBSCRIPTION sub DISABLE; SELECT syncpool.resync('sub', 't1')",
	"ALTER SUBSCRIPTION sub DISABLE; SELECT syncpool.set_enabled('sub', false)")
{
	hold_at($pub, $sub, 'after-round');
	change_rows($pub, 't1');
	set_stop_point($sub, 'before-snapshot');
	clear_stop_point($sub, 'after-round');
	wait_stop_point($sub, 'before-snapshot');
	cmp_ok(sql($sub, 'SELECT count(*) FROM syncpool.key_catalog'), '>', 0, 'a stage has keys');
	sql($sub, $command);
	clear_stop_point($sub, 'before-snapshot');
	is(sql($sub, $leftovers), 0, "... and goes with $command");
	no_leftovers_ok($pub, $sub, '... as does its slot');
	sql($sub, 'DROP SUBSCRIPTION IF EXISTS sub');
}

# Tables that keep one snapshot.
sql($pub, 'CREATE TABLE keyless AS TABLE t1; CREATE PUBLICATION keyless FOR TABLE keyless');
sql($pub, "CREATE PUBLICATION inserts FOR TABLE t1 WITH (publish = 'insert')");
sql($sub, 'CREATE TABLE keyless (LIKE t1); CREATE TABLE unlogged (LIKE t1)');
sql($pub, <<~'SQL');
	CREATE TABLE unlogged (LIKE t1, PRIMARY KEY (id)) PARTITION BY RANGE (id);
	CREATE UNLOGGED TABLE unlogged_all PARTITION OF unlogged DEFAULT;
	INSERT INTO unlogged TABLE t1;
	ALTER PUBLICATION keyless ADD TABLE unlogged;
	ALTER PUBLICATION keyless SET (publish_via_partition_root);
	SQL
set_stop_point($sub, 'after-round', 'error-always');
subscribe($pub, $sub, publication => 'keyless, inserts');
sync_ok($pub, $sub, 'no key, inserts only or an unlogged partition: no rounds');
unsubscribe($sub);
clear_stop_point($sub, 'after-round');

# Random writes to tables of several shapes, each with its key and how to make one from a number.
# The filtered one has no large values: core's apply worker loses those of a row that enters a filter.
# All are large enough for syncpool.max_rate to make their copy last several rounds.
my %shapes = (
	plain => [ 'id int PRIMARY KEY', 'n' ],
	composite => [ "id numeric, k2 char(3) DEFAULT 'a', PRIMARY KEY (k2, id)", 'round(n, n % 3)' ],
	toasted => [ 'id text PRIMARY KEY', "n || CASE WHEN n % 50 = 0 THEN long_text() ELSE '' END" ],
	whole => [ 'id int PRIMARY KEY', 'n' ],
	filtered => [ 'id int PRIMARY KEY', 'n' ],
	parted => [ 'id int PRIMARY KEY', 'n' ]);
my @tables = sort keys %shapes;

sql($pub, <<~'SQL');
	CREATE FUNCTION long_text() RETURNS text IMMUTABLE
	RETURN (SELECT string_agg(md5(g::text), '') FROM generate_series(1, 70) g);
	CREATE SEQUENCE numbers START 100000;
	SQL
for my $table (@tables)
{
	my ($key, $expression) = @{ $shapes{$table} };
	my $create = "CREATE TABLE $table (u int, n int, note text, $key)";

	$create .= $table eq 'parted' ? <<~'SQL' : "; CREATE UNIQUE INDEX ON $table (u)";
		PARTITION BY HASH (id);
		CREATE TABLE parted_0 PARTITION OF parted FOR VALUES WITH (MODULUS 2, REMAINDER 0);
		CREATE TABLE parted_1 PARTITION OF parted FOR VALUES WITH (MODULUS 2, REMAINDER 1)
		SQL
	sql($_, $create) for $pub, $sub;
	sql($pub, <<~"SQL");
		ALTER TABLE $table ALTER note SET STORAGE EXTERNAL;
		CREATE FUNCTION ${table}_key(n int) RETURNS @{[ $key =~ /id (\w+)/ ]} IMMUTABLE RETURN $expression;
		INSERT INTO $table (id, u, n, note)
		SELECT ${table}_key(g), g, 0,
			CASE WHEN '$table' = 'filtered' THEN repeat(md5(g::text), 5)
				WHEN g % 40 = 0 THEN long_text() ELSE md5(g::text) END
		FROM generate_series(1, 4000) g
		SQL
}
sql($pub, <<~"SQL");
	ALTER TABLE whole REPLICA IDENTITY FULL;
	CREATE PUBLICATION shapes FOR TABLE plain, composite, toasted, whole, parted,
		filtered WHERE (id % 3 <> 0) WITH (publish_via_partition_root);

	-- Each client has rows of its own, so that none waits for another.
	CREATE FUNCTION write(client int) RETURNS void LANGUAGE plpgsql AS \$\$
	DECLARE
		tab text := ('{@{[ join ',', @tables ]}}'::text[])[1 + floor(random() * @{[ scalar @tables ]})];
		a int := 1 + client + 2 * floor(random() * 2000);
		b int := 1 + client + 2 * floor(random() * 2000);
		dice float := random();
		u1 int;
		u2 int;
	BEGIN
		IF dice < 0.2 THEN
			EXECUTE format('SELECT (SELECT u FROM %1\$s WHERE id = %1\$s_key(\$1)),'
				' (SELECT u FROM %1\$s WHERE id = %1\$s_key(\$2))', tab) INTO u1, u2 USING a, b;
			EXECUTE format('UPDATE %1\$s SET u = NULL WHERE id = %1\$s_key(\$1)', tab) USING a;
			EXECUTE format('UPDATE %1\$s SET u = \$2 WHERE id = %1\$s_key(\$1)', tab) USING b, u1;
			EXECUTE format('UPDATE %1\$s SET u = \$2 WHERE id = %1\$s_key(\$1)', tab) USING a, u2;
			RETURN;
		END IF;
		EXECUTE format(CASE
			WHEN dice < 0.4 THEN 'UPDATE %1\$s SET n = n + 1 WHERE id = %1\$s_key(\$1)'
			WHEN dice < 0.6 THEN 'UPDATE %1\$s SET id = %1\$s_key(\$2) WHERE id = %1\$s_key(\$1)'
			WHEN dice < 0.8 THEN 'DELETE FROM %1\$s WHERE id = %1\$s_key(\$1)'
			ELSE 'INSERT INTO %1\$s (id, u) VALUES (%1\$s_key(\$1), \$2) ON CONFLICT DO NOTHING'
		END, tab) USING a, nextval('numbers')::int;
	END \$\$;
	SQL

my $write = 'SELECT write(:client_id) FROM generate_series(1, 5);';
my %scripts = (
	60 => $write,
	30 => "BEGIN; SET LOCAL synchronous_commit = off; $write COMMIT;",
	5 =>
	  "BEGIN; $write PREPARE TRANSACTION 'p:client_id';\n\\sleep 30 ms\nCOMMIT PREPARED 'p:client_id';",
	3 => "BEGIN; $write\n\\sleep 150 ms\n$write COMMIT;",
	2 => "VACUUM (SKIP_LOCKED) @{[ join ', ', @tables ]};");
my @pgbench = qw(pgbench --no-vacuum --time=3600 --client=2 --rate=200);
push @pgbench, '--random-seed=' . ($ENV{SYNCPOOL_ROUNDS_SEED} // 1);
for my $weight (sort keys %scripts)
{
	my $file = $pub->basedir . "/write_$weight.sql";

	append_to_file($file, $scripts{$weight} =~ s/; /;\n/gr . "\n");
	push @pgbench, "--file=$file\@$weight";
}

reload_settings(
	$sub,
	max_sync_workers_per_subscription => 3,
	'syncpool.max_snapshot_age' => '50ms',
	'syncpool.max_rate' => '1MB');
for my $run (1 .. $ENV{SYNCPOOL_ROUNDS_RUNS} // 1)
{
	local $ENV{PGOPTIONS} = '-c log_statement=none';
	local $ENV{PGAPPNAME} = 'writer';
	my $output = '';
	my $writers =
	  IPC::Run::start([ @pgbench, $pub->connstr('postgres') ], '<', \undef, '>&', \$output);
	my $errors_since = log_position($sub);

	$since = log_position($pub);
	subscribe($pub, $sub, publication => 'shapes');
	wait_ready($sub);
	$writers->kill_kill;
	unlike($output, qr/error/i, 'the writers have run throughout');
	wait_sql($pub, "SELECT count(*) FROM pg_stat_activity WHERE application_name = 'writer'", '0');
	sql($pub, "SELECT format('COMMIT PREPARED %L', gid) FROM pg_prepared_xacts \\gexec");

	sql($pub, 'DELETE FROM filtered WHERE id % 3 = 0');
	sync_ok($pub, $sub, 'under random writes');
	indexes_ok($sub, 'under random writes');
	is(log_count($sub, qr/ERROR: |copied again/, $errors_since),
		0, '... with no error or new start');
	cmp_ok(log_count($pub, qr/"$_" WHERE \(.* IN \(SELECT/, $since),
		'>', 0, "... and $_ had keys fetched")
	  for @tables;
	unsubscribe($sub);
}

done_testing();
