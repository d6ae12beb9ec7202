# Random events during whole migrations, each batch followed by a switchover or a rollback.
#
# The judges are pg_dump, pg_dumpall and the writes that were acknowledged to a client.  A
# move must end equal, or be refused with the application where it was.  While schema
# changes are followed and nobody writes to the closed server, it must end equal.
#
# SYNCPOOL_CHAOS_EVENTS is the number of events in each of the two modes, and
# SYNCPOOL_CHAOS_SEED chooses them.  SYNCPOOL_CHAOS_FOLLOW, 0 or 1, runs only that mode.
#
# Needs servers: 15
# Slow

use strict;
use warnings FATAL => 'all';

use FindBin;
use lib "$FindBin::RealBin/../lib";
use IPC::Run;
use MigrationEvents;
use SyncpoolTest;
use SyncpoolTest::Command;
use Test::More;

my $events = $ENV{SYNCPOOL_CHAOS_EVENTS} // 40;
my $seed = $ENV{SYNCPOOL_CHAOS_SEED} // 1;
my $m = new_migration();
plan skip_all => 'needs stop points' unless has_stop_points($m->{target});

my @points = qw(prepared fenced sessions-ended drained carried before-commit committed retired);
my ($from, $to, %outcomes);

sub globals_of
{
	my ($side) = @_;
	my $program = $m->{target}->installed_command('pg_dumpall');
	my $dump;

	IPC::Run::run([ $program, '--globals-only', '-d', $m->{$side}->connstr ], '>', \$dump)
	  or die 'pg_dumpall failed';

	# Only newer servers have these.
	$dump =~ s/ GRANTED BY \w+|,? INHERIT TRUE//g;
	$dump =~ s/ WITH;/;/g;
	return [ sort grep { /^[A-Z]+ (?!default_trans)/ && !/^SET/ } split /\n/, $dump ];
}

# The replica identities that the migration has given are not the application's.
sub schema_of
{
	my ($side) = @_;

	return dump_of($m, $side, qw(--schema-only --no-publications --no-subscriptions)) =~
	  s/^.* REPLICA IDENTITY FULL;\n//gmr;
}

sub begin_migration
{
	my (@options) = @_;

	cli($m, 'finish', '--accept=*', '--lift-fence') if $from;
	for my $node (@$m{qw(target source)})
	{
		sql($node, <<~'SQL');
			SELECT pg_terminate_backend(active_pid, 9000) FROM pg_replication_slots;
			SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots;
			DROP DATABASE IF EXISTS shop WITH (FORCE);
			SELECT format('DROP ROLE %I', rolname) FROM pg_roles WHERE oid >= 16384 \gexec
			SQL
	}
	sql($m->{source}, 'CREATE ROLE app LOGIN; CREATE DATABASE shop OWNER app');
	create_ledger($m);
	admin($m, 'source', first_schema());
	($from, $to) = qw(source target);
	return cli_ok($m, join(' ', 'migrate', @options), 0, qr/verified/, 'a new migration');
}

# A statement may fail, as it may name what an earlier one has dropped.
sub try_on
{
	my ($side, $sql) = @_;
	local $ENV{PGOPTIONS} = '-c default_transaction_read_only=off';

	note "$side: $sql";
	return $m->{$side}->psql('shop', $sql, stderr => \my $ignored) == 0;
}

# Returns whether the event can make the two differ in a way that nobody follows.
sub happen
{
	my ($following) = @_;
	my $dice = rand;

	if ($dice < 0.004)
	{
		keep_standby($m->{$to});
		try_on($from, row_event()) for 1 .. 3;
		fail_over($m->{$to});
		return 1;
	}
	if ($dice < 0.005)
	{
		keep_standby($m->{$from});
		fail_over($m->{$from});
		return 1;
	}
	if ($dice < 0.02)
	{
		my $node = $m->{ rand() < 0.5 ? $from : $to };

		$node->stop('immediate');
		$node->start;
		return 0;
	}
	return try_on($to, 'SET session_replication_role = replica;' . row_event()) if $dice < 0.03;

	my $sql = $dice < 0.4 ? row_event() : $dice < 0.55 ? role_event() : schema_event();

	# Without following, a careful DBA repeats most changes by hand.
	try_on($to, $sql) if try_on($from, $sql) && $dice >= 0.55 && !$following && rand() < 0.9;
	return 0;
}

# Returns the outcome.
sub try_move
{
	my @command = ($from eq 'source' ? 'switchover' : 'rollback', '--reverse', '--timeout=15s');
	my $schema = schema_of($from);
	my $client = start_client($m, $from);

	push @command, '--verify=changed' if rand() < 0.5;
	wait_acknowledged($client);
	if (rand() < 0.25)
	{
		my $point = $points[ rand @points ];
		my $process = eval { suspend_cli($m, $point, @command) };

		$process->{harness}->signal('KILL') if $process;
		finish_cli($process) if $process;
	}
	my ($status, $output) = cli($m, @command);
	stop_client($client);

	my $open = join ' ', grep { takes_writes($m, $_) } qw(source target);
	if ($status == 2)
	{
		is($open, $from, 'refused, with the application where it was');
		nothing_lost_ok($m, $from, [$client], 'refused', crashed => 1);
		return 'refused';
	}
	is("$status $open", "0 $to", 'moved') or diag $output;
	nothing_lost_ok($m, $to, [$client], 'moved');
	same_contents_ok($m, 'moved');
	same_text_ok(schema_of($to), $schema, 'moved: the schema is what the application had');
	is(view_rows($m, $to), view_rows($m, $from), 'moved: materialized views are equal');
	is_deeply(globals_of($to), globals_of($from), 'moved: the roles are equal');
	($from, $to) = ($to, $from);
	return $status == 0 ? 'equal' : 'failed';
}

sub view_rows
{
	my ($migration, $side) = @_;

	return admin($migration, $side, <<~'SQL');
		SELECT format('SELECT %L, v::text FROM %s v ORDER BY 2', relname, oid::regclass)
		FROM pg_class WHERE relkind = 'm' AND relispopulated AND relnamespace::regnamespace::text !~ 'syncpool'
		ORDER BY relname \gexec
		SQL
}

for my $following (defined $ENV{SYNCPOOL_CHAOS_FOLLOW} ? $ENV{SYNCPOOL_CHAOS_FOLLOW} : (0, 1))
{
	my @options = $following ? () : '--no-follow-schema';
	my $mode = $following ? 'following' : 'not following';

	srand 2 * $seed + $following;
	begin_migration(@options);
	for (my $left = $events; $left > 0;)
	{
		my $count = 1 + int rand($following ? 40 : 20);
		my $disturbed = grep { happen($following) } 1 .. $count;

		$left -= $count;
		note "$mode: $left events are left";

		# A crash or a change may have left replication or a table's sync to be caught up.
		my $tries = 0;
		wait_until(
			'replication to settle',
			sub {
				++$tries > 10 || (cli($m, 'status'))[1] !~ /apply worker|not been synced|failing/;
			});

		my $outcome = try_move();
		$outcomes{"$mode, $outcome"}++;
		is($outcome, 'equal', 'ordinary changes are followed') if $following && !$disturbed;
		next if $outcome eq 'equal';

		cli($m, 'verify', '--repair');
		cli($m, 'migrate', @options) if $from eq 'source';
		$outcome = try_move();
		$outcomes{"$mode, after the remedies $outcome"}++;
		begin_migration(@options) if $outcome ne 'equal';
	}
}
diag "seed $seed, $events events in each mode: " . join '; ',
  map { "$_: $outcomes{$_}" } sort keys %outcomes;

done_testing();
