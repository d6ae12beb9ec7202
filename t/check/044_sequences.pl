# syncpool.sync_sequences()

use strict;
use warnings FATAL => 'all';

use FindBin;
use lib "$FindBin::RealBin/../lib";
use SyncpoolTest;
use Test::More;

my $pub = new_publisher();
my $sub = new_subscriber();

my $many = join('', map { "CREATE SEQUENCE many.s$_;" } 1 .. 120);
my $schema = <<~"SQL";
	CREATE TABLE orders (id serial PRIMARY KEY, ref bigint GENERATED ALWAYS AS IDENTITY);
	CREATE TABLE parts (id serial PRIMARY KEY) PARTITION BY RANGE (id);
	CREATE TABLE parts_all PARTITION OF parts DEFAULT;
	CREATE TABLE renamed (id serial PRIMARY KEY);
	CREATE TABLE private (id serial, lent serial);
	CREATE TABLE borrower (id int DEFAULT nextval('private_lent_seq'));
	CREATE SEQUENCE down INCREMENT -1;
	CREATE SEQUENCE unused START 5;
	CREATE SEQUENCE restarted;
	CREATE SEQUENCE narrow;
	CREATE SEQUENCE "odd ""name'";
	CREATE SCHEMA many;
	$many
	SQL
sql($pub, $schema . <<~'SQL');
	ALTER SEQUENCE renamed_id_seq RENAME TO old_name;
	CREATE SEQUENCE only_there;
	INSERT INTO orders SELECT FROM generate_series(1, 3);
	INSERT INTO parts SELECT FROM generate_series(1, 4);
	INSERT INTO renamed SELECT FROM generate_series(1, 5);
	INSERT INTO private SELECT FROM generate_series(1, 6);
	SELECT setval('down', -7), setval('narrow', 100000), setval('"odd ""name''"', 8);
	ALTER SEQUENCE restarted RESTART 50;
	SELECT setval('many.s' || g, g) FROM generate_series(1, 120) g;
	CREATE PUBLICATION pub FOR TABLE orders, parts, renamed, borrower;
	SQL
sql($sub, $schema . <<~'SQL');
	ALTER SEQUENCE narrow AS smallint;
	CREATE SEQUENCE only_here;
	SELECT setval('unused', 99);
	SQL
subscribe($pub, $sub);
wait_ready($sub);

# Returns the rows for the sequences in "public", and the warnings.
sub sync_sequences
{
	my ($before, @arguments) = @_;
	my $arguments = join(', ', "'sub'", @arguments);
	my (undef, $rows, $warnings) = $sub->psql('postgres', <<~"SQL");
		$before;
		SELECT * FROM syncpool.sync_sequences($arguments) WHERE sequence::text NOT LIKE 'many.%'
		SQL
	return ("$rows\n", $warnings);
}

my ($rows, $warnings) = sync_sequences('');
is($rows, <<~'ROWS', 'the sequences that were set, and with a null those that were not');
	down|-7
	narrow|
	"odd ""name'"|8
	only_here|
	orders_id_seq|3
	orders_ref_seq|3
	parts_id_seq|4
	private_lent_seq|6
	renamed_id_seq|5
	restarted|50
	unused|99
	ROWS
like($warnings, qr/"narrow"\nDETAIL: .*100000, is outside its bounds/, 'a value out of bounds');
like($warnings, qr/"only_here"\nDETAIL: .*no such sequence/, 'none on the publisher');
like($warnings, qr/"only_there" on the publisher has no counterpart/, 'none on the subscriber');
like($warnings, qr/"unused" is ahead.*\nDETAIL: .*99 here and at 5 there/, 'one that is ahead');
is(scalar(() = $warnings =~ /WARNING/g), 4, 'and no other warning');

($rows, $warnings) = sync_sequences('', 'allow_decrease => true');
like($rows, qr/^unused\|5$/m, 'allow_decrease sets it back');
unlike($warnings, qr/ahead/, 'without a warning');

my $next = <<~'SQL';
	SELECT nextval('orders_id_seq'), nextval('orders_ref_seq'), nextval('parts_id_seq'),
		nextval('down'), nextval('unused'), nextval('restarted'),
		nextval(pg_get_serial_sequence('renamed', 'id')),
		(SELECT sum(nextval('many.s' || g)) FROM generate_series(1, 120) g)
	SQL
