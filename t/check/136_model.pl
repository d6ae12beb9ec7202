# Whatever pg_dump or pg_dumpall would show is a difference, and changes the catalogs' checksum.
# Needs servers: 12 18

use strict;
use warnings FATAL => 'all';

use FindBin;
use lib "$FindBin::RealBin/../lib";
use PostgreSQL::Test::Utils;
use SyncpoolTest;
use Test::More;

my $pub = new_publisher();
my $sub = new_subscriber();

sql($_, "SET allow_in_place_tablespaces = on; CREATE TABLESPACE fast LOCATION ''") for $pub, $sub;
sql($_, <<~'SQL') for $pub, $sub;
	CREATE EXTENSION citext;
	CREATE ROLE alice LOGIN;
	CREATE ROLE bob;
	CREATE ROLE staff;
	CREATE TABLE t (id serial PRIMARY KEY, a text, n int CONSTRAINT positive CHECK (n > 0));
	CREATE INDEX by_length ON t (length(a));
	CREATE TABLE parted (id int) PARTITION BY LIST (id);
	CREATE TABLE part PARTITION OF parted DEFAULT;
	CREATE INDEX on_parted ON ONLY parted (id);
	CREATE INDEX on_part ON part (id);
	CREATE TABLE heir () INHERITS (t);
	CREATE MATERIALIZED VIEW totals AS SELECT count(*) FROM t;
	CREATE UNIQUE INDEX ON totals (count);
	CREATE STATISTICS both_columns ON a, n FROM t;
	CREATE TYPE pair AS (x int);
	CREATE TYPE mood AS ENUM ('sad');
	CREATE DOMAIN small AS int CONSTRAINT below CHECK (VALUE < 9);
	CREATE FUNCTION f(int) RETURNS int LANGUAGE sql AS 'SELECT 1';
	CREATE OPERATOR === (leftarg = int, rightarg = int, function = int4eq);
	CREATE OPERATOR FAMILY family USING hash;
	CREATE TEXT SEARCH CONFIGURATION words (COPY = simple);
	CREATE FOREIGN DATA WRAPPER nothing;
	CREATE SERVER far FOREIGN DATA WRAPPER nothing;
	CREATE USER MAPPING FOR alice SERVER far OPTIONS (password 'hush');
	CREATE FOREIGN TABLE remote (a int) SERVER far;
	CREATE PUBLICATION theirs;
	GRANT SELECT ON t TO alice WITH GRANT OPTION;
	GRANT SELECT ON t TO bob;
	SQL
subscribe($pub, $sub, with => 'connect = false');

sub checksum
{
	my ($node) = @_;
	local %ENV = $node->_get_env;

	IPC::Run::run(
		[   $node->installed_command('psql'),
			'-XAtq', '-v', 'ON_ERROR_STOP=1', '-v', 'publication=pub',
			'-f', 'catalog_version.sql', 'postgres' ],
		'>',
		\my $sum,
		init => sub { chdir "$FindBin::RealBin/../../src/common/queries" or die $! }) or die;
	return $sum;
}

my $others = join ',', qw(disabled apply_worker not_ready unsubscribed replaced partial unpublished
  unlogged large_objects sequence matview consumer read_only unwritable way_back prepared lag);

sub differences
{
	my ($node) = @_;
	return sql($node,
		"SELECT severity || ' ' || problem FROM syncpool.check_switchover('sub', '{$others}')");
}

is(differences($sub), '', 'the same statements give the same model');

