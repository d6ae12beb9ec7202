
=pod

=head1 NAME

SyncpoolTest - helpers shared by the TAP tests of pg_syncpool

=head1 SYNOPSIS

  use FindBin;
  use lib "$FindBin::RealBin/../lib";
  use SyncpoolTest;
  use Test::More;

  my $pub = new_publisher();
  my $sub = new_subscriber(conf => 'syncpool.max_workers = 2');
  my @tables = create_tables($pub, $sub, count => 20, keyless => 5);

  my $writers = start_writers($pub, \@tables);
  subscribe($pub, $sub);
  wait_ready($sub);
  stop_writers($writers);

  sync_ok($pub, $sub, 'sync under writes');
  done_testing();

=head1 DESCRIPTION

This module exports the functions of the modules in F<SyncpoolTest/>, each of which
C<perldoc> describes:

  Sql            run SQL on a node
  Wait           wait for a condition
  Logs           read a node's log
  Nodes          start publishers and subscribers
  Tables         create and change tables
  Subscriptions  create, follow and drop subscriptions
  Checks         test the outcome of a sync
  Writers        write to the publisher in the background
  StopPoints     pause or fail a process at a named point
  Processes      end and suspend server processes
  Trial          compare a sync through the pool with one through core

Nodes are ordinary PostgreSQL::Test::Cluster objects.

A function that runs SQL takes the option C<db> (default C<postgres>).  One that
works on both nodes also takes C<pub_db>, if the publisher's database has another
name, and C<name>, the subscription (default C<sub>).

The C<wait_> functions die after C<PG_TEST_TIMEOUT_DEFAULT> seconds, or after the
option C<timeout>.  The C<_ok> functions count as tests.

=cut

package SyncpoolTest;

use strict;
use warnings FATAL => 'all';

use Exporter 'import';
use SyncpoolTest::Checks;
use SyncpoolTest::Logs;
use SyncpoolTest::Nodes;
use SyncpoolTest::Processes;
use SyncpoolTest::Sql;
use SyncpoolTest::StopPoints;
use SyncpoolTest::Subscriptions;
use SyncpoolTest::Tables;
use SyncpoolTest::Trial;
use SyncpoolTest::Wait;
use SyncpoolTest::Writers;

our @EXPORT = (
	@SyncpoolTest::Checks::EXPORT, @SyncpoolTest::Logs::EXPORT,
	@SyncpoolTest::Nodes::EXPORT, @SyncpoolTest::Processes::EXPORT,
	@SyncpoolTest::Sql::EXPORT, @SyncpoolTest::StopPoints::EXPORT,
	@SyncpoolTest::Subscriptions::EXPORT, @SyncpoolTest::Tables::EXPORT,
	@SyncpoolTest::Trial::EXPORT, @SyncpoolTest::Wait::EXPORT,
	@SyncpoolTest::Writers::EXPORT);

# Leave through the END blocks, which stop the servers.
$SIG{INT} = $SIG{TERM} = sub { exit 1 };

# Have croak name the line of the test, and not that of another helper.
$Carp::Internal{ s{/}{::}gr =~ s/\.pm$//r }++ for grep { m{^SyncpoolTest/} } keys %INC;

1;
