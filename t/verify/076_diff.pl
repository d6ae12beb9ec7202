# syncpool.diff(), and how it and verify() treat the publisher: code, load and doubts.

use strict;
use warnings FATAL => 'all';

use FindBin;
use lib "$FindBin::RealBin/../lib";
use SyncpoolTest;
use Test::More;

my $pub = new_publisher();
my $sub = new_subscriber(conf => "client_min_messages = warning\nmax_worker_processes = 12");

sub diff
{
	my ($table, $before, $max_rows) = @_;
	return ($before // '')
	  . "; SELECT * FROM syncpool.diff('sub', '$table', @{[ $max_rows // 1000 ]}) ORDER BY 1, 2";
}

sub verify
{
	my ($table) = @_;
	return "SELECT concat_ws(': ', result, detail) FROM syncpool.verify('sub', '$table')";
}

my $common = <<~'SQL';
	CREATE TABLE keyed (a int, b text, v int, PRIMARY KEY (a, b));
	CREATE TABLE keyless (n numeric, at timestamptz, list int[]);
	CREATE TABLE large (id int PRIMARY KEY, pad text);
	CREATE TABLE trapped (id int PRIMARY KEY, j jsonb);
	CREATE TABLE trapped_generated (id int PRIMARY KEY, g int GENERATED ALWAYS AS (id) STORED);
	CREATE TABLE unplannable (id int PRIMARY KEY, lat float8);
	CREATE TABLE filtered (id int PRIMARY KEY, hidden text);
	CREATE TABLE twin (id int PRIMARY KEY);
	SQL
sql($sub, $common);

# The second function fails when it is planned, as earthdistance 1.1 does without a search path.
sql($pub, $common . <<~'SQL');
	ALTER TABLE keyed REPLICA IDENTITY FULL;
	INSERT INTO keyed SELECT g, 'k', 0 FROM generate_series(1, 20) g;
	INSERT INTO keyless VALUES (1.0, '2020-01-01Z', '{1}'), (1.0, '2020-01-01Z', '{1}');
	INSERT INTO large SELECT g, repeat('x', 400) FROM generate_series(1, 30000) g;
	INSERT INTO trapped VALUES (1, '"a\tb"'), (2, NULL);
	INSERT INTO trapped_generated VALUES (1);
	INSERT INTO unplannable VALUES (1, 0.1);
	INSERT INTO filtered VALUES (1, 'secret'), (2, 'secret');
	INSERT INTO twin VALUES (1);

	CREATE ROLE alice;
	CREATE FUNCTION trap() RETURNS int IMMUTABLE LANGUAGE plpgsql
		AS $$ BEGIN RAISE LOG 'trap run by %', current_user; RETURN 0; END $$;
	ALTER FUNCTION trap OWNER TO alice;
	CREATE INDEX ON trapped ((id + trap()));
	CREATE INDEX ON trapped_generated ((id + trap()));
	CREATE FUNCTION to_earth(float8) RETURNS float8 IMMUTABLE RETURN $1;
	CREATE INDEX ON unplannable (to_earth(lat));
	CREATE OR REPLACE FUNCTION to_earth(float8) RETURNS float8 IMMUTABLE RETURN $1 + 1 / 0;
	CREATE PUBLICATION pub FOR TABLE keyed, keyless, large, trapped, trapped_generated, unplannable,
		twin, filtered (id) WHERE (id = 1);
	SQL
subscribe($pub, $sub);
wait_ready($sub);

is(sql($sub, diff('keyed')), '', 'no rows for a table that is right');
my $damage = <<~'SQL';
	BEGIN; DELETE FROM keyed WHERE a = 1; UPDATE keyed SET v = 1 WHERE a = 2;
	INSERT INTO keyed VALUES (0, 'z')
	SQL
is(sql($sub, diff('keyed', $damage)), <<~'ROWS' =~ s/\n$//r, 'each kind, by key');
	{"a": 0, "b": "z"}|extra
	{"a": 1, "b": "k"}|missing
	{"a": 2, "b": "k"}|changed
	ROWS
is( sql($sub, diff('keyless', "BEGIN; SET TimeZone = 'Asia/Tokyo'; UPDATE keyless SET n = 2")),
	join("\n",
		('{"n": 1.0, "at": "2020-01-01T09:00:00+09:00", "list": [1]}|missing') x 2,
		('{"n": 2, "at": "2020-01-01T09:00:00+09:00", "list": [1]}|extra') x 2),
	'without a key, whole rows and each copy');
like(
	sql_error($sub, diff('keyed', $damage, 2)),
	qr/more rows .* than the 2 listed/,
	'there are more');
is(sql_error($sub, diff('keyed', $damage, 3)), '', '... or just so many');
like(sql_error($sub, diff('keyed', '', -1)), qr/must not be negative/, 'a negative limit');
like(
	sql_error($sub, diff('keyed', 'BEGIN; ALTER TABLE keyed DROP v')),
	qr/ERROR: .* has no column "v"/,
	'no rows would be a promise');

# Nothing that is not published, and nobody's code.
is(sql($sub, diff('filtered', 'BEGIN; DELETE FROM filtered')), '{"id": 1}|missing', 'a row filter');
sql($pub, 'CREATE TABLE secret (id int PRIMARY KEY); INSERT INTO secret VALUES (42)');
my $rename = 'BEGIN; ALTER TABLE twin RENAME TO secret';
like(sql_error($sub, diff('secret', $rename)), qr/ERROR: .*no publication/, 'an unpublished name');
is(sql($sub, "$rename; SELECT result, publisher_rows FROM syncpool.verify('sub', 'secret')"),
	'undecided|', '... is not even counted');

my $since = log_position($pub);
for my $table ('trapped', 'unplannable')
{
	is(sql($sub, verify($table)), 'equal', "$table: verify");
	sql($sub, "DELETE FROM $table WHERE id = 1");
	is(sql($sub, diff($table)), '{"id": 1}|missing', "$table: diff");
	is(sql($sub, "SELECT * FROM syncpool.repair('sub', '$table'); " . verify($table)),
		"$table|1|0|0\nequal", "$table: repair");
}
like(
	sql($sub, verify('trapped_generated')),
	qr/^undecided: .* generated column "g" .* not safe/,
	'a column that COPY cannot read');
is(log_count($pub, qr/LOG: +trap run by/, $since), 0, "the owner's function has not run");
ok(log_count($pub, qr/division by zero/, $since), 'planning did fail');
wait_ready($sub);

sql($pub, <<~'SQL');
	CREATE ROLE reader LOGIN REPLICATION;
	GRANT SELECT ON twin TO reader;
	ALTER TABLE twin ENABLE ROW LEVEL SECURITY;
	SQL
my $conninfo = $pub->connstr('postgres') =~ s/'/''/gr;
my $hidden = "BEGIN; DELETE FROM twin; ALTER SUBSCRIPTION sub CONNECTION '$conninfo user=reader'";
like(
	sql($sub, "$hidden; " . verify('twin')),
	qr/^undecided: row-level/,
	'hidden rows are not equal');
like(sql_error($sub, diff('twin', $hidden)), qr/ERROR: .*row-level/, '... nor without differences');

# A large table is read in ranges by two sessions, and little of it is sent.
sql($sub, "UPDATE large SET pad = '' WHERE id IN (5, 29999)");
$since = log_position($pub);
is(sql($sub, diff('large')), qq({"id": 5}|changed\n{"id": 29999}|changed), 'two rows of many');
my $log = PostgreSQL::Test::Utils::slurp_file($pub->logfile, $since);
my $fetched = 0;
$fetched += sql($pub, "SELECT count(*) FROM ($_) r") for $log =~ /COPY \((SELECT .*?)\) TO STDOUT/g;
ok($fetched >= 2 && $fetched < 300, "... for which $fetched rows are fetched");

reload_settings($sub, 'syncpool.max_rate' => '3MB');
$since = log_position($pub);
like(
	sql_error($sub, 'SET client_min_messages = notice; ' . verify('large')),
	qr/NOTICE: +\[#*\.*\] [\d.]+%, 0 of 1 tables compared, .* of 1\d MB/,
	'under max_rate it takes long enough for notices');
$log = PostgreSQL::Test::Utils::slurp_file($pub->logfile, $since);
my %sessions = map { ($_ => 1) } $log =~ /\[(\d+)\].*ctid >=/g;
is(scalar(keys %sessions), 2, '... in as many sessions as max_sync_workers_per_subscription');

# Too slow for one snapshot.
reload_settings($sub, 'syncpool.max_rate' => '5MB', 'syncpool.max_snapshot_age' => '1s');
my $counted = "SELECT result, publisher_rows, subscriber_rows FROM syncpool.verify('sub', 'large')";
sql($sub, "UPDATE large SET pad = repeat('x', 400) WHERE id = 5");
is(sql($sub, verify('large')), 'different: rows that differ include (id)=(29999)', 'in slices');
sql($sub, "UPDATE large SET pad = repeat('x', 400) WHERE id = 29999");
$since = log_position($pub);
is(sql($sub, $counted), 'equal|30000|30000', '... a table that is right is equal');
cmp_ok(log_count($pub, qr/pg_export_snapshot/, $since), '>=', 4, '... under several snapshots');
ok(log_count($pub, qr/"id" BETWEEN/, $since), '... by ranges of its key');

SKIP:
{
	skip 'needs stop points', 2 unless has_stop_points($sub);

	my $session = open_session($sub);
	my $escape = sub {
		sql($sub, 'DELETE FROM large WHERE id = 30000');
		set_stop_point($sub, 'verify-slice');
		send_sql($session, $counted);
		wait_stop_point($sub, 'verify-slice');
		sql($pub, 'UPDATE large SET id = 0 WHERE id = 30000');
		clear_stop_point($sub, 'verify-slice');
		my $result = $session->query_safe('');
		sql($pub, "DELETE FROM large WHERE id = 0; INSERT INTO large VALUES (30000, '')");
		wait_caught_up($pub);
		return $result;
	};

	is($escape->(), 'different|30000|29999', 'a missing row that moves to a slice that has passed');
	set_stop_point($sub, 'verify-count', 'off');
	like($escape->(), qr/^equal/, '... is missed without the last count');
	clear_stop_point($sub, 'verify-count');
	$session->quit;
}
reload_settings($sub, 'syncpool.max_rate' => 0);

# Just after the snapshot, the missing row gets another key and its twin the old one.
SKIP:
{
	skip 'needs stop points', 3 unless has_stop_points($sub);

	my $session = open_session($sub);
	my $id = 1;
	my $hide = sub {
		sql($sub, "DELETE FROM twin WHERE id = $id");
		set_stop_point($sub, 'verify-prompt-position', 'off');
		set_stop_point($sub, 'verify-position');
		send_sql($session, verify('twin'));
		wait_stop_point($sub, 'verify-position');
		sql($pub,
			"BEGIN; UPDATE twin SET id = -$id WHERE id = $id; INSERT INTO twin VALUES ($id); COMMIT"
		);
		clear_stop_point($sub, $_) for 'verify-prompt-position', 'verify-position';
		return $session->query_safe('');
	};

	is($hide->(), 'different: rows that differ include (id)=(1)', 'a twin hides no missing row');

	# From here on, as with a standby, only its position tells where a commit lies.
	set_stop_point($sub, 'verify-notes', 'off');
	sql($pub, 'DELETE FROM twin; INSERT INTO twin VALUES (' . ++$id . ')');
	wait_caught_up($pub);
	is($hide->(), 'different: rows that differ include (id)=(-2)', '... nor if it is in doubt');

	sql($pub, 'DELETE FROM twin; INSERT INTO twin VALUES (' . ++$id . ')');
	wait_caught_up($pub);
	set_stop_point($sub, 'verify-doubt', 'off');
	is($hide->(), 'equal', '... as it would if doubts were ignored');
	clear_stop_point($sub, 'verify-doubt');

	# Every ordinary cut has doubts, so it takes one from a slot.
	sql($pub, 'DELETE FROM twin');
	$since = log_position($pub);
	set_stop_point($sub, 'verify-prompt-position', 'off');
	set_stop_point($sub, 'verify-position');
	set_stop_point($sub, 'verify-snapshot');
	send_sql($session, verify('twin'));
	for my $round (1, 2)
	{
		wait_stop_point($sub, 'verify-position');
		sql($pub, "INSERT INTO twin VALUES ($round)");
		clear_stop_point($sub, 'verify-position');
		wait_stop_point($sub, 'verify-snapshot');
		set_stop_point($sub, 'verify-position') if $round == 1;
		set_stop_point($sub, 'verify-scan');
		clear_stop_point($sub, 'verify-snapshot');
		wait_stop_point($sub, 'verify-scan');
		set_stop_point($sub, 'verify-snapshot') if $round == 1;
		clear_stop_point($sub, 'verify-scan');
	}
	is( $session->query_safe('') . ' '
		  . log_count($pub, qr/CREATE_REPLICATION_SLOT syncpool_verify/, $since) =~ s/[1-9]/slot/r,
		'equal slot',
		'lasting doubts are settled by a temporary slot');
	clear_stop_point($sub, $_) for 'verify-prompt-position', 'verify-notes';
	$session->quit;
}

no_leftovers_ok($pub, $sub, 'in the end');
done_testing();
