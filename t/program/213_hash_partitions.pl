# Partitions by a hash of an OID, which differs between servers: that of an enum's label is kept,
# and any other is refused.
#
# Needs servers: 15

use strict;
use warnings FATAL => 'all';

use FindBin;
use lib "$FindBin::RealBin/../lib";
use PostgreSQL::Test::Utils;
use SyncpoolTest;
use SyncpoolTest::Command;
use SyncpoolTest::Follow;
use Test::More;

my $m = new_migration();

sub hashed
{
	my ($table, $type) = @_;

	return "CREATE TABLE $table (k $type) PARTITION BY HASH (k);" . join '', map {
		"CREATE TABLE ${table}_$_ PARTITION OF $table FOR VALUES WITH (MODULUS 5, REMAINDER $_);"
	} 0 .. 4;
}

my $labels = join ',', map { "'l$_'" } 1 .. 300;
my $fill = <<~'SQL';
	INSERT INTO by_enum SELECT unnest(enum_range(NULL::mood));
	INSERT INTO by_array SELECT ARRAY[k, 'sad'] FROM unnest(enum_range(NULL::mood)) k;
	SQL

# The target would give these labels the OIDs that the source has for the others.
deploy(
	$m,
	"CREATE TYPE mood AS ENUM ('sad', 'it''s \\ok', 'glad'); CREATE DOMAIN moods AS mood[]",
	"CREATE TYPE a_lot AS ENUM ($labels)",
	"ALTER TYPE mood ADD VALUE 'low' BEFORE 'sad'",
	hashed('by_enum', "mood DEFAULT 'glad'"),
	hashed('by_array', 'moods'),
	hashed('by_class', 'regclass'),
	$fill,
	"INSERT INTO by_class VALUES ('by_enum'), ('by_array'), ('by_class')");

sql($m->{target}, 'CREATE DATABASE shop');
admin($m, 'target', "CREATE TYPE mood AS ENUM ('glad', 'sad')");
refused_first_ok(
	$m, '--no-schema',
	qr/by_enum" is partitioned by a hash of type public.mood/,
	'an enum of its own');
my $oid = admin($m, 'source', "SELECT oid FROM pg_enum WHERE enumlabel = 'sad'");
admin($m, 'target', <<~"SQL");
	DROP TYPE mood;
	CREATE TYPE own AS ENUM ();
	INSERT INTO pg_enum VALUES ($oid, 'own'::regtype, 1, 'x');
	SQL
refused_first_ok($m, '', qr/by_enum" is partitioned by a hash/, 'an OID that is taken');
sql($m->{target}, 'DROP DATABASE shop');

my $output =
  refused_first_ok($m, '', qr/by_class" is partitioned by a hash of type regclass/, 'regclass');
unlike($output, qr/by_enum|by_array/, 'but no enum that the dump creates');
cli_ok($m, 'migrate --exclude-table-data=by_class_*', 0, qr/copied and verified/, 'migrate');

sub add_labels_ok
{
	my ($name) = @_;

	deploy(
		$m,
		(map { "ALTER TYPE mood ADD VALUE '$name$_' " . ($_ % 2 ? "AFTER 'sad'" : '') } 1 .. 6),
		"ALTER TYPE mood RENAME VALUE '${name}1' TO '$name'",
		"CREATE TYPE $name AS ENUM ('a', 'b', 'c', 'd', 'e');"
		  . hashed("by_$name", $name)
		  . "INSERT INTO by_$name SELECT unnest(enum_range(NULL::$name))",
		$fill);
	local $m->{dump_options} = ['--exclude-table-data=by_class_*'];
	return followed_ok($m, "new labels, $name");
}

add_labels_ok('forward');
cli_ok($m, 'switchover --reverse', 0, qr/writes now/, 'switchover');
$m->{from} = 'target';
add_labels_ok('back');

my $order = 'SELECT array_agg(k ORDER BY k) FROM by_enum';
is(admin($m, 'target', $order), admin($m, 'source', $order), 'the labels are in the same order');
is(admin($m, 'target', "SELECT count(*) FROM by_enum WHERE k = 'low'"), 3,
	'pruning finds the rows');
cli_ok($m, 'finish', 0, qr/removed/, 'finish');

my ($option) = $output =~ /"pg_dump (\S+)"/;
my $rows;
IPC::Run::run(
	[   $m->{target}->installed_command('pg_dump'), $option,
		qw(--data-only --table=by_class_*), $m->{source}->connstr('shop') ],
	'>',
	\$rows) or die 'pg_dump failed';
admin($m, 'target', $rows);
is(admin($m, 'target', 'SELECT k FROM by_class ORDER BY k::text'),
	"by_array\nby_class\nby_enum", 'the hint brings the rows that were left out');

$m->{db} = 'later';
sql($_, 'CREATE DATABASE later') for @$m{qw(source target)};
admin($m, 'source', "CREATE TYPE mood AS ENUM ($labels); CREATE TYPE unhashed AS ENUM ()");
admin($m, 'target', 'CREATE TYPE own AS ENUM ()');
admin($m, $_->[0], "INSERT INTO pg_enum VALUES (4000000, '$_->[1]'::regtype, 1, 'x')")
  for [qw(source unhashed)], [qw(target own)];

# The sort keys of ICU change with its version.
my $icu = "SELECT pg_collation_actual_version(oid) FROM pg_collation WHERE collname = 'und-x-icu'";
if (sql($m->{source}, $icu) ne sql($m->{target}, $icu))
{
	admin($m, 'source',
		"CREATE COLLATION ci (provider = icu, locale = 'und-u-ks-level2', deterministic = false);"
		  . hashed('by_key', 'text COLLATE ci'));
	refused_first_ok($m, '', qr/by_key" is partitioned by a hash of a sort key/, 'another ICU');
	admin($m, 'source', 'DROP TABLE by_key; DROP COLLATION ci');
}

cli_ok($m, 'migrate', 0, qr/copied and verified/, 'an OID is taken on which nothing depends');
admin($m, 'source',
	hashed('by_enum', 'mood') . 'INSERT INTO by_enum SELECT unnest(enum_range(NULL::mood))');
cli_ok($m, 'switchover --accept=type:public.own',
	0, qr/writes now/, 'the first such table comes during the migration');
same_contents_ok($m, 'later', '--table=by_enum*');

done_testing();