is(sql($sub, $next), sql($pub, $next), 'both sides go on with the same values');
is(sql($sub, "SELECT nextval('private_id_seq')"), 1, 'that of an unsubscribed table is left alone');

# The application has moved.
sql($sub, <<~'SQL');
	INSERT INTO orders SELECT FROM generate_series(1, 10);
	SELECT nextval('down');
	SQL
($rows, $warnings) = sync_sequences('');
is( join(' ', $rows =~ /^((?:down|orders_id_seq)\|.*)$/mg),
	'down|-9 orders_id_seq|14',
	'sequences that are ahead stay, whichever way they count');
is(sql($sub, 'INSERT INTO orders DEFAULT VALUES RETURNING id'), 15, 'so the next INSERT works');

# What counts is the next value.  Name, options, here, there, the next value afterwards.
my $top = '9223372036854775807';
my @edges = (
	[ 'called_here', '', '7, true', '7, false', 8 ],
	[ 'called_there', '', '7, false', '7, true', 8 ],
	[ 'wide_step', 'INCREMENT 10', '5, false', '1, true', 11 ],
	[ 'wide_step_here', 'INCREMENT 10', '1, true', '5, false', 11 ],
	[ 'downwards', 'INCREMENT -1', '-3, true', '-9, true', -10 ],
	[ 'wrapped', 'MAXVALUE 100 CYCLE', '90, true', '3, true', 91 ],
	[ 'at_the_top', 'CYCLE', "$top, true", '5, true', 1 ],
	[ 'top_there', 'CYCLE', '5, true', "$top, true", 1 ]);
for my $edge (@edges)
{
	my ($name, $options, $here, $there) = @$edge;
	sql($sub, "CREATE SEQUENCE $name $options; SELECT setval('$name', $here)");
	sql($pub, "CREATE SEQUENCE $name $options; SELECT setval('$name', $there)");
}
sync_sequences('');
is(sql($sub, "SELECT nextval('$_->[0]')"), $_->[4], "next value of $_->[0]") for @edges;

# A session that passes the publisher's value while we wait for it is not undone.
sql($pub, "SELECT setval('called_here', 50)");
my $user = open_session($sub);
my $setter = open_session($sub);
$user->query_safe("BEGIN; SELECT nextval('called_here')");
$setter->query_safe('SET client_min_messages = error');
send_sql($setter, "SELECT count(*) FROM syncpool.sync_sequences('sub')");
wait_sql($sub,
	"SELECT count(*) FROM pg_locks WHERE relation = 'called_here'::regclass AND NOT granted", 1);
$user->query_safe("SELECT max(nextval('called_here')) FROM generate_series(1, 100); COMMIT");
$setter->query_safe('SELECT 1');
is(sql($sub, "SELECT nextval('called_here')"), 110, 'a concurrent nextval() is not undone');
$_->quit for $user, $setter;

# Unlogged tables cannot be published, and their sequences are carried all the same.
sql($_, 'CREATE UNLOGGED TABLE scratch (id serial)') for $pub, $sub;
sql($pub, 'INSERT INTO scratch SELECT FROM generate_series(1, 9)');
like((sync_sequences(''))[0], qr/^scratch_id_seq\|9$/m, "an unlogged table's sequence");
like((sync_sequences('', 'include_unsubscribed => true'))[0],
	qr/^private_id_seq\|6$/m, 'include_unsubscribed takes the rest');

# However many there are, they need no more room in the lock table.
sql($pub, "SELECT setval('many.s' || g, 1000 + g) FROM generate_series(1, 120) g");
is(sql($sub, <<~'SQL'), "120\nt\n1121", 'locks are released on the way');
	BEGIN;
	SET client_min_messages = error;
	SELECT count(*) FROM syncpool.sync_sequences('sub') WHERE last_value BETWEEN 1001 AND 1120;
	SELECT count(*) < 100 FROM pg_locks JOIN pg_sequence ON seqrelid = relation;
	SELECT nextval('many.s120');
	COMMIT;
	SQL

