# The program killed at each of its steps, and either server crashed there.
#
# All three faults at every step take minutes, so by default they take turns.
# SYNCPOOL_FAULTS=all runs every combination.
#
# Needs servers: 15
# Slow

use strict;
use warnings FATAL => 'all';

use FindBin;
use lib "$FindBin::RealBin/../lib";
use SyncpoolTest;
use SyncpoolTest::Command;
use Test::More;

my $m = new_migration();
plan skip_all => 'needs stop points' unless has_stop_points($m->{target});

my @faults = qw(kill source target);
my $all = ($ENV{SYNCPOOL_FAULTS} // '') eq 'all';

sub never_both_ok
{
	my ($name) = @_;
	return ok(!(takes_writes($m, 'source') && takes_writes($m, 'target')),
		"$name: at most one server takes writes");
}

# Run the command up to the point, and kill it or crash a server there.
sub interrupt
{
	my ($point, $fault, @command) = @_;
	my $process = suspend_cli($m, $point, @command);

	if ($fault eq 'kill')
	{
		$process->{harness}->signal('KILL');
	}
	else
	{
		$m->{$fault}->stop('immediate');
		$process->{harness}->signal('CONT');
	}
	finish_cli($process);
	$m->{$fault}->start if $fault ne 'kill';
	return;
}

# Each point is further on than the last, so one migration meets them all.
sub migrate_through_faults
{
	my ($turn) = @_;

	for my $point (
		qw(checked database-created source-recorded target-fenced roles-copied schema-part
		schema-copied identities-given published slot-created subscribed enabled synced verified))
	{
		my $fault = $faults[ $turn++ % @faults ];

		# More entries than one transaction of the restore takes.
		admin($m, 'source', <<~"SQL") if $point eq 'schema-part';
			SELECT format('CREATE DOMAIN %s AS int; COMMENT ON DOMAIN %1\$s IS %1\$L', 'd${turn}_' || g)
			FROM generate_series(1, 210) g \\gexec
			SQL
		interrupt($point, $fault, 'migrate', '--jobs=3');
		ok(takes_writes($m, 'source'), "migrate, $fault at $point: the source takes writes");
		never_both_ok("migrate, $fault at $point") if $point !~ /checked|created|recorded/;
		cli_ok($m, 'switchover', 2, qr/not run to its end/, 'no switchover before the sync')
		  if $point eq 'subscribed';
	}
	return cli_ok($m, 'migrate', 0, qr/copied and verified/, 'migrate is completed');
}

# A switchover or a rollback, whichever is due, and the same command again.
my ($from, $to) = qw(source target);

sub move_through_fault
{
	my ($clients, $point, $fault) = @_;
	my $command = $from eq 'source' ? 'switchover' : 'rollback';
	my $name = "$command, $fault at $point";

	wait_acknowledged($clients->{$from});
	interrupt($point, $fault, $command, '--reverse');
	never_both_ok($name);
	cli_ok($m, "$command --reverse", 0, qr/$from is closed .* follows/, "$name: completed");
	ok(takes_writes($m, $to) && !takes_writes($m, $from), "$name: only the $to takes writes");
	($from, $to) = ($to, $from);
	return;
}

sub finish_through_faults
{
	my ($turn) = @_;

	interrupt($_, $faults[ $turn++ % @faults ], 'finish', '--lift-fence')
	  for qw(finishing unsubscribed identities-restored server-cleaned);
	cli_ok($m, 'finish --lift-fence', 0, qr/removed|no migration/, 'finish is completed');
	return traces_ok($m, 'finish');
}

create_ledger($m);

admin($m, 'source', <<~'SQL');
	ALTER TABLE journal ADD CHECK (n < 2) NOT VALID;
	INSERT INTO ledger (token) VALUES ('old');
	ALTER TABLE ledger ADD CHECK (token <> 'old') NOT VALID;
	SQL

# The check creates the unlogged table and rolls that back, which has to be flushed.
reload_settings($m->{target}, wal_writer_delay => '10s');
interrupt('checked', 'target', 'migrate');
is(sql($m->{target}, "SELECT count(*) FROM pg_database WHERE datname = 'shop'"),
	0, 'the target recovers from a crash just after the check');
sql($m->{target}, 'ALTER SYSTEM RESET wal_writer_delay; SELECT pg_reload_conf()');

my @points = qw(prepared fenced sessions-ended drained carried way-back-positioned
  before-commit committed retired way-back-enabled);

for my $round ($all ? 0 .. $#faults : 0)
{
	my %clients = (source => start_client($m, 'source'));
	my $turn = $round;

	migrate_through_faults($round);
	$clients{target} = start_client($m, 'target');

	# With "all", there and back under the same fault.
	for my $point (@points)
	{
		move_through_fault(\%clients, $point, $faults[ $turn % @faults ]) for 1 .. ($all ? 2 : 1);
		$turn++;
	}

	# The slot of the way back must not forget its position in a crash.
	move_through_fault(\%clients, 'committed', $to);
	wait_acknowledged($clients{$from});
	stop_client(values %clients);
	cli_ok($m, $from eq 'source' ? 'switchover' : 'rollback', 0, qr/writes now/, 'the last move');
	nothing_lost_ok($m, $_, [ values %clients ], "on the $_", crashed => 1) for qw(source target);
	same_contents_ok($m, 'after all faults');

	finish_through_faults($round);
	same_contents_ok($m, 'schema', '--schema-only');
	sql($m->{target}, 'DROP DATABASE shop');
	($from, $to) = qw(source target);
}

done_testing();
