# The oldest source, a schema that the target's version rejects, tables that fail or are
# replaced, and the way back without a superuser.
#
# Needs servers: 14

use strict;
use warnings FATAL => 'all';

use FindBin;
use lib "$FindBin::RealBin/../lib";
use PostgreSQL::Test::Utils;
use SyncpoolTest;
use SyncpoolTest::Command;
use Test::More;

my $m = new_migration(follow => 0, version => server_root(14) && 14);
my $newer = major_version($m->{target}) >= 16;

create_ledger($m);
if ($newer && server_root(14))
{
	admin($m, 'source', <<~'SQL');
		CREATE TABLE parent (a int, b int);
		CREATE TABLE child (b int GENERATED ALWAYS AS (a) STORED) INHERITS (parent);
		CREATE INDEX ON child (a);
		SQL
	my $output = cli_ok($m, 'migrate', 2, qr/rejects TABLE public child: /, 'an outdated table');
	is(scalar(() = $output =~ /rejects/g), 1, 'its index is not named as well');
	admin($m, 'source', 'DROP TABLE parent CASCADE');
}

admin($m, 'source', <<~'SQL');
	CREATE TABLE replaced AS SELECT 'old' AS name;
	CREATE TABLE left_hand AS SELECT 'left' AS name;
	CREATE TABLE right_hand AS SELECT 'right' AS name;
	CREATE FUNCTION object(text) RETURNS bool IMMUTABLE LANGUAGE plpgsql AS $$BEGIN
		IF pg_replication_origin_session_is_setup() THEN RAISE 'objection'; END IF;
		RETURN true;
	END$$;
	CREATE INDEX object ON replaced (object(name));
	SQL
cli_ok($m, 'migrate', 1, qr/table public.replaced: .*objection/, 'a table that keeps failing');
admin($m, $_, 'DROP INDEX object') for qw(source target);
cli_ok($m, 'migrate', 0, qr/verified/, 'is synced once the cause is gone');

admin($m, 'source', <<~'SQL');
	DROP TABLE replaced;
	CREATE TABLE replaced AS SELECT 'new' AS name;
	ALTER TABLE left_hand RENAME TO between_hands;
	ALTER TABLE right_hand RENAME TO left_hand;
	ALTER TABLE between_hands RENAME TO right_hand;
	SQL
cli_ok($m, 'switchover', 2, qr/"public.left_hand" and 2 more have not/, 'replaced tables');
cli_ok($m, 'migrate --no-verify', 0, qr/(?:copying table .* again.*){3}/s, 'are copied again');

sub there_and_back_ok
{
	my ($name) = @_;
	my @clients = map { start_client($m, $_) } qw(source target);

	wait_acknowledged($clients[0]);
	cli_ok($m, 'switchover --reverse', 0, qr/follows the target/, "$name: switchover");
	wait_acknowledged($clients[1]);
	stop_client($clients[0]);
	cli_ok($m, 'rollback', 0, qr/source takes the writes now/, "$name: rollback");
	stop_client($clients[1]);
	nothing_lost_ok($m, 'source', \@clients, $name);
	same_contents_ok($m, $name);
	cli_ok($m, 'finish --lift-fence', 0, qr/removed/, "$name: finish");
	return traces_ok($m, $name);
}

there_and_back_ok('from ' . major_version($m->{source}));

# From 16 on, an ordinary role can subscribe, if the publisher asks it for a password.
if ($newer)
{
	$_->stop for @$m{qw(source target)};
	$m = { %{ new_migration(version => undef) }, user => 'mover' };
	create_ledger($m);
	admin($m, 'source', <<~'SQL');
		CREATE ROLE mover LOGIN REPLICATION IN ROLE app, pg_create_subscription;
		GRANT SET ON PARAMETER session_replication_role TO mover;
		SQL

	my $hba = $m->{target}->data_dir . '/pg_hba.conf';
	my $rules = slurp_file($hba);
	unlink $hba;
	append_to_file($hba, "local all sender scram-sha-256\n$rules");
	sql($m->{target}, "CREATE ROLE sender LOGIN REPLICATION PASSWORD 'secret'");
	$m->{target}->reload;
	$m->{options} = ['--target-from-source=user=sender password=secret'];

	cli_ok($m, 'migrate', 0, qr/verified/, 'no superuser: migrate');
	there_and_back_ok('no superuser');
}

done_testing();
