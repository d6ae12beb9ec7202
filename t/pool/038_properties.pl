# Properties of snapshot visibility and of batch planning, on random input
#
# SYNCPOOL_PROPERTY_SEED repeats an earlier run.

use strict;
use warnings FATAL => 'all';

use FindBin;
use lib "$FindBin::RealBin/../lib";
use List::Util qw(all min none sum0 uniq);
use POSIX qw(ceil);
use SyncpoolTest;
use Test::More;

my $node = new_subscriber(extension => 0, conf => 'log_statement = none');
plan skip_all => 'needs a build for testing' unless has_stop_points($node);

my $seed = $ENV{SYNCPOOL_PROPERTY_SEED} || 1;
srand $seed;

END
{
	diag "repeat with SYNCPOOL_PROPERTY_SEED=$seed" if $seed && !Test::More->builder->is_passing;
}

my @item_fields = qw(relid need worker key alone failing half_done locks bytes priority not_before);
my @plan_fields = qw(now need key small_first draining max_tables max_locks max_bytes large_bytes);

sql($node, <<~"SQL");
	CREATE TYPE item AS (@{[ join ', ', map { "$_ bigint" } @item_fields ]});
	CREATE TYPE plan AS (@{[ join ', ', map { "$_ bigint" } @plan_fields ]});
	CREATE FUNCTION syncpool_test_sees(text, xid8) RETURNS boolean AS 'pg_syncpool' LANGUAGE C;
	CREATE FUNCTION syncpool_test_sort(item[]) RETURNS oid[] AS 'pg_syncpool' LANGUAGE C;
	CREATE FUNCTION syncpool_test_batch(item[], plan) RETURNS oid[] AS 'pg_syncpool' LANGUAGE C;
	CREATE FUNCTION syncpool_test_batch_length(int, int, int) RETURNS int AS 'pg_syncpool' LANGUAGE C;
	SQL

# Visibility, against the server's own function on 64-bit IDs

my $epoch = 1 << 32;
my $half = 1 << 31;

# No transaction gets one of the first three numbers of an epoch.
sub is_normal
{
	my ($xid) = @_;
	return $xid > 0 && $xid % $epoch >= 3;
}

# A snapshot, and the IDs to ask it about, as a row of VALUES.
sub random_snapshot
{
	my $xmax;

	$xmax =
	  one_of(0, 1, 2, 1 << 29) * $epoch + one_of(0, 0, $half, int rand $epoch) + int(rand 60) - 20
	  until $xmax && is_normal($xmax);

	my $span = one_of(5, 50, 50, 100_000, $half - 2);
	my @running = sort { $a <=> $b } uniq grep { is_normal($_) }
	  map { $xmax - 1 - int rand $span } 1 .. one_of(0, 1, 3, 30);
	my @asked = grep { is_normal($_) } (map { ($_ - 1, $_, $_ + 1) } @running, $xmax),
	  (map { $xmax - $span + int rand 2 * $span } 1 .. 10), $xmax - $half + 1, $xmax + $half - 1;

	return sprintf "('%d:%d:%s', '{%s}'::xid8[])", $running[0] // $xmax, $xmax, join(',', @running),
	  join(',', @asked);
}

my $snapshots = join ",\n", map { random_snapshot() } 1 .. 1000;
my ($wrong, $seen, $hidden, $across) = split /\|/, sql($node, <<~"SQL");
	SELECT min(xid || ' in ' || snapshot) FILTER (WHERE ours <> theirs),
		count(*) FILTER (WHERE theirs), count(*) FILTER (WHERE NOT theirs),
		count(*) FILTER (WHERE xid::text::int8 >> 32 <> split_part(snapshot, ':', 2)::int8 >> 32)
	FROM (VALUES $snapshots) s (snapshot, xids), unnest(xids) xid,
		syncpool_test_sees(snapshot, xid) ours,
		pg_visible_in_snapshot(xid, snapshot::pg_snapshot) theirs
	SQL
is($wrong, '', 'a snapshot sees what the server says it does');
cmp_ok(min($seen, $hidden, $across), '>', 1000, 'with both answers, and across epochs');

my @malformed = ('', '5', '5:9', ':9:', '5::', '5:9:x', '5:9:6,,7', '5:9:6:7');
my $errors = sql_error(
	$node, join "\n",
	'\set ON_ERROR_STOP off',
	map { "SELECT syncpool_test_sees('$_', '7');" } @malformed);
is_deeply([ $errors =~ /invalid snapshot "(.*)"/g ], \@malformed,
	'malformed snapshots are refused');

# Batches

my $none = -1;

