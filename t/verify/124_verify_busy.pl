# verify() decides about tables that never rest, with no slot to be had

use strict;
use warnings FATAL => 'all';

use FindBin;
use lib "$FindBin::RealBin/../lib";
use IPC::Run;
use SyncpoolTest;
use Test::More;

my $pub = new_publisher();
my $sub = new_subscriber();

my $schema = <<~'SQL';
	CREATE TABLE keyed (id int PRIMARY KEY, n int);
	CREATE TABLE keyless (id int, n int, j json, p point, i interval);
	ALTER TABLE keyless REPLICA IDENTITY FULL;
	SQL
sql($sub, $schema);
sql($pub, $schema . <<~'SQL');
	INSERT INTO keyed SELECT generate_series(0, 4), 0;
	INSERT INTO keyless SELECT generate_series(0, 4), 0, '{ }', '(1,2)', '1 mon';
	SQL
subscribe($pub, $sub);
wait_ready($sub);

# No replication slot can be created while this is open.
my $idler = open_session($pub);
$idler->query_safe('BEGIN; SELECT txid_current()');

my $script = $pub->basedir . '/hot.sql';
PostgreSQL::Test::Utils::append_to_file($script, <<~'SQL');
	WITH k AS (UPDATE keyed SET n = n + 1 WHERE id = :client_id)
	UPDATE keyless SET n = n + 1 WHERE id = :client_id;
	SQL
my $bench = IPC::Run::start(
	[   'pgbench', '--no-vacuum', '--time=600', '--client=4', '--rate=1500', "--file=$script",
		$pub->connstr('postgres') . ' options=-clog_statement=none' ],
	'>&',
	\my $output);
wait_sql($sub, 'SELECT min(n) > 10 FROM keyed WHERE id < 4');

my $outcomes = <<~'SQL';
	SELECT DISTINCT relid, result FROM generate_series(1, 10) g,
		syncpool.verify(CASE WHEN g > 0 THEN 'sub' END::name) ORDER BY 1, 2
	SQL
my $since = log_position($pub);
is(sql($sub, $outcomes), "keyed|equal\nkeyless|equal", 'right tables are equal');

sql($sub, "UPDATE keyed SET n = -1 WHERE id = 4; UPDATE keyless SET i = '30 days' WHERE id = 4");
is(sql($sub, $outcomes), "keyed|different\nkeyless|different", 'wrong ones are different');
is(log_count($pub, qr/CREATE_REPLICATION_SLOT/, $since), 0, 'no slot was asked for');
$bench->kill_kill;
wait_sql($pub, "SELECT count(*) FROM pg_stat_activity WHERE application_name = 'pgbench'", '0');
sql($sub, 'UPDATE keyed SET n = 0 WHERE id = 4');

SKIP:
{
	skip 'needs stop points', 2 unless has_stop_points($sub);

	# Commits fall between the two positions at every attempt.
	my $session = open_session($sub);
	my $attempts = sub {
		my $start = log_position($pub);

		set_stop_point($sub, 'verify-position');
		send_sql($session, "SELECT result FROM syncpool.verify('sub', 'keyed')");
		wait_stop_point($sub, 'verify-position');
		sql($pub, 'UPDATE keyed SET n = n + 1');
		clear_stop_point($sub, 'verify-position');
		return $session->query_safe('') . ' ' . log_count($pub, qr/count\(\*\), sum\(h\)/, $start);
	};

	set_stop_point($sub, 'verify-prompt-position', 'off');
	is($attempts->(), 'equal 1', 'a commit in the instant of the snapshot is placed by its xid');
	set_stop_point($sub, 'verify-notes', 'off');
	isnt($attempts->(), 'equal 1', '... and is in doubt without that');
	$session->quit;
}

$idler->quit;
done_testing();
