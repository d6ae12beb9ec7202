# A publisher on 18 that discards a large aborted transaction sends STREAM ABORT
# for its subtransactions, although it has not streamed it.

use strict;
use warnings FATAL => 'all';

use FindBin;
use lib "$FindBin::RealBin/../lib";
use SyncpoolTest;
use Test::More;

my $pub = new_publisher(conf => 'logical_decoding_work_mem = 64kB');
my $sub = new_subscriber();

sql($_, 'CREATE TABLE t (n int); ALTER TABLE t REPLICA IDENTITY FULL') for $pub, $sub;
sql($pub, 'INSERT INTO t VALUES (0); CREATE PUBLICATION pub FOR TABLE t');
subscribe($pub, $sub, with => 'streaming = off');
wait_ready($sub);

sql($sub, 'ALTER SUBSCRIPTION sub DISABLE');
wait_sql($pub, 'SELECT count(*) FROM pg_replication_slots WHERE active', 0);
sql($pub, <<~'SQL');
	BEGIN;
	SAVEPOINT s;
	INSERT INTO t SELECT generate_series(1, 100);
	RELEASE s;
	INSERT INTO t SELECT generate_series(1, 3000);
	ROLLBACK;
	UPDATE t SET n = 7;
	SQL
sql($sub, 'ALTER SUBSCRIPTION sub ENABLE');
sql_becomes($sub, 'SELECT n FROM t', 7, 'the apply worker gets past it');

done_testing();
