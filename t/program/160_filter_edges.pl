# Filters and awkward text in a dump: from the oldest source and back, and for several databases.
#
# Needs servers: 12

use strict;
use warnings FATAL => 'all';

use FindBin;
use lib "$FindBin::RealBin/../lib";
use PostgreSQL::Test::Utils;
use SyncpoolTest;
use SyncpoolTest::Command;
use Test::More;

my $m = new_migration(version => server_root(12) && 12);
my ($source, $target) = @$m{qw(source target)};

sql($_, 'CREATE ROLE provider SUPERUSER LOGIN') for $source, $target;
admin($m, 'source', <<~'SQL');
	CREATE ROLE hidden IN ROLE app;
	CREATE ROLE member IN ROLE hidden;
	CREATE SCHEMA tools;
	CREATE EXTENSION citext SCHEMA tools;
	CREATE TABLE tools.words (word tools.citext);
	ALTER DEFAULT PRIVILEGES IN SCHEMA tools GRANT SELECT ON TABLES TO hidden;
	CREATE TABLE skipped (a int PRIMARY KEY, b int);
	CREATE STATISTICS skipped_ab ON a, b FROM skipped;
	CREATE POLICY everybody ON skipped TO hidden USING (true);
	CREATE TABLE events (n int PRIMARY KEY) PARTITION BY RANGE (n);
	CREATE TABLE events_old PARTITION OF events FOR VALUES FROM (0) TO (10);
	CREATE TABLE events_new PARTITION OF events FOR VALUES FROM (10) TO (20);
	INSERT INTO events VALUES (1), (11);
	GRANT SELECT ON events TO provider;
	CREATE PUBLICATION own FOR TABLE skipped, events_new;
	CREATE TABLE sessions AS SELECT 3 AS n;
	CREATE UNLOGGED TABLE cache AS SELECT 4 AS n;
	CREATE MATERIALIZED VIEW totals AS SELECT count(*) FROM events;
	CREATE FUNCTION awkward() RETURNS text LANGUAGE sql AS $body$SELECT $_$
	-- TOC entry 1 (class 0 OID 0)
	\restrict it's "odd
	SET default_tablespace = nowhere;
	ALTER TABLE ONLY t ALTER COLUMN c SET (pg_attver=1);
	$_$$body$;
	COMMENT ON TABLE events IS 'a \ and a $$
	--';
	ALTER DATABASE shop SET standard_conforming_strings = off;
	SQL
sql($source, 'CREATE TABLE only_here (n int)');

my $filters = '--exclude-schema=tools --exclude-table=skipped --exclude-table=public.*_old '
  . '--exclude-table-data=totals|sessions|cache --exclude-role=hidden --exclude-role=provider';
cli_ok(
	$m, "check $filters --exclude-table=only_here",
	2,
	qr/only_here matches nothing/,
	'not in this one');
cli_ok(
	$m, "migrate --all-databases $filters --exclude-table=only_here",
	0,
	qr/(?:copied and verified.*){2}/s,
	'a pattern need only match in one of the databases');

cli_ok($m, 'switchover --reverse', 0, qr/writes now/, 'switchover');
my $texts = "SELECT awkward(), obj_description('events'::regclass)";
is(admin($m, 'target', $texts), admin($m, 'source', $texts), 'text that looks like script is kept');
is(admin($m, 'target', <<~'SQL'), "11\nevents_new\nf\nmember", 'the target has the rest');
	TABLE events;
	SELECT tablename FROM pg_publication_tables WHERE pubname = 'own';
	SELECT relispopulated FROM pg_class WHERE relname = 'totals';
	SELECT rolname FROM pg_roles WHERE rolname IN ('hidden', 'member');
	SQL

admin($m, 'target', 'TRUNCATE events, sessions, cache; INSERT INTO events VALUES (12)');
cli_ok($m, 'rollback', 0, qr/writes now/, 'rollback');
is( admin(
		$m,
		'source',
		"SELECT n FROM events ORDER BY n; TABLE totals; TABLE sessions; TABLE cache; SELECT pg_has_role('member', 'hidden', 'MEMBER')"
	),
	"1\n12\n2\n3\n4\nt",
	'what was left out is as it was');

done_testing();
