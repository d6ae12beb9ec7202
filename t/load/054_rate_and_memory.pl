# syncpool.max_rate, and a worker's memory as a table grows

use strict;
use warnings FATAL => 'all';

use FindBin;
use lib "$FindBin::RealBin/../lib";
use PostgreSQL::Test::Utils;
use SyncpoolTest;
use Test::More;

my $pub = new_publisher();
my $sub = new_subscriber(conf => <<~'CONF');
	syncpool.defer_indexes_threshold = 64kB
	syncpool.split_threshold = 1MB
	syncpool.idle_timeout = 20ms
	syncpool.auto_analyze = off
	max_sync_workers_per_subscription = 3
	maintenance_work_mem = 1MB
	shared_buffers = 1MB
	wal_buffers = 256kB
	autovacuum = off
	CONF

create_tables($pub, $sub, prefix => 'large', rows => 200_000);
create_tables($pub, $sub, prefix => 'tenth', rows => 20_000);
sql($pub, "CREATE PUBLICATION $_ FOR TABLE ${_}1") for qw(large tenth);
sql($sub, "CREATE INDEX ON ${_}1 (note)") for qw(large tenth);

# The bytes copied, and a time before and one after they were counted.
sub sample
{
	return split /\|/, sql($sub, <<~'SQL');
		SELECT bytes_copied, extract(epoch FROM statement_timestamp()),
			extract(epoch FROM clock_timestamp())
		FROM syncpool.tables
		SQL
}

# A busy machine can fall short of the limit for a while, but never get ahead of it by
# more than a constant: a tenth of a second's worth, and for each worker the 64 kB that
# it is paying for and those that the reload forgave it.
sub rate_ok
{
	my ($setting, $limit) = @_;
	my $lead = $limit / 10 + 3 * 2 * 64 * 1024;
	my $window = 2;
	my ($bytes, $seconds);

	reload_settings($sub, 'syncpool.max_rate' => $setting);

	# The window begins once the new limit is in force.
	my ($at_reload) = sample();
	wait_until('the new limit', sub { (sample())[0] >= $at_reload + $limit / 2 });
	wait_until(
		sub { "a rate near $setting, not $bytes bytes in $seconds s" },
		sub {
			my ($before, $start) = sample();
			my ($after, undef, $end) = @{
				wait_until('the end of the window',
					sub { my @now = sample(); $now[1] >= $start + $window && \@now }) };

			($bytes, $seconds) = ($after - $before, $end - $start);
			return 1 if $bytes >= 0.9 * $limit * $seconds;

			# Start over, or the table could run out.
			sql($sub, "SELECT syncpool.resync('sub', 'large1')");
			wait_sql($sub, "SELECT bytes_copied >= $limit / 2 FROM syncpool.tables");
			return 0;
		});
	return cmp_ok(
		$bytes, '<=',
		$limit * $seconds + $lead,
		"three workers together read $setting a second");
}

reload_settings($sub, 'syncpool.max_rate' => '1kB');
subscribe($pub, $sub, publication => 'large');
wait_sql($sub, "SELECT count(*) FROM syncpool.workers WHERE state = 'copying'", 3);
wait_sql($sub, 'SELECT bytes_copied > 0 FROM syncpool.tables');
rate_ok('1MB', 1024 * 1024);
rate_ok('2MB', 2048 * 1024);

# At this rate a row takes a minute.
reload_settings($sub, 'syncpool.max_rate' => '1B');
sql($sub, "SELECT syncpool.resync('sub', 'large1')");
sql_becomes($sub, "SELECT state = 'copying' AND bytes_copied > 0 FROM syncpool.tables",
	't', 'a copy is under way');
reload_settings($sub, 'syncpool.max_rate' => 0);
sync_ok($pub, $sub, 'with the limit lifted');
unsubscribe($sub);

# In kB, the most that a new worker has held by the time it has built the indexes.
sub peak_memory
{
	my ($publication) = @_;

	wait_sql($sub, 'SELECT count(*) FROM syncpool.workers', 0);
	set_stop_point($sub, 'after-index-build');
	subscribe($pub, $sub, publication => $publication);
	my $pid = wait_stop_point($sub, 'after-index-build');
	my ($peak) = slurp_file("/proc/$pid/status") =~ /^VmHWM:\s*(\d+) kB/m;
	clear_stop_point($sub, 'after-index-build');
	wait_ready($sub);
	unsubscribe($sub);
	return $peak;
}

SKIP:
{
	skip 'needs stop points', 2 unless has_stop_points($sub);
	skip 'needs the peak memory of a process', 2
	  unless -r '/proc/self/status' && slurp_file('/proc/self/status') =~ /^VmHWM:/m;
	skip 'AddressSanitizer holds on to freed memory', 2
	  if $ENV{ASAN_OPTIONS};

	# The larger table is 15 MB more to read, and 10 MB more to sort.
	for my $threshold ('1MB', -1)
	{
		reload_settings($sub, 'syncpool.split_threshold' => $threshold);
		my ($tenth, $large) = map { peak_memory($_) } qw(tenth large);
		cmp_ok($large - $tenth,
			'<', 3072,
			"split threshold $threshold: $tenth kB, and $large kB for ten times the rows");
	}
}

done_testing();
