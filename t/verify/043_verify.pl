# syncpool.verify() on quiet tables: what it compares, and when it cannot tell.

use strict;
use warnings FATAL => 'all';

use FindBin;
use lib "$FindBin::RealBin/../lib";
use SyncpoolTest;
use Test::More;

# No two settings that affect how a value prints are the same on both sides.
my $pub = new_publisher(conf => <<~'CONF');
	timezone = 'Asia/Tokyo'
	datestyle = 'German'
	intervalstyle = 'sql_standard'
	bytea_output = 'escape'
	extra_float_digits = -5
	CONF
my $sub = new_subscriber(conf => "timezone = 'America/Denver'\ndatestyle = 'SQL, MDY'");

# "result|publisher_rows|subscriber_rows|detail" for one table.
sub verify
{
	my ($table, %opt) = @_;
	my $name = $opt{name} // 'sub';
	my $before = $opt{before} // '';
	return sql($sub, <<~"SQL", %opt);
		$before;
		SELECT result, publisher_rows, subscriber_rows, detail
		FROM syncpool.verify('$name', '$table')
		SQL
}

my $wide = join(', ', map { "c$_ int DEFAULT $_" } 1 .. 200);
my $common = <<~"SQL";
	CREATE TYPE mood AS ENUM ('sad', 'glad');
	CREATE TYPE pair AS (a int, b timestamptz);
	CREATE DOMAIN moment AS timestamptz;
	CREATE TABLE keyed (a int, b text, v text, PRIMARY KEY (a, b));
	CREATE TABLE keyless (n int, s text);
	ALTER TABLE keyless REPLICA IDENTITY FULL;
	CREATE TABLE types (id int PRIMARY KEY, at timestamptz, d date, i interval, f float8,
		raw bytea, j jsonb, m mood, p pair, dom moment, list text[], cash money, r regclass,
		big text);
	CREATE TABLE wide (id int PRIMARY KEY, $wide);
	CREATE TABLE no_columns ();
	CREATE TABLE "odd ""name'" ("a ""b'" text PRIMARY KEY);
	CREATE TABLE parent (id int PRIMARY KEY);
	CREATE TABLE child (PRIMARY KEY (id)) INHERITS (parent);
	CREATE TABLE filtered (id int PRIMARY KEY, shown text, hidden text);
	CREATE TABLE archive (id int PRIMARY KEY, v int);
	CREATE TABLE log (id int PRIMARY KEY, v int);
	CREATE TABLE merged (id int PRIMARY KEY);
	SQL
sql($pub, $common . <<~'SQL');
	CREATE TABLE converted (id int PRIMARY KEY, n numeric, f float4, j json, u text, c text,
		ts timestamp, tz timestamptz, m text, b bool);
	CREATE TABLE spelled (id int PRIMARY KEY, v int, tz timestamptz);
	CREATE TABLE parts (id int PRIMARY KEY, v text) PARTITION BY RANGE (id);
	CREATE TABLE parts_low PARTITION OF parts FOR VALUES FROM (0) TO (50);
	CREATE TABLE parts_high PARTITION OF parts DEFAULT;

	INSERT INTO keyed SELECT g, 'k', md5(g::text) FROM generate_series(1, 1000) g;
	INSERT INTO keyless VALUES (1, 'x'), (1, 'x'), (1, 'x'), (2, 'y'), (3, NULL), (4, '');
	INSERT INTO types SELECT 1, now(), now(), '-1 day 2 hours', 0.1::float8 + 0.2, '\x00ff27',
		'{"é": 1}', 'glad', (1, now())::pair, now(), '{a,NULL,"b\\c''"}', 12.34, 'keyed',
		string_agg(md5(g::text), '') FROM generate_series(1, 2000) g;
	INSERT INTO types (id) VALUES (2);
	INSERT INTO wide VALUES (1);
	INSERT INTO no_columns SELECT FROM generate_series(1, 3);
	INSERT INTO "odd ""name'" VALUES ('ü');
	INSERT INTO parent VALUES (1);
	INSERT INTO child VALUES (2), (3);
	INSERT INTO filtered SELECT g, 's', 'h' FROM generate_series(1, 10) g;
	INSERT INTO archive SELECT g, 0 FROM generate_series(1, 10) g;
	INSERT INTO log SELECT g, 0 FROM generate_series(1, 10) g;
	INSERT INTO merged VALUES (1), (2);
	INSERT INTO converted VALUES (1, 1.2, 0.1, '{"b": 1,  "a": 2}',
		'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11', 'ab', now(), now(), 'sad', true);
	INSERT INTO converted (id) VALUES (2);
	INSERT INTO spelled VALUES (1, 1, now());
	INSERT INTO parts SELECT g, g FROM generate_series(1, 100) g;

	CREATE PUBLICATION pub FOR TABLE keyed, keyless, types, wide, no_columns, "odd ""name'",
		parent, converted, spelled, parts, merged, filtered (id, shown) WHERE (id < 3)
		WITH (publish_via_partition_root);
	CREATE PUBLICATION more FOR TABLE filtered (id, shown) WHERE (id > 8);
	CREATE PUBLICATION kept FOR TABLE archive WITH (publish = 'insert, update');
	CREATE PUBLICATION inserts FOR TABLE log WITH (publish = 'insert');
	SQL
