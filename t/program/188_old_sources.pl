# From the oldest sources and back, under writes and with date styles that do not travel.
#
# Needs servers: 12 13
# Slow

use strict;
use warnings FATAL => 'all';

use FindBin;
use lib "$FindBin::RealBin/../lib";
use SyncpoolTest;
use SyncpoolTest::Command;
use Test::More;

my @versions = grep { server_root($_) } 12, 13;
plan skip_all => 'needs PostgreSQL 12 or 13' unless @versions;

for my $version (@versions)
{
	my $m = new_migration(version => $version, conf => "datestyle = 'SQL, DMY'");

	create_ledger($m);
	admin($m, 'source', <<~'SQL');
		SET ROLE app;
		CREATE TABLE days (id serial PRIMARY KEY, day date) PARTITION BY RANGE (id);
		CREATE TABLE days_0 PARTITION OF days DEFAULT;
		INSERT INTO days (day) VALUES ('2027-03-04');
		SQL
	my @clients = start_client($m, 'source');
	wait_acknowledged(@clients);
	cli_ok($m, 'migrate', 0, qr/copied and verified/, "$version: migrate");
	cli_ok($m, 'status', 0, qr/would be accepted/, "$version: status");

	admin($m, 'target', "UPDATE days SET day = '2000-01-01'");
	cli_ok($m, 'verify --repair', 0, qr/repairing/, "$version: verify and repair");
	cli_ok($m, 'switchover --reverse', 0, qr/follows the target/, "$version: switchover");
	stop_client(@clients);
	nothing_lost_ok($m, 'target', \@clients, $version);
	same_contents_ok($m, "$version: switchover");

	push @clients, start_client($m, 'target');
	wait_acknowledged($clients[-1]);
	admin($m, 'target', "INSERT INTO days (day) VALUES ('2027-03-04')");
	cli_ok($m, 'rollback', 0, qr/source takes the writes now/, "$version: rollback");
	stop_client($clients[-1]);
	nothing_lost_ok($m, 'source', \@clients, $version);

	cli_ok($m, 'finish --lift-fence', 0, qr/removed/, "$version: finish");
	traces_ok($m, $version);
	same_contents_ok($m, "$version: rollback", '--no-comments');
	$_->stop for @$m{qw(source target)};
}

done_testing();
