# Definitions are compared however many relations their queries lock.

use strict;
use warnings FATAL => 'all';

use FindBin;
use lib "$FindBin::RealBin/../lib";
use SyncpoolTest;
use Test::More;

my $conf = "max_locks_per_transaction = 10\nlog_statement = none";
my $pub = new_publisher(conf => $conf);
my $sub = new_subscriber(conf => $conf);

sql($_, <<~'SQL') for $pub, $sub;
	DO $$ BEGIN
		FOR i IN 1..6000 LOOP
			EXECUTE format('CREATE VIEW v%s AS SELECT 1 AS a', i);
			IF i % 200 = 0 THEN COMMIT; END IF;
		END LOOP;
	END $$
	SQL
sql($sub, 'CREATE OR REPLACE VIEW v4711 AS SELECT 2 AS a');
subscribe($pub, $sub, with => 'connect = false');

# The lock table also takes whatever shared memory is spare, and later versions have more.
like(
	sql_error($pub, "SELECT count(pg_get_viewdef(oid)) FROM pg_class WHERE relkind = 'v'"),
	qr/out of shared memory/,
	'one statement cannot print them all') if major_version($pub) == 15;
is(sql($sub, "SELECT object FROM syncpool.compare_schema('sub')"), 'public.v4711', 'but we can');

done_testing();
