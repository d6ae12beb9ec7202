
=pod

=head1 NAME

MigrationEvents - what an application and its DBA may do during a migration

=head1 DESCRIPTION

C<first_schema> creates a few tables.  C<row_event>, C<schema_event> and C<role_event>
each return random statements for a superuser, which may fail.

=cut

package MigrationEvents;

use strict;
use warnings FATAL => 'all';

use Exporter 'import';

our @EXPORT = qw(first_schema row_event schema_event role_event);

# In these, $t, $u and $c are random tables and a column, $k is a digit and $n a number.
my @rows = (
	'INSERT INTO $t (id, a) SELECT g, g FROM generate_series($n, $n + 20) g',
	'INSERT INTO $t (id, a) VALUES ($n, $k)',
	'UPDATE $t SET a = a + 1 WHERE id % 3 = $k % 3',
	'DELETE FROM $t WHERE id % 7 = $k',
	'INSERT INTO parts SELECT $k * 1000 + $n % 1000, $n',
	'TRUNCATE $t RESTART IDENTITY CASCADE',
	q{SELECT nextval('s$k')},
	q{SELECT lo_from_bytea(0, '$n')});

my @schema = (
	'CREATE TABLE $t (id int PRIMARY KEY, a int, n serial)',
	'CREATE TABLE $t (id int, a int)',
	'CREATE UNLOGGED TABLE $t (id int, a int)',
	'CREATE TABLE $t AS SELECT g AS id, (random() * 9)::int AS a FROM generate_series(1, 9) g',
	'DROP TABLE $t CASCADE',
	'ALTER TABLE $t RENAME TO $u',
	'BEGIN; ALTER TABLE $t RENAME TO x; ALTER TABLE $u RENAME TO $t; ALTER TABLE x RENAME TO $u; COMMIT',
	'ALTER TABLE $t ADD $c text',
	'ALTER TABLE $t ADD $c float8 DEFAULT random()',
	'ALTER TABLE $t ADD $c timestamptz DEFAULT now()',
	'BEGIN; ALTER TABLE $t ADD $c int; UPDATE $t SET $c = id; COMMIT',
	'ALTER TABLE $t DROP $c CASCADE',
	'ALTER TABLE $t RENAME $c TO c$k',
	'ALTER TABLE $t ALTER a TYPE bigint USING a * 100',
	'ALTER TABLE $t ALTER a SET DEFAULT $k',
	'ALTER TABLE $t ADD CONSTRAINT k$k CHECK (a > -$k) NOT VALID',
	'ALTER TABLE $t DROP CONSTRAINT k$k',
	'ALTER TABLE $t SET (fillfactor = 7$k)',
	'ALTER TABLE $t ENABLE ROW LEVEL SECURITY',
	'CREATE POLICY p$k ON $t USING (a > $k)',
	'CREATE INDEX i$k ON $t (a)',
	'CREATE INDEX CONCURRENTLY i$k ON $t (a, id)',
	'DROP INDEX i$k',
	'CREATE TABLE part$k PARTITION OF parts FOR VALUES FROM ($k000) TO ($k999)',
	'ALTER TABLE parts DETACH PARTITION part$k',
	'DROP TABLE part$k',
	'CREATE SEQUENCE s$k',
	'ALTER SEQUENCE s$k INCREMENT 2 RESTART $n',
	q{CREATE TYPE e$k AS ENUM ('a')},
	q{ALTER TYPE e$k ADD VALUE 'v$n'},
	'CREATE DOMAIN d$k AS int CHECK (VALUE > $k)',
	q{CREATE OR REPLACE FUNCTION f$k() RETURNS int LANGUAGE sql AS 'SELECT $n'},
	'DROP FUNCTION f$k',
	'CREATE TRIGGER g$k BEFORE INSERT ON $t FOR EACH ROW EXECUTE FUNCTION bump()',
	'CREATE OR REPLACE VIEW v$k AS SELECT $n AS n',
	'CREATE MATERIALIZED VIEW m$k AS SELECT count(*) AS n FROM $t',
	'REFRESH MATERIALIZED VIEW m$k',
	'CREATE SCHEMA z$k',
	'CREATE STATISTICS x$k ON id, a FROM $t',
	q{COMMENT ON TABLE $t IS '$n'},
	q{DO $$BEGIN EXECUTE 'ALTER TABLE $t ADD $c int DEFAULT $k'; END$$},
	'GRANT SELECT ON $t TO PUBLIC',
	'GRANT UPDATE (a) ON $t TO reader',
	'REVOKE SELECT ON $t FROM PUBLIC',
	'ALTER DEFAULT PRIVILEGES GRANT SELECT ON TABLES TO reader',
	'RESET ROLE; ALTER TABLE $t ENABLE ALWAYS TRIGGER g$k',
	'RESET ROLE; CREATE EXTENSION citext');

my @roles = (
	'CREATE ROLE r$k',
	'DROP ROLE r$k',
	q{ALTER ROLE r$k LOGIN PASSWORD '$n'},
	'ALTER ROLE r$k CREATEDB CONNECTION LIMIT $n',
	'GRANT reader TO r$k',
	'REVOKE reader FROM r$k',
	q{ALTER ROLE r$k SET work_mem = '1$kMB'},
	'ALTER ROLE r$k RESET ALL',
	q{ALTER DATABASE shop SET statement_timeout = '1$kmin'},
	'GRANT TEMP ON DATABASE shop TO reader');

sub _one_of
{
	my (@templates) = @_;
	my %values = (
		t => 't' . int rand 5,
		u => 't' . int rand 5,
		c => 'c' . int rand 3,
		k => 1 + int rand 3,
		n => int rand 100_000);

	return $templates[ rand @templates ] =~ s/\$([tuckn])/$values{$1}/gr;
}

sub first_schema
{
	return <<~'SQL';
		CREATE ROLE reader;
		SET ROLE app;
		CREATE TABLE t0 (id int PRIMARY KEY, a int, n serial);
		CREATE TABLE t1 (id int, a int);
		CREATE TABLE t2 (id int PRIMARY KEY, a int);
		INSERT INTO t0 SELECT g, g FROM generate_series(1, 30) g;
		INSERT INTO t1 SELECT id, a FROM t0;
		CREATE TABLE parts (id int PRIMARY KEY, a int) PARTITION BY RANGE (id);
		CREATE TABLE part1 PARTITION OF parts FOR VALUES FROM (1000) TO (1999);
		CREATE SEQUENCE s1;
		CREATE MATERIALIZED VIEW m1 AS SELECT count(*) AS n FROM t0;
		CREATE FUNCTION bump() RETURNS trigger LANGUAGE plpgsql AS $$BEGIN NEW.a = NEW.a + 1; RETURN NEW; END$$;
		SQL
}

sub row_event { return _one_of(@rows) }
sub schema_event { return 'SET ROLE app; ' . _one_of(@schema) }
sub role_event { return _one_of(@roles) }

1;
