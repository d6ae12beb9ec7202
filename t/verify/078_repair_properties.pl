# Random damage to random tables under writes: diff() names exactly that, and repair()
# mends exactly that, with faults too.
#
# SYNCPOOL_SEED repeats a run, and SYNCPOOL_ROUNDS makes it longer.

use strict;
use warnings FATAL => 'all';

use FindBin;
use lib "$FindBin::RealBin/../lib";
use IPC::Run;
use List::Util qw(shuffle);
use SyncpoolTest;
use Test::More;

my $seed = $ENV{SYNCPOOL_SEED} // 1;
my $rounds = $ENV{SYNCPOOL_ROUNDS} // 2;
note "seed $seed";

my $pub = new_publisher(conf => 'log_statement = none');
my $sub = new_subscriber(conf => "client_min_messages = warning\nrestart_after_crash = on");

# For each type, a value that is another for each n.
my %values = (
	bool => 'n % 2 = 0',
	bytea => 'int4send(n)',
	int2 => 'n % 30000',
	int4 => '-n',
	int8 => 'n * 4294967297',
	float4 => 'n / 3.0',
	float8 => 'n / 7.0',
	numeric => 'round(n / 3.0, n % 4 + 1)',
	text => "repeat(md5(n::text) || E'\\t\\\\', CASE WHEN n % 50 = 0 THEN 9000 ELSE 1 END)",
	'char(9)' => 'n',
	'varchar(20)' => "n || ' '",
	date => "date '2000-01-01' - n",
	time => "time '0:00' + n * interval '1 us'",
	timetz => "timetz '0:00+03' + n * interval '1 ms'",
	timestamp => "timestamp '1999-12-31' + n * interval '1 hour'",
	timestamptz => "timestamptz '2020-01-01Z' + n * interval '1 us'",
	interval => "n * interval '1 month -1 day'",
	uuid => 'md5(n::text)',
	json => "'{\"a\":  ' || n || '}'",
	jsonb => "jsonb_build_object('a', n)",
	inet => "inet '::1' + n",
	cidr => "inet '10.0.0.0' + n",
	macaddr => "lpad(to_hex(n), 12, '0')",
	macaddr8 => "lpad(to_hex(n), 16, '0')",
	'bit(24)' => 'n',
	varbit => 'n::bit(21)',
	point => 'point(n, 0.1)',
	pg_lsn => "pg_lsn '0/0' + n",
	mood => "(enum_range(NULL::mood))[n % 2 + 1]",
	positive => 'n + 1',
	int4range => 'int4range(0, n + 1)');
my @types = sort keys %values;

sub value
{
	my ($type, $n) = @_;
	my ($element) = $type =~ /^(.*)\[\]$/;

	return "ARRAY[@{[ value($element, $n) ]}, NULL]" if $element;
	return '(' . ($values{$type} =~ s/\bn\b/($n)/gr) . ")::$type";
}

sql($_, "CREATE TYPE mood AS ENUM ('sad', 'glad'); CREATE DOMAIN positive AS int CHECK (VALUE > 0)")
  for $pub, $sub;

# Rows with an id up to $quiet_rows get the damage, and the others the writes.
my ($quiet_rows, $all_rows) = (150, 200);

