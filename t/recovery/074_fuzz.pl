# A publisher whose replies are cut, shortened and mangled
#
# SYNCPOOL_FUZZ_SEED chooses other faults, and SYNCPOOL_FUZZ_ROUNDS asks for more.

use strict;
use warnings FATAL => 'all';

use FindBin;
use lib "$FindBin::RealBin/../lib";
use SyncpoolRelay;
use SyncpoolTest;
use Test::More;

my $seed = $ENV{SYNCPOOL_FUZZ_SEED} // 1;
my $rounds = $ENV{SYNCPOOL_FUZZ_ROUNDS} // 2;

my $pub = new_publisher(conf => "autovacuum = off\nlog_statement = none");
my $sub = new_subscriber(conf => <<~'CONF');
	autovacuum = off
	wal_receiver_timeout = 1200ms
	wal_retrieve_retry_interval = 2ms
	syncpool.auto_analyze = off
	syncpool.split_threshold = 1MB
	syncpool.defer_indexes_threshold = 1MB
	CONF

# Binary and text, with and without a key, filtered, partitioned and large.
my @tables = create_tables($pub, $sub, count => 2, keyless => 1, rows => 12);
sql($_, <<~'SQL') for $pub, $sub;
	CREATE TYPE mood AS ENUM ('good', 'bad');
	CREATE DOMAIN label AS text;
	CREATE TABLE texts (id serial PRIMARY KEY, m mood, l label, a int[]);
	CREATE TABLE parts (id serial PRIMARY KEY, n int) PARTITION BY HASH (id);
	CREATE TABLE part0 PARTITION OF parts FOR VALUES WITH (MODULUS 2, REMAINDER 0);
	CREATE TABLE part1 PARTITION OF parts FOR VALUES WITH (MODULUS 2, REMAINDER 1);
	CREATE TABLE emptied (id int PRIMARY KEY);
	CREATE TABLE large (id int PRIMARY KEY, pad text) WITH (fillfactor = 10)
	SQL
sql($pub, <<~'SQL');
	INSERT INTO texts (m, l, a) VALUES ('good', 'é', '{1}'), ('bad', NULL, '{}');
	INSERT INTO parts (n) VALUES (1), (2), (3);
	INSERT INTO large SELECT i, repeat('x', 700) FROM generate_series(1, 2000) i;
	DELETE FROM large WHERE id % 100 <> 0;
	CREATE PUBLICATION pub FOR TABLE t1, t2, texts (id, m, l, a), parts WHERE (id > 0), emptied, large
		WITH (publish_via_partition_root)
	SQL

my $relay = SyncpoolRelay->new($pub, before_copy => <<~'SQL');
	UPDATE t1 SET n = n + 1 WHERE id = 1;
	UPDATE t2 SET n = n + 1 WHERE id = 1;
	DELETE FROM texts WHERE id > 2;
	INSERT INTO texts (m, l, a) VALUES ('good', 'é', '{1,2}');
	DELETE FROM parts WHERE id > 3;
	INSERT INTO parts (n) VALUES (4);
	DO $$ BEGIN
		LOCK emptied NOWAIT;
		TRUNCATE emptied;
		INSERT INTO emptied VALUES (1);
	EXCEPTION WHEN lock_not_available THEN END $$;
	UPDATE large SET pad = 'y' WHERE id = 100
	SQL

my $crash = qr/terminated by signal|TRAP:|Sanitizer|runtime error:/;
my $all_synced = "SELECT bool_and(srsubstate IN ('s', 'r')) FROM pg_subscription_rel";

sub is_synced
{
	return sql($sub, "SELECT FROM syncpool.retry('sub'); $all_synced") =~ /t$/;
}

# Syncs under faults until there have been enough, or no table is left.  Then the
# relay turns honest, and a worker that hangs would keep the sync from ending.
sub sync_under_faults
{
	my ($mode, $round_seed) = @_;
	my $enough = $relay->faults + 20;

	$relay->set(mode => $mode, seed => $round_seed, rarity => 120);
	subscribe(
		$pub, $sub,
		conninfo => $relay->conninfo,
		with => 'binary = ' . ($round_seed % 2 ? 'off' : 'on'));
	wait_until('faults', sub { is_synced() || $relay->faults >= $enough });
	$relay->set(mode => 'honest');
	wait_until('the sync to recover', \&is_synced);
	return;
}

# Calls each function and view that asks the publisher.  Errors are expected.
sub call_under_faults
{
	my ($round_seed) = @_;
	my $calls = join '',
	  map { "SELECT count(*) FROM syncpool.$_;\n" } "verify('sub')", "check('sub')",
	  "sync_sequences('sub')", "diff('sub', 't1')", "compare_schema('sub')",
	  "check_switchover('sub')", "repair('sub', 't1')", 'status';
	my $timed_out;

	$relay->set(mode => 'lies', seed => $round_seed, rarity => 60);
	my $status = $sub->psql(
		'postgres', $calls x 6,
		on_error_stop => 0,
		timeout => $PostgreSQL::Test::Utils::timeout_default,
		timed_out => \$timed_out,
		stderr => \my $errors);
	$relay->set(mode => 'honest');
	ok(!$timed_out && $status == 0, "seed $round_seed: every function returns") or diag $errors;
	return;
}

for my $round_seed ($seed .. $seed + $rounds - 1)
{
	sync_under_faults('damage', $round_seed);
	sync_ok($pub, $sub, "seed $round_seed: damage costs no row");

	sql($sub, "UPDATE t1 SET note = 'differs' WHERE id = 5");
	call_under_faults($round_seed);
	unsubscribe($sub);

	sync_under_faults('lies', $round_seed);
	unsubscribe($sub);
	is(log_count($sub, $crash), 0, "seed $round_seed: nothing has crashed");
}
note $_ for $relay->faults;
cmp_ok(scalar $relay->faults, '>=', 10 * $rounds, 'the relay has done its work');

for my $case (
	[ 'no-rows', 'pg_is_in_recovery', 'a result has 0 rows instead of one' ],
	[ 'endless-results', 'pg_is_in_recovery', 'there are more results than statements' ],
	[ 'endless-rows', 'pg_publication', 'a result is too large' ])
{
	my ($mode, $query, $complaint) = @$case;
	my $since = log_position($sub);

	reload_settings($sub, max_sync_workers_per_subscription => 1, wal_receiver_timeout => '1min');
	$relay->set(mode => $mode, query => $query);
	subscribe($pub, $sub, conninfo => $relay->conninfo);
	wait_log($sub, qr/unexpected reply from the publisher: $complaint/, $since);
	$relay->set(mode => 'honest');
	sync_ok($pub, $sub, "$mode: refused with the cause");
	unsubscribe($sub);
}
is(log_count($sub, $crash), 0, 'nothing has crashed');

done_testing();
