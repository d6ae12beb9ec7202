# Commands in random order while tables sync under writes, with no stop point.

use strict;
use warnings FATAL => 'all';

use FindBin;
use lib "$FindBin::RealBin/../lib";
use List::Util qw(shuffle);
use PostgreSQL::Test::Utils;
use SyncpoolTest;
use Test::More;

my $seed = $ENV{SYNCPOOL_SEED} // 1;
my $rounds = $ENV{SYNCPOOL_ROUNDS} // 2;
srand($seed);
note "SYNCPOOL_SEED=$seed";

# The rate makes the sync outlast the commands.
my $pub = new_publisher();
my $sub = new_subscriber(conf => <<~'CONF');
	syncpool.split_threshold = 256kB
	syncpool.defer_indexes_threshold = 0
	syncpool.max_rate = 1MB
	CONF

my @tables = (
	create_tables($pub, $sub, count => 30, keyless => 10),
	create_tables($pub, $sub, prefix => 'big', rows => 5000));
create_tables($pub, $sub, prefix => 'extra');
sql($pub, 'CREATE PUBLICATION pub FOR TABLE ' . join(', ', @tables));
sql($pub, 'CREATE PUBLICATION extra FOR TABLE extra1');
sql($sub, 'CREATE ROLE heir SUPERUSER LOGIN');

my $alter = 'ALTER SUBSCRIPTION sub';
my $connection = $pub->connstr('postgres') =~ s/'/''/gr;

# Each pair is run in order, with some time for the workers in between.
my @pairs = (
	[ "$alter DISABLE", "$alter ENABLE" ],
	[ "$alter OWNER TO heir", "$alter OWNER TO CURRENT_USER" ],
	[ "$alter RENAME TO renamed", 'ALTER SUBSCRIPTION renamed RENAME TO sub' ],
	[ "$alter SET (binary = true)", "$alter SET (binary = false)" ],
	[ "$alter CONNECTION '$connection connect_timeout=100'", "$alter CONNECTION '$connection'" ],
	[ "$alter ADD PUBLICATION extra", "$alter DROP PUBLICATION extra; TRUNCATE extra1" ],
	[ "$alter REFRESH PUBLICATION", "$alter SET PUBLICATION pub" ],
	[ "SELECT syncpool.set_enabled('sub', false)", "SELECT syncpool.set_enabled('sub', true)" ],
	[ 'DROP EXTENSION pg_syncpool', 'CREATE EXTENSION pg_syncpool' ]);

# A handover is refused while copied tables wait for a worker that is busy with a copy.
sub run_until_accepted
{
	my ($command) = @_;
	my $error;

	wait_until($command,
		sub { ($error = sql_error($sub, $command)) !~ /cannot hand subscription/ });
	return $error;
}

my $writers = start_writers($pub, \@tables, clients => 2, long_ms => 20);
for my $round (1 .. $rounds)
{
	my $errors = '';

	unsubscribe($sub) if $round > 1;
	subscribe($pub, $sub);
	for my $command (map { @$_ } shuffle(@pairs))
	{
		wait_writes($writers, 1 + int(rand(40)));
		$errors .= run_until_accepted($command);
	}

	is($errors, '', "round $round: every command succeeds");

	wait_ready($sub);
	stop_writers($writers);
	tables_equal_ok($pub, $sub, "round $round");
	no_leftovers_ok($pub, $sub, "round $round");
	$writers = start_writers($pub, \@tables, clients => 2, long_ms => 20) if $round < $rounds;
}
unlike(slurp_file($sub->logfile), qr/deadlock detected/, 'nothing deadlocked');

done_testing();
