# What status shows to a role that has only pg_monitor, and that the fence keeps out.
#
# Needs servers: 12

use strict;
use warnings FATAL => 'all';

use FindBin;
use lib "$FindBin::RealBin/../lib";
use JSON::PP;
use SyncpoolTest;
use SyncpoolTest::Command;
use Test::More;

my $m = new_migration(version => server_root(12) && 12);
my ($source, $target) = @$m{qw(source target)};
my $watcher = {
	%$m,
	user => 'watcher',
	options => [ '--target=' . $target->connstr('shop') . ' user=watcher' ] };

sub status
{
	my ($migration) = @_;
	return decode_json((cli($migration, qw(status --json)))[1]);
}

sub agrees_ok
{
	my ($test_name, @further) = @_;
	my @keys = (qw(phase writable health tables_ready tables_total following_schema), @further);
	my $seen = status($watcher);

	local $Test::Builder::Level = $Test::Builder::Level + 1;
	like($seen->{lag_seconds}, qr/^[\d.]+$/, "$test_name: the lag");
	return is_deeply({ %$seen{@keys} }, { %{ status($m) }{@keys} },
		"$test_name: as a superuser sees it");
}

sql($source, 'CREATE ROLE watcher LOGIN IN ROLE pg_monitor');
admin($m, 'source', 'CREATE TABLE a (id int PRIMARY KEY); CREATE TABLE b (id int PRIMARY KEY)');
cli_ok($m, 'migrate', 0, qr/verified/, 'migrate');
agrees_ok('migrated', qw(written_after_fence missed_rows last_error));
is(status($watcher)->{tables_ready}, 2, 'the tables');

admin($m, 'target', 'INSERT INTO a VALUES (4711)');
is_deeply(status($watcher)->{written_after_fence}, ['public.a'], 'a stray write');
admin($m, 'source', 'INSERT INTO a VALUES (4711)');
wait_until('the error', sub { status($watcher)->{last_error} });
unlike(status($watcher)->{last_error}, qr/4711/, "an error, without the row's values");
like(status($m)->{last_error}, qr/4711/, 'which a superuser gets');
admin($m, 'target', 'DELETE FROM a');
wait_until('replication to go on', sub { status($m)->{health} eq 'streaming' });

my $report = "SELECT set_config('syncpool.report', oid::text, true) FROM pg_subscription";
like(
	sql_error($target, "SET ROLE app; $report"),
	qr/permission denied for a report/,
	'another role gets no report');

cli_ok($m, 'switchover --reverse', 0, qr/writes now/, 'switchover');
wait_until('the way back', sub { status($m)->{health} eq 'streaming' });
agrees_ok('switched over');
is(status($watcher)->{written_after_fence}, undef, 'what cannot be known is null');

done_testing();
