
=pod

=head1 NAME

DdlEvents - the random tables of t/sync/096_ddl_chaos.pl, and what can happen to them

=head1 DESCRIPTION

A table is a hash.  Its C<route> says how it is published: by a publication of its
own (C<table>), with its C<schema>, or with C<all> tables.

Rows 1 to 20 and those from a million on are the writers'.  Local sessions update
row 25, delete row 26 and insert negative ids.  Without a key, row 27 is there twice,
with the two values of its awkward type.  The publisher's schema C<hidden> is
published only with all tables.

=head1 FUNCTIONS

=cut

package DdlEvents;

use strict;
use warnings FATAL => 'all';

use Exporter 'import';
use SyncpoolTest::Tables;

our @EXPORT = qw(random_table random_events);

# Pairs of values that are equal but not the same, or whose type has no equality.
my %awkward = (
	interval => [ '1 mon', '30 days' ],
	numeric => [ '1.0', '1.00' ],
	float8 => [ '0', '-0' ],
	json => [ '{"a":1}', '{"a": 1}' ],
	jsonb => [ '[1.0]', '[1.00]' ],
	point => [ '(0,0)', '(0,1e-09)' ],
	'interval[]' => [ '{"1 day"}', '{24:00:00}' ]);

# The types of "note", "label" and "odd" decide whether there is a TOAST table.
sub columns
{
	my ($t) = @_;
	my $label = $t->{labels} ? "$t->{name}_e[] DEFAULT '{a}'" : "$t->{name}_e DEFAULT 'a'";

	return "id int NOT NULL, n bigint, note $t->{note}, label $label,"
	  . " at timestamp DEFAULT '2020-01-01 12:00', odd $t->{odd} DEFAULT '$awkward{ $t->{odd} }[0]'";
}

# Makes names, ids and contents differ from one event to the next.
my $serial = 0;

sub fill
{
	my ($name, $first, $last) = @_;
	my $version = ++$serial;

	return "INSERT INTO $name (id, n, note) SELECT g, $version, md5(g || '/$version')::uuid "
	  . "FROM generate_series($first, $last) g;";
}

