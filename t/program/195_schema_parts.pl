# A large schema is restored in parts, several at a time where they do not get in each other's way.

use strict;
use warnings FATAL => 'all';

use FindBin;
use lib "$FindBin::RealBin/../lib";
use SyncpoolTest;
use SyncpoolTest::Command;
use Test::More;

my $m = new_migration();

# To print such a constraint takes a lock, for which no session may wait while a part is open.
admin($m, 'source', join '', map { <<~"SQL" } 101 .. 230);
	CREATE TABLE a$_ (id serial PRIMARY KEY CHECK (text 'a' IS NOT NULL OR id > 0));
	GRANT SELECT ON a$_ TO app;
	SQL

# Each of these locks the parent, so that the parts of a stretch wait for each other.
admin($m, 'source', join '', map { "CREATE TABLE b$_ () INHERITS (a101);" } 1 .. 600);

# These are rehearsed on any version, with the roles that they name.
admin($m, 'source', <<~'SQL');
	CREATE ROLE "it's ""odd""$";
	CREATE ROLE listed;
	CREATE VIEW z AS SELECT 'listed=r/listed'::aclitem;
	ALTER VIEW z OWNER TO "it's ""odd""$";
	SQL

SKIP:
{
	skip 'needs stop points', 1 unless has_stop_points($m->{target});

	# A table has four entries here, so a stretch holds 100, and one session's part 25.
	my $process = suspend_cli($m, 'schema-spread', 'migrate');
	is(admin($m, 'target', "SELECT count(*) FROM pg_tables WHERE schemaname = 'public'"),
		25, 'one part of the first stretch has committed');
	$process->{harness}->signal('KILL');
	finish_cli($process);
}
cli_ok($m, 'migrate --no-verify', 0, qr/is copied/, 'the rest follows, also parts that clash');
cli_ok($m, 'finish --lift-fence', 0, qr/removed/, 'finish');
same_contents_ok($m, 'the schema is complete', '--schema-only');

done_testing();
