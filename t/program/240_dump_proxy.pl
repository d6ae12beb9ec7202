# pg_dump reaches the source through the program, in a number of round trips that does not
# grow with the schema.

use strict;
use warnings FATAL => 'all';

use FindBin;
use lib "$FindBin::RealBin/../lib";
use PostgreSQL::Test::Utils;
use SyncpoolTest;
use SyncpoolTest::Command;
use Test::More;

my $m = new_migration(conf => 'log_statement = all');
my $source = $m->{source};

sub create_objects
{
	my (@numbers) = @_;
	admin($m, 'source', join '', map { <<~"SQL" } @numbers);
		CREATE TYPE mood$_ AS ENUM ('é$_', 'back\\slash');
		CREATE TYPE pair$_ AS (a int, b$_ text);
		CREATE DOMAIN below$_ AS int CHECK (VALUE < $_);
		CREATE TABLE t$_ (id serial PRIMARY KEY, m mood$_, p pair$_, b below$_, c money DEFAULT '$_');
		CREATE TABLE part$_ PARTITION OF whole FOR VALUES IN ($_);
		CREATE VIEW v$_ AS SELECT $_ AS n, NULL AS nothing, '' AS empty;
		CREATE FUNCTION f$_() RETURNS text LANGUAGE sql AS \$\$SELECT '$_'\$\$;
		GRANT SELECT (m) ON t$_ TO app;
		SQL
	return;
}

sub round_trips
{
	my $since = -s $source->logfile;
	cli_ok($m, 'check --exclude-table=v1', 0, qr/can be migrated/, 'check');
	return log_count($source, qr/LOG: +statement:/, $since);
}

admin($m, 'source', 'CREATE TABLE whole (n int) PARTITION BY LIST (n)');
create_objects(1 .. 3);
my $few = round_trips();
create_objects(4 .. 30);
is(round_trips(), $few, 'ten times the objects take no more round trips');
is(log_count($source, qr/statement: SELECT [^;\n]* FROM pg_ts_parser$/m),
	0, 'nor does each catalog take one');

# pg_dump must not apply to the proxy what is meant for the servers.
admin($m, 'source', 'ALTER DATABASE shop SET standard_conforming_strings = off');
{
	local $ENV{PGTARGETSESSIONATTRS} = 'primary';
	local $ENV{PGREQUIREPEER} = getpwuid $>;
	cli_ok($m, 'migrate', 0, qr/verified/, 'migrate');
}
cli_ok($m, 'finish --lift-fence', 0, qr/removed/, 'finish');
same_contents_ok($m, 'the schema', '--schema-only');

admin($m, 'source', <<~'SQL');
	CREATE ROLE mover LOGIN REPLICATION;
	CREATE DATABASE partly OWNER mover;
	SQL
@$m{qw(db user)} = qw(partly mover);
admin($m, 'source', 'REVOKE SELECT ON pg_ts_parser FROM PUBLIC');
cli_ok(
	$m, 'check', 2,
	qr/permission denied for table pg_ts_parser.*could not dump the schema/s,
	"pg_dump gets the server's error");

done_testing();
