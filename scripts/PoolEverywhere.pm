# Loaded ahead of a test that knows nothing of pg_syncpool, this gives every
# cluster that the test initializes the library and, in each database, the
# extension.  Some of core's tests count on a copy that the pool would refuse as
# unsafe.

package PoolEverywhere;

use strict;
use warnings FATAL => 'all';

use PostgreSQL::Test::Cluster;
use Symbol qw(qualify_to_ref);

# By name: the nodes that have been initialized and not started yet.
my %fresh;

sub after_method
{
	my ($name, $addition) = @_;
	my $original = PostgreSQL::Test::Cluster->can($name);
	my $glob = qualify_to_ref($name, 'PostgreSQL::Test::Cluster');

	no warnings 'redefine';    ## no critic (ProhibitNoWarnings)
	*$glob = sub {
		my $result = $original->(@_);
		$addition->($_[0], $result);
		return $result;
	};
	return;
}

after_method(
	init => sub {
		my ($node) = @_;
		$node->append_conf('postgresql.conf', "shared_preload_libraries = 'pg_syncpool'");
		$node->append_conf('postgresql.conf', 'syncpool.on_unsafe_copy = warning');
		$fresh{ $node->name } = 1;
	});

after_method(
	start => sub {
		my ($node, $started) = @_;
		return unless $started && delete $fresh{ $node->name };
		$node->safe_psql($_, 'CREATE EXTENSION pg_syncpool') for qw(postgres template1);
	});

1;
