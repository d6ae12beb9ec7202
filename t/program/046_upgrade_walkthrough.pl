# Follows docs/upgrade.md, from which it takes every command.
# Needs servers: 15 18
# Slow

use strict;
use warnings FATAL => 'all';

use FindBin;
use lib "$FindBin::RealBin/../lib";
use IPC::Run;
use PostgreSQL::Test::Utils;
use SyncpoolTest;
use SyncpoolTest::Command;
use Test::More;

plan skip_all => 'needs PostgreSQL 15 and 18' unless server_root(15) && server_root(18);

my %node = (
	old => new_publisher(name => 'old', version => 15, conf => 'log_statement = ddl'),
	new => new_subscriber(name => 'new', version => 18, extension => 0));
my ($old, $new) = @node{qw(old new)};
my $m = { source => $old, target => $new, db => 'shop' };

local $ENV{OLD} = $old->connstr('shop');
local $ENV{NEW} = $new->connstr('shop');

# The page's blocks, in their order.
my @blocks;
my $page = slurp_file("$FindBin::RealBin/../../docs/upgrade.md");
push @blocks, { language => $1, text => $2 } while $page =~ /^```(\w+)\n(.*?)^```$/gms;

my %psql;

# Returns the block's output.  An error or a warning ends the test.
sub run_block
{
	my ($block) = @_;
	my $output = '';

	if ($block->{language} eq 'sh')
	{
		local $ENV{PATH} = server_root($block->{text} =~ /pg_dump/ ? 15 : 18) . "/bin:$ENV{PATH}";
		run_log([ 'bash', '-e', '-o', 'pipefail', '-c', $block->{text} ])
		  or die "failed: $block->{text}";
		return $output;
	}

	my ($where) = $block->{text} =~ /\A-- On (?:the )?(old|new|both) server/
	  or die "no server is named in: $block->{text}";
	for my $name ($where eq 'both' ? qw(old new) : $where)
	{
		my $session = $psql{$name} //= $node{$name}->background_psql('shop',
			extra_params => [ '-v', "old=$ENV{OLD}", '-v', "new=$ENV{NEW}" ]);

		$session->set_query_timer_restart;
		$output .= $session->query("SET client_min_messages = warning;\n$block->{text}");
		die "$session->{stderr} in: $block->{text}" if $session->{stderr} =~ /\S/;
	}
	return $output;
}

sub run_next
{
	return run_block(shift @blocks // die 'the page has no more blocks');
}

sql($old, 'CREATE ROLE app LOGIN; CREATE DATABASE shop OWNER app');
create_ledger($m);

my @clients = (start_client($m, 'source'));
wait_acknowledged(@clients);
run_next();
stop_client(@clients);
nothing_lost_ok($m, 'target', \@clients, 'the two commands');

push @clients, start_client($m, 'target');
wait_acknowledged($clients[-1]);
run_next();
stop_client($clients[-1]);
nothing_lost_ok($m, 'source', \@clients, 'rollback');
same_contents_ok($m, 'rollback');
run_next();
ok(!takes_writes($m, 'target'), 'finish leaves the other server closed');
sql($new, 'ALTER DATABASE shop CONNECTION LIMIT -1; ALTER DATABASE shop RESET ALL');
traces_ok($m, 'finish');

# By hand, with only what the stream carries.
sql($new, 'DROP DATABASE shop; CREATE DATABASE shop OWNER app');
admin($m, 'source', <<~'SQL');
	DROP TABLE documents, scratch;
	SELECT lo_unlink(oid) FROM pg_largeobject_metadata;
	CREATE OR REPLACE FUNCTION enter(token text) RETURNS text LANGUAGE sql AS $$
		INSERT INTO ledger (token) VALUES ($1);
		INSERT INTO journal VALUES ($1, 0);
		UPDATE journal SET n = 1 WHERE journal.token = $1;
		SELECT $1;
	$$;
	SQL
my $client = start_client($m, 'source');
wait_acknowledged($client);

run_next() for 1 .. 3;
unlike(run_next(), qr/^error\|/m, 'the preflight check finds no error');
is(run_next(), 't', 'the sync finishes, and every table verifies under load');
core_sync_unused_ok($new, 'by hand');

wait_acknowledged($client);
run_next();
my $caught_up = shift @blocks;
wait_until('the new server to catch up', sub { run_block($caught_up) eq 't' });
is(run_next(), '', 'every sequence is set, and the switchover is safe');
same_contents_ok($m, 'by hand', '--data-only', '--schema=public');
stop_client($client);

run_next() for 1 .. 2;
$client = start_client($m, 'target');
wait_acknowledged($client);
stop_client($client);
my $rows = 'SELECT count(*), sum(n) FROM journal';
sql_becomes($old, $rows, admin($m, 'target', $rows), 'the old server follows', db => 'shop');

run_next() for 1 .. 2;
is(scalar @blocks, 0, 'every block of the page has been run');
$_->quit for values %psql;

done_testing();
