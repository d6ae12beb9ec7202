# Statements about what the stream does not bring, or brings in a state that they forbid.
# Needs servers: 15

use strict;
use warnings FATAL => 'all';

use SyncpoolTest;
use SyncpoolTest::Command;
use SyncpoolTest::Follow;
use Test::More;

my $m = new_migration();

deploy($m, 'CREATE DOMAIN small AS int; CREATE TABLE t (x small); INSERT INTO t VALUES (55)');
cli_ok($m, 'migrate', 0, qr/follows the source/, 'migrate');

followed_ok(
	$m,
	'a constraint of a domain that is validated after the rows are mended',
	'ALTER DOMAIN small ADD CONSTRAINT c CHECK (VALUE < 11) NOT VALID',
	'UPDATE t SET x = 10',
	'ALTER DOMAIN small VALIDATE CONSTRAINT c');

deploy($m, 'SELECT lo_create(42)', 'GRANT SELECT ON LARGE OBJECT 42 TO PUBLIC');
is_deeply([ await_replay($m) ], [], 'a grant on a large object does not stop replication');
cli_ok($m, 'switchover', 0, qr/writes now/, 'switchover');
same_definitions_ok($m, 'which brings it');

done_testing();