# Few distinct values, so that ties and exact limits are common.
sub random_case
{
	my $mixed = one_of(0, 0.1, 0.4);
	my $unit = one_of(1, 1 << 33);
	my $sometimes = sub { rand() < $mixed ? one_of(@_[ 1 .. $#_ ]) : $_[0] };
	my @relids = uniq map { 1 + int rand $epoch - 1 } 1 .. one_of(0, 1, 4, 12, 25);

	return {
		plan => {
			now => 10,
			need => $sometimes->(0, 1),
			key => one_of(0, 1),
			small_first => one_of(0, 1),
			draining => $sometimes->(0, 1),
			max_tables => one_of(1, 3, 8, 100),
			max_locks => one_of(4, 16, 1000),
			max_bytes => one_of(6, 20, 1000) * $unit,
			large_bytes => one_of(3, 6, 100) * $unit },
		items => [
			map {
				+{  relid => $_,
					need => $sometimes->(0, 1, 2),
					worker => $sometimes->($none, 0, 1),
					key => $sometimes->($none, 0, 1),
					alone => $sometimes->(0, 1),
					failing => $sometimes->(0, 1),
					half_done => one_of(0, 1),
					locks => one_of(4, 4, 8),
					bytes => int(rand 8) * $unit,
					priority => $sometimes->(0, 1, 2) * $unit,
					not_before => $sometimes->(0, 10, 11) }
			} @relids ] };
}

# Adds what the product makes of each case: its sorted queue and its batch.
sub ask_product
{
	my (@cases) = @_;
	my $row = sub { my ($hash, @fields) = @_; '(' . join(',', @$hash{@fields}) . ')' };
	my $values = join ",\n", map {
		sprintf "('{%s}', '%s')",
		  join(',', map { '"' . $row->($_, @item_fields) . '"' } @{ $_->{items} }),
		  $row->($_->{plan}, @plan_fields)
	} @cases;
	my @answers = split /\n/, sql($node, <<~"SQL");
		SELECT syncpool_test_sort(items::item[]), syncpool_test_batch(items::item[], plan::plan)
		FROM (VALUES $values) c (items, plan)
		SQL

	for my $case (@cases)
	{
		my %item = map { $_->{relid} => $_ } @{ $case->{items} };
		@$case{qw(queue batch)} = map { [ @item{/\d+/g} ] } split /\|/, shift @answers;
	}
	return @cases;
}

# The case that the properties look at.
my ($plan, @items, @queue, @batch, @available, @passed_over);

sub is_available
{
	my ($item) = @_;
	return
		 $item->{need} == $plan->{need}
	  && $item->{worker} == $none
	  && $item->{not_before} <= $plan->{now}
	  && ($item->{half_done} || !$plan->{draining})
	  && ($item->{key} == $none || $item->{key} == $plan->{key});
}

sub is_large
{
	my ($item) = @_;
	return $item->{bytes} >= $plan->{large_bytes};
}

sub go_together
{
	my (@tables) = @_;
	return (none { $_->{alone} || is_large($_) } @tables)
	  && 1 == uniq map { "@$_{qw(key failing priority)}" } @tables;
}

sub fit
{
	my (@tables) = @_;
	return
		 @tables <= $plan->{max_tables}
	  && sum0(map { $_->{locks} } @tables) <= $plan->{max_locks}
	  && sum0(map { $_->{bytes} } @tables) <= $plan->{max_bytes};
}

sub rightful_first
{
	my @tied = grep { $_->{key} != $none } @available;
	return $tied[0] if @tied;

	my @small = grep { !is_large($_) && $_->{priority} == $available[0]{priority} } @available;
	return $plan->{small_first} && @small ? $small[0] : $available[0];
}

my %properties = (
	'the queue is in order of priority, size and OID' => sub {
		my @sorted = sort {
				 $b->{priority} <=> $a->{priority}
			  || $b->{bytes} <=> $a->{bytes}
			  || $a->{relid} <=> $b->{relid}
		} @items;
		"@queue" eq "@sorted";
	},
	'a batch holds only tables that the worker may have now, each once' => sub {
		@batch == uniq(@batch) && all { is_available($_) } @batch;
	},
	'there is a batch whenever there is such a table' => sub { @batch || !@available },
	'it starts with a table tied to the worker, else by priority' =>
	  sub { !@batch || $batch[0] == rightful_first() },
	'tables share a batch only with their like' => sub { @batch < 2 || go_together(@batch) },
	'a batch of several keeps to the limits' => sub { @batch < 2 || fit(@batch) },
	'a batch ends only where the next table does not fit' => sub {
		my ($next) = grep { @batch && go_together(@batch, $_) } @passed_over;
		!$next || !fit(@batch, $next);
	});

my @cases = ask_product(map { random_case() } 1 .. 2000);
my %counterexample;
for my $case (@cases)
{
	my %picked = map { $_ => 1 } @{ $case->{batch} };

	$plan = $case->{plan};
	@items = @{ $case->{items} };
	@queue = @{ $case->{queue} };
	@batch = @{ $case->{batch} };
	@available = grep { is_available($_) } @queue;
	@passed_over = grep { !$picked{$_} } @available;

	for my $name (grep { !$properties{$_}->() } keys %properties)
	{
		$counterexample{$name} = $case
		  if !$counterexample{$name} || @items < @{ $counterexample{$name}{items} };
	}
}
ok(!$counterexample{$_}, $_) or diag explain $counterexample{$_} for sort keys %properties;
cmp_ok(scalar(grep { @{ $_->{batch} } > 1 } @cases),
	'>', 50, 'many of the batches had several tables');

# The length of a batch

my @sizes =
  map { [ int rand one_of(10, 1000, 1_000_000), 1 + int rand 16, one_of(1, 7, 128, 512) ] }
  1 .. 1000;
my @lengths = split /\n/,
  sql($node,
		'SELECT syncpool_test_batch_length(t, w, m) FROM (VALUES '
	  . join(',', map { '(' . join(',', @$_) . ')' } @sizes)
	  . ') s (t, w, m)');

my ($uneven) = grep {
	my ($tables, $workers, $most) = @{ $sizes[$_] };
	my $rounds = sub { ceil($tables / ($workers * $_[0])) };
	my $length = $lengths[$_];

		 $length < 1
	  || $length > $most
	  || $rounds->($length) > $rounds->($most)
	  || ($length > 1 && $rounds->($length - 1) == $rounds->($most));
} 0 .. $#sizes;
ok(!defined $uneven, 'the batch length is the shortest that needs no further round')
  or diag "$lengths[$uneven] for tables, workers and limit of @{ $sizes[$uneven] }";

done_testing();
