# Random faults at random steps of the sync, on random schemas under writes
#
# SYNCPOOL_CHAOS_FAULTS is the number of faults.  SYNCPOOL_CHAOS_SEED chooses
# the schemas, settings and faults, though not their timing.
#
# Each fault strikes tables that have just joined the subscription.  Copying
# the same ones over and over would wipe out what earlier faults did to them.

use strict;
use warnings FATAL => 'all';

use FindBin;
use lib "$FindBin::RealBin/../lib";
use IPC::Run;
use List::Util qw(max);
use PostgreSQL::Test::Utils;
use SyncpoolTest;
use Test::More;

my $seed = $ENV{SYNCPOOL_CHAOS_SEED} || 656_571;
my $faults_wanted = $ENV{SYNCPOOL_CHAOS_FAULTS} || 20;
my $steps_per_round = 12;

# Writers change only the ids up to this, and add ids from a billion on.
my $written_ids = 100;
my %rows = (empty => 0, small => 150, deferred => 1200, split => 4000);

my $pub = new_publisher(conf => "log_statement = ddl\nwal_writer_delay = 10ms");
my $sub = new_subscriber(conf => <<~'CONF');
	syncpool.defer_indexes_threshold = 80kB
	syncpool.split_threshold = 256kB
	wal_retrieve_retry_interval = 20ms
	wal_receiver_status_interval = 1s
	CONF
plan skip_all => 'needs stop points' unless has_stop_points($sub);

my ($writers, %watchers, @history, $finished);

END
{
	local $?;
	$_->kill_kill for values %watchers, $writers ? $writers->{process} : ();
	diag join("\n",
		'faults of the last round:',
		@history, "repeat with SYNCPOOL_CHAOS_SEED=$seed SYNCPOOL_CHAOS_FAULTS=$faults_wanted")
	  if @history && !($finished && Test::More->builder->is_passing);
}

# Schemas

sub partitions
{
	my ($name, $count) = @_;
	return join '', map {
		"CREATE TABLE ${name}_$_ PARTITION OF $name FOR VALUES WITH (MODULUS $count, REMAINDER $_);"
	} 0 .. $count - 1;
}

# A table's name, its number of rows, and the statements that make it on each side.
sub random_table
{
	my ($name, $size) = @_;
	my $identity = one_of(qw(key key key index full));
	my $partitioned = $identity eq 'key' && rand() < 0.5;
	my %table = (name => $name, rows => $rows{$size});

	for my $side (qw(pub sub))
	{
		my $leaves = $partitioned ? one_of($side eq 'pub' ? 1 : 0, 2, 3) : 0;
		my @columns = (
			'id int NOT NULL',
			$side eq 'sub' && $identity ne 'full'
			? one_of('n bigint', 'n bigint', 'n numeric')
			: 'n bigint',
			'note text',
			'at timestamptz');

		@columns = reverse @columns if rand() < 0.3;
		push @columns, 'extra int DEFAULT 7'
		  if $side eq 'sub' && $identity ne 'full' && rand() < 0.3;
		push @columns, 'PRIMARY KEY (id)' if $identity eq 'key';

		$table{$side} = "CREATE TABLE $name (" . join(', ', @columns) . ')';
		$table{$side} .= $leaves ? ' PARTITION BY HASH (id);' . partitions($name, $leaves) : ';';
		$table{$side} .= "ALTER TABLE $name REPLICA IDENTITY FULL;" if $identity eq 'full';
		$table{$side} .=
			"CREATE UNIQUE INDEX ${name}_id ON $name (id);"
		  . "ALTER TABLE $name REPLICA IDENTITY USING INDEX ${name}_id;"
		  if $identity eq 'index';
	}

	$table{sub} .= "CREATE INDEX ON $name (note);";
	$table{sub} .= "CREATE INDEX ON $name $_;"
	  for grep { rand() < 0.3 } '((n + id))', '(at) WHERE id % 2 = 0', 'USING brin (id)';
	$table{pub} .= "INSERT INTO $name (id, n, note, at) "
	  . "SELECT g, g, md5(g || '$name'), now() FROM generate_series(1, $table{rows}) g;";
	return \%table;
}

