# Code that a table's owner adds on the publisher after the snapshot is not run

use strict;
use warnings FATAL => 'all';

use FindBin;
use lib "$FindBin::RealBin/../lib";
use SyncpoolTest;
use Test::More;

my $sub = new_subscriber(conf => 'syncpool.split_threshold = 1MB');
plan skip_all => 'needs stop points' unless has_stop_points($sub);
my $pub = new_publisher(conf => 'autovacuum = off');

my $create = 'CREATE TABLE t (id int PRIMARY KEY, note text); CREATE TABLE small (id int);';
sql($sub, $create);
sql($pub, <<~"SQL");
	CREATE ROLE alice;
	GRANT ALL ON SCHEMA public TO alice;
	SET ROLE alice;
	CREATE FUNCTION f() RETURNS int IMMUTABLE LANGUAGE plpgsql AS \$\$
	BEGIN
		IF current_user <> 'alice' THEN RAISE LOG 'code of alice runs'; END IF;
		RETURN 1;
	END\$\$;
	$create
	INSERT INTO t SELECT i, repeat('x', 1800) FROM generate_series(1, 5000) i;
	RESET ROLE;
	CREATE PUBLICATION pub FOR TABLE t, small;
	SQL
subscribe($pub, $sub);
wait_ready($sub);
ok(scalar(grep { $_->{sql} =~ /ctid/ } copy_statements($pub, 0, 't')),
	'the table of an ordinary role is split');

my $session = open_session($sub);
my $index = 'CREATE INDEX late ON t ((id + f()))';
my $resync = "SELECT syncpool.resync('sub', 't')";
my $verify = "SELECT DISTINCT result FROM syncpool.verify('sub')";

# Has alice run $ddl when the call is at the point.  Returns how often her code then ran.
sub runs_after
{
	my ($call, $point, $ddl) = @_;
	my $since = log_position($pub);

	set_stop_point($sub, $point);
	send_sql($session, $call);
	wait_stop_point($sub, $point);
	sql($pub, "SET ROLE alice; $ddl");
	clear_stop_point($sub, $point);
	$session->query_safe('');
	wait_ready($sub);
	is(sql($sub, $verify), 'equal', "$point, $ddl: the tables are equal");

	my $runs = log_count($pub, qr/LOG:  code of alice runs/, $since);
	sql($pub, 'DROP INDEX IF EXISTS late; DROP STATISTICS IF EXISTS late');
	return $runs;
}

for my $case (
	[ $resync, 'after-snapshot', $index ],
	[ $resync, 'after-split-record', $index ],
	[ $resync, 'after-split-record', 'CREATE STATISTICS late ON (id + f()) FROM t' ],
	[ $verify, 'verify-snapshot', 'CREATE INDEX late ON small ((id + f()))' ],
	[ $verify, 'verify-scan', $index ])
{
	is(runs_after(@$case), 0, '... and none of her code has run');
}

set_stop_point($sub, 'planning-lookout', 'off');
cmp_ok(runs_after($resync, 'after-split-record', $index), '>', 0, 'unguarded: it runs');

$session->quit;
done_testing();
