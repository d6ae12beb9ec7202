# The copy is binary exactly where that gives the same values as text

use strict;
use warnings FATAL => 'all';

use FindBin;
use lib "$FindBin::RealBin/../lib";
use SyncpoolTest;
use Test::More;

my $pub = new_publisher();
my $sub = new_subscriber(conf => 'syncpool.idle_timeout = 100ms');

# Name, format, type on the publisher, type on the subscriber if it differs, values.
my @cases = (
	[ 'bools', 'binary', 'bool', undef, 't', 'f' ],
	[ 'bytes', 'binary', 'bytea', undef, '', '\x00ff5c2e0a' ],
	[ 'smallints', 'binary', 'int2', undef, -32768, 32767 ],
	[ 'bigints', 'binary', 'int8', undef, '-9223372036854775808' ],
	[ 'floats', 'binary', 'float4', undef, 'NaN', '-0', '1e-45', '0.1' ],
	[ 'doubles', 'binary', 'float8', undef, '-Infinity', '5e-324', '0.30000000000000004' ],
	[ 'numerics', 'binary', 'numeric', undef, 'NaN', 'Infinity', '1.500', '1e-300' ],
	[ 'texts', 'binary', 'text', undef, '', '\.', '\N', "a\tb\r\nc", "\xc3\xa9" ],
	[ 'dates', 'binary', 'date', undef, 'infinity', '4713-01-01 BC' ],
	[ 'times', 'binary', 'timetz', undef, '24:00:00-15:59' ],
	[ 'stamps', 'binary', 'timestamptz', undef, '-infinity', '1890-01-01 00:00:00.000001+05' ],
	[ 'intervals', 'binary', 'interval', undef, '-1 mon +2 days -00:00:00.000001' ],
	[ 'uuids', 'binary', 'uuid', undef, '00000000-1111-2222-3333-444444444444' ],
	[ 'jsons', 'binary', 'json', undef, qq({"a": 1,  "a": "\xc3\xa9"}) ],
	[ 'jsonbs', 'binary', 'jsonb', undef, qq({"a": [1.10, null, "\xc3\xa9"]}) ],
	[ 'addresses', 'binary', 'inet', undef, '192.0.2.1/24', '2001:db8::1' ],
	[ 'bits', 'binary', 'varbit', undef, '', '101' ],
	[ 'arrays', 'binary', 'int4[]', undef, '{}', '[0:1][-1:0]={{1,NULL},{3,4}}' ],
	[ 'rounded', 'binary', 'numeric', 'numeric(5, 1)', '1.25', '-0.04' ],
	[ 'padded', 'binary', 'char(2)', 'char(5)', "\xc3\xa9" ],
	[ 'trimmed', 'binary', 'varchar', 'varchar(2)', 'ab   ' ],
	[ 'seconds', 'binary', 'timestamp', 'timestamp(0)', '2020-12-31 23:59:59.7' ],
	[ 'days', 'binary', 'interval', 'interval day', '1 day 02:03:04' ],
	[ 'rounded_arrays', 'binary', 'numeric[]', 'numeric(5, 1)[]', '{1.25}' ],
	[ 'widened', 'text', 'int4', 'int8', -1 ],
	[ 'same_width', 'text', 'int4', 'float4', 42 ],
	[ 'zoned', 'text', 'timestamp', 'timestamptz', '2020-01-01 12:00' ],
	[ 'parsed', 'text', 'json', 'jsonb', '{"b": 1, "a": 2}' ],
	[ 'classes', 'text', 'regclass', undef, 'named' ],
	[ 'class_arrays', 'text', 'regclass[]', undef, '{named}' ],
	[ 'enums', 'binary', 'mood', undef, 'calm' ],
	[ 'enum_arrays', 'text', 'mood[]', undef, '{calm}' ],
	[ 'domains', 'text', 'amount', undef, 7 ],
	[ 'based', 'binary', 'amount', 'int4', 7 ],
	[ 'checked', 'binary', 'float4', 'amount', 7 ],
	[ 'labels', 'text', 'mood', 'text', 'calm' ],
	[ 'pairs', 'text', 'pair', undef, '(1,named)' ],
	[ 'prices', 'text', 'money', undef, '1.50' ]);

# Text has to be converted in either format.
sql($pub, "CREATE DATABASE latin TEMPLATE template0 ENCODING 'LATIN1'");
my %source = (db => 'latin');

my $types = <<~'SQL';
	SET client_encoding = UTF8;
	CREATE VIEW named AS SELECT;
	CREATE TYPE mood AS ENUM ('calm');
	CREATE TYPE pair AS (a int, b regclass);
	SQL
my $on_pub = "$types CREATE DOMAIN amount AS int4;";
my $on_sub = "$types CREATE DOMAIN amount AS float4; CREATE SCHEMA by_text;";

# The reference is a plain text COPY through a file.
for my $case (@cases)
{
	my ($name, undef, $type, $local_type, @values) = @$case;
	my $file = $pub->basedir . "/$name.copy";

	$local_type //= $type;
	$on_pub .= <<~"SQL";
		CREATE TABLE $name (id serial, v $type);
		INSERT INTO $name (v) VALUES (NULL) @{[ map { ", ('$_')" } @values ]};
		COPY $name TO '$file';
		SQL
	$on_sub .= <<~"SQL";
		CREATE TABLE $name (v $local_type, extra text DEFAULT 'local', id int);
		CREATE TABLE by_text.$name (LIKE $name INCLUDING DEFAULTS);
		COPY by_text.$name (id, v) FROM '$file';
		SQL
}

# A binary COPY wants to be able to read even the columns that it does not fill.
$on_pub .= 'CREATE TABLE with_local AS SELECT 1 AS id;';
$on_sub .= 'CREATE TABLE with_local (id int, no_binary_form aclitem);';
sql($pub, $on_pub, %source);
sql($sub, $on_sub);

my $since = log_position($pub);
subscribe($pub, $sub, pub_db => 'latin', with => 'binary = false');
wait_ready($sub);

for my $case (@cases)
{
	my ($name, $format) = @$case;
	my ($copied, $expected) = split /\n--\n/, sql($sub, <<~"SQL");
		SELECT t::text FROM public.$name t ORDER BY id; SELECT '--';
		SELECT t::text FROM by_text.$name t ORDER BY id
		SQL
	my @formats =
	  map { $_->{sql} =~ /FORMAT binary/ ? 'binary' : 'text' } copy_statements($pub, $since, $name);

	is($formats[-1], $format, "$name: copied as $format");
	is($copied, $expected, "$name: values are those of a text copy");
}
is(sql($sub, 'TABLE with_local'), '1|', 'a local column of a type without a binary form');
no_leftovers_ok($pub, $sub, 'all types');
core_sync_unused_ok($sub, 'all types');

done_testing();