# The statements that create and fill the publisher's table, or another like it.
sub source
{
	my ($table, $name, $rows) = @_;
	my $key = $table->{keyed} ? ', PRIMARY KEY (id)' : '';
	my $sql = "CREATE TABLE $name (" . columns($table) . "$key)";

	if ($table->{partitioned})
	{
		my $leaf = "hidden.$table->{name}";
		$sql .= <<~"SQL";
			 PARTITION BY RANGE (id);
			CREATE TABLE ${leaf}_a PARTITION OF $name FOR VALUES FROM (1) TO (31);
			CREATE TABLE ${leaf}_b PARTITION OF $name FOR VALUES FROM (31) TO (10000);
			CREATE TABLE ${leaf}_c PARTITION OF $name FOR VALUES FROM (1000000) TO (MAXVALUE)
			SQL
	}
	$sql .= "; ALTER TABLE $name REPLICA IDENTITY FULL" unless $table->{keyed};
	$sql .= ';' . fill($name, 1, $rows // $table->{rows});
	return $sql if $table->{keyed};
	return $sql
	  . "INSERT INTO $name (id, n, note, odd) SELECT id, n, note, '$awkward{ $table->{odd} }[1]' FROM $name WHERE id = 27;";
}

sub target
{
	my ($table, $name) = @_;
	my $sql =
		"CREATE TABLE $name ("
	  . columns($table)
	  . ', added int, mine text'
	  . ($table->{keyed} ? ', PRIMARY KEY (id))' : ')');

	return "$sql;" unless $table->{partitioned_here};
	return "$sql PARTITION BY HASH (id);" . join '', map {
		"CREATE TABLE ${name}_$_ PARTITION OF $name FOR VALUES WITH (MODULUS 2, REMAINDER $_);"
	} 0, 1;
}

=pod

=over

=item random_table($name, $route, $rows)

A table.  C<pub> and C<sub> are the statements that set it up on each side, and
C<names> lists what is subscribed to: the table and perhaps a twin.

=cut

sub random_table
{
	my ($name, $route, $rows) = @_;
	my $table = { name => $name, route => $route, rows => $rows, keyed => rand() < 0.65 };

	$table->{note} = one_of(qw(text uuid));
	$table->{labels} = rand() < 0.2;
	$table->{odd} = $table->{keyed} ? 'interval' : one_of(sort keys %awkward);
	$table->{partitioned} = $table->{keyed} && rand() < 0.45;
	$table->{partitioned_here} = $table->{keyed} && rand() < 0.25;
	$table->{twin} = "${name}_twin" if !$table->{partitioned} && rand() < 0.15;
	$table->{names} = [ $name, $table->{twin} // () ];

	my $type = "CREATE TYPE ${name}_e AS ENUM ('a', 'z');";
	$table->{pub} = join '', $type, map { source($table, $_) } @{ $table->{names} };
	$table->{pub} .=
		"CREATE PUBLICATION $name FOR TABLE "
	  . join(', ', @{ $table->{names} })
	  . ' WITH (publish_via_partition_root);'
	  if $route eq 'table';
	$table->{sub} = join '', $type, map { target($table, $_) } @{ $table->{names} };
	return $table;
}

# A step is one transaction on the publisher, or on the subscriber if it is "here".
# An "exclusive" one has to wait for every reader and writer of the table.
sub step { my (@sql) = @_; return { sql => "@sql" } }
sub exclusive { my (@sql) = @_; return { sql => "@sql", exclusive => 1 } }
sub here { my ($step) = @_; return { %$step, here => 1 } }
sub on_both { my ($step) = @_; return rand() < 0.5 ? ($step, here($step)) : (here($step), $step) }
sub write_to { my ($name) = @_; return "SELECT chaos.write('$name');" }

sub publish_again
{
	my ($t) = @_;
	return $t->{route} eq 'table' ? "ALTER PUBLICATION $t->{name} ADD TABLE $t->{name};" : '';
}

sub redefine_publication
{
	my ($t, $clause) = @_;
	return step("ALTER PUBLICATION $t->{name} SET TABLE $t->{name} $clause",
		map { ", $_" } $t->{twin} // ());
}

# A leaf, or the table itself.
sub heap_of { my ($t) = @_; return $t->{partitioned} ? "hidden.$t->{name}_a" : $t->{name} }

sub change_leaf { my ($t) = @_; return "UPDATE hidden.$t->{name}_b SET n = n + 1 WHERE id = 33;" }
sub detach { my ($t) = @_; return "ALTER TABLE $t->{name} DETACH PARTITION hidden.$t->{name}_b;" }

# The name, the bounds and the first id of a further partition.
sub new_leaf
{
	my ($t) = @_;
	my $first = 10_000 + 50 * (++$serial % 19_000);
	return ("hidden.$t->{name}_$serial", "FOR VALUES FROM ($first) TO ($first + 50)", $first);
}

# No stream tells of the rows that are written while it is unlogged.
sub attach_new
{
	my ($t, $rows) = @_;
	my ($leaf, $bounds, $first) = new_leaf($t);

	return step(
		"CREATE UNLOGGED TABLE $leaf (LIKE $t->{name});",
		fill($leaf, $first, $first + $rows - 1),
		"ALTER TABLE $leaf SET LOGGED; ALTER TABLE $t->{name} ATTACH PARTITION $leaf $bounds;",
		"INSERT INTO $t->{name} (id) VALUES ($first + 49)");
}

# $afterwards is a statement with %s for the partition's name.
sub create_partition
{
	my ($t, $afterwards) = @_;
	my ($leaf, $bounds, $first) = new_leaf($t);

	return exclusive("CREATE TABLE $leaf PARTITION OF $t->{name} $bounds"),
	  step(fill($t->{name}, $first, $first + 5)),
	  $afterwards ? exclusive(sprintf $afterwards, $leaf) : ();
}

my %conditions = (

	# The rows of a new source would stop the apply worker, for all tables, with a duplicate key.
	replaceable => sub { !$_[0]{ready} || !$_[0]{keyed} },
	keyless => sub { !$_[0]{keyed} },
	plain => sub { !$_[0]{partitioned} },
	own_publication => sub { $_[0]{route} eq 'table' },
	in_schema => sub { $_[0]{route} eq 'schema' },
	can_hide => sub { $_[0]{route} ne 'all' },
	can_be_unlogged => sub { $_[0]{route} ne 'table' || $_[0]{partitioned} },
	same_columns => sub { !$_[0]{new_columns} });

# By name: what the table must be like, and a function that gives the steps.  That
# gets the table and its name.  It can note in the table that
#
#   final      no other event on the publisher may follow
#   gone       no other event at all may follow
#   may_fail   the table need not sync without the user's help
#   truncated  local rows may be gone, as they would be with core
my %on_publisher = (
	'dropped and created again' => [
		'replaceable' => sub {
			my ($t, $name) = @_;
			my @steps = ("DROP TABLE $name;", source($t, $name, $t->{rows} - 5), publish_again($t));
			return rand() < 0.5 ? exclusive(@steps) : map { exclusive($_) } grep { $_ } @steps;
		}
	],
	'dropped' => [
		'' => sub {
			@{ $_[0] }{qw(gone may_fail)} = (1, 1);
			return exclusive("DROP TABLE $_[1]");
		}
	],
	'replaced by renaming' => [
		'plain can_hide replaceable' => sub {
			my ($t, $name) = @_;
			my $new = "${name}_" . ++$serial;
			return step(source($t, "hidden.$new")),
			  exclusive(
				$t->{route} eq 'table' ? "ALTER PUBLICATION $name DROP TABLE $name;" : (),
				"ALTER TABLE $name RENAME TO ${new}_old; ALTER TABLE ${new}_old SET SCHEMA hidden;",
				"ALTER TABLE hidden.$new SET SCHEMA public; ALTER TABLE $new RENAME TO $name;",
				publish_again($t));
		}
	],
	'names swapped' => [
		'twin replaceable' => sub {
			my ($t, $name) = @_;
			my $swap =
				"ALTER TABLE $name RENAME TO ${name}_x; ALTER TABLE $t->{twin} RENAME TO $name;"
			  . "ALTER TABLE ${name}_x RENAME TO $t->{twin};";
			$t->{final} = 1;
			return map { exclusive($swap, write_to($name)) } 1 .. one_of(1, 2);
		}
	],
	'renamed, written and renamed back' => [
		'' => sub {
			my ($t, $name) = @_;
			my $away = "${name}_" . ++$serial;

			# The apply worker stops at a name that it does not find here.
			return here(step("CREATE TABLE $away (", columns($t), ', added int)')),
			  exclusive("ALTER TABLE $name RENAME TO $away"), step(write_to($away)),
			  exclusive("ALTER TABLE $away RENAME TO $name");
		}
	],
	'moved out of the schema and back' => [
		'in_schema' => sub {
			return exclusive("ALTER TABLE $_[1] SET SCHEMA hidden"), step(write_to("hidden.$_[1]")),
			  exclusive("ALTER TABLE hidden.$_[1] SET SCHEMA public");
		}
	],

	'partition with rows attached' => [ 'partitioned' => sub { attach_new($_[0], 40) } ],
	'empty partition attached' => [ 'partitioned' => sub { attach_new($_[0], 0) } ],
	'partition created' => [ 'partitioned' => sub { create_partition($_[0]) } ],
	'partition created, written and dropped' =>
	  [ 'partitioned' => sub { create_partition($_[0], 'DROP TABLE %s') } ],
	'partition created, written and truncated' =>
	  [ 'partitioned' => sub { create_partition($_[0], 'TRUNCATE %s') } ],
	'partition created, written and truncated at once' => [
		'partitioned' => sub {
			exclusive(map { "$_->{sql};" } create_partition($_[0], 'TRUNCATE %s'));
		}
	],
	'partition detached' => [ 'partitioned' => sub { $_[0]{final} = 1; exclusive(detach($_[0])) } ],
	'partition dropped' =>
	  [ 'partitioned' => sub { $_[0]{final} = 1; exclusive("DROP TABLE hidden.$_[1]_b") } ],
	'partition truncated' => [ 'partitioned' => sub { exclusive("TRUNCATE hidden.$_[1]_b") } ],
	'partition detached, written and attached' => [
		'partitioned can_hide' => sub {
			my ($t, $name) = @_;
			return exclusive(detach($t)), step(change_leaf($t)),
			  step("ALTER TABLE $name ATTACH PARTITION hidden.${name}_b",
				'FOR VALUES FROM (31) TO (10000)');
		}
	],

	'unpublished' => [
		'own_publication' => sub {
			@{ $_[0] }{qw(gone may_fail)} = (1, 1);
			return step("ALTER PUBLICATION $_[1] DROP TABLE $_[1]");
		}
	],
	'unpublished, written and published' => [
		'own_publication' => sub {
			return step("ALTER PUBLICATION $_[1] DROP TABLE $_[1]"), step(write_to($_[1])),
			  step(publish_again($_[0]));
		}
	],
	'moved to another publication' => [
		'own_publication' => sub {
			$_[0]{final} = 1;
			return step("ALTER PUBLICATION pub ADD TABLE $_[1]"),
			  step("ALTER PUBLICATION $_[1] DROP TABLE $_[1]");
		}
	],
	'publication out of the subscription for a while' => [
		'own_publication' => sub {
			my $alter = "ALTER SUBSCRIPTION sub %s PUBLICATION $_[1] WITH (refresh = false)";
			return here(step(sprintf $alter, 'DROP')), step(write_to($_[1])),
			  here(step(sprintf $alter, 'ADD'));
		}
	],
	'some actions unpublished for a while' => [
		'own_publication' => sub {
			my $set = "ALTER PUBLICATION $_[1] SET (publish = '%s')";
			return step(sprintf $set, one_of('update', 'insert', 'insert, update')),
			  step(write_to($_[1])), step(sprintf $set, 'insert, update, delete, truncate');
		}
	],
	'row filter for a while' => [
		'own_publication' => sub {
			return redefine_publication($_[0], 'WHERE (id BETWEEN 21 AND 32)'),
			  step(write_to($_[1])),
			  redefine_publication($_[0], '');
		}
	],
	'row filter added' => [
		'own_publication' => sub {
			@{ $_[0] }{qw(final filter)} = (1, 'id % 2 = 1');
			return redefine_publication($_[0], "WHERE ($_[0]{filter})");
		}
	],
	'column list for a while' => [
		'own_publication keyed' => sub {
			return redefine_publication($_[0], '(id, note)'), step(write_to($_[1])),
			  redefine_publication($_[0], '');
		}
	],

	'rewritten' => [ '' => sub { exclusive("VACUUM FULL $_[1]") } ],
	'truncated and filled' => [
		'' =>
		  sub { $_[0]{truncated} = 1; exclusive("TRUNCATE $_[1];", fill($_[1], 1, $_[0]{rows})) } ],
	'unlogged for a while' => [
		'can_be_unlogged' => sub {
			my $heap = heap_of($_[0]);
			return exclusive("ALTER TABLE $heap SET UNLOGGED"), step(write_to($_[1])),
			  exclusive("ALTER TABLE $heap SET LOGGED");
		}
	],
	'truncated and unlogged at once' => [
		'can_be_unlogged' => sub {
			my $set = 'ALTER TABLE ' . heap_of($_[0]) . ' SET';
			$_[0]{truncated} = 1;
			return exclusive(
				"TRUNCATE $_[1]; $set UNLOGGED;",
				fill($_[1], 1, $_[0]{rows}),
				"$set LOGGED");
		}
	],
	'analyzed and granted' =>
	  [ '' => sub { step("ANALYZE $_[1]; GRANT SELECT ON $_[1] TO PUBLIC") } ],

	'column added' => [
		'same_columns' => sub {
			$_[0]{new_columns} = 1;
			return exclusive("ALTER TABLE $_[1] ADD added int", one_of('', 'DEFAULT 7'));
		}
	],

	'column added, filled, dropped and added' => [
		'same_columns' => sub {
			$_[0]{new_columns} = 1;
			return exclusive("ALTER TABLE $_[1] ADD added int"),
			  step("UPDATE $_[1] SET added = 7 WHERE id = 22"),
			  exclusive("ALTER TABLE $_[1] DROP added, ADD added int");
		}
	],
	'default written out by VACUUM FULL' => [
		'same_columns' => sub {
			$_[0]{new_columns} = 1;
			return exclusive(
				"ALTER TABLE $_[1] ADD added int DEFAULT 5; ALTER TABLE $_[1] ALTER added DROP DEFAULT"
			  ),
			  exclusive("VACUUM FULL $_[1]");
		}
	],

	'type: time zone added' => [
		'' => sub {
			$_[0]{final} = 1;
			return on_both(
				exclusive(
					"SET LOCAL timezone = 'UTC'; ALTER TABLE $_[1] ALTER at TYPE timestamptz"));
		}
	],
	'type: labels swapped' => [
		'' => sub {
			return on_both(
				step(
					map { "ALTER TYPE $_[1]_e RENAME VALUE $_;" } "'a' TO 'x'",
					"'z' TO 'a'", "'x' TO 'z'"));
		}
	],
	'type: label renamed and used again' => [
		'' => sub {
			my $new = 'a' . ++$serial;
			my $label = $_[0]{labels} ? '{a}' : 'a';
			return on_both(
				step(
					"ALTER TYPE $_[1]_e RENAME VALUE 'a' TO '$new'; ALTER TYPE $_[1]_e ADD VALUE 'a'"
				)),
			  step("UPDATE $_[1] SET label = '$label' WHERE id = 22");
		}
	],

	(   map {
			my $command = $_;
			"keyless: \L$command\E of one of two rows" => [
				'keyless' => sub {
					my ($t, $name) = @_;
					my $value = one_of(@{ $awkward{ $t->{odd} } });
					return step(
						$command eq 'DELETE' ? "DELETE FROM $name" : "UPDATE $name SET n = n + 1",
						"WHERE id = 27 AND odd::text = '$value'::$t->{odd}::text");
				}
			]
		} qw(DELETE UPDATE)),

	'column dropped' =>
	  [ '' => sub { $_[0]{final} = 1; exclusive("ALTER TABLE $_[1] DROP note") } ],
	'column dropped and added' =>
	  [ '' => sub { exclusive("ALTER TABLE $_[1] DROP note, ADD note $_[0]{note}") } ],
	'column renamed, written and renamed back' => [
		'same_columns' => sub {
			return exclusive("ALTER TABLE $_[1] RENAME n TO added"),
			  step("UPDATE $_[1] SET added = added + 1 WHERE id = 22"),
			  exclusive("ALTER TABLE $_[1] RENAME added TO n");
		}
	],
	'values changed by ALTER TYPE' =>
	  [ '' => sub { exclusive("ALTER TABLE $_[1] ALTER n TYPE bigint USING n + 1") } ],

	'replica identity full for a while' => [
		'keyed' => sub {
			my $set = 'ALTER TABLE ' . heap_of($_[0]) . ' REPLICA IDENTITY';
			return exclusive("$set FULL"), step(write_to($_[1])), exclusive("$set DEFAULT");
		}
	],
	'replica identity nothing for a while' => [
		'plain' => sub {
			my $set = "ALTER TABLE $_[1] REPLICA IDENTITY";
			return exclusive("$set NOTHING"),
			  step("INSERT INTO $_[1] (id) VALUES (nextval('chaos.ids'))"),
			  exclusive($set, $_[0]{keyed} ? 'DEFAULT' : 'FULL');
		}
	],
	'replica identity moved to an index' => [
		'plain keyed' => sub {
			my $index = "$_[1]_" . ++$serial;
			return exclusive("CREATE UNIQUE INDEX $index ON $_[1] (id);",
				"ALTER TABLE $_[1] REPLICA IDENTITY USING INDEX $index");
		}
	]);

# A step that returns rows has written them, and they must stay.
my %on_subscriber = (
	'local insert' => [
		'' => sub {

			# Without a key the pool refuses a target that has rows.
			$_[0]{may_fail} = 1 unless $_[0]{keyed};
			return step(
				"INSERT INTO $_[1] (id, mine) VALUES (-" . ++$serial . ", 'mine') RETURNING id");
		}
	],
	'local update' => [
		'keyed' => sub {
			$_[0]{may_fail} = 1;
			return step("UPDATE $_[1] SET mine = 'mine' WHERE id = 25 RETURNING id");
		}
	],
	'local insert and delete' => [
		'keyed' => sub {
			$_[0]{deleted} = 26;
			return step("DELETE FROM $_[1] WHERE id = 26;",
				"INSERT INTO $_[1] (id, mine) VALUES (-" . ++$serial . ", 'mine') RETURNING id");
		}
	],
	'local rewrite' => [ '' => sub { $_[0]{may_fail} = 1; exclusive("VACUUM FULL $_[1]") } ],
	'local column added' =>
	  [ '' => sub { exclusive("ALTER TABLE $_[1] ADD local" . ++$serial . ' int') } ],
	'local column dropped and added' =>
	  [ '' => sub { exclusive("ALTER TABLE $_[1] DROP note, ADD note $_[0]{note}") } ],
	'local columns swapped for a while' => [
		'' => sub {
			my $swap = join '', map { "ALTER TABLE $_[1] RENAME $_;" } 'n TO x', 'added TO n',
			  'x TO added';
			$_[0]{may_fail} = 1;
			return exclusive($swap), exclusive($swap);
		}
	],
	'local type changed' =>
	  [ '' => sub { $_[0]{may_fail} = 1; exclusive("ALTER TABLE $_[1] ALTER n TYPE numeric") } ],
	'local partition detached and attached' => [
		'partitioned_here' => sub {
			$_[0]{may_fail} = 1;
			return exclusive("ALTER TABLE $_[1] DETACH PARTITION $_[1]_0"),
			  exclusive(
				"ALTER TABLE $_[1] ATTACH PARTITION $_[1]_0",
				'FOR VALUES WITH (MODULUS 2, REMAINDER 0)');
		}
	]);

sub suits
{
	my ($table, $needs) = @_;
	return !grep { !($conditions{$_} ? $conditions{$_}->($table) : $table->{$_}) } split ' ',
	  $needs;
}

=pod

=item random_events($table, $count, $only)

Up to C<$count> events that can happen to the table one after the other, each a hash
with a C<name> and C<steps>.  C<$only> is a pattern that the names must match.  A table
that is C<ready> gets only events of the publisher's.

=cut

sub random_events
{
	my ($table, $count, $only) = @_;
	my @events;

	for (1 .. $count)
	{
		last if $table->{gone} || $table->{ready} && $table->{final};

		my $here = !$table->{ready} && ($table->{final} || rand() < 0.25);
		my $kinds = $here ? \%on_subscriber : \%on_publisher;
		my $name = one_of(grep { /$only/ && suits($table, $kinds->{$_}[0]) } sort keys %$kinds)
		  // next;
		my @steps = $kinds->{$name}[1]->($table, $table->{name});

		@$_{qw(here event)} = ($_->{here} // $here, $name) for @steps;
		push @events, { name => $name, steps => \@steps };
	}
	return @events;
}

=pod

=back

=cut

1;
