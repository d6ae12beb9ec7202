# syncpool.compare_schema() finds each difference, and none after a dump and restore.
# Needs servers: 15 18

use strict;
use warnings FATAL => 'all';

use FindBin;
use lib "$FindBin::RealBin/../lib";
use PostgreSQL::Test::Utils;
use SyncpoolTest;
use Test::More;

my $schema = <<~'SQL';
	CREATE EXTENSION citext;
	CREATE SCHEMA app AUTHORIZATION alice;
	CREATE TYPE mood AS ENUM ('sad', 'glad');
	CREATE TYPE pair AS (a int, "json" text COLLATE "C");
	CREATE TYPE span AS RANGE (subtype = float8);
	CREATE DOMAIN code AS varchar(5) NOT NULL DEFAULT 'x' CHECK (VALUE IN ('x', 'y'));
	CREATE COLLATION plain (locale = 'C');
	CREATE TABLE orders (
		id serial PRIMARY KEY,
		n bigint GENERATED ALWAYS AS IDENTITY,
		kind varchar(10) NOT NULL CHECK (kind IN ('a', 'b')),
		amount numeric(12,2) DEFAULT 0 CHECK (amount BETWEEN 0 AND 9 AND amount <> 5),
		twice numeric GENERATED ALWAYS AS (amount * 2) STORED,
		at timestamptz DEFAULT '2020-01-02 03:04+05',
		"json" json, "system_user" citext, mood mood, code code);
	CREATE INDEX orders_kind ON orders (lower(kind) DESC) INCLUDE (n) WHERE kind IN ('a', 'c');
	CREATE STATISTICS orders_stats ON kind, amount FROM orders;
	CREATE TABLE "json_table" (id int PRIMARY KEY, "json_value" int) PARTITION BY RANGE (id);
	CREATE TABLE part PARTITION OF "json_table" FOR VALUES FROM (0) TO (10);
	CREATE TABLE app.lines (
		order_id int REFERENCES orders, part_id int REFERENCES "json_table", during int4range,
		EXCLUDE USING gist (during WITH &&));
	CREATE TABLE heir (extra int) INHERITS (app.lines);
	ALTER TABLE app.lines ADD late int;
	CREATE SEQUENCE counter AS int INCREMENT 2;
	CREATE VIEW big AS SELECT id, "json", (SELECT max(l.late) FROM app.lines l) AS most
		FROM orders WHERE amount > 1 AND kind IN ('a', 'b') ORDER BY at;
	CREATE VIEW joined AS SELECT o.id, late FROM orders o JOIN app.lines ON order_id = o.id;
	CREATE MATERIALIZED VIEW totals AS SELECT kind, sum(amount) FROM orders GROUP BY kind;
	CREATE FUNCTION stamp() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NEW; END';
	CREATE FUNCTION total(int) RETURNS numeric LANGUAGE sql
		BEGIN ATOMIC SELECT amount FROM orders WHERE id = $1; END;
	CREATE PROCEDURE tidy() LANGUAGE sql AS 'SELECT 1';
	CREATE AGGREGATE product(int) (sfunc = int4mul, stype = int, initcond = '1');
	CREATE OPERATOR === (leftarg = int, rightarg = int, function = int4eq);
	CREATE TRIGGER stamp BEFORE UPDATE ON orders FOR EACH ROW WHEN (NEW.amount BETWEEN 1 AND 2 AND NEW.id > 0)
		EXECUTE FUNCTION stamp();
	CREATE TRIGGER stamp BEFORE UPDATE ON "json_table" FOR EACH ROW EXECUTE FUNCTION stamp();
	CREATE RULE note AS ON DELETE TO big DO INSTEAD DELETE FROM orders WHERE id = OLD.id;
	CREATE RULE alias AS ON UPDATE TO big DO INSTEAD UPDATE orders AS o SET amount = 1 WHERE o.id = OLD.id;
	CREATE POLICY own ON orders TO alice USING (id IN (SELECT order_id FROM app.lines));
	CREATE FOREIGN DATA WRAPPER nothing;
	CREATE SERVER far FOREIGN DATA WRAPPER nothing OPTIONS (password 'hush');
	CREATE PUBLICATION theirs FOR TABLE orders (id, "json") WHERE (id > 0);
	GRANT ALL ON orders TO alice;
	GRANT SELECT (id) ON big TO alice;
	REVOKE EXECUTE ON FUNCTION total FROM PUBLIC;
	ALTER DEFAULT PRIVILEGES GRANT ALL ON TABLES TO alice;
	SQL

my $outside_dump = <<~'SQL';
	CREATE ROLE alice;
	CREATE ROLE app LOGIN IN ROLE alice;
	ALTER DATABASE postgres SET timezone = 'Asia/Tokyo';
	ALTER ROLE app IN DATABASE postgres SET work_mem = '9MB';
	ALTER ROLE app SET lock_timeout = '9s';
	REVOKE TEMPORARY ON DATABASE postgres FROM PUBLIC;
	SQL

