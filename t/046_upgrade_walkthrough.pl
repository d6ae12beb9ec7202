# Follows docs/upgrade.md, from which it takes every command.
# Needs servers: 15 18

use strict;
use warnings FATAL => 'all';

use FindBin;
use lib "$FindBin::RealBin/lib";
use IPC::Run;
use PostgreSQL::Test::Utils;
use SyncpoolTest;
use Test::More;

plan skip_all => 'needs PostgreSQL 15 and 18' unless server_root(15) && server_root(18);

my %node = (
	old => new_publisher(name => 'old', version => 15, conf => 'log_statement = ddl'),
	new => new_subscriber(name => 'new', version => 18, extension => 0));
my ($old, $new) = @node{qw(old new)};

# The page's blocks, by step, in their order.
my %blocks;
for my $section (split /^## /m, slurp_file("$FindBin::RealBin/../docs/upgrade.md"))
{
	my ($step) = $section =~ /\A(\d+)\./ or next;
	while ($section =~ /^```(\w+)\n(.*?)^```$/gms)
	{
		push @{ $blocks{$step} }, { language => $1, text => $2 };
	}
}

local $ENV{OLD} = $old->connstr('postgres');
local $ENV{NEW} = $new->connstr('postgres');

my %psql = map {
	$_ => $node{$_}->background_psql('postgres',
		extra_params => [ '-v', "old=$ENV{OLD}", '-v', "new=$ENV{NEW}" ])
} keys %node;

# Returns the block's output.  An error or a warning ends the test.
sub run_block
{
	my ($block) = @_;
	my $output = '';

	if ($block->{language} eq 'sh')
	{
		local $ENV{PATH} = server_root(15) . "/bin:$ENV{PATH}";
		run_log([ 'bash', '-e', '-o', 'pipefail', '-c', $block->{text} ])
		  or die "failed: $block->{text}";
		return $output;
	}

	my ($where) = $block->{text} =~ /\A-- On (?:the )?(old|new|both) server/
	  or die "no server is named in: $block->{text}";
	for my $session (@psql{ $where eq 'both' ? qw(old new) : $where })
	{
		$session->set_query_timer_restart;
		$output .= $session->query("SET client_min_messages = warning;\n$block->{text}");
		die "$session->{stderr} in: $block->{text}" if $session->{stderr} =~ /\S/;
	}
	return $output;
}

sub next_block
{
	my ($step) = @_;
	return shift @{ $blocks{$step} } // die "step $step has no more blocks";
}

sub run_next
{
	my ($step) = @_;
	return run_block(next_block($step));
}

sub repeat_until_true
{
	my ($step) = @_;
	my $block = next_block($step);
	return wait_until("step $step", sub { run_block($block) eq 't' });
}

sql($old, <<~'SQL');
	CREATE ROLE shop;
	CREATE SCHEMA shop AUTHORIZATION shop;
	SET ROLE shop;
	CREATE SEQUENCE invoice_numbers;
	CREATE TABLE customers (id serial PRIMARY KEY, name text, spent bigint DEFAULT 0);
	CREATE TABLE orders (id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
		customer int REFERENCES customers, invoice bigint UNIQUE DEFAULT nextval('invoice_numbers'));
	CREATE TABLE events (customer int, at timestamptz DEFAULT now()) PARTITION BY HASH (customer);
	CREATE TABLE events_0 PARTITION OF events FOR VALUES WITH (MODULUS 2, REMAINDER 0);
	CREATE TABLE events_1 PARTITION OF events FOR VALUES WITH (MODULUS 2, REMAINDER 1);
	CREATE TABLE baskets (customer int, item int);
	INSERT INTO customers (name) SELECT md5(g::text) FROM generate_series(1, 20000) g;
	INSERT INTO orders (customer) SELECT id FROM customers;
	SQL
my @tables = map { "shop.$_" } qw(customers orders events baskets);

my $script = $old->basedir . '/shop.sql';
append_to_file($script, <<~'SQL');
	\set customer random(1, 100)
	BEGIN;
	SET LOCAL ROLE shop;
	UPDATE customers SET spent = spent + 1 WHERE id = :customer;
	INSERT INTO customers (name) VALUES ('new');
	INSERT INTO orders (customer) VALUES (:customer);
	INSERT INTO events VALUES (:customer);
	DELETE FROM baskets WHERE customer = :customer;
	INSERT INTO baskets VALUES (:customer, :client_id);
	COMMIT;
	SQL

sub wait_for_orders
{
	my ($node) = @_;
	my $goal = 20 + sql($node, 'SELECT count(*) FROM shop.orders');
	return wait_sql($node, "SELECT count(*) >= $goal FROM shop.orders");
}

sub start_application
{
	my ($node) = @_;
	my $application = { node => $node, output => '' };

	$application->{process} = IPC::Run::start(
		[   'pgbench', '--no-vacuum',
			'--time=600', '--client=2',
			'--rate=100', "--file=$script",
			$node->connstr('postgres') ],
		'>&',
		\$application->{output});
	wait_for_orders($node);
	return $application;
}

sub stop_application
{
	my ($application, $test_name) = @_;
	my $node = $application->{node};

	wait_for_orders($node);
	$application->{process}->pump_nb;
	$application->{process}->kill_kill;
	wait_sql($node, "SELECT count(*) FROM pg_stat_activity WHERE application_name = 'pgbench'",
		'0');
	return unlike($application->{output}, qr/error/i, $test_name);
}

# By other means than verify(), and without waiting for replication.
sub same_rows_ok
{
	my ($test_name) = @_;
	my $query = join('', map { "SELECT count(*), sum(hashtext(t::text)) FROM $_ t;" } @tables);
	return is(sql($new, $query), sql($old, $query), $test_name);
}

my $application = start_application($old);

run_next(1);
run_next(2) for 1 .. 2;
unlike(run_next(3), qr/^error\|/m, 'the preflight check finds no error');
run_next(3);
like(run_next(4), qr/^t\z/m, 'the sync finishes');
core_sync_unused_ok($new, 'upgrade');
is(run_next(5), '', 'every table verifies under load');

stop_application($application, 'the application met no error during the sync');
run_next(6);
repeat_until_true(6);
is(run_next(6), '', 'every sequence is set');
same_rows_ok('the new server has every row at the switchover');

run_next(7) for 1 .. 2;
stop_application(start_application($new), 'the application runs on the new server');

run_next(8);
repeat_until_true(8);
run_next(8);
same_rows_ok('the old server has every row at the way back');
stop_application(start_application($old), 'the application runs on the old server again');

run_next(9) for 1 .. 2;
is(scalar(map { @$_ } values %blocks), 0, 'every block of the page has been run');
$_->quit for values %psql;

$new->append_conf('postgresql.conf', "shared_preload_libraries = ''");
$new->restart;
is(sql($node{$_}, <<~'SQL'), '0|0|0', "nothing is left on the $_ server") for qw(old new);
	SELECT (SELECT count(*) FROM pg_replication_slots),
		(SELECT count(*) FROM pg_replication_origin),
		(SELECT count(*) FROM pg_namespace WHERE nspname = 'syncpool')
	SQL

done_testing();