# The bits of $shape choose among the features, so that a round has each with each.
sub create_table
{
	my ($name, $shape, @own_types) = @_;
	my %t = (name => $name, keyed => $shape & 1, filtered => $shape & 2);

	# The apply worker needs equality to find a row without a key.
	@own_types = grep { !/^(json|point)\b(?!b)/ } @own_types unless $t{keyed};
	@own_types = map { rand() < 0.3 ? "$_\[]" : $_ } @own_types, 'int4';
	$t{types} = { map { ("c$_" => $own_types[$_]) } 0 .. $#own_types };
	$t{columns} = [ sort keys %{ $t{types} } ];

	my @definitions = map { "$_ $t{types}{$_}" } @{ $t{columns} };
	my $id = 'id int' . ($t{keyed} ? ' PRIMARY KEY' : '');
	my $listed = $t{keyed} && rand() < 0.5;
	my $create = sub {
		my ($node, $parts, @columns) = @_;
		my $sql = "CREATE TABLE $name (@{[ join(', ', @columns) ]})";

		$sql .= ' PARTITION BY HASH (id)' if $parts;
		$sql .=
			"; CREATE TABLE ${name}_$_ PARTITION OF $name"
		  . " FOR VALUES WITH (MODULUS $parts, REMAINDER $_)"
		  for 0 .. $parts - 1;
		$sql .= "; ALTER TABLE $name$_ REPLICA IDENTITY FULL"
		  for $t{keyed} ? () : ('', map { "_$_" } 0 .. $parts - 1);
		sql($node, $sql);
	};

	$create->($pub, $shape & 4 ? 2 : 0, $id, @definitions, $listed ? 'hidden int DEFAULT 1' : ());
	$create->($sub, one_of(0, 3), shuffle($id, @definitions, 'mine int'));
	$t{published} =
		$name
	  . ($listed ? " (id, @{[ join(', ', @{ $t{columns} }) ]})" : '')
	  . ($t{filtered} ? ' WHERE (id % 10 <> 0)' : '');
	sql($pub, insert(\%t, "generate_series(1, $all_rows)"));
	return \%t;
}

sub insert
{
	my ($t, $ids) = @_;
	my @columns = @{ $t->{columns} };
	my @values =
	  map { "CASE WHEN (g + $_) % 11 > 0 THEN " . value($t->{types}{"c$_"}, 'g') . ' END' }
	  map { substr($_, 1) } @columns;

	return "INSERT INTO $t->{name} (id, @{[ join(', ', @columns) ]})"
	  . " SELECT g, @{[ join(', ', @values) ]} FROM $ids g";
}

# Returns what diff() is to list, what repair() is to count, and the ids that it may write.
sub damage
{
	my ($t) = @_;
	my @ids = (shuffle grep { $_ % 10 } 1 .. $quiet_rows)[ 0 .. int rand 12 ];
	my %count = (missing => 0, changed => 0, extra => 0);
	my (@expected, $sql);

	for my $id (@ids)
	{
		my $column = one_of(@{ $t->{columns} });
		my $kind = one_of('missing', 'changed', 'changed', 'extra');
		my @found = ($kind);

		if ($kind eq 'missing')
		{
			$sql .= "DELETE FROM $t->{name} WHERE id = $id;";
		}
		elsif ($kind eq 'changed')
		{
			my $other = value($t->{types}{$column}, 'id + 1');

			$other = "CASE WHEN $column IS NULL THEN $other END" if rand() < 0.3;
			$sql .= "UPDATE $t->{name} SET $column = $other WHERE id = $id;";
			@found = ('missing', 'extra') unless $t->{keyed};
		}
		else
		{
			# A row twice, one that the filter leaves out, or one that never was.
			$id = !$t->{keyed} ? $id : $t->{filtered} && $id < 15 ? 10 * $id : 1000 + $id;
			$sql .= insert($t, "unnest('{$id}'::int[])") . ';';
		}
		push @expected, map { "$id $_" } @found;
		$count{$_}++ for @found;
	}
	sql($sub, $sql);
	return (join("\n", sort @expected), join('|', @count{qw(missing changed extra)}), @ids);
}

sub contents
{
	my ($node, $t, $where) = @_;
	return sql($node, <<~"SQL");
		SELECT count(*), md5(string_agg(r::text, ',' ORDER BY r::text))
		FROM (SELECT id, @{[ join(', ', @{ $t->{columns} }) ]} FROM $t->{name} WHERE $where) r
		SQL
}

sub start_writing
{
	my (@tables) = @_;
	my $script = $pub->basedir . '/writes.sql';

	unlink $script;
	PostgreSQL::Test::Utils::append_to_file(
		$script,
		"\\set id random($quiet_rows + 1, $all_rows)\n\\set n random(1, 999)\n" . join(
			'',
			map {
				my $column = $_->{columns}[0];
				"BEGIN; UPDATE $_->{name} SET $column = "
				  . value($_->{types}{$column}, 'id + :n')
				  . " WHERE id = :id;\nDELETE FROM $_->{name} WHERE id = :id + 1;\n"
				  . insert($_, 'generate_series(:id + 1, :id + 1)')
				  . ";\nCOMMIT;\n"
			} @tables) =~ s/BEGIN; /BEGIN;\n/gr);
	return IPC::Run::start(
		[ 'pgbench', '-n', '--time=600', '--rate=15', "--file=$script", $pub->connstr('postgres') ],
		'>&',
		\my $output);
}

# Each starts a repair and does it some harm.
my @faults = (
	[ 'before-repair-queued', sub { terminate_process($sub, $_[0]) } ],
	[ 'before-repair-writes', sub { terminate_process($sub, $_[0]) } ],
	[ 'before-copy-commit', sub { crash_by_killing($sub, $_[0]) } ],
	[ 'after-copy-commit', sub { crash_by_killing($sub, $_[0]) } ],
	[ 'verify-scan', sub { end_sessions() } ],
	[ 'before-cutover-commit', sub { terminate_process($sub, $_[0]) } ],
	[ 'after-snapshot', sub { end_sessions() } ],
	[ 'before-record', sub { terminate_process($sub, $_[0]) } ]);

sub end_sessions
{
	sql($pub, <<~'SQL');
		SELECT pg_terminate_backend(pid, 60000) FROM pg_stat_activity
		WHERE application_name LIKE 'syncpool%'
		SQL
	return;
}

sub repair_with_fault
{
	my ($t, $point, $harm) = @_;
	my $call = "SELECT syncpool.repair('sub', '$t->{name}')";

	set_stop_point($sub, $point);
	my $caller =
	  IPC::Run::start([ 'psql', '-X', '-c', $call, $sub->connstr('postgres') ], '>&', \my $output);
	my $pid = wait_stop_point($sub, $point);
	$harm->($pid);
	clear_stop_point($sub, $point);
	$caller->finish;

	# Only this one leaves it undone.
	sql($sub, $call) if $point eq 'before-repair-queued';
	wait_ready($sub);
	return;
}

for my $round (1 .. $rounds)
{
	srand($seed * 1000 + $round);
	my $with_faults = $round % 2 == 0 && has_stop_points($sub);
	my @dealt = shuffle(@types);
	my @tables = map {
		my $shape = $_;
		create_table("r${round}_$shape", $shape,
			@dealt[ grep { $_ % 4 == $shape >> 1 } 0 .. $#dealt ])
	} 0 .. 7;

	sql($pub,
			'DROP PUBLICATION IF EXISTS pub; CREATE PUBLICATION pub FOR TABLE '
		  . join(', ', map { $_->{published} } @tables)
		  . ' WITH (publish_via_partition_root)');
	subscribe($pub, $sub);
	wait_ready($sub);
	sql($sub, "UPDATE $_->{name} SET mine = id WHERE id <= $quiet_rows") for @tables;

	my $writer = start_writing(@tables);
	my @order = shuffle(@faults);
	for my $t (@tables)
	{
		my ($differences, $counts, @ids) = damage($t);
		my $quiet = "id <= $quiet_rows AND id <> ALL ('{@{[ join(',', @ids) ]}}')";
		my $versions = "SELECT md5(string_agg(ctid || xmin::text, '' ORDER BY id))"
		  . " FROM $t->{name} WHERE $quiet";
		my $before = sql($sub, $versions);
		my $kept = "SELECT count(*) FROM $t->{name} WHERE mine = id AND id <= $quiet_rows";
		my $own_values = sql($sub, $kept);

		is(join("\n", sort split(/\n/, sql($sub, <<~"SQL"))), $differences, "$t->{name}: diff");
			SELECT (key->>'id') || ' ' || difference FROM syncpool.diff('sub', '$t->{name}')
			SQL

		if ($with_faults)
		{
			repair_with_fault($t, @{ shift @order });
		}
		else
		{
			# The rows that were on their way count too.
			my @least = split(/\|/, $counts);
			my @written = split(/\|/, sql($sub, <<~"SQL"));
				SELECT inserted, updated, deleted FROM syncpool.repair('sub', '$t->{name}')
				SQL
			is(scalar(grep { $written[$_] < $least[$_] } 0 .. 2), 0, "$t->{name}: counts");
		}
		is(sql($sub, $versions), $before, "$t->{name}: no other row is rewritten");
		is(sql($sub, $kept), $own_values, "$t->{name}: local columns are kept") if $t->{keyed};
	}

	ok($writer->pumpable, 'the writer has kept going');
	$writer->kill_kill;
	wait_sql($pub, "SELECT count(*) FROM pg_stat_activity WHERE application_name = 'pgbench'", '0');
	wait_ready($sub);
	wait_caught_up($pub);
	for my $t (@tables)
	{
		is( contents($sub, $t, 'true'),
			contents($pub, $t, $t->{filtered} ? 'id % 10 <> 0' : 'true'),
			"$t->{name}: equal contents");
	}
	is(sql($sub, "SELECT DISTINCT result FROM syncpool.verify('sub')"), 'equal', 'verify agrees');
	no_leftovers_ok($pub, $sub, "round $round");
	unsubscribe($sub);
}

done_testing();
