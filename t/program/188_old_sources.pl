# From the oldest sources and back, under writes and deployments, with date styles that do not travel.
#
# Needs servers: 12 13
# Slow

use strict;
use warnings FATAL => 'all';

use FindBin;
use lib "$FindBin::RealBin/../lib";
use SyncpoolTest;
use SyncpoolTest::Command;
use SyncpoolTest::Follow;
use Test::More;

my @versions = grep { server_root($_) } 12, 13;
plan skip_all => 'needs PostgreSQL 12 or 13' unless @versions;

sub release
{
	my ($m, $n) = @_;

	return deploy(
		$m,
		"ALTER TABLE ledger ADD added_$n date DEFAULT now()",
		"CREATE INDEX CONCURRENTLY ON ledger (added_$n)",
		"CREATE TYPE state_$n AS ENUM ('new')",
		"CREATE TABLE notes_$n (id serial, state state_$n, entry bigint REFERENCES ledger)",
		"INSERT INTO notes_$n (state, entry) SELECT 'new', min(id) FROM ledger",
		"ALTER TYPE state_$n ADD VALUE 'done'",
		"UPDATE notes_$n SET state = 'done'",
		"ALTER TABLE notes_$n ALTER id TYPE bigint, ADD drawn float8 DEFAULT random()",
		"CREATE TABLE days_$n PARTITION OF days FOR VALUES FROM (${n}00) TO (${n}99)",
		"INSERT INTO days VALUES (${n}01, '2027-05-06')",
		"CREATE VIEW open_$n AS SELECT id FROM notes_$n; GRANT SELECT ON open_$n TO PUBLIC");
}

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
	release($m, 1);
	cli_ok($m, 'switchover --reverse', 0, qr/follows the target/, "$version: switchover");
	stop_client(@clients);
	nothing_lost_ok($m, 'target', \@clients, $version);
	same_contents_ok($m, "$version: switchover");

	push @clients, start_client($m, 'target');
	wait_acknowledged($clients[-1]);
	admin($m, 'target', "INSERT INTO days (day) VALUES ('2027-03-04')");
	release({ %$m, from => 'target' }, 2);
	cli_ok($m, 'rollback', 0, qr/source takes the writes now/, "$version: rollback");
	stop_client($clients[-1]);
	nothing_lost_ok($m, 'source', \@clients, $version);

	cli_ok($m, 'finish --lift-fence', 0, qr/removed/, "$version: finish");
	traces_ok($m, $version);
	same_contents_ok($m, "$version: rollback", '--no-comments');
	$_->stop for @$m{qw(source target)};
}

done_testing();
