# verify() tells apart values that are equal, or print alike, but are not the same

use strict;
use warnings FATAL => 'all';

use FindBin;
use lib "$FindBin::RealBin/../lib";
use SyncpoolTest;
use Test::More;

my $pub = new_publisher();
my $sub = new_subscriber(conf => 'client_min_messages = warning');

my $declared = '<?xml version="1.0" encoding="UTF-8"?><a/>';
my @twins = (
	[ 'interval', '1 mon', '30 days' ],
	[ 'interval[]', '{1 day}', '{24:00:00}' ],
	[ 'numeric[]', '{1.0}', '{1.00}' ],
	[ 'numrange', '[1.0,2)', '[1.00,2)' ],
	[ 'jsonb', '[1.0]', '[1.00]' ],
	[ 'json', '{"a":1}', '{"a": 1}' ],
	[ 'int[]', '{1}', '[0:0]={1}' ],
	[ 'float4[]', '{0}', '{-0}' ],
	[ 'box', '(1,4),(0,0)', '(2,2),(0,0)' ],
	[ 'point', '(1,1)', '(1,1.0000001)' ],
	[ 'bpchar', 'a', 'a ' ],
	[ 'pair', '(1.0,"1 mon")', '(1.0,"30 days")' ],
	[ 'pair', '(,)', undef ]);
my @xml = (
	[ 'xml', '<a/>', $declared ],
	[ 'xml', '<a/>', "\n<a/>" ],
	[ 'document', '<a/>', $declared ],
	[ 'xml[]', '{<a/>}', '{"<?xml version=\"1.0\"?><a/>"}' ]);
my $has_xml =
  !grep { $_->psql('postgres', "SELECT '<a/>'::xml", stdout => \my $out, stderr => \my $err) } $pub,
  $sub;
push @twins, @xml if $has_xml;

sql($_, 'CREATE TYPE pair AS (n numeric, i interval); CREATE DOMAIN document AS xml')
  for $pub, $sub;
for my $i (0 .. $#twins)
{
	sql($_, "CREATE TABLE t$i (v $twins[$i][0])") for $pub, $sub;
	sql($pub, "INSERT INTO t$i VALUES ('$twins[$i][1]')");
}
sql($_, 'CREATE TABLE docs (id int PRIMARY KEY, doc xml)') for $pub, $sub;
subscribe($pub, $sub);
wait_ready($sub);

for my $i (0 .. $#twins)
{
	my ($type, $value, $twin) = @{ $twins[$i] };
	my $verify = "SELECT result FROM syncpool.verify('sub', 't$i');";
	my $literal = defined $twin ? "'$twin'" : 'NULL';

	is(sql($sub, <<~"SQL"), "equal\ndifferent\nt$i|1|0|1\nequal", "$type $value");
		$verify UPDATE t$i SET v = $literal; $verify
		SELECT * FROM syncpool.repair('sub', 't$i'); $verify
		SQL
}

SKIP:
{
	skip 'needs XML', 4 unless $has_xml;

	my $verify = "SELECT result, detail FROM syncpool.verify('sub', 'docs')";

	sql($pub, "INSERT INTO docs VALUES (1, '$declared')");
	like(
		sql($sub, $verify),
		qr/^different.*column "doc" differs .*XML declaration/,
		'a declaration that the stream has dropped');
	sql($sub, "SELECT syncpool.repair('sub', 'docs')");
	is(sql($sub, 'SELECT doc::text FROM docs'), $declared, '... is put back by a repair');
	is(sql($sub, $verify), 'equal|', '... after which the table is equal');

	sql($pub, <<~'SQL');
		CREATE ROLE alice;
		CREATE FUNCTION f() RETURNS int IMMUTABLE LANGUAGE sql AS 'SELECT 1';
		ALTER FUNCTION f OWNER TO alice;
		CREATE INDEX ON docs ((id + f()));
		SQL
	like(sql($sub, $verify), qr/^undecided.*XML declarations/, 'a plain COPY cannot tell');
}

done_testing();