# One that cannot be read does not keep the others from being set.
my $locker = open_session($pub);
$locker->query_safe('BEGIN; DROP SEQUENCE many.s60');
sql($pub, "SELECT setval('many.s59', 2059), setval('many.s61', 2061)");
$setter = open_session($sub);
$setter->query_safe('SET client_min_messages = error');
send_sql($setter, "CREATE TEMP TABLE result AS SELECT * FROM syncpool.sync_sequences('sub')");
wait_sql($pub,
	"SELECT count(*) FROM pg_locks WHERE relation = 'many.s60'::regclass AND NOT granted", 1);
$locker->query_safe('COMMIT');
is( $setter->query_safe(
		"SELECT r FROM result r WHERE r::text ~ 'many.s(59|60|61),' ORDER BY r::text"),
	"(many.s59,2059)\n(many.s60,)\n(many.s61,2061)",
	'a sequence that is dropped meanwhile');
$_->quit for $locker, $setter;

# Roles with few privileges, on both sides.
sql($pub, <<~'SQL');
	CREATE ROLE reader LOGIN REPLICATION;
	GRANT SELECT ON orders_id_seq, parts_id_seq TO reader;
	GRANT USAGE ON down, restarted TO reader;
	ALTER SEQUENCE restarted RESTART 70;
	SELECT setval('orders_id_seq', 30), setval('parts_id_seq', 40), setval('down', -70);
	SQL
my $conninfo = $pub->connstr('postgres') =~ s/'/''/gr;
sql($sub, <<~"SQL");
	ALTER SUBSCRIPTION sub DISABLE;
	ALTER SUBSCRIPTION sub CONNECTION '$conninfo user=reader';
	CREATE ROLE keeper SUPERUSER;
	ALTER SUBSCRIPTION sub OWNER TO keeper;
	ALTER ROLE keeper NOSUPERUSER;
	GRANT UPDATE ON orders_id_seq, orders_ref_seq, down, restarted TO keeper;
	CREATE ROLE stranger;
	SQL
sql($sub, 'ALTER SUBSCRIPTION sub SET (password_required = false)') if major_version($sub) >= 16;

($rows, $warnings) = sync_sequences('SET ROLE keeper');
is(join(' ', $rows =~ /^(.*\|.+)$/mg), 'down|-70 orders_id_seq|30', 'privileges are respected');
like($warnings, qr/"parts_id_seq"\nDETAIL: .*UPDATE privilege/, 'not allowed to set');
like($warnings, qr/"orders_ref_seq"\nDETAIL: .*SELECT privilege/, 'not allowed to read');
like($warnings, qr/"restarted"\nDETAIL: .*SELECT privilege/, 'USAGE hides a restart value');
is(sql($sub, 'SELECT last_value FROM parts_id_seq'), 5, 'a refused sequence is unchanged');

# The owner of a local sequence could give it the name of any on the publisher.
sql($pub, <<~'SQL');
	CREATE TABLE secret (id serial);
	CREATE SEQUENCE secret_counter;
	SELECT setval('secret_id_seq', 4711), setval('secret_counter', 4712);
	GRANT SELECT ON secret_id_seq, secret_counter TO reader;
	SQL
sql($sub, <<~'SQL');
	CREATE SEQUENCE secret_id_seq;
	CREATE SEQUENCE secret_counter;
	ALTER SEQUENCE secret_id_seq OWNER TO keeper;
	ALTER SEQUENCE secret_counter OWNER TO keeper;
	SQL
($rows, $warnings) = sync_sequences('SET ROLE keeper', 'include_unsubscribed => true');
like($rows, qr/^secret_counter\|\nsecret_id_seq\|$/m, 'no published table uses them');
unlike($warnings, qr/471|only_there/, 'and nothing is told of what is not published');

like((sync_sequences('SET ROLE stranger'))[1], qr/must be owner/, 'only the owner may call it');
like((sync_sequences('BEGIN READ ONLY'))[1], qr/read-only transaction/, 'read-only transaction');
like(sql_error($sub, 'SELECT syncpool.sync_sequences(NULL)'), qr/must not be null/, 'null name');
like(sql_error($sub, "SELECT syncpool.sync_sequences('nope')"), qr/does not exist/, 'wrong name');

done_testing();
