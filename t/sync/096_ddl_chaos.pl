# Random DDL, failovers, lost slots and local writes at each step of a sync
#
# Each table must end exact with all local rows kept, or fail with a message.  It
# may fail only if it is unpublished or a local session's work is at stake.
#
# The stop point before-cutover stays armed until all events of a round are complete.
# But in every third round, all tables are ready before the first event.  Each must then
# be exact, or be named by check_switchover().
#
# SYNCPOOL_CHAOS_EVENTS is the number of events, and SYNCPOOL_CHAOS_SEED chooses
# them, though not their timing.  To narrow a failure down, SYNCPOOL_CHAOS_ROUND
# runs one round, and SYNCPOOL_CHAOS_ONLY is a pattern for the events' names.
#
# Slow

use strict;
use warnings FATAL => 'all';

use FindBin;
use lib "$FindBin::RealBin/../lib";
use DdlEvents;
use File::Path qw(rmtree);
use IPC::Run;
use List::Util qw(all first sum0 uniq);
use PostgreSQL::Test::Utils;
use SyncpoolTest;
use SyncpoolTest::Sql qw(try_sql);
use SyncpoolTest::Wait qw(poll);
use Test::More;

my $seed = $ENV{SYNCPOOL_CHAOS_SEED} || 1;
my $events_wanted = $ENV{SYNCPOOL_CHAOS_EVENTS} || 200;
my $only = $ENV{SYNCPOOL_CHAOS_ONLY} || '.';

my $pub = new_publisher(initdb => ['--wal-segsize=1'], conf => <<~'CONF');
	log_statement = none
	max_prepared_transactions = 2
	wal_writer_delay = 10ms
	autovacuum_naptime = 10s
	CONF
my $sub = new_subscriber(conf => <<~'CONF');
	log_statement = none
	max_worker_processes = 16
	timezone = 'America/New_York'
	syncpool.max_workers = 6
	syncpool.auto_analyze = off
	syncpool.defer_indexes_threshold = 128kB
	syncpool.split_threshold = 256kB
	wal_retrieve_retry_interval = 20ms
	wal_receiver_status_interval = 1s
	autovacuum_naptime = 10s
	CONF
plan skip_all => 'needs stop points' unless has_stop_points($sub);

my @small_points = qw(before-record before-snapshot after-snapshot during-copy before-copy-commit
  after-copy-commit before-catchup-commit after-catchup-commit before-cutover);
my @large_points = qw(before-record before-snapshot after-snapshot during-copy before-part-commit
  after-part-commit after-round before-index-build after-index-build before-copy-commit after-copy-commit
  before-catchup-commit before-cutover);

# Writes

# A new row is never touched again, so no later change can hide its loss.
sql($pub, <<~'SQL');
	CREATE SCHEMA chaos;
	CREATE SEQUENCE chaos.ids START 1000000;
	CREATE FUNCTION chaos.write(name text) RETURNS void LANGUAGE plpgsql AS $$
	BEGIN
		EXECUTE format($sql$
			INSERT INTO %1$s (id, n) VALUES (nextval('chaos.ids'), 0);
			UPDATE %1$s SET n = n + 1 WHERE id = %2$s;
			DELETE FROM %1$s WHERE id = %2$s + 10$sql$, name, 1 + floor(random() * 10));
	END $$;
	CREATE FUNCTION chaos.try_write(name text) RETURNS void LANGUAGE plpgsql
	SET lock_timeout = 1 AS $$
	BEGIN
		PERFORM chaos.write(name);
	EXCEPTION WHEN undefined_table OR undefined_column OR lock_not_available
		OR object_not_in_prerequisite_state THEN
	END $$;
	SQL

my $writer;

END { local $?; $writer->kill_kill if $writer }

sub start_writer
{
	my ($round) = @_;
	my $names = join ',', @{ $round->{names} };
	my $loop = <<~"SQL";
		DO \$\$ DECLARE names text[] := '{$names}'; BEGIN LOOP
			PERFORM chaos.try_write(names[1 + floor(random() * cardinality(names))])
			FROM generate_series(1, 2);
			COMMIT;
			PERFORM pg_sleep(0.015);
		END LOOP; END \$\$
		SQL

	local $ENV{PGAPPNAME} = 'writer';
	local $ENV{PGOPTIONS} = "-c synchronous_commit=$round->{synchronous_commit}";
	$writer = IPC::Run::start([ 'psql', '-X', '-c', $loop, $pub->connstr('postgres') ],
		'<', \undef, '>&', $pub->basedir . '/writer.out');
	return;
}