sql($sub, $common . <<~'SQL');
	CREATE TABLE converted (extra int DEFAULT 7, b text, m mood, tz timestamp, ts timestamptz,
		c char(5), u uuid, j jsonb, f float8, n numeric(10, 2), id bigint PRIMARY KEY);
	CREATE TABLE spelled (id int PRIMARY KEY, v int, tz text);
	CREATE TABLE parts (id int PRIMARY KEY, v text) PARTITION BY HASH (id);
	CREATE TABLE parts_0 PARTITION OF parts FOR VALUES WITH (MODULUS 2, REMAINDER 0);
	CREATE TABLE parts_1 (v text, id int NOT NULL);
	ALTER TABLE parts ATTACH PARTITION parts_1 FOR VALUES WITH (MODULUS 2, REMAINDER 1);
	SQL
subscribe($pub, $sub, publication => 'pub, more, kept, inserts');
wait_ready($sub);

is( sql($sub, "SELECT relid, result, publisher_rows, subscriber_rows FROM syncpool.verify('sub')"),
	<<~'ROWS' =~ s/\n$//r, 'with no tables given, all are checked');
	archive|equal|10|10
	child|equal|2|2
	converted|equal|2|2
	filtered|equal|4|4
	keyed|equal|1000|1000
	keyless|equal|6|6
	log|equal|10|10
	merged|equal|2|2
	no_columns|equal|3|3
	"odd ""name'"|equal|1|1
	parent|equal|1|1
	parts|equal|100|100
	spelled|equal|1|1
	types|equal|2|2
	wide|equal|1|1
	ROWS
is( sql($sub, "BEGIN; SELECT FROM syncpool.verify('sub', 'wide'); SHOW TimeZone; SHOW search_path"),
	qq{America/Denver\n"\$user", public},
	"the caller's settings are left alone");

# Each fault is made in a transaction that is then rolled back.
my @faults = (
	[ 'keyed', "UPDATE keyed SET v = 'x' WHERE a = 7", '1000|1000', '(a, b)=(7, k)' ],
	[   'keyed', "DELETE FROM keyed WHERE a = 8; INSERT INTO keyed VALUES (0, 'z')",
		'1000|1000', '(a, b)=(0, z), (a, b)=(8, k)' ],
	[ 'keyless', "INSERT INTO keyless VALUES (2, 'y'), (2, 'y')", '6|8', '(n, s)=(2, y)' ],
	[   'keyless', "UPDATE keyless SET s = 'NULL' WHERE n = 3",
		'6|6', '(n, s)=(3, ), (n, s)=(3, NULL)' ],
	[ 'keyless', "UPDATE keyless SET s = NULL WHERE n = 4", '6|6', '(n, s)=(4, )' ],
	[ 'types', 'UPDATE types SET f = 0.3 WHERE id = 1', '2|2', '(id)=(1)' ],
	[ 'types', "UPDATE types SET big = big || '.'", '2|2', '(id)=(1)' ],
	[ 'types', "UPDATE types SET dom = dom + '1 us'", '2|2', '(id)=(1)' ],
	[ 'wide', 'UPDATE wide SET c200 = 0', '1|1', '(id)=(1)' ],
	[ 'converted', 'UPDATE converted SET n = 1.24 WHERE id = 1', '2|2', '(id)=(1)' ],
	[ 'spelled', 'UPDATE spelled SET v = 2', '1|1', '(id)=(1)' ],
	[ 'parts', 'DELETE FROM parts WHERE id IN (3, 60)', '100|98', '(id)=(3), (id)=(60)' ],
	[ 'filtered', "INSERT INTO filtered VALUES (5, 's')", '4|5', '(id)=(5)' ],
	[ 'archive', 'UPDATE archive SET v = 1 WHERE id = 4', '10|10', '(id)=(4)' ]);
for my $fault (@faults)
{
	my ($table, $change, $counts, $keys) = @$fault;
	is( verify($table, before => "BEGIN; $change"),
		"different|$counts|rows that differ include $keys",
		"found: $change");
}
like(
	verify('keyed', before => 'BEGIN; DELETE FROM keyed'),
	qr/^different\|1000\|0\|rows that differ include (\(a, b\)=\(\d+, k\)(, |$)){5}$/,
	'of many differing rows, five are named');
is( verify('wide', before => 'BEGIN; ALTER TABLE wide DROP c5'),
	'different|||the subscriber\'s table has no column "c5"',
	'a missing column is a difference');

# What the publications leave out is no fault.
sql($pub, 'DELETE FROM archive WHERE id = 1; UPDATE log SET v = 1');
like(verify('archive'), qr/^undecided\|9\|10\|.*leave out/, 'deletions are not published');
like(verify('log'), qr/^undecided\|10\|10\|.*leave out/, 'updates are not published');
like(verify('log', before => 'BEGIN; DELETE FROM log WHERE id = 1'),
	qr/^different\|10\|9\|/, 'but inserts are');

# A second source, with another encoding.
sql($pub, "CREATE DATABASE latin ENCODING 'LATIN1' TEMPLATE template0");
sql($pub, <<~'SQL', db => 'latin');
	CREATE TABLE merged (id int PRIMARY KEY);
	CREATE TABLE words (word text PRIMARY KEY);
	INSERT INTO merged VALUES (11);
	INSERT INTO words VALUES ('caf' || chr(233));
	SQL
sql($sub, 'CREATE TABLE words (word text PRIMARY KEY)');
sql($sub, 'ALTER SYSTEM SET max_sync_workers_per_subscription = 0; SELECT pg_reload_conf()');
subscribe($pub, $sub, name => 'latin', pub_db => 'latin');
is(verify('words', name => 'latin'), 'undecided|||the table is not synced yet', 'not yet ready');
sql($sub, 'ALTER SYSTEM RESET max_sync_workers_per_subscription; SELECT pg_reload_conf()');
wait_ready($sub, name => 'latin');

is(verify('words', name => 'latin'), 'equal|1|1|', 'encodings may differ');
like(verify('merged'), qr/^undecided\|2\|3\|.*another subscription/, 'two sources, all rows here');
is( verify('merged', before => 'BEGIN; DELETE FROM merged WHERE id = 2'),
	'different|2|2|rows that differ include (id)=(2)',
	'two sources, a row missing');

# A stopped apply worker.
sql($sub, 'ALTER SUBSCRIPTION latin DISABLE');
wait_sql($sub, "SELECT pid IS NULL FROM pg_stat_subscription WHERE subname = 'latin'");
is(verify('words', name => 'latin'), 'equal|1|1|', 'disabled, with nothing to apply');
sql($pub, "INSERT INTO words VALUES ('new')", db => 'latin');
like(verify('words', name => 'latin'), qr/^undecided\|2\|1\|.*stopped/, 'disabled and behind');
sql($pub, 'DROP TABLE words', db => 'latin');
is(verify('words', name => 'latin'), 'undecided|||the publisher has no such table', 'no source');

# The caller's privileges, and code of the table's owner.
sql($sub, <<~'SQL');
	CREATE ROLE keeper SUPERUSER;
	CREATE ROLE stranger;
	ALTER SUBSCRIPTION latin OWNER TO keeper;
	CREATE FUNCTION trap() RETURNS int IMMUTABLE LANGUAGE sql AS 'SELECT 1';
	CREATE INDEX ON keyed ((a + trap()));
	CREATE OR REPLACE FUNCTION trap() RETURNS int IMMUTABLE LANGUAGE plpgsql
		AS $$ BEGIN RAISE 'owner''s code ran'; END $$;
	SQL
like(sql_error($sub, 'SELECT count(*) FROM keyed'), qr/owner's code ran/, 'a query runs the trap');
is(verify('keyed'), 'equal|1000|1000|', 'verify does not');

like(
	sql_error($sub, "SET ROLE stranger; SELECT syncpool.verify('sub')"),
	qr/must be owner of subscription/,
	'only the owner may call it');
like(sql_error($sub, "SELECT syncpool.verify(NULL)"), qr/must not be null/, 'null name');
like(
	sql_error($sub, "SELECT syncpool.verify('sub', 'words')"),
	qr/is not in subscription/,
	'a table of another subscription');

# An owner who is no superuser needs a password.
my $hba = $pub->data_dir . '/pg_hba.conf';
my $rules = PostgreSQL::Test::Utils::slurp_file($hba);
unlink $hba;
$pub->append_conf('pg_hba.conf',
	"local all guest scram-sha-256\nhost all guest all scram-sha-256\n$rules");
sql($pub, "CREATE ROLE guest LOGIN SUPERUSER PASSWORD 'secret'; SELECT pg_reload_conf()");
wait_until(
	'the publisher to ask for a password',
	sub {
		$pub->psql(
			'postgres', 'SELECT',
			extra_params => [ '-U', 'guest', '-w' ],
			stderr => \my $ignored) != 0;
	});
my $as_guest = $pub->connstr('latin') =~ s/'/''/gr . ' user=guest password=secret';
sql($sub, "ALTER SUBSCRIPTION latin CONNECTION '$as_guest'");
sql($sub, 'ALTER ROLE keeper NOSUPERUSER; DELETE FROM merged WHERE id < 10');
my %keeper = (name => 'latin', before => 'SET ROLE keeper');
like(verify('merged', %keeper), qr/^undecided\|\|\|you may not read/, 'no SELECT, no counts');
sql($sub, 'GRANT SELECT (id) ON merged TO keeper');
is(verify('merged', %keeper), 'equal|1|1|', 'column privileges are enough');
my $merged = sql($sub, "REVOKE USAGE ON SCHEMA public FROM PUBLIC; SELECT 'merged'::regclass::oid");
like(
	verify($merged, %keeper),
	qr/^undecided\|\|\|you may not read/,
	'... with the use of the schema');
like(
	sql_error($sub, "SET ROLE keeper; SELECT syncpool.resync('latin', '$merged')"),
	qr/permission denied for schema public/,
	'... which resync needs too');
sql($sub, 'GRANT USAGE ON SCHEMA public TO PUBLIC');
sql($sub, 'ALTER TABLE merged ENABLE ROW LEVEL SECURITY');
like(verify('merged', %keeper), qr/^undecided\|\|\|row-level security/, 'a local policy');

sql($pub, <<~'SQL');
	CREATE ROLE reader LOGIN REPLICATION;
	GRANT SELECT ON parent, wide TO reader;
	ALTER TABLE wide ENABLE ROW LEVEL SECURITY;
	SQL
my $conninfo = $pub->connstr('postgres') =~ s/'/''/gr;
sql($sub, "ALTER SUBSCRIPTION sub CONNECTION '$conninfo user=reader'");
like(
	sql($sub, "SELECT result, detail FROM syncpool.verify('sub', 'child', 'parent', 'wide', 'log')"
	),
	qr/\Aundecided\|.*permission denied.*\nequal\|\nundecided\|row-level security.*\n.*denied/,
	'a table that the publisher refuses does not spoil the others');

wait_sql($pub, "SELECT count(*) FROM pg_stat_activity WHERE application_name = 'syncpool verify'",
	'0');
done_testing();
