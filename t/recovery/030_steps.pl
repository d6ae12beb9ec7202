# An error, a terminated worker and a crash at every step of a batch
#
# Slow

use strict;
use warnings FATAL => 'all';

use FindBin;
use lib "$FindBin::RealBin/../lib";
use SyncpoolTest;
use Test::More;

my $sub = new_subscriber(conf => "max_sync_workers_per_subscription = 1\nautovacuum = off");
plan skip_all => 'needs stop points' unless has_stop_points($sub);
my $pub = new_publisher(conf => 'autovacuum = off');
my @tables = create_tables($pub, $sub, count => 2, keyless => 1, rows => 20);

my @before_snapshot = qw(during-survey before-record after-record before-slot-create
  after-slot-create before-snapshot after-snapshot);
my @copying = qw(during-copy before-copy-commit);
my @copied = qw(after-copy-commit before-catchup-commit after-catchup-commit before-cutover
  before-cutover-commit after-cutover-commit before-slot-drop after-slot-drop);

my %inflict = (
	error => sub {
		my ($point) = @_;
		my $since = log_position($sub);
		set_stop_point($sub, $point, 'error');
		wait_log($sub, qr/ERROR: +failed at stop point "$point"/, $since);
	},
	termination => sub {
		my ($point, $pid) = @_;
		terminate_process($sub, $pid);
		clear_stop_point($sub, $point);
	},
	crash => sub {
		my ($point) = @_;
		$sub->stop('immediate');
		clear_stop_point($sub, $point);
		$sub->start;
	});

sub change { return change_rows($pub, @tables) }

for my $point (@before_snapshot, @copying, @copied)
{
	my $meanwhile = (grep { $_ eq $point } @before_snapshot) ? undef : \&change;

	for my $fault (sort keys %inflict)
	{
		my $since = log_position($pub);
		my $pid = subscribe_until($pub, $sub, $point, $meanwhile);

		change();
		$inflict{$fault}->($point, $pid);
		change();
		sync_ok($pub, $sub, "$fault at $point");

		# A crash can take back the copy's commit, which is asynchronous.
		is(copies_since($pub, 't2', $since), 1, "$fault at $point: not copied again")
		  if $fault ne 'crash' && grep { $_ eq $point } @copied;
		unsubscribe($sub);
	}
}

set_stop_point($sub, 'before-attach', 'fatal');
subscribe($pub, $sub);
wait_stop_point($sub, 'before-attach');
sync_ok($pub, $sub, 'a worker that dies before it has joined the pool');

done_testing();
