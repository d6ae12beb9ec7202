# Where core's sync refuses a table, the pool does so with the same message and
# SQLSTATE.

use strict;
use warnings FATAL => 'all';

use FindBin;
use lib "$FindBin::RealBin/../lib";
use SyncpoolTest;
use Test::More;

my ($pub, $sub) = new_trial_nodes();
my $version = major_version($sub);

# Each pattern stands for one refusal, which both sides must word alike.
sub same_errors_ok
{
	my ($trial, $since, %patterns) = @_;
	local $Test::Builder::Level = $Test::Builder::Level + 1;

	for my $case (sort keys %patterns)
	{
		my %error;
		for my $side (qw(core pool))
		{
			$error{$side} = wait_until(
				sub { "$case from $side among:\n" . join("\n", $trial->errors($side, $since)) },
				sub {
					(grep { $_ =~ $patterns{$case} } $trial->errors($side, $since))[0];
				});
		}
		is($error{pool}, $error{core}, $case);
	}
	return;
}

sql($pub, 'CREATE ROLE reader LOGIN REPLICATION');
sql($sub, 'CREATE ROLE keeper LOGIN');

{
	my $trial = new_trial($pub, $sub, 'copying', sub_encoding => 'LATIN1');
	my $since = log_position($sub);
	my %cases = (
		duplicate => qr/duplicate_pkey/,
		checked => qr/"checked"/,
		required => qr/"required"/,
		lacking => qr/lacking/,
		unrouted => qr/"unrouted"/,
		computed => qr/computed/,
		mistyped => qr/invalid input syntax/,
		short => qr/too long/,
		vanished => qr/vanished/,
		secret => qr/\.secret/,
		half_secret => qr/half_secret/,
		two_lists => qr/two_lists/,
		raising => qr/no, thanks/,
		foreign_text => qr/no equivalent/,
		dividing => qr/division by zero/);

	$trial->on_publisher(join('', map { <<~"SQL" } 'fine', sort keys %cases) . <<~'SQL');
		CREATE TABLE $_ (id int PRIMARY KEY, a text);
		INSERT INTO $_ VALUES (1, 'word');
		SQL
		UPDATE foreign_text SET a = '表';
		GRANT SELECT ON ALL TABLES IN SCHEMA public TO reader;
		REVOKE SELECT ON secret, half_secret FROM reader;
		GRANT SELECT (id) ON half_secret TO reader;
		CREATE PUBLICATION p1 FOR TABLE fine, duplicate, checked, required, lacking, unrouted,
			computed, mistyped, short, vanished, secret, half_secret, two_lists (id), raising,
			foreign_text, dividing WHERE (1 / (id - 1) > 0);
		CREATE PUBLICATION p2;
		SQL
	$trial->on_subscribers(<<~'SQL');
		SELECT format('CREATE TABLE %s (id int PRIMARY KEY, a text)', unnest('{fine, duplicate,
			vanished, secret, half_secret, two_lists, raising, foreign_text, dividing}'::text[])) \gexec
		INSERT INTO duplicate VALUES (1);
		CREATE TABLE checked (id int CHECK (id > 1), a text);
		CREATE TABLE required (id int, a text, b text NOT NULL);
		CREATE TABLE lacking (id int);
		CREATE TABLE unrouted (id int, a text) PARTITION BY LIST (id);
		CREATE TABLE computed (id int, a text GENERATED ALWAYS AS ('x') STORED);
		CREATE TABLE mistyped (id int, a int);
		CREATE TABLE short (id int, a varchar(2));
		CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql
			AS $$ BEGIN RAISE 'no, thanks' USING ERRCODE = 'AB123'; END $$;
		CREATE CONSTRAINT TRIGGER refuse AFTER INSERT ON raising INITIALLY DEFERRED
			FOR EACH ROW EXECUTE FUNCTION refuse();
		ALTER TABLE raising ENABLE ALWAYS TRIGGER refuse;
		SQL

	# With fewer workers than failing tables, core never gets to the last ones.
	sql($sub, <<~'SQL');
		ALTER SYSTEM SET max_sync_workers_per_subscription = 16;
		ALTER SYSTEM SET wal_retrieve_retry_interval = '2s';
		SQL
	sql($sub, 'SELECT pg_reload_conf()');
	$trial->subscribe(
		publication => 'p1, p2',
		conninfo => 'user=reader',
		with => 'enabled = false');
	$trial->on_publisher('DROP TABLE vanished; ALTER PUBLICATION p2 ADD TABLE two_lists (id, a)');
	$trial->on_subscribers('ALTER SUBSCRIPTION :DBNAME ENABLE');

	same_errors_ok($trial, $since, %cases);
	wait_ready($sub, $trial->options('pool'), tables => ['fine']);
	is( $trial->query("SELECT srrelid::regclass FROM pg_subscription_rel WHERE srsubstate <> 'd'"),
		'fine', 'the failing tables wait, and do not hold up the good one');
	$trial->unsubscribe;
}

# In catch-up, each with a subscription of its own, since core stops at the first.
{
	my $trial = new_trial($pub, $sub, 'applying');
	my @cases = (
		[ conflict => '(id int PRIMARY KEY, a text UNIQUE)', "INSERT INTO % VALUES (2, '1')" ],
		[ keyless => '(id int, a text)', 'DELETE FROM %' ],
		[ other_key => '(id int, a text PRIMARY KEY)', "UPDATE % SET a = '2'" ],
		[ mistyped => '(id int PRIMARY KEY, a int)', "UPDATE % SET a = 'word'" ],
		[   lacking => '(id int PRIMARY KEY, a text)',
			'ALTER TABLE % ADD b int; INSERT INTO % VALUES (2)' ],
		[   unrouted => '(id int PRIMARY KEY, a text) PARTITION BY LIST (id); '
			  . 'CREATE TABLE unrouted_1 PARTITION OF unrouted FOR VALUES IN (1)',
			'UPDATE % SET id = 2' ]);

	$trial->on_subscribers(join('', map { "CREATE TABLE $_->[0] $_->[1];" } @cases));
	$trial->on_publisher(join('', map { <<~"SQL" } map { $_->[0] } @cases));
		CREATE TABLE $_ (id int PRIMARY KEY, a text);
		INSERT INTO $_ VALUES (1, '1');
		CREATE PUBLICATION $_ FOR TABLE $_;
		SQL
	sql($sub, 'ALTER SYSTEM RESET ALL');
	sql($sub, 'SELECT pg_reload_conf()');

	for my $case (@cases)
	{
		my ($table, undef, $change) = @$case;

		$trial->hold(publication => "\"$table\"");
		my $since = log_position($sub);
		$trial->on_publisher($change =~ s/%/$table/gr);
		$trial->release;
		same_errors_ok($trial, $since, "catch-up: $table" => qr/./);
		$trial->unsubscribe;
	}
}

# Privileges on the subscriber.  From 16 on, those of the table's owner count by default.
for my $run_as_owner ($version >= 16 ? qw(false true) : 'true')
{
	my $trial = new_trial($pub, $sub, "run_as_owner_$run_as_owner");
	my $since = log_position($sub);

	$trial->everywhere('CREATE TABLE closed (id int); CREATE TABLE guarded (id int)');
	$trial->on_subscribers(<<~'SQL');
		ALTER TABLE guarded OWNER TO keeper, ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY;
		SQL
	$trial->subscribe(
		with => $version >= 16 ? "run_as_owner = $run_as_owner, password_required = false" : undef,
		before => 'ALTER ROLE keeper SUPERUSER; ALTER SUBSCRIPTION :sub OWNER TO keeper;'
		  . 'ALTER ROLE keeper NOSUPERUSER');
	same_errors_ok(
		$trial, $since,
		"run_as_owner = $run_as_owner: another's table" => qr/^42501/,
		"run_as_owner = $run_as_owner: row-level security" => qr/row-level security/);
	$trial->unsubscribe;
}

no_leftovers_ok($pub, $sub, 'refusals');

done_testing();
