# syncpool.sync_sequences()

use strict;
use warnings FATAL => 'all';

use FindBin;
use lib "$FindBin::RealBin/lib";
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
	my ($before) = @_;
	my (undef, $rows, $warnings) = $sub->psql('postgres', <<~"SQL");
		$before;
		SELECT * FROM syncpool.sync_sequences('sub') WHERE sequence::text NOT LIKE 'many.%'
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
	unused|5
	ROWS
like($warnings, qr/"narrow"\nDETAIL: .*100000, is outside its bounds/, 'a value out of bounds');
like($warnings, qr/"only_here"\nDETAIL: .*no such sequence/, 'none on the publisher');
like($warnings, qr/"only_there" on the publisher has no counterpart/, 'none on the subscriber');
is(scalar(() = $warnings =~ /WARNING/g), 3, 'and no other warning');

my $next = <<~'SQL';
	SELECT nextval('orders_id_seq'), nextval('orders_ref_seq'), nextval('parts_id_seq'),
		nextval('down'), nextval('unused'), nextval('restarted'),
		nextval(pg_get_serial_sequence('renamed', 'id')),
		(SELECT sum(nextval('many.s' || g)) FROM generate_series(1, 120) g)
	SQL
is(sql($sub, $next), sql($pub, $next), 'both sides go on with the same values');
is(sql($sub, "SELECT nextval('private_id_seq')"), 1, 'that of an unsubscribed table is left alone');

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

like((sync_sequences('SET ROLE stranger'))[1], qr/must be owner/, 'only the owner may call it');
like((sync_sequences('BEGIN READ ONLY'))[1], qr/read-only transaction/, 'read-only transaction');
like(sql_error($sub, 'SELECT syncpool.sync_sequences(NULL)'), qr/must not be null/, 'null name');
like(sql_error($sub, "SELECT syncpool.sync_sequences('nope')"), qr/does not exist/, 'wrong name');

done_testing();
