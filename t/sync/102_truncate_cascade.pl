# A TRUNCATE goes through although a table that it does not name refers to one that it does.

use strict;
use warnings FATAL => 'all';

use FindBin;
use lib "$FindBin::RealBin/../lib";
use SyncpoolTest;
use Test::More;

my $pub = new_publisher(conf => 'logical_decoding_work_mem = 64kB');
my $sub = new_subscriber();

sql($_, <<~'SQL') for $pub, $sub;
	CREATE TABLE parent (id int PRIMARY KEY);
	CREATE TABLE tree (id int REFERENCES parent) PARTITION BY RANGE (id);
	CREATE TABLE leaf PARTITION OF tree DEFAULT;
	SQL
my $fill = 'INSERT INTO parent SELECT generate_series(1, 3000); INSERT INTO tree VALUES (1);';
sql($pub, $fill);
subscribe($pub, $sub, with => 'streaming = on');
wait_ready($sub);

my $counts = 'SELECT (SELECT count(*) FROM parent), (SELECT count(*) FROM tree)';
sql($pub, 'TRUNCATE parent CASCADE');
sql_becomes($sub, $counts, '0|0', 'the root of published leaves');

sql($pub, "BEGIN; $fill TRUNCATE parent, tree; INSERT INTO parent VALUES (1); COMMIT");
sql_becomes($sub, $counts, '1|0', 'in a streamed transaction');

sql($_, 'CREATE UNLOGGED TABLE cache (id int REFERENCES parent); INSERT INTO cache VALUES (1)')
  for $pub, $sub;
sql($pub, 'TRUNCATE parent CASCADE');
sql_becomes($sub, "$counts, count(*) FROM cache",
	'0|0|1', 'a table that is not published, which keeps its rows');

done_testing();
