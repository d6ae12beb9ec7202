# pg_partman creates and drops partitions, before a switchover and after it.
# Needs servers: 15
# Needs extensions

use strict;
use warnings FATAL => 'all';

use SyncpoolTest;
use SyncpoolTest::Command;
use SyncpoolTest::Follow;
use Test::More;

my $m = new_migration();
plan skip_all => 'needs pg_partman on both servers'
  if grep { !sql($m->{$_}, q{SELECT 1 FROM pg_available_extensions WHERE name = 'pg_partman'}) }
  qw(source target);

cli_ok($m, 'migrate', 0, qr/follows the source/, 'migrate');
admin($m, 'source', <<~'SQL');
	CREATE SCHEMA partman; CREATE EXTENSION pg_partman SCHEMA partman;
	CREATE TABLE events (id bigint NOT NULL, note text) PARTITION BY RANGE (id);
	CREATE TABLE template (LIKE events, PRIMARY KEY (id));
	SELECT partman.create_parent('public.events', 'id', 'native', '10', p_premake => 2,
		p_template_table => 'public.template');
	UPDATE partman.part_config SET retention = '25', retention_keep_table = false;
	SQL

my $next = 0;

# Some rows go to the default partition, from which pg_partman moves them.
sub maintain
{
	my ($side) = @_;

	for my $count (10, 10, 45, 10)
	{
		admin($m, $side, <<~"SQL");
			INSERT INTO events SELECT g FROM generate_series($next, $next + $count - 1) g;
			UPDATE events SET note = id;
			SELECT partman.partition_data_id('public.events', 10);
			CALL partman.run_maintenance_proc();
			SQL
		$next += $count;
	}
	return;
}

my $partitions = q{SELECT min(id), count(DISTINCT tableoid) FROM events};

# The switchover brings the extension's configuration.
$m->{dump_options} = ['--exclude-table-data=partman.*'];
maintain('source');
followed_ok($m, 'forward');
is(admin($m, 'target', $partitions), '40|4', 'retention has dropped the old partitions');

cli_ok($m, 'switchover --reverse', 0, qr/writes now/, 'switchover');
$m->{from} = 'target';
maintain('target');
followed_ok($m, 'back');

cli_ok($m, 'rollback', 0, qr/writes now/, 'rollback');
$m->{dump_options} = [];
same_definitions_ok($m, 'rollback');
maintain('source');
is(admin($m, 'source', $partitions), '190|4', 'the maintenance goes on');

done_testing();
