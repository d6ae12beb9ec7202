# Sync many tables from a publisher that is being written to, and show the pool
# at work.  "make demo" runs this.

use strict;
use warnings FATAL => 'all';

# PostgreSQL::Test sends standard output to its log, so keep the terminal.
my $terminal;
BEGIN { open $terminal, '>&', \*STDOUT or die "could not duplicate standard output: $!" }

use SyncpoolTest;
use Test::More;
use Time::HiRes qw(time);

sub show
{
	my ($format, @values) = @_;
	printf $terminal "$format\n", @values;
	$terminal->flush;
	return;
}

# Print the progress whenever it has moved, until every table is ready.
sub follow_sync
{
	my ($session, $count, $started) = @_;
	my $shown = '';

	return wait_until(
		'the sync to finish',
		sub {
			my $status = $session->query_safe(<<~'SQL');
				SELECT tables_ready FROM syncpool.progress;
				SELECT format('worker %s (pid %s)  %-11s  %4s tables done  %s',
					worker_id, pid, state, tables_done, 'slot ' || slot_name)
				FROM syncpool.workers ORDER BY worker_id;
				SQL
			my ($ready, @workers) = split /\n/, $status;

			if ($status ne $shown)
			{
				show('%5.2f s  %d of %d tables ready', time - $started, $ready, $count);
				show('           %s', $_) for @workers;
				$shown = $status;
			}
			return $ready == $count;
		});
}

my ($count) = @ARGV;

# The notes of PostgreSQL::Test belong in its log only.
Test::More->builder->output(\*STDOUT);

show('Starting a stock publisher, and a subscriber with pg_syncpool.');
my $pub = new_publisher(conf => 'log_statement = none');
my $sub = new_subscriber(conf => 'log_statement = none');

show('Creating %d tables of 100 rows.', $count);
my @tables = create_tables($pub, $sub, count => $count, keyless => int($count / 10));

show('Starting 4 clients that write to them throughout.');
my $writers = start_writers($pub, \@tables);
my $session = open_session($sub);

show("\nCREATE SUBSCRIPTION sub CONNECTION '...' PUBLICATION pub;\n");
my $started = time;
subscribe($pub, $sub);
follow_sync($session, $count, $started);
$session->quit;
stop_writers($writers);

show("\nComparing row counts and checksums of every table.");
if (my @different = differing_tables($pub, $sub))
{
	show('Different: %s', $_) for @different;
	exit 1;
}
show('All %d tables are equal on both servers.', $count);
