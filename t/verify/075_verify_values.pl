# "equal" is a promise: conversions, generated columns, odd and huge values.
# Needs servers: 18

use strict;
use warnings FATAL => 'all';

use FindBin;
use lib "$FindBin::RealBin/../lib";
use SyncpoolTest;
use Test::More;

my $quiet = 'client_min_messages = warning';
my $pub = new_publisher(conf => "timezone = 'Europe/Berlin'\nbytea_output = 'escape'");
my $sub = new_subscriber(conf => "timezone = 'America/Denver'\n$quiet");

sub verify
{
	my ($table, %opt) = @_;
	my ($name, $before) = ($opt{name} // 'sub', $opt{before} // '');
	return sql($sub, <<~"SQL", %opt);
		$before; SELECT concat_ws(': ', result, detail) FROM syncpool.verify('$name', '$table')
		SQL
}

# The publisher's type, the subscriber's, a value that is kept and one that is not.
my @conversions = (
	[ 'numeric', 'numeric(12,2)', '1.5', '0.004' ],
	[ 'numeric(12,4)', 'numeric(12,2)', '1.5', '1.5001' ],
	[ 'numeric', 'float8', '0.10', '0.1000000000000000000001' ],
	[ 'numeric', 'money', '12.3', '12.345' ],
	[ 'numeric[]', 'numeric(5,1)[]', '{1,2.50,NULL}', '{1,2.55}' ],
	[ 'bigint', 'float8', '1152921504606846976', '9007199254740993' ],
	[ 'bigint', 'float8', '-5', '1152921504606847000' ],
	[ 'int', 'float4', '16777216', '16777217' ],
	[ 'int', 'numeric(4,-1)', '120', '123' ],
	[ 'float8', 'float4', '0.5', '0.30000000000000004' ],
	[ 'float8', 'numeric', '1e-7', '-0' ],
	[ 'char(6)', 'char(3)', 'abc', undef ],
	[ 'text', 'char(5)', 'ab', 'ab ' ],
	[ 'text', 'varchar(3)', 'abc', 'abc  ' ],
	[ 'text', 'int', '7', '007' ],
	[ 'text', 'name', 'short', 'x' x 70 ],
	[ 'text', '"char"', 'a', 'ab' ],
	[ 'json', 'jsonb', '{"b": 1,  "a":{"c":":"}}', '{"a": 1, "a": 2}' ],
	[ 'timestamp', 'timestamp(0)', '2020-01-01 10:00:01', '2020-01-01 10:00:01.4' ],
	[ 'timestamp', 'date', '2020-01-01', '2020-01-01 10:00' ],
	[ 'timestamptz', 'timestamp', '2020-06-01 10:00Z', '2020-10-25 00:30Z' ],
	[ 'timestamp', 'timestamptz', '2020-06-01 10:00', '2020-03-08 02:30' ],
	[ 'timetz', 'time', undef, '10:00+09:30' ],
	[ 'interval', 'interval day', '3 days', '3 days 1 hour' ],
	[ 'fine', 'coarse', '2.5', '2.555' ],
	[ 'int', 'bigint', '-2147483648', undef ],
	[ 'int[]', 'numeric(9,2)[]', '{1,20}', undef ],
	[ 'int', 'bool', '1', undef ],
	[ 'float4', 'float8', '0.1', undef ],
	[ 'date', 'timestamptz', '2020-01-01', undef ],
	[ 'timestamptz', 'text', '2020-01-01 10:00Z', undef ],
	[ 'bytea', 'text', '\\x00ff61', undef ],
	[ 'char(4)', 'text', 'ab', undef ],
	[ 'jsonb', 'json', '{"a": 1.0}', undef ]);

# Values that replication tells apart, and that an equality or a hash function does not.
my @lookalikes = (
	[ 'numeric', '1.0', '1.00' ],
	[ 'float8', '0', '-0' ],
	[ 'float4[]', '{0}', '{-0}' ],
	[ 'text', 'a', 'a ' ],
	[ 'text', '', undef ],
	[ 'bytea', '', undef ],
	[ 'bytea', '\\x00', '\\x0000' ],
	[ 'bpchar', 'a', 'a ' ],
	[ 'int', '0', undef ],
	[ 'bigint', '1', '4294967296' ],
	[ 'bigint', '0', '4294967297' ],
	[ 'timestamp', '2000-01-01 00:00:00.000001', '2000-01-01 01:11:34.967296' ],
	[ 'interval', '1 day', '24 hours' ],
	[ 'timetz', '10:00+01', '09:00+00' ],
	[ 'jsonb', '1.0', '1.00' ],
	[ 'json', '{"a":1}', '{"a": 1}' ],
	[ 'int[]', '{1}', '[0:0]={1}' ],
	[ 'int[]', '{1,2}', '{{1,2}}' ],
	[ 'text[]', '{NULL}', '{"NULL"}' ],
	[ 'varbit', '1', '10' ],
	[ 'pair', '(,)', undef ]);
my $has_icu =
  sql($pub, "SELECT count(*) > 0 FROM pg_collation WHERE collname = 'und-x-icu'") eq 't';
push @lookalikes, [ 'text COLLATE blind', 'a', 'A' ] if $has_icu;

sub literal
{
	my ($value) = @_;
	return defined $value ? "'$value'" : 'NULL';
}

my $common = <<~'SQL';
	CREATE DOMAIN fine AS numeric(9,3);
	CREATE DOMAIN coarse AS numeric(9,1);
	CREATE TYPE pair AS (a int, b int);
	CREATE TABLE moved (a int, b int, s text, t text);
	CREATE TABLE same (id int PRIMARY KEY, f float8, list int[]);
	CREATE TABLE huge (id int PRIMARY KEY, raw bytea);
	CREATE TABLE hidden (id int PRIMARY KEY, secret int, g int GENERATED ALWAYS AS (secret) STORED);
	SQL
$common .=
	"CREATE COLLATION blind (provider = icu, locale = '\@colStrength=primary',"
  . ' deterministic = false);'
  if $has_icu;
$common .= "CREATE TABLE alike$_ (id int PRIMARY KEY, v $lookalikes[$_][0]);" for 0 .. $#lookalikes;

my ($theirs, $ours) = ($common, $common);
for my $i (0 .. $#conversions)
{
	my ($from, $to, $kept, $lost) = @{ $conversions[$i] };

	$theirs .= "CREATE TABLE kept$i (id int PRIMARY KEY, v $from);"
	  . "INSERT INTO kept$i VALUES (1, @{[ literal($kept) ]}), (2, NULL);";
	$ours .= "CREATE TABLE kept$i (id int PRIMARY KEY, v $to);";
	next unless defined $lost;

	# Every other one has no key.
	my $key = $i % 2 ? '' : 'PRIMARY KEY';
	$theirs .=
	  "CREATE TABLE lost$i (id int $key, v $from); INSERT INTO lost$i VALUES (1, '$lost');";
	$ours .= "CREATE TABLE lost$i (id int $key, v $to);";
}
$theirs .= "INSERT INTO alike$_ VALUES (1, '$lookalikes[$_][1]');" for 0 .. $#lookalikes;

sql($pub, $theirs . <<~'SQL');
	INSERT INTO moved VALUES (1, NULL, 'ab', 'c'), (2, 3, '', ''), (4, 5, '', '');
	INSERT INTO same VALUES (1, 'Infinity'::float8 - 'Infinity', '{NULL}');
	UPDATE same SET list[1] = 1;
	INSERT INTO hidden VALUES (1, 42);
	CREATE TYPE box2 AS (n numeric);
	CREATE TABLE nested (id int PRIMARY KEY, v box2);
	INSERT INTO nested VALUES (1, '(0.004)');
	CREATE TABLE computed (id int PRIMARY KEY, a int, g int GENERATED ALWAYS AS (a * 2) STORED,
		theirs int GENERATED ALWAYS AS (a) STORED);
	CREATE TABLE unfilled (id int PRIMARY KEY, g int GENERATED ALWAYS AS (id) STORED);
	INSERT INTO computed VALUES (1, 0);
	INSERT INTO unfilled VALUES (1);
	SELECT format('CREATE PUBLICATION pub FOR TABLE %s, hidden (id)', string_agg(tablename, ', '))
	FROM pg_tables WHERE schemaname = 'public' AND tablename <> 'hidden' \gexec
	SQL
sql($sub, $ours . <<~'SQL');
	CREATE TYPE box2 AS (n numeric(5,2));
	CREATE TABLE nested (id int PRIMARY KEY, v box2);
	CREATE TABLE computed (id int PRIMARY KEY, a int, g int GENERATED ALWAYS AS (a * 3) STORED);
	CREATE TABLE unfilled (id int PRIMARY KEY, g int);
	SQL
subscribe($pub, $sub);
wait_ready($sub);
sql($sub, "UPDATE same SET f = 'NaN', list = '{1}'");

# Once with the publisher hashing its rows, and once as if its byte order were another.
for my $way ('hashed there', has_stop_points($sub) ? 'fetched' : ())
{
	set_stop_point($sub, 'verify-same-hashes', 'off') if $way eq 'fetched';

	my $damage = join('',
		map { "UPDATE alike$_ SET v = " . literal($lookalikes[$_][2]) . ';' } 0 .. $#lookalikes);
	my $all = "SELECT relid, concat_ws(': ', result, detail) FROM syncpool.verify('sub')";
	my %result = map { split(/\|/, $_, 2) } split(/\n/, sql($sub, $all));
	my %damaged = map { split(/\|/, $_, 2) } split(/\n/, sql($sub, "BEGIN; $damage $all"));

	for my $i (0 .. $#conversions)
	{
		my ($from, $to, undef, $lost) = @{ $conversions[$i] };

		is($result{"kept$i"}, 'equal', "$way: $from to $to, nothing lost");
		like(
			$result{"lost$i"},
			qr/^different: .*; column "v" loses part of a value as /,
			"$way: $from to $to, $lost") if defined $lost;
	}
	for my $i (0 .. $#lookalikes)
	{
		is( $result{"alike$i"} . ', ' . $damaged{"alike$i"} =~ s/;.*//r,
			'equal, different: rows that differ include (id)=(1)',
			"$way: " . join(' ', map { $_ // 'null' } @{ $lookalikes[$i] }));
	}
	is($result{same}, 'equal', "$way: a NaN's sign and an idle null bitmap are no difference");
	like($result{nested}, qr/^different: .*column "v" differs/, "$way: a loss within a composite");

	for my $change (
		'SET a = NULL, b = 1 WHERE a = 1',
		"SET s = 'a', t = 'bc' WHERE a = 1",
		'SET a = b, b = a WHERE a = 2',
		'SET b = 8 - b')
	{
		like(verify('moved', before => "BEGIN; UPDATE moved $change"),
			qr/^different/, "$way: $change");
	}
}
clear_stop_point($sub, 'verify-same-hashes') if has_stop_points($sub);
is(log_count($pub, qr/ERROR/, 0), 0, 'the publisher could run every query');

# The conversion back must not lose anything either.
my %kept = map { ("@{ $conversions[$_] }[0, 1]" => "kept$_") } 0 .. $#conversions;
for my $case (
	[ 'float4 float8', 'v + 1e-12' ],
	[ 'bigint float8', '-5.25' ],
	[ 'date timestamptz', "v + '1 hour'" ],
	[ 'int bigint', 'v + 4294967296' ],
	[ 'timestamptz text', "'never'" ])
{
	my $table = $kept{ $case->[0] };
	is( verify($table, before => "BEGIN; UPDATE $table SET v = $case->[1] WHERE id = 1"),
		'different: rows that differ include (id)=(1)',
		"$case->[0]: a local $case->[1]");
}

# Replication refuses this value, so it comes about in another way.
my $cut = $kept{'char(6) char(3)'};
sql($pub, "ALTER TABLE $cut ALTER v TYPE char(6) USING CASE id WHEN 1 THEN 'abcdef' END");
like(verify($cut), qr/^different: .*column "v" loses .* character\(3\)/, 'abcdef is not abc');

is(verify('computed'), 'equal', 'a generated column that agrees');
sql($pub, 'UPDATE computed SET a = 1');
is( verify('computed'),
	'different: rows that differ include (id)=(1); generated column "g" differs',
	'... and one that does not');
like(verify('unfilled'), qr/^different: .*generated column "g"/, '... or is not generated here');

my $since = log_position($pub);
is(verify('hidden'), 'equal', 'one that would give away an unpublished column is left out');
is(log_count($pub, qr/"g"|"secret"/, $since), 0, '... and is not read');

my $fast_compression = <<~'SQL';
	SELECT set_config(name, 'lz4', false) FROM pg_settings
	WHERE name = 'default_toast_compression' AND 'lz4' = ANY (enumvals);
	SQL

# Printed, it would be twice as large, and quoted, beyond what can be allocated.
sql($pub, $fast_compression . <<~'SQL');
	INSERT INTO huge VALUES (1, '');
	ALTER TABLE huge ALTER raw TYPE bytea USING convert_to(repeat(repeat('x', 1e6::int), 270), 'UTF8');
	SQL
wait_caught_up($pub);
is(verify('huge'), 'different: rows that differ include (id)=(1)', 'a bytea of 270 MB is missed');
sql($sub, $fast_compression . <<~'SQL');
	UPDATE huge SET raw = convert_to(repeat(repeat('x', 1e6::int), 270), 'UTF8')
	SQL
is(verify('huge'), 'equal', '... and is found');

# A value of one table has a chunk too many, on one side or the other.  It is not logged,
# as logical decoding asserts that a chunk comes with its row.
for my $side ('sub', 'pub')
{
	my $table = "torn_$side";
	my $toast = "(SELECT reltoastrelid FROM pg_class WHERE relname = '$table')";

	sql($_, "CREATE TABLE $table (id int PRIMARY KEY, v text)") for $pub, $sub;
	sql($pub, <<~"SQL");
		INSERT INTO $table SELECT 1, string_agg(md5(g::text), '') FROM generate_series(1, 1000) g;
		ALTER PUBLICATION pub ADD TABLE $table;
		SQL
	sql($sub, 'ALTER SUBSCRIPTION sub REFRESH PUBLICATION');
	wait_ready($sub);
	sql($side eq 'sub' ? $sub : $pub, <<~"SQL");
		SET allow_system_table_mods = on;
		UPDATE pg_class SET relkind = 'r', relpersistence = 'u' WHERE oid = $toast;
		SELECT format('INSERT INTO %s SELECT chunk_id, 99, chunk_data FROM %1\$s LIMIT 1',
			${toast}::regclass) \\gexec
		UPDATE pg_class SET relkind = 't', relpersistence = 'p' WHERE oid = $toast;
		SQL
	like(
		sql($sub, "SELECT result, detail FROM syncpool.verify('sub', 'same', '$table', 'moved')"),
		qr/\Aequal\|\nundecided\|could not .*unexpected chunk.*\nequal\|\z/,
		"one table's trouble is that table's row: $side");
}

# The order of keys follows the bytes.
sql($pub, "CREATE DATABASE latin ENCODING 'LATIN1' TEMPLATE template0");
my $documents = 'CREATE TABLE documents (id int PRIMARY KEY, j jsonb, s text, js jsonb[])';
sql($pub, <<~"SQL", db => 'latin');
	$documents;
	INSERT INTO documents SELECT 1, j, chr(233), ARRAY[j]
	FROM jsonb_build_object(chr(233), 1, 'aa', 2) j;
	SQL
sql($sub, $documents);
subscribe($pub, $sub, name => 'latin', pub_db => 'latin');
wait_ready($sub, name => 'latin');
is(verify('documents', name => 'latin'), 'equal', 'jsonb in another encoding');
like(verify('documents', name => 'latin', before => q{BEGIN; UPDATE documents SET j = j - 'aa'}),
	qr/^different/, '... is still compared');

SKIP:
{
	skip 'PostgreSQL 18 is not available', 3 unless server_root(18);

	my $new = new_publisher(name => 'new', version => 18);
	my $stemmed = <<~'SQL';
		CREATE TABLE stemmed (id int PRIMARY KEY, s text,
			words tsvector GENERATED ALWAYS AS (to_tsvector('english', s)) STORED);
		SQL
	sql($new, $stemmed . <<~'SQL');
		CREATE TABLE sent (id int PRIMARY KEY, a int, g int GENERATED ALWAYS AS (a) STORED);
		CREATE TABLE virtual (id int PRIMARY KEY, g int GENERATED ALWAYS AS (id * 2) VIRTUAL);
		INSERT INTO stemmed VALUES (1, 'added');
		INSERT INTO virtual VALUES (1);
		CREATE PUBLICATION pub FOR TABLE stemmed, virtual, sent (id, g);
		SQL
	my $kind = major_version($sub) >= 18 ? 'VIRTUAL' : 'STORED';
	sql($sub, $stemmed . <<~"SQL");
		CREATE TABLE sent (id int PRIMARY KEY, g int);
		CREATE TABLE virtual (id int PRIMARY KEY, g int GENERATED ALWAYS AS (id + 1) $kind);
		SQL
	subscribe($new, $sub, name => 'new');
	wait_ready($sub, name => 'new');
	sql($new, 'INSERT INTO sent VALUES (1, 5)');
	wait_caught_up($new, name => 'new');

	my $words = 'SELECT words FROM stemmed';
	is( verify('stemmed', name => 'new'),
		sql($new, $words) eq sql($sub, $words)
		? 'equal'
		: 'different: rows that differ include (id)=(1); generated column "words" differs',
		'a stemmer that has changed');
	like(
		verify('sent', name => 'new')
		  . verify('sent', name => 'new', before => 'BEGIN; UPDATE sent SET g = NULL'),
		qr/^equaldifferent: .*column "g"/,
		'a published generated column, whatever the subscriber');

	my $before = verify('virtual', name => 'new');
	sql($new, 'INSERT INTO virtual VALUES (2)');
	like($before . verify('virtual', name => 'new'), qr/^equaldifferent/, 'a virtual column');
}

done_testing();
