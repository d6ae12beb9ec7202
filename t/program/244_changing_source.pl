# The oldest source: its own pg_dump, and objects that are dropped while we read about them.
#
# Needs servers: 12

use strict;
use warnings FATAL => 'all';

use FindBin;
use lib "$FindBin::RealBin/../lib";
use SyncpoolTest;
use SyncpoolTest::Command;
use Test::More;

plan skip_all => 'needs PostgreSQL 12' unless server_root(12);

my $m = new_migration(version => 12);

plan skip_all => 'needs stop points' unless has_stop_points($m->{target});

cli_ok(
	$m, 'check --pg-dump=' . $m->{source}->installed_command('pg_dump'),
	2,
	qr/could not find a pg_dump of a version from 15/,
	'a pg_dump that would lose the privileges on schema "public"');

admin($m, 'source', <<~'SQL');
	CREATE TABLE t (a int PRIMARY KEY, b int);
	CREATE TABLE brief (a serial PRIMARY KEY);
	CREATE STATISTICS s ON a, b FROM t;
	SQL
my $process = suspend_cli($m, 'dumped', 'migrate');
admin($m, 'source', 'DROP STATISTICS s; DROP TABLE brief');
$process->{harness}->signal('CONT');
is((finish_cli($process))[0], 0, 'objects are dropped just after the dump');

cli_ok($m, 'finish --lift-fence', 0, qr/removed/, 'finish');
same_contents_ok($m, 'the schema', '--schema-only');

done_testing();
