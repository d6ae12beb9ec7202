# What replication does not carry exactly is exact after a move, even if written after the comparison.
#
# Needs servers: 15
# Slow

use strict;
use warnings FATAL => 'all';

use FindBin;
use lib "$FindBin::RealBin/../lib";
use SyncpoolTest;
use SyncpoolTest::Command;
use Test::More;

my $m = new_migration();
plan skip_all => 'needs stop points' unless has_stop_points($m->{target});
plan skip_all => 'needs XML' if sql_error($m->{target}, "SELECT '<a/>'::xml");

my $declared = q{'<?xml version="1.0" encoding="UTF-8"?><a/>'};
my $stored = <<~'SQL';
	SELECT id, body::text, more::text[] FROM letters ORDER BY 1;
	SELECT body::text FROM drafts ORDER BY 1;
	SELECT body::text FROM outbox ORDER BY 1;
	SELECT body::text FROM archive ORDER BY 1;
	SELECT twins::text FROM twins ORDER BY 1;
	SQL

# Runs the command with the statements between its comparison and its fence.
sub late_ok
{
	my ($command, $from, $sql) = @_;
	my $process = suspend_cli($m, 'prepared', split / /, $command);

	admin($m, $from, $sql);
	$process->{harness}->signal('CONT');
	my ($status, $output) = finish_cli($process);
	is($status, 0, $command) or diag $output;
	is(admin($m, 'target', $stored), admin($m, 'source', $stored), "$command: the same values");
	return;
}

admin($m, 'source', <<~"SQL");
	SET ROLE app;
	CREATE DOMAIN document AS xml;
	CREATE TABLE letters (id int PRIMARY KEY, body document, more xml[]);
	CREATE TABLE drafts (body xml);
	CREATE UNLOGGED TABLE outbox (body xml);
	INSERT INTO letters VALUES (1, $declared, ARRAY[$declared]::xml[]), (2, $declared, NULL);
	INSERT INTO outbox VALUES ($declared);
	CREATE MATERIALIZED VIEW archive AS SELECT body FROM letters;

	CREATE TABLE twins (n numeric, i interval);
	INSERT INTO twins VALUES (1.0, '1 mon'), (1.00, '30 days'), (2, '1 mon'), (2, '30 days');

	CREATE FUNCTION rate() RETURNS int IMMUTABLE LANGUAGE sql AS 'SELECT 1';
	CREATE TABLE prices (id int PRIMARY KEY, gross int GENERATED ALWAYS AS (id * rate()) STORED);
	CREATE UNLOGGED TABLE quotes (LIKE prices INCLUDING ALL);
	INSERT INTO prices VALUES (1);

	CREATE UNLOGGED TABLE words (word text, language regconfig DEFAULT 'german',
		stem tsvector GENERATED ALWAYS AS (to_tsvector(language, word)) STORED);

	CREATE TYPE envelope AS (body xml);
	CREATE TABLE parcels (content envelope);
	SQL
cli_ok($m, 'migrate', 0, qr/verified/, 'migrate');

cli_ok($m, 'switchover', 2, qr/--accept='?xml:public.parcels/,
	'XML within another type is refused');
admin($m, 'source', 'ALTER ROLE ALL SET xmloption = document');
cli_ok(
	$m, 'switchover --reverse',
	2,
	qr/xmloption is document/,
	'the way back would stop at a fragment');
admin($m, 'source', 'ALTER ROLE ALL RESET xmloption');
SKIP:
{
	my $stem = "SELECT to_tsvector('german', 'Haeuser Lehrerinnen')";

	skip 'both stem alike', 1 if admin($m, 'source', $stem) eq admin($m, 'target', $stem);
	admin($m, 'source', "INSERT INTO words VALUES ('Haeuser Lehrerinnen')");
	cli_ok(
		$m, 'switchover --accept=xml:public.parcels',
		2,
		qr/words differs/,
		'text search has changed');
	admin($m, 'source', 'TRUNCATE words');
}
admin($m, 'source', "INSERT INTO letters VALUES (3, $declared)");
late_ok('switchover --reverse --verify=changed --accept=xml:public.parcels', 'source', <<~"SQL");
	INSERT INTO letters VALUES (4, $declared, ARRAY[$declared]::xml[]);
	UPDATE letters SET body = '<a/>' WHERE id = 2;
	INSERT INTO drafts VALUES ('<a/>'), ($declared), (E'\\n<b/>');
	INSERT INTO outbox VALUES ($declared);
	SQL

# The function changes on both servers, and the stored value on one.
my $rate = 'CREATE OR REPLACE FUNCTION rate() RETURNS int IMMUTABLE LANGUAGE sql AS';
admin($m, 'target', "$rate 'SELECT 2'; INSERT INTO letters VALUES (5, $declared)");
cli_ok(
	$m, 'verify', 1,
	qr/\A(?!.*prices differs).*letters differs/s,
	'the way back drops a declaration');
admin($m, 'source', 'SET session_replication_role = replica; UPDATE prices SET id = id');
cli_ok($m, 'rollback --accept=written:*', 2, qr/public.prices differs/, 'a generated column');
admin($m, 'target', 'UPDATE prices SET id = id; INSERT INTO quotes VALUES (1)');
admin($m, 'target', "$rate 'SELECT 3'");
cli_ok($m, 'rollback', 2, qr/public.quotes differs/, 'one of a table that is copied whole');
admin($m, 'target', 'UPDATE quotes SET id = id');

late_ok('rollback', 'target', <<~"SQL");
	DELETE FROM twins WHERE n::text = '1.00';
	UPDATE twins SET n = 3 WHERE n = 2 AND i::text = '30 days';
	INSERT INTO letters VALUES (6, $declared, ARRAY[$declared]::xml[]);
	SQL

done_testing();