# A change, and the start of each problem while only the publisher has it.
my @changes = (
	[ "COMMENT ON TABLE t IS 'a  b'", 'comment of table public.t: a  b' ],
	[ "COMMENT ON TABLE t IS 'a b'", 'comment of table public.t: a b' ],
	[   "COMMENT ON COLUMN t.a IS 'x'; COMMENT ON COLUMN pair.x IS 'x'; COMMENT ON INDEX t_pkey IS 'x';"
		  . "COMMENT ON CONSTRAINT below ON DOMAIN small IS 'x'; COMMENT ON SCHEMA public IS NULL",
		map { "comment of $_" } 'attribute public.pair.x',
		'column public.t.a',
		'constraint below on public.small',
		'index public.t_pkey',
		'schema public' ],
	[ "COMMENT ON ROLE bob IS 'x'", 'comment of role bob' ],
	[ "COMMENT ON DATABASE postgres IS 'x'", 'comment of database:' ],
	[   "INSERT INTO pg_seclabel VALUES ('t'::regclass, 1259, 2, 'mask', 'hidden')",
		"security label of column public.t.a: FOR mask IS 'hidden'" ],
	[ 'ALTER TABLE ONLY t ALTER a SET STORAGE MAIN', 'storage of column public.t.a: STORAGE MAIN' ],
	[ 'ALTER TABLE ONLY t ALTER a SET COMPRESSION pglz', 'storage of column public.t.a' ],
	[ 'ALTER TABLE ONLY t ALTER n SET STATISTICS 0', 'storage of column public.t.n: STATISTICS 0' ],
	[ 'ALTER TABLE ONLY t ALTER id SET (n_distinct = 3)', 'storage of column public.t.id' ],
	[ 'ALTER TABLE t SET (toast.autovacuum_enabled = off)', 'storage of table public.t: toast.' ],
	[ 'ALTER TABLE t CLUSTER ON t_pkey', 'storage of index public.t_pkey: CLUSTER' ],
	[ 'ALTER INDEX t_pkey SET (fillfactor = 50)', 'storage of index public.t_pkey' ],
	[ 'ALTER INDEX by_length ALTER 1 SET STATISTICS 7', 'storage of index public.by_length' ],
	[ 'ALTER INDEX on_parted ATTACH PARTITION on_part', 'index public.on_part differs' ],
	[ 'ALTER STATISTICS both_columns SET STATISTICS 7', 'statistics public.both_columns differs' ],
	[ 'ALTER TABLE t SET TABLESPACE fast', 'tablespace of table public.t: fast' ],
	[ 'ALTER INDEX t_pkey SET TABLESPACE fast', 'tablespace of index public.t_pkey: fast' ],
	[ 'GRANT CREATE ON TABLESPACE fast TO bob', 'privileges of tablespace fast' ],
	[   'ALTER TABLE heir NO INHERIT t',
		(map { "column public.heir.$_ differs" } qw(a id n)),
		'constraint positive on public.heir differs',
		'table public.heir differs' ],
	[ 'ALTER SEQUENCE t_id_seq OWNED BY NONE', 'sequence public.t_id_seq differs' ],
	[ "ALTER TYPE mood RENAME VALUE 'sad' TO 'blue'", 'type public.mood differs' ],
	[ 'ALTER FUNCTION f DEPENDS ON EXTENSION citext', 'dependency of function public.f(integer)' ],
	[   'ALTER OPERATOR === (int, int) SET (RESTRICT = eqsel)',
		'operator public.===(integer,integer)' ],
	[   'ALTER OPERATOR FAMILY family USING hash ADD OPERATOR 1 === (int, int)',
		'operator family public.family using hash differs' ],
	[   'CREATE OPERATOR CLASS class FOR TYPE int USING hash FAMILY integer_ops AS STORAGE int',
		'operator class public.class using hash is missing',
		'operator family pg_catalog.integer_ops using hash is missing' ],
	[   'CREATE TRANSFORM FOR int LANGUAGE sql (FROM SQL WITH FUNCTION prsd_lextype(internal))',
		'transform for integer language sql is missing' ],
	[   'CREATE TEXT SEARCH PARSER p (START = prsd_start, GETTOKEN = prsd_nexttoken, END = prsd_end, LEXTYPES = prsd_lextype);'
		  . 'CREATE TEXT SEARCH TEMPLATE t (LEXIZE = dsimple_lexize)',
		'text search parser public.p is missing',
		'text search template public.t is missing' ],
	[   'ALTER TEXT SEARCH CONFIGURATION words DROP MAPPING FOR url',
		'text search configuration public.words differs' ],
	[   "ALTER USER MAPPING FOR alice SERVER far OPTIONS (SET password 'quiet')",
		'user mapping alice on far' ],
	[ "ALTER FOREIGN TABLE remote ALTER a OPTIONS (name 'b')", 'column public.remote.a differs' ],
	[ "ALTER FOREIGN TABLE remote OPTIONS (name 'b')", 'foreign table public.remote differs' ],
	[ 'ALTER PUBLICATION theirs ADD TABLE part', 'publication theirs differs' ],

	# Access.
	[   'REVOKE SELECT ON t FROM bob; SET ROLE alice; GRANT SELECT ON t TO bob',
		'privileges of table public.t: GRANT SELECT TO bob GRANTED BY alice' ],
	[   'REVOKE EXECUTE ON FUNCTION citext_eq FROM PUBLIC',
		'privileges of function public.citext_eq(public.citext,public.citext): REVOKE EXECUTE' ],
	[   'GRANT EXECUTE ON FUNCTION pg_reload_conf TO bob; REVOKE SELECT ON pg_proc FROM PUBLIC',
		'privileges of function pg_catalog.pg_reload_conf(): GRANT EXECUTE TO bob on',
		'privileges of table pg_catalog.pg_proc: REVOKE SELECT FROM PUBLIC on' ],
	[   'GRANT SELECT (rolname) ON pg_authid TO bob',
		'privileges of table column pg_catalog.pg_authid.rolname' ],
	[ 'REVOKE USAGE ON LANGUAGE plpgsql FROM PUBLIC', 'privileges of language plpgsql' ],
	[   'GRANT SET ON PARAMETER log_statement TO bob',
		'privileges of parameter log_statement: GRANT SET TO bob on' ],
	[   'ALTER DEFAULT PRIVILEGES FOR ROLE pg_database_owner GRANT SELECT ON TABLES TO bob',
		'default privileges tables of pg_database_owner is missing' ],
	[ 'ALTER DATABASE postgres OWNER TO alice', 'owner of database: alice' ],
	[ 'CREATE ROLE unused', 'role unused is missing' ],
	[   "ALTER ROLE unused CREATEDB CONNECTION LIMIT 3 VALID UNTIL '2040-01-01 00:00+00'",
		'role unused differs' ],
	[ "ALTER ROLE alice PASSWORD 'md5" . 'a' x 32 . "'", 'the password of role alice differs' ],
	[ "ALTER ROLE alice PASSWORD 'md5" . 'b' x 32 . "'", 'the password of role alice differs' ],
	[ 'GRANT staff TO bob', 'role bob differs: NOLOGIN IN ROLE staff on' ],
	[ 'GRANT staff TO bob WITH ADMIN OPTION', 'role bob differs: NOLOGIN IN ROLE staff ADMIN on' ],
	[ 'GRANT pg_monitor TO unused', 'role unused differs' ],
	[   "ALTER ROLE unused SET role = 'bob'",
		'setting role for role unused in all databases is missing' ],
	[ 'ALTER ROLE ALL SET work_mem = 999', 'setting work_mem in all databases is missing' ]);

