# syncpool.verify() while the publisher is written to.

use strict;
use warnings FATAL => 'all';

use FindBin;
use lib "$FindBin::RealBin/../lib";
use IPC::Run;
use SyncpoolTest;
use Test::More;

my $pub = new_publisher();
my $sub = new_subscriber();

sub results
{
	my ($tables, $before) = @_;
	return sql($sub,
		($before // '') . "SELECT string_agg(result, ' ') FROM syncpool.verify('sub', $tables)");
}

# The distinct outcomes of several calls.
sub outcomes
{
	my ($tables, $calls) = @_;
	return sql($sub, <<~"SQL");
		SELECT DISTINCT relid, result FROM generate_series(1, $calls) g,
			syncpool.verify(CASE WHEN g > 0 THEN 'sub' END::name, $tables) ORDER BY 1, 2
		SQL
}

my @tables = create_tables($pub, $sub, count => 4, keyless => 2);
my $schema = <<~'SQL';
	CREATE TABLE counter (id int PRIMARY KEY, n int);
	CREATE TABLE roaming (id int PRIMARY KEY, owner int);
	CREATE TABLE tally (owner int, n int);
	CREATE TABLE twins (n int);
	CREATE TABLE quiet (id int PRIMARY KEY);
	ALTER TABLE tally REPLICA IDENTITY FULL;
	ALTER TABLE twins REPLICA IDENTITY FULL;
	SQL
sql($sub, $schema);
sql($pub, $schema . <<~'SQL');
	INSERT INTO counter VALUES (0, 0), (1, 0);
	INSERT INTO roaming VALUES (0, 0), (1, 1);
	INSERT INTO tally VALUES (0, 0), (1, 0);
	INSERT INTO twins VALUES (0), (0), (1), (1);
	INSERT INTO quiet VALUES (1);
	SQL
subscribe($pub, $sub);
wait_ready($sub);

my $list = join(', ', map { "'$_'" } @tables);
for my $commit ('on', 'off')
{
	my $writers = start_writers($pub, \@tables, settings => "synchronous_commit=$commit");
	is( outcomes($list, 8),
		join("\n", map { "$_|equal" } @tables),
		"right tables are equal, with synchronous_commit = $commit");
	stop_writers($writers);
}

# Every row of these tables changes all the time, some of them their key.
my $script = $pub->basedir . '/hot.sql';
PostgreSQL::Test::Utils::append_to_file($script, <<~'SQL');
	BEGIN;
	UPDATE counter SET n = n + 1 WHERE id = :client_id;
	UPDATE roaming SET id = id + 2 WHERE owner = :client_id;
	UPDATE tally SET n = n + 1 WHERE owner = :client_id;
	COMMIT;
	INSERT INTO twins VALUES (:client_id);
	DELETE FROM twins WHERE ctid = (SELECT min(ctid) FROM twins WHERE n = :client_id);
	SQL
my $bench = IPC::Run::start(
	[   'pgbench', '--no-vacuum', '--time=600', '--client=2', '--rate=200', "--file=$script",
		$pub->connstr('postgres') . ' options=-clog_statement=none' ],
	'>&',
	\my $output);
wait_sql($sub, 'SELECT min(n) > 10 FROM counter');

my $hot = "'counter', 'roaming', 'tally', 'twins'";
is( outcomes($hot, 15),
	"counter|equal\nroaming|equal\ntally|equal\ntwins|equal",
	'hot rows are decided');

sql($sub, <<~'SQL');
	BEGIN;
	LOCK counter, roaming, tally, twins;
	DELETE FROM counter WHERE id = 1;
	DELETE FROM roaming WHERE owner = 1;
	DELETE FROM tally WHERE owner = 1;
	DELETE FROM twins WHERE ctid = (SELECT min(ctid) FROM twins WHERE n = 1);
	COMMIT;
	SQL
is( outcomes($hot, 15),
	"counter|different\nroaming|different\ntally|different\ntwins|different",
	'a missing row is found although it keeps changing');
$bench->kill_kill;
wait_sql($pub, "SELECT count(*) FROM pg_stat_activity WHERE application_name = 'pgbench'", '0');

my $session = open_session($sub);
my $verify_quiet =
  "SELECT result, publisher_rows, subscriber_rows FROM syncpool.verify('sub', 'quiet')";
my $rows = 1;

sub add_row
{
	my ($before) = @_;
	sql($pub, ($before // '') . 'INSERT INTO quiet VALUES (' . ++$rows . ')');
	return;
}

for my $level ('REPEATABLE READ', 'SERIALIZABLE')
{
	$session->query_safe("BEGIN ISOLATION LEVEL $level READ ONLY; SELECT FROM quiet");
	add_row('SET synchronous_commit = off;');
	is($session->query_safe($verify_quiet), "equal|$rows|$rows", "a caller in $level");
	$session->query_safe('COMMIT');
}

# An open transaction on the publisher is in nobody's way.
my $writer = open_session($pub);
$writer->query_safe('BEGIN; INSERT INTO quiet VALUES (0)');
is(results("'quiet'"), 'equal', 'equal despite an open transaction');
is(results("'quiet'", 'BEGIN; DELETE FROM quiet;'), 'different', 'different despite one');
$writer->query_safe('ROLLBACK');

# A commit that waits for a standby has been applied here, and is invisible there.
sql($pub, "ALTER SYSTEM SET synchronous_standby_names = 'absent'; SELECT pg_reload_conf()");
wait_sql($pub, 'SHOW synchronous_standby_names', 'absent');
sql($pub, 'CHECKPOINT');
send_sql($writer, 'INSERT INTO quiet VALUES (' . ++$rows . ')');
wait_sql($sub, 'SELECT count(*) FROM quiet', $rows);
like(
	sql($sub, "SELECT result, detail FROM syncpool.verify('sub', 'quiet')"),
	qr/^undecided\|.*may be committing/,
	'a commit that is applied but not visible is no difference');
sql($pub, 'ALTER SYSTEM RESET synchronous_standby_names; SELECT pg_reload_conf()');
$writer->query_safe('SELECT');

# A lagging apply worker is waited for.
my $blocker = open_session($sub);
$blocker->query_safe('BEGIN; LOCK quiet IN SHARE MODE');
add_row();
send_sql($session, $verify_quiet);
wait_sql($pub, "SELECT count(*) FROM pg_stat_activity WHERE application_name = 'syncpool verify'",
	'2');
$blocker->query_safe('COMMIT');
is($session->query_safe(''), "equal|$rows|$rows", 'a lagging apply worker is waited for');

# Runs verify on "quiet", with $meanwhile called at a stop point.
sub interrupted
{
	my ($point, $meanwhile) = @_;

	set_stop_point($sub, $point);
	send_sql($session, $verify_quiet);
	wait_stop_point($sub, $point);
	$meanwhile->();
	wait_caught_up($pub);
	sql($sub, 'VACUUM quiet');
	clear_stop_point($sub, $point);
	return $session->query_safe('');
}

SKIP:
{
	skip 'needs stop points', 4 unless has_stop_points($sub);

	my $rewrite = sub {
		sql($pub, 'UPDATE quiet SET id = id + 100; DELETE FROM quiet WHERE id % 100 = ' . $rows--);
	};
	my $before = $rows;
	is(interrupted('verify-snapshot', $rewrite),
		"equal|$before|$before", 'transactions after the snapshot are taken back');

	set_stop_point($sub, 'verify-rewind', 'off');
	like(interrupted('verify-snapshot', $rewrite),
		qr/^different/, 'without that, the verdict is wrong');
	clear_stop_point($sub, 'verify-rewind');

	# wait_caught_up() would hang if the TRUNCATE had to wait for us.
	my $truncate = sub { sql($pub, 'TRUNCATE quiet; INSERT INTO quiet VALUES (1)') };
	is(interrupted($_, $truncate), 'equal|1|1', "a TRUNCATE at $_")
	  for 'verify-snapshot', 'verify-scan';
}

$_->quit for $session, $writer, $blocker;
done_testing();