# The bound on slots and origins

my %watched = (
	publisher => "pg_replication_slots WHERE starts_with(slot_name, 'syncpool_')",
	subscriber => "pg_replication_origin WHERE starts_with(roname, 'syncpool_')");

# Log each change in their number, for as long as the server runs.
sub watch
{
	my ($node) = @_;
	my $loop = <<~"SQL";
		DO \$\$ DECLARE before int; present int; BEGIN LOOP
			SELECT count(*) INTO present FROM $watched{ $node->name };
			IF present IS DISTINCT FROM before THEN RAISE LOG 'the pool has % here', present; END IF;
			before := present;
			COMMIT;
			PERFORM pg_sleep(0.004);
		END LOOP; END \$\$
		SQL

	local $ENV{PGOPTIONS} = '-c log_min_error_statement=panic -c log_error_verbosity=terse';
	$watchers{ $node->name }->kill_kill if $watchers{ $node->name };
	$watchers{ $node->name } =
	  IPC::Run::start([ 'psql', '-X', '-c', $loop, $node->connstr('postgres') ],
		'<', \undef, '>&', $node->basedir . '/watcher.out');
	return;
}

sub bound_ok
{
	my ($node, $since, $bound, $test_name) = @_;
	my $most = max(0, slurp_file($node->logfile, $since) =~ /the pool has (\d+) here/g);

	return ok($most >= 1 && $most <= $bound, "$test_name: $most at most, for $bound workers");
}

# Faults.  Each takes the step, and returns false if there was nothing to strike.

sub write_to
{
	my ($round) = @_;

	$writers = start_writers(
		$pub, [ map { $_->{name} } @{ $round->{tables} } ],
		clients => 3,
		long_ms => 40,
		rows => $written_ids - 1,
		settings => "synchronous_commit=$round->{synchronous_commit}");
	return;
}

sub restart
{
	my ($step, $node, $mode) = @_;

	$node->stop($mode);
	clear_stop_point($sub, $step->{point});
	$node->start;
	watch($node);
	if ($node == $pub)
	{
		stop_writers($writers, may_fail => 1);
		write_to($step->{round});
	}
	return 1;
}

sub signal
{
	my ($node, $how, $which) = @_;
	return sql($node, "SELECT pg_${how}_backend(pid) FROM pg_stat_activity WHERE $which") =~ /t/;
}

# Returns the process that logs this, or false if the sync ends without it.
sub wait_during_sync
{
	my ($step, $message) = @_;
	my $pid;

	wait_until(
		sub { "$message, with:\n" . sql($sub, 'TABLE syncpool.tables; TABLE syncpool.workers') },
		sub {
			($pid) = slurp_file($sub->logfile, $step->{since}) =~ /\[(\d+)\] .*$message/;
			$pid || sql($sub, <<~'SQL') eq 't';
				SELECT NOT EXISTS (SELECT FROM pg_subscription_rel WHERE srsubstate <> 'r')
				AND NOT EXISTS (SELECT FROM syncpool.slots)
				SQL
		});
	return $pid;
}

sub fail_at_point
{
	my ($step, $action) = @_;

	set_stop_point($sub, $step->{point}, $action);
	return wait_during_sync($step, qr/(?:failed|terminated) at stop point "$step->{point}"/);
}

sub command
{
	my ($step, $sql, $node) = @_;

	run_and_release($sub, $sql, $step->{point}, $node);
	return 1;
}

sub drop_slots
{
	my $dropped = sql_error($pub, <<~'SQL');
		DO $$ DECLARE slot record; BEGIN
			FOR slot IN SELECT * FROM pg_replication_slots WHERE starts_with(slot_name, 'syncpool_')
			LOOP
				PERFORM pg_terminate_backend(slot.active_pid, 5000);
				PERFORM pg_drop_replication_slot(slot.slot_name);
				RAISE NOTICE 'dropped a slot';
			END LOOP;
		END $$
		SQL
	return $dropped =~ /NOTICE:  dropped a slot/;
}