push @changes,
  ( [   'GRANT staff TO alice WITH SET FALSE, INHERIT FALSE',
		'role alice differs: LOGIN IN ROLE staff NOINHERIT NOSET on' ],
	[ 'GRANT staff TO unused GRANTED BY bob', 'role unused differs' ]) if major_version($pub) >= 16;
push @changes,
  [ 'ALTER TABLE t RENAME CONSTRAINT t_id_not_null TO has_id',
	'constraint has_id on public.t is missing' ],
  [ 'ALTER TABLE t RENAME CONSTRAINT has_id TO key_not_null',
	'constraint has_id on public.t exists only',
	'constraint key_not_null on public.t is missing' ]
  if major_version($pub) >= 18;

my $before = checksum($pub);
for my $change (@changes)
{
	my ($statement, @problems) = @$change;
	my $pattern = join '\n', map { "error \Q$_\E.*" } @problems;

	sql($pub, $statement);
	like(differences($sub), qr/\A$pattern\z/, $statement);
	my $after = checksum($pub);
	isnt($after, $before, 'and the checksum changes');
	$before = $after;
	sql($sub, $statement);
}

# A role of the subscriber's own matters only as far as it reaches into the publisher's.
sql($sub,
	'CREATE ROLE monitoring LOGIN IN ROLE pg_monitor; ALTER ROLE monitoring SET work_mem = 999');
is(differences($sub), '', 'a role that only the subscriber has');
is( sql($sub,
		"BEGIN; GRANT staff TO monitoring; SELECT kind, object FROM syncpool.compare_schema('sub'); ROLLBACK"
	),
	'',
	'compare_schema() leaves out roles that are not in use');
sql($sub, 'GRANT staff TO monitoring');
is( differences($sub),
	'error membership staff to monitoring exists only on the subscriber',
	'its membership');
sql($sub, 'DROP ROLE monitoring');

my $temporary = open_session($pub);
$temporary->query_safe(<<~'SQL');
	CREATE TEMP TABLE scratch (id serial PRIMARY KEY, m text CHECK (m > ''));
	CREATE TEMP VIEW glance AS TABLE scratch;
	CREATE TYPE pg_temp.choice AS ENUM ('a');
	CREATE FUNCTION pg_temp.g() RETURNS int LANGUAGE sql AS 'SELECT 1';
	COMMENT ON TABLE scratch IS 'x';
	GRANT SELECT ON scratch TO bob;
	SQL