sub stop_writer
{
	$writer->kill_kill;
	undef $writer;
	wait_sql($pub, <<~'SQL', '0');
		SELECT count(pg_terminate_backend(pid)) FROM pg_stat_activity WHERE application_name = 'writer'
		SQL
	return;
}

sub write_to_all
{
	my ($round) = @_;
	return sql($pub,
		"SELECT chaos.try_write(unnest('{" . join(',', @{ $round->{names} }) . "}'::text[]))");
}

# Transactions that stay open from one stop point to the next: a session that has
# written to some tables, and a prepared one with a step of an event.

sub insert_into
{
	my (@tables) = @_;

	# The table may be away under another name.
	return join '', map { <<~"SQL" } @tables;
		DO \$\$ BEGIN INSERT INTO $_->{name} (id) VALUES (nextval('chaos.ids'));
		EXCEPTION WHEN undefined_table THEN END \$\$;
		SQL
}

sub open_writes
{
	my ($round) = @_;
	my @tables = grep { rand() < 0.15 && $_ != ($round->{prepared} // 0) } @{ $round->{tables} };

	$round->{session} //= open_session($pub);
	$round->{session}->query_safe('BEGIN;' . insert_into(@tables));
	$round->{open} = \@tables;
	return;
}

sub commit_writes
{
	my ($round) = @_;
	my $tables = delete $round->{open} or return;

	$round->{session}->query_safe(insert_into(@$tables) . 'COMMIT');
	return;
}

sub commit_step
{
	my ($round) = @_;
	sql($pub, "COMMIT PREPARED 'step'") if delete $round->{prepared};
	return;
}

sub commit_open
{
	my ($round) = @_;
	commit_step($round);
	commit_writes($round);
	return;
}

# Events that strike all tables.  Each returns false if there was nothing to strike.

sub lose_slots
{
	return sql($pub, <<~'SQL');
		CREATE FUNCTION pg_temp.drop_slot(slot name, pid int) RETURNS int LANGUAGE plpgsql AS $$
		BEGIN
			PERFORM pg_terminate_backend(pid, 5000);
			PERFORM pg_drop_replication_slot(slot);
			RETURN 1;
		EXCEPTION WHEN object_in_use OR undefined_object THEN RETURN 0;
		END $$;
		SELECT sum(pg_temp.drop_slot(slot_name, active_pid)) FROM pg_replication_slots
		WHERE starts_with(slot_name, 'syncpool_')
		SQL
}

# The publisher comes back on a new timeline, perhaps without its latest writes.
sub fail_over
{
	my ($round, $loses_writes) = @_;
	my $data = $pub->data_dir;

	commit_open($round);
	(delete $round->{session})->quit if $round->{session};
	stop_writer();
	$pub->stop('immediate');
	if ($loses_writes)
	{
		system_or_bail('cp', '-RPp', $data, "$data.standby");
		$pub->start;
		wait_sql($pub, 'SELECT true');
		write_to_all($round) for 1 .. 3;
		poll(sub { sql($pub, <<~'SQL') eq 't' }, timeout => 1);
			SELECT replay_lsn >= pg_current_wal_flush_lsn() FROM pg_stat_replication
			WHERE application_name = 'sub'
			SQL
		$pub->stop('immediate');
		rmtree $data;
		rename "$data.standby", $data or die "could not rename \"$data.standby\": $!";
		$round->{lost_writes} = 1;
	}

	# Archive recovery ends on a new timeline, with the slots of the old.
	append_to_file("$data/recovery.signal", '');
	$pub->append_conf('postgresql.conf', "restore_command = 'false'\nhot_standby = off");
	$pub->start;
	wait_sql($pub, 'SELECT NOT pg_is_in_recovery()');
	start_writer($round);
	return 1;
}

my %on_all = (
	'slots lost' => \&lose_slots,
	'failover' => sub { fail_over($_[0], 0) },
	'failover that loses writes' => sub { fail_over($_[0], 1) });

# Rounds

# Chooses further events for the table, and the stop point of each of their steps.
sub plan_events
{
	my ($round, $table) = @_;
	my @events = random_events($table, one_of(1, 1, 2, 2, 3), $only);
	my @steps = map { @{ $_->{steps} } } @events;

	# The steps come in order: spread, or all at one point.
	my @when = sort { $a <=> $b } map { int rand @{ $round->{points} } } @steps;
	@when = (one_of(@when)) x @when if rand() < 0.3;
	@$_{qw(when stays_open)} = (shift @when, rand() < 0.1) for @steps;

	push @{ $table->{events} }, map { $_->{name} } @events;
	$table->{steps} = \@steps;
	return;
}

sub plan_round
{
	my ($number) = @_;

	srand($seed * 1000 + $number);
	my $large = $number % 4 == 3;
	my $round = {
		number => $number,
		name => "round $number",
		ready => !$large && $number % 3 == 2,
		route => (qw(table schema table table all))[ ($number - 1) % 5 ],
		snapshot_age => $number % 8 == 3 ? '0' : '5min',
		workers => $large ? 6 : one_of(1, 1, 2),
		points => $large ? \@large_points : \@small_points,
		synchronous_commit => one_of(qw(on off)),
		streaming => one_of(qw(on off)) };

	for my $i (1 .. ($large ? 4 : 40))
	{
		my $table = random_table("t$i", $round->{route}, $large ? one_of(2000, 5000) : 40);

		@$table{qw(history local_ids ready)} = ([], [], $round->{ready});
		$table->{may_fail} = $round->{ready};
		plan_events($round, $table);
		push @{ $round->{tables} }, $table;
		push @{ $round->{names} }, @{ $table->{names} };
	}

	my $on_all = one_of(('') x 8, ('slots lost') x 3, sort keys %on_all);
	$round->{on_all} = { name => $on_all, when => int rand @{ $round->{points} } }
	  if $on_all && $on_all =~ $only && !$round->{ready};
	return $round;
}

sub start_round
{
	my ($round) = @_;
	my @tables = @{ $round->{tables} };
	my %for = (table => '', schema => 'FOR TABLES IN SCHEMA public', all => 'FOR ALL TABLES');
	my @publications = ('pub', $round->{route} eq 'table' ? map { $_->{name} } @tables : ());

	reload_settings(
		$sub,
		max_sync_workers_per_subscription => $round->{workers},
		'syncpool.max_snapshot_age' => $round->{snapshot_age});
	sql($pub,
		join '',
		'BEGIN; CREATE SCHEMA hidden;',
		(map { $_->{pub} } @tables),
		"CREATE PUBLICATION pub $for{ $round->{route} } WITH (publish_via_partition_root); COMMIT");
	sql($sub, join '', 'BEGIN;', (map { $_->{sub} } @tables), 'COMMIT');

	$round->{since} = $round->{armed_at} = log_position($sub);
	set_stop_point($sub, $_) for $round->{ready} ? () : @{ $round->{points} };
	subscribe(
		$pub, $sub,
		publication => join(', ', @publications),
		with => "streaming = $round->{streaming}");
	start_writer($round);
	return;
}

sub clean_up
{
	my ($round) = @_;
	my $fresh =
	  'SET client_min_messages = warning; DROP SCHEMA public CASCADE; CREATE SCHEMA public;';

	$round->{session}->quit if $round->{session};
	sql($sub, "SET client_min_messages = warning; DROP SUBSCRIPTION sub; $fresh");
	no_leftovers_ok($pub, $sub, $round->{name});
	sql($pub, <<~"SQL");
		SELECT 'DROP PUBLICATION ' || string_agg(pubname, ', ') FROM pg_publication \\gexec
		$fresh DROP SCHEMA hidden CASCADE;
		SQL
	return;
}

# The index of the first point, from this one on, at which a worker waits.  If every
# table fails or waits before it gets there, that is the point itself.
sub next_point
{
	my ($round, $from) = @_;
	my $points = $round->{points};
	my $reached;
	my $arrival = sub {
		my %seen =
		  map { $_ => 1 } slurp_file($sub->logfile, $round->{armed_at}) =~ /point "(.*)" reached/g;
		return defined($reached = first { $seen{ $points->[$_] } } $from .. $#$points);
	};

	return $reached if poll($arrival, timeout => 0.3);
	commit_open($round);
	return poll($arrival, timeout => 1) ? $reached : $from;
}

# The tables on which a paused process, or a transaction of ours, holds a lock.
sub locked_tables
{
	my ($node) = @_;

	return { map { $_ => 1 } split /\n/, sql($node, <<~'SQL') };
		SELECT DISTINCT substring(relname FROM '^t\d+')
		FROM pg_locks JOIN pg_class c ON c.oid = relation LEFT JOIN pg_stat_activity USING (pid)
		WHERE application_name IS DISTINCT FROM 'writer'
			AND backend_type IS DISTINCT FROM 'autovacuum worker'
		SQL
}

my %steps_at;

# Returns false if the step has to wait for a later point.
sub run_step
{
	my ($round, $table, $step, $point) = @_;
	my $is_last = $point eq 'before-cutover' || $point eq 'ready';
	my $timeout = $is_last ? "'${PostgreSQL::Test::Utils::timeout_default}s'" : 100;
	my $vacuum = $step->{sql} =~ /^VACUUM/;
	my $prepare =
	  $step->{stays_open} && !($is_last || $vacuum || $step->{here} || $round->{prepared});
	my $end = $prepare ? "PREPARE TRANSACTION 'step'" : 'COMMIT';
	my ($ok, $output, $errors) = try_sql($step->{here} ? $sub : $pub,
		"SET lock_timeout = $timeout;" . ($vacuum ? $step->{sql} : "BEGIN; $step->{sql}; $end"));

	return 0 if !$ok && $errors =~ /deadlock/ || !$is_last && $errors =~ /lock timeout/;
	die "$round->{name}: $errors\nin \"$step->{event}\": $step->{sql}" unless $ok;

	push @{ $table->{local_ids} }, $output if $step->{here} && length $output;
	push @{ $table->{history} },
	  "at $point" . ($prepare ? ', left open' : '') . " ($step->{event}): " . $step->{sql} =~
	  s/\s+/ /gr;
	$round->{prepared} = $table if $prepare;
	$steps_at{$point}++;
	return 1;
}

# Runs the steps that are due, while a worker waits at the point of that index.
sub run_steps
{
	my ($round, $index) = @_;
	my $point = $round->{points}[$index];
	my @locked = $point eq 'before-cutover' ? ({}, {}) : map { locked_tables($_) } $pub, $sub;

	for my $table (@{ $round->{tables} })
	{
		while (my $step = $table->{steps}[0])
		{
			last
			  if $step->{when} > $index
			  || $table == ($round->{prepared} // 0)
			  || $step->{exclusive} && $locked[ $step->{here} ? 1 : 0 ]{ $table->{name} };
			last unless run_step($round, $table, $step, $point);
			shift @{ $table->{steps} };
		}
	}
	return;
}

sub strike_all
{
	my ($round, $index) = @_;
	my $event = $round->{on_all};

	return if !$event || $event->{when} > $index || $event->{struck};
	$event->{struck} = $on_all{ $event->{name} }->($round) or return;
	push @{ $_->{history} }, "at $round->{points}[$index]: $event->{name}"
	  for @{ $round->{tables} };
	return;
}

sub run_events
{
	my ($round) = @_;
	my $points = $round->{points};
	my $from = 0;

	while ((my $index = next_point($round, $from)) < $#$points)
	{
		commit_step($round);
		strike_all($round, $index);
		run_steps($round, $index);
		commit_writes($round);
		write_to_all($round);
		open_writes($round) if rand() < 0.5;
		clear_stop_point($sub, $points->[$_]) for $from .. $index;
		$from = $index + 1;
	}

	commit_open($round);
	clear_stop_point($sub, $points->[$_]) for $from .. $#$points - 1;
	strike_all($round, $#$points);
	run_steps($round, $#$points) while grep { @{ $_->{steps} } } @{ $round->{tables} };
	write_to_all($round);
	return;
}

# Runs one step of each table at a time, and sometimes lets the pool have a look in between.
sub run_events_when_ready
{
	my ($round) = @_;

	wait_ready($sub);
	while (my @tables = grep { @{ $_->{steps} } } @{ $round->{tables} })
	{
		run_step($round, $_, $_->{steps}[0], 'ready') and shift @{ $_->{steps} } for @tables;
		write_to_all($round);
		sql($sub, 'TABLE syncpool.status') if rand() < 0.5;
	}
	return;
}

# Lets the only worker finish its batch, and plans more events for the tables that are
# left, most of which are to be copied again.
sub plan_second_attempts
{
	my ($round) = @_;
	my $unsynced =
	  "SELECT srrelid::regclass FROM pg_subscription_rel WHERE srsubstate IN ('i', 'd', 'f')";

	$round->{armed_at} = log_position($sub);
	set_stop_point($sub, 'before-record');
	clear_stop_point($sub, 'before-cutover');
	wait_until('the next batch',
		sub { arrivals($sub, 'before-record', $round->{armed_at}) || !sql($sub, $unsynced) });
	set_stop_point($sub, $_) for @{ $round->{points} };

	my %left = map { $_ => 1 } split /\n/, sql($sub, $unsynced);
	plan_events($round, $_) for grep {
		all { $left{$_} }
		  @{ $_->{names} }
	} @{ $round->{tables} };
	return;
}

# If the apply worker had passed the writes that are lost, it stops and says what to do.
sub follow_hint
{
	my ($round) = @_;
	my $streaming =
	  "SELECT FROM pg_stat_replication WHERE application_name = 'sub' AND state <> 'startup'";
	my $hint;

	wait_until(
		'the apply worker to stream or to give a hint',
		sub {
			($hint) = slurp_file($sub->logfile, $round->{since}) =~
			  /HINT: .* run (SELECT pg_replication_origin_advance\(.*?\))/;
			$hint || sql($pub, "SELECT EXISTS ($streaming)") eq 't';
		});
	return unless $hint;

	$round->{stopped} = 1;
	sql($sub, 'ALTER SUBSCRIPTION sub DISABLE');
	wait_sql($sub, 'SELECT count(pid) FROM pg_stat_subscription', '0');
	sql($sub, "$hint; ALTER SUBSCRIPTION sub ENABLE");
	return;
}

# The oracle

# Waits until each table is ready, or has failed twice more with all events over.
# Returns the messages of those that fail, by name.
sub wait_for_outcomes
{
	my ($round) = @_;
	my $unready = <<~'SQL';
		SELECT count(syncpool.retry('sub')) AS retried
		WHERE NOT EXISTS (SELECT FROM syncpool.tables WHERE state NOT IN ('ready', 'verifying', 'failing')) \gset
		SELECT t.relid, coalesce(failures, 0), translate(t.last_error, E'\n|', '  ')
		FROM syncpool.tables t LEFT JOIN syncpool.table_catalog c ON c.relid = t.relid
		WHERE t.relid IN (SELECT srrelid FROM pg_subscription_rel WHERE srsubstate <> 'r')
		SQL
	my (%first_count, %errors);

	wait_until(
		sub {
			"the tables of $round->{name} to be ready or fail:\n" . sql($sub, <<~'SQL');
				SELECT * FROM syncpool.tables WHERE state <> 'ready';
				TABLE syncpool.workers; TABLE syncpool.progress
				SQL
		},
		sub {
			my $undecided = 0;

			%errors = ();
			for (split /\n/, sql($sub, $unready))
			{
				my ($name, $failures, $error) = split /\|/, $_, 3;

				$first_count{$name} = $failures if $failures < ($first_count{$name} // 'Inf');
				$errors{$name} = $error;
				$undecided++ if $failures < $first_count{$name} + 2;
			}
			return !$undecided;
		});
	return \%errors;
}

# The same for tables that were ready.
sub objections
{
	return { map { split /\|/, $_, 2 } split /\n/, sql($sub, <<~'SQL') };
		SELECT relid, translate(problem, E'\n', ' ') FROM syncpool.check_switchover('sub')
		WHERE severity = 'error' AND code = 'not_ready' AND relid IS NOT NULL
		SQL
}

# By name: what a table lacks or has too much of, in a few words.
sub differences
{
	my ($round) = @_;
	my %columns = map { split /\|/ } split /\n/, sql($pub, <<~'SQL');
		SELECT relname, string_agg(attname, ', ') FROM pg_class c JOIN pg_attribute ON attrelid = c.oid
		WHERE relnamespace = 'public'::regnamespace AND attnum > 0 AND NOT attisdropped GROUP BY 1
		SQL
	my ($published, $here, %count, %words) = ("SET timezone = 'UTC';") x 2;

	for my $table (@{ $round->{tables} })
	{
		for my $name (@{ $table->{names} })
		{
			$words{$name} = 'its source is gone' unless $columns{$name};
			next if $words{$name};

			my $rows = "SELECT '$name', $columns{$name} FROM $name WHERE id > 0 AND id <> "
			  . ($table->{deleted} // 0);
			$here .= "$rows;";
			$published .= $table->{filter}
			  && $name eq $table->{name} ? "$rows AND $table->{filter};" : "$rows;";
		}
	}
	$count{$_}++ for split /\n/, sql($pub, $published);
	$count{$_}-- for split /\n/, sql($sub, $here);

	my %rows;
	push @{ $rows{s/\|.*//r}{ $count{$_} > 0 ? 'missing' : 'too many' } }, $_
	  for sort grep { $count{$_} } keys %count;
	while (my ($name, $kinds) = each %rows)
	{
		$words{$name} = join ', ',
		  map { @{ $kinds->{$_} } . " rows $_, as $kinds->{$_}[0]" } sort keys %$kinds;
	}
	return \%words;
}

sub lost_local_rows
{
	my ($table) = @_;
	my @ids = uniq @{ $table->{local_ids} };
	return if !@ids || $table->{truncated};

	my %kept = map { $_ => 1 } split /\n/,
	  sql($sub, "SELECT id FROM $table->{name} WHERE mine = 'mine'");
	return grep { !$kept{$_} } @ids;
}

# Returns the outcome, in capitals if it is a bad one, and the details.
sub judge
{
	my ($table, $errors, $differences) = @_;
	my @lost = lost_local_rows($table);
	my @wrong =
	  map { $differences->{$_} // () } grep { !exists $errors->{$_} } @{ $table->{names} };
	my $error = first { defined } @$errors{ @{ $table->{names} } };

	return ('READY AND WRONG', "@wrong") if @wrong;
	return ('LOCAL ROWS LOST', "ids @lost") if @lost;
	return ('exact', '') unless defined $error;
	return ('FAILING WITHOUT A MESSAGE', '') unless length $error;
	return ($table->{may_fail} ? 'failing with a message' : 'FAILING WITHOUT NEED', $error);
}

# By outcome, and by event and outcome: the number of events.
my (%outcomes, %outcomes_of);

sub count_event
{
	my ($name, $outcome) = @_;
	$outcomes{$outcome}++;
	$outcomes_of{$name}{$outcome}++;
	return;
}

sub judge_round
{
	my ($round) = @_;
	my $errors = $round->{ready} ? undef : wait_for_outcomes($round);
	my (@bad, %seen);

	stop_writer();
	write_to_all($round);
	wait_caught_up($pub);
	$errors //= objections();
	my $differences = differences($round);
	for my $table (@{ $round->{tables} })
	{
		my ($outcome, $details) = judge($table, $errors, $differences);
		my $kind = join ' ', grep { $table->{$_} } qw(keyed partitioned partitioned_here);

		$outcome = "$outcome (was ready)" if $round->{ready} && $outcome ne uc $outcome;
		count_event($_, $outcome) for @{ $table->{events} };
		$seen{$outcome} = 1;
		note "$table->{name} (@{[ join '; ', @{ $table->{events} } ]}): $details" if $details;
		push @bad, join "\n    ",
		  "$outcome: $table->{name} (route $round->{route}, $kind): $details",
		  @{ $table->{history} }
		  if $outcome eq uc $outcome;
	}

	# An event that struck all tables is to blame for any bad outcome.
	count_event($round->{on_all}{name},
		(first { $_ eq uc } sort keys %seen)
		  // ($round->{stopped} ? 'failing with a message' : 'exact'))
	  if $round->{on_all} && $round->{on_all}{struck};

	ok(!@bad, "$round->{name}: each table is exact, or fails with cause")
	  or diag join "\n", @bad,
	  "repeat with SYNCPOOL_CHAOS_SEED=$seed SYNCPOOL_CHAOS_ROUND=$round->{number}";
	unlike(
		slurp_file($sub->logfile, $round->{since}),
		qr/TRAP:|PANIC:|was terminated by signal|WARNING:.*(?:leak|not closed|still)/,
		"$round->{name}: no process has crashed or leaked");
	return;
}

sub counts
{
	my ($counts) = @_;
	return join ', ', map { "$counts->{$_} $_" } sort keys %$counts;
}

for (
	my $number = $ENV{SYNCPOOL_CHAOS_ROUND} || 1;
	sum0(values %outcomes) < $events_wanted;
	$number++)
{
	my $round = plan_round($number);

	start_round($round);
	$round->{ready} ? run_events_when_ready($round) : run_events($round);
	if ($round->{workers} == 1 && !$round->{ready} && !$round->{lost_writes})
	{
		plan_second_attempts($round);
		run_events($round);
	}
	clear_stop_point($sub, 'before-cutover');
	follow_hint($round) if $round->{lost_writes};
	judge_round($round);
	clean_up($round);
	note 'so far: ' . counts(\%outcomes);
	last if $ENV{SYNCPOOL_CHAOS_ROUND};
}

note "$_: " . counts($outcomes_of{$_}) for sort keys %outcomes_of;
note 'steps: ' . counts(\%steps_at);
diag sum0(values %outcomes) . " events with seed $seed: " . counts(\%outcomes);

done_testing();