sub remove_table
{
	my ($step) = @_;

	$step->{table}{removed} = 1;
	sql($pub, "ALTER PUBLICATION pub DROP TABLE $step->{table}{name}");
	return command($step, 'ALTER SUBSCRIPTION sub REFRESH PUBLICATION');
}

my $pool_connection = "starts_with(application_name, 'syncpool_')";
my %faults = (
	'error' => sub { fail_at_point($_[0], 'error') },
	'fatal error' => sub { fail_at_point($_[0], 'fatal') },
	'worker terminated' => sub { signal($sub, 'terminate', "pid = $_[0]{pid}") },
	'workers canceled' => sub { signal($sub, 'cancel', "backend_type = 'syncpool worker'") },
	'launcher terminated' =>
	  sub { signal($sub, 'terminate', "backend_type = 'syncpool launcher'") },
	'apply worker terminated' =>
	  sub { signal($sub, 'terminate', 'pid IN (SELECT pid FROM pg_stat_subscription)') },
	'connections terminated' => sub { signal($pub, 'terminate', $pool_connection) },
	'slots dropped' => \&drop_slots,
	'subscriber crashed' => sub { restart($_[0], $sub, 'immediate') },
	'subscriber restarted' => sub { restart($_[0], $sub, 'fast') },
	'publisher crashed' => sub { restart($_[0], $pub, 'immediate') },
	'source rewritten' => sub { command($_[0], "VACUUM FULL $_[0]{table}{name}", $pub) },
	'disabled and enabled' =>
	  sub { command($_[0], 'ALTER SUBSCRIPTION sub DISABLE; ALTER SUBSCRIPTION sub ENABLE') },
	'table removed' => \&remove_table,
	'resync' => sub { command($_[0], "SELECT syncpool.resync('sub', '$_[0]{table}{name}')") });

# With each stop point, the sizes of table that lead to it.
my @any_size = qw(small small deferred split);
my %points = (
	(   map { $_ => \@any_size }
		  qw(during-survey before-record after-record before-slot-create after-slot-create
		  before-snapshot after-snapshot during-copy before-copy-commit after-copy-commit
		  before-catchup-commit after-catchup-commit before-cutover before-cutover-commit
		  after-cutover-commit before-slot-drop after-slot-drop)),
	(map { $_ => [qw(deferred split)] } qw(before-index-build after-index-build during-swap)),
	(   map { $_ => ['split'] }
		  qw(after-split-record before-helper-part before-part-commit after-part-commit
		  after-parts)));

# Those of a split table that is copied under several snapshots.
my @round_points = qw(before-keys-commit after-round before-removal-commit before-fetch-commit);

# Rounds

