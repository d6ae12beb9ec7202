# syncpool.verify() on a large table under writes, and on many small ones.
#
# Slow

use strict;
use warnings FATAL => 'all';

use FindBin;
use lib "$FindBin::RealBin/../lib";
use SyncpoolTest;
use Test::More;
use Time::HiRes qw(time);

my $pub = new_publisher();
my $sub = new_subscriber();
my $rows = 1_000_000;

sub timed
{
	my ($what, $query) = @_;
	my $started = time;
	my $result = sql($sub, $query);
	note sprintf('%s: %.1f s', $what, time - $started);
	return $result;
}

my @large = create_tables($pub, $sub, prefix => 'large', rows => $rows);
subscribe($pub, $sub);
wait_ready($sub);

# Four changes in a transaction.
my $writers = start_writers($pub, \@large, rows => $rows - 10, rate => 50);
is(timed('a million rows', <<~'SQL'), 'equal|t', 'a large table is decided under writes');
	SELECT result, publisher_rows = subscriber_rows FROM syncpool.verify('sub')
	SQL
sql($sub, "UPDATE large1 SET note = 'wrong' WHERE id = $rows");
is( timed('and the keys', "SELECT result, detail FROM syncpool.verify('sub')"),
	"different|rows that differ include (id)=($rows)",
	'one wrong row in a million is named');
stop_writers($writers);

# A lock such as TRUNCATE's is granted in the middle of the scan.
my $session = open_session($sub);
my $locker = open_session($sub);
my $scan_lock = "FROM pg_locks WHERE relation = 'large1'::regclass AND mode = 'AccessShareLock'";
my $pid = $session->query_safe('SELECT pg_backend_pid()');
send_sql($session, "SELECT syncpool.verify('sub')");
wait_sql($sub, "SELECT count(*) > 0 $scan_lock AND pid = $pid");
$locker->query_safe('BEGIN; LOCK large1');

# The one that waits may be a parallel worker.
sql_becomes($sub, "SELECT bool_and(NOT granted) $scan_lock", 't', 'the scan gives way');

sql($sub, "SELECT pg_cancel_backend($pid)");
sql_becomes($pub, <<~'SQL', '0', 'a cancelled call leaves no session on the publisher');
	SELECT count(*) FROM pg_stat_activity WHERE application_name = 'syncpool verify'
	SQL
$_->quit for $locker, $session;

sql($pub, 'DROP TABLE large1');
my $schema = join('', map { "CREATE TABLE small$_ AS SELECT $_ AS n;\n" } 1 .. 600);
sql($_, "SET log_statement = none; BEGIN; $schema COMMIT") for $pub, $sub;
wait_caught_up($pub);
sql($sub, 'ALTER SUBSCRIPTION sub REFRESH PUBLICATION WITH (copy_data = false)');
sql($sub, 'UPDATE small599 SET n = 0');
is(timed('600 tables', <<~'SQL'), "different|1|small599\nequal|599|small1", 'many small tables');
	SELECT result, count(*), min(relid::text) FROM syncpool.verify('sub') GROUP BY 1 ORDER BY 1
	SQL

done_testing();