is(checksum($pub), $before, 'temporary objects leave the checksum alone');

for my $statement (
	"INSERT INTO t (a) VALUES ('a'); SELECT lo_create(0)",
	'VACUUM (ANALYZE, FREEZE)',
	'VACUUM FULL t, pg_class, pg_attribute',
	'CLUSTER t',
	'REINDEX TABLE t',
	'TRUNCATE t, parted RESTART IDENTITY',
	'REFRESH MATERIALIZED VIEW totals',
	'REFRESH MATERIALIZED VIEW CONCURRENTLY totals',
	'ALTER DATABASE postgres CONNECTION LIMIT 0; ALTER DATABASE postgres SET default_transaction_read_only = off',
	"COMMENT ON PUBLICATION pub IS 'state'",
	"CREATE SUBSCRIPTION back CONNECTION '' PUBLICATION x WITH (connect = false)",
	<<~'SQL')
		CREATE SCHEMA syncpool_own;
		CREATE TABLE syncpool_own.log (id serial PRIMARY KEY);
		COMMENT ON TABLE syncpool_own.log IS 'x';
		GRANT INSERT ON syncpool_own.log TO PUBLIC;
		CREATE FUNCTION syncpool_own.stop() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN END';
		CREATE TRIGGER syncpool_stop BEFORE INSERT ON t EXECUTE FUNCTION syncpool_own.stop();
		CREATE FUNCTION syncpool_own.note() RETURNS event_trigger LANGUAGE plpgsql AS 'BEGIN END';
		CREATE EVENT TRIGGER syncpool_note ON ddl_command_end EXECUTE FUNCTION syncpool_own.note();
		SQL
{
	sql($pub, $statement);
	is(checksum($pub), $before, 'and so does ' . ($statement =~ s/\n.*//sr));
}
is(differences($sub), '', 'none of which is a difference');
$temporary->quit;

# The same statements on the oldest and the newest version, as when a schema change is followed.
SKIP:
{
	skip 'needs PostgreSQL 12 and 18', 3 unless server_root(12) && server_root(18);
	my $old = new_publisher(name => 'old', version => 12);
	my $new = new_subscriber(name => 'new', version => 18);

	sql($_, <<~'SQL') for $old, $new;
		ALTER SCHEMA public OWNER TO CURRENT_USER;
		GRANT ALL ON SCHEMA public TO PUBLIC;
		CREATE EXTENSION hstore;
		CREATE EXTENSION pg_stat_statements;
		CREATE ROLE "json" NOINHERIT IN ROLE pg_monitor;
		CREATE TABLE t (v varchar(9) NOT NULL CHECK (trim(v) <> trim(leading 'x' from substring(v from 2 for 3))),
			mail text CHECK (position('@' in mail) > 1), z timestamptz, u timestamp DEFAULT (now() AT TIME ZONE 'utc'));
		CREATE INDEX ON t ((z AT TIME ZONE 'utc'), date(z AT TIME ZONE 'utc'));
		GRANT ALL ON t TO "json";
		CREATE VIEW v AS SELECT trim(mail), 1 + 1 FROM t;
		CREATE PROCEDURE p(a int, INOUT b int) LANGUAGE sql AS 'SELECT 1';
		CREATE TEXT SEARCH DICTIONARY d (TEMPLATE = simple, ACCEPT = false);
		ALTER ROLE "json" SET search_path = "json", public;
		SQL
	sql($old, 'ALTER DATABASE postgres SET operator_precedence_warning = on');
	subscribe($old, $new, with => 'connect = false');
	is(differences($new), '', 'no false alarm from 12 to 18');
	sql($new, 'CREATE OR REPLACE VIEW v AS SELECT trim(leading from mail) AS btrim, 1 + 1 FROM t');
	like(differences($new), qr/\Aerror view public.v differs.*\z/, 'but another function is found');

	sql($old, "INSERT INTO t (v) SELECT 'abc' FROM generate_series(1, 5000)");
	reload_settings(
		$new,
		'syncpool.defer_indexes_threshold' => '128kB',
		'syncpool.max_snapshot_age' => '10ms');
	like(
		sql($new, "SELECT code, problem FROM syncpool.check('sub')"),
		qr/^snapshot\|.*older than PostgreSQL 14/m,
		'check() runs against the oldest publisher');
}

done_testing();