# All that is random about a round is decided here.
sub plan_round
{
	my ($number) = @_;

	srand($seed * 1000 + $number);
	my $round = {
		name => "round $number",
		workers => one_of(1, 2, 2, 3, 3, 4, 4),
		idle_timeout => one_of('20ms', '1s'),
		synchronous_commit => one_of(qw(on off)),
		binary => one_of(qw(false false false true)),
		streaming => one_of(qw(on off)),
		snapshot_age => $number % 2 ? '5min' : one_of('0', '50ms'),
		tables => [] };

	my @points = grep { $round->{workers} > 1 || $points{$_}[0] ne 'split' } sort keys %points;
	push @points, (@round_points) x 2 if $round->{snapshot_age} ne '5min';
	for my $i (1 .. $steps_per_round)
	{
		my $point = one_of(@points);
		my @sizes = (
			one_of(@{ $points{$point} // ['split'] }),
			map { one_of(qw(empty small small)) } 1 .. rand 3);
		my @tables = map { random_table("t${i}_$_", $sizes[$_]) } 0 .. $#sizes;

		push @{ $round->{tables} }, @tables;
		push @{ $round->{steps} },
		  { round => $round,
			point => $point,
			fault => one_of(sort(keys %faults), 'error', 'subscriber crashed'),
			tables => \@tables,
			table => $tables[0],
			lingers => rand() < 0.7,
			settles => rand() < 0.5 };
	}

	# Binary changes need the same types on both sides.
	$_->{sub} =~ s/n numeric/n bigint/ for $round->{binary} eq 'true' ? @{ $round->{tables} } : ();
	return $round;
}

sub start_round
{
	my ($round) = @_;
	my $fresh = 'SET log_statement = none; DROP SCHEMA public CASCADE; CREATE SCHEMA public;';

	reload_settings(
		$sub,
		max_sync_workers_per_subscription => $round->{workers},
		'syncpool.idle_timeout' => $round->{idle_timeout},
		'syncpool.max_snapshot_age' => $round->{snapshot_age});
	sql($pub, join "\n", $fresh, map { $_->{pub} } @{ $round->{tables} });
	sql($sub, join "\n", $fresh, map { $_->{sub} } @{ $round->{tables} });
	sql($pub, 'CREATE PUBLICATION pub WITH (publish_via_partition_root)');
	subscribe($pub, $sub, with => "binary = $round->{binary}, streaming = $round->{streaming}");
	write_to($round);
	return;
}

# Returns whether the fault has struck.
sub run_step
{
	my ($step) = @_;
	my $tables = join ', ', map { $_->{name} } @{ $step->{tables} };

	# A worker that stopped over an earlier table could hold up the REFRESH.
	my $only = $step->{point} =~ /survey|slot/ ? undef : $step->{table}{name};

	push @history, "$step->{fault} at $step->{point} ($tables)";
	note $history[-1];
	$step->{since} = log_position($sub);
	set_stop_point($sub, $step->{point}, 'wait', $only);

	sql($pub, "ALTER PUBLICATION pub ADD TABLE $tables");
	$sub->safe_psql(
		'postgres',
		'ALTER SUBSCRIPTION sub REFRESH PUBLICATION',
		timeout => $PostgreSQL::Test::Utils::timeout_default);

	$step->{pid} = wait_during_sync($step, qr/stop point "$step->{point}" reached/);
	wait_writes($writers, 120) if $step->{pid} && $step->{lingers};
	my $struck = $step->{pid} && $faults{ $step->{fault} }->($step);
	$history[-1] .= ': missed' unless $struck;
	clear_stop_point($sub, $_) for $step->{point}, 'after-part-commit';

	# The next REFRESH would help along a sync that is stuck.
	wait_ready($sub) if $step->{settles};
	return $struck ? 1 : 0;
}

sub end_round
{
	my ($round) = @_;

	wait_ready($sub);
	stop_writers($writers);
	sync_ok($pub, $sub, $round->{name});
	indexes_ok($sub, $round->{name});

	for my $table (grep { $_->{removed} } @{ $round->{tables} })
	{
		my $whole = $table->{rows} - $written_ids;
		like(
			sql($sub, "SELECT count(*) FROM $table->{name} WHERE id > $written_ids AND id < 1e9"),
			qr/^(?:0|$whole)$/,
			"$round->{name}: removed table $table->{name} has all of its copy or none");
	}

	sql($sub, 'DROP SUBSCRIPTION sub');
	sql($pub, 'DROP PUBLICATION pub');
	return;
}

note "seed $seed";
watch($_) for $pub, $sub;

my $faults = 0;
for (my $number = 1; $faults < $faults_wanted && Test::More->builder->is_passing; $number++)
{
	my $round = plan_round($number);
	my ($pub_since, $sub_since) = map { log_position($_) } $pub, $sub;

	@history = ();
	start_round($round);
	for my $step (@{ $round->{steps} })
	{
		$faults += run_step($step) if $faults < $faults_wanted;
	}
	end_round($round);

	bound_ok($pub, $pub_since, $round->{workers}, "$round->{name}: slots");
	bound_ok($sub, $sub_since, $round->{workers}, "$round->{name}: origins");
	unlike(
		slurp_file($sub->logfile, $sub_since),
		qr/TRAP:|PANIC:|was terminated by signal|WARNING:.*(?:leak|not closed|still)/,
		"$round->{name}: no process has crashed or leaked");
	note "$faults faults so far";
}

$finished = 1;
done_testing();