# Returns a subscriber with the publisher's schema, which its pg_dump has printed.
sub migrated
{
	my ($pub, %options) = @_;
	my $sub = new_subscriber(%options);
	my $file = $pub->basedir . '/schema.sql';

	sql($_, $outside_dump) for $pub, $sub;
	sql($pub, $schema);
	{
		local %ENV = $pub->_get_env;
		system_or_bail($pub->installed_command('pg_dump'),
			'--schema-only', '--quote-all-identifiers', '-f', $file, $pub->connstr('postgres'));
	}
	$sub->safe_psql('postgres', slurp_file($file) =~ s/^\\(un)?restrict.*//mgr);
	subscribe($pub, $sub, with => 'connect = false');
	return $sub;
}

my $differences = "SELECT * FROM syncpool.compare_schema('sub')";

SKIP:
{
	skip 'needs PostgreSQL 15 and 18', 2 unless server_root(15) && server_root(18);
	my $old = new_publisher(name => 'old', version => 15);
	my $new = migrated($old, name => 'new', version => 18);

	is(sql($new, $differences), '', 'no false alarm from 15 to 18');
	sql($new,
		'CREATE OR REPLACE VIEW joined AS SELECT o.id, order_id AS late FROM orders o JOIN app.lines ON order_id = o.id'
	);
	like(sql($new, $differences), qr/^view\|public.joined\|/, 'but a changed view is found');
	$_->stop for $new, $old;
}

my $pub = new_publisher();
my $sub = migrated($pub);
is(sql($sub, $differences), '', 'no false alarm after a dump and restore');
is( sql($sub,
		"SET search_path = app; SET datestyle = German; SET quote_all_identifiers = on; $differences"
	),
	'',
	"nor with the session's own settings");

# A change on the subscriber, and the rows for it.
my @cases = (
	[ 'DROP TABLE heir', qr/table\|public.heir\|TABLE INHERITS app.lines\|$/ ],
	[ 'CREATE TABLE more (id int PRIMARY KEY)', qr/table\|public.more\|\|TABLE$/ ],
	[ 'ALTER TABLE heir SET UNLOGGED', qr/table\|public.heir\|TABLE.*\|UNLOGGED TABLE/ ],
	[   'ALTER TABLE orders ENABLE ROW LEVEL SECURITY',
		qr/table\|public.orders\|TABLE\|.*ROW LEVEL/ ],
	[ 'ALTER TABLE heir DROP extra', qr/column\|public.heir.extra\|integer\|$/ ],
	[ 'ALTER TABLE heir ALTER extra TYPE int8', qr/column\|public.heir.extra\|integer\|bigint$/ ],
	[   'ALTER TABLE orders ALTER kind DROP NOT NULL',
		qr/column\|public.orders.kind\|.* NOT NULL\|character varying\(10\)$/ ],
	[   'ALTER TABLE orders ALTER n SET GENERATED BY DEFAULT',
		qr/column\|public.orders.n\|.*ALWAYS.*\|.*BY DEFAULT/ ],
	[   'ALTER TABLE orders DROP mood, ADD mood mood',
		qr/column order\|public.orders\|.*mood, code\|.*code, mood$/ ],
	[ 'ALTER TABLE orders ALTER amount SET DEFAULT 1', qr/default\|public.orders.amount\|0\|1$/ ],
	[   'ALTER TABLE app.lines DROP CONSTRAINT lines_order_id_fkey',
		qr/constraint\|lines_order_id_fkey on app.lines\|FOREIGN KEY.*\|$/ ],
	[   "ALTER TABLE orders DROP CONSTRAINT orders_kind_check, ADD CHECK (kind IN ('a', 'B'))",
		qr/constraint\|orders_kind_check on public.orders\|.*'b'.*\|.*'B'/ ],
	[   'ALTER TABLE orders DROP CONSTRAINT orders_amount_check, ADD CHECK (amount BETWEEN 0 AND 9 OR amount <> 5)',
		qr/constraint\|orders_amount_check on public.orders\|.*\|.* OR / ],
	[ 'DROP INDEX orders_kind', qr/index\|public.orders_kind\|CREATE INDEX.*\|$/ ],
	[ 'ALTER TABLE heir REPLICA IDENTITY FULL', qr/replica identity\|public.heir\|DEFAULT\|FULL$/ ],
	[ "ALTER TYPE mood ADD VALUE 'mad'", qr/type\|public.mood\|.*\|.*'mad'/ ],
	[ 'ALTER TYPE pair DROP ATTRIBUTE a', qr/type\|public.pair\|\(a integer/ ],
	[ 'ALTER DOMAIN code DROP CONSTRAINT code_check', qr/type\|public.code\|.*CHECK.*\|DOMAIN/ ],
	[   'ALTER SEQUENCE counter INCREMENT 3',
		qr/sequence\|public.counter\|.*INCREMENT 2.*\|.*INCREMENT 3/ ],
	[ 'ALTER VIEW joined SET (security_barrier)', qr/view\|public.joined\|.*\|.*security_barrier/ ],
	[ 'DROP MATERIALIZED VIEW totals', qr/materialized view\|public.totals\|SELECT.*\|$/ ],
	[   "CREATE OR REPLACE FUNCTION stamp() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN OLD; END'",
		qr/function\|public.stamp\(\)\|.*NEW.*\|.*OLD/ ],
	[   'ALTER PROCEDURE tidy SECURITY DEFINER',
		qr/procedure\|public.tidy\(\)\|.*\|.*SECURITY DEFINER/ ],
	[ 'DROP AGGREGATE product(int)', qr/aggregate\|public.product\(integer\)\|.*int4mul.*\|$/ ],
	[ 'DROP OPERATOR === (int, int)', qr/operator\|public.===\(integer,integer\)\|.*\|$/ ],
	[   'ALTER TABLE part DISABLE TRIGGER stamp',
		qr/trigger\|stamp on public.part\|.*\|.*DISABLED$/ ],
	[ 'DROP RULE note ON big', qr/rule\|note on public.big\|CREATE RULE.*\|$/ ],
	[   'ALTER POLICY own ON orders TO PUBLIC',
		qr/policy\|own on public.orders\|.*TO alice.*\|.*TO PUBLIC/ ],
	[ 'DROP STATISTICS orders_stats', qr/statistics\|public.orders_stats\|CREATE.*\|$/ ],
	[   'REVOKE DELETE ON orders FROM alice',
		qr/privileges\|table public.orders\|GRANT DELETE, INSERT.*\|GRANT INSERT/ ],
	[   'REVOKE SELECT (id) ON big FROM alice',
		qr/privileges\|column public.big.id\|GRANT SELECT TO alice\|$/ ],
	[   'GRANT EXECUTE ON FUNCTION total TO PUBLIC',
		qr/privileges\|function public.total\(integer\)\|REVOKE EXECUTE FROM PUBLIC\|$/ ],
	[   'ALTER DEFAULT PRIVILEGES REVOKE ALL ON TABLES FROM alice',
		qr/default privileges\|tables of .*\|$/ ],
	[ 'ALTER SCHEMA app OWNER TO app', qr/owner\|schema app\|alice\|app$/ ],
	[ 'CREATE EXTENSION pg_trgm', qr/extension\|pg_trgm\|\|SCHEMA public/ ],
	[ "ALTER SERVER far OPTIONS (SET password 'quiet')", qr/server\|far\|(?!.*(hush|quiet))/ ],
	[   'DROP PUBLICATION theirs',
		qr/publication\|theirs\|FOR TABLE public.orders \(id, "?json"?\) WHERE.*\|$/ ],
	[ 'ALTER DATABASE postgres RESET timezone', qr{setting\|timezone\|Asia/Tokyo\|$} ],
	[ "ALTER DATABASE postgres SET app.api_key = 'hush'", qr/setting\|app.api_key\|\|digest \w+$/ ],
	[ 'ALTER ROLE app IN DATABASE postgres RESET ALL', qr/setting\|work_mem for role app\|9MB\|$/ ],
	[ 'ALTER ROLE app RESET ALL', qr/setting\|lock_timeout for role app in all databases\|9s\|$/ ],
	[   'REVOKE CONNECT ON DATABASE postgres FROM PUBLIC',
		qr/privileges\|database\|REVOKE TEMPORARY FROM PUBLIC\|REVOKE CONNECT, TEMP/ ],
	[ 'DROP ROLE app', qr/role\|app\|LOGIN IN ROLE alice\|$/ ],

	# These are no differences.
	['CREATE ROLE unrelated; CREATE PUBLICATION back; CREATE TEMP TABLE scratch ()'],
	['ALTER DATABASE postgres CONNECTION LIMIT 0'],
	['ALTER DATABASE postgres SET default_transaction_read_only = on'],
	['GRANT SELECT ON heir TO app; REVOKE SELECT ON heir FROM app']);

for my $case (@cases)
{
	my ($change, $expected) = @$case;
	my $rows = sql($sub, <<~"SQL");
		BEGIN; $change;
		SELECT translate(concat(kind, '|', object, '|', publisher, '|', subscriber), E'\\n', ' ')
		FROM syncpool.compare_schema('sub');
		ROLLBACK;
		SQL
	like($rows, $expected ? qr/\A$expected.*\z/ : qr/\A\z/, $change);
}

my $locker = open_session($pub);
$locker->query_safe('BEGIN; LOCK TABLE orders');
like(
	sql_error($sub, $differences),
	qr/publisher's definitions, because a table is locked/,
	'a lock');
$locker->quit;

done_testing();
